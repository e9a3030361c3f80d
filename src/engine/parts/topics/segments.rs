//! A topic's segments: stretches of its ring that are filled, and later given up, one after another.
//!
//! Each word of a segment's entry is decided by the first CAS, so anyone can close one segment and open the next.

use crate::engine::Machine;
use crate::engine::machine::Pair;
use crate::engine::parts::put;
use crate::format::checksum::digest_words;
use crate::format::topic::{Bookmark, Column, Newest, Oldest, TopicArea, TopicLayout, at};

const COLUMNS: [Column; 3] = [Column::First, Column::Start, Column::Key];

view! {
    /// The topics' tables of segments, and the words for the newest and the oldest.
    Segments, segments
}

impl<M: Machine> Segments<'_, M> {
    /// Replaces the word for the newest, if it is still `from`.
    pub fn swap_newest(self, area: &TopicArea, from: Newest, to: Newest) -> bool {
        self.arena.mem.cas(area.at + at::NEWEST, from.0, to.0, Pair::Segment).is_ok()
    }

    /// The word for the oldest.
    pub fn oldest(self, topic: &TopicLayout) -> Oldest {
        Oldest(self.arena.mem.load(topic.area.at + at::OLDEST, Pair::Segment))
    }

    /// Replaces it, if it is still `from`.
    pub fn swap_oldest(self, topic: &TopicLayout, from: Oldest, to: Oldest) -> bool {
        self.arena.mem.cas(topic.area.at + at::OLDEST, from.0, to.0, Pair::Segment).is_ok()
    }

    /// Makes whoever is about to give up segments look at the subscribers again, and returns the oldest.
    pub fn rewind(self, topic: &TopicLayout) -> u64 {
        loop {
            let oldest = self.oldest(topic);
            if self.swap_oldest(topic, oldest, oldest.rewound()) {
                return oldest.segment();
            }
        }
    }

    /// A value of `segment`, if it has been decided. It is right if the segment is still kept afterwards.
    pub fn get(self, topic: &TopicLayout, segment: u64, column: Column) -> Option<u64> {
        topic.value(segment, self.arena.mem.load(topic.entry(segment, column), Pair::Segment))
    }

    /// The place of its first record, on the same terms.
    pub fn beginning(self, topic: &TopicLayout, segment: u64) -> Option<Bookmark> {
        let [first, start, key] = COLUMNS.map(|column| self.get(topic, segment, column));
        Some(topic.beginning([first?, start?, key?]))
    }

    /// A value of the segment after `closed`, which is what `propose` gives unless another has been decided.
    /// `None` if it gives none, or `closed` is out of date.
    pub fn decide(
        self,
        topic: &TopicLayout,
        closed: Newest,
        column: Column,
        propose: impl FnOnce() -> Option<u64>,
    ) -> Option<u64> {
        let (mem, segment) = (&self.arena.mem, closed.segment() + 1);
        let at = topic.entry(segment, column);
        let found = mem.load(at, Pair::Segment);
        let is_current = || mem.load(topic.area.at + at::NEWEST, Pair::Segment) == closed.0;
        let decided = topic.value(segment, found).or_else(|| {
            let word = topic.filled(segment, propose().filter(|_| is_current())?);
            topic.value(segment, mem.cas(at, found, word, Pair::Segment).err().unwrap_or(word))
        });
        decided.filter(|_| is_current())
    }

    /// A key for `segment`.
    pub fn key_for(self, topic: &TopicLayout, segment: u64) -> u64 {
        digest_words([self.arena.mem.load(topic.area.at + at::SALT, Pair::Relaxed), segment])
    }

    /// For the editor or a rebuild: later segments get keys that none has had.
    pub fn renew_keys(self, topic: &TopicLayout, salt: u64) {
        put(&self.arena.mem, topic.area.at + at::SALT, salt);
    }

    /// For the editor or a rebuild: the segments are those from `oldest` to `newest`, and only its `end` is decided of later ones.
    pub fn restrict(self, topic: &TopicLayout, oldest: u64, newest: u64, end: Option<u64>) {
        for segment in newest + 1..oldest + topic.sizes.entries {
            for column in COLUMNS {
                let value = end.filter(|_| (segment, column) == (newest + 1, Column::First));
                let word = value.map_or(topic.vacant(segment), |value| topic.filled(segment, value));
                put(&self.arena.mem, topic.entry(segment, column), word);
            }
        }
        put(&self.arena.mem, topic.area.at + at::OLDEST, Oldest::new(oldest).0);
    }

    /// For the editor or a rebuild: the topic has only `segment`, which is empty and begins at `offset`.
    pub fn begin(self, topic: &TopicLayout, segment: u64, offset: u64) {
        self.restrict(topic, segment, segment, None);
        for (column, value) in COLUMNS.into_iter().zip([offset, 0, self.key_for(topic, segment)]) {
            put(&self.arena.mem, topic.entry(segment, column), topic.filled(segment, value));
        }
    }
}
