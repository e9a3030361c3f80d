//! What a simulated process can be told to do.

use std::sync::LazyLock;

use quoit::engine::parts::contents::Content;
use quoit::format::directory::{Settings, Terms, Waits};
use quoit::format::extension;
use quoit::format::gate::QueueId;
use quoit::format::key::{Key, key_digest};
use quoit::format::steps::Dimension;
use quoit::format::word::Tally;

/// The queue that most scenarios use.
pub const MAIN: u16 = 0;
/// The queue that messages are forwarded to.
pub const NEXT: u16 = 1;
/// The lease of [`MAIN`], in milliseconds.
pub const LEASE: u64 = 100;
/// The first settings of [`MAIN`], of [`NEXT`], and of any queue that a scenario makes.
pub const SETTINGS: [Settings; 3] = [
    Settings { fifo: false, max_attempts: 3, lease: LEASE },
    Settings { fifo: true, max_attempts: 0, lease: 0 },
    Settings { fifo: false, max_attempts: 7, lease: 0 },
];

/// The id of every simulated store.
pub const STORE_ID: u64 = 0x5eed;

/// The text of a group or a de-duplication key. In [`MAIN`], all have their home in one bucket of the index.
pub fn name(number: u8) -> [u8; 2] {
    static NAMES: LazyLock<Vec<[u8; 2]>> = LazyLock::new(|| {
        let keys = |digest| [Key::group(digest, MAIN), Key::dedup(digest, QueueId { number: MAIN, generation: 1 })];
        let collides = |text: &[u8; 2]| keys(key_digest(text)).iter().all(|key| key.hash(STORE_ID) % 8 == 0);
        (0..u16::MAX).map(u16::to_le_bytes).filter(collides).take(16).collect()
    });
    NAMES[usize::from(number)]
}

/// A message to push.
#[derive(Clone, Copy, Debug)]
pub struct Spec {
    pub queue: u16,
    pub priority: u8,
    /// Bytes of body.
    pub len: usize,
    pub persistent: bool,
    /// Milliseconds, or zero.
    pub delay: u64,
    /// Milliseconds to live, or zero.
    pub life: u64,
    /// Whether it passes the filter of [`How::Matching`]. Each update turns that round.
    pub marked: bool,
    /// Its ordered group, or zero.
    pub group: u8,
    /// Its de-duplication key, or zero.
    pub key: u8,
}

/// A message that fits its slot's front, in two lines.
pub const SMALL: Spec =
    Spec { queue: MAIN, priority: 5, len: 60, persistent: true, delay: 0, life: 0, marked: false, group: 0, key: 0 };
/// A message that takes three heap blocks.
pub const LARGE: Spec = Spec { len: 150, ..SMALL };
/// A message that passes the filter.
pub const MARKED: Spec = Spec { marked: true, ..SMALL };

impl Spec {
    pub const fn to(self, queue: u16) -> Self {
        Self { queue, ..self }
    }

    pub const fn bytes(self, len: usize) -> Self {
        Self { len, ..self }
    }

    pub const fn priority(self, priority: u8) -> Self {
        Self { priority, ..self }
    }

    pub const fn delay(self, delay: u64) -> Self {
        Self { delay, ..self }
    }

    pub const fn life(self, life: u64) -> Self {
        Self { life, ..self }
    }

    pub const fn group(self, group: u8) -> Self {
        Self { group, ..self }
    }

    pub const fn key(self, key: u8) -> Self {
        Self { key, ..self }
    }

    /// What follows each body that it has.
    pub fn extension(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (tag, number) in [(extension::GROUP, self.group), (extension::DEDUP, self.key)] {
            if number != 0 {
                extension::append(&mut bytes, tag, &[&name(number)]);
            }
        }
        bytes
    }

    /// The content whose `bytes` are a body and that extension.
    pub fn content(self, bytes: &[u8]) -> Content<'_> {
        let (body, extension) = bytes.split_at(bytes.len() - self.extension().len());
        Content { extension, ..Content::plain(body) }
    }

    pub const fn volatile(self) -> Self {
        Self { persistent: false, ..self }
    }
}

/// A way to take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum How {
    Plain,
    /// As the later messages of a batch are.
    Unfailed,
    /// Only marked messages.
    Matching,
    /// Sleeping until there is one.
    Waiting,
}

/// Where a holder sends a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum To {
    Place,
    Back,
    /// Aside for this many milliseconds.
    Delay(u64),
    /// The same, but in a FIFO queue it keeps its place.
    Wait(u64),
    /// To [`NEXT`].
    Next,
    Dead,
}

/// A settlement.
#[derive(Clone, Copy, Debug)]
pub struct Send {
    pub to: To,
    pub tally: Tally,
    /// Bytes of note, or zero.
    pub note: usize,
    /// Bytes of new body, or zero.
    pub update: usize,
}

impl Send {
    pub const fn to(to: To) -> Self {
        Self { to, tally: Tally::Same, note: 0, update: 0 }
    }

    pub const fn tally(self, tally: Tally) -> Self {
        Self { tally, ..self }
    }

    pub const fn note(self, note: usize) -> Self {
        Self { note, ..self }
    }

    pub const fn update(self, update: usize) -> Self {
        Self { update, ..self }
    }
}

/// All that an edit can change of a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    pub terms: Terms,
    pub closed: bool,
}

