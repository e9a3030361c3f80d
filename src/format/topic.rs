//! A topic's area: where its words are, and what they mean.
//!
//! ```text
//! control words | a seat for each peer | named subscribers | table of segments | ring of records
//! ```
//!
//! A *position* counts the words that the ring has gone through, so it never repeats. An *offset* counts records.

use super::bits::Field;
use super::checksum::{digest_words, fold};
use super::sizes::{MAX_PEERS, Sizes};

/// The most topics in a store.
pub const MAX_TOPICS: usize = 64;
/// The fewest and the most bytes in a topic's ring.
pub const RING_BYTES: (u64, u64) = (4 << 10, 8 << 30);
/// The highest offset that a topic can start at, or skip to. It leaves room for 2^59 records.
pub const MAX_OFFSET: u64 = 1 << 59;
/// Words in a record's header. Records start at multiples of this.
pub const HEADER_WORDS: u64 = 2;
/// The most words in a segment of several records.
const LONGEST_SEGMENT: u64 = 1 << 15;

/// Offsets of the control words.
pub mod at {
    /// The [`Newest`](super::Newest).
    pub const NEWEST: usize = 0;
    /// The [`Oldest`](super::Oldest).
    pub const OLDEST: usize = 1;
    /// Set while a reader may be asleep.
    pub const READERS: usize = 2;
    /// Set while a publisher may be asleep.
    pub const PUBLISHERS: usize = 3;
    /// How many entries for named subscribers have been used.
    pub const NAMED: usize = 4;
    /// The random number that the keys of new segments are made from.
    pub const SALT: usize = 5;
    /// The topic's id and [sizes](super::TopicSizes), with their check.
    pub const SIZES: usize = 8;
    /// The hash of the name.
    pub const NAME_HASH: usize = 14;
    /// The name.
    pub const NAME: usize = 16;
    /// The [`Writer`](super::Writer).
    pub const WRITER: usize = 32;
    /// Words in all.
    pub const WORDS: usize = 48;
}

/// Offsets in a peer's seat.
pub mod seat {
    /// Words in a seat.
    pub const WORDS: usize = 4;
    /// Set while the peer publishes or subscribes here.
    pub const TAKEN: usize = 0;
    /// The position of the record that it is writing, with [`WRITING`] and perhaps [`VOID`]. Otherwise zero.
    pub const START: usize = 1;
    /// The position after that record.
    pub const END: usize = 2;
    /// See [`START`].
    pub const WRITING: u64 = 1 << 63;
    /// Says that the record's segment was closed without it.
    pub const VOID: u64 = 1 << 62;
}

/// Offsets in a named subscriber's entry.
pub mod named {
    /// Words in an entry.
    pub const WORDS: usize = 16;
    /// The [`Tenancy`](super::Tenancy).
    pub const TENANCY: usize = 0;
    /// The offset of the first record that it has not committed.
    pub const COMMITTED: usize = 1;
    /// The name.
    pub const NAME: usize = 8;
}

/// A word of a segment's entry in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    /// The offset of its first record, and so the end of the segment before.
    First = 0,
    /// The position of that record.
    Start = 1,
    /// The number that its records' tags are made from.
    Key = 2,
}

const ENTRY_WORDS: usize = 4;
const LAP: Field = Field::new(0, 4);
const VALUE: Field = Field::new(4, 60);

/// The part of the file that holds one topic at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicArea {
    /// The number of its stage.
    pub number: u16,
    /// Its first word.
    pub at: usize,
    /// How many words it has.
    pub words: usize,
    /// How many peers have a seat. In a real store that is all there can be.
    pub seats: u16,
    /// How many named subscribers fit.
    pub names: u16,
}

impl TopicArea {
    /// The area of the stage `number`, in a store that was made with `sizes`.
    pub fn new(sizes: &Sizes, number: usize, words: std::ops::Range<usize>) -> Self {
        let (seats, names) = ((sizes.peers * sizes.queues).min(MAX_PEERS) as u16, sizes.queues as u16);
        Self { number: number as u16, at: words.start, words: words.len(), seats, names }
    }

