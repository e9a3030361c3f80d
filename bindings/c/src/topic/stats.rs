//! What a topic holds, and who lags.

use std::ffi::c_char;

use quoit::limits;

use super::handle::{quoit_topic, topic_of};
use crate::arguments::{Growing, writer};
use crate::status::quoit_status::{self, QUOIT_ABSENT};
use crate::status::{Failure, guard};

/// What a topic holds.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_topic_counts {
    pub size: usize,
    /// The offset of the oldest record that is kept.
    pub first_offset: u64,
    /// The offset that the next record will get.
    pub next_offset: u64,
    /// Bytes that the records which are kept take.
    pub used: usize,
    /// How many named subscribers it has.
    pub subscribers: usize,
}

// SAFETY: the size comes first, and the rest are unpadded numbers.
unsafe impl Growing for quoit_topic_counts {
    const NAME: &str = "quoit_topic_counts";
    const FIRST_SIZE: usize = 40;
}

/// How far a named subscriber has come.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_subscriber_info {
    pub size: usize,
    /// The offset of the first record that it has not committed.
    pub offset: u64,
    /// How many records have been published from there on.
    pub lag: u64,
    /// The process that has it open, or -1.
    pub pid: i64,
    /// It ends with a zero byte.
    pub name: [c_char; 72],
}

const _: () = assert!(limits::NAME < 72);

// SAFETY: the size comes first, and the rest are unpadded numbers.
unsafe impl Growing for quoit_subscriber_info {
    const NAME: &str = "quoit_subscriber_info";
    const FIRST_SIZE: usize = 104;
}

/// A topic's offsets. This reads at most 256 KiB of its records.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_topic_stats(topic: *const quoit_topic, counts: *mut quoit_topic_counts) -> quoit_status {
    guard(|| {
        // SAFETY: the caller's pointers.
        let (write, stats) = unsafe { (writer(counts)?, topic_of(topic)?.stats()?) };
        write(quoit_topic_counts {
            size: 0,
            first_offset: stats.first_offset,
            next_offset: stats.next_offset,
            used: stats.used,
            subscribers: stats.subscribers.len(),
        });
        Ok(())
    })
}

/// A topic's named subscribers, in the order of their names and counting from zero. Past the last it gives QUOIT_ABSENT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_topic_subscriber_at(
    topic: *const quoit_topic,
    index: usize,
    info: *mut quoit_subscriber_info,
) -> quoit_status {
    guard(|| {
        // SAFETY: the caller's pointers.
        let (write, all) = unsafe { (writer(info)?, topic_of(topic)?.stats()?.subscribers) };
        let absent = || Failure::new(QUOIT_ABSENT, format_args!("the topic has {} subscribers", all.len()));
        let (found, mut name) = (all.get(index).ok_or_else(absent)?, [0; 72]);
        name[..limits::NAME].iter_mut().zip(found.name.bytes()).for_each(|(place, byte)| *place = byte as c_char);
        let pid = found.pid.map_or(-1, i64::from);
        write(quoit_subscriber_info { size: 0, offset: found.offset, lag: found.lag, pid, name });
        Ok(())
    })
}
