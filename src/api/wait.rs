//! Waiting: spinning, sleeping, timing out and being stopped.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use super::shared::Shared;
use crate::engine::parts::conditions::Condition;
use crate::error::{Error, Result};
use crate::os::alert;

/// The longest sleep. It bounds the wait after a waker has died, or the file has been replaced.
pub(crate) const LONGEST_SLEEP: Duration = Duration::from_millis(250);
/// Looks between two readings of the clock.
const LOOKS: u32 = 64;
/// Times that a waiter offers its core to others before it sleeps.
const YIELDS: u32 = 4;

/// What a blocked call does while there is nothing for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Idle {
    /// Spin for a few microseconds, and then sleep until woken. It costs nothing while idle.
    #[default]
    Sleep,
    /// Spin, offering the core to other threads in between. It never sleeps.
    Yield,
    /// Only spin. This has the lowest latency, and needs a core to itself.
    ///
    /// It makes no system call, so it hears of a deleted file only from the janitor or [`Store::maintain`](crate::Store::maintain).
    Spin,
}

#[derive(Debug)]
struct Signal {
    /// Relaxed: it guards no data, and the signal that follows a stop orders it for sleepers.
    stopped: CachePadded<AtomicBool>,
    shared: Weak<Shared>,
    conditions: Vec<Condition>,
}

/// Stops a handle's blocking calls, futures and [`Pollable`](crate::Pollable)s from another thread.
///
/// Once it is used, they return [`Error::Stopped`] at once, until [`Stopper::reset`]. The `try_` calls
/// and settling still work.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
/// let consumer = queue.consumer("worker")?;
/// let stopper = consumer.stopper();
/// std::thread::spawn(move || stopper.stop());
/// assert!(matches!(consumer.take(), Err(quoit::Error::Stopped)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Stopper(Arc<Signal>);

impl Stopper {
    /// A stopper for a handle that may sleep on any of `conditions`.
    pub(crate) fn new(shared: &Arc<Shared>, conditions: Vec<Condition>) -> Self {
        let shared = Arc::downgrade(shared);
        Self(Arc::new(Signal { stopped: CachePadded::default(), shared, conditions }))
    }

    /// Stops the call that is blocked now, and later ones.
    pub fn stop(&self) {
        self.0.stopped.store(true, Ordering::Relaxed);
        alert::raise();
        if let Some(shared) = self.0.shared.upgrade()
            && let Ok(arena) = shared.writer()
        {
            self.0.conditions.iter().for_each(|&condition| arena.conditions().interrupt(condition));
        }
    }

    /// Lets calls block again.
    pub fn reset(&self) {
        self.0.stopped.store(false, Ordering::Relaxed);
    }

    /// Whether calls are stopped.
    #[inline(always)]
    pub fn is_stopped(&self) -> bool {
        self.0.stopped.load(Ordering::Relaxed)
    }
}

/// Spins `count` times.
#[inline]
pub(crate) fn pause(count: u32) {
    (0..count).for_each(|_| std::hint::spin_loop());
}

/// How one handle waits.
#[derive(Debug)]
pub(crate) struct Waiter {
    pub idle: Idle,
    pub stopper: Stopper,
    /// What to sleep on. They share a futex.
    pub conditions: Vec<Condition>,
    /// Spins between two looks.
    pub gap: u32,
}

impl Waiter {
    /// A waiter for a handle that sleeps on `condition`.
    pub fn new(shared: &Arc<Shared>, condition: Condition, gap: u32) -> Self {
        Self::stopped_on(shared, condition, &[condition], gap)
    }

    /// The same, if it or its relay may sleep on any of `all`.
    pub fn stopped_on(shared: &Arc<Shared>, condition: Condition, all: &[Condition], gap: u32) -> Self {
        let stopper = Stopper::new(shared, all.to_vec());
        Self { idle: Idle::default(), stopper, conditions: vec![condition], gap }
    }

    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        if self.stopper.is_stopped() { Err(Error::Stopped) } else { Ok(()) }
    }

    /// Repeats `look` until it finds something or fails. `look` always has the last word before a
    /// time-out, so a sleeper that was woken does not waste the wake-up.
    #[inline]
    pub fn until<T>(
        &self,
        shared: &Shared,
        timeout: Option<Duration>,
        mut look: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let mut look = || self.check().and_then(|()| look()).transpose();
        self.in_steps(shared, timeout, |nap| match nap {
            None => look(),
            Some(limit) => shared.arena.conditions().sleep(&self.conditions, limit, &mut look),
        })
    }

    /// The same, for a caller with its own way to sleep. `step` only looks, unless it is told how long it may sleep.
    /// Each look must [check](Self::check) for a stop.
    #[inline]
    pub fn in_steps<T>(
        &self,
        shared: &Shared,
        timeout: Option<Duration>,
        mut step: impl FnMut(Option<Duration>) -> Option<Result<T>>,
    ) -> Result<T> {
        if timeout == Some(Duration::ZERO) {
            return step(None).unwrap_or(Err(Error::TimedOut));
        }
        // The clock is first read after a round of spinning, which a short wait does not outlast.
        let mut times: Option<(Instant, Instant)> = None;
        let mut rounds = 0_u32;
        loop {
            let sleeps = self.idle == Idle::Sleep && rounds > YIELDS;
            let looks = if self.idle == Idle::Spin || rounds == 0 { LOOKS.div_ceil(self.gap) } else { 1 };
            for _ in 0..looks {
                pause(self.gap);
                if let Some(found) = step(None) {
                    return found;
                }
            }
            let now = Instant::now();
            let (start, checked) = times.get_or_insert((now, now));
            let left = timeout.map_or(LONGEST_SLEEP, |timeout| timeout.saturating_sub(now - *start));
            if now - *checked >= LONGEST_SLEEP || left.is_zero() {
                // A read-only store has no janitor to look for it.
                let is_quiet = self.idle == Idle::Spin && shared.arena.mem.is_writable();
                if is_quiet { shared.lately_there() } else { shared.still_there() }?;
                *checked = now;
            }
            if left.is_zero() {
                return Err(Error::TimedOut);
            }
            if sleeps {
                if let Some(found) = step(Some(left.min(LONGEST_SLEEP))) {
                    return found;
                }
            } else if self.idle != Idle::Spin {
                std::thread::yield_now();
            }
            rounds = rounds.saturating_add(1);
        }
    }
}
