//! Waiting without blocking: descriptors and futures.

#[path = "../support/mod.rs"]
mod support;

mod futures;
mod pollable;
