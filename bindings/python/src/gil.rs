//! The GIL as a lock, and forks.
//!
//! The quick paths take no lock of their own. They rely on the GIL, without which the package refuses to load.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

/// A value that only the GIL's holder can reach.
#[derive(Default)]
pub struct Gil<T>(T);

// SAFETY: `get` needs the GIL, and `Python::detach` lets no reference to a `T` that is not `Sync` through, so one
// thread at a time uses the value. Nothing kept in one is tied to a thread. What shares state with another value
// (an `Rc`, a `Delivery`) is kept in Python objects, which are dropped under the GIL too. A `Line` may be dropped
// without it, but whatever shares a line's consumer keeps the line for longer, so that reference is then the last.
unsafe impl<T> Sync for Gil<T> {}
// SAFETY: as above.
unsafe impl<T> Send for Gil<T> {}

impl<T> Gil<T> {
    pub const fn new(value: T) -> Self {
        Self(value)
    }

    #[inline(always)]
    pub fn get<'a>(&'a self, _: Python<'a>) -> &'a T {
        &self.0
    }
}

/// Calls Python code that may give up the GIL.
///
/// Before Python 3.14, a daemon thread that wants the GIL back during shutdown is ended by unwinding its stack. That would
/// abort the process on its way through Rust, so the thread sleeps here for good.
pub fn call<'py>(function: &Bound<'py, PyAny>, arguments: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
    unsafe extern "C-unwind" {
        fn PyObject_CallObject(function: *mut PyObject, arguments: *mut PyObject) -> *mut PyObject;
    }
    struct Sleep;
    impl Drop for Sleep {
        fn drop(&mut self) {
            loop {
                std::thread::sleep(std::time::Duration::MAX);
            }
        }
    }
    let sleep = Sleep;
    // SAFETY: the GIL is held, and both objects are alive.
    let result = unsafe { PyObject_CallObject(function.as_ptr(), arguments.as_ptr()) };
    std::mem::forget(sleep);
    // SAFETY: the call gives a new reference, or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(function.py(), result) }
}

/// Relaxed: it changes only while the process has one thread.
static FORKS: AtomicU64 = AtomicU64::new(0);

/// The process in which something was made. A child leaves its parent's locks alone: their holders are gone.
#[derive(Clone, Copy)]
pub struct Generation(u64);

impl Generation {
    pub fn current(py: Python<'_>) -> Self {
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        static WATCHING: Gil<Cell<bool>> = Gil::new(Cell::new(false));
        if !WATCHING.get(py).replace(true) {
            // SAFETY: the handler neither unwinds, allocates nor blocks.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        }
        Self(FORKS.load(Ordering::Relaxed))
    }

    #[inline(always)]
    pub fn is_inherited(self) -> bool {
        FORKS.load(Ordering::Relaxed) != self.0
    }
}

/// Whether this is the process's first thread, where Python runs signal handlers.
pub fn is_main_thread() -> bool {
    // SAFETY: neither call takes an argument or can fail.
    unsafe { libc::syscall(libc::SYS_gettid) == libc::c_long::from(libc::getpid()) }
}
