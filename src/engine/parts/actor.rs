//! What one thread knows as it works on a store. None of it is shared.
//!
//! Each peer has two actors under one lock. The even one belongs to the handle's own thread. The odd one serves whatever
//! outlives a call or leaves the thread, such as owned deliveries. One thread at a time is an actor, so its row and its
//! mark are written with plain stores.

use std::collections::BTreeMap;

use super::recall::Recall;
use crate::engine::{Arena, Machine};
use crate::format::directory::peer;
use crate::format::header;
use crate::format::inside::{Inside, Row};
use crate::format::word::{State, Word};

/// An actor's uses of a slot that it has entered more than once.
#[derive(Clone, Copy, Debug)]
struct Uses {
    count: u64,
    /// The turn of the latest take. Earlier takes have lost the message.
    turn: u32,
}

/// Where an actor looks next in one end of the heap.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct HeapCursor {
    pub next: u32,
    /// The cursor wraps here. It stays near the end for as long as that is enough.
    pub span: u32,
    /// Whether this lap met a block in use.
    pub crowded: bool,
}

/// What the quickest take and finish need, in a queue where an actor has gone solo and nobody listens.
#[derive(Clone, Copy, Debug)]
pub struct SoloNote {
    /// The queue's solo word.
    pub(super) solo_word: Inside,
    /// The word for the actor's takes there.
    pub(super) held: Word,
    /// Its counter of finishes there.
    pub(super) finishes: Inside,
}

impl SoloNote {
    /// A word that no take has.
    const UNNOTED: Word = State::Invalid.word().reported(1);

    /// A note of no queue.
    pub fn blank<M: Machine>(arena: &Arena<M>) -> Self {
        let any = arena.geo.inside(header::SOLO);
        Self { solo_word: any, held: Self::UNNOTED, finishes: any }
    }

    /// Whether it is of no queue.
    #[inline(always)]
    pub fn is_blank(&self) -> bool {
        self.held == Self::UNNOTED
    }
}

/// One writer of one row.
#[derive(Debug)]
pub struct Actor {
    number: u16,
    epoch: u64,
    repeats: BTreeMap<u32, Uses>,
    /// The addresses of its row and its mark.
    pub(super) row: Row,
    pub(super) mark: Inside,
    /// The word of a slot that it has just claimed.
    pub(super) writing: Word,
    /// The word of a slot that it holds, with no queue or report.
    pub(super) held: Word,
    /// What a solo word says while this actor is solo.
    pub(super) solo: u64,
    /// The queue in which it expects to finish a message next.
    pub(super) note: SoloNote,
    /// The queue that it first took from, and its counter of finishes in that.
    pub(super) finishes: (u16, Option<Inside>),
    /// The domains that it has joined for good.
    pub(super) domains: u64,
    /// Chances to go solo that it will let pass, and how many after that.
    pub(super) solo_wait: (u32, u32),
    /// The group of slots that it turns to next.
    pub(super) next_group: u32,
    /// The groups that it turned to last, one for each priority.
    pub(super) groups: [u32; 16],
    pub(super) heap: [HeapCursor; 2],
    /// The records that it tries next.
    pub(super) records: std::ops::Range<u32>,
    pub(super) recall: Recall,
}

impl Actor {
    /// Becomes actor `number`. The caller has its peer's lock.
    pub fn new<M: Machine>(arena: &Arena<M>, number: u16) -> Self {
        Self {
            number,
            epoch: arena.disk().epoch(),
            repeats: BTreeMap::new(),
            row: arena.geo.row_of(number),
            mark: arena.geo.inside(arena.geo.peer(number / 2) + peer::MARKS + usize::from(number % 2)),
            writing: State::Writing { actor: number, queue: 0, claiming: false }.word(),
            held: State::Held { actor: number, queue: 0, report: 0 }.word(),
            solo: u64::from(number) + 1,
            note: SoloNote::blank(arena),
            finishes: (0, None),
            domains: 0,
            solo_wait: (M::PATIENCE, M::PATIENCE),
            next_group: 0,
            groups: [u32::MAX; 16],
            heap: [HeapCursor::default(); 2],
            records: 0..0,
            recall: Recall::default(),
        }
    }

    /// The number that stands in state words.
    #[inline(always)]
    pub const fn number(&self) -> u16 {
        self.number
    }

    /// Makes the slots that it claims from now on be for `queue`.
    #[inline(always)]
    pub const fn write_for(&mut self, queue: u16) {
        self.writing = State::Writing { actor: self.number, queue, claiming: false }.word();
    }

    /// The epoch of the ids that it makes.
    #[inline(always)]
    pub const fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Makes its quickest finish work in the queue of `note`, which is the latest that it has been given for that queue.
    #[inline(always)]
    pub fn heed(&mut self, note: &SoloNote) {
        self.note = *note;
    }

    /// Whether it uses `slot` just once.
    pub fn uses_once(&self, slot: u32) -> bool {
        self.repeats.get(&slot).is_none_or(|uses| uses.count == 1)
    }

    /// Whether that is so for every slot that it uses, and each turn is zero.
    #[inline(always)]
    pub fn uses_each_once(&self) -> bool {
        self.repeats.is_empty()
    }

    /// Starts a new turn, after a successful take of `slot`.
    #[inline(always)]
    pub fn next_turn(&mut self, slot: u32) -> u32 {
        if self.repeats.is_empty() { 0 } else { self.next_repeated_turn(slot) }
    }

    #[cold]
    fn next_repeated_turn(&mut self, slot: u32) -> u32 {
        self.repeats.get_mut(&slot).map_or(0, |uses| {
            // The top value marks a lost claim. A stale claim would have to outlast four billion retakes to be mistaken.
            uses.turn = (uses.turn + 1) % u32::MAX;
            uses.turn
        })
    }

    /// The turn of its latest take of `slot`.
    #[inline(always)]
    pub fn turn(&self, slot: u32) -> u32 {
        if self.repeats.is_empty() { 0 } else { self.repeated_turn(slot) }
    }

    #[cold]
    fn repeated_turn(&self, slot: u32) -> u32 {
        self.repeats.get(&slot).map_or(0, |uses| uses.turn)
    }

    #[cold]
    pub(super) fn repeat(&mut self, slot: u32) {
        self.repeats.entry(slot).or_insert(Uses { count: 1, turn: 0 }).count += 1;
    }

    /// Ends one use of `slot`, and says whether it was the last.
    #[inline(always)]
    pub(super) fn end_use(&mut self, slot: u32) -> bool {
        self.repeats.is_empty() || self.end_repeated_use(slot)
    }

    #[cold]
    fn end_repeated_use(&mut self, slot: u32) -> bool {
        let Some(uses) = self.repeats.get_mut(&slot) else { return true };
        uses.count -= 1;
        let Uses { count, turn } = *uses;
        // So only a message that has been taken again, and is pinned for that reason, is still here when it is finished.
        if count == 0 || (count, turn) == (1, 0) {
            self.repeats.remove(&slot);
        }
        count == 0
    }
}
