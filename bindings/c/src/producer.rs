//! Pushing.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::Arc;

use quoit::{Id, Message, Producer, Queue, Reservation};

use crate::arguments::{
    Growing, array, bytes, check_flags, check_shorter, descriptor_place, offer, read, required, room,
};
use crate::handle::{Handle, Lender, close, exclusive, open, tag, visit};
use crate::id::quoit_id;
use crate::message::{quoit_headers, quoit_message, with_headers};
use crate::pollable::Descriptor;
use crate::queue::{queue_of, quoit_queue};
use crate::status::quoit_status::{self, QUOIT_BUSY};
use crate::status::{Failure, Result};
use crate::wait::{Patience, QUOIT_FOREVER, QUOIT_NO_WAIT, idle, patience, quoit_stopper};

/// Pushes to one queue. Give each thread its own.
pub struct quoit_producer {
    /// It borrows `producer`, so it is dropped first.
    reservation: Option<Reservation<'static>>,
    descriptor: Descriptor,
    producer: Lender<Producer>,
    ids: Vec<Id>,
    /// Those of the latest batch, over all its attempts.
    duplicates: Vec<usize>,
    queue: Arc<Queue>,
}

impl Handle for quoit_producer {
    const NAME: &str = "producer";
    const TAG: u32 = tag(*b"pro");
}

impl quoit_producer {
    /// The producer, unless a reservation has it.
    #[inline(always)]
    pub(crate) fn free(&mut self) -> Result<(&mut Producer, &mut Descriptor)> {
        if self.reservation.is_some() {
            return Err(Failure::routine(QUOIT_BUSY, c"the producer has a reservation; commit or abort it first"));
        }
        // SAFETY: only a reservation borrows it for longer than `self`, and there is none.
        Ok((unsafe { self.producer.lend_mut() }, &mut self.descriptor))
    }

    /// Runs a call that needs room, so that its text can say what is full.
    #[inline(always)]
    pub(crate) fn with_room<T>(&mut self, call: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        call(self).map_err(|failure| failure.in_queue(&self.queue))
    }

    /// The message is made where it is used, so that the compiler can see what it lacks.
    #[inline(always)]
    fn push<'m>(
        &mut self,
        message: impl FnOnce() -> Message<'m>,
        timeout_ms: i64,
        id: Option<&mut MaybeUninit<quoit_id>>,
    ) -> Result {
        let (producer, descriptor) = self.free()?;
        let pushed = match patience(timeout_ms)? {
            Patience::None if descriptor.is_open() => push_polled(producer, descriptor, message())?,
            Patience::None => producer.try_push(message())?,
            Patience::Forever => producer.push(message())?,
            Patience::For(timeout) => producer.push_timeout(message(), timeout)?,
        };
        offer(id, pushed);
        Ok(())
    }

    #[inline(always)]
    fn take_reservation(&mut self) -> Result<Reservation<'static>> {
        self.reservation.take().ok_or_else(no_reservation)
    }
}

fn no_reservation() -> Failure {
    Failure::misuse("the producer has no reservation")
}

/// How a producer behaves.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_producer_options {
    pub size: usize,
    /// One of QUOIT_IDLE_*.
    pub idle: u32,
    /// Zero.
    pub flags: u32,
}

// SAFETY: the size comes first, and the rest are unpadded numbers.
unsafe impl Growing for quoit_producer_options {
    const NAME: &str = "quoit_producer_options";
    const FIRST_SIZE: usize = 16;
}

/// Makes a producer, which takes one of the store's peers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_producer_open(
    queue: *const quoit_queue,
    options: *const quoit_producer_options,
    producer: Option<&mut MaybeUninit<*mut quoit_producer>>,
) -> quoit_status {
    open(producer, || {
        // SAFETY: the caller's pointers.
        let (queue, options) = unsafe { (queue_of(queue)?, read(options)?) };
        check_flags("quoit_producer_options.flags", options.flags, 0)?;
        let idle = idle(options.idle)?;
        let producer = Lender::new(queue.producer()?.idle(idle));
        Ok(quoit_producer {
            reservation: None,
            descriptor: Descriptor::default(),
            producer,
            ids: Vec::new(),
            duplicates: Vec::new(),
            queue: queue.clone(),
        })
    })
}

/// Makes a stopper for a producer. Make it before the call that it is to stop.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_producer_stopper(
    producer: *mut quoit_producer,
    stopper: Option<&mut MaybeUninit<*mut quoit_stopper>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    open(stopper, || unsafe { visit(producer, |handle| Ok(quoit_stopper(handle.free()?.0.stopper()))) })
}

