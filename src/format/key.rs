//! The table of keys: a *record* for each de-duplication key and each message of an ordered group, and an index to them.
//!
//! ```text
//! record   state | digest, 2 words | owner | entry | next, or ended | wait, or id high | stamp, or id low        one line
//! state    life 24 | slot 24 | actor 12 | phase 4
//! owner    queue 10 | generation 34 | is a de-duplication key 1 | birth 19
//! bucket   how many entries have gone past it 32 | how many have gone to a later index 32 | 7 entries           one line
//! entry    record + 1 24 | life 24 | tag 15 | decided 1
//! tie      a slot's group record + 1 32 | its de-duplication record + 1 32
//! ```

use xxhash_rust::xxh3::xxh3_128;

use super::bits::Field;
use super::checksum::mix;
use super::gate::QueueId;
use super::word::TIME;

/// Offsets in a record.
pub mod at {
    /// Words in a record.
    pub const WORDS: usize = 8;
    /// The [`Record`](super::Record).
    pub const STATE: usize = 0;
    /// Two words of the key's digest.
    pub const DIGEST: usize = 1;
    /// The key's scope, and the birth of its message.
    pub const OWNER: usize = 3;
    /// The position of its key's entry in the index, or zero.
    pub const ENTRY: usize = 4;
    /// In a group, the [`Next`](super::Next).
    pub const NEXT: usize = 5;
    /// In a group, the [`Wait`](super::Wait).
    pub const WAIT: usize = 6;
    /// In a group, a number that is higher for a message which joined later.
    pub const STAMP: usize = 7;
    /// For a de-duplication key, [when its message ended](super::Ref::ended).
    pub const ENDED: usize = NEXT;
    /// For such a key, its message's id: the high word, and then the low.
    pub const ID: usize = WAIT;
}

/// Words in a bucket of the index. The first is no entry.
pub const BUCKET_WORDS: usize = 8;

const NUMBER: Field = Field::new(0, 24);
/// How often a record has been filled, or has joined a group.
pub const LIFE: Field = Field::new(24, 24);
const TAG: Field = Field::new(48, 15);
const DECIDED: u64 = 1 << 63;

const OWN_LIFE: Field = Field::new(0, 24);
const SLOT: Field = Field::new(24, 24);
const ACTOR: Field = Field::new(48, 12);
const PHASE: Field = Field::new(60, 4);

const ENDED_LIFE: Field = Field::new(44, 19);

const QUEUE: Field = Field::new(0, 10);
const GENERATION: Field = Field::new(10, 34);
const IS_DEDUP: u64 = 1 << 44;
const BIRTH: Field = Field::new(45, 19);

/// The digest of a group's name, or of a de-duplication key.
#[inline(never)]
pub fn key_digest(text: &[u8]) -> u128 {
    xxh3_128(text)
}

/// What the index finds a record by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// Its kind and its queue.
    scope: u64,
    /// See [`key_digest`].
    pub digest: u128,
}

impl Key {
    /// That of a group in a queue.
    pub const fn group(digest: u128, queue: u16) -> Self {
        Self { digest, scope: QUEUE.put(queue as u64) }
    }

    /// A de-duplication key of one queue, and no later one.
    pub const fn dedup(digest: u128, queue: QueueId) -> Self {
        Self { digest, scope: QUEUE.put(queue.number as u64) | GENERATION.put(queue.generation) | IS_DEDUP }
    }

    /// The key in a record's words.
    pub const fn decode([low, high, owner]: [u64; 3]) -> Self {
        Self { digest: (high as u128) << 64 | low as u128, scope: BIRTH.set(owner, 0) }
    }

    /// Those words, for a message with this `birth`.
    pub const fn encode(self, birth: u64) -> [u64; 3] {
        [self.digest as u64, (self.digest >> 64) as u64, self.scope | BIRTH.put(birth)]
    }

    /// Whether it is a group's.
    #[inline(always)]
    pub const fn is_group(self) -> bool {
        self.scope & IS_DEDUP == 0
    }

    /// Its queue. A group's has no generation.
    pub const fn queue(self) -> QueueId {
        QueueId { number: QUEUE.get(self.scope) as u16, generation: GENERATION.get(self.scope) }
    }

    /// Its low bits pick a bucket, and its high ones are the entry's tag.
    #[inline]
    pub const fn hash(self, store_id: u64) -> u64 {
        mix(self.digest as u64 ^ store_id, (self.digest >> 64) as u64 ^ self.scope)
    }
}

