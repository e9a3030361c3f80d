//! The pool, processors, listeners and the resequencer.

#[path = "../support/itself.rs"]
mod itself;
mod support;

mod control;
mod full;
mod listener;
mod pool;
mod processor;
mod resequencer;
mod schedule;
mod storm;
