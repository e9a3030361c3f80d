//! The ways to settle a delivery. Arguments are checked first, so that a misuse leaves it held.

use std::borrow::Cow;
use std::ffi::{c_char, c_void};
use std::sync::Arc;

use quoit::{Delivery, Queue, Transaction};

use crate::arguments::{self, Growing, array, bytes, offer, read_required, required, room};
use crate::consumer::quoit_consumer;
use crate::handle::exclusive;
use crate::held::quoit_delivery;
use crate::id::quoit_id;
use crate::message::{quoit_message, quoit_property};
use crate::queue::{queue_of, quoit_queue};
use crate::status::quoit_status::{self, QUOIT_FULL};
use crate::status::{Failure, Result};
use crate::wait::delay;

#[inline(always)]
unsafe fn settle<A>(
    consumer: *mut quoit_consumer,
    delivery: Option<&quoit_delivery>,
    argument: impl FnOnce() -> Result<A>,
    how: impl FnOnce(Delivery<'static>, A) -> quoit::Result<()>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(consumer, |handle| {
            let argument = argument()?;
            Ok(how(handle.held.remove(delivery)?, argument)?)
        })
    }
}

/// The failure for `error`. If that is for lack of room, its text says what fills `queue`.
#[cold]
fn refused(error: quoit::Error, queue: &Arc<Queue>) -> Failure {
    let failure = Failure::from(error);
    if failure.0 == QUOIT_FULL { failure.in_queue(queue) } else { failure }
}

/// Settles in a way that stores `len` bytes.
#[inline(always)]
unsafe fn settle_storing(
    consumer: *mut quoit_consumer,
    delivery: Option<&quoit_delivery>,
    (name, start, len): (&str, *const c_void, usize),
    how: impl FnOnce(Delivery<'static>, &[u8]) -> quoit::Result<()>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(consumer, |handle| {
            let (bytes, job) = (bytes(name, start, len)?, handle.held.remove(delivery)?);
            let bytes = apart(&job, bytes);
            how(job, &bytes).map_err(|error| refused(error, &handle.queue))
        })
    }
}

/// `bytes`, copied if they are a part of the body, which settling may free, or give to the result.
fn apart<'a>(job: &Delivery<'_>, bytes: &'a [u8]) -> Cow<'a, [u8]> {
    if job.body().as_ptr_range().contains(&bytes.as_ptr()) { bytes.to_vec().into() } else { bytes.into() }
}

/// The work is done, and the message is gone. This is not synced: after a power cut, it may come back. But with a
/// persistent message that has a group or a `dedup` key, or whose queue keeps results, it waits for the disk.
///
/// This and the other ways of settling end the delivery whatever they return, except for QUOIT_MISUSE.
/// A refused body or output sends the message back to its place: as a failure, unless the code is QUOIT_FULL.
/// They give QUOIT_LOST if the message had been taken from this holder. A negative `delay_ms` means now.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_finish(
    consumer: *mut quoit_consumer,
    delivery: Option<&quoit_delivery>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { settle(consumer, delivery, || Ok(()), |job, ()| job.finish()) }
}

/// Finishes, and gives `result` to the message's tickets, and to its queue if that keeps results. It may be a part of
/// the delivery's body.
///
/// On a full heap the result takes the room of that body, or waits up to 10 s for room. If it still does not fit, the
/// message is finished all the same, this gives QUOIT_FULL or QUOIT_TOO_LARGE, and tickets get QUOIT_OUTCOME_RESULT_LOST.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_finish_with(
    consumer: *mut quoit_consumer,
    delivery: Option<&quoit_delivery>,
    result: *const c_void,
    len: usize,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { settle_storing(consumer, delivery, ("result", result, len), |job, result| job.finish_with(result)) }
}

/// The way to settle after an error: a failure, which comes again after a wait from the queue's `retry` schedule, and
/// is a dead letter at its `max_attempts`. By default the wait grows from 1 s to 10 minutes. In a fifo queue the message
/// keeps its place, and the rest wait. `note` says why, and may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_retry(
    consumer: *mut quoit_consumer,
    delivery: Option<&quoit_delivery>,
    note: *const c_char,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { settle(consumer, delivery, || Ok(()), |job, ()| job.retry(arguments::note(note).unwrap_or_default())) }
}

