//! Addresses that are known to lie inside a store, so that the hot path checks each slot once and not at every access.
//!
//! Only this file makes them. The mapping trusts them, so each is for the store whose geometry made it, and that has
//! learnt only of stages which are mapped.

use std::ops::Range;
use std::sync::OnceLock;

use super::geometry::Geometry;
use super::key::{BUCKET_WORDS, at};
use super::stage::{Stage, Table};

/// Where a word of the store lies in memory, in bytes. Without an [origin](Geometry::located), that is its place in the file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Inside(usize);

impl Inside {
    /// The address.
    #[inline(always)]
    pub const fn bytes(self) -> usize {
        self.0
    }
}

/// Where the front and the back of slot zero would lie in memory, going by the tables of one stage.
#[derive(Clone, Copy, Debug, Default)]
struct Bases {
    fronts: usize,
    backs: usize,
}

/// A slot that the store has.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    number: u32,
    bases: Bases,
    /// Whether the first stage is known to have it.
    is_early: bool,
}

impl Slot {
    /// Its number.
    #[inline(always)]
    pub const fn number(self) -> u32 {
        self.number
    }
}

/// Consecutive slots of one stage.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stretch {
    next: u32,
    end: u32,
    bases: Bases,
}

impl Stretch {
    /// The first, unless there is none.
    #[inline(always)]
    pub const fn first(&self) -> Option<Slot> {
        if self.next < self.end { Some(Slot { number: self.next, bases: self.bases, is_early: false }) } else { None }
    }

    /// Makes it start after `slot`, which is one of its own.
    #[inline(always)]
    pub const fn pass(&mut self, slot: Slot) {
        debug_assert!(self.next <= slot.number && slot.number < self.end);
        self.next = slot.number + 1;
    }

    /// Their numbers.
    #[inline(always)]
    pub const fn numbers(&self) -> Range<u32> {
        self.next..self.end
    }
}

/// A bucket of an index.
#[derive(Clone, Copy, Debug)]
pub struct Bucket {
    /// That of its first word, counting through all the indexes.
    pub position: usize,
    at: Inside,
}

impl Bucket {
    /// The address of one of its words.
    #[inline(always)]
    pub const fn word(self, offset: usize) -> Inside {
        Inside(self.at.0 + 8 * (offset % BUCKET_WORDS))
    }
}

/// The row of an actor that the store has room for.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    actor: u16,
    /// Where its part for the first stage's slots lies.
    early: usize,
}

/// Where a store and the tables of its first stage lie in memory.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Location {
    origin: usize,
    /// How many words are mapped.
    words: usize,
    bases: Bases,
    /// Bytes from one front to the next, and from one back.
    strides: (usize, usize),
    free_hints: usize,
}

/// The tables of the first stage that has keys: their first words, and how many ties and buckets they have.
#[derive(Clone, Copy, Debug)]
struct FirstKeys {
    ties: (usize, usize),
    buckets: (usize, usize),
}

/// Short cuts to the table of keys, which lies in later stages.
#[derive(Clone, Debug, Default)]
pub(super) struct KeyTables {
    first: OnceLock<FirstKeys>,
    /// For each power of two, the stage that has the record with that number: where its record zero would lie, and its end.
    records: [OnceLock<(usize, u32)>; 32],
}

impl KeyTables {
    /// Takes note of the next stage.
    pub(super) fn note(&self, stage: &Stage) {
        let Some(last) = stage.keys().checked_sub(1) else { return };
        let (ties, buckets) = ((stage.ties.zero, stage.counts.ties), (stage.buckets.zero, stage.counts.buckets));
        _ = self.first.set(FirstKeys { ties, buckets });
        for table in &self.records[..=(last | 1).ilog2() as usize] {
            _ = table.set((stage.records.zero, stage.keys()));
        }
    }
}

#[cold]
#[inline(never)]
fn outside() -> ! {
    panic!("an address is outside the store");
}

impl Geometry {
    /// This geometry, for a store whose first byte lies at `origin`, with so many `words` mapped.
    #[must_use]
    pub fn located(mut self, origin: usize, words: usize) -> Self {
        assert!(self.words_with(self.known(), self.known().areas) <= words, "all that it knows of is mapped");
        self.location.origin = origin;
        self.location = Location {
            origin,
            words,
            bases: self.bases(&self.first),
            strides: (8 * self.first.fronts.stride, 8 * self.first.backs.stride),
            free_hints: origin + 8 * self.free_hint(0),
        };
        self
    }

    #[inline(always)]
    fn bases(&self, stage: &Stage) -> Bases {
        let base = |table: Table| self.location.origin.wrapping_add(table.zero.wrapping_mul(8));
        Bases { fronts: base(stage.fronts), backs: base(stage.backs) }
    }

    /// Checks the address of a word.
    #[inline]
    pub fn inside(&self, at: usize) -> Inside {
        if at >= self.location.words {
            outside();
        }
        Inside(self.location.origin + 8 * at)
    }

    /// The inverse of [`Geometry::inside`].
    #[inline(always)]
    pub const fn word_at(&self, at: Inside) -> usize {
        (at.0 - self.location.origin) / 8
    }

