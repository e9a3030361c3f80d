//! Asking by id what has become of a message.

use std::ffi::c_char;

use quoit::{Id, Standing};

use crate::arguments::{Growing, required, writer};
use crate::handle::shared;
use crate::id::quoit_id;
use crate::status::{guard, quoit_status};
use crate::store::quoit_store;
use crate::ticket::codes;

/// The store never had the message, or has not kept its outcome.
pub const QUOIT_STANDING_UNKNOWN: u32 = 0;
/// The message is ready or delayed.
pub const QUOIT_STANDING_WAITING: u32 = 1;
/// The message is in flight.
pub const QUOIT_STANDING_RUNNING: u32 = 2;
/// The message is a dead letter, or it has ended and its queue keeps the outcome.
pub const QUOIT_STANDING_ENDED: u32 = 3;

/// Where a message is in its life.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_standing {
    pub size: usize,
    /// One of QUOIT_STANDING_*.
    pub kind: u32,
    /// If it has ended, one of QUOIT_OUTCOME_*. quoit_store_ticket gets its result or its note.
    pub outcome: u32,
    /// For a dead letter, one of QUOIT_REASON_*.
    pub reason: u32,
    /// Bytes in `progress`, without the zero byte.
    pub progress_len: u32,
    /// If it is running, its holder's latest text, with a zero byte. It is empty if there is none.
    pub progress: [c_char; 264],
}

// SAFETY: the size comes first, and the rest are unpadded numbers.
unsafe impl Growing for quoit_standing {
    const NAME: &str = "quoit_standing";
    const FIRST_SIZE: usize = 288;
}

impl From<Standing> for quoit_standing {
    fn from(standing: Standing) -> Self {
        let (kind, (outcome, reason), text) = match &standing {
            Standing::Waiting => (QUOIT_STANDING_WAITING, (0, 0), ""),
            Standing::Running(text) => (QUOIT_STANDING_RUNNING, (0, 0), text.as_deref().unwrap_or_default()),
            Standing::Ended(outcome) => (QUOIT_STANDING_ENDED, codes(outcome), ""),
            _ => (QUOIT_STANDING_UNKNOWN, (0, 0), ""),
        };
        // Only a damaged text is longer.
        let text = &text.as_bytes()[..text.len().min(quoit::limits::PROGRESS)];
        let progress = std::array::from_fn(|at| text.get(at).map_or(0, |&byte| byte as c_char));
        Self { size: 0, kind, outcome, reason, progress_len: text.len() as u32, progress }
    }
}

/// What has become of a message, in whichever queue. Any process can ask. A message that has ended is known only for its last
/// queue's `keep_results_ms`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_store_standing(
    store: *const quoit_store,
    id: Option<&quoit_id>,
    standing: *mut quoit_standing,
) -> quoit_status {
    guard(|| {
        // SAFETY: the caller's pointers.
        let (quoit_store(store), write) = unsafe { (shared(store)?, writer(standing)?) };
        write(store.standing(Id::from(required("id", id)?))?.into());
        Ok(())
    })
}
