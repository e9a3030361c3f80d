//! Message ids.

use std::fmt;
use std::str::FromStr;

use crate::error::Error;
use crate::format::extension::{self, ID};
use crate::format::record::{Head, IMPORTED, Identity};

/// A message's id: 32 lowercase hex digits, opaque, and never given to another message.
///
/// ```
/// let id: quoit::Id = "0123456789abcdef0123456789abcdef".parse()?;
/// assert_eq!(id.to_string(), "0123456789abcdef0123456789abcdef");
/// # Ok::<(), quoit::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Id(u128);

impl Id {
    /// The id as bytes, in the order of its digits.
    pub const fn to_bytes(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }

    /// A copy. A call's result that goes through this shares no memory with a quick path's, which so stays in registers.
    #[inline(always)]
    pub(crate) const fn unshared(self) -> Self {
        Self(self.0)
    }

    /// The inverse of [`Id::to_bytes`].
    pub const fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(u128::from_be_bytes(bytes))
    }

    #[inline(always)]
    pub(crate) const fn new(identity: Identity) -> Self {
        Self(identity.encode())
    }

    /// The id of the message in `slot` that has this header and extension.
    #[inline]
    pub(crate) fn of(slot: u32, head: &Head, extension: &[u8]) -> Self {
        let imported = || extension::value(extension, ID)?.try_into().ok();
        head.has(IMPORTED).then(imported).flatten().map_or(Self::new(head.identity(slot)), Self::from_bytes)
    }

    pub(crate) const fn identity(self) -> Identity {
        Identity::decode(self.0)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Id({self})")
    }
}

impl FromStr for Id {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let well_formed = text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let bits = u128::from_str_radix(text, 16).ok().filter(|_| well_formed);
        bits.map(Self).ok_or_else(|| Error::Invalid(format!("{text:?} is not a message id, which is 32 hex digits")))
    }
}
