//! Pushing.

use std::mem::ManuallyDrop;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::encode::Encoder;
use super::id::Id;
use super::message::Message;
use super::pusher::{Patience, Pusher};
use super::queue::Queue;
use super::shared::Peer;
use super::store::Store;
use super::ticket::Ticket;
use super::wait::{Idle, Stopper};
use crate::engine::Fault;
use crate::engine::ops::push::{Batch, Draft, Room};
use crate::engine::parts::contents::Content;
use crate::error::{Error, Result};
use crate::format::directory::Role;
use crate::os::clock;

/// Drops a message that has been pushed. Taking it apart lets the compiler see whether it has extras.
#[inline(always)]
pub(super) fn recycle(Message { body, extras, .. }: Message<'_>) {
    if let Some(extras) = extras {
        extras.recycle();
    }
    drop(body);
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
    pub(crate) pusher: Pusher,
    pub(crate) encoder: Encoder,
    duplicates: Vec<usize>,
    /// The padding keeps another thread's handle off this one's cache lines.
    _peer: CachePadded<Peer>,
}

impl Queue {
    /// A producer for this queue. It takes one of the store's peers.
    pub fn producer(&self) -> Result<Producer> {
        let shared = self.arena().map(|_| self.shared())?;
        let (peer, actor) = Peer::join(shared, Role::Producer, "producer")?;
        let encoder = Encoder::new(shared, self.rules());
        Ok(Producer { pusher: Pusher::new(self, actor, &encoder), encoder, duplicates: Vec::new(), _peer: peer.into() })
    }
}

impl Producer {
    /// Sets what it does while it waits for room.
    #[must_use]
    pub fn idle(mut self, idle: Idle) -> Self {
        self.pusher.waiter.idle = idle;
        self
    }

    /// Stops its blocking calls from another thread.
    pub fn stopper(&self) -> Stopper {
        self.pusher.waiter.stopper.clone()
    }

    /// The queue that it pushes to.
    pub fn queue(&self) -> &Queue {
        &self.pusher.queue
    }

