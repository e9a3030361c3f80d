//! A store's sizes between two growths, and the tables that it gained on reaching them.
//!
//! ```text
//! peers | free hints | due hints | parked bitmap | spill | fronts | backs | tails | rows | events | owners | heap | ties | records | index | topic
//! ```
//!
//! Each stage has all of these, for only the slots, blocks, peers, keys or topic that it adds. Nothing ever moves.

use std::sync::OnceLock;

use super::directory::peer;
use super::key::{BUCKET_WORDS, at};
use super::record::{FRONT_WORDS, back};
use super::sizes::Sizes;
use super::steps::Dimension;

/// Words in an event.
pub const EVENT_WORDS: usize = 40;
/// Slots that a word of the parked bitmap covers. Its other half is a counter.
pub const PARKED_PER_WORD: u32 = 32;
/// Words that different cores write stand this far apart: processors fetch lines in pairs.
pub(super) const APART: usize = 16;

/// The address that entry zero of a table would have, wrapping, and the words from one entry to the next.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Table {
    pub zero: usize,
    pub stride: usize,
}

impl Table {
    /// One whose entry `first` lies `at` a word.
    const fn new(at: usize, first: usize, stride: usize) -> Self {
        Self { zero: at.wrapping_sub(first * stride), stride }
    }

    #[inline(always)]
    pub const fn at(self, index: usize) -> usize {
        self.zero.wrapping_add(index * self.stride)
    }
}

/// How many of each thing a store has.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counts {
    pub slots: usize,
    pub groups: usize,
    pub parked_words: usize,
    pub row_words: usize,
    pub blocks: usize,
    pub peers: usize,
    /// The slots that have a tie: all, once there are keys.
    pub ties: usize,
    pub records: usize,
    /// The buckets of every stage so far. One that adds keys has an index of its own, with room for all.
    pub buckets: usize,
}

impl Counts {
    fn of(sizes: &Sizes, old: &Self) -> Self {
        let records = sizes.keys as usize;
        let slots = (sizes.capacity + sizes.spare_slots + sizes.urgent_slots) as usize;
        Self {
            slots,
            groups: slots.div_ceil(sizes.group as usize),
            parked_words: slots.div_ceil(PARKED_PER_WORD as usize),
            row_words: slots.div_ceil(64),
            blocks: (sizes.blocks + sizes.spare_blocks) as usize,
            peers: sizes.peers as usize,
            ties: if records == 0 { 0 } else { slots },
            records,
            buckets: old.buckets + if records > old.records { records.div_ceil(4).next_power_of_two() } else { 0 },
        }
    }
}

/// One stage. The first is the store as it was made.
#[derive(Clone, Debug)]
pub struct Stage {
    sizes: Sizes,
    pub(super) counts: Counts,
    number: usize,
    former_slots: u32,
    /// The queues' areas that lie before it.
    pub(super) areas: usize,
    /// Words in the file up to its end, but for those areas.
    pub(super) words: usize,
    pub(super) peers: Table,
    pub(super) free_hints: Table,
    pub(super) due_hints: Table,
    pub(super) parked: Table,
    /// The latest spill's first word, and how many it has.
    pub(super) spill: (usize, usize),
    pub(super) fronts: Table,
    pub(super) backs: Table,
    pub(super) tails: Table,
    /// By actor, and then a word for 64 slots.
    pub(super) rows: Table,
    pub(super) events: usize,
    pub(super) owners: Table,
    pub(super) heap: Table,
    pub(super) ties: Table,
    pub(super) records: Table,
    pub(super) buckets: Table,
    /// The first of its own buckets.
    pub(super) first_bucket: usize,
    /// The words of the topic's area that it adds, if it does.
    pub(super) topic: std::ops::Range<usize>,
    /// Behind a pointer, so that the compiler knows that the rest never changes.
    pub(super) next: Box<OnceLock<Stage>>,
}

