//! A message as a JSON object.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use quoit::{DeadReason, Envelope, Message, Snapshot, State};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::limit::fits_as_text;
use super::properties::Properties;
use crate::target::state_named;
use crate::terminal::preview;

/// What every message without a priority shows, even in a FIFO queue, which refuses to be given one.
const DEFAULT_PRIORITY: i64 = 5;

/// What `--json` and `dump` print for a message, and what `push --jsonl` and `load` read.
///
/// A doubled `Option` is a field that listings always have, as `null` if need be, and a take leaves out.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Record {
    #[serde(deserialize_with = "small")]
    pub id: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_base64: Option<String>,
    #[serde(deserialize_with = "whole")]
    pub priority: Option<i64>,
    pub destination: Option<String>,
    #[serde(deserialize_with = "whole")]
    pub born_timestamp: Option<u64>,
    pub born_host: Option<String>,
    #[serde(deserialize_with = "whole")]
    pub queue_timestamp: Option<u64>,
    #[serde(deserialize_with = "whole")]
    pub delivery_count: Option<u32>,
    #[serde(deserialize_with = "whole")]
    pub requeue_count: Option<u32>,
    pub persistent: Option<bool>,
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "label")]
    pub group: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "label")]
    pub dedup: Option<String>,
    pub properties: Properties,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compressed: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "whole")]
    pub original_delay_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "whole")]
    pub expires_at: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holder: Option<Option<String>>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "whole")]
    pub holder_pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Option<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "whole")]
    pub due_at: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub promoted: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits_for_group: Option<bool>,
    /// The queue that knows its de-duplication key, unless that is its own. It is `null` if none does.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "even_null")]
    pub dedup_queue: Option<Option<String>>,
}

/// Why a message is a dead letter, for programs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    MaxAttempts,
    Rejected,
    Damaged,
}

impl From<DeadReason> for Cause {
    fn from(reason: DeadReason) -> Self {
        match reason {
            DeadReason::MaxAttempts => Self::MaxAttempts,
            DeadReason::Damaged => Self::Damaged,
            _ => Self::Rejected,
        }
    }
}

/// Reads a string, or a number as its digits. Those are taken from the text, since a parser would round two long numbers to
/// one. Data frames write `7` as `7.0`.
fn label<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let json = <&RawValue>::deserialize(deserializer)?.get();
    let refusal = || D::Error::custom(format!("expected a string or a number, and found {}", preview(json, 40)));
    if !json.starts_with(|c: char| c == '-' || c.is_ascii_digit()) {
        return serde_json::from_str(json).map_err(|_| refusal());
    }
    let whole = json.split_once('.').filter(|parts| parts.1.bytes().all(|digit| digit == b'0'));
    Ok(Some(whole.map_or(json, |parts| parts.0).into()))
}

/// Tells a field that is `null` from one that is missing.
fn even_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<String>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

/// Reads any value that is short. Its length is checked first, since a tree takes many times the room of its text.
pub(super) fn small<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Json>, D::Error> {
    let (text, limit) = (<&RawValue>::deserialize(deserializer)?.get(), quoit::limits::KEY);
    if text.len() > limit {
        return Err(D::Error::custom(format!("it is too large: {} bytes, and the limit is {limit}", text.len())));
    }
    serde_json::from_str(text).map_err(|_| D::Error::custom(format!("cannot read {}", preview(text, 40))))
}

/// Reads a whole number, also as data frames and spreadsheets write one: `9.0` or `"9"`.
fn whole<'de, D: Deserializer<'de>, T: TryFrom<i128>>(deserializer: D) -> Result<Option<T>, D::Error> {
    let Some(json) = small(deserializer)? else { return Ok(None) };
    let number = match &json {
        Json::Number(number) => number.as_i128().or(number.as_f64().filter(|n| n.fract() == 0.0).map(|n| n as i128)),
        Json::String(text) => text.parse().ok(),
        _ => None,
    };
    let number = number.and_then(|number| T::try_from(number).ok());
    number.map(Some).ok_or_else(|| D::Error::custom(format!("expected a whole number in range, and found {json}")))
}

/// Bytes as text, or else as base64.
pub(super) fn text_or_base64(bytes: &[u8]) -> (Option<String>, Option<String>) {
    let text = str::from_utf8(bytes).ok().filter(|text| fits_as_text(text));
    (text.map(String::from), text.is_none().then(|| BASE64_STANDARD.encode(bytes)))
}

/// The inverse, for the fields `name` and `name_base64`.
pub(super) fn bytes_of(name: &str, text: &Option<String>, base64: &Option<String>) -> Result<Vec<u8>> {
    match (text, base64) {
        (Some(text), None) => Ok(text.clone().into_bytes()),
        (None, Some(encoded)) => {
            BASE64_STANDARD.decode(encoded).map_err(|cause| anyhow!("\"{name}_base64\" is not base64: {cause}"))
        }
        (None, None) => bail!("it has neither \"{name}\" nor \"{name}_base64\""),
        (Some(_), Some(_)) => bail!("it has both \"{name}\" and \"{name}_base64\""),
    }
}

