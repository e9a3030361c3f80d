//! Counting and ordering messages by reading their words. Nothing here writes to the store.

use super::best::Best;
use super::core::Core;
use super::memory::{Host, Memory, Pair};
use super::parked::Entry;
use crate::format::word::{ASIDE, Count, Place, REPORT, State, TOP_LEVEL, Verb};

/// Entries that a listing holds at a time: 512 KiB. It scans the slots once for each page.
const PAGE: usize = 32 * 1024;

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

/// A walk over one stage of one queue, in order and in bounded memory.
#[derive(Debug)]
pub struct Listing {
    queue: u8,
    stage: Stage,
    delayed: DelayedOrder,
    page: Best<Entry>,
    /// Ends a walk that would otherwise chase a busy queue for ever.
    budget: u32,
}

impl<M: Memory + Host> Core<M> {
    /// A walk that starts at the front.
    pub fn listing(&self, queue: u8, stage: Stage, delayed: DelayedOrder) -> Listing {
        Listing {
            queue,
            stage,
            delayed,
            page: Best::starting_at(PAGE, Entry::default()),
            budget: self.geo.slot_count(),
        }
    }

    /// The next slot of a walk. The message may have moved on since: pin it, and check its stage.
    pub fn next_listed(&self, listing: &mut Listing) -> Option<u32> {
        listing.budget = listing.budget.checked_sub(1)?;
        let (wanted, delayed) = ((listing.queue, listing.stage), listing.delayed);
        let entries = || {
            let members = self.states().filter(move |&(_, state)| Stage::of(state) == Some(wanted));
            members.map(move |(slot, state)| self.sort_key(wanted.0, slot, state, delayed))
        };
        listing.page.next(entries).map(|entry| entry.slot)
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
