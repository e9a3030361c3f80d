//! Real processes that are killed and paused, and real files that are damaged.

#[path = "../support/mod.rs"]
mod support;

mod damage;
mod death;
mod durability;
mod files;
mod liveness;
mod storm;
mod waiting;