/// The producer's descriptor, which is readable when there may be room. It works as in quoit_consumer_pollable, and
/// QUOIT_FULL makes it quiet. While the store stays full, it still asks for another try a few times a second.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_producer_pollable(
    producer: *mut quoit_producer,
    fd: Option<&mut MaybeUninit<c_int>>,
) -> quoit_status {
    let fd = descriptor_place(fd);
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(producer, |handle| {
            let (fd, (producer, descriptor)) = (required("fd", fd)?, handle.free()?);
            descriptor.open(|| producer.pollable()).map(|opened| *fd = opened)
        })
    }
}

/// Pushes a copy of `body`, waiting for room as `timeout_ms` allows. `headers` and `id` may be NULL.
/// On a disk it returns once the message is synced, unless the headers or the queue's settings make it transient.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_push(
    producer: *mut quoit_producer,
    body: *const c_void,
    len: usize,
    headers: *const quoit_headers,
    timeout_ms: i64,
    id: Option<&mut MaybeUninit<quoit_id>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe {
        match timeout_ms {
            QUOIT_FOREVER if headers.is_null() => push_body::<QUOIT_FOREVER>(producer, body, len, id),
            QUOIT_NO_WAIT if headers.is_null() => push_body::<QUOIT_NO_WAIT>(producer, body, len, id),
            _ => push_any(producer, body, len, headers, timeout_ms, id),
        }
    }
}

/// The common forms each get a small function. The C ABI cannot unwind, so `quoit_push` can jump to it.
#[inline(never)]
unsafe extern "C" fn push_body<const TIMEOUT: i64>(
    producer: *mut quoit_producer,
    body: *const c_void,
    len: usize,
    id: Option<&mut MaybeUninit<quoit_id>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(producer, |handle| {
            let body = bytes("body", body, len)?;
            handle.with_room(
                #[inline(always)]
                |handle| handle.push(|| Message::new(body), TIMEOUT, id),
            )
        })
    }
}

#[inline(never)]
unsafe extern "C" fn push_any(
    producer: *mut quoit_producer,
    body: *const c_void,
    len: usize,
    headers: *const quoit_headers,
    timeout_ms: i64,
    id: Option<&mut MaybeUninit<quoit_id>>,
) -> quoit_status {
    let message = quoit_message { body, len, headers };
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(producer, |handle| {
            let message = message.read()?;
            handle.with_room(
                #[inline(always)]
                |handle| handle.push(|| message, timeout_ms, id),
            )
        })
    }
}

#[inline(never)]
fn push_polled(producer: &mut Producer, descriptor: &Descriptor, message: Message<'_>) -> Result<Id> {
    Ok(descriptor.attempt_room(|| producer.try_push(message.clone()))?)
}

/// Pushes `count` messages in order, with one wake-up and one sync. It waits at most `timeout_ms` in all.
///
/// It is not atomic: it stops at the first that fails, even with QUOIT_MISUSE, and those before it stay. `pushed` always
/// says how many went in, and `ids`, an array of `count`, gets their ids. Either may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_push_batch(
    producer: *mut quoit_producer,
    messages: *const quoit_message,
    count: usize,
    timeout_ms: i64,
    ids: *mut quoit_id,
    pushed: Option<&mut MaybeUninit<usize>>,
) -> quoit_status {
    let pushed = pushed.map(|pushed| pushed.write(0));
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(producer, |handle| {
            let (messages, patience) = (array("messages", messages, count)?, patience(timeout_ms)?);
            let ids = room("ids", ids, if ids.is_null() { 0 } else { count })?;
            handle.free()?;
            let (mut made, mut checked) = (std::mem::take(&mut handle.ids), Ok(()));
            let mut duplicates = std::mem::take(&mut handle.duplicates);
            duplicates.clear();
            let (producer, descriptor) = handle.free()?;
            // A second attempt goes on from where the first one stopped.
            let mut push_rest = || {
                let (done, rest) = (made.len(), &messages[made.len()..]);
                if rest.iter().all(quoit_message::is_bare) {
                    // Slices travel in registers, and whole messages do not.
                    return push_all(producer, rest.iter().map(|message| message.bare_body()), &mut made, patience);
                }
                let rest = rest.iter().map_while(|message| message.read().map_err(|bad| checked = Err(bad)).ok());
                let result = push_all(producer, rest, &mut made, patience);
                duplicates.extend(producer.duplicates().iter().map(|place| done + place));
                result
            };
            let result = if timeout_ms == QUOIT_NO_WAIT { descriptor.attempt_room(push_rest) } else { push_rest() };
            if let Some(pushed) = pushed {
                *pushed = made.len();
            }
            ids.iter_mut().zip(made.drain(..)).for_each(|(place, id)| offer(Some(place), id));
            (handle.ids, handle.duplicates) = (made, duplicates);
            handle.with_room(|_| Ok(result?))?;
            checked
        })
    }
}

