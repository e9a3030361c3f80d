//! What users do with a store. An operation is steps of [parts](super::parts), and touches no word itself.

// Each module uses only those above it.
pub mod ties;

pub mod census;
pub mod moves;

pub mod endings;

pub mod push;
pub mod room;

pub mod claim;
pub mod copy;
pub mod pin;

pub mod finish;
pub mod kept;
pub mod manage;
pub mod take;

pub mod commit;
pub mod dropping;
pub mod queues;
pub mod topic;
