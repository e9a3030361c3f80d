//! A queue's settings: giving, changing and reading them.

use std::ffi::c_char;
use std::time::Duration;

use quoit::{Error, QueueOptions, Schedule, WhenFull};

use crate::arguments::{Growing, optional_text, quoit_text, read_required, unknown, writer};
use crate::handle::shared;
use crate::message::{QUOIT_MESSAGE_PERSISTENT, QUOIT_MESSAGE_TRANSIENT};
use crate::queue::{queue_of, quoit_queue};
use crate::status::quoit_status::{self, QUOIT_INVALID};
use crate::status::{Failure, Result, guard};
use crate::wait::{QUOIT_FOREVER, span};

/// A queue with ten priorities. This is the default.
pub const QUOIT_ORDER_PRIORITY: u32 = 1;
/// A queue in strict write order.
pub const QUOIT_ORDER_FIFO: u32 = 2;
/// As `max_attempts` or `limit`: no limit.
pub const QUOIT_UNLIMITED: i32 = -1;

/// As `fair`, `dedup_window_ms` or `keep_results_ms`: none. It is read back as zero.
pub const QUOIT_OFF: i64 = -3;

/// A push that finds no room waits, or gives QUOIT_FULL. This is the default.
pub const QUOIT_WHEN_FULL_WAIT: u32 = 1;
/// A push that finds no room drops the queue's oldest ready message of the lowest priority, as often as it must. If that
/// cannot make room, it gives QUOIT_FULL at once, whatever its time-out. Promoted messages are never dropped.
pub const QUOIT_WHEN_FULL_DROP_OLDEST: u32 = 2;

/// A queue's flag: it is closed to pushes.
pub const QUOIT_QUEUE_CLOSED: u32 = 1;

/// What stands for the default schedule.
const GROWING: &str = "growing";

/// How a queue behaves. Give these when it is made, or to quoit_queue_set at any time.
///
/// Declaring a queue again with a setting that differs gives QUOIT_CONFLICT, and a setting that is zero is not compared.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_queue_options {
    pub size: usize,
    /// One of QUOIT_ORDER_*. This alone cannot be changed later.
    pub order: u32,
    /// The number of failures that makes a dead letter, or QUOIT_UNLIMITED. The default is 10.
    pub max_attempts: i32,
    /// How long a holder may stay silent before it loses the message. The default is QUOIT_FOREVER.
    pub lease_ms: i64,
    /// The most messages that it holds in all states together. The default is QUOIT_UNLIMITED. It may be set below what
    /// the queue holds, which then takes nothing in until it has fewer.
    pub limit: i64,
    /// How long a dead letter stays, from when it died. The default is QUOIT_FOREVER.
    pub keep_dead_ms: i64,
    /// The waits of quoit_retry, as up to 16 items of [count*]amount[unit], such as "500ms,3*10s,1h". The last repeats
    /// until `max_attempts`. The default is "growing".
    pub retry: *const c_char,
    /// One of QUOIT_WHEN_FULL_*.
    pub when_full: u32,
    /// What a push is if it does not say: QUOIT_MESSAGE_PERSISTENT or QUOIT_MESSAGE_TRANSIENT. The default is the first
    /// on a disk. In memory, that gives QUOIT_NOT_DURABLE.
    pub persistence: u32,
    /// With 1, each priority that has work gets twice the share of the one below. A fifo queue cannot be fair. The default
    /// is QUOIT_OFF: a priority waits for as long as a higher one has work.
    pub fair: i64,
    /// How long a `dedup` key is remembered after its message has ended: up to two years, or QUOIT_OFF. The default is
    /// five minutes.
    pub dedup_window_ms: i64,
    /// How long anyone can ask by id how a message ended, up to two years. The default is QUOIT_OFF.
    pub keep_results_ms: i64,
}

// SAFETY: the size comes first, and the rest are unpadded numbers and pointers.
unsafe impl Growing for quoit_queue_options {
    const NAME: &str = "quoit_queue_options";
    const FIRST_SIZE: usize = 24;
}

/// A count that is not zero, or `None` if it is unlimited.
fn count<T: TryFrom<i64>>(name: &str, count: i64) -> Result<Option<T>> {
    if count == QUOIT_UNLIMITED.into() {
        return Ok(None);
    }
    count.try_into().map(Some).map_err(|_| Failure::misuse(format_args!("{name} is {count}, and cannot be negative")))
}

/// A time that is not zero, or `None` for ever.
fn time(name: &str, millis: i64) -> Result<Option<Duration>> {
    (millis != QUOIT_FOREVER).then(|| span(name, millis)).transpose()
}

/// A time that is not zero and has an end, or `None` if it is off.
fn stay(name: &str, millis: i64) -> Result<Option<Duration>> {
    if millis == QUOIT_FOREVER {
        return Err(Failure::misuse(format_args!("{name} cannot be QUOIT_FOREVER; give a time, or QUOIT_OFF")));
    }
    (millis != QUOIT_OFF).then(|| span(name, millis)).transpose()
}

