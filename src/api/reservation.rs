//! Writing a body straight into the store.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use super::encode::check_size;
use super::id::Id;
use super::message::Message;
use super::producer::Producer;
use super::pusher::{Patience, Pusher, Reserved, STAGING};
use crate::engine::ops::push::Batch;
use crate::engine::parts::contents::Spot;
use crate::error::{Error, Result};
use crate::format::inside::Slot;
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
    /// Its slot, if it is short. Otherwise the pusher has its room.
    short: Option<Slot>,
    /// The word where such a body starts, if it is in one piece.
    at: Option<usize>,
    len: usize,
}

impl Producer {
    /// Waits for room for a body of `len` bytes, and lends it.
    #[inline(always)]
    pub fn reserve(&mut self, len: usize) -> Result<Reservation<'_>> {
        self.lend_plain(len, Patience::Until(None))
    }

    /// Like [`Producer::reserve`], if there is room now.
    #[inline(always)]
    pub fn try_reserve(&mut self, len: usize) -> Result<Reservation<'_>> {
        self.lend_plain(len, Patience::None)
    }

    /// Like [`Producer::reserve`], waiting at most `timeout`.
    pub fn reserve_timeout(&mut self, len: usize, timeout: Duration) -> Result<Reservation<'_>> {
        self.lend_plain(len, Patience::Until(Some(timeout)))
    }

    /// Like [`Producer::reserve`], with the headers of `headers`, waiting at most `timeout` if one is given.
    /// The body of `headers` must be empty, and it cannot ask for compression.
    #[inline]
    pub fn reserve_with(
        &mut self,
        len: usize,
        headers: &Message<'_>,
        timeout: Option<Duration>,
    ) -> Result<Reservation<'_>> {
        self.lend_with(len, headers, Patience::Until(timeout))
    }

    /// Like [`Producer::reserve_with`], if there is room now.
    #[inline]
    pub fn try_reserve_with(&mut self, len: usize, headers: &Message<'_>) -> Result<Reservation<'_>> {
        self.lend_with(len, headers, Patience::None)
    }

    #[inline]
    fn lend_with(&mut self, len: usize, headers: &Message<'_>, patience: Patience) -> Result<Reservation<'_>> {
        let at = self.claim(len, headers, patience)?;
        Ok(Reservation { pusher: &mut self.pusher, short: None, at, len })
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn lend_plain(&mut self, len: usize, patience: Patience) -> Result<Reservation<'_>> {
        let (short, at) = match self.pusher.try_reserve_short(len) {
            Some(slot) => (Some(slot), None),
            None => (None, self.claim_plain(len, patience)?),
        };
        Ok(Reservation { pusher: &mut self.pusher, short, at, len })
    }

    #[inline(never)]
    fn claim_plain(&mut self, len: usize, patience: Patience) -> Result<Option<usize>> {
        self.claim(len, &Message::default(), patience)
    }

    /// Claims any room, and gives the word where its body starts if that is in one piece.
    #[inline(always)]
    fn claim(&mut self, len: usize, headers: &Message<'_>, patience: Patience) -> Result<Option<usize>> {
        let is_bare = headers.extras.is_none() && headers.body.is_empty() && self.pusher.is_plain(headers);
        if !(is_bare && self.pusher.try_reserve_bare(len, headers.priority, patience != Patience::None)) {
            self.claim_in_full(len, headers, patience)?;
        }
        let Pusher { reserved, staging, .. } = &mut self.pusher;
        if let Spot::Whole(at) = reserved.room.extent.spot {
            return Ok(Some(at));
        }
        if staging.len() < len {
            staging.resize(len, 0);
        }
        Ok(None)
    }

    #[inline(never)]
    fn claim_in_full(&mut self, len: usize, headers: &Message<'_>, patience: Patience) -> Result<()> {
        headers.refuse_import("a reservation")?;
        if !headers.body.is_empty() || headers.extras.as_ref().is_some_and(|extras| extras.compress) {
            return Err(Error::Invalid("the headers of a reservation cannot have a body, or compression".into()));
        }
        let pusher = &mut self.pusher;
        check_size(&pusher.shared, len, self.encoder.max_body())?;
        let (draft, content) = self.encoder.encode(&pusher.shared, headers)?;
        let shape = Shape { body: len as u32, extension: content.extension.len() as u32, compressed: false };
        let room = match pusher.try_room(shape, &draft, patience)? {
            Ok(room) => room,
            Err(fault) => pusher.overcome(fault, shape, &draft, patience, Batch::default())?,
        };
        if !content.extension.is_empty() {
            pusher.shared.arena.contents().write_at(room.extent, len, content.extension);
        }
        pusher.reserved = Reserved { room, draft, is_bare: false };
        Ok(())
    }
}

impl Reservation<'_> {
    /// Keeps only the first `len` bytes, if it has more. So room can be reserved before the length of the body is known.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Makes the bytes a message, and returns its id. With a [de-duplication key](Message::dedup) that is known, it adds
    /// nothing, and returns the first message's.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn commit(self) -> Result<Id> {
        let mut this = ManuallyDrop::new(self);
        let (short, len) = (this.short, this.len);
        match short {
            Some(slot) => this.pusher.publish_short(slot, len),
            None => commit(this.pusher, len),
        }
    }
}

