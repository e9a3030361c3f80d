//! Verifying a store.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use quoit::Store;

use crate::errors::raise;

/// The fields of `Check`.
#[pyfunction]
pub fn check(py: Python<'_>, path: PathBuf) -> PyResult<Bound<'_, PyDict>> {
    let (found, fields) = (py.detach(|| Store::check(path, |_, _| {})).map_err(raise)?, PyDict::new(py));
    fields.set_item("problems", found.problems)?;
    fields.set_item("messages", found.messages)?;
    fields.set_item("set_aside", found.set_aside)?;
    fields.set_item("topics", found.topics)?;
    fields.set_item("in_use", found.in_use)?;
    fields.set_item("awaits_rebuild", found.awaits_rebuild)?;
    Ok(fields)
}
