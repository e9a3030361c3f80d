//! The native half of the Python package `quoit`. Each module uses only those in the groups above it.

mod errors;
mod gil;
mod pool;

mod arguments;
mod check;
mod consumers;
mod full;
mod loan;
mod pace;
mod pollable;
mod wait;

mod envelope;
mod hub;
mod reservation;
mod time;

mod listener;
mod receipt;
mod settings;
mod standing;

mod anonymous;
mod line;

mod claim;
mod headers;
mod link;

mod filter;
mod job;
mod lookup;
mod outcomes;
mod put;
mod reserve;
mod topic;
mod turns;

mod block;
mod parcel;
mod take;

mod held;

mod get;
mod handle;
mod taker;

#[pyo3::pymodule(gil_used = true)]
mod _quoit {
    #[pymodule_export]
    use crate::{
        anonymous::create_anonymous,
        check::check,
        claim::Claim,
        envelope::{Envelope, Snapshot},
        get::{Get, GetAtOnce, GetBatch},
        handle::Handle,
        held::Held,
        job::Job,
        link::Link,
        listener::{Event, Listener},
        lookup::look_up,
        outcomes::Outcomes,
        parcel::Parcel,
        pollable::Pollable,
        reservation::Reservation,
        taker::Taker,
        time::timeout_seconds,
        topic::{Reader, Record, TopicHandle},
        turns::is_turn_over,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        crate::block::install(module.py())?;
        crate::receipt::duplicate_class(module.py()).map(drop)
    }
}
