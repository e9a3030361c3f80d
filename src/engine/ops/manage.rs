//! What can be done under a pin to a message that the caller does not hold.

use crate::engine::parts::actor::Actor;
use crate::engine::parts::cursors::Cursor;
use crate::engine::rules::Rule;
use crate::engine::{Fault, Machine};
use crate::format::record::{DEDUPED, PERSISTENT};
use crate::format::word::{Count, Ending, Move, State, Tally, Verb, Word};

/// The most removals that wait for one sync with their slots.
const MOST_HELD: usize = 1024;

/// Removals that are not yet on the disk.
#[derive(Debug, Default)]
pub struct Removals {
    unsynced: bool,
    /// The slots of those with a de-duplication key. Until the sync, only their words show that the messages existed.
    held: Vec<u32>,
}

impl Removals {
    /// Whether there are none.
    pub const fn is_empty(&self) -> bool {
        !self.unsynced
    }
}

view! {
    /// Removing, promoting and requeueing pinned messages.
    Management, management
}

impl<M: Machine> Management<'_, M> {
    fn word(self, actor: &Actor, slot: u32) -> Word {
        let arena = self.arena;
        if arena.obeys(Rule::FinishLinkFirst) {
            arena.rings().linked_word(actor, slot)
        } else {
            arena.states().word(slot)
        }
    }

    /// Ends a message, if `wanted` likes its state. A holder is not told until it next reports.
    pub fn end(self, actor: &Actor, slot: u32, ending: Ending, wanted: impl Fn(State) -> bool) -> bool {
        loop {
            let word = self.word(actor, slot);
            let state = word.state();
            // Only its owner may take an input out of `Committed`: the outputs hang on it.
            let is_committed = matches!(state, State::Committed(_)) && self.arena.obeys(Rule::CommittedStays);
            let Some(queue) = state.queue().filter(|_| wanted(state) && !is_committed) else { return false };
            if self.arena.slots().end(slot, word, ending, 0) {
                self.arena.parked().clear_bit(slot);
                // A failed sync is recorded in the store, so a remover's own meets it.
                _ = self.arena.endings().follow(actor, slot, Some(ending));
                if matches!(state, State::Delayed { in_place: true, .. }) {
                    // It has held up a FIFO queue.
                    self.arena.conditions().announce(queue, u32::MAX);
                }
                return true;
            }
        }
    }

    /// Removes a message if `wanted` likes its state. Sets `unsynced` if [`Management::sync_removals`] must follow.
    pub fn remove(self, actor: &Actor, slot: u32, wanted: impl Fn(State) -> bool, unsynced: &mut bool) -> bool {
        let removed = self.end(actor, slot, Ending::Removed, wanted);
        *unsynced |= removed && self.arena.headers().get(slot).has(PERSISTENT);
        removed
    }

    /// The same, as one of many. [`Management::complete`] must follow.
    pub fn remove_among(
        self,
        actor: &mut Actor,
        slot: u32,
        wanted: impl Fn(State) -> bool,
        removals: &mut Removals,
    ) -> bool {
        let (removed, head) =
            (self.remove(actor, slot, wanted, &mut removals.unsynced), self.arena.headers().get(slot));
        if removed && head.has(PERSISTENT) && head.has(DEDUPED) && self.arena.obeys(Rule::HoldRemoved) {
            self.arena.rows().enter(actor, slot);
            removals.held.push(slot);
        }
        if removals.held.len() == MOST_HELD {
            // A failure is recorded in the store, so the last sync meets it.
            _ = self.complete(actor, removals);
        }
        removed
    }

    /// Makes those removals last through a power cut.
    pub fn complete(self, actor: &mut Actor, removals: &mut Removals) -> Result<(), Fault> {
        let synced = self.sync_removals(actor.number(), removals.unsynced);
        removals.held.drain(..).for_each(|slot| self.arena.slots().unpin(actor, slot));
        synced
    }

    /// Drops the next ready message of a cursor in [that order](crate::engine::parts::parked::Order::Dropping), if there is one.
    /// If that is `for_room`, it passes those whose room a ticket would keep.
    pub fn drop_oldest(self, actor: &mut Actor, cursor: &mut Cursor, for_room: bool) -> bool {
        while let Some(candidate) = self.arena.pins().pin_next(actor, cursor) {
            if for_room && self.arena.rows().has_ticket(candidate.slot) {
                self.arena.slots().unpin(actor, candidate.slot);
                self.arena.cursors().skip(cursor, candidate);
                continue;
            }
            let is_there = |state: State| state.word() == candidate.word;
            let is_dropped = self.end(actor, candidate.slot, Ending::Dropped, is_there);
            self.arena.slots().unpin(actor, candidate.slot);
            self.arena.cursors().pass(cursor, candidate);
            if is_dropped {
                return true;
            }
        }
        false
    }

    /// Makes removals last through a power cut.
    pub fn sync_removals(self, actor: u16, unsynced: bool) -> Result<(), Fault> {
        self.arena.disk().sync_if(unsynced, actor, Rule::SyncRemoval)
    }

    fn relocate(self, actor: &Actor, slot: u32, plan_for: impl Fn(State) -> Option<Move>) -> bool {
        loop {
            let word = self.word(actor, slot);
            let Some(plan) = plan_for(word.state()) else { return false };
            if self.arena.moves().relocate(actor, slot, word, plan) != Err(Fault::Lost) {
                return true;
            }
        }
    }

    /// Puts a message that is ready or delayed ahead of everything in its queue.
    pub fn promote(self, actor: &Actor, slot: u32) -> bool {
        let plan_for = |state: State| match state {
            State::Ready(_) | State::Parked(_) | State::Behind(_) | State::Delayed { .. } => {
                Some(Move::new(actor.number(), state.queue()?, Verb::Promote))
            }
            _ => None,
        };
        self.relocate(actor, slot, plan_for)
    }

    /// Sends a message that is in flight, delayed or dead to the back of its level, if `wanted` likes its state.
    /// A dead letter starts again with no failures.
    pub fn requeue(self, actor: &Actor, slot: u32, wanted: impl Fn(State) -> bool) -> bool {
        let plan_for = |state: State| {
            let plan = Move::new(actor.number(), state.queue().filter(|_| wanted(state))?, Verb::Back);
            match state {
                State::Held { .. } => Some(Move { count: Count::Owed, ..plan }),
                State::Delayed { in_place: true, .. } => Some(Move { verb: Verb::Return, ..plan }),
                State::Delayed { .. } => Some(Move { renew: true, ..plan }),
                State::Dead { .. } => Some(Move { renew: true, tally: Tally::Reset, ..plan }),
                _ => None,
            }
        };
        self.relocate(actor, slot, plan_for)
    }
}
