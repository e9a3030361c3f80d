//! The priority rings: linking a slot at the end of one.
//!
//! Cell `p` is *live* while the slot that it names has the word `Ready(p)`, and a tombstone otherwise. The word is set
//! first and the cell second, so a linker that stops has claimed no position, and blocks nobody.

use super::actor::Actor;
use super::headers::{Back, POSITION_LIMIT};
use super::{Soundness, put, require};
use crate::engine::Machine;
use crate::engine::machine::{Pair, Words};
use crate::engine::rules::Rule;
use crate::format::cell::Cell;
use crate::format::directory::queue;
use crate::format::word::{Place, RANK, State, TOP_LEVEL, Word};

/// The bits of a queue's levels word that stand for a ring.
pub(super) const RINGS: u64 = 0b111_1111_1110;
/// How many laps a hint may lag. At twice this, a cursor that starts from it misreads the laps of cells.
const LAP_LAG: u64 = 1 << 38;

/// A linker's private cursor in one ring.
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
    /// The queue that it links in.
    #[inline(always)]
    pub const fn queue(&self) -> u16 {
        self.place.queue
    }
}

/// A position that can be written, unless another linker gets there first.
struct Way<W> {
    position: u64,
    cell: W,
    old: Cell,
    /// The cell's new value, but for the slot.
    new: Cell,
}

view! {
    /// The queues' rings, and their head and tail hints.
    Rings, rings
}

impl<'a, M: Machine> Rings<'a, M> {
    /// The levels of `queue` that were ever linked in.
    pub fn levels(self, queue: u16) -> impl Iterator<Item = u8> + use<M> {
        let levels = self.arena.mem.load(self.arena.geo.queue(queue) + queue::LEVELS, Pair::Cell);
        (1..=TOP_LEVEL).filter(move |level| levels & 1 << level != 0)
    }

    /// A cursor for linking at `level`, from 1 to 10, of a queue that exists.
    pub fn tail(self, queue: u16, level: u8) -> Tail {
        let (mem, at) = (&self.arena.mem, self.arena.geo.queue(queue) + queue::LEVELS);
        let mut levels = mem.load(at, Pair::Cell);
        while levels & 1 << level == 0 {
            levels = mem.cas(at, levels, levels | 1 << level, Pair::Cell).err().unwrap_or(u64::MAX);
        }
        self.tail_from_hint(queue, level)
    }

    /// No position below this is live.
    pub(super) fn head_hint(self, queue: u16, level: u8) -> u64 {
        self.arena.mem.load(self.arena.geo.head_hint(queue, level), Pair::Cursor)
    }

    /// Every position below this is written.
    pub(super) fn tail_hint(self, queue: u16, level: u8) -> u64 {
        self.arena.mem.load(self.arena.geo.tail_hint(queue, level), Pair::Cursor)
    }

    fn tail_from_hint(self, queue: u16, level: u8) -> Tail {
        let (place, ring) = (Place { queue, level, rank: 0 }, self.arena.geo.ring(queue, level));
        Tail {
            ring,
            ready: State::Ready(place).word(),
            place: Place { rank: self.tail_hint(queue, level), ..place },
            clear_until: 0,
        }
    }

    /// Asks for the cell that a link is about to write. A consumer may be polling it, and then
    /// fetching it takes as long as the rest of the push.
    #[inline(always)]
    pub fn prefetch(self, tail: &Tail) {
        self.arena.mem.prefetch::<0>(self.arena.geo.cell(tail.ring, tail.place.rank), true);
    }

    /// The first unwritten position of a ring.
    pub fn end(self, queue: u16, level: u8) -> u64 {
        let mut tail = self.tail_from_hint(queue, level);
        self.seek_end(&mut tail);
        tail.place.rank
    }

    /// The cell for `position`, and how many laps it is ahead: zero if it is that position's, less if unwritten.
    #[inline(always)]
    pub(super) fn cell(self, ring: usize, position: u64) -> (Cell, i64) {
        let cell = Cell(self.arena.mem.load(self.arena.geo.cell(ring, position), Pair::Cell));
        (cell, cell.ahead_of(self.arena.geo.lap(position)))
    }

