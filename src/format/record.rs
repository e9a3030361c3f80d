//! A message's header: the seven words that share a cache line, and a disk line, with its state word.
//!
//! ```text
//! 1 life     birth 48 | extension length 16                          fixed
//! 2 origin   epoch 56 | flags 8                                      fixed
//! 3 born     Unix ms 44 | priority 4 | depth 3 | unused 13           fixed
//! 4 size     body length 32 | checksum 32                            fixed
//! 5 place    rank 47 | level 4 | queue 8
//! 6 counts   deliveries 20 | failures 18 | parity 1 | unused 1 | note 24
//! 7 content  block 24 | updated 1 | queue time less born time 39
//! ```

use super::bits::Field;
use super::checksum::{UNCHECKED, digest};
use super::word::{Place, TIME};

/// Words from the start of a slot to its inline content.
pub const HEAD_WORDS: usize = 8;
/// The offset of the life word in a slot.
pub const LIFE: usize = 1;
/// The offset of the origin word in a slot.
pub const ORIGIN: usize = 2;
/// The offset of the size word in a slot.
pub const SIZE: usize = 4;
/// The offset of the place word in a slot.
pub const PLACE: usize = 5;
/// The offset of the counts word in a slot.
pub const COUNTS: usize = 6;
/// The offset of the content word in a slot.
pub const CONTENT: usize = 7;

/// How often a slot has been filled. One slot reused 50 million times a second wraps it in 65 days.
pub const BIRTH: Field = Field::new(0, 48);
const EXTENSION_LEN: Field = Field::new(48, 16);
/// The random number that keeps ids apart across stores and rebuilds.
pub const EPOCH: Field = Field::new(0, 56);
const FLAGS: Field = Field::new(56, 8);
const PRIORITY: Field = Field::new(44, 4);
const DEPTH: Field = Field::new(48, 3);
const BODY_LEN: Field = Field::new(0, 32);
const CHECKSUM: Field = Field::new(32, 32);
const DELIVERIES: Field = Field::new(0, 20);
/// The failure count, which saturates.
pub const FAILURES: Field = Field::new(20, 18);
const PARITY: Field = Field::new(38, 1);
const NOTE: Field = Field::new(40, 24);
const BLOCK: Field = Field::new(0, 24);
const UPDATED: Field = Field::new(24, 1);
const QUEUED: Field = Field::new(25, 39);

/// Flag: the push waited for the disk.
pub const PERSISTENT: u8 = 1;
/// Flag: the body is its plain length, as four bytes, and then an LZ4 block.
pub const COMPRESSED: u8 = 2;
/// Flag: the slot's expiry word holds the end of its time to live.
pub const EXPIRES: u8 = 4;
/// Flag: it was imported with an id, which is in its extension. Its epoch is a digest of that id.
pub const IMPORTED: u8 = 8;
/// Flag: it is a transaction's output with no delay, whatever the slot's due word says.
pub const UNDELAYED: u8 = 16;

/// The longest extension: key, ids and properties together.
pub const MAX_EXTENSION: usize = EXTENSION_LEN.max() as usize;

/// What a message id is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Identity {
    /// The store's epoch at the push.
    pub epoch: u64,
    /// The slot's birth count.
    pub birth: u64,
    /// The slot.
    pub slot: u32,
}

impl Identity {
    /// The 128 bits that users see.
    #[inline]
    pub const fn encode(self) -> u128 {
        (self.epoch as u128) << 72 | (self.birth as u128) << 24 | self.slot as u128
    }

    /// The epoch of a message that is imported with this id.
    pub fn imported_epoch(self) -> u64 {
        EPOCH.get(digest(&self.encode().to_le_bytes()))
    }

    /// The inverse of [`Identity::encode`].
    pub const fn decode(bits: u128) -> Self {
        Self { epoch: (bits >> 72) as u64, birth: BIRTH.get((bits >> 24) as u64), slot: bits as u32 & 0xff_ffff }
    }
}

