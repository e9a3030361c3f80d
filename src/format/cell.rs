//! Words that pair a slot with a counter: parked-log entries and heap owner words.

use super::bits::Field;

const SLOT: Field = Field::new(0, 24);
const SERIAL: Field = Field::new(24, 40);

/// A slot, and 40 bits of a version or a birth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell(pub u64);

impl Cell {
    /// Pairs the low bits of `serial` with `slot`.
    #[inline(always)]
    pub const fn new(serial: u64, slot: u32) -> Self {
        Self(SERIAL.put(serial) | SLOT.put(slot as u64))
    }

    /// The slot. It comes from the file, so check it before use.
    #[inline(always)]
    pub const fn slot(self) -> u32 {
        SLOT.get(self.0) as u32
    }

    /// How far this cell's counter is ahead of `serial`. Right while they differ by under 2^39.
    #[inline(always)]
    pub const fn ahead_of(self, serial: u64) -> i64 {
        SERIAL.ahead(SERIAL.get(self.0), serial)
    }
}
