//! The slots' state words. Every change of one is a method here, so this file is the state diagram:
//!
//! ```text
//!          claim            publish                 seize              finish, end
//!   Free ───────► Writing ──────────► Ready ◄─┐ ───────────► Held ─────────────────► Free
//!    ▲               │ publish          │ park │ relink        │ │ commit               ▲
//!    │ discard       ├──► Delayed, Dead ▼      │               │ ▼                      │ reclaim
//!    └───────────────┴──► Staged      Parked ──── seize ──► Held Committed ── end ──► Retired
//!
//!   Ready, Parked, Held, Delayed, Dead, Staged, Committed ── begin_move ──► Moving ── land ──► Ready, Parked, Delayed, Dead
//!   Delayed ── release ──► Ready, Parked
//!   Ready, Parked ── set_behind ──► Behind ── begin_move ──► Moving            Retired ── keep ──► Kept ── forget ──► Retired
//! ```
//!
//! A pinned word keeps its flag through all of them, and ends as `Retired` where another ends as `Free`.

use super::actor::{Actor, SoloNote};
use super::solo::{Domain, Mark, Swap};
use crate::engine::Machine;
use crate::engine::machine::{Barrier, Pair, Words};
use crate::engine::rules::Rule;
use crate::format::inside::{Inside, Slot};
use crate::format::record::{LABEL, Label};
use crate::format::word::{Ending, Move, Place, State, Word};

/// Why a word was not changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It is this other word by now.
    Found(Word),
    /// An actor that was solo may be about to change it.
    Withheld,
}

/// The front of one slot, whose address has been checked once.
#[derive(Clone, Copy, Debug)]
pub struct Front<W> {
    /// The slot.
    pub slot: Slot,
    /// The address of its first word.
    pub at: Inside,
    /// Its words.
    pub words: W,
}

impl<W: Words> Front<W> {
    /// The slot's number.
    #[inline(always)]
    pub const fn number(self) -> u32 {
        self.slot.number()
    }

    /// The state word.
    #[inline(always)]
    pub fn word(self) -> Word {
        Word(self.words.load(0, Pair::Word))
    }

    /// The label.
    #[inline(always)]
    pub fn label(self) -> Label {
        Label(self.words.load(LABEL, Pair::Relaxed))
    }
}

view! {
    /// The slots' state words.
    States, states
}

