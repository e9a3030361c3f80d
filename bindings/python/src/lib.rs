//! The native half of the Python package `quoit`. Each module uses only those in the groups above it.

mod errors;
mod gil;
mod pool;

mod arguments;
mod wait;

mod envelope;
mod line;

mod link;
mod ticket;

mod job;
mod put;

mod take;

mod handle;

#[pyo3::pymodule(gil_used = true)]
mod _quoit {
    #[pymodule_export]
    use crate::{
        envelope::{Envelope, Snapshot},
        handle::Handle,
        job::Job,
        link::Link,
        ticket::Ticket,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
