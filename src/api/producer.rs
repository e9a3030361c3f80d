//! Pushing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use super::encode::{Encoder, note_bytes};
use super::id::Id;
use super::lifetime::ran_out;
use super::message::{Extras, Message};
use super::queue::Queue;
use super::shared::{Seat, Shared};
use super::ticket::Ticket;
use super::wait::{Idle, Stopper, Waiter, pause};
use crate::error::{Error, Result};
use crate::format::directory::Role;
use crate::format::record::{EXPIRES, Facts, Identity, Shape};
use crate::format::word::DEFAULT_LEVEL;
use crate::os::clock;
use crate::os::mapped::Mapped;
use crate::protocol::bell::Bell;
use crate::protocol::content::Content;
use crate::protocol::inflight::Actor;
use crate::protocol::push::{Batch, Declined, Draft, Room};
use crate::protocol::ring::Tail;
use crate::protocol::slots::Admission;
use crate::protocol::{Core, Fault};

/// Spins between a blocked producer's looks. Letting consumers get well ahead keeps it off their cache lines.
const GAP: u32 = 256;
/// Claims that a blocked producer just tries. After these it reads first, so that a long wait writes nothing.
const EAGER_CLAIMS: u32 = 4;

/// How long a call may wait for room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Patience {
    None,
    Until(Option<Duration>),
}

impl Patience {
    /// What is left of it, counting from the first time that this is asked.
    #[inline]
    fn left(self, since: &mut Option<Instant>) -> Self {
        let Self::Until(Some(timeout)) = self else { return self };
        Self::Until(Some(timeout.saturating_sub(since.get_or_insert_with(Instant::now).elapsed())))
    }
}

/// Spins that a busy consumer needs, at most, to free a slot.
const GLANCE: u32 = 8;

/// What [`push_inline`] returns in place of a slot.
const COLLIDED: u32 = u32::MAX;
const UNUSUAL: u32 = u32::MAX - 1;

/// Where the messages of one priority are listed.
#[derive(Clone, Copy, Debug)]
struct Lane {
    tail: Tail,
    priority: u8,
}

impl Lane {
    /// A message that asks for no priority shares the lane of the default.
    #[inline(always)]
    const fn index(priority: u8) -> usize {
        if priority == DEFAULT_LEVEL { 0 } else { priority as usize & 15 }
    }
}

/// Returns the birth and slot of a plain push, which fit in registers. One that is not `BATCHED` is born now.
///
/// A function of its own, so that its callers stay small.
#[inline(never)]
fn push_inline<const BATCHED: bool, const AT_HOME: bool>(
    core: &Core<Mapped>,
    actor: &mut Actor,
    lane: &mut Lane,
    body: &[u8],
    born: u64,
    encoder: &Encoder,
) -> (u64, u32) {
    if !BATCHED {
        core.prefetch_push(actor, &lane.tail);
    }
    let born = if BATCHED { born } else { clock::wall_coarse() };
    let facts = Facts { born, priority: lane.priority, ..Facts::default() };
    let content = Content { body, extension: if AT_HOME { &[] } else { encoder.host() }, compressed: false };
    match core.push_plain(actor, &mut lane.tail, &facts, &content) {
        Ok(Identity { birth, slot, .. }) => {
            if !BATCHED {
                core.announce(lane.tail.queue(), 1);
            }
            (birth, slot)
        }
        Err(Declined::Collided) => (0, COLLIDED),
        Err(Declined::Unusual) => (0, UNUSUAL),
    }
}

/// Drops a message that has no extras. Taking it apart lets the compiler see that.
#[inline(always)]
fn drop_plain(Message { body, extras, .. }: Message<'_>) {
    std::mem::forget(extras);
    drop(body);
}

/// A producer's protocol state.
#[derive(Debug)]
pub(crate) struct Pen {
    pub shared: Arc<Shared>,
    pub actor: Actor,
    /// By [`Lane::index`]. Each is made at its first use.
    lanes: [Option<Lane>; 16],
    pub queue: Queue,
    waiter: Waiter,
    /// Whether the last quick push found the slot at its cursor in use.
    collided: bool,
}

impl Pen {
    /// Drops back if a consumer is freeing the very slots that this producer wants next. Following
    /// that closely, each would pull cache lines from under the other.
    fn keep_distance(&mut self, patience: Patience) {
        if std::mem::take(&mut self.collided) && patience != Patience::None {
            pause(GLANCE);
            if self.shared.core.next_slot_is_free(&self.actor) {
                pause(GAP);
            }
        }
    }

