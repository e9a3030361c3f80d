//! What a slot stores beside its state word and its content.
//!
//! ```text
//! front   state | label | 64 bytes of content        all that a plain take touches
//! back    life | origin | born | place | counts | content | expiry | due        one line, and one disk line
//! tail    the rest of the slot's content
//!
//! label    checksum 32 | body length, low 12 | short extension length 8 | priority 4 | depth 3 | home 1 | plain 1
//! life     birth 48 | extension length, low 16
//! origin   epoch 56 | flags 8
//! born     Unix ms 44 | body length, high 20
//! place    rank 45 | level 4 | queue 10
//! counts   deliveries 20 | failures 18 | parity 1 | unused 1 | note 24
//! content  block 24 | updated 1 | in pieces 1 | queue time less born time 38
//! ```

use super::bits::Field;
use super::checksum::{UNCHECKED, digest};
use super::word::{Place, TIME};

/// The offset of the label in a front. The state word comes before it.
pub const LABEL: usize = 1;
/// Words from the start of a front to its content.
pub const FRONT_WORDS: usize = 2;

/// Offsets in a slot's back.
pub mod back {
    /// Words in a back.
    pub const WORDS: usize = 8;
    /// The birth and the extension's length.
    pub const LIFE: usize = 0;
    /// The epoch and the flags.
    pub const ORIGIN: usize = 1;
    /// The born time.
    pub const BORN: usize = 2;
    /// Where the message stands in its queue. Zero until it is published.
    pub const PLACE: usize = 3;
    /// The counts and the note.
    pub const COUNTS: usize = 4;
    /// Where the content lies, and the queue time.
    pub const CONTENT: usize = 5;
    /// The end of the time to live.
    pub const EXPIRY: usize = 6;
    /// The due time of a delay that is being made. A dead letter keeps its last place here, as a `Parked` word. It also
    /// serves a message that is in flight or has ended, as a [`Remark`](super::Remark).
    pub const DUE: usize = 7;
}

const CHECKSUM: Field = Field::new(0, 32);
const LENGTH_LOW: Field = Field::new(32, 12);
const SHORT_EXTENSION: Field = Field::new(44, 8);
const PRIORITY: Field = Field::new(52, 4);
const DEPTH: Field = Field::new(56, 3);
const HOME: u64 = 1 << 62;
const PLAIN: u64 = 1 << 63;

/// How often a slot has been filled. One slot reused 50 million times a second wraps it in 65 days.
pub const BIRTH: Field = Field::new(0, 48);
const EXTENSION_LEN: Field = Field::new(48, 16);
/// The random number that keeps ids apart across stores, copies and rebuilds.
pub const EPOCH: Field = Field::new(0, 56);
const FLAGS: Field = Field::new(56, 8);
const LENGTH_HIGH: Field = Field::new(44, 20);
const DELIVERIES: Field = Field::new(0, 20);
/// The failure count, which saturates.
pub const FAILURES: Field = Field::new(20, 18);
const PARITY: Field = Field::new(38, 1);
const NOTE: Field = Field::new(40, 24);
const BLOCK: Field = Field::new(0, 24);
const UPDATED: Field = Field::new(24, 1);
const IN_PIECES: Field = Field::new(25, 1);
const QUEUED: Field = Field::new(26, 38);

/// Flag: the push waited for the disk.
pub const PERSISTENT: u8 = 1;
/// Flag: the body is its plain length, as four bytes, and then an LZ4 block.
pub const COMPRESSED: u8 = 2;
/// Flag: the expiry word holds the end of its time to live.
pub const EXPIRES: u8 = 4;
/// Flag: it was imported with an id, which is in its extension. Its epoch is a digest of that id.
pub const IMPORTED: u8 = 8;
/// Flag: it has an ordered group, and a [record](super::key) for that.
pub const GROUPED: u8 = 16;
/// Flag: it has a de-duplication key, and a record for that.
pub const DEDUPED: u8 = 32;
/// Either of those.
pub const TIED: u8 = GROUPED | DEDUPED;
/// Flag: the high bit of the extension's length.
const LONG: u8 = 64;

/// The longest extension: key, ids and properties together, and what an import says of its origin.
pub const MAX_EXTENSION: usize = 2 * EXTENSION_LEN.max() as usize + 1;
/// In place of an attachment: the note lies in a part of the slot that its content leaves free.
pub const NOTE_IN_SLOT: u32 = NOTE.max() as u32;

