//! Publishing.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::Arc;

use quoit::topic::{Publisher, Reservation, Topic};

use super::handle::{quoit_topic, topic_of};
use crate::arguments::{
    Growing, array, bytes, check_flags, check_shorter, descriptor_place, offer, read, required, room,
};
use crate::handle::{Handle, Lender, close, exclusive, open, tag, visit};
use crate::pollable::Descriptor;
use crate::status::quoit_status::{self, QUOIT_BUSY};
use crate::status::{Failure, Result};
use crate::wait::{QUOIT_NO_WAIT, idle, quoit_stopper, timeout};

/// Publishes to one topic. Give each thread its own.
pub struct quoit_publisher {
    /// It borrows `publisher`, so it is dropped first.
    reservation: Option<Reservation<'static>>,
    descriptor: Descriptor,
    publisher: Lender<Publisher>,
    offsets: Vec<u64>,
    topic: Arc<Topic>,
}

impl Handle for quoit_publisher {
    const NAME: &str = "publisher";
    const TAG: u32 = tag(*b"pub");
}

impl quoit_publisher {
    /// The publisher, unless a reservation has it.
    #[inline(always)]
    fn free(&mut self) -> Result<(&mut Publisher, &mut Descriptor)> {
        if self.reservation.is_some() {
            return Err(Failure::routine(QUOIT_BUSY, c"the publisher has a reservation; commit or abort it first"));
        }
        // SAFETY: only a reservation borrows it for longer than `self`, and there is none.
        Ok((unsafe { self.publisher.lend_mut() }, &mut self.descriptor))
    }

    /// Runs a call that needs room, and waits for that as `timeout_ms` allows. It may be made twice if there is none.
    #[inline(always)]
    fn with_room<T>(
        &mut self,
        timeout_ms: i64,
        mut call: impl FnMut(&mut Lender<Publisher>) -> quoit::Result<T>,
    ) -> Result<T> {
        self.free()?.0.set_timeout(timeout(timeout_ms)?);
        let result = if timeout_ms == QUOIT_NO_WAIT && self.descriptor.is_open() {
            self.descriptor.attempt_room(|| call(&mut self.publisher))
        } else {
            call(&mut self.publisher)
        };
        result.map_err(|error| Failure::from(error).in_topic(&self.topic))
    }

    #[inline(always)]
    fn take_reservation(&mut self) -> Result<Reservation<'static>> {
        self.reservation.take().ok_or_else(no_reservation)
    }
}

fn no_reservation() -> Failure {
    Failure::misuse("the publisher has no reservation")
}

/// How a publisher behaves.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_publisher_options {
    pub size: usize,
    /// One of QUOIT_IDLE_*.
    pub idle: u32,
    /// Zero.
    pub flags: u32,
}

// SAFETY: the size comes first, and the rest are unpadded numbers.
unsafe impl Growing for quoit_publisher_options {
    const NAME: &str = "quoit_publisher_options";
    const FIRST_SIZE: usize = 16;
}

/// The body of one record of a batch.
#[repr(C)]
pub struct quoit_body {
    pub data: *const c_void,
    pub len: usize,
}

/// Makes a publisher, which takes one of the store's peers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_publisher_open(
    topic: *const quoit_topic,
    options: *const quoit_publisher_options,
    publisher: Option<&mut MaybeUninit<*mut quoit_publisher>>,
) -> quoit_status {
    open(publisher, || {
        // SAFETY: the caller's pointers.
        let (topic, options) = unsafe { (topic_of(topic)?, read(options)?) };
        check_flags("quoit_publisher_options.flags", options.flags, 0)?;
        let idle = idle(options.idle)?;
        Ok(quoit_publisher {
            reservation: None,
            descriptor: Descriptor::default(),
            publisher: Lender::new(topic.publisher()?.idle(idle)),
            offsets: Vec::new(),
            topic: topic.clone(),
        })
    })
}

/// Makes a stopper for a publisher. Make it before the call that it is to stop.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_publisher_stopper(
    publisher: *mut quoit_publisher,
    stopper: Option<&mut MaybeUninit<*mut quoit_stopper>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    open(stopper, || unsafe { visit(publisher, |handle| Ok(quoit_stopper(handle.free()?.0.stopper()))) })
}

/// The publisher's descriptor, which is readable when there may be room. It works as in quoit_producer_pollable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_publisher_pollable(
    publisher: *mut quoit_publisher,
    fd: Option<&mut MaybeUninit<c_int>>,
) -> quoit_status {
    let fd = descriptor_place(fd);
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(publisher, |handle| {
            let (fd, (publisher, descriptor)) = (required("fd", fd)?, handle.free()?);
            descriptor.open(|| publisher.pollable()).map(|opened| *fd = opened)
        })
    }
}

