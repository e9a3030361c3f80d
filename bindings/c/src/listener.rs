//! Hearing of pushes, takes and finishes, without consuming.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use quoit::{Error, Event, EventKind, Listener, Notice};

use crate::arguments::{Growing, check_flags, read, writer};
use crate::details::{Details, quoit_delivery_info};
use crate::handle::{Handle, close, exclusive, open, tag, visit};
use crate::listing::filter;
use crate::message::quoit_property;
use crate::queue::{queue_of, quoit_queue};
use crate::status::quoit_status::{self, QUOIT_EMPTY};
use crate::status::{Failure, Result};
use crate::wait::{Patience, idle, patience, quoit_stopper};

/// A message entered a queue: by a push, a commit, or being forwarded there.
pub const QUOIT_EVENT_PUSH: u32 = 1;
/// A message was delivered.
pub const QUOIT_EVENT_TAKE: u32 = 2;
/// A message was finished.
pub const QUOIT_EVENT_FINISH: u32 = 4;
/// The listener fell behind, and events were lost to it. Every listener hears this.
pub const QUOIT_EVENT_MISSED: u32 = 8;

/// An event's flag: `body` is all of the body, and not only its start.
pub const QUOIT_HEARD_WHOLE_BODY: u32 = 1;
/// An event's flag: the optional headers are all known. Without it, some seem absent.
pub const QUOIT_HEARD_ALL_HEADERS: u32 = 2;

/// A listener's flag: hear of every queue of the store, those made later included.
pub const QUOIT_LISTENER_ALL_QUEUES: u32 = 1;
/// A listener's flag: do not fetch the bodies that are longer than an event holds. It then keeps up more easily.
pub const QUOIT_LISTENER_NO_FETCH: u32 = 2;

const KINDS: [(u32, EventKind); 3] =
    [(QUOIT_EVENT_PUSH, EventKind::Push), (QUOIT_EVENT_TAKE, EventKind::Take), (QUOIT_EVENT_FINISH, EventKind::Finish)];

/// What a listener hears, and how it waits.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_listener_options {
    pub size: usize,
    /// One of QUOIT_IDLE_*.
    pub idle: u32,
    /// Any of QUOIT_LISTENER_*.
    pub flags: u32,
    /// Any of QUOIT_EVENT_PUSH, QUOIT_EVENT_TAKE and QUOIT_EVENT_FINISH, or zero for all.
    pub kinds: u64,
    /// The key that the messages must have, or NULL.
    pub key: *const c_char,
    /// Properties that they must have, with these types and values.
    pub properties: *const quoit_property,
    pub property_count: usize,
}

// SAFETY: the size comes first, and the rest are unpadded numbers and pointers.
unsafe impl Growing for quoit_listener_options {
    const NAME: &str = "quoit_listener_options";
    const FIRST_SIZE: usize = 48;
}

/// Something that happened to a message. Its pointers are valid until its listener's next call.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_event {
    pub size: usize,
    /// One of QUOIT_EVENT_*.
    pub kind: u32,
    /// Any of QUOIT_HEARD_*.
    pub flags: u32,
    /// When, in Unix milliseconds.
    pub timestamp: u64,
    /// For QUOIT_EVENT_MISSED, how many events were lost, of any queue and kind. The other fields are then zero.
    pub missed: u64,
    /// As much of the body as is known.
    pub body: *const c_void,
    pub len: usize,
    /// The length of the body in the store, where it may be compressed.
    pub stored_len: usize,
}

// SAFETY: the size comes first, and the rest are unpadded numbers and pointers.
unsafe impl Growing for quoit_event {
    const NAME: &str = "quoit_event";
    const FIRST_SIZE: usize = 56;
}

/// Hears what happens in a store, from any process, starting when it was opened. It takes one of the store's peers.
pub struct quoit_listener {
    listener: Listener,
    current: Option<Event>,
    details: Details,
}

