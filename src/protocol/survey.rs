//! Counting and ordering messages by reading their words. Nothing here writes to the store.

use super::core::Core;
use super::memory::{Host, Memory, Pair};
use super::parked::Entry;
use crate::format::record::UNDELAYED;
use crate::format::word::{ASIDE, Count, Place, REPORT, State, TIME, TOP_LEVEL, Transaction, Verb};

/// A message's state, as users see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Waiting to be taken.
    Ready,
    /// Waiting for its time.
    Delayed,
    /// With a holder, or on its way from one.
    InFlight,
    /// A dead letter.
    Dead,
}

impl Stage {
    /// The queue and stage of the message in a slot with this state.
    pub const fn of(state: State) -> Option<(u8, Self)> {
        let stage = match state {
            State::Ready(_) | State::Parked(_) => Self::Ready,
            State::Delayed { .. } => Self::Delayed,
            State::Dead { .. } => Self::Dead,
            // Once its destination is certain, a message that is being moved counts as there.
            State::Moving(plan) if !matches!(plan.count, Count::Owed) => match plan.verb {
                Verb::Delay => Self::Delayed,
                Verb::Dead(_) => Self::Dead,
                _ => Self::Ready,
            },
            _ => Self::InFlight,
        };
        match state.queue() {
            Some(queue) => Some((queue, stage)),
            None => None,
        }
    }
}

/// How a listing sorts delayed messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DelayedOrder {
    /// As they will be delivered.
    Due,
    /// As they were delayed.
    Pushed,
}

impl<M: Memory + Host> Core<M> {
    /// The state to show for a slot whose word says `state`. A step that is under way, and whose end is certain,
    /// counts as done: nobody may be there to complete it. The place of a staged output is then an order stamp.
    pub fn outlook(&self, slot: u32, state: State) -> State {
        let due = || self.mem.load(self.geo.due(slot), Pair::Relaxed).min(TIME.max());
        match state {
            State::Committed(plan) if plan.verb == Verb::Finish => State::Free,
            State::Moving(plan) if plan.count != Count::Owed => match plan.verb {
                Verb::Delay => State::Delayed { queue: plan.queue, due: due() },
                Verb::Dead(reason) => State::Dead { queue: plan.queue, reason },
                _ => state,
            },
            State::Staged(transaction) if self.has_committed(transaction) => match (self.head(slot), due()) {
                (head, due) if due == 0 || head.has(UNDELAYED) => State::Parked(head.place()),
                (head, due) => State::Delayed { queue: head.place().queue, due },
            },
            _ => state,
        }
    }

    fn has_committed(&self, Transaction { actor, input, stamp }: Transaction) -> bool {
        input < self.geo.slot_count()
            && matches!(self.word(input).state(), State::Committed(plan) if plan.actor == actor)
            && self.head(input).transaction_stamp() == stamp
    }

    /// Every message in one pass, with its slot, its [outlook](Core::outlook), its queue and its stage.
    /// A message stays in one slot for life, so one that is there throughout comes once, however it moves.
    pub fn census(&self) -> impl Iterator<Item = (u32, State, u8, Stage)> {
        self.states().filter_map(|(slot, state)| {
            let state = self.outlook(slot, state);
            Stage::of(state).map(|(queue, stage)| (slot, state, queue, stage))
        })
    }

    /// The place that a delayed message keeps while it waits for a retry, if it does.
    pub fn kept_place(&self, slot: u32, state: State) -> Option<Place> {
        self.parked_place(slot, state).filter(|_| matches!(state, State::Delayed { .. }))
    }

    /// Where the message in `slot` comes in a listing of its stage.
    pub fn sort_key(&self, queue: u8, slot: u32, state: State, delayed: DelayedOrder) -> Entry {
        let place = match state {
            State::Ready(place) | State::Parked(place) => place,
            _ => Place { queue, ..self.head(slot).place() },
        };
        let place = self.widen(place);
        match state {
            // The order stamp breaks ties within a millisecond.
            State::Delayed { due, .. } if delayed == DelayedOrder::Due => {
                Entry { key: due << 20 | place.rank >> 32 & 0xf_ffff, tie: place.rank as u32, slot }
            }
            State::Delayed { .. } | State::Dead { .. } => Entry::new(Place { level: ASIDE, ..place }, slot),
            _ => Entry::new(place, slot),
        }
    }

    /// Milliseconds since a holder's `report`.
    pub fn silence(&self, report: u64) -> u64 {
        REPORT.ahead(self.mem.monotonic(), report).max(0) as u64
    }

    /// The positions that the rings of `queue` have used. Each listing takes one.
    pub fn arrivals(&self, queue: u8) -> u64 {
        let levels = self.levels(queue);
        let used = (1..=TOP_LEVEL).filter(|level| levels & 1 << level != 0);
        used.map(|level| self.ring_end(queue, level)).fold(0, u64::wrapping_add)
    }

    /// About how many messages wait in the rings of `queue`, from a few loads a level.
    pub fn estimate(&self, queue: u8) -> u64 {
        let levels = self.levels(queue);
        let waiting = |level: u8| {
            let ring = self.geo.ring(queue, level);
            let hint = self.mem.load(self.geo.head_hint(queue, level), Pair::Cursor);
            let end = self.ring_end(queue, level);
            let start = hint.max(end.saturating_sub(self.geo.sizes().ring));
            let is_tombstone = |&rank: &u64| {
                let slot = self.cell(ring, rank).0.slot();
                slot >= self.geo.slot_count()
                    || self.word(slot).unpinned() != State::Ready(Place { queue, level, rank }).word()
            };
            let passed = (start..end).take(2 * self.geo.sizes().hint_every as usize).take_while(is_tombstone).count();
            end.saturating_sub(start) - passed as u64
        };
        (1..=TOP_LEVEL).filter(|level| levels & 1 << level != 0).map(waiting).sum()
    }
}