fn push_all<'m>(
    producer: &mut Producer,
    messages: impl Iterator<Item: Into<Message<'m>>>,
    ids: &mut Vec<Id>,
    patience: Patience,
) -> quoit::Result<()> {
    match patience {
        Patience::None => producer.try_push_batch(messages, ids),
        Patience::Forever => producer.push_batch(messages, ids),
        Patience::For(timeout) => producer.push_batch_timeout(messages, ids, timeout),
    }
}

/// Gives 1 if the latest message with a `dedup` key that it pushed, submitted or committed found that key known, and so
/// added nothing. Otherwise it gives 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_producer_was_duplicate(
    producer: *mut quoit_producer,
    duplicate: Option<&mut MaybeUninit<c_int>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(producer, |handle| {
            required("duplicate", duplicate)?.write(handle.free()?.0.was_duplicate().into());
            Ok(())
        })
    }
}

/// Lends the places of the duplicates in the latest batch: `count` numbers from zero up, in rising order. They are valid
/// until the producer's next batch, or until it is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_producer_duplicates(
    producer: *mut quoit_producer,
    places: Option<&mut MaybeUninit<*const usize>>,
    count: Option<&mut MaybeUninit<usize>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(producer, |handle| {
            let (places, count) = (required("places", places)?, required("count", count)?);
            handle.free()?;
            places.write(handle.duplicates.as_ptr());
            count.write(handle.duplicates.len());
            Ok(())
        })
    }
}

/// Lends room in the store for a body of `len` bytes. It starts as whatever an earlier message left there.
///
/// Fill it, and call quoit_commit or quoit_abort. Until then, the producer's other calls, except truncating and closing, give
/// QUOIT_BUSY. `headers` may be NULL, and cannot ask for compression.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_reserve(
    producer: *mut quoit_producer,
    len: usize,
    headers: *const quoit_headers,
    timeout_ms: i64,
    body: Option<&mut MaybeUninit<*mut c_void>>,
) -> quoit_status {
    let body = body.map(|body| body.write(null_mut()));
    // SAFETY: the caller's pointers. No reservation has the producer now, and the new one is kept beside it.
    unsafe {
        exclusive(producer, |handle| {
            let body = required("body", body)?;
            handle.free()?;
            let (patience, producer) = (patience(timeout_ms)?, &mut handle.producer);
            let headers = if headers.is_null() { None } else { Some(with_headers(&[], headers)?) };
            let mut lend = || reserve(producer.lend_mut(), len, headers.as_ref(), patience);
            let reservation = if timeout_ms == QUOIT_NO_WAIT { handle.descriptor.attempt_room(lend) } else { lend() };
            let reservation = reservation.map_err(|error| Failure::from(error).in_queue(&handle.queue))?;
            *body = handle.reservation.insert(reservation).as_mut_ptr().cast();
            Ok(())
        })
    }
}

#[inline(always)]
fn reserve<'a>(
    producer: &'a mut Producer,
    len: usize,
    headers: Option<&Message<'_>>,
    patience: Patience,
) -> quoit::Result<Reservation<'a>> {
    match (headers, patience) {
        (None, Patience::None) => producer.try_reserve(len),
        (None, Patience::Forever) => producer.reserve(len),
        (None, Patience::For(timeout)) => producer.reserve_timeout(len, timeout),
        (Some(headers), Patience::None) => producer.try_reserve_with(len, headers),
        (Some(headers), Patience::Forever) => producer.reserve_with(len, headers, None),
        (Some(headers), Patience::For(timeout)) => producer.reserve_with(len, headers, Some(timeout)),
    }
}

/// Keeps only the first `len` bytes of the reservation, which has at least that many. So room can be reserved before the
/// length of the body is known.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_truncate(producer: *mut quoit_producer, len: usize) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(producer, |handle| {
            let reservation = handle.reservation.as_mut().ok_or_else(no_reservation)?;
            check_shorter(len, reservation.len()).map(|()| reservation.truncate(len))
        })
    }
}

/// Makes the reserved bytes a message, and ends the loan. `id` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_commit(
    producer: *mut quoit_producer,
    id: Option<&mut MaybeUninit<quoit_id>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(producer, |handle| {
            offer(id, handle.with_room(|handle| Ok(handle.take_reservation()?.commit()?))?);
            Ok(())
        })
    }
}

/// Gives the reserved room back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_abort(producer: *mut quoit_producer) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { exclusive(producer, |handle| handle.take_reservation().map(drop)) }
}

/// Closes a producer and its descriptor. A reservation that it still has is aborted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_producer_close(producer: *mut quoit_producer) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { close(producer) }
}
