//! Making, finding, copying and deleting topics.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::sync::Arc;

use quoit::WhenFull;
use quoit::topic::{Topic, TopicOptions};

use crate::arguments::{Growing, check_flags, quoit_text, read, required, text, unknown, writer};
use crate::handle::{Handle, close, open, shared, tag};
use crate::settings::{QUOIT_WHEN_FULL_DROP_OLDEST, QUOIT_WHEN_FULL_WAIT};
use crate::status::quoit_status::{self, QUOIT_ABSENT};
use crate::status::{Failure, Result, guard};
use crate::store::quoit_store;

/// A named topic of a store. Every subscriber gets every record, in one order.
pub struct quoit_topic {
    topic: Arc<Topic>,
    name: CString,
}

impl Handle for quoit_topic {
    const NAME: &str = "topic";
    const TAG: u32 = tag(*b"top");
}

impl From<Topic> for quoit_topic {
    fn from(topic: Topic) -> Self {
        Self { name: CString::new(topic.name()).unwrap_or_default(), topic: Arc::new(topic) }
    }
}

pub(super) unsafe fn topic_of<'a>(topic: *const quoit_topic) -> Result<&'a Arc<Topic>> {
    // SAFETY: the caller's pointers.
    unsafe { shared(topic) }.map(|handle| &handle.topic)
}

/// How to make a topic. None of this can be changed later.
///
/// Declaring a topic again with more `bytes` or another `when_full` gives QUOIT_INVALID. A field that is zero is not compared.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_topic_options {
    pub size: usize,
    /// Room for its records, from 4 KiB to 8 GiB. One record may take an eighth. The default is 16 MiB.
    pub bytes: usize,
    /// The offset of its first record, for a topic that continues another.
    pub first_offset: u64,
    /// With QUOIT_WHEN_FULL_WAIT, the default, publishers wait for the slowest named subscriber. With
    /// QUOIT_WHEN_FULL_DROP_OLDEST they overwrite what it has not read.
    pub when_full: u32,
    /// Zero.
    pub flags: u32,
}

// SAFETY: the size comes first, and the rest are unpadded numbers.
unsafe impl Growing for quoit_topic_options {
    const NAME: &str = "quoit_topic_options";
    const FIRST_SIZE: usize = 32;
}

impl quoit_topic_options {
    fn to_options(self) -> Result<TopicOptions> {
        check_flags("quoit_topic_options.flags", self.flags, 0)?;
        let options = TopicOptions::new().first_offset(self.first_offset);
        let options = if self.bytes == 0 { options } else { options.size(self.bytes) };
        match self.when_full {
            0 => Ok(options),
            QUOIT_WHEN_FULL_WAIT => Ok(options.when_full(WhenFull::Wait)),
            QUOIT_WHEN_FULL_DROP_OLDEST => Ok(options.when_full(WhenFull::DropOldest)),
            other => Err(unknown("when_full", other)),
        }
    }
}

/// What a topic is like.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_topic_info {
    pub size: usize,
    /// It is valid until the topic's handle is closed.
    pub name: quoit_text,
    /// Room for its records.
    pub bytes: usize,
    /// The most bytes in a record.
    pub max_record: usize,
    /// One of QUOIT_WHEN_FULL_*.
    pub when_full: u32,
    /// Zero.
    pub flags: u32,
}

// SAFETY: the size comes first, and the rest are unpadded numbers and pointers.
unsafe impl Growing for quoit_topic_info {
    const NAME: &str = "quoit_topic_info";
    const FIRST_SIZE: usize = 48;
}

/// The topic called `name`, made with `options` if it is missing. Topics and queues have names of their own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_store_create_topic(
    store: *const quoit_store,
    name: *const c_char,
    options: *const quoit_topic_options,
    topic: Option<&mut MaybeUninit<*mut quoit_topic>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    open(topic, || unsafe {
        Ok(shared(store)?.0.create_topic_with(text("name", name)?, read(options)?.to_options()?)?.into())
    })
}

