//! A process's producers for one store, which all its queues share so that it takes few peers.
//!
//! A put first tries on a producer that the GIL guards, and that never waits. To sync or wait, it releases the GIL and
//! borrows another.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use pyo3::prelude::*;
use quoit::{Producer, Queue, Result};

use crate::consumers::Consumers;
use crate::gil::Gil;
use crate::pool::{Loan, Pool};

/// The most threads that can sync or copy large bodies at once.
const WRITERS: usize = 8;
/// A process has so few writers that this many like it, each taking from up to `QUEUES` queues, fit in a store's peers.
const PROCESSES: usize = 16;
const QUEUES: usize = 8;
/// The peers that are neither writers nor consumers: the store, the quick and the waiting producer, and one to spare.
const OTHER_PEERS: usize = 4;

/// A queue, with a number that is quick to compare.
pub struct Target {
    pub queue: Queue,
    number: u64,
}

impl Target {
    pub fn new(queue: Queue) -> Self {
        /// Relaxed: it guards no data.
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { queue, number: NEXT.fetch_add(1, Ordering::Relaxed) }
    }
}

/// A producer, and the target that it last served.
pub struct Writer {
    producer: Producer,
    target: u64,
}

impl Writer {
    /// The producer in `place`, which is made if it is missing, turned to `target`.
    #[inline(always)]
    pub fn aimed<'a>(place: &'a mut Option<Self>, target: &Target) -> Result<&'a mut Producer> {
        if place.as_ref().is_none_or(|writer| writer.target != target.number) {
            Self::aim(place, target)?;
        }
        Ok(&mut place.as_mut().expect("it has been made").producer)
    }

    #[inline(never)]
    fn aim(place: &mut Option<Self>, target: &Target) -> Result<()> {
        match place {
            Some(writer) => writer.producer.turn_to(&target.queue).map(|()| writer.target = target.number),
            None => target.queue.producer().map(|producer| *place = Some(Self { producer, target: target.number })),
        }
    }
}

/// Each line of the store has one reference to this.
#[derive(Default)]
pub struct Hub {
    pub consumers: Consumers,
    quick: Gil<RefCell<Option<Writer>>>,
    waiting: Pool<Writer>,
    writers: Pool<Writer>,
}

impl Hub {
    /// Runs `work`, which must be quick and must not call Python.
    #[inline(always)]
    pub fn write<T>(
        &self,
        py: Python<'_>,
        target: &Target,
        work: impl FnOnce(&mut Producer) -> Result<T>,
    ) -> Result<T> {
        work(Writer::aimed(&mut self.quick.get(py).borrow_mut(), target)?)
    }

    /// Runs `work`, which may sync but must not wait for room. The caller has released the GIL.
    pub fn write_slowly<T>(
        self: &Arc<Self>,
        target: &Target,
        work: impl FnOnce(&mut Producer) -> Result<T>,
    ) -> Result<T> {
        let (share, lines) = (target.queue.store().peers() / PROCESSES, Arc::strong_count(self));
        let limit = share.saturating_sub(OTHER_PEERS + lines.min(QUEUES)).clamp(1, WRITERS);
        work(Writer::aimed(&mut self.writers.lend(limit, Duration::MAX)?.handle, target)?)
    }

    /// The producer that waits for room, unless another call has it.
    pub fn waiting_writer(&self) -> Option<Loan<'_, Writer>> {
        self.waiting.lend(1, Duration::ZERO).ok()
    }
}
