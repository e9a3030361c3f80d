//! Clocks. Unless they say otherwise, they count milliseconds. They are read through the vDSO, with no system call.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

#[inline(always)]
fn millis(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    // Linux does not let a clock be set before 1970.
    (time.tv_sec as u64).wrapping_mul(1000).wrapping_add(u64::from(time.tv_nsec as u32 / 1_000_000))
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

fn exactly(clock: ClockId) -> Duration {
    let time = clock_gettime(clock);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Monotonic time, exactly.
pub fn monotonic() -> Duration {
    exactly(ClockId::Monotonic)
}

/// Unix time, exactly.
pub fn wall_exact() -> Duration {
    exactly(ClockId::Realtime)
}
