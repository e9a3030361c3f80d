//! A message that Python code keeps between its tries to put it.

use std::sync::OnceLock;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::arguments::Object;
use crate::claim::Claim;
use crate::errors::carrying;
use crate::headers::{Headers, Letter};
use crate::link::Share;
use crate::put;
use crate::receipt::Receipt;

/// A message whose delay and time to live are running, and which remembers whether it went in.
#[pyclass(module = "quoit._quoit", frozen)]
pub struct Parcel {
    /// It borrows from `_body`, so it must be dropped first.
    letter: Letter<'static>,
    _body: Py<PyBytes>,
    receipt: OnceLock<Receipt>,
}

impl Parcel {
    pub fn new(body: Bound<'_, PyBytes>, headers: &Headers, syncs: bool) -> Self {
        // SAFETY: the content of `bytes` neither moves nor changes while the object lives. The parcel keeps the
        // object, and lends the letter to nothing that outlasts a call.
        let content = unsafe { &*std::ptr::from_ref(body.as_bytes()) };
        Self { letter: headers.on(content, syncs), _body: body.unbind(), receipt: OnceLock::new() }
    }

    pub fn put_nowait(&self, py: Python<'_>, share: &Share) -> PyResult<Receipt> {
        put::one(py, share, &self.letter, Duration::ZERO).inspect(|&receipt| _ = self.receipt.set(receipt))
    }

    pub fn submit(&self, py: Python<'_>, share: &Share, patience: Duration) -> PyResult<Claim> {
        let (ticket, is_duplicate) = put::submit(py, share, &self.letter, patience)?;
        _ = self.receipt.set(Receipt { id: ticket.id(), is_duplicate });
        Ok(Claim::new(ticket, is_duplicate))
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
    fn mark(&self, error: Object<'_>) -> PyResult<()> {
        let py = error.py();
        let id = self.receipt.get().map(|receipt| receipt.text(py)).transpose()?;
        carrying(py, PyErr::from_value(error), Vec::from_iter(id));
        Ok(())
    }
}