    /// A peer's seat.
    #[inline(always)]
    pub const fn seat(&self, peer: u16) -> usize {
        self.at + at::WORDS + peer as usize * seat::WORDS
    }

    /// A named subscriber's entry.
    pub const fn named(&self, index: u16) -> usize {
        self.at + (self.seat(self.seats) - self.at).next_multiple_of(named::WORDS) + index as usize * named::WORDS
    }

    /// Whether it has room for the control words, the seats and the names.
    pub const fn is_usable(&self) -> bool {
        self.named(self.names) - self.at <= self.words
    }
}

/// The numbers from which the rest of a topic's layout follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicSizes {
    /// Words in the ring.
    pub ring: u64,
    /// The most words in a segment, unless it is one long record.
    pub segment: u64,
    /// Entries in the table of segments.
    pub entries: u64,
    /// Whether publishers overtake named subscribers too.
    pub drops_oldest: bool,
}

impl TopicSizes {
    /// Those of a real topic with a ring of at least `bytes`.
    pub fn standard(bytes: u64, drops_oldest: bool) -> Self {
        let ring = bytes.div_ceil(1024) * 128;
        let segment = (ring / 16).clamp(HEADER_WORDS, LONGEST_SEGMENT);
        // Any two segments that ended for want of room are longer than one that is full. The rest is for those cut short.
        Self { ring, segment, entries: 2 * ring.div_ceil(segment) + 1024, drops_oldest }
    }

    /// The most bytes in a record: an eighth of the ring.
    #[inline(always)]
    pub const fn max_record(&self) -> usize {
        self.ring as usize
    }

    /// How many times the length of a segment a record of so many `words` needs.
    pub const fn span_for(&self, words: u64) -> u64 {
        words.div_ceil(self.segment)
    }

    /// The most that any record needs.
    pub const fn longest_span(&self) -> u64 {
        self.span_for(record_words(self.max_record(), true))
    }

    fn are_valid(&self) -> bool {
        [self.ring, self.segment].iter().all(|words| words.is_multiple_of(HEADER_WORDS))
            && (HEADER_WORDS..=LONGEST_SEGMENT).contains(&self.segment)
            && self.ring <= RING_BYTES.1 / 8
            && (3..1 << 24).contains(&self.entries)
            && self.longest_span() <= SPAN.max().min(self.ring / self.segment)
    }
}

/// One topic, and no later one in the same area.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicLayout {
    /// Where it is.
    pub area: TopicArea,
    /// A random number that tells it from the others that the area has had.
    pub id: u64,
    /// Its sizes.
    pub sizes: TopicSizes,
    table: usize,
    ring: usize,
}

impl TopicLayout {
    /// Words that its id and sizes take among the control words.
    pub const WORDS: usize = 6;

    /// Lays out a topic, whether or not it [fits](Self::fits).
    pub fn new(area: TopicArea, id: u64, sizes: TopicSizes) -> Option<Self> {
        let table = area.named(area.names);
        let ring = || table + (sizes.entries as usize * ENTRY_WORDS).next_multiple_of(8);
        sizes.are_valid().then(|| Self { area, id, sizes, table, ring: ring() })
    }

    /// Words that it needs. A reader at the ring's end looks at one more header.
    pub const fn words(&self) -> usize {
        self.ring + (self.sizes.ring + HEADER_WORDS) as usize - self.area.at
    }

    /// Whether its area has them.
    pub const fn fits(&self) -> bool {
        self.words() <= self.area.words
    }

    /// Its id and sizes, as they are stored.
    pub fn encode(&self) -> [u64; Self::WORDS] {
        let TopicSizes { ring, segment, entries, drops_oldest } = self.sizes;
        let drops = u64::from(drops_oldest);
        [self.id, ring, segment, entries, drops, digest_words([self.id, ring, segment, entries, drops])]
    }

    /// The inverse of [`TopicLayout::encode`], unless they are damaged.
    pub fn decode(area: TopicArea, words: [u64; Self::WORDS]) -> Option<Self> {
        let [id, ring, segment, entries, drops, _] = words;
        Self::new(area, id, TopicSizes { ring, segment, entries, drops_oldest: drops != 0 })
            .filter(|layout| layout.fits() && layout.encode() == words)
    }

