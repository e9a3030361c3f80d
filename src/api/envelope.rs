//! Reading a stored message.

use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Duration;

use super::encode::decompress;
use super::id::Id;
use super::message::Message;
use super::shared::Shared;
use super::spare::{discard, has_spare};
use super::value::Value;
use crate::format::extension::{
    self, BORN_HOST, BORN_TIME, CORRELATION_ID, DEDUP, DELAY, EXPIRES_AT, GROUP, KEY, TRACE_ID,
};
use crate::format::record::{Counts, Head, PERSISTENT, Shape};
use crate::os::copy::copy_private;
use crate::os::lent::Lent;

/// The most bytes of a copy that needs no allocation, once its thread has dropped one.
const SMALL: usize = 192;

/// The names that a message has by being in a queue.
#[derive(Debug)]
pub(crate) struct Address {
    pub queue: String,
    pub home_host: String,
    pub on_disk: bool,
}

/// Where a delivery's header is read from, when someone asks for it.
#[derive(Debug)]
pub(crate) struct Home {
    pub shared: Arc<Shared>,
    pub address: Arc<Address>,
}

/// The parts of a message that are not read from the mapping.
#[derive(Debug)]
pub(crate) struct Owned {
    head: Head,
    in_flight: bool,
    compressed: bool,
    address: Arc<Address>,
    body: Option<Vec<u8>>,
    extension: Option<Vec<u8>>,
    note: Option<String>,
    /// The lengths of a body and an extension that are in `bytes`. It then has no others, and no note.
    small: Option<(usize, usize)>,
    bytes: [u8; SMALL],
}

has_spare!(Owned);

impl Owned {
    fn new(head: Head, address: &Arc<Address>, in_flight: bool, compressed: bool) -> Box<Self> {
        let (address, bytes) = (address.clone(), [0; SMALL]);
        Box::new(Self {
            head,
            in_flight,
            compressed,
            address,
            body: None,
            extension: None,
            note: None,
            small: None,
            bytes,
        })
    }

    #[cold]
    #[inline(never)]
    fn first(address: &Arc<Address>) -> Box<Self> {
        Self::new(Head::default(), address, true, false)
    }

    #[inline(never)]
    fn readdress(&mut self, address: &Arc<Address>) {
        self.address = address.clone();
    }

    /// Drops it, or keeps it for the thread's next copy.
    #[inline(always)]
    pub fn recycle(self: Box<Self>) {
        if self.small.is_some() { self.keep() } else { discard(self) }
    }

    /// A call, so that the caller's choice between the two stays a branch and its envelope stays in registers.
    #[inline]
    fn body_or<'a>(&'a self, stored: &'a [u8]) -> &'a [u8] {
        match self.small {
            Some((body, _)) => &self.bytes[..body.min(SMALL)],
            None => self.body.as_deref().unwrap_or(stored),
        }
    }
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
    /// The body as it is stored, and the extension.
    stored: [Lent<'a>; 2],
    slot: u32,
    /// The counts word as of the take. The rest of the header is not copied, since few callers want it.
    counts: u64,
    /// `None` if the header has been copied.
    home: Option<&'a Home>,
    copied: Option<Box<Owned>>,
}

impl<'a> Envelope<'a> {
    /// An envelope over a message that the caller holds. It allocates nothing.
    #[inline(always)]
    pub(crate) fn held(slot: u32, counts: u64, (body, extension): (&'a [u8], &'a [u8]), home: &'a Home) -> Self {
        Self { stored: [Lent::new(body), Lent::new(extension)], slot, counts, home: Some(home), copied: None }
    }

    /// An envelope over `content`, with a copy of the header.
    pub(crate) fn new(
        slot: u32,
        head: Head,
        shape: Shape,
        content: &'a [u8],
        address: &Arc<Address>,
        in_flight: bool,
    ) -> Self {
        let copied = Some(Owned::new(head, address, in_flight, shape.compressed));
        Self {
            stored: <[_; 2]>::from(content.split_at(shape.body as usize)).map(Lent::new),
            slot,
            counts: head.counts,
            home: None,
            copied,
        }
    }

