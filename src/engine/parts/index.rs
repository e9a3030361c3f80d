//! The index: a hash table that has at most one *decided* entry for each key.
//!
//! An actor puts its entry in any free word near the key's home, and then looks for rivals. It clears those that are not
//! decided, and yields to one that is. If its own is still there, a CAS decides it. So nobody waits, and no entry moves.
//!
//! A bucket counts the entries that have gone past it, so a search knows where to stop. A kill can only leave that count too
//! high. Each growth of the table adds an index. New entries go in the last, and searches read them all.

use std::ops::{ControlFlow, Range};

use super::{Soundness, put, require};
use crate::engine::Machine;
use crate::engine::machine::{Barrier, Pair, Words};
use crate::engine::rules::Rule;
use crate::format::key::{BUCKET_WORDS, Entry, Key, Ref, at};

/// An entry, and where it was read.
#[derive(Clone, Copy, Debug)]
pub struct Found {
    /// Its word, counting through all the indexes.
    pub position: usize,
    /// What that was.
    pub entry: Entry,
    address: usize,
}

/// One index.
#[derive(Clone, Debug)]
struct Table {
    buckets: Range<usize>,
    address: usize,
}

impl Table {
    /// The buckets in which the entry for `hash` is looked for, in order, each with its first position and its address.
    #[inline(always)]
    fn path(&self, hash: u64) -> impl Iterator<Item = (usize, usize)> + use<> {
        let (first, count, address) = (self.buckets.start, self.buckets.len(), self.address);
        let buckets = (0..count).map(move |step| (hash as usize).wrapping_add(step) & (count - 1));
        buckets.map(move |bucket| ((first + bucket) * BUCKET_WORDS, address + bucket * BUCKET_WORDS))
    }
}

view! {
    /// Finding records by their keys.
    Index, index
}

