//! A slot's state word: the one fact about a message from which all else can be rebuilt.
//!
//! ```text
//! | tag: 4 | PINNED: 1 | payload: 59 |
//! ```

use super::bits::Field;

const TAG: Field = Field::new(60, 4);
const PINNED: u64 = 1 << 59;

const QUEUE: Field = Field::new(49, 10);
const LEVEL: Field = Field::new(45, 4);
/// Ring positions and order stamps. Two of them compare rightly within 2^44: four days at 50 million a second.
pub const RANK: Field = Field::new(0, 45);

const ACTOR: Field = Field::new(37, 12);
/// A holder's last report, in monotonic milliseconds, or zero if it is not stamped. Ages are right up to two years.
pub const REPORT: Field = Field::new(0, 37);
/// Unix milliseconds, saturating in the year 2527.
pub const TIME: Field = Field::new(0, 44);
const IN_PLACE: Field = Field::new(44, 1);
const CLAIMING: Field = Field::new(0, 1);

const BLOCK: Field = Field::new(0, 24);
const VERB: Field = Field::new(24, 3);
const REASON: Field = Field::new(27, 2);
const COUNT: Field = Field::new(29, 2);
const TALLY: Field = Field::new(31, 2);
const RENEW: Field = Field::new(33, 1);

/// When a message died, in Unix milliseconds, on both sides of its reason. It saturates in the year 2527.
const SINCE: (Field, Field) = (Field::new(0, 27), Field::new(29, 17));

const OUTCOME: Field = Field::new(24, 2);
const BIRTH: Field = Field::new(26, 33);

/// The bits of a birth that a `Kept` word has.
pub const KEPT_BIRTH: Field = Field::new(26, 23);

const INPUT: Field = Field::new(0, 24);
const STAMP_LOW: Field = Field::new(24, 13);
const STAMP_HIGH: Field = QUEUE;

/// The level of a message that is in no ring: delayed or dead. Its rank is an order stamp.
pub const ASIDE: u8 = 0;
/// The level of a message with no priority set, and of every message of a FIFO queue.
pub const DEFAULT_LEVEL: u8 = 5;
/// The highest level that has a ring.
pub const TOP_LEVEL: u8 = 10;
/// The level of a promoted message. Its rank is an order stamp, and the newest goes first.
pub const PROMOTED: u8 = 11;

/// Where a message stands in its queue's order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// The queue's number.
    pub queue: u16,
    /// 1 to 10, [`ASIDE`] or [`PROMOTED`].
    pub level: u8,
    /// A ring position or an order stamp. Only the bits of [`RANK`] are stored.
    pub rank: u64,
}

impl Place {
    /// The 59 bits that stand in a state word or a message header.
    #[inline(always)]
    pub const fn encode(self) -> u64 {
        QUEUE.put(self.queue as u64) | LEVEL.put(self.level as u64) | RANK.put(self.rank)
    }

    /// The inverse of [`Place::encode`].
    #[inline(always)]
    pub const fn decode(bits: u64) -> Self {
        Self { queue: QUEUE.get(bits) as u16, level: LEVEL.get(bits) as u8, rank: RANK.get(bits) }
    }

    /// Whether the level has a ring, so that the rank is a position.
    #[inline(always)]
    pub const fn in_ring(self) -> bool {
        self.level >= 1 && self.level <= TOP_LEVEL
    }

    /// Whether a message can wait here to be taken.
    pub const fn is_takeable(self) -> bool {
        self.in_ring() || self.level == PROMOTED
    }
}

/// Why a message is a dead letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// It failed as often as its queue allows.
    Attempts,
    /// Its holder said so.
    Rejected,
    /// Its bytes failed validation.
    Damaged,
}

impl Reason {
    const fn decode(bits: u64) -> Self {
        match REASON.get(bits) {
            0 => Self::Attempts,
            1 => Self::Rejected,
            _ => Self::Damaged,
        }
    }
}

