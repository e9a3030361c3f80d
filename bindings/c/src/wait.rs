//! Time-outs, idling and stopping.

use std::time::Duration;

use quoit::{Idle, Stopper};

use crate::arguments::unknown;
use crate::handle::{Handle, close, shared, tag};
use crate::status::{Failure, Result, guard, quoit_status};

/// As a time-out: wait for as long as it takes. As a lease or a dead letter's stay: no end.
pub const QUOIT_FOREVER: i64 = -1;
/// As a time-out: give QUOIT_FULL or QUOIT_EMPTY rather than wait.
pub const QUOIT_NO_WAIT: i64 = 0;

/// A blocked call spins for a few microseconds, and then sleeps. This is the default.
pub const QUOIT_IDLE_SLEEP: u32 = 0;
/// A blocked call spins, and offers its core to other threads in between.
pub const QUOIT_IDLE_YIELD: u32 = 1;
/// A blocked call only spins. This has the lowest latency, and needs a core to itself.
pub const QUOIT_IDLE_SPIN: u32 = 2;

/// Which of a Rust call's three forms is wanted.
#[derive(Clone, Copy)]
pub(crate) enum Patience {
    None,
    Forever,
    For(Duration),
}

#[inline(always)]
pub(crate) fn patience(timeout_ms: i64) -> Result<Patience> {
    match timeout_ms {
        QUOIT_NO_WAIT => Ok(Patience::None),
        QUOIT_FOREVER => Ok(Patience::Forever),
        _ => span("timeout_ms", timeout_ms).map(Patience::For),
    }
}

/// The same, for a handle that keeps its time-out.
#[inline(always)]
pub(crate) fn timeout(timeout_ms: i64) -> Result<Option<Duration>> {
    Ok(match patience(timeout_ms)? {
        Patience::None => Some(Duration::ZERO),
        Patience::Forever => None,
        Patience::For(timeout) => Some(timeout),
    })
}

pub(crate) fn span(name: &str, millis: i64) -> Result<Duration> {
    let negative = |_| Failure::misuse(format_args!("{name} is {millis}, and cannot be negative"));
    millis.try_into().map(Duration::from_millis).map_err(negative)
}

/// A moment that has passed means now.
pub(crate) fn delay(millis: i64) -> Duration {
    Duration::from_millis(millis.try_into().unwrap_or(0))
}

pub(crate) fn idle(idle: u32) -> Result<Idle> {
    match idle {
        QUOIT_IDLE_SLEEP => Ok(Idle::Sleep),
        QUOIT_IDLE_YIELD => Ok(Idle::Yield),
        QUOIT_IDLE_SPIN => Ok(Idle::Spin),
        _ => Err(unknown("idle", idle)),
    }
}

/// Stops the blocking calls of one producer, consumer, ticket, publisher or subscriber. It may outlive that handle.
pub struct quoit_stopper(pub(crate) Stopper);

impl Handle for quoit_stopper {
    const NAME: &str = "stopper";
    const TAG: u32 = tag(*b"stp");
}

/// Makes the call that is blocked now, and later ones, give QUOIT_STOPPED. Settling still works, and so do calls
/// with QUOIT_NO_WAIT on a handle that has no descriptor. A descriptor becomes readable.
///
/// A signal handler may call this while the stopper and its handle are both open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_stopper_stop(stopper: *const quoit_stopper) -> quoit_status {
    // SAFETY: the caller's pointers.
    guard(|| unsafe { shared(stopper) }.map(|stopper| stopper.0.stop()))
}

/// Lets calls block again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_stopper_reset(stopper: *const quoit_stopper) -> quoit_status {
    // SAFETY: the caller's pointers.
    guard(|| unsafe { shared(stopper) }.map(|stopper| stopper.0.reset()))
}

/// Closes a stopper. A stopped handle stays stopped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_stopper_close(stopper: *mut quoit_stopper) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { close(stopper) }
}
