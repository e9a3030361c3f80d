//! Waiting: in crowds, and without blocking.

#[path = "../support/mod.rs"]
mod support;

mod crowds;
mod futures;
mod pollable;
mod streams;