impl<'a, M: Machine> States<'a, M> {
    /// The front of `slot`.
    #[inline(always)]
    pub fn front(self, slot: u32) -> Front<impl Words + use<'a, M>> {
        self.front_of(self.arena.geo.slot(slot))
    }

    /// The same, for one that has been checked.
    #[inline(always)]
    pub fn front_of(self, slot: Slot) -> Front<impl Words + use<'a, M>> {
        let at = self.arena.geo.front_of(slot);
        Front { slot, at, words: self.arena.mem.inside(at) }
    }

    /// A slot's state word.
    #[inline(always)]
    pub fn word(self, slot: u32) -> Word {
        self.front(slot).word()
    }

    /// A slot's state.
    #[inline(always)]
    pub fn get(self, slot: u32) -> State {
        self.word(slot).state()
    }

    /// Every slot within reach, with its state as the scan passes it.
    pub fn all(self) -> impl Iterator<Item = (u32, State)> + use<'a, M> {
        self.arena.reach().slots().map(move |slot| (slot, self.get(slot)))
    }

    /// Asks for the first lines of the front that lies so many words `ahead` of `front`, in order to write them.
    #[inline(always)]
    pub fn prefetch(self, front: Front<impl Words>, ahead: usize) {
        front.words.prefetch::<0>(ahead, true);
        front.words.prefetch::<64>(ahead, true);
    }

    /// Replaces a word exactly, or returns the word found.
    fn swap(self, slot: u32, from: Word, to: Word) -> Result<(), Word> {
        self.front(slot).words.cas(0, from.0, to.0, Pair::Word).map_err(Word)
    }

    /// Changes a state, whatever others have [added](Word::continues) to its word. Returns the word written or found.
    fn change(self, slot: u32, mut from: Word, to: Word) -> Result<Word, Word> {
        loop {
            let to = if self.arena.obeys(Rule::KeepPinned) { to.pinned_like(from) } else { to };
            match self.swap(slot, from, to) {
                Ok(()) => {
                    self.arena.totals().changed(from.state(), to.state());
                    return Ok(to);
                }
                Err(found) if found.continues(from) => from = found,
                Err(found) => return Err(found),
            }
        }
    }

    /// Makes a change from outside the word's domain.
    fn intrude<T>(
        self,
        actor: &Actor,
        slot: u32,
        from: Word,
        change: impl FnOnce() -> Result<T, Word>,
    ) -> Result<T, Refusal> {
        self.arena.solo().intrude(actor, slot, from, change).ok_or(Refusal::Withheld)?.map_err(Refusal::Found)
    }

    // A producer's changes. Nobody else changes a word that is `Writing`.

    /// `Free` to `Writing`, for an actor that is in the domain of claims. The slot is left as its mark.
    /// It may fail in vain, and does unless the header's flags are calm. [`States::claim`] does not.
    #[inline(always)]
    pub(super) fn try_claim(self, actor: &Actor, front: Front<impl Words>) -> bool {
        self.claim_if(actor, front, || self.arena.flags().are_calm())
    }

    #[inline(always)]
    fn claim_if(self, actor: &Actor, front: Front<impl Words>, may: impl FnOnce() -> bool) -> bool {
        let guard = (Domain::CLAIMS, Mark::claiming(front.number()));
        self.arena.solo().swap(actor, guard, front.words, [Word::FREE, actor.writing], may) != Swap::Failed
    }

    pub(super) fn claim(self, actor: &Actor, front: Front<impl Words>) -> bool {
        let (solo, mark) = (self.arena.solo(), Mark::claiming(front.number()));
        let again = || {
            solo.mark(actor, mark);
            solo.swap_again(actor, Domain::CLAIMS, mark, front.words, [Word::FREE, actor.writing])
        };
        self.claim_if(actor, front, || true) || again()
    }

    /// Says that the slot's new birth is stored, so that blocks which name it are owned.
    #[inline(always)]
    pub fn own_blocks(self, actor: &Actor, front: Front<impl Words>) {
        front.words.store(0, actor.writing.claiming().0, Pair::Word);
    }

    /// `Writing` to `Ready`, `Delayed`, `Dead` or `Staged`.
    #[inline(always)]
    pub fn publish(self, front: Front<impl Words>, to: Word) {
        front.words.store(0, to.0, Pair::Word);
    }

    /// The same for a state other than `Ready`, which it counts.
    pub fn publish_aside(self, slot: u32, to: Word) {
        self.publish(self.front(slot), to);
        self.arena.totals().changed(State::Free, to.state());
    }

    /// `Staged` back to `Writing`.
    pub fn unstage(self, actor: &Actor, slot: u32, queue: u16) {
        self.publish(self.front(slot), State::Writing { actor: actor.number(), queue, claiming: true }.word());
    }

    /// `Writing` or `Staged` to `Free`.
    pub(super) fn discard(self, slot: u32, from: Word) -> bool {
        self.swap(slot, from, Word::FREE).is_ok()
    }

    // Changes to a message that waits.

    /// `Ready` to `Ready` at a later position, since another slot has the cell.
    pub(super) fn relink(self, slot: u32, from: Word, to: Place) -> Result<Word, Word> {
        self.change(slot, from, State::Ready(to).word())
    }

    /// `Ready` to `Parked` in the same place.
    pub(super) fn park(self, actor: &Actor, slot: u32, from: Word, place: Place) -> bool {
        self.intrude(actor, slot, from, || self.change(slot, from, State::Parked(place).word())).is_ok()
    }

    /// A pinned `Delayed` to `Ready` or `Parked`.
    pub fn release(self, slot: u32, from: Word, to: State) -> bool {
        self.change(slot, from, to.word()).is_ok()
    }

    /// A pinned `Ready` or `Parked` to `Behind` in the same place.
    pub fn set_behind(self, slot: u32, from: Word) -> bool {
        self.change(slot, from, State::Behind(Place::decode(from.0)).word()).is_ok()
    }

    /// An unpinned `Ready` to `Held`, for an actor that has joined `domain`. If it fails, the actor must go on to
    /// [`States::seize`]: others may have seen its mark, and left the message to it.
    #[inline(always)]
    pub fn try_seize(self, actor: &Actor, domain: Domain, front: Front<impl Words>, ready: Word, held: Word) -> bool {
        let guard = (domain, Mark::taking(ready, front.number()));
        let seized = self.arena.solo().swap(actor, guard, front.words, [ready, held], || true);
        self.arena.solo().unmark(actor);
        seized != Swap::Failed
    }

    /// The same with no stamp, for an actor that has just read `ready` in the queue of `note`. It fails
    /// unless the actor is still solo.
    #[inline(always)]
    pub fn seize_solo(self, actor: &Actor, note: &SoloNote, front: Front<impl Words>, ready: Word) -> bool {
        let (solo, SoloNote { solo_word, held, .. }) = (self.arena.solo(), *note);
        let mark = Mark::taking(ready, front.number());
        let stored = solo.store(actor, self.arena.mem.inside(solo_word), mark, front.words, held);
        solo.unmark(actor);
        stored.is_ok()
    }

    /// A pinned `Ready` to `Held`, which no solo actor does. Both words are given without the flag.
    #[inline(always)]
    pub fn seize_pinned(self, front: Front<impl Words>, ready: Word, held: Word) -> bool {
        let held = if self.arena.obeys(Rule::KeepPinned) { held.pinned() } else { held };
        front.words.cas(0, ready.pinned().0, held.0, Pair::Word).is_ok()
    }

    /// `Ready` or `Parked`, pinned or not, to `Held`. It fails only if the message has gone, or is withheld.
    pub fn seize(self, actor: &Actor, domain: Domain, slot: u32, waiting: Word, held: Word) -> bool {
        let (solo, front) = (self.arena.solo(), self.front(slot));
        if front.word() == waiting
            && Mark::guarding(slot, waiting).is_some()
            && solo.swap_again(actor, domain, Mark::taking(waiting, slot), front.words, [waiting, held])
        {
            return true;
        }
        // No solo actor changes a word that is pinned or parked.
        while let found = front.word()
            && found.unpinned() == waiting
            && Mark::guarding(slot, found).is_none()
        {
            let held = if self.arena.obeys(Rule::KeepPinned) { held.pinned_like(found) } else { held };
            if front.words.cas(0, found.0, held.0, Pair::Word).is_ok() {
                return true;
            }
        }
        false
    }

    /// Sets the pinned flag, which publishes the actor's bit to whoever ends the message. So it is a CAS even if the flag is set.
    pub fn pin(self, actor: &Actor, slot: u32, from: Word) -> Result<(), Refusal> {
        self.intrude(actor, slot, from, || self.swap(slot, from, from.pinned()))?;
        self.arena.mem.barrier_after_cas(Barrier::Update);
        Ok(())
    }

    // A holder's changes.

    /// The word for a take by `actor` from `queue`, which is not stamped.
    #[inline(always)]
    pub fn held_by(self, actor: &Actor, queue: u16) -> Word {
        Word(actor.held.0 | State::Held { actor: 0, queue, report: 0 }.word().0)
    }

    /// `Held` by this actor and not pinned, to `Free`. An unpinned word cannot be a later take's, since revoking pins it.
    ///
    /// The actor has joined the domain of `queue`. The slot may be left as its mark. It may fail in vain. The caller clears its mark.
    #[inline(always)]
    pub(super) fn finish(self, actor: &Actor, queue: u16, front: Front<impl Words>) -> Swap {
        let (word, held) = (front.word(), self.held_by(actor, queue));
        if word.unreported() != held {
            return Swap::Failed;
        }
        let guard = (Domain::takes(queue), Mark::finishing(held, front.number()));
        self.arena.solo().swap(actor, guard, front.words, [word, Word::FREE], || true)
    }

    /// The same by a CAS, from outside the domain.
    #[inline(always)]
    pub(super) fn finish_handed(self, actor: &Actor, queue: u16, front: Front<impl Words>) -> Swap {
        let word = front.word();
        let is_freed = word.unreported() == self.held_by(actor, queue)
            && front.words.cas(0, word.0, Word::FREE.0, Pair::Word).is_ok();
        if is_freed { Swap::Locked } else { Swap::Failed }
    }

    /// The same, if the message is in the queue of the actor's note, and it is still solo there.
    #[inline(always)]
    pub(super) fn finish_solo(self, actor: &Actor, front: Front<impl Words>) -> bool {
        let SoloNote { solo_word, held, .. } = actor.note;
        let (solo_word, mark) = (self.arena.mem.inside(solo_word), Mark::finishing(held, front.number()));
        front.word().unreported() == held
            && self.arena.solo().store(actor, solo_word, mark, front.words, Word::FREE).is_ok()
    }

    /// `Held` to `Held`, with a new report or by the peer's other actor.
    pub fn hold_on(self, slot: u32, from: Word, to: Word) -> bool {
        self.change(slot, from, to).is_ok()
    }

    /// `Held` by `from`, pinned or not, to `Held` by `to`. It fails if the word is another, or changes meanwhile.
    #[inline(always)]
    pub fn hand_over(self, front: Front<impl Words>, queue: u16, [from, to]: [&Actor; 2]) -> bool {
        let (word, old) = (front.word(), self.held_by(from, queue));
        word.unreported().unpinned() == old
            && front.words.cas(0, word.0, word.0 ^ old.0 ^ self.held_by(to, queue).0, Pair::Word).is_ok()
    }

    /// Gives a word that is `Held` its first stamp. Anyone may: a finish that overwrites it loses nothing.
    pub fn stamp(self, slot: u32, from: Word, now: u64) {
        _ = self.swap(slot, from, from.reported(now));
    }

    /// `Held` to `Committed`. It fails if the slot has been pinned since `from` was read.
    pub fn commit(self, slot: u32, from: Word, plan: Move) -> bool {
        let committed = self.swap(slot, from, State::Committed(plan).word().pinned_like(from));
        committed.inspect(|()| self.arena.totals().changed(from.state(), State::Committed(plan))).is_ok()
    }

    // Moves.

    /// To `Moving`, for the word's owner or under a pin.
    pub fn begin_move(self, slot: u32, from: Word, plan: Move) -> bool {
        self.change(slot, from, State::Moving(plan).word()).is_ok()
    }

    /// Another's `Held` to `Moving`. It pins the word, since the holder may still be reading.
    pub fn revoke(self, actor: &Actor, slot: u32, from: Word, plan: Move) -> bool {
        let moving = State::Moving(plan).word();
        let moving = if self.arena.obeys(Rule::RevokePins) { moving.pinned() } else { moving };
        self.intrude(actor, slot, from, || self.change(slot, from, moving)).is_ok()
    }

    /// `Moving` to a fuller plan, or to where the move ends. It fails if the message has been removed.
    pub fn land(self, slot: u32, plan: Move, to: Word) -> bool {
        self.change(slot, State::Moving(plan).word(), to).is_ok()
    }

    /// `Staged` to `Delayed` or `Dead`.
    pub fn set_output_aside(self, slot: u32, staged: Word, aside: State) {
        _ = self.change(slot, staged, aside.word());
    }

    // Endings.

    /// Exactly `from` to `Free`, or to `Retired` if it is pinned. The caller owns the word, or has pinned it.
    pub(super) fn end(self, slot: u32, from: Word, ending: Ending, result: u32) -> Result<(), Word> {
        let birth = self.arena.headers().identity(slot).birth;
        let to = if from.is_pinned() { State::Retired { ending, result, birth }.word() } else { Word::FREE };
        self.swap(slot, from, to).inspect(|()| self.arena.totals().ended(from.state(), ending))
    }

    /// `Held` by this actor in `queue` and pinned, to `Retired` as finished with no result. It gives that word, and the
    /// caller counts the finish.
    #[inline(always)]
    pub fn retire(self, actor: &Actor, queue: u16, front: Front<impl Words>, birth: u64) -> Option<Word> {
        let (word, retired) = (front.word(), State::Retired { ending: Ending::Finished, result: 0, birth }.word());
        let is_held = word.unreported() == self.held_by(actor, queue).pinned();
        (is_held && front.words.cas(0, word.0, retired.0, Pair::Word).is_ok()).then_some(retired)
    }

    /// `Retired` with a result that is owed, to `Retired` with that `result` or with none. Only the debtor changes that word.
    pub fn stop_owing(self, slot: u32, result: Option<u32>) {
        let ending = if result.is_some() { Ending::Finished } else { Ending::Unstored };
        let over =
            State::Retired { ending, result: result.unwrap_or(0), birth: self.arena.headers().identity(slot).birth };
        _ = self.swap(slot, self.word(slot), over.word());
    }

    /// `Retired` to `Kept`, with the same outcome.
    pub fn keep(self, slot: u32, from: Word, queue: u16) -> bool {
        let State::Retired { ending, result, birth } = from.state() else { return false };
        self.swap(slot, from, State::Kept { queue, ending, result, birth }.word()).is_ok()
    }

    /// `Kept` to `Retired`, with the same outcome.
    pub fn forget(self, slot: u32, from: Word) -> bool {
        let State::Kept { ending, result, .. } = from.state() else { return false };
        let birth = self.arena.headers().identity(slot).birth;
        self.swap(slot, from, State::Retired { ending, result, birth }.word()).is_ok()
    }

    /// `Retired` to `Free`.
    #[inline(always)]
    pub(super) fn reclaim(self, front: Front<impl Words>, from: Word) -> bool {
        front.words.cas(0, from.0, Word::FREE.0, Pair::Word).is_ok()
    }

    /// For a rebuild: any state to any other.
    pub fn restore(self, slot: u32, state: State) {
        self.restore_word(slot, state.word());
    }

    /// The same, for a word that may be pinned.
    pub fn restore_word(self, slot: u32, word: Word) {
        super::put(&self.arena.mem, self.arena.geo.front(slot), word.0);
    }
}