    /// Whether the cell for `place` is written, and names `slot`.
    pub fn is_linked(self, slot: u32, place: Place) -> bool {
        let (geo, rank) = (&self.arena.geo, self.arena.parked().widen(place).rank);
        self.cell(geo.ring(place.queue, place.level), rank).0 == Cell::new(geo.lap(rank), slot)
    }

    /// Whether the cell at `place`, which is written, names a message that waits there.
    pub(super) fn is_live(self, cell: Cell, place: Place) -> bool {
        cell.slot() < self.arena.geo.slot_count()
            && self.arena.states().word(cell.slot()).unpinned() == State::Ready(place).word()
    }

    /// Moves the cursor to the first unwritten position, and returns the cell that is there.
    #[cold]
    #[inline(never)]
    fn seek_end(self, tail: &mut Tail) -> Cell {
        let Place { queue, level, .. } = tail.place;
        let mut steps = 0_u32;
        loop {
            let (cell, ahead) = self.cell(tail.ring, tail.place.rank);
            if ahead < 0 {
                return cell;
            }
            let lapped = (ahead as u64).wrapping_mul(self.arena.geo.sizes().ring);
            tail.place.rank = tail.place.rank.wrapping_add(lapped).wrapping_add(1);
            steps += 1;
            if steps == 4 {
                tail.place.rank = tail.place.rank.max(self.tail_hint(queue, level));
            }
        }
    }

