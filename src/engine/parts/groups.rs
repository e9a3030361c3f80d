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
//!
//! Two facts keep a turn that is handed on off the lines that producers use. A join that is complete has moved the entry on,
//! and a taker marks a record before it passes its message.

use super::index::{Found, Glance};
use super::records::{AHEAD, RecordAt};
use super::{Soundness, put, require};
use crate::engine::Machine;
use crate::engine::machine::{Barrier, Pair};
use crate::engine::rules::Rule;
use crate::format::header;
use crate::format::key::{Entry, Key, Next, Phase, Ref, Tie, Wait, at, birth_in};

/// The slot of a message that has just got its turn, if takers may have passed it.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Called(pub Option<u32>);

/// A record that may have just got the turn.
#[derive(Clone, Copy)]
struct Heir {
    record: RecordAt,
    /// Whether takers may have passed its message.
    is_passed: bool,
}

view! {
    /// The chains of ordered groups.
    Groups, groups
}

impl<M: Machine> Groups<'_, M> {
    #[inline(always)]
    fn next(self, record: RecordAt) -> Option<Next> {
        Next::decode(self.arena.records().load(record, at::NEXT), record.of)
    }

    #[inline(always)]
    fn set_next(self, record: RecordAt, next: Next) -> bool {
        self.arena.records().replace(record, at::NEXT, Next::Open.encode(record.of), next.encode(record.of))
    }

    #[inline(always)]
    fn wait(self, record: RecordAt) -> Wait {
        Wait::decode(self.arena.records().load(record, at::WAIT))
    }

    #[inline(always)]
    fn set_wait(self, record: RecordAt, from: Wait, to: Wait) -> bool {
        self.arena.records().replace(record, at::WAIT, from.encode(), to.encode())
    }

    /// Whether a record of a group has the turn.
    #[inline(always)]
    pub fn has_turn(self, record: RecordAt) -> bool {
        self.wait(record).has_turn()
    }

    /// Whether another has joined after it.
    pub fn is_followed(self, record: RecordAt) -> bool {
        matches!(self.next(record), Some(Next::Record(_)))
    }

    /// Whether a record that is over lies anywhere behind the message in `slot`. It stays until the turn has passed that message.
    pub fn holds_up_records(self, slot: u32) -> bool {
        let later = |&record: &RecordAt| match self.next(record)? {
            Next::Record(next) => self.arena.records().get(next),
            _ => None,
        };
        // Only so many can have a message, and the bound ends a walk along a chain that is changing.
        let most = self.arena.now().slot_count() as usize + 1;
        std::iter::successors(self.member(slot), later).take(most).any(|record| record.phase == Phase::Over)
    }

    /// A number that is higher for one which joined its group later.
    pub fn stamp(self, record: RecordAt) -> u64 {
        self.arena.records().load(record, at::STAMP)
    }

    /// The latest such number.
    pub fn last_stamp(self) -> u64 {
        self.arena.mem.load(header::GROUP_STAMP, Pair::Relaxed)
    }

    /// The next such number.
    #[inline(always)]
    pub fn draw_stamp(self) -> u64 {
        self.arena.mem.add(header::GROUP_STAMP, 1, Pair::Relaxed).wrapping_add(1)
    }

    /// The record of the message in `slot`, if that is in a group.
    #[inline(always)]
    pub fn member(self, slot: u32) -> Option<RecordAt> {
        let record = self.arena.records().tied(slot, Tie::Group)?;
        if record.phase == Phase::Member && record.slot == slot { Some(record) } else { None }
    }

    /// Whether the message in `slot` must wait for an earlier one of its group.
    #[inline(always)]
    pub fn must_wait(self, slot: u32) -> bool {
        self.member(slot).is_some_and(|record| !self.has_turn(record))
    }

    /// The same, for a taker that would then pass it. Whoever gives it the turn will know.
    pub fn may_pass(self, slot: u32) -> bool {
        self.member(slot).is_some_and(|record| {
            if let Wait::For(last) = self.wait(record)
                && self.arena.obeys(Rule::MarkPassed)
            {
                self.set_wait(record, Wait::For(last), Wait::Passed(last));
            }
            !self.has_turn(record)
        })
    }

    /// Whether the turn has yet to come to a member, and its giver will look for a message that has been passed.
    pub fn will_call(self, record: RecordAt) -> bool {
        matches!(self.wait(record), Wait::Passed(_))
    }

    /// Asks for the lines that the ends of the messages soon after this member's will change.
    #[inline(always)]
    pub fn prefetch_later(self, member: RecordAt) {
        let records = self.arena.records();
        records.prefetch_later(member);
        if let Some(later) = records.peek(member.of.number + AHEAD / 2) {
            match Next::named(records.load(later, at::NEXT)) {
                Some(next) => records.prefetch(next),
                None => self.arena.index().prefetch_entry(later),
            }
        }
    }

    /// Puts an idle record at the end of its group in `queue`, for the writer or the mover of its message.
    pub fn join(self, actor: u16, idle: RecordAt, queue: u16) {
        let (records, own) = (self.arena.records(), idle.reborn(idle.slot).in_hand(Phase::Joining, actor));
        if idle.phase == Phase::Idle && records.swap(idle, own) {
            records.store(own, at::ENTRY, 0);
            self.go_on_joining(own, self.move_to(own, queue));
        }
    }

    /// Claims a record for a slot that the actor is writing and joins with it, if the one that the slot last had is free.
    #[inline(always)]
    pub fn join_anew(self, actor: u16, (slot, birth): (u32, u64), key: Key) -> bool {
        let records = self.arena.records();
        let Some(own) = records.claim_again(slot, Phase::Joining, actor) else { return false };
        self.go_on_joining(records.fill(own, key, birth), key);
        true
    }

    #[inline(always)]
    fn go_on_joining(self, own: RecordAt, key: Key) {
        let records = self.arena.records();
        records.store(own, at::WAIT, Wait::Unplaced.encode());
        records.store(own, at::NEXT, Next::Open.encode(own.of));
        if !self.try_join_at_home(own, key) {
            self.join_anywhere(own.of.number);
        }
        records.set(own.in_phase(Phase::Member));
    }

    /// Gives a record that the caller owns the key of its group in `queue`.
    #[inline(always)]
    fn move_to(self, record: RecordAt, queue: u16) -> Key {
        let records = self.arena.records();
        let key = Key::group(records.key(record).digest, queue);
        records.store(record, at::OWNER, key.encode(birth_in(records.owner(record)))[2]);
        key
    }

    /// Says what a record is about to wait for. Its stamp is drawn after that of whatever it comes behind.
    #[inline(always)]
    fn declare(self, own: RecordAt, wait: Wait) {
        self.arena.records().store(own, at::STAMP, self.draw_stamp());
        self.arena.records().store(own, at::WAIT, wait.encode());
    }

    /// The first try, which goes by the group's home in the first index.
    #[inline(always)]
    fn try_join_at_home(self, own: RecordAt, key: Key) -> bool {
        let index = self.arena.index();
        let Some(home) = index.home(key) else { return false };
        match index.glance(home, key, Entry(0)) {
            Glance::Absent => {
                self.declare(own, Wait::First);
                index.enter_at(home, key, own)
            }
            Glance::Likely(found) if found.entry.is_decided() => match index.named(found, key) {
                Some((last, true)) => self.try_follow(own, found, last),
                _ => false,
            },
            _ => false,
        }
    }

    /// Any later try, for the caller's record with this number.
    #[inline(never)]
    fn join_anywhere(self, number: u32) {
        let (records, index) = (self.arena.records(), self.arena.index());
        let own = records.get(number).expect("the caller has that record");
        let key = records.key(own);
        loop {
            let Some((found, last)) = index.find(key) else {
                self.declare(own, Wait::First);
                if index.enter(key, own).is_ok() {
                    return;
                }
                continue;
            };
            match self.next(last) {
                Some(Next::Open) if self.try_follow(own, found, last) => return,
                Some(Next::Open) => {}
                Some(Next::Record(next)) => {
                    records.get(next).into_iter().for_each(|next| index.advance(found, next.of))
                }
                // With none, the record has gone on to another life, and the entry has changed before that.
                Some(Next::Closed) | None => _ = index.clear(found, key),
            }
        }
    }

    /// Puts a record behind the one that its group's entry names, if that is still the `last`.
    #[inline(always)]
    fn try_follow(self, own: RecordAt, entry: Found, last: RecordAt) -> bool {
        if self.arena.records().load(last, at::NEXT) != Next::Open.encode(last.of) {
            return false;
        }
        self.arena.records().store(own, at::ENTRY, entry.position as u64);
        self.declare(own, Wait::For(last.of));
        let follows = self.set_next(last, Next::Record(own.of.number));
        if follows {
            self.arena.index().advance(entry, own.of);
        }
        follows
    }

    /// Whether the join of a dead actor has taken effect. If not, it has left nothing in the index.
    fn has_joined(self, own: RecordAt) -> bool {
        self.next(own).is_some()
            && match self.wait(own) {
                Wait::Unplaced => false,
                Wait::Given => true,
                Wait::First => self.arena.index().has_won(own) || self.next(own) != Some(Next::Open),
                Wait::For(last) | Wait::Passed(last) => self.has_followed(own, last),
            }
    }

    /// Whether a record that has declared that it waits for `last` has got behind that.
    fn has_followed(self, own: RecordAt, last: Ref) -> bool {
        let follows = |last| self.next(last) == Some(Next::Record(own.of.number));
        self.arena.records().living(last).is_some_and(follows) || self.wait(own) == Wait::Given
    }

    /// Moves the entry on to `next`, if it still names the record before that.
    #[cold]
    #[inline(never)]
    fn move_entry(self, last: Ref, next: Ref) {
        let entry = self.arena.records().living(last).and_then(|last| self.arena.index().naming(last));
        entry.into_iter().for_each(|entry| self.arena.index().advance(entry, next));
    }

    /// Gives the turn of `record` to the next, or else ends the group.
    #[inline(always)]
    fn hand_on(self, record: RecordAt) -> Option<Heir> {
        let records = self.arena.records();
        if records.load(record, at::NEXT) == Next::Open.encode(record.of) {
            self.set_next(record, Next::Closed);
        }
        let next = records.load(record, at::NEXT);
        if next == Next::Closed.encode(record.of) {
            self.arena.index().remove(record);
            return None;
        }
        let next = Next::named(next).filter(|&number| next == Next::Record(number).encode(record.of))?;
        let next = records.get(next)?;
        if next.phase == Phase::Joining {
            self.move_entry(record.of, next.of);
        }
        let is_passed = !self.set_wait(next, Wait::For(record.of), Wait::Given);
        if is_passed {
            self.set_wait(next, Wait::Passed(record.of), Wait::Given);
            self.arena.mem.barrier(Barrier::Turn);
        } else {
            self.arena.mem.barrier_after_cas(Barrier::Turn);
        }
        Some(Heir { record: records.again(next), is_passed })
    }

    /// If this record has the turn, passes that on through those that are over, and frees them.
    #[inline(never)]
    fn advance(self, number: u32) -> Called {
        let (records, mut number) = (self.arena.records(), Some(number));
        while let Some(record) = number.and_then(|number| records.get(number)).filter(|&record| self.has_turn(record)) {
            if record.phase != Phase::Over {
                return Called((record.phase == Phase::Member).then_some(record.slot));
            }
            number = self.hand_on(record).map(|heir| heir.record.of.number);
            records.swap(record, record.in_phase(Phase::Free));
        }
        Called(None)
    }

    /// Begins to take a member that has the turn out of its group, for the mover of its message. It can be repeated.
    pub fn begin_leaving(self, actor: u16, record: RecordAt) -> Option<RecordAt> {
        let leaving = record.in_hand(Phase::Leaving, actor);
        (record == leaving || (self.has_turn(record) && self.arena.records().swap(record, leaving))).then_some(leaving)
    }

    /// Ends that, and leaves the record to its message.
    pub fn depart(self, leaving: RecordAt) -> Called {
        let heir = self.hand_on(leaving);
        self.arena.records().set(leaving.in_phase(Phase::Idle));
        heir.map_or(Called(None), |heir| self.advance(heir.record.of.number))
    }

    /// Ends it for a message that has another record now, or has ended.
    pub fn abandon(self, leaving: RecordAt) -> Called {
        self.arena.records().set(leaving.in_phase(Phase::Over));
        self.advance(leaving.of.number)
    }

    /// Lets go of a record whose message has ended, or was never published. One that is joining or leaving is its mover's to see to.
    pub fn release(self, record: RecordAt) -> Called {
        let phase = match record.phase {
            Phase::Member => Phase::Over,
            Phase::Filling | Phase::Idle => Phase::Free,
            _ => return Called(None),
        };
        let is_changed = self.arena.records().swap(record, record.in_phase(phase));
        self.arena.mem.barrier_after_cas(Barrier::Turn);
        if is_changed && phase == Phase::Over { self.advance(record.of.number) } else { Called(None) }
    }

    /// The same for the holder that has just finished the message in `slot`. That had the turn, and no mover, so its record need
    /// not be marked as over.
    #[inline(always)]
    pub fn release_finished(self, slot: u32) -> Called {
        let Some(record) = self.member(slot) else { return Called(None) };
        let heir = self.hand_on(record);
        self.arena.records().swap(record, record.in_phase(Phase::Free));
        match heir {
            Some(Heir { record, is_passed }) if is_passed || record.phase == Phase::Over => {
                self.advance(record.of.number)
            }
            _ => Called(None),
        }
    }

    /// Finishes or undoes a join of the dead `actor`.
    pub fn recover_join(self, actor: u16, record: RecordAt) {
        if record.phase == Phase::Joining && record.actor == actor {
            let has_joined = self.has_joined(record);
            if let Some(last) =
                self.wait(record).awaited().filter(|_| has_joined && self.arena.obeys(Rule::RecoverEntry))
            {
                self.move_entry(last, record.of);
            }
            self.arena.records().set(record.in_phase(if has_joined { Phase::Member } else { Phase::Idle }));
        }
    }

    /// Once its moves are done, lets go of a record that it had no more use for, and passes on a turn that it may have left there.
    pub fn recover_turn(self, actor: u16, record: RecordAt) -> Called {
        match record.phase {
            Phase::Leaving if record.actor == actor => self.abandon(record),
            Phase::Reserved if record.actor == actor => {
                self.arena.records().set(record.in_phase(Phase::Free));
                Called(None)
            }
            Phase::Member | Phase::Over => self.advance(record.of.number),
            _ => Called(None),
        }
    }

    /// Checks that nothing follows a record that is joining, but one that waits for it, and that undoing the join would leave no entry.
    pub fn audit_join(self, own: RecordAt) -> Soundness {
        let follows = |next: RecordAt| self.wait(next).awaited() == Some(own.of);
        let is_sound = match self.next(own) {
            Some(Next::Record(next)) => self.arena.records().get(next).is_some_and(follows),
            next => next != Some(Next::Closed),
        };
        require(is_sound, "the turn of its group cannot go on from it")?;
        let has_stray_entry = || {
            self.arena.index().naming(own).is_some_and(|Found { entry, .. }| {
                match self.next(own).map(|_| self.wait(own)) {
                    None | Some(Wait::Unplaced) => true,
                    Some(Wait::First) => false,
                    Some(Wait::Given) => !entry.is_decided(),
                    Some(Wait::For(last) | Wait::Passed(last)) => !(entry.is_decided() && self.has_followed(own, last)),
                }
            })
        };
        // A joiner that is at work may have given up an entry that was not decided, between the first look's loads.
        require(!(has_stray_entry() && has_stray_entry()), "the index has an entry for a join that it has not made")
    }

    /// Checks that the entry of its group has not stayed behind at a record.
    pub fn audit_entry(self, own: RecordAt) -> Soundness {
        let Some(Next::Record(next)) = self.next(own) else { return Ok(()) };
        let is_joining = self.arena.records().get(next).is_some_and(|next| next.phase == Phase::Joining);
        require(is_joining || self.arena.index().naming(own).is_none(), "the entry of its group has stayed behind")
    }

    /// Checks that the turn will come to a record which is in a chain, and go on from it. Its message may have `ended`.
    pub fn audit(self, own: RecordAt, ended: impl FnOnce() -> bool) -> Soundness {
        let records = self.arena.records();
        let key = records.key(own);
        let is_in_chain = |other: &RecordAt| other.phase.is_chained() && records.key(*other) == key;
        let is_reached = match self.wait(own) {
            Wait::For(last) | Wait::Passed(last) => records.living(last).filter(is_in_chain).is_some_and(|last| {
                self.next(last) == Some(Next::Record(own.of.number)) && self.stamp(last) < self.stamp(own)
            }),
            wait => wait.has_turn(),
        };
        require(is_reached, "the turn of its group cannot come to it")?;
        let is_handing_on = self.has_turn(own) && (own.phase == Phase::Over || ended());
        let goes_on = match self.next(own) {
            None => false,
            Some(_) if is_handing_on => true,
            Some(Next::Open) => self.arena.index().find(key).is_some(),
            Some(Next::Closed) => false,
            Some(Next::Record(next)) => records.get(next).is_some_and(|next| {
                self.wait(next).awaited() == Some(own.of)
                    && records.load(next, at::ENTRY) == records.load(own, at::ENTRY)
            }),
        };
        require(goes_on, "the turn of its group cannot go on from it")
    }

    /// For a rebuild: gives a record a place in its group in `queue`, with a new `stamp` if one is given.
    pub fn restore(self, record: RecordAt, queue: u16, stamp: Option<u64>) {
        let records = self.arena.records();
        stamp.into_iter().for_each(|stamp| records.store(record, at::STAMP, stamp));
        self.move_to(record, queue);
        records.set(record.in_phase(Phase::Member));
    }

    /// For a rebuild: makes a chain of such records, which are those of one group in order. Takers may have passed any.
    pub fn restore_chain(self, chain: &[RecordAt]) {
        let records = self.arena.records();
        let Some(&last) = chain.last() else { return };
        _ = self.arena.index().enter(records.key(last), last);
        let entry = records.load(last, at::ENTRY);
        for (place, &record) in chain.iter().enumerate() {
            let next = chain.get(place + 1).map_or(Next::Open, |next| Next::Record(next.of.number));
            let wait = place.checked_sub(1).map_or(Wait::First, |before| Wait::Passed(chain[before].of));
            records.store(record, at::ENTRY, entry);
            records.store(record, at::NEXT, next.encode(record.of));
            records.store(record, at::WAIT, wait.encode());
        }
    }

    /// For a rebuild: later stamps are above `last`.
    pub fn reset(self, last: u64) {
        put(&self.arena.mem, header::GROUP_STAMP, last);
    }
}
