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
//! Event loops wait on a [`Pollable`]. The `async` feature adds `take_async`, `push_async`, `submit_async` and
//! tickets that can be awaited, on any executor.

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
mod runtime;

pub use api::*;
pub use error::{Error, Result};
pub use runtime::*;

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
}
