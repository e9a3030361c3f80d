//! Reading a file of format 1, so that it can be upgraded. Nothing here may change: those files exist.
//!
//! ```text
//! header | directory | peers | free hints | due hints | times | slots | rows | events | owners | heap | queue 0 | ...
//!
//! a slot = state | life | origin | born | size | place | counts | content | the content, if it fits
//! state    tag 4 | pinned 1 | queue 8 | actor 12 | the rest 39, or after the pinned flag a place
//! life     birth 48 | extension length 16
//! origin   epoch 56 | flags 8
//! born     Unix ms 44 | priority 4 | depth 3 | an output's number 13
//! size     body length 32 | checksum 32
//! place    rank 47 | level 4 | queue 8
//! counts   deliveries 20 | failures 18 | parity 1 | unused 1 | note 24
//! content  block 24 | updated 1 | queue time less born time 39
//! ```
//!
//! Only the directory, the slots and the heap are read. The rest follows from them, as in a rebuild.

use std::io;
use std::ops::Range;

use super::bits::{Field, pack, unpack_text};
use super::checksum::{UNCHECKED, digest, digest_words};
use super::directory::{Role, Settings};
use super::preamble::{INCOMPATIBLE, Preamble, Rejection};
use super::record::{Counts, EXPIRES, Facts, Identity, PERSISTENT, Shape};
use super::sizes::Sizes;
use super::word::{Count, Move, Place, Reason, State, Tally, Transaction, Verb};

/// The version that such a file has in its preamble.
pub const VERSION: u64 = 1;

/// The word and the bit by which an upgrade bars the file to older releases. The preamble's checksum leaves it out.
/// Such a file may have lost its queues' areas, and if it has no queue, all that follows its directory.
pub const BARRED: (usize, u64) = (INCOMPATIBLE, 1);
/// The word that has the next opener rebuild the store if it is zero.
pub const RESIDENCE: usize = 33;

/// The name of the queue that is part of that bar.
const BAR_NAME: &[u8; 8] = b"upgraded";
const HEAD_WORDS: usize = 8;
/// An attachment starts with its shape and its checksum.
const PREFIX_WORDS: usize = 2;
/// How many bytes of slots are read at once, in the search for those in use.
const CHUNK: usize = 64 << 10;
/// How often a slot that keeps changing is read. Only a reader of a store that is in use meets one.
const TRIES: usize = 16;

const fn bits(word: u64, shift: u32, width: u32) -> u64 {
    Field::new(shift, width).get(word)
}

/// What a file is, and the words at which its regions start.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The preamble of the file that succeeds it, which has the same id, sizes and host.
    pub successor: Preamble,
    /// Words that the file must have, going by its preamble.
    pub least_words: usize,
    peers: usize,
    times: usize,
    slots: usize,
    owners: usize,
    heap: usize,
    areas: usize,
    area_words: usize,
}

impl Layout {
    /// Reads the start of a file.
    pub fn decode(bytes: &[u8]) -> Result<Self, Rejection> {
        // Format 1 has every size but the last, the window.
        let sizes = |words| Sizes { window: Sizes::WINDOW, ..Sizes::decode(words) };
        let (mut unbarred, bit) = (bytes.to_vec(), BARRED.1 as u8);
        if let Some(features) = unbarred.get_mut(8 * BARRED.0) {
            *features &= !bit;
        }
        let layout = Self::before(Preamble::decode_as(VERSION, &unbarred, sizes)?);
        Ok(if unbarred == bytes { layout } else { Self { least_words: layout.directory_end(), ..layout } })
    }

    /// The layout that format 1 gave to the sizes of `successor`.
    pub fn before(successor: Preamble) -> Self {
        let (geo, sizes) = (&successor.geometry, successor.geometry.sizes());
        let (slots, blocks, align) =
            (geo.known().slot_count() as usize, geo.known().block_count() as usize, sizes.align as usize / 8);
        let mut end = 0;
        let [_, peers, _, _, times, slots_at, _, _, owners, heap] = [
            128 + 32 * sizes.queues as usize,
            16 * sizes.peers as usize,
            slots.div_ceil(sizes.group as usize),
            slots.div_ceil(sizes.group as usize),
            2 * slots,
            slots * sizes.slot_size as usize / 8,
            2 * sizes.peers as usize * slots.div_ceil(64).next_multiple_of(align.min(16)),
            40 * sizes.events as usize,
            blocks,
            blocks * sizes.block_size as usize / 8,
        ]
        .map(|words| {
            let start = end;
            end = (start + words).next_multiple_of(align);
            start
        });
        let rings = (320 + sizes.log as usize + slots.div_ceil(32)).next_multiple_of(align);
        let area_words = (rings + 10 * sizes.ring as usize).next_multiple_of(align);
        Self { successor, least_words: end, peers, times, slots: slots_at, owners, heap, areas: end, area_words }
    }

