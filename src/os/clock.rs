//! Clocks. Unless they say otherwise, they count milliseconds. The C library reads them through the vDSO, with no system call.
//! Rustix would spare a call, but its search for the vDSO crashes under Valgrind.

use std::time::Duration;

#[inline(always)]
fn read(clock: libc::clockid_t) -> libc::timespec {
    let mut time = std::mem::MaybeUninit::uninit();
    // SAFETY: `time` is a valid place for the result. Every kernel has these clocks, so the call fills it.
    unsafe {
        libc::clock_gettime(clock, time.as_mut_ptr());
        time.assume_init()
    }
}

#[inline(always)]
fn millis(clock: libc::clockid_t) -> u64 {
    let time = read(clock);
    // Linux does not let a clock be set before 1970.
    (time.tv_sec as u64).wrapping_mul(1000).wrapping_add(u64::from(time.tv_nsec as u32 / 1_000_000))
}

/// Unix time.
#[inline(always)]
pub fn wall() -> u64 {
    millis(libc::CLOCK_REALTIME)
}

/// Unix time as of the last tick.
#[inline(always)]
pub fn wall_coarse() -> u64 {
    millis(libc::CLOCK_REALTIME_COARSE)
}

/// Monotonic time as of the last tick.
#[inline(always)]
pub fn monotonic_coarse() -> u64 {
    millis(libc::CLOCK_MONOTONIC_COARSE)
}

fn exactly(clock: libc::clockid_t) -> Duration {
    let time = read(clock);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Monotonic time, exactly.
pub fn monotonic() -> Duration {
    exactly(libc::CLOCK_MONOTONIC)
}

/// Unix time, exactly.
pub fn wall_exact() -> Duration {
    exactly(libc::CLOCK_REALTIME)
}
