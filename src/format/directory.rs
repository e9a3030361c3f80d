//! Entries of the queue directory and of the peer table.

use super::bits::Field;
use super::checksum::digest;
use super::record::FAILURES;
use super::word::DEFAULT_LEVEL;

/// Words that hold the name of a queue, a consumer or a host.
pub const NAME_WORDS: usize = 8;
/// The longest such name, in bytes.
pub const MAX_NAME: usize = 8 * NAME_WORDS;

/// Offsets in a queue's entry. The first line is read on every push and take, and seldom written.
pub mod queue {
    /// Words in an entry.
    pub const WORDS: usize = 32;
    /// A bit for each level that was ever listed in.
    pub const LEVELS: usize = 0;
    /// The parked set's version.
    pub const VERSION: usize = 1;
    /// Set while a consumer that will take any message may be asleep.
    pub const TAKERS: usize = 2;
    /// Set while someone who may leave a message where it is may be asleep.
    pub const WATCHERS: usize = 3;
    /// The consumer that has the queue to itself, if one has.
    pub const SOLO: usize = 4;
    /// The hash of the name. Setting it reserves the entry.
    pub const NAME_HASH: usize = 8;
    /// The [`Settings`](super::Settings). Whoever sets them first decides.
    pub const SETTINGS: usize = 9;
    /// Set once the entry is whole, and on disk.
    pub const OPEN: usize = 10;
    /// The futex that takers sleep on.
    pub const FUTEX: usize = 16;
    /// The name.
    pub const NAME: usize = 24;

    /// The address of the entry of `queue`.
    #[inline(always)]
    pub const fn entry(queue: u16) -> u16 {
        crate::format::header::WORDS as u16 + queue * WORDS as u16
    }
}

/// Offsets in a peer's entry.
pub mod peer {
    /// Words in an entry.
    pub const WORDS: usize = 16;
    /// The [`Role`](super::Role), or zero if the entry is free.
    pub const ROLE: usize = 0;
    /// The process id. It is for display: liveness is never judged by it.
    pub const PID: usize = 1;
    /// For each of its two actors, what it is about to change with a plain store, or the slot that it is filling.
    pub const MARKS: usize = 2;
    /// For each of its two actors, a bit for each domain that it works in.
    pub const DOMAINS: usize = 4;
    /// For each of its two actors, the slot of the message that it last marked for a take.
    pub const AIMS: usize = 6;
    /// The name.
    pub const NAME: usize = 8;
}

/// What a peer is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Housekeeping and management.
    Store = 1,
    /// Pushes.
    Producer = 2,
    /// Takes.
    Consumer = 3,
    /// Reads events.
    Listener = 4,
}

const SET: u64 = 1 << 63;
const FIFO: Field = Field::new(62, 1);
const ATTEMPTS: Field = Field::new(36, 18);
const LEASE: Field = Field::new(0, 36);

/// The largest `max_attempts`.
pub const MAX_ATTEMPTS: u32 = FAILURES.max() as u32;
/// The longest lease, in milliseconds: a little over two years.
pub const MAX_LEASE: u64 = LEASE.max();

/// A queue's settings, which never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Strict write order, with no priorities.
    pub fifo: bool,
    /// Failures that make a dead letter. Zero for no limit.
    pub max_attempts: u32,
    /// Milliseconds of silence that cost a holder its message. Zero for no limit.
    pub lease: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { fifo: false, max_attempts: 10, lease: 0 }
    }
}

impl Settings {
    /// The settings word, which is never zero.
    pub const fn encode(self) -> u64 {
        SET | FIFO.put(self.fifo as u64) | ATTEMPTS.put(self.max_attempts as u64) | LEASE.put(self.lease)
    }

    /// The inverse of [`Settings::encode`].
    pub const fn decode(bits: u64) -> Self {
        Self { fifo: FIFO.get(bits) != 0, max_attempts: ATTEMPTS.get(bits) as u32, lease: LEASE.get(bits) }
    }

    /// The level at which a message of `priority` waits in this queue.
    #[inline(always)]
    pub const fn level(self, priority: u8) -> u8 {
        if self.fifo { DEFAULT_LEVEL } else { priority }
    }
}

/// The hash of a queue's name. It is never zero.
pub fn name_hash(name: &str) -> u64 {
    digest(name.as_bytes()) | 1
}
