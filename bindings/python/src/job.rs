//! Messages in flight, and the ways to settle them.

use std::cell::{OnceCell, RefCell};
use std::ptr::NonNull;
use std::rc::Rc;

use pyo3::exceptions::{PyException, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDict, PyMemoryView, PyString, PyTuple};
use quoit::{Consumer, Delivery, OwnedDelivery, Transaction};

use crate::arguments::{self, LARGE, Object, bytes, listed, wrong_type};
use crate::envelope::{Envelope, Origin, id_text};
use crate::errors::{Lost, raise};
use crate::full::raise_for;
use crate::gil::{Gil, call};
use crate::headers::{Headers, Item};
use crate::link::{Link, Share};
use crate::loan::Loan;
use crate::time;

/// A message in flight. Settle it, or use it in a `with` block. Dropping it unsettled counts as a failure.
#[pyclass(module = "quoit", name = "Delivery", frozen, subclass, extends = Envelope)]
pub struct Job {
    /// `None` once it is settled. It borrows from `_consumer`, and that needs `share`, so they are dropped in this order.
    held: Gil<RefCell<Option<Delivery<'static>>>>,
    _consumer: Gil<Rc<Consumer>>,
    share: Gil<Rc<Share>>,
    loan: Gil<OnceCell<Rc<Loan>>>,
}

fn settled() -> PyErr {
    Lost::new_err("this delivery has already been settled")
}

/// Finishes a message from `share`, without the GIL if that waits for the disk.
#[inline(always)]
pub fn finish(py: Python<'_>, share: &Share, held: Delivery<'_>) -> quoit::Result<()> {
    if share.durable && held.is_persistent() { finish_persistent(py, share.queue(), held) } else { held.finish() }
}

/// Whether finishing a persistent message can wait for the disk.
#[inline(never)]
fn may_sync(queue: &quoit::Queue, held: &Delivery<'_>) -> bool {
    held.group().or(held.dedup()).is_some() || queue.keep_results().is_some()
}

#[inline(never)]
fn finish_persistent(py: Python<'_>, queue: &quoit::Queue, held: Delivery<'_>) -> quoit::Result<()> {
    if !may_sync(queue, &held) {
        return held.finish();
    }
    let owned = held.into_owned();
    py.detach(|| owned.finish())
}

impl Job {
    /// Without `copy`, the body stays in the store.
    ///
    /// # Safety
    /// `held` comes from `consumer`.
    #[inline(always)]
    pub unsafe fn new(
        py: Python<'_>,
        share: &Rc<Share>,
        consumer: &Rc<Consumer>,
        held: Delivery<'_>,
        copy: bool,
    ) -> PyResult<Py<Self>> {
        let envelope = match copy.then(|| Envelope::plain(py, &held, &share.home)).flatten() {
            Some(envelope) => envelope,
            None => Envelope::new(py, &held, Origin::of(&held, &mut share.last_origin.borrow_mut()), copy),
        };
        // SAFETY: the delivery borrows a consumer that neither moves nor ends while it has a reference.
        // The job keeps one, drops the delivery first, and lends it to nothing that outlasts a call.
        let held = unsafe { std::mem::transmute::<Delivery<'_>, Delivery<'static>>(held) };
        let (held, _consumer) = (Gil::new(RefCell::new(Some(held))), Gil::new(consumer.clone()));
        let job = Self { held, _consumer, share: Gil::new(share.clone()), loan: Gil::default() };
        let job = PyClassInitializer::from(envelope).add_subclass(job);
        if copy { Py::new(py, job) } else { Uncopied::new(py, job) }
    }

