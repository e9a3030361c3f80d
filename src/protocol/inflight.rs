//! Actors, and their rows of the in-flight bitmap.
//!
//! Each peer has two actors under one lock. The even one belongs to the handle's own thread. The odd
//! one serves whatever outlives a call or leaves the thread, such as owned deliveries and tickets.
//! One thread at a time is an actor, so a row is written with plain stores.

use std::collections::BTreeMap;

use super::core::Core;
use super::memory::{Host, Line, Memory, Pair, Rule};
use crate::format::directory::{Role, peer};
use crate::format::header;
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
    pub reach: u32,
    /// Whether this lap met a block in use.
    pub crowded: bool,
}

/// One writer of one row, and its private cursors.
#[derive(Debug)]
pub struct Actor {
    number: u16,
    row: usize,
    repeats: BTreeMap<u32, Uses>,
    /// The word of a slot that it has just claimed.
    pub(super) writing: Word,
    /// The word of a slot that it holds, with no queue or report.
    pub(super) held: Word,
    epoch: u64,
    pub(super) next_slot: u32,
    pub(super) heap: [HeapCursor; 2],
}

impl Actor {
    /// The number that stands in state words.
    #[inline(always)]
    pub const fn number(&self) -> u16 {
        self.number
    }

    /// The epoch of the ids that it makes.
    #[inline(always)]
    pub const fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Whether each of its bits stands for one use.
    #[inline(always)]
    pub(super) fn has_no_repeats(&self) -> bool {
        self.repeats.is_empty()
    }

    /// Whether it uses `slot` just once.
    pub(super) fn uses_once(&self, slot: u32) -> bool {
        self.repeats.get(&slot).is_none_or(|uses| uses.count == 1)
    }

    /// Starts a new turn, after a successful take of `slot`.
    #[inline(always)]
    pub(super) fn next_turn(&mut self, slot: u32) -> u32 {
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
    pub(super) fn turn(&self, slot: u32) -> u32 {
        self.repeats.get(&slot).map_or(0, |uses| uses.turn)
    }

    #[cold]
    fn repeat(&mut self, slot: u32) {
        self.repeats.entry(slot).or_insert(Uses { count: 1, turn: 0 }).count += 1;
    }

    /// Ends one use of `slot`, and says whether it was the last.
    #[cold]
    fn end_use(&mut self, slot: u32) -> bool {
        let Some(uses) = self.repeats.get_mut(&slot) else { return true };
        uses.count -= 1;
        uses.count == 0 && self.repeats.remove(&slot).is_some()
    }
}

/// An actor's only use of a slot, while it enters and leaves no other.
pub(super) struct Visit<L> {
    word: L,
    before: u64,
}

impl<L: Line> Visit<L> {
    /// Ends the use.
    #[inline(always)]
    pub(super) fn leave(self) {
        self.word.store(0, self.before, Pair::Row);
    }
}

#[inline(always)]
const fn locate(row: usize, slot: u32) -> (usize, u64) {
    (row + slot as usize / 64, 1 << (slot % 64))
}

impl<M: Memory + Host> Core<M> {
    /// Becomes actor `number`. The caller has its peer's lock.
    pub fn actor(&self, number: u16) -> Actor {
        Actor {
            number,
            row: self.geo.row(number),
            repeats: BTreeMap::new(),
            epoch: self.epoch(),
            writing: State::Writing { actor: number, claiming: false }.word(),
            held: State::Held { actor: number, queue: 0, report: 0 }.word(),
            next_slot: 0,
            heap: [HeapCursor::default(); 2],
        }
    }

    /// Begins a use of `slot`. The CAS on its word that follows publishes the bit.
    #[inline(always)]
    pub(super) fn enter(&self, actor: &mut Actor, slot: u32) {
        if self.visit(actor, slot).is_none() && self.mem.obeys(Rule::CountTurns) {
            actor.repeat(slot);
        }
    }

    /// The same, but if the actor uses `slot` already, nothing changes. Otherwise its turn is zero.
    #[inline(always)]
    pub(super) fn visit(&self, actor: &Actor, slot: u32) -> Option<Visit<impl Line + use<'_, M>>> {
        let (at, bit) = locate(actor.row, slot);
        let word = self.mem.line(at);
        let before = word.load(0, Pair::Relaxed);
        if before & bit != 0 {
            return None;
        }
        if self.mem.obeys(Rule::BitBeforeWord) {
            // A release, because it also carries the bits cleared before it.
            word.store(0, before | bit, Pair::Row);
        }
        Some(Visit { word, before })
    }

    /// Ends a use of `slot`, without checking whether it is retired: allocators do that too.
    #[inline(always)]
    pub(super) fn leave(&self, actor: &mut Actor, slot: u32) {
        if actor.has_no_repeats() || actor.end_use(slot) {
            let (at, bit) = locate(actor.row, slot);
            let word = self.mem.line(at);
            word.store(0, word.load(0, Pair::Relaxed) & !bit, Pair::Row);
        }
    }

    /// How many peer entries may be in use.
    pub fn peers_seen(&self) -> u16 {
        self.mem.load(header::PEERS_SEEN, Pair::Directory).min(self.geo.sizes().peers) as u16
    }

    /// Whether `actor` has the bit of `slot`.
    pub(super) fn has_bit(&self, actor: u16, slot: u32) -> bool {
        let (at, bit) = locate(self.geo.row(actor), slot);
        self.mem.load(at, Pair::Row) & bit != 0
    }

    /// The actors that have the bit of `slot`, dead ones included.
    ///
    /// A use passes only from an even actor to the odd one after it, which sets its bit first. So
    /// a scan in rising order cannot miss it.
    pub(super) fn users(&self, slot: u32) -> impl Iterator<Item = u16> {
        (0..2 * self.peers_seen()).filter(move |&actor| self.has_bit(actor, slot))
    }

    /// Whether nobody but `actor`, in its one use, can be reading the body in `slot`. A store's even actor never does.
    pub(super) fn is_body_unread(&self, actor: &Actor, slot: u32) -> bool {
        let holds_tickets = |user: u16| user.is_multiple_of(2) && self.role(user / 2) == Role::Store as u64;
        actor.uses_once(slot) && self.users(slot).all(|user| user == actor.number() || holds_tickets(user))
    }

    pub(super) fn role(&self, peer: u16) -> u64 {
        self.mem.load(self.geo.peer(peer) + peer::ROLE, Pair::Directory)
    }

    /// The slots whose bits `actor` has.
    pub fn slots_of(&self, actor: u16) -> impl Iterator<Item = u32> {
        let (row, count) = (self.geo.row(actor), self.geo.slot_count());
        (0..count.div_ceil(64))
            .flat_map(move |word| {
                set_bits(self.mem.load(row + word as usize, Pair::Row)).map(move |bit| 64 * word + bit)
            })
            .filter(move |&slot| slot < count)
    }
}

/// The positions of the ones in `bits`, lowest first.
pub(super) fn set_bits(mut bits: u64) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let bit = (bits != 0).then(|| bits.trailing_zeros())?;
        bits &= bits - 1;
        Some(bit)
    })
}
