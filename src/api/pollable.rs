//! Descriptors for event loops.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;

use super::consumer::Consumer;
use super::interest::{Interest, try_once};
use super::producer::Producer;
use super::relay::Want;
use super::ticket::Ticket;
use crate::error::{Error, Result};
use crate::os::event::EventFd;

/// A descriptor for `epoll`, `poll` or an event loop. It is readable while a handle's `try_` call may succeed.
///
/// It starts readable. Whenever it is, make the call through [`Pollable::attempt`]. Once that gives `None`, the
/// descriptor is quiet until something changes. It can be readable in vain, as when another consumer was quicker.
/// Do not read, write or close it. It is `Send` and `Sync`, but serves one waiting caller at a time.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
/// # queue.producer()?.push("job")?;
/// let consumer = queue.consumer("worker")?;
/// let pollable = consumer.pollable()?;
/// // Each time that the event loop finds `pollable` readable:
/// while let Some(job) = pollable.attempt(|| consumer.try_take())? {
///     job.finish()?;
/// }
/// # assert_eq!(queue.stats()?.ready, 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Pollable {
    interest: Interest,
    event: Arc<EventFd>,
}

impl Pollable {
    pub(super) fn new(interest: Interest) -> Result<Self> {
        let event = EventFd::readable().map_err(Error::io("make a descriptor to poll", interest.store.path()))?;
        Ok(Self { interest, event: Arc::new(event) })
    }

    /// Makes `call`, which is a `try_` call of the handle. If that gives `None` or [`Error::Full`], this quiets the
    /// descriptor, makes the call once more so as to miss nothing, and gives `None` if there is still nothing.
    ///
    /// Only `None` quiets it. Like a blocking call, this can give [`Error::Stopped`] or [`Error::Replaced`], and the
    /// descriptor becomes readable for both. While `call` succeeds, this adds no lock and no system call.
    #[inline]
    pub fn attempt<T>(&self, mut call: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
        // A forked child shares the descriptor's counter, and must leave it alone.
        self.interest.store.shared().arena()?;
        if let Some(found) = try_once(&self.interest.stopper, &mut call)? {
            return Ok(Some(found));
        }
        self.event.clear();
        let tried = self.interest.last_try(Waker::from(self.event.clone()), call);
        if !matches!(tried, Ok(None)) {
            self.event.set();
        }
        tried
    }
}

impl AsFd for Pollable {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

impl AsRawFd for Pollable {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl Consumer {
    /// A new descriptor that is readable when there may be a message to take.
    pub fn pollable(&self) -> Result<Pollable> {
        Pollable::new(self.interest()?)
    }

    pub(crate) fn interest(&self) -> Result<Interest> {
        let first = self.queues().next().expect("a consumer has a queue");
        Interest::new(first.store(), self.stopper(), Want::Message(self.queues().map(|queue| queue.number).collect()))
    }
}

impl Producer {
    /// A new descriptor that is readable when there may be room. While there is none, it still asks for another
    /// attempt two to four times a second, in case a peer made room and died before it could say so.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
    /// let mut producer = queue.producer()?;
    /// let pollable = producer.pollable()?;
    /// let pushed = pollable.attempt(|| producer.try_push("job").map(Some))?;
    /// assert!(pushed.is_some());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn pollable(&self) -> Result<Pollable> {
        Pollable::new(self.interest()?)
    }

    pub(crate) fn interest(&self) -> Result<Interest> {
        self.pusher.is_polled.store(true, Ordering::Relaxed);
        Interest::new(self.queue().store(), self.stopper(), Want::Room)
    }
}

impl Ticket {
    /// A new descriptor that is readable when [`Ticket::try_wait`] may have the outcome.
    pub fn pollable(&self) -> Result<Pollable> {
        Pollable::new(self.interest()?)
    }
}
