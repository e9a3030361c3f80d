//! What the queue does when nothing goes wrong, and what it says to bad input.

#[path = "../support/mod.rs"]
mod support;

mod bad_input;
mod forms;
mod hot_path;
mod settling;
