//! Taking values.

use std::iter::Map;
use std::marker::PhantomData;
use std::time::Duration;

use super::encoding::Encoding;
use super::handle;
use super::view::{Delivery, Typed};
use crate::api::{self, Iter};
use crate::error::Result;

/// Takes values of one type. It comes from [`Consumer::typed`](crate::Consumer::typed).
///
/// A message of another type gives [`Error::WrongType`](crate::Error::WrongType), and has been
/// [retried](crate::Delivery::retry) with that error as its note. So it comes again after a wait, perhaps to a consumer that
/// knows its type, and after the queue's `max_attempts` it is a dead letter. The consumer can go on at once, but the message's
/// group, or its FIFO queue, waits for it. To settle such a message yourself, take it untyped and
/// [`decode`](crate::message::Envelope::decode) it.
pub struct Consumer<E> {
    raw: api::Consumer,
    encoding: PhantomData<fn() -> E>,
}

handle!(Consumer, api::Consumer);

impl api::Consumer {
    /// Makes it take [values](crate::typed) in place of bytes.
    pub fn typed<E: Encoding>(self) -> Consumer<E> {
        Consumer { raw: self, encoding: PhantomData }
    }
}

#[inline(always)]
fn decode<E: Encoding>(taken: Result<api::Delivery<'_>>) -> Result<Delivery<'_, E>> {
    Typed::new_or(taken?, |raw, error| {
        // A message whose retry is refused is in its queue all the same, or has another holder.
        _ = raw.retry(error.to_string());
        error
    })
}

impl<E: Encoding> Consumer<E> {
    /// Takes the next message, waiting for one.
    #[inline(always)]
    pub fn take(&self) -> Result<Delivery<'_, E>> {
        decode(self.raw.take())
    }

    /// Takes the next message if there is one.
    #[inline(always)]
    pub fn try_take(&self) -> Result<Option<Delivery<'_, E>>> {
        self.raw.try_take()?.map(|raw| decode(Ok(raw))).transpose()
    }

    /// Takes the next message, waiting at most `timeout`.
    #[inline]
    pub fn take_timeout(&self, timeout: Duration) -> Result<Delivery<'_, E>> {
        decode(self.raw.take_timeout(timeout))
    }

    /// Takes the next message, waiting for one without blocking the thread. Needs the `async` feature. It is cancel-safe.
    #[cfg(feature = "async")]
    pub async fn take_async(&mut self) -> Result<super::OwnedDelivery<E>> {
        Typed::new_or(self.raw.take_async().await?, |raw, error| {
            _ = raw.retry(error.to_string());
            error
        })
    }

    /// Like [`Consumer::iter`](crate::Consumer::iter). It goes on after a message of the wrong type.
    pub fn iter(&self) -> impl Iterator<Item = Result<Delivery<'_, E>>> {
        self.raw.iter().map(decode)
    }

    /// Like [`Consumer::try_iter`](crate::Consumer::try_iter). It goes on after a message of the wrong type.
    pub fn try_iter(&self) -> impl Iterator<Item = Result<Delivery<'_, E>>> {
        self.raw.try_iter().map(decode)
    }
}

impl<'a, E: Encoding> IntoIterator for &'a Consumer<E> {
    type Item = Result<Delivery<'a, E>>;
    type IntoIter = Map<Iter<'a>, fn(Result<api::Delivery<'a>>) -> Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.raw.iter().map(decode)
    }
}
