//! Making a store that has no path.

use std::os::fd::{AsFd, IntoRawFd, RawFd};

use pyo3::prelude::*;
use pyo3::types::PyDict;
use quoit::Store;

use crate::arguments::count;
use crate::errors::raise;
use crate::settings::Sizes;

/// A descriptor of a new store in memory, which the caller must close.
#[pyfunction]
#[pyo3(signature = (**settings))]
pub fn create_anonymous(py: Python<'_>, settings: Option<&Bound<'_, PyDict>>) -> PyResult<RawFd> {
    let (mut options, mut sizes) = (Store::options().janitor(false), Sizes::default());
    for (setting, value) in settings.into_iter().flatten().filter(|(_, value)| !value.is_none()) {
        match setting.extract::<&str>()? {
            name @ "slot_size" => options = options.slot_size(count(name, &value)?),
            name => _ = sizes.set(name, &value)?,
        }
    }
    let store = py.detach(|| sizes.on_opening(options).create_anonymous()).map_err(raise)?;
    Ok(store.as_fd().try_clone_to_owned()?.into_raw_fd())
}
