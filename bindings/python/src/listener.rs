//! Hearing of pushes, takes and finishes, without consuming.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyString;
use quoit::{EventKind, Notice, Stopper};

use crate::arguments::{Object, text, wrong_type};
use crate::envelope::{Envelope, Origin};
use crate::errors::{Closed, Empty, unless_pending};
use crate::gil::Gil;
use crate::time::patience;
use crate::wait::in_slices;

/// The kinds that `names` lists.
pub fn kinds(names: &Object<'_>) -> PyResult<Vec<EventKind>> {
    if names.is_instance_of::<PyString>() {
        return Err(wrong_type("kinds", "a list of names", names));
    }
    let kind = |name: PyResult<Object<'_>>| {
        let name = text("a kind", &name?)?;
        let found =
            [EventKind::Push, EventKind::Take, EventKind::Finish].into_iter().find(|kind| kind.to_string() == name);
        found.ok_or_else(|| {
            PyValueError::new_err(format!("{name:?} is not a kind: use \"push\", \"take\" or \"finish\""))
        })
    };
    names.try_iter()?.map(kind).collect()
}

/// Something that happened to a message, with what is known of the message then.
#[pyclass(module = "quoit", frozen, extends = Envelope, get_all)]
pub struct Event {
    /// "push", "take" or "finish".
    kind: String,
    /// When, in Unix milliseconds.
    timestamp: u64,
    /// Whether `body` is all of the body, and not only its start.
    has_whole_body: bool,
    /// Whether the optional headers are all known. If not, some seem absent.
    has_all_headers: bool,
    /// The length of the body in the store, where it may be compressed.
    stored_len: usize,
}

impl Event {
    fn new(py: Python<'_>, heard: &quoit::Event) -> PyResult<Py<Self>> {
        let event = Self {
            kind: heard.kind().to_string(),
            timestamp: heard.timestamp(),
            has_whole_body: heard.body().is_some(),
            has_all_headers: heard.has_all_headers(),
            stored_len: heard.stored_len(),
        };
        let envelope = Envelope::new(py, heard, Origin::of(heard, &mut None), true);
        Py::new(py, PyClassInitializer::from(envelope).add_subclass(event))
    }
}

/// Hears what happens from when it was made, in any process. Iterating over it gives each event. One thread uses it at a time.
#[pyclass(module = "quoit", frozen)]
pub struct Listener {
    listener: Gil<RefCell<Option<quoit::Listener>>>,
    stopper: Stopper,
    missed: Gil<Cell<u64>>,
}

impl Listener {
    pub fn new(listener: quoit::Listener) -> Self {
        Self { stopper: listener.stopper(), listener: Gil::new(RefCell::new(Some(listener))), missed: Gil::default() }
    }

    fn hear(&self, py: Python<'_>, slice: Duration) -> PyResult<Option<Notice>> {
        let busy = |_| PyRuntimeError::new_err("another thread is using this Listener");
        let place = &mut *self.listener.get(py).try_borrow_mut().map_err(busy)?;
        let heard = place.as_mut().map(|listener| match slice {
            Duration::ZERO => listener.try_recv().and_then(|notice| notice.ok_or(quoit::Error::TimedOut)),
            slice => py.detach(|| listener.recv_timeout(slice)),
        });
        place.take_if(|_| self.stopper.is_stopped());
        unless_pending(
            heard.filter(|_| place.is_some()).ok_or_else(|| Closed::new_err("this Listener has been closed"))?,
        )
    }
}

#[pymethods]
impl Listener {
    /// The next event. Waits for one, or raises Empty after `timeout` seconds.
    #[pyo3(signature = (timeout = None))]
    fn recv(&self, py: Python<'_>, timeout: Option<&Object<'_>>) -> PyResult<Py<Event>> {
        let event = in_slices(py, patience(timeout)?, |mut slice| {
            loop {
                match self.hear(py, std::mem::take(&mut slice))? {
                    Some(Notice::Event(event)) => return Event::new(py, &event).map(Some),
                    Some(Notice::Missed(count)) => self.missed.get(py).update(|missed| missed + count),
                    Some(_) => {}
                    None => return Ok(None),
                }
            }
        })?;
        event.ok_or_else(|| Empty::new_err("nothing has happened"))
    }

    /// How many events have been lost to it so far, of any queue and kind, because it fell behind.
    #[getter]
    fn missed(&self, py: Python<'_>) -> u64 {
        self.missed.get(py).get()
    }

    /// Stops listening. A call that waits in another thread raises Closed.
    fn close(&self, py: Python<'_>) {
        self.stopper.stop();
        _ = self.listener.get(py).try_borrow_mut().map(|mut place| place.take());
    }

    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Py<Event>> {
        self.recv(py, None)
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __exit__(&self, kind: &Object<'_>, _error: &Object<'_>, _traceback: &Object<'_>) {
        self.close(kind.py());
    }
}
