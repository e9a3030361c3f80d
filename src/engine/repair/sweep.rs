//! Housekeeping: dead peers, leases, delays and times to live.
//!
//! Any number of janitors may sweep at once, and none writes unless there is work.

use crate::engine::Machine;
use crate::engine::ops::census::DelayedOrder;
use crate::engine::ops::moves::{Unrecorded, take_back};
use crate::engine::parts::actor::Actor;
use crate::engine::parts::intents::Intent;
use crate::engine::parts::parked::Entry;
use crate::engine::rules::Rule;
use crate::format::directory::Role;
use crate::format::word::{Ending, Place, State, Word};

view! {
    /// A janitor's rounds.
    Sweeps, sweeps
}

impl<M: Machine> Sweeps<'_, M> {
    /// Recovers dead peers, stamps takes and ends leases. Returns the shortest lease of any queue.
    pub fn peers(self, actor: &mut Actor) -> Option<u64> {
        let (arena, directory) = (self.arena, self.arena.directory());
        arena.membership().recover_dead();
        arena.audience().thin();
        let shortest =
            directory.queues().map(|queue| directory.settings(queue).lease).filter(|&lease| lease != 0).min();
        let needs_look = |&peer: &u16| shortest.is_some() || arena.solo().has_hurried(2 * peer);
        for peer in arena.peers().in_role(Role::Consumer).filter(needs_look) {
            for slot in arena.rows().slots_of(2 * peer).chain(arena.rows().slots_of(2 * peer + 1)) {
                self.check_holder(actor, slot);
            }
        }
        shortest
    }

    /// Stamps a take that has no stamp, and takes a message from its holder if the lease has run out.
    pub fn check_holder(self, actor: &mut Actor, slot: u32) {
        let (arena, word) = (self.arena, self.arena.states().word(slot));
        let State::Held { queue, report, .. } = word.state() else { return };
        if report == 0 {
            return arena.states().stamp(slot, word, arena.mem.monotonic());
        }
        let lease = if arena.directory().has(queue) { arena.directory().settings(queue).lease } else { 0 };
        // The report came from a coarse clock and is rounded, and a lease must not end early.
        if lease == 0 || arena.census().silence(report) <= lease + M::COARSE_LAG + 1 {
            return;
        }
        let plan = take_back(actor.number(), queue);
        arena.intents().begin(actor.number(), Intent::Sweep);
        arena.rows().enter(actor, slot);
        if arena.states().revoke(actor, slot, word, plan) {
            _ = arena.moves().carry_out(actor, slot, plan, Unrecorded::default());
        }
        arena.slots().unpin(actor, slot);
        arena.intents().end(actor.number());
    }

    /// Releases delayed messages, and ends expired ones, old dead letters and old results. It reads only the groups that have one due.
    ///
    /// Janitors keep each other's order with no lock. A release is one CAS and then a link that anyone can finish,
    /// and each janitor finishes those that it meets before it begins a later one.
    pub fn timers(self, actor: &mut Actor) {
        let (arena, now) = (self.arena, self.arena.mem.wall());
        if arena.timers().due_groups(now).next().is_none() {
            return;
        }
        arena.intents().begin(actor.number(), Intent::Sweep);
        // A scan can miss a message that is delayed just behind it, and then see a later one. A second scan sees both.
        let seen = self.due_entries(actor, now);
        let due = if seen.is_empty() || !arena.obeys(Rule::ScanTimersTwice) {
            seen.clone()
        } else {
            self.due_entries(actor, now)
        };
        for entry in due.into_iter().take_while(|entry| seen.binary_search(entry).is_ok()) {
            self.release_due(actor, entry, now);
        }
        for group in arena.timers().due_groups(now) {
            arena.timers().rearm(actor.number(), group, || self.expire_group(actor, group, now));
        }
        arena.intents().end(actor.number());
    }

    /// The delayed messages that are due, in order.
    fn due_entries(self, actor: &mut Actor, now: u64) -> Vec<Entry> {
        let (arena, geo) = (self.arena, &self.arena.geo);
        let slots = arena.timers().due_groups(now).flat_map(|group| geo.group_slots(group, arena.now().slot_count()));
        let entry = |slot| match self.helped_state(actor, slot) {
            state @ State::Delayed { queue, due, .. } if due <= now && arena.directory().has(queue) => {
                // Another janitor may release it, and replace the stamp that it is sorted by.
                Some(arena.census().sort_key(queue, slot, state, DelayedOrder::Due))
                    .filter(|_| self.helped_state(actor, slot) == state)
            }
            _ => None,
        };
        let mut entries: Vec<Entry> = slots.filter_map(entry).collect();
        entries.sort_unstable();
        entries
    }

    /// The state of a slot. If that is `Ready`, its link has been finished.
    fn helped_state(self, actor: &mut Actor, slot: u32) -> State {
        let (arena, state) = (self.arena, self.arena.states().get(slot));
        if let State::Ready(place) = state
            && place.in_ring()
            && arena.directory().has(place.queue)
            && !arena.rings().is_linked(slot, place)
            && arena.obeys(Rule::HelpReleases)
            && let Ok(Some(_)) = arena.pins().pin(actor, slot, |state| matches!(state, State::Ready(_)))
        {
            arena.rings().help_link(actor, slot);
            arena.conditions().announce_again(place.queue, 1);
            arena.slots().unpin(actor, slot);
        }
        state
    }

    fn release_due(self, actor: &mut Actor, entry: Entry, now: u64) {
        let is_due = |state: State| matches!(state, State::Delayed { due, .. } if due <= now);
        if let Ok(Some(word)) = self.arena.pins().pin(actor, entry.slot, is_due) {
            self.release_pinned(actor, entry, word, now);
            self.arena.slots().unpin(actor, entry.slot);
        }
        self.helped_state(actor, entry.slot);
    }

    fn release_pinned(self, actor: &Actor, entry: Entry, word: Word, now: u64) {
        let (arena, slot, state) = (self.arena, entry.slot, word.state());
        let State::Delayed { queue, .. } = state else { return };
        if arena.census().sort_key(queue, slot, state, DelayedOrder::Due) != entry
            && arena.obeys(Rule::ReleaseWhatWasSorted)
        {
            return;
        }
        if let Some(place) = arena.parked().place_of(slot, state) {
            arena.parked().add(queue, slot);
            if arena.states().release(slot, word, State::Parked(place)) {
                // Those behind it have waited too.
                arena.conditions().announce(queue, u32::MAX);
            }
            return;
        }
        let head = arena.headers().get(slot);
        let level = arena.directory().settings(queue).level(head.priority());
        if arena.states().word(slot) == word {
            arena.headers().renew(slot, &head, now);
        }
        arena.rings().tail(queue, level);
        if arena.states().release(
            slot,
            word,
            State::Ready(Place { queue, level, rank: arena.cells().end(queue, level) }),
        ) {
            arena.rings().help_link(actor, slot);
            arena.conditions().announce_again(queue, 1);
        }
    }

    /// Ends the expired messages of a group, and returns the earliest timer that is left.
    fn expire_group(self, actor: &mut Actor, group: u32, now: u64) -> Option<u64> {
        let timer = |slot| {
            let when = self.arena.timers().of(slot, self.helped_state(actor, slot))?;
            (when > now || !self.expire(actor, slot, now)).then_some(when)
        };
        self.arena.geo.group_slots(group, self.arena.now().slot_count()).filter_map(timer).min()
    }

    fn expire(self, actor: &mut Actor, slot: u32, now: u64) -> bool {
        let (arena, headers) = (self.arena, self.arena.headers());
        let word = arena.states().word(slot);
        if let kept @ State::Kept { .. } = word.state() {
            if arena.timers().of(slot, kept).is_some_and(|end| end <= now) {
                arena.endings().forget(actor, slot, word);
            }
            return arena.states().word(slot) != word;
        }
        let is_waiting = |state: State| state.place().is_some() || matches!(state, State::Delayed { .. });
        let is_dead = |state: State| matches!(state, State::Dead { .. });
        let Ok(Some(_)) = arena.pins().pin(actor, slot, |state| is_waiting(state) || is_dead(state)) else {
            return false;
        };
        let is_over = |state: State| match is_dead(state) {
            true => arena.timers().of(slot, state).is_some_and(|end| end <= now),
            false => is_waiting(state) && headers.expiry(slot, &headers.get(slot)).is_some_and(|expiry| expiry <= now),
        };
        let is_expired = arena.management().end(actor, slot, Ending::Expired, is_over);
        arena.slots().unpin(actor, slot);
        is_expired
    }
}
