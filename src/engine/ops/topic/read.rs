//! Reading a topic. A reader stores nothing, but for a named subscriber's own offset.
//!
//! It looks at a header, and then at the word for the newest segment. If that has not changed, the record counts, and its room
//! has not been given up. Only after a change does it read the table.

use super::Halt;
use crate::engine::Machine;
use crate::engine::machine::Barrier;
use crate::engine::rules::Rule;
use crate::format::topic::{Bookmark, Closure, Column, Newest, RecordHeader, TIME, TopicLayout};

/// A word that is never the newest.
const UNSEEN: Newest = Newest(u64::MAX);

/// How far a reader has come. None of it is shared.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// Where its next record is.
    pub mark: Bookmark,
    /// The segment of that place.
    pub segment: u64,
    /// The offset at which that ends, if this is known.
    end: u64,
    /// The word for the newest, as of which that holds and the segment is kept.
    seen: Newest,
    /// How many records it has lost since the caller last cleared this.
    pub missed: u64,
}

impl Reading {
    const fn new(segment: u64, mark: Bookmark) -> Self {
        Self { mark, segment, end: u64::MAX, seen: UNSEEN, missed: 0 }
    }

    /// Goes past the record that has been found.
    #[inline(always)]
    pub const fn pass(&mut self, header: RecordHeader) {
        self.mark = self.mark.after(1, header.words());
    }
}

/// Where to begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// At this offset, or the nearest that is kept.
    Offset(u64),
    /// At the first record with this time or a later one.
    Time(u64),
}

/// What a reader does with a body.
#[derive(Debug)]
pub enum Access<'a> {
    /// Nothing.
    None,
    /// It reads it in place, since publishers wait for this reader.
    Borrow,
    /// It has it appended here.
    Copy(&'a mut Vec<u8>),
}

view! {
    /// Reading records.
    Reads, reads
}

