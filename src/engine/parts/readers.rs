//! A reader's private cursor in one ring: finding the next position that may have a message.

use super::cells::Sight;
use super::contents::Fit;
use super::states::Front;
use crate::engine::Machine;
use crate::engine::machine::{Pair, Words};
use crate::engine::rules::Rule;
use crate::format::inside::{Inside, Slot};
use crate::format::record::Label;
use crate::format::ring::{Kind, RingCell};
use crate::format::word::{Place, State, Word};

/// No cell is this, since no run starts at the last slot. Zero would not do: it is a cell of the lap that wraps.
const UNWATCHED: RingCell = RingCell(u64::MAX);

/// How many cells ahead a reader looks for a slot to ask for: while the producers are close, and while they are not.
const CELLS_AHEAD: (u64, u64) = (2, 6);

/// Where one reader is in one ring.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(128))]
pub struct Reader {
    /// The first position that has not been passed.
    position: u64,
    /// The end of the run that this is in. Otherwise it is no higher.
    run_end: u64,
    /// The `Ready` word for a position of that run, and its slot, each less the position.
    run_ready: u64,
    run_slot: u32,
    /// The address of the run's cell. While that is `watched` and the reader is solo, a position with no message has never had one.
    run_cell: Inside,
    watched: RingCell,
    /// Words from the front that it takes to one that it may ask for, since producers are done with it.
    pub(super) ahead: usize,
    /// Whether a message outside a run has had a tail since the last milestone.
    pub(super) has_tails: bool,
    /// The label of a bare message of this level.
    pub(super) bare: Label,
    /// The bits of a label in a run that must match it.
    pub(super) run_mask: u64,
    /// Runs from this position on are *fresh*: they were opened a moment ago, while the reader had the store open.
    pub(super) fresh_from: u64,
    /// Producers are known to have passed this position.
    pub(super) known_end: u64,
    /// Where the ring starts.
    ring: usize,
    /// `Ready` in that ring, with no rank.
    ready: Word,
    /// The ring's end when the reader last went solo.
    solo_from: u64,
}

impl Reader {
    /// The ring and the first position that has not been passed.
    #[inline(always)]
    pub(super) const fn place(&self) -> Place {
        Place { rank: self.position, ..Place::decode(self.ready.0) }
    }

    /// The word of a message that waits there.
    #[inline(always)]
    pub(super) const fn word(&self) -> Word {
        self.ready.ranked(self.position)
    }

    /// Passes a position, and returns the next.
    #[inline(always)]
    pub(super) const fn step(&mut self) -> u64 {
        self.position = self.position.wrapping_add(1);
        self.position
    }

    /// The slot and the word that a message at `position` of the run has.
    #[inline(always)]
    const fn in_run(&self, position: u64) -> (u32, Word) {
        (self.run_slot.wrapping_add(position as u32), Word(self.run_ready.wrapping_add(position)))
    }
}

/// What a few loads say of a reader's position.
#[derive(Clone, Copy, Debug)]
pub(super) enum Peek {
    /// It names this slot, whose message has this word if it is still there.
    Names(u32, Word),
    /// It is the end of the ring.
    End,
    /// [`Readers::search`] must decide.
    Unclear,
}

view! {
    /// Reading one ring.
    Readers, readers
}

impl<'a, M: Machine> Readers<'a, M> {
    /// A reader at the start of a ring. If that is in use, it must [skip](Self::skip) to the head.
    pub(super) fn open(self, queue: u16, level: u8) -> Reader {
        let ready = State::Ready(Place { queue, level, rank: 0 }).word();
        Reader {
            ring: self.arena.geo.ring(queue, level),
            ready,
            bare: Label::bare(level),
            run_mask: Label::mask(true),
            fresh_from: u64::MAX,
            solo_from: u64::MAX,
            ..Reader::default()
        }
    }

