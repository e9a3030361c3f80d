//! Claiming and reusing heap blocks, and replacing content.

use quoit::engine::ops::claim::{Route, Settlement};
use quoit::engine::parts::contents::Content;
use quoit::engine::parts::solo::Domain;
use quoit::format::sizes::Sizes;
use quoit::format::word::Tally;
use quoit_loom::{LEASE, Peer, Run, SMALL, Store, models};

use crate::race_for_the_only_slot;

/// Slots with no room for a body.
const fn heap_of(blocks: u64) -> Sizes {
    Sizes { slot_size: 64, blocks, ..SMALL }
}

models! {
    two_claims_for_one_block(2) {
        fails_unless_the_birth_is_stored_first: Rule::BirthBeforeBlocks,
        fails_with_relaxed_owner_words: Pair::Block,
    }
    block_reuse(2) { fails_with_relaxed_words: Pair::Word }
    home_block_against_a_solo_holder(3) { fails_with_relaxed_words: Pair::Word }
    home_block_against_peek(2) { fails_unless_rows_are_checked: Rule::ReclaimChecksRows }
    shared_home_block_against_peek(2) { fails_unless_rows_are_checked: Rule::ReclaimChecksRows }
    home_block_against_an_unpinned_copy(1) { fails_without_the_barrier: Barrier::Update }
    overlapping_runs(1) { fails_unless_a_partial_run_is_given_back: Rule::GiveBackPartialRun }
    update_against_peek(2) {
        fails_unless_readers_are_checked: Rule::UpdateChecksReaders,
        fails_without_the_barrier: Barrier::Update,
        fails_with_a_relaxed_content_word: Pair::Attachment,
    }
    update_against_a_lost_holder(2) { fails_unless_readers_are_checked: Rule::UpdateChecksReaders }
    update_against_reuse(2) { fails_with_relaxed_owner_words: Pair::Block }
}

/// A block has one owner.
fn two_claims_for_one_block(run: &Run) {
    let store = Store::new(run, heap_of(1));
    let [mut one, other] = store.peers();
    one.aim();
    let [mut one, other] =
        store.race([one.runs(|peer| peer.won = peer.try_push('a')), other.runs(|peer| peer.won = peer.try_push('b'))]);
    assert_ne!(one.won, other.won);
    assert_eq!(one.drain(), if other.won { "b" } else { "a" });
}

/// A finish frees the body's block, but only after the holder's reads.
fn block_reuse(run: &Run) {
    let store = Store::new(run, heap_of(1));
    let [mut producer, consumer] = store.peers();
    producer.push("a");
    let [mut producer, mut consumer] = store
        .race([producer.runs(|peer| peer.won = peer.try_push('b')), consumer.runs(|peer| assert!(peer.consume()))]);
    if !producer.won {
        producer.push("b");
    }
    assert_eq!(consumer.drain(), "ab");
}

/// A slot's next message takes its home block with no look at anything. With both sides solo, only plain stores order that
/// after the holder's reads.
fn home_block_against_a_solo_holder(run: &Run) {
    let store = Store::with_lease(run, Sizes { capacity: 1, ..heap_of(1) }, 0);
    let [mut producer, mut consumer] = store.strangers();
    producer.enlist();
    consumer.open_taker();
    assert!(producer.go_solo(Domain::CLAIMS) && consumer.go_solo(Domain::takes(0)));
    race_for_the_only_slot(&store, producer, consumer);
}

/// The only block is home to each of `capacity` slots, and is not written again under a reader's pin.
fn home_against_peek(run: &Run, capacity: u64) {
    let store = Store::new(run, Sizes { capacity, ..heap_of(1) });
    let [mut worker, reader] = store.peers();
    let id = worker.push("a");
    worker.take();
    let [mut worker, _] = store.race([
        worker.runs(|peer| peer.won = peer.finish() && peer.try_push('b')),
        reader.runs(move |peer| assert!(matches!(peer.peek(id), None | Some('a')))),
    ]);
    assert!(worker.won || worker.try_push('b'), "the block has leaked");
    assert_eq!(worker.drain(), "ab");
}

