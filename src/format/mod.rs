//! What the bytes of a store mean. Everything here is pure: no I/O, no atomics, no `unsafe`.
//!
//! Addresses count 64-bit words from the start of the file, unless a name says bytes.

#![forbid(unsafe_code)]

pub mod bits;
pub mod checksum;
pub mod extension;

pub mod concern;
pub mod header;

pub mod cell;
pub mod gate;
pub mod ring;
pub mod round;
pub mod steps;
pub mod word;

pub mod key;
pub mod record;

pub mod directory;

pub mod sizes;

pub mod stage;
pub mod topic;

pub mod geometry;
pub mod inside;

pub mod preamble;

pub mod v1;
