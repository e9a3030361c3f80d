//! Pushing.

use std::sync::Arc;
use std::time::Duration;

use super::encode::{Encoder, note_bytes};
use super::id::Id;
use super::message::Message;
use super::queue::Queue;
use super::shared::{Seat, Shared};
use super::ticket::Ticket;
use super::wait::{Idle, Stopper, Waiter};
use crate::error::{Error, Result};
use crate::format::directory::Role;
use crate::format::record::Shape;
use crate::protocol::Fault;
use crate::protocol::bell::Bell;
use crate::protocol::inflight::Actor;
use crate::protocol::push::{Batch, Draft, Room};
use crate::protocol::ring::Tail;
use crate::protocol::slots::Admission;

/// Spins between a blocked producer's looks. Letting consumers get well ahead keeps it off their cache lines.
const GAP: u32 = 64;
/// Claims that a blocked producer just tries. After these it reads first, so that a long wait writes nothing.
const EAGER_CLAIMS: u32 = 4;

/// How long a call may wait for room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Patience {
    None,
    Until(Option<Duration>),
}

/// A producer's protocol state.
#[derive(Debug)]
pub(crate) struct Pen {
    pub shared: Arc<Shared>,
    pub actor: Actor,
    /// By level.
    tails: [Option<Tail>; 16],
    pub queue: Queue,
    waiter: Waiter,
}

impl Pen {
    /// Claims room for a message. Before any wait, `batch` is completed, since its consumers may be the ones to make room.
    #[inline(always)]
    pub fn room(&mut self, shape: Shape, draft: &Draft, patience: Patience, batch: &mut Batch) -> Result<Room> {
        let core = self.shared.core()?;
        if patience != Patience::None {
            self.waiter.check()?;
        }
        let admission = Admission::push(draft.facts.priority);
        match core.reserve(&mut self.actor, shape, admission) {
            Ok(room) => Ok(room),
            Err(fault) => self.wait_for_room(fault, shape, admission, patience, std::mem::take(batch)),
        }
    }

    #[inline(never)]
    fn wait_for_room(
        &mut self,
        fault: Fault,
        shape: Shape,
        admission: Admission,
        patience: Patience,
        batch: Batch,
    ) -> Result<Room> {
        self.complete(batch)?;
        let Self { shared, actor, waiter, .. } = self;
        let (Fault::Full, Patience::Until(timeout)) = (fault, patience) else {
            return Err(shared.error(fault, shape.total()));
        };
        let mut claims = 0..EAGER_CLAIMS;
        waiter.until(shared, timeout, || {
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
        let core = &self.shared.core;
        let (queue, level) = (self.queue.number, self.queue.settings.level(draft.facts.priority));
        let tail = self.tails[usize::from(level) & 15].get_or_insert_with(|| core.tail(queue, level));
        core.seal(room, draft);
        core.publish(&mut self.actor, tail, room, draft, pinned);
        batch.add(room, draft);
        Id::new(room.identity)
    }

    #[inline(always)]
    pub fn complete(&self, batch: Batch) -> Result<()> {
        self.shared.core.complete(&self.actor, self.queue.number, batch).map_err(|fault| self.shared.error(fault, 0))
    }
}

/// Pushes to one queue. It is `Send`; give each thread its own.
///
/// Each call has three forms: one that waits for room, a `try_` form that gives [`Error::Full`], and a
/// `_timeout` form that gives [`Error::TimedOut`].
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
    _seat: Seat,
}

impl Queue {
    /// A producer for this queue. It takes one of the store's peers.
    pub fn producer(&self) -> Result<Producer> {
        let shared = self.shared();
        let (seat, actor) = Seat::join(shared, Role::Producer, "producer")?;
        let waiter = Waiter::new(shared, Bell::ROOM, GAP);
        let pen = Pen { shared: shared.clone(), actor, tails: [None; 16], queue: self.clone(), waiter };
        Ok(Producer { pen, encoder: Encoder::new(shared, self.rules()), _seat: seat })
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
        self.push_one(&message.into(), Patience::Until(None))
    }

    /// Pushes a message if there is room now. Unless it is persistent or someone sleeps, this takes no lock and makes no system call.
    #[inline]
    pub fn try_push<'m>(&mut self, message: impl Into<Message<'m>>) -> Result<Id> {
        self.push_one(&message.into(), Patience::None)
    }

