//! The room that a solo consumer frees. It has no full barrier between the slot, the hint and its look for sleepers.

use quoit::engine::parts::conditions::Condition;
use quoit::engine::parts::slots::Admission;
use quoit::engine::parts::solo::Domain;
use quoit::format::record::{Identity, Shape};
use quoit::format::sizes::Sizes;
use quoit_loom::{Peer, Run, SMALL, Store, models};

models! {
    solo_finish_against_marking_full(3) {
        fails_unless_the_hint_is_always_stored: Rule::SoloAlwaysHints,
        fails_unless_the_group_is_rescanned: Rule::CheckBeforeLowering,
        fails_with_relaxed_hints: Pair::Hint,
    }
    solo_finish_against_two_marking_full(1) { fails_unless_the_hint_is_always_stored: Rule::SoloAlwaysHints }
    solo_finish_against_sleep(3) {
        fails_unless_the_finisher_is_fenced: Rule::FenceSoloFinishers,
        fails_without_the_barrier: Barrier::Sleep,
    }
    solo_finish_against_marking_full_and_sleep(2) { fails_unless_the_finisher_is_fenced: Rule::FenceSoloFinishers }
    solo_finish_against_tidying_and_sleep(2) { fails_unless_the_finisher_is_fenced: Rule::FenceSoloFinishers }
    going_solo_against_sleep(3) { fails_unless_the_finisher_is_fenced: Rule::FenceSoloFinishers }
}

const TAKES: Domain = Domain::takes(0);

/// A store that is full of `letters`, the last one's id, a consumer that holds the first, and a producer.
fn full(run: &Run, letters: &str) -> (Store, Identity, [Peer; 2]) {
    let store = Store::with_lease(run, Sizes { capacity: letters.len() as u64, ..SMALL }, 0);
    let [mut holder, mut producer] = store.strangers();
    producer.enlist();
    let ids: Vec<_> = letters.chars().map(|letter| producer.offer(letter, 1, 0).unwrap()).collect();
    holder.open_taker();
    holder.arena.mem.register();
    assert!(holder.take());
    (store, ids[ids.len() - 1], [holder, producer])
}

fn finish(peer: &mut Peer) {
    assert!(peer.finish());
}

fn push(peer: &mut Peer) {
    peer.won = peer.try_push('z');
}

/// Sleeps unless there is room. It only reads, since a failed claim would bring a barrier of its own.
fn wait_for_room(peer: &mut Peer) {
    peer.sleep(Condition::ROOM, |peer| !peer.arena.pushes().is_full_for(Shape::default(), Admission::push(1)));
}

/// The producer has pushed, or can do so now, and is not asleep.
fn assert_has_room(mut producer: Peer, pushed: bool) {
    assert!(!producer.arena.mem.is_asleep(), "a wake-up was lost");
    assert!(pushed || producer.try_push('z'), "a free slot is hidden");
}

/// A group is never left marked full while it has a free slot.
fn solo_finish_against_marking_full(run: &Run) {
    let (store, _, [mut holder, producer]) = full(run, "a");
    assert!(holder.go_solo(TAKES));
    let [_, producer] = store.race([holder.runs(finish), producer.runs(push)]);
    let pushed = producer.won;
    assert_has_room(producer, pushed);
}

/// The same when one producer's *checking* value replaces another's, and not the consumer's hint.
fn solo_finish_against_two_marking_full(run: &Run) {
    let (store, _, [mut holder, one]) = full(run, "a");
    let [mut other] = store.strangers();
    other.enlist();
    assert!(holder.go_solo(TAKES));
    let [one, other, _] = store.race([one.runs(push), other.runs(push), holder.runs(finish)]);
    let pushed = one.won || other.won;
    assert_has_room(one, pushed);
}

/// A producer sees the free slot, or is woken for it.
fn solo_finish_against_sleep(run: &Run) {
    let (store, _, [mut holder, mut producer]) = full(run, "a");
    assert!(holder.go_solo(TAKES) && !producer.try_push('z'));
    let [_, producer] = store.race([holder.runs(finish), producer.runs(wait_for_room)]);
    assert_has_room(producer, false);
}

/// The same for all that a blocking push does.
fn solo_finish_against_marking_full_and_sleep(run: &Run) {
    let (store, _, [mut holder, producer]) = full(run, "a");
    assert!(holder.go_solo(TAKES));
    let [_, producer] = store.race([
        holder.runs(finish),
        producer.runs(|peer| {
            push(peer);
            if !peer.won {
                peer.sleep(Condition::ROOM, |peer| peer.try_push('z'));
            }
        }),
    ]);
    let pushed = producer.won;
    assert_has_room(producer, pushed);
}

/// A sleeper that finds nobody solo makes no heavy barrier. So the solo word must not be tidied while a plain finish
/// has stores left to make.
fn solo_finish_against_tidying_and_sleep(run: &Run) {
    let (store, last, [mut holder, mut producer]) = full(run, "ab");
    assert!(holder.go_solo(TAKES) && !producer.try_push('z'));
    let [_, producer] = store.race([
        holder.runs(finish),
        producer.runs(move |peer| {
            assert_eq!(peer.peek(last), Some('b'));
            wait_for_room(peer);
        }),
    ]);
    assert_has_room(producer, false);
}

/// A sleeper sees that a consumer has gone solo, or the consumer sees the sleeper.
fn going_solo_against_sleep(run: &Run) {
    let (store, _, [holder, mut producer]) = full(run, "a");
    assert!(!producer.try_push('z'));
    let [_, producer] = store.race([
        holder.runs(|peer| {
            assert!(peer.go_solo(TAKES));
            finish(peer);
        }),
        producer.runs(wait_for_room),
    ]);
    assert_has_room(producer, false);
}
