//! A lock-free, memory-mapped, persistent work queue that processes share through one file.
//!
//! ```
//! use quoit::{Message, Queue};
//! # let dir = tempfile::tempdir()?;
//! # let path = dir.path().join("jobs.quoit");
//!
//! let queue = Queue::open_or_create(path)?;
//! let mut producer = queue.producer()?;
//! producer.push(b"hello")?;
//! producer.push(Message::new(b"urgent").priority(9))?;
//!
//! let consumer = queue.consumer("worker-1")?;
//! let job = consumer.take()?;
//! assert_eq!(job.body(), b"urgent");
//! job.finish()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Store`] is one file, with named [`Queue`]s. A [`Producer`] pushes [`Message`]s. A [`Consumer`]
//! takes [`Delivery`]s, and each stays in flight until it is settled. If its holder dies first, it goes
//! back to its place. There is no daemon, and any process may be killed or paused at any instruction.
//!
//! Most programs need only those six types. The rest is in the [modules](#modules), by topic.
//!
//! | Feature | Adds | Depends on |
//! |---|---|---|
//! | `async` | `take_async`, `push_async` and tickets that can be awaited, on any executor | nothing |
//! | `futures` | the same, and `Stream` and `Sink` in the module `stream` | futures-core, futures-sink |
//! | `bytemuck` | [typed] messages of plain data, read in place | bytemuck |
//! | `serde` | typed messages of any serde type, in a compact binary form | serde, postcard |

#[cfg(not(all(target_os = "linux", target_pointer_width = "64", target_endian = "little")))]
compile_error!("Quoit needs 64-bit little-endian Linux");

#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod format;
#[cfg(not(feature = "internals"))]
mod format;

#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod engine;
#[cfg(not(feature = "internals"))]
mod engine;

mod error;
mod os;

mod api;
pub mod runtime;
pub mod typed;

#[cfg(feature = "futures")]
pub mod stream;

pub use api::{Consumer, Delivery, Message, Producer, Queue, Store, limits, topic};
pub use error::{Error, Result};

/// Making, opening, growing and checking a [`Store`].
pub mod store {
    pub use crate::api::{Check, Recovery, Resize, StoreOptions};
}

/// The settings of a [`Queue`]: its limit, lease and retries.
pub mod queue {
    pub use crate::api::{QueueOptions, Schedule, WhenFull};
}

/// The parts of a stored [`Message`]: its id, headers and properties.
pub mod message {
    pub use crate::api::{DeadReason, Envelope, Id, Value};
}

/// More for a [`Producer`]: writing in place, and waiting for a message's result.
pub mod produce {
    pub use crate::api::{Outcome, Reservation, Ticket};
}

/// More for a [`Consumer`]: batches, iterators, filters, transactions, and deliveries that move between threads.
pub mod consume {
    pub use crate::api::{Batch, Filter, Iter, OwnedDelivery, Transaction};
}

/// How calls wait: spinning or sleeping, stopping them, and descriptors for event loops.
pub mod wait {
    pub use crate::api::{Idle, Lookout, Pollable, Stopper};
}

/// Looking without taking: statistics, listings and events.
pub mod inspect {
    pub use crate::api::{
        Event, EventKind, Holder, Holding, Listener, Memory, Messages, Notice, Orphaned, Remembered, Snapshot,
        Standing, State, Stats, Survey,
    };
}

// These names work at the root too. A new name goes only in a module. The checks of the API set `all_names` to see them.
#[cfg_attr(not(all_names), doc(hidden))]
pub use self::{
    consume::{Filter, OwnedDelivery, Transaction},
    inspect::{
        Event, EventKind, Holder, Holding, Listener, Memory, Messages, Notice, Orphaned, Remembered, Snapshot,
        Standing, State, Stats, Survey,
    },
    message::{DeadReason, Envelope, Id, Value},
    produce::{Outcome, Reservation, Ticket},
    queue::{QueueOptions, Schedule, WhenFull},
    runtime::{
        Failure, Job, Latencies, Pinning, Pipeline, Pool, PoolOptions, Processor, Refused, Resequencer, Running,
        Subscription, Turn, Verdict, WorkerStats,
    },
    store::{Check, Recovery, Resize, StoreOptions},
    wait::{Idle, Lookout, Pollable, Stopper},
};

/// The manual's examples are compiled, and run where they can be, with the other doctests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/runtime.md")]
    struct Runtime;
    #[doc = include_str!("../docs/async.md")]
    struct Async;
    #[doc = include_str!("../docs/topics.md")]
    struct Topics;
    #[doc = include_str!("../docs/rust.md")]
    struct Rust;
    #[doc = include_str!("../docs/messages.md")]
    struct Messages;
    #[doc = include_str!("../docs/guides/latency.md")]
    struct Latency;
}
