//! Putting a store right: after a death, as time passes, and after a power cut.

// Each module uses only those above it.
pub mod topics;

pub mod audit;
pub mod recount;
pub mod recover;

pub mod retie;

pub mod rebuild;
pub mod sweep;
pub mod transcribe;
