//! Whoever changes a queue's gate, against pushes and against each other.

use quoit::engine::Fault;
use quoit::engine::parts::contents::Content;
use quoit::format::directory::Terms;
use quoit_loom::{Peer, Run, SMALL, Store, models};

use crate::{open_run, spans_of};

models! {
    push_against_delete(2) {
        fails_without_the_barrier: Barrier::Gate,
        fails_unless_arrivals_count: Rule::CountArrivals,
        fails_unless_an_arrival_saves_the_queue: Rule::ArrivalSavesQueue,
    }
    quick_push_against_close(2) { fails_without_the_barrier: Barrier::Gate }
    append_against_close(2) { fails_unless_runs_are_shut: Rule::GateShutsRuns }
    two_editors(2) {
        fails_without_the_barrier: Barrier::Gate,
        fails_unless_one_gives_way: Rule::OneEditor,
    }
}

/// Pushes a message, unless the gate refuses it.
fn push(peer: &mut Peer) {
    let pushed =
        peer.arena.pushes().push(&mut peer.actor, &mut peer.lane, &Peer::draft(0), &Content::plain(b"b"), None);
    assert!(matches!(pushed, Ok(_) | Err(Fault::Closed(_) | Fault::Deleted(_))), "{pushed:?}");
    peer.won = pushed.is_ok();
}

/// Closes the queue, and sees whether it is idle.
fn close(peer: &mut Peer) {
    assert_eq!(peer.arena.queues().set_closed(peer.actor.number(), peer.lane.target().queue, true), Ok(Ok(())));
    peer.won = peer.arena.queues().is_idle(0, None, &mut 0);
}

/// Either the push keeps the queue, or it is refused.
fn push_against_delete(run: &Run) {
    let store = Store::new(run, SMALL);
    let [producer, deleter] = store.peers();
    let delete = |peer: &mut Peer| {
        peer.won = peer.arena.queues().delete(peer.actor.number(), peer.lane.target().queue, false) == Ok(Ok(true));
    };
    let [producer, deleter] = store.race([producer.runs(push), deleter.runs(delete)]);
    assert_ne!(producer.won, deleter.won);
}

fn race_with_close(store: &Store, producer: Peer, closer: Peer) {
    let [producer, closer] = store.race([producer.runs(push), closer.runs(close)]);
    assert!(!(producer.won && closer.won), "a message comes to a queue that is closed and idle");
}

/// A push that has read the gate before its claim is seen or refused all the same.
fn quick_push_against_close(run: &Run) {
    let store = Store::new(run, SMALL);
    let [mut producer, closer] = store.peers();
    producer.aim();
    race_with_close(&store, producer, closer);
}

/// So is one that would be added to a run, and reads no gate.
fn append_against_close(run: &Run) {
    let store = Store::new(run, spans_of(2));
    let [mut producer, mut closer] = store.peers();
    open_run(&mut producer, "a");
    assert!(closer.consume());
    race_with_close(&store, producer, closer);
}

/// An edit that succeeds is not undone by one that overlaps it.
fn two_editors(run: &Run) {
    let store = Store::new(run, SMALL);
    let [one, other] = store.strangers();
    let set = |change: fn(&mut Terms)| {
        move |peer: &mut Peer| {
            let change = |mut terms| {
                change(&mut terms);
                terms
            };
            peer.won = peer.arena.queues().set(peer.actor.number(), peer.lane.target().queue, change).is_ok();
        }
    };
    let [one, other] = store.race([
        one.runs(set(|terms| terms.settings.max_attempts = 1)),
        other.runs(set(|terms| terms.settings.lease = 1)),
    ]);
    let settings = one.arena.directory().settings(0);
    assert_eq!((settings.max_attempts == 1, settings.lease == 1), (one.won, other.won));
}
