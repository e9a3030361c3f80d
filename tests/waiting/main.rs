//! Waiting: in crowds, and without blocking.

#[path = "../support/mod.rs"]
mod support;

mod background;
mod crowds;
mod futures;
mod pollable;
mod spinning;
mod streams;
mod syncing;
