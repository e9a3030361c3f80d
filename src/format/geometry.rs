//! The address of everything in a store.
//!
//! ```text
//! header | directory | steps | the first stage | queues' areas and later stages, in the order in which they were added
//! an area = head and tail hints | name, settings and totals | peers' counters | parked log | ten rings
//! ```

use std::ops::Range;

use super::directory::{area, queue};
use super::header;
use super::inside::{KeyTables, Location};
use super::ring::RingCell;
use super::sizes::{MAX_INDEX, MAX_PEERS, Sizes};
use super::stage::{APART, EVENT_WORDS, PARKED_PER_WORD, Stage};
use super::steps::{STEPS, Step};
use super::topic::TopicArea;

/// How many slots ahead producers and consumers ask for cache lines.
pub const AHEAD: usize = 12;
/// The most peers that have counters of their own in an area, and the most pairs of lines that those are spread over.
const COUNTERS: (usize, usize) = (256, 32);

/// Checked sizes, and the addresses that follow from them.
///
/// It knows the stages that it has been [told of](Self::learn). An index from the file must be checked against the latest.
#[derive(Clone, Debug)]
pub struct Geometry {
    pub(super) first: Stage,
    ahead: (usize, usize),
    front_bytes: usize,
    tail_bytes: usize,
    inline_bytes: usize,
    home_mask: u32,
    ring_mask: u64,
    hint_mask: u64,
    span_mask: u64,
    group_shift: u32,
    ring_shift: u32,
    /// What one position adds to a cell's lap field.
    lap_step: u64,
    area_log: usize,
    area_rings: usize,
    area_words: usize,
    /// Behind a pointer, so that the compiler knows that the rest never changes.
    pub(super) key_tables: Box<KeyTables>,
    pub(super) location: Location,
}

impl Geometry {
    const AREA_DETAILS: usize = 20 * APART;
    const AREA_COUNTERS: usize = Self::AREA_DETAILS + area::WORDS;

    /// Lays out a new store, or says which size is out of range.
    pub fn new(sizes: Sizes) -> Result<Self, String> {
        sizes.validate()?;
        let align = sizes.align as usize / 8;
        let start = (header::WORDS + sizes.queues as usize * queue::WORDS + STEPS).next_multiple_of(align);
        let first = Stage::new(sizes, start, 0, None);
        let area_log = Self::AREA_COUNTERS + APART * (sizes.peers as usize).min(COUNTERS.1);
        let area_rings = (area_log + sizes.log as usize).next_multiple_of(align);
        let geometry = Self {
            ahead: (AHEAD * first.fronts.stride, AHEAD * first.backs.stride),
            first,
            front_bytes: sizes.front_bytes(),
            tail_bytes: sizes.tail_bytes(),
            inline_bytes: sizes.slot_size as usize - 64,
            home_mask: (1 << sizes.blocks.max(1).ilog2()) - 1,
            ring_mask: sizes.ring - 1,
            hint_mask: sizes.hint_every - 1,
            span_mask: sizes.group.min(sizes.ring) - 1,
            group_shift: sizes.group.trailing_zeros(),
            ring_shift: sizes.ring.trailing_zeros(),
            lap_step: RingCell::new(1, 0).0 / sizes.ring,
            area_log,
            area_rings,
            area_words: (area_rings + 10 * sizes.ring as usize).next_multiple_of(align),
            key_tables: Box::default(),
            location: Location::default(),
        };
        geometry.key_tables.note(&geometry.first);
        Ok(geometry.located(0, usize::MAX))
    }

    /// The layout of a new store like this one, [packed](Sizes::packed) or not.
    pub fn packed(&self, packed: bool) -> Self {
        Self::new(Sizes { packed, ..*self.sizes() }).expect("its sizes have been checked")
    }

    /// The sizes that the store was made with.
    #[inline(always)]
    pub const fn sizes(&self) -> &Sizes {
        self.first.sizes()
    }

    /// The first stage that `has` something, or else the last that is known.
    #[inline(always)]
    pub(super) fn stage(&self, has: impl Fn(&Stage) -> bool) -> &Stage {
        let mut stage = &self.first;
        while !has(stage)
            && let Some(next) = stage.next.get()
        {
            stage = next;
        }
        stage
    }

