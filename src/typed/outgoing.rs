//! Values on their way in.

use std::borrow::Cow;

use super::encoding::Encoding;
use crate::api::Message;
use crate::error::{Error, Result};

/// A value and its headers, ready for a typed push. A reference to a value converts into one, and [`Message::carrying`] makes one
/// that has headers.
#[derive(Debug)]
#[must_use]
pub struct Outgoing<'a, T> {
    value: &'a T,
    headers: Message<'a>,
}

impl<'a> Message<'a> {
    /// These headers with `value`, for a [typed producer](super::Producer). The message must have no body, as
    /// `Message::default()` has none.
    #[inline(always)]
    pub fn carrying<T>(self, value: &'a T) -> Outgoing<'a, T> {
        Outgoing { value, headers: self }
    }

    /// A message whose body is `value`, for any call that takes a message: a transaction's push, a submission or an untyped push.
    ///
    /// ```
    /// use quoit::Message;
    /// use quoit::typed::Postcard;
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
    ///
    /// let ticket = queue.producer()?.submit(Message::encode::<Postcard<[u8; 2]>>(&[1, 2])?.priority(9))?;
    /// assert_eq!(queue.consumer("worker")?.take()?.body(), [1, 2]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn encode<E: Encoding>(value: &E::Value) -> Result<Self> {
        owned_body::<E>(value).map(Self::from)
    }
}

impl<'a, T> From<&'a T> for Outgoing<'a, T> {
    #[inline(always)]
    fn from(value: &'a T) -> Self {
        Message::default().carrying(value)
    }
}

impl<'a, T> Outgoing<'a, T> {
    /// The message, which borrows its body from the value or from `buffer`.
    #[inline(always)]
    pub(super) fn encode<E: Encoding<Value = T>>(self, buffer: &'a mut Vec<u8>) -> Result<Message<'a>> {
        with_body(self.headers, E::body(self.value, buffer)?.into())
    }

    /// The message, with a body of its own.
    pub(super) fn into_message<E: Encoding<Value = T>>(self) -> Result<Message<'a>> {
        with_body(self.headers, owned_body::<E>(self.value)?.into())
    }
}

/// The body for `value`, in a buffer of its own.
pub(crate) fn owned_body<E: Encoding>(value: &E::Value) -> Result<Vec<u8>> {
    E::body(value, &mut Vec::new()).map(Vec::from)
}

#[inline(always)]
pub(crate) fn with_body<'a>(mut headers: Message<'a>, body: Cow<'a, [u8]>) -> Result<Message<'a>> {
    if !headers.body.is_empty() {
        return Err(Error::Invalid("the headers of a typed message cannot have a body".into()));
    }
    headers.body = body;
    Ok(headers)
}
