//! Verifying a store.

use std::ffi::c_char;

use quoit::Store;

use crate::arguments::{self, Growing, writer};
use crate::status::quoit_status::{self, QUOIT_DAMAGED};
use crate::status::{Failure, guard};

/// What a check of a store found.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_check {
    pub size: usize,
    /// How many things are wrong, up to 1,000.
    pub problems: u64,
    /// How many messages the store holds.
    pub messages: u64,
    /// How many of them are dead letters that were set aside as damaged earlier.
    pub set_aside: u64,
    /// How many topics it has.
    pub topics: u64,
    /// 1 if the store was open elsewhere.
    pub in_use: u32,
    /// 1 if the next opening rebuilds it, as after a copy or a restart of the machine.
    pub awaits_rebuild: u32,
}

// SAFETY: the size comes first, and the rest are unpadded numbers.
unsafe impl Growing for quoit_check {
    const NAME: &str = "quoit_check";
    const FIRST_SIZE: usize = 48;
}

/// Verifies every invariant and checksum of the store at `path`, without writing to it. It may be in use.
///
/// If it has problems, this still fills in `check`, and gives QUOIT_DAMAGED. quoit_last_error then has a line for each.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_store_check(path: *const c_char, check: *mut quoit_check) -> quoit_status {
    guard(|| {
        // SAFETY: the caller's pointers.
        let (path, write) = unsafe { (arguments::path(path)?, writer(check)?) };
        let found = Store::check(path, |_, _| {})?;
        write(quoit_check {
            size: 0,
            problems: found.problems.len() as u64,
            messages: found.messages,
            set_aside: found.set_aside,
            topics: found.topics,
            in_use: found.in_use.into(),
            awaits_rebuild: found.awaits_rebuild.into(),
        });
        if found.problems.is_empty() { Ok(()) } else { Err(Failure::new(QUOIT_DAMAGED, found.problems.join("\n"))) }
    })
}
