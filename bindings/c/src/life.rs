//! A queue's life: closing it, waiting for it to drain, and deleting it.

use std::time::Duration;

use crate::queue::{queue_of, quoit_queue};
use crate::status::{guard, quoit_status};
use crate::wait::{Patience, patience};

/// Closes the queue itself, for every process: pushes, forwards and outputs give QUOIT_CLOSED from now on. Takes give that
/// too once it has drained: nothing is ready, delayed, being pushed, or in flight with another consumer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_queue_close_to_pushes(queue: *const quoit_queue) -> quoit_status {
    // SAFETY: the caller's pointers.
    guard(|| Ok(unsafe { queue_of(queue) }?.close()?))
}

/// Undoes quoit_queue_close_to_pushes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_queue_reopen(queue: *const quoit_queue) -> quoit_status {
    // SAFETY: the caller's pointers.
    guard(|| Ok(unsafe { queue_of(queue) }?.reopen()?))
}

/// Waits until nothing is ready, delayed, being pushed or in flight. Dead letters do not count.
///
/// If `timeout_ms` passes first, even as QUOIT_NO_WAIT, it gives QUOIT_TIMED_OUT. No stopper ends it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_queue_wait(queue: *const quoit_queue, timeout_ms: i64) -> quoit_status {
    guard(|| {
        // SAFETY: the caller's pointers.
        let queue = unsafe { queue_of(queue) }?;
        Ok(match patience(timeout_ms)? {
            Patience::None => queue.wait_timeout(Duration::ZERO),
            Patience::Forever => queue.wait(),
            Patience::For(timeout) => queue.wait_timeout(timeout),
        }?)
    })
}

/// Deletes the queue, which frees its name. Every handle on it then gives QUOIT_DELETED, and must still be closed.
///
/// If it has a message in any state, or one is being pushed, this gives QUOIT_NOT_EMPTY and changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_queue_delete(queue: *const quoit_queue) -> quoit_status {
    // SAFETY: the caller's pointers.
    guard(|| Ok(unsafe { queue_of(queue) }?.delete()?))
}

/// Like quoit_queue_delete, but it removes any messages. Their holders get QUOIT_LOST.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_queue_force_delete(queue: *const quoit_queue) -> quoit_status {
    // SAFETY: the caller's pointers.
    guard(|| Ok(unsafe { queue_of(queue) }?.force_delete()?))
}
