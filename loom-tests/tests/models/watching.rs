//! A solo taker in a run. It watches one position, so it must know whether anyone else has taken a message from there.

use quoit::engine::parts::slots::Admission;
use quoit::engine::parts::solo::Domain;
use quoit::format::ring::LAP;
use quoit::format::sizes::Sizes;
use quoit::format::word::DEFAULT_LEVEL;
use quoit_loom::{Peer, Run, Store, models};

use crate::{open_run, sorted, spans_of};

models! {
    watcher_against_appends(2) { fails_with_relaxed_words: Pair::Word }
    watcher_against_a_second_taker(2) {
        fails_unless_it_is_still_solo: Rule::WatchOnlyWhileSolo,
        fails_unless_the_privilege_is_ended: Rule::EndSolo,
        fails_unless_the_mark_is_respected: Rule::RespectMark,
        fails_without_the_barrier: Barrier::Solo,
    }
    watcher_against_a_linker(2) { fails_unless_the_run_is_shut: Rule::LinkerShutsRun }
    watcher_against_a_pinned_push(2) { fails_if_it_is_appended: Rule::NoPinnedAppend }
    watcher_against_a_removal_with_a_ticket(1) { fails_if_it_is_appended: Rule::NoPinnedAppend }
    going_solo_against_a_removal(2) {}
    solo_taker_against_the_lap_that_wraps(1) {}
}

/// A producer that has filled a run, and a consumer that goes solo as it takes the one message that is left there.
fn at_a_milestone(run: &Run) -> (Store, [Peer; 2]) {
    let store = Store::with_lease(run, spans_of(4), 0);
    let [mut producer, mut consumer] = store.strangers();
    producer.enlist();
    consumer.open_taker();
    consumer.arena.mem.register();
    open_run(&mut producer, "zzzz");
    assert!((0..3).all(|_| consumer.consume()));
    consumer.seen.clear();
    (store, [producer, consumer])
}

/// A producer in a later run, and a consumer that has been solo since before that and watches its second position.
fn watching(run: &Run) -> (Store, [Peer; 2]) {
    let (store, [mut producer, mut watcher]) = at_a_milestone(run);
    assert!(watcher.consume() && watcher.arena.solo().is_solo(&watcher.actor, Domain::takes(0)));
    // A second milestone puts it in a hurry.
    open_run(&mut producer, "zzzz");
    assert!((0..4).all(|_| watcher.consume()));
    open_run(&mut producer, "a");
    assert!(watcher.consume() && !watcher.look());
    watcher.seen.clear();
    (store, [producer, watcher])
}

/// The watcher gets whole messages in order, to the end of the run and into the next.
fn watcher_against_appends(run: &Run) {
    let (store, [mut producer, mut watcher]) = watching(run);
    producer.push("b");
    assert!(watcher.consume());
    let [_, mut watcher] = store.race([
        producer.runs(|peer| _ = peer.push("cde")),
        watcher.runs(|peer| _ = peer.take() && peer.take() && peer.take()),
    ]);
    assert_eq!(watcher.drain(), "bcde");
}

fn arrive_and_take(peer: &mut Peer) {
    peer.open_taker();
    assert!(peer.take());
}

/// Each message has one holder, and the watcher does not mistake another taker's tombstone for the end of the queue.
fn watcher_against_a_second_taker(run: &Run) {
    let (store, [mut other, mut watcher]) = watching(run);
    other.push("bc");
    let (arena, _, taker) = watcher.consumer();
    assert!(arena.cursors().next_in_run(&taker.cursor).is_some(), "its take is not the quickest kind");
    let [watcher, other] = store.race([watcher.runs(|peer| assert!(peer.take())), other.runs(arrive_and_take)]);
    assert_eq!(sorted(&(watcher.seen + &other.seen)), "bc");
}

/// The watcher leaves a run that has been shut.
fn watcher_against_a_linker(run: &Run) {
    let (store, [_, watcher]) = watching(run);
    let [mut linker] = store.strangers();
    linker.enlist();
    let [_, mut watcher] = store.race([linker.runs(|peer| _ = peer.push("x")), watcher.runs(|peer| _ = peer.take())]);
    assert_eq!(watcher.drain(), "x");
}

/// The watcher finds a message that has a ticket from the start.
fn watcher_against_a_pinned_push(run: &Run) {
    let (store, [producer, watcher]) = watching(run);
    let [_, mut watcher] = store.race([
        producer.runs(|peer| _ = peer.push_in_steps('b', Admission::push(DEFAULT_LEVEL), true)),
        watcher.runs(|peer| _ = peer.take()),
    ]);
    assert_eq!(watcher.drain(), "b");
}

/// Removing such a message ends no privilege. The watcher still finds the one behind it.
fn watcher_against_a_removal_with_a_ticket(run: &Run) {
    let (store, [mut producer, watcher]) = watching(run);
    let id = producer.push_in_steps('b', Admission::push(DEFAULT_LEVEL), true).unwrap();
    producer.push("c");
    let [producer, mut watcher] =
        store.race([producer.runs(move |peer| peer.won = peer.remove(id)), watcher.runs(|peer| _ = peer.look())]);
    assert!(producer.won);
    assert_eq!(watcher.drain(), "c");
}

/// A taker does not watch in a run that was opened before it went solo, where others may have left tombstones.
fn going_solo_against_a_removal(run: &Run) {
    let (store, [mut producer, consumer]) = at_a_milestone(run);
    open_run(&mut producer, "a");
    let id = producer.push("bc");
    let [_, mut consumer] =
        store.race([producer.runs(move |peer| assert!(peer.remove(id))), consumer.runs(|peer| assert!(peer.take()))]);
    assert_eq!(consumer.drain(), "zac");
}

/// A taker that watches nothing does not mistake a cell that is all zeros for the one that it watches.
fn solo_taker_against_the_lap_that_wraps(run: &Run) {
    let store = Store::with_lease(run, Sizes { ring: 2, ..spans_of(2) }, 0);
    let [ager] = store.strangers();
    ager.arena.rings().reset(0, |level| if level == DEFAULT_LEVEL { 2 * (LAP.max() - 2) } else { 0 });
    let [mut producer, mut consumer] = store.strangers();
    producer.enlist();
    consumer.open_taker();
    consumer.arena.mem.register();
    for letters in ["zz", "a"] {
        open_run(&mut producer, letters);
        assert!(letters.chars().all(|_| consumer.consume()));
    }
    assert!(consumer.arena.solo().is_solo(&consumer.actor, Domain::takes(0)));
    producer.aim();
    let [_, mut consumer] =
        store.race([producer.runs(|peer| _ = peer.push("b")), consumer.runs(|peer| _ = peer.take())]);
    assert_eq!(consumer.drain(), "zzab");
}
