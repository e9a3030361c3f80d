//! The [records](crate::format::key) of the table of keys, and the ties that lead to them from the slots.
//!
//! A record is claimed for a slot that is being written. Its tie comes first, so whoever gives that slot up finds it.
//! One that is reserved for a forward names its actor instead.
//! Every change of a record's key follows a change of its life, so a reader checks that afterwards.
//!
//! A search leaves out the *spare* records at the end of the table, unless they have been lent to its actor.

use std::ops::Deref;

use super::actor::Actor;
use super::put;
use crate::engine::Machine;
use crate::engine::machine::{Pair, Words};
use crate::format::header;
use crate::format::inside::Inside;
use crate::format::key::{Key, Phase, Record, Ref, Tie, at};

/// The records that an actor looks through before it asks for more. Rivals so keep off each other's lines.
const HANDFUL: u32 = 64;
/// The smallest table that has spare records.
pub const LEAST_WITH_SPARES: u32 = 1 << 14;
/// One in so many of its records is spare.
const SPARE_SHARE: u32 = 64;
/// How many records ahead lines are asked for. Messages that follow one another mostly have records that do.
pub(super) const AHEAD: u32 = 12;

/// How many records of a table of so many `keys` are not spare.
pub const fn ordinary(keys: u32) -> u32 {
    if keys < LEAST_WITH_SPARES { keys } else { keys - keys / SPARE_SHARE }
}

/// A size of table in which at least `count` are not.
pub const fn table_for(count: u32) -> u32 {
    if count <= ordinary(LEAST_WITH_SPARES) { count } else { count + count / (SPARE_SHARE - 1) }
}

/// A record's state as it was read, and its address, which has been checked once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordAt {
    state: Record,
    word: u64,
    at: Inside,
}

impl Deref for RecordAt {
    type Target = Record;

    #[inline(always)]
    fn deref(&self) -> &Record {
        &self.state
    }
}

impl RecordAt {
    #[inline(always)]
    const fn new(number: u32, word: u64, at: Inside) -> Self {
        Self { state: Record::decode(number, word), word, at }
    }

    /// The same in another phase, with no actor.
    #[must_use]
    #[inline(always)]
    pub const fn in_phase(self, phase: Phase) -> Self {
        self.in_hand(phase, 0)
    }

    /// The same in a phase that names its `actor`.
    #[must_use]
    #[inline(always)]
    pub const fn in_hand(self, phase: Phase, actor: u16) -> Self {
        Self { state: Record { phase, actor, ..self.state }, word: Record::with_phase(self.word, phase, actor), ..self }
    }

    /// The same in its next life, for the message in `slot`.
    #[must_use]
    #[inline(always)]
    pub const fn reborn(self, slot: u32) -> Self {
        let state = Record { slot, ..self.state.reborn() };
        Self { state, word: state.encode(), ..self }
    }
}

view! {
    /// The records of de-duplication keys and of groups' messages.
    Records, records
}

impl<'a, M: Machine> Records<'a, M> {
    /// The numbers of all records.
    pub fn numbers(self) -> std::ops::Range<u32> {
        0..self.arena.now().keys()
    }

