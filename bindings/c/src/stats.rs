//! Counts, totals and usage.

use quoit::{Stats, Store};

use crate::arguments::Growing;

/// The sizes of a queue, or of a whole store. They are exact when nothing is moving.
///
/// The totals, from `pushed` to `removed`, count from when a queue was made, and a store's are those of the queues that it
/// has. After a kill they can lack a message until the queue is next quiet.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_stats {
    pub size: usize,
    pub ready: usize,
    pub delayed: usize,
    pub in_flight: usize,
    pub dead: usize,
    /// How many messages the store holds, in all its queues together.
    pub capacity: usize,
    /// The ready messages of each priority. Priority 1 is at index 0.
    pub ready_by_priority: [usize; 10],
    /// How long ago the oldest ready message was queued, or zero if none is ready.
    pub oldest_ready_ms: u64,
    /// How many damaged messages the store has ever found.
    pub damaged: u64,
    /// Messages that have ever come in: pushed, committed or forwarded.
    pub pushed: u64,
    /// Those that were finished, or forwarded to another queue.
    pub finished: u64,
    /// Deliveries that ended in failure.
    pub failed: u64,
    /// Messages whose time to live ran out, and dead letters whose stay did.
    pub expired: u64,
    /// Messages that were dropped to make room.
    pub dropped: u64,
    /// Messages that were removed.
    pub removed: u64,
    /// The store's slots that are not free, whatever has them.
    pub slots_used: usize,
    /// Those of them whose messages have ended, and whose results are kept, or wait for their tickets to be closed.
    pub results: usize,
    /// Bytes of the store's heap that are in use.
    pub heap_used: usize,
    /// How many of the store's peers are in use.
    pub peers_used: usize,
    /// The version of the file's format.
    pub format: u64,
    /// How many `dedup` keys and grouped messages fit in the store now. That is none until the first comes.
    pub keys: usize,
    /// The store's `dedup` keys that are known, and its messages that have a group.
    pub keys_used: usize,
}

// SAFETY: the size comes first, and the rest are unpadded numbers.
unsafe impl Growing for quoit_stats {
    const NAME: &str = "quoit_stats";
    const FIRST_SIZE: usize = 144;
}

impl quoit_stats {
    pub(crate) fn new(stats: Stats, store: &Store) -> Self {
        Self {
            size: 0,
            ready: stats.ready,
            delayed: stats.delayed,
            in_flight: stats.in_flight,
            dead: stats.dead,
            capacity: stats.capacity,
            ready_by_priority: stats.ready_by_priority,
            oldest_ready_ms: stats.oldest_ready.map_or(0, |age| age.as_millis() as u64),
            damaged: stats.damaged,
            pushed: stats.pushed,
            finished: stats.finished,
            failed: stats.failed,
            expired: stats.expired,
            dropped: stats.dropped,
            removed: stats.removed,
            slots_used: stats.slots_used,
            results: stats.results,
            heap_used: stats.heap_used,
            peers_used: stats.peers_used,
            format: stats.format.into(),
            keys: store.keys(),
            keys_used: stats.keys_used,
        }
    }
}
