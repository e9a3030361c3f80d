//! The pool, processors, listeners and the resequencer.

mod support;

mod control;
mod full;
mod listener;
mod pool;
mod processor;
mod resequencer;
mod schedule;
mod storm;
