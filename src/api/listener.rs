//! Hearing of pushes, takes and finishes, without consuming.

use std::collections::HashMap;
use std::fmt;
use std::ops::Deref;
use std::time::{Duration, Instant};

use super::encode::decompress;
use super::envelope::Envelope;
use super::filter::Filter;
use super::queue::Queue;
use super::shared::Peer;
use super::store::Store;
use super::wait::{Idle, Stopper, Waiter};
use crate::engine::parts::conditions::Condition;
use crate::engine::parts::events::{self, Heard, Kind};
use crate::error::Result;
use crate::format::directory::Role;
use crate::format::record::Shape;

/// How long a listener waits for an event whose writer may have died, before it counts it as missed.
const UNFINISHED_WAIT: Duration = Duration::from_millis(500);
/// The most events that one look passes over, so that a busy store cannot hold off a time-out or a stop.
const LOOK_AHEAD: usize = 16_384;

/// What happened to a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EventKind {
    /// It entered a queue: by a push, a commit, or being forwarded there.
    Push,
    /// It was delivered.
    Take,
    /// It was finished.
    Finish,
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Push => "push",
            Self::Take => "take",
            Self::Finish => "finish",
        })
    }
}

/// What a [`Listener`] hears.
#[derive(Debug)]
#[non_exhaustive]
pub enum Notice {
    /// The next event.
    Event(Event),
    /// This many events were lost to it. They may have been of any queue and kind, and need not have passed its filter.
    Missed(u64),
}

/// Something that happened to a message. It dereferences to an [`Envelope`] of what is known of the message then.
///
/// The store keeps the first 224 bytes of the optional headers and the body with each event. The listener
/// fetches any more from the message, if that is still there and unchanged. So mind [`Event::body`] and
/// [`Event::has_all_headers`]. An event has no note.
///
/// ```
/// use quoit::{EventKind, Notice};
/// # let dir = tempfile::tempdir()?;
/// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
///
/// let mut listener = queue.listener()?.kinds(&[EventKind::Finish]);
/// queue.producer()?.push(&[7; 1000])?;
/// queue.consumer("worker")?.take()?.finish()?;
///
/// let Notice::Event(event) = listener.recv()? else { panic!("it kept up") };
/// assert_eq!((event.body(), event.body_start().len(), event.stored_len()), (None, 224, 1000));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Event {
    kind: EventKind,
    timestamp: u64,
    envelope: Envelope<'static>,
    stored_len: u32,
    whole: bool,
    all_headers: bool,
}

impl Event {
    /// What happened.
    pub fn kind(&self) -> EventKind {
        self.kind
    }

    /// When, in Unix milliseconds. This can be a few milliseconds early.
    pub fn timestamp(&self) -> u64 {
        self.timestamp
    }

    /// The body, if all of it is known.
    pub fn body(&self) -> Option<&[u8]> {
        self.whole.then(|| self.envelope.body())
    }

    /// As much of the body as is known. That is nothing, for part of a compressed one.
    pub fn body_start(&self) -> &[u8] {
        self.envelope.body()
    }

    /// The length of the body in the store, where it may be compressed.
    pub fn stored_len(&self) -> usize {
        self.stored_len as usize
    }

    /// Whether the key, the properties and the other optional headers are all known. If not, some seem absent.
    pub fn has_all_headers(&self) -> bool {
        self.all_headers
    }
}

impl Deref for Event {
    type Target = Envelope<'static>;

    fn deref(&self) -> &Self::Target {
        &self.envelope
    }
}

/// Hears what happens in a store, from any process, starting when it was made. It takes one of the store's peers.
///
/// Events come in order. Nobody waits for a listener: the store keeps the last 1,024 to 8,192 events, by its
/// capacity, and one that falls further behind is told how many it [missed](Notice::Missed). A queue that has no
/// listener records nothing.
///
/// ```
/// use quoit::{EventKind, Filter, Message, Notice};
/// # let dir = tempfile::tempdir()?;
/// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
///
/// let mut listener = queue.listener()?.kinds(&[EventKind::Push]).filter(Filter::new().key("alarm"))?;
/// queue.producer()?.push("routine")?;
/// queue.producer()?.push(Message::new("fire").key("alarm"))?;
///
/// assert!(matches!(listener.recv()?, Notice::Event(event) if event.body() == Some(b"fire")));
/// assert_eq!(queue.stats()?.ready, 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Listener {
    ear: Ear,
    waiter: Waiter,
}

