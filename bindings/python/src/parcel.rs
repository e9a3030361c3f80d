//! A message that Python code keeps between its tries to put it.

use std::sync::OnceLock;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use quoit::{Id, Ticket};

use crate::arguments::Object;
use crate::errors::carrying;
use crate::headers::{Headers, Letter};
use crate::link::Share;
use crate::put;

/// A message whose delay and time to live are running, and which remembers whether it went in.
#[pyclass(module = "quoit._quoit", frozen)]
pub struct Parcel {
    /// It borrows from `_body`, so it must be dropped first.
    letter: Letter<'static>,
    _body: Py<PyBytes>,
    id: OnceLock<Id>,
}

impl Parcel {
    pub fn new(body: Bound<'_, PyBytes>, headers: &Headers, syncs: bool) -> Self {
        // SAFETY: the content of `bytes` neither moves nor changes while the object lives. The parcel keeps the
        // object, and lends the letter to nothing that outlasts a call.
        let content = unsafe { &*std::ptr::from_ref(body.as_bytes()) };
        Self { letter: headers.on(content, syncs), _body: body.unbind(), id: OnceLock::new() }
    }

    pub fn put_nowait(&self, py: Python<'_>, share: &Share) -> PyResult<Id> {
        put::one(py, share, &self.letter, Duration::ZERO).inspect(|&id| _ = self.id.set(id))
    }

    pub fn submit(&self, py: Python<'_>, share: &Share, patience: Duration) -> PyResult<Ticket> {
        put::submit(py, share, &self.letter, patience).inspect(|ticket| _ = self.id.set(ticket.id()))
    }
}

#[pymethods]
impl Parcel {
    /// Whether putting it waits for the disk.
    #[getter]
    fn syncs(&self) -> bool {
        self.letter.syncs
    }

    /// Sets `ids` on the exception that ended the put.
    fn mark(&self, error: Object<'_>) {
        let ids: Vec<_> = self.id.get().iter().map(ToString::to_string).collect();
        carrying(error.py(), PyErr::from_value(error), ids);
    }
}
