//! The address of everything in a store.
//!
//! ```text
//! header | directory | peers | free hints | due hints | fronts | backs | tails | rows | events | owners | heap | queue 0 | ...
//! a queue = head and tail hints, gaps | parked log | parked bitmap | ten rings
//! ```

use super::directory::{peer, queue};
use super::header;
use super::inside::Location;
use super::record::{FRONT_WORDS, back};
use super::ring::RingCell;
use super::sizes::Sizes;

/// The most bytes of content in a front, unless the slots are [packed](Sizes::packed).
pub const FRONT_BYTES: usize = 64;
/// Words in an event.
pub const EVENT_WORDS: usize = 40;
/// Slots that a word of the parked bitmap covers. Its other half is a counter.
pub const PARKED_PER_WORD: u32 = 32;

/// How many slots ahead producers and consumers ask for cache lines.
const AHEAD: usize = 12;

/// Hints that different cores write stand this many words apart: processors fetch lines in pairs.
const APART: usize = 16;

/// Checked sizes, and the addresses that follow from them.
#[derive(Clone, Debug)]
pub struct Geometry {
    sizes: Sizes,
    slot_count: u32,
    front_words: usize,
    back_words: usize,
    ahead: (usize, usize),
    front_bytes: usize,
    tail_bytes: usize,
    home_mask: u32,
    block_words: usize,
    inline_bytes: usize,
    ring_mask: u64,
    hint_mask: u64,
    span_mask: u64,
    group_shift: u32,
    ring_shift: u32,
    /// What one position adds to a cell's lap field.
    lap_step: u64,
    row_words: usize,
    peers: usize,
    free_hints: usize,
    due_hints: usize,
    fronts: usize,
    backs: usize,
    tails: usize,
    rows: usize,
    events: usize,
    owners: usize,
    heap: usize,
    areas: usize,
    area_bitmap: usize,
    area_rings: usize,
    area_words: usize,
    pub(super) location: Location,
}

impl Geometry {
    const AREA_LOG: usize = 20 * APART;

    /// Lays out a store, or says which size is out of range.
    pub fn new(sizes: Sizes) -> Result<Self, String> {
        sizes.validate()?;
        let slot_count = (sizes.capacity + sizes.spare_slots + sizes.urgent_slots) as usize;
        let block_count = (sizes.blocks + sizes.spare_blocks) as usize;
        let groups = slot_count.div_ceil(sizes.group as usize);
        let inline_bytes = sizes.slot_size as usize - 64;
        // A back and a packed front fill the slot's size between them, which keeps each back on a line of its own.
        let packed = sizes.packed && inline_bytes != 0;
        let front_bytes = if packed { inline_bytes - 8 * FRONT_WORDS } else { inline_bytes.min(FRONT_BYTES) };
        let (front_words, tail_bytes) = (FRONT_WORDS + front_bytes / 8, inline_bytes - front_bytes);
        let align = sizes.align as usize / 8;
        let row_words = slot_count.div_ceil(64).next_multiple_of(APART.min(align));

        let mut end = 0;
        let mut region = |words: usize| {
            let start = end;
            end = (start + words).next_multiple_of(align);
            start
        };
        region(header::WORDS + sizes.queues as usize * queue::WORDS);
        let area_bitmap = Self::AREA_LOG + sizes.log as usize;
        let area_rings = (area_bitmap + slot_count.div_ceil(PARKED_PER_WORD as usize)).next_multiple_of(align);
        // The small tables share their pages.
        let (peer_words, hint_words) = (sizes.peers as usize * peer::WORDS, groups.next_multiple_of(8));
        let peers = region(peer_words + 2 * hint_words);
        // So do the three parts of the slots. Each starts on a line.
        let (all_fronts, all_backs) = ((slot_count * front_words).next_multiple_of(8), slot_count * back::WORDS);
        let slots = region(all_fronts + all_backs + slot_count * tail_bytes / 8);
        let ((fronts, front_words), (backs, back_words)) = match front_words + back::WORDS {
            both if packed => ((slots + back::WORDS, both), (slots, both)),
            _ => ((slots, front_words), (slots + all_fronts, back::WORDS)),
        };
        let geometry = Self {
            sizes,
            slot_count: slot_count as u32,
            front_words,
            back_words,
            ahead: (AHEAD * front_words, AHEAD * back_words),
            front_bytes,
            tail_bytes,
            inline_bytes,
            home_mask: (1 << sizes.blocks.max(1).ilog2()) - 1,
            block_words: sizes.block_size as usize / 8,
            ring_mask: sizes.ring - 1,
            hint_mask: sizes.hint_every - 1,
            span_mask: sizes.group.min(sizes.ring) - 1,
            group_shift: sizes.group.trailing_zeros(),
            ring_shift: sizes.ring.trailing_zeros(),
            lap_step: RingCell::new(1, 0).0 / sizes.ring,
            row_words,
            peers,
            free_hints: peers + peer_words,
            due_hints: peers + peer_words + hint_words,
            fronts,
            backs,
            tails: slots + all_fronts + all_backs,
            rows: region(2 * sizes.peers as usize * row_words),
            events: region(sizes.events as usize * EVENT_WORDS),
            owners: region(block_count),
            heap: region(block_count * (sizes.block_size as usize / 8)),
            areas: region(0),
            area_bitmap,
            area_rings,
            area_words: (area_rings + 10 * sizes.ring as usize).next_multiple_of(align),
            location: Location::default(),
        };
        Ok(geometry.located(0))
    }

    /// This layout, [packed](Sizes::packed) or not.
    pub fn packed(&self, packed: bool) -> Self {
        Self::new(Sizes { packed, ..self.sizes }).expect("its sizes have been checked")
    }

