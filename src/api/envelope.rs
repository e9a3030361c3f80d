//! Reading a stored message.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::encode::decompress;
use super::id::Id;
use super::message::Message;
use super::shared::Shared;
use super::value::Value;
use crate::format::extension::{self, BORN_HOST, BORN_TIME, CORRELATION_ID, DELAY, EXPIRES_AT, KEY, TRACE_ID};
use crate::format::record::{Head, PERSISTENT};
use crate::os::clock;
use crate::protocol::Memory;
use crate::protocol::content::Extent;

/// The names that a message has by being in a queue.
#[derive(Debug)]
pub(crate) struct Address {
    pub queue: String,
    pub home_host: String,
}

/// The parts of a message that are not borrowed from the mapping.
#[derive(Debug, Default)]
struct Copied {
    body: Option<Vec<u8>>,
    extension: Option<Vec<u8>>,
    note: Option<String>,
    address: Option<Arc<Address>>,
}

/// A stored message's body and headers. Deliveries and snapshots dereference to one.
///
/// ```
/// use quoit::{Message, Value};
/// # let dir = tempfile::tempdir()?;
/// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
///
/// let id = queue.producer()?.push(Message::new("hi").key("k").property("ratio", 0.5))?;
/// let consumer = queue.consumer("reader")?;
/// let job = consumer.take()?;
/// assert_eq!((job.id(), job.key(), job.delivery_count()), (id, Some("k"), 1));
/// assert_eq!(job.property("ratio"), Some(Value::Float(0.5)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
// It must never be `Clone`, nor lend anything for `'a`: that would outlive the claim that protects the bytes.
pub struct Envelope<'a> {
    head: Head,
    slot: u32,
    /// One while it is in flight: a take writes no count.
    current: u16,
    compressed: bool,
    body: &'a [u8],
    extension: &'a [u8],
    address: Option<&'a Arc<Address>>,
    copied: Option<Box<Copied>>,
}

impl<'a> Envelope<'a> {
    /// An envelope over `content`, which is the stored body and then the extension.
    #[inline(always)]
    pub(crate) fn new(
        slot: u32,
        head: Head,
        extent: Extent,
        content: &'a [u8],
        address: &'a Arc<Address>,
        in_flight: bool,
    ) -> Self {
        let (body, extension) = content.split_at(extent.shape.body as usize);
        let compressed = extent.shape.compressed;
        Self {
            head,
            slot,
            current: in_flight.into(),
            compressed,
            body,
            extension,
            address: Some(address),
            copied: None,
        }
    }

    /// Whether [`Envelope::unpack`] has anything to do.
    #[inline(always)]
    pub(crate) fn is_packed(&self) -> bool {
        self.compressed || self.head.counts().note != 0
    }

    /// Decompresses the body and fetches the note, while the message is held or pinned. `None` if the body is damaged.
    #[cold]
    pub(crate) fn unpack(mut self, shared: &Shared) -> Option<Self> {
        let core = &shared.core;
        let note = core.attachment(self.slot, self.head, self.head.counts().note);
        let note = note
            .map(|note| core.mem.read(note.at, note.shape.total(), |text| String::from_utf8_lossy(text).into_owned()));
        let body = if self.compressed { Some(decompress(self.body)?) } else { None };
        self.copied = Some(Box::new(Copied { body, note, ..Copied::default() }));
        Some(self)
    }

