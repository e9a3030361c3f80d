//! Messages in flight, and the ways to settle them.

use std::cell::RefCell;
use std::rc::Rc;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use quoit::{Delivery, OwnedDelivery, Transaction};

use crate::arguments::{Headers, Item, LARGE, Object, bytes, listed, seconds};
use crate::envelope::{Envelope, Origin, id_text};
use crate::errors::{Lost, raise};
use crate::gil::Gil;
use crate::link::{Link, Share};

/// A delivery from the consumer that the GIL guards, or one that a wait brought.
pub enum Held<'a> {
    Lent(Delivery<'a>),
    Owned(Box<OwnedDelivery>),
}

impl<'a> Held<'a> {
    #[inline(always)]
    pub fn envelope(&self) -> &quoit::Envelope<'a> {
        match self {
            Self::Lent(delivery) => delivery,
            Self::Owned(delivery) => delivery,
        }
    }

    #[inline(always)]
    pub fn finish(self) -> quoit::Result<()> {
        match self {
            Self::Lent(delivery) => delivery.finish(),
            Self::Owned(delivery) => delivery.finish(),
        }
    }

    pub fn into_owned(self) -> OwnedDelivery {
        match self {
            Self::Lent(delivery) => delivery.into_owned(),
            Self::Owned(delivery) => *delivery,
        }
    }
}

/// A message in flight. Settle it, or use it in a `with` block. Dropping it unsettled counts as a failure.
#[pyclass(module = "quoit", name = "Delivery", frozen, extends = Envelope)]
pub struct Job {
    /// `None` once it is settled. It borrows from `share`, so it must be dropped first.
    held: Gil<RefCell<Option<Held<'static>>>>,
    share: Gil<Rc<Share>>,
}

fn settled() -> PyErr {
    Lost::new_err("this delivery has already been settled")
}

impl Job {
    /// `held` must come from `share`.
    #[inline(always)]
    pub fn new<'a>(py: Python<'_>, share: &'a Rc<Share>, held: Held<'a>) -> PyResult<Py<Self>> {
        let origin = Origin::of(held.envelope(), &mut share.last_origin.borrow_mut());
        let envelope = Envelope::new(py, held.envelope(), origin);
        // SAFETY: a delivery borrows the line's consumer, which neither moves nor ends while `share` lives.
        // The job keeps `share`, drops the delivery first, and lends it to nothing that outlasts a call.
        let held = unsafe { std::mem::transmute::<Held<'a>, Held<'static>>(held) };
        let job = Self { held: Gil::new(RefCell::new(Some(held))), share: Gil::new(share.clone()) };
        Py::new(py, PyClassInitializer::from(envelope).add_subclass(job))
    }

    /// Settles it, without the GIL if that may sync or copies `size` bytes that are many.
    fn settle<T: Send>(
        &self,
        py: Python<'_>,
        size: usize,
        verb: impl FnOnce(OwnedDelivery) -> quoit::Result<T> + Send,
    ) -> PyResult<T> {
        let delivery = self.held.get(py).take().ok_or_else(settled)?.into_owned();
        if delivery.is_persistent() || size >= LARGE { py.detach(|| verb(delivery)) } else { verb(delivery) }
            .map_err(raise)
    }

    /// Requeues it. If this failure makes it a dead letter, `error` becomes its note.
    #[cold]
    fn give_back(&self, error: &Object<'_>) -> PyResult<()> {
        let py = error.py();
        let failures = self.held.get(py).borrow().as_ref().map(|held| held.envelope().requeue_count() + 1);
        let limit = self.share.get(py).queue.max_attempts();
        let is_last = failures.zip(limit).is_some_and(|(failures, limit)| failures >= limit);
        match is_last.then(|| error.repr()) {
            Some(Ok(note)) => self.fail(py, Some(&note.to_string_lossy())),
            _ => self.requeue(py, 0.0),
        }
    }

    /// The queue behind `queue`. Checking here leaves the job held after a mistake.
    fn sibling(&self, queue: &Object<'_>) -> PyResult<quoit::Queue> {
        let theirs = Link::share(queue.cast().map_err(|_| PyTypeError::new_err("a quoit.Queue is needed"))?)?;
        if !theirs.is_same_store(self.share.get(queue.py())) {
            return Err(PyValueError::new_err(format!("queue {:?} is in another store", theirs.queue.name())));
        }
        Ok(theirs.queue.clone())
    }
}