/// The lengths and coding of some content: a body, and then an extension.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    /// Bytes of body, as stored.
    pub body: u32,
    /// Bytes of extension.
    pub extension: u16,
    /// Whether the body is compressed.
    pub compressed: bool,
}

impl Shape {
    /// All of the content's bytes.
    #[inline(always)]
    pub const fn total(self) -> usize {
        self.body as usize + self.extension as usize
    }

    /// The first word of an attachment.
    pub const fn encode(self) -> u64 {
        self.body as u64 | (self.extension as u64) << 32 | (self.compressed as u64) << 48
    }

    /// The inverse of [`Shape::encode`].
    pub const fn decode(bits: u64) -> Self {
        Self { body: bits as u32, extension: (bits >> 32) as u16, compressed: bits >> 48 & 1 != 0 }
    }
}

/// The counts word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Deliveries that have ended. A take writes nothing, so a holder adds its own.
    pub deliveries: u32,
    /// Deliveries that ended in failure.
    pub failures: u32,
    /// Flips with each counted delivery, so that a redone move counts once.
    pub parity: bool,
    /// The attachment with the text of the last failure. Zero for none.
    pub note: u32,
}

impl Counts {
    /// The word. Both counts saturate.
    #[inline(always)]
    pub fn encode(self) -> u64 {
        DELIVERIES.put(u64::from(self.deliveries).min(DELIVERIES.max()))
            | FAILURES.put(u64::from(self.failures).min(FAILURES.max()))
            | PARITY.put(self.parity as u64)
            | NOTE.put(self.note as u64)
    }

    /// The inverse of [`Counts::encode`].
    #[inline(always)]
    pub const fn decode(bits: u64) -> Self {
        Self {
            deliveries: DELIVERIES.get(bits) as u32,
            failures: FAILURES.get(bits) as u32,
            parity: PARITY.get(bits) != 0,
            note: NOTE.get(bits) as u32,
        }
    }
}

/// What a producer says about a new message, apart from its content.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts {
    /// [`PERSISTENT`] and the other flags.
    pub flags: u8,
    /// 1 to 10.
    pub priority: u8,
    /// How many transactions lie between this message and a plain push.
    pub depth: u8,
    /// Unix milliseconds.
    pub born: u64,
    /// The counts word to start from.
    pub counts: u64,
}

/// A snapshot of a header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head(pub [u64; 7]);

impl Head {
    /// The header of a new message, which is [`UNCHECKED`] and has no place yet. `block` is zero for inline content.
    #[inline(always)]
    pub fn new(identity: Identity, facts: &Facts, shape: Shape, block: u32) -> Self {
        let flags = facts.flags | if shape.compressed { COMPRESSED } else { 0 };
        Self([
            identity.birth | EXTENSION_LEN.put(shape.extension.into()),
            identity.epoch | FLAGS.put(flags.into()),
            TIME.put(facts.born)
                | PRIORITY.put(facts.priority.into())
                | DEPTH.put(u64::from(facts.depth).min(DEPTH.max())),
            BODY_LEN.put(shape.body.into()) | CHECKSUM.put(UNCHECKED.into()),
            0,
            facts.counts,
            BLOCK.put(block.into()),
        ])
    }

    /// The word at `offset` in the slot.
    #[inline(always)]
    pub const fn word(&self, offset: usize) -> u64 {
        self.0[offset - 1]
    }

    /// The id of the message, given its slot.
    #[inline(always)]
    pub const fn identity(&self, slot: u32) -> Identity {
        Identity { epoch: EPOCH.get(self.0[1]), birth: BIRTH.get(self.0[0]), slot }
    }

    /// Whether any of `flags` is set.
    #[inline(always)]
    pub const fn has(&self, flags: u8) -> bool {
        FLAGS.get(self.0[1]) as u8 & flags != 0
    }

