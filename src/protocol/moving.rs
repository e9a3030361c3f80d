//! Moves and endings: everything that happens to a message between its push and its last take.
//!
//! A move is a CAS to `Moving`, stores to the header, and a CAS to the new state. It copies nothing
//! and needs no free slot. Every step can be repeated, so a recoverer just runs it again.

use super::bell::Bell;
use super::core::{Core, Fault};
use super::heap::owner;
use super::inflight::Actor;
use super::memory::{Barrier, Host, Memory, Pair, Rule};
use crate::format::header;
use crate::format::record::{CONTENT, COUNTS, EXPIRES, Head, PERSISTENT, PLACE};
use crate::format::word::{ASIDE, Count, Ending, Move, PROMOTED, Place, Reason, State, TIME, Tally, Verb, Word};

/// A timer due within this many milliseconds wakes the janitors. Their rounds are closer together than this.
pub const SOON: u64 = 600;
/// The due hint of a group with no timer.
pub(super) const NO_TIMER: u64 = 0;

/// What only the first mover knows. A recoverer does without, as if the holder had died just before the move.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Unrecorded {
    /// The place that the holder took from.
    pub position: Option<Place>,
    /// Turns the move into a delay until then.
    pub due: Option<u64>,
    /// An attachment that replaces the note.
    pub note: Option<u32>,
}

impl<M: Memory + Host> Core<M> {
    /// Starts and completes a move, if the slot's word is `from`. The actor has the slot's bit.
    pub(super) fn relocate(
        &self,
        actor: &Actor,
        slot: u32,
        from: Word,
        plan: Move,
        extra: Unrecorded,
    ) -> Result<(), Fault> {
        self.change(slot, from, State::Moving(plan).word()).map_err(|_| Fault::Lost)?;
        self.carry_out(actor, slot, plan, extra)
    }

    /// Completes the move that the slot's word records. If the message is removed meanwhile, it just stops.
    pub(super) fn carry_out(&self, actor: &Actor, slot: u32, mut plan: Move, extra: Unrecorded) -> Result<(), Fault> {
        let mut head = self.head(slot);
        if plan.count == Count::Owed {
            let Some(decided) = self.decide(slot, &head, plan, extra.due) else { return Ok(()) };
            plan = decided;
        }
        let synced = self.rewrite_header(actor, slot, &mut head, plan, extra.note);
        self.place(slot, &head, plan, extra.position);
        let dead = matches!(plan.verb, Verb::Dead(_));
        synced.and(self.sync_if(dead && head.has(PERSISTENT), actor.number(), Rule::SyncRemoval))
    }

    /// Records in the word what depends on the header. That could not be read earlier: until the slot
    /// was `Moving`, the header could still change.
    fn decide(&self, slot: u32, head: &Head, owed: Move, due: Option<u64>) -> Option<Move> {
        let counts = head.counts();
        let mut plan = Move { count: Count::Until(!counts.parity), ..owed };
        let limit = self.settings(plan.queue).max_attempts;
        if plan.tally == Tally::Failure && limit != 0 && counts.failures + 1 >= limit {
            plan.verb = Verb::Dead(Reason::Attempts);
        } else if let Some(due) = due {
            // Always ahead, so that a janitor which saw an earlier delay fall due never meets that word again.
            self.mem.store(self.geo.due(slot), due.max(self.mem.wall() + 1), Pair::Relaxed);
            plan.verb = Verb::Delay;
        }
        self.change(slot, State::Moving(owed).word(), State::Moving(plan).word()).ok().map(|_| plan)
    }

    fn rewrite_header(
        &self,
        actor: &Actor,
        slot: u32,
        head: &mut Head,
        plan: Move,
        note: Option<u32>,
    ) -> Result<(), Fault> {
        let (at, old) = (self.geo.slot(slot), *head);
        let mut counts = old.counts();
        if let Count::Until(parity) = plan.count
            && (counts.parity != parity || !self.mem.obeys(Rule::CountOnce))
        {
            counts.parity = parity;
            counts.deliveries += 1;
            counts.failures += u32::from(matches!(plan.tally, Tally::Failure | Tally::Retry));
        }
        if plan.tally == Tally::Reset {
            counts.failures = 0;
        }
        counts.note = note.unwrap_or(counts.note);
        self.mem.store(at + COUNTS, counts.encode(), Pair::Attachment);

        if plan.renew {
            head.set_queued(self.mem.wall());
        }
        let switches = plan.attachment != 0 && !(old.is_updated() && old.block() == plan.attachment);
        if switches {
            head.set_update(plan.attachment);
        }
        self.mem.store(at + CONTENT, head.word(CONTENT), Pair::Attachment);

        let old_note = old.counts().note;
        let drops_note = old_note != 0 && old_note != counts.note;
        self.sync_if(switches, actor.number(), Rule::SyncAfterUpdate)?;
        // What is replaced while someone else may read it stays owned until the message ends.
        if (switches || drops_note) && self.is_only_reader(actor, slot) {
            let identity = old.identity(slot);
            if switches && let Some(run) = self.content_blocks(slot, &old) {
                self.release_blocks(run, owner(slot, identity.birth));
            }
            if drops_note && self.attachment(slot, old, old_note).is_some() {
                self.detach(identity, old_note);
            }
        }
        Ok(())
    }

