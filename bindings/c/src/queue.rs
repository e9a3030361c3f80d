//! Named queues, and managing their messages.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;

use quoit::{Id, Queue, QueueOptions};

use crate::arguments::{self, Growing, quoit_text, read, required, text, unknown, writer};
use crate::handle::{Handle, close, open, shared, tag};
use crate::id::quoit_id;
use crate::status::quoit_status::{self, QUOIT_ABSENT};
use crate::status::{Failure, Result, guard};
use crate::store::{quoit_stats, quoit_store};
use crate::wait::{QUOIT_FOREVER, span};

/// A queue with ten priorities. This is the default.
pub const QUOIT_ORDER_PRIORITY: u32 = 1;
/// A queue in strict write order.
pub const QUOIT_ORDER_FIFO: u32 = 2;
/// As `max_attempts`: no limit.
pub const QUOIT_UNLIMITED: i32 = -1;

/// A named queue of a store.
pub struct quoit_queue {
    pub(crate) queue: Queue,
    name: CString,
}

impl Handle for quoit_queue {
    const NAME: &str = "queue";
    const TAG: u32 = tag(*b"que");
}

impl From<Queue> for quoit_queue {
    fn from(queue: Queue) -> Self {
        Self { name: CString::new(queue.name()).unwrap_or_default(), queue }
    }
}

/// How a queue behaves. This is fixed when it is made: declaring it again with a setting that differs gives
/// QUOIT_CONFLICT, and a setting that is zero is not compared.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_queue_options {
    pub size: usize,
    /// One of QUOIT_ORDER_*.
    pub order: u32,
    /// The number of failures that makes a dead letter, or QUOIT_UNLIMITED. The default is 10.
    pub max_attempts: i32,
    /// How long a holder may stay silent before it loses the message. The default is QUOIT_FOREVER.
    pub lease_ms: i64,
}

// SAFETY: the size comes first, and the rest are unpadded numbers.
unsafe impl Growing for quoit_queue_options {
    const NAME: &str = "quoit_queue_options";
    const FIRST_SIZE: usize = 24;
}

impl quoit_queue_options {
    fn to_options(self) -> Result<QueueOptions> {
        let options = match self.order {
            0 => QueueOptions::new(),
            QUOIT_ORDER_PRIORITY | QUOIT_ORDER_FIFO => QueueOptions::new().fifo(self.order == QUOIT_ORDER_FIFO),
            other => return Err(unknown("order", other)),
        };
        let options = match self.max_attempts {
            0 => options,
            QUOIT_UNLIMITED => options.max_attempts(None),
            limit @ 1.. => options.max_attempts(limit.unsigned_abs()),
            limit => return Err(Failure::misuse(format_args!("max_attempts is {limit}, and cannot be negative"))),
        };
        Ok(match self.lease_ms {
            0 => options,
            QUOIT_FOREVER => options.lease(None),
            lease => options.lease(span("lease_ms", lease)?),
        })
    }
}

/// A queue's settings.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_queue_info {
    pub size: usize,
    /// It lasts as long as the handle.
    pub name: quoit_text,
    /// One of QUOIT_ORDER_*.
    pub order: u32,
    /// A number, or QUOIT_UNLIMITED.
    pub max_attempts: i32,
    /// A number, or QUOIT_FOREVER.
    pub lease_ms: i64,
    /// The largest body that can be pushed. Headers take from it.
    pub max_body: usize,
}

// SAFETY: the size comes first, and the rest are unpadded numbers and pointers.
unsafe impl Growing for quoit_queue_info {
    const NAME: &str = "quoit_queue_info";
    const FIRST_SIZE: usize = 48;
}

pub(crate) unsafe fn queue_of<'a>(queue: *const quoit_queue) -> Result<&'a Queue> {
    // SAFETY: the caller's pointers.
    unsafe { shared(queue) }.map(|handle| &handle.queue)
}

/// The queue "default" of an existing store.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_queue_open(
    path: *const c_char,
    queue: Option<&mut MaybeUninit<*mut quoit_queue>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    open(queue, || Ok(Queue::open(unsafe { arguments::path(path) }?)?.into()))
}

/// The queue "default" of the store at `path`. Both are made, with the default settings, if they are missing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_queue_open_or_create(
    path: *const c_char,
    queue: Option<&mut MaybeUninit<*mut quoit_queue>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    open(queue, || Ok(Queue::open_or_create(unsafe { arguments::path(path) }?)?.into()))
}

