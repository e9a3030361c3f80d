//! Reading a ring's cells and hints: what stands at a position, and where the ring ends.
//!
//! A ring is made of *spans* of [equal length](crate::format::geometry::Geometry::span). Either each position of a span
//! has a cell of its own, or the span's first cell stands for all of them as a [run](super::runs).

use std::ops::Range;

use super::{Soundness, require};
use crate::engine::Machine;
use crate::engine::machine::Pair;
use crate::format::directory::queue;
use crate::format::ring::{Kind, RingCell};
use crate::format::word::TOP_LEVEL;

/// So many cells are read sooner than the host says which of them are written.
const FEW_CELLS: u64 = 1024;

/// What stands at a position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sight {
    /// Nothing yet.
    Unwritten,
    /// A cell of its own, which names this slot. Check it before use.
    Single(u32),
    /// The run that has this cell.
    Run(RingCell),
    /// It has been overwritten. This position, at least a lap later, is written.
    Lapped(u64),
}

view! {
    /// The rings' cells, and their head and tail hints.
    Cells, cells
}

impl<M: Machine> Cells<'_, M> {
    /// The levels of `queue` that were ever linked in.
    pub fn levels(self, queue: u16) -> impl Iterator<Item = u8> + use<M> {
        let levels = self.arena.mem.load(self.arena.geo.queue(queue) + queue::LEVELS, Pair::Cell);
        (1..=TOP_LEVEL).filter(move |level| levels & 1 << level != 0)
    }

    /// No position below this is live.
    pub(super) fn head_hint(self, queue: u16, level: u8) -> u64 {
        self.arena.mem.load(self.arena.geo.head_hint(queue, level), Pair::Cursor)
    }

    /// Every position below this is written, and is not in a run that may grow.
    pub(super) fn tail_hint(self, queue: u16, level: u8) -> u64 {
        self.arena.mem.load(self.arena.geo.tail_hint(queue, level), Pair::Cursor)
    }

    /// A race can lower the hint at `at` instead, which costs only time.
    pub(super) fn raise_hint(self, at: usize, position: u64) {
        if self.arena.mem.load(at, Pair::Relaxed) < position {
            self.arena.mem.store(at, position, Pair::Cursor);
        }
    }

    /// The cell of `position` itself, and how many laps it is ahead.
    #[inline(always)]
    pub(super) fn own(self, ring: usize, position: u64) -> (RingCell, i64) {
        let cell = RingCell(self.arena.mem.load(self.arena.geo.cell(ring, position), Pair::Cell));
        (cell, cell.ahead_of(self.arena.geo.lap(position)))
    }

    /// What stands at `position` of the ring that starts at `ring`.
    pub(super) fn look(self, ring: usize, position: u64) -> Sight {
        let (geo, start) = (&self.arena.geo, self.arena.geo.span_start(position));
        let later = |position: u64, laps: i64| position.wrapping_add((laps as u64).wrapping_mul(geo.sizes().ring));
        let (first, laps) = self.own(ring, start);
        if laps < 0 {
            return Sight::Unwritten;
        } else if laps == 0 && first.kind() != Kind::Single {
            return Sight::Run(first);
        }
        match if position == start { (first, laps) } else { self.own(ring, position) } {
            (cell, 0) => Sight::Single(cell.slot()),
            (_, ahead @ 1..) => Sight::Lapped(later(position, ahead)),
            _ if laps == 0 => Sight::Unwritten,
            // It was in a run.
            _ => Sight::Lapped(later(start, laps)),
        }
    }

    /// The slot that `position` names, if that has not been overwritten. Check it before use.
    pub(super) fn slot_at(self, ring: usize, position: u64) -> Option<u32> {
        match self.look(ring, position) {
            Sight::Single(slot) => Some(slot),
            Sight::Run(cell) => Some(cell.slot() + (position - self.arena.geo.span_start(position)) as u32),
            Sight::Unwritten | Sight::Lapped(_) => None,
        }
    }

    /// The first unwritten position of a ring from `position` on. `passed` hears of each run on the way that is not shut.
    pub(super) fn seek(self, queue: u16, level: u8, mut position: u64, mut passed: impl FnMut(u64, RingCell)) -> u64 {
        let (geo, ring, mut steps) = (&self.arena.geo, self.arena.geo.ring(queue, level), 0_u32);
        loop {
            position = match self.look(ring, position) {
                Sight::Unwritten => return position,
                Sight::Single(_) => position.wrapping_add(1),
                Sight::Lapped(later) => later,
                Sight::Run(cell) => {
                    if cell.kind() != Kind::Shut {
                        passed(geo.span_start(position), cell);
                    }
                    geo.span_start(position).wrapping_add(geo.span())
                }
            };
            steps += 1;
            if steps == 4 {
                position = position.max(self.tail_hint(queue, level));
            }
        }
    }

    /// The first unwritten position of a ring. A run counts as written to its end.
    pub fn end(self, queue: u16, level: u8) -> u64 {
        self.seek(queue, level, self.tail_hint(queue, level), |_, _| {})
    }

    /// The same for a reader that cannot rebuild, which gives up on a ring whose cells lead on and on.
    pub fn try_end(self, queue: u16, level: u8) -> Option<u64> {
        let (geo, mut position) = (&self.arena.geo, self.tail_hint(queue, level));
        for _ in 0..2 * geo.sizes().ring {
            position = match self.look(geo.ring(queue, level), position) {
                Sight::Unwritten => return Some(position),
                Sight::Lapped(later) => later,
                Sight::Single(_) | Sight::Run(_) => position.wrapping_add(1),
            };
        }
        None
    }

    /// Reads the first cell of a ring.
    pub fn touch(self, queue: u16, level: u8) {
        std::hint::black_box(self.own(self.arena.geo.ring(queue, level), 0));
    }

    /// Parts of `cells` of the ring that starts at `ring`, outside which all are zero.
    pub(super) fn written(self, ring: usize, cells: Range<u64>) -> Vec<Range<u64>> {
        if cells.end - cells.start <= FEW_CELLS {
            return Vec::from([cells]);
        }
        let parts = self.arena.mem.written(ring + cells.start as usize..ring + cells.end as usize);
        parts.into_iter().map(|words| (words.start - ring) as u64..(words.end - ring) as u64).collect()
    }

    /// Checks that the cells of a ring stand for consecutive positions, and returns the position after them, which is below `limit`.
    pub(super) fn audit(self, queue: u16, level: u8, limit: u64) -> Soundness<u64> {
        let (geo, hint) = (&self.arena.geo, self.tail_hint(queue, level));
        let (ring, cells) = (geo.ring(queue, level), geo.sizes().ring);
        require(hint < limit, "its tail hint is out of range")?;
        // A linker starts there, and reads only that position's own cell.
        let is_usable = self.look(ring, hint) == Sight::Unwritten || self.own(ring, hint).1 >= 0;
        require(is_usable, "its tail hint is inside a run")?;
        let laps = self.own(ring, geo.span_start(hint)).1.max(0) as u64;
        let start = if laps == 0 { hint } else { geo.span_start(hint).saturating_add(laps.saturating_mul(cells)) };
        let start = start.min(limit);
        let is_written = |position| matches!(self.look(ring, position), Sight::Single(_) | Sight::Run(_));
        let end = start + (start..start + cells).take_while(|&position| is_written(position)).count() as u64;
        let is_next = |position: u64| {
            let ((cell, ahead), is_first) = (self.own(ring, position), position == geo.span_start(position));
            let may_grow = matches!(cell.kind(), Kind::Open | Kind::Shutting);
            // A run leaves the later cells of its span as they were, in the lap before the next.
            let is_in_step = ahead == -1
                || (ahead < -1 && self.look(ring, position.wrapping_sub(cells)) != Sight::Unwritten && !is_first);
            let is_last = position + geo.span() == end + cells && hint + geo.span() <= end;
            is_in_step && (is_first || cell.kind() == Kind::Single) && (!may_grow || is_last)
        };
        // In the first lap, a cell that was never written is right. So a large ring costs only what has been used of it.
        let unused = end.min(cells)..cells;
        let mut first_lap = self.written(ring, unused).into_iter().flatten();
        let is_in_sequence = end < limit && first_lap.all(&is_next) && (end.max(cells)..end + cells).all(&is_next);
        require(is_in_sequence, "its cells are out of sequence")?;
        Ok(end)
    }
}