impl quoit_queue_options {
    pub(crate) unsafe fn to_options(self) -> Result<QueueOptions> {
        let mut options = match self.order {
            0 => QueueOptions::new(),
            QUOIT_ORDER_PRIORITY | QUOIT_ORDER_FIFO => QueueOptions::new().fifo(self.order == QUOIT_ORDER_FIFO),
            other => return Err(unknown("order", other)),
        };
        if self.max_attempts != 0 {
            options = options.max_attempts(count::<u32>("max_attempts", self.max_attempts.into())?);
        }
        if self.lease_ms != 0 {
            options = options.lease(time("lease_ms", self.lease_ms)?);
        }
        if self.limit != 0 {
            options = options.limit(count::<usize>("limit", self.limit)?);
        }
        if self.keep_dead_ms != 0 {
            options = options.keep_dead(time("keep_dead_ms", self.keep_dead_ms)?);
        }
        if self.dedup_window_ms != 0 {
            options = options.dedup_window(stay("dedup_window_ms", self.dedup_window_ms)?.unwrap_or_default());
        }
        if self.keep_results_ms != 0 {
            options = options.keep_results(stay("keep_results_ms", self.keep_results_ms)?);
        }
        options = match self.fair {
            0 => options,
            1 | QUOIT_OFF => options.fair(self.fair == 1),
            other => return Err(Failure::misuse(format_args!("fair is {other}, and must be 1 or QUOIT_OFF"))),
        };
        // SAFETY: the caller's pointers.
        options = match unsafe { optional_text("retry", self.retry) }? {
            None => options,
            Some(GROWING) => options.retry(None),
            Some(schedule) => options.retry(schedule.parse::<Schedule>()?),
        };
        options = match self.when_full {
            0 => options,
            QUOIT_WHEN_FULL_WAIT => options.when_full(WhenFull::Wait),
            QUOIT_WHEN_FULL_DROP_OLDEST => options.when_full(WhenFull::DropOldest),
            other => return Err(unknown("when_full", other)),
        };
        match self.persistence {
            0 => Ok(options),
            QUOIT_MESSAGE_PERSISTENT => Ok(options.transient(false)),
            QUOIT_MESSAGE_TRANSIENT => Ok(options.transient(true)),
            other => Err(unknown("persistence", other)),
        }
    }
}

/// A queue's settings now.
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
    /// A number, or QUOIT_UNLIMITED.
    pub limit: i64,
    /// A number, or QUOIT_FOREVER.
    pub keep_dead_ms: i64,
    /// One of QUOIT_WHEN_FULL_*.
    pub when_full: u32,
    /// QUOIT_MESSAGE_PERSISTENT or QUOIT_MESSAGE_TRANSIENT.
    pub persistence: u32,
    /// Any of QUOIT_QUEUE_*.
    pub flags: u64,
    /// A schedule or "growing", with a zero byte. The longest schedule fits.
    pub retry: [c_char; 512],
    /// 1 or 0.
    pub fair: i64,
    pub dedup_window_ms: i64,
    /// Zero if it keeps none.
    pub keep_results_ms: i64,
}

// SAFETY: the size comes first, and the rest are unpadded numbers and pointers.
unsafe impl Growing for quoit_queue_info {
    const NAME: &str = "quoit_queue_info";
    const FIRST_SIZE: usize = 48;
}

/// Changes the settings that are not zero in `options`, for every process, while the queue is in use.
///
/// A new lease also applies to messages that are in flight, and a new stay to dead letters that are there.
/// If one is refused, none changes. Options that are all zero give QUOIT_INVALID.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_queue_set(
    queue: *const quoit_queue,
    options: *const quoit_queue_options,
) -> quoit_status {
    guard(|| {
        // SAFETY: the caller's pointers.
        let (queue, options) = unsafe { (queue_of(queue)?, read_required("options", options)?.to_options()?) };
        if options == QueueOptions::new() {
            let why = "there is nothing to set: a limit, a lease or any other setting that is 0 stays as it is";
            return Err(Failure::new(QUOIT_INVALID, why));
        }
        Ok(queue.set(options)?)
    })
}

/// A queue's name and settings, and whether it is closed to pushes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_queue_describe(queue: *const quoit_queue, info: *mut quoit_queue_info) -> quoit_status {
    guard(|| {
        // SAFETY: the caller's pointers.
        let (quoit_queue { queue, name }, write) = unsafe { (shared(queue)?, writer(info)?) };
        let millis = |time: Option<Duration>| time.map_or(QUOIT_FOREVER, |time| time.as_millis() as i64);
        // Each of a schedule's 16 items has at most 30 bytes.
        let retry = queue.retry().map_or(GROWING.into(), |schedule| schedule.to_string());
        let info = quoit_queue_info {
            size: 0,
            name: quoit_text { data: name.as_ptr(), len: name.count_bytes() },
            order: if queue.is_fifo() { QUOIT_ORDER_FIFO } else { QUOIT_ORDER_PRIORITY },
            max_attempts: queue.max_attempts().map_or(QUOIT_UNLIMITED, |limit| limit as i32),
            lease_ms: millis(queue.lease()),
            max_body: queue.store().max_body(),
            limit: queue.limit().map_or(QUOIT_UNLIMITED.into(), |limit| limit as i64),
            keep_dead_ms: millis(queue.keep_dead()),
            when_full: match queue.when_full() {
                WhenFull::DropOldest => QUOIT_WHEN_FULL_DROP_OLDEST,
                _ => QUOIT_WHEN_FULL_WAIT,
            },
            persistence: if queue.is_transient() { QUOIT_MESSAGE_TRANSIENT } else { QUOIT_MESSAGE_PERSISTENT },
            flags: (u32::from(queue.is_closed()) * QUOIT_QUEUE_CLOSED).into(),
            retry: std::array::from_fn(|at| retry.as_bytes().get(at).map_or(0, |&byte| byte as c_char)),
            fair: queue.is_fair().into(),
            dedup_window_ms: queue.dedup_window().as_millis() as i64,
            keep_results_ms: queue.keep_results().unwrap_or_default().as_millis() as i64,
        };
        // Once it is deleted, what was read may be another queue's.
        if let Err(deleted @ Error::Deleted { .. }) = queue.estimate() {
            return Err(deleted.into());
        }
        write(info);
        Ok(())
    })
}
