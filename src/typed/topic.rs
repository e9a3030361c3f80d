//! Publishing and reading values.

use std::marker::PhantomData;

use super::encoding::Encoding;
use super::handle;
use super::outgoing::owned_body;
use super::view::{Record, Typed};
use crate::api::topic;
use crate::error::Result;

/// Publishes values of one type. It comes from [`Publisher::typed`](topic::Publisher::typed).
pub struct Publisher<E> {
    raw: topic::Publisher,
    buffer: Vec<u8>,
    encoding: PhantomData<fn() -> E>,
}

handle!(Publisher, topic::Publisher);

impl topic::Publisher {
    /// Makes it publish [values](crate::typed) in place of bytes.
    pub fn typed<E: Encoding>(self) -> Publisher<E> {
        Publisher { raw: self, buffer: Vec::new(), encoding: PhantomData }
    }
}

impl<T, E: Encoding<Value = T>> Publisher<E> {
    /// Publishes a value, waiting for room, and returns its offset.
    #[inline(always)]
    pub fn publish(&mut self, value: &T) -> Result<u64> {
        self.raw.publish(E::body(value, &mut self.buffer)?)
    }

    /// Publishes a value if there is room now.
    #[inline(always)]
    pub fn try_publish(&mut self, value: &T) -> Result<u64> {
        self.raw.try_publish(E::body(value, &mut self.buffer)?)
    }

    /// Encodes a value at once, and publishes it as [`Publisher::publish_async`](topic::Publisher::publish_async) does.
    /// Needs the `async` feature.
    #[cfg(feature = "async")]
    pub fn publish_async<'a>(&'a mut self, value: &'a T) -> impl Future<Output = Result<u64>> + Send {
        let publishing = E::body(value, &mut self.buffer).map(|body| self.raw.publish_async(body));
        async move { publishing?.await }
    }

    /// Like [`Publisher::publish_batch`](topic::Publisher::publish_batch): the values share one sync, and after an error `offsets`
    /// says how many were published. Each is encoded to a buffer of its own.
    pub fn publish_batch<'a>(&mut self, values: impl IntoIterator<Item = &'a T>, offsets: &mut Vec<u64>) -> Result<()>
    where
        T: 'a,
    {
        let mut encoded = Ok(());
        let bodies = values.into_iter().map(owned_body::<E>);
        self.raw.publish_batch(bodies.map_while(|body| body.map_err(|error| encoded = Err(error)).ok()), offsets)?;
        encoded
    }
}

/// Reads values of one type. It comes from [`Subscriber::typed`](topic::Subscriber::typed).
///
/// A record of another type gives [`Error::WrongType`](crate::Error::WrongType). It stays in the topic, and counts as read but is
/// not committed. So a program that stops there meets it again, and one that reads on passes it.
pub struct Subscriber<E> {
    raw: topic::Subscriber,
    encoding: PhantomData<fn() -> E>,
}

handle!(Subscriber, topic::Subscriber);

impl topic::Subscriber {
    /// Makes it read [values](crate::typed) in place of bytes.
    pub fn typed<E: Encoding>(self) -> Subscriber<E> {
        Subscriber { raw: self, encoding: PhantomData }
    }
}

impl<E: Encoding> Subscriber<E> {
    /// The next record, waiting for one.
    #[inline(always)]
    pub fn read(&mut self) -> Result<Record<'_, E>> {
        Typed::new(self.raw.read()?)
    }

    /// The next record, if there is one.
    #[inline(always)]
    pub fn try_read(&mut self) -> Result<Option<Record<'_, E>>> {
        self.raw.try_read()?.map(Typed::new).transpose()
    }

    /// The next record, waiting for one without blocking the thread. Needs the `async` feature. It is cancel-safe.
    #[cfg(feature = "async")]
    pub async fn read_async(&mut self) -> Result<Record<'_, E>> {
        Typed::new(self.raw.read_async().await?)
    }

    /// Like [`Subscriber::read_batch`](topic::Subscriber::read_batch). Each record is decoded when the iterator comes to it.
    pub fn read_batch(&mut self, limit: usize) -> Result<impl ExactSizeIterator<Item = Result<Record<'_, E>>>> {
        Ok(self.raw.read_batch(limit)?.map(Typed::new))
    }

    /// Commits all that it has read. See [`Subscriber::commit`](topic::Subscriber::commit).
    pub fn commit(&mut self) -> Result<()> {
        self.raw.commit()
    }
}
