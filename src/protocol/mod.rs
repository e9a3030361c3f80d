//! The protocol, written once over the [`Memory`] and [`Host`] traits.
//!
//! The same lines run on the mapping, under loom and in the crash simulator. They hold no `unsafe`,
//! do no I/O, and no type here has a `Drop` that touches the store, so unwinding at any step is a
//! faithful kill.
//!
//! Rules on who may touch what:
//!
//! 1. An actor sets its in-flight bit before it touches a slot's word, and clears it when it is done.
//! 2. Only `Writing` is left by a plain store. Every other change is a CAS that keeps the pinned flag.
//! 3. Header fields change only in `Writing` or `Moving`, and only by the actor that the word names.
//! 4. A word leaves `Ready(p)` only after the cell for `p` is written.
//! 5. Content is read only by a holder or under a pin. A pinned slot ends as `Retired`, and is not
//!    reused while any row has its bit.
//! 6. No index or length from the file is used before it is checked.

#![forbid(unsafe_code)]

// Parts. Each uses only those above it.
pub mod memory;

pub mod core;

pub mod bell;
pub mod best;
pub mod directory;
pub mod inflight;

pub mod slots;

pub mod heap;
pub mod parked;

pub mod content;
pub mod ring;

pub mod events;

// Operations.
pub mod moving;

pub mod push;
pub mod settle;

pub mod results;

pub mod inspect;
pub mod transaction;

pub mod survey;
pub mod take;

pub mod copy;

// Repair.
pub mod audit;
pub mod recover;
pub mod sweep;

pub mod rebuild;

pub use self::core::{Core, Fault};
pub use memory::{Host, Memory};
