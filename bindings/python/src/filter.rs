//! Python's keywords as a filter.

use pyo3::prelude::*;
use quoit::Filter;

use crate::arguments::{Object, text};
use crate::headers;

/// The filter for messages that have `key` and all of `properties`.
pub fn filter(key: Option<&Object<'_>>, properties: Option<&Object<'_>>) -> PyResult<Filter> {
    let filter = key.map(|key| text("key", key)).transpose()?.into_iter().fold(Filter::new(), Filter::key);
    let properties = properties.map(headers::properties).transpose()?.unwrap_or_default();
    Ok(properties.into_iter().fold(filter, |filter, (name, value)| filter.property(name, value)))
}
