//! Publishing.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::handle::Topic;
use super::options::check_offset;
use crate::api::shared::{Peer, Shared};
use crate::api::wait::{Idle, Stopper, Waiter};
use crate::engine::ops::topic::Halt;
use crate::engine::ops::topic::publish::Appender;
use crate::engine::parts::conditions::Condition;
use crate::error::{Error, Result};
use crate::format::directory::Role;
use crate::os::alert::Calm;
use crate::os::clock;

/// Spins between two looks for room, which keeps it off the subscribers' cache lines.
const GAP: u32 = 64;

/// Publishes to one topic. It is `Send`; give each thread its own.
///
/// On a disk, a call returns once its records are synced. In memory, a lone publisher takes no lock, allocates nothing, and makes no
/// system call while no reader sleeps.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let topic = quoit::Store::open_or_create(dir.path().join("q"))?.create_topic("ticks")?;
/// let mut publisher = topic.publisher()?;
/// assert_eq!(publisher.publish("one")?, 0);
///
/// let mut room = publisher.reserve(100)?;
/// room[..3].copy_from_slice(b"two");
/// room.truncate(3);
/// assert_eq!(room.commit()?, 1);
///
/// let mut offsets = Vec::new();
/// publisher.publish_batch(["three", "four"], &mut offsets)?;
/// assert_eq!(offsets, [2, 3]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Publisher {
    shared: Arc<Shared>,
    appender: Appender,
    /// Lasts while the store is calm and in memory, and the publisher has not been stopped.
    calm: Calm,
    timeout: Option<Duration>,
    waiter: Waiter,
    topic: Topic,
    /// The padding keeps another thread's handle off this one's cache lines.
    _peer: CachePadded<Peer>,
}

impl Topic {
    /// A publisher for this topic. It takes one of the store's peers.
    pub fn publisher(&self) -> Result<Publisher> {
        let shared = self.shared();
        let (peer, actor) = Peer::join(shared, Role::Publisher, "publisher")?;
        let appender = shared.arena.publishes().appender(&self.layout, actor.number() / 2);
        Ok(Publisher {
            shared: shared.clone(),
            appender: appender.map_err(|halt| self.error(halt))?,
            calm: Calm::default(),
            timeout: None,
            waiter: Waiter::new(shared, Condition::topic_room(&self.layout.area), GAP),
            topic: self.clone(),
            _peer: peer.into(),
        })
    }
}

impl Publisher {
    /// Sets what it does while it waits for room.
    #[must_use]
    pub fn idle(mut self, idle: Idle) -> Self {
        self.waiter.idle = idle;
        self
    }

    /// Sets how long it waits for room for a record before it gives [`Error::TimedOut`]. With zero it gives [`Error::Full`] at once.
    /// By default it waits for ever.
    pub fn set_timeout(&mut self, timeout: impl Into<Option<Duration>>) {
        self.timeout = timeout.into();
    }

    /// Stops its blocking calls from another thread.
    pub fn stopper(&self) -> Stopper {
        self.waiter.stopper.clone()
    }

    /// The topic that it publishes to.
    pub fn topic(&self) -> &Topic {
        &self.topic
    }

    /// Publishes a record, waiting for room, and returns its offset.
    #[inline(always)]
    pub fn publish(&mut self, body: impl AsRef<[u8]>) -> Result<u64> {
        self.publish_within(body.as_ref(), true)
    }

    /// Publishes a record if there is room now, and otherwise gives [`Error::Full`].
    #[inline(always)]
    pub fn try_publish(&mut self, body: impl AsRef<[u8]>) -> Result<u64> {
        self.publish_within(body.as_ref(), false)
    }

