//! Waiting for what becomes of a message.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use quoit::{DeadReason, Id, Outcome, Ticket};

use crate::arguments::{Growing, descriptor_place, quoit_text, required, writer};
use crate::handle::{Handle, close, exclusive, open, shared, tag, visit};
use crate::id::quoit_id;
use crate::message::{quoit_headers, quoit_message};
use crate::pollable::Descriptor;
use crate::producer::quoit_producer;
use crate::queue::{absent, queue_of, quoit_queue};
use crate::status::Failure;
use crate::status::quoit_status::{self, QUOIT_ABSENT, QUOIT_EMPTY};
use crate::store::quoit_store;
use crate::wait::{Patience, patience, quoit_stopper};

/// The message was finished.
pub const QUOIT_OUTCOME_FINISHED: u32 = 1;
/// The message was removed.
pub const QUOIT_OUTCOME_REMOVED: u32 = 2;
/// The message's time to live ran out.
pub const QUOIT_OUTCOME_EXPIRED: u32 = 3;
/// The message is a dead letter.
pub const QUOIT_OUTCOME_DEAD: u32 = 4;
/// The message was finished, and the store had no room for its result. The work is done. A duplicate's ticket also
/// says this if the first message's outcome is not kept.
pub const QUOIT_OUTCOME_RESULT_LOST: u32 = 5;

/// It failed as often as its queue's `max_attempts` allows.
pub const QUOIT_REASON_MAX_ATTEMPTS: u32 = 1;
/// Its holder made it a dead letter.
pub const QUOIT_REASON_REJECTED: u32 = 2;
/// Its stored bytes are not those that were pushed.
pub const QUOIT_REASON_DAMAGED: u32 = 3;

/// A claim on a message's outcome. The message's slot stays in use until its tickets are closed.
pub struct quoit_ticket {
    descriptor: Descriptor,
    ticket: Ticket,
    /// The result or note that the last wait lent, and a zero byte.
    lent: Vec<u8>,
}

impl Handle for quoit_ticket {
    const NAME: &str = "ticket";
    const TAG: u32 = tag(*b"tic");
}

/// What became of a message. Its pointers are valid until the ticket is closed, or waited on again.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_outcome {
    pub size: usize,
    /// One of QUOIT_OUTCOME_*.
    pub kind: u32,
    /// For a dead letter, one of QUOIT_REASON_*.
    pub reason: u32,
    /// For a finished message. After a plain quoit_finish, `len` is zero.
    pub result: *const c_void,
    pub len: usize,
    /// For a dead letter.
    pub note: quoit_text,
}

// SAFETY: the size comes first, and the rest are unpadded numbers and pointers.
unsafe impl Growing for quoit_outcome {
    const NAME: &str = "quoit_outcome";
    const FIRST_SIZE: usize = 48;
}

/// An outcome's QUOIT_OUTCOME_*, and its QUOIT_REASON_* or zero.
pub(crate) fn codes(outcome: &Outcome) -> (u32, u32) {
    match outcome {
        Outcome::Finished(_) => (QUOIT_OUTCOME_FINISHED, 0),
        Outcome::ResultLost => (QUOIT_OUTCOME_RESULT_LOST, 0),
        Outcome::Removed => (QUOIT_OUTCOME_REMOVED, 0),
        Outcome::Expired => (QUOIT_OUTCOME_EXPIRED, 0),
        Outcome::Dead(DeadReason::MaxAttempts, _) => (QUOIT_OUTCOME_DEAD, QUOIT_REASON_MAX_ATTEMPTS),
        Outcome::Dead(DeadReason::Rejected, _) => (QUOIT_OUTCOME_DEAD, QUOIT_REASON_REJECTED),
        Outcome::Dead(DeadReason::Damaged, _) => (QUOIT_OUTCOME_DEAD, QUOIT_REASON_DAMAGED),
        Outcome::Dead(..) => (QUOIT_OUTCOME_DEAD, 0),
        _ => (0, 0),
    }
}

impl quoit_ticket {
    fn new(ticket: Ticket) -> Self {
        Self { descriptor: Descriptor::default(), ticket, lent: Vec::new() }
    }

    fn lend(&mut self, bytes: Vec<u8>) -> quoit_text {
        self.lent = bytes;
        self.lent.push(0);
        quoit_text { data: self.lent.as_ptr().cast(), len: self.lent.len() - 1 }
    }

