//! What to measure.

use serde::{Deserialize, Serialize};

/// How messages move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pattern {
    /// Producers send as fast as consumers receive.
    Stream,
    /// One message at a time goes to another process, and comes back through a second queue.
    RoundTrip,
    /// One producer sends this many a second. Latency counts from when each was due, not from when it was sent.
    Paced(u64),
    /// Each process sends this many, and then receives as many. There are no separate consumers.
    Cycle(usize),
    /// Producers only send. What they sent is received and checked once the clock has stopped.
    Fill,
}

/// What a side does when the queue is empty or full.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    /// Uses the queue's own blocking calls.
    Sleep,
    /// Offers its core to others, and tries again.
    Yield,
    /// Tries again after this many pause instructions.
    Spin(u32),
}

impl Wait {
    /// Waits once, for a queue that is polled.
    #[inline]
    pub fn pause(self) {
        match self {
            Self::Sleep => std::thread::sleep(std::time::Duration::from_micros(50)),
            Self::Yield => std::thread::yield_now(),
            Self::Spin(pauses) => (0..pauses).for_each(|_| std::hint::spin_loop()),
        }
    }
}

/// Messages that wait in the queue throughout a [`Pattern::Cycle`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backlog {
    /// None.
    Empty,
    /// This many of the same priority, so each new message queues behind them.
    Ahead(usize),
    /// This many of a lower priority, which new messages overtake.
    Below(usize),
}

/// One measurement's settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Case {
    /// How messages move.
    pub pattern: Pattern,
    /// Bytes in a body: a multiple of eight.
    pub size: usize,
    /// Sending processes, up to 256.
    pub producers: usize,
    /// Receiving processes.
    pub consumers: usize,
    /// Whether each producer has a queue and a consumer to itself.
    pub paired: bool,
    /// Whether every consumer gets every message.
    #[serde(default)]
    pub fans_out: bool,
    /// Priorities in use, from one to ten, drawn at random.
    pub levels: u8,
    /// Messages in a call. With more than one, there is at most one consumer.
    pub batch: usize,
    /// How both sides wait.
    pub wait: Wait,
    /// Whether the queue's files are on disk rather than on tmpfs.
    pub disk: bool,
    /// Whether a send returns only once the message is on the disk.
    pub persistent: bool,
    /// Messages that the queue holds.
    pub capacity: usize,
    /// What waits in it meanwhile.
    pub backlog: Backlog,
    /// How long producers send, after a warm-up of as long, up to 25 ms.
    pub millis: u64,
}

impl Default for Case {
    /// 64 bytes, one to one, with a new store's settings.
    fn default() -> Self {
        Self {
            pattern: Pattern::Stream,
            size: 64,
            producers: 1,
            consumers: 1,
            paired: false,
            fans_out: false,
            levels: 1,
            batch: 1,
            wait: Wait::Sleep,
            disk: false,
            persistent: false,
            capacity: 16_384,
            backlog: Backlog::Empty,
            millis: 20,
        }
    }
}

impl Case {
    /// How many producers and consumers take part. Producers have the first seats.
    pub fn seats(&self) -> usize {
        match self.pattern {
            Pattern::Cycle(_) | Pattern::Fill => self.producers,
            _ => self.producers + self.consumers,
        }
    }

    /// How many separate queues it needs.
    pub fn lanes(&self) -> usize {
        match self.pattern {
            Pattern::RoundTrip => 2,
            _ if self.paired => self.producers,
            _ => 1,
        }
    }
}
