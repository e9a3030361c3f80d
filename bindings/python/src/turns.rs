//! Counting asyncio calls, so that a task which never has to wait still lets the others run.

use std::cell::Cell;

use pyo3::prelude::*;

use crate::gil::Gil;

/// Calls between two turns for the other tasks.
const TURN: u32 = 128;

static CALLS: Gil<Cell<u32>> = Gil::new(Cell::new(0));

/// Counts a call, unless the other tasks must run first.
#[inline(always)]
pub fn may_go_on(py: Python<'_>) -> bool {
    let calls = CALLS.get(py);
    calls.get() < TURN && {
        calls.set(calls.get() + 1);
        true
    }
}

/// Counts a call, and says whether its task must first let the others run.
#[pyfunction]
pub fn is_turn_over(py: Python<'_>) -> bool {
    !may_go_on(py) && CALLS.get(py).replace(0) != 0
}
