//! The parked set: a queue's ready messages that wait outside a ring. A message of a FIFO queue that waits for a
//! retry is in it too, and no taker passes it.
//!
//! One bitmap says which slots may be in any queue's. A version counts a queue's parkings, and a short log says which slot
//! each recent version was for, so a taker that keeps up never rescans. Each taker holds the best
//! entries in a [`View`] of its own.
//!
//! A store that has grown can hold more messages than a ring, and parks the rest. A rescan of those takes longer than the
//! log lasts, so it also has a *spill*: a long log for all queues, in which entries may be missing.

use super::actor::Actor;
use super::shortlist::Shortlist;
use super::{put, set_bits};
use crate::engine::Machine;
use crate::engine::machine::Pair;
use crate::engine::rules::Rule;
use crate::format::cell::Cell;
use crate::format::directory::queue;
use crate::format::stage::PARKED_PER_WORD;
use crate::format::word::{PROMOTED, Place, RANK, State, TOP_LEVEL};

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
    pub const fn new(place: Place, slot: u32) -> Self {
        let ordinal = if place.level == PROMOTED { !place.rank } else { place.rank };
        Self { key: (15 - place.level as u64) << 60 | ordinal & ORDINAL, tie: 0, slot }
    }

    /// Its place in `queue`, with the widened rank.
    const fn place(self, queue: u16) -> Place {
        let level = 15 - (self.key >> 60) as u8;
        Place { queue, level, rank: if level == PROMOTED { !self.key } else { self.key } & ORDINAL }
    }
}

/// The order in which a cursor meets messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// That of takes.
    Delivery,
    /// The lowest level first, and the oldest first in each. It leaves out those that are promoted.
    Dropping,
    /// That of takes, within this one level.
    Level(u8),
}

impl Order {
    const fn meets(self, place: Place) -> bool {
        match self {
            Self::Delivery => true,
            Self::Dropping => place.in_ring(),
            Self::Level(level) => place.level == level,
        }
    }

    /// The most entries in a view of a store with so many slots. A fair taker has a view for each level.
    fn view_limit(self, slots: u32) -> usize {
        (if let Self::Level(_) = self { VIEW_LIMIT / 8 } else { VIEW_LIMIT }).min(2 * slots as usize)
    }

    /// A number that is higher for a level which comes earlier. Applied to that number, it gives the level again.
    pub(super) const fn urgency(self, level: u8) -> u8 {
        match (self, level) {
            (Self::Dropping, 1..=TOP_LEVEL) => TOP_LEVEL + 1 - level,
            _ => level,
        }
    }
}

/// What one taker knows of a parked set.
#[derive(Debug)]
pub struct View {
    queue: u16,
    order: Order,
    version: u64,
    /// The same, if nothing is parked or pending as of then. Otherwise a version that is past.
    empty_at: u64,
    needs_scan: bool,
    best: Shortlist<Entry>,
    /// Slots whose bit is set while their word is `Ready` or `Moving`. They can become parked with no new version.
    pending: Vec<u32>,
}

impl View {
    /// A view that scans the set at its first use. The set's version is `version` or later.
    pub(super) fn new(queue: u16, order: Order, slots: u32, version: u64) -> Self {
        let best = Shortlist::new(order.view_limit(slots));
        Self {
            queue,
            order,
            version: 0,
            empty_at: version.wrapping_sub(1),
            needs_scan: true,
            best,
            pending: Vec::new(),
        }
    }

    pub(super) const fn order(&self) -> Order {
        self.order
    }

    /// The place of one of its entries.
    pub(super) const fn place(&self, entry: Entry) -> Place {
        let place = entry.place(self.queue);
        Place { level: self.order.urgency(place.level), ..place }
    }

    pub(super) fn preallocate(&mut self) {
        self.best.preallocate();
        self.pending.reserve_exact(PENDING_LIMIT);
    }

    /// A version at which the set is known to be empty, or one that is past.
    #[inline(always)]
    pub(super) const fn empty_at(&self) -> u64 {
        self.empty_at
    }

    /// Notes whether the set is known to be empty at `version`.
    pub(super) fn set_empty(&mut self, version: u64, is_empty: bool) {
        self.empty_at = version.wrapping_sub(u64::from(!is_empty));
    }

    /// Forgets the best entry.
    pub(super) fn pop(&mut self) {
        self.best.pop();
    }
}

const fn bit(slot: u32) -> u64 {
    1 << (slot % PARKED_PER_WORD)
}

/// Whether a slot in this state may be, or may be about to be, in some queue's set.
const fn may_be_parked(state: State) -> bool {
    matches!(state, State::Ready(_) | State::Parked(_) | State::Delayed { in_place: true, .. } | State::Moving(_))
}