/// What a message id is made of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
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

    /// The inverse of [`Identity::encode`].
    pub const fn decode(bits: u128) -> Self {
        Self { epoch: (bits >> 72) as u64, birth: BIRTH.get((bits >> 24) as u64), slot: bits as u32 & 0xff_ffff }
    }

    /// The epoch of a message that is imported with this id.
    pub fn imported_epoch(self) -> u64 {
        EPOCH.get(digest(&self.encode().to_le_bytes()))
    }
}

/// The lengths and coding of some content: a body, and then an extension.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    /// Bytes of body, as stored.
    pub body: u32,
    /// Bytes of extension.
    pub extension: u32,
    /// Whether the body is compressed.
    pub compressed: bool,
}

impl Shape {
    /// The bit of an attachment's first word which says that it lies in pieces.
    pub const IN_PIECES: u64 = 1 << 49;

    /// All of the content's bytes.
    #[inline(always)]
    pub const fn total(self) -> usize {
        self.body as usize + self.extension as usize
    }

    /// The first word of an attachment.
    pub const fn encode(self) -> u64 {
        let (low, high) = (self.extension as u64 & 0xffff, self.extension as u64 >> 16);
        self.body as u64 | low << 32 | (self.compressed as u64) << 48 | high << 50
    }

    /// The inverse of [`Shape::encode`].
    pub const fn decode(bits: u64) -> Self {
        let extension = bits >> 32 & 0xffff | (bits >> 50 & 1) << 16;
        Self { body: bits as u32, extension: extension as u32, compressed: bits >> 48 & 1 != 0 }
    }
}

/// The counts word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Deliveries that have ended. A take writes nothing here, so a holder adds its own.
    pub deliveries: u32,
    /// Deliveries that ended in failure.
    pub failures: u32,
    /// Flips with each counted delivery, so that a redone move counts once.
    pub parity: bool,
    /// The attachment with the text of the last failure, [`NOTE_IN_SLOT`], or zero for none.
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
    /// Unix milliseconds, within [`TIME`]. Linux cannot set its clock beyond that.
    pub born: u64,
    /// The counts word to start from.
    pub counts: u64,
}

/// Where in the heap a new message's content lies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Blocks {
    /// The first block, counting from one, or zero if the content is in the slot.
    pub first: u32,
    /// Whether they are several runs, each of which names the next.
    pub in_pieces: bool,
    /// Whether the first is the slot's home block, which a taker finds without reading the back.
    pub at_home: bool,
}

/// The word after the state word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Label(pub u64);

impl Label {
    /// The shape, if the label says all that a take must know: the message has never moved, its content is short and not
    /// compressed or in pieces, and it has no counts and no time to live.
    #[inline(always)]
    pub const fn plain_shape(self) -> Option<Shape> {
        if self.0 & PLAIN == 0 {
            return None;
        }
        Some(Shape {
            body: LENGTH_LOW.get(self.0) as u32,
            extension: SHORT_EXTENSION.get(self.0) as u32,
            compressed: false,
        })
    }

    /// The label of an empty *bare* message: one that is plain, and has no extension, checksum or depth.
    pub const fn bare(priority: u8) -> Self {
        Self(PLAIN | PRIORITY.put(priority as u64) | UNCHECKED as u64)
    }

    /// The bits of a label that count: all, or all but its checksum.
    pub const fn mask(with_checksum: bool) -> u64 {
        if with_checksum { u64::MAX } else { CHECKSUM.set(u64::MAX, 0) }
    }

    /// The length of the body, if that is at most `longest` and the label is otherwise `bare` within a [mask](Self::mask).
    #[inline(always)]
    pub const fn bare_length(self, bare: Self, mask: u64, longest: u64) -> Option<u32> {
        // One comparison does it all, since any other difference leaves a bit above the length.
        let length = ((self.0 ^ bare.0) & mask).rotate_right(32);
        if length <= longest { Some(length as u32) } else { None }
    }

    /// This label, for a message that is no longer plain.
    #[inline(always)]
    pub const fn unplain(self) -> Self {
        Self(self.0 & !PLAIN)
    }

    /// See [`Blocks::at_home`].
    #[inline(always)]
    pub const fn is_at_home(self) -> bool {
        self.0 & HOME != 0
    }

    /// The priority, forced into 1 to 10.
    #[inline]
    pub fn priority(self) -> u8 {
        (PRIORITY.get(self.0) as u8).clamp(1, 10)
    }