    /// Claims room for a message. Before any wait, `batch` is completed, since its consumers may be the ones to make room.
    #[inline(always)]
    pub fn room(&mut self, shape: Shape, draft: &Draft, patience: Patience, batch: &mut Batch) -> Result<Room> {
        let core = self.shared.core()?;
        if patience != Patience::None {
            self.waiter.check()?;
        }
        self.shared.lately_there()?;
        let admission = Admission::push(draft.facts.priority);
        match core.reserve(&mut self.actor, shape, admission) {
            Ok(room) => Ok(room),
            Err(fault) => self.wait_for_room(fault, shape, draft, patience, std::mem::take(batch)),
        }
    }

    #[inline(never)]
    fn wait_for_room(
        &mut self,
        fault: Fault,
        shape: Shape,
        draft: &Draft,
        patience: Patience,
        batch: Batch,
    ) -> Result<Room> {
        self.complete(batch)?;
        let Self { shared, actor, waiter, .. } = self;
        let (Fault::Full, Patience::Until(timeout)) = (fault, patience) else {
            return Err(shared.error(fault, shape.total()));
        };
        let (admission, mut claims) = (Admission::push(draft.facts.priority), 0..EAGER_CLAIMS);
        // An imported dead letter may have expired long ago, and still waits.
        let expiry = (draft.facts.flags & EXPIRES != 0 && draft.expiry > clock::wall()).then_some(draft.expiry);
        waiter.until(shared, timeout, || {
            if expiry.is_some_and(|expiry| expiry <= clock::wall()) {
                return Err(Error::Expired { detail: ran_out() });
            }
            if claims.next().is_none() && shared.core.is_full_for(shape, admission) {
                return Ok(None);
            }
            match shared.core.reserve(actor, shape, admission) {
                Ok(room) => Ok(Some(room)),
                Err(Fault::Full) => Ok(None),
                Err(fault) => Err(shared.error(fault, shape.total())),
            }
        })
    }

    /// Seals and publishes a filled room, as part of `batch`.
    #[inline(always)]
    pub fn publish(&mut self, room: &Room, draft: &Draft, pinned: bool, batch: &mut Batch) -> Id {
        self.shared.core.seal(room, draft);
        self.publish_sealed(room, draft, pinned, batch)
    }

    #[inline(always)]
    fn publish_sealed(&mut self, room: &Room, draft: &Draft, pinned: bool, batch: &mut Batch) -> Id {
        let core = &self.shared.core;
        let (Queue { number, settings, .. }, priority) = (&self.queue, draft.facts.priority);
        let Lane { tail, .. } = self.lanes[Lane::index(priority)]
            .get_or_insert_with(|| Lane { tail: core.tail(*number, settings.level(priority)), priority });
        core.publish(&mut self.actor, tail, room, draft, pinned);
        batch.add(room, draft);
        Id::new(room.identity)
    }

    /// Like [`Pen::publish`], for a message that brings its id or its note, or is a dead letter.
    #[cold]
    fn import(&mut self, mut room: Room, draft: &Draft, extras: &Extras, batch: &mut Batch) -> Id {
        let core = &self.shared.core;
        if let Some(id) = extras.id {
            room.identity.epoch = id.identity().imported_epoch();
        }
        core.seal(&room, draft);
        if let Some(note) = &extras.note {
            core.annotate(&mut self.actor, &room, note_bytes(note), batch);
        }
        if let Some(reason) = extras.dead {
            core.publish_dead(&mut self.actor, self.queue.number, &room, reason.encode());
            batch.add(&room, draft);
        } else {
            self.publish_sealed(&room, draft, false, batch);
        }
        extras.id.unwrap_or(Id::new(room.identity))
    }

    #[inline(always)]
    pub fn complete(&self, batch: Batch) -> Result<()> {
        let (shared, persistent) = (&self.shared, batch.needs_sync());
        shared.core.complete(&self.actor, self.queue.number, batch).map_err(|fault| shared.error(fault, 0))?;
        if persistent { shared.still_there() } else { Ok(()) }
    }
}

/// Pushes to one queue. It is `Send`; give each thread its own.
///
/// Each call has three forms: one that waits for room, a `try_` form that gives [`Error::Full`], and a
/// `_timeout` form that gives [`Error::TimedOut`].
///
/// On a disk, a push returns once its message is synced, unless that is [transient](Message::transient).
///
/// ```
/// use quoit::Message;
/// # let dir = tempfile::tempdir()?;
/// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
///
/// let mut producer = queue.producer()?;
/// producer.push(b"plain")?;
/// producer.try_push(Message::new("urgent").priority(9))?;
///
/// let mut ids = Vec::new();
/// producer.push_batch(["a", "b", "c"], &mut ids)?;
/// assert_eq!(ids.len(), 3);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Producer {
    pub(crate) pen: Pen,
    pub(crate) encoder: Encoder,
    /// The padding keeps another thread's handle off this one's cache lines.
    _seat: CachePadded<Seat>,
}

