//! The priority rings: linking a slot at the end of one.
//!
//! Position `p` is *live* while the slot that it names has the word `Ready(p)`, and a tombstone otherwise. The word is set
//! first and the cell second, so a linker that stops has claimed no position, and blocks nobody.

use super::actor::Actor;
use super::cells::Sight;
use super::headers::{Back, POSITION_LIMIT};
use super::runs::Run;
use super::{Soundness, put, require};
use crate::engine::Machine;
use crate::engine::machine::{Pair, Words};
use crate::engine::rules::Rule;
use crate::format::directory::queue;
use crate::format::ring::{Kind, LAP, RingCell};
use crate::format::word::{Place, RANK, State, TOP_LEVEL, Word};

/// The bits of a queue's levels word that stand for a ring.
pub(super) const RINGS: u64 = 0b111_1111_1110;
/// How many laps a hint may lag. At twice this, a cursor that starts from it misreads the laps of cells.
const LAP_LAG: u64 = LAP.max() / 4;

/// A linker's private cursor in one ring.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tail {
    /// Its runs.
    pub run: Run,
    ring: usize,
    /// `Ready` in this ring, with no rank.
    ready: Word,
    /// The ring, and a position below which every cell is written. Only the linker's own run may end there and be open.
    place: Place,
    /// Spans that start below this overwrite only tombstones.
    clear_until: u64,
}

impl Tail {
    /// The queue that it links in.
    #[inline(always)]
    pub const fn queue(&self) -> u16 {
        self.place.queue
    }

    /// The level that it links at.
    pub const fn level(&self) -> u8 {
        self.place.level
    }
}

/// A position that can be written, unless another linker gets there first.
struct Way<W> {
    position: u64,
    cell: W,
    old: RingCell,
    /// The cell's new value, but for the slot.
    new: RingCell,
}

view! {
    /// Linking slots in the queues' rings.
    Rings, rings
}

impl<'a, M: Machine> Rings<'a, M> {
    /// A cursor for linking at `level`, from 1 to 10, of a queue that exists.
    pub fn tail(self, queue: u16, level: u8) -> Tail {
        let (mem, at) = (&self.arena.mem, self.arena.geo.queue(queue) + queue::LEVELS);
        let mut levels = mem.load(at, Pair::Cell);
        while levels & 1 << level == 0 {
            levels = mem.cas(at, levels, levels | 1 << level, Pair::Cell).err().unwrap_or(u64::MAX);
        }
        self.tail_from_hint(queue, level)
    }

    fn tail_from_hint(self, queue: u16, level: u8) -> Tail {
        let (place, ring) = (Place { queue, level, rank: 0 }, self.arena.geo.ring(queue, level));
        Tail {
            run: Run::after(M::PATIENCE),
            ring,
            ready: State::Ready(place).word(),
            place: Place { rank: self.arena.cells().tail_hint(queue, level), ..place },
            clear_until: 0,
        }
    }

    /// Whether `place` is written, and names `slot`.
    pub fn is_linked(self, slot: u32, place: Place) -> bool {
        // Widening comes first, since it learns of the stages before the queue's area.
        let rank = self.arena.parked().widen(place).rank;
        self.arena.cells().slot_at(self.arena.geo.ring(place.queue, place.level), rank) == Some(slot)
    }

    /// Whether `slot`, which the cell for `place` names, waits there.
    pub(super) fn is_live(self, slot: u32, place: Place) -> bool {
        self.arena.has_slot(slot) && self.arena.states().word(slot).unpinned() == State::Ready(place).word()
    }

    /// Asks for the cell at the cursor, in order to write it.
    #[inline(always)]
    pub fn expect_link(self, tail: &Tail) {
        self.arena.mem.prefetch::<0>(self.arena.geo.cell(tail.ring, tail.place.rank), true);
    }

