//! Reading a topic.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;

use quoit::topic::{Record, Records, Start, Subscriber, Topic};

use super::handle::{quoit_topic, topic_of};
use crate::arguments::{Growing, check_flags, descriptor_place, offer, read, required, room, text, unknown};
use crate::handle::{Handle, close, exclusive, open, tag, visit};
use crate::pollable::Descriptor;
use crate::status::quoit_status::{self, QUOIT_EMPTY};
use crate::status::{Failure, Result};
use crate::wait::{QUOIT_NO_WAIT, idle, quoit_stopper, timeout};

/// A subscriber's flag: it commits only when it is told to. That is for a program which reads on before it has dealt with a record.
pub const QUOIT_SUBSCRIBER_MANUAL_COMMIT: u32 = 1;

/// Seek to the oldest record that is kept.
pub const QUOIT_FROM_OLDEST: u32 = 1;
/// Seek to the next record to be published.
pub const QUOIT_FROM_END: u32 = 2;
/// Seek to an offset, which must be kept or be the next.
pub const QUOIT_FROM_OFFSET: u32 = 3;
/// Seek to the first record that may have been published at a Unix millisecond or later. It can be up to 10 ms older.
pub const QUOIT_FROM_TIME: u32 = 4;

/// Reads one topic. Give each thread its own.
pub struct quoit_subscriber {
    descriptor: Descriptor,
    subscriber: Subscriber,
}

impl Handle for quoit_subscriber {
    const NAME: &str = "subscriber";
    const TAG: u32 = tag(*b"sub");
}

/// One record of a topic.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_record {
    /// It is valid until the subscriber next reads, commits, seeks or is closed. For a named subscriber that publishers
    /// wait for, it is in the store and aligned to 16. For others it is a copy, with no alignment.
    pub body: *const c_void,
    pub len: usize,
    /// Its number in the topic. Each record has one more than the record before.
    pub offset: u64,
    /// When it was published, in Unix milliseconds. This can be a few milliseconds early.
    pub timestamp: u64,
    /// How many records just before this one the subscriber will never get, because they were overwritten or are damaged.
    pub missed: u64,
}

impl From<Record<'_>> for quoit_record {
    #[inline(always)]
    fn from(record: Record<'_>) -> Self {
        let (body, len) = (record.as_ptr().cast(), record.len());
        Self { body, len, offset: record.offset(), timestamp: record.timestamp(), missed: record.missed() }
    }
}

fn empty() -> Failure {
    Failure::routine(QUOIT_EMPTY, c"there is no new record")
}

/// How a subscriber behaves.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_subscriber_options {
    pub size: usize,
    /// One of QUOIT_IDLE_*.
    pub idle: u32,
    /// Any of QUOIT_SUBSCRIBER_*.
    pub flags: u32,
}

// SAFETY: the size comes first, and the rest are unpadded numbers.
unsafe impl Growing for quoit_subscriber_options {
    const NAME: &str = "quoit_subscriber_options";
    const FIRST_SIZE: usize = 16;
}

/// Checks every argument before `make` runs, since that may leave a subscriber in the store.
unsafe fn subscribe(
    topic: *const quoit_topic,
    options: *const quoit_subscriber_options,
    make: impl FnOnce(&Topic) -> Result<Subscriber>,
) -> Result<quoit_subscriber> {
    // SAFETY: the caller's pointers.
    let (topic, options) = unsafe { (topic_of(topic)?, read(options)?) };
    check_flags("quoit_subscriber_options.flags", options.flags, QUOIT_SUBSCRIBER_MANUAL_COMMIT)?;
    let idle = idle(options.idle)?;
    let subscriber = make(topic)?.idle(idle);
    let is_manual = options.flags & QUOIT_SUBSCRIBER_MANUAL_COMMIT != 0;
    let subscriber = if is_manual { subscriber.manual_commit() } else { subscriber };
    Ok(quoit_subscriber { descriptor: Descriptor::default(), subscriber })
}

/// Opens the subscriber called `name`, where it last committed. A new one begins at the oldest record that is kept.
///
/// It exists until it is deleted, and publishers wait for it even while it is not open. It takes one of the store's peers.
/// Opening it a second time gives QUOIT_SUBSCRIBER_IN_USE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_subscriber_open(
    topic: *const quoit_topic,
    name: *const c_char,
    options: *const quoit_subscriber_options,
    subscriber: Option<&mut MaybeUninit<*mut quoit_subscriber>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    open(subscriber, || unsafe { subscribe(topic, options, |topic| Ok(topic.subscriber(text("name", name)?)?)) })
}

/// Opens a subscriber with no name, at the oldest record that is kept. Publishers never wait for it, so it can miss records.
/// Nothing of it is stored, and it takes no peer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_reader_open(
    topic: *const quoit_topic,
    options: *const quoit_subscriber_options,
    subscriber: Option<&mut MaybeUninit<*mut quoit_subscriber>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    open(subscriber, || unsafe { subscribe(topic, options, |topic| Ok(topic.reader()?)) })
}