    /// The delivery to settle, unless that has been done. It stays held if Python still refers to its bytes.
    #[inline(always)]
    fn part(&self, py: Python<'_>) -> PyResult<Option<Delivery<'static>>> {
        if let Some(loan) = self.loan.get(py).get() {
            loan.recall(py, "delivery")?;
        }
        Ok(self.held.get(py).take())
    }

    /// Finishes it with no result, and says whether it was yet to be settled.
    #[inline(always)]
    fn finish_if_held(&self, py: Python<'_>) -> PyResult<bool> {
        let Some(held) = self.part(py)? else { return Ok(false) };
        finish(py, self.share.get(py), held).map(|()| true).map_err(raise)
    }

    /// Finishes it, if that is sure to need nothing of Python.
    #[inline(always)]
    pub fn finish_quickly(&self, py: Python<'_>) -> Option<quoit::Result<()>> {
        let (mut held, share) = (self.held.get(py).try_borrow_mut().ok()?, self.share.get(py));
        let is_quick =
            |held: &mut Delivery<'_>| !(share.durable && held.is_persistent() && may_sync(share.queue(), held));
        held.take_if(|held| self.loan.get(py).get().is_none() && is_quick(held)).map(Delivery::finish)
    }

    fn settle<T: Send>(
        &self,
        py: Python<'_>,
        slow: bool,
        verb: impl FnOnce(OwnedDelivery) -> quoit::Result<T> + Send,
    ) -> PyResult<T> {
        self.settle_into(py, &[], slow, verb)
    }

    /// Settles it, without the GIL if the message is persistent, so that it may sync, or if `verb` is `slow` anyway.
    /// `targets` are the queues that get a message.
    fn settle_into<T: Send>(
        &self,
        py: Python<'_>,
        targets: &[quoit::Queue],
        slow: bool,
        verb: impl FnOnce(OwnedDelivery) -> quoit::Result<T> + Send,
    ) -> PyResult<T> {
        let delivery = self.part(py)?.ok_or_else(settled)?.into_owned();
        let done = if slow || delivery.is_persistent() { py.detach(|| verb(delivery)) } else { verb(delivery) };
        let queues = || if targets.is_empty() { vec![self.share.get(py).queue().clone()] } else { targets.to_vec() };
        done.map_err(|error| raise_for(py, error, queues))
    }

    /// Settles it after `error` has ended its block.
    #[cold]
    fn give_back(this: &Bound<'_, Self>, error: &Object<'_>) -> PyResult<()> {
        let (py, job) = (this.py(), this.clone().unbind());
        // What is not an `Exception` stops the worker, and says nothing about the message.
        let note = error.is_instance_of::<PyException>().then(|| error.repr().or_else(|_| error.get_type().name()));
        let note = note.transpose()?.map(|note| note.to_string_lossy().into_owned());
        let settle = move |py: Python<'_>| {
            _ = match note {
                Some(note) => job.get().settle(py, false, |delivery| delivery.retry(note)),
                None => job.get().release(py),
            }
        };
        // The traceback keeps the variables of every frame that it has passed, and their slices with them.
        match this.get().loan.get(py).get().filter(|loan| loan.recall(py, "delivery").is_err()) {
            Some(loan) => loan.on_return(settle),
            None => settle(py),
        }
        Ok(())
    }

    /// Where the body is, for as long as it is held.
    fn bytes(&self, py: Python<'_>) -> PyResult<NonNull<[u8]>> {
        if self.share.get(py).generation.is_inherited() {
            return Err(raise(quoit::Error::Forked));
        }
        self.held.get(py).borrow().as_ref().map(|held| held.body().into()).ok_or_else(settled)
    }

    /// The queue behind `queue`. Checking here leaves the job held after a mistake.
    fn sibling(&self, queue: &Object<'_>) -> PyResult<quoit::Queue> {
        let theirs = Link::share(queue.cast().map_err(|_| wrong_type("queue", "a quoit.Queue", queue))?)?;
        if !theirs.is_same_store(self.share.get(queue.py())) {
            return Err(PyValueError::new_err(format!("queue {:?} is in another store", theirs.queue().name())));
        }
        Ok(theirs.queue().clone())
    }
}

#[pymethods]
impl Job {
    /// The work is done, and the message is gone. Its tickets get `result`, and so does a queue that keeps results.
    #[pyo3(signature = (result = None))]
    fn finish(&self, py: Python<'_>, result: Option<&Object<'_>>) -> PyResult<()> {
        let Some(result) = result else { return self.finish_if_held(py)?.then_some(()).ok_or_else(settled) };
        let result = bytes("result", result)?;
        let result = result.as_bytes();
        // Any result may have to wait for room.
        self.settle(py, true, |delivery| delivery.finish_with(result))
    }