    /// Moves the cursor to a position that can be written.
    #[inline(always)]
    fn make_way(self, actor: &Actor, tail: &mut Tail) -> Way<impl Words + use<'a, M>> {
        let (mem, geo) = (&self.arena.mem, &self.arena.geo);
        let at = move |ring: usize, position: u64| Way {
            position,
            cell: mem.words(geo.cell(ring, position)),
            old: RingCell(0),
            new: geo.first_cell(position),
        };
        let way = at(tail.ring, tail.place.rank);
        let old = RingCell(way.cell.load(0, Pair::Cell));
        if old.past(way.new) < 0 && way.position < tail.clear_until {
            return Way { old, ..way };
        }
        Way { old: self.clear_way(actor, tail, old), ..at(tail.ring, tail.place.rank) }
    }

    /// Goes on from `found` at the cursor, shuts any run on the way, and returns the cell to replace. If that one's
    /// message still waits, it is parked. So a ring is never full.
    #[cold]
    #[inline(never)]
    fn clear_way(self, actor: &Actor, tail: &mut Tail, mut found: RingCell) -> RingCell {
        let (geo, cells, Place { queue, level, .. }) = (&self.arena.geo, self.arena.cells(), tail.place);
        while found.past(geo.first_cell(tail.place.rank)) >= 0 {
            let (ring, shuts) = (tail.ring, self.arena.obeys(Rule::LinkerShutsRun));
            let shut = |start, cell| _ = shuts.then(|| self.arena.runs().shut(geo.cell(ring, start), cell));
            tail.place.rank = cells.seek(queue, level, tail.place.rank, shut);
            tail.run.meet_rival();
            found = cells.own(ring, tail.place.rank).0;
            // Only damage puts a written cell in a span that has not begun.
            if cells.look(ring, tail.place.rank) == Sight::Unwritten {
                break;
            }
        }
        if tail.place.rank >= tail.clear_until {
            tail.clear_until = geo.span_start(cells.head_hint(queue, level)).wrapping_add(geo.sizes().ring);
            if tail.place.rank >= tail.clear_until {
                self.evict(actor, tail, found);
            }
        }
        found
    }

    /// Sees to the messages that the cell `old` stands for, since the cursor is about to overwrite it.
    fn evict(self, actor: &Actor, tail: &Tail, old: RingCell) {
        let (mem, geo) = (&self.arena.mem, &self.arena.geo);
        let place = Place { rank: tail.place.rank.wrapping_sub(geo.sizes().ring), ..tail.place };
        if old.kind() != Kind::Single && self.arena.obeys(Rule::UnfoldOverwrittenRun) {
            // From the last, so that a taker which finds one of these cells finds all that follow.
            for offset in (1..geo.span()).rev() {
                let position = place.rank.wrapping_add(offset);
                // The CAS can lose to a linker that was paused while it unfolded an earlier lap.
                while let (stale, ..0) = self.arena.cells().own(tail.ring, position) {
                    let own = RingCell::new(geo.lap(position), old.slot() + offset as u32);
                    _ = mem.cas(geo.cell(tail.ring, position), stale.0, own.0, Pair::Cell);
                    if !self.arena.obeys(Rule::RetryUnfolding) {
                        break;
                    }
                }
            }
        }
        if self.arena.obeys(Rule::ParkOverwritten) && self.is_live(old.slot(), place) {
            self.arena.parked().park_ready(actor, old.slot(), place);
        }
    }

    #[inline(always)]
    fn write_cell(self, tail: &mut Tail, Way { position, cell, old, new }: Way<impl Words>, slot: u32) -> bool {
        if cell.cas(0, old.0, new.naming(slot).0, Pair::Cell).is_err() {
            return false;
        }
        tail.place.rank = position.wrapping_add(1);
        if self.arena.geo.is_milestone(tail.place.rank) {
            self.pass_milestone(tail);
        }
        true
    }

    #[cold]
    #[inline(never)]
    fn pass_milestone(self, tail: &mut Tail) {
        let (geo, place) = (&self.arena.geo, tail.place);
        tail.run.pass_span();
        self.share_tail(place);
        self.arena.mem.prefetch::<256>(geo.cell(tail.ring, place.rank), true);
        self.arena.mem.prefetch::<320>(geo.cell(tail.ring, place.rank), true);
        self.arena.mem.prefetch::<384>(geo.cell(tail.ring, place.rank), true);
        self.arena.mem.prefetch::<448>(geo.cell(tail.ring, place.rank), true);
    }

    fn share_tail(self, tail: Place) {
        self.arena.cells().raise_hint(self.arena.geo.tail_hint(tail.queue, tail.level), tail.rank);
    }

    /// Says that nothing before `head` is live.
    pub(super) fn share_head(self, head: Place) {
        self.arena.cells().raise_hint(self.arena.geo.head_hint(head.queue, head.level), head.rank);
    }

    /// Ends the cursor's run, if it has one.
    #[inline(always)]
    pub fn leave_run(self, tail: &mut Tail) {
        if tail.run.is_begun() {
            self.arena.runs().leave(&mut tail.run);
            self.share_tail(tail.place);
        }
    }

    /// Whether the cursor has no run, and would open one with its next link if it had the slots.
    #[inline(always)]
    pub fn could_open_run(self, tail: &Tail) -> bool {
        self.arena.runs().may_open(tail.place.rank) && tail.run.is_due() && !tail.run.is_begun()
    }

    /// Links a slot that the caller owns, with a cursor that has no run. `set_word` makes its word the given one, or
    /// says that the slot was removed. If it `may_run`, the slot opens a run where it can.
    #[inline(always)]
    pub fn link(
        self,
        actor: &Actor,
        tail: &mut Tail,
        (slot, back): (u32, Back<impl Words>),
        may_run: bool,
        set_word: impl FnOnce(Word) -> bool,
    ) -> bool {
        let way = self.make_way(actor, tail);
        let ready = tail.ready.ranked(way.position);
        back.set_place(ready);
        if !set_word(ready) {
            return false;
        }
        // A run needs no eviction, so that it can skip its later cells.
        let is_clear = way.position < tail.clear_until || !self.arena.obeys(Rule::RunOnlyOverTombstones);
        let linked = if may_run && is_clear && self.arena.runs().may_open(way.position) {
            self.open_run(tail, way, slot)
        } else {
            self.write_cell(tail, way, slot)
        };
        if !linked {
            self.finish_link(actor, slot, ready);
        }
        true
    }

    #[inline(always)]
    fn open_run(self, tail: &mut Tail, Way { position, cell, old, new }: Way<impl Words>, slot: u32) -> bool {
        let open = new.naming(slot).of_kind(Kind::Open);
        if cell.cas(0, old.0, open.0, Pair::Cell).is_err() {
            return false;
        }
        self.arena.runs().begin(&mut tail.run, tail.place, open);
        tail.place.rank = position.wrapping_add(self.arena.geo.span());
        self.arena.mem.prefetch::<0>(self.arena.geo.cell(tail.ring, tail.place.rank), true);
        // Those who went to sleep before the run began have not shut it.
        if self.arena.conditions().has_waiters(tail.queue()) && self.arena.obeys(Rule::NoRunWithSleepers) {
            self.leave_run(tail);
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
            // Read again, now that the position is known to be written. Overwriting is for good, so it is asked last.
            if self.is_linked(slot, place) {
                return;
            }
            let sight = self.arena.cells().look(tail.ring, self.arena.parked().widen(place).rank);
            if matches!(sight, Sight::Lapped(_)) && self.arena.obeys(Rule::ParkLapped) {
                // It may have been linked there, and be withheld. Nobody can write that cell now.
                self.arena.parked().park_ready(actor, slot, place);
                let found = self.arena.states().word(slot);
                if found.unpinned() == word.unpinned() || !self.arena.obeys(Rule::FollowMovedWord) {
                    return;
                }
                word = found;
                continue;
            } else if sight == Sight::Single(slot) {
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
        let (geo, cells) = (&self.arena.geo, self.arena.cells());
        let (hint, end) = (cells.head_hint(queue, level), cells.end(queue, level));
        let is_tombstone = |&rank: &u64| {
            let slot = cells.slot_at(geo.ring(queue, level), rank);
            !slot.is_some_and(|slot| self.is_live(slot, Place { queue, level, rank }))
        };
        let start = hint.max(end.saturating_sub(geo.sizes().ring));
        let passed = (start..end).take(2 * geo.sizes().hint_every as usize).take_while(is_tombstone).count() as u64;
        let unfilled = (start + passed..end).rev().take(geo.span() as usize).take_while(is_tombstone).count() as u64;
        end.saturating_sub(start) - passed - unfilled
    }

    /// Checks a ring's cells and hints, and returns the position after its last.
    pub fn audit(self, queue: u16, level: u8) -> Soundness<u64> {
        let cells = self.arena.cells();
        let (head, tail) = (cells.head_hint(queue, level), cells.tail_hint(queue, level));
        let end = cells.audit(queue, level, POSITION_LIMIT)?;
        require(head <= end, "its head hint is past its tail")?;
        let longest_lag = (LAP_LAG * self.arena.geo.sizes().ring).min(RANK.max() / 4);
        require(end.saturating_sub(head.min(tail)) < longest_lag, "its hints are too far behind")?;
        require(end == 0 || cells.levels(queue).any(|used| used == level), "it is in use, but not marked so")?;
        Ok(end)
    }

    /// Checks that takers will come to a `Ready` slot, in a ring that is sound and has this `end`. Whoever has it
    /// `in_hand`, or their recoverer, is about to link it or park it.
    pub fn audit_ready(self, slot: u32, place: Place, end: u64, in_hand: impl Fn() -> bool) -> Soundness {
        let cells = self.arena.cells();
        require(cells.levels(place.queue).any(|used| used == place.level), "its ring is not marked as in use")?;
        let rank = self.arena.parked().widen(place).rank;
        if !self.is_linked(slot, place) {
            return require(rank <= end && in_hand(), "it is ready, but no cell names it");
        }
        // In a small ring a lap wraps sooner than a rank.
        require(rank < end || rank < cells.end(place.queue, place.level), "it is ready, but past the end of its ring")?;
        let (geo, ring) = (&self.arena.geo, self.arena.geo.ring(place.queue, place.level));
        let ((own, ahead), (first, laps)) = (cells.own(ring, rank), cells.own(ring, geo.span_start(rank)));
        require(ahead != 0 || own.slot() == slot, "it is in a run, but its own cell names another slot")?;
        let is_overwritten = laps > 1 || (laps != 0 && first.kind() != Kind::Single);
        require(!is_overwritten || in_hand(), "it is ready, but under a later run or lap")?;
        require(rank >= cells.head_hint(place.queue, place.level) || in_hand(), "it is ready, but behind the head hint")
    }

    /// For a rebuild: fills the rings of `queue` with tombstones, each up to its end.
    pub fn reset(self, queue: u16, end_of: impl Fn(u8) -> u64) {
        let (mem, geo) = (&self.arena.mem, &self.arena.geo);
        let mut levels = mem.load(geo.queue(queue) + queue::LEVELS, Pair::Relaxed) & queue::FAIR;
        for level in 1..=TOP_LEVEL {
            let (ring, end) = (geo.ring(queue, level), end_of(level));
            // The tombstones of a ring that starts anew are zeros.
            let positions = end..end + geo.sizes().ring;
            let parts = if end == 0 { self.arena.cells().written(ring, positions) } else { Vec::from([positions]) };
            for position in parts.into_iter().flatten() {
                put(mem, geo.cell(ring, position), RingCell::new(geo.lap(position) - 1, 0).0);
            }
            put(mem, geo.head_hint(queue, level), end);
            put(mem, geo.tail_hint(queue, level), end);
            levels |= u64::from(end != 0) << level;
        }
        put(mem, geo.queue(queue) + queue::LEVELS, levels);
    }

    /// For a rebuild: makes the cell for `place` name `slot`, if the ring still has that cell and no other slot does.
    pub fn restore(self, slot: u32, place: Place) -> bool {
        let (mem, geo, cells) = (&self.arena.mem, &self.arena.geo, self.arena.cells());
        let place @ Place { queue, level, rank } = self.arena.parked().widen(place);
        let (ring, end) = (geo.ring(queue, level), cells.tail_hint(queue, level));
        let rival = cells.own(ring, rank).0.slot();
        let fits = rank < end && end - rank <= geo.sizes().ring && (rival == slot || !self.is_live(rival, place));
        if fits {
            put(mem, geo.cell(ring, rank), RingCell::new(geo.lap(rank), slot).0);
            put(mem, geo.head_hint(queue, level), cells.head_hint(queue, level).min(rank));
        }
        fits
    }
}
