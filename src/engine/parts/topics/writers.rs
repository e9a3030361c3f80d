//! The word that says who may add records to a topic's open segment.
//!
//! It holds nobody up for long: it counts for one segment only, and anyone may close that.

use crate::engine::Machine;
use crate::engine::machine::{Barrier, Pair};
use crate::engine::parts::put;
use crate::engine::rules::Rule;
use crate::format::topic::{TopicArea, Writer, at};

view! {
    /// The topics' writer words.
    Writers, writers
}

impl<M: Machine> Writers<'_, M> {
    /// The word.
    #[inline(always)]
    pub fn word(self, area: &TopicArea) -> u64 {
        self.arena.mem.load(area.at + at::WRITER, Pair::Segment)
    }

    /// Replaces it, if it is still `from`.
    #[inline(always)]
    pub fn swap(self, area: &TopicArea, from: u64, to: u64) -> bool {
        self.arena.mem.cas(area.at + at::WRITER, from, to, Pair::Segment).is_ok()
    }

    /// Makes up for the barrier that a steady writer leaves out between a record and looking for sleepers, in the area `at`.
    pub fn fence_steady(self, at: usize) {
        let writer = Writer::decode(self.arena.mem.load(at + at::WRITER, Pair::Segment));
        if matches!(writer, Writer::Steady { .. }) && self.arena.obeys(Rule::FenceSteadyWriter) {
            self.arena.mem.heavy_barrier(Barrier::Segment);
        }
    }

    /// For the editor or a rebuild: there is no writer.
    pub fn reset(self, area: &TopicArea) {
        put(&self.arena.mem, area.at + at::WRITER, 0);
    }
}
