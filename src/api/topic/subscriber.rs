//! Reading.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use super::handle::Topic;
use super::record::{Bodies, Found, Record, Records};
use crate::api::options::check_name;
use crate::api::shared::{Peer, Shared};
use crate::api::wait::{Idle, Stopper, Waiter, pause};
use crate::engine::Host;
use crate::engine::ops::topic::admin::Refused;
use crate::engine::ops::topic::read::{Access, Goal, Reading};
use crate::engine::parts::conditions::Condition;
use crate::error::{Error, Result};
use crate::format::directory::Role;
use crate::format::topic::RecordHeader;
use crate::os::alert::Calm;
use crate::os::mapped::Mapped;

/// The most spins for which a subscriber lets a busy publisher get ahead.
const LONGEST_PAUSE: u64 = 1024;
/// Quick looks before a wait begins in earnest.
const POLLS: u32 = 64;
/// A batch ends once it has copied so many bytes, and no more than this is kept between calls.
const MOST_COPIED: usize = 1 << 20;
/// The shortest and the longest time between two looks in a read-only store, where nobody can be asked for a signal.
const NAPS: (Duration, Duration) = (Duration::from_micros(200), Duration::from_millis(25));
/// The longest that a named subscriber waits for its last holder to be gone.
const HANDOVER: Duration = Duration::from_millis(250);

/// Where a subscriber [goes on](Subscriber::seek) from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// The oldest record that is kept.
    Oldest,
    /// The next record to be published.
    End,
    /// The record with this offset, which must be kept or be the next.
    Offset(u64),
    /// The first record that may have been published at this Unix millisecond or later. It can be up to 10 ms older.
    Time(u64),
}

/// Reads one topic. It is `Send`; give each thread its own.
///
/// A named subscriber *commits* the records that it has dealt with. Publishers wait for that, and after a kill it resumes at the first
/// record that it had not committed. Asking for a record commits those before it, unless commits are [manual](Subscriber::manual_commit).
/// Dropping the subscriber commits nothing, so call [`commit`](Subscriber::commit) after the last record.
///
/// Where publishers wait for it, records are read in place. Otherwise each is copied and checked, and
/// [`Record::missed`] says how many were overwritten first.
///
/// ```
/// use quoit::topic::Start;
/// # let dir = tempfile::tempdir()?;
/// # let topic = quoit::Store::open_or_create(dir.path().join("q"))?.create_topic("ticks")?;
/// topic.publisher()?.publish_batch(["a", "b", "c"], &mut Vec::new())?;
///
/// let mut subscriber = topic.subscriber("risk")?;
/// assert_eq!(subscriber.read()?.body(), b"a");
/// assert_eq!(subscriber.read()?.body(), b"b");
/// drop(subscriber);
///
/// let mut subscriber = topic.subscriber("risk")?;
/// assert_eq!(subscriber.read()?.body(), b"b");
/// subscriber.seek(Start::Oldest)?;
/// assert_eq!(subscriber.read_batch(100)?.len(), 3);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Subscriber {
    cursor: Cursor,
    batch: Vec<Found>,
    timeout: Option<Duration>,
    /// The padding keeps another thread's handle off this one's cache lines.
    waiter: CachePadded<Waiter>,
    _peer: Option<Peer>,
}

/// How far a subscriber has come.
#[derive(Debug)]
struct Cursor {
    shared: Arc<Shared>,
    topic: Topic,
    reading: Reading,
    /// The entry of a named one.
    entry: Option<usize>,
    /// The same, unless its commits are manual.
    commits_to: Option<usize>,
    /// Whether publishers wait for it.
    borrows: bool,
    copies: Vec<u8>,
    /// Lasts while the store is calm, and the subscriber has not been stopped.
    calm: Calm,
    stopper: Stopper,
    /// The offset at which it last found nothing.
    caught_up: u64,
}

