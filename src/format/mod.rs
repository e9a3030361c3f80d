//! What the bytes of a store mean. Everything here is pure: no I/O, no atomics, no `unsafe`.
//!
//! Addresses count 64-bit words from the start of the file, unless a name says bytes.

#![forbid(unsafe_code)]

pub mod bits;
pub mod cell;
pub mod checksum;
pub mod directory;
pub mod extension;
pub mod geometry;
pub mod header;
pub mod preamble;
pub mod record;
pub mod word;
