//! Forks. A child must not keep its parent's locks alive, nor act as its parent's peers.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{IntoRawFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::descriptor::clear_of_streams;

/// How many forks lie behind this process. Relaxed: it changes only while the process has one thread.
static FORKS: AtomicU64 = AtomicU64::new(0);
/// The descriptors to close in a child. Whoever opens any descriptor holds the lock.
static PRIVATE: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());

thread_local! {
    /// It has no destructor, so it also serves a fork from an exit handler, which runs after those.
    static FORKING: Cell<Option<ManuallyDrop<MutexGuard<'static, Vec<RawFd>>>>> = const { Cell::new(None) };
}

fn private() -> MutexGuard<'static, Vec<RawFd>> {
    PRIVATE.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    FORKING.set(Some(ManuallyDrop::new(private())));
}

extern "C" fn in_parent() {
    drop(FORKING.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    super::alert::raise();
    if let Some(mut descriptors) = FORKING.take().map(ManuallyDrop::into_inner) {
        for fd in descriptors.drain(..) {
            // SAFETY: a `PrivateFd` owns `fd`, and it now counts as inherited, so it will not use or close it.
            unsafe { libc::close(fd) };
        }
    }
}

/// Runs as the program or library is loaded. At a first open, another thread might be in the middle of a fork.
#[used]
// SAFETY: the loader calls this with the C ABI, and it needs nothing that `main` sets up.
#[unsafe(link_section = ".init_array")]
static WATCH_AT_START: extern "C" fn() = {
    extern "C" fn watch() {
        // Relaxed: it changes while the loader runs constructors, one at a time.
        static WATCHING: AtomicBool = AtomicBool::new(false);
        if !WATCHING.swap(true, Ordering::Relaxed) {
            // An allocator adds its own handlers at its first use. They must be older than these, and so lock later.
            drop(std::hint::black_box(Box::new(0_u8)));
            // SAFETY: the handlers are plain functions that do not unwind, and the child's neither allocates nor blocks.
            unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        }
    }
    watch
};

/// The process in which something was made.
#[derive(Clone, Copy, Debug)]
pub struct Generation(u64);

impl Generation {
    /// This process.
    pub fn current() -> Self {
        // Naming the constructor keeps the linker from dropping it. Calling it serves a constructor that runs earlier.
        std::hint::black_box(&WATCH_AT_START)();
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Whether this is a child of that process.
    #[inline(always)]
    pub fn is_inherited(self) -> bool {
        FORKS.load(Ordering::Relaxed) != self.0
    }
}

/// Calls `open` so that its descriptor is not 0, 1 or 2. Every descriptor is opened by this or by [`PrivateFd::new`].
pub fn open(open: impl FnOnce() -> io::Result<File>) -> io::Result<File> {
    // From here on a fork waits for the lock, so that no child inherits it locked.
    Generation::current();
    let _turn = private();
    clear_of_streams(open)
}

/// A value of the whole process that no child inherits locked, or half changed.
pub struct Global<T>(Mutex<T>);

impl<T> Global<T> {
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    /// Calls `work` while no fork can happen. It must not open a descriptor.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        Generation::current();
        let _turn = private();
        work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// A descriptor that is closed in the child of a fork.
#[derive(Debug)]
pub struct PrivateFd {
    fd: RawFd,
    generation: Generation,
}

impl PrivateFd {
    /// Calls `open` while no fork can happen.
    pub fn new(open: impl FnOnce() -> io::Result<File>) -> io::Result<Self> {
        let generation = Generation::current();
        let mut descriptors = private();
        let fd = clear_of_streams(open)?.into_raw_fd();
        descriptors.push(fd);
        Ok(Self { fd, generation })
    }

    /// The descriptor, or -1 in a child.
    pub fn raw(&self) -> RawFd {
        if self.generation.is_inherited() { -1 } else { self.fd }
    }
}

impl Drop for PrivateFd {
    fn drop(&mut self) {
        if !self.generation.is_inherited() {
            let mut descriptors = private();
            descriptors.retain(|&fd| fd != self.fd);
            // SAFETY: this value owns the descriptor, and no child can close it now that it is off the list.
            unsafe { libc::close(self.fd) };
        }
    }
}