    /// Notes that the reader has just gone solo. While that lasts, nobody else takes a message out of a run that is
    /// opened from now on.
    pub(super) fn went_solo(self, reader: &mut Reader, is_in_use: bool) {
        let Place { queue, level, .. } = reader.place();
        reader.solo_from = if is_in_use { self.arena.cells().end(queue, level) } else { 0 };
        reader.watched = UNWATCHED;
    }

    /// The front and the word of the message at the reader's position, if that is in a run and is not pinned. With
    /// `early`, it must also be in a slot that the store was made with.
    #[inline(always)]
    pub(super) fn run_head(self, reader: &Reader, early: bool) -> Option<(Front<impl Words + use<'a, M>>, Word)> {
        let (slot, word) = reader.in_run(Some(reader.position).filter(|&position| position < reader.run_end)?);
        let slot = if early { self.arena.geo.early_slot(slot) } else { self.arena.geo.try_slot(slot) };
        let front = self.arena.states().front_of(slot?);
        (front.word() == word).then_some((front, word))
    }

    /// Asks for the second line of the front at the reader's position, if that is in a run.
    #[inline(always)]
    pub(super) fn expect(self, reader: &Reader) {
        if reader.position < reader.run_end
            && let Some(slot) = self.arena.geo.try_slot(reader.in_run(reader.position).0)
        {
            self.arena.states().front_of(slot).words.prefetch::<64>(0, false);
        }
    }

    /// A quick look. `is_solo` is asked after a state word is read, and so says that nobody else has changed that.
    #[inline(always)]
    pub(super) fn peek(self, reader: &Reader, is_solo: impl FnOnce() -> bool) -> Peek {
        let (mem, geo, position) = (&self.arena.mem, &self.arena.geo, reader.position);
        if position < reader.run_end {
            return match self.run_head(reader, false) {
                Some((front, word)) => Peek::Names(front.number(), word),
                None if mem.inside(reader.run_cell).load(0, Pair::Cell) == reader.watched.0 && is_solo() => Peek::End,
                None => Peek::Unclear,
            };
        }
        match RingCell(mem.load(geo.cell(reader.ring, position), Pair::Cell)).past(geo.first_cell(position)) {
            ..0 => Peek::End,
            slot if slot <= u32::MAX.into() && geo.try_slot(slot as u32).is_some() => {
                Peek::Names(slot as u32, reader.word())
            }
            _ => Peek::Unclear,
        }
    }

    /// Moves a reader to the next position that may have a message, and returns its slot.
    pub(super) fn search(self, reader: &mut Reader, is_solo: impl Fn() -> bool) -> Option<u32> {
        loop {
            match self.jump(reader, 0) {
                Sight::Single(slot) if self.arena.has_slot(slot) => return Some(slot),
                Sight::Run(cell) => match self.search_run(reader, cell, &is_solo) {
                    None if cell.kind() == Kind::Shut => reader.position = reader.run_end,
                    found => return found,
                },
                Sight::Unwritten => return None,
                _ => _ = reader.step(),
            }
        }
    }

    /// Catches up with other takers, by reading only. In a run, the next look does that.
    pub(super) fn skip(self, reader: &mut Reader) {
        let Place { queue, level, .. } = reader.place();
        let mut sight = self.jump(reader, self.arena.cells().head_hint(queue, level));
        while matches!(sight, Sight::Single(slot) if !self.arena.rings().is_live(slot, reader.place())) {
            reader.step();
            sight = self.jump(reader, 0);
        }
    }