/// Why a message is a dead letter, in words.
pub(super) fn in_words(reason: DeadReason, note: Option<&str>) -> String {
    match (reason, note.filter(|note| !note.is_empty())) {
        (DeadReason::Rejected, Some(note)) => note.into(),
        (reason, Some(note)) => format!("{reason}: {note}"),
        (reason, None) => reason.to_string(),
    }
}

impl Record {
    /// The body and headers of a message.
    pub fn of(message: &Envelope<'_>) -> Self {
        let (body, body_base64) = text_or_base64(message.body());
        Self {
            id: Some(message.id().to_string().into()),
            body,
            body_base64,
            priority: Some(message.priority().into()),
            destination: Some(message.destination().into()),
            born_timestamp: Some(message.born_timestamp()),
            born_host: Some(message.born_host().into()),
            queue_timestamp: Some(message.queue_timestamp()),
            delivery_count: Some(message.delivery_count()),
            requeue_count: Some(message.requeue_count()),
            persistent: Some(message.is_persistent()),
            key: message.key().map(String::from),
            group: message.group().map(String::from),
            dedup: message.dedup().map(String::from),
            properties: Properties(message.properties().map(|(name, value)| (name.into(), value)).collect()),
            correlation_id: message.correlation_id().map(String::from),
            trace_id: message.trace_id().map(String::from),
            compressed: message.is_compressed().then_some(true),
            original_delay_ms: message.delay().map(|delay| delay.as_millis() as u64),
            expires_at: message.expires_at(),
            note: message.note().map(String::from),
            ..Self::default()
        }
    }

    /// The same, with its state.
    pub fn listed(message: &Snapshot) -> Self {
        Self {
            state: Some(message.state().to_string()),
            holder: Some(message.holder().map(|holder| holder.name.clone())),
            holder_pid: message.holder().map(|holder| holder.pid),
            reason: Some(Self::reason(message)),
            progress: message.progress().map(String::from),
            cause: message.reason().map(Cause::from),
            due_at: message.due_at(),
            promoted: message.is_promoted().then_some(true),
            waits_for_group: message.waits_for_group().then_some(true),
            dedup_queue: (message.dedup().is_some() && message.dedup_queue() != Some(message.destination()))
                .then(|| message.dedup_queue().map(String::from)),
            ..Self::of(message)
        }
    }

    /// Why a message is a dead letter, in words.
    pub fn reason(message: &Snapshot) -> Option<String> {
        Some(in_words(message.reason()?, message.note()))
    }

    /// A new message with the body and the headers. `defaults` sets headers first, so that the record's own win.
    pub fn to_message(&self, defaults: impl FnOnce(Message<'static>) -> Message<'static>) -> Result<Message<'static>> {
        let mut message = defaults(bytes_of("body", &self.body, &self.body_base64)?.into());
        let priority = self.priority.filter(|&priority| priority != DEFAULT_PRIORITY);
        message = priority.and_then(|priority| priority.try_into().ok()).into_iter().fold(message, Message::priority);
        message = match self.persistent {
            Some(true) => message.persistent(),
            Some(false) => message.transient(),
            None => message,
        };
        if self.compressed == Some(true) {
            message = message.compress();
        }
        message = self.key.iter().fold(message, Message::key);
        message = self.group.iter().fold(message, Message::group);
        message = self.dedup.iter().fold(message, Message::dedup);
        message = self.correlation_id.iter().fold(message, Message::correlation_id);
        message = self.trace_id.iter().fold(message, Message::trace_id);
        message = self.born_host.iter().fold(message, Message::born_host);
        message = self.born_timestamp.into_iter().fold(message, Message::born_timestamp);
        message = self.expires_at.into_iter().fold(message, Message::expires_at);
        message = self.due_at.into_iter().fold(message, Message::due_at);
        Ok(self.properties.0.iter().fold(message, |message, (name, value)| message.property(name, value.clone())))
    }

    /// The message as it was listed, with its counts and state too. One that was in flight is ready.
    pub fn restore(&self) -> Result<Message<'static>> {
        let mut message = self.to_message(|message| message)?;
        if let Some(delay) = self.original_delay_ms {
            message = message.delay(Duration::from_millis(delay)).due_at(self.due_at.unwrap_or(0));
        }
        message = message.counts(self.delivery_count.unwrap_or(0), self.requeue_count.unwrap_or(0));
        message = self.dedup_queue.iter().map(Option::as_deref).fold(message, Message::dedup_queue);
        message = self.queue_timestamp.into_iter().fold(message, Message::queue_timestamp);
        let state = self.state.as_deref().unwrap_or("ready");
        if state_named(state).with_context(|| format!("there is no state {state:?}"))? != State::Dead {
            return Ok(self.note.iter().fold(message, Message::note));
        }
        let note = self.note.as_deref();
        Ok(match self.cause {
            Some(Cause::MaxAttempts) => message.dead(DeadReason::MaxAttempts, note),
            Some(Cause::Rejected) => message.dead(DeadReason::Rejected, note),
            _ => message.dead(DeadReason::Rejected, self.reason.as_ref().and_then(Option::as_deref).or(note)),
        })
    }
}