    /// Copies whatever is borrowed.
    pub(crate) fn detach(&mut self) -> Envelope<'static> {
        let mut copied = self.copied.take().unwrap_or_default();
        copied.body.get_or_insert_with(|| self.body.into());
        copied.extension.get_or_insert_with(|| self.extension.into());
        copied.address = copied.address.or(self.address.cloned());
        let Self { head, slot, current, compressed, .. } = *self;
        Envelope { head, slot, current, compressed, body: &[], extension: &[], address: None, copied: Some(copied) }
    }

    /// Lets go of the bytes in the mapping.
    pub(crate) fn forget_borrowed(&mut self) {
        (self.body, self.extension) = (&[], &[]);
    }

    pub(crate) fn extension(&self) -> &[u8] {
        self.copied.as_ref().and_then(|copied| copied.extension.as_deref()).unwrap_or(self.extension)
    }

    fn address(&self) -> Option<&Address> {
        self.address.or_else(|| self.copied.as_ref()?.address.as_ref()).map(Arc::as_ref)
    }

    /// The body, as it was pushed or last updated.
    #[inline(always)]
    pub fn body(&self) -> &[u8] {
        self.copied.as_ref().and_then(|copied| copied.body.as_deref()).unwrap_or(self.body)
    }

    /// The id that the push returned.
    #[inline]
    pub fn id(&self) -> Id {
        Id::new(self.head.identity(self.slot))
    }

    /// The name of the queue that it is in now.
    pub fn destination(&self) -> &str {
        self.address().map_or("", |address| &address.queue)
    }

    /// From 1 to 10.
    #[inline]
    pub fn priority(&self) -> u8 {
        self.head.priority()
    }

    /// Whether its push waited for the disk.
    pub fn is_persistent(&self) -> bool {
        self.head.has(PERSISTENT)
    }

    /// Whether the body is stored compressed.
    pub fn is_compressed(&self) -> bool {
        self.compressed
    }

    /// When it was first pushed, in Unix milliseconds. This can be a few milliseconds early.
    pub fn born_timestamp(&self) -> u64 {
        extension::number(self.extension(), BORN_TIME).unwrap_or(self.head.born())
    }

    /// The name of the host that first pushed it.
    pub fn born_host(&self) -> &str {
        extension::text(self.extension(), BORN_HOST)
            .unwrap_or_else(|| self.address().map_or("", |address| &address.home_host))
    }

    /// When it was pushed, requeued, forwarded or released from a delay, in Unix milliseconds.
    pub fn queue_timestamp(&self) -> u64 {
        self.head.queued()
    }

    /// How often it has been delivered, counting a delivery in progress. It stops at about a million.
    #[inline]
    pub fn delivery_count(&self) -> u32 {
        self.head.counts().deliveries + u32::from(self.current)
    }

    /// How often it has failed in this queue.
    #[inline]
    pub fn requeue_count(&self) -> u32 {
        self.head.counts().failures
    }

    /// The producer's own name for it.
    pub fn key(&self) -> Option<&str> {
        extension::text(self.extension(), KEY)
    }

    /// See [`Message::correlation_id`].
    pub fn correlation_id(&self) -> Option<&str> {
        extension::text(self.extension(), CORRELATION_ID)
    }

    /// See [`Message::trace_id`].
    pub fn trace_id(&self) -> Option<&str> {
        extension::text(self.extension(), TRACE_ID)
    }

    /// The delay that it was pushed with.
    pub fn delay(&self) -> Option<Duration> {
        extension::number(self.extension(), DELAY).map(Duration::from_millis)
    }

    /// The end of its time to live, in Unix milliseconds.
    pub fn expires_at(&self) -> Option<u64> {
        extension::number(self.extension(), EXPIRES_AT)
    }

    /// The property called `name`.
    pub fn property(&self, name: &str) -> Option<Value> {
        Value::find(self.extension(), name)
    }

    /// All properties, in the order in which they were set.
    pub fn properties(&self) -> impl Iterator<Item = (&str, Value)> {
        extension::entries(self.extension()).filter_map(Value::decode)
    }

    /// The text that a holder last left with it: the reason for a failure or a dead letter.
    pub fn note(&self) -> Option<&str> {
        self.copied.as_ref()?.note.as_deref()
    }

    /// A new message with the same body, key, ids, properties, born time and host, priority,
    /// persistence and compression, and what is left of the time to live.
    pub fn to_message(&self) -> Message<'_> {
        let mut message = Message::new(self.body()).born_timestamp(self.born_timestamp()).born_host(self.born_host());
        // The default stays unset, which a FIFO queue demands.
        message.priority =
            Some(self.priority()).filter(|&priority| priority != crate::format::word::DEFAULT_LEVEL).unwrap_or(0);
        message.persistent = self.is_persistent();
        let extras = message.extras.get_or_insert_default();
        extras.key = self.key().map(String::from);
        extras.correlation_id = self.correlation_id().map(String::from);
        extras.trace_id = self.trace_id().map(String::from);
        extras.properties = self.properties().map(|(name, value)| (name.into(), value)).collect();
        extras.ttl = self.expires_at().map(|end| Duration::from_millis(end.saturating_sub(clock::wall())));
        extras.compress = self.compressed;
        message
    }
}

impl fmt::Debug for Envelope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Envelope")
            .field("id", &self.id())
            .field("destination", &self.destination())
            .field("priority", &self.priority())
            .field("delivery_count", &self.delivery_count())
            .field("body_len", &self.body().len())
            .finish_non_exhaustive()
    }
}
