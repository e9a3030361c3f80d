//! Sleeping and waking: nobody stays asleep while there is work for it.

use std::time::Duration;

use quoit::engine::machine::Pair;
use quoit::engine::ops::room::Wait;
use quoit::engine::parts::conditions::Condition;
use quoit::engine::parts::slots::Admission;
use quoit::engine::{Host, Memory};
use quoit::format::record::Shape;
use quoit::format::sizes::Sizes;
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
    waiter_against_the_end_of_a_turn(2) { fails_unless_the_turn_is_passed_on: Rule::PassTurnOn }
    two_tickets_against_an_outcome(2) { fails_unless_the_word_is_bumped: Rule::BumpBeforeWake }
    janitor_against_a_new_timer(3) { fails_without_the_barrier: Barrier::Sleep }
    sleeper_against_stop(3) { fails_with_a_relaxed_futex: Pair::Futex }
}

/// Races a sleeper against someone who makes work for it.
fn is_woken(
    store: &Store,
    [sleeper, waker]: [Peer; 2],
    condition: Condition,
    look: fn(&mut Peer) -> bool,
    work: fn(&mut Peer),
) {
    let [sleeper, _] = store.race([sleeper.runs(move |peer| peer.sleep(condition, look)), waker.runs(work)]);
    assert!(!sleeper.arena.mem.is_asleep(), "a wake-up was lost");
}

fn consumer_against_push(run: &Run) {
    let store = Store::new(run, SMALL);
    let mut peers = store.peers();
    peers[1].aim();
    let condition = Condition::takers(0);
    is_woken(&store, peers, condition, Peer::take, |peer| _ = peer.push("a"));
}

/// A push wakes only one taker, and must leave the flag set for the other.
fn two_consumers_against_two_pushes(run: &Run) {
    let store = Store::new(run, SMALL);
    let [one, other, producer] = store.peers();
    let sleep = |peer: &mut Peer| peer.sleep(Condition::takers(0), Peer::take);
    let peers = store.race([one.runs(sleep), other.runs(sleep), producer.runs(|peer| _ = peer.push("ab"))]);
    assert!(peers.iter().all(|peer| !peer.arena.mem.is_asleep()), "a wake-up was lost");
}

fn watcher_against_push(run: &Run) {
    let store = Store::new(run, SMALL);
    let peers = store.peers();
    let condition = Condition::watchers(0);
    is_woken(&store, peers, condition, Peer::look, |peer| _ = peer.push("a"));
}

fn producer_against_finish(run: &Run) {
    let store = Store::new(run, Sizes { capacity: 1, ..SMALL });
    let [mut producer, mut holder] = store.peers();
    producer.push("a");
    assert!(holder.take() && !producer.try_push('b'));
    // A producer that has waited for long only reads. A failed claim would bring a barrier of its own.
    let look =
        |peer: &mut Peer| !peer.arena.pushes().is_full_for(Shape::default(), Admission::push(1)) && peer.try_push('b');
    is_woken(&store, [producer, holder], Condition::ROOM, look, |peer| assert!(peer.finish()));
}

/// Goes to sleep for a slot, with the turn or behind its holder, unless the turn changes hands meanwhile.
fn wait_in_line(peer: &mut Peer, wait: &mut Wait) {
    let (waits, actor) = (peer.arena.waits(), peer.actor.number());
    let look = |wait: &mut Wait| waits.may_fit(actor, wait, Admission::push(1)).then_some(());
    waits.begin(actor, wait, 0, false);
    assert!(look(wait).or_else(|| waits.sleep(actor, wait, Duration::MAX, look)).is_none());
}

/// Nobody is left asleep behind a holder that has gone.
fn waiter_against_the_end_of_a_turn(run: &Run) {
    let store = Store::new(run, Sizes { capacity: 1, ..SMALL });
    let [mut first, second, mut holder] = store.peers();
    first.push("a");
    assert!(holder.take());
    let mut wait = Wait::default();
    wait_in_line(&mut first, &mut wait);
    let [_, second] = store.race([
        first.runs(move |peer| peer.arena.waits().end(peer.actor.number(), &mut { wait })),
        second.runs(|peer| wait_in_line(peer, &mut Wait::default())),
    ]);
    assert!(holder.finish());
    assert!(!second.arena.mem.is_asleep(), "a wake-up was lost");
}

/// Two classes share a flag word and a futex, and neither loses its bit to the other.
fn two_tickets_against_an_outcome(run: &Run) {
    /// A word that no model uses, standing in for the first message's state.
    const ENDED: usize = quoit::format::preamble::COMPATIBLE;
    let store = Store::new(run, SMALL);
    let [one, other, finisher] = store.peers();
    let [one, other, finisher] = store.race([
        one.runs(|peer| peer.sleep(Condition::outcome_of(0), |peer| peer.arena.mem.load(ENDED, Pair::Relaxed) != 0)),
        other.runs(|peer| peer.sleep(Condition::outcome_of(1), |_| false)),
        finisher.runs(|peer| {
            peer.arena.mem.store(ENDED, 1, Pair::Relaxed);
            peer.arena.conditions().conclude(0);
        }),
    ]);
    assert!(!one.arena.mem.is_asleep(), "a wake-up was lost");
    finisher.arena.conditions().conclude(1);
    assert!(!other.arena.mem.is_asleep(), "a wake-up was lost");
}

fn janitor_against_a_new_timer(run: &Run) {
    let store = Store::new(run, SMALL);
    let delay = |peer: &mut Peer| _ = peer.offer('a', 1, peer.arena.mem.wall() + 1);
    is_woken(&store, store.peers(), Condition::TIMER, |peer| peer.arena.timers().next().is_some(), delay);
}

/// A stopper sets a relaxed flag of its own, and relies on the futex to publish it.
fn sleeper_against_stop(run: &Run) {
    /// A word that no model uses, standing in for that flag.
    const STOPPED: usize = quoit::format::preamble::COMPATIBLE;
    let store = Store::new(run, SMALL);
    let stop = |peer: &mut Peer| {
        peer.arena.mem.store(STOPPED, 1, Pair::Relaxed);
        peer.arena.conditions().interrupt(Condition::ROOM);
    };
    is_woken(&store, store.peers(), Condition::ROOM, |peer| peer.arena.mem.load(STOPPED, Pair::Relaxed) != 0, stop);
}
