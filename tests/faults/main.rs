//! Real processes that are killed and paused, and real files that are damaged.

#[path = "../support/mod.rs"]
mod support;

mod anonymous;
mod commits;
mod damage;
mod death;
mod durability;
mod files;
mod liveness;
mod mounts;
mod paths;
// On Arm, stepping through a load-exclusive and its store makes the store fail for ever.
#[cfg(target_arch = "x86_64")]
mod replaced;
mod sharing;
mod solo;
mod stepping;
mod storm;
mod waiting;