impl Stage {
    /// The stage with checked `sizes` that starts at word `start`, after so many `areas` and the stage `before`.
    pub(super) fn new(sizes: Sizes, start: usize, areas: usize, before: Option<&Self>) -> Self {
        let old = before.map_or_else(Counts::default, |before| before.counts);
        let counts = Counts::of(&sizes, &old);
        let (slots, blocks, align) = (counts.slots - old.slots, counts.blocks - old.blocks, sizes.align as usize / 8);
        let mut end = start;
        let mut take = |words: usize, align: usize| {
            let at = end;
            end = (at + words).next_multiple_of(align);
            at
        };
        // The small tables share their pages.
        let mut table =
            |first: usize, end: usize, stride: usize| Table::new(take((end - first) * stride, 8), first, stride);
        let peers = table(old.peers, counts.peers, peer::WORDS);
        let (free_hints, due_hints) = (table(old.groups, counts.groups, 1), table(old.groups, counts.groups, 1));
        let parked = table(old.parked_words, counts.parked_words, 1);
        let spill_words = if before.is_some() && slots != 0 { (counts.slots / 8).next_power_of_two() } else { 0 };
        let spill = (take(spill_words, align), spill_words);

        // So do the three parts of the slots. Each starts on a line.
        let (front_words, tail_words) = (FRONT_WORDS + sizes.front_bytes() / 8, sizes.tail_bytes() / 8);
        let (fronts, backs) = (take(slots * front_words, 8), take(slots * back::WORDS, 8));
        let tails = Table::new(take(slots * tail_words, align), old.slots, tail_words);
        let (fronts, backs) = match front_words + back::WORDS {
            both if sizes.is_packed() => {
                (Table::new(fronts + back::WORDS, old.slots, both), Table::new(fronts, old.slots, both))
            }
            _ => (Table::new(fronts, old.slots, front_words), Table::new(backs, old.slots, back::WORDS)),
        };

        // New peers get whole rows, and new slots a further part of every row.
        let (first_actor, first_word) = if counts.peers > old.peers { (2 * old.peers, 0) } else { (0, old.row_words) };
        let row_words = (counts.row_words - first_word).next_multiple_of(APART.min(align));
        let rows = take((2 * counts.peers - first_actor) * row_words, align).wrapping_sub(first_word);
        let events = take(if before.is_none() { sizes.events as usize * EVENT_WORDS } else { 0 }, align);
        let (owners, block_words) = (Table::new(take(blocks, align), old.blocks, 1), sizes.block_size as usize / 8);
        let heap = Table::new(take(blocks * block_words, align), old.blocks, block_words);

        let mut table =
            |first: usize, end: usize, stride: usize| Table::new(take((end - first) * stride, align), first, stride);
        let (ties, records) = (table(old.ties, counts.ties, 1), table(old.records, counts.records, at::WORDS));
        let buckets = table(old.buckets, counts.buckets, BUCKET_WORDS);
        let topic_words = (sizes.topic_pages - before.map_or(0, |before| before.sizes.topic_pages)) as usize * align;
        let topic = take(topic_words, align);
        Self {
            sizes,
            counts,
            number: before.map_or(0, |before| before.number + 1),
            former_slots: before.filter(|_| slots == 0).map_or(old.slots as u32, |before| before.former_slots),
            areas,
            words: before.map_or(end, |before| before.words + end - start),
            peers,
            free_hints,
            due_hints,
            parked,
            spill: before.filter(|_| slots == 0).map_or(spill, |before| before.spill),
            fronts,
            backs,
            tails,
            rows: Table::new(rows, first_actor, row_words),
            events,
            owners,
            heap,
            ties,
            records,
            buckets,
            first_bucket: old.buckets,
            topic: topic..topic + topic_words,
            next: Box::default(),
        }
    }

    /// Its sizes with `dimension` raised to `size`, or why that cannot be.
    pub fn raised(&self, dimension: Dimension, size: u64) -> Result<Sizes, String> {
        let sizes = match dimension {
            Dimension::Capacity => Sizes { capacity: size, ..self.sizes },
            Dimension::Blocks => {
                Sizes { blocks: size, spare_blocks: self.sizes.spare_blocks.max(size / 8), ..self.sizes }
            }
            Dimension::Peers => Sizes { peers: size, ..self.sizes },
            Dimension::Keys => Sizes { keys: size, ..self.sizes },
            Dimension::Topics => Sizes { topic_pages: size, ..self.sizes },
        };
        sizes.validate()?;
        if size > self.size(dimension) { Ok(sizes) } else { Err("a store cannot shrink".into()) }
    }

    /// How many stages came before it, and so which step ends it.
    #[inline(always)]
    pub const fn number(&self) -> usize {
        self.number
    }

    /// One of the sizes that can grow.
    pub const fn size(&self, dimension: Dimension) -> u64 {
        match dimension {
            Dimension::Capacity => self.sizes.capacity,
            Dimension::Blocks => self.sizes.blocks,
            Dimension::Peers => self.sizes.peers,
            Dimension::Keys => self.sizes.keys,
            Dimension::Topics => self.sizes.topic_pages,
        }
    }

    /// All of its sizes.
    #[inline(always)]
    pub const fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    /// All slots, the reserves included.
    #[inline(always)]
    pub const fn slot_count(&self) -> u32 {
        self.counts.slots as u32
    }

    /// Slots that any push may use. They come first, so the reserves of one stage are general slots in the next.
    #[inline(always)]
    pub const fn capacity(&self) -> u32 {
        self.sizes.capacity as u32
    }

    /// The buckets of all the indexes so far.
    #[inline(always)]
    pub const fn buckets(&self) -> usize {
        self.counts.buckets
    }

    /// How many slots there were before they last grew, or zero.
    pub const fn former_slots(&self) -> u32 {
        self.former_slots
    }

    /// All heap blocks, the reserve included.
    pub const fn block_count(&self) -> u32 {
        self.counts.blocks as u32
    }

    /// Records in the table of keys.
    #[inline(always)]
    pub const fn keys(&self) -> u32 {
        self.counts.records as u32
    }

    /// Bytes of content that fit in the heap, without its reserve.
    pub const fn heap_bytes(&self) -> usize {
        (self.sizes.blocks * self.sizes.block_size) as usize
    }

    /// The queues' areas that lie before it in the file.
    pub const fn areas_before(&self) -> usize {
        self.areas
    }
}
