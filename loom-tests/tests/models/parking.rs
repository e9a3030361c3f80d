//! The parked set: entries that a lap overwrites, and messages that are given back.
//!
//! A taker scans the set at its first look, and trusts the version from then on. So most models look once before the race.

use quoit::engine::Memory;
use quoit::engine::machine::Pair;
use quoit::engine::ops::claim::Route;
use quoit::format::sizes::Sizes;
use quoit_loom::{Peer, Run, SMALL, Store, models};

/// The third push overwrites the first's cell.
const LAPPING: Sizes = Sizes { ring: 2, ..SMALL };

models! {
    lap_against_take(3) {
        fails_unless_the_overwritten_is_parked: Rule::ParkOverwritten,
        fails_unless_the_version_is_read_last: Rule::VersionAfterRing,
        fails_with_relaxed_cells: Pair::Cell,
    }
    new_taker_against_the_head_hint(1) { fails_with_relaxed_hints: Pair::Cursor }
    give_back_against_take(3) {
        fails_unless_pending_words_are_reread: Rule::RereadPending,
        fails_with_a_relaxed_parked_set: Pair::Parked,
    }
    give_back_against_clearing(2) {
        fails_unless_the_version_always_rises: Rule::AlwaysBumpVersion,
        fails_unless_sets_are_counted: Rule::CountBitmapSets,
        fails_unless_pending_bits_are_kept: Rule::KeepPendingBits,
    }
    two_parkers(3) { fails_unless_the_version_always_rises: Rule::AlwaysBumpVersion }
    parked_ahead_of_the_cursor(2) { fails_unless_the_taker_scans_on: Rule::ScanOnPastRank }
}

/// Sets the parked bit of the held message, as a linker does that tries to park it and loses to the take.
fn leave_stale_bit(holder: &Peer) {
    let slot = holder.held[0].claim.slot();
    holder.arena.mem.store(holder.arena.geo.parked(slot), 1 << slot, Pair::Parked);
}

/// A message whose cell is overwritten keeps its place.
fn lap_against_take(run: &Run) {
    let store = Store::new(run, LAPPING);
    let [mut producer, mut consumer] = store.peers();
    producer.push("ab");
    consumer.look();
    let [_, mut consumer] =
        store.race([producer.runs(|peer| _ = peer.push("c")), consumer.runs(|peer| assert!(peer.take()))]);
    assert_eq!(consumer.drain(), "abc");
}

/// A taker that starts from the head hint finds what was parked behind it.
fn new_taker_against_the_head_hint(run: &Run) {
    let store = Store::new(run, Sizes { hint_every: 1, ..SMALL });
    let [mut holder, consumer] = store.peers();
    holder.push("abc");
    holder.take();
    let [_, consumer] = store.race([
        holder.runs(|peer| {
            assert!(peer.send(Route::Place));
            // It passes what it gave back, and takes the next: that moves the hint.
            let (arena, actor, taker) = peer.consumer();
            arena.pins().browse(actor, &mut taker.cursor);
            peer.take();
        }),
        consumer.runs(|peer| {
            // Only the cursor is new: the barrier in joining the queue would hide what the hint must publish.
            let (arena, _, taker) = peer.consumer();
            taker.cursor = arena.cursors().open(0);
            peer.take();
        }),
    ]);
    assert!(["a", "b"].contains(&consumer.seen.as_str()));
}

/// A taker that looks at any moment of a give-back finds the message in the end.
fn give_back_against_take(run: &Run) {
    let store = Store::new(run, SMALL);
    let [mut holder, mut consumer] = store.peers();
    holder.push("a");
    holder.take();
    consumer.look();
    let [_, mut consumer] =
        store.race([holder.runs(|peer| assert!(peer.send(Route::Place))), consumer.runs(|peer| _ = peer.take())]);
    assert_eq!(consumer.drain(), "a");
}

/// Clearing a stale bit does not hide a parking that sets it again.
fn give_back_against_clearing(run: &Run) {
    let store = Store::new(run, SMALL);
    let [mut holder, consumer] = store.peers();
    holder.push("a");
    holder.take();
    leave_stale_bit(&holder);
    let [_, mut consumer] =
        store.race([holder.runs(|peer| assert!(peer.send(Route::Place))), consumer.runs(|peer| _ = peer.look())]);
    assert_eq!(consumer.drain(), "a");
}

/// The log has no gap when two parkers want the same version, even if one's bit was already set.
fn two_parkers(run: &Run) {
    let store = Store::new(run, SMALL);
    let [mut one, mut other, mut consumer] = store.peers();
    one.push("abc");
    assert!(one.take() && other.take());
    consumer.look();
    leave_stale_bit(&one);
    store.race([one, other].map(|holder| holder.runs(|peer| assert!(peer.send(Route::Place)))));
    assert_eq!(consumer.drain(), "abc");
}

/// A message that is pushed and parked after a taker found the ring empty does not overtake an earlier one.
fn parked_ahead_of_the_cursor(run: &Run) {
    let store = Store::new(run, SMALL);
    // The consumer has not looked yet, so its take consults the parked set, whatever the first try finds.
    let [producer, consumer] = store.peers();
    let [_, mut consumer] = store.race([
        producer.runs(|peer| {
            peer.push("a");
            peer.offer('b', 2, 0).unwrap();
            let (arena, actor, taker) = peer.consumer();
            let second = arena.takes().take_matching(actor, taker, false, |at| at.shape.body == 2);
            assert!(peer.hold(second) && peer.send(Route::Place));
        }),
        consumer.runs(|peer| _ = peer.take()),
    ]);
    assert_eq!(consumer.drain(), "ab");
}