/// How a message ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Its holder finished it.
    Finished,
    /// Someone removed it.
    Removed,
    /// Its time to live ran out.
    Expired,
    /// Its holder finished it, and found no room for the result. In place of that stands one more than the actor
    /// which is still trying, or zero.
    Unstored,
    /// It was dropped to make room. A `Retired` word has that as removed, with a result of one.
    Dropped,
}

/// Where a move takes a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// To the place in its header.
    Return,
    /// To the back of its level.
    Back,
    /// Aside, until the slot's due time.
    Delay,
    /// The same, but it keeps its place meanwhile.
    Wait,
    /// Ahead of everything.
    Promote,
    /// Away. Only a transaction records this; a plain finish is one step.
    Finish,
    /// To the dead letters.
    Dead(Reason),
}

/// Whether a move has to count the delivery that it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    /// No delivery ended.
    Keep,
    /// One did, and the mover has not read the header yet.
    Owed,
    /// One did. It has been counted when the header's parity equals this.
    Until(bool),
}

/// What a move does to the failure count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tally {
    /// Nothing.
    Same,
    /// Adds one, and makes a dead letter at the queue's limit.
    Failure,
    /// Adds one, whatever the queue's limit: the caller keeps a schedule of its own.
    Retry,
    /// Sets it to zero.
    Reset,
}

/// A change of header, with enough detail for a recoverer to redo it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    /// Who carries it out.
    pub actor: u16,
    /// The queue that the message ends up in.
    pub queue: u16,
    /// Where in that queue.
    pub verb: Verb,
    /// The attachment that replaces the content, or with [`Verb::Finish`] the result. Zero for none.
    pub attachment: u32,
    /// The delivery to count.
    pub count: Count,
    /// The failure to count.
    pub tally: Tally,
    /// Whether the queue time becomes now.
    pub renew: bool,
}

impl Ending {
    const fn encode(self) -> u64 {
        OUTCOME.put(if matches!(self, Self::Dropped) { Self::Removed } else { self } as u64)
    }

    const fn decode(bits: u64) -> Self {
        [Self::Finished, Self::Removed, Self::Expired, Self::Unstored][OUTCOME.get(bits) as usize]
    }
}

impl Move {
    /// A move that changes no count, time or content.
    pub const fn new(actor: u16, queue: u16, verb: Verb) -> Self {
        Self { actor, queue, verb, attachment: 0, count: Count::Keep, tally: Tally::Same, renew: false }
    }

    const fn encode(self) -> u64 {
        let verb = match self.verb {
            Verb::Return => 0,
            Verb::Back => VERB.put(1),
            Verb::Delay => VERB.put(2),
            Verb::Promote => VERB.put(3),
            Verb::Finish => VERB.put(4),
            Verb::Wait => VERB.put(6),
            Verb::Dead(reason) => VERB.put(5) | REASON.put(reason as u64),
        };
        let count = match self.count {
            Count::Keep => 0,
            Count::Owed => 1,
            Count::Until(parity) => 2 + parity as u64,
        };
        ACTOR.put(self.actor as u64)
            | QUEUE.put(self.queue as u64)
            | BLOCK.put(self.attachment as u64)
            | COUNT.put(count)
            | TALLY.put(self.tally as u64)
            | RENEW.put(self.renew as u64)
            | verb
    }

    const fn decode(bits: u64) -> Self {
        Self {
            actor: ACTOR.get(bits) as u16,
            queue: QUEUE.get(bits) as u16,
            verb: match VERB.get(bits) {
                0 => Verb::Return,
                1 => Verb::Back,
                2 => Verb::Delay,
                3 => Verb::Promote,
                4 => Verb::Finish,
                6 => Verb::Wait,
                _ => Verb::Dead(Reason::decode(bits)),
            },
            attachment: BLOCK.get(bits) as u32,
            count: match COUNT.get(bits) {
                0 => Count::Keep,
                1 => Count::Owed,
                parity => Count::Until(parity == 3),
            },
            tally: match TALLY.get(bits) {
                0 => Tally::Same,
                1 => Tally::Failure,
                2 => Tally::Retry,
                _ => Tally::Reset,
            },
            renew: RENEW.get(bits) != 0,
        }
    }
}