    /// Moves a reader on to `position` if it is behind that, and past whatever has been overwritten. Anything that was
    /// live there has been parked. Returns what it has come to.
    pub(super) fn jump(self, reader: &mut Reader, position: u64) -> Sight {
        let (geo, cells) = (&self.arena.geo, self.arena.cells());
        (reader.position, reader.run_end, reader.watched) = (reader.position.max(position), 0, UNWATCHED);
        loop {
            match cells.look(reader.ring, reader.position) {
                Sight::Lapped(later) => {
                    let Place { queue, level, rank } = reader.place();
                    let overwritten = rank.max(later.wrapping_sub(geo.sizes().ring));
                    reader.position = overwritten.wrapping_add(1).max(cells.head_hint(queue, level));
                }
                Sight::Run(cell) => {
                    // The quick looks check its slots against the stages that are known.
                    self.arena.has_slot(cell.slot());
                    let start = geo.span_start(reader.position);
                    reader.run_end = start.wrapping_add(geo.span());
                    reader.run_ready = reader.ready.ranked(start).0.wrapping_sub(start);
                    reader.run_slot = cell.slot().wrapping_sub(start as u32);
                    reader.run_cell = geo.inside(geo.cell(reader.ring, start));
                    return Sight::Run(cell);
                }
                sight => return sight,
            }
        }
    }

    /// Moves a reader to the first message of its run, whose cell was `cell`, and returns its slot. If there is none, it stays.
    ///
    /// A position with no message may be yet to get one, unless it is the first, or a later position has one.
    fn search_run(self, reader: &mut Reader, cell: RingCell, is_solo: impl Fn() -> bool) -> Option<u32> {
        let (start, position) = (self.arena.geo.span_start(reader.position), reader.position);
        let is_live = |&position: &u64| {
            let (slot, word) = reader.in_run(position);
            self.arena.has_slot(slot) && self.arena.states().word(slot).unpinned() == word
        };
        if !is_live(&position) {
            if cell.kind() != Kind::Shut && position > start && start >= reader.solo_from && is_solo() {
                reader.watched = cell;
                return None;
            }
            let later = (position + 1..reader.run_end).find(is_live)?;
            let earlier = (position..later).filter(|_| self.arena.obeys(Rule::RereadRun)).find(is_live);
            reader.position = earlier.unwrap_or(later);
        }
        Some(reader.in_run(reader.position).0)
    }

    /// Asks for the lines of a slot that the reader will soon take, which mostly lies a fixed way after `front`. With
    /// tails, a wrong guess costs more than a look at a later cell.
    #[inline(always)]
    pub(super) fn prefetch_slots(self, reader: &Reader, front: Front<impl Words>, in_run: bool) {
        let (geo, states, contents) = (&self.arena.geo, self.arena.states(), self.arena.contents());
        if in_run || !reader.has_tails {
            return states.prefetch(front, reader.ahead);
        }
        let ask = |slot: Slot| {
            states.prefetch(states.front_of(slot), 0);
            contents.prefetch_tail(slot.number(), false);
        };
        ask(front.slot);
        let later = reader.position.wrapping_add(if reader.ahead == 0 { CELLS_AHEAD.0 } else { CELLS_AHEAD.1 });
        let named =
            RingCell(self.arena.mem.load(geo.cell(reader.ring, later), Pair::Relaxed)).past(geo.first_cell(later));
        u32::try_from(named).ok().and_then(|slot| geo.try_slot(slot)).into_iter().for_each(ask);
    }

    /// Learns from the message that it has just passed, which is in `slot`, what else to ask for.
    #[inline(always)]
    pub(super) fn prefetch_content(self, reader: &mut Reader, slot: u32, (fit, bytes): (Fit, usize)) {
        if fit.has_tail() && reader.position > reader.run_end {
            reader.has_tails = true;
        } else if fit != Fit::Front && reader.ahead != 0 && !reader.has_tails {
            self.arena.contents().prefetch_later(slot, fit, bytes, false);
        }
    }

    /// Asks for the cells that the reader will soon want. Producers are done with them.
    pub(super) fn prefetch(self, reader: &Reader) {
        let (mem, at) = (&self.arena.mem, self.arena.geo.cell(reader.ring, reader.position));
        mem.prefetch::<512>(at, false);
        if reader.position != reader.run_end {
            (64..128).step_by(8).for_each(|cell| mem.prefetch::<64>(at + cell, false));
        }
    }
}