    /// A word of the entry for `segment`.
    pub const fn entry(&self, segment: u64, column: Column) -> usize {
        self.table + (segment % self.sizes.entries) as usize * ENTRY_WORDS + column as usize
    }

    /// What that word is once it has `value`.
    pub const fn filled(&self, segment: u64, value: u64) -> u64 {
        VALUE.put(value) | LAP.put(segment / self.sizes.entries)
    }

    /// What it is before that.
    pub const fn vacant(&self, segment: u64) -> u64 {
        LAP.put((segment / self.sizes.entries).wrapping_sub(1))
    }

    /// The value in `word`, if that has been filled for `segment`.
    pub fn value(&self, segment: u64, word: u64) -> Option<u64> {
        Some(VALUE.get(word)).filter(|&value| self.filled(segment, value) == word)
    }

    /// The place of the first record of a segment that has these three values.
    pub const fn beginning(&self, [offset, position, key]: [u64; 3]) -> Bookmark {
        let index = position % self.sizes.ring;
        Bookmark { offset, position, key, at: self.ring + (index & !(HEADER_WORDS - 1)) as usize }
    }

    /// Words from `mark` to the ring's end.
    #[inline(always)]
    pub const fn words_after(&self, mark: &Bookmark) -> u64 {
        (self.ring + self.sizes.ring as usize - mark.at) as u64
    }
}

/// A place between two records of a segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bookmark {
    /// The offset of the next record.
    pub offset: u64,
    /// Its position.
    pub position: u64,
    /// Its segment's key.
    pub key: u64,
    /// Its address. That is in the ring, or just after it.
    pub at: usize,
}

impl Bookmark {
    /// The place after so many `records`, which take so many `words`.
    #[inline(always)]
    #[must_use]
    pub const fn after(self, records: u64, words: u64) -> Self {
        Self { offset: self.offset + records, position: self.position + words, at: self.at + words as usize, ..self }
    }

    /// The address of the next record's body.
    #[inline(always)]
    pub const fn body(&self) -> usize {
        self.at + HEADER_WORDS as usize
    }

    #[inline(always)]
    const fn tag(&self) -> u64 {
        self.position.wrapping_add(self.key).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

/// Words in a record with a body of `len` bytes. A checksum is a word after the body.
#[inline(always)]
pub const fn record_words(len: usize, summed: bool) -> u64 {
    (len as u64 + 8 * summed as u64).div_ceil(8 * HEADER_WORDS) * HEADER_WORDS + HEADER_WORDS
}

/// The bits of a time that a record keeps.
pub const TIME: Field = Field::new(24, 40);
const LOW_LENGTH: Field = Field::new(0, 24);
/// Spreads the eight bits that the second word has no room for over the first. Its low byte is one, so they can be read back.
const SPREAD: u64 = 0xc2b2_ae3d_27d4_eb01;

/// A record's header.
///
/// Nobody clears the ring, so a reader must tell a header from whatever lay there before. The first word is therefore a
/// *tag*, which follows from the segment's random key, the position and the second word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RecordHeader {
    /// Bytes in the body.
    pub len: usize,
    /// The [low bits](TIME) of the Unix milliseconds at which it was published.
    pub time: u64,
    /// Whether it has a checksum.
    pub summed: bool,
}

impl RecordHeader {
    /// Words in the whole record.
    #[inline(always)]
    pub const fn words(&self) -> u64 {
        record_words(self.len, self.summed)
    }

    /// The two words, for a record at `mark`.
    #[inline(always)]
    pub const fn encode(&self, mark: &Bookmark) -> [u64; 2] {
        let second = TIME.put(self.time) | LOW_LENGTH.put(self.len as u64);
        let rest = (self.len as u64 >> 24) << 1 | self.summed as u64;
        [mark.tag() ^ second ^ rest.wrapping_mul(SPREAD), second]
    }

