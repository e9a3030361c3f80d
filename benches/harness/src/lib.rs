//! The harness behind `quoit bench` and the comparison with other queues.
//!
//! A [`Case`] says what to measure, and a [`Contender`] is a queue to measure it on. A [`Lab`] takes one
//! [`Sample`] by starting the running program again for each producer and consumer; those children call [`serve`].
//! The same code builds, checks and counts the messages of every contender, and a sample in which one is
//! changed, lost, repeated or out of order is an error.

mod body;
mod case;
mod contender;
mod control;
mod lab;
mod machine;
pub mod plot;
mod sample;
mod seat;
mod statistics;
mod subject;
pub mod suite;
pub mod text;

pub use case::{Backlog, Case, Pattern, Wait};
pub use contender::{Contender, Lane, Receiver, Sender};
pub use lab::{Entrant, Lab, Stalled};
pub use machine::Machine;
pub use sample::{FAR_NS, Latency, Placement, Sample};
pub use seat::{Job, serve};
pub use statistics::median;
pub use subject::{Quoit, idle};
