//! Consumers and subscribers as a `Stream`, and producers and publishers as a `Sink`. Needs the `futures` feature.
//!
//! Each of those handles, [typed](crate::typed) or not, has an `into_stream` or an `into_sink`. What they give is `Send` and
//! `Unpin`, and runs on any executor.
//!
//! ```
//! use futures_util::{SinkExt, TryStreamExt};
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dir = tempfile::tempdir()?;
//! # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
//!
//! queue.producer()?.into_sink().send("job".into()).await?;
//! queue.close()?;
//!
//! let mut jobs = queue.consumer("worker")?.into_stream();
//! while let Some(job) = jobs.try_next().await? {
//!     job.finish()?;
//! }
//! # Ok(())
//! # }
//! ```

// Each module uses only those in the groups above it.
mod caller;
mod record;

mod inlet;
mod outlet;

pub use inlet::Inlet;
pub use outlet::Outlet;
pub use record::OwnedRecord;
