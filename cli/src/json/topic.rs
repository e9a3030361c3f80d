//! A topic's record as a JSON object.

use anyhow::Result;
use quoit::topic::Record;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::record::{bytes_of, small, text_or_base64};

/// A record's bytes, to flatten into an object.
#[derive(Debug, Serialize, Deserialize)]
pub struct Body {
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

impl Body {
    pub fn of(bytes: &[u8]) -> Self {
        let (body, body_base64) = text_or_base64(bytes);
        Self { body, body_base64 }
    }

    pub fn bytes(&self) -> Result<Vec<u8>> {
        bytes_of("body", &self.body, &self.body_base64)
    }
}

/// What `subscribe --json` prints, and `publish --jsonl` reads. That takes only the body, so the rest may be any short value.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TopicRecord {
    #[serde(deserialize_with = "small")]
    offset: Option<Json>,
    #[serde(deserialize_with = "small")]
    timestamp: Option<Json>,
    #[serde(deserialize_with = "small")]
    missed: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

impl TopicRecord {
    pub fn of(record: &Record<'_>) -> Self {
        let [offset, timestamp, missed] =
            [record.offset(), record.timestamp(), record.missed()].map(|n| Some(n.into()));
        let (body, body_base64) = text_or_base64(record);
        Self { offset, timestamp, missed, body, body_base64 }
    }

    pub fn bytes(&self) -> Result<Vec<u8>> {
        bytes_of("body", &self.body, &self.body_base64)
    }
}
