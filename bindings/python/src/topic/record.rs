//! What a subscriber reads.

use std::cell::{Cell, RefCell};
use std::ptr::NonNull;
use std::rc::{Rc, Weak};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyMemoryView};
use quoit::topic::Subscriber;

use crate::errors::raise;
use crate::gil::{Generation, Gil};
use crate::loan::Loan;

/// A subscriber, and the views of the records that its last call lent.
pub struct Source {
    /// `None` once it is closed. Whoever uses it has recalled the loan and counted a call.
    pub subscriber: RefCell<Option<Subscriber>>,
    pub loan: Rc<Loan>,
    pub calls: Cell<u64>,
    pub generation: Generation,
}

enum Body {
    Copied(Py<PyBytes>),
    /// The bytes last while the source does, and has had no more than so many calls.
    Lent(NonNull<[u8]>, Weak<Source>, u64),
}

/// One record of a topic.
#[pyclass(module = "quoit", frozen)]
pub struct Record {
    body: Gil<Body>,
    /// Its number in the topic. Each record has one more than the record before.
    #[pyo3(get)]
    pub offset: u64,
    /// When it was published, in Unix milliseconds.
    #[pyo3(get)]
    timestamp: u64,
    /// How many records just before this one the subscriber will never get, because they were overwritten or are damaged.
    #[pyo3(get)]
    missed: u64,
}

impl Record {
    /// # Safety
    /// `record` comes from the last call of `source`.
    #[inline]
    pub unsafe fn new(py: Python<'_>, source: &Rc<Source>, record: quoit::topic::Record<'_>, copy: bool) -> Self {
        let body = match copy {
            true => Body::Copied(PyBytes::new(py, record.body()).unbind()),
            false => Body::Lent(record.body().into(), Rc::downgrade(source), source.calls.get()),
        };
        Self { body: Gil::new(body), offset: record.offset(), timestamp: record.timestamp(), missed: record.missed() }
    }

    /// Where the subscriber was before it.
    pub fn start(&self) -> u64 {
        self.offset - self.missed
    }

    /// The same record, with a copy of its body.
    pub fn copied(&self, py: Python<'_>) -> PyResult<Py<Self>> {
        Py::new(py, Self { body: Gil::new(Body::Copied(self.body(py)?)), ..*self })
    }
}

fn lender(source: &Weak<Source>, calls: u64) -> PyResult<Rc<Source>> {
    match source.upgrade().filter(|source| source.calls.get() == calls) {
        Some(source) if source.generation.is_inherited() => Err(raise(quoit::Error::Forked)),
        Some(source) => Ok(source),
        None => Err(PyValueError::new_err("this record was read with copy=False, and its subscriber has gone on")),
    }
}

#[pymethods]
impl Record {
    /// The bytes that were published.
    #[getter]
    fn body(&self, py: Python<'_>) -> PyResult<Py<PyBytes>> {
        match self.body.get(py) {
            Body::Copied(body) => Ok(body.clone_ref(py)),
            Body::Lent(bytes, source, calls) => {
                // SAFETY: the subscriber lives and has had no call since, and making `bytes` runs no Python code.
                lender(source, *calls).map(|_source| PyBytes::new(py, unsafe { bytes.as_ref() }).unbind())
            }
        }
    }

    /// The same as a memoryview. From a subscriber with `copy=False` it shows the store, and lasts until that one's next call.
    fn view<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyMemoryView>> {
        match self.body.get(py) {
            Body::Copied(body) => PyMemoryView::from(body.bind(py)),
            Body::Lent(bytes, source, calls) => {
                let source = lender(source, *calls)?;
                // SAFETY: the subscriber has had no call since, and its next one recalls the loan first.
                unsafe { source.loan.lend(py, *bytes, false, source.clone()) }
            }
        }
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        let size = match self.body.get(py) {
            Body::Copied(body) => body.as_bytes(py).len(),
            Body::Lent(bytes, ..) => bytes.len(),
        };
        format!("<quoit.Record {}: {size} bytes>", self.offset)
    }
}
