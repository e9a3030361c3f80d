//! A reader's private cursors in one queue: finding the next message in delivery order, in the rings or the parked set.

use super::parked::{Entry, View};
use super::rings::RINGS;
use crate::engine::Machine;
use crate::engine::machine::{Pair, Words};
use crate::engine::rules::Rule;
use crate::format::cell::Cell;
use crate::format::directory::queue::{LEVELS, VERSION};
use crate::format::word::{PROMOTED, Place, State, TOP_LEVEL, Word};

/// The fewest and the most positions between two chances to be found crowding.
const CROWDING_EVERY: (u64, u64) = (256, 1 << 16);
/// How far ahead producers must be for prefetching to leave their cache lines alone.
const DEEP: u64 = 32;

/// A cursor in one ring.
#[derive(Clone, Copy, Debug)]
#[repr(align(32))]
struct Level {
    /// Where the ring starts.
    ring: usize,
    /// `Ready` in that ring, with no rank.
    ready: Word,
    /// The first position that has not been passed.
    position: u64,
    /// Below this position, the cells and slots just ahead are known to be left alone by producers.
    deep_until: u64,
}

/// Where one reader is in one queue.
#[derive(Debug)]
pub struct Cursor {
    queue: u16,
    /// The queue's directory entry.
    entry: usize,
    /// The word of the levels in use, as last seen.
    in_use: u64,
    /// By level: the next lower one in use, or zero.
    lower: [u8; 16],
    levels: [Level; 16],
    /// The level at which it has been found close behind the producers, where each slows the other. Zero for none.
    crowding: u8,
    /// A power of two that grows while pausing does no good.
    crowding_every: u64,
    /// Whether everything that it has passed was a tombstone, so its positions are true head hints.
    shares: bool,
    parked: View,
}

impl Cursor {
    /// Whether it has been found close behind the producers since the last [`Cursors::end_crowding`]. Pausing then helps both.
    #[inline(always)]
    pub const fn is_crowding(&self) -> bool {
        self.crowding != 0
    }

    /// How many ring positions it has passed, wrapping.
    pub fn progress(&self) -> u64 {
        self.levels.iter().fold(0, |sum, level| sum.wrapping_add(level.position))
    }

    /// Allocates now all that it will ever need.
    pub fn preallocate(&mut self) {
        self.parked.preallocate();
    }

    #[cold]
    #[inline(never)]
    fn chain(&mut self, in_use: u64) {
        self.in_use = in_use;
        self.lower =
            std::array::from_fn(|level| (in_use & RINGS & ((1 << level) - 1)).checked_ilog2().unwrap_or(0) as u8);
    }

    fn place(&self, level: u8) -> Place {
        Place { queue: self.queue, level, rank: self.levels[usize::from(level)].position }
    }
}

/// A message that would be next, if its word is still `word`.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    /// Its slot.
    pub slot: u32,
    /// That word, not pinned.
    pub word: Word,
    /// The level whose cursor names it, or zero if it is parked.
    pub ring: u8,
}

/// What the rings alone say of the next message.
#[derive(Clone, Copy, Debug)]
pub enum Glance {
    /// It is this one.
    Next(Candidate),
    /// There is none.
    Empty,
    /// Something may be parked, so [`Cursors::next`] must decide.
    Parked,
}

view! {
    /// Reading the rings and the parked sets in delivery order.
    Cursors, cursors
}

