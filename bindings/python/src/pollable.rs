//! The library's descriptors, for an event loop.

use std::os::fd::{AsRawFd, RawFd};

use pyo3::prelude::*;

use crate::errors::raise;

/// A descriptor that becomes readable when a take or a put is worth trying again.
#[pyclass(module = "quoit._quoit", frozen)]
pub struct Pollable(pub quoit::Pollable);

#[pymethods]
impl Pollable {
    fn fileno(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// Quiets it until the next change. Try once more afterwards, since the last change may have been just before.
    fn arm(&self) -> PyResult<()> {
        self.0.attempt(|| Ok(None::<()>)).map(drop).map_err(raise)
    }
}