/// Names one attempt to commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transaction {
    /// Who commits.
    pub actor: u16,
    /// The input's slot.
    pub input: u32,
    /// Tells this delivery of the input from others: 23 bits of its birth and delivery count.
    pub stamp: u32,
}

impl Transaction {
    /// A push with a de-duplication key is its own input, and stands as soon as it is staged. It may import a `dead` letter.
    pub fn alone(actor: u16, slot: u32, dead: Option<Reason>) -> Self {
        Self { actor, input: slot, stamp: dead.map_or(0, |reason| reason as u32 + 1) }
    }

    /// The reason that was given to [`Transaction::alone`].
    pub fn dead(self) -> Option<Reason> {
        self.stamp.checked_sub(1).map(|reason| Reason::decode(REASON.put(reason.into())))
    }
}

/// A state word, decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum State {
    /// Holds nothing.
    Free,
    /// `actor` fills it, for `queue`. The slot owns heap blocks only once `claiming` says that its new birth is stored.
    Writing { actor: u16, queue: u16, claiming: bool },
    /// Waits in a ring, at the position in its rank.
    Ready(Place),
    /// Waits in the parked set.
    Parked(Place),
    /// Waits for its turn in its group, and then goes back to this place. Takers have passed it.
    Behind(Place),
    /// In flight with `actor`, which last reported at `report`. See [`REPORT`].
    Held { actor: u16, queue: u16, report: u64 },
    /// One actor rewrites the header.
    Moving(Move),
    /// Not to be delivered before `due`. If it waits `in_place`, nothing behind it is delivered either.
    Delayed { queue: u16, due: u64, in_place: bool },
    /// A dead letter, `since` a time in Unix milliseconds.
    Dead { queue: u16, reason: Reason, since: u64 },
    /// Over, but someone may still read it. `birth` keeps a slow reclaimer off a later message.
    Retired { ending: Ending, result: u32, birth: u64 },
    /// Over, and anyone may ask how for as long as `queue` keeps results.
    Kept { queue: u16, ending: Ending, result: u32, birth: u64 },
    /// An output of a transaction.
    Staged(Transaction),
    /// The input of a transaction that has committed, and what becomes of it.
    Committed(Move),
    /// Nothing that this version writes.
    Invalid,
}

impl State {
    /// The word for this state, not pinned.
    #[inline(always)]
    pub const fn word(self) -> Word {
        let (tag, payload) = match self {
            Self::Free => (0, 0),
            Self::Writing { actor, queue, claiming } => {
                (1, ACTOR.put(actor as u64) | QUEUE.put(queue as u64) | CLAIMING.put(claiming as u64))
            }
            Self::Ready(place) => (2, place.encode()),
            Self::Parked(place) => (3, place.encode()),
            Self::Held { actor, queue, report } => {
                (4, ACTOR.put(actor as u64) | QUEUE.put(queue as u64) | REPORT.put(report))
            }
            Self::Moving(plan) => (5, plan.encode()),
            Self::Delayed { queue, due, in_place } => {
                (6, QUEUE.put(queue as u64) | TIME.put(due) | IN_PLACE.put(in_place as u64))
            }
            Self::Dead { queue, reason, since } => {
                (7, QUEUE.put(queue as u64) | REASON.put(reason as u64) | SINCE.0.put(since) | SINCE.1.put(since >> 27))
            }
            Self::Retired { ending, result, birth } => {
                let result = if matches!(ending, Ending::Dropped) { 1 } else { result };
                (8, ending.encode() | BLOCK.put(result as u64) | BIRTH.put(birth))
            }
            Self::Behind(place) => (11, place.encode()),
            Self::Kept { queue, ending, result, birth } => {
                (12, QUEUE.put(queue as u64) | ending.encode() | BLOCK.put(result as u64) | KEPT_BIRTH.put(birth))
            }
            Self::Staged(Transaction { actor, input, stamp }) => {
                let stamp = STAMP_LOW.put(stamp as u64) | STAMP_HIGH.put(stamp as u64 >> 13);
                (9, ACTOR.put(actor as u64) | INPUT.put(input as u64) | stamp)
            }
            Self::Committed(plan) => (10, plan.encode()),
            Self::Invalid => (15, 0),
        };
        Word(TAG.put(tag) | payload)
    }

