//! The queues' [gates](crate::format::gate): what may come in.
//!
//! Whoever brings a message first shows that it is coming, by its slot's word or by an intent, and then reads the gate.
//! Whoever closes or deletes a queue changes the gate, and then looks for messages. So one of them sees the other.

use crate::engine::machine::{Barrier, Pair};
use crate::engine::rules::Rule;
use crate::engine::{Fault, Machine};
use crate::format::directory::queue;
use crate::format::gate::{Gate, Phase, QueueId};

/// A queue's leave for one message to come in. If none does, it must be [returned](Gates::withdraw).
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Pass {
    /// The queue, if the message counts against its limit.
    counted_in: Option<u16>,
}

view! {
    /// The queues' gates.
    Gates, gates
}

impl<M: Machine> Gates<'_, M> {
    #[inline(always)]
    fn word(self, queue: u16) -> u64 {
        self.arena.mem.load(usize::from(queue::entry(queue)) + queue::GATE, Pair::Directory)
    }

    /// The gate of an entry.
    #[inline(always)]
    pub fn get(self, queue: u16) -> Gate {
        Gate::decode(self.word(queue))
    }

    /// The queue that is in an entry now, or was last.
    pub fn id(self, queue: u16) -> QueueId {
        QueueId { number: queue, generation: self.get(queue).generation }
    }

    /// Replaces a gate, if it is still `from`.
    pub fn swap(self, queue: u16, from: Gate, to: Gate) -> bool {
        let (mem, word) = (&self.arena.mem, self.word(queue));
        let is_swapped = Gate::decode(word) == from
            && mem.cas(self.arena.geo.queue(queue) + queue::GATE, word, to.encode(), Pair::Directory).is_ok();
        mem.barrier(Barrier::Gate);
        is_swapped
    }

    /// The gate of a queue, unless that has been deleted.
    #[inline(always)]
    pub fn of(self, id: QueueId) -> Result<Gate, Fault> {
        Some(self.get(id.number)).filter(|gate| gate.is_of(id)).ok_or(Fault::Deleted(id.number))
    }

    /// Whether anything may come in, with nothing to count. The caller has claimed a slot for the queue, or opened a run.
    #[inline(always)]
    pub fn is_wide_open(self, id: QueueId) -> bool {
        self.after_claim();
        Gate::is_wide_open(self.word(id.number), id)
    }

    /// Only a solo producer claims with no CAS, and a heavy barrier reaches that.
    #[inline(always)]
    fn after_claim(self) {
        self.arena.mem.barrier_after_cas(Barrier::Gate);
    }

    /// Whether a message would be let in. It changes nothing that matters.
    pub fn peek(self, id: QueueId) -> Result<Gate, Fault> {
        match self.of(id)? {
            Gate { closed: true, .. } => Err(Fault::Closed(id.number)),
            Gate { intake, .. } if intake.limit != 0 && self.arena.totals().is_full(id.number, intake.limit) => {
                Err(Fault::Limit(id.number))
            }
            gate => Ok(gate),
        }
    }

    /// Lets in a message that is known to be coming. If it `replaces` one of the same queue, it may go one over the limit.
    pub fn enter(self, id: QueueId, replaces: bool) -> Result<Pass, Fault> {
        self.after_claim();
        let mut gate = self.of(id)?;
        while gate.phase == Phase::Ending && !gate.closed && self.arena.obeys(Rule::ArrivalSavesQueue) {
            self.swap(id.number, gate, gate.in_phase(Phase::Open));
            gate = self.of(id)?;
        }
        match gate.intake.limit {
            _ if gate.closed => Err(Fault::Closed(id.number)),
            0 => Ok(Pass::default()),
            limit if self.arena.totals().admit(id.number, limit + u32::from(replaces)) => {
                Ok(Pass { counted_in: Some(id.number) })
            }
            _ => Err(Fault::Limit(id.number)),
        }
    }

    /// Returns a pass that was not used.
    pub fn withdraw(self, pass: Pass) {
        pass.counted_in.into_iter().for_each(|queue| self.arena.totals().unadmit(queue));
    }

    /// For a rebuild or a migration: any gate to any other.
    pub(super) fn restore(self, queue: u16, gate: Gate) {
        super::put(&self.arena.mem, self.arena.geo.queue(queue) + queue::GATE, gate.encode());
    }
}
