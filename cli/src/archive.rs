//! The lines of a dump that are not messages. A dump is a store, its queues, the messages, what is remembered of those
//! that have ended, each topic with its records and subscribers, and an end.

use anyhow::{Context, Result};
use quoit::{Memory, Queue, Remembered, Standing, Store};
use serde::{Deserialize, Serialize};

use crate::json::{Answer, Body};
use crate::settings::{Overflow, Settings};

/// The version of the dump's form.
pub const VERSION: u32 = 1;

/// An object with one field, which is named after its variant. No message has a field of such a name.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Frame {
    /// `messages` was counted beforehand, and serves only to show progress.
    Store {
        version: u32,
        capacity: usize,
        slot_size: usize,
        heap: usize,
        /// Older dumps lack this, the first capacity, the maximum size, the keys and the mode.
        peers: Option<usize>,
        first_capacity: Option<usize>,
        max_size: Option<u64>,
        keys: Option<usize>,
        /// The file's permissions, in octal.
        mode: Option<String>,
        messages: u64,
    },
    Queue {
        name: String,
        #[serde(flatten)]
        settings: Settings,
    },
    KnownKey(KnownKey),
    Outcome(KeptOutcome),
    Topic(DumpedTopic),
    Record(DumpedRecord),
    Subscriber {
        topic: String,
        name: String,
        offset: u64,
    },
    /// Without this, the dump was cut short.
    End {
        messages: u64,
        /// Only if there are any.
        #[serde(skip_serializing_if = "Option::is_none")]
        records: Option<u64>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DumpedTopic {
    pub name: String,
    pub size: usize,
    /// The size that is sure to hold its records in any store.
    pub size_of_copy: usize,
    pub when_full: Overflow,
    pub first_offset: u64,
    /// As it was when its dump began. This serves only to show progress.
    pub next_offset: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DumpedRecord {
    pub topic: String,
    pub offset: u64,
    pub timestamp: u64,
    #[serde(flatten)]
    pub body: Body,
}

/// The de-duplication key of a message that has ended.
#[derive(Debug, Serialize, Deserialize)]
pub struct KnownKey {
    queue: String,
    id: String,
    ended_at: u64,
    /// In hex. The key itself is not kept.
    digest: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct KeptOutcome {
    queue: String,
    ended_at: u64,
    #[serde(flatten)]
    answer: Answer,
}

impl KnownKey {
    pub fn memory(self) -> Result<Memory> {
        let digest = u128::from_str_radix(&self.digest, 16).ok().context("\"digest\" must be 32 hex digits")?;
        let what = Remembered::Key(digest.to_be_bytes());
        Ok(Memory { queue: self.queue, id: self.id.parse()?, ended_at: self.ended_at, what })
    }
}

impl KeptOutcome {
    pub fn memory(self) -> Result<Memory> {
        let what = Remembered::Outcome(self.answer.outcome()?);
        Ok(Memory { queue: self.queue, id: self.answer.id.parse()?, ended_at: self.ended_at, what })
    }
}

impl Frame {
    pub fn of_store(store: &Store, messages: u64) -> quoit::Result<Self> {
        Ok(Self::Store {
            version: VERSION,
            capacity: store.capacity(),
            slot_size: store.slot_size(),
            heap: store.heap_size(),
            peers: Some(store.peers()),
            first_capacity: Some(store.first_capacity()),
            max_size: store.max_size(),
            keys: Some(store.keys()),
            mode: Some(format!("{:04o}", store.mode()?)),
            messages,
        })
    }

    pub fn of_queue(queue: &Queue) -> Self {
        // In memory nobody chose that it be transient.
        let transient = queue.is_transient() && queue.store().is_durable();
        Self::Queue { name: queue.name().into(), settings: Settings { transient, ..Settings::of(queue) } }
    }

    pub fn of_memory(Memory { queue, id, ended_at, what }: Memory) -> Option<Self> {
        match what {
            Remembered::Key(digest) => {
                let digest = format!("{:032x}", u128::from_be_bytes(digest));
                Some(Self::KnownKey(KnownKey { queue, id: id.to_string(), ended_at, digest }))
            }
            Remembered::Outcome(outcome) => {
                Some(Self::Outcome(KeptOutcome { queue, ended_at, answer: Answer::of(id, &Standing::Ended(outcome)) }))
            }
            _ => None,
        }
    }

    /// Whether `line` is meant as a frame, by the name of its first field.
    pub fn starts(line: &[u8]) -> bool {
        line.splitn(3, |&byte| byte == b'"').nth(1).is_some_and(|name| {
            matches!(
                name,
                b"store" | b"queue" | b"known_key" | b"outcome" | b"topic" | b"record" | b"subscriber" | b"end"
            )
        })
    }
}
