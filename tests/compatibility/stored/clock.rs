//! A wall clock that a test sets, so that a stored file is read at the same time whatever the date is.
//!
//! This binary has its own `clock_gettime`, which the library calls in place of the C library's. A thread that has not set
//! its clock gets the real one, so a store that is to see the set time must have no janitor.

use std::cell::Cell;
use std::time::Duration;

use rustix::time::ClockId;

/// The Unix millisecond at which the making of a stored file begins.
pub const MADE: u64 = 1_700_000_000_000;

thread_local! {
    static WALL: Cell<Option<Duration>> = const { Cell::new(None) };
}

/// Stops this thread's wall clock at so long after [`MADE`].
pub fn set(since_made: Duration) {
    WALL.set(Some(Duration::from_millis(MADE) + since_made));
}

/// # Safety
///
/// `time` must be valid for a write.
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> libc::c_int {
    // Rustix reads the vDSO by itself, so tests that watch system calls see no more of them than before.
    let real = |clock| Duration::try_from(rustix::time::clock_gettime(clock)).unwrap_or_default();
    let now = match clock {
        libc::CLOCK_REALTIME => WALL.get().unwrap_or_else(|| real(ClockId::Realtime)),
        libc::CLOCK_REALTIME_COARSE => WALL.get().unwrap_or_else(|| real(ClockId::RealtimeCoarse)),
        // Single steps through the vDSO may never end, since it starts again whenever the clock ticks.
        libc::CLOCK_MONOTONIC if WALL.get().is_none() => real(ClockId::Monotonic),
        libc::CLOCK_MONOTONIC_COARSE if WALL.get().is_none() => real(ClockId::MonotonicCoarse),
        // SAFETY: the call takes a pointer to one `timespec`, which the caller vouches for.
        _ => return unsafe { libc::syscall(libc::SYS_clock_gettime, clock, time) } as libc::c_int,
    };
    // SAFETY: the caller vouches for the pointer.
    unsafe { time.write(libc::timespec { tv_sec: now.as_secs() as _, tv_nsec: now.subsec_nanos().into() }) };
    0
}
