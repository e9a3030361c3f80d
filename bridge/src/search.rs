//! Finding a message that broke the connection.
//!
//! The server stores any bytes as headers. async-nats hangs up on those that it cannot parse, and says nothing, so such a message never
//! arrives and takes the rest of its batch with it. The stream's API gives it in base64.

use std::ops::RangeInclusive;
use std::time::Instant;

use async_nats::jetstream::consumer::Info;
use async_nats::jetstream::response::Response;
use async_nats::jetstream::stream::RawMessage;
use async_nats::jetstream::{Context, ErrorCode};
use async_nats::{HeaderName, Message, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::acks::{Acks, GIVE_BACK};
use crate::pull::{Arrival, Mark};

#[derive(serde::Deserialize)]
struct Stored {
    message: RawMessage,
}

/// Whether async-nats can parse a delivery with this subject and these headers.
fn is_readable(subject: &str, headers: &[u8]) -> bool {
    let parse = || {
        let mut lines = str::from_utf8(headers).ok()?.lines();
        let status = lines.next()?.strip_prefix("NATS/1.0")?.trim().split(' ').next()?.trim();
        (status.is_empty() || status.parse::<StatusCode>().is_ok()).then_some(())?;
        // A line that starts with a space continues a header, if there is one just before.
        let mut continues = false;
        for line in lines {
            if !(line.is_empty() || (continues && line.starts_with(char::is_whitespace))) {
                line.split_once(':')?.0.parse::<HeaderName>().ok()?;
            }
            continues = !line.is_empty();
        }
        (!subject.contains(char::is_whitespace)).then_some(())
    };
    // In JSON, the server replaces the bytes of a subject that are not UTF-8.
    !subject.contains(char::REPLACEMENT_CHARACTER) && (headers.is_empty() || parse().is_some())
}

/// A walk through the messages that were delivered and not acknowledged when a request was cut off.
pub struct Search {
    left: RangeInclusive<u64>,
    /// How many more messages the request may have lost.
    lost: usize,
    /// Whether it has found an unreadable message. Those after it are then given back, and come again at once.
    found: bool,
}

impl Search {
    pub fn new() -> Self {
        Self { left: RangeInclusive::new(1, 0), lost: 0, found: false }
    }

    /// Goes on after a request that may have lost so many. No message is looked at twice.
    pub fn extend(&mut self, consumer: &Info, lost: usize) {
        let first = (*self.left.start()).max(consumer.ack_floor.stream_sequence + 1);
        *self = Self { left: first..=consumer.delivered.stream_sequence, lost, found: self.is_recalling() };
    }

    pub fn is_going(&self) -> bool {
        !self.left.is_empty()
    }

    /// Whether another request would meet the same trouble, or overtake the messages that are being given back.
    pub fn is_recalling(&self) -> bool {
        self.found && self.is_going()
    }

    /// Looks at the next message that is not `here`, and gives it if it is unreadable. The error means that JetStream did not answer.
    pub async fn step(
        &mut self,
        (context, consumer, subject): (&Context, &Info, &str),
        here: impl Fn(Mark) -> bool,
        acks: &mut Acks,
    ) -> Result<Option<Arrival>, ()> {
        let (stream, (next, last)) = (&consumer.stream_name, self.left.clone().into_inner());
        let request = json!({ "seq": next, "next_by_subj": subject });
        let stored = match context.request(format!("STREAM.MSG.GET.{stream}"), &request).await.map_err(drop)? {
            Response::Ok(Stored { message }) => Some(message).filter(|message| message.sequence <= last),
            Response::Err { error } if error.error_code() == ErrorCode::NO_MESSAGE_FOUND => None,
            Response::Err { .. } => return Err(()),
        };
        self.left = stored.as_ref().map_or(last, |stored| stored.sequence) + 1..=last;
        let Some(RawMessage { subject, sequence, payload, headers, time }) = stored else { return Ok(None) };
        let mark = Mark { sequence, stored_at: time.unix_timestamp_nanos() as u64 };
        if here(mark) || acks.recall(mark).is_some() {
            return Ok(None);
        }
        // The server finds a message by its number in the stream. That of the delivery only has to be a recent one.
        let (name, delivery) = (&consumer.name, consumer.delivered.consumer_sequence);
        let reply = format!("$JS.ACK.{stream}.{name}.1.{sequence}.{delivery}.{}.0", mark.stored_at).into();
        let headers = BASE64_STANDARD.decode(headers.unwrap_or_default()).map_err(drop)?;
        if is_readable(&subject, &headers) {
            if self.found && self.lost > 0 {
                self.lost -= 1;
                acks.add(mark, reply, GIVE_BACK);
            }
            return Ok(None);
        }
        self.found = true;
        let (payload, now) = (BASE64_STANDARD.decode(payload).map_err(drop)?, Instant::now());
        let (subject, length, payload) = (subject.into(), payload.len(), payload.into());
        let message = Message { subject, reply: None, payload, headers: None, status: None, description: None, length };
        Ok(Some(Arrival { mark, reply, message, unreadable: Some(headers), at: now, renewed: now }))
    }
}