    /// Publishes records in order, and appends the offset of each to `offsets`. Those of other publishers may come between them.
    ///
    /// They share one sync. It is not atomic: after an error, `offsets` says how many were published.
    pub fn publish_batch(
        &mut self,
        bodies: impl IntoIterator<Item: AsRef<[u8]>>,
        offsets: &mut Vec<u64>,
    ) -> Result<()> {
        let start = offsets.len();
        let published = bodies.into_iter().try_for_each(|body| {
            let time = clock::wall_coarse();
            let offset = match self.try_quickly(body.as_ref(), time) {
                Some(offset) => offset,
                None => self.add(body.as_ref(), (None, Some(time)), self.timeout)?,
            };
            offsets.push(offset);
            Ok(())
        });
        if offsets.len() == start { published } else { self.sync().and(published) }
    }

    /// Waits for room for a body of `len` bytes, and lends it.
    #[inline]
    pub fn reserve(&mut self, len: usize) -> Result<Reservation<'_>> {
        let is_claimed = self.calm.lasts()
            && len <= self.topic.max_record()
            && self.shared.arena.publishes().try_claim(&mut self.appender, len);
        if !is_claimed {
            self.claim(len, None, self.timeout)?;
        }
        // Holding room for long would have other publishers pass it.
        let staging = (!is_claimed && !self.appender.seems_alone()).then(|| {
            self.shared.arena.publishes().abandon(&mut self.appender);
            vec![0; len]
        });
        Ok(Reservation { has_room: staging.is_none(), publisher: self, len, staging })
    }

    /// Adds a record of another topic, with its offset and its time in Unix milliseconds, as `quoit load` does.
    /// It is not synced until [`Store::sync`](crate::Store::sync).
    ///
    /// An offset that the topic is past is an error. Readers are told that they have missed any which are left out.
    pub fn import(&mut self, offset: u64, timestamp: u64, body: impl AsRef<[u8]>) -> Result<()> {
        check_offset(offset)?;
        self.add(body.as_ref(), (Some(offset), Some(timestamp)), self.timeout).map(drop)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn publish_within(&mut self, body: &[u8], waits: bool) -> Result<u64> {
        let time = clock::wall_coarse();
        if self.calm.lasts()
            && let Some(offset) = self.shared.arena.publishes().try_append(&mut self.appender, body, time)
        {
            return Ok(offset);
        }
        self.publish_in_full(body, time, waits)
    }

    /// Publishes a record, if it is the steady writer and has room at hand. Otherwise nothing is published.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn try_quickly(&mut self, body: &[u8], time: u64) -> Option<u64> {
        let (arena, appender) = (&self.shared.arena, &mut self.appender);
        if !(self.calm.lasts() && arena.publishes().try_claim(appender, body.len())) {
            return None;
        }
        arena.publishes().fill(appender, body, time).ok().flatten()
    }

    #[inline(never)]
    fn publish_in_full(&mut self, body: &[u8], time: u64, waits: bool) -> Result<u64> {
        if let Some(offset) = self.try_quickly(body, time) {
            return Ok(offset);
        }
        let offset = self.add(body, (None, None), if waits { self.timeout } else { Some(Duration::ZERO) })?;
        self.sync().map(|()| offset)
    }

    /// Publishes a record without a sync. It may bring its offset and its time.
    #[inline(never)]
    pub(super) fn add(
        &mut self,
        body: &[u8],
        (offset, time): (Option<u64>, Option<u64>),
        timeout: Option<Duration>,
    ) -> Result<u64> {
        loop {
            self.claim(body.len(), offset, timeout)?;
            let (publishes, next) = (self.shared.arena.publishes(), self.appender.mark().offset);
            if let Some(offset) = offset.filter(|&offset| offset != next) {
                publishes.abandon(&mut self.appender);
                let topic = self.topic.name();
                return Err(Error::Invalid(format!(
                    "topic {topic:?} is past offset {offset}: its next record will be {next}"
                )));
            }
            let filled = publishes.fill(&mut self.appender, body, time.unwrap_or_else(clock::wall_coarse));
            if let Some(offset) = filled.map_err(|halt| self.topic.error(halt))? {
                return Ok(offset);
            }
        }
    }

    /// Claims room for a body, waiting at most `timeout`.
    fn claim(&mut self, len: usize, offset: Option<u64>, timeout: Option<Duration>) -> Result<()> {
        let Self { shared, appender, waiter, topic, .. } = self;
        let (arena, waits) = (shared.arena()?, timeout != Some(Duration::ZERO));
        Error::limit("the record", len, topic.max_record())?;
        if waits {
            waiter.check()?;
        }
        shared.lately_there()?;
        self.calm.renew(|| shared.is_calm() && !arena.on_disk && !waiter.stopper.is_stopped());
        let mut claim = || match arena.publishes().claim(appender, len, offset) {
            Err(Halt::Full) if waits => Ok(None),
            claimed => claimed.map(Some).map_err(|halt| topic.error(halt)),
        };
        claim()?.map_or_else(|| waiter.until(shared, timeout, claim), Ok)
    }

    pub(super) fn sync(&self) -> Result<()> {
        if !self.shared.arena.on_disk {
            return Ok(());
        }
        self.shared.arena()?.publishes().sync(&self.appender).map_err(|halt| self.topic.error(halt))?;
        self.shared.still_there()
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        if let Ok(arena) = self.shared.arena() {
            arena.publishes().resign(&mut self.appender);
        }
    }
}

