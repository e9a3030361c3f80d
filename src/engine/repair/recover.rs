//! Joining and leaving the peer table, and repairing what a dead peer left.
//!
//! Whoever gets a dead peer's lock *becomes* its actors, and finishes or undoes each slot that their
//! rows and marks name. If the recoverer dies too, the entry looks just as it did, with less to do.

use crate::engine::Machine;
use crate::engine::machine::Barrier;
use crate::engine::ops::moves::{Unrecorded, take_back};
use crate::engine::parts::actor::Actor;
use crate::engine::parts::conditions::Condition;
use crate::engine::parts::solo::Domain;
use crate::engine::rules::Rule;
use crate::format::directory::Role;
use crate::format::key::Phase;
use crate::format::word::State;

view! {
    /// Peers' arrivals, departures and deaths.
    Membership, membership
}

impl<M: Machine> Membership<'_, M> {
    /// Takes a free or dead entry of the peer table, and its lock. `None` if all are alive.
    #[cfg(feature = "internals")]
    pub fn join(self, role: Role, name: &str, pid: u32) -> Option<u16> {
        self.join_for((role, None), name, pid)
    }

    /// The same, for a listener that may be for one queue.
    pub fn join_for(self, (role, queue): (Role, Option<u16>), name: &str, pid: u32) -> Option<u16> {
        let peer = self.arena.peers().lock_any()?;
        if self.arena.obeys(Rule::JoinerRecovers) {
            self.recover(peer);
        }
        self.arena.peers().occupy(peer, (role, queue), name, pid);
        if role == Role::Listener {
            self.arena.audience().admit(queue);
            // Neither a producer that adds to a run nor a consumer that is noted as solo looks for listeners.
            let actor = Actor::new(self.arena, 2 * peer);
            for heard in self.arena.directory().areas().filter(|&heard| queue.is_none_or(|queue| queue == heard)) {
                if self.arena.obeys(Rule::ListenerShutsRuns) {
                    self.arena.runs().shut_every(heard);
                }
                self.arena.solo().interrupt(&actor, Domain::takes(heard));
            }
        }
        Some(peer)
    }

    /// Gives up an entry. Anything that its actors still hold is treated as if they had died.
    pub fn leave(self, peer: u16) {
        self.recover(peer);
        self.arena.mem.unlock_peer(peer);
    }

    /// Recovers every peer whose lock is gone, and says how many there were.
    pub fn recover_dead(self) -> usize {
        let recover = |&peer: &u16| {
            let was_dead = self.arena.peers().is_taken(peer);
            self.leave(peer);
            // It may have freed room and not said so, which no row shows.
            self.arena.conditions().signal(Condition::ROOM);
            was_dead
        };
        self.arena.peers().taken().filter(|&peer| self.arena.mem.lock_peer(peer)).filter(recover).count()
    }

    /// Empties both rows of a peer whose lock the caller has, and frees its entry.
    fn recover(self, peer: u16) {
        if !self.arena.obeys(Rule::FreeEntryLast) {
            self.arena.peers().vacate(peer);
        }
        for number in [2 * peer, 2 * peer + 1] {
            self.recover_actor(&mut Actor::new(self.arena, number));
        }
        self.arena.topic_admin().dismiss(peer);
        self.arena.peers().vacate(peer);
        self.arena.audience().thin();
    }

    fn recover_actor(self, actor: &mut Actor) {
        let (arena, number, rows) = (self.arena, actor.number(), self.arena.rows());
        if arena.solo().has_mark(number) || arena.intents().has_any(number) || rows.slots_of(number).next().is_some() {
            arena.totals().doubt_all();
        }
        if arena.intents().has_any(number) {
            arena.intents().end(number);
        }
        arena.solo().dismiss(number);
        arena.turns().dismiss(number);
        if let Some(slot) = arena.solo().claimed_by(number) {
            rows.enter_first(actor, arena.geo.slot(slot));
        }
        if arena.solo().is_busy(number) {
            arena.solo().unmark(actor);
        }
        let has_keys = !arena.records().numbers().is_empty() && arena.obeys(Rule::RecoverGroups);
        let was_at_work = has_keys && rows.slots_of(number).next().is_some();
        if was_at_work {
            arena.records().all().for_each(|record| arena.groups().recover_join(number, record));
        }
        // A commit goes first: any output that is still staged after that was never committed.
        for slot in rows.slots_of(number) {
            if let State::Committed(plan) = arena.states().get(slot)
                && arena.obeys(Rule::RecoverCommitsFirst)
                && plan.actor == number
                && arena.directory().has(plan.queue)
            {
                arena.commits().resume(actor, slot, plan, &rows.slots_of(number).collect::<Vec<_>>());
            }
        }
        if was_at_work {
            self.recover_turns(actor);
        }
        for slot in rows.slots_of(number) {
            if !arena.obeys(Rule::ClearBitAfterRepair) {
                rows.leave(actor, slot);
            }
            self.repair(actor, slot);
            if arena.obeys(Rule::RecoverHints) {
                self.repeat_signals(slot);
            }
            arena.slots().unpin(actor, slot);
        }
    }

    /// Finishes the adopted actor's moves, and then passes on every turn that it may have left lying.
    fn recover_turns(self, actor: &Actor) {
        let (arena, number) = (self.arena, actor.number());
        let moving = arena.rows().slots_of(number).filter(|&slot| matches!(arena.states().get(slot), State::Moving(_)));
        moving.for_each(|slot| self.repair(actor, slot));
        for record in arena.records().all() {
            if record.phase == Phase::Leaving && record.actor == number {
                _ = arena.disk().sync_if(true, number, Rule::SyncLeaving);
            }
            arena.moves().call(actor, arena.groups().recover_turn(number, record));
        }
    }

    /// Finishes or undoes whatever the adopted actor was doing to `slot`. A failed sync is recorded in the store.
    pub(super) fn repair(self, actor: &Actor, slot: u32) {
        let (arena, word) = (self.arena, self.arena.states().word(slot));
        let state = word.state();
        if state.queue().is_some_and(|queue| !arena.directory().has(queue)) {
            return;
        }
        match state {
            State::Ready(_) if arena.obeys(Rule::RecoverLink) => self.repair_ready(actor, slot),
            _ if state.has_ended() => {
                if state.result_owed_by() == Some(actor.number()) {
                    arena.finishes().stop_owing(slot, None);
                }
                if arena.obeys(Rule::RecoverEnding) {
                    _ = arena.endings().follow(actor, slot, None);
                }
            }
            _ if state.owner() != Some(actor.number()) => {}
            State::Staged(transaction) if transaction.input == slot => _ = arena.commits().link_staged(actor, slot),
            State::Writing { .. } | State::Staged(_) => arena.endings().discard(actor, slot),
            State::Held { queue, .. } => {
                _ = arena.moves().relocate(actor, slot, word, take_back(actor.number(), queue))
            }
            State::Moving(plan) => _ = arena.moves().carry_out(actor, slot, plan, Unrecorded::default()),
            _ => {}
        }
    }

    /// The actor may have been linking it. Or it was about to take it, and other takers have passed it for that reason:
    /// parking it brings them back.
    fn repair_ready(self, actor: &Actor, slot: u32) {
        if let State::Ready(place) = self.arena.rings().linked_word(actor, slot).state()
            && self.arena.obeys(Rule::RecoverWithheld)
            && place.in_ring()
            && self.arena.directory().has(place.queue)
        {
            self.arena.parked().park_ready(actor, slot, place);
        }
    }

    /// Repeats the hints and wake-ups that follow a change of word, in case the actor died just before them.
    fn repeat_signals(self, slot: u32) {
        let arena = self.arena;
        arena.mem.barrier(Barrier::Hint);
        arena.slots().vacated(slot);
        arena.conditions().conclude(slot);
        let state = arena.states().get(slot);
        arena.timers().arm_for(slot, state);
        if let State::Ready(place) | State::Parked(place) = state
            && arena.directory().has(place.queue)
        {
            arena.conditions().announce(place.queue, 1);
        }
    }
}
