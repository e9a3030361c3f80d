//! The native half of the Python package `quoit`. Each module uses only those in the groups above it.

mod errors;
mod gil;
mod pool;

mod arguments;
mod pollable;
mod wait;

mod envelope;
mod line;

mod claim;
mod link;

mod job;
mod outcomes;
mod put;

mod take;

mod handle;

#[pyo3::pymodule(gil_used = true)]
mod _quoit {
    #[pymodule_export]
    use crate::{
        arguments::check_timeout,
        claim::Claim,
        envelope::{Envelope, Snapshot},
        handle::Handle,
        job::Job,
        link::Link,
        outcomes::Outcomes,
        pollable::Pollable,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
