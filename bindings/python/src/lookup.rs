//! Reading a message by its de-duplication key, which makes a queue a table.

use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::errors::raise;
use crate::link::Link;

/// The id and the body of the message in `queue` that has the de-duplication key `key`, or None.
#[pyfunction]
pub fn look_up<'py>(queue: &Bound<'py, Link>, key: &str) -> PyResult<Option<(String, Bound<'py, PyBytes>)>> {
    let found = Link::share(queue)?.queue().get_by_dedup(key).map_err(raise)?;
    Ok(found.map(|message| (message.id().to_string(), PyBytes::new(queue.py(), message.body()))))
}
