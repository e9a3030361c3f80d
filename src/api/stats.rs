//! Counting messages.

use std::fmt;
use std::time::Duration;

use crate::engine::Arena;
use crate::engine::ops::census::Status;
use crate::engine::parts::totals::Total;
use crate::format::preamble::VERSION;
use crate::format::v1;
use crate::format::word::State as Word;
use crate::os::clock;
use crate::os::mapped::Mapped;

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

    pub(crate) const fn status(self) -> Status {
        match self {
            Self::Ready => Status::Ready,
            Self::Delayed => Status::Delayed,
            Self::InFlight => Status::InFlight,
            Self::Dead => Status::Dead,
        }
    }

    pub(crate) const fn from_status(status: Status) -> Self {
        Self::ALL[status as usize]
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
/// The totals count from when a queue was made, and a store's are those of the queues that it has. After a kill they can lack
/// a message until the queue is next quiet; then `pushed` is again the sum of the four ways out and the four states.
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
    /// Those of them whose messages have ended, and whose results are kept, or wait for their tickets to be dropped.
    pub results: usize,
    /// The store's de-duplication keys that are known, and its messages that have a group. See [`Store::keys`](crate::Store::keys).
    pub keys_used: usize,
    /// Bytes of the store's heap that are in use.
    pub heap_used: usize,
    /// How many of the store's peers are in use.
    pub peers_used: usize,
    /// The version of the file's format.
    pub format: u32,
}

impl Stats {
    /// No messages yet, and the figures of the whole store.
    pub(crate) fn empty(arena: &Arena<Mapped>) -> Self {
        let damaged = arena.disk().damaged();
        Self {
            capacity: arena.now().capacity() as usize,
            damaged,
            heap_used: arena.heap().used() * arena.geo.sizes().block_size as usize,
            keys_used: keys_used(arena),
            peers_used: arena.peers().taken().count(),
            format: if arena.mem.file().has_image() { v1::VERSION } else { VERSION } as u32,
            ..Self::default()
        }
    }

    /// Adds the totals of `queue`.
    pub(crate) fn add_totals(&mut self, arena: &Arena<Mapped>, queue: u16) {
        let figures = arena.totals().figures(queue);
        self.pushed = self.pushed.wrapping_add(figures.entered());
        for (sum, total) in [
            (&mut self.finished, Total::Finished),
            (&mut self.failed, Total::Failed),
            (&mut self.expired, Total::Expired),
            (&mut self.dropped, Total::Dropped),
            (&mut self.removed, Total::Removed),
        ] {
            *sum = sum.wrapping_add(figures.get(total));
        }
    }

    /// Counts a slot of the store, whichever queue it is of.
    #[inline]
    pub(crate) fn add_slot(&mut self, arena: &Arena<Mapped>, slot: u32, word: Word) {
        let is_kept = match word {
            Word::Retired { .. } => arena.rows().users(slot).next().is_some(),
            word => word.has_ended(),
        };
        self.results += usize::from(is_kept);
        self.slots_used += usize::from(is_kept || !matches!(word, Word::Free | Word::Retired { .. }));
    }

    /// Counts the message in `slot`, which is at `status`.
    pub(crate) fn add(&mut self, arena: &Arena<Mapped>, slot: u32, word: Word, status: Status, now: u64) {
        match status {
            Status::Ready => {
                let (priority, queued) = arena.census().waiting_since(slot, word);
                self.ready += 1;
                self.ready_by_priority[usize::from(priority) - 1] += 1;
                self.oldest_ready = self.oldest_ready.max(Some(Duration::from_millis(now.saturating_sub(queued))));
            }
            Status::Delayed => self.delayed += 1,
            Status::InFlight => self.in_flight += 1,
            Status::Dead => self.dead += 1,
        }
    }
}

/// How many records of the table of keys cannot be used again yet.
pub(crate) fn keys_used(arena: &Arena<Mapped>) -> usize {
    let now = clock::wall();
    arena.records().all().filter(|&record| !arena.dedup().has_lapsed(record, || now)).count()
}

/// The sizes of each queue that `wanted` likes, added up. One pass that only reads.
pub(crate) fn count(arena: &Arena<Mapped>, wanted: impl Fn(u16) -> bool) -> Stats {
    let (mut stats, now) = (Stats::empty(arena), clock::wall());
    arena.directory().declared().filter(|&queue| wanted(queue)).for_each(|queue| stats.add_totals(arena, queue));
    for (slot, word) in arena.states().all() {
        stats.add_slot(arena, slot, word);
        if let Some((_, status)) = Status::of(word).filter(|found| wanted(found.0)) {
            stats.add(arena, slot, word, status, now);
        }
    }
    stats
}
