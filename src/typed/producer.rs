//! Pushing values.

use std::marker::PhantomData;
use std::time::Duration;

use super::encoding::Encoding;
use super::handle;
use super::outgoing::Outgoing;
use crate::api::{self, Id};
use crate::error::Result;

/// Pushes values of one type. It comes from [`Producer::typed`](crate::Producer::typed).
///
/// Each call takes a reference to a value, or headers that are [carrying](crate::Message::carrying) one. A value that cannot be
/// encoded gives [`Error::Invalid`](crate::Error::Invalid), and nothing is pushed.
pub struct Producer<E> {
    raw: api::Producer,
    buffer: Vec<u8>,
    encoding: PhantomData<fn() -> E>,
}

handle!(Producer, api::Producer);

impl api::Producer {
    /// Makes it push [values](crate::typed) in place of bytes.
    pub fn typed<E: Encoding>(self) -> Producer<E> {
        Producer { raw: self, buffer: Vec::new(), encoding: PhantomData }
    }
}

impl<T, E: Encoding<Value = T>> Producer<E> {
    /// Pushes a value, waiting for room, and returns its id.
    #[inline(always)]
    pub fn push<'m>(&mut self, message: impl Into<Outgoing<'m, T>>) -> Result<Id>
    where
        T: 'm,
    {
        self.raw.push(message.into().encode::<E>(&mut self.buffer)?)
    }

    /// Pushes a value if there is room now.
    #[inline(always)]
    pub fn try_push<'m>(&mut self, message: impl Into<Outgoing<'m, T>>) -> Result<Id>
    where
        T: 'm,
    {
        self.raw.try_push(message.into().encode::<E>(&mut self.buffer)?)
    }

    /// Pushes a value, waiting at most `timeout` for room.
    #[inline]
    pub fn push_timeout<'m>(&mut self, message: impl Into<Outgoing<'m, T>>, timeout: Duration) -> Result<Id>
    where
        T: 'm,
    {
        self.raw.push_timeout(message.into().encode::<E>(&mut self.buffer)?, timeout)
    }

    /// Encodes a value at once, and pushes it as [`Producer::push_async`](crate::Producer::push_async) does. Needs the `async` feature.
    #[cfg(feature = "async")]
    pub fn push_async<'m>(&'m mut self, message: impl Into<Outgoing<'m, T>>) -> impl Future<Output = Result<Id>> + Send
    where
        T: 'm,
    {
        let pushing = message.into().encode::<E>(&mut self.buffer).map(|message| self.raw.push_async(message));
        async move { pushing?.await }
    }

    /// Like [`Producer::push_batch`](crate::Producer::push_batch): the values share one sync, and after an error `ids` says how
    /// many were pushed. Each is encoded to a buffer of its own.
    pub fn push_batch<'m>(
        &mut self,
        messages: impl IntoIterator<Item: Into<Outgoing<'m, T>>>,
        ids: &mut Vec<Id>,
    ) -> Result<()>
    where
        T: 'm,
    {
        let mut encoded = Ok(());
        let messages = messages.into_iter().map(|message| message.into().into_message::<E>());
        self.raw.push_batch(messages.map_while(|message| message.map_err(|error| encoded = Err(error)).ok()), ids)?;
        encoded
    }
}