impl Queue {
    /// A producer for this queue. It takes one of the store's peers.
    pub fn producer(&self) -> Result<Producer> {
        let shared = self.shared();
        let (seat, actor) = Seat::join(shared, Role::Producer, "producer")?;
        let waiter = Waiter::new(shared, Bell::ROOM, GAP);
        let pen =
            Pen { shared: shared.clone(), actor, lanes: [None; 16], queue: self.clone(), waiter, collided: false };
        Ok(Producer { pen, encoder: Encoder::new(shared, self.rules()), _seat: seat.into() })
    }
}

impl Producer {
    /// Sets what it does while it waits for room.
    #[must_use]
    pub fn idle(mut self, idle: Idle) -> Self {
        self.pen.waiter.idle = idle;
        self
    }

    /// Stops its blocking calls from another thread.
    pub fn stopper(&self) -> Stopper {
        self.pen.waiter.stopper.clone()
    }

    /// The queue that it pushes to.
    pub fn queue(&self) -> &Queue {
        &self.pen.queue
    }

    /// Pushes a message, waiting for room, and returns its id.
    #[inline]
    pub fn push<'m>(&mut self, message: impl Into<Message<'m>>) -> Result<Id> {
        self.push_one(message.into(), Patience::Until(None))
    }

    /// Pushes a message if there is room now. Unless it is persistent or someone sleeps, this takes no lock and makes no system call.
    #[inline]
    pub fn try_push<'m>(&mut self, message: impl Into<Message<'m>>) -> Result<Id> {
        self.push_one(message.into(), Patience::None)
    }

    /// Pushes a message, waiting at most `timeout` for room.
    #[inline]
    pub fn push_timeout<'m>(&mut self, message: impl Into<Message<'m>>, timeout: Duration) -> Result<Id> {
        self.push_one(message.into(), Patience::Until(Some(timeout)))
    }

    /// Pushes messages in order, waiting for room, and appends the id of each to `ids`.
    ///
    /// They share one wake-up and one sync, and may share the born time of the call's start, however long the iterator
    /// takes. It is not atomic: after an error, `ids` says how many were pushed.
    pub fn push_batch<'m>(
        &mut self,
        messages: impl IntoIterator<Item: Into<Message<'m>>>,
        ids: &mut Vec<Id>,
    ) -> Result<()> {
        self.push_many(messages, ids, Patience::Until(None))
    }

    /// Like [`Producer::push_batch`], but it stops at the first message for which there is no room.
    pub fn try_push_batch<'m>(
        &mut self,
        messages: impl IntoIterator<Item: Into<Message<'m>>>,
        ids: &mut Vec<Id>,
    ) -> Result<()> {
        self.push_many(messages, ids, Patience::None)
    }

    /// Like [`Producer::push_batch`], but it waits at most `timeout` in all.
    pub fn push_batch_timeout<'m>(
        &mut self,
        messages: impl IntoIterator<Item: Into<Message<'m>>>,
        ids: &mut Vec<Id>,
        timeout: Duration,
    ) -> Result<()> {
        self.push_many(messages, ids, Patience::Until(Some(timeout)))
    }

    /// Pushes a message, waiting for room, and returns a ticket for its result.
    pub fn submit<'m>(&mut self, message: impl Into<Message<'m>>) -> Result<Ticket> {
        self.submit_one(&message.into(), Patience::Until(None))
    }

    /// Like [`Producer::submit`], if there is room now.
    pub fn try_submit<'m>(&mut self, message: impl Into<Message<'m>>) -> Result<Ticket> {
        self.submit_one(&message.into(), Patience::None)
    }

    /// Like [`Producer::submit`], waiting at most `timeout` for room.
    pub fn submit_timeout<'m>(&mut self, message: impl Into<Message<'m>>, timeout: Duration) -> Result<Ticket> {
        self.submit_one(&message.into(), Patience::Until(Some(timeout)))
    }

    /// Stores a message in a room that is yet to be published.
    #[inline(always)]
    fn write(&mut self, message: &Message<'_>, patience: Patience, batch: &mut Batch) -> Result<(Room, Draft)> {
        let pen = &mut self.pen;
        let (draft, content) = self.encoder.encode(&pen.shared, message)?;
        let shape = content.shape().map_err(|fault| pen.shared.error(fault, content.body.len()))?;
        let room = pen.room(shape, &draft, patience, batch)?;
        pen.shared.core.fill(&room, &content);
        Ok((room, draft))
    }

    #[inline(never)]
    fn add_in_full(&mut self, message: Message<'_>, patience: Patience, batch: &mut Batch) -> Result<Id> {
        self.pen.keep_distance(patience);
        let import = message.as_import();
        if let Some(id) = import.and_then(|extras| extras.id) {
            self.pen.shared.core.aim_at(&mut self.pen.actor, id.identity());
        }
        let written = self.write(&message, patience, batch);
        self.encoder.trim();
        let (room, draft) = written?;
        Ok(match import {
            None => self.pen.publish(&room, &draft, false, batch),
            Some(extras) => self.pen.import(room, &draft, extras, batch),
        })
    }

    #[inline(always)]
    fn may_push(&self, patience: Patience) -> bool {
        patience == Patience::None || !self.pen.waiter.stopper.is_stopped()
    }

    /// The common case of a push: a small body with at most a priority, and room for it. Otherwise nothing changes.
    #[inline(always)]
    fn push_plain<const BATCHED: bool>(&mut self, message: &Message<'_>, born: u64) -> Option<Id> {
        let Pen { shared, actor, lanes, queue, collided, .. } = &mut self.pen;
        let refused = message.priority != 0 && queue.settings.fifo;
        let persistent = message.persistent.unwrap_or(shared.core.on_disk);
        if message.extras.is_some() || persistent || refused || shared.generation.is_inherited() || shared.seems_gone()
        {
            return None;
        }
        let lane = lanes[Lane::index(message.priority)].as_mut()?;
        let (birth, slot) = if self.encoder.host().is_empty() {
            push_inline::<BATCHED, true>(&shared.core, actor, lane, &message.body, born, &self.encoder)
        } else {
            push_inline::<BATCHED, false>(&shared.core, actor, lane, &message.body, born, &self.encoder)
        };
        if slot >= UNUSUAL {
            *collided = slot == COLLIDED;
            return None;
        }
        Some(Id::new(Identity { epoch: actor.epoch(), birth, slot }))
    }

    #[inline(always)]
    fn push_one(&mut self, message: Message<'_>, patience: Patience) -> Result<Id> {
        if self.may_push(patience)
            && let Some(id) = self.push_plain::<false>(&message, 0)
        {
            drop_plain(message);
            return Ok(id);
        }
        self.push_in_full(message, patience)
    }

    #[inline(never)]
    fn push_in_full(&mut self, message: Message<'_>, patience: Patience) -> Result<Id> {
        let mut batch = Batch::default();
        let id = self.add_in_full(message, patience, &mut batch)?;
        self.pen.complete(batch)?;
        Ok(id)
    }

    #[inline]
    fn push_many<'m>(
        &mut self,
        messages: impl IntoIterator<Item: Into<Message<'m>>>,
        ids: &mut Vec<Id>,
        patience: Patience,
    ) -> Result<()> {
        let (mut batch, mut first_wait) = (Batch::default(), None);
        let (mut born, called) = (clock::wall_coarse(), clock::wall());
        let mut pushed: Result<(), Error> = Ok(());
        for message in messages {
            let message = message.into();
            if self.may_push(patience)
                && let Some(id) = self.push_plain::<true>(&message, born)
            {
                drop_plain(message);
                batch.add_unsynced();
                ids.push(id);
                continue;
            }
            match self.add_in_full(message.start_clock_at(called), patience.left(&mut first_wait), &mut batch) {
                Ok(id) => ids.push(id),
                Err(error) => {
                    pushed = Err(error);
                    break;
                }
            }
            born = clock::wall_coarse();
        }
        self.pen.shared.core()?;
        self.pen.complete(batch).and(pushed)
    }

    fn submit_one(&mut self, message: &Message<'_>, patience: Patience) -> Result<Ticket> {
        message.refuse_import("a submission")?;
        let mut batch = Batch::default();
        let written = self.write(message, patience, &mut batch);
        self.encoder.trim();
        let (room, draft) = written?;
        let store = self.pen.queue.store().clone();
        store.housekeeper().for_tickets(|core, keeper| core.hold_ticket(keeper, room.identity.slot))?;
        let ticket = Ticket::new(&store, self.pen.publish(&room, &draft, true, &mut batch), room.identity.slot);
        self.pen.complete(batch).map(|()| ticket)
    }
}