/// Publishes a copy of `body`, waiting for room as `timeout_ms` allows. `offset` may be NULL.
/// On a disk it returns once the record is synced.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_publish(
    publisher: *mut quoit_publisher,
    body: *const c_void,
    len: usize,
    timeout_ms: i64,
    offset: Option<&mut MaybeUninit<u64>>,
) -> quoit_status {
    // SAFETY: the caller's pointers. `with_room` finds the publisher free, and the loan ends with the call.
    unsafe {
        exclusive(publisher, |handle| {
            let body = bytes("body", body, len)?;
            offer(offset, handle.with_room(timeout_ms, |publisher| publisher.lend_mut().publish(body))?);
            Ok(())
        })
    }
}

/// Publishes `count` records in order, with one sync. Those of other publishers may come between them. It waits at most
/// `timeout_ms` for room for each.
///
/// It is not atomic: it stops at the first that fails, even with QUOIT_MISUSE, and those before it stay. `published` always
/// says how many went in, and `offsets`, an array of `count`, gets their offsets. Either may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_publish_batch(
    publisher: *mut quoit_publisher,
    bodies: *const quoit_body,
    count: usize,
    timeout_ms: i64,
    offsets: *mut u64,
    published: Option<&mut MaybeUninit<usize>>,
) -> quoit_status {
    let published = published.map(|published| published.write(0));
    // SAFETY: the caller's pointers. `with_room` finds the publisher free, and the loan ends with the call.
    unsafe {
        exclusive(publisher, |handle| {
            let bodies = array("bodies", bodies, count)?;
            let offsets = room("offsets", offsets, if offsets.is_null() { 0 } else { count })?;
            let (mut made, mut checked) = (std::mem::take(&mut handle.offsets), Ok(()));
            // A second attempt goes on from where the first one stopped.
            let result = handle.with_room(timeout_ms, |publisher| {
                let rest = bodies[made.len()..].iter();
                let rest =
                    rest.map_while(|body| bytes("data", body.data, body.len).map_err(|bad| checked = Err(bad)).ok());
                publisher.lend_mut().publish_batch(rest, &mut made)
            });
            if let Some(published) = published {
                *published = made.len();
            }
            offsets.iter_mut().zip(made.drain(..)).for_each(|(place, offset)| offer(Some(place), offset));
            handle.offsets = made;
            result.and(checked)
        })
    }
}

/// Adds a record of another topic, with its offset and its time in Unix milliseconds. It is not synced until
/// quoit_store_sync. An offset that the topic is past gives QUOIT_INVALID, and any that are left out count as missed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_publisher_import(
    publisher: *mut quoit_publisher,
    offset: u64,
    timestamp: u64,
    body: *const c_void,
    len: usize,
    timeout_ms: i64,
) -> quoit_status {
    // SAFETY: the caller's pointers. `with_room` finds the publisher free, and the loan ends with the call.
    unsafe {
        exclusive(publisher, |handle| {
            let body = bytes("body", body, len)?;
            handle.with_room(timeout_ms, |publisher| publisher.lend_mut().import(offset, timestamp, body))
        })
    }
}

/// Lends room for a body of `len` bytes. It starts as whatever an earlier record left there, and holds nobody up.
///
/// Fill it, and call quoit_publisher_commit or quoit_publisher_abort. Until then, the publisher's other calls, except
/// truncating and closing, give QUOIT_BUSY.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_publisher_reserve(
    publisher: *mut quoit_publisher,
    len: usize,
    timeout_ms: i64,
    body: Option<&mut MaybeUninit<*mut c_void>>,
) -> quoit_status {
    let body = body.map(|body| body.write(null_mut()));
    // SAFETY: the caller's pointers. `with_room` finds the publisher free, and the new reservation is kept beside it.
    unsafe {
        exclusive(publisher, |handle| {
            let body = required("body", body)?;
            let reservation = handle.with_room(timeout_ms, |publisher| publisher.lend_mut().reserve(len))?;
            *body = handle.reservation.insert(reservation).as_mut_ptr().cast();
            Ok(())
        })
    }
}

/// Keeps only the first `len` bytes of the reservation, which has at least that many.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_publisher_truncate(publisher: *mut quoit_publisher, len: usize) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(publisher, |handle| {
            let reservation = handle.reservation.as_mut().ok_or_else(no_reservation)?;
            check_shorter(len, reservation.len()).map(|()| reservation.truncate(len))
        })
    }
}

/// Makes the reserved bytes a record, and ends the loan whatever comes of it. `offset` may be NULL.
///
/// If other publishers are at work, it copies the bytes, and may wait for room again as the reservation's `timeout_ms` allows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_publisher_commit(
    publisher: *mut quoit_publisher,
    offset: Option<&mut MaybeUninit<u64>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(publisher, |handle| {
            let committed = handle.take_reservation()?.commit();
            offer(offset, committed.map_err(|error| Failure::from(error).in_topic(&handle.topic))?);
            Ok(())
        })
    }
}

/// Gives the reserved room back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_publisher_abort(publisher: *mut quoit_publisher) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { exclusive(publisher, |handle| handle.take_reservation().map(drop)) }
}

/// Closes a publisher and its descriptor. A reservation that it still has is aborted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_publisher_close(publisher: *mut quoit_publisher) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { close(publisher) }
}