impl<M: Machine> Reads<'_, M> {
    /// Whether the word for the newest is still as `reading` saw it, after all that has been read.
    #[inline(always)]
    fn is_unchanged(self, topic: &TopicLayout, reading: &Reading) -> bool {
        self.arena.mem.read_barrier(Barrier::Overtake);
        self.arena.catalog().newest(&topic.area) == reading.seen || !self.arena.obeys(Rule::ReaderChecksNewest)
    }

    /// The next record, if it is quickly found and can be borrowed. The caller then [passes](Reading::pass) it.
    #[inline(always)]
    pub fn try_borrow(self, topic: &TopicLayout, reading: &Reading) -> Option<RecordHeader> {
        let (rings, mark) = (self.arena.topic_rings(), &reading.mark);
        let header = rings.header(topic, mark)?;
        rings.prefetch(mark, false);
        (mark.offset < reading.end && self.is_unchanged(topic, reading) && rings.is_whole(mark, header))
            .then_some(header)
    }

    /// The same for a record whose body is appended to `copy`. Otherwise that is left as it was.
    #[inline(always)]
    pub fn try_copy(self, topic: &TopicLayout, reading: &Reading, copy: &mut Vec<u8>) -> Option<RecordHeader> {
        let (rings, mark, start) = (self.arena.topic_rings(), &reading.mark, copy.len());
        let header = rings.header(topic, mark).filter(|_| mark.offset < reading.end)?;
        if rings.copy(mark, header, copy) && self.is_unchanged(topic, reading) {
            return Some(header);
        }
        copy.truncate(start);
        None
    }

    /// Whether there is surely nothing to read, by the cheapest look that there is.
    #[inline(always)]
    pub fn is_caught_up(self, topic: &TopicLayout, reading: &Reading) -> bool {
        self.arena.topic_rings().expect(&reading.mark);
        self.arena.topic_rings().header(topic, &reading.mark).is_none() && self.is_in_newest(topic, reading)
    }

    /// Whether `reading` is in the newest segment, and knows that nothing has happened to it.
    #[inline(always)]
    pub fn is_in_newest(self, topic: &TopicLayout, reading: &Reading) -> bool {
        reading.end == u64::MAX && self.arena.catalog().newest(&topic.area) == reading.seen
    }

    /// The next record, if there is one. Those that have been overwritten or are damaged count as missed.
    pub fn next(
        self,
        topic: &TopicLayout,
        reading: &mut Reading,
        mut access: Access<'_>,
    ) -> Result<Option<RecordHeader>, Halt> {
        let (arena, rings) = (self.arena, self.arena.topic_rings());
        let start = if let Access::Copy(copy) = &access { copy.len() } else { 0 };
        loop {
            let newest = arena.advances().newest(topic)?;
            let oldest = arena.segments().oldest(topic).segment();
            if reading.segment < oldest {
                self.enter(topic, reading, oldest)?;
                continue;
            }
            let (segment, mark) = (reading.segment, reading.mark);
            let is_closed =
                segment < newest.segment() || (segment == newest.segment() && newest.closure() != Closure::Open);
            let end = || arena.segments().get(topic, segment + 1, Column::First).filter(|_| is_closed);
            let known_end = end();
            let mut found = rings.header(topic, &mark).filter(|_| known_end.is_none_or(|end| mark.offset < end));
            let is_uncounted = is_closed && known_end.is_none();
            if is_uncounted && found.is_some() && self.is_in_doubt(topic, &mark) {
                found = None;
            }
            let is_whole = match (&mut access, found) {
                (Access::Copy(copy), Some(header)) => rings.copy(&mark, header, copy),
                _ => true,
            };

            arena.mem.read_barrier(Barrier::Overtake);
            let is_kept = arena.segments().oldest(topic).segment() <= segment || !arena.obeys(Rule::CopyChecksOldest);
            let is_same = arena.advances().newest(topic)? == newest || !arena.obeys(Rule::ReaderChecksNewest);
            let holds = is_kept && (known_end.is_some() || (is_same && end().is_none()));
            let is_whole = holds
                && is_whole
                && found.is_none_or(|header| !matches!(access, Access::Borrow) || rings.is_whole(&mark, header));
            if let (Access::Copy(copy), false) = (&mut access, is_whole) {
                copy.truncate(start);
            }
            if !holds {
                continue;
            }
            (reading.end, reading.seen) = (known_end.unwrap_or(u64::MAX), if is_uncounted { UNSEEN } else { newest });
            match found {
                Some(header) if is_whole => return Ok(Some(header)),
                Some(header) => {
                    reading.pass(header);
                    reading.missed += 1;
                }
                None if segment < newest.segment() => self.enter(topic, reading, segment + 1)?,
                None => return Ok(None),
            }
        }
    }

    /// Whether a record whose segment is closed but not yet counted may turn out void. Its publish has then not returned.
    fn is_in_doubt(self, topic: &TopicLayout, mark: &Bookmark) -> bool {
        let mut footprints = self.arena.seats().footprints(topic.area);
        footprints.any(|footprint| footprint.start == mark.position) && self.arena.obeys(Rule::AwaitCount)
    }

    /// The place of the first record of `segment`, unless that is no longer kept.
    fn beginning(self, topic: &TopicLayout, segment: u64) -> Result<Option<Bookmark>, Halt> {
        let beginning = self.arena.segments().beginning(topic, segment);
        let is_kept = self.arena.segments().oldest(topic).segment() <= segment;
        self.arena.advances().newest(topic)?;
        if is_kept { beginning.map(Some).ok_or(Halt::Damaged) } else { Ok(None) }
    }

    /// Goes on to `segment`, unless that is no longer kept either.
    fn enter(self, topic: &TopicLayout, reading: &mut Reading, segment: u64) -> Result<(), Halt> {
        if let Some(mark) = self.beginning(topic, segment)? {
            let missed = reading.missed.saturating_add(mark.offset.saturating_sub(reading.mark.offset));
            *reading = Reading { missed, ..Reading::new(segment, mark) };
        }
        Ok(())
    }

    /// A reading that is at `goal`. That costs a search of the table, and a walk through one segment.
    pub fn seek(self, topic: &TopicLayout, goal: Goal) -> Result<Reading, Halt> {
        let is_early = |reading: &Reading, header: RecordHeader| match goal {
            Goal::Offset(offset) => reading.mark.offset < offset,
            Goal::Time(time) => TIME.widen(header.time, self.arena.mem.wall_coarse()) < time,
        };
        'search: loop {
            let mut low = self.arena.segments().oldest(topic).segment();
            let last = self.arena.advances().newest(topic)?.segment().max(low);
            let mut high = last;
            // The last segment whose first record is early, or else the oldest.
            while low < high {
                let middle = (low + high).div_ceil(2);
                let Some(mark) = self.beginning(topic, middle)? else { continue 'search };
                let mut probe = Reading::new(middle, mark);
                let is_before =
                    self.next(topic, &mut probe, Access::None)?.is_some_and(|found| is_early(&probe, found));
                (low, high) = if is_before { (middle, high) } else { (low, middle - 1) };
            }
            let Some(mark) = self.beginning(topic, low)? else { continue };
            let mut reading = Reading::new(low, mark);
            // It does not chase a publisher beyond the segments that there were.
            while let Some(header) = self.next(topic, &mut reading, Access::None)?
                && is_early(&reading, header)
                && reading.segment <= last
            {
                reading.pass(header);
            }
            return Ok(Reading { missed: 0, ..reading });
        }
    }
}