    /// Pushes a message, waiting at most `timeout` for room.
    #[inline]
    pub fn push_timeout<'m>(&mut self, message: impl Into<Message<'m>>, timeout: Duration) -> Result<Id> {
        self.push_one(&message.into(), Patience::Until(Some(timeout)))
    }

    /// Pushes messages in order, waiting for room, and appends the id of each to `ids`.
    ///
    /// They share one wake-up and one sync. It is not atomic: after an error, `ids` says how many were pushed.
    pub fn push_batch<'m>(
        &mut self,
        messages: impl IntoIterator<Item: Into<Message<'m>>>,
        ids: &mut Vec<Id>,
    ) -> Result<()> {
        self.push_many(messages, ids, || Patience::Until(None))
    }

    /// Like [`Producer::push_batch`], but it stops at the first message for which there is no room.
    pub fn try_push_batch<'m>(
        &mut self,
        messages: impl IntoIterator<Item: Into<Message<'m>>>,
        ids: &mut Vec<Id>,
    ) -> Result<()> {
        self.push_many(messages, ids, || Patience::None)
    }

    /// Like [`Producer::push_batch`], but it waits at most `timeout` in all.
    pub fn push_batch_timeout<'m>(
        &mut self,
        messages: impl IntoIterator<Item: Into<Message<'m>>>,
        ids: &mut Vec<Id>,
        timeout: Duration,
    ) -> Result<()> {
        let start = std::time::Instant::now();
        self.push_many(messages, ids, || Patience::Until(Some(timeout.saturating_sub(start.elapsed()))))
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

    #[inline(always)]
    fn add(&mut self, message: &Message<'_>, patience: Patience, batch: &mut Batch) -> Result<Id> {
        if message.extras.is_some() {
            let mut moved = std::mem::take(batch);
            let added = self.add_with_extras(message, patience, &mut moved);
            *batch = moved;
            return added;
        }
        let (room, draft) = self.write(message, patience, batch)?;
        Ok(self.pen.publish(&room, &draft, false, batch))
    }

    #[inline(never)]
    fn add_with_extras(&mut self, message: &Message<'_>, patience: Patience, batch: &mut Batch) -> Result<Id> {
        let written = self.write(message, patience, batch);
        self.encoder.trim();
        let (room, draft) = written?;
        let Some((reason, note)) = message.as_dead() else { return Ok(self.pen.publish(&room, &draft, false, batch)) };
        let Pen { shared, actor, queue, .. } = &mut self.pen;
        shared.core.seal(&room, &draft);
        let published =
            shared.core.publish_dead(actor, queue.number, &room, reason.encode(), note.as_deref().map(note_bytes));
        published.map(|()| Id::new(room.identity)).map_err(|fault| shared.error(fault, 0))
    }

    #[inline(always)]
    fn push_one(&mut self, message: &Message<'_>, patience: Patience) -> Result<Id> {
        let mut batch = Batch::default();
        let id = self.add(message, patience, &mut batch)?;
        self.pen.complete(batch)?;
        Ok(id)
    }

    #[inline]
    fn push_many<'m>(
        &mut self,
        messages: impl IntoIterator<Item: Into<Message<'m>>>,
        ids: &mut Vec<Id>,
        patience: impl Fn() -> Patience,
    ) -> Result<()> {
        let mut batch = Batch::default();
        let mut pushed: Result<(), Error> = Ok(());
        for message in messages {
            match self.add(&message.into(), patience(), &mut batch) {
                Ok(id) => ids.push(id),
                Err(error) => {
                    pushed = Err(error);
                    break;
                }
            }
        }
        self.pen.shared.core()?;
        self.pen.complete(batch).and(pushed)
    }

    fn submit_one(&mut self, message: &Message<'_>, patience: Patience) -> Result<Ticket> {
        message.refuse_dead("a submission")?;
        let mut batch = Batch::default();
        let written = self.write(message, patience, &mut batch);
        self.encoder.trim();
        let (room, draft) = written?;
        let store = self.pen.queue.store().clone();
        store.seat().roving(|core, keeper| core.hold_ticket(keeper, room.identity.slot))?;
        let ticket = Ticket::new(&store, self.pen.publish(&room, &draft, true, &mut batch));
        self.pen.complete(batch).map(|()| ticket)
    }
}
