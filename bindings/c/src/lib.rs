//! The C interface to Quoit. `include/quoit.h` is generated from this crate, so doc comments speak to C programmers.
//!
//! # Safety
//!
//! Every `unsafe` function here has the same contract, which the safety comments call "the caller's pointers":
//! each pointer is null, or is aligned and valid for what the header says that the call does with it.
//!
//! # Compatibility
//!
//! Functions, constants and status codes may be added, and fields may be appended to structs that start with `size`.
//! Nothing else may change. `abi.txt` lists what has been promised, and `tests/abi.py` checks it.

#![allow(non_camel_case_types, reason = "these are the names that C sees")]

mod fullness;
mod status;

mod arguments;
mod handle;

mod id;
mod pollable;
mod wait;

mod message;

mod details;
mod stats;
mod store;

mod held;
mod queue;

mod life;
mod settings;

mod producer;

mod consumer;

mod settle;
mod ticket;

mod standing;

mod topic;
