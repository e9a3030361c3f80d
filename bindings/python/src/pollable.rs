//! The library's descriptors, for an event loop or a thread.

use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use pyo3::prelude::*;

use crate::errors::raise;

/// Sleeps until `pollable` is readable, a signal comes, or `limit` has passed.
pub fn until_readable(pollable: &quoit::Pollable, limit: Duration) {
    let mut entry = libc::pollfd { fd: pollable.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    let millis = limit.as_micros().div_ceil(1000).try_into().unwrap_or(libc::c_int::MAX);
    // SAFETY: the one entry outlives the call.
    unsafe { libc::poll(&mut entry, 1, millis) };
}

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
