//! De-duplication keys, ordered groups, kept results and fair shares.

use quoit::engine::Memory;
use quoit::engine::ops::claim::Route;
use quoit::engine::ops::kept::Report;
use quoit::engine::ops::pin::Conclusion;
use quoit::engine::ops::push::{Draft, Room};
use quoit::engine::ops::ties::{Duplicate, Tying};
use quoit::engine::parts::contents::Content;
use quoit::engine::parts::slots::Admission;
use quoit::format::directory::Terms;
use quoit::format::record::{DEDUPED, GROUPED, Identity};
use quoit::format::sizes::Sizes;
use quoit::format::word::{DEFAULT_LEVEL, Ending};
use quoit_loom::{Peer, Run, SMALL, Store, models};

/// Four records, and an index of one bucket.
const KEYED: Sizes = Sizes { keys: 4, ..SMALL };
const IN_GROUP: Tying = Tying { group: Some(1), dedup: None, import: None, known_in: None };
const WITH_KEY: Tying = Tying { group: None, dedup: Some(2), ..IN_GROUP };

models! {
    two_pushes_with_one_key(2) {
        fails_without_the_barrier: Barrier::Index,
        fails_unless_rivals_are_cleared: Rule::IndexChecksRivals,
    }
    turn_against_take(2) {
        fails_without_the_barrier: Barrier::Turn,
        fails_with_relaxed_records: Pair::Key,
        fails_unless_the_taker_heeds_the_turn: Rule::HeedTurn,
        fails_unless_the_taker_marks_the_record: Rule::MarkPassed,
        fails_unless_the_taker_looks_again: Rule::RecheckTurn,
    }
    join_against_the_last_end(2) { fails_with_relaxed_records: Pair::Key }
    tied_finish_against_a_reader(2) { fails_unless_the_finisher_reads_the_rows: Rule::ReclaimChecksRows }
    removal_against_the_turn(1) { fails_without_the_barrier: Barrier::Turn }
    report_against_a_kept_finish(2) { fails_with_relaxed_words: Pair::Word }
    fair_take_against_a_give_back(2) { fails_unless_pending_words_are_reread: Rule::RereadPending }
}

/// A push that has its room and its records, and has yet to enter the index.
#[derive(Clone, Copy)]
struct Sealed(Room, Draft);

impl Sealed {
    fn new(peer: &mut Peer, letter: char, tying: Tying) -> Self {
        let (pushes, body, mut draft) = (peer.arena.pushes(), [letter as u8], Draft { tying, ..Peer::draft(0) });
        draft.facts.flags = if tying.group.is_some() { GROUPED } else { DEDUPED };
        let (content, aim) = (Content::plain(&body), (peer.lane.target(), peer.lane.stretch()));
        let shape = content.shape().unwrap();
        let room = pushes.reserve_for(&mut peer.actor, aim, (shape, &draft), Admission::push(DEFAULT_LEVEL)).unwrap();
        peer.arena.contents().write(room.extent, &content);
        pushes.seal(&room, &draft);
        Self(room, draft)
    }

    /// Ends the push, and gives its id, or for a duplicate the first message's.
    fn push(self, peer: &mut Peer) -> Identity {
        let (Self(room, draft), pushes) = (self, peer.arena.pushes());
        if let Err(Duplicate(first)) = pushes.admit(&mut peer.actor, 0, (&room, &draft), None) {
            return Identity::decode(first);
        }
        pushes.publish(&mut peer.actor, &mut peer.lane, &room, &draft, false);
        room.identity
    }
}

/// A store with a message of one group for each of `letters`, their ids, the holder of the first, and another peer.
fn group<const N: usize>(run: &Run, letters: [char; N]) -> (Store, [Identity; N], [Peer; 2]) {
    let store = Store::new(run, KEYED);
    let [mut holder, other] = store.peers();
    let ids = letters.map(|letter| Sealed::new(&mut holder, letter, IN_GROUP).push(&mut holder));
    assert!(holder.take());
    (store, ids, [holder, other])
}

fn set(peer: &Peer, change: fn(Terms) -> Terms) {
    assert_eq!(peer.arena.queues().set(peer.actor.number(), peer.lane.target().queue, change), Ok(Ok(())));
}