impl Topic {
    /// The subscriber called `name`, where it last committed. If it is new, it is made, and begins at the oldest record that is kept.
    ///
    /// It exists until it is [deleted](Topic::delete_subscriber), and publishers wait for it even while it is not open. It can be open only
    /// once, and then takes one of the store's peers.
    pub fn subscriber(&self, name: &str) -> Result<Subscriber> {
        check_name("a subscriber's name", name)?;
        let (shared, layout) = (self.shared(), &self.layout);
        let (peer, actor) = Peer::join(shared, Role::Subscriber, name)?;
        let (admin, number) = (shared.arena.topic_admin(), actor.number() / 2);
        let open = || shared.patiently(|| Ok(admin.subscribe(layout, number, name)));
        let (mut opened, since) = (open()?, Instant::now());
        // Its holder may be dying, or a janitor may be recovering that at this moment.
        while matches!(opened, Err(Refused::InUse(_))) && since.elapsed() < HANDOVER {
            std::thread::sleep(since.elapsed() / 4);
            shared.arena.membership().recover_dead();
            opened = open()?;
        }
        let entry = opened.map_err(|refused| self.refusal(refused, name))?;
        let reading = admin.resume(layout, entry).map_err(|halt| self.error(halt))?;
        Ok(Subscriber::new(self, reading, Some((peer, entry))))
    }

    /// A subscriber with no name, at the oldest record that is kept. Publishers never wait for it, and nothing of it is stored.
    /// It takes no peer, and works on a [read-only](crate::StoreOptions::read_only) store too.
    pub fn reader(&self) -> Result<Subscriber> {
        Ok(Subscriber::new(self, self.locate(Goal::Offset(0))?, None))
    }

    fn locate(&self, goal: Goal) -> Result<Reading> {
        self.shared().arena()?.reads().seek(&self.layout, goal).map_err(|halt| self.error(halt))
    }
}

impl Subscriber {
    fn new(topic: &Topic, reading: Reading, named: Option<(Peer, usize)>) -> Self {
        let (shared, (peer, entry)) = (topic.shared(), named.unzip());
        let waiter = Waiter::new(shared, Condition::records(&topic.layout.area), 1);
        let cursor = Cursor {
            shared: shared.clone(),
            topic: topic.clone(),
            reading,
            entry,
            commits_to: entry,
            borrows: entry.is_some() && !topic.layout.sizes.drops_oldest,
            copies: Vec::new(),
            calm: Calm::default(),
            stopper: waiter.stopper.clone(),
            caught_up: reading.mark.offset,
        };
        Self { cursor, batch: Vec::new(), timeout: None, waiter: waiter.into(), _peer: peer }
    }

    /// Sets what it does while it waits for a record.
    #[must_use]
    pub fn idle(mut self, idle: Idle) -> Self {
        self.waiter.idle = idle;
        self
    }

    /// Makes it commit only when it is told to. That is for a program which reads on before it has dealt with a record.
    #[must_use]
    pub fn manual_commit(mut self) -> Self {
        self.cursor.commits_to = None;
        self
    }

    /// Sets how long it waits for a record before it gives [`Error::TimedOut`]. By default it waits for ever.
    pub fn set_timeout(&mut self, timeout: impl Into<Option<Duration>>) {
        self.timeout = timeout.into();
    }

    /// Stops its blocking calls from another thread.
    pub fn stopper(&self) -> Stopper {
        self.waiter.stopper.clone()
    }

    /// The topic that it reads.
    pub fn topic(&self) -> &Topic {
        &self.cursor.topic
    }

    /// The offset after the last record that it has read.
    pub fn offset(&self) -> u64 {
        self.cursor.offset()
    }

