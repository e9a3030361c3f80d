//! Taking, and reading what was taken.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::sync::Arc;

use quoit::{Consumer, Delivery, Filter, Queue};

use crate::arguments::{
    Growing, array, check_flags, descriptor_place, optional_text, read, required, room, text, writer,
};
use crate::details::quoit_delivery_info;
use crate::handle::{Handle, Lender, close, exclusive, open, tag, visit};
use crate::held::{Held, quoit_delivery};
use crate::message::quoit_property;
use crate::pollable::Descriptor;
use crate::queue::{queue_of, quoit_queue};
use crate::status::quoit_status::{self, QUOIT_ABSENT, QUOIT_EMPTY};
use crate::status::{Failure, Result};
use crate::wait::{Patience, QUOIT_FOREVER, QUOIT_NO_WAIT, idle, patience, quoit_stopper};

/// Takes from one queue, or from several in turn. It can hold many deliveries. Give each thread its own.
pub struct quoit_consumer {
    /// These two borrow `consumer`, so they are dropped first.
    pub(crate) held: Held,
    batch: Vec<Delivery<'static>>,
    descriptor: Descriptor,
    consumer: Lender<Consumer>,
    /// The first of its queues.
    pub(crate) queue: Arc<Queue>,
}

impl Handle for quoit_consumer {
    const NAME: &str = "consumer";
    const TAG: u32 = tag(*b"con");
}

impl quoit_consumer {
    #[inline(always)]
    fn consumer(&self) -> &'static Consumer {
        // SAFETY: it is never lent mutably, and its deliveries are kept only in `held` and `batch`.
        unsafe { self.consumer.lend() }
    }

    #[inline(always)]
    fn take(&mut self, timeout_ms: i64, out: Option<&mut MaybeUninit<quoit_delivery>>) -> Result {
        let (consumer, out) = (self.consumer(), required("delivery", out)?);
        // A closure that stayed a call would return its delivery through memory.
        out.write(match patience(timeout_ms)? {
            Patience::None if self.descriptor.is_open() => return self.take_polled(out),
            Patience::None => self.held.insert(
                #[inline(always)]
                || consumer.try_take()?.ok_or_else(empty),
            )?,
            Patience::Forever => self.held.insert(
                #[inline(always)]
                || Ok(consumer.take()?),
            )?,
            Patience::For(timeout) => self.held.insert(|| Ok(consumer.take_timeout(timeout)?))?,
        });
        Ok(())
    }

    #[inline(never)]
    fn take_polled(&mut self, out: &mut MaybeUninit<quoit_delivery>) -> Result {
        let consumer = self.consumer();
        out.write(self.held.insert(|| self.descriptor.attempt(|| consumer.try_take())?.ok_or_else(empty))?);
        Ok(())
    }
}

fn empty() -> Failure {
    Failure::routine(QUOIT_EMPTY, c"no message is ready")
}

/// How a consumer behaves. With a key or properties it takes only the messages that have them all.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_consumer_options {
    pub size: usize,
    /// One of QUOIT_IDLE_*.
    pub idle: u32,
    /// Zero.
    pub flags: u32,
    /// The most deliveries that it may hold at once. Zero means no limit.
    pub max_in_flight: usize,
    /// More queues of the same store, to take from in turn.
    pub other_queues: *const *mut quoit_queue,
    pub other_queue_count: usize,
    pub key: *const c_char,
    pub properties: *const quoit_property,
    pub property_count: usize,
}

// SAFETY: the size comes first, and the rest are unpadded numbers and pointers.
unsafe impl Growing for quoit_consumer_options {
    const NAME: &str = "quoit_consumer_options";
    const FIRST_SIZE: usize = 64;
}

/// Makes a consumer, which takes one of the store's peers. Listings show `name` as the holder. It need not be unique.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_consumer_open(
    queue: *const quoit_queue,
    name: *const c_char,
    options: *const quoit_consumer_options,
    consumer: Option<&mut MaybeUninit<*mut quoit_consumer>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    open(consumer, || unsafe {
        let (queue, name, options) = (queue_of(queue)?, text("name", name)?, read(options)?);
        check_flags("quoit_consumer_options.flags", options.flags, 0)?;
        let mut queues: Vec<&Queue> = vec![queue];
        for &other in array("other_queues", options.other_queues, options.other_queue_count)? {
            queues.push(queue_of(other)?);
        }
        let mut filter = optional_text("key", options.key)?.into_iter().fold(Filter::new(), Filter::key);
        for property in array("properties", options.properties, options.property_count)? {
            let (name, value) = property.read()?;
            filter = filter.property(name, value);
        }
        let idle = idle(options.idle)?;
        let mut consumer = queue.store().consumer(name, &queues)?.idle(idle).filter(filter)?;
        if options.max_in_flight != 0 {
            consumer = consumer.max_in_flight(options.max_in_flight);
        }
        Ok(quoit_consumer {
            held: Held::new(),
            batch: Vec::new(),
            descriptor: Descriptor::default(),
            consumer: Lender::new(consumer),
            queue: queue.clone(),
        })
    })
}

