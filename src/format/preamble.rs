//! The start of the header, which is written once: what the file is, and its sizes.

use super::bits::{pack, unpack_text};
use super::checksum::digest_words;
use super::directory::NAME_WORDS;
use super::geometry::Geometry;
use super::sizes::Sizes;

/// The first eight bytes. The high bit and the line ending catch a copy that was treated as text.
pub const MAGIC: [u8; 8] = *b"\x89QUOIT\r\n";
/// The version of the layout and of the protocol together.
pub const VERSION: u64 = 2;
/// The incompatible feature bits that this release understands. Compatible ones are ignored.
pub const KNOWN_FEATURES: u64 = 0;

/// Words in the preamble. Only a later release that has the file to itself may change it.
pub const PREAMBLE_WORDS: usize = 32;

/// The format version.
pub const VERSION_AT: usize = 1;
/// Feature bits that an older release may ignore.
#[cfg(feature = "internals")]
pub const COMPATIBLE: usize = 2;
/// Feature bits that an older release must refuse.
pub const INCOMPATIBLE: usize = 3;
const STORE_ID: usize = 4;
const CHECKSUM: usize = 5;
const SIZES: usize = 8;
const HOST: usize = 24;

/// Why some bytes are not a preamble that this release can use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// They start with these bytes instead of [`MAGIC`].
    Foreign(Vec<u8>),
    /// They end too soon.
    Short,
    /// They are of this other version.
    Version(u64),
    /// They need these unknown features.
    Features(u64),
    /// They contradict themselves.
    Damaged(String),
}

/// The part of the header that is written once.
#[derive(Clone, Debug)]
pub struct Preamble {
    /// A random number that every checksum covers.
    pub store_id: u64,
    /// The layout.
    pub geometry: Geometry,
    /// The host that made the store. A message born elsewhere names its host itself.
    pub host: String,
}

impl Preamble {
    /// The words that start the file.
    pub fn encode(&self) -> [u64; PREAMBLE_WORDS] {
        let mut words = [0; PREAMBLE_WORDS];
        words[0] = u64::from_le_bytes(MAGIC);
        words[VERSION_AT] = VERSION;
        words[STORE_ID] = self.store_id;
        words[SIZES..][..Sizes::WORDS].copy_from_slice(&self.geometry.sizes().encode());
        words[HOST..].copy_from_slice(&pack::<NAME_WORDS>(self.host.as_bytes()));
        Self::seal(&mut words);
        words
    }

    /// Sets the checksum of an encoded preamble.
    pub fn seal(words: &mut [u64; PREAMBLE_WORDS]) {
        words[CHECKSUM] = 0;
        words[CHECKSUM] = digest_words(*words);
    }

    /// Reads the start of a file.
    pub fn decode(bytes: &[u8]) -> Result<Self, Rejection> {
        Self::decode_as(VERSION, bytes, Sizes::decode)
    }

    /// The same for a file that must have `version`, and whose sizes are read by `sizes`.
    pub(super) fn decode_as(
        version: u64,
        bytes: &[u8],
        sizes: fn([u64; Sizes::WORDS]) -> Sizes,
    ) -> Result<Self, Rejection> {
        let start = &bytes[..bytes.len().min(MAGIC.len())];
        if !MAGIC.starts_with(start) {
            return Err(Rejection::Foreign(start.to_vec()));
        }
        if bytes.len() < 8 * PREAMBLE_WORDS {
            return Err(Rejection::Short);
        }
        let words: [u64; PREAMBLE_WORDS] = pack(bytes);
        if words[VERSION_AT] != version {
            return Err(Rejection::Version(words[VERSION_AT]));
        }
        if words[INCOMPATIBLE] & !KNOWN_FEATURES != 0 {
            return Err(Rejection::Features(words[INCOMPATIBLE] & !KNOWN_FEATURES));
        }
        let mut sealed = words;
        Self::seal(&mut sealed);
        if sealed != words {
            return Err(Rejection::Damaged("the header fails its checksum".into()));
        }
        let sizes = sizes(std::array::from_fn(|index| words[SIZES + index]));
        let geometry = Geometry::new(sizes).map_err(Rejection::Damaged)?;
        Ok(Self { store_id: words[STORE_ID], geometry, host: unpack_text(&words[HOST..]) })
    }
}