/// To the back of its level, as a failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_requeue(
    consumer: *mut quoit_consumer,
    delivery: Option<&quoit_delivery>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { settle(consumer, delivery, || Ok(()), |job, ()| job.requeue()) }
}

/// To the back of its level once `delay_ms` has passed, as a failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_requeue_after(
    consumer: *mut quoit_consumer,
    delivery: Option<&quoit_delivery>,
    delay_ms: i64,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { settle(consumer, delivery, || Ok(delay(delay_ms)), Delivery::requeue_after) }
}

/// Like quoit_retry, but it waits `delay_ms`, and the queue's `max_attempts` does not apply. For callers that keep a
/// retry schedule of their own. `note` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_retry_after(
    consumer: *mut quoit_consumer,
    delivery: Option<&quoit_delivery>,
    delay_ms: i64,
    note: *const c_char,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe {
        settle(
            consumer,
            delivery,
            || Ok(delay(delay_ms)),
            |job, delay| job.retry_after(delay, arguments::note(note).unwrap_or_default()),
        )
    }
}

/// To the back of its level, with its failure count and times untouched.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_requeue_silent(
    consumer: *mut quoit_consumer,
    delivery: Option<&quoit_delivery>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { settle(consumer, delivery, || Ok(()), |job, ()| job.requeue_silent()) }
}

/// To the back of its level once `delay_ms` has passed, not as a failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_postpone(
    consumer: *mut quoit_consumer,
    delivery: Option<&quoit_delivery>,
    delay_ms: i64,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { settle(consumer, delivery, || Ok(delay(delay_ms)), Delivery::postpone) }
}

/// To its old place, not as a failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_release(
    consumer: *mut quoit_consumer,
    delivery: Option<&quoit_delivery>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { settle(consumer, delivery, || Ok(()), |job, ()| job.release()) }
}

/// To its old place, as a failure. `note` says why, and may be NULL. In any note, bytes that are not UTF-8 become
/// U+FFFD, and text past 4,000 bytes is cut.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_fail(
    consumer: *mut quoit_consumer,
    delivery: Option<&quoit_delivery>,
    note: *const c_char,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe {
        settle(
            consumer,
            delivery,
            || Ok(()),
            |job, ()| match arguments::note(note) {
                Some(note) => job.fail_with(&note),
                None => job.fail(),
            },
        )
    }
}

/// To its old place with a new body, not as a failure. If the body does not fit, the message goes back unchanged and
/// this gives QUOIT_FULL or QUOIT_TOO_LARGE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_update(
    consumer: *mut quoit_consumer,
    delivery: Option<&quoit_delivery>,
    body: *const c_void,
    len: usize,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { settle_storing(consumer, delivery, ("body", body, len), |job, body| job.update(body)) }
}

/// To the back of another queue of the same store, where it starts with no failures. Nothing is copied.
/// If that queue is at its limit or is closed, the message goes back to its place, and this gives QUOIT_FULL or QUOIT_CLOSED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_forward(
    consumer: *mut quoit_consumer,
    delivery: Option<&quoit_delivery>,
    queue: *const quoit_queue,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(consumer, |handle| {
            let queue = queue_of(queue)?;
            handle.held.remove(delivery)?.forward(queue).map_err(|error| refused(error, queue))
        })
    }
}

/// To the dead letters, with `note` as the reason. `note` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_dead_letter(
    consumer: *mut quoit_consumer,
    delivery: Option<&quoit_delivery>,
    note: *const c_char,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe {
        settle(consumer, delivery, || Ok(()), |job, ()| job.dead_letter(arguments::note(note).unwrap_or_default()))
    }
}

/// Says that the work goes on, which renews the lease. It does not settle: even after QUOIT_LOST the body stays
/// readable, and the delivery must be settled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_progress(
    consumer: *mut quoit_consumer,
    delivery: Option<&quoit_delivery>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { exclusive(consumer, |handle| Ok(handle.held.get(delivery)?.progress()?)) }
}

