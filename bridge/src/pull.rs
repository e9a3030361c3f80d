//! Asking the consumer for messages, one request at a time.
//!
//! The answers are read here. async-nats's `Stream` asks for more by itself, so a slow host could not leave work to others.
//! Its `Batch` takes the normal ends of a request with a size for errors, and a message with a status line for a status.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use async_nats::jetstream::consumer::PullConsumer;
use async_nats::jetstream::consumer::pull::BatchConfig;
use async_nats::jetstream::{self, Context};
use async_nats::{Message, StatusCode, Subject};

use crate::link::SILENCE;
use crate::wire;

/// How long the server keeps a request. A stopping bridge waits for this, so that nothing is sent to it afterwards.
const EXPIRY: Duration = Duration::from_millis(500);
/// What the server counts for a message beyond `max_payload`: its subject, and the one for acknowledgements.
const ENVELOPE: usize = 8192;

/// Names a message of the stream, across its deliveries. The time tells apart the streams that a name has had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    pub sequence: u64,
    pub stored_at: u64,
}

/// A delivery from JetStream.
pub struct Arrival {
    pub mark: Mark,
    /// Where acknowledgements go.
    pub reply: Subject,
    pub message: Message,
    /// Its headers as they are stored, if they cannot be read.
    pub unreadable: Option<Vec<u8>>,
    pub at: Instant,
    /// When JetStream last heard of it.
    pub renewed: Instant,
}

impl Arrival {
    /// With so few headers, a look at each is quicker than the map's own lookup.
    pub fn has(&self, header: &str) -> bool {
        self.message
            .headers
            .as_ref()
            .is_some_and(|headers| headers.iter().any(|(name, _)| AsRef::<str>::as_ref(name) == header))
    }

    pub fn is_grouped(&self) -> bool {
        self.has(wire::GROUP)
    }
}

/// What a request may still bring.
struct Request {
    messages: usize,
    bytes: usize,
    asked: Instant,
    heard: Instant,
}

pub struct Puller {
    context: Context,
    /// Reading a delivery takes a context, which is costly to clone.
    spare: Option<Context>,
    /// A request's status comes to this, followed by its number.
    pub inbox: String,
    number: u64,
    open: Option<Request>,
    /// Why the server failed the last request.
    failure: Option<String>,
    /// Whether the last delivery had none behind it.
    pub ran_dry: bool,
    /// When a request was made that found no more to be delivered again. The server sends those before any new message.
    pub past_repeats: Option<Instant>,
}

impl Puller {
    pub fn new(context: Context) -> Self {
        let inbox = context.client().new_inbox() + ".";
        Self { context, spare: None, inbox, number: 0, open: None, failure: None, ran_dry: false, past_repeats: None }
    }

    pub fn is_asking(&self) -> bool {
        self.open.is_some()
    }

    /// Why the consumer has to be looked up again, if it has.
    pub fn failure(&self, now: Instant) -> Option<&str> {
        let silent = self.open.as_ref().is_some_and(|request| now > request.heard + EXPIRY + SILENCE);
        self.failure.as_deref().or(silent.then_some("no answer"))
    }

    /// Gives up the open request, and says how many messages it may have lost on their way.
    pub fn reset(&mut self) -> usize {
        (self.failure, self.past_repeats) = (None, None);
        self.open.take().map_or(0, |request| request.messages)
    }

    pub async fn ask(&mut self, consumer: &PullConsumer, messages: usize, bytes: usize) -> Result<()> {
        let (config, largest) = (&consumer.cached_info().config, self.context.client().max_payload() + ENVELOPE);
        let limit = |setting: i64| usize::try_from(setting).ok().filter(|&limit| limit > 0).unwrap_or(usize::MAX);
        // A request that is smaller than the next message would get nothing, for ever. One with no size is always allowed.
        let (bytes, messages) = (bytes.max(largest), messages.min(limit(config.max_batch)));
        let sized = limit(config.max_bytes) >= largest;
        let (bytes, messages) = if sized {
            (bytes.min(limit(config.max_bytes)), messages)
        } else {
            (usize::MAX, messages.min(bytes / largest))
        };
        let request = BatchConfig {
            batch: messages,
            max_bytes: if sized { bytes } else { 0 },
            expires: Some(if config.max_expires.is_zero() { EXPIRY } else { config.max_expires.min(EXPIRY) }),
            group: config.priority_groups.first().cloned(),
            ..Default::default()
        };
        let now = Instant::now();
        (self.number, self.open) = (self.number + 1, Some(Request { messages, bytes, asked: now, heard: now }));
        Ok(consumer.request_batch(request, format!("{}{}", self.inbox, self.number).into()).await?)
    }

    /// Accounts for what came to the inbox, and gives it back if it is a delivery.
    pub fn accept(&mut self, message: Message, now: Instant) -> Result<Option<Arrival>> {
        let context = self.spare.take().unwrap_or_else(|| self.context.clone());
        let delivery = jetstream::Message { message, context };
        let Ok(info) = delivery.info() else { return self.end(&delivery).map(|()| None) };
        let mark = Mark { sequence: info.stream_sequence, stored_at: info.published.unix_timestamp_nanos() as u64 };
        self.ran_dry = info.pending == 0;
        if let Some(request) = self.open.take() {
            self.past_repeats = (info.delivered == 1).then_some(request.asked).or(self.past_repeats);
            let (messages, bytes) = (request.messages - 1, request.bytes.saturating_sub(delivery.length));
            self.open = (messages > 0 && bytes > 0).then_some(Request { messages, bytes, heard: now, ..request });
        }
        let mut message = delivery.message;
        self.spare = Some(delivery.context);
        Ok(message.reply.take().map(|reply| Arrival { mark, reply, message, unreadable: None, at: now, renewed: now }))
    }

    fn end(&mut self, status: &Message) -> Result<()> {
        let number = status.subject.get(self.inbox.len()..).and_then(|number| number.parse().ok());
        let Some(request) = self.open.take_if(|_| number == Some(self.number)) else { return Ok(()) };
        match (status.status, status.description.as_deref().unwrap_or("no responders")) {
            (Some(StatusCode::TIMEOUT), _) => self.past_repeats = Some(request.asked),
            (_, "Batch Completed" | "Message Size Exceeds MaxBytes") => {}
            (_, text) if text.starts_with("Bad Request") => bail!("the consumer refuses the bridge's requests: {text}"),
            (_, text) => self.failure = Some(text.into()),
        }
        Ok(())
    }
}
