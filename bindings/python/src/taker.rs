//! The native half of `Consumer`, which takes from several queues, by a filter, or up to a cap.

use std::cell::RefCell;
use std::os::fd::RawFd;
use std::rc::Rc;
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use quoit::{Consumer, Delivery};

use crate::arguments::{self, Object, count, text, wrong_type};
use crate::errors::{Closed, Empty, raise};
use crate::filter::filter;
use crate::gil::{Generation, Gil};
use crate::job::Job;
use crate::link::{Link, Share};
use crate::pollable::{Descriptor, Pollable, until_readable};
use crate::take::{handed, try_many};
use crate::time::patience;
use crate::wait::in_slices;

struct Open {
    consumer: Rc<Consumer>,
    shares: Vec<Rc<Share>>,
    descriptor: Descriptor,
}

/// One of the library's consumers, which the GIL guards and which never waits.
#[pyclass(module = "quoit._quoit", frozen)]
pub struct Taker {
    open: Gil<RefCell<Option<Rc<Open>>>>,
    generation: Generation,
}

impl Taker {
    fn open(&self, py: Python<'_>) -> PyResult<Rc<Open>> {
        let open = self.open.get(py).borrow().clone();
        let open = open.ok_or_else(|| Closed::new_err("this Consumer has been closed"))?;
        open.shares.iter().try_for_each(|share| share.check()).map(|()| open)
    }

    fn find<'a>(
        &self,
        py: Python<'_>,
        open: &'a Open,
        limit: usize,
        patience: Duration,
    ) -> PyResult<Vec<Delivery<'a>>> {
        // Each call that sleeps has a descriptor of its own, so that threads can share the consumer.
        let (look, mut own) = (|| try_many(&open.consumer, limit), None);
        let found = in_slices(py, patience, |slice| {
            if !slice.is_zero() {
                let pollable = match &mut own {
                    Some(pollable) => pollable,
                    none => none.insert(open.consumer.pollable().map_err(raise)?),
                };
                if let Some(found) = pollable.attempt(|| Ok(look().transpose())).map_err(raise)? {
                    return found.map(Some);
                }
                py.detach(|| until_readable(pollable, slice));
                py.check_signals()?;
                self.open(py)?;
            }
            look()
        })?;
        let found = found.map_or_else(|| open.descriptor.last_look(look), |found| Ok(Some(found)))?;
        found.ok_or_else(|| Empty::new_err("no message is ready"))
    }
}

#[pymethods]
impl Taker {
    #[new]
    fn new<'py>(
        queues: Vec<Object<'py>>,
        name: &Object<'py>,
        key: Option<&Object<'py>>,
        properties: Option<&Object<'py>>,
        max_in_flight: Option<&Object<'py>>,
    ) -> PyResult<Self> {
        let share = |queue: &Object<'_>| {
            Link::share(queue.cast().map_err(|_| wrong_type("each of queues", "a quoit.Queue", queue))?)
        };
        let (py, shares) = (name.py(), queues.iter().map(share).collect::<PyResult<Vec<_>>>()?);
        let first = shares.first().ok_or_else(|| PyValueError::new_err("a consumer needs at least one queue"))?;
        if let Some(other) = shares.iter().find(|share| !share.is_same_store(first)) {
            let name = other.queue().name();
            return Err(PyValueError::new_err(format!(
                "queue {name:?} is in another store; use fileno() and a selector"
            )));
        }
        let (name, filter) = (text("name", name)?, filter(key, properties)?);
        let cap = max_in_flight.map(|cap| count::<usize>("max_in_flight", cap)).transpose()?;
        let queues: Vec<_> = shares.iter().map(|share| share.queue()).collect();
        let consumer = first.queue().store().consumer(&name, &queues).and_then(|consumer| consumer.filter(filter));
        let consumer = Rc::new(cap.into_iter().fold(consumer.map_err(raise)?, Consumer::max_in_flight));
        let open = Rc::new(Open { consumer, shares, descriptor: Descriptor::default() });
        Ok(Self { open: Gil::new(RefCell::new(Some(open))), generation: Generation::current(py) })
    }

    /// Whether it belongs to the parent process.
    #[getter]
    fn is_inherited(&self) -> bool {
        self.generation.is_inherited()
    }

    fn take(&self, limit: &Object<'_>, timeout: Option<&Object<'_>>, copy: &Object<'_>) -> PyResult<Vec<Py<Job>>> {
        let (py, limit, patience, copy) = (limit.py(), arguments::limit(limit)?, patience(timeout)?, copy.is_truthy()?);
        let open = self.open(py)?;
        let job = |held: Delivery<'_>| {
            let share = open.shares.iter().find(|share| share.queue().name() == held.destination());
            // SAFETY: `find` takes from this consumer.
            unsafe { Job::new(py, share.unwrap_or(&open.shares[0]), &open.consumer, held, copy) }
        };
        handed(py, self.find(py, &open, limit, patience)?.into_iter().map(job).collect::<PyResult<_>>()?)
    }

    fn fileno(&self, py: Python<'_>) -> PyResult<RawFd> {
        let open = self.open(py)?;
        open.descriptor.fileno(|| open.consumer.pollable().map_err(raise))
    }

    fn pollable(&self, py: Python<'_>) -> PyResult<Pollable> {
        self.open(py)?.consumer.pollable().map(Pollable).map_err(raise)
    }

    fn close(&self, py: Python<'_>) {
        self.open.get(py).take();
    }
}
