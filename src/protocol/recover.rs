//! Joining and leaving the peer table, and repairing what a dead peer left.
//!
//! Whoever gets a dead peer's lock *becomes* its actors, and finishes or undoes each slot that their
//! rows name. If the recoverer dies too, the entry looks just as it did, with less to do.

use super::core::Core;
use super::inflight::Actor;
use super::memory::{Barrier, Host, Memory, Pair, Rule};
use super::moving::Unrecorded;
use crate::format::bits::{pack, unpack_text};
use crate::format::directory::{NAME_WORDS, Role, peer};
use crate::format::header;
use crate::format::word::{Count, Move, State, Tally, Verb};

/// The move that takes a message from a holder that is dead or silent.
pub(super) const fn take_back(actor: u16, queue: u8) -> Move {
    Move { count: Count::Owed, tally: Tally::Failure, ..Move::new(actor, queue, Verb::Return) }
}

impl<M: Memory + Host> Core<M> {
    /// Takes a free or dead entry of the peer table, and its lock. `None` if all are alive.
    pub fn join(&self, role: Role, name: &str, pid: u32) -> Option<u16> {
        let number = (0..self.geo.sizes().peers as u16).find(|&peer| self.mem.lock_peer(peer))?;
        let mut seen = self.mem.load(header::PEERS_SEEN, Pair::Directory);
        while seen <= number.into() {
            seen = self
                .mem
                .cas(header::PEERS_SEEN, seen, u64::from(number) + 1, Pair::Directory)
                .err()
                .unwrap_or(u64::MAX);
        }
        if self.mem.obeys(Rule::JoinerRecovers) {
            self.recover(number);
        }
        let at = self.geo.peer(number);
        self.mem.store(at + peer::PID, pid.into(), Pair::Relaxed);
        self.mem.store_many(at + peer::NAME, pack::<NAME_WORDS>(name.as_bytes()));
        self.mem.store(at + peer::ROLE, role as u64, Pair::Directory);
        if role == Role::Listener {
            self.raise(header::LISTENING);
        }
        Some(number)
    }

    /// Gives up an entry. Anything that its actors still hold is treated as if they had died.
    pub fn part(&self, peer: u16) {
        self.recover(peer);
        self.mem.unlock_peer(peer);
    }

    /// The entries that are in use, alive or not.
    pub fn peers(&self) -> impl Iterator<Item = u16> {
        (0..self.peers_seen()).filter(|&peer| self.role(peer) != 0)
    }

    /// How many times the store is open, counting dead openers that nobody has recovered yet.
    pub fn open_stores(&self) -> usize {
        self.peers().filter(|&peer| self.role(peer) == Role::Store as u64).count()
    }

    /// The name and process id of the peer that `actor` belongs to.
    pub fn describe(&self, actor: u16) -> Option<(String, u32)> {
        let at = self.geo.peer(Some(actor / 2).filter(|&peer| peer < self.peers_seen())?);
        let name = unpack_text(&self.mem.load_many::<NAME_WORDS>(at + peer::NAME));
        Some((name, self.mem.load(at + peer::PID, Pair::Relaxed) as u32))
    }

    /// Recovers every peer whose lock is gone, and says how many there were.
    pub fn recover_dead(&self) -> usize {
        let recover = |&peer: &u16| {
            let was_dead = self.role(peer) != 0;
            self.part(peer);
            was_dead
        };
        self.peers().filter(|&peer| self.mem.lock_peer(peer)).filter(recover).count()
    }

    /// Empties both rows of a peer whose lock the caller has, and frees its entry.
    fn recover(&self, peer: u16) {
        let role = self.geo.peer(peer) + peer::ROLE;
        if !self.mem.obeys(Rule::FreeEntryLast) {
            self.mem.store(role, 0, Pair::Directory);
        }
        for number in [2 * peer, 2 * peer + 1] {
            self.recover_actor(&mut self.actor(number));
        }
        self.mem.store(role, 0, Pair::Directory);
        self.check_listeners(2 * peer);
    }

    /// Stops events once the last listener has gone.
    pub(super) fn check_listeners(&self, actor: u16) {
        self.try_lower(header::LISTENING, actor, || self.peers().all(|peer| self.role(peer) != Role::Listener as u64));
    }

    fn recover_actor(&self, actor: &mut Actor) {
        let number = actor.number();
        // A commit goes first: any output that is still staged after that was never committed.
        for slot in self.slots_of(number) {
            if let State::Committed(plan) = self.word(slot).state()
                && self.mem.obeys(Rule::RecoverCommitsFirst)
                && plan.actor == number
                && self.has_queue(plan.queue)
            {
                self.recover_commit(actor, slot, plan, &self.slots_of(number).collect::<Vec<_>>());
            }
        }
        for slot in self.slots_of(number) {
            if !self.mem.obeys(Rule::ClearBitAfterRepair) {
                self.leave(actor, slot);
            }
            self.repair(actor, slot);
            if self.mem.obeys(Rule::RecoverHints) {
                self.repeat_signals(slot);
            }
            self.unpin(actor, slot);
        }
    }

    /// Finishes or undoes whatever the adopted actor was doing to `slot`. A failed sync is recorded in the store.
    pub(super) fn repair(&self, actor: &Actor, slot: u32) {
        let word = self.word(slot);
        let state = word.state();
        if state.queue().is_some_and(|queue| !self.has_queue(queue)) {
            return;
        }
        match state {
            State::Ready(_) if self.mem.obeys(Rule::RecoverListing) => self.help_listing(slot),
            _ if state.result_owed_by() == Some(actor.number()) => self.stop_owing(slot, None),
            _ if state.owner() != Some(actor.number()) => {}
            State::Writing { .. } | State::Staged(_) => self.discard(slot, word),
            State::Held { queue, .. } => {
                _ = self.relocate(actor, slot, word, take_back(actor.number(), queue), Unrecorded::default());
            }
            State::Moving(plan) => _ = self.carry_out(actor, slot, plan, Unrecorded::default()),
            _ => {}
        }
    }

    /// Repeats the hints and wake-ups that follow a change of word, in case the actor died just before them.
    fn repeat_signals(&self, slot: u32) {
        self.mem.barrier(Barrier::Hint);
        self.vacated(slot);
        self.announce_outcome();
        let state = self.word(slot).state();
        if let Some(when) = self.timer(slot, state) {
            self.arm(slot, when);
        }
        if let State::Ready(place) | State::Parked(place) = state
            && self.has_queue(place.queue)
        {
            self.announce(place.queue, 1);
        }
    }
}
