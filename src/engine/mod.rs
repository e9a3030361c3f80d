//! The engine, written once over a [`Machine`].
//!
//! The same lines run on the mapping, under loom and in the crash simulator. They hold no `unsafe`, do no I/O, and no
//! type here has a `Drop` that touches the store, so unwinding at any step is a faithful kill.
//!
//! A [part](parts) owns some of the file's words, and is the only code that touches them. An [operation](ops) is made
//! of parts, and [repair] is made of both. These rules hold throughout:
//!
//! 1. An actor sets its bit or its mark for a slot before it writes itself into the word, and clears it when it is done.
//! 2. A state word changes by a CAS that keeps the pinned flag. The exceptions are a writer's own slot, and an actor
//!    that is [solo](parts::solo).
//! 3. A header changes only in `Writing` or `Moving`, by the actor that the word names. The exception is the release
//!    of a delay, which changes two words by CAS.
//! 4. A word leaves `Ready(p)` only after the cell for `p` is written.
//! 5. Content is read only by its writer, by a holder or under a pin. A pinned slot ends as `Retired`, and is not
//!    reused while any row has its bit.
//! 6. No index or length from the file is used before it is checked.

#![forbid(unsafe_code)]

// Each module uses only those above it.
pub mod rules;

pub mod machine;

pub mod arena;
#[macro_use]
mod view;

pub mod parts;

pub mod ops;

pub mod repair;

pub use arena::{Arena, Fault};
pub use machine::{Host, Machine, Memory};
