//! Ordered groups. A group is a chain of records, one for each of its messages, and the first has the *turn*.
//!
//! ```text
//!   index ─────────────────────────────┐
//!                                      ▼
//!   Member, has the turn ──► Over ──► Member          next ──►    ◄── waits for
//! ```
//!
//! A record joins by one CAS: of the last one's next word, or of its own entry in the index if there is no chain. A message
//! that ends out of turn leaves its record in the chain. Whoever finds such a record with the turn hands that on. Every step of
//! that is a CAS which names one life of a record, so any number of actors may repeat it, however late.

use super::{Soundness, put, require};
use crate::engine::Machine;
use crate::engine::machine::{Barrier, Pair};
use crate::format::header;
use crate::format::key::{Key, Next, Phase, Record, Ref, Tie, Wait, at, birth_in};

/// The slot of a message that has just got its turn. Takers may have passed it.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Called(pub Option<u32>);

view! {
    /// The chains of ordered groups.
    Groups, groups
}

impl<M: Machine> Groups<'_, M> {
    fn next(self, record: Ref) -> Option<Next> {
        Next::decode(self.arena.records().load(record.number, at::NEXT), record)
    }

    fn set_next(self, record: Ref, next: Next) -> bool {
        self.arena.records().replace(record.number, at::NEXT, Next::Open.encode(record), next.encode(record))
    }

    #[inline]
    fn wait(self, record: Ref) -> Wait {
        Wait::decode(self.arena.records().load(record.number, at::WAIT))
    }

    /// Whether a record of a group has the turn.
    pub fn has_turn(self, record: Record) -> bool {
        self.wait(record.of).has_turn()
    }

    /// Whether another has joined after it.
    pub fn is_followed(self, record: Record) -> bool {
        matches!(self.next(record.of), Some(Next::Record(_)))
    }

    /// A number that is higher for one which joined its group later.
    pub fn stamp(self, record: Record) -> u64 {
        self.arena.records().load(record.of.number, at::STAMP)
    }

    /// The next such number.
    pub fn draw_stamp(self) -> u64 {
        self.arena.mem.add(header::GROUP_STAMP, 1, Pair::Relaxed).wrapping_add(1)
    }

    /// The record of the message in `slot`, if that is in a group.
    #[inline]
    pub fn member(self, slot: u32) -> Option<Record> {
        self.arena.records().of(slot, Tie::Group).filter(|record| record.phase == Phase::Member)
    }

    /// Whether the message in `slot` must wait for an earlier one of its group.
    #[inline]
    pub fn must_wait(self, slot: u32) -> bool {
        self.member(slot).is_some_and(|record| !self.has_turn(record))
    }

    /// Puts an idle record at the end of its group in `queue`, for the writer or the mover of its message.
    pub fn join(self, actor: u16, idle: Record, queue: u16) {
        let (records, joining) = (self.arena.records(), Record { phase: Phase::Joining, actor, ..idle.reborn() });
        if idle.phase != Phase::Idle || !records.swap(idle, joining) {
            return;
        }
        let (own, number) = (joining.of, joining.of.number);
        let key = self.move_to(own, queue);
        records.store(number, at::WAIT, Wait::Unplaced.encode());
        records.store(number, at::ENTRY, 0);
        records.store(number, at::NEXT, Next::Open.encode(own));
        while !self.try_join(own, key) {}
        records.set(joining.in_phase(Phase::Member));
    }

    /// Gives a record that the caller owns the key of its group in `queue`.
    fn move_to(self, record: Ref, queue: u16) -> Key {
        let records = self.arena.records();
        let key = Key::group(records.key(record).digest, queue);
        records.store(record.number, at::OWNER, key.encode(birth_in(records.owner(record)))[2]);
        key
    }

    fn try_join(self, own: Ref, key: Key) -> bool {
        let (records, index) = (self.arena.records(), self.arena.index());
        // The stamp is drawn after that of whatever it comes behind.
        let declare = |wait: Wait| {
            records.store(own.number, at::STAMP, self.draw_stamp());
            records.store(own.number, at::WAIT, wait.encode());
        };
        let Some(found) = index.find(key) else {
            declare(Wait::First);
            return index.enter(key, own).is_ok();
        };
        let last = found.entry.record();
        match self.next(last) {
            Some(Next::Open) => {
                records.store(own.number, at::ENTRY, found.position as u64);
                declare(Wait::For(last));
                if self.set_next(last, Next::Record(own.number)) {
                    index.advance(found, own);
                    return true;
                }
            }
            Some(Next::Record(next)) => records.get(next).into_iter().for_each(|next| index.advance(found, next.of)),
            // With none, the record has gone on to another life, and the entry has changed before that.
            Some(Next::Closed) | None => _ = index.clear(found),
        }
        false
    }

    /// Whether the join of a dead actor has taken effect. If not, it has left nothing in the index.
    fn has_joined(self, own: Ref) -> bool {
        self.next(own).is_some()
            && match self.wait(own) {
                Wait::Unplaced => false,
                Wait::Given => true,
                Wait::First => self.arena.index().has_won(own) || self.next(own) != Some(Next::Open),
                Wait::For(last) => {
                    let follows = |_| self.next(last) == Some(Next::Record(own.number));
                    self.arena.records().get(last.number).is_some_and(follows) || self.wait(own) == Wait::Given
                }
            }
    }

    /// Gives the turn of `record` to the next, whose number it returns, or else ends the group.
    fn hand_on(self, record: Ref) -> Option<u32> {
        let (records, index) = (self.arena.records(), self.arena.index());
        if self.next(record)? == Next::Open {
            self.set_next(record, Next::Closed);
        }
        let (next, entry) = (self.next(record)?, index.naming(record));
        let Next::Record(next) = next else {
            entry.into_iter().for_each(|entry| _ = index.clear(entry));
            return None;
        };
        let follower = records.get(next)?.of;
        entry.into_iter().for_each(|entry| index.advance(entry, follower));
        records.replace(next, at::WAIT, Wait::For(record).encode(), Wait::Given.encode());
        self.arena.mem.barrier(Barrier::Turn);
        Some(next)
    }

    /// If this record has the turn, passes that on through those that are over, and frees them.
    pub fn advance(self, number: Option<u32>) -> Called {
        let (records, mut number) = (self.arena.records(), number);
        while let Some(record) = number.and_then(|number| records.get(number)).filter(|&record| self.has_turn(record)) {
            if record.phase != Phase::Over {
                return Called((record.phase == Phase::Member).then_some(record.slot));
            }
            number = self.hand_on(record.of);
            records.swap(record, record.in_phase(Phase::Free));
        }
        Called(None)
    }

    /// Begins to take a member that has the turn out of its group, for the mover of its message. It can be repeated.
    pub fn begin_leaving(self, actor: u16, record: Record) -> Option<Record> {
        let leaving = Record { phase: Phase::Leaving, actor, ..record };
        (record == leaving || (self.has_turn(record) && self.arena.records().swap(record, leaving))).then_some(leaving)
    }

    /// Ends that, and leaves the record to its message.
    pub fn depart(self, leaving: Record) -> Called {
        let next = self.hand_on(leaving.of);
        self.arena.records().set(leaving.in_phase(Phase::Idle));
        self.advance(next)
    }

    /// Ends it for a message that has another record now, or has ended.
    pub fn abandon(self, leaving: Record) -> Called {
        self.arena.records().set(leaving.in_phase(Phase::Over));
        self.advance(Some(leaving.of.number))
    }

    /// Lets go of a record whose message has ended, or was never published. One that is joining or leaving is its mover's to see to.
    pub fn release(self, record: Record) -> Called {
        let phase = match record.phase {
            Phase::Member => Phase::Over,
            Phase::Filling | Phase::Idle => Phase::Free,
            _ => return Called(None),
        };
        let is_changed = self.arena.records().swap(record, record.in_phase(phase));
        self.arena.mem.barrier_after_cas(Barrier::Turn);
        self.advance(Some(record.of.number).filter(|_| is_changed && phase == Phase::Over))
    }

    /// Finishes or undoes a join of the dead `actor`.
    pub fn recover_join(self, actor: u16, record: Record) {
        if record.phase == Phase::Joining && record.actor == actor {
            let phase = if self.has_joined(record.of) { Phase::Member } else { Phase::Idle };
            self.arena.records().set(record.in_phase(phase));
        }
    }

    /// Once its moves are done, lets go of a record that it had no more use for, and passes on a turn that it may have left there.
    pub fn recover_turn(self, actor: u16, record: Record) -> Called {
        match record.phase {
            Phase::Leaving if record.actor == actor => self.abandon(record),
            Phase::Reserved if record.actor == actor => {
                self.arena.records().set(record.in_phase(Phase::Free));
                Called(None)
            }
            Phase::Member | Phase::Over => self.advance(Some(record.of.number)),
            _ => Called(None),
        }
    }

    /// Checks that nothing follows a record that is joining, but one that waits for it.
    pub fn audit_join(self, Record { of: own, .. }: Record) -> Soundness {
        let follows = |next: Record| self.wait(next.of) == Wait::For(own);
        let is_sound = match self.next(own) {
            Some(Next::Record(next)) => self.arena.records().get(next).is_some_and(follows),
            next => next != Some(Next::Closed),
        };
        require(is_sound, "the turn of its group cannot go on from it")
    }

    /// Checks that the turn will come to a record which is in a chain, and go on from it.
    pub fn audit(self, record: Record) -> Soundness {
        let (records, own) = (self.arena.records(), record.of);
        let key = records.key(own);
        let is_in_chain = |other: &Record| other.phase.is_chained() && records.key(other.of) == key;
        let is_reached = match self.wait(own) {
            Wait::For(last) => records.living(last).filter(is_in_chain).is_some_and(|before| {
                self.next(last) == Some(Next::Record(own.number)) && self.stamp(before) < self.stamp(record)
            }),
            wait => wait.has_turn(),
        };
        require(is_reached, "the turn of its group cannot come to it")?;
        let is_handing_on = record.phase == Phase::Over && self.has_turn(record);
        let goes_on = match self.next(own) {
            None => false,
            Some(_) if is_handing_on => true,
            Some(Next::Open) => self.arena.index().find(key).is_some(),
            Some(Next::Closed) => false,
            Some(Next::Record(next)) => records.get(next).is_some_and(|next| {
                self.wait(next.of) == Wait::For(own)
                    && records.load(next.of.number, at::ENTRY) == records.load(own.number, at::ENTRY)
            }),
        };
        require(goes_on, "the turn of its group cannot go on from it")
    }

    /// For a rebuild: gives a record a place in its group in `queue`, with a new `stamp` if one is given.
    pub fn restore(self, record: Record, queue: u16, stamp: Option<u64>) {
        let records = self.arena.records();
        stamp.into_iter().for_each(|stamp| records.store(record.of.number, at::STAMP, stamp));
        self.move_to(record.of, queue);
        records.set(record.in_phase(Phase::Member));
    }

    /// For a rebuild: makes a chain of such records, which are those of one group in order.
    pub fn restore_chain(self, chain: &[Ref]) {
        let records = self.arena.records();
        let Some(&last) = chain.last() else { return };
        _ = self.arena.index().enter(records.key(last), last);
        let entry = records.load(last.number, at::ENTRY);
        for (place, &record) in chain.iter().enumerate() {
            let next = chain.get(place + 1).map_or(Next::Open, |next| Next::Record(next.number));
            let wait = place.checked_sub(1).map_or(Wait::First, |before| Wait::For(chain[before]));
            records.store(record.number, at::ENTRY, entry);
            records.store(record.number, at::NEXT, next.encode(record));
            records.store(record.number, at::WAIT, wait.encode());
        }
    }

    /// For a rebuild: later stamps are above `last`.
    pub fn reset(self, last: u64) {
        put(&self.arena.mem, header::GROUP_STAMP, last);
    }
}
