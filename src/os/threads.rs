//! The processors that this process may use, and threads that stay out of the user's way.

use std::io;
use std::mem::MaybeUninit;
use std::sync::OnceLock;
use std::thread::{Builder, JoinHandle};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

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
    AT_START.get_or_init(|| sched_getaffinity(None).ok()).as_ref()
}

/// Lets the calling thread run on every processor that the process started with.
pub fn unpin() {
    // Naming the constructor keeps the linker from dropping it.
    std::hint::black_box(&RECORD_AT_START);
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

/// Pins the calling thread to `cpu`, and says whether that took effect.
pub fn pin(cpu: usize) -> bool {
    // `core_affinity` would leave the process's mask if asked to, and aborts on a number past the mask's end.
    allowed().contains(&cpu)
        && core_affinity::set_for_current(core_affinity::CoreId { id: cpu })
        && sched_getaffinity(None).is_ok_and(|mask| members(&mask) == [cpu])
}

/// Starts a thread that is not pinned, and to which no signal is delivered.
pub fn spawn_background<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initialises `all`, and `pthread_sigmask` initialises `before`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    // The thread inherits the mask, so there is no moment at which it could take a signal.
    let spawned = Builder::new().name(name.into()).spawn(|| {
        unpin();
        work()
    });
    // SAFETY: `before` was initialised above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    spawned
}