    fn is_only_reader(&self, actor: &Actor, slot: u32) -> bool {
        self.mem.barrier(Barrier::Update);
        !self.mem.obeys(Rule::UpdateChecksReaders)
            || (actor.uses_once(slot) && self.users(slot).all(|user| user == actor.number()))
    }

    /// Leaves `Moving` for the state that `plan` names.
    fn place(&self, slot: u32, head: &Head, plan: Move, position: Option<Place>) {
        let (moving, queue) = (State::Moving(plan).word(), plan.queue);
        let position = position.filter(|_| self.mem.obeys(Rule::ReturnToPosition)).unwrap_or(head.place());
        let expiry = self.expiry(slot, head);
        let ready = match plan.verb {
            Verb::Return if position.is_takeable() => {
                self.park(slot, moving, self.set_place(slot, Place { queue, ..position }))
            }
            Verb::Promote => self.park(slot, moving, self.stamp_place(slot, queue, PROMOTED)),
            Verb::Return | Verb::Back | Verb::Finish => {
                let mut tail = self.tail(queue, self.settings(queue).level(head.priority()));
                self.list(&mut tail, slot, self.line(slot), |ready| self.change(slot, moving, ready).is_ok())
            }
            Verb::Delay => {
                let due = self.mem.load(self.geo.due(slot), Pair::Relaxed).min(TIME.max());
                let delayed = State::Delayed { queue, due }.word();
                if plan.renew || !position.is_takeable() {
                    self.stamp_place(slot, queue, ASIDE);
                    _ = self.change(slot, moving, delayed);
                } else {
                    self.set_place(slot, Place { queue, ..position });
                    self.enter_parked_set(slot, queue, moving, delayed);
                }
                self.arm(slot, due);
                false
            }
            Verb::Dead(reason) => {
                self.stamp_place(slot, queue, ASIDE);
                _ = self.change(slot, moving, State::Dead { queue, reason }.word());
                self.announce_outcome();
                return;
            }
        };
        if ready {
            self.announce(queue, 1);
        }
        if let Some(expiry) = expiry {
            self.arm(slot, expiry);
        }
    }

    fn set_place(&self, slot: u32, place: Place) -> Place {
        self.mem.store(self.geo.slot(slot) + PLACE, place.encode(), Pair::Relaxed);
        place
    }

    /// Gives a slot a place outside the rings, ranked by the next order stamp.
    pub(super) fn stamp_place(&self, slot: u32, queue: u8, level: u8) -> Place {
        self.set_place(slot, Place { queue, level, rank: self.mem.add(header::ORDER, 1, Pair::Relaxed) })
    }

    /// The end of a message's time to live, if it has one.
    #[inline]
    pub(super) fn expiry(&self, slot: u32, head: &Head) -> Option<u64> {
        head.has(EXPIRES).then(|| self.mem.load(self.geo.expiry(slot), Pair::Relaxed))
    }

    /// When a janitor must next look at a slot in this state.
    pub(super) fn timer(&self, slot: u32, state: State) -> Option<u64> {
        match state {
            State::Ready(_) | State::Parked(_) => self.expiry(slot, &self.head(slot)),
            State::Delayed { due, .. } => {
                Some(self.expiry(slot, &self.head(slot)).map_or(due, |expiry| expiry.min(due)))
            }
            _ => None,
        }
    }

    /// Makes sure that a janitor looks at `slot` by `when`. The slot's word has been changed already.
    pub(super) fn arm(&self, slot: u32, when: u64) {
        let (at, when) = (self.geo.due_hint(self.geo.group_of(slot)), when.clamp(1, TIME.max()));
        self.mem.barrier(Barrier::Hint);
        let mut hint = self.mem.load(at, Pair::Hint);
        while hint == NO_TIMER || hint > when {
            // A janitor is checking the group, and has hidden its earliest time: so have it look again at once.
            let lowered = if hint > TIME.max() { 1 } else { when };
            match self.mem.cas(at, hint, lowered, Pair::Hint) {
                Ok(()) if lowered < self.mem.wall_coarse() + SOON => {
                    self.mem.barrier_after_cas(Barrier::Sleep);
                    return self.ring(Bell::JANITOR);
                }
                Ok(()) => return,
                Err(found) => hint = found,
            }
        }
    }

    pub(super) fn announce_outcome(&self) {
        self.mem.barrier(Barrier::Sleep);
        self.ring(Bell::OUTCOME);
    }

    /// Ends the message in a slot whose word is `from`, pinned or not. The actor has the slot's bit.
    pub(super) fn end(&self, slot: u32, mut from: Word, ending: Ending, result: u32) -> Result<(), Word> {
        loop {
            match self.end_exactly(slot, from, ending, result) {
                Err(found) if found.unpinned() == from.unpinned() => from = found,
                ended => return ended,
            }
        }
    }

    /// The same, but it fails if the slot has been pinned since `from` was read.
    pub(super) fn end_exactly(&self, slot: u32, from: Word, ending: Ending, result: u32) -> Result<(), Word> {
        let birth = self.identity(slot).birth;
        let over = if from.is_pinned() { State::Retired { ending, result, birth } } else { State::Free };
        self.swap_word(slot, from, over.word())?;
        self.vacated(slot);
        if from.is_pinned() {
            self.announce_outcome();
        }
        Ok(())
    }
}
