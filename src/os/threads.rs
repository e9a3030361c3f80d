//! The processors that this process may use, and the threads that the library starts.

use std::io;
use std::mem::MaybeUninit;
use std::os::unix::thread::JoinHandleExt;
use std::sync::OnceLock;
use std::thread::{Builder, JoinHandle};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::fork::Generation;
use crate::error::{Error, Result};

static AT_START: OnceLock<Option<CpuSet>> = OnceLock::new();

/// Runs as the program or library is loaded, before any thread can have pinned itself.
#[used]
// SAFETY: the loader calls this with the C ABI, and it needs nothing that `main` sets up.
#[unsafe(link_section = ".init_array")]
static RECORD_AT_START: extern "C" fn() = {
    extern "C" fn record() {
        process_mask();
    }
    record
};

fn process_mask() -> Option<&'static CpuSet> {
    // Naming the constructor keeps the linker from dropping it.
    std::hint::black_box(&RECORD_AT_START);
    AT_START.get_or_init(|| sched_getaffinity(None).ok()).as_ref()
}

/// Lets the calling thread run on every processor that the process started with.
pub fn unpin() {
    if let Some(mask) = process_mask() {
        _ = sched_setaffinity(None, mask);
    }
}

/// The processors that the process started with, in order, whatever the calling thread is pinned to.
pub fn allowed() -> Vec<usize> {
    process_mask().map_or_else(Vec::new, members)
}

fn members(mask: &CpuSet) -> Vec<usize> {
    (0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).collect()
}

/// The mask with `cpus`, or with none, the one that the process started with.
fn mask_of(cpus: &[usize]) -> Option<CpuSet> {
    let mut mask = CpuSet::new();
    cpus.iter().filter(|&&cpu| cpu < CpuSet::MAX_CPU).for_each(|&cpu| mask.set(cpu));
    if cpus.is_empty() { process_mask().copied() } else { Some(mask) }
}

/// The processors that a thread can be pinned to: those of the cpuset that are online, isolated ones too.
pub fn reachable() -> Vec<usize> {
    // The kernel cuts a mask down to those. A thread of its own asks, so that the caller's mask stays as it is.
    let ask = || {
        confine(&Vec::from_iter(0..CpuSet::MAX_CPU));
        sched_getaffinity(None).ok().as_ref().map(members)
    };
    spawn_background("quoit-cpus", ask).ok().and_then(|thread| thread.join().ok()?.ok()?).unwrap_or_else(allowed)
}

/// Keeps the calling thread on `cpus` if it can, and otherwise on those that the process started with.
pub fn confine(cpus: &[usize]) {
    if mask_of(cpus).is_none_or(|mask| sched_setaffinity(None, &mask).is_err()) {
        unpin();
    }
}

/// Pins the calling thread to `cpu`, and says whether that took effect.
pub fn pin(cpu: usize) -> bool {
    // `core_affinity` aborts on a number past the mask's end.
    cpu < CpuSet::MAX_CPU
        && core_affinity::set_for_current(core_affinity::CoreId { id: cpu })
        && sched_getaffinity(None).is_ok_and(|mask| members(&mask) == [cpu])
}

/// A thread of the process that started it. A forked child has no such thread, and never touches its handle.
/// Dropping this lets the thread run on.
#[derive(Debug)]
pub struct Thread<T> {
    handle: Option<JoinHandle<T>>,
    generation: Generation,
}

impl<T: Send + 'static> Thread<T> {
    /// Starts one. It has the caller's processors and signal mask.
    pub fn spawn(name: &str, work: impl FnOnce() -> T + Send + 'static) -> io::Result<Self> {
        Ok(Self { generation: Generation::current(), handle: Some(Builder::new().name(name.into()).spawn(work)?) })
    }
}

impl<T> Thread<T> {
    /// Whether this is a forked child.
    pub fn is_inherited(&self) -> bool {
        self.generation.is_inherited()
    }

    pub fn is_finished(&self) -> bool {
        self.handle.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Waits for its result or its panic.
    pub fn join(mut self) -> Result<std::thread::Result<T>> {
        let is_own = !self.is_inherited();
        self.handle.take_if(|_| is_own).map(JoinHandle::join).ok_or(Error::Forked)
    }

    /// Calls `stop`, which makes `threads` end, and waits for the results of those that did not panic.
    /// In a forked child it does neither, since `stop` may need a lock that one of them had.
    pub fn end_all(threads: Vec<Self>, stop: impl FnOnce()) -> Result<Vec<T>> {
        if threads.first().is_some_and(|thread| !thread.is_inherited()) {
            stop();
        }
        threads.into_iter().filter_map(|thread| thread.join().map(Result::ok).transpose()).collect()
    }

    /// Keeps it on `cpus`, or with none, on those that the process started with. It must not have ended.
    pub fn confine(&self, cpus: &[usize]) -> io::Result<()> {
        let handle = self.handle.as_ref().filter(|_| !self.is_inherited());
        let Some((handle, mask)) = handle.zip(mask_of(cpus)) else { return Ok(()) };
        // SAFETY: the thread has been neither joined nor detached, and `mask` has the layout of a `cpu_set_t`.
        match unsafe {
            libc::pthread_setaffinity_np(handle.as_pthread_t() as _, size_of::<CpuSet>(), (&raw const mask).cast())
        } {
            0 => Ok(()),
            errno => Err(io::Error::from_raw_os_error(errno)),
        }
    }
}

impl<T> Drop for Thread<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            std::mem::forget(self.handle.take());
        }
    }
}

/// Starts a thread to which no signal is delivered.
pub fn spawn_background<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<Thread<T>> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initialises `all`, and `pthread_sigmask` initialises `before`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    // The thread inherits the mask, so there is no moment at which it could take a signal.
    let spawned = Thread::spawn(name, work);
    // SAFETY: `before` was initialised above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    spawned
}
