//! The sizes of a store, and their limits.

use super::record::FRONT_WORDS;

/// The most bytes of content in a front, unless the slots are [packed](Sizes::packed).
pub const FRONT_BYTES: usize = 64;
/// The most slots, and the most heap blocks: both are named in 24 bits.
pub const MAX_INDEX: u64 = (1 << 24) - 1;
/// The most peers. Each has two actors, which are named in 12 bits.
pub const MAX_PEERS: u64 = 2048;
/// The queues that a store has entries for.
pub const MAX_QUEUES: u64 = 1024;
/// The largest slot, in bytes.
pub const MAX_SLOT: u64 = 1 << 20;

/// The bit of the window's word that stands for [`Sizes::packed`].
const PACKED: u64 = 1 << 32;

/// The numbers from which a store's layout follows. They stand in the file's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    /// Slots that any push may use.
    pub capacity: u64,
    /// Further slots, for transactions.
    pub spare_slots: u64,
    /// Further slots, for priority 10.
    pub urgent_slots: u64,
    /// General slots that are used first. Later ones come into use only when these are full.
    pub window: u64,
    /// Bytes in a slot, a multiple of 64. All but 64 of them hold content.
    pub slot_size: u64,
    /// Slots that share a hint: a power of two.
    pub group: u64,
    /// Cells in a ring: a power of two.
    pub ring: u64,
    /// Positions between updates of a head or tail hint: a power of two.
    pub hint_every: u64,
    /// Entries in a parked log: a power of two.
    pub log: u64,
    /// Heap blocks that any push may use.
    pub blocks: u64,
    /// Further blocks, for transactions, results and notes.
    pub spare_blocks: u64,
    /// Bytes in a block: a power of two, 64 or more.
    pub block_size: u64,
    /// Entries in the peer table.
    pub peers: u64,
    /// Records in the table of keys. A store is made with none, so the header has no word for it.
    pub keys: u64,
    /// Units of the alignment that the topics' areas take. A store is made with none of those either.
    pub topic_pages: u64,
    /// Entries in the queue directory.
    pub queues: u64,
    /// Entries in the event ring: a power of two.
    pub events: u64,
    /// Bytes that each region is aligned to: a power of two, 64 or more.
    pub align: u64,
    /// Whether each front lies beside its back, so that a sync of a small message writes one page and not two.
    pub packed: bool,
}

impl Sizes {
    /// Words that the sizes take in the header.
    pub const WORDS: usize = 16;
    /// The window of a real store.
    pub const WINDOW: u64 = 1 << 14;
    /// The log of a real store.
    pub const LOG: u64 = 512;

    /// The sizes of a real store. Slot and heap are rounded up to whole lines and blocks.
    pub fn standard(capacity: u64, slot_size: u64, heap: u64, peers: u64) -> Self {
        let block_size = (heap >> 23).next_power_of_two().max(1024);
        let blocks = heap.div_ceil(block_size);
        let ring = capacity.min(MAX_INDEX).next_power_of_two();
        Self {
            capacity,
            spare_slots: 128,
            urgent_slots: 16,
            window: Self::WINDOW,
            slot_size: slot_size.div_ceil(64).saturating_mul(64),
            group: 64,
            ring: ring.max(64),
            hint_every: 64,
            log: Self::LOG,
            blocks,
            spare_blocks: (blocks / 8).max(32),
            block_size,
            peers,
            keys: 0,
            topic_pages: 0,
            queues: MAX_QUEUES,
            events: (4 * ring).clamp(1024, 8192),
            align: 4096,
            packed: false,
        }
    }

    /// Whether slots are [packed](Self::packed). Those with no room for content never are.
    pub const fn is_packed(&self) -> bool {
        self.packed && self.slot_size > 64
    }

    /// Bytes of content in a front. A back and a packed front fill the slot's size between them, which keeps each back on
    /// a line of its own.
    pub const fn front_bytes(&self) -> usize {
        match self.slot_size as usize - 64 {
            inline if self.is_packed() => inline - 8 * FRONT_WORDS,
            0 => 0,
            _ => FRONT_BYTES,
        }
    }

    /// Bytes of content in a tail.
    pub const fn tail_bytes(&self) -> usize {
        self.slot_size as usize - 64 - self.front_bytes()
    }

    /// The words that stand in the header.
    pub const fn encode(self) -> [u64; Self::WORDS] {
        [
            self.capacity,
            self.spare_slots,
            self.urgent_slots,
            self.slot_size,
            self.group,
            self.ring,
            self.hint_every,
            self.log,
            self.blocks,
            self.spare_blocks,
            self.block_size,
            self.peers,
            self.queues,
            self.events,
            self.align,
            self.window | if self.packed { PACKED } else { 0 },
        ]
    }

    /// The inverse of [`Sizes::encode`].
    pub const fn decode(words: [u64; Self::WORDS]) -> Self {
        let [
            capacity,
            spare_slots,
            urgent_slots,
            slot_size,
            group,
            ring,
            hint_every,
            log,
            blocks,
            spare_blocks,
            block_size,
            peers,
            queues,
            events,
            align,
            window,
        ] = words;
        Self {
            capacity,
            spare_slots,
            urgent_slots,
            slot_size,
            group,
            ring,
            hint_every,
            log,
            blocks,
            spare_blocks,
            block_size,
            peers,
            keys: 0,
            topic_pages: 0,
            queues,
            events,
            align,
            window: window & !PACKED,
            packed: window & PACKED != 0,
        }
    }

    pub(super) fn validate(&self) -> Result<(), String> {
        let within = |name: &str, value: u64, low: u64, high: u64| {
            if (low..=high).contains(&value) {
                Ok(())
            } else {
                Err(format!("{name} is {value}, and must be from {low} to {high}"))
            }
        };
        within("the transaction reserve", self.spare_slots, 0, 1 << 16)?;
        within("the priority reserve", self.urgent_slots, 0, 1 << 16)?;
        within("capacity", self.capacity, 1, MAX_INDEX - self.spare_slots - self.urgent_slots)?;
        within("slot size", self.slot_size, 64, MAX_SLOT)?;
        within("the number of heap blocks", self.blocks, 0, MAX_INDEX)?;
        within("the heap reserve", self.spare_blocks, 0, (MAX_INDEX - 1).saturating_sub(self.blocks))?;
        within("the number of peers", self.peers, 2, MAX_PEERS)?;
        within("the number of keys", self.keys, 0, MAX_INDEX - 1)?;
        within("the number of pages for topics", self.topic_pages, 0, MAX_INDEX)?;
        within("the number of queues", self.queues, 1, MAX_QUEUES)?;
        for (name, value, low, high) in [
            ("the group size", self.group, 1, 1 << 12),
            ("the window", self.window, 1, 1 << 24),
            ("the ring size", self.ring, 1, 1 << 24),
            ("the hint interval", self.hint_every, 1, 1 << 12),
            ("the log size", self.log, 1, 1 << 16),
            ("the heap block size", self.block_size, 64, 1 << 17),
            ("the number of events", self.events, 1, 1 << 20),
            ("the alignment", self.align, 64, 1 << 16),
        ] {
            within(name, value, low, high)?;
            if !value.is_power_of_two() {
                return Err(format!("{name} is {value}, and must be a power of two"));
            }
        }
        if !self.slot_size.is_multiple_of(64) {
            return Err(format!("slot size is {}, and must be a multiple of 64", self.slot_size));
        }
        Ok(())
    }
}
