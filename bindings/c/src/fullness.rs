//! Why a call found no room. Finding out reads every slot, so that is left until someone asks for the text.

use std::cell::RefCell;
use std::ffi::CStr;
use std::sync::{Arc, Weak};

use quoit::Queue;

use crate::status::Failure;
use crate::status::quoit_status::{QUOIT_FULL, QUOIT_TIMED_OUT};

thread_local! {
    /// The queue that last had no room for this thread. It does not keep the store open.
    static QUEUE: RefCell<Weak<Queue>> = const { RefCell::new(Weak::new()) };
}

impl Failure {
    /// If this says that there was no room, now or in time, its text will go on to say what fills `queue`.
    #[cold]
    #[inline(never)]
    pub fn in_queue(self, queue: &Arc<Queue>) -> Self {
        let start: &CStr = match self.0 {
            QUOIT_FULL => c"the queue is full",
            QUOIT_TIMED_OUT => c"timed out waiting for room",
            _ => return self,
        };
        let remember = |last: &RefCell<Weak<Queue>>| {
            // Threads share the counts, so a loop of tries leaves them alone.
            if last.borrow().as_ptr() != Arc::as_ptr(queue) {
                last.replace(Arc::downgrade(queue));
            }
        };
        if QUEUE.try_with(remember).is_ok() { Self::unexplained(self.0, start) } else { self }
    }
}

/// What fills that queue now, unless it has been deleted or its handles have been closed.
pub(crate) fn explanation() -> Option<String> {
    QUEUE.try_with(|last| last.borrow().upgrade()).ok()??.why_full().ok()
}
