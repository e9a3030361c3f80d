//! The index: a hash table that has at most one *decided* entry for each key.
//!
//! An actor puts its entry in any free word near the key's home, and then looks for rivals. It clears those that are not
//! decided, and yields to one that is. If its own is still there, a CAS decides it. So nobody waits, and no entry moves.
//!
//! A bucket counts the entries that have gone past it, so a search knows where to stop. A kill can only leave that count too
//! high. Each growth of the table adds an index. New entries go in the last, and searches read them all.
//!
//! There are mostly far fewer groups than records. So a group first tries its home in the first index, which is the smallest.
//! That bucket also counts the groups that have gone *elsewhere*, and without any a search for a group reads no other index.

use std::ops::{ControlFlow, Range};

use super::actor::Actor;
use super::records::RecordAt;
use super::{Soundness, put, require};
use crate::engine::Machine;
use crate::engine::machine::{Barrier, Pair, Words};
use crate::engine::rules::Rule;
use crate::format::inside::{Bucket, Inside};
use crate::format::key::{BUCKET_WORDS, Entry, Key, Ref, at};

/// What an entry adds to a bucket's first word when it goes past it.
const PAST: u64 = 1;
/// The same when it goes to a later index.
const ELSEWHERE: u64 = 1 << 32;

/// An entry, and where it was read.
#[derive(Clone, Copy, Debug)]
pub struct Found {
    /// Its word, counting through all the indexes.
    pub position: usize,
    /// What that was.
    pub entry: Entry,
    at: Inside,
}

/// What a key's home in the first index says of it.
#[derive(Clone, Copy, Debug)]
pub(super) enum Glance {
    /// It has no entry.
    Absent,
    /// This may be its entry.
    Likely(Found),
    /// Only a search can tell.
    Unclear,
}

/// One index.
#[derive(Clone, Copy, Debug)]
struct Table {
    /// Its first bucket, counting through all the indexes, and how many it has.
    first: usize,
    count: usize,
    address: usize,
}

impl Table {
    #[inline(always)]
    const fn new((buckets, address): (Range<usize>, usize)) -> Self {
        Self { first: buckets.start, count: buckets.end - buckets.start, address }
    }
}

view! {
    /// Finding records by their keys.
    Index, index
}

impl<'a, M: Machine> Index<'a, M> {
    /// The index that has the bucket with this number.
    #[inline]
    fn table(self, bucket: usize) -> Option<Table> {
        let geo = &self.arena.geo;
        geo.index_of(bucket)
            .or_else(|| (bucket < self.arena.now().buckets()).then(|| geo.index_of(bucket))?)
            .map(Table::new)
    }

    /// The bucket that is so many `steps` from the home of `key`.
    #[inline(always)]
    fn bucket(self, table: Table, key: Key, steps: usize) -> Bucket {
        let bucket = (self.hash(key) as usize).wrapping_add(steps) & (table.count - 1);
        self.arena.geo.bucket((table.first + bucket) * BUCKET_WORDS, table.address + bucket * BUCKET_WORDS)
    }

    #[inline(always)]
    fn hash(self, key: Key) -> u64 {
        key.hash(self.arena.store_id)
    }

    #[inline(always)]
    fn read(self, position: usize, at: Inside) -> Found {
        Found { position, at, entry: Entry(self.arena.mem.inside(at).load(0, Pair::Key)) }
    }

    #[inline(always)]
    fn replace(self, found: Found, to: Entry) -> bool {
        self.arena.mem.inside(found.at).cas(0, found.entry.0, to.0, Pair::Key).is_ok()
    }

    /// Adds to a bucket's counts.
    fn count(self, bucket: Bucket, amount: u64) {
        self.arena.mem.add(self.arena.geo.word_at(bucket.word(0)), amount, Pair::Key);
    }