    /// Makes it push to another queue of the same store from now on, so that one peer can serve any number of queues.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let store = quoit::Store::open_or_create(dir.path().join("q"))?;
    /// let (orders, log) = (store.create_queue("orders")?, store.create_queue("log")?);
    /// let mut producer = orders.producer()?;
    /// producer.turn_to(&log)?;
    /// producer.push("started")?;
    /// assert_eq!((orders.ready()?, log.ready()?), (0, 1));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn turn_to(&mut self, queue: &Queue) -> Result<()> {
        self.pusher.turn_to(queue)?;
        self.encoder.obey(queue.number, queue.is_fifo().then(|| queue.name().into()));
        Ok(())
    }

    /// Whether the latest message with a [de-duplication key](Message::dedup) that it pushed, submitted or committed found
    /// that key known, and so added nothing.
    pub fn was_duplicate(&self) -> bool {
        self.pusher.was_duplicate
    }

    /// Which messages of its latest batch were such duplicates, counting from 0.
    pub fn duplicates(&self) -> &[usize] {
        &self.duplicates
    }

    /// Pushes a message, waiting for room, and returns its id.
    #[inline(always)]
    pub fn push<'m>(&mut self, message: impl Into<Message<'m>>) -> Result<Id> {
        self.push_one(message.into(), Patience::Until(None))
    }

    /// Pushes a message if there is room now. Unless it is persistent or someone sleeps, this takes no lock and makes no system call.
    #[inline(always)]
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
    ///
    /// For a [duplicate](Message::dedup), that is a ticket for the first message. If that has ended, and its outcome is not
    /// kept, the ticket says [`ResultLost`](crate::Outcome::ResultLost).
    pub fn submit<'m>(&mut self, message: impl Into<Message<'m>>) -> Result<Ticket> {
        self.submit_one(message.into(), Patience::Until(None))
    }

    /// Like [`Producer::submit`], if there is room now.
    pub fn try_submit<'m>(&mut self, message: impl Into<Message<'m>>) -> Result<Ticket> {
        self.submit_one(message.into(), Patience::None)
    }

    /// Like [`Producer::submit`], waiting at most `timeout` for room.
    pub fn submit_timeout<'m>(&mut self, message: impl Into<Message<'m>>, timeout: Duration) -> Result<Ticket> {
        self.submit_one(message.into(), Patience::Until(Some(timeout)))
    }

    /// Stores a message in a room that is yet to be published. A duplicate needs no room, so if there is none, it may give
    /// the first message's id instead.
    #[inline(always)]
    fn write(
        &mut self,
        message: &Message<'_>,
        patience: Patience,
        batch: &mut Batch,
    ) -> Result<Result<(Room, Draft), Id>> {
        let pusher = &mut self.pusher;
        let (draft, content) = self.encoder.encode(&pusher.shared, message)?;
        let shape = content.shape().map_err(|fault| pusher.shared.error(fault, content.body.len()))?;
        let room = match pusher.try_room(shape, &draft, patience)? {
            Ok(room) => room,
            Err(fault) => match pusher.shared.arena.ties().check(pusher.queue.id(), &draft.tying) {
                Err(first) if !matches!(fault, Fault::Deleted(_) | Fault::Sync(_)) => {
                    return Ok(Err(pusher.duplicate(first, &draft, batch)));
                }
                _ => pusher.overcome(fault, shape, &draft, patience, std::mem::take(batch))?,
            },
        };
        pusher.shared.arena.contents().write(room.extent, &content);
        Ok(Ok((room, draft)))
    }

    #[inline(never)]
    pub(super) fn add_in_full(&mut self, message: Message<'_>, patience: Patience, batch: &mut Batch) -> Result<Id> {
        let import = message.as_import();
        if let Some(id) = import.and_then(|extras| extras.id) {
            self.pusher.aim_at(id, message.priority)?;
        }
        self.pusher.restores = import.is_some_and(|extras| extras.note.is_some() || extras.dead.is_some());
        let written = self.write(&message, patience, batch);
        self.pusher.restores = false;
        self.encoder.trim();
        let id = match (written?, import) {
            (Ok((room, draft)), None) => self.pusher.publish(&room, &draft, false, batch),
            (Ok((room, draft)), Some(extras)) => self.pusher.import(room, &draft, extras, batch),
            (Err(first), _) => first,
        };
        recycle(message);
        Ok(id)
    }

    /// Pushes a plain, transient message if that is quickly done. `born` is the time of its batch, if it has one.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn try_quickly(&mut self, message: &Message<'_>, born: Option<u64>, patience: Patience) -> Option<Id> {
        if !self.pusher.is_plain(message) {
            return None;
        }
        let manner = [message.persistent.is_some(), patience != Patience::None];
        match &message.extras {
            None => self.pusher.try_plain(&message.body, message.priority, born, manner),
            Some(extras) if extras.is_light && !extras.texts.is_tied() => {
                self.pusher.try_with_texts(&message.body, self.encoder.light(&extras.texts), message.priority, manner)
            }
            Some(extras) if extras.is_light => {
                let content = Content { extension: self.encoder.light(&extras.texts), ..Content::plain(&message.body) };
                self.pusher.try_tied(content, &extras.texts, message.priority, manner).map(Id::unshared)
            }
            Some(_) => None,
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn push_one(&mut self, message: Message<'_>, patience: Patience) -> Result<Id> {
        // With nothing to drop on a panic, and made anew below, the message need not be in memory.
        let message = ManuallyDrop::new(message);
        if let Some(id) = self.try_quickly(&message, None, patience) {
            recycle(ManuallyDrop::into_inner(message));
            return Ok(id);
        }
        let Message { body, priority, persistent, extras } = ManuallyDrop::into_inner(message);
        self.push_in_full(Message { body, priority, persistent, extras }, patience)
    }

    #[cold]
    #[inline(never)]
    fn push_in_full(&mut self, message: Message<'_>, patience: Patience) -> Result<Id> {
        let mut batch = Batch::default();
        let id = self.add_in_full(message, patience, &mut batch)?;
        self.pusher.complete(batch)?;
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
        let (mut pushed, start): (Result<(), Error>, _) = (Ok(()), ids.len());
        self.duplicates.clear();
        for message in messages {
            let message = message.into();
            if let Some(id) = self.try_quickly(&message, Some(born), patience) {
                if message.has_dedup() && self.was_duplicate() {
                    self.duplicates.push(ids.len() - start);
                }
                recycle(message);
                batch.add_transient();
                ids.push(id);
                continue;
            }
            let has_key = message.has_dedup();
            match self.add_in_full(message.start_clock_at(called), patience.left(&mut first_wait), &mut batch) {
                Ok(id) => {
                    self.duplicates.extend((has_key && self.was_duplicate()).then_some(ids.len() - start));
                    ids.push(id);
                }
                Err(error) => {
                    pushed = Err(error);
                    break;
                }
            }
            born = clock::wall_coarse();
        }
        self.pusher.shared.arena()?;
        self.pusher.complete(batch).and(pushed)
    }

    fn submit_one(&mut self, message: Message<'_>, patience: Patience) -> Result<Ticket> {
        let store = self.pusher.queue.store().clone();
        let hold = |slot| hold_ticket(&store, slot).is_ok();
        if message.extras.is_none()
            && self.pusher.is_plain(&message)
            && let Some(identity) = self.pusher.try_awaited(&message.body, message.priority, hold)
        {
            return Ok(Ticket::new(store, Id::new(identity), identity.slot));
        }
        self.submit_in_full(store, message, patience)
    }

    #[inline(never)]
    fn submit_in_full(&mut self, store: Store, message: Message<'_>, patience: Patience) -> Result<Ticket> {
        message.refuse_import("a submission")?;
        let mut batch = Batch::default();
        let written = self.write(&message, patience, &mut batch);
        recycle(message);
        self.encoder.trim();
        let (id, ticket) = match written? {
            Ok((room, draft)) => {
                let slot = room.identity.slot;
                hold_ticket(&store, slot)?;
                let id = self.pusher.publish(&room, &draft, true, &mut batch);
                (id, Some(Ticket::new(store.clone(), id, slot)).filter(|_| id == Id::new(room.identity)))
            }
            Err(first) => (first, None),
        };
        self.pusher.complete(batch)?;
        ticket.map_or_else(|| store.ticket_for_duplicate(id), Ok)
    }
}

#[inline(always)]
fn hold_ticket(store: &Store, slot: u32) -> Result<()> {
    store.housekeeper().for_tickets(|arena, keeper| arena.pushes().hold_ticket(keeper, slot))
}
