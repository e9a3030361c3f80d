//! A topic's records. Storing the tag of a header publishes its record, and nobody else writes to the ring.

use crate::engine::Machine;
use crate::engine::machine::{Pair, Words};
use crate::format::checksum::digest;
use crate::format::sizes::FRONT_BYTES;
use crate::format::topic::{Bookmark, HEADER_WORDS, RecordHeader, TopicLayout};

/// How far ahead publishers and readers ask for cache lines, in bytes.
const AHEAD: usize = 1024;

view! {
    /// The topics' rings.
    TopicRings, topic_rings
}

impl<M: Machine> TopicRings<'_, M> {
    /// The header at `mark`, if one has been stored for that place, and the ring has room for its record.
    #[inline(always)]
    pub fn header(self, topic: &TopicLayout, mark: &Bookmark) -> Option<RecordHeader> {
        let words = self.arena.mem.words(mark.at);
        let header = RecordHeader::decode(mark, [words.load(0, Pair::Record), words.load(1, Pair::Relaxed)])?;
        (header.words() <= topic.words_after(mark)).then_some(header)
    }

    /// The place after the records that follow `mark`, for as long as each is `wanted`.
    pub fn walk(
        self,
        topic: &TopicLayout,
        mut mark: Bookmark,
        mut wanted: impl FnMut(&Bookmark, RecordHeader) -> bool,
    ) -> Bookmark {
        while let Some(header) = self.header(topic, &mark).filter(|&header| wanted(&mark, header)) {
            mark = mark.after(1, header.words());
        }
        mark
    }

    /// Writes a body, in room that the caller has claimed.
    #[inline(always)]
    pub fn write(self, mark: &Bookmark, body: &[u8]) {
        if body.len() <= FRONT_BYTES && !self.arena.on_disk {
            self.write_short(mark, body);
        } else {
            self.write_any(mark.body(), body);
        }
    }

    /// The same for up to [`FRONT_BYTES`], in memory.
    #[inline(always)]
    pub fn write_short(self, mark: &Bookmark, body: &[u8]) {
        self.arena.mem.words(mark.at).write_short(HEADER_WORDS as usize, body);
    }

    #[inline(never)]
    fn write_any(self, at: usize, body: &[u8]) {
        self.arena.mem.write(at, 0, body);
    }

    /// Stores the checksum and the header for that body.
    #[inline(always)]
    pub fn seal(self, mark: &Bookmark, header: RecordHeader) {
        let mem = &self.arena.mem;
        if header.summed {
            self.store_sum(*mark, header);
        }
        let (words, [tag, second]) = (mem.words(mark.at), header.encode(mark));
        words.store(1, second, Pair::Relaxed);
        words.store(0, tag, Pair::Record);
    }

    #[inline(never)]
    fn store_sum(self, mark: Bookmark, header: RecordHeader) {
        let sum = header.sum(&mark, self.arena.mem.read_own(mark.body(), header.len, digest));
        self.arena.mem.store(header.sum_at(&mark), sum, Pair::Relaxed);
    }

    /// Asks for the line after that of the header at `mark`, so that a short record's two come together.
    #[inline(always)]
    pub fn expect(self, mark: &Bookmark) {
        self.arena.mem.prefetch::<64>(mark.at, false);
    }

    /// Asks for the lines that will soon be wanted, going on from `mark`.
    #[inline(always)]
    pub fn prefetch(self, mark: &Bookmark, write: bool) {
        self.arena.mem.prefetch::<AHEAD>(mark.at, write);
        self.arena.mem.prefetch::<{ AHEAD + 64 }>(mark.at, write);
    }

    /// Appends a record's body to `copy`, and says whether it is whole. Others may be writing there: the caller checks that afterwards.
    #[inline]
    pub fn copy(self, mark: &Bookmark, header: RecordHeader, copy: &mut Vec<u8>) -> bool {
        let start = copy.len();
        copy.resize(start + header.len, 0);
        self.arena.mem.snapshot(mark.body(), &mut copy[start..]);
        !header.summed || self.has_sum(mark, header, digest(&copy[start..]))
    }

    /// Whether a record that nobody can overwrite is whole.
    #[inline(always)]
    pub fn is_whole(self, mark: &Bookmark, header: RecordHeader) -> bool {
        !header.summed || self.passes(*mark, header)
    }

    #[inline(never)]
    fn passes(self, mark: Bookmark, header: RecordHeader) -> bool {
        self.has_sum(&mark, header, self.arena.mem.read(mark.body(), header.len, digest))
    }

    fn has_sum(self, mark: &Bookmark, header: RecordHeader, digest: u64) -> bool {
        self.arena.mem.load(header.sum_at(mark), Pair::Relaxed) == header.sum(mark, digest)
    }
}