    /// Asks for the lines that a new entry for a de-duplication `key` will most likely need.
    #[inline(always)]
    pub fn prefetch(self, key: Key) {
        if let Some(home) = self.home(key) {
            self.arena.mem.inside(home.word(0)).prefetch::<0>(0, true);
        }
        for table in self.arena.geo.indexes().skip(1).map(Table::new) {
            self.arena.mem.inside(self.bucket(table, key, 0).word(0)).prefetch::<0>(0, false);
        }
    }

    /// The same for a group that `actor` is about to join. It also [calls back](super::recall) the lines of earlier ones.
    #[inline(always)]
    pub fn prefetch_group(self, actor: &mut Actor, key: Key) {
        if let Some(home) = self.home(key) {
            self.arena.mem.inside(home.word(0)).prefetch::<0>(0, true);
            actor.recall.note(&self.arena.mem, home.word(0));
        }
    }

    /// Asks for the entry of a record's key, in order to change it.
    #[inline(always)]
    pub(super) fn prefetch_entry(self, record: RecordAt) {
        if let Some(at) = self.arena.geo.in_first_index(self.arena.records().load(record, at::ENTRY) as usize) {
            self.arena.mem.inside(at).prefetch::<0>(0, true);
        }
    }

    /// A key's home in the first index, if that is known.
    #[inline(always)]
    pub(super) fn home(self, key: Key) -> Option<Bucket> {
        self.arena.geo.first_home(self.hash(key))
    }

    /// Whether a search for `key` would end at that `home`.
    #[inline(always)]
    fn ends_at(self, home: Bucket, key: Key) -> bool {
        let is_only_index = || self.arena.geo.in_first_index(self.arena.now().buckets() * BUCKET_WORDS - 1).is_some();
        self.arena.mem.inside(home.word(0)).load(0, Pair::Key) == 0 && (key.is_group() || is_only_index())
    }

    /// The first step of a search, which passes over the entry `own`.
    #[inline(always)]
    pub(super) fn glance(self, home: Bucket, key: Key, own: Entry) -> Glance {
        let hash = self.hash(key);
        for offset in 1..BUCKET_WORDS {
            let found = self.read(home.position + offset, home.word(offset));
            if found.entry.may_be_for(hash) && found.entry != own {
                return Glance::Likely(found);
            }
        }
        if self.ends_at(home, key) { Glance::Absent } else { Glance::Unclear }
    }

    /// Shows `visit` the entries that may be for `key`, until it breaks.
    #[inline(always)]
    fn search<T>(self, key: Key, mut visit: impl FnMut(Found) -> ControlFlow<T>) -> Option<T> {
        let (hash, mut table, mut steps) = (self.hash(key), self.table(0)?, 0);
        let mut goes_on = !key.is_group();
        loop {
            let bucket = self.bucket(table, key, steps);
            for offset in 1..BUCKET_WORDS {
                let found = self.read(bucket.position + offset, bucket.word(offset));
                if found.entry.may_be_for(hash)
                    && found.entry.0 != 0
                    && let ControlFlow::Break(found) = visit(found)
                {
                    return Some(found);
                }
            }
            let counts = self.arena.mem.inside(bucket.word(0)).load(0, Pair::Key);
            goes_on |= steps == 0 && counts >= ELSEWHERE;
            steps += 1;
            if counts.is_multiple_of(ELSEWHERE) || steps == table.count {
                (table, steps) = (goes_on.then(|| self.table(table.first + table.count))??, 0);
            }
        }
    }

    /// The record that an entry names, if that is still in the same life, and whether it has `key`.
    #[inline(always)]
    pub(super) fn named(self, found: Found, key: Key) -> Option<(RecordAt, bool)> {
        let records = self.arena.records();
        let record = records.get(found.entry.record().number)?;
        let (has_key, record) = (records.key(record) == key, records.again(record));
        if record.of == found.entry.record() { Some((record, has_key)) } else { None }
    }

    /// The entry at a position and its record, if it is for `key`. It may have gone on to a group's next record since it was `found`.
    fn confirm(self, mut found: Found, key: Key) -> Option<(Found, RecordAt)> {
        loop {
            if let Some((record, has_key)) = self.named(found, key) {
                return has_key.then_some((found, record));
            }
            let again = self.read(found.position, found.at);
            found = Some(again).filter(|again| again.entry != found.entry && again.entry.0 != 0)?;
        }
    }

