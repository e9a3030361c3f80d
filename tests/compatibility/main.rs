//! What every later release owes to format version 1. None of the expected values here may ever change.

#[path = "../support/mod.rs"]
mod support;

mod layout;
mod making;
mod stored;
