//! The native half of `get` and `get_batch`.
//!
//! Python runs the handlers of signals as a native call returns, and throws the result away if one raises. It runs none
//! after a subscript, so these are subscripts, and a finished message's body reaches the caller.

use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::arguments::{self, Object};
use crate::link::Link;
use crate::time::{patience, patience_if};
use crate::{take, turns};

/// A queue, an argument and a time-out.
type Request<'py> = (Bound<'py, Link>, Object<'py>, Option<Object<'py>>);

/// `Get()[queue, block, timeout]` is a body.
#[pyclass(module = "quoit._quoit", frozen, mapping)]
pub struct Get;

#[pymethods]
impl Get {
    #[new]
    fn new() -> Self {
        Self
    }

    fn __getitem__<'py>(&self, request: Request<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let (queue, block, timeout) = request;
        let patience = patience_if(Some(&block), timeout.as_ref())?;
        take::body(queue.py(), &*Link::share(&queue)?, patience)
    }
}

/// `GetBatch()[queue, limit, timeout]` is a list of bodies.
#[pyclass(module = "quoit._quoit", frozen, mapping)]
pub struct GetBatch;

#[pymethods]
impl GetBatch {
    #[new]
    fn new() -> Self {
        Self
    }

    fn __getitem__<'py>(&self, request: Request<'py>) -> PyResult<Vec<Bound<'py, PyBytes>>> {
        let (queue, limit, timeout) = request;
        take::bodies(queue.py(), &*Link::share(&queue)?, arguments::limit(&limit)?, patience(timeout.as_ref())?)
    }
}

/// `GetAtOnce()[queue, timeout]` is a body, or None if an asyncio call has to go the long way.
#[pyclass(module = "quoit._quoit", frozen, mapping)]
pub struct GetAtOnce;

#[pymethods]
impl GetAtOnce {
    #[new]
    fn new() -> Self {
        Self
    }

    fn __getitem__<'py>(
        &self,
        request: (Bound<'py, Link>, Option<Object<'py>>),
    ) -> PyResult<Option<Bound<'py, PyBytes>>> {
        let (queue, timeout) = request;
        let (py, patience) = (queue.py(), patience(timeout.as_ref())?);
        if turns::may_go_on(py) { take::body_at_once(py, &*Link::share(&queue)?, patience) } else { Ok(None) }
    }
}