    /// The stored checksum.
    #[inline(always)]
    pub const fn checksum(self) -> u32 {
        CHECKSUM.get(self.0) as u32
    }

    /// This label with another checksum.
    #[inline(always)]
    pub const fn summed(self, checksum: u32) -> Self {
        Self(CHECKSUM.set(self.0, checksum as u64))
    }

    /// The bits that never change, and that the checksum covers. The low half is zero.
    #[inline(always)]
    pub const fn fixed(self) -> u64 {
        self.unplain().summed(0).0
    }
}

/// A snapshot of a message's label and back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the module's table gives each word")]
pub struct Head {
    pub label: Label,
    pub life: u64,
    pub origin: u64,
    pub born: u64,
    pub place: u64,
    pub counts: u64,
    pub content: u64,
}

impl Head {
    /// Words in a header.
    pub const WORDS: usize = 7;

    /// The header of a new message, which is [`UNCHECKED`] and has no place yet.
    #[inline(always)]
    pub fn new(identity: Identity, facts: &Facts, shape: Shape, blocks: Blocks) -> Self {
        let (body, extension) = (u64::from(shape.body), u64::from(shape.extension));
        let flags = facts.flags & !LONG
            | if shape.compressed { COMPRESSED } else { 0 }
            | if extension > EXTENSION_LEN.max() { LONG } else { 0 };
        let is_plain = body <= LENGTH_LOW.max()
            && extension <= SHORT_EXTENSION.max()
            && flags & (COMPRESSED | EXPIRES) == 0
            && facts.counts == 0
            && !blocks.in_pieces;
        let label = CHECKSUM.put(UNCHECKED.into())
            | LENGTH_LOW.put(body)
            | SHORT_EXTENSION.put(extension)
            | PRIORITY.put(facts.priority.into())
            | DEPTH.put(u64::from(facts.depth).min(DEPTH.max()))
            | if blocks.at_home { HOME } else { 0 }
            | if is_plain { PLAIN } else { 0 };
        Self {
            label: Label(label),
            life: identity.birth | EXTENSION_LEN.put(extension),
            origin: identity.epoch | FLAGS.put(flags.into()),
            born: facts.born | LENGTH_HIGH.put(body >> 12),
            place: 0,
            counts: facts.counts,
            content: BLOCK.put(blocks.first.into()) | IN_PIECES.put(blocks.in_pieces.into()),
        }
    }

    /// Its words, label first.
    pub const fn encode(self) -> [u64; Self::WORDS] {
        [self.label.0, self.life, self.origin, self.born, self.place, self.counts, self.content]
    }

    /// The inverse of [`Head::encode`].
    #[inline(always)]
    pub const fn decode([label, life, origin, born, place, counts, content]: [u64; Self::WORDS]) -> Self {
        Self { label: Label(label), life, origin, born, place, counts, content }
    }

    /// The id of the message, given its slot.
    #[inline(always)]
    pub const fn identity(&self, slot: u32) -> Identity {
        Identity { epoch: EPOCH.get(self.origin), birth: BIRTH.get(self.life), slot }
    }

    /// [`PERSISTENT`] and the other flags.
    #[inline(always)]
    pub const fn flags(&self) -> u8 {
        FLAGS.get(self.origin) as u8
    }

    /// Whether any of `flags` is set.
    #[inline(always)]
    pub const fn has(&self, flags: u8) -> bool {
        self.flags() & flags != 0
    }

    /// The shape of the content that was pushed.
    #[inline(always)]
    pub const fn shape(&self) -> Shape {
        Shape {
            body: (LENGTH_HIGH.get(self.born) << 12 | LENGTH_LOW.get(self.label.0)) as u32,
            extension: EXTENSION_LEN.get(self.life) as u32 | (self.has(LONG) as u32) << 16,
            compressed: self.has(COMPRESSED),
        }
    }

    /// Whether the back bears out a label which says that the message is plain.
    pub fn agrees_with_label(&self) -> bool {
        self.label.plain_shape().is_none_or(|shape| shape == self.shape() && self.may_be_plain())
    }

    /// Whether it has nothing that a plain message lacks, its lengths aside.
    #[inline(always)]
    pub const fn may_be_plain(&self) -> bool {
        self.counts == 0 && !self.has(COMPRESSED | EXPIRES) && self.content & (UPDATED.put(1) | IN_PIECES.put(1)) == 0
    }

    /// When it was pushed, in Unix milliseconds.
    pub const fn born(&self) -> u64 {
        TIME.get(self.born)
    }

