//! The lines of a dump that are not messages. A dump is a store, its queues, the messages, and an end.

use quoit::{Queue, Store};
use serde::{Deserialize, Serialize};

use crate::settings::Settings;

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
        /// Older dumps lack this, the first capacity, the maximum size and the mode.
        peers: Option<usize>,
        first_capacity: Option<usize>,
        max_size: Option<u64>,
        /// The file's permissions, in octal.
        mode: Option<String>,
        messages: u64,
    },
    Queue {
        name: String,
        #[serde(flatten)]
        settings: Settings,
    },
    /// Without this, the dump was cut short.
    End { messages: u64 },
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
            mode: Some(format!("{:04o}", store.mode()?)),
            messages,
        })
    }

    pub fn of_queue(queue: &Queue) -> Self {
        // In memory nobody chose that it be transient.
        let transient = queue.is_transient() && queue.store().is_durable();
        Self::Queue { name: queue.name().into(), settings: Settings { transient, ..Settings::of(queue) } }
    }

    /// Whether `line` is meant as a frame, by the name of its first field.
    pub fn starts(line: &[u8]) -> bool {
        line.splitn(3, |&byte| byte == b'"').nth(1).is_some_and(|name| matches!(name, b"store" | b"queue" | b"end"))
    }
}
