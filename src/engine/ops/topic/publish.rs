//! Publishing: become the writer, claim room, fill it, and store the header.
//!
//! ```text
//! the writer                              anyone else
//!   set its footprint; light barrier        CAS the segment to "closing"
//!   still open? write the body              heavy barrier
//!   store the header; light barrier         count the records
//!   still open? then the record counts      mark a footprint that lies after them as void
//!   if not: see whether it is void
//! ```
//!
//! So a writer that stops is passed after a few microseconds, and when it resumes it publishes its record anew.

use super::Halt;
use crate::engine::Machine;
use crate::engine::machine::Barrier;
use crate::engine::parts::conditions::Condition;
use crate::engine::rules::Rule;
use crate::format::inside::Inside;
use crate::format::sizes::FRONT_BYTES;
use crate::format::topic::{Bookmark, Closure, Newest, RecordHeader, TopicLayout, Writer, record_words};

/// Spins between two looks at another publisher's writer word.
const SPINS: u32 = 16;
/// The most records that a publisher adds alone before it stays the writer.
const LONGEST_WAIT: u32 = 1 << 16;

/// How a publisher writes. Where this is a constant, it pays only for what that needs.
#[derive(Clone, Copy, Debug)]
struct Manner {
    /// Whether it stays the writer.
    is_steady: bool,
    /// Whether heavy barriers reach it.
    is_reached: bool,
    summed: bool,
}

/// The only way to be steady.
const STEADY: Manner = Manner { is_steady: true, is_reached: true, summed: false };

/// What a publisher knows. None of it is shared.
#[derive(Debug)]
pub struct Appender {
    topic: TopicLayout,
    peer: u16,
    /// The addresses of its seat, and of the topic's first words.
    seat: Inside,
    area: Inside,
    /// The open segment, while this is its writer, with the places of its first record and its next.
    open: Option<(Newest, Bookmark)>,
    mark: Bookmark,
    /// The position that records may reach without a further check. Zero while it is not the writer.
    limit: u64,
    /// What it last put in the writer word.
    word: u64,
    manner: Manner,
    /// How often in a row it has been the writer, and how often it must be to stay so.
    streak: (u32, u32),
    has_company: bool,
    /// How many of its records in a row have been void.
    voided: u8,
}

impl Appender {
    /// The place of the record that it has claimed.
    #[inline(always)]
    pub const fn mark(&self) -> &Bookmark {
        &self.mark
    }

    /// Whether no other publisher has been at work lately.
    pub const fn seems_alone(&self) -> bool {
        !self.has_company || self.streak.0 >= self.streak.1
    }

    fn meet_company(&mut self) {
        let wait = if self.manner.is_steady { LONGEST_WAIT.min(2 * self.streak.1 + 1) } else { self.streak.1 };
        (self.streak, self.manner.is_steady, self.has_company) = ((0, wait), false, true);
    }
}

view! {
    /// Publishing records.
    Publishes, publishes
}