/// Room for one record, to be filled in place. It dereferences to the bytes, which start as whatever an earlier record left there.
/// Dropping it without a [`commit`](Self::commit) gives the room back.
///
/// It holds nobody up, and a record gets its place in the order when it is committed. So if other publishers are at work, the commit copies
/// the bytes, and may have to wait for room again.
#[derive(Debug)]
#[must_use = "dropping a reservation aborts it; commit it"]
pub struct Reservation<'a> {
    publisher: &'a mut Publisher,
    len: usize,
    /// The bytes, unless they are in the ring.
    staging: Option<Vec<u8>>,
    has_room: bool,
}

impl Reservation<'_> {
    /// Keeps only the first `len` bytes, if it has more.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Makes the bytes a record, and returns its offset.
    #[inline]
    pub fn commit(mut self) -> Result<u64> {
        self.conclude()?.or_else(|body| self.publisher.publish_in_full(&body, clock::wall_coarse(), true))
    }

    /// For bindings that wait in their own way: where a commit would have to publish a copy, this returns the copy.
    #[doc(hidden)]
    pub fn commit_in_place(mut self) -> Result<Result<u64, Vec<u8>>> {
        self.conclude()
    }

    #[inline(always)]
    fn conclude(&mut self) -> Result<Result<u64, Vec<u8>>> {
        if self.has_room {
            let Publisher { shared, appender, topic, .. } = &mut *self.publisher;
            let committed = shared.arena()?.publishes().commit(appender, self.len, clock::wall_coarse());
            if let Some(offset) = committed.map_err(|halt| topic.error(halt)).transpose() {
                self.has_room = false;
                return offset.and_then(|offset| self.publisher.sync().map(|()| Ok(offset)));
            }
            self.staging = Some(self.to_vec());
            self.give_up_room();
        }
        let mut body = self.staging.take().unwrap_or_default();
        body.truncate(self.len);
        Ok(Err(body))
    }

    fn give_up_room(&mut self) {
        if std::mem::take(&mut self.has_room)
            && let Ok(arena) = self.publisher.shared.arena()
        {
            arena.publishes().abandon(&mut self.publisher.appender);
        }
    }
}

impl Deref for Reservation<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.staging {
            Some(staging) => &staging[..self.len],
            // SAFETY: the publisher's footprint keeps every other writer out of the room, and writing needs `&mut self`.
            None => unsafe { self.publisher.shared.arena.mem.borrow(self.publisher.appender.mark().body(), self.len) },
        }
    }
}

impl DerefMut for Reservation<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        let Publisher { shared, appender, .. } = &*self.publisher;
        match &mut self.staging {
            Some(staging) => &mut staging[..self.len],
            // SAFETY: the footprint keeps other writers out. No reader borrows the room, whose earlier records have been given up.
            None => unsafe { shared.arena.mem.borrow_mut(appender.mark().body(), 0, self.len) },
        }
    }
}

impl Drop for Reservation<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.has_room {
            self.give_up_room();
        }
    }
}
