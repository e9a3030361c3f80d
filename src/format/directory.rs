//! Entries of the queue directory and of the peer table, and the details in a queue's area.

use super::bits::Field;
use super::checksum::digest;
use super::gate::Intake;
use super::record::FAILURES;
use super::word::DEFAULT_LEVEL;

/// Words that hold the name of a queue, a consumer or a host.
pub const NAME_WORDS: usize = 8;
/// The longest such name, in bytes.
pub const MAX_NAME: usize = 8 * NAME_WORDS;

/// Offsets in a queue's entry. It is one line, which is read on every push and take, and seldom written.
pub mod queue {
    /// Words in an entry.
    pub const WORDS: usize = 8;
    /// A bit for each level that was ever listed in. From [`FAIR`] up, it counts the changes between strict and fair.
    pub const LEVELS: usize = 0;
    /// The bit of that word which says that the levels get fair shares.
    pub const FAIR: u64 = 1 << 16;
    /// The parked set's version.
    pub const VERSION: usize = 1;
    /// Set while a consumer that will take any message may be asleep.
    pub const TAKERS: usize = 2;
    /// Set while someone who may leave a message where it is may be asleep.
    pub const WATCHERS: usize = 3;
    /// The consumer that has the queue to itself, if one has.
    pub const SOLO: usize = 4;
    /// The [`Gate`](crate::format::gate::Gate).
    pub const GATE: usize = 5;
    /// The futex that takers sleep on.
    pub const FUTEX: usize = 6;
    /// The [`Settings`](super::Settings).
    pub const SETTINGS: usize = 7;

    /// The address of the entry of `queue`.
    #[inline(always)]
    pub const fn entry(queue: u16) -> u16 {
        crate::format::header::WORDS as u16 + queue * WORDS as u16
    }
}

/// Offsets among the details in a queue's area.
pub mod area {
    /// Words in all.
    pub const WORDS: usize = 96;
    /// The name.
    pub const NAME: usize = 0;
    /// The hash of the name.
    pub const NAME_HASH: usize = 8;
    /// A number that is higher for a queue which was made later.
    pub const BORN: usize = 9;
    /// Milliseconds for which a dead letter stays, or zero for ever.
    pub const KEEP_DEAD: usize = 10;
    /// How often the retry schedule has changed. Its lowest bit says which of the two is in force.
    pub const REVISION: usize = 11;
    /// The header's count of doubts when the totals were last found right.
    pub const CHECKED: usize = 12;
    /// Milliseconds for which an outcome is kept, if the settings say that any is.
    pub const KEEP_RESULTS: usize = 13;
    /// Milliseconds for which a de-duplication key is remembered, less the default.
    pub const DEDUP_WINDOW: usize = 14;
    /// How many messages have been let in, while there is a limit.
    pub const ADMITTED: usize = 16;
    /// No more than the number that have left.
    pub const LEFT: usize = 17;
    /// How many messages takers have passed because they wait for their groups, wrapping.
    pub const BEHIND: usize = 24;
    /// How often something has happened that spoils a recount which is under way, and that no other word shows.
    pub const UPSETS: usize = 18;
    /// The totals that anyone adds to.
    pub const TOTALS: usize = 32;
    /// What the totals were when the queue was made.
    pub const BASELINES: usize = 48;
    /// Two [retry schedules](super::Waits).
    pub const SCHEDULES: usize = 64;
}

/// Offsets in a peer's entry.
pub mod peer {
    /// Words in an entry.
    pub const WORDS: usize = 16;
    /// The [`Role`](super::Role), or zero if the entry is free.
    pub const ROLE: usize = 0;
    /// The process id. It is for display: liveness is never judged by it. The high half is the queue of a listener to one, plus one.
    pub const PID: usize = 1;
    /// For each of its two actors, what it is about to change with a plain store, or the slot that it is filling.
    pub const MARKS: usize = 2;
    /// For each of its two actors, a bit for each domain that it works in.
    pub const DOMAINS: usize = 4;
    /// For each of its two actors, the slot of the message that it last marked for a take, or its intent.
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
    /// Publishes to a topic.
    Publisher = 5,
    /// Reads a topic under a name.
    Subscriber = 6,
}

const SET: u64 = 1 << 63;
const FIFO: Field = Field::new(62, 1);
/// The bit beside a queue's settings which says that it keeps results.
pub const KEEPS_RESULTS: u64 = 1 << 61;
/// Milliseconds for which a de-duplication key is remembered, unless its queue says otherwise.
pub const DEFAULT_WINDOW: u64 = 5 * 60_000;
const ATTEMPTS: Field = Field::new(36, 18);
const LEASE: Field = Field::new(0, 36);

/// The largest `max_attempts`.
pub const MAX_ATTEMPTS: u32 = FAILURES.max() as u32;
/// The longest lease, in milliseconds: a little over two years.
pub const MAX_LEASE: u64 = LEASE.max();

/// A queue's settings for deliveries.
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

const WAIT: Field = Field::new(0, 46);
const REPEATS: Field = Field::new(46, 18);

/// A queue's retry schedule: runs of equal waits. With none, the waits grow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Waits(pub [u64; Self::RUNS]);

impl Waits {
    /// The most runs.
    pub const RUNS: usize = 16;

    /// The schedule with these counts and milliseconds, unless they are too many.
    pub fn new(runs: impl IntoIterator<Item = (u32, u64)>) -> Option<Self> {
        let mut words = [0; Self::RUNS];
        for (index, (count, wait)) in runs.into_iter().filter(|run| run.0 != 0).enumerate() {
            *words.get_mut(index)? = REPEATS.put(count.into()) | WAIT.put(wait.min(WAIT.max()));
        }
        Some(Self(words))
    }

    /// The inverse of [`Waits::new`].
    pub fn runs(self) -> impl Iterator<Item = (u32, u64)> {
        self.0.into_iter().map(|word| (REPEATS.get(word) as u32, WAIT.get(word))).take_while(|run| run.0 != 0)
    }
}

/// All of a queue's settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// Those for deliveries.
    pub settings: Settings,
    /// Those for pushes.
    pub intake: Intake,
    /// See [`area::KEEP_DEAD`].
    pub keep_dead: u64,
    /// The waits after failures.
    pub waits: Waits,
    /// Whether each level that has work gets a share of the takes.
    pub fair: bool,
    /// Milliseconds for which a de-duplication key is remembered after its message has ended.
    pub dedup_window: u64,
    /// Milliseconds for which an outcome is kept, or zero if none is.
    pub keep_results: u64,
}

impl Default for Terms {
    fn default() -> Self {
        Settings::default().into()
    }
}

impl From<Settings> for Terms {
    fn from(settings: Settings) -> Self {
        let (intake, waits) = Default::default();
        Self { settings, intake, keep_dead: 0, waits, fair: false, dedup_window: DEFAULT_WINDOW, keep_results: 0 }
    }
}

/// The hash of a queue's name. It is never zero.
pub fn name_hash(name: &str) -> u64 {
    digest(name.as_bytes()) | 1
}