    /// The next record, waiting for one.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn read(&mut self) -> Result<Record<'_>> {
        let found = match self.cursor.try_first() {
            Some(found) => found,
            None => self.wait()?,
        };
        Ok(self.cursor.bodies().record(found))
    }

    /// The next record, if there is one.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_read(&mut self) -> Result<Option<Record<'_>>> {
        Ok(self.try_find()?.map(|found| self.cursor.bodies().record(found)))
    }

    /// Waits for a record, and gives it with those that follow it now, up to `limit` in all.
    pub fn read_batch(&mut self, limit: usize) -> Result<Records<'_>> {
        self.batch.clear();
        if limit != 0 {
            let first = self.cursor.try_first().map_or_else(|| self.wait(), Ok)?;
            self.batch.push(first);
        }
        Ok(self.fill_batch(limit))
    }

    /// The records that there are now, up to `limit`. That may be none.
    pub fn try_read_batch(&mut self, limit: usize) -> Result<Records<'_>> {
        self.batch.clear();
        let first = if limit == 0 { None } else { self.try_find()? };
        self.batch.extend(first);
        Ok(self.fill_batch(if first.is_some() { limit } else { 0 }))
    }

    #[inline(always)]
    fn fill_batch(&mut self, limit: usize) -> Records<'_> {
        while self.batch.len() < limit && self.cursor.copies.len() < MOST_COPIED {
            // An error comes again at the next call.
            let Some(found) = self.cursor.try_next().or_else(|| self.cursor.next().ok().flatten()) else { break };
            self.batch.push(found);
        }
        Records { found: self.batch.iter(), bodies: self.cursor.bodies() }
    }

    /// Commits all that it has read. This is not synced, so after a power cut some of that may come again.
    /// For a subscriber with no name it does nothing.
    pub fn commit(&mut self) -> Result<()> {
        self.commit_to(self.offset())
    }

    /// Commits the records before `offset`, which is no further than it has read. One that is committed already stays so.
    pub fn commit_to(&mut self, offset: u64) -> Result<()> {
        let Cursor { shared, topic, entry, .. } = &self.cursor;
        let arena = shared.arena()?;
        if offset > self.offset() {
            return Err(Error::Invalid(format!(
                "cannot commit up to offset {offset}, having read up to {}",
                self.offset()
            )));
        }
        arena.advances().newest(&topic.layout).map_err(|halt| topic.error(halt))?;
        if let Some(entry) = entry.filter(|&entry| arena.names().committed(entry) < offset) {
            arena.names().commit(entry, offset);
            arena.conditions().signal(Condition::topic_room(&topic.layout.area));
        }
        Ok(())
    }

    /// Goes back or forward to `start`, and returns that offset. A named subscriber has then committed just the records before it.
    /// An offset that is not kept gives [`Error::NoSuchOffset`], and changes nothing. On a disk, going back is synced.
    pub fn seek(&mut self, start: Start) -> Result<u64> {
        let Cursor { shared, topic, entry, reading, .. } = &mut self.cursor;
        let (arena, admin) = (shared.arena()?, shared.arena.topic_admin());
        let goal = match start {
            Start::Oldest => Goal::Offset(0),
            Start::End => Goal::Offset(u64::MAX),
            Start::Offset(offset) => Goal::Offset(offset),
            Start::Time(time) => Goal::Time(time.saturating_sub(Mapped::COARSE_LAG)),
        };
        loop {
            let mut found = topic.locate(goal)?;
            if let Start::Offset(offset) = start
                && offset != found.mark.offset
            {
                let kept =
                    topic.locate(Goal::Offset(0))?.mark.offset..topic.locate(Goal::Offset(u64::MAX))?.mark.offset;
                if offset < kept.start || offset > found.mark.offset {
                    return Err(Error::NoSuchOffset { topic: topic.name().into(), offset, kept });
                }
                found.missed = found.mark.offset - offset;
            }
            let going_back = entry.filter(|&entry| found.mark.offset < arena.names().committed(entry));
            if entry.is_none_or(|entry| admin.settle(&topic.layout, entry, &found)) {
                *reading = found;
                going_back.map_or(Ok(()), |entry| admin.sync_subscriber(entry)).map_err(|halt| topic.error(halt))?;
                return Ok(self.offset());
            }
        }
    }

    #[inline(always)]
    pub(super) fn try_find(&mut self) -> Result<Option<Found>> {
        self.cursor.try_first().map_or_else(|| self.cursor.first(), |found| Ok(Some(found)))
    }

    /// The record that has just been found.
    #[cfg(feature = "async")]
    pub(super) fn lend(&self, found: Found) -> Record<'_> {
        self.cursor.bodies().record(found)
    }

    #[inline(never)]
    fn wait(&mut self) -> Result<Found> {
        let Self { cursor, waiter, timeout, .. } = self;
        if *timeout != Some(Duration::ZERO)
            && let Some(found) = cursor.linger()
        {
            return Ok(found);
        }
        waiter.check()?;
        if let Some(found) = cursor.first()? {
            return Ok(found);
        }
        let (shared, since) = (cursor.shared.clone(), cursor.topic.store().is_read_only().then(Instant::now));
        let Some(since) = since else { return waiter.until(&shared, *timeout, || cursor.first()) };
        waiter.in_steps(&shared, *timeout, |limit| {
            limit
                .into_iter()
                .for_each(|limit| std::thread::sleep((since.elapsed() / 8).clamp(NAPS.0, NAPS.1).min(limit)));
            waiter.check().and_then(|()| cursor.first()).transpose()
        })
    }
}

impl Cursor {
    /// Records that it has missed count as read only once it has said so.
    #[inline(always)]
    fn offset(&self) -> u64 {
        self.reading.mark.offset.wrapping_sub(self.reading.missed)
    }