    /// See [`Label::priority`].
    pub fn priority(&self) -> u8 {
        self.label.priority()
    }

    /// See [`Facts::depth`].
    pub const fn depth(&self) -> u8 {
        DEPTH.get(self.label.0) as u8
    }

    /// The place that revocation and recovery give back to.
    pub const fn place(&self) -> Place {
        Place::decode(self.place)
    }

    /// The counts.
    #[inline(always)]
    pub const fn counts(&self) -> Counts {
        Counts::decode(self.counts)
    }

    /// One more than the content's first heap block, or zero if the content is in the slot.
    #[inline(always)]
    pub const fn block(&self) -> u32 {
        BLOCK.get(self.content) as u32
    }

    /// Whether the pushed content lies in several runs of blocks.
    pub const fn is_in_pieces(&self) -> bool {
        IN_PIECES.get(self.content) != 0
    }

    /// Whether [`Head::block`] names an attachment that has replaced the pushed content.
    #[inline(always)]
    pub const fn is_updated(&self) -> bool {
        UPDATED.get(self.content) != 0
    }

    /// Makes `attachment` the content.
    pub const fn set_update(&mut self, attachment: u32) {
        self.content = UPDATED.set(BLOCK.set(self.content, attachment as u64), 1);
    }

    /// When it last went to the back of a queue, in Unix milliseconds.
    pub const fn queued(&self) -> u64 {
        self.born().saturating_add_signed(QUEUED.ahead(QUEUED.get(self.content), 0))
    }

    /// Sets the queue time, to within four years of the born time.
    pub fn set_queued(&mut self, now: u64) {
        let reach = (QUEUED.max() / 2) as i64;
        let since = (now.wrapping_sub(self.born()) as i64).clamp(-reach, reach);
        self.content = QUEUED.set(self.content, since as u64);
    }

    /// Forgets the content, the keys and the note of a damaged message, so that nothing follows its indexes again.
    pub const fn blank(&mut self) {
        self.label = Label(self.label.0 & (PRIORITY.put(u64::MAX) | DEPTH.put(u64::MAX)));
        self.life = BIRTH.get(self.life);
        self.origin &= !FLAGS.put((TIED | LONG) as u64);
        self.born = TIME.get(self.born);
        self.counts = NOTE.set(self.counts, 0);
        self.content = 0;
    }

    /// See [`Transaction::stamp`](super::word::Transaction::stamp).
    pub const fn transaction_stamp(&self) -> u32 {
        (BIRTH.get(self.life) as u32 & 0x7fff) << 8 | (self.counts().deliveries & 0xff)
    }
}

/// What the word for a due time says while a message has no delay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Remark {
    /// Its holder's progress text is in `attachment`, unless it has had other than so many `deliveries` before.
    Progress { attachment: u32, deliveries: u32 },
    /// It ended at this Unix millisecond, and its outcome is kept.
    Ended(u64),
}

impl Remark {
    const TAG: Field = Field::new(60, 4);
    const DELIVERIES: Field = Field::new(24, 20);

    /// The word, which is neither a time nor a state word.
    pub const fn encode(self) -> u64 {
        match self {
            Self::Progress { attachment, deliveries } => {
                Self::TAG.put(13) | BLOCK.put(attachment as u64) | Self::DELIVERIES.put(deliveries as u64)
            }
            Self::Ended(time) => Self::TAG.put(14) | TIME.put(time),
        }
    }

    /// The inverse of [`Remark::encode`].
    pub const fn decode(bits: u64) -> Option<Self> {
        match Self::TAG.get(bits) {
            13 => Some(Self::Progress {
                attachment: BLOCK.get(bits) as u32,
                deliveries: Self::DELIVERIES.get(bits) as u32,
            }),
            14 => Some(Self::Ended(TIME.get(bits))),
            _ => None,
        }
    }
}

/// The first word of a piece of content: how many blocks the piece has, and where the next one starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// Blocks in this piece.
    pub blocks: u32,
    /// The next piece's first block, which lies beyond this piece. Zero after the last.
    pub next: u32,
}

impl Link {
    /// The word.
    pub const fn encode(self) -> u64 {
        self.blocks as u64 | (self.next as u64) << 32
    }

    /// The inverse of [`Link::encode`].
    pub const fn decode(bits: u64) -> Self {
        Self { blocks: BLOCK.get(bits) as u32, next: BLOCK.get(bits >> 32) as u32 }
    }
}
