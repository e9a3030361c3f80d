//! What users do with a topic.

// Each module uses only those above it.
pub mod advance;
pub mod read;

pub mod admin;
pub mod publish;

/// Why nothing was done to a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    /// The room that is needed has records that a subscriber has not committed, or footprints.
    Full,
    /// The topic has been deleted.
    Deleted,
    /// Its table has been written to outside the protocol.
    Damaged,
    /// A sync has failed, now or earlier.
    Sync,
}