impl<'a, M: Machine> Index<'a, M> {
    #[inline(always)]
    fn tables(self) -> impl Iterator<Item = Table> + use<'a, M> {
        self.arena.now();
        self.arena.geo.indexes().map(|(buckets, address)| Table { buckets, address })
    }

    fn table_of(self, position: usize) -> Option<Table> {
        self.tables().find(|table| table.buckets.contains(&(position / BUCKET_WORDS)))
    }

    fn read(self, position: usize, address: usize) -> Found {
        Found { position, address, entry: Entry(self.arena.mem.load(address, Pair::Key)) }
    }

    /// Asks for the lines that a search for `key` will read.
    pub fn prefetch(self, key: Key) {
        let hash = key.hash(self.arena.store_id);
        for (_, address) in self.tables().filter_map(|table| table.path(hash).next()) {
            self.arena.mem.prefetch::<0>(address, false);
        }
    }

    /// Shows `visit` the entries that may be for the key with this hash, until it breaks.
    #[inline(always)]
    fn search<T>(self, hash: u64, mut visit: impl FnMut(Found) -> ControlFlow<T>) -> Option<T> {
        for table in self.tables() {
            for (first, address) in table.path(hash) {
                let words = self.arena.mem.words(address);
                for offset in 1..BUCKET_WORDS {
                    let entry = Entry(words.load(offset, Pair::Key));
                    if entry.may_be_for(hash)
                        && let ControlFlow::Break(found) =
                            visit(Found { position: first + offset, address: address + offset, entry })
                    {
                        return Some(found);
                    }
                }
                if words.load(0, Pair::Key) == 0 {
                    break;
                }
            }
        }
        None
    }

    /// The entry at a position, if it is for `key`. It may have gone on to a group's next record since it was `found`.
    fn confirm(self, mut found: Found, key: Key) -> Option<Found> {
        let records = self.arena.records();
        loop {
            let record = found.entry.record();
            let its = records.get(record.number).map(|_| records.key(record));
            if records.living(record).is_some() {
                return (its == Some(key)).then_some(found);
            }
            let again = self.read(found.position, found.address);
            found = Some(again).filter(|again| again.entry != found.entry && again.entry.0 != 0)?;
        }
    }

    /// The decided entry for `key`.
    pub fn find(self, key: Key) -> Option<Found> {
        self.search(key.hash(self.arena.store_id), |found| {
            let found = self.confirm(found, key).filter(|found| found.entry.is_decided());
            found.map_or(ControlFlow::Continue(()), ControlFlow::Break)
        })
    }

    /// The entry that names `record`, decided or not.
    #[inline]
    pub fn naming(self, record: Ref) -> Option<Found> {
        let position = self.arena.records().load(record.number, at::ENTRY) as usize;
        let table = self.table_of(position).filter(|_| !position.is_multiple_of(BUCKET_WORDS))?;
        let found = self.read(position, table.address + position - table.buckets.start * BUCKET_WORDS);
        (found.entry.record() == record).then_some(found)
    }

    /// Whether `record` has a decided entry. If it has another, that is cleared. The caller owns the record.
    pub fn has_won(self, record: Ref) -> bool {
        let found = self.naming(record);
        found.filter(|found| !found.entry.is_decided()).into_iter().for_each(|found| _ = self.clear(found));
        found.is_some_and(|found| found.entry.is_decided())
    }

    /// Gives `record`, which the caller owns and which has no entry, the decided one for its `key`. If that is another's, it
    /// gives that.
    pub fn enter(self, key: Key, record: Ref) -> Result<(), Found> {
        let (mem, hash) = (&self.arena.mem, key.hash(self.arena.store_id));
        loop {
            let own = self.place(Entry::new(record, hash), hash);
            mem.barrier_after_cas(Barrier::Index);
            let contest = |mut found: Found| {
                while found.position != own.position
                    && let Some(rival) = self.confirm(found, key)
                {
                    if rival.entry.is_decided() {
                        return ControlFlow::Break(rival);
                    } else if !self.arena.obeys(Rule::IndexChecksRivals) || self.clear(rival) {
                        break;
                    }
                    found = self.read(rival.position, rival.address);
                }
                ControlFlow::Continue(())
            };
            if let Some(winner) = self.search(hash, contest) {
                self.clear(own);
                return Err(winner);
            } else if mem.cas(own.address, own.entry.0, own.entry.decided().0, Pair::Key).is_ok() {
                return Ok(());
            }
        }
    }

    /// Puts `entry` in the last index, which has more words than there are records.
    fn place(self, entry: Entry, hash: u64) -> Found {
        let (mem, records) = (&self.arena.mem, self.arena.records());
        loop {
            for (first, address) in self.tables().last().into_iter().flat_map(|table| table.path(hash)) {
                let words = mem.words(address);
                for offset in (1..BUCKET_WORDS).filter(|&offset| words.load(offset, Pair::Relaxed) == 0) {
                    records.store(entry.record().number, at::ENTRY, (first + offset) as u64);
                    if words.cas(offset, 0, entry.0, Pair::Key).is_ok() {
                        return Found { position: first + offset, address: address + offset, entry };
                    }
                }
                mem.add(address, 1, Pair::Key);
            }
        }
    }

    /// Makes a decided entry name the next record of its group, unless it has changed.
    pub fn advance(self, found: Found, next: Ref) {
        _ = self.arena.mem.cas(found.address, found.entry.0, found.entry.naming(next).0, Pair::Key);
    }

    /// Clears an entry, unless it has changed, and says whether it did.
    pub fn clear(self, found: Found) -> bool {
        // Its record keeps the key for as long as the entry lasts.
        let (mem, hash) = (&self.arena.mem, self.arena.records().key(found.entry.record()).hash(self.arena.store_id));
        let is_cleared = mem.cas(found.address, found.entry.0, 0, Pair::Key).is_ok();
        if is_cleared && let Some(table) = self.table_of(found.position) {
            let passed = table.path(hash).take_while(|bucket| bucket.0 / BUCKET_WORDS != found.position / BUCKET_WORDS);
            passed.for_each(|(_, address)| _ = mem.add(address, u64::MAX, Pair::Key));
        }
        is_cleared
    }

    fn words(self) -> impl Iterator<Item = (usize, usize)> + use<'a, M> {
        self.tables().flat_map(|Table { buckets, address }| {
            (buckets.start * BUCKET_WORDS..buckets.end * BUCKET_WORDS).zip(address..)
        })
    }

    /// Checks that each entry is its record's, so that there are no more of them than records.
    pub fn audit(self) -> Soundness {
        let is_sound = |(position, address): (usize, usize)| {
            let found = self.read(position, address);
            let is_named = |record: Ref| self.naming(record).is_some_and(|its| its.position == position);
            position.is_multiple_of(BUCKET_WORDS)
                || found.entry.0 == 0
                || self
                    .arena
                    .records()
                    .living(found.entry.record())
                    .is_some_and(|record| record.phase.has_entry() && is_named(record.of))
                || self.read(position, address).entry != found.entry
        };
        require(self.words().all(is_sound), "its index of keys names a record that has no such entry")
    }

    /// For a rebuild: there are no entries.
    pub fn reset(self) {
        self.words().for_each(|(_, address)| put(&self.arena.mem, address, 0));
    }
}
