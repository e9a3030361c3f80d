//! The [records](crate::format::key) of the table of keys, and the ties that lead to them from the slots.
//!
//! A record is claimed for a slot that is being written. Its tie comes first, so whoever gives that slot up finds it.
//! One that is reserved for a forward names its actor instead.
//! Every change of a record's key follows a change of its life, so a reader checks that afterwards.

use super::actor::Actor;
use super::put;
use crate::engine::Machine;
use crate::engine::machine::{Pair, Words};
use crate::format::header;
use crate::format::key::{Key, Phase, Record, Ref, Tie, at};

/// The records that an actor looks through before it asks for more. Rivals so keep off each other's lines.
const HANDFUL: u32 = 64;

/// How many slots ahead records are asked for.
const AHEAD: u32 = 4;

view! {
    /// The records of de-duplication keys and of groups' messages.
    Records, records
}

impl<'a, M: Machine> Records<'a, M> {
    /// The numbers of all records.
    pub fn numbers(self) -> std::ops::Range<u32> {
        0..self.arena.now().keys()
    }

    #[inline]
    fn words(self, number: u32) -> impl Words + use<'a, M> {
        self.arena.mem.words(self.arena.geo.record(number))
    }

    /// A word of a record that exists.
    #[inline]
    pub(super) fn load(self, number: u32, offset: usize) -> u64 {
        self.words(number).load(offset, Pair::Key)
    }

    /// Sets a word of a record that the caller is filling, joining or rebuilding.
    #[inline]
    pub(super) fn store(self, number: u32, offset: usize, value: u64) {
        self.words(number).store(offset, value, Pair::Key);
    }

    /// Replaces a word of a record, if it is still `from`.
    #[inline]
    pub(super) fn replace(self, number: u32, offset: usize, from: u64, to: u64) -> bool {
        self.words(number).cas(offset, from, to, Pair::Key).is_ok()
    }

    /// The state of the record with this number, if there is one.
    #[inline]
    pub fn get(self, number: u32) -> Option<Record> {
        let at = self
            .arena
            .geo
            .find_record(number)
            .or_else(|| self.numbers().contains(&number).then(|| self.arena.geo.record(number)))?;
        Some(Record::decode(number, self.arena.mem.load(at + at::STATE, Pair::Key)))
    }

    /// Its state, if it is still in this life.
    #[inline]
    pub fn living(self, record: Ref) -> Option<Record> {
        self.get(record.number).filter(|found| found.of == record)
    }

    /// Every record that is not free.
    pub fn all(self) -> impl Iterator<Item = Record> + use<'a, M> {
        self.numbers().filter_map(move |number| self.get(number)).filter(|record| record.phase != Phase::Free)
    }

    /// Changes a record's state, if that is still `from`.
    #[inline]
    pub fn swap(self, from: Record, to: Record) -> bool {
        self.replace(from.of.number, at::STATE, from.encode(), to.encode())
    }

    /// Sets the state of a record that nobody else would change to any other.
    #[inline]
    pub fn set(self, to: Record) {
        self.store(to.of.number, at::STATE, to.encode());
    }

    /// A record's key. It is that of one life only if the record is still [living](Self::living) afterwards.
    #[inline]
    pub fn key(self, record: Ref) -> Key {
        let words = self.words(record.number);
        Key::decode([0, 1, 2].map(|offset| words.load(at::DIGEST + offset, Pair::Key)))
    }

    /// Its owner word.
    pub fn owner(self, record: Ref) -> u64 {
        self.load(record.number, at::OWNER)
    }

    /// The record that `slot` is tied to, if that still names the slot. It may be an earlier message's.
    #[inline]
    pub fn of(self, slot: u32, tie: Tie) -> Option<Record> {
        let is_kind = |phase: Phase| match tie {
            Tie::Group => phase.is_group(),
            Tie::Dedup => phase.is_dedup(),
        };
        self.tied(slot, tie)
            .filter(|record| record.slot == slot && (is_kind(record.phase) || record.phase == Phase::Filling))
    }

    /// The record that was last tied to `slot`, whatever has become of it.
    #[inline(always)]
    fn tied(self, slot: u32, tie: Tie) -> Option<Record> {
        let geo = &self.arena.geo;
        let at = geo.find_tie(slot).or_else(|| (!self.numbers().is_empty()).then(|| geo.tie(slot)))?;
        self.get(tie.get(self.arena.mem.load(at, Pair::Key)))
    }

    /// Ties a slot that the caller is writing, moving or rebuilding to a record.
    pub fn tie(self, slot: u32, tie: Tie, number: u32) {
        let (mem, at) = (&self.arena.mem, self.arena.geo.tie(slot));
        mem.store(at, tie.set(mem.load(at, Pair::Relaxed), number), Pair::Key);
    }

    /// Claims a record for a slot that the actor is writing, or with no tie reserves one, and gives it `key`. It takes one that
    /// is free, or that `vacate` has no more use for. If there is none, this gives the number of records that it has looked through.
    pub fn claim(
        self,
        actor: &mut Actor,
        (slot, birth): (u32, u64),
        (tie, key): (Option<Tie>, Key),
        vacate: impl Fn(Record) -> bool,
    ) -> Result<Record, u32> {
        let (mem, phase) = (&self.arena.mem, if tie.is_some() { Phase::Filling } else { Phase::Reserved });
        let by = if tie.is_some() { 0 } else { actor.number() };
        let take = |found: Record| {
            let filling = Record { slot, phase, actor: by, ..found.reborn() };
            self.swap(found, filling).then(|| self.fill(filling.of, key, birth)).map(|()| filling)
        };
        // The slot's last message has most likely left its record for a group free. That needs no search, and no new tie.
        let last = tie.filter(|&tie| tie == Tie::Group).and_then(|tie| self.tied(slot, tie));
        if let Some(record) = last.filter(|last| last.phase == Phase::Free).and_then(take) {
            return Ok(record);
        }
        let (count, mut next) = (self.numbers().end, None);
        let (handfuls, mut asked) = (count.div_ceil(HANDFUL), 0);
        loop {
            while let Some(found) = actor.records.next().and_then(|number| self.get(number)) {
                if found.phase == Phase::Free || vacate(found) {
                    tie.into_iter().for_each(|tie| self.tie(slot, tie, found.of.number));
                    let Some(record) = take(found) else { continue };
                    if let Some(next) = next.filter(|_| asked > 1) {
                        // This spares the next search the handfuls that were full.
                        mem.store(header::RECORD_CURSOR, next, Pair::Relaxed);
                    }
                    self.words(record.of.number).prefetch::<256>(0, true);
                    return Ok(record);
                }
            }
            if asked == handfuls {
                return Err(count);
            }
            // Others ask meanwhile, so after the first it goes on by itself.
            let handful =
                next.unwrap_or_else(|| mem.add(header::RECORD_CURSOR, 1, Pair::Relaxed)) % u64::from(handfuls);
            (next, asked) = (Some(handful + 1), asked + 1);
            actor.records = handful as u32 * HANDFUL..count.min((handful as u32 + 1) * HANDFUL);
        }
    }

    fn fill(self, record: Ref, key: Key, birth: u64) {
        let words = self.words(record.number);
        for (offset, word) in key.encode(birth).into_iter().chain([0]).enumerate() {
            words.store(at::DIGEST + offset, word, Pair::Key);
        }
    }

    /// Asks for the record of the group of the message in a slot that comes soon after `slot`.
    #[inline]
    pub fn prefetch_later(self, slot: u32) {
        let (mem, geo) = (&self.arena.mem, &self.arena.geo);
        let number = geo.find_tie(slot + AHEAD).map(|at| Tie::Group.get(mem.load(at, Pair::Relaxed)));
        number.and_then(|number| geo.find_record(number)).into_iter().for_each(|at| mem.prefetch::<0>(at, true));
    }

    /// For a rebuild: no slot is tied to a record.
    pub fn reset(self) {
        let slots = (0..self.arena.now().slot_count()).filter(|_| !self.numbers().is_empty());
        slots.for_each(|slot| put(&self.arena.mem, self.arena.geo.tie(slot), 0));
    }
}

const _: () = assert!(at::ENTRY == at::DIGEST + 3, "a record is filled in one go");
