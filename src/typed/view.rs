//! A message or a record, seen as a value.

use std::any::type_name;
use std::fmt;
use std::ops::Deref;

use super::encoding::{Encoding, shown};
use crate::api::{self, Envelope, topic};
use crate::error::{Error, Result};
use crate::runtime::Failure;

/// A typed message in flight. Like a [`Delivery`](crate::Delivery), it has failed if it is dropped.
pub type Delivery<'a, E> = Typed<api::Delivery<'a>, E>;
/// A typed message in flight that may move to another thread or task.
pub type OwnedDelivery<E> = Typed<api::OwnedDelivery, E>;
/// A typed record of a topic.
pub type Record<'a, E> = Typed<topic::Record<'a>, E>;

/// A delivery, an envelope or a record whose body has been decoded. It dereferences to the value.
///
/// The headers are on [`raw`](Self::raw), and the ways to settle other than `finish` on [`into_raw`](Self::into_raw).
#[must_use]
pub struct Typed<R, E: Encoding> {
    raw: R,
    kept: E::Kept,
}

/// Whatever has a body that can be decoded: a delivery, an envelope or a record.
pub trait Raw: sealed::Body {}

impl<R: sealed::Body> Raw for R {}

pub(crate) mod sealed {
    pub trait Body {
        /// The same bytes at the same address, wherever `self` is moved.
        fn bytes(&self) -> &[u8];
        /// What an error calls it.
        fn subject(&self) -> String;
    }
}

macro_rules! message_bodies {
    ($($raw:ty),*) => {$(
        impl sealed::Body for $raw {
            #[inline(always)]
            fn bytes(&self) -> &[u8] {
                self.body()
            }

            fn subject(&self) -> String {
                format!("message {}", self.id())
            }
        }
    )*};
}

message_bodies!(api::Delivery<'_>, api::OwnedDelivery, &Envelope<'_>);

impl sealed::Body for topic::Record<'_> {
    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        self.body()
    }

    fn subject(&self) -> String {
        format!("record {}", self.offset())
    }
}

impl<R: Raw, E: Encoding> Typed<R, E> {
    /// Decodes `raw`. If that fails, `refuse` gets it with the error.
    #[inline(always)]
    pub(super) fn new_or(raw: R, refuse: impl FnOnce(R, Error) -> Error) -> Result<Self> {
        match E::check(raw.bytes()) {
            Ok(kept) => Ok(Self { raw, kept }),
            Err(why) => Err(wrong_type(raw, type_name::<E::Value>(), why, refuse)),
        }
    }

    #[inline(always)]
    pub(crate) fn new(raw: R) -> Result<Self> {
        Self::new_or(raw, |_, error| error)
    }

    /// What it was decoded from, which has the headers or the offset.
    #[inline]
    pub fn raw(&self) -> &R {
        &self.raw
    }

    /// Gives that back. A delivery can then be settled in any way.
    #[inline]
    pub fn into_raw(self) -> R {
        self.raw
    }

    /// The value, to keep, and what it was decoded from.
    #[inline]
    pub fn into_parts(self) -> (E::Value, R) {
        (E::into_value(self.kept, self.raw.bytes()), self.raw)
    }
}

#[cold]
#[inline(never)]
fn wrong_type<R: Raw>(raw: R, expected: &'static str, why: Failure, refuse: impl FnOnce(R, Error) -> Error) -> Error {
    let error = Error::WrongType { subject: raw.subject(), expected, detail: shown(&why) };
    refuse(raw, error)
}

impl<E: Encoding> Typed<api::Delivery<'_>, E> {
    /// The work is done, and the message is gone. See [`Delivery::finish`](crate::Delivery::finish).
    #[inline(always)]
    pub fn finish(self) -> Result<()> {
        self.raw.finish()
    }
}

impl<E: Encoding> Typed<api::OwnedDelivery, E> {
    /// The work is done, and the message is gone. See [`Delivery::finish`](crate::Delivery::finish).
    pub fn finish(self) -> Result<()> {
        self.raw.finish()
    }
}

impl<R: Raw, E: Encoding> Deref for Typed<R, E> {
    type Target = E::Value;

    #[inline(always)]
    fn deref(&self) -> &E::Value {
        E::view(&self.kept, self.raw.bytes())
    }
}

impl<R: Raw + fmt::Debug, E: Encoding<Value: fmt::Debug>> fmt::Debug for Typed<R, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Typed").field("value", &**self).field("raw", &self.raw).finish()
    }
}

impl<'a> Envelope<'a> {
    /// Its body as a value, or [`Error::WrongType`]. This settles nothing. It is for a pool's handler, a batch or a listing.
    ///
    /// ```
    /// use quoit::runtime::Pool;
    /// use quoit::typed::Postcard;
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
    ///
    /// let pool = Pool::options(&queue).start(|job| {
    ///     let words = job.decode::<Postcard<Vec<String>>>()?;
    ///     println!("{} words", words.len());
    ///     Ok(())
    /// })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn decode<E: Encoding>(&self) -> Result<Typed<&Envelope<'a>, E>> {
        Typed::new(self)
    }
}

impl<'a> topic::Record<'a> {
    /// Its body as a value, or [`Error::WrongType`].
    #[inline]
    pub fn decode<E: Encoding>(self) -> Result<Record<'a, E>> {
        Typed::new(self)
    }
}
