//! Signals: as requests to stop, and the state that a process inherits.

use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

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

/// Like [`on_stop`], for these signals. Under `nohup`, SIGHUP stays ignored.
pub fn on_any(signals: &[i32], mut react: impl FnMut(usize) + Send + 'static) -> Result<()> {
    let wanted: Vec<_> =
        signals.iter().copied().filter(|&signal| signal != libc::SIGHUP || !is_ignored(signal)).collect();
    let mut signals = Signals::new(&wanted).context("cannot handle signals")?;
    let watch = move || {
        // The parent may have left them blocked.
        mask(libc::SIG_UNBLOCK, &set_of(wanted));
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

/// Signals that wait until they are asked for.
pub struct Inbox(libc::sigset_t);

impl Inbox {
    /// Blocks `signals` for good, in this thread and those that it starts. Any that were ignored no longer are.
    pub fn new(signals: impl IntoIterator<Item = i32> + Clone) -> Self {
        let set = set_of(signals.clone());
        mask(libc::SIG_BLOCK, &set);
        signals.into_iter().for_each(restore_default);
        Self(set)
    }

    /// The next signal, if one comes in time. It may give up early.
    pub fn next(&self, timeout: Duration) -> Option<i32> {
        let timeout = libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos() as _ };
        // SAFETY: the set and the time are initialised, and the details may be null.
        Some(unsafe { libc::sigtimedwait(&self.0, null_mut(), &timeout) }).filter(|&signal| signal > 0)
    }
}

pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Does what a SIGTSTP from an [`Inbox`] would have done: stops this process until it is continued, unless no shell could do that.
pub fn suspend() {
    let set = set_of([libc::SIGTSTP]);
    _ = signal_hook::low_level::raise(libc::SIGTSTP);
    mask(libc::SIG_UNBLOCK, &set);
    mask(libc::SIG_BLOCK, &set);
}

/// Leaves no signal ignored or blocked. It is safe between a fork and an exec.
pub fn reset_all() {
    (1..=libc::SIGRTMAX()).for_each(restore_default);
    mask(libc::SIG_SETMASK, &set_of([]));
}

fn restore_default(signal: i32) {
    // SAFETY: it installs no code. A signal that cannot be changed gives an error.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

fn set_of(signals: impl IntoIterator<Item = i32>) -> libc::sigset_t {
    // SAFETY: zeros are a valid `sigset_t`, and both calls write only within it.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        signals.into_iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal));
        set
    }
}

fn mask(how: i32, set: &libc::sigset_t) {
    // SAFETY: the set is initialised, and the old one may be null.
    unsafe { libc::pthread_sigmask(how, set, null_mut()) };
}
