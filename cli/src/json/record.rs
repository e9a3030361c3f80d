//! A message as a JSON object.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use quoit::{DeadReason, Envelope, Snapshot};
use serde::{Deserialize, Serialize};

use super::properties::Properties;

/// What `--json` and `dump` print for a message, and what `push --jsonl` and `load` read.
///
/// A doubled `Option` is a field that listings always have, as `null` if need be, and a take leaves out.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Record {
    pub id: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_base64: Option<String>,
    pub priority: Option<i64>,
    pub destination: Option<String>,
    pub born_timestamp: Option<u64>,
    pub born_host: Option<String>,
    pub queue_timestamp: Option<u64>,
    pub delivery_count: Option<u32>,
    pub requeue_count: Option<u32>,
    pub persistent: Option<bool>,
    pub key: Option<String>,
    pub properties: Properties,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compressed: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub original_delay_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holder: Option<Option<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holder_pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Option<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub due_at: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub promoted: Option<bool>,
}

/// Why a message is a dead letter, for programs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    MaxAttempts,
    Rejected,
    Damaged,
}

impl Record {
    /// The body and headers of a message.
    pub fn of(message: &Envelope<'_>) -> Self {
        let text = str::from_utf8(message.body()).ok();
        Self {
            id: Some(message.id().to_string().into()),
            body: text.map(String::from),
            body_base64: text.is_none().then(|| BASE64_STANDARD.encode(message.body())),
            priority: Some(message.priority().into()),
            destination: Some(message.destination().into()),
            born_timestamp: Some(message.born_timestamp()),
            born_host: Some(message.born_host().into()),
            queue_timestamp: Some(message.queue_timestamp()),
            delivery_count: Some(message.delivery_count()),
            requeue_count: Some(message.requeue_count()),
            persistent: Some(message.is_persistent()),
            key: message.key().map(String::from),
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
            cause: message.reason().map(|reason| match reason {
                DeadReason::MaxAttempts => Cause::MaxAttempts,
                DeadReason::Damaged => Cause::Damaged,
                _ => Cause::Rejected,
            }),
            due_at: message.due_at(),
            ..Self::of(message)
        }
    }

    /// Why a message is a dead letter, in words.
    pub fn reason(message: &Snapshot) -> Option<String> {
        Some(match (message.reason()?, message.note().filter(|note| !note.is_empty())) {
            (DeadReason::Rejected, Some(note)) => note.into(),
            (reason, Some(note)) => format!("{reason}: {note}"),
            (reason, None) => reason.to_string(),
        })
    }
}
