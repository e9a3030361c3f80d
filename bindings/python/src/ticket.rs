//! Waiting for a message's result.

use std::cell::RefCell;
use std::sync::Arc;

use pyo3::exceptions::PyTimeoutError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};
use quoit::{Id, Outcome};

use crate::arguments::{Object, patience};
use crate::envelope::{id_text, reason_name};
use crate::errors::{Closed, Failed, raise};
use crate::gil::Gil;
use crate::wait::wait;

#[derive(Clone)]
enum Stage {
    Open(Arc<quoit::Ticket>),
    /// The outcome is kept here, so that the message's slot is free again.
    Over(Arc<Outcome>),
    Closed,
}

/// A claim on a message's result, from whichever process finishes it.
#[pyclass(module = "quoit", frozen)]
pub struct Ticket {
    id: [u8; 16],
    stage: Gil<RefCell<Stage>>,
}

impl Ticket {
    pub fn new(ticket: quoit::Ticket) -> Self {
        Self { id: ticket.id().to_bytes(), stage: Gil::new(RefCell::new(Stage::Open(Arc::new(ticket)))) }
    }

    fn stage(&self, py: Python<'_>) -> Stage {
        self.stage.get(py).borrow().clone()
    }

    fn keep(&self, py: Python<'_>, outcome: Outcome) -> Arc<Outcome> {
        let outcome = Arc::new(outcome);
        self.stage.get(py).replace(Stage::Over(outcome.clone()));
        outcome
    }

    fn look(&self, py: Python<'_>) -> PyResult<Option<Arc<Outcome>>> {
        match self.stage(py) {
            Stage::Open(ticket) => Ok(ticket.try_wait().map_err(raise)?.map(|outcome| self.keep(py, outcome))),
            Stage::Over(outcome) => Ok(Some(outcome)),
            Stage::Closed => Err(Closed::new_err("this Ticket has been closed")),
        }
    }
}

#[pymethods]
impl Ticket {
    /// The message's id.
    #[getter]
    fn id<'py>(&self, py: Python<'py>) -> Bound<'py, PyString> {
        id_text(py, Id::from_bytes(self.id))
    }

    /// Whether `result` would not wait.
    fn done(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.look(py)?.is_some())
    }

    /// Waits for the result. Raises Failed if the message ended unfinished, and TimeoutError after `timeout` seconds.
    #[pyo3(signature = (timeout = None))]
    fn result<'py>(&self, py: Python<'py>, timeout: Option<f64>) -> PyResult<Bound<'py, PyBytes>> {
        let (patience, id) = (patience(timeout)?, Id::from_bytes(self.id));
        let mut outcome = self.look(py)?;
        if let Stage::Open(ticket) = self.stage(py) {
            let keep = |outcome| Ok(Some(self.keep(py, outcome)));
            outcome = wait(py, patience, |slice| ticket.wait_timeout(slice), keep, || self.look(py))?;
        }
        let (reason, note) = match outcome.as_deref() {
            None => return Err(PyTimeoutError::new_err(format!("message {id} has no result yet"))),
            Some(Outcome::Finished(result)) => return Ok(PyBytes::new(py, result)),
            Some(Outcome::Dead(reason, note)) => (reason_name(*reason), note.clone()),
            Some(Outcome::Expired) => ("expired", None),
            Some(_) => ("removed", None),
        };
        Err(Failed::new_err((id.to_string(), reason, note)))
    }

    /// Gives up the claim, as dropping the ticket does. The message stays in its queue.
    fn close(&self, py: Python<'_>) {
        if matches!(self.stage(py), Stage::Open(_)) {
            self.stage.get(py).replace(Stage::Closed);
        }
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __exit__(&self, py: Python<'_>, _kind: &Object<'_>, _error: &Object<'_>, _traceback: &Object<'_>) {
        self.close(py);
    }

    fn __repr__(&self) -> String {
        format!("<quoit.Ticket {}>", Id::from_bytes(self.id))
    }
}
