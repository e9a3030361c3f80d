//! Several deliveries under one guard.

use std::ops::{Deref, DerefMut};

use super::consumer::Consumer;
use super::delivery::Delivery;
use crate::error::{Error, Result};

/// Deliveries that are [finished](Self::finish) in one call. Dropping it fails those that it still has.
///
/// It dereferences to a `Vec` of them, in the order of their takes. So `remove`, `pop` or `extract_if` takes some out to be
/// settled in another way, and [`Consumer::take_batch`] and its other forms fill it again, with no new allocation.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
/// queue.producer()?.push_batch(["a", "", "c"], &mut Vec::new())?;
/// let consumer = queue.consumer("worker")?;
///
/// let mut batch = consumer.batch(100)?;
/// for empty in batch.extract_if(.., |job| job.body().is_empty()) {
///     empty.dead_letter("it has no body")?;
/// }
/// assert_eq!(batch.len(), 2);
/// batch.finish()?;
///
/// assert_eq!(consumer.try_take_batch(100, &mut batch)?, 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Default)]
#[must_use = "dropping a batch counts as a failure of each message; finish it"]
pub struct Batch<'a>(Vec<Delivery<'a>>);

impl Consumer {
    /// Waits for a message, and takes it with those that are ready behind it, up to `limit` in all.
    ///
    /// A message that has failed before comes alone, and a batch has at most one message of each
    /// [group](crate::Message::group). So a short batch does not mean an empty queue.
    pub fn batch(&self, limit: usize) -> Result<Batch<'_>> {
        let mut batch = Batch::new();
        self.take_batch(limit, &mut batch).map(|_| batch)
    }
}

impl Batch<'_> {
    /// An empty batch.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// [Finishes](Delivery::finish) each message, in order, and leaves the batch empty. It is not atomic: a kill may leave
    /// the later ones to be delivered again.
    ///
    /// An error does not stop it. It gives the first one at the end, and [`Error::Lost`] only if there was no other.
    #[inline]
    pub fn finish(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        for delivery in self.0.drain(..) {
            if let Err(error) = delivery.finish()
                && matches!(outcome, Ok(()) | Err(Error::Lost))
            {
                outcome = Err(error);
            }
        }
        outcome
    }
}

impl<'a> Deref for Batch<'a> {
    type Target = Vec<Delivery<'a>>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Batch<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<'a> IntoIterator for Batch<'a> {
    type Item = Delivery<'a>;
    type IntoIter = std::vec::IntoIter<Delivery<'a>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'b, 'a> IntoIterator for &'b Batch<'a> {
    type Item = &'b Delivery<'a>;
    type IntoIter = std::slice::Iter<'b, Delivery<'a>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}
