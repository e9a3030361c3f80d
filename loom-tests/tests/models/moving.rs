//! Moves, and the races for a message that they make.

use quoit::engine::ops::claim::Route;
use quoit::format::record::Identity;
use quoit::format::sizes::Sizes;
use quoit_loom::{LEASE, Peer, Run, SMALL, Store, models};

models! {
    requeue_against_take(3) { fails_with_relaxed_cells: Pair::Cell }
    requeue_against_remove(2) { fails_unless_rows_are_checked: Rule::ReclaimChecksRows }
    promote_against_take(2) { fails_with_a_relaxed_parked_set: Pair::Parked }
    revoke_against_finish(2) { fails_unless_revoking_pins: Rule::RevokePins }
    revoke_against_progress(3) { fails_unless_the_bit_is_set: Rule::BitBeforeWord }
    revoke_against_retake(2) { fails_unless_turns_are_counted: Rule::CountTurns }
    revoke_against_hand_over(2) { fails_unless_revoking_pins: Rule::RevokePins }
}

/// A store of one slot, the holder of its message "a", and another peer. The lease has run out.
fn overdue(run: &Run) -> (Store, Identity, [Peer; 2]) {
    let store = Store::new(run, Sizes { capacity: 1, ..SMALL });
    let [mut holder, other] = store.peers();
    let id = holder.push("a");
    holder.take();
    store.advance(2 * LEASE);
    (store, id, [holder, other])
}

fn revoke(peer: &mut Peer) {
    peer.arena.sweeps().check_holder(&mut peer.actor, 0);
}

/// Revokes, and if that worked, does the job and fills the slot again.
fn revoke_and_reuse(peer: &mut Peer) {
    revoke(peer);
    peer.won = peer.consume();
    if peer.won {
        peer.try_push('b');
    }
}

/// The next holder sees the header that the move wrote.
fn requeue_against_take(run: &Run) {
    let (store, _, [holder, consumer]) = overdue(run);
    let [_, mut consumer] = store.race([
        holder.runs(|peer| assert!(peer.send(Route::Back))),
        consumer.runs(|peer| _ = peer.look() && peer.take()),
    ]);
    consumer.take();
    assert_eq!(consumer.seen, "a");
    assert_eq!(consumer.held[0].head.counts().deliveries, 1);
}

/// A removal wins at any step of a move, and the mover's late stores reach no later message.
fn requeue_against_remove(run: &Run) {
    let (store, id, [holder, manager]) = overdue(run);
    let [mut holder, manager] = store.race([
        holder.runs(|peer| _ = peer.send(Route::Back)),
        manager.runs(move |peer| {
            assert!(peer.remove(id));
            peer.won = peer.try_push('b');
        }),
    ]);
    assert_eq!(holder.take(), manager.won);
    assert!(holder.held.iter().all(|next| next.head.counts().deliveries == 0));
    assert_eq!(holder.drain(), if manager.won { "ab" } else { "a" });
}

/// A message that is promoted while a taker reaches for it is delivered once.
fn promote_against_take(run: &Run) {
    let store = Store::new(run, SMALL);
    let [mut manager, mut consumer] = store.peers();
    let id = manager.push("a");
    consumer.look();
    let [_, mut consumer] =
        store.race([manager.runs(move |peer| _ = peer.promote(id)), consumer.runs(|peer| _ = peer.take())]);
    assert_eq!(consumer.drain(), "a");
}

/// Either the holder finishes or the next one does, and the body stays readable for the loser.
fn revoke_against_finish(run: &Run) {
    let (store, _, [holder, janitor]) = overdue(run);
    let [holder, mut janitor] = store.race([
        holder.runs(|peer| {
            assert_eq!(peer.read(peer.held[0].extent), 'a');
            peer.won = peer.finish();
        }),
        janitor.runs(revoke_and_reuse),
    ]);
    assert_ne!(holder.won, janitor.won);
    janitor.drain();
    janitor.refill();
}

/// A report that succeeds keeps the message, and one that fails has lost it, with one failure counted.
fn revoke_against_progress(run: &Run) {
    let (store, _, [holder, janitor]) = overdue(run);
    let [mut holder, mut janitor] = store.race([
        holder.runs(|peer| peer.won = peer.arena.claims().progress(&peer.actor, &peer.held[0].claim).is_ok()),
        janitor.runs(revoke),
    ]);
    assert_ne!(janitor.take(), holder.won);
    assert!(janitor.held.iter().all(|next| next.head.counts().failures == 1));
    assert_eq!(holder.finish(), holder.won);
}

/// A holder that takes again what was revoked from it cannot settle it through the first take.
fn revoke_against_retake(run: &Run) {
    let (store, _, [holder, janitor]) = overdue(run);
    store.race([
        holder.runs(|peer| {
            if peer.take() {
                assert!(!peer.finish(), "the first take has lost it");
                assert!(peer.finish());
            }
        }),
        janitor.runs(revoke),
    ]);
}

/// The same as [`revoke_against_finish`], for a delivery that becomes an owned one first.
fn revoke_against_hand_over(run: &Run) {
    let (store, _, [holder, janitor]) = overdue(run);
    let [mut holder, mut janitor] = store.race([
        holder.runs(|peer| {
            assert_eq!(peer.read(peer.held[0].extent), 'a');
            let (mut roving, claim) = peer.hand_over();
            peer.won = peer.arena.finishes().finish(&mut roving, claim).is_ok();
        }),
        janitor.runs(revoke_and_reuse),
    ]);
    assert_ne!(holder.won, janitor.won);
    janitor.drain();
    holder.refill();
}