    /// The actor that must move the slot on, if any.
    pub const fn owner(self) -> Option<u16> {
        match self {
            Self::Writing { actor, .. } | Self::Held { actor, .. } => Some(actor),
            Self::Moving(plan) | Self::Committed(plan) => Some(plan.actor),
            Self::Staged(transaction) => Some(transaction.actor),
            _ => None,
        }
    }

    /// The actor that has finished the message, and is yet to store its result.
    pub const fn result_owed_by(self) -> Option<u16> {
        match self {
            Self::Retired { ending: Ending::Unstored, result, .. } if result != 0 => Some((result - 1) as u16),
            _ => None,
        }
    }

    /// The place of a message that counts as ready.
    pub const fn place(self) -> Option<Place> {
        match self {
            Self::Ready(place) | Self::Parked(place) | Self::Behind(place) => Some(place),
            _ => None,
        }
    }

    /// Whether a message has ended, and still has its slot.
    pub const fn has_ended(self) -> bool {
        matches!(self, Self::Retired { .. } | Self::Kept { .. })
    }

    /// The queue of an accepted message that has not ended. Only such a slot may be pinned.
    pub const fn queue(self) -> Option<u16> {
        match self {
            Self::Ready(place) | Self::Parked(place) | Self::Behind(place) => Some(place.queue),
            Self::Held { queue, .. } | Self::Delayed { queue, .. } | Self::Dead { queue, .. } => Some(queue),
            Self::Moving(plan) | Self::Committed(plan) => Some(plan.queue),
            _ => None,
        }
    }
}

/// A snapshot of a state word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Word(pub u64);

impl Word {
    /// The word of a free slot.
    pub const FREE: Self = Self(0);

    /// Decodes the word.
    #[inline(always)]
    pub const fn state(self) -> State {
        let bits = self.0;
        let actor = ACTOR.get(bits) as u16;
        let queue = QUEUE.get(bits) as u16;
        match TAG.get(bits) {
            0 if bits == 0 => State::Free,
            1 => State::Writing { actor, queue, claiming: CLAIMING.get(bits) != 0 },
            2 => State::Ready(Place::decode(bits)),
            3 => State::Parked(Place::decode(bits)),
            4 => State::Held { actor, queue, report: REPORT.get(bits) },
            5 => State::Moving(Move::decode(bits)),
            6 => State::Delayed { queue, due: TIME.get(bits), in_place: IN_PLACE.get(bits) != 0 },
            7 => {
                State::Dead { queue, reason: Reason::decode(bits), since: SINCE.0.get(bits) | SINCE.1.get(bits) << 27 }
            }
            8 => match (Ending::decode(bits), BLOCK.get(bits) as u32) {
                (Ending::Removed, 1) => State::Retired { ending: Ending::Dropped, result: 0, birth: BIRTH.get(bits) },
                (ending, result) => State::Retired { ending, result, birth: BIRTH.get(bits) },
            },
            9 => State::Staged(Transaction {
                actor,
                input: INPUT.get(bits) as u32,
                stamp: (STAMP_LOW.get(bits) | STAMP_HIGH.get(bits) << 13) as u32,
            }),
            10 => State::Committed(Move::decode(bits)),
            11 => State::Behind(Place::decode(bits)),
            12 => State::Kept {
                queue,
                ending: Ending::decode(bits),
                result: BLOCK.get(bits) as u32,
                birth: KEPT_BIRTH.get(bits),
            },
            _ => State::Invalid,
        }
    }

