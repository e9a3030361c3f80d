//! Writing a body straight into the store.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use super::encode::check_size;
use super::id::Id;
use super::message::Message;
use super::producer::Producer;
use super::pusher::{Patience, Pusher, STAGING};
use crate::engine::ops::push::{Batch, Draft, Room};
use crate::engine::parts::contents::Spot;
use crate::error::{Error, Result};
use crate::format::record::Shape;

/// Room for one body, to be filled in place. It dereferences to the bytes, which start as whatever
/// an earlier message left there. Dropping it without a [`commit`](Self::commit) gives the room back.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
/// let mut producer = queue.producer()?;
/// let mut room = producer.reserve(5)?;
/// room.copy_from_slice(b"hello");
/// room.commit()?;
/// assert_eq!(queue.consumer("reader")?.take()?.body(), b"hello");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "dropping a reservation aborts it; commit it"]
pub struct Reservation<'a> {
    pusher: &'a mut Pusher,
    room: Room,
    draft: Draft,
    committed: bool,
}

impl Producer {
    /// Waits for room for a body of `len` bytes, and lends it.
    #[inline]
    pub fn reserve(&mut self, len: usize) -> Result<Reservation<'_>> {
        self.lend(len, &Message::default(), Patience::Until(None))
    }

    /// Like [`Producer::reserve`], if there is room now.
    #[inline]
    pub fn try_reserve(&mut self, len: usize) -> Result<Reservation<'_>> {
        self.lend(len, &Message::default(), Patience::None)
    }

    /// Like [`Producer::reserve`], waiting at most `timeout`.
    pub fn reserve_timeout(&mut self, len: usize, timeout: Duration) -> Result<Reservation<'_>> {
        self.lend(len, &Message::default(), Patience::Until(Some(timeout)))
    }

    /// Like [`Producer::reserve`], with the headers of `headers`, waiting at most `timeout` if one is given.
    /// The body of `headers` must be empty, and it cannot ask for compression.
    pub fn reserve_with(
        &mut self,
        len: usize,
        headers: &Message<'_>,
        timeout: Option<Duration>,
    ) -> Result<Reservation<'_>> {
        self.lend_with(len, headers, Patience::Until(timeout))
    }

    /// Like [`Producer::reserve_with`], if there is room now.
    pub fn try_reserve_with(&mut self, len: usize, headers: &Message<'_>) -> Result<Reservation<'_>> {
        self.lend_with(len, headers, Patience::None)
    }

    fn lend_with(&mut self, len: usize, headers: &Message<'_>, patience: Patience) -> Result<Reservation<'_>> {
        headers.refuse_import("a reservation")?;
        if !headers.body.is_empty() || headers.extras.as_ref().is_some_and(|extras| extras.compress) {
            return Err(Error::Invalid("the headers of a reservation cannot have a body, or compression".into()));
        }
        self.lend(len, headers, patience)
    }

    #[inline(always)]
    fn lend(&mut self, len: usize, headers: &Message<'_>, patience: Patience) -> Result<Reservation<'_>> {
        let pusher = &mut self.pusher;
        check_size(&pusher.shared, len, self.encoder.max_body())?;
        let (draft, content) = self.encoder.encode(&pusher.shared, headers)?;
        let shape = Shape { body: len as u32, extension: content.extension.len() as u16, compressed: false };
        let room = match pusher.try_room(shape, &draft, patience)? {
            Ok(room) => room,
            Err(fault) => pusher.overcome(fault, shape, &draft, patience, Batch::default())?,
        };
        if !content.extension.is_empty() {
            pusher.shared.arena.contents().write_at(room.extent, len, content.extension);
        }
        if !matches!(room.extent.spot, Spot::Whole(_)) {
            pusher.staging.resize(len, 0);
        }
        Ok(Reservation { pusher, room, draft, committed: false })
    }
}

impl Reservation<'_> {
    /// Makes the bytes a message, and returns its id. With a [de-duplication key](Message::dedup) that is known, it adds
    /// nothing, and returns the first message's.
    #[inline]
    pub fn commit(mut self) -> Result<Id> {
        self.pusher.shared.arena()?;
        self.committed = true;
        if !matches!(self.room.extent.spot, Spot::Whole(_)) {
            self.pusher.shared.arena.contents().write_at(self.room.extent, 0, &self.pusher.staging);
        }
        let mut batch = Batch::default();
        let id = self.pusher.publish(&self.room, &self.draft, false, &mut batch);
        self.pusher.complete(batch).map(|()| id)
    }
}

impl Deref for Reservation<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let Spot::Whole(at) = self.room.extent.spot else { return &self.pusher.staging };
        // SAFETY: the slot is `Writing` for this producer until `self` is consumed, and writing needs `&mut self`.
        unsafe { self.pusher.shared.arena.mem.borrow(at, self.room.extent.shape.body as usize) }
    }
}

impl DerefMut for Reservation<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        let Spot::Whole(at) = self.room.extent.spot else { return &mut self.pusher.staging };
        // SAFETY: the slot is `Writing` for this producer until `self` is consumed, and nobody reads a slot in that state.
        unsafe { self.pusher.shared.arena.mem.borrow_mut(at, 0, self.room.extent.shape.body as usize) }
    }
}

impl Drop for Reservation<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.pusher.staging.capacity() > STAGING {
            self.pusher.staging = Vec::with_capacity(STAGING);
        }
        if !self.committed
            && let Ok(arena) = self.pusher.shared.arena()
        {
            arena.waits().keep_place(self.pusher.actor.number(), &mut self.pusher.wait);
            arena.pushes().abort(&mut self.pusher.actor, &self.room);
        }
    }
}
