//! Housekeeping: dead peers, leases, delays and times to live.
//!
//! Any number of janitors may sweep at once, and none writes unless there is work.

use super::best::Best;
use super::core::{Core, checking};
use super::inflight::Actor;
use super::memory::{Barrier, Host, Memory, Pair, Rule};
use super::moving::{NO_TIMER, Unrecorded};
use super::parked::Entry;
use super::recover::take_back;
use super::survey::DelayedOrder;
use crate::format::directory::Role;
use crate::format::word::{Ending, Move, State, TIME, Verb};

/// Delayed messages that are sorted at a time.
const PAGE: usize = 32 * 1024;

impl<M: Memory + Host> Core<M> {
    /// Recovers dead peers and ends leases. Returns the shortest lease of any queue.
    pub fn sweep_peers(&self, actor: &mut Actor) -> Option<u64> {
        self.recover_dead();
        self.check_listeners(actor.number());
        let shortest = self.queues().map(|queue| self.settings(queue).lease).filter(|&lease| lease != 0).min()?;
        for peer in self.peers().filter(|&peer| self.role(peer) == Role::Consumer as u64) {
            for slot in self.slots_of(2 * peer).chain(self.slots_of(2 * peer + 1)) {
                self.revoke_if_silent(actor, slot);
            }
        }
        Some(shortest)
    }

    /// Takes a message from its holder if the lease has run out.
    pub fn revoke_if_silent(&self, actor: &mut Actor, slot: u32) {
        let word = self.word(slot);
        let State::Held { queue, report, .. } = word.state() else { return };
        let lease = if self.has_queue(queue) { self.settings(queue).lease } else { 0 };
        // The report came from a coarse clock, and a lease must not end early.
        if lease == 0 || self.silence(report) <= lease + M::COARSE_LAG {
            return;
        }
        let plan = take_back(actor.number(), queue);
        let moving = State::Moving(plan).word();
        self.enter(actor, slot);
        if self.change(slot, word, if self.mem.obeys(Rule::RevokePins) { moving.pinned() } else { moving }).is_ok() {
            _ = self.carry_out(actor, slot, plan, Unrecorded::default());
        }
        self.unpin(actor, slot);
    }

    /// Each group that has a timer, with the time at which to look at it.
    fn timers(&self) -> impl Iterator<Item = (u32, u64)> {
        (0..self.geo.groups(self.geo.slot_count())).filter_map(|group| {
            match self.mem.load(self.geo.due_hint(group), Pair::Hint) {
                NO_TIMER => None,
                // Someone is checking it, and may have died.
                hint if hint > TIME.max() => Some((group, 0)),
                hint => Some((group, hint)),
            }
        })
    }

    /// When the next timer may be due, in Unix milliseconds.
    pub fn next_timer(&self) -> Option<u64> {
        self.timers().map(|(_, when)| when).min()
    }

    /// Releases delayed messages and ends expired ones. It reads only the groups that have one due.
    pub fn sweep_timers(&self, actor: &mut Actor) {
        let now = self.mem.wall();
        let due_groups = || self.timers().filter(move |&(_, when)| when <= now).map(|(group, _)| group);
        let due_entries = || {
            let slots = due_groups().flat_map(|group| self.geo.group_slots(group, self.geo.slot_count()));
            slots.filter_map(move |slot| match self.word(slot).state() {
                state @ State::Delayed { queue, due } if due <= now && self.has_queue(queue) => {
                    Some(self.sort_key(queue, slot, state, DelayedOrder::Due))
                }
                _ => None,
            })
        };
        let mut page = Best::starting_at(PAGE, Entry::default());
        while let Some(entry) = page.next(due_entries) {
            // Another janitor is at work on the same list. Overtaking it would reorder the messages.
            if !self.release_due(actor, entry, now) {
                return;
            }
        }
        for group in due_groups() {
            self.rearm(actor, group, now);
        }
    }

    fn release_due(&self, actor: &mut Actor, entry: Entry, now: u64) -> bool {
        let (slot, word) = (entry.slot, self.word(entry.slot));
        let state @ State::Delayed { queue, due } = word.state() else { return false };
        if due > now || !self.has_queue(queue) {
            return false;
        }
        if self.sort_key(queue, slot, state, DelayedOrder::Due) != entry && self.mem.obeys(Rule::ReleaseWhatWasSorted) {
            return false;
        }
        let plan = Move { renew: true, ..Move::new(actor.number(), queue, Verb::Back) };
        self.enter(actor, slot);
        let released = self.relocate(actor, slot, word, plan, Unrecorded::default()).is_ok();
        self.unpin(actor, slot);
        released
    }

    /// Ends the expired messages of a group, and sets its hint to the earliest timer that is left.
    fn rearm(&self, actor: &mut Actor, group: u32, now: u64) {
        let (hint, mine) = (self.geo.due_hint(group), checking(actor.number()));
        let careful = self.mem.obeys(Rule::CheckBeforeLowering);
        self.mem.store(hint, mine, Pair::Hint);
        self.mem.barrier(Barrier::Hint);
        let slots = self.geo.group_slots(group, self.geo.slot_count());
        let timers = slots.filter_map(|slot| {
            let when = self.timer(slot, self.word(slot).state())?;
            (when > now || !self.expire(actor, slot, now)).then_some(when.clamp(1, TIME.max()))
        });
        let earliest = timers.min().unwrap_or(NO_TIMER);
        if careful {
            _ = self.mem.cas(hint, mine, earliest, Pair::Hint);
        } else {
            self.mem.store(hint, earliest, Pair::Hint);
        }
    }

    fn expire(&self, actor: &mut Actor, slot: u32, now: u64) -> bool {
        let waiting = |state: State| matches!(state, State::Ready(_) | State::Parked(_) | State::Delayed { .. });
        if self.pin(actor, slot, waiting).is_none() {
            return false;
        }
        let expired = self.expiry(slot, &self.head(slot)).is_some_and(|expiry| expiry <= now)
            && self.end_pinned(slot, Ending::Expired, waiting);
        self.unpin(actor, slot);
        expired
    }
}
