//! The two stored files of format 2, and the ways to open them.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use quoit::format::geometry::Geometry;
use quoit::format::header;
use quoit::format::preamble::Preamble;
use quoit::format::steps::Step;
use quoit::{Id, Store};

use super::{clock, describe, stored};
use crate::support::*;

pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_secs(3600);
pub const DAY: Duration = Duration::from_secs(86_400);

/// How long after the start of its making a stored file is opened.
pub const OPENED: Duration = Duration::from_secs(10);

/// The lengths on both sides of each point at which content moves to another part of a slot, or to the heap.
pub const LENGTHS: [usize; 12] = [0, 64, 65, 128, 129, 176, 177, 192, 193, 1024, 1025, 5000];

/// Text in which a part that is out of place shows.
pub fn pattern(len: usize) -> String {
    ('a'..='w').cycle().take(len).collect()
}

/// The bodies of a queue that has too many messages for the listing.
pub fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("#{number}")).collect()
}

/// An id from another store.
pub fn foreign_id(number: u8) -> Id {
    Id::from_bytes([number; 16])
}

/// What [`describe`] says of a store, but for the [`numbered`] messages.
pub fn listing(store: &Store) -> String {
    describe(store).split_inclusive('\n').filter(|line| !line.contains(" ready \"#")).collect()
}

/// The word at an address of a file.
pub fn word(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(bytes.as_chunks().0[at])
}

/// The layout of a file, with every stage that it has.
pub fn grown_geometry(bytes: &[u8]) -> Geometry {
    let geo = Preamble::decode(bytes).unwrap().geometry;
    while let Ok(next) = geo.after(geo.known(), Step(word(bytes, geo.step(geo.known().number())))) {
        geo.learn(geo.known(), next);
    }
    geo
}

/// Where a store was made, which decides the layout of its slots and whether it has checksums.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Disk,
    Memory,
}

impl Place {
    pub const BOTH: [Self; 2] = [Self::Disk, Self::Memory];

    pub fn scratch(self) -> Scratch {
        if self == Self::Disk { Scratch::disk() } else { Scratch::memory() }
    }
}

/// A stored file. It is mostly zeros, so it is kept in the legacy frame of LZ4, which `lz4 -d` reads.
#[derive(Clone, Copy, Debug)]
pub struct StoredFile {
    pub version: u64,
    pub made_in: Place,
}

impl StoredFile {
    pub const SECOND: [Self; 2] =
        [Self { version: 2, made_in: Place::Disk }, Self { version: 2, made_in: Place::Memory }];

    const MAGIC: [u8; 4] = 0x184c_2102_u32.to_le_bytes();
    /// The most bytes in the frame's one block.
    const BLOCK: usize = 8 << 20;

    fn beside(self, extension: &str) -> PathBuf {
        let suffix = if self.made_in == Place::Memory { "-memory" } else { "" };
        stored(self.version, extension).with_file_name(format!("v{}{suffix}.{extension}", self.version))
    }

    pub fn path(self) -> PathBuf {
        self.beside("quoit.lz4")
    }

    pub fn listing_path(self) -> PathBuf {
        self.beside("txt")
    }

    pub fn write(self, bytes: &[u8]) {
        assert!(bytes.len() <= Self::BLOCK);
        let block = lz4_flex::block::compress(bytes);
        fs::write(self.path(), [&Self::MAGIC[..], &(block.len() as u32).to_le_bytes(), &block].concat()).unwrap();
    }

    pub fn bytes(self) -> Vec<u8> {
        lz4_flex::block::decompress(&fs::read(self.path()).unwrap()[8..], Self::BLOCK).unwrap()
    }

    /// A copy, which is rebuilt when it is opened, as after a reboot.
    pub fn copied_to(self, place: Place) -> Scratch {
        let scratch = place.scratch();
        fs::write(&scratch.path, self.bytes()).unwrap();
        scratch
    }

    /// The file as if its processes had just been killed on this machine. Nothing is rebuilt, so its rings, hints, rows and
    /// index are used as they are.
    fn in_place(self) -> Scratch {
        let (scratch, mut bytes) = (self.made_in.scratch(), self.bytes());
        drop(small(1).janitor(false).create(&scratch.path).unwrap());
        for at in [header::BOOT, header::RESIDENCE] {
            bytes.as_chunks_mut().0[at] = word_at(&scratch.path, at).to_le_bytes();
        }
        fs::write(&scratch.path, bytes).unwrap();
        scratch
    }
}

/// Opens a stored file at the time [`OPENED`], with this thread as its janitor.
pub fn open_later(scratch: &Scratch) -> Store {
    clock::set(OPENED);
    let store = Store::options().janitor(false).open(&scratch.path).unwrap();
    store.maintain().unwrap();
    store
}

/// Has `check` use each file of format 2: in place, copied to a disk, and copied into memory.
pub fn in_every_opening(check: impl Fn(&Store, StoredFile)) {
    for file in StoredFile::SECOND {
        for copied_to in [None, Some(Place::Disk), Some(Place::Memory)] {
            println!("{file:?}, copied to {copied_to:?}");
            let scratch = copied_to.map_or_else(|| file.in_place(), |place| file.copied_to(place));
            let store = open_later(&scratch);
            assert_eq!((store.recovery().rebuilt, store.recovery().damaged), (copied_to.is_some(), 0));
            check(&store, file);
            assert_sound(&scratch.path);
        }
    }
}

/// Lets the time pass until so long after the start of the making, and has a janitor's round.
pub fn wait_until(store: &Store, since_made: Duration) {
    clock::set(since_made);
    store.maintain().unwrap();
}
