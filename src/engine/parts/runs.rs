//! Runs: one cell for a whole span of positions, whose messages lie in consecutive slots.
//!
//! A producer opens a run as it links the first of them. It adds each later one with a plain store of `Ready`, and
//! takers read those words directly. Whoever wants to link behind the run, or to sleep, first shuts it.
//!
//! ```text
//! the producer                           anyone else
//!   read the cell: still open?             CAS the cell to "shutting"
//!   store Ready in the next slot           heavy barrier
//!   light barrier                          CAS the cell to "shut"
//!   read the cell: still open?             from now on, takers pass the positions that are empty
//!   if not: park the message
//! ```
//!
//! So either takers see the message before they pass its position, or its producer sees that they may not have. The
//! producer stores only to its own slot, so it can be paused at any step, and nobody waits for it.

use crate::engine::Machine;
use crate::engine::machine::{Barrier, Pair, Words};
use crate::engine::rules::Rule;
use crate::format::inside::{Inside, Slot, Stretch};
use crate::format::ring::{Kind, RingCell};
use crate::format::word::{Place, State, Word};

/// The most spans that a producer lets pass between two tries at a run.
const LONGEST_WAIT: u32 = 1024;
/// One lap in so many has no runs. That keeps the laps of the cells which runs skip from wrapping.
const PLAIN_LAP: u64 = 1 << 16;

/// What a producer knows of its runs in one ring.
#[derive(Clone, Copy, Debug, Default)]
pub struct Run {
    /// The slots of the positions that are left.
    slots: Stretch,
    /// The word for a slot of the run, less the slot's number.
    ready: u64,
    cell_at: Inside,
    /// The cell while the run is open, or zero if the producer has left it.
    open: RingCell,
    /// Spans that it will let pass before it opens another, and how many after that one is cut short.
    wait: (u32, u32),
}

impl Run {
    /// No run, for a producer that first lets so many spans pass.
    pub(super) fn after(spans: u32) -> Self {
        Self { wait: (spans, spans), ..Self::default() }
    }

    /// The slots that are left to fill, in order.
    #[inline(always)]
    pub const fn slots(&self) -> Stretch {
        self.slots
    }

    /// Whether the producer has opened one, and not left it.
    #[inline(always)]
    pub const fn is_begun(&self) -> bool {
        self.open.0 != 0
    }

    /// Whether the producer has filled one to its end, and linked nothing since.
    pub const fn is_complete(&self) -> bool {
        self.is_begun() && self.slots.first().is_none()
    }

    /// Whether it has waited long enough.
    #[inline(always)]
    pub const fn is_due(&self) -> bool {
        self.wait.0 == 0
    }

    /// Counts a span that the producer has filled with single cells.
    pub(super) fn pass_span(&mut self) {
        self.wait.0 = self.wait.0.saturating_sub(1);
    }

    /// Starts the wait again, since others link in this ring too.
    pub(super) fn meet_rival(&mut self) {
        self.wait.0 = self.wait.1;
    }
}

view! {
    /// Opening, filling and shutting runs.
    Runs, runs
}

impl<M: Machine> Runs<'_, M> {
    /// Whether this process may open a run at `position`.
    #[inline(always)]
    pub(super) fn may_open(self, position: u64) -> bool {
        let geo = &self.arena.geo;
        position == geo.span_start(position)
            && geo.span() > 1
            && !geo.lap(position).is_multiple_of(PLAIN_LAP)
            && self.arena.mem.may_go_solo()
    }

    /// Takes up the run that the caller has just opened at `place`, with the cell `open`.
    pub(super) fn begin(self, run: &mut Run, place: Place, open: RingCell) {
        let (geo, first) = (&self.arena.geo, open.slot());
        *run = Run {
            slots: geo.stretch(first + 1..first + geo.span() as u32),
            ready: State::Ready(place).word().0.wrapping_sub(first.into()),
            cell_at: geo.inside(geo.cell(geo.ring(place.queue, place.level), place.rank)),
            open,
            wait: run.wait,
        };
    }

    /// Publishes `slot`, which is the first that the run has left, if the run is open. `publish` stores the word.
    /// Returns that word, and whether takers are sure to see it.
    #[inline(always)]
    pub fn append(self, run: &mut Run, slot: Slot, publish: impl FnOnce(Word)) -> Option<(Word, bool)> {
        let (mem, open, number) = (&self.arena.mem, run.open, u64::from(slot.number()));
        let cell = mem.inside(run.cell_at);
        let is_open = |rule: Rule| !self.arena.obeys(rule) || cell.load(0, Pair::Cell) == open.0;
        // Whoever shuts the run in order to close the queue must see the claim of a slot that is added all the same.
        mem.light_barrier(Barrier::Run);
        if !is_open(Rule::AppendOnlyWhileOpen) {
            return None;
        }
        let ready = Word(run.ready.wrapping_add(number));
        run.slots.pass(slot);
        publish(ready);
        mem.light_barrier(Barrier::Run);
        Some((ready, is_open(Rule::ParkLateAppend)))
    }

    /// Shuts the caller's own run, which needs no barrier.
    pub(super) fn leave(self, run: &mut Run) {
        let (cell, shut) = (self.arena.mem.inside(run.cell_at), run.open.of_kind(Kind::Shut));
        let mut found = run.open;
        while found != shut && found.of_kind(Kind::Shut) == shut {
            found = cell.cas(0, found.0, shut.0, Pair::Cell).map_or_else(RingCell, |()| shut);
        }
        let (_, longer) = run.wait;
        let wait = match run.is_complete() {
            true => (0, M::PATIENCE.max(longer - longer.div_ceil(16))),
            false => (longer, LONGEST_WAIT.min(2 * longer)),
        };
        *run = Run { wait, ..Run::default() };
    }

    /// Shuts anyone's run, whose cell is at `at` and was `found`.
    pub(super) fn shut(self, at: usize, found: RingCell) {
        let (mem, shutting) = (&self.arena.mem, found.of_kind(Kind::Shutting));
        match mem.cas(at, found.0, shutting.0, Pair::Cell) {
            Err(other) if other != shutting.0 => return,
            _ => mem.heavy_barrier(Barrier::Run),
        }
        _ = mem.cas(at, shutting.0, found.of_kind(Kind::Shut).0, Pair::Cell);
    }

    /// Shuts the runs of `queue`, so that each later push looks for sleepers.
    pub(super) fn shut_all(self, queue: u16) {
        if self.arena.obeys(Rule::SleeperShutsRuns) {
            self.shut_every(queue);
        }
    }

    /// The same, so that each later push looks at the gate.
    pub fn shut_every(self, queue: u16) {
        let (cells, geo) = (self.arena.cells(), &self.arena.geo);
        for level in cells.levels(queue).filter(|_| geo.span() > 1) {
            let shut = |start, cell| self.shut(geo.cell(geo.ring(queue, level), start), cell);
            cells.seek(queue, level, cells.tail_hint(queue, level), shut);
        }
    }
}