/// The bits of a birth that an owner word has.
pub const fn birth_in(owner: u64) -> u64 {
    BIRTH.get(owner)
}

/// Whether an owner word may be that of a message with this birth.
pub const fn is_born(owner: u64, birth: u64) -> bool {
    birth_in(owner) == BIRTH.get(BIRTH.put(birth))
}

/// What a record is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Nothing.
    Free,
    /// Its slot's writer fills it.
    Filling,
    /// It has a de-duplication key, which another message may have.
    Offered,
    /// The key is its own.
    Known,
    /// The key is another's, and its message was imported all the same.
    Spare,
    /// Its message has a group, and is not in that: it is yet to be published, or is a dead letter.
    Idle,
    /// Its actor puts it at the end of the group.
    Joining,
    /// It is in the group.
    Member,
    /// Its actor takes it out, since its message goes on elsewhere.
    Leaving,
    /// Its message has ended. It stays in the group until it can hand the turn on.
    Over,
    /// Its actor is about to forward a message with a group, which will have this record in its new queue.
    Reserved,
    /// Nothing that this version writes.
    Invalid,
}

impl Phase {
    /// Whether the record has a de-duplication key.
    pub const fn is_dedup(self) -> bool {
        matches!(self, Self::Offered | Self::Known | Self::Spare)
    }

    /// Whether it may be in its group's chain.
    pub const fn is_chained(self) -> bool {
        matches!(self, Self::Joining | Self::Member | Self::Leaving | Self::Over)
    }

    /// Whether an entry of the index may name it.
    pub const fn has_entry(self) -> bool {
        self.is_chained() || matches!(self, Self::Offered | Self::Known)
    }

    /// Whether it has a group.
    pub const fn is_group(self) -> bool {
        matches!(self, Self::Idle | Self::Joining | Self::Member | Self::Leaving | Self::Over | Self::Reserved)
    }
}

/// A record's first word, decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// Which record this is, and its life.
    pub of: Ref,
    /// What it is doing.
    pub phase: Phase,
    /// The slot of its message, which may have ended.
    pub slot: u32,
    /// Who has reserved it, or is joining or leaving with it. Otherwise zero.
    pub actor: u16,
}

impl Record {
    /// The word.
    #[inline]
    pub const fn encode(self) -> u64 {
        OWN_LIFE.put(self.of.life as u64)
            | SLOT.put(self.slot as u64)
            | ACTOR.put(self.actor as u64)
            | PHASE.put(self.phase as u64)
    }

    /// The inverse of [`Record::encode`], for the record with this `number`.
    #[inline(always)]
    pub const fn decode(number: u32, bits: u64) -> Self {
        Self {
            of: Ref { number, life: OWN_LIFE.get(bits) as u32 },
            phase: match PHASE.get(bits) {
                0 => Phase::Free,
                1 => Phase::Filling,
                2 => Phase::Offered,
                3 => Phase::Known,
                4 => Phase::Spare,
                5 => Phase::Idle,
                6 => Phase::Joining,
                7 => Phase::Member,
                8 => Phase::Leaving,
                9 => Phase::Over,
                10 => Phase::Reserved,
                _ => Phase::Invalid,
            },
            slot: SLOT.get(bits) as u32,
            actor: ACTOR.get(bits) as u16,
        }
    }

    /// The word `bits`, with another phase and actor.
    #[inline(always)]
    pub const fn with_phase(bits: u64, phase: Phase, actor: u16) -> u64 {
        PHASE.set(ACTOR.set(bits, actor as u64), phase as u64)
    }

    /// The same in its next life.
    #[must_use]
    pub const fn reborn(self) -> Self {
        Self { of: Ref { life: OWN_LIFE.get(self.of.life as u64 + 1) as u32, ..self.of }, ..self }
    }
}

/// One life of one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ref {
    /// The record.
    pub number: u32,
    /// See [`LIFE`].
    pub life: u32,
}

impl Ref {
    const fn encode(self) -> u64 {
        NUMBER.put(self.number as u64 + 1) | LIFE.put(self.life as u64)
    }

    const fn decode(bits: u64) -> Self {
        Self { number: (NUMBER.get(bits) as u32).wrapping_sub(1), life: LIFE.get(bits) as u32 }
    }

    /// Its word for a message that ended at this Unix millisecond, or with zero for one that has not. No [`Next`] is such a word.
    pub const fn ended(self, time: u64) -> u64 {
        TIME.put(time) | ENDED_LIFE.put(self.life as u64) | 1 << 63
    }
}

/// A word of the index that is not zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry(pub u64);