    /// The slot with this number, if the store was made with it. That is the cheapest check.
    #[inline(always)]
    pub const fn early_slot(&self, number: u32) -> Option<Slot> {
        if number < self.first.slot_count() {
            Some(Slot { number, bases: self.location.bases, is_early: true })
        } else {
            None
        }
    }

    /// The slot with this number, if a known stage has it.
    #[inline(always)]
    pub fn try_slot(&self, number: u32) -> Option<Slot> {
        self.early_slot(number).or_else(|| {
            let stage = self.stage_of(number);
            (number < stage.slot_count()).then(|| Slot { number, bases: self.bases(stage), is_early: false })
        })
    }

    /// The same, for a number that the caller has checked.
    #[inline(always)]
    pub fn slot(&self, number: u32) -> Slot {
        self.try_slot(number).unwrap_or_else(|| outside())
    }

    /// Those of the slots with these numbers that the stage of the first has.
    #[inline]
    pub fn stretch(&self, numbers: Range<u32>) -> Stretch {
        let stage = self.stage_of(numbers.start);
        Stretch { next: numbers.start, end: numbers.end.min(stage.slot_count()), bases: self.bases(stage) }
    }

    /// The row of `actor`.
    pub fn row_of(&self, actor: u16) -> Row {
        if usize::from(actor / 2) >= self.known().counts.peers {
            outside();
        }
        Row { actor, early: self.inside(self.row(actor, 0)).0 }
    }

    /// The word of `row` that has the bit of `slot`.
    #[inline(always)]
    pub fn row_word(&self, row: &Row, slot: Slot) -> Inside {
        if slot.is_early {
            Inside(row.early + 8 * (slot.number as usize / 64))
        } else {
            self.inside(self.row(row.actor, slot.number))
        }
    }

    /// That word in the rows of so many `actors`, if the store was made with them and with that slot.
    #[inline(always)]
    pub fn early_rows(&self, slot: Slot, actors: usize) -> Option<impl Iterator<Item = Inside> + use<>> {
        let (rows, is_early) = (self.first.rows, slot.is_early && actors <= 2 * self.first.counts.peers);
        let first = self.trusted(rows.zero.wrapping_add(slot.number as usize / 64)).0;
        is_early.then(|| (0..actors).map(move |actor| Inside(first + 8 * rows.stride * actor)))
    }

    /// The address of a word that a known stage has.
    #[inline(always)]
    const fn trusted(&self, at: usize) -> Inside {
        Inside(self.location.origin.wrapping_add(at.wrapping_mul(8)))
    }

    /// The tie of `slot`, if it is quickly found.
    #[inline(always)]
    pub fn quick_tie(&self, slot: u32) -> Option<Inside> {
        let (first, count) = self.key_tables.first.get()?.ties;
        if (slot as usize) < count { Some(self.trusted(first + slot as usize)) } else { None }
    }

    /// The same for a record.
    #[inline(always)]
    pub fn quick_record(&self, number: u32) -> Option<Inside> {
        let &(zero, end) = self.key_tables.records[(number | 1).ilog2() as usize].get()?;
        if number < end { Some(self.trusted(zero.wrapping_add(number as usize * at::WORDS))) } else { None }
    }

    /// The word at `position` of the first index, if that is known and has it.
    #[inline(always)]
    pub fn in_first_index(&self, position: usize) -> Option<Inside> {
        let (first, count) = self.key_tables.first.get()?.buckets;
        if position / BUCKET_WORDS < count { Some(self.trusted(first + position)) } else { None }
    }

    /// The home of `hash` in the first index, if that is known.
    #[inline(always)]
    pub fn first_home(&self, hash: u64) -> Option<Bucket> {
        let (first, count) = self.key_tables.first.get()?.buckets;
        let position = (hash as usize & (count - 1)) * BUCKET_WORDS;
        Some(Bucket { position, at: self.trusted(first + position) })
    }

    /// The bucket at this `position`, whose address is checked.
    #[inline]
    pub fn bucket(&self, position: usize, at: usize) -> Bucket {
        self.inside(at + BUCKET_WORDS - 1);
        Bucket { position, at: self.inside(at) }
    }

    /// Where the first front of `stretch` lies in memory: so many words after an address. If it is empty, that may be anywhere.
    #[inline(always)]
    pub const fn near_front(&self, stretch: &Stretch) -> (usize, usize) {
        (stretch.bases.fronts, stretch.next as usize * self.first.fronts.stride)
    }

    /// The front of `slot`.
    #[inline(always)]
    pub const fn front_of(&self, slot: Slot) -> Inside {
        Inside(slot.bases.fronts.wrapping_add(slot.number as usize * self.location.strides.0))
    }

    /// The back of `slot`.
    #[inline(always)]
    pub const fn back_of(&self, slot: Slot) -> Inside {
        Inside(slot.bases.backs.wrapping_add(slot.number as usize * self.location.strides.1))
    }

    /// The free hint of the group of `slot`.
    #[inline(always)]
    pub fn free_hint_of(&self, slot: Slot) -> Inside {
        let group = self.group_of(slot.number);
        if slot.is_early {
            Inside(self.location.free_hints + 8 * group as usize)
        } else {
            self.inside(self.free_hint(group))
        }
    }
}
