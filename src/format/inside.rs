//! Addresses that are known to lie inside a store, so that the hot path checks each slot once and not at every access.
//!
//! Only this file makes them. The mapping trusts them, so each is for the store whose geometry made it.

use std::ops::Range;

use super::geometry::Geometry;

/// Where a word of the store lies in memory, in bytes. Without an [origin](Geometry::located), that is its place in the file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Inside(usize);

impl Inside {
    /// The address.
    #[inline(always)]
    pub const fn bytes(self) -> usize {
        self.0
    }
}

/// A slot that the store has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(u32);

impl Slot {
    /// Its number.
    #[inline(always)]
    pub const fn number(self) -> u32 {
        self.0
    }
}

/// Consecutive slots that the store has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stretch {
    next: u32,
    end: u32,
}

impl Stretch {
    /// The first, unless there is none.
    #[inline(always)]
    pub const fn first(&self) -> Option<Slot> {
        if self.next < self.end { Some(Slot(self.next)) } else { None }
    }

    /// Makes it start after `slot`.
    #[inline(always)]
    pub const fn pass(&mut self, Slot(slot): Slot) {
        self.next = slot + 1;
    }

    /// Their numbers.
    #[inline(always)]
    pub const fn numbers(&self) -> Range<u32> {
        self.next..self.end
    }
}

/// The row of an actor that the store has room for.
#[derive(Clone, Copy, Debug)]
pub struct Row(usize);

/// Where a store and its tables of slots lie in memory, and the bytes from one entry to the next.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Location {
    origin: usize,
    fronts: (usize, usize),
    backs: (usize, usize),
    free_hints: usize,
}

#[cold]
#[inline(never)]
fn outside() -> ! {
    panic!("an address is outside the store");
}

impl Geometry {
    /// This geometry, for a store whose first byte lies at `origin`.
    #[must_use]
    pub fn located(mut self, origin: usize) -> Self {
        let table = |first: usize, second: usize| (origin + 8 * first, 8 * (second - first));
        let (fronts, backs) = (table(self.front(0), self.front(1)), table(self.back(0), self.back(1)));
        self.location = Location { origin, fronts, backs, free_hints: origin + 8 * self.free_hint(0) };
        self
    }

    /// Checks the address of a word.
    #[inline]
    pub fn inside(&self, at: usize) -> Inside {
        if at >= self.file_words(self.sizes().queues as usize) {
            outside();
        }
        Inside(self.location.origin + 8 * at)
    }

    /// The slot with this number, if there is one.
    #[inline(always)]
    pub const fn try_slot(&self, number: u32) -> Option<Slot> {
        if number < self.slot_count() { Some(Slot(number)) } else { None }
    }

    /// The same, for a number that the caller has checked.
    #[inline(always)]
    pub fn slot(&self, number: u32) -> Slot {
        self.try_slot(number).unwrap_or_else(|| outside())
    }

    /// Those of the slots with these numbers that the store has.
    #[inline(always)]
    pub fn stretch(&self, numbers: Range<u32>) -> Stretch {
        Stretch { next: numbers.start, end: numbers.end.min(self.slot_count()) }
    }

    /// The row of `actor`.
    pub fn row_of(&self, actor: u16) -> Row {
        if u64::from(actor / 2) >= self.sizes().peers {
            outside();
        }
        Row(self.location.origin + 8 * self.row(actor))
    }

    /// The word of `row` that has the bit of `slot`.
    #[inline(always)]
    pub const fn row_word(&self, Row(row): Row, Slot(slot): Slot) -> Inside {
        Inside(row + 8 * (slot as usize / 64))
    }

    /// The front of `slot`.
    #[inline(always)]
    pub const fn front_of(&self, Slot(slot): Slot) -> Inside {
        Inside(self.location.fronts.0 + slot as usize * self.location.fronts.1)
    }

    /// The back of `slot`.
    #[inline(always)]
    pub const fn back_of(&self, Slot(slot): Slot) -> Inside {
        Inside(self.location.backs.0 + slot as usize * self.location.backs.1)
    }

    /// The free hint of the group of `slot`.
    #[inline(always)]
    pub const fn free_hint_of(&self, Slot(slot): Slot) -> Inside {
        Inside(self.location.free_hints + 8 * self.group_of(slot) as usize)
    }
}
