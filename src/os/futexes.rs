//! Sleeping on many futexes at once. See futex_waitv(2).
//!
//! That call came with Linux 5.16, takes at most 128 futexes, and is woken whatever a waker's bits are.
//! The futexes that it cannot serve are polled.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use rustix::io::Errno;
use rustix::thread::futex::{self, ClockId, Flags, Timespec, Wait, WaitFlags, WaitPtr, WaitvFlags};

use super::clock::monotonic;

/// The most futexes of one call, less one for the alarm.
const MOST: usize = 127;
/// The shortest and the longest time between two polls. It grows while nothing happens.
const NAPS: (Duration, Duration) = (Duration::from_micros(200), Duration::from_millis(20));

pub(super) fn is_under_valgrind() -> bool {
    std::env::var_os("LD_PRELOAD").is_some_and(|libraries| libraries.to_string_lossy().contains("vgpreload_core"))
}

pub(super) fn timespec(time: Duration) -> Timespec {
    Timespec { tv_sec: time.as_secs() as i64, tv_nsec: time.subsec_nanos().into() }
}

/// A futex by which the threads of one process end a [`Sleeper`]'s sleep.
#[derive(Debug, Default)]
pub struct Alarm(AtomicU32);

impl Alarm {
    /// How often it has been rung, wrapping.
    pub fn rings(&self) -> u32 {
        // Pairs with `ring`, so that the sleeper sees why it was rung.
        self.0.load(Ordering::Acquire)
    }

    pub fn ring(&self) {
        // Pairs with `rings`.
        self.0.fetch_add(1, Ordering::Release);
        _ = futex::wake(&self.0, Flags::PRIVATE, 1);
    }
}

/// A futex of a store, and the value to sleep on.
#[derive(Clone, Copy, Debug)]
pub struct Watched<'a> {
    /// For the kernel.
    pub(super) futex: &'a AtomicU32,
    /// The word of which that is the low half, for polling.
    pub(super) word: &'a AtomicU64,
    pub(super) seen: u32,
}

impl Watched<'_> {
    pub fn has_changed(&self) -> bool {
        // Relaxed: whoever acts on a change reads the word again.
        self.word.load(Ordering::Relaxed) as u32 != self.seen
    }
}

fn request(futex: &AtomicU32, seen: u32, flags: WaitFlags) -> Wait {
    let mut wait = Wait::new();
    (wait.val, wait.uaddr, wait.flags) =
        (seen.into(), WaitPtr::new(futex.as_ptr().cast()), flags | WaitFlags::SIZE_U32);
    wait
}

/// One thread's way to sleep.
pub struct Sleeper {
    /// Whether the kernel, a sandbox or Valgrind lacks the call.
    is_refused: bool,
    /// When something last happened.
    stirred: Duration,
    requests: Vec<Wait>,
}

impl Sleeper {
    pub fn new() -> Self {
        // Valgrind would print a warning at the first try.
        Self { is_refused: is_under_valgrind(), stirred: monotonic(), requests: Vec::new() }
    }

    /// Sleeps until `alarm` is past `rings`, a futex has changed, or it is the [monotonic] time `until`.
    /// If there are too many futexes, the `patient` ones are the first to be polled.
    pub fn sleep(&mut self, (alarm, rings): (&Alarm, u32), [urgent, patient]: [&[Watched<'_>]; 2], until: Duration) {
        let all = || urgent.iter().chain(patient);
        let count = urgent.len() + patient.len();
        while let now = monotonic()
            && now < until
        {
            let served = if self.is_refused {
                0
            } else if count <= MOST {
                count
            } else {
                urgent.len().min(MOST)
            };
            let nap = (now.saturating_sub(self.stirred) / 4).clamp(NAPS.0, NAPS.1);
            let end = if served == count { until } else { until.min(now + nap) };
            if served == 0 {
                _ = futex::wait(&alarm.0, Flags::PRIVATE, rings, Some(&timespec(end - now)));
            } else {
                self.requests.clear();
                self.requests.push(request(&alarm.0, rings, WaitFlags::PRIVATE));
                self.requests.extend(all().take(served).map(|one| request(one.futex, one.seen, WaitFlags::empty())));
                let slept = futex::waitv(&self.requests, WaitvFlags::empty(), Some(&timespec(end)), ClockId::Monotonic);
                self.is_refused = !matches!(slept, Ok(_) | Err(Errno::AGAIN | Errno::TIMEDOUT | Errno::INTR));
            }
            if alarm.rings() != rings || all().any(Watched::has_changed) {
                self.stirred = monotonic();
                return;
            }
        }
    }
}
