//! Topics under the same faults, with a ledger of their own.

// Each module uses only those above it.
mod ledger;
mod script;

mod scan;

mod handles;
mod scenarios;

mod world;

pub use handles::Handles;
pub use ledger::{Book, Met};
pub use scenarios::{RANDOM, all, random, random_script};
pub use script::Act;
