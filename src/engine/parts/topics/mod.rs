//! The parts of a topic.

// None uses another.
pub mod catalog;
pub mod names;
pub mod ring;
pub mod seats;
pub mod segments;
pub mod writers;
