//! Messages on their way in.

use std::borrow::Cow;
use std::fmt;
use std::mem::ManuallyDrop;
use std::time::Duration;

use super::id::Id;
use super::spare::{discard, has_spare};
use super::texts::Texts;
use super::value::Value;
use crate::error::{Error, Result};
use crate::format::extension::{CORRELATION_ID, DEDUP, GROUP, KEY, TRACE_ID};
use crate::format::word::{Reason, TOP_LEVEL};
use crate::os::clock;

/// Why a message is a dead letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeadReason {
    /// It failed as often as its queue's `max_attempts` allows.
    MaxAttempts,
    /// Its holder made it one.
    Rejected,
    /// Its stored bytes are not those that were pushed. It has no body.
    Damaged,
}

impl DeadReason {
    pub(crate) const fn decode(reason: Reason) -> Self {
        match reason {
            Reason::Attempts => Self::MaxAttempts,
            Reason::Rejected => Self::Rejected,
            Reason::Damaged => Self::Damaged,
        }
    }

    /// An imported message is whole, whatever its past.
    pub(crate) const fn encode(self) -> Reason {
        if matches!(self, Self::MaxAttempts) { Reason::Attempts } else { Reason::Rejected }
    }
}

impl fmt::Display for DeadReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::MaxAttempts => "reached max_attempts",
            Self::Rejected => "rejected by its consumer",
            Self::Damaged => "damaged in the store",
        })
    }
}

/// The headers that most messages do without.
#[derive(Clone, Debug, Default)]
pub(crate) struct Extras {
    pub texts: Texts,
    /// Whether it has nothing but texts, which are short and usual.
    pub is_light: bool,
    pub dedup_queue: Option<Option<String>>,
    pub born_host: Option<String>,
    pub born_timestamp: Option<u64>,
    pub queue_timestamp: Option<u64>,
    pub delay: Duration,
    /// Zero for no limit.
    pub ttl: Duration,
    /// The Unix millisecond from which the delay and the time to live count, if not from the push.
    pub started: Option<u64>,
    pub due_at: Option<u64>,
    pub expires_at: Option<u64>,
    pub compress: bool,
    pub is_timed: bool,
    pub properties: Vec<(String, Value)>,
    pub deliveries: u32,
    pub failures: u32,
    pub id: Option<Id>,
    pub note: Option<String>,
    pub dead: Option<DeadReason>,
}

has_spare!(Extras);

impl Extras {
    #[cold]
    #[inline(never)]
    fn light() -> Box<Self> {
        Box::new(Self { is_light: true, ..Self::default() })
    }

    /// Drops the extras of a message that has been pushed, or keeps them for the thread's next.
    #[inline(always)]
    pub fn recycle(mut self: Box<Self>) {
        if self.is_light {
            self.texts.clear();
            self.keep();
        } else {
            discard(self);
        }
    }
}

/// Sets a property in a list, replacing one of the same name.
pub(crate) fn set_property(properties: &mut Vec<(String, Value)>, name: String, value: Value) {
    match properties.iter_mut().find(|property| property.0 == name) {
        Some(property) => property.1 = value,
        None => properties.push((name, value)),
    }
}

/// A body and its headers, ready to push. Plain bytes and strings convert into one.
///
/// Building one allocates nothing for a priority and persistence. Nor does it for a key, a group and ids of up to 240 bytes in all, once
/// the thread has pushed such a message.
/// [Limits](crate::limits) are checked by the push.
///
/// ```
/// use std::time::Duration;
/// use quoit::Message;
/// # let dir = tempfile::tempdir()?;
/// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
///
/// let message = Message::new("cat.png").priority(8).key("user-7").property("width", 640).ttl(Duration::from_secs(60));
/// queue.producer()?.push(message)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Message<'a> {
    pub(crate) body: Cow<'a, [u8]>,
    /// Zero if unset.
    pub(crate) priority: u8,
    /// `None` leaves it to the store: persistent on a disk, and transient in memory.
    pub(crate) persistent: Option<bool>,
    pub(crate) extras: Option<Box<Extras>>,
}

impl<'a> Message<'a> {
    /// A message that borrows its body.
    #[inline]
    pub fn new<B: AsRef<[u8]> + ?Sized>(body: &'a B) -> Self {
        Self { body: Cow::Borrowed(body.as_ref()), priority: 0, persistent: None, extras: None }
    }