impl<M: Machine> Cursors<'_, M> {
    /// A cursor at the front of a queue that exists.
    pub fn open(self, queue: u16) -> Cursor {
        let (geo, rings) = (&self.arena.geo, self.arena.rings());
        let mut levels = std::array::from_fn(|level| Level {
            ring: geo.ring(queue, (level as u8).clamp(1, TOP_LEVEL)),
            ready: State::Ready(Place { queue, level: level as u8, rank: 0 }).word(),
            position: 0,
            deep_until: 0,
        });
        for level in rings.levels(queue) {
            let cursor: &mut Level = &mut levels[usize::from(level)];
            cursor.position = rings.head_hint(queue, level);
        }
        Cursor {
            queue,
            entry: geo.queue(queue),
            in_use: 0,
            lower: [0; 16],
            levels,
            crowding: 0,
            crowding_every: CROWDING_EVERY.0,
            shares: true,
            parked: View::new(queue, geo.slot_count(), self.arena.parked().version(queue)),
        }
    }

    /// The first written cell at the cursor of the highest level that has one.
    #[inline(always)]
    fn ring_head(self, cursor: &mut Cursor, entry: impl Words) -> Option<Candidate> {
        let (mem, geo) = (&self.arena.mem, &self.arena.geo);
        let in_use = entry.load(LEVELS, Pair::Cell);
        if in_use != cursor.in_use {
            cursor.chain(in_use);
        }
        let mut level = usize::from(cursor.lower[15]) & 15;
        while level != 0 {
            let Level { ring, position, .. } = cursor.levels[level];
            let (at, first) = (geo.cell(ring, position), geo.first_cell(position));
            let cell = Cell(mem.load(at, Pair::Cell));
            let past = cell.past(first);
            if (past as u64) < geo.slot_count().into() {
                return Some(Candidate {
                    slot: past as u32,
                    word: cursor.levels[level].ready.ranked(position),
                    ring: level as u8,
                });
            } else if past < 0 {
                level = usize::from(cursor.lower[level]) & 15;
            } else {
                self.skip_laps(cursor, level as u8, cell);
            }
        }
        None
    }

    /// Moves a cursor that has been lapped. Whatever was live in the overwritten cells has been parked.
    #[cold]
    #[inline(never)]
    fn skip_laps(self, cursor: &mut Cursor, level: u8, found: Cell) {
        let (geo, position) = (&self.arena.geo, &mut cursor.levels[usize::from(level)].position);
        let lapped = ((found.ahead_of(geo.lap(*position)) as u64).max(1) - 1).wrapping_mul(geo.sizes().ring);
        *position = position.wrapping_add(lapped).wrapping_add(1);
        self.skip_tombstones(cursor, level);
    }

    /// Catches up with other takers, by reading only.
    #[cold]
    #[inline(never)]
    pub fn skip_tombstones(self, cursor: &mut Cursor, level: u8) {
        let (rings, index) = (self.arena.rings(), usize::from(level));
        cursor.levels[index].position = cursor.levels[index].position.max(rings.head_hint(cursor.queue, level));
        loop {
            let place = cursor.place(level);
            let (cell, ahead) = rings.cell(cursor.levels[index].ring, place.rank);
            if ahead != 0 || cell.slot() >= self.arena.geo.slot_count() || rings.is_live(cell, place) {
                return;
            }
            self.advance(cursor, level);
        }
    }

    /// Passes a position of a ring, and says whether [`Cursors::pass_milestone`] must follow.
    #[inline(always)]
    pub fn step(self, cursor: &mut Cursor, level: u8) -> bool {
        let position = &mut cursor.levels[usize::from(level) & 15].position;
        *position = position.wrapping_add(1);
        self.arena.geo.is_milestone(*position)
    }

    /// What the last step at `level` said.
    #[inline(always)]
    pub fn is_at_milestone(self, cursor: &Cursor, level: u8) -> bool {
        self.arena.geo.is_milestone(cursor.levels[usize::from(level) & 15].position)
    }

    fn advance(self, cursor: &mut Cursor, level: u8) {
        if self.step(cursor, level) {
            self.pass_milestone(cursor, level);
        }
    }

    /// Shares the position, and sees how far ahead the producers are if that is no longer known.
    #[cold]
    #[inline(never)]
    pub fn pass_milestone(self, cursor: &mut Cursor, level: u8) {
        let (sizes, place) = (self.arena.geo.sizes(), cursor.place(level));
        if cursor.shares {
            self.arena.rings().share_head(place);
        }
        let Level { ring, deep_until, .. } = &mut cursor.levels[usize::from(level)];
        if place.rank.saturating_add(sizes.hint_every) > *deep_until && sizes.ring > DEEP {
            *deep_until = self.known_end(place.queue, level).saturating_sub(DEEP);
            if place.rank >= *deep_until && place.rank & (cursor.crowding_every - 1) == 0 {
                cursor.crowding = level;
            }
        }
        if place.rank.saturating_add(DEEP) < *deep_until {
            let (mem, at) = (&self.arena.mem, self.arena.geo.cell(*ring, place.rank));
            mem.prefetch::<256>(at, false);
            mem.prefetch::<320>(at, false);
            mem.prefetch::<384>(at, false);
            mem.prefetch::<448>(at, false);
        }
    }

    fn known_end(self, queue: u16, level: u8) -> u64 {
        self.arena.rings().tail_hint(queue, level).min(u64::MAX / 2)
    }

    /// Whether the producers are so far ahead at `level` that the slots which come next can be fetched early.
    #[inline(always)]
    pub fn is_deep(self, cursor: &Cursor, level: u8) -> bool {
        let level = &cursor.levels[usize::from(level) & 15];
        level.position < level.deep_until
    }

    /// Runs `pause`. If it was crowding and the producers did not get ahead meanwhile, they are not at work, and the
    /// next pause comes later.
    pub fn end_crowding(self, cursor: &mut Cursor, pause: impl FnOnce()) {
        let level = std::mem::take(&mut cursor.crowding);
        if level == 0 {
            return pause();
        }
        let before = self.known_end(cursor.queue, level);
        pause();
        let after = self.known_end(cursor.queue, level);
        cursor.levels[usize::from(level)].deep_until = after.saturating_sub(DEEP);
        cursor.crowding_every =
            if after > before { CROWDING_EVERY.0 } else { (2 * cursor.crowding_every).min(CROWDING_EVERY.1) };
    }

    /// The version is read after the rings, so an entry that was passed because it had been parked is
    /// found in the parked set.
    #[inline(always)]
    fn head_and_version(self, cursor: &mut Cursor) -> (Option<Candidate>, u64) {
        let entry = self.arena.mem.words(cursor.entry);
        let version = || entry.load(VERSION, Pair::Parked);
        let early = (!self.arena.obeys(Rule::VersionAfterRing)).then(version);
        (self.ring_head(cursor, entry), early.unwrap_or_else(version))
    }

    /// The next message, if that takes only a few loads.
    #[inline(always)]
    pub fn glance(self, cursor: &mut Cursor) -> Glance {
        match self.head_and_version(cursor) {
            (_, version) if !cursor.parked.is_empty_at(version) => Glance::Parked,
            (Some(head), _) => Glance::Next(head),
            (None, _) => Glance::Empty,
        }
    }

    /// The next message in delivery order. `None` too if that one waits for a retry in its place.
    pub fn next(self, cursor: &mut Cursor) -> Option<Candidate> {
        let (parked, mut scanned_for) = (self.arena.parked(), None::<Entry>);
        loop {
            let (head, version) = self.head_and_version(cursor);
            if cursor.parked.is_empty_at(version) {
                return head;
            }
            let Some(entry) = parked.best(&mut cursor.parked, version) else { return head };
            let place = entry.place(cursor.queue);
            let passed = place.level == PROMOTED || place.rank < cursor.levels[usize::from(place.level)].position;
            if head.is_some_and(|head| head.ring > place.level || (head.ring == place.level && !passed)) {
                return head;
            }
            if passed || scanned_for == Some(entry) || !self.arena.obeys(Rule::ScanOnPastRank) {
                let candidate = Candidate { slot: entry.slot, word: State::Parked(place).word(), ring: 0 };
                return (!parked.is_waiting_at(entry.slot, place)).then_some(candidate);
            }
            // It was linked after the rings were scanned, and so may earlier messages have been.
            scanned_for = Some(entry);
        }
    }

    /// Passes a candidate that has been taken, by anyone.
    pub fn pass(self, cursor: &mut Cursor, candidate: Candidate) {
        if candidate.ring == 0 {
            cursor.parked.pop();
            self.arena.parked().clear_bit(cursor.queue, candidate.slot);
        } else {
            self.advance(cursor, candidate.ring);
        }
    }

    /// Passes one that stays in the queue.
    pub fn skip(self, cursor: &mut Cursor, candidate: Candidate) {
        cursor.shares &= candidate.ring == 0;
        self.pass(cursor, candidate);
    }
}