/// Makes a stopper for a consumer. Make it before the call that it is to stop.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_consumer_stopper(
    consumer: *mut quoit_consumer,
    stopper: Option<&mut MaybeUninit<*mut quoit_stopper>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    open(stopper, || unsafe { visit(consumer, |handle| Ok(quoit_stopper(handle.consumer().stopper()))) })
}

/// The consumer's descriptor, for poll or epoll. It is readable when there may be a message.
///
/// Whenever it is, take with QUOIT_NO_WAIT. QUOIT_EMPTY makes it quiet until something changes, and nothing else does.
/// It starts readable, and belongs to the consumer: do not read, write or close it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_consumer_pollable(
    consumer: *mut quoit_consumer,
    fd: Option<&mut MaybeUninit<c_int>>,
) -> quoit_status {
    let fd = descriptor_place(fd);
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(consumer, |handle| {
            let (fd, consumer) = (required("fd", fd)?, handle.consumer());
            handle.descriptor.open(|| consumer.pollable()).map(|opened| *fd = opened)
        })
    }
}

/// Takes the next message, waiting for one as `timeout_ms` allows. It stays in flight until it is settled.
/// If this process dies first, it goes back to its place. A queue that is closed and has drained gives QUOIT_CLOSED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_take(
    consumer: *mut quoit_consumer,
    timeout_ms: i64,
    delivery: Option<&mut MaybeUninit<quoit_delivery>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe {
        match timeout_ms {
            QUOIT_FOREVER => take_fixed::<QUOIT_FOREVER>(consumer, delivery),
            QUOIT_NO_WAIT => take_fixed::<QUOIT_NO_WAIT>(consumer, delivery),
            _ => take_any(consumer, timeout_ms, delivery),
        }
    }
}

/// The common forms each get a small function. The C ABI cannot unwind, so `quoit_take` can jump to it.
#[inline(never)]
unsafe extern "C" fn take_fixed<const TIMEOUT: i64>(
    consumer: *mut quoit_consumer,
    delivery: Option<&mut MaybeUninit<quoit_delivery>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { exclusive(consumer, |handle| handle.take(TIMEOUT, delivery)) }
}

#[inline(never)]
unsafe extern "C" fn take_any(
    consumer: *mut quoit_consumer,
    timeout_ms: i64,
    delivery: Option<&mut MaybeUninit<quoit_delivery>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { exclusive(consumer, |handle| handle.take(timeout_ms, delivery)) }
}

/// Takes from one to `limit` messages into `deliveries`, waiting only for the first. `count` says how many.
///
/// A message that has failed before comes alone, so a short batch does not mean an empty queue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_take_batch(
    consumer: *mut quoit_consumer,
    timeout_ms: i64,
    deliveries: *mut quoit_delivery,
    limit: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> quoit_status {
    let count = count.map(|count| count.write(0));
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(consumer, |handle| {
            let (places, count) = (room("deliveries", deliveries, limit)?, required("count", count)?);
            if limit == 0 {
                return Err(Failure::misuse("limit is 0, and must be at least 1"));
            }
            let (consumer, batch) = (handle.consumer(), &mut handle.batch);
            *count = match patience(timeout_ms)? {
                Patience::None => {
                    let take = || consumer.try_take_batch(limit, batch).map(|count| (count != 0).then_some(count));
                    handle.descriptor.attempt(take)?.ok_or_else(empty)?
                }
                Patience::Forever => consumer.take_batch(limit, batch)?,
                Patience::For(timeout) => consumer.take_batch_timeout(limit, batch, timeout)?,
            };
            for (place, delivery) in places.iter_mut().zip(batch.drain(..)) {
                place.write(handle.held.insert(|| Ok(delivery))?);
            }
            Ok(())
        })
    }
}

/// Reads a delivery's id, headers and properties.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_delivery_describe(
    consumer: *mut quoit_consumer,
    delivery: Option<&quoit_delivery>,
    info: *mut quoit_delivery_info,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(consumer, |handle| {
            writer(info)?(handle.held.details(delivery)?.info);
            Ok(())
        })
    }
}

/// Reads the property called `name`, or gives QUOIT_ABSENT. Its pointers are valid until the delivery is settled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_delivery_property(
    consumer: *mut quoit_consumer,
    delivery: Option<&quoit_delivery>,
    name: *const c_char,
    property: Option<&mut MaybeUninit<quoit_property>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(consumer, |handle| {
            let (name, property) = (text("name", name)?, required("property", property)?);
            let absent = || Failure::new(QUOIT_ABSENT, format_args!("the message has no property {name:?}"));
            property.write(handle.held.details(delivery)?.property(name).ok_or_else(absent)?);
            Ok(())
        })
    }
}

/// Closes a consumer and its descriptor. Deliveries that it still holds are failed, as if it had died.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_consumer_close(consumer: *mut quoit_consumer) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { close(consumer) }
}