impl<M: Machine> Publishes<'_, M> {
    /// Makes `peer` a publisher.
    pub fn appender(self, topic: &TopicLayout, peer: u16) -> Result<Appender, Halt> {
        self.arena.seats().take(&topic.area, peer);
        self.arena.advances().newest(topic)?;
        Ok(Appender {
            topic: *topic,
            peer,
            seat: self.arena.geo.inside(topic.area.seat(peer)),
            area: self.arena.geo.inside(topic.area.at),
            open: None,
            mark: Bookmark::default(),
            limit: 0,
            word: u64::MAX,
            manner: Manner { is_steady: false, is_reached: self.arena.mem.may_go_solo(), summed: self.arena.on_disk },
            streak: (0, 8 * M::PATIENCE),
            has_company: false,
            voided: 0,
        })
    }

    /// Whether the writer's segment is still open, after a store that whoever closes it must see.
    #[inline(always)]
    fn is_still_open(self, appender: &Appender, manner: Manner) -> bool {
        if manner.is_reached {
            self.arena.mem.light_barrier(Barrier::Segment);
        } else {
            self.arena.mem.barrier(Barrier::Segment);
        }
        matches!(appender.open, Some((open, _)) if open == self.arena.catalog().newest_at(appender.area))
    }

    /// Claims room for a body of `len` bytes, if it is the writer and its segment has that.
    #[inline(always)]
    pub fn try_claim(self, appender: &mut Appender, len: usize) -> bool {
        self.try_claim_as(appender, len, appender.manner)
    }

    /// Publishes a short body, if it is steady and its segment has room. Otherwise no record counts.
    #[inline(always)]
    pub fn try_append(self, appender: &mut Appender, body: &[u8], time: u64) -> Option<u64> {
        if !appender.manner.is_steady || body.len() > FRONT_BYTES || !self.try_claim_as(appender, body.len(), STEADY) {
            return None;
        }
        self.arena.topic_rings().write_short(&appender.mark, body);
        match self.commit_as(appender, body.len(), time, STEADY) {
            Ok(None) => self.abandon(appender),
            Ok(offset) => return offset,
            Err(_) => {}
        }
        None
    }

    #[inline(always)]
    fn try_claim_as(self, appender: &mut Appender, len: usize, manner: Manner) -> bool {
        let positions = appender.mark.position..appender.mark.position + record_words(len, manner.summed);
        if positions.end > appender.limit || len > appender.topic.sizes.max_record() {
            return false;
        }
        self.arena.seats().tread(appender.seat, positions);
        let is_open = self.is_still_open(appender, manner) || !self.arena.obeys(Rule::WriteOnlyWhileOpen);
        if !is_open {
            self.lose(appender);
        }
        is_open
    }

    /// Notes that someone else has closed the writer's segment.
    #[cold]
    fn lose(self, appender: &mut Appender) {
        appender.meet_company();
        self.abandon(appender);
    }

    /// Claims room for a body of `len` bytes, which is no more than the topic allows.
    ///
    /// With `offset`, the record gets that one unless the topic is past it.
    #[inline(never)]
    pub fn claim(self, appender: &mut Appender, len: usize, offset: Option<u64>) -> Result<(), Halt> {
        let (advances, topic, words) =
            (self.arena.advances(), appender.topic, record_words(len, appender.manner.summed));
        self.arena.disk().healthy().map_err(|_| Halt::Sync)?;
        loop {
            let (open, beginning) = match appender.open {
                Some(open) => open,
                None => self.become_writer(appender, words)?,
            };
            let next = appender.mark.offset.max(offset.unwrap_or(0));
            // Only a segment's first record may be longer than usual.
            let length = if appender.mark == beginning { advances.length(&topic, open).min(words) } else { 0 };
            appender.limit = beginning.position + length.max(topic.sizes.segment).min(topic.words_after(&beginning));
            if next == appender.mark.offset && self.try_claim(appender, len) {
                appender.limit = appender.limit.min(beginning.position + topic.sizes.segment);
                return Ok(());
            } else if appender.open.is_some() {
                advances.close_own(&topic, open, (appender.mark, next), topic.sizes.span_for(words));
                self.resign(appender);
            }
        }
    }

    /// Becomes the writer of the open segment, first opening one if need be. It passes a writer that does not get on.
    fn become_writer(self, appender: &mut Appender, words: u64) -> Result<(Newest, Bookmark), Halt> {
        let (arena, topic, peer) = (self.arena, appender.topic, appender.peer);
        let (mut seen, mut looks) = (0, 0_u32);
        loop {
            // In this order, the word cannot be for a later segment.
            let word = arena.writers().word(&topic.area);
            let newest = arena.advances().newest(&topic)?;
            (seen, looks) = (word, if word == seen { looks + 1 } else { 0 });
            match Some(Writer::of(word, newest.segment())).filter(|_| newest.closure() == Closure::Open) {
                Some(Writer::Nobody { records, words: used }) => {
                    if let Some(open) = self.try_to_write(appender, (word, newest), (records, used), words)? {
                        return Ok(open);
                    }
                }
                Some(Writer::Once { patience, .. }) if looks < (8 * M::PATIENCE) << patience => arena.mem.spin(SPINS),
                _ => arena.advances().advance(&topic, peer, newest, topic.sizes.span_for(words))?,
            }
        }
    }

    /// Takes a writer `word` which says that the segment has so many `records` in so many words.
    fn try_to_write(
        self,
        appender: &mut Appender,
        (word, open): (u64, Newest),
        (records, used): (u64, u64),
        words: u64,
    ) -> Result<Option<(Newest, Bookmark)>, Halt> {
        let (arena, topic, peer) = (self.arena, appender.topic, appender.peer);
        let beginning = arena.segments().beginning(&topic, open.segment());
        let Some(beginning) = beginning.filter(|beginning| used <= topic.words_after(beginning)) else {
            return if arena.advances().newest(&topic)? == open { Err(Halt::Damaged) } else { Ok(None) };
        };
        if word != appender.word && appender.word != u64::MAX {
            appender.meet_company();
        }
        let is_steady = appender.streak.0 >= appender.streak.1 && appender.manner.is_reached && !arena.on_disk;
        // A long copy, a fault on a disk's page and a record that has been void before each get more time.
        let patience = (words >> 11).max(1).ilog2() as u8 + 4 * u8::from(arena.on_disk) + appender.voided;
        let once = Writer::Once { peer, records, patience: patience.min(Writer::MOST_PATIENT) };
        let mine = if is_steady { Writer::Steady { peer } } else { once }.encode(open.segment());
        if !arena.writers().swap(&topic.area, word, mine) {
            return Ok(None);
        }
        // A sleeper that has not seen this word calls for no heavy barrier.
        arena.mem.barrier_after_cas(Barrier::Sleep);
        appender.mark = arena.topic_rings().walk(&topic, beginning.after(records, used), |_, _| true);
        (appender.word, appender.manner.is_steady, appender.open) = (mine, is_steady, Some((open, beginning)));
        appender.streak.0 = appender.streak.0.saturating_add(1);
        Ok(appender.open)
    }

    /// Stops being the writer. This is a full barrier.
    #[inline(never)]
    pub fn resign(self, appender: &mut Appender) {
        if let Some((open, beginning)) = appender.open.take() {
            let (records, words) =
                (appender.mark.offset - beginning.offset, appender.mark.position - beginning.position);
            let (records, words) = if words <= appender.topic.sizes.segment { (records, words) } else { (0, 0) };
            let word = Writer::Nobody { records, words }.encode(open.segment());
            appender.limit = 0;
            if self.arena.writers().swap(&appender.topic.area, std::mem::replace(&mut appender.word, word), word) {
                return self.arena.mem.barrier_after_cas(Barrier::Sleep);
            }
        }
        self.arena.mem.barrier(Barrier::Sleep);
    }

    /// Makes the first `len` bytes of the room that it has claimed a record, and gives its offset.
    ///
    /// `None` if the record is void. The room then stays the caller's, until it [gives that up](Self::abandon).
    #[inline(always)]
    pub fn commit(self, appender: &mut Appender, len: usize, time: u64) -> Result<Option<u64>, Halt> {
        self.commit_as(appender, len, time, appender.manner)
    }

    #[inline(always)]
    fn commit_as(self, appender: &mut Appender, len: usize, time: u64, manner: Manner) -> Result<Option<u64>, Halt> {
        let (arena, mark, header) = (self.arena, appender.mark, RecordHeader { len, time, summed: manner.summed });
        if manner.is_steady {
            arena.topic_rings().prefetch(&mark, true);
        }
        arena.topic_rings().seal(&mark, header);
        if !self.is_still_open(appender, manner) && arena.obeys(Rule::CheckAfterRecord) {
            return self.commit_late(appender);
        }
        arena.seats().lift(appender.seat);
        appender.mark = mark.after(1, header.words());
        if !manner.is_steady || arena.conditions().has_readers(appender.area) {
            self.announce(appender);
        }
        Ok(Some(mark.offset))
    }

    /// Resigns, and wakes any readers. While some sleep, it does not stay the writer, which spares them a heavy barrier.
    #[inline(never)]
    fn announce(self, appender: &mut Appender) {
        self.resign(appender);
        appender.voided = 0;
        let (conditions, records) = (self.arena.conditions(), Condition::records(&appender.topic.area));
        if conditions.has_sleepers(records) {
            (appender.streak.0, appender.manner.is_steady) = (0, false);
            conditions.signal(records);
        }
    }

    /// Finds out whether a record counts whose segment has been closed meanwhile.
    #[cold]
    #[inline(never)]
    fn commit_late(self, appender: &mut Appender) -> Result<Option<u64>, Halt> {
        let (arena, offset) = (self.arena, appender.mark.offset);
        let segment = appender.open.map_or(0, |open| open.0.segment());
        let concluded = arena.advances().conclude(&appender.topic, segment);
        if concluded.is_ok() && arena.seats().is_void(appender.seat) {
            appender.voided = Writer::MOST_PATIENT.min(appender.voided + 1);
            appender.meet_company();
            self.resign(appender);
            return Ok(None);
        }
        self.lose(appender);
        concluded.map(|()| Some(offset))
    }

    /// Gives up the room that it has claimed. Its footprint may have been in the way of publishers, or have had readers wait.
    pub fn abandon(self, appender: &mut Appender) {
        self.arena.seats().lift(appender.seat);
        self.resign(appender);
        let area = &appender.topic.area;
        for condition in [Condition::records(area), Condition::topic_room(area)] {
            self.arena.conditions().signal(condition);
        }
    }

    /// Writes `body` in the room that it has claimed, and commits it. If it is void, the caller must claim room again.
    #[inline(always)]
    pub fn fill(self, appender: &mut Appender, body: &[u8], time: u64) -> Result<Option<u64>, Halt> {
        self.arena.topic_rings().write(&appender.mark, body);
        let committed = self.commit(appender, body.len(), time);
        if committed == Ok(None) {
            self.abandon(appender);
        }
        committed
    }

    /// Puts what it has published on the disk.
    pub fn sync(self, appender: &Appender) -> Result<(), Halt> {
        self.arena.disk().sync_if(true, 2 * appender.peer, Rule::SyncPublish).map_err(|_| Halt::Sync)
    }
}
