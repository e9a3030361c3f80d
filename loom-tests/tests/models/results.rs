//! Tickets and their results, transactions, and events.

use quoit::engine::ops::commit::{Fate, Output};
use quoit::engine::parts::conditions::Condition;
use quoit::engine::parts::contents::Content;
use quoit::engine::parts::events::{Heard, Kind};
use quoit::format::directory::Role;
use quoit::format::record::Identity;
use quoit::format::word::{Ending, State};
use quoit_loom::{Peer, Run, SMALL, Store, models};

models! {
    ticket_against_finish(3) {
        fails_with_relaxed_words: Pair::Word,
        fails_unless_the_sleeper_looks_again: Rule::LookAgain,
    }
    late_ticket_against_finish(3) { fails_unless_rows_are_checked: Rule::ReclaimChecksRows }
    late_ticket_against_commit(3) { fails_unless_rows_are_checked: Rule::ReclaimChecksRows }
    commit_against_take(3) { fails_with_relaxed_cells: Pair::Cell }
    commit_against_remove(2) { fails_unless_rows_are_checked: Rule::ReclaimChecksRows }
    listener_against_push(2) {
        fails_with_a_relaxed_stamp: Pair::Event,
        fails_without_the_barrier: Barrier::Sleep,
    }
    events_keep_their_order(3) { fails_with_relaxed_cells: Pair::Cell }
}

/// A store, the holder of its message "a", and another peer.
fn in_flight(run: &Run) -> (Store, Identity, [Peer; 2]) {
    let store = Store::new(run, SMALL);
    let [mut holder, other] = store.peers();
    let id = holder.push("a");
    holder.take();
    (store, id, [holder, other])
}

fn finish_with_result(peer: &mut Peer) {
    peer.arena.finishes().finish_with(&mut peer.actor, peer.held.remove(0).claim, Some(b"r")).unwrap();
}

/// Finishes the held message with the result "r" and pushes "b", or does neither.
fn commit(peer: &mut Peer) {
    let outputs = [Output { queue: peer.arena.gates().id(0), draft: Peer::draft(0), content: Content::plain(b"b") }];
    let claim = peer.held.remove(0).claim;
    let outcome =
        peer.arena.commits().attempt(&mut peer.actor, &claim, &Fate::Finish(Some(b"r")), &outputs, &mut Vec::new());
    peer.won = peer.arena.claims().conclude(&mut peer.actor, claim, outcome).is_ok();
}

/// Whether the pinned message in `slot` is over. If so, its result must be "r".
fn has_result(peer: &Peer, slot: u32) -> bool {
    match peer.arena.states().word(slot).state() {
        State::Retired { ending: Ending::Finished, result, .. } => {
            assert_eq!(peer.arena.attachments().result(slot, result).expect("the result is there"), b"r");
            true
        }
        State::Held { .. } | State::Committed(_) => false,
        state => panic!("a ticket's slot is {state:?}"),
    }
}

/// A ticket gets the whole result, or is woken for it.
fn ticket_against_finish(run: &Run) {
    let (store, id, [holder, mut waiter]) = in_flight(run);
    waiter.arena.pins().pin_id(&mut waiter.actor, id).unwrap().unwrap();
    let [_, waiter] = store.race([
        holder.runs(finish_with_result),
        waiter.runs(move |peer| {
            if !has_result(peer, id.slot) {
                peer.sleep(Condition::OUTCOME, |peer| has_result(peer, id.slot));
            }
        }),
    ]);
    assert!(!waiter.arena.mem.is_asleep() && has_result(&waiter, id.slot));
}

/// A ticket that is asked for while `finish` runs is refused, or gets the result.
fn late_ticket(run: &Run, finish: fn(&mut Peer)) {
    let (store, id, [holder, waiter]) = in_flight(run);
    let ask = move |peer: &mut Peer| peer.won = peer.arena.pins().pin_id(&mut peer.actor, id).unwrap().is_some();
    let [_, waiter] = store.race([holder.runs(finish), waiter.runs(ask)]);
    assert!(!waiter.won || has_result(&waiter, id.slot));
}

fn late_ticket_against_finish(run: &Run) {
    late_ticket(run, finish_with_result);
}

fn late_ticket_against_commit(run: &Run) {
    late_ticket(run, commit);
}

/// An output is delivered whole, and only once its input can no longer be taken back.
fn commit_against_take(run: &Run) {
    let (store, id, [holder, consumer]) = in_flight(run);
    let [holder, mut consumer] = store.race([
        holder.runs(commit),
        consumer.runs(move |peer| {
            if peer.look() && peer.take() {
                assert!(matches!(peer.arena.states().word(id.slot).state(), State::Committed(_) | State::Free));
            }
        }),
    ]);
    assert!(holder.won);
    assert_eq!(consumer.drain(), "b");
}

/// Either the input is removed and there is no output, or the commit stands.
fn commit_against_remove(run: &Run) {
    let (store, id, [holder, manager]) = in_flight(run);
    let [holder, mut manager] = store.race([
        holder.runs(|peer| {
            assert_eq!(peer.read(peer.held[0].extent), 'a');
            commit(peer);
        }),
        manager.runs(move |peer| {
            peer.won = peer.remove(id);
            if peer.won {
                peer.push("c");
            }
        }),
    ]);
    assert_ne!(holder.won, manager.won);
    assert_eq!(manager.drain(), if holder.won { "b" } else { "c" });
    manager.refill();
}

/// A store that has a listener, and two other peers.
fn listened_to(run: &Run) -> (Store, [Peer; 2]) {
    let store = Store::new(run, SMALL);
    let peers = store.peers();
    peers[0].arena.membership().join(Role::Listener, "", 0).unwrap();
    (store, peers)
}

/// The kind of the event at `cursor`, if it is stamped. It must be whole, and about "a".
fn hear(peer: &Peer, mut cursor: u64) -> Option<Kind> {
    match peer.arena.events().hear(&mut cursor) {
        Heard::Event(event) => {
            assert_eq!(event.sample, b"a");
            Some(event.kind)
        }
        Heard::Missed(_) => panic!("an event was missed, though the ring has room"),
        Heard::Unfinished | Heard::Nothing => None,
    }
}

/// A listener hears a whole event, or is woken for it.
fn listener_against_push(run: &Run) {
    let (store, [producer, listener]) = listened_to(run);
    let [_, listener] = store.race([
        producer.runs(|peer| _ = peer.push("a")),
        listener.runs(|peer| {
            if hear(peer, 0).is_none() {
                peer.sleep(Condition::EVENT, |peer| hear(peer, 0).is_some());
            }
        }),
    ]);
    assert!(!listener.arena.mem.is_asleep(), "a wake-up was lost");
}

/// A push is heard before its take, though the take can be stamped first.
fn events_keep_their_order(run: &Run) {
    let (store, [producer, consumer]) = listened_to(run);
    let [_, mut consumer] =
        store.race([producer.runs(|peer| _ = peer.push("a")), consumer.runs(|peer| _ = peer.look() && peer.take())]);
    consumer.take();
    assert_eq!([hear(&consumer, 0), hear(&consumer, 1)], [Some(Kind::Push), Some(Kind::Take)]);
}