    /// Copies the body if it is borrowed.
    pub fn into_owned(self) -> Message<'static> {
        Message {
            body: Cow::Owned(self.body.into_owned()),
            priority: self.priority,
            persistent: self.persistent,
            extras: self.extras,
        }
    }

    /// From 1, the lowest, to 10. It is 5 if unset, and a value outside the range is ignored.
    #[inline]
    pub fn priority(mut self, priority: i32) -> Self {
        if (1..=TOP_LEVEL.into()).contains(&priority) {
            self.priority = priority as u8;
        }
        self
    }

    /// The push returns only once the message is on the disk. That is the default for a store on a disk. For one in
    /// memory, asking for it is an error.
    #[inline]
    pub fn persistent(mut self) -> Self {
        self.persistent = Some(true);
        self
    }

    /// The push does not wait for the disk, so a power cut may lose the message. That is the default for a store in memory.
    #[inline]
    pub fn transient(mut self) -> Self {
        self.persistent = Some(false);
        self
    }

    fn with(mut self, change: impl FnOnce(&mut Extras)) -> Self {
        change(self.extras_mut());
        self
    }

    pub(crate) fn extras_mut(&mut self) -> &mut Extras {
        let extras = self.extras.get_or_insert_default();
        extras.is_light = false;
        extras
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn with_text(self, tag: u8, text: &str) -> Self {
        // With nothing to drop on a panic, the message need not be in memory.
        let mut this = ManuallyDrop::new(self);
        let mut extras = ManuallyDrop::new(this.extras.take().or_else(Extras::spare).unwrap_or_else(Extras::light));
        if !extras.texts.set(tag, text) {
            extras.is_light = false;
        }
        std::mem::forget(this.extras.replace(ManuallyDrop::into_inner(extras)));
        ManuallyDrop::into_inner(this)
    }

    /// The producer's own name for the message. Several messages may share one.
    #[inline(always)]
    pub fn key(self, key: impl AsRef<str>) -> Self {
        self.with_text(KEY, key.as_ref())
    }

    /// Its ordered group. Of a queue's messages with one group, only the oldest can be in flight. The next is delivered
    /// once that one has ended, has been forwarded or is a dead letter.
    ///
    /// ```
    /// use quoit::Message;
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
    /// let (mut producer, consumer) = (queue.producer()?, queue.consumer("worker")?);
    /// producer.push(Message::new("open").group("account-7"))?;
    /// producer.push(Message::new("close").group("account-7"))?;
    /// let first = consumer.take()?;
    /// assert!(consumer.try_take()?.is_none());
    /// first.finish()?;
    /// assert_eq!(consumer.take()?.body(), b"close");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline(always)]
    pub fn group(self, group: impl AsRef<str>) -> Self {
        self.with_text(GROUP, group.as_ref())
    }

    /// Its de-duplication key. If the queue knows that, the push adds nothing and returns the first message's id. A key is
    /// known while its message lives, and for the queue's [window](crate::QueueOptions::dedup_window) after.
    ///
    /// ```
    /// use quoit::Message;
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
    /// let mut producer = queue.producer()?;
    /// let first = producer.push(Message::new("pay").dedup("order-17"))?;
    /// assert_eq!(producer.push(Message::new("pay").dedup("order-17"))?, first);
    /// assert!(producer.was_duplicate());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline(always)]
    pub fn dedup(self, key: impl AsRef<str>) -> Self {
        self.with_text(DEDUP, key.as_ref())
    }

    /// Ties it to another message, such as the request that it answers.
    #[inline(always)]
    pub fn correlation_id(self, id: impl AsRef<str>) -> Self {
        self.with_text(CORRELATION_ID, id.as_ref())
    }

    /// Ties it to a distributed trace.
    #[inline(always)]
    pub fn trace_id(self, id: impl AsRef<str>) -> Self {
        self.with_text(TRACE_ID, id.as_ref())
    }

    /// Sets a property, replacing one of the same name.
    pub fn property(self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.with(|extras| set_property(&mut extras.properties, name.into(), value.into()))
    }

    /// It is not delivered until this long after the push is called, by the wall clock.
    pub fn delay(self, delay: Duration) -> Self {
        self.with(|extras| extras.delay = delay)
    }

    /// Its time to live: from this long after the push is called, it is dropped rather than delivered. Zero means never.
    ///
    /// If it would end before the message could be delivered, the push gives [`Error::Expired`].
    pub fn ttl(self, ttl: Duration) -> Self {
        self.with(|extras| extras.ttl = ttl)
    }

    /// Makes the delay and the time to live that have been set count from now. A push does this itself, so it is only
    /// for a caller that tries the same message several times.
    #[inline]
    pub fn start_clock(self) -> Self {
        if self.extras.is_some() { self.start_clock_at(clock::wall()) } else { self }
    }

    pub(crate) fn start_clock_at(mut self, unix_ms: u64) -> Self {
        if let Some(extras) = self.extras.as_mut().filter(|extras| !extras.is_light) {
            extras.started.get_or_insert(unix_ms);
        }
        self
    }

    /// Notes the time of the push in nanoseconds, for [`Envelope::waited`](crate::Envelope::waited) and a pool's
    /// [waiting times](crate::WorkerStats::waiting). That takes 11 bytes, an allocation and a reading of the exact clock.
    pub fn timed(self) -> Self {
        self.with(|extras| extras.is_timed = true)
    }

    /// Stores the body compressed with LZ4, if that makes it smaller. Receivers get the plain bytes.
    pub fn compress(self) -> Self {
        self.with(|extras| extras.compress = true)
    }

    /// For importing: when it was first pushed, in Unix milliseconds.
    pub fn born_timestamp(self, unix_ms: u64) -> Self {
        self.with(|extras| extras.born_timestamp = Some(unix_ms))
    }

    /// For importing: when it was last queued, in Unix milliseconds. A time more than four years off counts as four.
    pub fn queue_timestamp(self, unix_ms: u64) -> Self {
        self.with(|extras| extras.queue_timestamp = Some(unix_ms))
    }

    /// For importing: where it was first pushed.
    pub fn born_host(self, host: impl Into<String>) -> Self {
        self.with(|extras| extras.born_host = Some(host.into()))
    }

    /// For importing: when it is due, in Unix milliseconds, or zero for at once. A [delay](Self::delay) is then only a header.
    pub fn due_at(self, unix_ms: u64) -> Self {
        self.with(|extras| extras.due_at = Some(unix_ms))
    }

    /// For importing: the end of its time to live, in Unix milliseconds, or zero for never. This overrides [`Message::ttl`].
    pub fn expires_at(self, unix_ms: u64) -> Self {
        self.with(|extras| extras.expires_at = Some(unix_ms))
    }

    /// For importing: how often it has been delivered, and how often that failed.
    pub fn counts(self, delivery_count: u32, requeue_count: u32) -> Self {
        self.with(|extras| (extras.deliveries, extras.failures) = (delivery_count, requeue_count))
    }

    /// For importing: it keeps this id. No message of the store may have it already. It is never taken for a
    /// [duplicate](Self::dedup). Only the `push` calls accept this.
    pub fn id(self, id: Id) -> Self {
        self.with(|extras| extras.id = Some(id))
    }

    /// For importing with an [id](Self::id): the name of the queue that is to [know its key](crate::Snapshot::dedup_queue), if not
    /// its own. With `None`, or if there is no such queue, none does.
    pub fn dedup_queue(self, name: Option<&str>) -> Self {
        self.with(|extras| extras.dedup_queue = Some(name.map(Into::into)))
    }

    /// For importing: the [note](crate::Envelope::note) that a holder left. Only the `push` calls accept this.
    pub fn note(self, note: impl Into<String>) -> Self {
        self.with(|extras| extras.note = Some(note.into()))
    }

    /// For importing: it arrives as a dead letter, with this note if one is given. Only the `push` calls accept this.
    pub fn dead(self, reason: DeadReason, note: Option<&str>) -> Self {
        note.into_iter().fold(self, Self::note).with(|extras| extras.dead = Some(reason))
    }

    /// Its extras, if it has any that only the `push` calls accept.
    #[inline(always)]
    pub(crate) fn as_import(&self) -> Option<&Extras> {
        self.extras.as_deref().filter(|extras| extras.id.is_some() || extras.note.is_some() || extras.dead.is_some())
    }

    #[inline]
    pub(crate) fn has_dedup(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.texts.has(DEDUP))
    }

    pub(crate) fn refuse_import(&self, user: &str) -> Result<()> {
        let refusal = |_| Err(Error::Invalid(format!("{user} cannot push a dead letter, or give an id or a note")));
        self.as_import().map_or(Ok(()), refusal)
    }
}

impl<'a, B: AsRef<[u8]> + ?Sized> From<&'a B> for Message<'a> {
    #[inline]
    fn from(body: &'a B) -> Self {
        Self::new(body)
    }
}

impl From<Vec<u8>> for Message<'_> {
    fn from(body: Vec<u8>) -> Self {
        Self { body: Cow::Owned(body), ..Self::default() }
    }
}

impl From<String> for Message<'_> {
    fn from(body: String) -> Self {
        body.into_bytes().into()
    }
}
