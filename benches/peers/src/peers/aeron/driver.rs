//! Aeron's C media driver, inside one of a sample's processes. It so ends with that process, however that ends.
//!
//! The driver zeroes what has been read, and gives the publisher more room. Two cores leave none for a thread of its
//! own, so it is in invoker mode, and one of the ends runs it. A thread does that only while the ends are opening.

use std::cell::{Cell, RefCell};
use std::ptr::null_mut;
use std::rc::{Rc, Weak};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, anyhow};
use rusteron_media_driver::bindings::*;

use super::{DIRECTORY, check};

/// Clients send no heartbeats, so this must outlast any sample.
const LIVENESS_NS: u64 = 3600 * 1_000_000_000;
/// How long the opening thread sleeps between two rounds of work.
const NAP: Duration = Duration::from_micros(100);

thread_local!(static HERE: RefCell<Weak<Driver>> = const { RefCell::new(Weak::new()) });

#[derive(Clone, Copy)]
struct Running(*mut aeron_driver_t);

// SAFETY: the driver is tied to no thread. `Driver` joins the opening thread before it uses or closes the driver.
unsafe impl Send for Running {}

impl Running {
    fn work(self) -> Result<bool> {
        // SAFETY: the driver has started, and one thread at a time runs it.
        Ok(check(unsafe { aeron_driver_main_do_work(self.0) })? > 0)
    }
}

/// The thread that runs the driver while ends open. It stops once `keep_going` is dropped.
struct Opening {
    keep_going: mpsc::Sender<()>,
    thread: JoinHandle<Result<()>>,
}

pub struct Driver {
    context: *mut aeron_driver_context_t,
    running: Running,
    opening: Cell<Option<Opening>>,
}

impl Driver {
    /// The driver that this thread has started.
    pub fn here() -> Option<Rc<Self>> {
        HERE.with_borrow(Weak::upgrade)
    }

    pub fn start(term_length: usize) -> Result<Rc<Self>> {
        let mut driver = Self { context: null_mut(), running: Running(null_mut()), opening: Cell::new(None) };
        // SAFETY: each pointer is used only after the call that sets it has succeeded.
        unsafe {
            check(aeron_driver_context_init(&mut driver.context))?;
            let (context, mode) = (driver.context, aeron_threading_mode_t::AERON_THREADING_MODE_INVOKER);
            check(aeron_driver_context_set_dir(context, DIRECTORY.as_ptr()))?;
            check(aeron_driver_context_set_threading_mode(context, mode))?;
            check(aeron_driver_context_set_ipc_term_buffer_length(context, term_length))?;
            check(aeron_driver_context_set_term_buffer_sparse_file(context, false))?;
            check(aeron_driver_context_set_client_liveness_timeout_ns(context, LIVENESS_NS))?;
            // Aeron requires this one to be the longer.
            check(aeron_driver_context_set_publication_unblock_timeout_ns(context, 2 * LIVENESS_NS))?;
            check(aeron_driver_init(&mut driver.running.0, context))?;
            check(aeron_driver_start(driver.running.0, true))?;
        }
        let ((keep_going, going), running) = (mpsc::channel(), driver.running);
        let thread = std::thread::spawn(move || {
            while going.recv_timeout(NAP) == Err(RecvTimeoutError::Timeout) {
                while running.work()? {}
            }
            Ok(())
        });
        driver.opening.set(Some(Opening { keep_going, thread }));
        let driver = Rc::new(driver);
        HERE.set(Rc::downgrade(&driver));
        Ok(driver)
    }

    fn end_opening(&self) -> Result<()> {
        let Some(Opening { keep_going, thread }) = self.opening.take() else { return Ok(()) };
        drop(keep_going);
        thread.join().map_err(|_| anyhow!("the thread of Aeron's driver panicked"))?
    }

    /// Runs the driver once, and says whether it had anything to do. From the first call on, nobody else runs it.
    pub fn work(&self) -> Result<bool> {
        self.end_opening()?;
        self.running.work()
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        _ = self.end_opening();
        // SAFETY: no thread runs the driver now. Both calls refuse null, and neither pointer is used again.
        unsafe {
            aeron_driver_close(self.running.0);
            aeron_driver_context_close(self.context);
        }
    }
}