    /// Whether encoding the state gives this word again. A word with stray bits would defeat every CAS.
    pub const fn is_canonical(self) -> bool {
        !matches!(self.state(), State::Invalid) && self.state().word().0 == self.unpinned().0
    }

    /// This `Ready` or `Parked` word, whose rank is zero, with `rank`.
    #[inline(always)]
    pub const fn ranked(self, rank: u64) -> Self {
        Self(self.0 | RANK.put(rank))
    }

    /// This `Writing` word, once its slot's new birth is stored.
    #[inline(always)]
    pub const fn claiming(self) -> Self {
        Self(self.0 | CLAIMING.put(1))
    }

    /// This `Held` word, which is not stamped, with a report at `now`. No report is zero.
    #[inline(always)]
    pub const fn reported(self, now: u64) -> Self {
        Self(self.0 | REPORT.put(now | 1))
    }

    /// This `Held` word without its report. The pinned flag stays.
    #[inline(always)]
    pub const fn unreported(self) -> Self {
        Self(self.0 & !REPORT.put(u64::MAX))
    }

    /// Whether this is `earlier` but for what others may add to a word: the pinned flag, and a holder's first stamp.
    pub const fn continues(self, earlier: Self) -> bool {
        let unstamped = matches!(earlier.state(), State::Held { report: 0, .. });
        (self.0 ^ earlier.0) & !(PINNED | if unstamped { REPORT.max() } else { 0 }) == 0
    }

    /// Whether someone other than the owner may be reading the slot.
    #[inline(always)]
    pub const fn is_pinned(self) -> bool {
        self.0 & PINNED != 0
    }

    /// This word with the flag set.
    #[inline(always)]
    pub const fn pinned(self) -> Self {
        Self(self.0 | PINNED)
    }

    /// This word without the flag.
    #[inline(always)]
    pub const fn unpinned(self) -> Self {
        Self(self.0 & !PINNED)
    }

    /// This word with the flag of `other` added.
    #[inline(always)]
    pub const fn pinned_like(self, other: Self) -> Self {
        Self(self.0 | (other.0 & PINNED))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_state_survives_encoding_at_its_limits() {
        let place = Place { queue: 1023, level: PROMOTED, rank: RANK.max() };
        let plan = Move {
            actor: 4095,
            queue: 1023,
            verb: Verb::Dead(Reason::Damaged),
            attachment: (1 << 24) - 1,
            count: Count::Until(true),
            tally: Tally::Reset,
            renew: true,
        };
        for state in [
            State::Free,
            State::Writing { actor: 4095, queue: 1023, claiming: true },
            State::Ready(place),
            State::Parked(place),
            State::Held { actor: 4095, queue: 1023, report: REPORT.max() },
            State::Moving(plan),
            State::Delayed { queue: 1023, due: TIME.max(), in_place: true },
            State::Dead { queue: 1023, reason: Reason::Rejected, since: TIME.max() },
            State::Retired { ending: Ending::Expired, result: (1 << 24) - 1, birth: BIRTH.max() },
            State::Staged(Transaction { actor: 4095, input: (1 << 24) - 1, stamp: (1 << 23) - 1 }),
            State::Behind(place),
            State::Kept { queue: 1023, ending: Ending::Unstored, result: (1 << 24) - 1, birth: KEPT_BIRTH.max() },
            State::Committed(Move::new(1, 2, Verb::Finish)),
        ] {
            assert_eq!(state.word().state(), state);
            assert!(state.word().is_canonical() && !state.word().is_pinned());
        }
        assert!(!Word::FREE.pinned().is_canonical());
    }
}