    /// As a failure, to come again after the queue's wait for a retry. An exception in a `with` block does this.
    #[pyo3(signature = (note = None), text_signature = "($self, note='')")]
    fn retry(&self, py: Python<'_>, note: Option<&Object<'_>>) -> PyResult<()> {
        let note = arguments::note("note", note)?;
        self.settle(py, false, |delivery| delivery.retry(note))
    }

    /// To the back of its level, after `delay` seconds, as a failure.
    #[pyo3(signature = (delay = None), text_signature = "($self, delay=0.0)")]
    fn requeue(&self, py: Python<'_>, delay: Option<&Object<'_>>) -> PyResult<()> {
        let delay = delay.map(time::delay).transpose()?.unwrap_or_default();
        self.settle(py, false, |delivery| delivery.requeue_after(delay))
    }

    /// Like `retry`, with a wait of your own, and the queue's `max_attempts` does not apply.
    #[pyo3(signature = (delay, note = None), text_signature = "($self, delay, note='')")]
    fn retry_after(&self, py: Python<'_>, delay: &Object<'_>, note: Option<&Object<'_>>) -> PyResult<()> {
        let (delay, note) = (time::delay(delay)?, arguments::note("note", note)?);
        self.settle(py, false, |delivery| delivery.retry_after(delay, note))
    }

    /// To the back of its level, with its failure count and times untouched.
    fn requeue_silent(&self, py: Python<'_>) -> PyResult<()> {
        self.settle(py, false, OwnedDelivery::requeue_silent)
    }

    /// To the back of its level, after `delay` seconds, not as a failure.
    fn postpone(&self, py: Python<'_>, delay: &Object<'_>) -> PyResult<()> {
        let delay = time::delay(delay)?;
        self.settle(py, false, |delivery| delivery.postpone(delay))
    }

    /// To its old place, not as a failure.
    pub fn release(&self, py: Python<'_>) -> PyResult<()> {
        self.settle(py, false, OwnedDelivery::release)
    }

    /// To its old place, as a failure, with a note that says why.
    #[pyo3(signature = (note = None))]
    fn fail(&self, py: Python<'_>, note: Option<&Object<'_>>) -> PyResult<()> {
        let note = note.map(|note| arguments::note("note", Some(note))).transpose()?;
        self.settle(py, false, |delivery| match note {
            Some(note) => delivery.fail_with(note),
            None => delivery.fail(),
        })
    }

    /// To its old place with a new body, not as a failure.
    fn update(&self, py: Python<'_>, body: &Object<'_>) -> PyResult<()> {
        let body = bytes("body", body)?;
        let body = body.as_bytes();
        self.settle(py, body.len() >= LARGE, |delivery| delivery.update(body))
    }

    /// To the back of another queue of the same store.
    fn forward(&self, py: Python<'_>, queue: &Object<'_>) -> PyResult<()> {
        let queue = self.sibling(queue)?;
        self.settle_into(py, std::slice::from_ref(&queue), false, |delivery| delivery.forward(&queue))
    }

    /// To the dead letters, with `reason` as its note.
    #[pyo3(signature = (reason = None), text_signature = "($self, reason='')")]
    fn dead_letter(&self, py: Python<'_>, reason: Option<&Object<'_>>) -> PyResult<()> {
        let reason = arguments::note("reason", reason)?;
        self.settle(py, false, |delivery| delivery.dead_letter(reason))
    }

