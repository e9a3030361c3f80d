//! Reading a message that someone else may end.

use quoit::format::record::Identity;
use quoit::format::sizes::Sizes;
use quoit::format::word::Word;
use quoit_loom::{Peer, Run, SMALL, Store, models};

const ONE_SLOT: Sizes = Sizes { capacity: 1, ..SMALL };

models! {
    peek_against_reuse(2) {
        fails_unless_the_flag_is_kept: Rule::KeepPinned,
        fails_unless_the_id_is_checked: Rule::CheckIdAfterPin,
        fails_unless_rows_are_checked: Rule::ReclaimChecksRows,
        fails_unless_the_bit_is_set: Rule::BitBeforeWord,
        fails_with_relaxed_rows: Pair::Row,
    }
    last_two_readers(3) {
        fails_without_the_barrier: Barrier::Unpin,
        fails_unless_readers_reclaim: Rule::ReclaimAfterUnpin,
    }
    ended_during_its_push(2) {}
    ended_during_its_publication(2) { fails_unless_allocators_reclaim: Rule::ReclaimOnAllocation }
    hand_over_against_reuse(3) { fails_with_relaxed_rows: Pair::Row }
}

/// A reader gets the message that it asked for, whole, or nothing.
fn peek_against_reuse(run: &Run) {
    let store = Store::new(run, ONE_SLOT);
    let [mut worker, reader] = store.peers();
    let id = worker.push("a");
    let [mut worker, _] = store.race([
        worker.runs(|peer| {
            assert!(peer.consume());
            peer.try_push('b');
        }),
        reader.runs(move |peer| assert!(matches!(peer.peek(id), None | Some('a')))),
    ]);
    worker.drain();
    worker.refill();
}

/// Of two readers that leave a retired slot together, one frees it.
fn last_two_readers(run: &Run) {
    let store = Store::new(run, ONE_SLOT);
    let [mut one, mut other] = store.peers();
    let id = one.push("a");
    for reader in [&mut one, &mut other] {
        reader.arena.pins().pin_id(&mut reader.actor, id).unwrap().unwrap();
    }
    one.consume();
    let [one, _] = store
        .race([one, other].map(|reader| reader.runs(move |peer| peer.arena.slots().unpin(&mut peer.actor, id.slot))));
    assert_eq!(one.arena.states().word(id.slot), Word::FREE);
}

/// A slot comes back even if its message is removed before `push` returns.
fn ended_early(run: &Run, push: fn(&mut Peer)) {
    let store = Store::new(run, ONE_SLOT);
    let [mut producer, manager] = store.peers();
    producer.aim();
    let [mut producer, manager] = store.race([
        producer.runs(push),
        manager.runs(|peer| peer.won = peer.remove(Identity { epoch: 0, birth: 1, slot: 0 })),
    ]);
    assert_eq!(producer.drain(), if manager.won { "" } else { "a" });
    producer.refill();
}

/// The producer has only its mark, which does not keep the slot from being freed.
fn ended_during_its_push(run: &Run) {
    ended_early(run, |peer| _ = peer.push("a"));
}

/// The producer has the slot's bit. It may be the last user, and does not look whether the slot is retired.
fn ended_during_its_publication(run: &Run) {
    ended_early(run, |peer| assert!(peer.reserve_and_publish('a')));
}

/// While a lost message passes from a peer's one row to its other, no scan of the rows misses both.
fn hand_over_against_reuse(run: &Run) {
    let store = Store::new(run, ONE_SLOT);
    let [mut holder, mut producer] = store.peers();
    let id = holder.push("a");
    assert!(holder.take() && producer.remove(id));
    store.race([
        holder.runs(|peer| {
            _ = peer.hand_over();
            assert_eq!(peer.read(peer.held[0].extent), 'a');
        }),
        producer.runs(|peer| assert!(!peer.try_push('b'))),
    ]);
}
