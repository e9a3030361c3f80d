//! Looking at a queue's messages without taking them, and removing or requeueing many.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use quoit::{Filter, Id, Outcome, Snapshot, State};

use crate::arguments::{Growing, array, check_flags, offer, optional_text, quoit_text, read, unknown, writer};
use crate::details::{Details, quoit_delivery_info};
use crate::handle::{Handle, close, exclusive, open, tag};
use crate::id::quoit_id;
use crate::message::quoit_property;
use crate::queue::{absent, queue_of, quoit_queue};
use crate::status::quoit_status::{self, QUOIT_ABSENT};
use crate::status::{Failure, Result, guard};
use crate::ticket::codes;

/// The message can be taken, or waits for its group.
pub const QUOIT_STATE_READY: u32 = 1;
/// The message waits for a time.
pub const QUOIT_STATE_DELAYED: u32 = 2;
/// A consumer holds the message.
pub const QUOIT_STATE_IN_FLIGHT: u32 = 3;
/// The message is a dead letter.
pub const QUOIT_STATE_DEAD: u32 = 4;

/// A snapshot's flag: an earlier message of its group has to go first.
pub const QUOIT_SNAPSHOT_WAITS_FOR_GROUP: u32 = 1;
/// A snapshot's flag: it has been put ahead of every priority.
pub const QUOIT_SNAPSHOT_PROMOTED: u32 = 2;
/// A snapshot's flag: it waits for a retry, and meanwhile keeps its place ahead of the rest of a FIFO queue.
pub const QUOIT_SNAPSHOT_KEEPS_PLACE: u32 = 4;

const STATES: [(u32, State); 4] = [
    (QUOIT_STATE_READY, State::Ready),
    (QUOIT_STATE_DELAYED, State::Delayed),
    (QUOIT_STATE_IN_FLIGHT, State::InFlight),
    (QUOIT_STATE_DEAD, State::Dead),
];

fn state_of(code: u32) -> Result<State> {
    STATES.into_iter().find(|entry| entry.0 == code).map(|entry| entry.1).ok_or_else(|| unknown("state", code))
}

/// The filter for messages that have `key`, unless it is null, and all the properties.
pub(crate) unsafe fn filter(key: *const c_char, properties: *const quoit_property, count: usize) -> Result<Filter> {
    // SAFETY: the caller's pointers.
    unsafe {
        let mut filter = optional_text("key", key)?.into_iter().fold(Filter::new(), Filter::key);
        for property in array("properties", properties, count)? {
            let (name, value) = property.read()?;
            filter = filter.property(name, value);
        }
        Ok(filter)
    }
}

/// Which of a queue's messages a call is about. NULL means all.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_selection {
    pub size: usize,
    /// One of QUOIT_STATE_*, or zero for any.
    pub state: u32,
    /// None is defined yet.
    pub flags: u32,
    /// The key that they must have, or NULL.
    pub key: *const c_char,
    /// Properties that they must have, with these types and values.
    pub properties: *const quoit_property,
    pub property_count: usize,
}

// SAFETY: the size comes first, and the rest are unpadded numbers and pointers.
unsafe impl Growing for quoit_selection {
    const NAME: &str = "quoit_selection";
    const FIRST_SIZE: usize = 40;
}

unsafe fn selected(selection: *const quoit_selection) -> Result<(Option<State>, Filter)> {
    // SAFETY: the caller's pointers.
    unsafe {
        let quoit_selection { state, flags, key, properties, property_count, .. } = read(selection)?;
        check_flags("quoit_selection.flags", flags, 0)?;
        Ok(((state != 0).then(|| state_of(state)).transpose()?, filter(key, properties, property_count)?))
    }
}

/// A copy of a message, and its state at one moment. Its pointers are valid until its listing's next call.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_snapshot {
    pub size: usize,
    pub body: *const c_void,
    pub len: usize,
    /// One of QUOIT_STATE_*.
    pub state: u32,
    /// Any of QUOIT_SNAPSHOT_*.
    pub flags: u32,
    /// For a dead letter, one of QUOIT_REASON_*.
    pub reason: u32,
    /// If it is in flight, its holder's process id.
    pub holder_pid: u32,
    /// If it is in flight, the time since its holder took it or last reported progress.
    pub silent_ms: u64,
    /// If it is delayed, when it is due, in Unix milliseconds.
    pub due_at: u64,
    /// If it is in flight, its consumer's name.
    pub holder: quoit_text,
    /// Its holder's latest progress text.
    pub progress: quoit_text,
}

// SAFETY: the size comes first, and the rest are unpadded numbers and pointers.
unsafe impl Growing for quoit_snapshot {
    const NAME: &str = "quoit_snapshot";
    const FIRST_SIZE: usize = 88;
}

/// Messages of a queue, which are copied one at a time.
pub struct quoit_listing {
    rest: Box<dyn Iterator<Item = Snapshot>>,
    current: Option<Snapshot>,
    details: Details,
    /// The holder's name and its progress text, each with a zero byte.
    texts: [Option<String>; 2],
}

