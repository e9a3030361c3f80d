//! Listing a slot in a priority ring.
//!
//! Cell `p` is *live* while the slot that it names has the word `Ready(p)`. The word is set first and
//! the cell second, so a lister that stops has claimed no position, and blocks nobody.

use super::core::Core;
use super::memory::{Host, Line, Memory, Pair, Rule};
use crate::format::cell::Cell;
use crate::format::directory::queue;
use crate::format::record::PLACE;
use crate::format::word::{Place, RANK, State, Word};

/// A lister's private cursor in one ring.
#[derive(Clone, Copy, Debug)]
pub struct Tail {
    ring: usize,
    /// `Ready` in this ring, with no rank.
    ready: Word,
    /// The ring, and a position below which every cell is written.
    place: Place,
    /// Positions below this overwrite only tombstones.
    clear_until: u64,
}

impl Tail {
    /// The queue that it lists in.
    #[inline(always)]
    pub const fn queue(&self) -> u8 {
        self.place.queue
    }
}

/// The bits of a queue's levels word that stand for a ring.
pub(super) const RINGS: u64 = 0b111_1111_1110;

/// A position that can be written, unless another lister gets there first.
struct Way<L> {
    position: u64,
    cell: L,
    old: Cell,
    /// The cell's new value, but for the slot.
    new: Cell,
}

impl<M: Memory + Host> Core<M> {
    /// The levels of `queue` that were ever listed in, as a bit each.
    pub(super) fn levels(&self, queue: u8) -> u32 {
        (self.mem.load(self.geo.queue(queue) + queue::LEVELS, Pair::Cell) & RINGS) as u32
    }

    /// A cursor for listing at `level`, from 1 to 10, of a queue that exists.
    pub fn tail(&self, queue: u8, level: u8) -> Tail {
        let at = self.geo.queue(queue) + queue::LEVELS;
        let mut levels = self.mem.load(at, Pair::Cell);
        while levels & 1 << level == 0 {
            levels = self.mem.cas(at, levels, levels | 1 << level, Pair::Cell).err().unwrap_or(u64::MAX);
        }
        self.tail_from_hint(queue, level)
    }

    fn tail_from_hint(&self, queue: u8, level: u8) -> Tail {
        let rank = self.mem.load(self.geo.tail_hint(queue, level), Pair::Cursor);
        let ready = State::Ready(Place { queue, level, rank: 0 }).word();
        Tail { ring: self.geo.ring(queue, level), ready, place: Place { queue, level, rank }, clear_until: 0 }
    }

    /// Asks for the cell that a listing is about to write. A consumer may be polling it, and then
    /// fetching it takes as long as the rest of the push.
    #[inline(always)]
    pub(super) fn prefetch_tail(&self, tail: &Tail) {
        self.mem.prefetch::<0>(self.geo.cell(tail.ring, tail.place.rank), true);
    }

    /// The first unwritten position of a ring.
    pub(super) fn ring_end(&self, queue: u8, level: u8) -> u64 {
        let mut tail = self.tail_from_hint(queue, level);
        self.seek_end(&mut tail);
        tail.place.rank
    }

    /// The cell for `position`, and how many laps it is ahead: zero if it is that position's, less if unwritten.
    #[inline(always)]
    pub(super) fn cell(&self, ring: usize, position: u64) -> (Cell, i64) {
        let cell = Cell(self.mem.load(self.geo.cell(ring, position), Pair::Cell));
        (cell, cell.ahead_of(self.geo.lap(position)))
    }

    /// Whether the cell for the widened `place` is written, and names `slot`.
    pub(super) fn is_listed(&self, slot: u32, place: Place) -> bool {
        self.cell(self.geo.ring(place.queue, place.level), place.rank).0 == Cell::new(self.geo.lap(place.rank), slot)
    }

    /// Moves the cursor to the first unwritten position, and returns the cell that is there.
    #[cold]
    #[inline(never)]
    fn seek_end(&self, tail: &mut Tail) -> Cell {
        let Place { queue, level, .. } = tail.place;
        let mut steps = 0_u32;
        loop {
            let (cell, ahead) = self.cell(tail.ring, tail.place.rank);
            if ahead < 0 {
                return cell;
            }
            tail.place.rank =
                tail.place.rank.wrapping_add((ahead as u64).wrapping_mul(self.geo.sizes().ring)).wrapping_add(1);
            steps += 1;
            if steps == 4 {
                tail.place.rank = tail.place.rank.max(self.mem.load(self.geo.tail_hint(queue, level), Pair::Cursor));
            }
        }
    }

