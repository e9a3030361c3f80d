//! The first kilobyte of a store: a fixed preamble, and then the words that all queues share.

use super::bits::{pack, unpack_text};
use super::checksum::digest_words;
use super::directory::NAME_WORDS;
use super::geometry::{Geometry, Sizes};

/// The first eight bytes. The high bit and the line ending catch a copy that was treated as text.
pub const MAGIC: [u8; 8] = *b"\x89QUOIT\r\n";
/// The version of the layout and of the protocol together.
pub const VERSION: u64 = 1;
/// The incompatible feature bits that this release understands. Compatible ones are ignored.
pub const KNOWN_FEATURES: u64 = 0;

/// Words in the header.
pub const WORDS: usize = 128;
/// Words in the preamble, which never changes.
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

/// A digest of the boot that last rebuilt the store.
pub const BOOT: usize = 32;
/// A digest of that boot and of the file's device, inode and birth time. Zero during a rebuild.
pub const RESIDENCE: usize = 33;
/// The epoch of new ids.
pub const EPOCH: usize = 34;
/// How many damaged messages have been found.
pub const DAMAGED: usize = 35;
/// One more than the highest peer that has joined since the last rebuild.
pub const PEERS_SEEN: usize = 36;

// The next line is read on the hot path, and seldom written.
/// Set while a producer may be asleep.
pub const ROOM_WAITERS: usize = 48;
/// Raised while a listener may exist.
pub const LISTENING: usize = 49;
/// Raised while a spare slot may be in use.
pub const SLOT_DEBT: usize = 50;
/// Raised while a spare block may be in use.
pub const HEAP_DEBT: usize = 51;
/// The error number of a sync that failed. Pushes are refused until a rebuild.
pub const SYNC_ERROR: usize = 52;

/// The futex that producers sleep on.
pub const ROOM_BELL: usize = 64;
/// The futex that the watchers of every queue sleep on.
pub const WATCH_BELL: usize = 65;
/// The futex that tickets sleep on.
pub const OUTCOME_BELL: usize = 66;
/// The futex that listeners sleep on.
pub const EVENT_BELL: usize = 67;
/// The futex that janitors sleep on.
pub const JANITOR_BELL: usize = 68;
/// Set while a ticket may be asleep.
pub const OUTCOME_WAITERS: usize = 72;
/// Set while a listener may be asleep.
pub const EVENT_WAITERS: usize = 73;
/// Set while a janitor may be asleep.
pub const JANITOR_WAITERS: usize = 74;

/// The next order stamp, for promoted, delayed and dead messages.
pub const ORDER: usize = 80;
/// The sequence number of the next event.
pub const EVENT_TAIL: usize = 96;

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
        let start = &bytes[..bytes.len().min(MAGIC.len())];
        if !MAGIC.starts_with(start) {
            return Err(Rejection::Foreign(start.to_vec()));
        }
        if bytes.len() < 8 * PREAMBLE_WORDS {
            return Err(Rejection::Short);
        }
        let words: [u64; PREAMBLE_WORDS] = pack(bytes);
        if words[VERSION_AT] != VERSION {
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
        let sizes = Sizes::decode(std::array::from_fn(|index| words[SIZES + index]));
        let geometry = Geometry::new(sizes).map_err(Rejection::Damaged)?;
        Ok(Self { store_id: words[STORE_ID], geometry, host: unpack_text(&words[HOST..]) })
    }
}