/// One edit of a queue. With zero, it has no such setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Closed(bool),
    Limit(u32),
    /// A limit, at which a push drops the oldest message. It does so in a full store too.
    DropOldest(u32),
    Attempts(u32),
    Lease(u64),
    KeepDead(u64),
    /// A retry schedule of two lines, each of whose waits is this long.
    Waits(u64),
    Fair(bool),
    /// Only before any message is pushed.
    Window(u64),
    /// The same.
    KeepResults(u64),
}

impl Change {
    /// What it makes of a queue.
    pub fn to(self, Version { mut terms, mut closed }: Version) -> Version {
        match self {
            Self::Closed(closes) => closed = closes,
            Self::Limit(limit) => (terms.intake.limit, terms.intake.drops_oldest) = (limit, false),
            Self::DropOldest(limit) => (terms.intake.limit, terms.intake.drops_oldest) = (limit, true),
            Self::Attempts(attempts) => terms.settings.max_attempts = attempts,
            Self::Lease(lease) => terms.settings.lease = lease,
            Self::Fair(fair) => terms.fair = fair,
            Self::Window(window) => terms.dedup_window = window,
            Self::KeepResults(stay) => terms.keep_results = stay,
            Self::KeepDead(stay) => terms.keep_dead = stay,
            Self::Waits(wait) => terms.waits = Waits::new([(1, wait); 9]).expect("a schedule has room for nine"),
        }
        Version { terms, closed }
    }
}

/// One operation.
///
/// A holder's operations act on its oldest claim, and do nothing if it has none. Messages are named
/// by the order in which their pushes began, from zero. Queues are named by their entries, and a process keeps to
/// the queue that it first found in one.
#[derive(Clone, Debug)]
pub enum Op {
    Topic(super::topics::Act),
    Push(Spec),
    /// Pushes, and sleeps while the store is full.
    PushWaiting(Spec),
    Batch(Vec<Spec>),
    /// Reserves and fills a room, and gives it up.
    Abort(Spec),
    /// Reserves a room with this many bytes to spare, fills it, cuts it to length and publishes it.
    Reserve(Spec, usize),
    /// Pushes a dead letter, with a note.
    Import(Spec),
    /// Pushes, and keeps a ticket.
    Submit(Spec),

    Take(u16, How),
    /// Reads the first messages of a queue.
    Browse(u16),

    Finish,
    /// Finishes with a result of this many bytes.
    FinishWith(usize),
    Settle(Send),
    Progress,
    /// The same, with a text of this many bytes.
    Report(usize),
    HandOver,
    /// Commits these outputs. The input is settled so, or else finished with a result.
    Commit(Option<Send>, Vec<Spec>),

    /// Commits these outputs and finishes, but keeps the claim if there is no room.
    Attempt(Vec<Spec>),

    /// Pins a message, reads it, and keeps the pin.
    Pin(usize),
    /// Copies a message with no pin.
    Peek(usize),
    /// Asks by id what has become of a message.
    Ask(usize),
    /// Joins again as an open store, and keeps a ticket for a message. That is a pin under which no body is read.
    Ticket(usize),
    /// Sleeps until the message under the oldest pin has an outcome.
    Await,
    /// Reads what is under the oldest pin again, and ends the pin.
    Unpin,
    Remove(usize),
    Promote(usize),
    Requeue(usize),

    /// Recovers dead peers, stamps takes and ends leases.
    Sweep,
    Timers,
    /// Lets this many milliseconds pass.
    Tick(u64),
    /// Moves the wall clock alone.
    StepWall(i64),

    /// Flips a bit of a small message's body, if the store has checksums.
    Damage(usize),

    /// Leaves the peer table, whatever it holds. Its next operation joins again.
    Part,
    /// Joins again, as a listener.
    Listen,
    /// Reads all the events that there are.
    Hear,
    /// Makes a queue of this name, and pushes to it.
    CreateQueue(&'static str),
    /// Turns to the queue that an entry has now.
    Open(u16),
    Set(u16, Change),
    /// Asks whether a queue is closed, and nothing more will come of it.
    Drained(u16),
    Delete(u16),
    ForceDelete(u16),
    /// Clears deleted queues away, and recounts those that are in doubt.
    Tidy,
    Grow(Dimension, u64),
    Sync,
    /// Fails the trial unless it is either the solo consumer of this queue, or has a lease.
    Solo(u16),
    /// Fails the trial unless the last take has either no stamp, or a lease.
    Hurried,
    /// Fails the trial unless this is the estimate of the length of [`MAIN`].
    Estimate(u64),
    /// Fails the trial if the operation before was refused, or found nothing.
    Succeeded,
    /// Fails the trial if it was not.
    Refused,
}

impl Op {
    /// The entry that it needs a queue in.
    pub fn queue(&self) -> Option<u16> {
        match *self {
            Self::Push(spec)
            | Self::PushWaiting(spec)
            | Self::Abort(spec)
            | Self::Reserve(spec, _)
            | Self::Import(spec)
            | Self::Submit(spec) => Some(spec.queue),
            Self::Batch(ref specs) => Some(specs[0].queue),
            Self::Take(queue, _) | Self::Browse(queue) | Self::Set(queue, _) | Self::Drained(queue) => Some(queue),
            Self::Delete(queue) | Self::ForceDelete(queue) => Some(queue),
            _ => None,
        }
    }
}
