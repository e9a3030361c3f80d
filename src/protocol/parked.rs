//! The parked set: a queue's ready messages that wait outside a ring. A message of a FIFO queue that waits for a
//! retry is in it too, and no taker passes it.
//!
//! A bitmap says which slots may be in it. A version counts parkings, and a short log says which slot
//! each recent version was for, so a taker that keeps up never rescans. Each taker holds the best
//! entries in a [`View`] of its own.

use super::best::Best;
use super::core::Core;
use super::inflight::set_bits;
use super::memory::{Host, Memory, Pair, Rule};
use crate::format::cell::Cell;
use crate::format::directory::queue;
use crate::format::geometry::PARKED_PER_WORD;
use crate::format::header;
use crate::format::word::{PROMOTED, Place, RANK, State, Word};

/// The most entries in a view: 512 KiB.
const VIEW_LIMIT: usize = 32 * 1024;
/// The most pending slots in a view. Beyond it, the taker rescans on every take.
const PENDING_LIMIT: usize = 256;
const ORDINAL: u64 = (1 << 60) - 1;

/// A ready message's place, as a value that sorts into delivery order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    /// Sorts by level, and then by rank.
    pub key: u64,
    /// Orders entries whose keys are equal.
    pub tie: u32,
    /// The slot.
    pub slot: u32,
}

impl Entry {
    /// The entry for `slot` at `place`, whose rank has been widened.
    pub(super) const fn new(place: Place, slot: u32) -> Self {
        let ordinal = if place.level == PROMOTED { !place.rank } else { place.rank };
        Self { key: (15 - place.level as u64) << 60 | ordinal & ORDINAL, tie: 0, slot }
    }

    /// Its place in `queue`, with the widened rank.
    pub(super) const fn place(self, queue: u8) -> Place {
        let level = 15 - (self.key >> 60) as u8;
        Place { queue, level, rank: if level == PROMOTED { !self.key } else { self.key } & ORDINAL }
    }
}

/// What one taker knows of a parked set.
#[derive(Debug)]
pub struct View {
    queue: u8,
    version: u64,
    /// Whether nothing is parked or pending as of `version`.
    quiet: bool,
    needs_scan: bool,
    best: Best<Entry>,
    /// Slots whose bit is set while their word is `Ready` or `Moving`. They can become parked with no new version.
    pending: Vec<u32>,
}

impl View {
    /// A view that scans the set at its first use.
    pub(super) fn new(queue: u8, slots: u32) -> Self {
        let best = Best::new(VIEW_LIMIT.min(2 * slots as usize));
        Self { queue, version: 0, quiet: false, needs_scan: true, best, pending: Vec::new() }
    }

    pub(super) fn preallocate(&mut self) {
        self.best.preallocate();
        self.pending.reserve_exact(PENDING_LIMIT);
    }

    /// Whether the set is known to be empty at `version`.
    #[inline(always)]
    pub(super) fn is_empty_at(&self, version: u64) -> bool {
        self.quiet && self.version == version
    }

    /// Forgets the best entry.
    pub(super) fn pop(&mut self) {
        self.best.pop();
    }
}

const fn bit(slot: u32) -> u64 {
    1 << (slot % PARKED_PER_WORD)
}

impl<M: Memory + Host> Core<M> {
    #[inline(always)]
    pub(super) fn parked_version(&self, queue: u8) -> u64 {
        self.mem.load(self.geo.queue(queue) + queue::VERSION, Pair::Parked)
    }

    /// Parks a slot at `place`, if its word is still `from`. The bit and the version go first, so a
    /// parker that dies leaves at worst a stale bit.
    pub(super) fn park(&self, slot: u32, from: Word, place: Place) -> bool {
        self.enter_parked_set(slot, place.queue, from, State::Parked(place).word())
    }

    /// The same, for any word `to` that belongs in the set.
    pub(super) fn enter_parked_set(&self, slot: u32, queue: u8, from: Word, to: Word) -> bool {
        let was_set = self.set_parked_bit(queue, slot);
        if !was_set || self.mem.obeys(Rule::AlwaysBumpVersion) {
            self.log_parking(queue, slot);
        }
        self.change(slot, from, to).is_ok()
    }

    /// The place of a slot in this state, if it is parked, or is delayed and keeps its place.
    pub(super) fn parked_place(&self, slot: u32, state: State) -> Option<Place> {
        match state {
            State::Parked(place) => Some(place),
            State::Delayed { queue, .. } => Some(Place { queue, ..self.head(slot).place() }),
            _ => None,
        }
        .filter(|place| place.is_takeable())
    }

    /// Whether a slot in this state may be, or may be about to be, in the parked set of `queue`.
    fn may_be_parked(&self, slot: u32, state: State, queue: u8) -> bool {
        match state {
            State::Ready(place) | State::Parked(place) => place.queue == queue,
            State::Moving(_) => true,
            state => self.parked_place(slot, state).is_some_and(|place| place.queue == queue),
        }
    }

