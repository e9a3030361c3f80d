//! The native half of the Python package `quoit`. Each module uses only those in the groups above it.

mod errors;
mod gil;
mod pool;

mod arguments;
mod consumers;
mod full;
mod pollable;
mod wait;

mod envelope;
mod hub;
mod time;

mod receipt;
mod settings;
mod standing;

mod line;

mod claim;
mod headers;
mod link;

mod job;
mod lookup;
mod outcomes;
mod put;

mod parcel;
mod take;

mod held;

mod get;
mod handle;

#[pyo3::pymodule(gil_used = true)]
mod _quoit {
    #[pymodule_export]
    use crate::{
        claim::Claim,
        envelope::{Envelope, Snapshot},
        get::{Get, GetBatch},
        handle::Handle,
        held::Held,
        job::Job,
        link::Link,
        lookup::look_up,
        outcomes::Outcomes,
        parcel::Parcel,
        pollable::Pollable,
        time::timeout_seconds,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        crate::receipt::duplicate_class(module.py()).map(drop)
    }
}
