//! Writing plain data straight into the store.

use std::fmt;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

use super::plain::Plain;
use super::producer::Producer;
use super::topic::Publisher;
use crate::api::{self, Id, Message, topic};
use crate::error::Result;

/// Room for one value of plain data, to be filled in place. It dereferences to the value, which starts as zeros. Dropping it
/// without a commit gives the room back. Needs the `bytemuck` feature.
///
/// If the room is not [aligned](super::ALIGNMENT) for `T`, the value is made elsewhere, and the commit copies it.
///
/// ```
/// use quoit::Message;
/// use quoit::typed::Plain;
/// # let dir = tempfile::tempdir()?;
/// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
///
/// let mut producer = queue.producer()?.typed::<Plain<[u64; 512]>>();
/// let mut prices = producer.reserve(&Message::default())?;
/// prices[7] = 995;
/// prices.commit()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "dropping a reservation aborts it; commit it"]
pub struct Reservation<R, T> {
    raw: R,
    /// The value, if the room is not aligned for it.
    aside: Option<Box<T>>,
}

impl<T: Pod> Producer<Plain<T>> {
    /// Waits for room for a value with these `headers`, and lends it. They cannot have a body, or ask for compression.
    #[inline]
    pub fn reserve(&mut self, headers: &Message<'_>) -> Result<Reservation<api::Reservation<'_>, T>> {
        self.raw_mut().reserve_with(size_of::<T>(), headers, None).map(reservation)
    }
}

impl<T: Pod> Publisher<Plain<T>> {
    /// Waits for room for a value, and lends it.
    #[inline]
    pub fn reserve(&mut self) -> Result<Reservation<topic::Reservation<'_>, T>> {
        self.raw_mut().reserve(size_of::<T>()).map(reservation)
    }
}

#[inline]
fn reservation<R: DerefMut<Target = [u8]>, T: Pod>(mut raw: R) -> Reservation<R, T> {
    raw.fill(0);
    let aside = bytemuck::try_from_bytes::<T>(&raw).is_err().then(|| Box::new(T::zeroed()));
    Reservation { raw, aside }
}

#[inline]
fn filled<R: DerefMut<Target = [u8]>, T: Pod>(Reservation { mut raw, aside }: Reservation<R, T>) -> R {
    if let Some(value) = aside {
        raw.copy_from_slice(bytemuck::bytes_of(&*value));
    }
    raw
}

impl<T: Pod> Reservation<api::Reservation<'_>, T> {
    /// Makes the value a message, and returns its id.
    #[inline]
    pub fn commit(self) -> Result<Id> {
        filled(self).commit()
    }
}

impl<T: Pod> Reservation<topic::Reservation<'_>, T> {
    /// Makes the value a record, and returns its offset.
    #[inline]
    pub fn commit(self) -> Result<u64> {
        filled(self).commit()
    }
}

impl<R: DerefMut<Target = [u8]>, T: Pod> Deref for Reservation<R, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.aside.as_deref().unwrap_or_else(|| bytemuck::from_bytes(&self.raw))
    }
}

impl<R: DerefMut<Target = [u8]>, T: Pod> DerefMut for Reservation<R, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.aside.as_deref_mut().unwrap_or_else(|| bytemuck::from_bytes_mut(&mut self.raw))
    }
}

impl<R: DerefMut<Target = [u8]>, T: Pod + fmt::Debug> fmt::Debug for Reservation<R, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reservation").field(&**self).finish()
    }
}
