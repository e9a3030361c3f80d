//! Housekeeping: dead peers, leases, delays and times to live.
//!
//! Any number of janitors may sweep at once, and none writes unless there is work.

use super::core::{Core, checking};
use super::inflight::Actor;
use super::memory::{Barrier, Host, Line, Memory, Pair, Rule};
use super::moving::{NO_TIMER, Unrecorded};
use super::parked::Entry;
use super::recover::take_back;
use super::survey::DelayedOrder;
use crate::format::directory::Role;
use crate::format::record::CONTENT;
use crate::format::word::{Ending, Place, State, TIME, Word};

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
    ///
    /// Janitors keep each other's order with no lock. A release is one CAS and then a listing that anyone can finish,
    /// and each janitor finishes those that it meets before it begins a later one.
    pub fn sweep_timers(&self, actor: &mut Actor) {
        let now = self.mem.wall();
        // A scan can miss a message that is delayed just behind it, and then see a later one. A second scan sees both.
        let seen = self.due_entries(actor, now);
        let due = if seen.is_empty() || !self.mem.obeys(Rule::ScanTimersTwice) {
            seen.clone()
        } else {
            self.due_entries(actor, now)
        };
        for entry in due.into_iter().take_while(|entry| seen.binary_search(entry).is_ok()) {
            self.release_due(actor, entry, now);
        }
        for group in self.due_groups(now) {
            self.rearm(actor, group, now);
        }
    }

    fn due_groups(&self, now: u64) -> impl Iterator<Item = u32> {
        self.timers().filter(move |&(_, when)| when <= now).map(|(group, _)| group)
    }

    /// The delayed messages that are due, in order.
    fn due_entries(&self, actor: &mut Actor, now: u64) -> Vec<Entry> {
        let slots = self.due_groups(now).flat_map(|group| self.geo.group_slots(group, self.geo.slot_count()));
        let entry = |slot| match self.helped_state(actor, slot) {
            state @ State::Delayed { queue, due } if due <= now && self.has_queue(queue) => {
                // Another janitor may release it, and replace the stamp that it is sorted by.
                Some(self.sort_key(queue, slot, state, DelayedOrder::Due))
                    .filter(|_| self.helped_state(actor, slot) == state)
            }
            _ => None,
        };
        let mut entries: Vec<Entry> = slots.filter_map(entry).collect();
        entries.sort_unstable();
        entries
    }

    /// The state of a slot. If that is `Ready`, its listing has been finished.
    fn helped_state(&self, actor: &mut Actor, slot: u32) -> State {
        let state = self.word(slot).state();
        if let State::Ready(place) = state
            && place.in_ring()
            && self.has_queue(place.queue)
            && !self.is_listed(slot, self.widen(place))
            && self.mem.obeys(Rule::HelpReleases)
            && self.pin(actor, slot, |state| matches!(state, State::Ready(_))).is_some()
        {
            self.help_listing(slot);
            self.announce_after_help(place.queue);
            self.unpin(actor, slot);
        }
        state
    }

    /// The last change may have been another's CAS, which is no barrier here.
    fn announce_after_help(&self, queue: u8) {
        self.mem.barrier(Barrier::Sleep);
        self.announce(queue, 1);
    }

    fn release_due(&self, actor: &mut Actor, entry: Entry, now: u64) {
        let slot = entry.slot;
        let is_due = |state: State| matches!(state, State::Delayed { due, .. } if due <= now);
        if let Some(word) = self.pin(actor, slot, is_due) {
            self.release_pinned(entry, word, now);
            self.unpin(actor, slot);
        }
        self.helped_state(actor, slot);
    }

    fn release_pinned(&self, entry: Entry, word: Word, now: u64) {
        let (slot, state) = (entry.slot, word.state());
        let State::Delayed { queue, .. } = state else { return };
        if self.sort_key(queue, slot, state, DelayedOrder::Due) != entry && self.mem.obeys(Rule::ReleaseWhatWasSorted) {
            return;
        }
        if let Some(place) = self.parked_place(slot, state) {
            // Those behind it have waited too.
            if self.park(slot, word, place) {
                self.announce(queue, u32::MAX);
            }
            return;
        }
        let (head, level) = (self.head(slot), self.settings(queue).level(self.head(slot).priority()));
        let mut renewed = head;
        renewed.set_queued(now);
        if self.word(slot) == word {
            _ = self.line(slot).cas(CONTENT, head.word(CONTENT), renewed.word(CONTENT), Pair::Attachment);
        }
        self.tail(queue, level);
        let ready = State::Ready(Place { queue, level, rank: self.ring_end(queue, level) });
        if self.change(slot, word, ready.word()).is_ok() {
            self.help_listing(slot);
            self.announce_after_help(queue);
        }
    }

    /// Ends the expired messages of a group, and sets its hint to the earliest timer that is left.
    fn rearm(&self, actor: &mut Actor, group: u32, now: u64) {
        let (hint, mine) = (self.geo.due_hint(group), checking(actor.number()));
        let careful = self.mem.obeys(Rule::CheckBeforeLowering);
        self.mem.store(hint, mine, Pair::Hint);
        self.mem.barrier(Barrier::Hint);
        let slots = self.geo.group_slots(group, self.geo.slot_count());
        let timers = slots.filter_map(|slot| {
            let when = self.timer(slot, self.helped_state(actor, slot))?;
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
