//! Which queues someone may be listening to. Only those record events.
//!
//! Each word has a bit for 32 queues, and counts the listeners that have arrived. So a CAS that lowers bits fails if one has come meanwhile.

use super::put;
use crate::engine::Machine;
use crate::engine::machine::{Barrier, Pair};
use crate::engine::rules::Rule;
use crate::format::header::{AUDIENCE, AUDIENCE_WORDS};

const BITS: u64 = u32::MAX as u64;

/// The index of a queue's word, and its bit. Queues whose numbers are 512 apart share one.
#[inline(always)]
const fn place(queue: u16) -> (usize, u64) {
    (queue as usize / 32 % AUDIENCE_WORDS, 1 << (queue % 32))
}

/// The bits of a word for a listener to one queue, or to all.
fn bits(index: usize, scope: Option<u16>) -> u64 {
    scope.map(place).map_or(BITS, |(its, bit)| if its == index { bit } else { 0 })
}

view! {
    /// The words that say who listens.
    Audience, audience
}

impl<M: Machine> Audience<'_, M> {
    fn indexes(self) -> std::ops::Range<usize> {
        0..(self.arena.geo.sizes().queues as usize).div_ceil(32).min(AUDIENCE_WORDS)
    }

    /// Whether anyone may be listening to `queue`.
    #[inline(always)]
    pub fn hears(self, queue: u16) -> bool {
        let (index, bit) = place(queue);
        self.arena.mem.load(AUDIENCE + index, Pair::Hint) & bit != 0
    }

    /// Admits a listener that is in the peer table, to one queue or to all.
    pub fn admit(self, scope: Option<u16>) {
        let (mem, arrival) = (&self.arena.mem, if self.arena.obeys(Rule::CountListeners) { BITS + 1 } else { 0 });
        for (at, bits) in self.indexes().map(|index| (AUDIENCE + index, bits(index, scope))).filter(|word| word.1 != 0)
        {
            while let word = mem.load(at, Pair::Hint)
                && mem.cas(at, word, word.wrapping_add(arrival) | bits, Pair::Hint).is_err()
            {}
        }
        // Pairs with the barrier of a producer that has opened a run, and of a consumer that has gone solo.
        mem.barrier(Barrier::Hint);
    }

    /// Lowers the bits of the queues that have no listener left.
    pub fn thin(self) {
        let mem = &self.arena.mem;
        for index in self.indexes() {
            let word = mem.load(AUDIENCE + index, Pair::Hint);
            if word & BITS != 0 {
                let wanted = self.arena.peers().listeners().fold(!BITS, |wanted, scope| wanted | bits(index, scope));
                if word & !wanted != 0 {
                    _ = mem.cas(AUDIENCE + index, word, word & wanted, Pair::Hint);
                }
            }
        }
    }

    /// For a rebuild: nobody listens.
    pub fn reset(self) {
        self.indexes().for_each(|index| put(&self.arena.mem, AUDIENCE + index, 0));
    }
}
