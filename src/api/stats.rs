//! Counting messages.

use std::fmt;
use std::time::Duration;

use crate::format::header;
use crate::format::word::{PROMOTED, State as Word, TOP_LEVEL};
use crate::os::clock;
use crate::os::mapped::Mapped;
use crate::protocol::memory::Pair;
use crate::protocol::survey::Stage;
use crate::protocol::{Core, Memory};

/// Where a message is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// Waiting to be taken.
    Ready,
    /// Waiting for its time.
    Delayed,
    /// Taken, and not yet settled.
    InFlight,
    /// A dead letter.
    Dead,
}

impl State {
    /// Every state.
    pub const ALL: &[Self] = &[Self::Ready, Self::Delayed, Self::InFlight, Self::Dead];

    pub(crate) const fn stage(self) -> Stage {
        match self {
            Self::Ready => Stage::Ready,
            Self::Delayed => Stage::Delayed,
            Self::InFlight => Stage::InFlight,
            Self::Dead => Stage::Dead,
        }
    }

    pub(crate) const fn from_stage(stage: Stage) -> Self {
        Self::ALL[stage as usize]
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ready => "ready",
            Self::Delayed => "delayed",
            Self::InFlight => "in-flight",
            Self::Dead => "dead",
        })
    }
}

/// The sizes of a queue, or of a whole store. They are exact when nothing is moving, also after a crash.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
/// queue.producer()?.push("a")?;
/// let stats = queue.stats()?;
/// assert_eq!((stats.ready, stats.in_flight), (1, 0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Messages that wait to be taken.
    pub ready: usize,
    /// Messages that wait for their time.
    pub delayed: usize,
    /// Messages that have been taken and not yet settled.
    pub in_flight: usize,
    /// Dead letters.
    pub dead: usize,
    /// The ready messages of each priority, from 1 to 10.
    pub ready_by_priority: [usize; 10],
    /// How long ago the oldest ready message was queued.
    pub oldest_ready: Option<Duration>,
    /// How many messages the store holds, in all its queues together.
    pub capacity: usize,
    /// How many damaged messages the store has ever found.
    pub damaged: u64,
}

impl Stats {
    /// No messages yet, and the figures of the whole store.
    pub(crate) fn empty(core: &Core<Mapped>) -> Self {
        let damaged = core.mem.load(header::DAMAGED, Pair::Relaxed);
        Self { capacity: core.geo.capacity() as usize, damaged, ..Self::default() }
    }

    /// Counts the message in `slot`, which is at `stage`.
    pub(crate) fn add(&mut self, core: &Core<Mapped>, slot: u32, word: Word, stage: Stage, now: u64) {
        match stage {
            Stage::Ready => {
                let head = core.head(slot);
                let priority = match word {
                    Word::Ready(place) | Word::Parked(place) if place.level != PROMOTED => {
                        place.level.clamp(1, TOP_LEVEL)
                    }
                    _ => head.priority(),
                };
                self.ready += 1;
                self.ready_by_priority[usize::from(priority) - 1] += 1;
                self.oldest_ready =
                    self.oldest_ready.max(Some(Duration::from_millis(now.saturating_sub(head.queued()))));
            }
            Stage::Delayed => self.delayed += 1,
            Stage::InFlight => self.in_flight += 1,
            Stage::Dead => self.dead += 1,
        }
    }
}

/// The sizes of each queue that `wanted` likes, added up. One pass that only reads.
pub(crate) fn count(core: &Core<Mapped>, wanted: impl Fn(u8) -> bool) -> Stats {
    let (mut stats, now) = (Stats::empty(core), clock::wall());
    for (slot, word) in core.states() {
        if let Some((_, stage)) = Stage::of(word).filter(|found| wanted(found.0)) {
            stats.add(core, slot, word, stage, now);
        }
    }
    stats
}
