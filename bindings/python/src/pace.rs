//! Keeping a producer off the heels of a consumer.
//!
//! A producer that is the faster side fills the store. From then on it would search for each slot as it is freed, on the very
//! cache lines that the consumer is using, and both would be slower. So it rests instead, and then fills the room in runs.

use std::cell::Cell;
use std::time::Duration;

use pyo3::prelude::*;
use quoit::Queue;

use crate::gil::Gil;

/// Puts between two looks at the backlog. A store counts as full if fewer than these would fit.
const STRIDE: usize = 128;
const REST: Duration = Duration::from_micros(500);
/// A backlog that a consumer which has fallen behind cannot empty in that time.
const DEEP: usize = 8192;

static PUTS: Gil<Cell<usize>> = Gil::new(Cell::new(0));

/// Follows a put that was allowed to wait for so long.
#[inline(always)]
pub fn after_put(py: Python<'_>, queue: &Queue, patience: Duration) {
    let puts = PUTS.get(py);
    if puts.replace(puts.get().wrapping_add(1)).is_multiple_of(STRIDE) && patience > REST {
        rest_if_full(py, queue);
    }
}

#[inline(never)]
fn rest_if_full(py: Python<'_>, queue: &Queue) {
    if queue.estimate().is_ok_and(|waiting| waiting >= DEEP && waiting + STRIDE > queue.store().capacity()) {
        py.detach(|| std::thread::sleep(REST));
    }
}
