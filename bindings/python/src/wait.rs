//! Waiting without the GIL, and with an ear for signals.

use std::time::{Duration, Instant};

use pyo3::prelude::*;

use crate::errors::unless_pending;
use crate::gil::is_main_thread;

/// The longest that the main thread leaves a signal unanswered.
const MAIN_SLICE: Duration = Duration::from_millis(50);
/// The longest that another thread takes to notice that its `Queue` object was closed.
const OTHER_SLICE: Duration = Duration::from_millis(250);

/// The longest that this thread may sleep at a time.
pub fn slice() -> Duration {
    if is_main_thread() { MAIN_SLICE } else { OTHER_SLICE }
}

/// Runs `block` without the GIL, a slice at a time, and `look` with it after each. `None` once `patience` has passed.
///
/// `keep` makes what `block` found into the result, and `look` always has the last word before a time-out.
#[inline(never)]
pub fn wait<T, Found: Send>(
    py: Python<'_>,
    patience: Duration,
    mut block: impl FnMut(Duration) -> quoit::Result<Found> + Send,
    mut keep: impl FnMut(Found) -> PyResult<Option<T>>,
    mut look: impl FnMut() -> PyResult<Option<T>>,
) -> PyResult<Option<T>> {
    if patience.is_zero() {
        return Ok(None);
    }
    let (start, slice) = (Instant::now(), slice());
    let mut left = patience;
    while !left.is_zero() {
        if let Some(found) = unless_pending(py.detach(|| block(left.min(slice))))?
            && let Some(kept) = keep(found)?
        {
            return Ok(Some(kept));
        }
        py.check_signals()?;
        if let Some(found) = look()? {
            return Ok(Some(found));
        }
        left = patience.saturating_sub(start.elapsed());
    }
    Ok(None)
}

/// Looks that a call makes before it gives up the GIL, and the spins before each: a few microseconds in all.
/// Another process often answers in that time, and the gaps keep this one off the cache lines that it is writing.
const GLANCES: [u32; 6] = [8, 24, 32, 64, 64, 64];

/// Repeats `look` for a moment, unless there is no `patience` at all.
#[inline(never)]
pub fn glance<T>(patience: Duration, mut look: impl FnMut() -> PyResult<Option<T>>) -> PyResult<Option<T>> {
    for spins in GLANCES.into_iter().take_while(|_| !patience.is_zero()) {
        (0..spins).for_each(|_| std::hint::spin_loop());
        if let Some(found) = look()? {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

/// Repeats `attempt`, which is told how long it may block: first not at all, and then a slice at a time. Handlers of signals
/// run in between. `None` once `patience` has passed.
#[inline]
pub fn in_slices<T>(
    py: Python<'_>,
    patience: Duration,
    mut attempt: impl FnMut(Duration) -> PyResult<Option<T>>,
) -> PyResult<Option<T>> {
    let mut found = attempt(Duration::ZERO)?;
    if found.is_some() || patience.is_zero() {
        return Ok(found);
    }
    let (start, slice, mut left) = (Instant::now(), slice(), patience);
    while found.is_none() && !left.is_zero() {
        py.check_signals()?;
        found = attempt(left.min(slice))?;
        left = patience.saturating_sub(start.elapsed());
    }
    Ok(found)
}