#[derive(Debug)]
struct Ear {
    peer: Peer,
    store: Store,
    queue: Option<Queue>,
    kinds: Vec<EventKind>,
    filter: Filter,
    fetch_bodies: bool,
    cursor: u64,
    /// When an unfinished event was first met, and the end of the ring then. All events before that share one wait.
    stalled: Option<(Instant, u64)>,
    addresses: HashMap<u16, Queue>,
}

impl Store {
    /// A listener to all queues, those made later included.
    pub fn listener(&self) -> Result<Listener> {
        self.listen_to(None)
    }

    fn listen_to(&self, queue: Option<&Queue>) -> Result<Listener> {
        let shared = self.shared();
        let (peer, _) = Peer::join_for(shared, (Role::Listener, queue.map(|queue| queue.number)), "listener")?;
        let ear = Ear {
            peer,
            store: self.clone(),
            queue: queue.cloned(),
            kinds: vec![EventKind::Push, EventKind::Take, EventKind::Finish],
            filter: Filter::new(),
            fetch_bodies: true,
            cursor: shared.arena.events().cursor(),
            stalled: None,
            addresses: HashMap::new(),
        };
        Ok(Listener { ear, waiter: Waiter::new(shared, Condition::EVENT, 4) })
    }
}

impl Queue {
    /// A listener to this queue.
    pub fn listener(&self) -> Result<Listener> {
        self.arena()?;
        self.store().listen_to(Some(self))
    }
}

impl Listener {
    /// Makes it hear only these kinds of event.
    #[must_use]
    pub fn kinds(mut self, kinds: &[EventKind]) -> Self {
        self.ear.kinds = kinds.into();
        self
    }

    /// Makes it hear only of the messages that pass `filter`. If too little of one is known to tell, that event is missed.
    pub fn filter(mut self, filter: Filter) -> Result<Self> {
        self.ear.queue.iter().try_for_each(|queue| queue.accepts(&filter))?;
        self.ear.filter = filter;
        Ok(self)
    }

    /// Whether to fetch the bodies that are longer than an event holds. The default is true; false keeps up more easily.
    #[must_use]
    pub fn fetch_bodies(mut self, fetch: bool) -> Self {
        self.ear.fetch_bodies = fetch;
        self
    }

    /// Sets what it does while it waits for an event.
    #[must_use]
    pub fn idle(mut self, idle: Idle) -> Self {
        self.waiter.idle = idle;
        self
    }

    /// Stops its blocking calls from another thread.
    pub fn stopper(&self) -> Stopper {
        self.waiter.stopper.clone()
    }

    pub(crate) fn store(&self) -> &Store {
        &self.ear.store
    }

    /// The next notice, if there is one.
    pub fn try_recv(&mut self) -> Result<Option<Notice>> {
        self.ear.hear()
    }

    /// The next notice, waiting for one.
    pub fn recv(&mut self) -> Result<Notice> {
        self.recv_within(None)
    }

    /// The next notice, waiting at most `timeout`, and then giving [`TimedOut`](crate::Error::TimedOut).
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Notice> {
        self.recv_within(Some(timeout))
    }

    fn recv_within(&mut self, timeout: Option<Duration>) -> Result<Notice> {
        let shared = self.ear.peer.shared.clone();
        self.waiter.until(&shared, timeout, || self.ear.hear())
    }
}

