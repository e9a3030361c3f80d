//! Threads that take messages and call the user's code. Each module uses only those in the groups above it.

mod failure;
mod gate;
mod meter;
mod pinning;

mod pool;

pub use failure::Failure;
pub use meter::{Latencies, WorkerStats};
pub use pinning::Pinning;
pub use pool::{Pool, PoolOptions};