/// The next message is in the same slot.
fn home_block_against_peek(run: &Run) {
    home_against_peek(run, 1);
}

/// The next message is in another slot.
fn shared_home_block_against_peek(run: &Run) {
    home_against_peek(run, 2);
}

/// A reader that cannot pin, as when the word is withheld, gets the message that it asked for or nothing.
fn home_block_against_an_unpinned_copy(run: &Run) {
    let store = Store::with_lease(run, Sizes { capacity: 1, ..heap_of(1) }, 0);
    store.allow_unpinned_copies();
    let [mut worker] = store.peers();
    let [reader] = store.strangers();
    let id = worker.push("a");
    worker.aim();
    assert!(worker.take() && worker.go_solo(Domain::CLAIMS) && worker.go_solo(Domain::takes(0)));
    store.race([
        worker.runs(|peer| assert!(peer.finish() && peer.try_push('b'))),
        reader.runs(move |peer| {
            if let Some(copied) = peer.arena.copies().copy(id, false) {
                assert_eq!(copied.content.expect("it is not damaged").1, b"a");
            }
        }),
    ]);
}

/// A claim that is cut short keeps none of its blocks.
fn overlapping_runs(run: &Run) {
    let store = Store::new(run, heap_of(6));
    let [one, other] = store.peers();
    let push = |letter: char, blocks: usize| move |peer: &mut Peer| _ = peer.offer(letter, 64 * blocks, 0);
    let [mut peer, _] = store.race([one.runs(push('a', 3)), other.runs(push('b', 2))]);
    peer.push("c");
    assert!(peer.drain().ends_with('c'));
}

/// Replaces the held message's body with "A".
fn update(peer: &mut Peer) {
    let settlement = Settlement { update: Some(Content::plain(b"A")), ..Settlement::new(Route::Place, Tally::Same) };
    peer.arena.claims().settle(&mut peer.actor, peer.held.remove(0).claim, &settlement).unwrap();
}

/// A reader gets the old body or the new one, and the old one's block is not reused under it.
fn update_against_peek(run: &Run) {
    let store = Store::new(run, heap_of(2));
    let [mut holder, reader] = store.peers();
    let id = holder.push("a");
    holder.take();
    let [holder, mut reader] = store.race([
        holder.runs(|peer| {
            update(peer);
            peer.won = peer.try_push('b');
        }),
        reader.runs(move |peer| assert!(matches!(peer.peek(id), Some('a' | 'A')))),
    ]);
    assert_eq!(reader.drain(), if holder.won { "Ab" } else { "A" });
}

/// A holder that has lost a message can read its old body, even as it hands over and the next holder updates.
fn update_against_a_lost_holder(run: &Run) {
    let store = Store::new(run, heap_of(2));
    let [mut loser, mut holder] = store.peers();
    let slot = loser.push("a").slot;
    loser.take();
    store.advance(2 * LEASE);
    holder.arena.sweeps().check_holder(&mut holder.actor, slot);
    assert!(holder.take());
    store.race([
        loser.runs(|peer| {
            _ = peer.hand_over();
            assert_eq!(peer.read(peer.held[0].extent), 'a');
        }),
        holder.runs(|peer| {
            update(peer);
            peer.try_push('b');
        }),
    ]);
}

/// A block that an update frees is written again only after the holder's reads.
fn update_against_reuse(run: &Run) {
    let store = Store::new(run, Sizes { spare_blocks: 1, ..heap_of(1) });
    let [mut holder, mut producer] = store.peers();
    producer.push("a");
    holder.take();
    let [mut holder, producer] = store.race([
        holder.runs(|peer| {
            assert_eq!(peer.read(peer.held[0].extent), 'a');
            update(peer);
        }),
        producer.runs(|peer| peer.won = peer.try_push('b')),
    ]);
    assert_eq!(holder.drain(), if producer.won { "aAb" } else { "aA" });
}