    /// The inverse of [`RecordHeader::encode`], if these are a header for that place.
    #[inline(always)]
    pub const fn decode(mark: &Bookmark, [first, second]: [u64; 2]) -> Option<Self> {
        let (spread, low, time) = (first ^ mark.tag() ^ second, LOW_LENGTH.get(second), TIME.get(second));
        let rest = spread & 0xff;
        if spread == 0 {
            Some(Self { len: low as usize, time, summed: false })
        } else if spread == rest.wrapping_mul(SPREAD) {
            Some(Self { len: (low | (rest >> 1) << 24) as usize, time, summed: rest & 1 != 0 })
        } else {
            None
        }
    }

    /// The address of its checksum.
    pub const fn sum_at(&self, mark: &Bookmark) -> usize {
        mark.body() + self.len.div_ceil(8)
    }

    /// The checksum for a body with this `digest`.
    pub const fn sum(&self, mark: &Bookmark, digest: u64) -> u64 {
        fold(digest, [mark.key, mark.position, mark.offset, self.len as u64, TIME.put(self.time)]) as u64
    }
}

const PHASE: Field = Field::new(0, 2);
const SPAN: Field = Field::new(2, 13);
const NUMBER: Field = Field::new(15, 49);

/// Whether records can still be added to the newest segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closure {
    /// They can.
    Open = 1,
    /// They cannot, but its writer may not know.
    Closing = 2,
    /// They cannot, and all that its writer has stored without knowing can be seen.
    Closed = 3,
}

/// The word that names the newest segment. It has no span while the area has no topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Newest(pub u64);

impl Newest {
    /// The word for these.
    pub const fn new(segment: u64, closure: Closure, span: u64) -> Self {
        Self(NUMBER.put(segment) | SPAN.put(span) | PHASE.put(closure as u64))
    }

    /// This word, once its topic is deleted.
    #[must_use]
    pub const fn deleted(self) -> Self {
        Self(NUMBER.put(self.segment()))
    }

    /// Whether there is a topic.
    pub const fn is_live(self) -> bool {
        self.0 != self.deleted().0
    }

    /// The newest segment's number. Those of an area's topics never repeat.
    pub const fn segment(self) -> u64 {
        NUMBER.get(self.0)
    }

    /// See [`Closure`].
    pub const fn closure(self) -> Closure {
        [Closure::Closed, Closure::Open, Closure::Closing, Closure::Closed][PHASE.get(self.0) as usize]
    }

    /// How many times the length of a segment the open one has room for, or the next is to have.
    pub const fn span(self) -> u64 {
        SPAN.get(self.0)
    }
}

/// The word that names the oldest segment which is kept.
///
/// It also has a count. A publisher makes that odd before its last look at the subscribers, and a subscriber that comes or goes back
/// makes it even. So it wraps only if publishers have been foiled thousands of times over one segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Oldest(pub u64);

impl Oldest {
    const REWINDS: Field = Field::new(0, 15);

    /// That segment's number.
    pub const fn segment(self) -> u64 {
        NUMBER.get(self.0)
    }

    /// The word for `segment`.
    pub const fn new(segment: u64) -> Self {
        Self(NUMBER.put(segment))
    }

    /// This word, once a publisher is about to give up segments.
    #[must_use]
    pub const fn armed(self) -> Self {
        Self(self.0 | 1)
    }

    /// This word, once a subscriber has come or gone back.
    #[must_use]
    pub const fn rewound(self) -> Self {
        Self(Self::REWINDS.set(self.0, self.0.wrapping_add(self.0 & 1)))
    }
}

/// Who may add records to the open segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants explain their fields")]
pub enum Writer {
    /// Anyone who asks. The segment has at least so many `records`, which take so many `words`.
    Nobody { records: u64, words: u64 },
    /// That `peer`, for the record after so many others. Rivals wait for a time that doubles with its `patience`.
    Once { peer: u16, records: u64, patience: u8 },
    /// That `peer`, until someone closes the segment.
    Steady { peer: u16 },
}

impl Writer {
    const KIND: Field = Field::new(0, 2);
    const RECORDS: Field = Field::new(2, 15);
    const HEADERS: Field = Field::new(17, 15);
    const PEER: Field = Field::new(17, 11);
    const PATIENCE: Field = Field::new(28, 4);
    const SEGMENT: Field = Field::new(32, 32);
    /// The highest patience.
    pub const MOST_PATIENT: u8 = 15;