impl Entry {
    /// An entry that is not decided.
    pub const fn new(record: Ref, hash: u64) -> Self {
        Self(record.encode() | TAG.put(TAG.get(hash)))
    }

    /// Whether it may be for the key with this hash. For a few keys, a word that is zero may.
    #[inline(always)]
    pub const fn may_be_for(self, hash: u64) -> bool {
        TAG.get(self.0 ^ hash) == 0
    }

    /// The record that has its key. For a group that is the last member, or one near the end.
    pub const fn record(self) -> Ref {
        Ref::decode(self.0)
    }

    /// The same entry, for another record.
    #[must_use]
    pub const fn naming(self, record: Ref) -> Self {
        Self(LIFE.set(NUMBER.set(self.0, 0), 0) | record.encode())
    }

    /// Whether it is its key's only entry. Until then, a rival may clear it.
    pub const fn is_decided(self) -> bool {
        self.0 & DECIDED != 0
    }

    /// The same entry, decided.
    #[must_use]
    pub const fn decided(self) -> Self {
        Self(self.0 | DECIDED)
    }
}

/// What comes after a record in its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Nothing yet.
    Open,
    /// Nothing, and the group is over.
    Closed,
    /// This record.
    Record(u32),
}

impl Next {
    const CLOSED: u64 = 1 << 48;
    const IS_NEXT: u64 = 1 << 62;

    /// The word in the record `of`.
    #[inline(always)]
    pub const fn encode(self, of: Ref) -> u64 {
        let rest = match self {
            Self::Open => 0,
            Self::Closed => Self::CLOSED,
            Self::Record(number) => NUMBER.put(number as u64 + 1),
        };
        Self::IS_NEXT | LIFE.put(of.life as u64) | rest
    }

    /// The record that such a word names, in whatever life.
    #[inline(always)]
    pub const fn named(bits: u64) -> Option<u32> {
        (NUMBER.get(bits) as u32).checked_sub(1)
    }

    /// The inverse of [`Next::encode`], unless the word is of another life.
    #[inline(always)]
    pub fn decode(bits: u64, of: Ref) -> Option<Self> {
        let next = match NUMBER.get(bits) {
            0 if bits & Self::CLOSED == 0 => Self::Open,
            0 => Self::Closed,
            number => Self::Record(number as u32 - 1),
        };
        (next.encode(of) == bits).then_some(next)
    }
}

/// What a record in a group waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// It has not tried to join.
    Unplaced,
    /// Nothing, since it began the group.
    First,
    /// Nothing, since it has been given the turn.
    Given,
    /// This record, which is just before it.
    For(Ref),
    /// The same, and a taker may have passed its message.
    Passed(Ref),
}

impl Wait {
    const KIND: Field = Field::new(48, 16);

    /// The word.
    #[inline(always)]
    pub const fn encode(self) -> u64 {
        match self {
            Self::Unplaced => 0,
            Self::First => Self::KIND.put(0xfff1),
            Self::Given => Self::KIND.put(0xfff2),
            Self::For(record) => Self::KIND.put(0xfff4) | record.encode(),
            Self::Passed(record) => Self::KIND.put(0xfff3) | record.encode(),
        }
    }

    /// The inverse of [`Wait::encode`].
    #[inline(always)]
    pub const fn decode(bits: u64) -> Self {
        match Self::KIND.get(bits) {
            0xfff1 => Self::First,
            0xfff2 => Self::Given,
            0xfff4 => Self::For(Ref::decode(bits)),
            0xfff3 => Self::Passed(Ref::decode(bits)),
            _ => Self::Unplaced,
        }
    }

    /// The record that it waits for.
    pub const fn awaited(self) -> Option<Ref> {
        if let Self::For(record) | Self::Passed(record) = self { Some(record) } else { None }
    }

    /// Whether its message may be delivered.
    pub const fn has_turn(self) -> bool {
        matches!(self, Self::First | Self::Given)
    }
}

/// The two records that a message can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tie {
    /// For its group.
    Group,
    /// For its de-duplication key.
    Dedup,
}

impl Tie {
    const fn field(self) -> Field {
        Field::new(32 * self as u32, 32)
    }

    /// The record that a slot's word names, which may be an earlier message's.
    #[inline(always)]
    pub const fn get(self, word: u64) -> Option<u32> {
        (self.field().get(word) as u32).checked_sub(1)
    }

    /// That word, naming another.
    pub const fn set(self, word: u64, number: u32) -> u64 {
        self.field().set(word, number as u64 + 1)
    }
}