/// One adds a message, and the other gets its id. A group ends meanwhile and frees the bucket's first word, so each may
/// place its entry without passing the other's.
fn two_pushes_with_one_key(run: &Run) {
    let (store, _, [mut one, mut other]) = group(run, ['a']);
    let (first, second) = (Sealed::new(&mut one, 'b', WITH_KEY), Sealed::new(&mut other, 'c', WITH_KEY));
    let push = |peer: &mut Peer, own: Sealed, rival: Sealed| {
        let id = own.push(peer);
        peer.won = id == own.0.identity;
        assert!(peer.won || id == rival.0.identity, "a duplicate got {id:?}");
    };
    let [one, mut other] = store.race([
        one.runs(move |peer| {
            assert!(peer.finish());
            push(peer, first, second);
        }),
        other.runs(move |peer| push(peer, second, first)),
    ]);
    assert_ne!(one.won, other.won);
    assert_eq!(other.drain(), if one.won { "b" } else { "c" });
}

/// The next message of a group is not left behind, and its taker sees the last holder's work.
fn turn_against_take(run: &Run) {
    let (store, _, [holder, taker]) = group(run, ['a', 'b']);
    // No message uses the heap.
    let work = holder.arena.geo.block(0);
    let [_, mut taker] = store.race([
        holder.runs(move |peer| {
            peer.arena.mem.write(work, 0, b"done");
            assert!(peer.finish());
        }),
        taker.runs(move |peer| {
            if peer.take() {
                peer.arena.mem.read(work, 4, |found| assert_eq!(found, b"done"));
            }
        }),
    ]);
    assert_eq!(taker.drain(), "b");
}

/// A message gets the turn, whether it comes behind the last one or begins the group anew. The entry never names a free record.
fn join_against_the_last_end(run: &Run) {
    let (store, _, [holder, mut producer]) = group(run, ['a']);
    let next = Sealed::new(&mut producer, 'b', IN_GROUP);
    let [_, mut producer] = store.race([
        holder.runs(|peer| {
            assert!(peer.finish());
            assert_eq!(peer.arena.index().audit(), Ok(()));
        }),
        producer.runs(move |peer| _ = next.push(peer)),
    ]);
    assert_eq!(producer.drain(), "b");
}

/// A finisher that frees the slot before it leaves does not do so under a reader, and the slot is not lost.
fn tied_finish_against_a_reader(run: &Run) {
    let (store, [id], [holder, reader]) = group(run, ['a']);
    let [mut holder, _] = store.race([
        holder.runs(|peer| {
            assert!(peer.finish());
            peer.aim();
            peer.try_push('b');
        }),
        reader.runs(move |peer| assert!(matches!(peer.peek(id), None | Some('a')))),
    ]);
    holder.drain();
    holder.refill();
}

/// The turn goes on through a message that is removed as it arrives.
fn removal_against_the_turn(run: &Run) {
    let (store, [_, second, _], [holder, mut manager]) = group(run, ['a', 'b', 'c']);
    assert!(!manager.take());
    let [_, mut manager] = store
        .race([holder.runs(|peer| assert!(peer.finish())), manager.runs(move |peer| assert!(peer.remove(second)))]);
    assert_eq!(manager.drain(), "c");
}

/// A message whose result is kept is running or has its whole result, and is never unknown.
fn report_against_a_kept_finish(run: &Run) {
    let store = Store::new(run, SMALL);
    let [mut holder, asker] = store.peers();
    set(&holder, |terms| Terms { keep_results: 1000, ..terms });
    let id = holder.push("a");
    holder.take();
    let finished = || Some(Report::Concluded(Conclusion::Ended(Ending::Finished, b"r".to_vec())));
    let [_, asker] = store.race([
        holder.runs(|peer| {
            peer.arena.finishes().finish_with(&mut peer.actor, peer.held.remove(0).claim, Some(b"r")).unwrap()
        }),
        asker.runs(move |peer| {
            let report = peer.arena.kept().report(id);
            assert!(report == Some(Report::Running(None)) || report == finished(), "{report:?}");
        }),
    ]);
    assert_eq!(asker.arena.kept().report(id), finished());
}

/// A fair taker, which has a view of the parked set for each level, finds what is given back while it looks.
fn fair_take_against_a_give_back(run: &Run) {
    let store = Store::new(run, SMALL);
    let [mut holder, mut taker] = store.peers();
    set(&holder, |terms| Terms { fair: true, ..terms });
    holder.push("a");
    holder.take();
    taker.look();
    let [_, mut taker] =
        store.race([holder.runs(|peer| assert!(peer.send(Route::Place))), taker.runs(|peer| _ = peer.take())]);
    assert_eq!(taker.drain(), "a");
}
