//! The library's descriptors, for an event loop or a thread.

use std::cell::OnceCell;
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

/// The descriptor behind a `fileno`, which is made when that is first called.
#[derive(Default)]
pub struct Descriptor(OnceCell<quoit::Pollable>);

impl Descriptor {
    pub fn fileno(&self, make: impl FnOnce() -> PyResult<quoit::Pollable>) -> PyResult<RawFd> {
        if let Some(pollable) = self.0.get() {
            return Ok(pollable.as_raw_fd());
        }
        let made = make()?;
        Ok(self.0.get_or_init(|| made).as_raw_fd())
    }

    /// For a call that is about to give up. If there is a descriptor, this quiets it, unless a last `look` finds something.
    pub fn last_look<T>(&self, mut look: impl FnMut() -> PyResult<Option<T>>) -> PyResult<Option<T>> {
        let Some(pollable) = self.0.get() else { return Ok(None) };
        pollable.attempt(|| Ok(look().transpose())).map_err(raise)?.transpose()
    }
}