    /// The word, for `segment`.
    #[inline(always)]
    pub const fn encode(self, segment: u64) -> u64 {
        Self::SEGMENT.put(segment)
            | match self {
                Self::Nobody { records, words } => Self::RECORDS.put(records) | Self::HEADERS.put(words / HEADER_WORDS),
                Self::Once { peer, records, patience } => {
                    1 | Self::PEER.put(peer as u64) | Self::RECORDS.put(records) | Self::PATIENCE.put(patience as u64)
                }
                Self::Steady { peer } => 2 | Self::PEER.put(peer as u64),
            }
    }

    /// What `word` says of whichever segment it is for.
    #[inline(always)]
    pub const fn decode(word: u64) -> Self {
        let (peer, records) = (Self::PEER.get(word) as u16, Self::RECORDS.get(word));
        match Self::KIND.get(word) {
            0 => Self::Nobody { records, words: Self::HEADERS.get(word) * HEADER_WORDS },
            1 => Self::Once { peer, records, patience: Self::PATIENCE.get(word) as u8 },
            _ => Self::Steady { peer },
        }
    }

    /// What it says of `segment`. A word for an earlier one says that this has had no writer.
    #[inline(always)]
    pub const fn of(word: u64, segment: u64) -> Self {
        Self::decode(if Self::SEGMENT.ahead(Self::SEGMENT.get(word), segment) == 0 { word } else { 0 })
    }

    /// The word that names nobody, for the same segment as `word`.
    pub const fn vacated(word: u64) -> u64 {
        Self::SEGMENT.put(Self::SEGMENT.get(word))
    }

    /// The peer that it names.
    pub const fn peer(self) -> Option<u16> {
        match self {
            Self::Nobody { .. } => None,
            Self::Once { peer, .. } | Self::Steady { peer } => Some(peer),
        }
    }
}

/// The word that says whether an entry has a named subscriber, and which peer has that open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tenancy(pub u64);

impl Tenancy {
    const PEER: Field = Field::new(0, 12);
    const GENERATION: Field = Field::new(12, 52);

    /// Whether there is a subscriber. The generation rises as one is made, and as it is deleted.
    pub const fn is_live(self) -> bool {
        Self::GENERATION.get(self.0) % 2 == 1
    }

    /// The peer that has it open.
    pub const fn peer(self) -> Option<u16> {
        (Self::PEER.get(self.0) as u16).checked_sub(1)
    }

    /// This word with another peer, or none.
    #[must_use]
    pub fn with(self, peer: Option<u16>) -> Self {
        Self(Self::PEER.set(self.0, peer.map_or(0, |peer| u64::from(peer) + 1)))
    }

    /// The word for the next generation.
    #[must_use]
    pub const fn next(self) -> Self {
        Self(Self::GENERATION.put(Self::GENERATION.get(self.0) + 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_is_read_only_at_its_own_place_and_unchanged() {
        let mark = Bookmark { offset: 7, position: 4096, key: 0x1234_5678_9abc, at: 0 };
        for (len, summed) in [(0, false), (64, true), (1 << 24, false), (1 << 30, true)] {
            let header = RecordHeader { len, time: 99, summed };
            let words = header.encode(&mark);
            assert_eq!(RecordHeader::decode(&mark, words), Some(header));
            assert_eq!(RecordHeader::decode(&mark.after(0, 2), words), None);
            for bit in 0..128 {
                let mut damaged = words;
                damaged[bit / 64] ^= 1 << (bit % 64);
                assert_eq!(RecordHeader::decode(&mark, damaged), None);
            }
        }
    }

    #[test]
    fn every_size_in_range_can_be_laid_out() {
        let sizes = (12..=33).flat_map(|power| [(1 << power) - 1, 1 << power, 3 << (power - 1)]);
        for bytes in sizes.filter(|&bytes| bytes <= RING_BYTES.1) {
            assert!(TopicSizes::standard(bytes, false).are_valid(), "{bytes}");
        }
    }
}
