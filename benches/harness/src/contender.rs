//! What the harness needs from a queue.

use std::slice::ChunksExact;

use anyhow::Result;

use crate::case::Case;

/// One of a case's separate queues. Its files belong in the working directory, which is new for each sample.
#[derive(Clone, Copy, Debug)]
pub struct Lane {
    /// The case that it serves.
    pub case: Case,
    /// Which of the case's queues it is, from zero.
    pub number: usize,
}

impl Lane {
    /// A name for its file.
    pub fn file(&self) -> String {
        format!("lane-{}", self.number)
    }
}

/// A kind of queue. Lanes are created first, then all receivers are opened, and then all senders.
pub trait Contender {
    /// Makes the queue, unless opening an end does that. What it returns is kept until the sample ends.
    fn create(_lane: Lane) -> Result<impl Sized> {
        Ok(())
    }
    /// Opens the receiving end.
    fn receiver(lane: Lane) -> Result<impl Receiver>;
    /// Opens the sending end.
    fn sender(lane: Lane) -> Result<impl Sender>;
}

/// A sending end. Calls wait for room.
pub trait Sender {
    /// Copies `body` into the queue. A queue without priorities ignores `priority`.
    fn send(&mut self, body: &[u8], priority: u8) -> Result<()>;

    /// Sends the body that `write` makes. A queue that lends its own memory may have it written there, and not in `buffer`.
    #[inline(always)]
    fn write_and_send(&mut self, buffer: &mut [u8], priority: u8, write: impl FnOnce(&mut [u8])) -> Result<()> {
        write(buffer);
        self.send(buffer, priority)
    }

    /// Sends several, in one call if the queue has one.
    #[inline]
    fn send_batch(&mut self, mut bodies: ChunksExact<'_, u8>, priority: u8) -> Result<()> {
        bodies.try_for_each(|body| self.send(body, priority))
    }
}

/// A receiving end. Calls wait for a message.
pub trait Receiver {
    /// Finds its senders, if it must. They have all opened, and none has sent yet.
    fn connect(&mut self) -> Result<()> {
        Ok(())
    }

    /// Shows the next message to `read`, is done with it for good, and returns what `read` said.
    fn receive(&mut self, read: impl FnOnce(&[u8]) -> bool) -> Result<bool>;

    /// Receives until `read` returns false, in whichever way the queue does that best.
    #[inline(always)]
    fn receive_all(&mut self, mut read: impl FnMut(&[u8]) -> bool) -> Result<()> {
        while self.receive(&mut read)? {}
        Ok(())
    }

    /// Receives up to `_batch` at a time, until `read` returns false.
    #[inline]
    fn receive_batches(&mut self, _batch: usize, read: impl FnMut(&[u8]) -> bool) -> Result<()> {
        self.receive_all(read)
    }

    /// Receives the `count` messages that are left. It is not timed, so any quick way will do.
    fn drain(&mut self, count: u64, mut read: impl FnMut(&[u8]) -> bool) -> Result<()> {
        (0..count).try_for_each(|_| self.receive(&mut read).map(drop))
    }
}