impl Ear {
    fn hear(&mut self) -> Result<Option<Notice>> {
        self.queue.as_ref().map(Queue::arena).transpose()?;
        for _ in 0..LOOK_AHEAD {
            let arena = self.peer.shared.arena()?;
            match arena.events().hear(&mut self.cursor) {
                Heard::Nothing => break,
                Heard::Missed(count) => return Ok(Some(Notice::Missed(count))),
                Heard::Unfinished => return Ok(self.outwait(arena.events().cursor())),
                Heard::Event(raw) => {
                    if let Some(notice) = self.consider(&raw) {
                        return Ok(Some(notice));
                    }
                }
            }
        }
        Ok(None)
    }

    /// Passes over the unfinished event at the cursor, once it has been waited for.
    fn outwait(&mut self, end: u64) -> Option<Notice> {
        self.stalled = self.stalled.filter(|&(_, then)| then.wrapping_sub(self.cursor).cast_signed() > 0);
        let (since, _) = self.stalled.get_or_insert_with(|| (Instant::now(), end));
        (since.elapsed() >= UNFINISHED_WAIT).then(|| {
            self.cursor = self.cursor.wrapping_add(1);
            Notice::Missed(1)
        })
    }

    /// The notice for an event, if it is wanted.
    fn consider(&mut self, raw: &events::Event) -> Option<Notice> {
        let kind = match raw.kind {
            Kind::Push => EventKind::Push,
            Kind::Take => EventKind::Take,
            Kind::Finish => EventKind::Finish,
        };
        if !self.kinds.contains(&kind) || self.queue.as_ref().is_some_and(|queue| queue.number != raw.queue) {
            return None;
        }
        let headers = raw.shape.extension as usize;
        let (mut extension, mut body) = raw.sample.split_at(headers.min(raw.sample.len()));
        if extension.len() == headers && !self.filter.matches(extension) {
            return None;
        }
        let incomplete = extension.len() < headers || (self.fetch_bodies && body.len() < raw.shape.body as usize);
        let fetched = if incomplete { self.fetch(raw) } else { None };
        if let Some(content) = &fetched {
            (body, extension) = content.split_at(raw.shape.body as usize);
        }
        let all_headers = extension.len() == headers;
        if !self.filter.matches(extension) {
            return (!all_headers).then_some(Notice::Missed(1));
        }
        if !self.peer.shared.arena.directory().has(raw.queue) {
            return Some(Notice::Missed(1));
        }

        let all_stored = body.len() == raw.shape.body as usize;
        let (mut content, whole) = match raw.shape.compressed.then(|| all_stored.then(|| decompress(body)).flatten()) {
            None => (body.to_vec(), all_stored),
            Some(Some(plain)) => (plain, true),
            Some(None) => (Vec::new(), false),
        };
        let shape = Shape { body: content.len() as u32, extension: extension.len() as u32, ..raw.shape };
        content.extend_from_slice(extension);
        let queue = self.addresses.entry(raw.queue).or_insert_with(|| self.store.queue_at(raw.queue));
        if !queue.exists() {
            *queue = self.store.queue_at(raw.queue);
        }
        let address = &queue.address;
        let in_flight = kind != EventKind::Push;
        let envelope = Envelope::new(raw.slot, raw.head, shape, &content, address, in_flight).detach();
        let stored_len = raw.shape.body;
        Some(Notice::Event(Event { kind, timestamp: raw.time, envelope, stored_len, whole, all_headers }))
    }

    /// The stored body and extension of an event's message, in whichever queue it is now, unless it has been updated since.
    fn fetch(&self, raw: &events::Event) -> Option<Vec<u8>> {
        let arena = &self.peer.shared.arena;
        let copied = arena.copies().copy(raw.head.identity(raw.slot), false)?;
        let same_place = (copied.head.block(), copied.head.is_updated()) == (raw.head.block(), raw.head.is_updated());
        let content = copied.content.filter(|content| same_place && content.0 == raw.shape).map(|content| content.1);
        // A later update can reuse the blocks of an earlier one.
        content.filter(|content| {
            let (body, extension) = content.split_at(raw.shape.body as usize);
            extension.iter().chain(body).zip(&raw.sample).all(|(now, then)| now == then)
        })
    }
}
