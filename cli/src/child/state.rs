//! How far this process has come in stopping. The atomics are relaxed: they guard no data.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use rustix::process::{Signal, getpid, kill_process};

static STOPPING: AtomicBool = AtomicBool::new(false);
static CUT_SHORT: AtomicBool = AtomicBool::new(false);
static JOBS_CUT: AtomicUsize = AtomicUsize::new(0);
static FAILURE: OnceLock<String> = OnceLock::new();

/// Says that a signal has asked this process to stop.
pub fn stop() {
    STOPPING.store(true, Ordering::Relaxed);
}

pub fn is_stopping() -> bool {
    STOPPING.load(Ordering::Relaxed)
}

/// Says that running jobs are to be ended.
pub fn cut_short() {
    CUT_SHORT.store(true, Ordering::Relaxed);
}

pub fn is_cut_short() -> bool {
    CUT_SHORT.load(Ordering::Relaxed)
}

pub fn count_job_cut() {
    JOBS_CUT.fetch_add(1, Ordering::Relaxed);
}

pub fn jobs_cut() -> usize {
    JOBS_CUT.load(Ordering::Relaxed)
}

/// Has the pipeline stop, and this process end with an error. Unlike an abort, it leaves the message's verdict open.
pub fn fail(reason: String) {
    _ = FAILURE.set(reason);
    wake_main();
}

pub fn failure() -> Option<&'static str> {
    FAILURE.get().map(String::as_str)
}

/// Makes the main thread, which waits for signals, look around.
pub fn wake_main() {
    _ = kill_process(getpid(), Signal::CHILD);
}

/// Locks a mutex whose contents are whole between any two statements.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
