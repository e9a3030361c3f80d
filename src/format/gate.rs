//! A queue's gate: the word that says whether its entry is in use, and what may come in.
//!
//! ```text
//! gate   phase 3 | closed 1 | drops oldest 1 | transient 1 | limit 24 | generation 34
//! ```

use super::bits::Field;

const PHASE: Field = Field::new(0, 3);
const CLOSED: Field = Field::new(3, 1);
const DROPS_OLDEST: Field = Field::new(4, 1);
const TRANSIENT: Field = Field::new(5, 1);
const LIMIT: Field = Field::new(6, 24);
/// How often an entry has been filled.
pub const GENERATION: Field = Field::new(30, 34);

/// The largest limit.
pub const MAX_LIMIT: u32 = LIMIT.max() as u32;

/// Where an entry is in the life of a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It has none.
    Free,
    /// It has a name, which a rival may yet win.
    Claimed,
    /// The name is its own. That may not be on the disk.
    Decided,
    /// The queue exists.
    Open,
    /// The same, but it will be deleted unless it has a message or gets one.
    Ending,
    /// The queue is gone. Messages of it may be left.
    Deleted,
}

/// One queue, and no later one in the same entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueId {
    /// The entry, which is what state words name.
    pub number: u16,
    /// See [`GENERATION`].
    pub generation: u64,
}

/// The word, decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gate {
    /// Whether there is a queue.
    pub phase: Phase,
    /// Whether pushes are refused.
    pub closed: bool,
    /// Its settings.
    pub intake: Intake,
    /// See [`GENERATION`].
    pub generation: u64,
}

/// A queue's settings for pushes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Intake {
    /// The most messages that it holds. Zero for no limit.
    pub limit: u32,
    /// Whether a push that finds no room drops a message for it.
    pub drops_oldest: bool,
    /// Whether a push that does not say is transient, also on a disk.
    pub transient: bool,
}

impl Gate {
    /// The word.
    #[inline(always)]
    pub const fn encode(self) -> u64 {
        PHASE.put(self.phase as u64)
            | CLOSED.put(self.closed as u64)
            | DROPS_OLDEST.put(self.intake.drops_oldest as u64)
            | TRANSIENT.put(self.intake.transient as u64)
            | LIMIT.put(self.intake.limit as u64)
            | GENERATION.put(self.generation)
    }

    /// The inverse of [`Gate::encode`]. A phase that is unknown reads as open, so that damage hides no message.
    #[inline(always)]
    pub const fn decode(bits: u64) -> Self {
        use Phase::{Claimed, Decided, Deleted, Ending, Free, Open};
        Self {
            phase: [Free, Claimed, Decided, Open, Ending, Deleted, Open, Open][PHASE.get(bits) as usize],
            closed: CLOSED.get(bits) != 0,
            intake: Intake {
                limit: LIMIT.get(bits) as u32,
                drops_oldest: DROPS_OLDEST.get(bits) != 0,
                transient: TRANSIENT.get(bits) != 0,
            },
            generation: GENERATION.get(bits),
        }
    }

    /// Whether the word `bits` lets anything into the queue `id`, with nothing to heed.
    #[inline(always)]
    pub const fn is_wide_open(bits: u64, id: QueueId) -> bool {
        bits & !(DROPS_OLDEST.put(1) | TRANSIENT.put(1))
            == PHASE.put(Phase::Open as u64) | GENERATION.put(id.generation)
    }

    /// Whether there is a queue that users can see.
    #[inline(always)]
    pub const fn is_live(self) -> bool {
        matches!(self.phase, Phase::Open | Phase::Ending)
    }

    /// Whether that is the queue `id`.
    #[inline(always)]
    pub const fn is_of(self, id: QueueId) -> bool {
        self.is_live() && self.generation == id.generation
    }

    /// This gate in another phase.
    pub const fn in_phase(self, phase: Phase) -> Self {
        Self { phase, ..self }
    }
}