    #[inline(always)]
    fn bodies(&self) -> Bodies<'_> {
        if !self.borrows {
            return Bodies::copied(&self.copies);
        }
        // SAFETY: publishers overwrite nothing that it has not committed, and a commit needs `&mut self`. Nobody else can open or delete
        // the subscriber, or reuse the topic's area, while its peer lives.
        unsafe { Bodies::in_place(&self.shared.arena.mem) }
    }

    #[inline(always)]
    fn pass(&mut self, header: RecordHeader) -> Found {
        let (mark, RecordHeader { len, time, .. }) = (self.reading.mark, header);
        let at = if self.borrows { mark.body() } else { self.copies.len() - len };
        self.reading.pass(header);
        Found { at, len, offset: mark.offset, time, missed: std::mem::take(&mut self.reading.missed) }
    }

    /// Finds the first record of a call, if that is quickly done. What has been lent before is no longer in use.
    #[inline(always)]
    fn try_first(&mut self) -> Option<Found> {
        if !self.calm.lasts() {
            return None;
        }
        if let Some(entry) = self.commits_to {
            self.shared.arena.names().commit(entry, self.offset());
        }
        self.copies.clear();
        self.try_next()
    }

    #[inline(always)]
    fn try_next(&mut self) -> Option<Found> {
        let (reads, layout) = (self.shared.arena.reads(), &self.topic.layout);
        let header = if self.borrows {
            reads.try_borrow(layout, &self.reading)
        } else {
            reads.try_copy(layout, &self.reading, &mut self.copies)
        }?;
        Some(self.pass(header))
    }

    /// Finds the first record of a call, if there is one.
    #[inline(never)]
    fn first(&mut self) -> Result<Option<Found>> {
        let arena = self.shared.arena()?;
        if !self.calm.lasts() {
            self.calm.renew(|| self.shared.is_calm() && !self.stopper.is_stopped());
        } else if self.commits_to.is_none_or(|entry| arena.names().committed(entry) == self.offset())
            && arena.reads().is_caught_up(&self.topic.layout, &self.reading)
        {
            return Ok(None);
        }
        if let Some(entry) = self.commits_to.filter(|&entry| arena.names().committed(entry) != self.offset()) {
            arena.names().commit(entry, self.offset());
        }
        self.copies.clear();
        self.copies.shrink_to(MOST_COPIED);
        if self.commits_to.is_some() {
            // It has come to the end of a segment, which is what a publisher waits for.
            arena.conditions().signal(Condition::topic_room(&self.topic.layout.area));
        }
        let found = self.next()?;
        if found.is_none() { self.shared.lately_there().map(|()| None) } else { Ok(found) }
    }

    fn next(&mut self) -> Result<Option<Found>> {
        let (arena, layout, segment) = (&self.shared.arena, &self.topic.layout, self.reading.segment);
        let access = if self.borrows { Access::Borrow } else { Access::Copy(&mut self.copies) };
        let header = arena.reads().next(layout, &mut self.reading, access).map_err(|halt| self.topic.error(halt))?;
        if arena.on_disk && self.reading.segment != segment {
            let (at, left) = (self.reading.mark.at, layout.words_after(&self.reading.mark));
            arena.mem.mapping.read_ahead(at..at + left.min(layout.sizes.segment) as usize);
        }
        let is_owed = |entry| arena.names().committed(entry) < self.reading.mark.offset;
        if self.reading.segment != segment && self.commits_to.is_some_and(is_owed) {
            // The commit that frees the last segment is yet to come, and only the slow way wakes publishers.
            self.calm = Calm::default();
        }
        Ok(header.map(|header| self.pass(header)))
    }

    /// Polls for a moment. After an unbroken run of records it first keeps off the publisher's cache lines for a while, so that the
    /// next run is longer.
    fn linger(&mut self) -> Option<Found> {
        let is_caught_up = |this: &Self| this.shared.arena.reads().is_caught_up(&this.topic.layout, &this.reading);
        if !self.calm.lasts() || !self.shared.arena.reads().is_in_newest(&self.topic.layout, &self.reading) {
            return None;
        }
        let run =
            self.reading.mark.offset.wrapping_sub(std::mem::replace(&mut self.caught_up, self.reading.mark.offset));
        pause(if run > 2 { run.saturating_mul(4).min(LONGEST_PAUSE) as u32 } else { 0 });
        for _ in 0..POLLS {
            if !is_caught_up(self) {
                return self.try_first();
            }
            pause(1);
        }
        None
    }
}
