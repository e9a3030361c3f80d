//! A ring's cell.
//!
//! ```text
//! cell   slot 24 | kind 2 | lap 38
//! ```

use super::bits::Field;

const SLOT: Field = Field::new(0, 24);
const KIND: Field = Field::new(24, 2);
/// The lap of a position. It counts from one, so a zeroed ring is empty.
pub const LAP: Field = Field::new(26, 38);

/// What a cell stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Its own position.
    Single,
    /// A run that its producer may add to.
    Open,
    /// A run that someone is shutting. Its producer may not have seen that.
    Shutting,
    /// A run in which a position that is empty stays so.
    Shut,
}

/// A ring's cell. It names one slot, or the first of a run's consecutive slots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RingCell(pub u64);

impl RingCell {
    /// A [single](Kind::Single) cell.
    #[inline(always)]
    pub const fn new(lap: u64, slot: u32) -> Self {
        Self(LAP.put(lap) | SLOT.put(slot as u64))
    }

    /// The slot. It comes from the file, so check it before use.
    #[inline(always)]
    pub const fn slot(self) -> u32 {
        SLOT.get(self.0) as u32
    }

    /// What it stands for.
    #[inline(always)]
    pub const fn kind(self) -> Kind {
        [Kind::Single, Kind::Open, Kind::Shutting, Kind::Shut][KIND.get(self.0) as usize]
    }

    /// This cell as another kind.
    #[inline(always)]
    pub const fn of_kind(self, kind: Kind) -> Self {
        Self(KIND.set(self.0, kind as u64))
    }

    /// How far this cell is past `first`, a single one that names slot zero. It is negative if its lap is behind, and
    /// its slot if it is single and of that lap.
    #[inline(always)]
    pub const fn past(self, first: Self) -> i64 {
        self.0.wrapping_sub(first.0) as i64
    }

    /// This cell, which names slot zero, with `slot`.
    #[inline(always)]
    pub const fn naming(self, slot: u32) -> Self {
        Self(self.0 | slot as u64)
    }

    /// How far this cell's lap is ahead of `lap`. Right while they differ by under 2^37.
    #[inline(always)]
    pub const fn ahead_of(self, lap: u64) -> i64 {
        LAP.ahead(LAP.get(self.0), lap)
    }
}