/// What a version of `queue` is called in the spill.
const fn spilled(queue: u16, version: u64) -> u64 {
    version << 10 | queue as u64
}

view! {
    /// The queues' parked sets.
    Parked, parked
}

impl<M: Machine> Parked<'_, M> {
    pub(super) fn version(self, queue: u16) -> u64 {
        self.arena.mem.load(self.arena.geo.queue(queue) + queue::VERSION, Pair::Parked)
    }

    /// Puts a slot in the set of `queue`. The change of its word comes afterwards, so a parker that dies leaves at
    /// worst a stale bit.
    pub fn add(self, queue: u16, slot: u32) {
        let was_set = self.set_bit(slot);
        if !was_set || self.arena.obeys(Rule::AlwaysBumpVersion) {
            self.log(queue, slot);
        }
    }

    /// Parks a slot that is `Ready` at `place`, whose cell is written. If it is withheld, its taker sees to it.
    pub fn park_ready(self, actor: &Actor, slot: u32, place: Place) {
        let (states, ready) = (self.arena.states(), State::Ready(place).word());
        self.add(place.queue, slot);
        let word = states.word(slot);
        if word.unpinned() == ready {
            states.park(actor, slot, word, place);
        }
    }

    /// The place of a slot in this state, if it is parked, or is delayed and keeps its place.
    pub fn place_of(self, slot: u32, state: State) -> Option<Place> {
        match state {
            State::Parked(place) => Some(place),
            State::Delayed { queue, in_place: true, .. } => {
                Some(Place { queue, ..self.arena.headers().get(slot).place() })
            }
            _ => None,
        }
        .filter(|place| place.is_takeable())
    }

    /// Whether the message in `slot` is delayed, and keeps `place`.
    pub(super) fn is_waiting_at(self, slot: u32, place: Place) -> bool {
        let state = self.arena.states().get(slot);
        matches!(state, State::Delayed { .. })
            && self.place_of(slot, state).is_some_and(|kept| kept.encode() == place.encode())
    }

    /// Sets a slot's bit, and says whether it was set already. The counter defeats a clear in progress.
    pub fn set_bit(self, slot: u32) -> bool {
        let (mem, at) = (&self.arena.mem, self.arena.geo.parked(slot));
        let count = u64::from(self.arena.obeys(Rule::CountBitmapSets)) << PARKED_PER_WORD;
        let mut bits = mem.load(at, Pair::Parked);
        while let Err(found) = mem.cas(at, bits, (bits | bit(slot)).wrapping_add(count), Pair::Parked) {
            bits = found;
        }
        bits & bit(slot) != 0
    }

    /// Whether a slot's bit is set.
    pub fn has_bit(self, slot: u32) -> bool {
        self.arena.mem.load(self.arena.geo.parked(slot), Pair::Parked) & bit(slot) != 0
    }

    /// Writes the log entry for the next version, and then bumps the version. Anyone who finds that
    /// entry written bumps the version for its writer, so the log has no gaps.
    fn log(self, queue: u16, slot: u32) {
        let (mem, geo) = (&self.arena.mem, &self.arena.geo);
        loop {
            let version = self.version(queue);
            let next = version.wrapping_add(1);
            let old = Cell(mem.load(geo.log(queue, next), Pair::Parked));
            if self.version(queue) != version {
                continue;
            }
            let mine = old.ahead_of(next) != 0
                && mem.cas(geo.log(queue, next), old.0, Cell::new(next, slot).0, Pair::Parked).is_ok();
            _ = mem.cas(geo.queue(queue) + queue::VERSION, version, next, Pair::Parked);
            if mine {
                let entry = Cell::new(spilled(queue, next), slot);
                return self.in_spill(queue, next).into_iter().for_each(|at| mem.store(at, entry.0, Pair::Parked));
            }
        }
    }

    /// Raises the version of `queue`, so that no taker goes on without a thorough look.
    pub fn disturb(self, queue: u16) {
        self.log(queue, 0);
    }

    /// The word of the spill for a version, if there is a spill. Queues start far apart.
    fn in_spill(self, queue: u16, version: u64) -> Option<usize> {
        let spill = Some(self.arena.geo.spill()).filter(|spill| !spill.is_empty())?;
        Some(spill.start + ((version as usize).wrapping_add(0x9e37_79b9 * usize::from(queue)) & (spill.len() - 1)))
    }

    /// The slot that was parked at `version`, if that is still known.
    fn logged(self, queue: u16, version: u64) -> Option<u32> {
        let entry = |at: usize, serial: u64| {
            Some(Cell(self.arena.mem.load(at, Pair::Parked))).filter(|entry| entry.ahead_of(serial) == 0)
        };
        let from_spill = || entry(self.in_spill(queue, version)?, spilled(queue, version)).filter(|entry| entry.0 != 0);
        entry(self.arena.geo.log(queue, version), version).or_else(from_spill).map(Cell::slot)
    }

    /// Clears a slot's bit, unless the slot is parked or may be about to be.
    pub fn clear_bit(self, slot: u32) {
        let (mem, at) = (&self.arena.mem, self.arena.geo.parked(slot));
        let mut bits = mem.load(at, Pair::Parked);
        let keeps = |state: State| {
            may_be_parked(state) && (self.arena.obeys(Rule::KeepPendingBits) || matches!(state, State::Parked(_)))
        };
        while bits & bit(slot) != 0 && !keeps(self.arena.states().get(slot)) {
            match mem.cas(at, bits, bits & !bit(slot), Pair::Parked) {
                Ok(()) => return,
                Err(found) => bits = found,
            }
        }
    }

    /// `place` with all 64 bits of its rank, taken from the counter that the rank came from.
    pub fn widen(self, place: Place) -> Place {
        // A reader that cannot rebuild may meet a damaged word.
        let near = match place.in_ring() && place.queue < self.arena.regions().areas() {
            true => self.arena.mem.load(self.arena.geo.tail_hint(place.queue, place.level), Pair::Relaxed),
            false => self.arena.headers().last_stamp(),
        };
        Place { rank: RANK.widen(place.rank, near), ..place }
    }

    /// Brings `view` up to `version`, which was read after the rings were scanned, and returns its best entry.
    pub(super) fn best(self, view: &mut View, version: u64) -> Option<Entry> {
        if self.arena.obeys(Rule::RereadPending) {
            for index in (0..view.pending.len()).rev() {
                let slot = view.pending.swap_remove(index);
                self.examine(view, slot, Entry::default());
            }
        }
        if view.needs_scan || !self.replay_log(view, version) {
            view.needs_scan = false;
            view.pending.clear();
            self.scan(view, Entry::default());
        }
        view.version = version;
        if let (None, Some(floor)) = (view.best.first(), view.best.horizon()) {
            view.best.allow(view.order.view_limit(self.arena.now().slot_count()));
            self.scan(view, floor);
        }
        let best = view.best.first();
        let is_empty = best.is_none() && view.pending.is_empty() && !view.needs_scan;
        view.set_empty(version, is_empty);
        best
    }

    /// Examines each slot parked since the view's version. Returns false if the log no longer has them all.
    fn replay_log(self, view: &mut View, version: u64) -> bool {
        let behind = version.wrapping_sub(view.version);
        behind <= self.arena.geo.sizes().log.max(self.arena.geo.spill().len() as u64)
            && (1..=behind).all(|step| {
                let slot = self.logged(view.queue, view.version.wrapping_add(step));
                slot.map(|slot| self.examine(view, slot, Entry::default())).is_some()
            })
    }

    fn scan(self, view: &mut View, floor: Entry) {
        view.best.clear();
        for first in self.arena.reach().chunks(PARKED_PER_WORD).map(|chunk| chunk * PARKED_PER_WORD) {
            let bits = self.arena.mem.load(self.arena.geo.parked(first), Pair::Parked) as u32;
            set_bits(bits.into()).for_each(|offset| self.examine(view, first + offset, floor));
        }
    }

    fn examine(self, view: &mut View, slot: u32, floor: Entry) {
        if !self.arena.has_slot(slot) {
            return;
        }
        let state = self.arena.states().get(slot);
        match self.place_of(slot, state) {
            Some(place) if place.queue == view.queue => {
                let entry = Entry::new(Place { level: view.order.urgency(place.level), ..self.widen(place) }, slot);
                if entry >= floor && view.order.meets(place) {
                    view.best.offer(entry);
                }
            }
            _ if !may_be_parked(state) => self.clear_bit(slot),
            _ if state.queue() != Some(view.queue) && !matches!(state, State::Moving(_)) => {}
            _ if view.pending.contains(&slot) => {}
            _ if view.pending.len() < PENDING_LIMIT => view.pending.push(slot),
            _ => view.needs_scan = true,
        }
    }

    /// For a rebuild: empties every set.
    pub fn reset(self) {
        let (mem, geo, slots) = (&self.arena.mem, &self.arena.geo, 0..self.arena.now().slot_count());
        for queue in self.arena.directory().areas() {
            put(mem, geo.queue(queue) + queue::VERSION, 0);
            (0..geo.sizes().log).for_each(|version| put(mem, geo.log(queue, version), 0));
        }
        slots
            .step_by(PARKED_PER_WORD as usize)
            .map(|slot| geo.parked(slot))
            .chain(geo.spill())
            .for_each(|at| put(mem, at, 0));
    }
}
