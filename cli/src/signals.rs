//! SIGINT and SIGTERM, as requests to stop.

use std::sync::atomic::{AtomicI32, Ordering};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// The first signal, or zero. Relaxed: it guards no data.
static RECEIVED: AtomicI32 = AtomicI32::new(0);

/// From now on SIGINT and SIGTERM do not end the process. Each calls `react` on an ordinary thread,
/// with how many have come so far, counting from 1.
pub fn on_stop(react: impl FnMut(usize) + Send + 'static) -> Result<()> {
    on_any(&[SIGINT, SIGTERM], react)
}

/// Like [`on_stop`], for these signals.
pub fn on_any(signals: &[i32], mut react: impl FnMut(usize) + Send + 'static) -> Result<()> {
    let mut signals = Signals::new(signals).context("cannot handle signals")?;
    let watch = move || {
        for (index, signal) in signals.forever().enumerate() {
            if index == 0 {
                RECEIVED.store(signal, Ordering::Relaxed);
            }
            react(index + 1);
        }
    };
    std::thread::Builder::new().name("quoit-signals".into()).spawn(watch).context("cannot start a thread")?;
    Ok(())
}

/// Whether a signal has come since [`on_stop`].
pub fn stopping() -> bool {
    RECEIVED.load(Ordering::Relaxed) != 0
}

/// If a signal has come, dies of it, so that a calling shell sees that the work was cut short. Clean up first.
pub fn die_if_stopping() {
    if stopping() {
        _ = signal_hook::low_level::emulate_default_handler(RECEIVED.load(Ordering::Relaxed));
    }
}