    #[inline(always)]
    fn words(self, record: RecordAt) -> impl Words + use<'a, M> {
        self.arena.mem.inside(record.at)
    }

    /// A word of a record.
    #[inline(always)]
    pub(super) fn load(self, record: RecordAt, offset: usize) -> u64 {
        self.words(record).load(offset, Pair::Key)
    }

    /// Sets a word of a record that the caller is filling, joining or rebuilding.
    #[inline(always)]
    pub(super) fn store(self, record: RecordAt, offset: usize, value: u64) {
        self.words(record).store(offset, value, Pair::Key);
    }

    /// Replaces a word of a record, if it is still `from`.
    #[inline(always)]
    pub(super) fn replace(self, record: RecordAt, offset: usize, from: u64, to: u64) -> bool {
        self.words(record).cas(offset, from, to, Pair::Key).is_ok()
    }

    /// The record with this number, if there is one.
    #[inline(always)]
    pub fn get(self, number: u32) -> Option<RecordAt> {
        let at = match self.arena.geo.quick_record(number) {
            Some(at) => at,
            None if self.exists(number) => self.locate(number),
            None => return None,
        };
        Some(self.read(number, at))
    }

    /// The same, if it is quickly found.
    #[inline(always)]
    pub(super) fn peek(self, number: u32) -> Option<RecordAt> {
        Some(self.read(number, self.arena.geo.quick_record(number)?))
    }

    #[cold]
    #[inline(never)]
    fn exists(self, number: u32) -> bool {
        number < self.arena.geo.known().keys() || self.numbers().contains(&number)
    }

    #[cold]
    #[inline(never)]
    fn locate(self, number: u32) -> Inside {
        self.arena.geo.inside(self.arena.geo.record(number))
    }

    #[inline(always)]
    fn read(self, number: u32, at: Inside) -> RecordAt {
        RecordAt::new(number, self.arena.mem.inside(at).load(at::STATE, Pair::Key), at)
    }

    /// A record as it is now, in whatever life.
    #[inline(always)]
    pub(super) fn again(self, record: RecordAt) -> RecordAt {
        self.read(record.of.number, record.at)
    }

    /// The record, if it is still in this life.
    #[inline]
    pub fn living(self, record: Ref) -> Option<RecordAt> {
        self.get(record.number).filter(|found| found.of == record)
    }

    /// Every record that is not free.
    pub fn all(self) -> impl Iterator<Item = RecordAt> + use<'a, M> {
        self.numbers().filter_map(move |number| self.get(number)).filter(|record| record.phase != Phase::Free)
    }

    /// Changes a record's state, if that is still `from`.
    #[inline(always)]
    pub fn swap(self, from: RecordAt, to: RecordAt) -> bool {
        self.replace(from, at::STATE, from.word, to.word)
    }

    /// Sets the state of a record that nobody else would change to any other.
    #[inline(always)]
    pub fn set(self, to: RecordAt) {
        self.store(to, at::STATE, to.word);
    }

    /// A record's key. It is that of one life only if the record is still [living](Self::living) afterwards.
    #[inline(always)]
    pub fn key(self, record: RecordAt) -> Key {
        Key::decode([self.load(record, at::DIGEST), self.load(record, at::DIGEST + 1), self.owner(record)])
    }

    /// Its owner word.
    #[inline(always)]
    pub fn owner(self, record: RecordAt) -> u64 {
        self.load(record, at::OWNER)
    }

    /// The record that `slot` is tied to, if that still names the slot. It may be an earlier message's.
    #[inline(always)]
    pub fn of(self, slot: u32, tie: Tie) -> Option<RecordAt> {
        let is_kind = |phase: Phase| match tie {
            Tie::Group => phase.is_group(),
            Tie::Dedup => phase.is_dedup(),
        };
        self.tied(slot, tie)
            .filter(|record| record.slot == slot && (is_kind(record.phase) || record.phase == Phase::Filling))
    }

    /// The record that was last tied to `slot`, whatever has become of it.
    #[inline(always)]
    pub(super) fn tied(self, slot: u32, tie: Tie) -> Option<RecordAt> {
        let word = match self.arena.geo.quick_tie(slot) {
            Some(at) => {
                self.arena.mem.inside(at).prefetch::<128>(0, false);
                self.arena.mem.inside(at).load(0, Pair::Key)
            }
            None => self.later_tie(slot),
        };
        self.get(tie.get(word)?)
    }

    /// The tie of a slot that came after the first keys, or zero if there is none.
    #[inline(never)]
    fn later_tie(self, slot: u32) -> u64 {
        let geo = &self.arena.geo;
        let at = geo.find_tie(slot).or_else(|| (!self.numbers().is_empty()).then(|| geo.find_tie(slot))?);
        at.map_or(0, |at| self.arena.mem.load(at, Pair::Key))
    }

    /// Ties a slot that the caller is writing, moving or rebuilding to a record.
    #[inline]
    pub fn tie(self, slot: u32, tie: Tie, number: u32) {
        let word = self.arena.mem.words(self.arena.geo.tie(slot));
        word.store(0, tie.set(word.load(0, Pair::Relaxed), number), Pair::Key);
        word.prefetch::<128>(0, true);
    }

    /// Claims a record for a slot that the actor is writing, or with no tie reserves one, and gives it `key`. It takes one that
    /// is free, or that `vacate` has no more use for. If there is none, this gives the size of the table that it has looked through.
    #[inline(always)]
    pub fn claim(
        self,
        actor: &mut Actor,
        (slot, birth): (u32, u64),
        (tie, key): (Option<Tie>, Key),
        vacate: impl Fn(RecordAt) -> bool,
    ) -> Result<RecordAt, u32> {
        if tie == Some(Tie::Group)
            && let Some(filling) = self.claim_again(slot, Phase::Filling, 0)
        {
            return Ok(self.fill(filling, key, birth));
        }
        self.search(actor, slot, tie, vacate).map(|filling| self.fill(filling, key, birth))
    }

    /// Claims the record that the slot's last message had for its group, which is most likely free. That needs no search, and no new tie.
    #[inline(always)]
    pub(super) fn claim_again(self, slot: u32, phase: Phase, actor: u16) -> Option<RecordAt> {
        let last = self.tied(slot, Tie::Group)?;
        let record = last.reborn(slot).in_hand(phase, actor);
        if last.phase != Phase::Free || !self.swap(last, record) {
            return None;
        }
        self.prefetch_later(record);
        Some(record)
    }

    #[inline(never)]
    fn search(
        self,
        actor: &mut Actor,
        slot: u32,
        tie: Option<Tie>,
        vacate: impl Fn(RecordAt) -> bool,
    ) -> Result<RecordAt, u32> {
        let (phase, by) = if tie.is_some() { (Phase::Filling, 0) } else { (Phase::Reserved, actor.number()) };
        let (mem, mut keys, mut next, mut asked) = (&self.arena.mem, None, None, 0);
        loop {
            while let Some(found) = actor.records.next().and_then(|number| self.get(number)) {
                if found.phase == Phase::Free || vacate(found) {
                    tie.into_iter().for_each(|tie| self.tie(slot, tie, found.of.number));
                    let record = found.reborn(slot).in_hand(phase, by);
                    if !self.swap(found, record) {
                        continue;
                    }
                    if let Some(next) = next.filter(|_| asked > 1) {
                        // This spares the next search the handfuls that were full.
                        mem.store(header::RECORD_CURSOR, next, Pair::Relaxed);
                    }
                    self.prefetch_later(record);
                    return Ok(record);
                }
            }
            let keys = *keys.get_or_insert_with(|| self.numbers().end);
            let count = ordinary(keys);
            let handfuls = count.div_ceil(HANDFUL);
            if asked == handfuls {
                return Err(keys);
            }
            // Others ask meanwhile, so after the first it goes on by itself.
            let handful =
                next.unwrap_or_else(|| mem.add(header::RECORD_CURSOR, 1, Pair::Relaxed)) % u64::from(handfuls);
            (next, asked) = (Some(handful + 1), asked + 1);
            actor.records = handful as u32 * HANDFUL..count.min((handful as u32 + 1) * HANDFUL);
        }
    }

    /// Has the actor's next claims go once through the spare records.
    pub fn lend_spares(self, actor: &mut Actor) {
        let keys = self.numbers().end;
        actor.records = ordinary(keys)..keys;
    }

    /// Ends that.
    pub fn recall_spares(self, actor: &mut Actor) {
        actor.records = 0..0;
    }

    #[inline(always)]
    pub(super) fn fill(self, record: RecordAt, key: Key, birth: u64) -> RecordAt {
        let [low, high, owner] = key.encode(birth);
        self.store(record, at::DIGEST, low);
        self.store(record, at::DIGEST + 1, high);
        self.store(record, at::OWNER, owner);
        self.store(record, at::ENTRY, 0);
        record
    }

    /// Asks for the record with this number, in order to write it.
    #[inline(always)]
    pub(super) fn prefetch(self, number: u32) {
        if let Some(at) = self.arena.geo.quick_record(number) {
            self.arena.mem.inside(at).prefetch::<0>(0, true);
        }
    }

    /// The same for one that lies some way after `record`.
    #[inline(always)]
    pub fn prefetch_later(self, record: RecordAt) {
        self.words(record).prefetch::<0>(AHEAD as usize * at::WORDS, true);
    }

    /// For a rebuild: no slot is tied to a record.
    pub fn reset(self) {
        let slots = (0..self.arena.now().slot_count()).filter(|_| !self.numbers().is_empty());
        slots.for_each(|slot| put(&self.arena.mem, self.arena.geo.tie(slot), 0));
    }
}
