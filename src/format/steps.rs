//! The words that say what has been appended to a file, and in which order.
//!
//! ```text
//! step   areas 11 | dimension 3 | size 24 | usable 1 | check 25
//! ```
//!
//! The last word in use counts the queues' areas. Growing *seals* it with a new size, and the next word goes on counting.
//! So one CAS decides what comes next in the file.

use super::bits::Field;
use super::checksum::digest_words;

/// Words in the table. The last is never sealed.
pub const STEPS: usize = 128;

const AREAS: Field = Field::new(0, 11);
const DIMENSION: Field = Field::new(11, 3);
const SIZE: Field = Field::new(14, 24);
const USABLE: Field = Field::new(38, 1);
const CHECK: Field = Field::new(39, 25);

/// A size that can grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dimension {
    /// Records in the table of keys.
    Keys = 0,
    /// Slots that any push may use.
    Capacity = 1,
    /// Heap blocks that any push may use.
    Blocks = 2,
    /// Entries of the peer table.
    Peers = 3,
    /// Pages for topics. Those that one step adds are one topic's area.
    Topics = 4,
}

/// A word of the table. Zero stands for no more areas than the step before has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Step(pub u64);

impl Step {
    fn checked(bits: u64) -> Self {
        Self(CHECK.set(bits, digest_words([CHECK.set(bits, 0)])))
    }

    /// An open step, of a file with so many `areas` in all.
    pub fn open(areas: usize) -> Self {
        Self::checked(AREAS.put(areas as u64))
    }

    /// This step, followed by a region that brings `dimension` up to `size`.
    pub fn sealed(self, dimension: Dimension, size: u64) -> Self {
        Self::checked(self.0 | DIMENSION.put(dimension as u64) | SIZE.put(size))
    }

    /// This sealed step, once it is on the disk.
    pub fn usable(self) -> Self {
        Self::checked(self.0 | USABLE.put(1))
    }

    /// Whether its region may be used.
    #[inline(always)]
    pub const fn is_usable(self) -> bool {
        USABLE.get(self.0) != 0
    }

    /// Whether it passes its check, and names a dimension that there is.
    pub fn is_whole(self) -> bool {
        self.0 == 0 || (self == Self::checked(self.0) && DIMENSION.get(self.0) <= Dimension::Topics as u64)
    }

    /// How many areas lie before its region.
    pub const fn areas(self) -> usize {
        AREAS.get(self.0) as usize
    }

    /// What it is sealed with.
    pub fn growth(self) -> Option<(Dimension, u64)> {
        use Dimension::{Blocks, Capacity, Keys, Peers, Topics};
        let dimension = [Keys, Capacity, Blocks, Peers, Topics][(DIMENSION.get(self.0) as usize).min(4)];
        Some((dimension, SIZE.get(self.0))).filter(|growth| growth.1 != 0)
    }
}