#[inline(never)]
fn commit(pusher: &mut Pusher, len: usize) -> Result<Id> {
    let (arena, room) = (pusher.shared.arena()?, &mut pusher.reserved.room);
    if !matches!(room.extent.spot, Spot::Whole(_)) {
        arena.contents().write_at(room.extent, 0, &pusher.staging[..len]);
    }
    if len != room.extent.shape.body as usize {
        *room = arena.pushes().shorten(*room, len as u32);
    }
    trim(pusher);
    if pusher.reserved.is_bare { Ok(pusher.publish_bare()) } else { commit_in_full(pusher) }
}

#[inline(never)]
fn commit_in_full(pusher: &mut Pusher) -> Result<Id> {
    let (Reserved { room, draft, .. }, mut batch) = (pusher.reserved, Batch::default());
    let id = pusher.publish(&room, &draft, false, &mut batch);
    pusher.complete(batch).map(|()| id)
}

fn trim(pusher: &mut Pusher) {
    if pusher.staging.capacity() > STAGING {
        pusher.staging = Vec::with_capacity(STAGING);
    }
}

impl Deref for Reservation<'_> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        let arena = &self.pusher.shared.arena;
        // SAFETY: the slot is `Writing` for this producer until `self` is consumed, and writing needs `&mut self`. A short body fits its front.
        unsafe {
            match (self.short, self.at) {
                (Some(slot), _) => arena.mem.borrow_short(arena.geo.front_of(slot), self.len as u32),
                (None, Some(at)) => arena.mem.borrow(at, self.len),
                (None, None) => &self.pusher.staging[..self.len],
            }
        }
    }
}

impl DerefMut for Reservation<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        let Pusher { shared, staging, .. } = &mut *self.pusher;
        // SAFETY: the same holds, and nobody else writes or borrows a slot in that state.
        unsafe {
            match (self.short, self.at) {
                (Some(slot), _) => shared.arena.mem.borrow_short_mut(shared.arena.geo.front_of(slot), self.len),
                (None, Some(at)) => shared.arena.mem.borrow_mut(at, 0, self.len),
                (None, None) => &mut staging[..self.len],
            }
        }
    }
}

impl Drop for Reservation<'_> {
    /// It does not unwind, for the same reason as a delivery's.
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        #[allow(improper_ctypes_definitions, reason = "only Rust calls it")]
        extern "C" fn abort(pusher: &mut Pusher, short: Option<u32>) {
            trim(pusher);
            let Ok(arena) = pusher.shared.arena() else { return };
            arena.waits().keep_place(pusher.actor.number(), &mut pusher.wait);
            match short {
                Some(slot) => arena.pushes().abort_short(&mut pusher.actor, arena.geo.slot(slot)),
                None => arena.pushes().abort(&mut pusher.actor, &pusher.reserved.room),
            }
        }
        abort(self.pusher, self.short.map(Slot::number));
    }
}
