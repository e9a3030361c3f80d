//! How long a message has waited.

use std::time::Duration;

use super::envelope::Envelope;
use crate::format::extension::{self, PUSH_TIME};
use crate::os::clock;

impl Envelope<'_> {
    /// The time since it [entered its queue](Self::queue_timestamp). For a [timed](crate::Message::timed) message that is in
    /// nanoseconds, until it is requeued, forwarded or released from a delay. Otherwise it is to a few milliseconds.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
    /// queue.producer()?.push(quoit::Message::new("order").timed())?;
    /// assert!(!queue.consumer("worker")?.take()?.waited().is_zero());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn waited(&self) -> Duration {
        match self.push_time() {
            Some(pushed) => clock::wall_exact().saturating_sub(pushed),
            None => Duration::from_millis(clock::wall_coarse().saturating_sub(self.queue_timestamp())),
        }
    }

    /// The Unix time of a timed message's push, unless it has entered a queue since.
    pub(crate) fn push_time(&self) -> Option<Duration> {
        let pushed = Duration::from_nanos(extension::number(self.extension(), PUSH_TIME)?);
        (Duration::from_millis(self.queue_timestamp()) <= pushed).then_some(pushed)
    }
}
