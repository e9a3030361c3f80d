//! When to begin a [round](super::rounds). These words are hints: any values cost at most a short wait.
//!
//! Those whom a round has served mostly want another sync at once. If the next began without them, the peers would fall into
//! two halves that take turns. So it waits until as many have arrived as the last one served.

use super::put;
use crate::engine::Machine;
use crate::engine::machine::Pair;
use crate::format::header::rounds::{ARRIVALS, PLAN};
use crate::format::round::{COUNT, Plan};

/// The rounds that begin at once, after one has waited in vain.
const REST: u8 = 8;

view! {
    /// The arrivals for the series of rounds whose word is at some address.
    Gathering, gathering
}

impl<M: Machine> Gathering<'_, M> {
    fn arrivals(self, at: usize) -> u64 {
        self.arena.mem.load(at + ARRIVALS, Pair::Relaxed)
    }

    fn plan(self, at: usize) -> Plan {
        Plan::decode(self.arena.mem.load(at + PLAN, Pair::Relaxed))
    }

    /// Counts a peer that wants a sync.
    pub fn arrive(self, at: usize) {
        self.arena.mem.add(at + ARRIVALS, 1, Pair::Relaxed);
    }

    /// Whether the open round should wait for more.
    pub fn expects_more(self, at: usize) -> bool {
        self.plan(at).expects_more(self.arrivals(at))
    }

    /// For a leader: runs its `sync`, and plans the next round.
    pub fn around<T>(self, at: usize, sync: impl FnOnce() -> T) -> T {
        let (last, begun_at) = (self.plan(at), self.arrivals(at));
        let synced = sync();
        let served = COUNT.get(begun_at.wrapping_sub(last.begun_at));
        let rest = if last.expects_more(begun_at) { REST } else { last.rest.min(REST).saturating_sub(1) };
        let plan = Plan { begun_at, full_at: self.arrivals(at).wrapping_add(served), rest };
        self.arena.mem.store(at + PLAN, plan.encode(), Pair::Relaxed);
        synced
    }

    /// For a rebuild.
    pub fn reset(self, at: usize) {
        [ARRIVALS, PLAN].into_iter().for_each(|offset| put(&self.arena.mem, at + offset, 0));
    }
}
