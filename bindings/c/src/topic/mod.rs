//! Topics.

mod handle;

mod publisher;
mod stats;
mod subscriber;