impl Handle for quoit_listener {
    const NAME: &str = "listener";
    const TAG: u32 = tag(*b"ear");
}

impl quoit_listener {
    fn hear(&mut self, patience: Patience) -> Result<quoit_event> {
        let notice = match patience {
            Patience::None => {
                self.listener.try_recv()?.ok_or_else(|| Failure::routine(QUOIT_EMPTY, c"nothing has happened"))?
            }
            Patience::Forever => self.listener.recv()?,
            Patience::For(timeout) => self.listener.recv_timeout(timeout)?,
        };
        let event = match notice {
            Notice::Event(event) => self.current.insert(event),
            Notice::Missed(missed) => {
                self.details = Details::default();
                // SAFETY: a `Growing` struct is valid when all zeros.
                return Ok(quoit_event { kind: QUOIT_EVENT_MISSED, missed, ..unsafe { std::mem::zeroed() } });
            }
            _ => return Err(Error::Invalid("the notice is of a kind that the C library does not know".into()).into()),
        };
        self.details.read(event);
        Ok(quoit_event {
            size: 0,
            kind: KINDS.into_iter().find(|entry| entry.1 == event.kind()).map_or(0, |entry| entry.0),
            flags: (u32::from(event.body().is_some()) * QUOIT_HEARD_WHOLE_BODY)
                | (u32::from(event.has_all_headers()) * QUOIT_HEARD_ALL_HEADERS),
            timestamp: event.timestamp(),
            missed: 0,
            body: event.body_start().as_ptr().cast(),
            len: event.body_start().len(),
            stored_len: event.stored_len(),
        })
    }
}

/// A listener to a queue. Nobody waits for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_listener_open(
    queue: *const quoit_queue,
    options: *const quoit_listener_options,
    listener: Option<&mut MaybeUninit<*mut quoit_listener>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    open(listener, || unsafe {
        let (queue, options) = (queue_of(queue)?, read(options)?);
        let (flags, kinds) = (options.flags, options.kinds.try_into().unwrap_or(u32::MAX));
        check_flags("quoit_listener_options.flags", flags, QUOIT_LISTENER_ALL_QUEUES | QUOIT_LISTENER_NO_FETCH)?;
        check_flags("quoit_listener_options.kinds", kinds, QUOIT_EVENT_PUSH | QUOIT_EVENT_TAKE | QUOIT_EVENT_FINISH)?;
        let kinds: Vec<_> =
            KINDS.into_iter().filter(|entry| kinds == 0 || kinds & entry.0 != 0).map(|entry| entry.1).collect();
        let (idle, filter) = (idle(options.idle)?, filter(options.key, options.properties, options.property_count)?);
        let listener =
            if flags & QUOIT_LISTENER_ALL_QUEUES == 0 { queue.listener() } else { queue.store().listener() }?;
        let listener =
            listener.idle(idle).kinds(&kinds).fetch_bodies(flags & QUOIT_LISTENER_NO_FETCH == 0).filter(filter)?;
        Ok(quoit_listener { listener, current: None, details: Details::default() })
    })
}

/// A stopper for a listener's blocking calls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_listener_stopper(
    listener: *mut quoit_listener,
    stopper: Option<&mut MaybeUninit<*mut quoit_stopper>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    open(stopper, || unsafe { visit(listener, |handle| Ok(quoit_stopper(handle.listener.stopper()))) })
}

/// The next event, with what is known of its message's headers in `info` unless that is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_listen(
    listener: *mut quoit_listener,
    timeout_ms: i64,
    event: *mut quoit_event,
    info: *mut quoit_delivery_info,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(listener, |listener| {
            let (write, write_info) = (writer(event)?, (!info.is_null()).then(|| writer(info)).transpose()?);
            write(listener.hear(patience(timeout_ms)?)?);
            write_info.into_iter().for_each(|write| write(listener.details.info));
            Ok(())
        })
    }
}

/// Closes a listener.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_listener_close(listener: *mut quoit_listener) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { close(listener) }
}