    /// Sets a slot's bit, and says whether it was set already. The counter defeats a clear in progress.
    pub(super) fn set_parked_bit(&self, queue: u8, slot: u32) -> bool {
        let at = self.geo.parked(queue, slot);
        let count = u64::from(self.mem.obeys(Rule::CountBitmapSets)) << PARKED_PER_WORD;
        let mut bits = self.mem.load(at, Pair::Parked);
        while let Err(found) = self.mem.cas(at, bits, (bits | bit(slot)).wrapping_add(count), Pair::Parked) {
            bits = found;
        }
        bits & bit(slot) != 0
    }

    pub(super) fn has_parked_bit(&self, queue: u8, slot: u32) -> bool {
        self.mem.load(self.geo.parked(queue, slot), Pair::Parked) & bit(slot) != 0
    }

    /// Writes the log entry for the next version, and then bumps the version. Anyone who finds that
    /// entry written bumps the version for its writer, so the log has no gaps.
    fn log_parking(&self, queue: u8, slot: u32) {
        loop {
            let version = self.parked_version(queue);
            let next = version.wrapping_add(1);
            let at = self.geo.log(queue, next);
            let old = Cell(self.mem.load(at, Pair::Parked));
            if self.parked_version(queue) != version {
                continue;
            }
            let mine =
                old.ahead_of(next) != 0 && self.mem.cas(at, old.0, Cell::new(next, slot).0, Pair::Parked).is_ok();
            _ = self.mem.cas(self.geo.queue(queue) + queue::VERSION, version, next, Pair::Parked);
            if mine {
                return;
            }
        }
    }

    /// Clears a slot's bit, unless the slot is parked or may be about to be.
    pub(super) fn clear_parked_bit(&self, queue: u8, slot: u32) {
        let at = self.geo.parked(queue, slot);
        let mut bits = self.mem.load(at, Pair::Parked);
        let keeps = |state: State| {
            self.may_be_parked(slot, state, queue)
                && (self.mem.obeys(Rule::KeepPendingBits) || matches!(state, State::Parked(_)))
        };
        while bits & bit(slot) != 0 && !keeps(self.word(slot).state()) {
            match self.mem.cas(at, bits, bits & !bit(slot), Pair::Parked) {
                Ok(()) => return,
                Err(found) => bits = found,
            }
        }
    }

    /// `place` with all 64 bits of its rank, taken from the counter that the rank came from.
    pub(super) fn widen(&self, place: Place) -> Place {
        let counter = if place.in_ring() { self.geo.tail_hint(place.queue, place.level) } else { header::ORDER };
        Place { rank: RANK.widen(place.rank, self.mem.load(counter, Pair::Relaxed)), ..place }
    }

    /// Brings `view` up to `version`, which was read after the rings were scanned, and returns its best entry.
    pub(super) fn best_parked(&self, view: &mut View, version: u64) -> Option<Entry> {
        if self.mem.obeys(Rule::RereadPending) {
            for index in (0..view.pending.len()).rev() {
                let slot = view.pending.swap_remove(index);
                self.examine(view, slot, Entry::default());
            }
        }
        if view.needs_scan || !self.replay_log(view, version) {
            view.needs_scan = false;
            view.pending.clear();
            self.scan_parked(view, Entry::default());
        }
        view.version = version;
        if let (None, Some(floor)) = (view.best.first(), view.best.horizon()) {
            self.scan_parked(view, floor);
        }
        let best = view.best.first();
        view.quiet = best.is_none() && view.pending.is_empty() && !view.needs_scan;
        best
    }

    /// Examines each slot parked since the view's version. Returns false if the log no longer has them all.
    fn replay_log(&self, view: &mut View, version: u64) -> bool {
        let behind = version.wrapping_sub(view.version);
        behind <= self.geo.sizes().log
            && (1..=behind).all(|step| {
                let version = view.version.wrapping_add(step);
                let entry = Cell(self.mem.load(self.geo.log(view.queue, version), Pair::Parked));
                let found = entry.ahead_of(version) == 0;
                if found {
                    self.examine(view, entry.slot(), Entry::default());
                }
                found
            })
    }

    fn scan_parked(&self, view: &mut View, floor: Entry) {
        view.best.clear();
        for first in (0..self.geo.slot_count()).step_by(PARKED_PER_WORD as usize) {
            let bits = self.mem.load(self.geo.parked(view.queue, first), Pair::Parked) as u32;
            for offset in set_bits(bits.into()) {
                self.examine(view, first + offset, floor);
            }
        }
    }

    fn examine(&self, view: &mut View, slot: u32, floor: Entry) {
        if slot >= self.geo.slot_count() {
            return;
        }
        let state = self.word(slot).state();
        match self.parked_place(slot, state) {
            Some(place) if place.queue == view.queue => {
                let entry = Entry::new(self.widen(place), slot);
                if entry >= floor {
                    view.best.offer(entry);
                }
            }
            _ if !self.may_be_parked(slot, state, view.queue) => self.clear_parked_bit(view.queue, slot),
            _ if view.pending.contains(&slot) => {}
            _ if view.pending.len() < PENDING_LIMIT => view.pending.push(slot),
            _ => view.needs_scan = true,
        }
    }
}
