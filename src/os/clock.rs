//! Clocks, in milliseconds. All are read through the vDSO, with no system call.

use rustix::time::{ClockId, clock_gettime};

#[inline(always)]
fn millis(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec.max(0) as u64 * 1000 + u64::from(time.tv_nsec as u32 / 1_000_000)
}

/// Unix time.
#[inline(always)]
pub fn wall() -> u64 {
    millis(ClockId::Realtime)
}

/// Unix time as of the last tick.
#[inline(always)]
pub fn wall_coarse() -> u64 {
    millis(ClockId::RealtimeCoarse)
}

/// Monotonic time as of the last tick.
#[inline(always)]
pub fn monotonic_coarse() -> u64 {
    millis(ClockId::MonotonicCoarse)
}
