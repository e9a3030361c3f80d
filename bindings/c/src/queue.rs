//! Named queues, and managing their messages.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::sync::Arc;

use quoit::{Id, Queue};

use crate::arguments::{self, read, required, text, writer};
use crate::handle::{Handle, close, open, shared, tag};
use crate::id::quoit_id;
use crate::settings::quoit_queue_options;
use crate::stats::quoit_stats;
use crate::status::quoit_status::{self, QUOIT_ABSENT};
use crate::status::{Failure, Result, guard};
use crate::store::quoit_store;

/// A named queue of a store.
pub struct quoit_queue {
    pub(crate) queue: Arc<Queue>,
    pub(crate) name: CString,
}

impl Handle for quoit_queue {
    const NAME: &str = "queue";
    const TAG: u32 = tag(*b"que");
}

impl From<Queue> for quoit_queue {
    fn from(queue: Queue) -> Self {
        Self { name: CString::new(queue.name()).unwrap_or_default(), queue: Arc::new(queue) }
    }
}

pub(crate) unsafe fn queue_of<'a>(queue: *const quoit_queue) -> Result<&'a Arc<Queue>> {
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

/// A queue's sizes and totals. It reads every slot that the store has used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_queue_stats(queue: *const quoit_queue, stats: *mut quoit_stats) -> quoit_status {
    // SAFETY: the caller's pointers.
    guard(|| unsafe {
        let (write, queue) = (writer(stats)?, queue_of(queue)?);
        write(quoit_stats::new(queue.stats()?, queue.store()));
        Ok(())
    })
}

/// How many messages are ready, as in quoit_queue_stats, in a time that does not depend on how many wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_queue_ready(
    queue: *const quoit_queue,
    count: Option<&mut MaybeUninit<usize>>,
) -> quoit_status {
    guard(|| {
        // SAFETY: the caller's pointers.
        let (queue, count) = (unsafe { queue_of(queue) }?, required("count", count)?);
        count.write(queue.ready()?);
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

/// Closes this handle. The queue, and the handles made from it, go on. To refuse pushes, see quoit_queue_close_to_pushes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_queue_close(queue: *mut quoit_queue) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { close(queue) }
}