    /// Moves the cursor to a position that can be written.
    #[inline(always)]
    fn make_way(&self, tail: &mut Tail) -> Way<impl Line + use<'_, M>> {
        let at = |ring: usize, position: u64| Way {
            position,
            cell: self.mem.line(self.geo.cell(ring, position)),
            old: Cell(0),
            new: self.geo.first_cell(position),
        };
        let way = at(tail.ring, tail.place.rank);
        let old = Cell(way.cell.load(0, Pair::Cell));
        if old.past(way.new) < 0 && way.position < tail.clear_until {
            return Way { old, ..way };
        }
        Way { old: self.clear_way(tail, old), ..at(tail.ring, tail.place.rank) }
    }

    /// Goes on from `found` at the cursor, and returns the cell to replace.
    #[cold]
    #[inline(never)]
    fn clear_way(&self, tail: &mut Tail, found: Cell) -> Cell {
        let old = if found.past(self.geo.first_cell(tail.place.rank)) < 0 { found } else { self.seek_end(tail) };
        if tail.place.rank >= tail.clear_until {
            self.park_overwritten(tail, old);
        }
        old
    }

    /// Parks the entry of the previous lap if it is still live. So a ring is never full.
    fn park_overwritten(&self, tail: &mut Tail, old: Cell) {
        let Place { queue, level, rank } = tail.place;
        let cells = self.geo.sizes().ring;
        tail.clear_until = self.mem.load(self.geo.head_hint(queue, level), Pair::Cursor).wrapping_add(cells);
        if rank < tail.clear_until || old.slot() >= self.geo.slot_count() || !self.mem.obeys(Rule::ParkOverwritten) {
            return;
        }
        let place = Place { rank: rank.wrapping_sub(cells), ..tail.place };
        let word = self.word(old.slot());
        if word.unpinned() == State::Ready(place).word() {
            self.park(old.slot(), word, place);
        }
    }

    #[inline(always)]
    fn write_cell(&self, tail: &mut Tail, Way { position, cell, old, new }: Way<impl Line>, slot: u32) -> bool {
        if cell.cas(0, old.0, new.naming(slot).0, Pair::Cell).is_err() {
            return false;
        }
        tail.place.rank = position.wrapping_add(1);
        if self.geo.is_milestone(tail.place.rank) {
            self.publish_hint(self.geo.tail_hint(tail.place.queue, tail.place.level), tail.place.rank);
        }
        true
    }

    /// Raises a head or tail hint. A race can lower it instead, which costs only time.
    #[cold]
    #[inline(never)]
    pub(super) fn publish_hint(&self, at: usize, position: u64) {
        if self.mem.load(at, Pair::Relaxed) < position {
            self.mem.store(at, position, Pair::Cursor);
        }
    }

    /// Lists a slot that the caller owns, whose header is `head`. `set_word` makes its word the given one, or says
    /// that the slot was removed.
    #[inline(always)]
    pub(super) fn list(
        &self,
        tail: &mut Tail,
        slot: u32,
        head: impl Line,
        set_word: impl FnOnce(Word) -> bool,
    ) -> bool {
        let way = self.make_way(tail);
        let ready = tail.ready.ranked(way.position);
        // Decoding a place ignores the tag above it.
        head.store(PLACE, ready.0, Pair::Relaxed);
        if !set_word(ready) {
            return false;
        }
        if !self.write_cell(tail, way, slot) {
            self.finish_listing(slot, ready);
        }
        true
    }

    /// Finishes the listing of a slot whose bit the caller has, if it is `Ready`, whoever began that.
    ///
    /// A delayed message is released with no move, so its header still has the order stamp. No two of those are
    /// equal, which makes it safe for anyone to replace it.
    pub(super) fn help_listing(&self, slot: u32) {
        let line = self.line(slot);
        let (stamped, word) = (line.load(PLACE, Pair::Word), self.word(slot));
        if let State::Ready(place) = word.state() {
            if !Place::decode(stamped).in_ring() {
                _ = line.cas(PLACE, stamped, place.encode(), Pair::Word);
            }
            self.finish_listing(slot, word);
        }
    }

    /// Goes on from `word` until the slot is no longer `Ready`, or its cell names it. Anyone may do this.
    #[cold]
    #[inline(never)]
    pub(super) fn finish_listing(&self, slot: u32, mut word: Word) {
        while let State::Ready(place) = word.state() {
            if !place.in_ring() || !self.has_queue(place.queue) {
                return;
            }
            let mut tail = self.tail_from_hint(place.queue, place.level);
            let position = RANK.widen(place.rank, tail.place.rank);
            if self.is_listed(slot, Place { rank: position, ..place }) {
                return;
            }
            let way = self.make_way(&mut tail);
            if tail.place.rank == position {
                if self.write_cell(&mut tail, way, slot) {
                    return;
                }
            } else if self.is_listed(slot, Place { rank: position, ..place }) {
                // Checked again now that the position is known to be written: a helper wrote it for this slot.
                return;
            } else {
                word = match self.change(slot, word, State::Ready(tail.place).word()) {
                    Ok(moved) => moved,
                    Err(found) if self.mem.obeys(Rule::FollowMovedWord) => found,
                    Err(_) => return,
                };
            }
        }
    }
}
