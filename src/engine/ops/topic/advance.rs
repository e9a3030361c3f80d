//! Going from one segment of a topic to the next. Anyone may take each step, so nobody waits for anyone.
//!
//! 1. Mark the newest segment as closed. Unless its own writer does so, that takes a heavy barrier.
//! 2. Count its records. That number stands, and whoever is writing a further one is told that it is void.
//! 3. Choose room for the next, around every footprint.
//! 4. Give up the segments that lie there.
//! 5. Sync, and open it.

use std::ops::Range;

use super::Halt;
use crate::engine::Machine;
use crate::engine::machine::Barrier;
use crate::engine::parts::topics::names::Named;
use crate::engine::rules::Rule;
use crate::format::topic::{Bookmark, Closure, Column, HEADER_WORDS, Newest, Oldest, TopicLayout};

view! {
    /// Closing and opening segments.
    Advances, advances
}

impl<M: Machine> Advances<'_, M> {
    /// The word for the newest segment.
    pub fn newest(self, topic: &TopicLayout) -> Result<Newest, Halt> {
        self.arena.catalog().newest_of(topic).ok_or(Halt::Deleted)
    }

    /// Step 1 for anyone. `span` is for the next segment, unless someone has said already.
    pub fn close(self, topic: &TopicLayout, mut newest: Newest, span: u64) -> Option<Newest> {
        let swap = |from, to| self.arena.segments().swap_newest(&topic.area, from, to);
        if newest.closure() == Closure::Open {
            let closing = Newest::new(newest.segment(), Closure::Closing, span);
            newest = swap(newest, closing).then_some(closing)?;
        }
        if newest.closure() == Closure::Closing {
            self.arena.mem.heavy_barrier(Barrier::Segment);
            let closed = Newest::new(newest.segment(), Closure::Closed, newest.span());
            newest = swap(newest, closed).then_some(closed)?;
        }
        Some(newest)
    }

    /// Steps 1 and 2 for the segment's writer, which is at `end`. The next segment begins with the offset `next`.
    pub fn close_own(self, topic: &TopicLayout, open: Newest, (end, next): (Bookmark, u64), span: u64) {
        let (segments, closed) = (self.arena.segments(), Newest::new(open.segment(), Closure::Closed, span));
        if segments.swap_newest(&topic.area, open, closed) {
            // Knowing the end spares others a walk through the segment.
            segments.decide(topic, closed, Column::First, || Some(next));
            segments.decide(topic, closed, Column::Start, || self.choose_room(topic, closed, end.position));
        }
    }

    /// Step 2. It gives the position after the last record that counts, unless `closed` is out of date.
    fn count(self, topic: &TopicLayout, closed: Newest) -> Option<u64> {
        let (arena, rings) = (self.arena, self.arena.topic_rings());
        let beginning = arena.segments().beginning(topic, closed.segment())?;
        let all = || Some(rings.walk(topic, beginning, |_, _| true).offset);
        let next = arena.segments().decide(topic, closed, Column::First, all)?;
        let end = rings.walk(topic, beginning, |mark, _| mark.offset < next).position;
        // If the ring had been written again, the walk could have stopped at a record that counts.
        arena.mem.read_barrier(Barrier::Overtake);
        (arena.catalog().newest(&topic.area) == closed).then_some(())?;
        if arena.obeys(Rule::VoidLateRecord) {
            arena.seats().void(&topic.area, end);
        }
        Some(end)
    }

    /// Sees to it that steps 1 and 2 have been taken for `segment`.
    pub fn conclude(self, topic: &TopicLayout, segment: u64) -> Result<(), Halt> {
        loop {
            let newest = self.newest(topic)?;
            if newest.segment() != segment {
                return Ok(());
            }
            match self.close(topic, newest, 1).map(|closed| (closed, self.count(topic, closed))) {
                Some((_, Some(_))) => return Ok(()),
                Some((closed, None)) => self.unless_stuck(topic, closed, Halt::Damaged)?,
                None => {}
            }
        }
    }

    /// Fails with `halt` if `closed` is still the newest. Otherwise a step has only come too late.
    fn unless_stuck(self, topic: &TopicLayout, closed: Newest, halt: Halt) -> Result<(), Halt> {
        if self.newest(topic)? == closed { Err(halt) } else { Ok(()) }
    }

    /// Words in the segment that is open, or is to be opened.
    pub fn length(self, topic: &TopicLayout, newest: Newest) -> u64 {
        newest.span().clamp(1, topic.sizes.longest_span()) * topic.sizes.segment
    }

    /// Step 3: the first position within a lap of `end` at which the segment would meet no footprint, nor the ring's end.
    fn choose_room(self, topic: &TopicLayout, closed: Newest, end: u64) -> Option<u64> {
        let (ring, length) = (topic.sizes.ring, self.length(topic, closed));
        let in_ring = |footprint: Range<u64>| {
            let start = footprint.start % ring;
            start..start + footprint.end.saturating_sub(footprint.start).min(ring)
        };
        let footprints = || self.arena.seats().footprints(topic.area).map(in_ring);
        // No record ever has the position of one that is void.
        let mut start = end + HEADER_WORDS;
        while start <= end + 2 * ring {
            let index = start % ring;
            let is_met = |footprint: &Range<u64>| {
                footprint.start < index + length && index < footprint.end && self.arena.obeys(Rule::AvoidFootprints)
            };
            match if index + length > ring { Some(ring) } else { footprints().find(is_met).map(|met| met.end) } {
                Some(after) => start += after.min(ring).next_multiple_of(HEADER_WORDS) - index,
                None => return Some(start),
            }
        }
        None
    }

    /// Step 4, for a segment that will reach up to the position `limit`. It also leaves an entry for the one after.
    fn make_room(self, topic: &TopicLayout, closed: Newest, limit: u64) -> bool {
        let (arena, segments, next) = (self.arena, self.arena.segments(), closed.segment() + 1);
        let is_clear = |&segment: &u64| {
            let start = segments.get(topic, segment, Column::Start);
            start.is_some_and(|start| start + topic.sizes.ring >= limit)
        };
        loop {
            let oldest = segments.oldest(topic);
            let from = oldest.segment().max((next + 2).saturating_sub(topic.sizes.entries));
            let kept = (from..next).find(is_clear).unwrap_or(next);
            if kept <= oldest.segment() {
                return true;
            }
            if !topic.sizes.drops_oldest && arena.obeys(Rule::WaitForSubscribers) {
                let [old, new] = [oldest.segment(), kept].map(|segment| segments.get(topic, segment, Column::First));
                let is_behind =
                    |entry: Named| new.is_none_or(|new| arena.names().committed(entry.at).max(old.unwrap_or(0)) < new);
                let is_held = arena.names().live(&topic.area).any(is_behind);
                if is_held && segments.oldest(topic) == oldest {
                    return false;
                } else if is_held {
                    continue;
                } else if oldest != oldest.armed() {
                    segments.swap_oldest(topic, oldest, oldest.armed());
                    continue;
                }
            }
            segments.swap_oldest(topic, oldest, Oldest::new(kept));
        }
    }

    /// Takes whichever steps are left after `newest`, as `peer`. Then some later word is the newest.
    pub fn advance(self, topic: &TopicLayout, peer: u16, newest: Newest, span: u64) -> Result<(), Halt> {
        let (arena, segments) = (self.arena, self.arena.segments());
        let Some(closed) = self.close(topic, newest, span) else { return Ok(()) };
        let (next, mut halt) = (closed.segment() + 1, Halt::Full);
        let choose = || {
            let end = self.count(topic, closed);
            halt = if end.is_some() { Halt::Full } else { Halt::Damaged };
            self.choose_room(topic, closed, end?)
        };
        let start = segments.decide(topic, closed, Column::Start, choose);
        let is_ready = start.is_some_and(|start| {
            segments.decide(topic, closed, Column::Key, || Some(segments.key_for(topic, next))).is_some()
                && self.make_room(topic, closed, start + self.length(topic, closed))
        });
        if !is_ready {
            return self.unless_stuck(topic, closed, halt);
        }
        arena.disk().sync_if(true, 2 * peer, Rule::SyncSegment).map_err(|_| Halt::Sync)?;
        segments.swap_newest(&topic.area, closed, Newest::new(next, Closure::Open, closed.span()));
        Ok(())
    }
}