    /// Finishes it and puts each `(queue, message)` of `outputs`, all in one step. Returns their ids.
    #[pyo3(signature = (outputs, **headers))]
    fn commit<'py>(
        &self,
        outputs: &Object<'py>,
        headers: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Vec<Bound<'py, PyString>>> {
        let (py, common) = (outputs.py(), Headers::default().with(headers)?);
        let (mut transaction, mut slow, mut targets) = (Transaction::new(), false, Vec::<quoit::Queue>::new());
        for output in listed("outputs", outputs)? {
            let (queue, item): (Object<'py>, Object<'py>) = output
                .extract()
                .map_err(|_| PyTypeError::new_err("each of outputs must be a tuple (queue, message)"))?;
            let (item, queue) = (Item::new(&item, &common)?, self.sibling(&queue)?);
            let letter = item.letter(&common, !queue.is_transient());
            slow |= letter.is_slow;
            transaction.push(&queue, letter.message);
            if targets.iter().all(|target| target.name() != queue.name()) {
                targets.push(queue);
            }
        }
        let ids = self.settle_into(py, &targets, slow, move |delivery| delivery.commit(&transaction))?;
        Ok(ids.into_iter().map(|id| id_text(py, id)).collect())
    }

    /// Says that the work goes on, which renews the lease. Raises Lost if it is too late.
    ///
    /// Listings and `Queue.standing` show `text` until the next one, or until it is settled. An empty one is none.
    #[pyo3(signature = (text = None))]
    fn progress(&self, py: Python<'_>, text: Option<&Object<'_>>) -> PyResult<()> {
        let text = text.map(|text| arguments::note("text", Some(text))).transpose()?;
        let told = match (self.held.get(py).borrow().as_ref().ok_or_else(settled)?, text) {
            (held, Some(text)) => held.progress_with(text),
            (held, None) => held.progress(),
        };
        told.map_err(|error| raise_for(py, error, || vec![self.share.get(py).queue().clone()]))
    }

    /// The body as a read-only memoryview of the store. Settling releases it, and raises BufferError while a slice of it exists.
    fn view<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyMemoryView>> {
        let (py, job) = (this.py(), this.get());
        let loan = job.loan.get(py).get_or_init(Rc::default);
        // SAFETY: a delivery's body does not move, and only `part` ends the delivery of a job that has a loan.
        unsafe { loan.lend(py, job.bytes(py)?, false, this.clone().unbind()) }
    }

    /// For a `with` block that settles it as usual, and meanwhile renews its lease from a thread.
    fn renewing<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        static RENEWING: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        call(RENEWING.import(this.py(), "quoit._leases", "Renewing")?, &PyTuple::new(this.py(), [this])?)
    }

    /// Its queue's lease, in seconds.
    fn _lease(&self, py: Python<'_>) -> Option<f64> {
        self.share.get(py).queue().lease().map(|lease| lease.as_secs_f64())
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __exit__(
        this: &Bound<'_, Self>,
        kind: &Object<'_>,
        error: &Object<'_>,
        _traceback: &Object<'_>,
    ) -> PyResult<()> {
        if kind.is_none() {
            return this.get().finish_if_held(this.py()).map(drop);
        }
        // A job that is settled or lost needs nothing, and saying so would hide the block's own exception.
        _ = Self::give_back(this, error);
        Ok(())
    }
}

/// A delivery that was taken with `copy=False`.
#[pyclass(module = "quoit", name = "Delivery", frozen, extends = Job)]
struct Uncopied;

impl Uncopied {
    #[inline(never)]
    #[allow(clippy::new_ret_no_self, reason = "it is used as its base")]
    fn new(py: Python<'_>, job: PyClassInitializer<Job>) -> PyResult<Py<Job>> {
        Ok(Bound::new(py, job.add_subclass(Self))?.into_super().unbind())
    }
}

#[pymethods]
impl Uncopied {
    /// A new copy of the body, while it is held.
    #[getter]
    fn body<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyBytes>> {
        let bytes = this.as_super().get().bytes(this.py())?;
        // SAFETY: it is held, and making `bytes` runs no Python code.
        Ok(PyBytes::new(this.py(), unsafe { bytes.as_ref() }))
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        let (id, count) = (this.getattr("id")?, this.getattr("delivery_count")?);
        Ok(format!("<quoit.Delivery {id}: not copied, delivery_count {count}>"))
    }
}
