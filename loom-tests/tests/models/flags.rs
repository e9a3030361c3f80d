//! The flags that a solo actor or a producer in a run does not read, against whoever raises them.

use quoit::engine::parts::events::{Heard, Kind};
use quoit::engine::parts::slots::Admission;
use quoit::engine::parts::solo::Domain;
use quoit::format::directory::Role;
use quoit::format::sizes::Sizes;
use quoit_loom::{Peer, Run, SMALL, Store, models};

use crate::{open_run, spans_of};

const TAKES: Domain = Domain::takes(0);

models! {
    listener_against_a_solo_producer(2) {}
    listener_against_a_run(2) { fails_unless_the_run_is_shut: Rule::ListenerShutsRuns }
    listener_against_the_opening_of_a_run(2) {
        fails_unless_the_producer_looks: Rule::ListenerShutsRuns,
        fails_unless_it_looks_again: Rule::GateShutsRuns,
        fails_without_the_barrier: Barrier::Hint,
    }
    listener_against_a_solo_consumer(2) { fails_unless_the_privilege_is_ended: Rule::FlagEndsSolo }
    listener_against_a_consumer_going_solo(2) {
        fails_unless_the_flag_is_read: Rule::SoloOnlyWhileCalm,
        fails_without_the_barrier: Barrier::Domain,
    }
    debt_against_a_producer_going_solo(2) {
        fails_unless_the_flag_is_read: Rule::SoloOnlyWhileCalm,
        fails_unless_it_checks_again: Rule::SoloChecksAgain,
        fails_with_relaxed_domains: Pair::Solo,
    }
}

/// A store, a peer that is alone in both domains and may go solo, and a stranger.
fn alone(run: &Run, sizes: Sizes) -> (Store, [Peer; 2]) {
    let store = Store::with_lease(run, sizes, 0);
    let [peer] = store.peers();
    let [stranger] = store.strangers();
    peer.arena.mem.register();
    (store, [peer, stranger])
}

/// Races `work` with a listener's arrival, and returns the kind of the first event that `later` then causes.
fn heard_after(store: &Store, [worker, joiner]: [Peer; 2], work: fn(&mut Peer), later: fn(&mut Peer)) -> Option<Kind> {
    let [mut worker, _] = store.race([
        worker.runs(work),
        joiner.runs(|peer| _ = peer.arena.membership().join(Role::Listener, "", 0).unwrap()),
    ]);
    let mut cursor = worker.arena.events().cursor();
    later(&mut worker);
    match worker.arena.events().hear(&mut cursor) {
        Heard::Event(event) => Some(event.kind),
        _ => None,
    }
}

/// Pushes by the quick path, if that is allowed.
fn push(peer: &mut Peer) {
    peer.push("a");
}

fn finish(peer: &mut Peer) {
    assert!(peer.finish());
}

/// A push that begins once a listener has joined is heard.
fn listener_against_a_solo_producer(run: &Run) {
    let (store, mut peers) = alone(run, SMALL);
    assert!(peers[0].go_solo(Domain::CLAIMS));
    assert_eq!(heard_after(&store, peers, push, push), Some(Kind::Push));
}

/// So is a finish.
fn listener_against_a_solo_consumer(run: &Run) {
    let (store, mut peers) = alone(run, SMALL);
    peers[0].push("ab");
    assert!(peers[0].take() && peers[0].take() && peers[0].go_solo(TAKES));
    assert_eq!(heard_after(&store, peers, finish, finish), Some(Kind::Finish));
}

/// So is a push that would have been added to a run.
fn listener_against_a_run(run: &Run) {
    let (store, mut peers) = alone(run, spans_of(4));
    open_run(&mut peers[0], "a");
    assert_eq!(heard_after(&store, peers, push, push), Some(Kind::Push));
}

/// Either the listener sees the run, or the producer sees the listener.
fn listener_against_the_opening_of_a_run(run: &Run) {
    let (store, peers) = alone(run, spans_of(2));
    assert_eq!(heard_after(&store, peers, push, push), Some(Kind::Push));
}

/// Either the listener sees the privilege, or the consumer sees the listener.
fn listener_against_a_consumer_going_solo(run: &Run) {
    let (store, mut peers) = alone(run, SMALL);
    peers[0].push("a");
    assert!(peers[0].take());
    assert_eq!(heard_after(&store, peers, |peer| _ = peer.go_solo(TAKES), finish), Some(Kind::Finish));
}

/// While a transaction's output has the spare slot, the slot that its input frees is not for an ordinary push.
fn debt_against_a_producer_going_solo(run: &Run) {
    let store = Store::new(run, Sizes { capacity: 1, spare_slots: 1, ..SMALL });
    let [mut producer] = store.peers();
    let [visitor] = store.strangers();
    assert!(producer.reserve_and_publish('a') && producer.take());
    producer.arena.mem.register();
    let [mut producer, _] = store.race([
        producer.runs(|peer| _ = peer.go_solo(Domain::CLAIMS)),
        visitor.runs(|peer| assert!(peer.push_in_steps('b', Admission::EXCHANGE, false).is_some())),
    ]);
    assert!(producer.finish());
    producer.aim();
    assert!(!producer.try_push('c'), "the reserve has drained");
}