impl Handle for quoit_listing {
    const NAME: &str = "listing";
    const TAG: u32 = tag(*b"lst");
}

impl quoit_listing {
    fn new(messages: impl IntoIterator<Item = Snapshot> + 'static) -> Self {
        Self { rest: Box::new(messages.into_iter()), current: None, details: Details::default(), texts: [None, None] }
    }

    fn next(&mut self) -> Option<quoit_snapshot> {
        self.current = self.rest.next();
        let message = self.current.as_ref()?;
        let holder = message.holder();
        self.details.read(message);
        self.texts = [holder.map(|holder| &*holder.name), message.progress()].map(|text| Some(format!("{}\0", text?)));
        let text = |text: &String| quoit_text { data: text.as_ptr().cast(), len: text.len() - 1 };
        let [name, progress] = self.texts.each_ref().map(|kept| kept.as_ref().map_or(quoit_text::NONE, text));
        Some(quoit_snapshot {
            size: 0,
            body: message.body().as_ptr().cast(),
            len: message.body().len(),
            state: STATES.into_iter().find(|entry| entry.1 == message.state()).map_or(0, |entry| entry.0),
            flags: (u32::from(message.waits_for_group()) * QUOIT_SNAPSHOT_WAITS_FOR_GROUP)
                | (u32::from(message.is_promoted()) * QUOIT_SNAPSHOT_PROMOTED)
                | (u32::from(message.keeps_place()) * QUOIT_SNAPSHOT_KEEPS_PLACE),
            reason: message.reason().map_or(0, |reason| codes(&Outcome::Dead(reason, None)).1),
            holder_pid: holder.map_or(0, |holder| holder.pid),
            silent_ms: holder.map_or(0, |holder| holder.silent_for.as_millis() as u64),
            due_at: message.due_at().unwrap_or(0),
            holder: name,
            progress,
        })
    }
}

/// Lists messages, and takes none. Ready ones come in delivery order, delayed ones by due time, and dead letters oldest first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_queue_list(
    queue: *const quoit_queue,
    selection: *const quoit_selection,
    listing: Option<&mut MaybeUninit<*mut quoit_listing>>,
) -> quoit_status {
    open(listing, || {
        // SAFETY: the caller's pointers.
        let (queue, (state, filter)) = unsafe { (queue_of(queue)?, selected(selection)?) };
        Ok(quoit_listing::new(queue.messages(state, &filter)?))
    })
}

/// Lists just the message with `id`, in any state, or with NULL the one that the next take would get. If there is none, it gives
/// QUOIT_ABSENT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_queue_peek(
    queue: *const quoit_queue,
    id: Option<&quoit_id>,
    listing: Option<&mut MaybeUninit<*mut quoit_listing>>,
) -> quoit_status {
    open(listing, || {
        // SAFETY: the caller's pointers.
        let queue = unsafe { queue_of(queue) }?;
        let found = match id.map(Id::from) {
            Some(id) => queue.get(id)?.ok_or_else(|| absent(queue, "message", id)),
            None => queue.peek()?.ok_or_else(|| Failure::routine(QUOIT_ABSENT, c"no message is ready")),
        };
        Ok(quoit_listing::new([found?]))
    })
}

/// The next message, with its headers in `info` unless that is NULL. After the last it gives QUOIT_ABSENT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_listing_next(
    listing: *mut quoit_listing,
    snapshot: *mut quoit_snapshot,
    info: *mut quoit_delivery_info,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(listing, |listing| {
            let (write, write_info) = (writer(snapshot)?, (!info.is_null()).then(|| writer(info)).transpose()?);
            write(listing.next().ok_or_else(|| Failure::routine(QUOIT_ABSENT, c"the listing has no more messages"))?);
            write_info.into_iter().for_each(|write| write(listing.details.info));
            Ok(())
        })
    }
}

/// Closes a listing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_listing_close(listing: *mut quoit_listing) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { close(listing) }
}

/// Removes messages, even from under their holders. `count`, unless it is NULL, gets how many there were.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_queue_remove_all(
    queue: *const quoit_queue,
    selection: *const quoit_selection,
    count: Option<&mut MaybeUninit<usize>>,
) -> quoit_status {
    guard(|| {
        // SAFETY: the caller's pointers.
        let (queue, (state, filter)) = unsafe { (queue_of(queue)?, selected(selection)?) };
        offer(count, queue.remove_where(state, &filter)?);
        Ok(())
    })
}

/// Does quoit_queue_requeue to every message in `state`, one of QUOIT_STATE_*. `count`, unless it is NULL, gets how many moved.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_queue_requeue_all(
    queue: *const quoit_queue,
    state: u32,
    count: Option<&mut MaybeUninit<usize>>,
) -> quoit_status {
    guard(|| {
        // SAFETY: the caller's pointers.
        offer(count, unsafe { queue_of(queue) }?.requeue_all(state_of(state)?)?);
        Ok(())
    })
}