    /// The last stage that is known. The file may have later ones.
    #[inline(always)]
    pub fn known(&self) -> &Stage {
        self.stage(|_| false)
    }

    /// The stage that a sealed `step` would add after `stage`, or why there can be none.
    pub fn after(&self, stage: &Stage, step: Step) -> Result<Stage, String> {
        let (dimension, size) = step.growth().filter(|_| step.is_whole()).ok_or("a step of growth is damaged")?;
        if stage.number() + 1 >= STEPS {
            return Err(format!("a store can grow {} times", STEPS - 1));
        }
        let areas = step.areas().max(stage.areas);
        Ok(Stage::new(stage.raised(dimension, size)?, self.words_with(stage, areas), areas, Some(stage)))
    }

    /// Notes that `next` follows `stage`, which is one of its own.
    pub fn learn<'a>(&self, stage: &'a Stage, next: Stage) -> &'a Stage {
        stage.next.get_or_init(|| {
            self.key_tables.note(&next);
            next
        })
    }

    /// Bytes of content that fit in a slot.
    #[inline(always)]
    pub const fn inline_bytes(&self) -> usize {
        self.inline_bytes
    }

    /// Those of them that fit in its front.
    #[inline(always)]
    pub const fn front_bytes(&self) -> usize {
        self.front_bytes
    }

    /// The rest, which fit in its tail.
    #[inline(always)]
    pub const fn tail_bytes(&self) -> usize {
        self.tail_bytes
    }

    /// The block that a slot tries first for content that needs just one. The first stage has it, if that has a heap.
    #[inline(always)]
    pub const fn home_block(&self, slot: u32) -> u32 {
        slot & self.home_mask
    }

    /// Blocks that `bytes` need.
    #[inline]
    pub const fn blocks_for(&self, bytes: usize) -> usize {
        let size = self.sizes().block_size as usize;
        (bytes >> size.trailing_zeros()) + (bytes & (size - 1) != 0) as usize
    }

    /// Words in a file that is at `stage`, and has so many `areas`.
    pub const fn words_with(&self, stage: &Stage, areas: usize) -> usize {
        stage.words + areas * self.area_words
    }

    /// Words in a file that has not grown, with so many `areas`.
    pub const fn file_words(&self, areas: usize) -> usize {
        self.words_with(&self.first, areas)
    }

    /// The most words that the file may grow to: enough for every queue, and for the most slots, blocks, peers and keys, up to 2 TiB of those,
    /// and for the most topics.
    pub fn most_words(&self) -> usize {
        let sizes = self.sizes();
        let each = (sizes.slot_size + sizes.block_size + 64 + 2 * MAX_PEERS / 8 + 128) as usize / 8;
        let topics = (MAX_INDEX * sizes.align / 8) as usize;
        self.file_words(sizes.queues as usize) + (MAX_INDEX as usize * each).min(1 << 38) + topics
    }

    /// Words at the start of the file that hold every futex.
    pub const fn futex_words(&self) -> usize {
        self.first.peers.zero
    }

    /// Words from the start of the file to the end of the slots that it was made with.
    pub fn slots_end(&self) -> usize {
        self.row(0, 0)
    }

    /// A queue's directory entry.
    #[inline(always)]
    pub const fn queue(&self, queue: u16) -> usize {
        header::WORDS + queue as usize * queue::WORDS
    }

    /// The step that ends the stage with this `number`.
    #[inline(always)]
    pub const fn step(&self, number: usize) -> usize {
        self.queue(self.sizes().queues as u16) + number
    }

    /// A peer's entry.
    #[inline]
    pub fn peer(&self, peer: u16) -> usize {
        self.stage(|stage| usize::from(peer) < stage.counts.peers).peers.at(peer.into())
    }

    #[inline(always)]
    pub(super) fn stage_of(&self, slot: u32) -> &Stage {
        self.stage(|stage| slot < stage.slot_count())
    }

    /// A slot's front, which starts with its state word.
    #[inline(always)]
    pub fn front(&self, slot: u32) -> usize {
        self.stage_of(slot).fronts.at(slot as usize)
    }

    /// A slot's back.
    #[inline(always)]
    pub fn back(&self, slot: u32) -> usize {
        self.stage_of(slot).backs.at(slot as usize)
    }

    /// Words from a front, and from a back, to those of a slot that will soon be wanted.
    #[inline(always)]
    pub const fn ahead(&self) -> (usize, usize) {
        self.ahead
    }

    /// A slot's tail.
    #[inline(always)]
    pub fn tail(&self, slot: u32) -> usize {
        self.stage_of(slot).tails.at(slot as usize)
    }

    /// The group that a slot is in.
    #[inline(always)]
    pub const fn group_of(&self, slot: u32) -> u32 {
        slot >> self.group_shift
    }

    /// The groups that cover the first `slots` slots.
    pub const fn groups(&self, slots: u32) -> u32 {
        slots.div_ceil(self.sizes().group as u32)
    }

    /// The slots of a group that lie below `limit`.
    pub fn group_slots(&self, group: u32, limit: u32) -> Range<u32> {
        group << self.group_shift..((group + 1) << self.group_shift).min(limit)
    }

    /// A group's "may have a free slot" hint.
    #[inline(always)]
    pub fn free_hint(&self, group: u32) -> usize {
        self.stage(|stage| (group as usize) < stage.counts.groups).free_hints.at(group as usize)
    }

    /// A group's earliest-due hint.
    #[inline]
    pub fn due_hint(&self, group: u32) -> usize {
        self.stage(|stage| (group as usize) < stage.counts.groups).due_hints.at(group as usize)
    }

    /// The word of the parked bitmap that covers `slot`.
    #[inline]
    pub fn parked(&self, slot: u32) -> usize {
        let word = (slot / PARKED_PER_WORD) as usize;
        self.stage(|stage| word < stage.counts.parked_words).parked.at(word)
    }

    /// The words of the spill, which only a store that has gained slots has.
    pub fn spill(&self) -> Range<usize> {
        let (start, words) = self.known().spill;
        start..start + words
    }

    /// The word of an actor's row of the in-flight bitmap that covers `slot`.
    #[inline(always)]
    pub fn row(&self, actor: u16, slot: u32) -> usize {
        let (actor, word) = (usize::from(actor), slot as usize / 64);
        self.stage(|stage| actor / 2 < stage.counts.peers && word < stage.counts.row_words)
            .rows
            .at(actor)
            .wrapping_add(word)
    }

    /// That word for actor zero, the words from there to the next actor's, and how many actors' follow so.
    #[inline(always)]
    pub fn first_rows(&self, slot: u32) -> (usize, usize, u16) {
        let stage = self.stage(|stage| slot as usize / 64 < stage.counts.row_words);
        (stage.rows.at(0).wrapping_add(slot as usize / 64), stage.rows.stride, 2 * stage.counts.peers as u16)
    }

    /// The event with this sequence number.
    pub const fn event(&self, sequence: u64) -> usize {
        self.first.events + (sequence & (self.sizes().events - 1)) as usize * EVENT_WORDS
    }

    #[inline(always)]
    fn stage_of_block(&self, block: u32) -> &Stage {
        self.stage(|stage| block < stage.block_count())
    }

    /// A heap block's owner word.
    #[inline(always)]
    pub fn owner(&self, block: u32) -> usize {
        self.stage_of_block(block).owners.at(block as usize)
    }

    /// A heap block's first word.
    #[inline(always)]
    pub fn block(&self, block: u32) -> usize {
        self.stage_of_block(block).heap.at(block as usize)
    }

    /// The end of the blocks that lie in a row with `block`.
    #[inline]
    pub fn adjoining(&self, block: u32) -> u32 {
        self.stage_of_block(block).block_count()
    }

    /// The word that names a slot's records, in a store that has keys.
    #[inline]
    pub fn tie(&self, slot: u32) -> usize {
        self.stage(|stage| (slot as usize) < stage.counts.ties).ties.at(slot as usize)
    }

    /// A record of the table of keys.
    #[inline]
    pub fn record(&self, number: u32) -> usize {
        self.stage(|stage| number < stage.keys()).records.at(number as usize)
    }

    /// That word, if a known stage has it.
    #[inline(always)]
    pub fn find_tie(&self, slot: u32) -> Option<usize> {
        let has = |stage: &Stage| (slot as usize) < stage.counts.ties;
        Some(self.stage(has)).filter(|stage| has(stage)).map(|stage| stage.ties.at(slot as usize))
    }

    /// The indexes, oldest first: the numbers of each one's buckets, and the address of the first.
    #[inline]
    pub fn indexes(&self) -> impl Iterator<Item = (Range<usize>, usize)> {
        let stages = std::iter::successors(Some(&self.first), |stage| stage.next.get());
        stages
            .filter(|stage| stage.first_bucket < stage.counts.buckets)
            .map(|stage| (stage.first_bucket..stage.counts.buckets, stage.buckets.at(stage.first_bucket)))
    }

    /// The one of those that has `bucket`, if it is known.
    #[inline(always)]
    pub fn index_of(&self, bucket: usize) -> Option<(Range<usize>, usize)> {
        let has = |stage: &Stage| bucket < stage.counts.buckets;
        let stage = Some(self.stage(has)).filter(|stage| has(stage))?;
        Some((stage.first_bucket..stage.counts.buckets, stage.buckets.at(stage.first_bucket)))
    }

    /// The topics' areas in the stages that are known.
    pub fn topic_areas(&self) -> impl Iterator<Item = TopicArea> {
        let stages = std::iter::successors(Some(&self.first), |stage| stage.next.get());
        stages
            .map(|stage| TopicArea::new(self.sizes(), stage.number(), stage.topic.clone()))
            .filter(TopicArea::is_usable)
    }

    #[inline]
    fn area(&self, queue: u16) -> usize {
        let is_last_before = |stage: &Stage| stage.next.get().is_none_or(|next| next.areas > queue.into());
        self.words_with(self.stage(is_last_before), queue.into())
    }

    /// A ring's head hint: no position below it is live.
    #[inline]
    pub fn head_hint(&self, queue: u16, level: u8) -> usize {
        self.area(queue) + 2 * APART * (level as usize - 1)
    }

    /// A ring's tail hint: every position below it is written.
    #[inline]
    pub fn tail_hint(&self, queue: u16, level: u8) -> usize {
        self.head_hint(queue, level) + APART
    }

    /// A queue's [name, settings and totals](area).
    #[inline]
    pub fn details(&self, queue: u16) -> usize {
        self.area(queue) + Self::AREA_DETAILS
    }

    /// How many peers have counters of their own.
    #[inline]
    pub fn counting_peers(&self) -> u16 {
        (self.sizes().peers as usize).min(COUNTERS.0) as u16
    }

    /// The two counters of one of those in a queue's area: its pushes and its finishes.
    #[inline]
    pub fn counters(&self, queue: u16, peer: u16) -> usize {
        let peer = usize::from(peer);
        self.area(queue) + Self::AREA_COUNTERS + peer % COUNTERS.1 * APART + peer / COUNTERS.1 * 2
    }

    /// The entry of a queue's parked log for `version`.
    #[inline]
    pub fn log(&self, queue: u16, version: u64) -> usize {
        self.area(queue) + self.area_log + (version & (self.sizes().log - 1)) as usize
    }

    /// A ring's first cell.
    #[inline]
    pub fn ring(&self, queue: u16, level: u8) -> usize {
        self.area(queue) + self.area_rings + ((level as usize - 1) << self.ring_shift)
    }

    /// The cell for `position` in the ring that starts at `ring`.
    #[inline(always)]
    pub const fn cell(&self, ring: usize, position: u64) -> usize {
        ring + (position & self.ring_mask) as usize
    }

    /// Positions in a span of a ring, and so messages in a run: those of a group, if a ring has that many.
    #[inline(always)]
    pub const fn span(&self) -> u64 {
        self.span_mask + 1
    }

    /// The first position of the span that has `position`.
    #[inline(always)]
    pub const fn span_start(&self, position: u64) -> u64 {
        position & !self.span_mask
    }

    /// Whether a cursor that reaches `position` should be published as a hint.
    #[inline(always)]
    pub const fn is_milestone(&self, position: u64) -> bool {
        position & self.hint_mask == 0
    }

    /// The lap that a cell shows once `position` is written. It counts from one, so a zeroed ring is empty.
    #[inline(always)]
    pub const fn lap(&self, position: u64) -> u64 {
        (position >> self.ring_shift).wrapping_add(1)
    }

    /// A cell with that lap, and slot zero. A multiplication is cheaper than a variable shift.
    #[inline(always)]
    pub const fn first_cell(&self, position: u64) -> RingCell {
        RingCell((position | self.ring_mask).wrapping_add(1).wrapping_mul(self.lap_step))
    }
}
