//! Checking topics, and rebuilding them.
//!
//! On a disk, a segment is opened only once all before it has been synced. So a power cut can spoil only the newest, and there
//! only records whose publish had not returned.

use crate::engine::Machine;
use crate::engine::machine::Barrier;
use crate::engine::parts::disk::Site;
use crate::engine::parts::{Soundness, require};
use crate::engine::rules::Rule;
use crate::format::checksum::digest_words;
use crate::format::topic::{
    Bookmark, Closure, Column, HEADER_WORDS, MAX_OFFSET, Newest, TopicArea, TopicLayout, Writer,
};

/// No topic reaches this segment, and twice as much still fits its field.
const LAST_SEGMENT: u64 = 1 << 48;
/// Nor does one reach this offset or position.
const FURTHEST: u64 = MAX_OFFSET + MAX_OFFSET / 2;

view! {
    /// Checking and rebuilding topics.
    TopicRepairs, topic_repairs
}

impl<M: Machine> TopicRepairs<'_, M> {
    /// Checks an area. With `content`, it reads every record, and otherwise only the headers of the newest segment.
    pub fn audit(self, area: TopicArea, content: bool) -> Soundness {
        let arena = self.arena;
        require(arena.seats().are_sound(&area), "it has a seat for a peer that does not exist")?;
        let newest = arena.catalog().newest(&area);
        require(newest.segment() < LAST_SEGMENT, "its newest segment is unknown")?;
        if !newest.is_live() {
            return Ok(());
        }
        let topic = arena.catalog().layout(area).ok_or("its sizes are damaged")?;
        require(arena.catalog().has_whole_name(&area), "its name is damaged")?;
        let is_seated = |peer| arena.seats().is_taken(&area, peer);
        require(arena.names().are_sound(&area, is_seated), "its subscribers are damaged")?;
        let oldest = arena.segments().oldest(&topic).segment();
        if content && let Some(from) = Some(oldest).filter(|&from| newest.segment() < from + topic.sizes.entries) {
            (from..=newest.segment()).try_for_each(|segment| self.audit_records(&topic, segment))?;
        }
        let soundness = self.audit_table(&topic, oldest, newest);
        arena.mem.read_barrier(Barrier::Overtake);
        if arena.catalog().newest(&area) == newest { soundness } else { Ok(()) }
    }

    /// The beginning of `segment`, if that could be one.
    fn beginning(self, topic: &TopicLayout, segment: u64) -> Option<Bookmark> {
        // An entry that is vacant reads as zeros for the lap before. With that key, zeros in the ring would pass for a header.
        let is_plausible = |mark: &Bookmark| {
            mark.key != 0 && mark.position.is_multiple_of(HEADER_WORDS) && mark.position.max(mark.offset) < FURTHEST
        };
        self.arena.segments().beginning(topic, segment).filter(is_plausible)
    }

    /// Whether `segment` has a record, and so has been open.
    fn has_records(self, topic: &TopicLayout, segment: u64) -> bool {
        self.beginning(topic, segment).is_some_and(|mark| self.arena.topic_rings().header(topic, &mark).is_some())
    }

    /// Whether a segment that begins at `later` could follow one that begins at `earlier`.
    fn follows(earlier: Bookmark, later: Bookmark) -> bool {
        earlier.position < later.position && earlier.offset <= later.offset
    }

    /// Whether a segment begins after the records of the one before. New records would otherwise overwrite some that can be borrowed.
    fn is_clear(self, topic: &TopicLayout, (segment, beginning): (u64, Bookmark)) -> bool {
        let end = |earlier| self.arena.topic_rings().walk(topic, earlier, |mark, _| mark.offset < beginning.offset);
        self.beginning(topic, segment - 1).is_none_or(|earlier| end(earlier).position < beginning.position)
    }

    fn audit_table(self, topic: &TopicLayout, oldest: u64, newest: Newest) -> Soundness {
        let (arena, segments, last) = (self.arena, self.arena.segments(), newest.segment());
        let (is_open, damaged) = (newest.closure() == Closure::Open, "its table of segments is damaged");
        require(oldest <= last + u64::from(!is_open) && last + 2 <= oldest + topic.sizes.entries, damaged)?;
        require(newest == Newest::new(last, newest.closure(), newest.span()), damaged)?;
        require((1..=topic.sizes.longest_span()).contains(&newest.span()), damaged)?;
        let beginning = self.beginning(topic, last).ok_or(damaged)?;
        let length = if is_open { arena.advances().length(topic, newest) } else { 0 };
        require(length <= topic.words_after(&beginning), damaged)?;
        require(oldest >= last || self.is_clear(topic, (last, beginning)), damaged)?;
        (oldest..last).rev().try_fold(beginning, |later, segment| {
            let is_kept = |earlier: &Bookmark| earlier.position + topic.sizes.ring >= beginning.position + length;
            self.beginning(topic, segment)
                .filter(is_kept)
                .filter(|&earlier| Self::follows(earlier, later))
                .ok_or(damaged)
        })?;

        // These are read before the records, which can only become more.
        let writer = Writer::of(arena.writers().word(&topic.area), last);
        let furthest = arena.names().live(&topic.area).map(|entry| arena.names().committed(entry.at)).max();
        let [first, start, key] =
            [Column::First, Column::Start, Column::Key].map(|column| segments.get(topic, last + 1, column));
        let is_counted = |mark: &Bookmark| first.is_none_or(|first| mark.offset < first);
        let mut has_hint = !matches!(writer, Writer::Nobody { records: 1.., .. } | Writer::Nobody { words: 1.., .. });
        let end = arena.topic_rings().walk(topic, beginning, |mark, header| {
            let after = mark.after(1, header.words());
            let (records, words) = (after.offset - beginning.offset, after.position - beginning.position);
            has_hint |= writer == Writer::Nobody { records, words };
            is_counted(mark)
        });
        require(has_hint || !is_open, "its newest records are damaged")?;
        require(!is_open || [first, start, key] == [None; 3], damaged)?;
        require(!self.has_records(topic, last + 1), damaged)?;
        let is_end = |first| (beginning.offset..FURTHEST).contains(&first);
        require(first.is_none_or(is_end) && (first.is_some() || start.is_none()), damaged)?;
        let is_after = |start: u64| (end.position + 1..FURTHEST).contains(&start) && start.is_multiple_of(HEADER_WORDS);
        require(start.is_none_or(is_after) && (oldest <= last || self.beginning(topic, oldest).is_some()), damaged)?;
        let is_vacant = |segment| {
            [Column::First, Column::Start].iter().all(|&column| segments.get(topic, segment, column).is_none())
        };
        require((last + 2..oldest + topic.sizes.entries).all(is_vacant), damaged)?;
        require(furthest <= Some(first.unwrap_or(end.offset)), "a subscriber is beyond its last record")
    }

    fn audit_records(self, topic: &TopicLayout, segment: u64) -> Soundness {
        let (arena, rings, mut copy) = (self.arena, self.arena.topic_rings(), Vec::new());
        let Some(beginning) = arena.segments().beginning(topic, segment) else { return Ok(()) };
        let (next, mut is_whole) = (arena.segments().beginning(topic, segment + 1), true);
        let count = || arena.segments().get(topic, segment + 1, Column::First);
        let counted = count();
        let end = rings.walk(topic, beginning, |mark, header| {
            let counts = counted.is_none_or(|counted| mark.offset < counted);
            copy.clear();
            is_whole &= !counts || !header.summed || rings.copy(mark, header, &mut copy);
            counts
        });
        // An import that skips offsets leaves none of the room between two segments.
        let is_skip = |next: Bookmark| {
            next.position == end.position + HEADER_WORDS || next.position.is_multiple_of(topic.sizes.ring)
        };
        is_whole &= next.is_none_or(|next| end.offset == next.offset || is_skip(next));
        arena.mem.read_barrier(Barrier::Overtake);
        let has_changed = || count() != counted || arena.segments().oldest(topic).segment() > segment;
        require(is_whole || has_changed(), "it has a damaged record")
    }

    /// Rebuilds every topic, and says how many damaged things it found. In the `same_boot`, no power cut explains a bad record.
    pub fn rebuild(self, site: Site, same_boot: bool) -> u64 {
        let (arena, catalog) = (self.arena, self.arena.catalog());
        let rebuild = |area: TopicArea| {
            arena.seats().reset(&area);
            let newest = catalog.newest(&area);
            match catalog.layout(area).filter(|_| newest.is_live()) {
                Some(topic) => self.rebuild_topic(&topic, newest, site, same_boot),
                None => {
                    let vacant = Newest::new(newest.segment() % LAST_SEGMENT, Closure::Closed, 0).deleted();
                    arena.segments().swap_newest(&area, newest, vacant);
                    u64::from(newest.is_live())
                }
            }
        };
        catalog.areas().map(rebuild).sum()
    }

    /// The last segment that has records, and its beginning. If the word for that is damaged, the table still shows it.
    fn last_segment(
        self,
        topic: &TopicLayout,
        oldest: u64,
        newest: Newest,
        same_boot: bool,
    ) -> Option<(u64, Bookmark)> {
        let at = |segment: u64| Some((segment, self.beginning(topic, segment).filter(|_| segment < LAST_SEGMENT)?));
        let next =
            |&(segment, earlier): &(u64, Bookmark)| at(segment + 1).filter(|later| Self::follows(earlier, later.1));
        // Opening a segment is not synced, so the disk may have the entry after it, and not the word.
        let beyond = if same_boot || !self.arena.obeys(Rule::RebuildHeedsNewest) { 2 } else { 3 };
        let is_plausible = |&(segment, _): &(u64, Bookmark)| {
            self.beginning(topic, segment + beyond).is_none() && !(same_boot && self.has_records(topic, segment + 1))
        };
        at(newest.segment()).filter(is_plausible).or_else(|| {
            let from = at(newest.segment()).or_else(|| at(oldest));
            std::iter::successors(from, next).take(topic.sizes.entries as usize).last()
        })
    }

    fn rebuild_topic(self, topic: &TopicLayout, newest: Newest, site: Site, same_boot: bool) -> u64 {
        let (arena, segments, names, area) = (self.arena, self.arena.segments(), self.arena.names(), &topic.area);
        let has_twin = |name: &str| arena.catalog().find(name).is_some_and(|found| found.area != *area);
        let own_name = arena.catalog().topics().find(|found| found.0.area == *area).map(|found| found.1);
        if !arena.catalog().has_whole_name(area) || own_name.is_some_and(|name| has_twin(&name)) {
            arena.catalog().rename(area, &format!("recovered-{}", area.number));
        }
        names.reset(area, true);
        if arena.obeys(Rule::RebuildRenewsKeys) {
            // The ring may have headers of records that are lost, at positions that will be used again.
            segments.renew_keys(topic, digest_words([site.epoch, topic.id]));
        }
        let oldest = segments.oldest(topic).segment();
        let (last, end, damaged) = match self.last_segment(topic, oldest, newest, same_boot) {
            // Even the newest has been given up, and its records may have been overwritten.
            Some((last, _)) if oldest == last + 1 && self.beginning(topic, oldest).is_some() => {
                let end = segments.get(topic, oldest, Column::First).unwrap_or(0);
                segments.begin(topic, oldest, end);
                (oldest, end, 0)
            }
            Some((last, beginning)) => {
                let (end, damaged) = self.count(topic, last, beginning, same_boot);
                let first = self.first_segment(topic, oldest, (last, beginning));
                segments.restrict(topic, first, last, Some(end));
                (last, end, damaged + u64::from(first > oldest))
            }
            None => {
                let offsets = names.live(area).map(|entry| names.committed(entry.at));
                let end = offsets.filter(|&offset| offset < MAX_OFFSET).max().unwrap_or(0);
                let segment = newest.segment() % (LAST_SEGMENT / 2) + 2;
                segments.begin(topic, segment, end);
                (segment, end, 1)
            }
        };
        segments.swap_newest(area, newest, Newest::new(last, Closure::Closed, 1));
        arena.writers().reset(area);
        for entry in names.live(area).filter(|_| arena.obeys(Rule::RebuildClampsSubscribers)) {
            if names.committed(entry.at) > end {
                names.commit(entry.at, end);
            }
        }
        damaged
    }

    /// The offset after the records of the newest segment, and how many of those are damaged.
    fn count(self, topic: &TopicLayout, segment: u64, beginning: Bookmark, same_boot: bool) -> (u64, u64) {
        let (arena, rings) = (self.arena, self.arena.topic_rings());
        let counted = arena.segments().get(topic, segment + 1, Column::First).filter(|&end| end >= beginning.offset);
        let end = rings.walk(topic, beginning, |mark, header| {
            counted.is_none_or(|counted| mark.offset < counted)
                && (same_boot || rings.is_whole(mark, header) || !arena.obeys(Rule::RebuildChecksRecordSums))
        });
        let known = match Writer::of(arena.writers().word(&topic.area), segment) {
            Writer::Nobody { records, .. } | Writer::Once { records, .. } if same_boot => beginning.offset + records,
            _ => 0,
        };
        // Readers are told that they have missed any which are known to have been there.
        (end.offset.max(known), known.saturating_sub(end.offset))
    }

    /// The oldest segment that leads up to the last.
    fn first_segment(self, topic: &TopicLayout, oldest: u64, last: (u64, Bookmark)) -> u64 {
        let least = (last.0 + 2).saturating_sub(topic.sizes.entries).max(if oldest <= last.0 + 1 { oldest } else { 0 });
        if least < last.0 && !self.is_clear(topic, last) {
            return last.0;
        }
        let before = |&(segment, later): &(u64, Bookmark)| {
            let earlier = self.beginning(topic, segment.checked_sub(1).filter(|&segment| segment >= least)?)?;
            let is_kept = earlier.position + topic.sizes.ring > last.1.position;
            (is_kept && Self::follows(earlier, later)).then_some((segment - 1, earlier))
        };
        std::iter::successors(Some(last), before).last().unwrap_or(last).0
    }
}
