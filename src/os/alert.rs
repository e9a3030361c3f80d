//! One counter for the rare events that any handle must heed: a fork, a stop, and a file that has gone.
//!
//! A hot path compares it once, where it would have looked for each of them.

use std::sync::atomic::{AtomicU64, Ordering};

/// It starts above any [`Calm::default`].
static ALERTS: AtomicU64 = AtomicU64::new(1);

/// Makes every handle of the process look again. The event has been recorded.
pub fn raise() {
    // Pairs with the load in `Calm::renew`, which so sees the record.
    ALERTS.fetch_add(1, Ordering::Release);
}

/// A handle's knowledge that it has nothing to heed. One thread uses it at a time; it is atomic so that a producer is `Sync`.
#[derive(Debug, Default)]
pub struct Calm(AtomicU64);

impl Calm {
    /// Whether there has been no alert since it was last found calm.
    #[inline(always)]
    pub fn lasts(&self) -> bool {
        // Relaxed: an alert that happened before this call is seen all the same.
        ALERTS.load(Ordering::Relaxed) == self.0.load(Ordering::Relaxed)
    }

    /// The same, but after an alert it asks `is_calm` anew.
    #[inline]
    pub fn renew(&self, is_calm: impl FnOnce() -> bool) -> bool {
        // Pairs with `raise`.
        let alerts = ALERTS.load(Ordering::Acquire);
        if alerts != self.0.load(Ordering::Relaxed) && is_calm() {
            self.0.store(alerts, Ordering::Relaxed);
        }
        alerts == self.0.load(Ordering::Relaxed)
    }
}
