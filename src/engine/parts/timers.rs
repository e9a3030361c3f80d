//! The due hints: for each group of slots, when a janitor must next look at it.

use super::conditions::Condition;
use super::flags::checking;
use crate::engine::Machine;
use crate::engine::machine::{Barrier, Pair};
use crate::engine::rules::Rule;
use crate::format::word::{State, TIME};

/// A timer due within this many milliseconds wakes the janitors. Their rounds are closer together than this.
pub const SOON: u64 = 600;
/// The hint of a group with no timer.
const NO_TIMER: u64 = 0;

view! {
    /// The hints that say when delays, times to live, and the stays of dead letters and results end.
    Timers, timers
}

impl<'a, M: Machine> Timers<'a, M> {
    /// When a janitor must next look at a slot in this state.
    pub fn of(self, slot: u32, state: State) -> Option<u64> {
        let expiry = || self.arena.headers().expiry(slot, &self.arena.headers().get(slot));
        match state {
            State::Ready(_) | State::Parked(_) | State::Behind(_) => expiry(),
            State::Delayed { due, .. } => Some(expiry().map_or(due, |expiry| expiry.min(due))),
            State::Dead { queue, since, .. } if self.arena.directory().has(queue) => {
                Some(self.arena.directory().keep_dead(queue))
                    .filter(|&stay| stay != 0)
                    .map(|stay| since.saturating_add(stay))
            }
            State::Kept { queue, .. } => {
                let directory = self.arena.directory();
                let exists = directory.has(queue) && self.arena.gates().get(queue).is_live();
                let stay = Some(queue).filter(|_| exists).map_or(0, |queue| directory.keep_results(queue));
                let ended = self.arena.headers().ended(slot).filter(|_| stay != 0);
                Some(ended.map_or(1, |ended| ended.saturating_add(stay + 1)))
            }
            _ => None,
        }
    }

    /// Makes sure that a janitor looks at `slot` by `when`. The slot's word has been changed already.
    pub fn arm(self, slot: u32, when: u64) {
        let (mem, geo) = (&self.arena.mem, &self.arena.geo);
        let (at, when) = (geo.due_hint(geo.group_of(slot)), when.clamp(1, TIME.max()));
        mem.barrier(Barrier::Hint);
        let mut hint = mem.load(at, Pair::Hint);
        while hint == NO_TIMER || hint > when {
            // A janitor is checking the group, and has hidden its earliest time: so have it look again at once.
            let lowered = if hint > TIME.max() { 1 } else { when };
            match mem.cas(at, hint, lowered, Pair::Hint) {
                Ok(()) if lowered < mem.wall_coarse() + SOON => {
                    mem.barrier_after_cas(Barrier::Sleep);
                    return self.arena.conditions().signal_after_barrier(Condition::TIMER);
                }
                Ok(()) => return,
                Err(found) => hint = found,
            }
        }
    }

    /// Does so for a slot that is in `state`, if that has a timer.
    pub fn arm_for(self, slot: u32, state: State) {
        self.of(slot, state).into_iter().for_each(|when| self.arm(slot, when));
    }

    /// When to look at `group`, if ever.
    fn hint(self, group: u32) -> Option<u64> {
        match self.arena.mem.load(self.arena.geo.due_hint(group), Pair::Hint) {
            NO_TIMER => None,
            // Someone is checking it, and may have died.
            hint if hint > TIME.max() => Some(0),
            hint => Some(hint),
        }
    }

    /// Whether a janitor will look at `slot` by `when`.
    pub fn is_armed(self, slot: u32, when: u64) -> bool {
        self.hint(self.arena.geo.group_of(slot)).is_some_and(|hint| hint <= when.max(1))
    }

    fn groups(self) -> impl Iterator<Item = u32> + use<'a, M> {
        self.arena.reach().chunks(self.arena.geo.sizes().group as u32)
    }

    /// When the next timer may be due, in Unix milliseconds.
    pub fn next(self) -> Option<u64> {
        self.groups().filter_map(|group| self.hint(group)).min()
    }

    /// The groups that may have a timer which is due at `now`.
    pub fn due_groups(self, now: u64) -> impl Iterator<Item = u32> + use<'a, M> {
        self.groups().filter(move |&group| self.hint(group).is_some_and(|when| when <= now))
    }

    /// Sets a group's hint to what `earliest` finds, without losing a timer that is armed meanwhile.
    pub fn rearm(self, actor: u16, group: u32, earliest: impl FnOnce() -> Option<u64>) {
        let (mem, hint) = (&self.arena.mem, self.arena.geo.due_hint(group));
        mem.store(hint, checking(actor), Pair::Hint);
        mem.barrier(Barrier::Hint);
        let earliest = earliest().map_or(NO_TIMER, |when| when.clamp(1, TIME.max()));
        if self.arena.obeys(Rule::CheckBeforeLowering) {
            _ = mem.cas(hint, checking(actor), earliest, Pair::Hint);
        } else {
            mem.store(hint, earliest, Pair::Hint);
        }
    }

    /// For a rebuild: no group has a timer.
    pub fn reset(self) {
        let geo = &self.arena.geo;
        (0..geo.groups(self.arena.now().slot_count()))
            .for_each(|group| super::put(&self.arena.mem, geo.due_hint(group), NO_TIMER));
    }
}