/// The topic called `name`, which must exist.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_store_topic(
    store: *const quoit_store,
    name: *const c_char,
    topic: Option<&mut MaybeUninit<*mut quoit_topic>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    open(topic, || unsafe { Ok(shared(store)?.0.topic(text("name", name)?)?.into()) })
}

/// A store's topics, in the order of their names and counting from zero. Past the last it gives QUOIT_ABSENT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_store_topic_at(
    store: *const quoit_store,
    index: usize,
    topic: Option<&mut MaybeUninit<*mut quoit_topic>>,
) -> quoit_status {
    open(topic, || {
        // SAFETY: the caller's pointers.
        let topics = unsafe { shared(store) }?.0.topics()?;
        let absent = || Failure::new(QUOIT_ABSENT, format_args!("the store has {} topics", topics.len()));
        Ok(topics.get(index).ok_or_else(absent)?.clone().into())
    })
}

/// A new handle to the store that a topic is in.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_topic_store(
    topic: *const quoit_topic,
    store: Option<&mut MaybeUninit<*mut quoit_store>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    open(store, || Ok(quoit_store(unsafe { topic_of(topic) }?.store().clone())))
}

/// A topic's name and sizes, and what it does when it is full.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_topic_describe(topic: *const quoit_topic, info: *mut quoit_topic_info) -> quoit_status {
    guard(|| {
        // SAFETY: the caller's pointers.
        let (quoit_topic { topic, name }, write) = unsafe { (shared(topic)?, writer(info)?) };
        let drops = topic.when_full() == WhenFull::DropOldest;
        write(quoit_topic_info {
            size: 0,
            name: quoit_text { data: name.as_ptr(), len: name.count_bytes() },
            bytes: topic.size(),
            max_record: topic.max_record(),
            when_full: if drops { QUOIT_WHEN_FULL_DROP_OLDEST } else { QUOIT_WHEN_FULL_WAIT },
            flags: 0,
        });
        Ok(())
    })
}

/// The `bytes` that a new topic needs to keep all the records that this one has before the offset `end`. That is its own
/// size, unless it is nearly full. This reads every record's header.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_topic_size_of_copy(
    topic: *const quoit_topic,
    end: u64,
    bytes: Option<&mut MaybeUninit<usize>>,
) -> quoit_status {
    guard(|| {
        // SAFETY: the caller's pointers.
        let (topic, bytes) = (unsafe { topic_of(topic) }?, required("bytes", bytes)?);
        bytes.write(topic.size_of_copy(end)?);
        Ok(())
    })
}

/// Gives the subscriber called `name`, which is made if it is missing, the `offset` that it had in another topic. One that is
/// not kept becomes the nearest that is, though an earlier one stays where the oldest records are dropped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_topic_import_subscriber(
    topic: *const quoit_topic,
    name: *const c_char,
    offset: u64,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    guard(|| unsafe { Ok(topic_of(topic)?.import_subscriber(text("name", name)?, offset)?) })
}

/// Deletes a named subscriber, so that publishers no longer wait for it. It gives QUOIT_ABSENT if there is none, and
/// QUOIT_SUBSCRIBER_IN_USE while it is open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_topic_delete_subscriber(topic: *const quoit_topic, name: *const c_char) -> quoit_status {
    guard(|| {
        // SAFETY: the caller's pointers.
        let (topic, name) = unsafe { (topic_of(topic)?, text("name", name)?) };
        let absent = || Failure::new(QUOIT_ABSENT, format_args!("topic {:?} has no subscriber {name:?}", topic.name()));
        topic.delete_subscriber(name)?.then_some(()).ok_or_else(absent)
    })
}

/// Deletes the topic, with its records and subscribers. Every handle on it then gives QUOIT_DELETED, and must still be
/// closed. A record that has been lent stays valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_topic_delete(topic: *const quoit_topic) -> quoit_status {
    // SAFETY: the caller's pointers.
    guard(|| Ok(unsafe { topic_of(topic) }?.delete()?))
}

/// Closes this handle. The topic, and the handles made from it, go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_topic_close(topic: *mut quoit_topic) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { close(topic) }
}
