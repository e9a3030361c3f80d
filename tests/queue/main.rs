//! What the queue does when nothing goes wrong, and what it says to bad input.

#[path = "../support/mod.rs"]
mod support;

mod backup;
mod bad_input;
mod batches;
mod dedup;
mod fair;
mod fifo;
mod forms;
mod groups;
mod growth;
mod headers;
mod hot_path;
mod imports;
mod kept;
mod life;
mod lifetimes;
mod listing;
mod results;
mod retries;
mod room;
mod runs;
mod scale;
mod settings;
mod settling;
mod sharing;
mod topics;
mod tracking;
mod typed;
