//! Waiting for a message's result.

use std::cell::RefCell;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};
use quoit::{Id, Outcome};

use crate::arguments::Object;
use crate::envelope::reason_name;
use crate::errors::{Failed, ResultLost, TimedOut, raise};
use crate::gil::Gil;
use crate::receipt::Receipt;
use crate::time::patience;
use crate::wait::wait;

#[derive(Clone)]
enum Stage {
    Open(Arc<quoit::Ticket>),
    /// The outcome is kept here, so that the message's slot is free again.
    Over(Arc<Outcome>),
    Closed,
}

/// What a `Ticket` is made of.
#[pyclass(module = "quoit._quoit", frozen)]
pub struct Claim {
    id: [u8; 16],
    is_duplicate: bool,
    stage: Gil<RefCell<Stage>>,
}

impl Claim {
    pub fn new(ticket: quoit::Ticket, is_duplicate: bool) -> Self {
        Self { id: ticket.id().to_bytes(), is_duplicate, stage: Gil::new(RefCell::new(Stage::Open(Arc::new(ticket)))) }
    }

    fn stage(&self, py: Python<'_>) -> Stage {
        self.stage.get(py).borrow().clone()
    }

    /// The library's ticket, while it has no outcome and is not closed.
    pub fn open(&self, py: Python<'_>) -> Option<Arc<quoit::Ticket>> {
        if let Stage::Open(ticket) = self.stage(py) { Some(ticket) } else { None }
    }

    pub fn keep(&self, py: Python<'_>, outcome: Outcome) -> Arc<Outcome> {
        let outcome = Arc::new(outcome);
        self.stage.get(py).replace(Stage::Over(outcome.clone()));
        outcome
    }

    fn look(&self, py: Python<'_>) -> PyResult<Option<Arc<Outcome>>> {
        match self.stage(py) {
            Stage::Open(ticket) => Ok(ticket.try_wait().map_err(raise)?.map(|outcome| self.keep(py, outcome))),
            Stage::Over(outcome) => Ok(Some(outcome)),
            Stage::Closed => Err(raise(quoit::Error::Stopped)),
        }
    }
}

#[pymethods]
impl Claim {
    #[getter]
    fn id<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyString>> {
        Receipt { id: Id::from_bytes(self.id), is_duplicate: self.is_duplicate }.text(py)
    }

    fn done(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.look(py)?.is_some())
    }

    #[pyo3(signature = (timeout = None))]
    fn result<'py>(&self, py: Python<'py>, timeout: Option<&Object<'py>>) -> PyResult<Bound<'py, PyBytes>> {
        let (patience, id) = (patience(timeout)?, Id::from_bytes(self.id));
        let mut outcome = self.look(py)?;
        if let Some(ticket) = self.open(py) {
            let keep = |outcome| Ok(Some(self.keep(py, outcome)));
            outcome = wait(py, patience, |slice| ticket.wait_timeout(slice), keep, || self.look(py))?;
        }
        let (reason, note) = match outcome.as_deref() {
            None => return Err(TimedOut::new_err(format!("message {id} has no result yet"))),
            Some(Outcome::Finished(result)) => return Ok(PyBytes::new(py, result)),
            Some(Outcome::ResultLost) => {
                return Err(ResultLost::new_err((id.to_string(), "result-lost", None::<String>)));
            }
            Some(Outcome::Dead(reason, note)) => (reason_name(*reason), note.clone()),
            Some(Outcome::Expired) => ("expired", None),
            Some(_) => ("removed", None),
        };
        Err(Failed::new_err((id.to_string(), reason, note)))
    }

    fn close(&self, py: Python<'_>) {
        let Some(ticket) = self.open(py) else { return };
        self.stage.get(py).replace(Stage::Closed);
        // Stopping wakes every process that waits for a result, so it is only for a ticket that someone waits on.
        if Arc::strong_count(&ticket) > 1 {
            ticket.stopper().stop();
        }
    }
}