    /// Takes what needs dropping.
    #[inline(always)]
    pub(crate) fn take_owned(&mut self) -> Option<Box<Owned>> {
        self.copied.take()
    }

    /// Moves the envelope out a field at a time. See `Delivery::unshared`.
    #[inline(always)]
    pub(crate) fn unshared(&mut self) -> Self {
        Self { copied: self.copied.take(), ..*self }
    }

    #[inline(always)]
    fn copied(&self) -> Option<&Owned> {
        self.copied.as_deref()
    }

    /// Decompresses the body and fetches the note of an envelope from [`Envelope::new`], while the
    /// message is held or pinned. `None` if the body is damaged.
    pub(crate) fn unpack(self, shared: &Shared) -> Option<Self> {
        let note = shared.arena.attachments().note(self.slot, &self.copied()?.head);
        self.unpack_with(note.as_deref())
    }

    /// The same, with a note that has been fetched.
    pub(crate) fn unpack_with(mut self, note: Option<&[u8]>) -> Option<Self> {
        let stored = self.stored_body();
        let copied = self.copied.as_mut()?;
        copied.note = note.map(|text| String::from_utf8_lossy(text).into_owned());
        if copied.compressed {
            copied.body = Some(decompress(stored)?);
        }
        Some(self)
    }

    /// Copies whatever is borrowed.
    #[inline(always)]
    pub(crate) fn detach(&mut self) -> Envelope<'static> {
        let (body, extension) = (self.stored[0].get(), self.stored[1].get());
        let copied = match self.home {
            Some(home) if body.len() + extension.len() <= SMALL => {
                let mut copied = ManuallyDrop::new(Owned::spare().unwrap_or_else(|| Owned::first(&home.address)));
                if !Arc::ptr_eq(&copied.address, &home.address) {
                    copied.readdress(&home.address);
                }
                (copied.head, copied.small) = (self.head(), Some((body.len(), extension.len())));
                copy_private(&mut copied.bytes[..body.len()], body);
                if !extension.is_empty() {
                    copy_private(&mut copied.bytes[body.len()..][..extension.len()], extension);
                }
                Some(ManuallyDrop::into_inner(copied))
            }
            _ => self.unshared().copy_any(),
        };
        Envelope { stored: [Lent::new(&[]); 2], slot: self.slot, counts: self.counts, home: None, copied }
    }

    #[inline(never)]
    fn copy_any(mut self) -> Option<Box<Owned>> {
        let (body, extension) = (self.stored[0].get(), self.stored[1].get());
        let mut copied =
            self.home.map(|home| Owned::new(self.head(), &home.address, true, false)).or(self.copied.take())?;
        if copied.small.is_none() {
            copied.body.get_or_insert_with(|| body.into());
            copied.extension.get_or_insert_with(|| extension.into());
        }
        Some(copied)
    }

    #[inline(always)]
    fn head(&self) -> Head {
        let Some(home) = self.home else { return self.copied().map_or_else(Head::default, |copied| copied.head) };
        Head { counts: self.counts, ..home.shared.arena.headers().get_in_stream(self.slot) }
    }

