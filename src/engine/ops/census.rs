//! Counting and ordering messages by reading their words. Nothing here writes to the store.

use crate::engine::Machine;
use crate::engine::parts::parked::Entry;
use crate::engine::parts::totals::Total;
use crate::format::directory::Role;
use crate::format::word::{ASIDE, Count, PROMOTED, Place, REPORT, State, TOP_LEVEL, Transaction, Verb};

/// A message's state, as users see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    /// Waiting to be taken.
    Ready,
    /// Waiting for its time.
    Delayed,
    /// With a holder, or on its way from one.
    InFlight,
    /// A dead letter.
    Dead,
}

impl Status {
    /// The queue and status of the message in a slot with this state.
    pub const fn of(state: State) -> Option<(u16, Self)> {
        let status = match state {
            State::Ready(_) | State::Parked(_) | State::Behind(_) => Self::Ready,
            State::Delayed { .. } => Self::Delayed,
            State::Dead { .. } => Self::Dead,
            // Once its destination is certain, a message that is being moved counts as there.
            State::Moving(plan) if !matches!(plan.count, Count::Owed) => match plan.verb {
                Verb::Delay | Verb::Wait => Self::Delayed,
                Verb::Dead(_) => Self::Dead,
                _ => Self::Ready,
            },
            _ => Self::InFlight,
        };
        match state.queue() {
            Some(queue) => Some((queue, status)),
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

view! {
    /// Counting and ordering messages.
    Census, census
}

impl<'a, M: Machine> Census<'a, M> {
    /// The state to show for a slot whose word says `state`. A step that is under way, and whose end is certain,
    /// counts as done: nobody may be there to complete it. The place of a staged output is then an order stamp.
    pub fn outlook(self, slot: u32, state: State) -> State {
        let headers = self.arena.headers();
        match state {
            State::Committed(plan) if plan.verb == Verb::Finish => State::Free,
            State::Moving(plan) if plan.count != Count::Owed => match plan.verb {
                Verb::Delay | Verb::Wait => {
                    State::Delayed { queue: plan.queue, due: headers.due(slot), in_place: plan.verb == Verb::Wait }
                }
                Verb::Dead(reason) => State::Dead { queue: plan.queue, reason, since: 0 },
                _ => state,
            },
            State::Staged(transaction) if self.has_committed(slot, transaction) => {
                match (headers.get(slot).place(), headers.due(slot)) {
                    (place, 0) => State::Parked(place),
                    (place, due) => State::Delayed { queue: place.queue, due, in_place: false },
                }
            }
            _ => state,
        }
    }

    fn has_committed(self, slot: u32, transaction @ Transaction { actor, input, stamp }: Transaction) -> bool {
        if input == slot {
            return transaction.dead().is_none() && self.arena.ties().known_in(slot).is_some();
        }
        self.arena.has_slot(input)
            && matches!(self.arena.states().get(input), State::Committed(plan) if plan.actor == actor)
            && self.arena.headers().get(input).transaction_stamp() == stamp
    }

    /// Every message in one pass, with its slot, its [outlook](Self::outlook), its queue and its status.
    /// A message stays in one slot for life, so one that is there throughout comes once, however it moves.
    pub fn messages(self) -> impl Iterator<Item = (u32, State, u16, Status)> + use<'a, M> {
        self.arena.states().all().filter_map(move |(slot, state)| {
            let state = self.outlook(slot, state);
            Status::of(state).map(|(queue, status)| (slot, state, queue, status))
        })
    }

    /// The place that a delayed message keeps while it waits for a retry, if it does.
    pub fn kept_place(self, slot: u32, state: State) -> Option<Place> {
        self.arena.parked().place_of(slot, state).filter(|_| matches!(state, State::Delayed { .. }))
    }

    /// The priority at which a ready message waits, and its queue time.
    pub fn waiting_since(self, slot: u32, state: State) -> (u8, u64) {
        let head = self.arena.headers().get(slot);
        match state.place() {
            Some(place) if place.level != PROMOTED => (place.level.clamp(1, TOP_LEVEL), head.queued()),
            _ => (head.priority(), head.queued()),
        }
    }

    /// Where the message in `slot` comes in a listing of its status.
    pub fn sort_key(self, queue: u16, slot: u32, state: State, delayed: DelayedOrder) -> Entry {
        let in_header = || Place { queue, ..self.arena.headers().get(slot).place() };
        let place = self.arena.parked().widen(state.place().unwrap_or_else(in_header));
        match state {
            // The order stamp breaks ties within a millisecond.
            State::Delayed { due, .. } if delayed == DelayedOrder::Due => {
                Entry { key: due << 20 | place.rank >> 32 & 0xf_ffff, tie: place.rank as u32, slot }
            }
            State::Delayed { .. } | State::Dead { .. } => Entry::new(Place { level: ASIDE, ..place }, slot),
            _ => Entry::new(place, slot),
        }
    }

    /// Milliseconds since a holder's `report`. A take that is not stamped is newer than the janitors' last round.
    pub fn silence(self, report: u64) -> u64 {
        // The lowest bit only says that there is a report.
        if report == 0 { 0 } else { REPORT.ahead(self.arena.mem.monotonic(), report & !1).max(0) as u64 }
    }

    /// The queue of a message that is being written, or is staged.
    pub fn bound_for(self, slot: u32, state: State) -> Option<u16> {
        match state {
            State::Writing { queue, .. } => Some(queue),
            State::Staged(_) => Some(self.arena.headers().get(slot).place().queue),
            _ => None,
        }
    }

    /// How many messages have been linked in the rings of `queue`, wrapping.
    pub fn arrivals(self, queue: u16) -> u64 {
        self.arena.totals().figures(queue).arrivals()
    }

    /// How many messages of `queue` are ready, unless its totals are in doubt. It reads only the slots that are in flight.
    pub fn ready(self, queue: u16) -> Option<u64> {
        let (arena, totals) = (self.arena, self.arena.totals());
        if totals.is_in_doubt(queue) {
            return None;
        }
        let holds = |actor: u16, slot: u32| {
            let state = arena.states().get(slot);
            state.owner() == Some(actor) && Status::of(state) == Some((queue, Status::InFlight))
        };
        let actors = arena.peers().in_role(Role::Consumer).flat_map(|peer| [2 * peer, 2 * peer + 1]);
        let in_flight: usize =
            actors.map(|actor| arena.rows().slots_of(actor).filter(|&slot| holds(actor, slot)).count()).sum();
        let figures = totals.figures(queue);
        let ready = figures.present().wrapping_sub(figures.get(Total::Aside) as i64).wrapping_sub(in_flight as i64);
        Some(ready.clamp(0, arena.now().slot_count().into()) as u64)
    }

    /// About how many messages wait in the rings of `queue`, from a few loads a level.
    pub fn estimate(self, queue: u16) -> u64 {
        self.arena.cells().levels(queue).map(|level| self.arena.rings().estimate(queue, level)).sum()
    }
}
