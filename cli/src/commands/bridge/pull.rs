//! Asking the consumer for messages, one request at a time.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use async_nats::{Client, Message, StatusCode, Subject};
use serde_json::json;

use super::jetstream::Consumer;
use super::link::SILENCE;

/// How long the server keeps a request. A stopping bridge waits for this, so that nothing is sent to it afterwards.
const EXPIRY: Duration = Duration::from_millis(500);

/// Names a message of the stream, across its deliveries. The time tells apart the streams that a name has had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mark {
    pub sequence: u64,
    pub stored_at: u64,
}

/// A delivery from JetStream.
#[derive(Debug)]
pub struct Arrival {
    pub mark: Mark,
    /// Where acknowledgements go.
    pub reply: Subject,
    pub message: Message,
    pub at: Instant,
    /// When JetStream last heard of it.
    pub renewed: Instant,
}

impl Mark {
    /// Reads `$JS.ACK.[domain.account.]stream.consumer.deliveries.sequence.delivery.time.pending[.more]`,
    /// and also gives `pending`: how many messages wait behind this one.
    fn of(reply: &str) -> Option<(Self, u64)> {
        let (mut tokens, mut count) = ([&[][..]; 10], 0);
        for (place, token) in tokens.iter_mut().zip(reply.strip_prefix("$JS.ACK.")?.as_bytes().split(|&b| b == b'.')) {
            (*place, count) = (token, count + 1);
        }
        let number = |index: usize| str::from_utf8(tokens[index + if count == 7 { 0 } else { 2 }]).ok()?.parse().ok();
        Some((Self { sequence: number(3)?, stored_at: number(5)? }, number(6)?))
    }
}

/// What a request may still bring.
#[derive(Debug)]
struct Request {
    messages: usize,
    bytes: usize,
    heard: Instant,
}

#[derive(Debug)]
pub struct Puller {
    /// A request's status comes to this, followed by its number.
    pub inbox: String,
    number: u64,
    open: Option<Request>,
    /// Whether the consumer has to be looked up again.
    broken: bool,
    ran_dry: bool,
}

impl Puller {
    pub fn new(client: &Client) -> Self {
        Self { inbox: client.new_inbox() + ".", number: 0, open: None, broken: false, ran_dry: false }
    }

    pub fn is_asking(&self) -> bool {
        self.open.is_some()
    }

    /// Whether the server has failed a request, or let it run out without a word.
    pub fn is_broken(&self, now: Instant) -> bool {
        self.broken || self.open.as_ref().is_some_and(|request| now > request.heard + EXPIRY + SILENCE)
    }

    /// Whether the last delivery had none behind it. It says so once.
    pub fn take_ran_dry(&mut self) -> bool {
        std::mem::take(&mut self.ran_dry)
    }

    pub fn reset(&mut self) {
        (self.open, self.broken) = (None, false);
    }

    pub async fn ask(&mut self, client: &Client, consumer: &Consumer, messages: usize, bytes: usize) -> Result<()> {
        let within = |wanted: usize, limit: usize| if limit == 0 { wanted } else { wanted.min(limit) };
        // A request that is smaller than the next message would get nothing, for ever.
        let bytes = within(bytes.max(client.max_payload() + 8192), consumer.config.max_bytes);
        let messages = within(messages, consumer.config.max_batch);
        self.number += 1;
        self.open = Some(Request { messages, bytes, heard: Instant::now() });
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}.{}", consumer.stream_name, consumer.name);
        let body = json!({ "batch": messages, "max_bytes": bytes, "expires": EXPIRY.as_nanos() as u64 });
        Ok(client
            .publish_with_reply(subject, format!("{}{}", self.inbox, self.number), body.to_string().into())
            .await?)
    }

    /// Accounts for what came to the inbox, and gives it back if it is a delivery.
    pub fn accept(&mut self, mut message: Message, now: Instant) -> Result<Option<Arrival>> {
        if let Some(((mark, pending), reply)) = message.reply.take().and_then(|reply| Some((Mark::of(&reply)?, reply)))
        {
            self.ran_dry = pending == 0;
            if let Some(request) = &mut self.open {
                let (messages, bytes) = (request.messages - 1, request.bytes.saturating_sub(message.length));
                self.open = (messages > 0 && bytes > 0).then_some(Request { messages, bytes, heard: now });
            }
            return Ok(Some(Arrival { mark, reply, message, at: now, renewed: now }));
        }
        if message.subject.get(self.inbox.len()..).and_then(|number| number.parse().ok()) == Some(self.number) {
            let text = message.description.unwrap_or_default();
            if text.starts_with("Exceeded MaxRequest") {
                bail!("the consumer refuses the bridge's requests: {text}");
            }
            self.open = None;
            self.broken |= message.status != Some(StatusCode::TIMEOUT) && !text.contains("Exceeds MaxBytes");
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_reply_subject_are_read() {
        let mark = Some((Mark { sequence: 20, stored_at: 40 }, 50));
        assert_eq!(Mark::of("$JS.ACK.s.c.1.20.30.40.50"), mark);
        assert_eq!(Mark::of("$JS.ACK._.hash.s.c.1.20.30.40.50.token"), mark);
        assert_eq!(Mark::of("_INBOX.a"), None);
    }
}
