//! How many slots have come into use. Scans stop there, so they cost what the messages cost, and not the capacity.
//!
//! The general slots come first, and are used from the bottom: a window of them at first, and more whenever those
//! are full. The reserves lie after them, and are always within reach.

use std::ops::Range;

use super::{Soundness, require};
use crate::engine::Machine;
use crate::engine::machine::Pair;
use crate::format::header;
use crate::format::stage::Stage;

/// The most slots that come into use at once. Whoever brings them in reads them all.
const LONGEST_STEP: u32 = 1 << 16;

/// The word for a number of slots. Its halves check each other, since too small a number would hide messages.
const fn encode(slots: u32) -> u64 {
    (!slots as u64) << 32 | slots as u64
}

view! {
    /// The slots that have come into use.
    Reach, reach
}

impl<'a, M: Machine> Reach<'a, M> {
    fn word(self) -> u64 {
        self.arena.mem.load(header::REACH, Pair::Hint)
    }

    /// The end of the general slots that may hold anything.
    pub fn end(self) -> u32 {
        self.end_at(self.word(), self.arena.now())
    }

    /// The reserves of earlier stages are general slots now, and may be in use.
    fn end_at(self, word: u64, now: &Stage) -> u32 {
        // The word is not synced, and a reader that cannot rebuild may be looking at what a power cut left.
        let is_known = word == encode(word as u32) && !self.arena.mem.is_read_only();
        if is_known { now.capacity().min(now.former_slots().max(word as u32)) } else { now.capacity() }
    }

    /// The slots that come into use when those up to `end` are full.
    pub fn next_after(self, end: u32) -> Range<u32> {
        end..self.arena.now().capacity().min(end + end.clamp(1, LONGEST_STEP))
    }

    /// Brings more slots into use if the end is still `end`, and says whether there are any beyond it.
    pub fn extend(self, end: u32) -> bool {
        let (word, now) = (self.word(), self.arena.now());
        let capacity = now.capacity();
        if end < capacity && self.end_at(word, now) == end {
            _ = self.arena.mem.cas(header::REACH, word, encode(capacity.min(self.next_after(end).end)), Pair::Hint);
        }
        end < self.end()
    }

    /// Says that no general slot from `end` on holds anything. Nobody else is attached.
    pub fn reset(self, end: u32) {
        let end = end.next_power_of_two().max(self.arena.geo.sizes().window as u32);
        super::put(&self.arena.mem, header::REACH, encode(end.min(self.arena.now().capacity())));
    }

    /// The general slots in use, and the reserves.
    fn ranges(self) -> [Range<u32>; 2] {
        let (word, now) = (self.word(), self.arena.now());
        [0..self.end_at(word, now), now.capacity()..now.slot_count()]
    }

    /// Every slot that may hold anything.
    pub fn slots(self) -> impl Iterator<Item = u32> + use<'a, M> {
        self.ranges().into_iter().flatten()
    }

    /// The numbers of the chunks of `size` slots that cover those, each once.
    pub fn chunks(self, size: u32) -> impl Iterator<Item = u32> + use<'a, M> {
        let [general, reserves] = self.ranges();
        let first = general.end.div_ceil(size);
        (0..first).chain(first.max(reserves.start / size)..reserves.end.div_ceil(size))
    }

    /// Whether `slot` is within reach.
    pub fn covers(self, slot: u32) -> bool {
        self.ranges().iter().any(|range| range.contains(&slot))
    }

    /// Checks the word.
    pub fn audit(self) -> Soundness {
        let slots = self.word() as u32;
        let sound = self.word() == encode(slots) && (1..=self.arena.now().capacity()).contains(&slots);
        require(sound, "its count of slots in use is damaged")
    }
}
