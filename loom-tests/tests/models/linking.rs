//! Linking into a ring, and taking from it.

use quoit::engine::ops::claim::Route;
use quoit::engine::parts::directory::Unmade;
use quoit::format::directory::Settings;
use quoit::format::record::Identity;
use quoit::format::sizes::Sizes;
use quoit_loom::{Peer, Run, SMALL, Store, models};

use crate::{race_for_the_only_slot, sorted};

/// The id that the first message of a store gets.
const FIRST: Identity = Identity { epoch: 0, birth: 1, slot: 0 };

models! {
    push_against_take(3) { fails_with_relaxed_cells: Pair::Cell }
    two_linkers(2) { fails_unless_given_back_by_position: Rule::ReturnToPosition }
    two_linkers_and_a_taker(1) { fails_with_relaxed_cells: Pair::Cell }
    two_takers(2) { fails_unless_the_bit_is_set: Rule::BitBeforeWord }
    take_against_reuse(2) { fails_with_relaxed_cells: Pair::Cell }
    slot_reuse(3) { fails_with_relaxed_words: Pair::Word }
    helped_linker(2) { fails_unless_a_moved_word_is_followed: Rule::FollowMovedWord }
    promote_against_linking(2) { fails_unless_the_link_is_finished_first: Rule::FinishLinkFirst }
    queue_creation(2) { fails_with_a_relaxed_directory: Pair::Directory }
}

/// A taker gets whole messages in order, and passes none that is live.
fn push_against_take(run: &Run) {
    let store = Store::new(run, SMALL);
    let [mut producer, consumer] = store.peers();
    producer.aim();
    let [_, mut consumer] = store.race([
        producer.runs(|peer| _ = peer.push("ab")),
        consumer.runs(|peer| {
            if peer.look() {
                assert!(peer.take());
            }
            peer.take();
        }),
    ]);
    assert_eq!(consumer.drain(), "ab");
}

/// Both are linked once, and the one that lost its first cell still regains its place when it is given back.
fn two_linkers(run: &Run) {
    let store = Store::new(run, Sizes { hint_every: 1, ..SMALL });
    let [mut one, other] = store.peers();
    one.aim();
    let [mut peer, _] = store.race([one.runs(|peer| _ = peer.push("a")), other.runs(|peer| _ = peer.push("b"))]);
    while peer.take() {}
    let order = std::mem::take(&mut peer.seen);
    assert_eq!(sorted(&order), "ab");
    assert!(peer.send(Route::Place) && peer.send(Route::Place));
    assert_eq!(peer.drain(), order);
}

/// A taker passes neither of two messages that compete for a cell.
fn two_linkers_and_a_taker(run: &Run) {
    let store = Store::new(run, SMALL);
    let [one, other, consumer] = store.peers();
    let [_, _, mut consumer] = store.race([
        one.runs(|peer| _ = peer.push("a")),
        other.runs(|peer| _ = peer.push("b")),
        consumer.runs(|peer| _ = peer.look() && peer.take()),
    ]);
    assert_eq!(sorted(consumer.drain()), "ab");
}

/// Each message has one holder, each taker sees them in order, and neither finds the queue empty too soon.
fn two_takers(run: &Run) {
    let store = Store::new(run, Sizes { hint_every: 1, ..SMALL });
    let [mut one, other] = store.peers();
    one.push("abc");
    let [one, other] =
        store.race([one.runs(|peer| assert!(peer.take() && peer.take())), other.runs(|peer| assert!(peer.take()))]);
    assert_eq!(one.seen, sorted(&one.seen));
    assert_eq!(sorted(&(one.seen + &other.seen)), "abc");
}

/// A slot is filled again only after its last holder's reads.
fn slot_reuse(run: &Run) {
    let store = Store::new(run, Sizes { capacity: 1, ..SMALL });
    let [producer, consumer] = store.peers();
    race_for_the_only_slot(&store, producer, consumer).refill();
}

/// A taker whose cell has become a tombstone never takes the slot's next message out of turn, or twice.
fn take_against_reuse(run: &Run) {
    let store = Store::new(run, Sizes { capacity: 1, ring: 1, ..SMALL });
    let [mut one, mut other] = store.peers();
    assert!(!one.look() && !other.look());
    one.push("a");
    let work = |peer: &mut Peer| peer.won = peer.consume() && peer.try_push('b');
    let [one, mut other] = store.race([one.runs(work), other.runs(|peer| _ = peer.look() && peer.consume())]);
    let expected = if one.won { "ab" } else { "a" };
    assert_eq!(sorted(&(one.seen + other.drain())), expected);
}

/// A push returns only once its message is linked, even if a helper has moved its word: so the next is behind it.
fn helped_linker(run: &Run) {
    let store = Store::new(run, SMALL);
    let [mut producer, mut helper] = store.peers();
    producer.aim();
    // A push and a finish take the helper past the slot that the producer will use.
    helper.push("x");
    helper.consume();
    let id = Identity { birth: 2, ..FIRST };
    let [mut producer, _] = store.race([
        producer.runs(|peer| _ = peer.push("ac")),
        helper.runs(move |peer| {
            peer.push("b");
            // This finishes the link, and then declines to do anything.
            peer.pinning(id, |peer| peer.arena.management().requeue(&peer.actor, id.slot, |_| false));
        }),
    ]);
    assert_eq!(producer.drain().replace('b', ""), "ac");
}

/// A message that is promoted, taken and sent to the back while its push is under way is not lost.
fn promote_against_linking(run: &Run) {
    let store = Store::new(run, SMALL);
    let [mut producer, mut manager] = store.peers();
    producer.aim();
    // A first look scans the parked set, which need not be part of the race.
    assert!(!producer.look() && !manager.look());
    let [mut producer, _] = store.race([
        producer.runs(|peer| {
            peer.push("a");
            peer.look();
        }),
        manager.runs(|peer| {
            if peer.promote(FIRST) && peer.take() {
                assert!(peer.send(Route::Back));
            }
        }),
    ]);
    assert_eq!(producer.drain(), "a");
}

/// Two creators of one name get one queue, and see the same settings.
fn queue_creation(run: &Run) {
    let store = Store::new(run, Sizes { queues: 2, ring: 1, ..SMALL });
    let [one, other] = store.peers();
    let create = |fifo: bool| {
        move |peer: &mut Peer| {
            let made =
                peer.arena.directory().create(peer.actor.number(), "r", Settings { fifo, ..Settings::default() });
            // The rival is at work on the only free entry.
            if made == Err(Unmade::TooMany) {
                return;
            }
            assert_eq!(made, Ok(1));
            let settings = peer.arena.directory().settings(1);
            assert_eq!(settings.max_attempts, Settings::default().max_attempts);
            peer.won = settings.fifo == fifo;
        }
    };
    let [one, other] = store.race([one.runs(create(true)), other.runs(create(false))]);
    let exists = one.arena.directory().find("r").is_some();
    assert_eq!(u8::from(one.won) + u8::from(other.won), u8::from(exists));
}
