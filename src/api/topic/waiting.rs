//! Descriptors and futures for topics.

use super::publisher::Publisher;
#[cfg(feature = "async")]
use super::record::Record;
use super::subscriber::Subscriber;
#[cfg(feature = "async")]
use crate::api::futures::until;
use crate::api::interest::Interest;
use crate::api::pollable::Pollable;
use crate::api::relay::Want;
#[cfg(feature = "async")]
use crate::api::syncing::{Syncing, synced};
use crate::engine::parts::conditions::Condition;
use crate::error::Result;

impl Publisher {
    /// A new descriptor that is readable when there may be room. While there is none, it still asks for another attempt two to
    /// four times a second.
    pub fn pollable(&self) -> Result<Pollable> {
        Pollable::new(self.interest()?)
    }

    fn interest(&self) -> Result<Interest> {
        let topic = self.topic();
        Interest::new(topic.store(), self.stopper(), Want::TopicRoom(Condition::topic_room(&topic.layout.area)))
    }

    /// Publishes a record, waiting for room without blocking the thread. Needs the `async` feature.
    ///
    /// In memory it is cancel-safe: a future that is dropped before it completes has published nothing.
    ///
    /// On a disk, the first poll that finds room publishes the record, and the future completes once the background thread has synced
    /// it. Dropped in between, it has published a record that a power cut may yet lose, as [`push_async`](crate::Producer::push_async)
    /// does. The poll in which a record begins a new segment of the topic does wait for one sync.
    #[cfg(feature = "async")]
    pub fn publish_async(&mut self, body: impl AsRef<[u8]> + Send) -> impl Future<Output = Result<u64>> + Send {
        let call = move |this: &mut &mut Self| this.publish_unsynced(body.as_ref()).map(Some);
        synced(until(self.stopper(), self, |this| this.interest(), call))
    }

    /// Like [`Publisher::try_publish`], but on a disk it gives the sync instead of waiting for it.
    #[cfg(feature = "async")]
    pub(crate) fn publish_unsynced(&mut self, body: &[u8]) -> Result<(u64, Option<Syncing>)> {
        if !self.topic().store().is_durable() {
            return Ok((self.try_publish(body)?, None));
        }
        let offset = self.add(body, (None, None), Some(std::time::Duration::ZERO))?;
        Ok((offset, Some(Syncing::begin(self.topic().store(), None))))
    }
}

impl Subscriber {
    /// A new descriptor that is readable when there may be a record. A read-only store has none.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let topic = quoit::Store::open_or_create(dir.path().join("q"))?.create_topic("ticks")?;
    /// # topic.publisher()?.publish("tick")?;
    /// let mut subscriber = topic.subscriber("risk")?;
    /// let pollable = subscriber.pollable()?;
    /// let mut bytes = 0;
    /// // Each time that the event loop finds `pollable` readable:
    /// while let Some(len) = pollable.attempt(|| Ok(subscriber.try_read()?.map(|record| record.len())))? {
    ///     bytes += len;
    /// }
    /// # assert_eq!(bytes, 4);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn pollable(&self) -> Result<Pollable> {
        Pollable::new(self.interest()?)
    }

    fn interest(&self) -> Result<Interest> {
        let topic = self.topic();
        topic.shared().writer()?;
        Interest::new(topic.store(), self.stopper(), Want::Record(Condition::records(&topic.layout.area)))
    }

    /// The next record, waiting for one without blocking the thread. Needs the `async` feature, and a store that is not read-only.
    ///
    /// It is cancel-safe: a future that is dropped before it completes has read nothing.
    #[cfg(feature = "async")]
    pub async fn read_async(&mut self) -> Result<Record<'_>> {
        let found = until(self.stopper(), &mut *self, |this| this.interest(), |this| this.try_find()).await?;
        Ok(self.lend(found))
    }
}
