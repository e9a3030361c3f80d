//! Pins, and what can be done under one to a message that the caller does not hold.

use super::core::{Core, Fault};
use super::inflight::Actor;
use super::memory::{Barrier, Host, Memory, Rule};
use super::moving::Unrecorded;
use crate::format::header;
use crate::format::record::{IMPORTED, Identity, PERSISTENT};
use crate::format::word::{Count, Ending, Move, State, Tally, Verb, Word};

impl<M: Memory + Host> Core<M> {
    /// Pins a slot if it holds a message and `wanted` likes its state. End the pin with [`Core::unpin`].
    pub fn pin(&self, actor: &mut Actor, slot: u32, wanted: impl Fn(State) -> bool) -> Option<Word> {
        let pinnable = |word: Word| match word.state() {
            // It was finished with no ticket, so its result was not kept.
            State::Committed(plan) if plan.verb == Verb::Finish && !word.is_pinned() => false,
            state if !self.mem.obeys(Rule::PinOnlyMessages) => wanted(state),
            state => state.queue().is_some_and(|queue| self.has_queue(queue)) && wanted(state),
        };
        let mut word = self.word(slot);
        if !pinnable(word) {
            return None;
        }
        self.enter(actor, slot);
        // The CAS is needed even if the flag is set: it publishes the bit to whoever ends the message.
        while let Err(found) = self.swap_word(slot, word, word.pinned()) {
            if !pinnable(found) {
                self.unpin(actor, slot);
                return None;
            }
            word = found;
        }
        self.mem.barrier_after_cas(Barrier::Update);
        Some(word.pinned())
    }

    /// What to pin for the id that users know a message by. That is the id itself, unless the message was imported.
    ///
    /// An import goes into the slot that its id names, or one soon after, so only a search that fails is long.
    pub fn resolve(&self, actor: &Actor, id: Identity) -> Identity {
        let count = self.geo.slot_count();
        if !self.is_raised(header::IMPORTS) || (id.slot < count && self.identity(id.slot) == id) {
            return id;
        }
        let (start, epoch) = (id.slot % self.geo.capacity(), id.imported_epoch());
        let imports = || {
            let in_use = (start..count).chain(0..start).filter(|&slot| self.word(slot) != Word::FREE);
            in_use.filter(|&slot| self.head(slot).has(IMPORTED))
        };
        let is_it = |&slot: &u32| self.identity(slot).epoch == epoch && self.word(slot).state().queue().is_some();
        let found = imports().find(is_it).map(|slot| Identity { epoch, ..self.identity(slot) });
        if found.is_none() {
            self.try_lower(header::IMPORTS, actor.number(), || imports().next().is_none());
        }
        found.unwrap_or(id)
    }

    /// Pins the message with this id, if it has not ended.
    pub fn pin_id(&self, actor: &mut Actor, id: Identity) -> Option<Word> {
        let is_it = || self.identity(id.slot) == id;
        if id.slot >= self.geo.slot_count() || !is_it() {
            return None;
        }
        let word = self.pin(actor, id.slot, |_| true)?;
        if self.mem.obeys(Rule::CheckIdAfterPin) && !is_it() {
            self.unpin(actor, id.slot);
            return None;
        }
        Some(word)
    }

    /// The word of a pinned slot. If that is `Ready`, its cell is written, so the caller may take it out of the ring.
    ///
    /// Otherwise the first lister could write that cell late, and takers could pass it as a tombstone
    /// just before the slot is listed there again.
    pub(super) fn listed_word(&self, slot: u32) -> Word {
        loop {
            let word = self.word(slot);
            if !matches!(word.state(), State::Ready(_)) || !self.mem.obeys(Rule::FinishListingFirst) {
                return word;
            }
            self.help_listing(slot);
            if self.word(slot) == word {
                return word;
            }
        }
    }

    /// Ends a pinned message, if `wanted` likes its state. A holder is not told until it next reports.
    pub(super) fn end_pinned(&self, slot: u32, ending: Ending, wanted: impl Fn(State) -> bool) -> bool {
        loop {
            let word = self.listed_word(slot);
            let state = word.state();
            // Only its owner may take an input out of `Committed`: the outputs hang on it.
            let committed = matches!(state, State::Committed(_)) && self.mem.obeys(Rule::CommittedStays);
            let Some(queue) = state.queue().filter(|_| wanted(state) && !committed) else {
                return false;
            };
            if self.end(slot, word, ending, 0).is_ok() {
                self.clear_parked_bit(queue, slot);
                if matches!(state, State::Delayed { .. }) {
                    // It may have held up a FIFO queue.
                    self.announce(queue, u32::MAX);
                }
                return true;
            }
        }
    }

    /// Removes a pinned message if `wanted` likes its state. Sets `unsynced` if [`Core::sync_removals`] must follow.
    pub fn remove(&self, slot: u32, wanted: impl Fn(State) -> bool, unsynced: &mut bool) -> bool {
        let removed = self.end_pinned(slot, Ending::Removed, wanted);
        *unsynced |= removed && self.head(slot).has(PERSISTENT);
        removed
    }

    /// Makes removals last through a power cut.
    pub fn sync_removals(&self, actor: u16, unsynced: bool) -> Result<(), Fault> {
        self.sync_if(unsynced, actor, Rule::SyncRemoval)
    }

    fn move_pinned(&self, actor: &Actor, slot: u32, plan_for: impl Fn(State) -> Option<Move>) -> bool {
        loop {
            let word = self.listed_word(slot);
            let Some(plan) = plan_for(word.state()) else { return false };
            if self.relocate(actor, slot, word, plan, Unrecorded::default()) != Err(Fault::Lost) {
                return true;
            }
        }
    }

    /// Puts a pinned message that is ready or delayed ahead of everything in its queue.
    pub fn promote(&self, actor: &Actor, slot: u32) -> bool {
        let plan_for = |state: State| match state {
            State::Ready(_) | State::Parked(_) | State::Delayed { .. } => {
                Some(Move::new(actor.number(), state.queue()?, Verb::Promote))
            }
            _ => None,
        };
        self.move_pinned(actor, slot, plan_for)
    }

    /// Sends a pinned message that is in flight, delayed or dead to the back of its level, if `wanted` likes its state.
    /// A dead letter starts again with no failures.
    pub fn requeue(&self, actor: &Actor, slot: u32, wanted: impl Fn(State) -> bool) -> bool {
        let plan_for = |state: State| {
            let plan = Move::new(actor.number(), state.queue().filter(|_| wanted(state))?, Verb::Back);
            match state {
                State::Held { .. } => Some(Move { count: Count::Owed, ..plan }),
                State::Delayed { .. } if self.parked_place(slot, state).is_some() => {
                    Some(Move { verb: Verb::Return, ..plan })
                }
                State::Delayed { .. } => Some(Move { renew: true, ..plan }),
                State::Dead { .. } => Some(Move { renew: true, tally: Tally::Reset, ..plan }),
                _ => None,
            }
        };
        self.move_pinned(actor, slot, plan_for)
    }
}
