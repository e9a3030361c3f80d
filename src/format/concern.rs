//! Which sleepers a message concerns.
//!
//! Tickets and filtered takers fall into 63 *classes*, each with a bit of their flag word and of a futex. A waker names
//! the classes that it may concern. One that shares a class with another is woken in vain, and no harm is done.

use super::checksum::digest;
use super::extension::{self, BOOLEAN, FLOAT, INTEGER, KEY, STRING};

/// A set of classes, in bits 1 to 63.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Classes(pub u64);

impl Classes {
    /// For a message with no key and no properties.
    pub const NONE: Self = Self(0);
    /// For a waker that does not know its message.
    pub const ALL: Self = Self(!1);

    /// The class of the tickets for a slot, or of a hash.
    pub const fn of(number: u64) -> Self {
        Self(2 << (number % 63))
    }

    /// The classes of the key and the properties in an extension.
    pub fn in_extension(extension: &[u8]) -> Self {
        extension::entries(extension).filter_map(hash).map(Self::of).fold(Self::NONE, Self::with)
    }

    /// Both sets together.
    #[must_use]
    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// A filter can match a text against the number or boolean that it spells, so those hash alike.
fn hash((tag, entry): (u8, &[u8])) -> Option<u64> {
    if tag == KEY {
        return Some(digest(entry));
    }
    let (name, bytes) = extension::property(entry)?;
    // The sum makes a negative zero positive.
    let number = |number: f64| digest(&(number + 0.0).to_le_bytes());
    let value = match tag {
        INTEGER => number(i64::from_le_bytes(bytes.try_into().ok()?) as f64),
        FLOAT => number(f64::from_le_bytes(bytes.try_into().ok()?)),
        STRING => str::from_utf8(bytes).ok()?.parse().map_or_else(|_| digest(bytes), number),
        BOOLEAN => digest(if *bytes.first()? == 0 { b"false" } else { b"true" }),
        _ => return None,
    };
    Some(digest(name.as_bytes()).wrapping_add(value.rotate_left(1)))
}