    /// Words in a file with `queues` queues.
    pub const fn file_words(&self, queues: usize) -> usize {
        self.areas + queues * self.area_words
    }

    /// A slot's state word.
    pub const fn slot(&self, slot: u32) -> usize {
        self.slots + slot as usize * (self.sizes().slot_size as usize / 8)
    }

    /// The number and address of the directory's last entry, and a whole queue to put there. A program of format 1 that
    /// finds it refuses a file which does not reach to that queue's area.
    pub fn last_queue(&self) -> (u16, usize, [u64; 32]) {
        let (number, mut entry) = (self.sizes().queues as usize - 1, [0; 32]);
        (entry[8], entry[10], entry[24]) = (digest(BAR_NAME) | 1, 1, u64::from_le_bytes(*BAR_NAME));
        (number as u16, 128 + 32 * number, entry)
    }

    /// Words in the header and the directory.
    pub const fn directory_end(&self) -> usize {
        self.peers
    }

    const fn sizes(&self) -> &Sizes {
        self.successor.geometry.sizes()
    }
}

/// A queue that was declared.
#[derive(Clone, Debug)]
pub struct Queue {
    /// Its place in the directory.
    pub number: u16,
    /// Its name, unless that is damaged.
    pub name: Option<String>,
    /// Its settings.
    pub settings: Settings,
    /// Whether its making was completed.
    pub is_open: bool,
}

impl Queue {
    /// How many areas a file needs for `queues`, which are in order.
    pub fn areas(queues: &[Self]) -> usize {
        queues.last().map_or(0, |queue| usize::from(queue.number) + 1)
    }
}

/// A body and an extension, or a note, whose checksum holds.
#[derive(Clone, Debug)]
pub struct Stored {
    /// The first heap block, counting from one, or zero for the slot.
    pub block: u32,
    /// The lengths.
    pub shape: Shape,
    /// The body, and then the extension.
    pub bytes: Vec<u8>,
}

/// What a slot holds, in today's terms.
#[derive(Clone, Debug)]
pub struct Record {
    /// The state word as it was stored.
    pub word: u64,
    /// What it means.
    pub state: State,
    /// The id.
    pub identity: Identity,
    /// The rest of what was fixed at the push. The counts name no note.
    pub facts: Facts,
    /// The place in its header.
    pub place: Place,
    /// The queue time.
    pub queued: u64,
    /// The end of its time to live, or zero.
    pub expiry: u64,
    /// The due time of a delay that is being made.
    pub due: u64,
    /// Its current content, unless the record is damaged.
    pub content: Option<Stored>,
    /// Whether that is an update.
    pub is_updated: bool,
    /// Whether it was pushed with a checksum.
    pub is_checked: bool,
    /// Its note, if it has one that is whole.
    pub note: Option<Stored>,
}

/// Order stamps start at zero in format 1, and at one in format 2.
fn place(word: u64) -> Place {
    let place = Place { queue: bits(word, 51, 8) as u16, level: bits(word, 47, 4) as u8, rank: bits(word, 0, 47) };
    Place::decode(Place { rank: place.rank + u64::from(!place.in_ring()), ..place }.encode())
}

/// Decodes a state word, and says whether it is one that format 1 writes. A slot with no message is `Free`.
fn state(word: u64) -> (State, bool) {
    let (queue, actor) = (bits(word, 51, 8) as u16, bits(word, 39, 12) as u16);
    let reason = [Reason::Attempts, Reason::Rejected, Reason::Damaged, Reason::Damaged][bits(word, 27, 2) as usize];
    let verb = match bits(word, 24, 3) {
        0 => Verb::Return,
        1 => Verb::Back,
        2 => Verb::Delay,
        3 => Verb::Promote,
        4 => Verb::Finish,
        _ => Verb::Dead(reason),
    };
    let plan = Move {
        // Nobody is left to read a result.
        attachment: if verb == Verb::Finish { 0 } else { bits(word, 0, 24) as u32 },
        count: [Count::Keep, Count::Owed, Count::Until(false), Count::Until(true)][bits(word, 29, 2) as usize],
        tally: [Tally::Same, Tally::Failure, Tally::Retry, Tally::Reset][bits(word, 31, 2) as usize],
        renew: bits(word, 33, 1) != 0,
        ..Move::new(actor, queue, verb)
    };
    let is_plan = bits(word, 34, 5) == 0 && bits(word, 24, 3) <= 5;
    match bits(word, 60, 4) {
        0 if word == 0 => (State::Free, true),
        1 | 8 => (State::Free, true),
        2 => (State::Ready(place(word)), true),
        3 => (State::Parked(place(word)), true),
        4 => (State::Held { actor, queue, report: bits(word, 0, 37) }, true),
        5 => (State::Moving(plan), is_plan),
        6 => (State::Delayed { queue, due: bits(word, 0, 44), in_place: false }, bits(word, 44, 7) == 0),
        7 => (State::Dead { queue, reason, since: 0 }, bits(word, 0, 27) | bits(word, 29, 22) == 0),
        9 => {
            let (input, stamp) = (bits(word, 0, 24) as u32, bits(word, 24, 15) as u32 | u32::from(queue) << 15);
            (State::Staged(Transaction { actor, input, stamp }), true)
        }
        10 => (State::Committed(plan), is_plan),
        _ => (State::Invalid, false),
    }
}

