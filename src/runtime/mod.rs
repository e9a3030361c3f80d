//! Threads that take messages and call your code: a [`Pool`] of pinned workers, a [`Pipeline`] of them, or a [`Subscription`] to events.

// Each module uses only those in the groups above it.
mod failure;
mod gate;
mod jam;
mod names;
mod pinning;
mod resequencer;

mod job;
mod meter;
mod subscription;

mod processor;
mod shelf;
mod worker;

mod pool;
mod stage;

mod supervisor;

mod pipeline;

pub use failure::Failure;
pub use job::{Job, Verdict};
pub use meter::{Latencies, WorkerStats};
pub use pinning::Pinning;
pub use pipeline::Pipeline;
pub use pool::{Pool, PoolOptions};
pub use processor::Processor;
pub use resequencer::{Refused, Resequencer, Turn};
pub use subscription::Subscription;
pub use supervisor::Running;
