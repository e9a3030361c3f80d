//! Sleeping and waking: nobody stays asleep while there is work for it.

use quoit::format::geometry::Sizes;
use quoit::format::record::Shape;
use quoit::protocol::bell::Bell;
use quoit::protocol::memory::Pair;
use quoit::protocol::slots::Admission;
use quoit::protocol::{Host, Memory};
use quoit_loom::{Peer, Run, SMALL, Store, models};

models! {
    consumer_against_push(3) {
        fails_unless_the_sleeper_looks_again: Rule::LookAgain,
        fails_unless_the_word_is_bumped: Rule::BumpBeforeWake,
        fails_without_the_barrier: Barrier::Sleep,
    }
    two_consumers_against_two_pushes(2) { fails_unless_the_word_is_bumped: Rule::BumpBeforeWake }
    watcher_against_push(3) { fails_without_the_barrier: Barrier::Sleep }
    producer_against_finish(3) {
        fails_unless_the_sleeper_looks_again: Rule::LookAgain,
        fails_without_the_barrier: Barrier::Sleep,
    }
    janitor_against_a_new_timer(3) { fails_without_the_barrier: Barrier::Sleep }
    sleeper_against_stop(3) { fails_with_a_relaxed_bell: Pair::Bell }
}

/// Races a sleeper against someone who makes work for it.
fn is_woken(store: &Store, [sleeper, waker]: [Peer; 2], bell: Bell, look: fn(&mut Peer) -> bool, work: fn(&mut Peer)) {
    let [sleeper, _] = store.race([sleeper.runs(move |peer| peer.sleep(bell, look)), waker.runs(work)]);
    assert!(!sleeper.core.mem.is_asleep(), "a wake-up was lost");
}

fn consumer_against_push(run: &Run) {
    let store = Store::new(run, SMALL);
    let peers = store.peers();
    let bell = peers[0].core.takers(0);
    is_woken(&store, peers, bell, Peer::take, |peer| _ = peer.push("a"));
}

/// A push wakes only one taker, and must leave the flag set for the other.
fn two_consumers_against_two_pushes(run: &Run) {
    let store = Store::new(run, SMALL);
    let [one, other, producer] = store.peers();
    let sleep = |peer: &mut Peer| peer.sleep(peer.core.takers(0), Peer::take);
    let peers = store.race([one.runs(sleep), other.runs(sleep), producer.runs(|peer| _ = peer.push("ab"))]);
    assert!(peers.iter().all(|peer| !peer.core.mem.is_asleep()), "a wake-up was lost");
}

fn watcher_against_push(run: &Run) {
    let store = Store::new(run, SMALL);
    let peers = store.peers();
    let bell = peers[0].core.watchers(0);
    is_woken(&store, peers, bell, Peer::look, |peer| _ = peer.push("a"));
}

fn producer_against_finish(run: &Run) {
    let store = Store::new(run, Sizes { capacity: 1, ..SMALL });
    let [mut producer, mut holder] = store.peers();
    producer.push("a");
    assert!(holder.take() && !producer.try_push('b'));
    // A producer that has waited for long only reads. A failed claim would bring a barrier of its own.
    let look = |peer: &mut Peer| !peer.core.is_full_for(Shape::default(), Admission::push(1)) && peer.try_push('b');
    is_woken(&store, [producer, holder], Bell::ROOM, look, |peer| assert!(peer.finish()));
}

fn janitor_against_a_new_timer(run: &Run) {
    let store = Store::new(run, SMALL);
    let delay = |peer: &mut Peer| _ = peer.offer('a', 1, peer.core.mem.wall() + 1);
    is_woken(&store, store.peers(), Bell::JANITOR, |peer| peer.core.next_timer().is_some(), delay);
}

/// A stopper sets a relaxed flag of its own, and relies on the bell to publish it.
fn sleeper_against_stop(run: &Run) {
    /// A word that no model uses, standing in for that flag.
    const STOPPED: usize = quoit::format::preamble::COMPATIBLE;
    let store = Store::new(run, SMALL);
    let stop = |peer: &mut Peer| {
        peer.core.mem.store(STOPPED, 1, Pair::Relaxed);
        peer.core.interrupt(Bell::ROOM);
    };
    is_woken(&store, store.peers(), Bell::ROOM, |peer| peer.core.mem.load(STOPPED, Pair::Relaxed) != 0, stop);
}
