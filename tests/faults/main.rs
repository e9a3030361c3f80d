//! Real processes that are killed and paused, and real files that are damaged.

#[path = "../support/mod.rs"]
mod support;

mod storm;