/// Like quoit_progress, with a text for listings and quoit_store_standing. It lasts until the next one, or until the
/// delivery is settled. An empty one is none. Bytes that are not UTF-8 become U+FFFD, and text past 256 bytes is cut.
///
/// The text takes a block of the heap. With none, the lease is renewed all the same, and this gives QUOIT_FULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_progress_with(
    consumer: *mut quoit_consumer,
    delivery: Option<&quoit_delivery>,
    text: *const c_char,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(consumer, |handle| {
            let text = required("text", arguments::note(text))?;
            handle.held.get(delivery)?.progress_with(text).map_err(|error| refused(error, &handle.queue))
        })
    }
}

/// A message that a transaction pushes.
#[repr(C)]
pub struct quoit_output {
    /// Any queue of the input's store.
    pub queue: *const quoit_queue,
    pub message: quoit_message,
}

/// Messages to push, and what to do with a delivery, all in one step. By default the input is finished.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_transaction {
    pub size: usize,
    pub outputs: *const quoit_output,
    pub output_count: usize,
    /// For the input's tickets, if it is finished.
    pub result: *const c_void,
    pub result_len: usize,
    /// The input goes to this queue instead of being finished. The fields below apply only then.
    pub forward: *const quoit_queue,
    /// Replaces the input's body, unless it is NULL.
    pub body: *const c_void,
    pub len: usize,
    /// Properties to set on the input.
    pub properties: *const quoit_property,
    pub property_count: usize,
    /// Replaces the input's note, unless it is NULL.
    pub note: *const c_char,
}

// SAFETY: the size comes first, and the rest are unpadded numbers and pointers.
unsafe impl Growing for quoit_transaction {
    const NAME: &str = "quoit_transaction";
    const FIRST_SIZE: usize = 88;
}

impl quoit_transaction {
    unsafe fn build(&self) -> Result<Transaction> {
        let mut transaction = Transaction::new();
        // SAFETY: the caller's pointers.
        unsafe {
            for output in array("outputs", self.outputs, self.output_count)? {
                transaction.push(queue_of(output.queue)?, output.message.read()?);
            }
            if !self.result.is_null() || self.result_len != 0 {
                transaction.set_result(bytes("result", self.result, self.result_len)?);
            }
            if !self.forward.is_null() {
                transaction.forward(queue_of(self.forward)?);
            }
            if !self.body.is_null() || self.len != 0 {
                transaction.set_body(bytes("body", self.body, self.len)?);
            }
            for property in array("properties", self.properties, self.property_count)? {
                let (name, value) = property.read()?;
                transaction.set_property(name, value);
            }
            if let Some(note) = arguments::note(self.note) {
                transaction.set_note(note);
            }
        }
        Ok(transaction)
    }

    /// Of the queues that it sends to, the one that seems nearest to its limit, if any has one.
    unsafe fn tightest(&self) -> Option<&Arc<Queue>> {
        // SAFETY: the caller's pointers.
        let outputs = unsafe { array("outputs", self.outputs, self.output_count) }.ok()?;
        let targets =
            outputs.iter().map(|output| output.queue).chain((!self.forward.is_null()).then_some(self.forward));
        let with_room = |target| {
            // SAFETY: the caller's pointers.
            let queue = unsafe { queue_of(target) }.ok()?;
            Some((queue, queue.limit()?.saturating_sub(queue.ready().ok()?)))
        };
        targets.filter_map(with_room).min_by_key(|found| found.1).map(|found| found.0)
    }
}

/// Settles a delivery and pushes the outputs. After a kill or a power cut, either all of it has happened or none.
///
/// With no room, the input goes back to its place at once and this gives QUOIT_FULL. One that has only a result is
/// like quoit_finish_with.
/// `ids`, an array with a place for each output, may be NULL. An output whose `dedup` key is known is left out, and gets the
/// first message's id.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_commit_transaction(
    consumer: *mut quoit_consumer,
    delivery: Option<&quoit_delivery>,
    transaction: *const quoit_transaction,
    ids: *mut quoit_id,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(consumer, |handle| {
            let plan = read_required("transaction", transaction)?;
            let (transaction, ids) =
                (plan.build()?, room("ids", ids, if ids.is_null() { 0 } else { plan.output_count })?);
            let committed = handle.held.remove(delivery)?.commit(&transaction);
            let made = committed.map_err(|error| refused(error, plan.tightest().unwrap_or(&handle.queue)))?;
            ids.iter_mut().zip(made).for_each(|(place, id)| offer(Some(place), id));
            Ok(())
        })
    }
}