    /// The sizes that this was made from.
    #[inline(always)]
    pub const fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    /// All slots, the reserves included.
    #[inline(always)]
    pub const fn slot_count(&self) -> u32 {
        self.slot_count
    }

    /// Slots that any push may use. They come first.
    #[inline(always)]
    pub const fn capacity(&self) -> u32 {
        self.sizes.capacity as u32
    }

    /// All heap blocks, the reserve included.
    pub const fn block_count(&self) -> u32 {
        (self.sizes.blocks + self.sizes.spare_blocks) as u32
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

    /// The block that a slot tries first for content that needs just one.
    #[inline(always)]
    pub const fn home_block(&self, slot: u32) -> u32 {
        slot & self.home_mask
    }

    /// Bytes of content that fit in the heap, without its reserve.
    pub const fn heap_bytes(&self) -> usize {
        (self.sizes.blocks * self.sizes.block_size) as usize
    }

    /// Blocks that `bytes` need.
    pub const fn blocks_for(&self, bytes: usize) -> usize {
        bytes.div_ceil(self.sizes.block_size as usize)
    }

    /// Words in a file with `queues` queues.
    pub const fn file_words(&self, queues: usize) -> usize {
        self.areas + queues * self.area_words
    }

    /// How many queue areas fit in a file of `words`.
    pub fn areas_in(&self, words: usize) -> usize {
        (words.saturating_sub(self.areas) / self.area_words).min(self.sizes.queues as usize)
    }

    /// Words at the start of the file that hold every futex.
    pub const fn futex_words(&self) -> usize {
        self.peers
    }

    /// A queue's directory entry.
    #[inline(always)]
    pub const fn queue(&self, queue: u16) -> usize {
        header::WORDS + queue as usize * queue::WORDS
    }

    /// A peer's entry.
    pub const fn peer(&self, peer: u16) -> usize {
        self.peers + peer as usize * peer::WORDS
    }

    /// A slot's front, which starts with its state word.
    #[inline(always)]
    pub const fn front(&self, slot: u32) -> usize {
        self.fronts + slot as usize * self.front_words
    }

    /// A slot's back.
    #[inline(always)]
    pub const fn back(&self, slot: u32) -> usize {
        self.backs + slot as usize * self.back_words
    }

    /// Words from a front, and from a back, to those of a slot that will soon be wanted.
    #[inline(always)]
    pub const fn ahead(&self) -> (usize, usize) {
        self.ahead
    }

    /// A slot's tail.
    #[inline(always)]
    pub const fn tail(&self, slot: u32) -> usize {
        self.tails + slot as usize * (self.tail_bytes / 8)
    }

    /// The group that a slot is in.
    #[inline(always)]
    pub const fn group_of(&self, slot: u32) -> u32 {
        slot >> self.group_shift
    }

    /// The groups that cover the first `slots` slots.
    pub const fn groups(&self, slots: u32) -> u32 {
        slots.div_ceil(self.sizes.group as u32)
    }

    /// The slots of a group that lie below `limit`.
    pub fn group_slots(&self, group: u32, limit: u32) -> std::ops::Range<u32> {
        group << self.group_shift..((group + 1) << self.group_shift).min(limit)
    }

    /// A group's "may have a free slot" hint.
    #[inline(always)]
    pub const fn free_hint(&self, group: u32) -> usize {
        self.free_hints + group as usize
    }

    /// A group's earliest-due hint.
    pub const fn due_hint(&self, group: u32) -> usize {
        self.due_hints + group as usize
    }

    /// An actor's row of the in-flight bitmap.
    pub const fn row(&self, actor: u16) -> usize {
        self.rows + actor as usize * self.row_words
    }

    /// The event with this sequence number.
    pub const fn event(&self, sequence: u64) -> usize {
        self.events + (sequence & (self.sizes.events - 1)) as usize * EVENT_WORDS
    }

    /// A heap block's owner word.
    pub const fn owner(&self, block: u32) -> usize {
        self.owners + block as usize
    }

    /// A heap block's first word.
    #[inline(always)]
    pub const fn block(&self, block: u32) -> usize {
        self.heap + block as usize * self.block_words
    }

    /// A ring's head hint: no position below it is live.
    pub const fn head_hint(&self, queue: u16, level: u8) -> usize {
        self.file_words(queue as usize) + 2 * APART * (level as usize - 1)
    }

    /// A ring's tail hint: every position below it is written.
    pub const fn tail_hint(&self, queue: u16, level: u8) -> usize {
        self.head_hint(queue, level) + APART
    }

    /// A ring's [gaps](super::ring::Gaps), on a line of their own.
    pub const fn gaps(&self, queue: u16, level: u8) -> usize {
        self.tail_hint(queue, level) + APART / 2
    }

    /// The entry of a queue's parked log for `version`.
    pub const fn log(&self, queue: u16, version: u64) -> usize {
        self.file_words(queue as usize) + Self::AREA_LOG + (version & (self.sizes.log - 1)) as usize
    }

    /// The word of a queue's parked bitmap that covers `slot`.
    pub const fn parked(&self, queue: u16, slot: u32) -> usize {
        self.file_words(queue as usize) + self.area_bitmap + (slot / PARKED_PER_WORD) as usize
    }

    /// A ring's first cell.
    pub const fn ring(&self, queue: u16, level: u8) -> usize {
        self.file_words(queue as usize) + self.area_rings + ((level as usize - 1) << self.ring_shift)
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

    /// The number of the span that has `position`.
    pub const fn span_number(&self, position: u64) -> u64 {
        position >> self.span().trailing_zeros()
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