    /// Moves the cursor to a position that can be written.
    #[inline(always)]
    fn make_way(self, actor: &Actor, tail: &mut Tail) -> Way<impl Words + use<'a, M>> {
        let (mem, geo) = (&self.arena.mem, &self.arena.geo);
        let at = move |ring: usize, position: u64| Way {
            position,
            cell: mem.words(geo.cell(ring, position)),
            old: Cell(0),
            new: geo.first_cell(position),
        };
        let way = at(tail.ring, tail.place.rank);
        let old = Cell(way.cell.load(0, Pair::Cell));
        if old.past(way.new) < 0 && way.position < tail.clear_until {
            return Way { old, ..way };
        }
        Way { old: self.clear_way(actor, tail, old), ..at(tail.ring, tail.place.rank) }
    }

    /// Goes on from `found` at the cursor, and returns the cell to replace. If that one's message still waits, it is
    /// parked. So a ring is never full.
    #[cold]
    #[inline(never)]
    fn clear_way(self, actor: &Actor, tail: &mut Tail, found: Cell) -> Cell {
        let (geo, Place { queue, level, .. }) = (&self.arena.geo, tail.place);
        let old = if found.past(geo.first_cell(tail.place.rank)) < 0 { found } else { self.seek_end(tail) };
        if tail.place.rank >= tail.clear_until {
            tail.clear_until = self.head_hint(queue, level).wrapping_add(geo.sizes().ring);
            let place = Place { queue, level, rank: tail.place.rank.wrapping_sub(geo.sizes().ring) };
            if tail.place.rank >= tail.clear_until
                && self.arena.obeys(Rule::ParkOverwritten)
                && self.is_live(old, place)
            {
                self.arena.parked().park_ready(actor, old.slot(), place);
            }
        }
        old
    }

    #[inline(always)]
    fn write_cell(self, tail: &mut Tail, Way { position, cell, old, new }: Way<impl Words>, slot: u32) -> bool {
        if cell.cas(0, old.0, new.naming(slot).0, Pair::Cell).is_err() {
            return false;
        }
        tail.place.rank = position.wrapping_add(1);
        if self.arena.geo.is_milestone(tail.place.rank) {
            self.share_tail(tail);
        }
        true
    }

    #[cold]
    #[inline(never)]
    fn share_tail(self, tail: &Tail) {
        let (geo, place) = (&self.arena.geo, tail.place);
        self.raise_hint(geo.tail_hint(place.queue, place.level), place.rank);
        self.arena.mem.prefetch::<256>(geo.cell(tail.ring, place.rank), true);
        self.arena.mem.prefetch::<320>(geo.cell(tail.ring, place.rank), true);
        self.arena.mem.prefetch::<384>(geo.cell(tail.ring, place.rank), true);
        self.arena.mem.prefetch::<448>(geo.cell(tail.ring, place.rank), true);
    }

    /// Says that nothing before `head` is live.
    pub(super) fn share_head(self, head: Place) {
        self.raise_hint(self.arena.geo.head_hint(head.queue, head.level), head.rank);
    }

    /// A race can lower the hint instead, which costs only time.
    fn raise_hint(self, at: usize, position: u64) {
        if self.arena.mem.load(at, Pair::Relaxed) < position {
            self.arena.mem.store(at, position, Pair::Cursor);
        }
    }

    /// Links a slot that the caller owns. `set_word` makes its word the given one, or says that the slot was removed.
    #[inline(always)]
    pub fn link(
        self,
        actor: &Actor,
        tail: &mut Tail,
        slot: u32,
        back: Back<impl Words>,
        set_word: impl FnOnce(Word) -> bool,
    ) -> bool {
        let way = self.make_way(actor, tail);
        let ready = tail.ready.ranked(way.position);
        back.set_place(ready);
        if !set_word(ready) {
            return false;
        }
        if !self.write_cell(tail, way, slot) {
            self.finish_link(actor, slot, ready);
        }
        true
    }

    /// Finishes the link of a slot whose bit or mark the caller has, if it is `Ready`, whoever began that.
    ///
    /// A delayed message is released with no move, so its header may still have its order stamp.
    pub fn help_link(self, actor: &Actor, slot: u32) {
        let (stamp, word) = (self.arena.headers().stamp(slot), self.arena.states().word(slot));
        if let State::Ready(place) = word.state() {
            stamp.into_iter().for_each(|stamp| self.arena.headers().replace_stamp(slot, stamp, place));
            self.finish_link(actor, slot, word);
        }
    }

    /// The word of such a slot. If that is `Ready`, its cell is written, so the caller may take it out of the ring.
    ///
    /// Otherwise the first linker could write that cell late, and takers could pass it as a tombstone
    /// just before the slot is linked there again.
    pub fn linked_word(self, actor: &Actor, slot: u32) -> Word {
        loop {
            let word = self.arena.states().word(slot);
            if !matches!(word.state(), State::Ready(_)) {
                return word;
            }
            self.help_link(actor, slot);
            if self.arena.states().word(slot) == word {
                return word;
            }
        }
    }

    /// Goes on from `word` until the slot is no longer `Ready`, or its cell names it. Anyone may do this.
    #[cold]
    #[inline(never)]
    fn finish_link(self, actor: &Actor, slot: u32, mut word: Word) {
        while let State::Ready(place) = word.state() {
            if !place.in_ring() || !self.arena.directory().has(place.queue) || self.is_linked(slot, place) {
                return;
            }
            let mut tail = self.tail_from_hint(place.queue, place.level);
            let way = self.make_way(actor, &mut tail);
            if RANK.get(tail.place.rank) == place.rank {
                if self.write_cell(&mut tail, way, slot) {
                    return;
                }
                continue;
            }
            // Read again, now that the position is known to be written.
            let (cell, laps) = self.cell(tail.ring, self.arena.parked().widen(place).rank);
            if laps > 0 && self.arena.obeys(Rule::ParkLapped) {
                // It may have been linked there, and be withheld. Nobody can write that cell now.
                self.arena.parked().park_ready(actor, slot, place);
                let found = self.arena.states().word(slot);
                if found.unpinned() == word.unpinned() || !self.arena.obeys(Rule::FollowMovedWord) {
                    return;
                }
                word = found;
                continue;
            } else if laps == 0 && cell.slot() == slot {
                return;
            }
            word = match self.arena.states().relink(slot, word, tail.place) {
                Ok(moved) => moved,
                Err(found) if self.arena.obeys(Rule::FollowMovedWord) => found,
                Err(_) => return,
            };
        }
    }

    /// About how many messages wait in a ring, from a few loads.
    pub fn estimate(self, queue: u16, level: u8) -> u64 {
        let (geo, hint, end) = (&self.arena.geo, self.head_hint(queue, level), self.end(queue, level));
        let start = hint.max(end.saturating_sub(geo.sizes().ring));
        let is_tombstone =
            |&rank: &u64| !self.is_live(self.cell(geo.ring(queue, level), rank).0, Place { queue, level, rank });
        let passed = (start..end).take(2 * geo.sizes().hint_every as usize).take_while(is_tombstone).count();
        end.saturating_sub(start) - passed as u64
    }

    /// Checks that a ring's cells are one run of consecutive positions, and returns the position after it.
    pub fn audit(self, queue: u16, level: u8) -> Soundness<u64> {
        let (ring, cells) = (self.arena.geo.ring(queue, level), self.arena.geo.sizes().ring);
        let (head, tail) = (self.head_hint(queue, level), self.tail_hint(queue, level));
        require(tail < POSITION_LIMIT, "its tail hint is out of range")?;
        let laps = self.cell(ring, tail).1.max(0) as u64;
        let mut end = tail.saturating_add(laps.saturating_mul(cells)).min(POSITION_LIMIT);
        end += (end..end + cells).take_while(|&position| self.cell(ring, position).1 == 0).count() as u64;
        let is_unwritten = |position| self.cell(ring, position).1 == -1;
        require(end < POSITION_LIMIT && (end..end + cells).all(is_unwritten), "its cells are out of sequence")?;
        require(head <= end, "its head hint is past its tail")?;
        require(end - head.min(tail) < (LAP_LAG * cells).min(RANK.max() / 4), "its hints are too far behind")?;
        require(end == 0 || self.levels(queue).any(|used| used == level), "it is in use, but not marked so")?;
        Ok(end)
    }

    /// Checks that takers will come to a `Ready` slot, in a ring that is sound and has this `end`. Whoever has it
    /// `in_hand`, or their recoverer, is about to link it or park it.
    pub fn audit_ready(self, slot: u32, place: Place, end: u64, in_hand: impl Fn() -> bool) -> Soundness {
        require(self.levels(place.queue).any(|used| used == place.level), "its ring is not marked as in use")?;
        let rank = self.arena.parked().widen(place).rank;
        if !self.is_linked(slot, place) {
            return require(rank <= end && in_hand(), "it is ready, but no cell names it");
        }
        require(rank >= self.head_hint(place.queue, place.level) || in_hand(), "it is ready, but behind the head hint")
    }

    /// For a rebuild: fills the rings of `queue` with tombstones, each up to its end.
    pub fn reset(self, queue: u16, end_of: impl Fn(u8) -> u64) {
        let (mem, geo, mut levels) = (&self.arena.mem, &self.arena.geo, 0);
        for level in 1..=TOP_LEVEL {
            let (ring, end) = (geo.ring(queue, level), end_of(level));
            for position in end..end + geo.sizes().ring {
                put(mem, geo.cell(ring, position), Cell::new(geo.lap(position) - 1, 0).0);
            }
            put(mem, geo.head_hint(queue, level), end);
            put(mem, geo.tail_hint(queue, level), end);
            levels |= u64::from(end != 0) << level;
        }
        put(mem, geo.queue(queue) + queue::LEVELS, levels);
    }

    /// For a rebuild: makes the cell for `place` name `slot`, if the ring still has that cell and no other slot does.
    pub fn restore(self, slot: u32, place: Place) -> bool {
        let (mem, geo, place) = (&self.arena.mem, &self.arena.geo, self.arena.parked().widen(place));
        let (ring, end) = (geo.ring(place.queue, place.level), self.tail_hint(place.queue, place.level));
        let rival = self.cell(ring, place.rank).0;
        let fits = place.rank < end
            && end - place.rank <= geo.sizes().ring
            && (rival.slot() == slot || !self.is_live(rival, place));
        if fits {
            put(mem, geo.cell(ring, place.rank), Cell::new(geo.lap(place.rank), slot).0);
            put(mem, geo.head_hint(place.queue, place.level), self.head_hint(place.queue, place.level).min(place.rank));
        }
        fits
    }
}
