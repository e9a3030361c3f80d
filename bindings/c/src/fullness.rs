//! Why a call found no room. Finding out reads every slot, so that is left until someone asks for the text.

use std::cell::RefCell;
use std::ffi::CStr;
use std::sync::{Arc, Weak};

use quoit::Queue;
use quoit::topic::Topic;

use crate::status::Failure;
use crate::status::quoit_status::{QUOIT_FULL, QUOIT_TIMED_OUT};

/// What can be full.
trait Room {
    fn why_full(&self) -> quoit::Result<String>;
}

impl Room for Queue {
    fn why_full(&self) -> quoit::Result<String> {
        Queue::why_full(self)
    }
}

impl Room for Topic {
    fn why_full(&self) -> quoit::Result<String> {
        Topic::why_full(self)
    }
}

thread_local! {
    /// The queue or topic that last had no room for this thread. It does not keep the store open.
    static LAST: RefCell<Weak<dyn Room>> = const { RefCell::new(Weak::<Queue>::new()) };
}

impl Failure {
    /// If this says that there was no room, now or in time, its text will go on to say what fills `queue`.
    #[cold]
    #[inline(never)]
    pub fn in_queue(self, queue: &Arc<Queue>) -> Self {
        self.in_room(queue, c"the queue is full")
    }

    /// The same, for a topic.
    #[cold]
    #[inline(never)]
    pub fn in_topic(self, topic: &Arc<Topic>) -> Self {
        self.in_room(topic, c"the topic is full")
    }

    fn in_room(self, room: &Arc<impl Room + 'static>, full: &'static CStr) -> Self {
        let start = match self.0 {
            QUOIT_FULL => full,
            QUOIT_TIMED_OUT => c"timed out waiting for room",
            _ => return self,
        };
        let remember = |last: &RefCell<Weak<dyn Room>>| {
            // Threads share the counts, so a loop of tries leaves them alone.
            if !std::ptr::addr_eq(last.borrow().as_ptr(), Arc::as_ptr(room)) {
                let weak = Arc::downgrade(room);
                last.replace(weak);
            }
        };
        if LAST.try_with(remember).is_ok() { Self::unexplained(self.0, start) } else { self }
    }
}

/// What fills that queue or topic now, unless it has been deleted or its handles have been closed.
pub(crate) fn explanation() -> Option<String> {
    LAST.try_with(|last| last.borrow().upgrade()).ok()??.why_full().ok()
}