    /// The shape, if it is inline in at most `room` bytes and as it was pushed, with no compression, checksum or
    /// time to live: so a take has nothing to check. It needs neither the born nor the place word.
    #[inline(always)]
    pub const fn plain_shape(&self, room: usize) -> Option<Shape> {
        // Any other checksum makes this too long.
        let body = self.0[3] ^ CHECKSUM.put(UNCHECKED as u64);
        let (total, wrapped) = body.overflowing_add(EXTENSION_LEN.get(self.0[0]));
        if self.0[5] | self.0[6] != 0 || self.has(COMPRESSED | EXPIRES) || wrapped || total > room as u64 {
            return None;
        }
        Some(Shape { body: body as u32, extension: EXTENSION_LEN.get(self.0[0]) as u16, compressed: false })
    }

    /// The shape of the content that was pushed.
    #[inline(always)]
    pub const fn shape(&self) -> Shape {
        Shape {
            body: BODY_LEN.get(self.0[3]) as u32,
            extension: EXTENSION_LEN.get(self.0[0]) as u16,
            compressed: self.has(COMPRESSED),
        }
    }

    /// When it was pushed, in Unix milliseconds.
    pub const fn born(&self) -> u64 {
        TIME.get(self.0[2])
    }

    /// The priority, forced into 1 to 10.
    pub fn priority(&self) -> u8 {
        (PRIORITY.get(self.0[2]) as u8).clamp(1, 10)
    }

    /// See [`Facts::depth`].
    pub const fn depth(&self) -> u8 {
        DEPTH.get(self.0[2]) as u8
    }

    /// The stored checksum.
    #[inline(always)]
    pub const fn checksum(&self) -> u32 {
        CHECKSUM.get(self.0[3]) as u32
    }

    /// Replaces the checksum.
    #[inline(always)]
    pub const fn set_checksum(&mut self, checksum: u32) {
        self.0[3] = CHECKSUM.set(self.0[3], checksum as u64);
    }

    /// The fixed words, which the checksum covers.
    #[inline(always)]
    pub const fn fixed(&self) -> [u64; 4] {
        [self.0[0], self.0[1], self.0[2], BODY_LEN.get(self.0[3])]
    }

    /// The place that revocation and recovery give back to.
    pub const fn place(&self) -> Place {
        Place::decode(self.0[4])
    }

    /// The counts.
    #[inline(always)]
    pub const fn counts(&self) -> Counts {
        Counts::decode(self.0[5])
    }

    /// One more than the content's first heap block, or zero if the content is inline.
    #[inline(always)]
    pub const fn block(&self) -> u32 {
        BLOCK.get(self.0[6]) as u32
    }

    /// Whether [`Head::block`] names an attachment that has replaced the pushed content.
    #[inline(always)]
    pub const fn is_updated(&self) -> bool {
        UPDATED.get(self.0[6]) != 0
    }

    /// Makes `attachment` the content.
    pub const fn set_update(&mut self, attachment: u32) {
        self.0[6] = UPDATED.set(BLOCK.set(self.0[6], attachment as u64), 1);
    }

    /// When it last went to the back of a queue, in Unix milliseconds.
    pub const fn queued(&self) -> u64 {
        self.born().saturating_add_signed(QUEUED.ahead(QUEUED.get(self.0[6]), 0))
    }

    /// Sets the queue time, to within eight years of the born time.
    pub fn set_queued(&mut self, now: u64) {
        let reach = (QUEUED.max() / 2) as i64;
        let since = (now.wrapping_sub(self.born()) as i64).clamp(-reach, reach);
        self.0[6] = QUEUED.set(self.0[6], since as u64);
    }

    /// Forgets the content and the note of a damaged message, so that nothing follows its indexes again.
    pub const fn blank(&mut self) {
        self.0[0] = EXTENSION_LEN.set(self.0[0], 0);
        self.0[3] = 0;
        self.0[5] = NOTE.set(self.0[5], 0);
        self.0[6] = 0;
    }

    /// See [`Transaction::stamp`](super::word::Transaction::stamp).
    pub const fn transaction_stamp(&self) -> u32 {
        (BIRTH.get(self.0[0]) as u32 & 0x7fff) << 8 | (self.counts().deliveries & 0xff)
    }
}