/// The bytes of a file.
pub trait Source {
    /// Fills `out` from the word `at` on.
    fn read(&self, at: usize, out: &mut [u8]) -> io::Result<()>;
}

/// A file that is as long as its layout says.
#[derive(Debug)]
pub struct Reader<'a, S> {
    /// Where things are.
    pub layout: &'a Layout,
    /// What is there.
    pub source: &'a S,
}

impl<S: Source> Reader<'_, S> {
    fn bytes(&self, at: usize, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.source.read(at, &mut bytes).map(|()| bytes)
    }

    fn words<const N: usize>(&self, at: usize) -> io::Result<[u64; N]> {
        Ok(pack(&self.bytes(at, 8 * N)?))
    }

    /// The digest of the boot that last rebuilt the store, and how many damaged messages it has had.
    pub fn history(&self) -> io::Result<(u64, u64)> {
        self.words(32).map(|[boot, _, _, damaged]| (boot, damaged))
    }

    /// Whether the file is [barred](BARRED) now.
    pub fn is_barred(&self) -> io::Result<bool> {
        self.words(BARRED.0).map(|[features]| features & BARRED.1 != 0)
    }

    /// The queues, in order. The file may be too short for some.
    pub fn queues(&self) -> io::Result<Vec<Queue>> {
        let (mut queues, (last, _, bar)) = (Vec::new(), self.layout.last_queue());
        for number in 0..=last {
            let entry: [u64; 32] = self.words(128 + 32 * usize::from(number))?;
            let (hash, word, is_open, name) = (entry[8], entry[9], entry[10] != 0, unpack_text(&entry[24..]));
            let settings = match word {
                // An old release's rebuild clears the bar's entry, and starts with the hash.
                0 if !is_open || number == last && [0, bar[8]].contains(&hash) => continue,
                0 => Settings::default(),
                _ => Settings {
                    fifo: bits(word, 62, 1) != 0,
                    max_attempts: bits(word, 36, 18) as u32,
                    lease: bits(word, 0, 36),
                },
            };
            queues.push(Queue {
                number,
                name: (hash == digest(name.as_bytes()) | 1).then_some(name),
                settings,
                is_open,
            });
        }
        Ok(queues)
    }

    /// The role, name and process id of a peer, if its entry is in use.
    pub fn peer(&self, peer: u16) -> io::Result<Option<(Role, String, u32)>> {
        let entry: [u64; 16] = self.words(self.layout.peers + 16 * usize::from(peer))?;
        let role = [Role::Store, Role::Producer, Role::Consumer, Role::Listener];
        let role = role.get(entry[0].wrapping_sub(1) as usize);
        Ok(role.map(|&role| (role, unpack_text(&entry[8..]), entry[1] as u32)))
    }

    /// Shows `visit` each slot that holds a message, or something unknown.
    pub fn each_record(&self, mut visit: impl FnMut(Record)) -> io::Result<()> {
        let (count, size) =
            (self.layout.successor.geometry.known().slot_count(), self.layout.sizes().slot_size as usize);
        let step = (CHUNK / size).max(1);
        for first in (0..count).step_by(step) {
            let chunk = self.bytes(self.layout.slot(first), (step.min((count - first) as usize) - 1) * size + 8)?;
            for (slot, _) in (first..).zip(chunk.chunks(size)).filter(|(_, bytes)| bytes[..8] != [0; 8]) {
                self.steady_record(slot)?.into_iter().for_each(&mut visit);
            }
        }
        Ok(())
    }

    /// A record whose header was the same before and after its content was read.
    fn steady_record(&self, slot: u32) -> io::Result<Option<Record>> {
        let mut head = self.words(self.layout.slot(slot))?;
        for _ in 0..TRIES {
            let record = self.record(slot, head)?;
            let before = std::mem::replace(&mut head, self.words(self.layout.slot(slot))?);
            if before == head {
                return Ok(record);
            }
        }
        Ok(None)
    }

    fn record(&self, slot: u32, head: [u64; HEAD_WORDS]) -> io::Result<Option<Record>> {
        const COMPRESSED: u8 = 2;
        let [word, life, origin, born, size, place_word, counts, content] = head;
        let (state, is_canonical) = state(word);
        if state == State::Free {
            return Ok(None);
        }
        let identity = Identity { epoch: bits(origin, 0, 56), birth: bits(life, 0, 48), slot };
        let flags = bits(origin, 56, 8) as u8;
        let [expiry, due] = self.words(self.layout.times + 2 * slot as usize)?;
        let expiry = if flags & EXPIRES == 0 { 0 } else { expiry };
        let checksum = |content: u64| {
            let facts = [self.layout.successor.store_id, slot.into(), life, origin, born, bits(size, 0, 32)];
            let [a, b, c, d, e, f] = facts;
            match digest_words([a, b, c, d, e, f, expiry, content]) as u32 {
                0 | UNCHECKED => 1,
                sum => sum,
            }
        };

        let (block, is_updated) = match state {
            State::Moving(plan) | State::Committed(plan) if plan.attachment != 0 => (plan.attachment, true),
            _ => (bits(content, 0, 24) as u32, bits(content, 24, 1) != 0),
        };
        let sum = bits(size, 32, 32) as u32;
        let stored = if is_updated {
            self.attachment(identity, block, checksum)?
        } else {
            let (body, extension) = (bits(size, 0, 32) as u32, bits(life, 48, 16) as u32);
            let pushed =
                self.pushed(identity, block, Shape { body, extension, compressed: flags & COMPRESSED != 0 })?;
            pushed.filter(|pushed| sum == UNCHECKED || sum == checksum(digest(&pushed.bytes)))
        };
        let facts = Facts {
            flags: flags & (PERSISTENT | EXPIRES),
            priority: bits(born, 44, 4) as u8,
            depth: bits(born, 48, 3) as u8,
            born: bits(born, 0, 44),
            counts: Counts {
                deliveries: bits(counts, 0, 20) as u32,
                failures: bits(counts, 20, 18) as u32,
                parity: bits(counts, 38, 1) != 0,
                note: 0,
            }
            .encode(),
        };
        Ok(Some(Record {
            word,
            state,
            identity,
            facts,
            place: place(place_word),
            queued: facts.born.saturating_add_signed(Field::new(0, 39).ahead(bits(content, 25, 39), 0)),
            expiry,
            due,
            content: stored.filter(|_| is_canonical),
            is_updated,
            is_checked: sum != UNCHECKED,
            // A note's checksum differs from an update's by this bit.
            note: self.attachment(identity, bits(counts, 40, 24) as u32, |digest| checksum(digest ^ 1))?,
        }))
    }

    /// The word at which `block` starts, if the blocks for `bytes` from there are in the heap and name the message.
    fn owned(&self, identity: Identity, block: u32, bytes: usize) -> io::Result<Option<usize>> {
        let geo = &self.layout.successor.geometry;
        let Some(first) = (block as usize).checked_sub(1) else { return Ok(None) };
        let run: Range<usize> = first..first + geo.blocks_for(bytes).max(1);
        if run.end > geo.known().block_count() as usize {
            return Ok(None);
        }
        let owner = (identity.birth << 24 | u64::from(identity.slot + 1)).to_le_bytes();
        let is_owned = self.bytes(self.layout.owners + first, 8 * run.len())?.chunks(8).all(|word| word == owner);
        Ok(is_owned.then_some(self.layout.heap + first * (geo.sizes().block_size as usize / 8)))
    }

    fn pushed(&self, identity: Identity, block: u32, shape: Shape) -> io::Result<Option<Stored>> {
        let fits = shape.total() <= self.layout.sizes().slot_size as usize - 8 * HEAD_WORDS;
        let at = match block {
            0 => fits.then_some(self.layout.slot(identity.slot) + HEAD_WORDS),
            _ => self.owned(identity, block, shape.total())?,
        };
        at.map(|at| Ok(Stored { block, shape, bytes: self.bytes(at, shape.total())? })).transpose()
    }

    fn attachment(&self, identity: Identity, block: u32, checksum: impl Fn(u64) -> u32) -> io::Result<Option<Stored>> {
        let Some(at) = self.owned(identity, block, 0)? else { return Ok(None) };
        let [word, sum] = self.words(at)?;
        let shape =
            Shape { body: word as u32, extension: bits(word, 32, 16) as u32, compressed: bits(word, 48, 1) != 0 };
        if self.owned(identity, block, 8 * PREFIX_WORDS + shape.total())?.is_none() {
            return Ok(None);
        }
        let bytes = self.bytes(at + PREFIX_WORDS, shape.total())?;
        let is_whole = sum == u64::from(checksum(digest(&bytes) ^ bits(word, 0, 49) << 1));
        Ok(is_whole.then_some(Stored { block, shape, bytes }))
    }
}