    /// The decided entry for `key`, and the record that it names.
    pub fn find(self, key: Key) -> Option<(Found, RecordAt)> {
        self.search(key, |found| {
            let found = self.confirm(found, key).filter(|found| found.0.entry.is_decided());
            found.map_or(ControlFlow::Continue(()), ControlFlow::Break)
        })
    }

    /// The entry that names `record`, decided or not.
    #[inline(always)]
    pub fn naming(self, record: RecordAt) -> Option<Found> {
        let position = self.arena.records().load(record, at::ENTRY) as usize;
        let at = match self.arena.geo.in_first_index(position) {
            _ if position.is_multiple_of(BUCKET_WORDS) => return None,
            Some(at) => at,
            None if self.has_position(position) => self.locate(position),
            None => return None,
        };
        let found = self.read(position, at);
        if found.entry.record() == record.of { Some(found) } else { None }
    }

    #[inline(never)]
    fn has_position(self, position: usize) -> bool {
        self.table(position / BUCKET_WORDS).is_some()
    }

    #[inline(never)]
    fn locate(self, position: usize) -> Inside {
        let table = self.table(position / BUCKET_WORDS).expect("the caller has checked it");
        self.arena.geo.inside(table.address + position - table.first * BUCKET_WORDS)
    }

    /// Whether `record` has a decided entry. If it has another, that is cleared. The caller owns the record.
    #[inline]
    pub fn has_won(self, record: RecordAt) -> bool {
        let Some(found) = self.naming(record) else { return false };
        if !found.entry.is_decided() {
            self.clear(found, self.arena.records().key(record));
        }
        found.entry.is_decided()
    }

    /// The first try at an [entry](Self::enter), which succeeds if nothing at the key's `home` is in the way. If not, it leaves none.
    #[inline(always)]
    pub(super) fn enter_at(self, home: Bucket, key: Key, record: RecordAt) -> bool {
        let Some(own) = self.place_in(home, key, record) else { return false };
        self.arena.mem.barrier_after_cas(Barrier::Index);
        let has_won =
            matches!(self.glance(home, key, own.entry), Glance::Absent) && self.replace(own, own.entry.decided());
        if !has_won {
            self.replace(own, Entry(0));
        }
        has_won
    }

    /// The same, where the caller has not looked at that home.
    #[inline(always)]
    pub(super) fn try_enter(self, key: Key, record: RecordAt) -> bool {
        let Some(home) = self.home(key) else { return false };
        self.ends_at(home, key) && self.enter_at(home, key, record)
    }

    /// Gives `record`, which the caller owns and which has no entry, the decided one for its `key`. If that is another's, it
    /// gives that.
    pub fn enter(self, key: Key, record: RecordAt) -> Result<(), Found> {
        loop {
            let own = self.place(key, record);
            self.arena.mem.barrier_after_cas(Barrier::Index);
            let contest = |mut found: Found| {
                while found.position != own.position
                    && let Some((rival, _)) = self.confirm(found, key)
                {
                    if rival.entry.is_decided() {
                        return ControlFlow::Break(rival);
                    } else if !self.arena.obeys(Rule::IndexChecksRivals) || self.clear(rival, key) {
                        break;
                    }
                    found = self.read(rival.position, rival.at);
                }
                ControlFlow::Continue(())
            };
            if let Some(winner) = self.search(key, contest) {
                self.clear(own, key);
                return Err(winner);
            } else if self.replace(own, own.entry.decided()) {
                return Ok(());
            }
        }
    }

    /// Gives `record` an entry: a group's at its first home, or else in the last index, which has more words than there are records.
    fn place(self, key: Key, record: RecordAt) -> Found {
        if let Some(found) = self.home(key).filter(|_| key.is_group()).and_then(|home| self.place_in(home, key, record))
        {
            return found;
        }
        loop {
            let last = self.table(self.arena.now().buckets() - 1).expect("a store with a record has an index");
            self.count_elsewhere(last, key, ELSEWHERE);
            for bucket in (0..last.count).map(|steps| self.bucket(last, key, steps)) {
                if let Some(found) = self.place_in(bucket, key, record) {
                    return found;
                }
                self.count(bucket, PAST);
            }
        }
    }