    fn show(&mut self, outcome: Outcome) -> quoit_outcome {
        let (none, (kind, reason)) = (quoit_text::NONE, codes(&outcome));
        let (result, note) = match outcome {
            Outcome::Finished(result) => (self.lend(result), none),
            Outcome::Dead(_, Some(note)) => (none, self.lend(note.into_bytes())),
            _ => (none, none),
        };
        quoit_outcome { size: 0, kind, reason, result: result.data.cast(), len: result.len, note }
    }
}

/// Like quoit_push, and makes a ticket for the message's outcome. For a duplicate, that is the first message's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_submit(
    producer: *mut quoit_producer,
    body: *const c_void,
    len: usize,
    headers: *const quoit_headers,
    timeout_ms: i64,
    ticket: Option<&mut MaybeUninit<*mut quoit_ticket>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    open(ticket, || unsafe {
        visit(producer, |handle| {
            handle.with_room(|handle| {
                let ((producer, descriptor), message) = (handle.free()?, quoit_message { body, len, headers }.read()?);
                Ok(quoit_ticket::new(match patience(timeout_ms)? {
                    Patience::None => descriptor.attempt_room(|| producer.try_submit(message.clone()))?,
                    Patience::Forever => producer.submit(message)?,
                    Patience::For(timeout) => producer.submit_timeout(message, timeout)?,
                }))
            })
        })
    })
}

/// Makes a ticket for a message that is in the queue now, or gives QUOIT_ABSENT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_queue_ticket(
    queue: *const quoit_queue,
    id: Option<&quoit_id>,
    ticket: Option<&mut MaybeUninit<*mut quoit_ticket>>,
) -> quoit_status {
    open(ticket, || {
        // SAFETY: the caller's pointers.
        let (queue, id) = (unsafe { queue_of(queue) }?, Id::from(required("id", id)?));
        queue.ticket(id)?.map(quoit_ticket::new).ok_or_else(|| absent(queue, "message", id))
    })
}

/// Makes a ticket for a message of any queue, to wait for its outcome or to get the one that is kept. It gives QUOIT_ABSENT
/// if quoit_store_standing does not know the message.
///
/// If another process is paused in the middle of pushing or ending it, this waits a second, and gives QUOIT_TIMED_OUT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_store_ticket(
    store: *const quoit_store,
    id: Option<&quoit_id>,
    ticket: Option<&mut MaybeUninit<*mut quoit_ticket>>,
) -> quoit_status {
    open(ticket, || {
        // SAFETY: the caller's pointers.
        let (quoit_store(store), id) = (unsafe { shared(store) }?, Id::from(required("id", id)?));
        store.ticket(id)?.map(quoit_ticket::new).ok_or_else(|| {
            Failure::new(QUOIT_ABSENT, format_args!("the store never had message {id}, or has not kept its outcome"))
        })
    })
}

/// The id of a ticket's message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_ticket_id(
    ticket: *mut quoit_ticket,
    id: Option<&mut MaybeUninit<quoit_id>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { exclusive(ticket, |handle| required("id", id).map(|id| _ = id.write(handle.ticket.id().into()))) }
}

/// Makes a stopper for a ticket. Make it before the call that it is to stop.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_ticket_stopper(
    ticket: *mut quoit_ticket,
    stopper: Option<&mut MaybeUninit<*mut quoit_stopper>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    open(stopper, || unsafe { visit(ticket, |handle| Ok(quoit_stopper(handle.ticket.stopper()))) })
}

/// The ticket's descriptor, which is readable when there may be an outcome. It works as in quoit_consumer_pollable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_ticket_pollable(
    ticket: *mut quoit_ticket,
    fd: Option<&mut MaybeUninit<c_int>>,
) -> quoit_status {
    let fd = descriptor_place(fd);
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(ticket, |handle| {
            let fd = required("fd", fd)?;
            handle.descriptor.open(|| handle.ticket.pollable()).map(|opened| *fd = opened)
        })
    }
}

/// Waits for the outcome as `timeout_ms` allows, whichever process settles the message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_ticket_wait(
    ticket: *mut quoit_ticket,
    timeout_ms: i64,
    outcome: *mut quoit_outcome,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(ticket, |handle| {
            let write = writer(outcome)?;
            let pending = || Failure::routine(QUOIT_EMPTY, c"the message has no outcome yet");
            let outcome = match patience(timeout_ms)? {
                Patience::None => handle.descriptor.attempt(|| handle.ticket.try_wait())?.ok_or_else(pending)?,
                Patience::Forever => handle.ticket.wait()?,
                Patience::For(timeout) => handle.ticket.wait_timeout(timeout)?,
            };
            write(handle.show(outcome));
            Ok(())
        })
    }
}

/// Closes a ticket and its descriptor. Its message goes on without it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_ticket_close(ticket: *mut quoit_ticket) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { close(ticket) }
}