/// Makes a stopper for a subscriber. Make it before the call that it is to stop.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_subscriber_stopper(
    subscriber: *mut quoit_subscriber,
    stopper: Option<&mut MaybeUninit<*mut quoit_stopper>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    open(stopper, || unsafe { visit(subscriber, |handle| Ok(quoit_stopper(handle.subscriber.stopper()))) })
}

/// The subscriber's descriptor, which is readable when there may be a record. It works as in quoit_consumer_pollable.
/// After a seek, read until QUOIT_EMPTY before you wait for it again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_subscriber_pollable(
    subscriber: *mut quoit_subscriber,
    fd: Option<&mut MaybeUninit<c_int>>,
) -> quoit_status {
    let fd = descriptor_place(fd);
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(subscriber, |quoit_subscriber { descriptor, subscriber }| {
            let fd = required("fd", fd)?;
            descriptor.open(|| subscriber.pollable()).map(|opened| *fd = opened)
        })
    }
}

/// Lends the next record, waiting for one as `timeout_ms` allows. Asking for it commits those before it, unless commits
/// are manual. If this process dies, a named subscriber resumes at the first record that it had not committed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_read(
    subscriber: *mut quoit_subscriber,
    timeout_ms: i64,
    record: Option<&mut MaybeUninit<quoit_record>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(subscriber, |quoit_subscriber { descriptor, subscriber }| {
            required("record", record)?.write(if timeout_ms == QUOIT_NO_WAIT {
                descriptor.attempt(|| Ok(subscriber.try_read()?.map(quoit_record::from)))?.ok_or_else(empty)?
            } else {
                subscriber.set_timeout(timeout(timeout_ms)?);
                subscriber.read()?.into()
            });
            Ok(())
        })
    }
}

/// Lends from one to `limit` records in `records`, waiting only for the first. `count` says how many.
/// The next read commits them all, unless commits are manual.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_read_batch(
    subscriber: *mut quoit_subscriber,
    timeout_ms: i64,
    records: *mut quoit_record,
    limit: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> quoit_status {
    let count = count.map(|count| count.write(0));
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(subscriber, |quoit_subscriber { descriptor, subscriber }| {
            let (places, count) = (room("records", records, limit)?, required("count", count)?);
            if limit == 0 {
                return Err(Failure::misuse("limit is 0, and must be at least 1"));
            }
            let mut lend = |records: Records<'_>| {
                let count = records.len();
                places.iter_mut().zip(records).for_each(|(place, record)| offer(Some(place), record));
                count
            };
            *count = if timeout_ms == QUOIT_NO_WAIT {
                let read = || Ok(Some(lend(subscriber.try_read_batch(limit)?)).filter(|&count| count != 0));
                descriptor.attempt(read)?.ok_or_else(empty)?
            } else {
                subscriber.set_timeout(timeout(timeout_ms)?);
                lend(subscriber.read_batch(limit)?)
            };
            Ok(())
        })
    }
}

/// Commits all that it has read. This is not synced, so after a power cut some of that may come again.
/// For a subscriber with no name it does nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_subscriber_commit(subscriber: *mut quoit_subscriber) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { exclusive(subscriber, |handle| Ok(handle.subscriber.commit()?)) }
}

/// Commits the records before `offset`. Those from there on that the latest read has lent stay valid. An offset beyond
/// what it has read gives QUOIT_INVALID, and a record that is committed already stays so.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_subscriber_commit_to(subscriber: *mut quoit_subscriber, offset: u64) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { exclusive(subscriber, |handle| Ok(handle.subscriber.commit_to(offset)?)) }
}

/// Goes back or forward. `from` is one of QUOIT_FROM_*, and `value` is the offset, the time, or else zero. A named
/// subscriber has then committed just the records before that place, and `offset`, which may be NULL, says where it is.
///
/// An offset that is not kept gives QUOIT_NO_SUCH_OFFSET, and changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_subscriber_seek(
    subscriber: *mut quoit_subscriber,
    from: u32,
    value: u64,
    offset: Option<&mut MaybeUninit<u64>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(subscriber, |handle| {
            let start = match (from, value) {
                (QUOIT_FROM_OLDEST, 0) => Start::Oldest,
                (QUOIT_FROM_END, 0) => Start::End,
                (QUOIT_FROM_OLDEST | QUOIT_FROM_END, _) => {
                    return Err(Failure::misuse(format_args!(
                        "value is {value}, and must be 0 for the oldest or the end"
                    )));
                }
                (QUOIT_FROM_OFFSET, _) => Start::Offset(value),
                (QUOIT_FROM_TIME, _) => Start::Time(value),
                _ => return Err(unknown("from", from)),
            };
            offer(offset, handle.subscriber.seek(start)?);
            Ok(())
        })
    }
}

/// The offset after the last record that it has read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_subscriber_offset(
    subscriber: *mut quoit_subscriber,
    offset: Option<&mut MaybeUninit<u64>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe {
        exclusive(subscriber, |handle| {
            required("offset", offset)?.write(handle.subscriber.offset());
            Ok(())
        })
    }
}

/// Closes a subscriber and its descriptor. This commits nothing, so call quoit_subscriber_commit after the last record.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_subscriber_close(subscriber: *mut quoit_subscriber) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { close(subscriber) }
}
