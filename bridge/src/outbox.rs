//! The local end of `--to`: a queue's consumer, or a topic's named subscriber.

use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Result, bail};
use async_nats::HeaderMap;
use bytes::Bytes;
use quoit::topic::{Record, Start, Subscriber};
use quoit::{Consumer, Error, OwnedDelivery, Queue};

use crate::options::Options;
use crate::{Local, wire};

/// What stays here until the stream has the copy.
pub enum Claim {
    Message(OwnedDelivery),
    /// A record's offset.
    Record(u64),
}

/// A message or a record, as it is published.
pub struct Parcel {
    /// The stream drops a second message with this id.
    pub id: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub claim: Claim,
}

impl Parcel {
    fn of_message(delivery: OwnedDelivery) -> Self {
        let id = delivery.dedup().map_or_else(|| delivery.id().to_string(), wire::escape);
        let (headers, body) = (wire::headers(&delivery), Bytes::copy_from_slice(delivery.body()));
        Self { id, headers, body, claim: Claim::Message(delivery) }
    }

    /// The time tells apart the records that an offset has had, before and after a power cut.
    fn of_record(record: Record<'_>, origin: u64) -> Self {
        let (offset, time, mut headers) = (record.offset(), record.timestamp(), HeaderMap::new());
        headers.insert(wire::BORN, time.to_string());
        let (id, claim) = (format!("{origin:016x}-{offset}-{time}"), Claim::Record(offset));
        Self { id, headers, body: Bytes::copy_from_slice(&record), claim }
    }
}

/// A message that was removed or taken over meanwhile needs nothing more.
pub fn settled(result: quoit::Result<()>) -> Result<()> {
    match result {
        Err(Error::Lost) => Ok(()),
        other => Ok(other?),
    }
}

#[allow(clippy::large_enum_variant, reason = "there is one")]
pub enum Outbox {
    Queue(Consumer, Queue),
    /// The number tells this topic from others that are sent to the same stream.
    Topic(Subscriber, u64),
}

impl Outbox {
    pub fn new(local: &Local, options: &Options) -> Result<Self> {
        Ok(match local {
            Local::Queue(queue) => Self::Queue(queue.consumer("bridge")?, queue.clone()),
            Local::Topic(topic) => {
                let name = options.subscriber.clone().unwrap_or_else(|| format!("bridge:{}", options.subject));
                let (host, mut origin) = (std::fs::read("/proc/sys/kernel/hostname").ok(), DefaultHasher::new());
                (host, topic.store().path().canonicalize()?, topic.name(), &name).hash(&mut origin);
                Self::Topic(topic.subscriber(&name)?.manual_commit(), origin.finish())
            }
        })
    }

    pub fn try_take(&mut self) -> Result<Option<Parcel>> {
        Ok(match self {
            Self::Queue(consumer, _) => match consumer.try_take() {
                Err(Error::Closed { .. }) => None,
                taken => taken?.map(|delivery| Parcel::of_message(delivery.into_owned())),
            },
            Self::Topic(subscriber, origin) => subscriber.try_read()?.map(|record| Parcel::of_record(record, *origin)),
        })
    }

    /// It is safe to cancel.
    pub async fn take(&mut self) -> quoit::Result<Parcel> {
        match self {
            Self::Queue(consumer, _) => consumer.take_async().await.map(Parcel::of_message),
            Self::Topic(subscriber, origin) => Ok(Parcel::of_record(subscriber.read_async().await?, *origin)),
        }
    }

    /// Whether all has been sent, given that nothing awaits the server.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(match self {
            Self::Queue(_, queue) => queue.stats().map(|all| all.ready + all.delayed + all.in_flight == 0)?,
            Self::Topic(subscriber, _) => subscriber.topic().stats()?.next_offset <= subscriber.offset(),
        })
    }

    /// The stream has it. Records are finished in their order.
    pub fn finish(&mut self, claim: Claim) -> Result<()> {
        match (claim, self) {
            (Claim::Message(delivery), _) => settled(delivery.finish()),
            (Claim::Record(offset), Self::Topic(subscriber, _)) => Ok(subscriber.commit_to(offset + 1)?),
            (Claim::Record(_), Self::Queue(..)) => bail!("a queue has no records"),
        }
    }

    /// It is to be taken again. So are the records after a record, and those before it count as finished.
    pub fn release(&mut self, claim: Claim) -> Result<()> {
        match (claim, self) {
            (Claim::Message(delivery), _) => settled(delivery.release()),
            (Claim::Record(offset), Self::Topic(subscriber, _)) if offset < subscriber.offset() => {
                match subscriber.seek(Start::Offset(offset)) {
                    // The topic drops its oldest, and has overwritten it meanwhile.
                    Err(Error::NoSuchOffset { .. }) => Ok(subscriber.seek(Start::Oldest).map(drop)?),
                    sought => Ok(sought.map(drop)?),
                }
            }
            (Claim::Record(_), _) => Ok(()),
        }
    }
}