    #[inline(always)]
    fn place_in(self, bucket: Bucket, key: Key, record: RecordAt) -> Option<Found> {
        let entry = Entry::new(record.of, self.hash(key));
        for offset in 1..BUCKET_WORDS {
            let free = Found { position: bucket.position + offset, at: bucket.word(offset), entry: Entry(0) };
            if self.arena.mem.inside(free.at).load(0, Pair::Relaxed) == 0 {
                self.arena.records().store(record, at::ENTRY, free.position as u64);
                if self.replace(free, entry) {
                    return Some(Found { entry, ..free });
                }
            }
        }
        None
    }

    /// Adds `amount` to a group's first home, if `table` is a later index.
    fn count_elsewhere(self, table: Table, key: Key, amount: u64) {
        let is_counted = key.is_group() && table.first != 0 && self.arena.obeys(Rule::CountElsewhere);
        self.home(key).filter(|_| is_counted).into_iter().for_each(|home| self.count(home, amount));
    }

    /// Makes a decided entry name the next record of its group, unless it has changed.
    #[inline(always)]
    pub fn advance(self, found: Found, next: Ref) {
        self.replace(found, found.entry.naming(next));
    }

    /// Clears the entry that names `record`, if there is one.
    #[inline(always)]
    pub fn remove(self, record: RecordAt) {
        if let Some(found) = self.naming(record) {
            // The record keeps its key for as long as the entry lasts.
            self.clear(found, self.arena.records().key(record));
        }
    }

    /// Clears an entry for `key`, unless it has changed, and says whether it did.
    #[inline(always)]
    pub(super) fn clear(self, found: Found, key: Key) -> bool {
        let (is_cleared, bucket) = (self.replace(found, Entry(0)), found.position / BUCKET_WORDS);
        if is_cleared && self.home(key).is_none_or(|home| home.position / BUCKET_WORDS != bucket) {
            self.uncount(bucket, key);
        }
        is_cleared
    }

    /// Takes an entry for `key` that was in the bucket with this `number` out of the counts that led there.
    #[inline(never)]
    fn uncount(self, number: usize, key: Key) {
        let Some(table) = self.table(number) else { return };
        let path = (0..table.count).map(|steps| self.bucket(table, key, steps));
        for passed in path.take_while(|passed| passed.position / BUCKET_WORDS != number) {
            self.count(passed, PAST.wrapping_neg());
        }
        self.count_elsewhere(table, key, ELSEWHERE.wrapping_neg());
    }

    fn words(self) -> impl Iterator<Item = (usize, usize)> + use<'a, M> {
        self.arena.now();
        self.arena
            .geo
            .indexes()
            .flat_map(|(buckets, address)| (buckets.start * BUCKET_WORDS..buckets.end * BUCKET_WORDS).zip(address..))
    }

    /// Checks that each entry is its record's, so that there are no more of them than records.
    pub fn audit(self) -> Soundness {
        let is_sound = |(position, address): (usize, usize)| {
            let found = self.read(position, self.arena.geo.inside(address));
            let is_named = |record: RecordAt| self.naming(record).is_some_and(|its| its.position == position);
            position.is_multiple_of(BUCKET_WORDS)
                || found.entry.0 == 0
                || self
                    .arena
                    .records()
                    .living(found.entry.record())
                    .is_some_and(|record| record.phase.has_entry() && is_named(record))
                || self.read(position, self.arena.geo.inside(address)).entry != found.entry
        };
        require(self.words().all(is_sound), "its index of keys names a record that has no such entry")
    }

    /// For a rebuild: there are no entries.
    pub fn reset(self) {
        self.words().for_each(|(_, address)| put(&self.arena.mem, address, 0));
    }
}