/// The queue called `name`, made with `options` if it is missing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_store_create_queue(
    store: *const quoit_store,
    name: *const c_char,
    options: *const quoit_queue_options,
    queue: Option<&mut MaybeUninit<*mut quoit_queue>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    open(queue, || unsafe {
        Ok(shared(store)?.0.create_queue_with(text("name", name)?, read(options)?.to_options()?)?.into())
    })
}

/// The queue called `name`, which must exist.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_store_queue(
    store: *const quoit_store,
    name: *const c_char,
    queue: Option<&mut MaybeUninit<*mut quoit_queue>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    open(queue, || unsafe { Ok(shared(store)?.0.queue(text("name", name)?)?.into()) })
}

/// A store's queues, oldest first and counting from zero. Past the last it gives QUOIT_ABSENT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_store_queue_at(
    store: *const quoit_store,
    index: usize,
    queue: Option<&mut MaybeUninit<*mut quoit_queue>>,
) -> quoit_status {
    open(queue, || {
        // SAFETY: the caller's pointers.
        let queues = unsafe { shared(store) }?.0.queues()?;
        let absent = || Failure::new(QUOIT_ABSENT, format_args!("the store has {} queues", queues.len()));
        Ok(queues.get(index).ok_or_else(absent)?.clone().into())
    })
}

/// A new handle to the store that a queue is in.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_queue_store(
    queue: *const quoit_queue,
    store: Option<&mut MaybeUninit<*mut quoit_store>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    open(store, || Ok(quoit_store(unsafe { queue_of(queue) }?.store().clone())))
}

/// A queue's name and settings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_queue_describe(queue: *const quoit_queue, info: *mut quoit_queue_info) -> quoit_status {
    guard(|| {
        // SAFETY: the caller's pointers.
        let (quoit_queue { queue, name }, write) = unsafe { (shared(queue)?, writer(info)?) };
        write(quoit_queue_info {
            size: 0,
            name: quoit_text { data: name.as_ptr(), len: name.count_bytes() },
            order: if queue.is_fifo() { QUOIT_ORDER_FIFO } else { QUOIT_ORDER_PRIORITY },
            max_attempts: queue.max_attempts().map_or(QUOIT_UNLIMITED, |limit| limit as i32),
            lease_ms: queue.lease().map_or(QUOIT_FOREVER, |lease| lease.as_millis() as i64),
            max_body: queue.store().max_body(),
        });
        Ok(())
    })
}

/// A queue's sizes. It reads every slot of the store.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_queue_stats(queue: *const quoit_queue, stats: *mut quoit_stats) -> quoit_status {
    // SAFETY: the caller's pointers.
    guard(|| unsafe {
        writer(stats)?(queue_of(queue)?.stats()?.into());
        Ok(())
    })
}

unsafe fn manage(
    queue: *const quoit_queue,
    id: Option<&quoit_id>,
    wanted: &str,
    act: fn(&Queue, Id) -> quoit::Result<bool>,
) -> quoit_status {
    guard(|| {
        // SAFETY: the caller's pointers.
        let (queue, id) = (unsafe { queue_of(queue) }?, Id::from(required("id", id)?));
        if act(queue, id)? { Ok(()) } else { Err(absent(queue, wanted, id)) }
    })
}

pub(crate) fn absent(queue: &Queue, wanted: &str, id: Id) -> Failure {
    Failure::new(QUOIT_ABSENT, format_args!("queue {:?} has no {wanted} {id}", queue.name()))
}

/// Removes a message in any state, or gives QUOIT_ABSENT. Its holder, if any, gets QUOIT_LOST.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_queue_remove(queue: *const quoit_queue, id: Option<&quoit_id>) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { manage(queue, id, "message", Queue::remove) }
}

/// Puts a ready or delayed message ahead of everything else, or gives QUOIT_ABSENT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_queue_promote(queue: *const quoit_queue, id: Option<&quoit_id>) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { manage(queue, id, "ready or delayed message", Queue::promote) }
}

/// Sends a delayed, in-flight or dead message to the back of its level, or gives QUOIT_ABSENT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_queue_requeue(queue: *const quoit_queue, id: Option<&quoit_id>) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { manage(queue, id, "delayed, in-flight or dead message", Queue::requeue) }
}

/// Closes this handle. The queue, and the handles made from it, go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_queue_close(queue: *mut quoit_queue) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { close(queue) }
}