    #[inline(always)]
    fn stored_body(&self) -> &'a [u8] {
        self.stored[0].get()
    }

    /// Lets go of the bytes in the mapping.
    pub(crate) fn forget_borrowed(&mut self) {
        self.stored = [Lent::new(&[]); 2];
    }

    pub(crate) fn extension(&self) -> &[u8] {
        let copied = self.copied().and_then(|copied| match copied.small {
            Some((body, extension)) => copied.bytes.get(body..body + extension),
            None => copied.extension.as_deref(),
        });
        copied.unwrap_or(self.stored[1].get())
    }

    fn address(&self) -> Option<&Address> {
        self.home.map(|home| &*home.address).or_else(|| Some(&self.copied()?.address))
    }

    /// The body, as it was pushed or last updated.
    #[inline(always)]
    pub fn body(&self) -> &[u8] {
        let stored = self.stored_body();
        self.copied().map_or(stored, |copied| copied.body_or(stored))
    }

    /// The id that the push returned.
    #[inline]
    pub fn id(&self) -> Id {
        Id::of(self.slot, &self.head(), self.extension())
    }

    /// For bindings that copy every header: the id, the priority, the persistence, and the born and queue timestamps, from
    /// one reading. `None` unless it is a delivery with no optional header and no note, and was born on the store's host.
    #[doc(hidden)]
    #[inline(always)]
    pub fn plain_headers(&self) -> Option<(Id, u8, bool, u64, u64)> {
        let home = self.home.filter(|_| self.stored[1].get().is_empty())?;
        let head = home.shared.arena.headers().get_in_stream(self.slot);
        Some((Id::new(head.identity(self.slot)), head.priority(), head.has(PERSISTENT), head.born(), head.queued()))
    }

    /// The name of the queue that it is in now.
    pub fn destination(&self) -> &str {
        self.address().map_or("", |address| &address.queue)
    }

    /// From 1 to 10.
    #[inline]
    pub fn priority(&self) -> u8 {
        // The label lies beside the state word. The rest of the header is on a line that the producer still has.
        self.home
            .map_or_else(|| self.head().label, |home| home.shared.arena.states().front(self.slot).label())
            .priority()
    }

    /// Whether its push waited for the disk.
    pub fn is_persistent(&self) -> bool {
        self.head().has(PERSISTENT)
    }

    /// Whether the body is stored compressed.
    pub fn is_compressed(&self) -> bool {
        self.copied().is_some_and(|copied| copied.compressed)
    }

    /// When it was first pushed, in Unix milliseconds. This can be a few milliseconds early.
    pub fn born_timestamp(&self) -> u64 {
        extension::number(self.extension(), BORN_TIME).unwrap_or(self.head().born())
    }

    /// The name of the host that first pushed it.
    pub fn born_host(&self) -> &str {
        extension::text(self.extension(), BORN_HOST)
            .unwrap_or_else(|| self.address().map_or("", |address| &address.home_host))
    }

    /// When it was pushed, requeued, forwarded or released from a delay, in Unix milliseconds.
    pub fn queue_timestamp(&self) -> u64 {
        self.head().queued()
    }

    /// How often it has been delivered, counting a delivery in progress. It stops at about a million.
    #[inline]
    pub fn delivery_count(&self) -> u32 {
        Counts::decode(self.counts).deliveries + u32::from(self.copied().is_none_or(|copied| copied.in_flight))
    }

    /// How often it has failed in this queue.
    #[inline]
    pub fn requeue_count(&self) -> u32 {
        Counts::decode(self.counts).failures
    }

    /// The producer's own name for it.
    pub fn key(&self) -> Option<&str> {
        extension::text(self.extension(), KEY)
    }

    /// See [`Message::group`].
    pub fn group(&self) -> Option<&str> {
        extension::text(self.extension(), GROUP)
    }

    /// See [`Message::dedup`].
    pub fn dedup(&self) -> Option<&str> {
        extension::text(self.extension(), DEDUP)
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
        self.copied()?.note.as_deref()
    }

    /// A new message with the same body, key, group, ids, properties, born time and host, priority,
    /// compression and time of expiry. If this message is on a disk, the new one has its persistence too.
    ///
    /// It has no de-duplication key, since that would make it a duplicate of this one.
    pub fn to_message(&self) -> Message<'_> {
        let mut message = Message::new(self.body()).born_timestamp(self.born_timestamp()).born_host(self.born_host());
        // The default stays unset, which a FIFO queue demands.
        message.priority =
            Some(self.priority()).filter(|&priority| priority != crate::format::word::DEFAULT_LEVEL).unwrap_or(0);
        // In memory nobody chose that it be transient.
        message.persistent = self.address().is_some_and(|address| address.on_disk).then(|| self.is_persistent());
        let extras = message.extras_mut();
        for tag in [KEY, GROUP, CORRELATION_ID, TRACE_ID] {
            extension::text(self.extension(), tag).into_iter().for_each(|text| _ = extras.texts.set(tag, text));
        }
        extras.properties = self.properties().map(|(name, value)| (name.into(), value)).collect();
        extras.expires_at = self.expires_at();
        extras.compress = self.is_compressed();
        message
    }
}

impl Drop for Envelope<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(copied) = self.copied.take() {
            copied.recycle();
        }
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
