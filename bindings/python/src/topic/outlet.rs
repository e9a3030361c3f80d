//! A `Topic` object's publishers, which all its threads share.
//!
//! A call first tries on a publisher that the GIL guards, and that never waits. To sync or wait, it releases the GIL and
//! borrows another.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use quoit::topic::{Publisher, Topic};
use quoit::{Idle, Result};

use crate::arguments::LARGE;
use crate::errors::{Closed, Full, raise, unless_pending};
use crate::full::explained;
use crate::gil::Generation;
use crate::pollable::Descriptor;
use crate::pool::Pool;
use crate::reservation::{Kept, Reservation, Room, Spare};
use crate::wait::{glance, in_slices};

/// The most threads that can sync or copy large records at once.
const WRITERS: usize = 8;

pub struct Outlet {
    pub topic: Topic,
    pub generation: Generation,
    pub durable: bool,
    pub closed: Cell<bool>,
    pub descriptor: Descriptor,
    idle: Idle,
    quick: Spare<Publisher>,
    writers: Pool<Publisher>,
    /// One thread at a time waits for room, and the rest wait behind it.
    waiting: Pool<Publisher>,
}

pub fn closed() -> PyErr {
    Closed::new_err("this Topic has been closed")
}

impl Outlet {
    pub fn new(py: Python<'_>, topic: Topic, idle: Idle) -> Self {
        let (closed, descriptor, quick, writers, waiting) = Default::default();
        let (generation, durable) = (Generation::current(py), topic.store().is_durable());
        Self { topic, generation, durable, closed, descriptor, idle, quick, writers, waiting }
    }

    /// Fails if, while the caller waited, a thread closed the topic or a signal handler forked.
    fn check(&self) -> PyResult<()> {
        if self.generation.is_inherited() {
            return Err(raise(quoit::Error::Forked));
        }
        if self.closed.get() { Err(closed()) } else { Ok(()) }
    }

    #[cold]
    fn full(&self, py: Python<'_>) -> PyErr {
        let topic = self.topic.clone();
        explained(py, Full::new_err(format!("topic {:?} is full", topic.name())), move || topic.why_full().ok())
    }

    /// Runs `work`, which must be quick and must not call Python.
    #[inline]
    pub fn quickly<T>(&self, work: impl FnOnce(&mut Publisher) -> Result<T>) -> Result<T> {
        let place = &mut *self.quick.borrow_mut();
        let publisher = match place {
            Some(publisher) => publisher,
            none => none.insert(Box::new(self.topic.publisher()?.idle(self.idle))),
        };
        publisher.set_timeout(Duration::ZERO);
        work(publisher)
    }

    /// Runs `work` with a publisher that waits for room for `slice`. `None` if there was none.
    #[inline]
    fn attempt<T: Send>(
        &self,
        py: Python<'_>,
        bytes: usize,
        slice: Duration,
        work: impl FnOnce(&mut Publisher) -> Result<T> + Send,
    ) -> PyResult<Option<T>> {
        self.check()?;
        if slice.is_zero() && !self.durable && bytes < LARGE {
            return unless_pending(self.quickly(work));
        }
        let (topic, idle) = (&self.topic, self.idle);
        let (pool, limit, patience) =
            if slice.is_zero() { (&self.writers, WRITERS, Duration::MAX) } else { (&self.waiting, 1, slice) };
        unless_pending(py.detach(|| {
            let (start, mut loan) = (Instant::now(), pool.lend(limit, patience)?);
            let publisher = match &mut loan.handle {
                Some(publisher) => publisher,
                none => none.insert(topic.publisher()?.idle(idle)),
            };
            publisher.set_timeout(slice.saturating_sub(start.elapsed()));
            work(publisher)
        }))
    }

    /// Runs `work`, which adds a record of so many `bytes`, until it finds room.
    #[inline]
    pub fn until_room<T: Send>(
        &self,
        py: Python<'_>,
        bytes: usize,
        patience: Duration,
        work: impl Fn(&mut Publisher) -> Result<T> + Sync,
    ) -> PyResult<T> {
        let look = || self.attempt(py, bytes, Duration::ZERO, &work);
        let done = in_slices(py, patience, |slice| {
            // A thread that is kept from the waiting publisher by a larger record gets its turn in this look.
            match look()? {
                None if slice.is_zero() => glance(if self.durable { slice } else { patience }, look),
                None => self.attempt(py, bytes, slice, &work),
                done => Ok(done),
            }
        })?;
        done.map_or_else(|| self.descriptor.last_look(look)?.ok_or_else(|| self.full(py)), Ok)
    }

    /// Publishes `bodies` in order, and appends the offset of each.
    pub fn many(&self, py: Python<'_>, bodies: &[&[u8]], offsets: &mut Vec<u64>, patience: Duration) -> PyResult<()> {
        let (start, bytes) = (Instant::now(), bodies.iter().map(|body| body.len()).sum());
        loop {
            let rest = &bodies[offsets.len()..];
            self.attempt(py, bytes, Duration::ZERO, |publisher| publisher.publish_batch(rest, offsets))?;
            let Some(body) = bodies.get(offsets.len()) else { return Ok(()) };
            py.check_signals()?;
            let left = patience.saturating_sub(start.elapsed());
            offsets.push(self.until_room(py, body.len(), left, |publisher| publisher.publish(body))?);
        }
    }

    pub fn reserve(self: &Rc<Self>, py: Python<'_>, len: usize, patience: Duration) -> PyResult<Reservation> {
        let publisher = Kept::new(&self.quick, || Ok(self.topic.publisher()?.idle(self.idle)))?;
        let attempt = |slice: Duration| {
            self.check()?;
            // SAFETY: a try that fails ends its borrow, and `RecordRoom` ends that of the one that succeeds.
            let publisher = unsafe { publisher.borrow() };
            publisher.set_timeout(slice);
            unless_pending(if slice.is_zero() {
                publisher.reserve(len)
            } else {
                py.detach(move || publisher.reserve(len))
            })
        };
        let room = match in_slices(py, patience, attempt)? {
            None => self.descriptor.last_look(|| attempt(Duration::ZERO))?.ok_or_else(|| self.full(py))?,
            Some(room) => room,
        };
        Ok(Reservation::new(py, RecordRoom { room, publisher, outlet: self.clone(), patience }))
    }
}

struct RecordRoom {
    /// It borrows from `publisher`, so it must be dropped first.
    room: quoit::topic::Reservation<'static>,
    publisher: Kept<Publisher>,
    outlet: Rc<Outlet>,
    patience: Duration,
}

impl Room for RecordRoom {
    fn bytes(&mut self) -> &mut [u8] {
        &mut self.room
    }

    fn truncate(&mut self, len: usize) {
        self.room.truncate(len);
    }

    fn commit(self: Box<Self>, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let Self { room, publisher, outlet, patience } = *self;
        let committed = if outlet.durable { py.detach(|| room.commit_in_place()) } else { room.commit_in_place() };
        drop(publisher);
        let publish = |body: Vec<u8>| outlet.until_room(py, body.len(), patience, |publisher| publisher.publish(&body));
        committed.map_err(raise)?.or_else(publish)?.into_py_any(py)
    }
}
