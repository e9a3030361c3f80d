//! A consumer as an iterator.

use std::iter::FusedIterator;

use super::consumer::Consumer;
use super::delivery::Delivery;
use crate::error::{Error, Result};

/// The item of an iterator or a stream for what a take or a read gave, and whether more may follow.
///
/// Most errors would come again at once, for ever. So only one that is about a single message lets it go on.
#[inline]
pub(crate) fn item<T>(taken: Result<T>) -> (Option<Result<T>>, bool) {
    match taken {
        Ok(_) | Err(Error::WrongType { .. }) => (Some(taken), true),
        Err(Error::Closed { .. } | Error::Stopped) => (None, false),
        Err(_) => (Some(taken), false),
    }
}

/// A consumer's deliveries, from [`Consumer::iter`] or [`Consumer::try_iter`].
///
/// It ends once the consumer's queues are [closed](crate::Queue::close) and have drained. Any other error is its last item.
/// It takes a message only when it is asked for one, and a delivery that an adapter such as `filter` drops has failed.
#[derive(Debug)]
#[must_use = "an iterator takes nothing until it is used"]
pub struct Iter<'a> {
    /// `None` once it has ended.
    consumer: Option<&'a Consumer>,
    waits: bool,
}

impl Consumer {
    /// Takes one message after another, waiting for each, until the queue is closed and has drained, or the consumer is
    /// [stopped](Consumer::stopper). `for job in &consumer` does the same.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
    /// queue.producer()?.push("job")?;
    /// queue.close()?;
    /// for job in &queue.consumer("worker")? {
    ///     job?.finish()?;
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn iter(&self) -> Iter<'_> {
        Iter { consumer: Some(self), waits: true }
    }

    /// Takes one message after another, until none is ready.
    pub fn try_iter(&self) -> Iter<'_> {
        Iter { consumer: Some(self), waits: false }
    }
}

impl<'a> Iterator for Iter<'a> {
    type Item = Result<Delivery<'a>>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let consumer = self.consumer.take()?;
        let (next, goes_on) = item(if self.waits { consumer.take() } else { consumer.try_take().transpose()? });
        self.consumer = goes_on.then_some(consumer);
        next
    }
}

impl FusedIterator for Iter<'_> {}

impl<'a> IntoIterator for &'a Consumer {
    type Item = Result<Delivery<'a>>;
    type IntoIter = Iter<'a>;

    fn into_iter(self) -> Iter<'a> {
        self.iter()
    }
}