#[pymethods]
impl Job {
    /// The work is done, and the message is gone. Its tickets get `result`.
    #[pyo3(signature = (result = None))]
    fn finish(&self, py: Python<'_>, result: Option<&Object<'_>>) -> PyResult<()> {
        let Some(result) = result else { return self.held.get(py).take().ok_or_else(settled)?.finish().map_err(raise) };
        let result = bytes(result)?;
        let result = result.as_bytes();
        self.settle(py, result.len(), |delivery| delivery.finish_with(result))
    }

    /// To the back of its level, after `delay` seconds, as a failure.
    #[pyo3(signature = (delay = 0.0))]
    fn requeue(&self, py: Python<'_>, delay: f64) -> PyResult<()> {
        let delay = seconds("delay", delay)?;
        self.settle(py, 0, |delivery| delivery.requeue_after(delay))
    }

    /// Like `requeue`, with a note, but the queue's `max_attempts` does not apply.
    #[pyo3(signature = (delay, note = ""))]
    fn retry_after(&self, py: Python<'_>, delay: f64, note: &str) -> PyResult<()> {
        let delay = seconds("delay", delay)?;
        self.settle(py, 0, |delivery| delivery.retry_after(delay, note))
    }

    /// To the back of its level, with its failure count and times untouched.
    fn requeue_silent(&self, py: Python<'_>) -> PyResult<()> {
        self.settle(py, 0, OwnedDelivery::requeue_silent)
    }

    /// To the back of its level, after `delay` seconds, not as a failure.
    fn postpone(&self, py: Python<'_>, delay: f64) -> PyResult<()> {
        let delay = seconds("delay", delay)?;
        self.settle(py, 0, |delivery| delivery.postpone(delay))
    }

    /// To its old place, not as a failure.
    fn release(&self, py: Python<'_>) -> PyResult<()> {
        self.settle(py, 0, OwnedDelivery::release)
    }

    /// To its old place, as a failure, with a note that says why.
    #[pyo3(signature = (note = None))]
    fn fail(&self, py: Python<'_>, note: Option<&str>) -> PyResult<()> {
        self.settle(py, 0, |delivery| match note {
            Some(note) => delivery.fail_with(note),
            None => delivery.fail(),
        })
    }

    /// To its old place with a new body, not as a failure.
    fn update(&self, py: Python<'_>, body: &Object<'_>) -> PyResult<()> {
        let body = bytes(body)?;
        let body = body.as_bytes();
        self.settle(py, body.len(), |delivery| delivery.update(body))
    }

    /// To the back of another queue of the same store.
    fn forward(&self, py: Python<'_>, queue: &Object<'_>) -> PyResult<()> {
        let queue = self.sibling(queue)?;
        self.settle(py, 0, |delivery| delivery.forward(&queue))
    }

    /// To the dead letters, with `reason` as its note.
    #[pyo3(signature = (reason = ""))]
    fn dead_letter(&self, py: Python<'_>, reason: &str) -> PyResult<()> {
        self.settle(py, 0, |delivery| delivery.dead_letter(reason))
    }

    /// Finishes it and puts each `(queue, message)` of `outputs`, all in one step. Returns their ids.
    #[pyo3(signature = (outputs, **headers))]
    fn commit<'py>(
        &self,
        outputs: &Object<'py>,
        headers: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Vec<Bound<'py, PyString>>> {
        let (py, common) = (outputs.py(), Headers::default().with(headers)?);
        let (mut transaction, mut slow) = (Transaction::new(), false);
        for output in listed(outputs)? {
            let (queue, item): (Object<'py>, Object<'py>) = output.extract()?;
            let item = Item::new(&item, &common)?;
            let (headers, body) = (item.headers(&common), item.body.as_bytes());
            slow |= headers.is_slow(body);
            transaction.push(&self.sibling(&queue)?, headers.on(body));
        }
        let ids = self.settle(py, if slow { LARGE } else { 0 }, move |delivery| delivery.commit(&transaction))?;
        Ok(ids.into_iter().map(|id| id_text(py, id)).collect())
    }

    /// Says that the work goes on, which renews the lease. Raises Lost if it is too late.
    fn progress(&self, py: Python<'_>) -> PyResult<()> {
        let renewed = self.held.get(py).borrow().as_ref().map(|held| match held {
            Held::Lent(delivery) => delivery.progress(),
            Held::Owned(delivery) => delivery.progress(),
        });
        renewed.ok_or_else(settled)?.map_err(raise)
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __exit__(&self, py: Python<'_>, kind: &Object<'_>, error: &Object<'_>, _traceback: &Object<'_>) -> PyResult<()> {
        if kind.is_none() {
            return self.held.get(py).take().map_or(Ok(()), Held::finish).map_err(raise);
        }
        // A job that is settled or lost needs nothing, and saying so would hide the block's own exception.
        _ = self.give_back(error);
        Ok(())
    }
}
