//! What has become of a message, as Python shows it.

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use quoit::{Outcome, Standing};

use crate::envelope::reason_name;

/// The fields of `Standing`.
pub fn fields(py: Python<'_>, standing: Standing) -> PyResult<Bound<'_, PyDict>> {
    let fields = PyDict::new(py);
    let state = match standing {
        Standing::Waiting => "waiting",
        Standing::Running(progress) => {
            fields.set_item("progress", progress)?;
            "running"
        }
        Standing::Ended(Outcome::Finished(result)) => {
            fields.set_item("result", PyBytes::new(py, &result))?;
            "finished"
        }
        Standing::Ended(Outcome::ResultLost) => {
            fields.set_item("reason", "result-lost")?;
            "finished"
        }
        Standing::Ended(Outcome::Dead(reason, note)) => {
            fields.set_item("reason", reason_name(reason))?;
            fields.set_item("note", note)?;
            "dead"
        }
        Standing::Ended(Outcome::Expired) => "expired",
        Standing::Ended(Outcome::Removed) => "removed",
        _ => "unknown",
    };
    fields.set_item("state", state)?;
    Ok(fields)
}
