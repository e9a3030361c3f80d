//! What the workers say they did, in a shared file of its own that a kill cannot tear.

use std::fs::File;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use memmap2::MmapRaw;

/// The most workers at a time.
pub const SEATS: usize = 26;
/// How many ordered groups there are.
pub const GROUPS: u64 = 6;
/// The most messages in a round. The file is sparse.
const MESSAGES: usize = 1 << 26;
const HEADER: usize = 4 + 3 * SEATS + GROUPS as usize;

const ACCEPTED: u64 = 1;
/// A forward has begun.
const FORWARDING: u64 = 2;
/// The unit of a count of calls that would end the message, and have not returned.
const ENDING: u64 = 1 << 8;
/// The unit of a count of calls that ended it.
const ENDED: u64 = 1 << 24;
const HOLDER_SHIFT: u32 = 40;

/// A word for each message, by serial number, and a few for each seat. Every access is `SeqCst`.
pub struct Ledger(MmapRaw);

/// The sums of a round.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub accepted: u64,
    /// Pushes that began and never returned.
    pub cut_pushes: u64,
    /// Messages that are gone, and whose finish or removal never returned.
    pub cut_endings: u64,
}

impl Ledger {
    /// The ledger beside the store at `path`. If `fresh`, it starts again.
    pub fn beside(path: &Path, fresh: bool) -> Self {
        let file =
            File::options().read(true).write(true).create(true).truncate(fresh).open(path.with_extension("ledger"));
        let file = file.unwrap();
        if fresh {
            file.set_len(8 * (HEADER + MESSAGES) as u64).unwrap();
        }
        Self(MmapRaw::map_raw(&file).unwrap())
    }

    fn word(&self, at: usize) -> &AtomicU64 {
        assert!(at < self.0.len() / 8, "the ledger has no word {at}");
        // SAFETY: the word is aligned and inside the mapping, and is only ever used as an atomic.
        unsafe { AtomicU64::from_ptr(self.0.as_mut_ptr().cast::<u64>().add(at)) }
    }

    fn entry(&self, serial: u64) -> &AtomicU64 {
        self.word(HEADER + serial as usize)
    }

    /// The offset after the furthest record of a topic that anyone has published or read.
    pub fn placed(&self, topic: usize) -> &AtomicU64 {
        self.word(HEADER - 2 + topic)
    }

    /// Requires that a record and an offset of a topic belong to nothing but each other. Such a round has no messages.
    pub fn place(&self, topic: usize, offset: u64, serial: u64) {
        let place = MESSAGES as u64 / 2 + 2 * offset + topic as u64;
        for (entry, value) in [(place, serial + 1), (serial, place)] {
            let found = self.entry(entry).swap(value, SeqCst);
            assert!(
                [0, value].contains(&found),
                "record {serial} and offset {offset} of topic {topic} are not each other's"
            );
        }
        self.placed(topic).fetch_max(offset + 1, SeqCst);
    }

    /// How many messages have been ended.
    pub fn progress(&self) -> &AtomicU64 {
        self.word(1)
    }

    /// The worker in a seat, or zero from just before it is killed.
    pub fn occupant(&self, seat: usize) -> &AtomicU64 {
        self.word(2 + seat)
    }

    /// A signal that the worker in a seat must have sent to itself, or zero.
    pub fn fuse(&self, seat: usize) -> &AtomicU64 {
        self.word(2 + SEATS + seat)
    }

    /// The last worker that opened the store from a seat.
    pub fn started(&self, seat: usize) -> &AtomicU64 {
        self.word(2 + 2 * SEATS + seat)
    }

    /// How many messages of a group are known to have been accepted.
    pub fn frontier(&self, group: u64) -> &AtomicU64 {
        self.word(2 + 3 * SEATS + group as usize)
    }

    /// Requires that a message with a de-duplication key is only ever known by one id.
    pub fn identify(&self, serial: u64, id: quoit::Id) {
        self.word(0).fetch_max(serial + 1, SeqCst);
        let (word, id) = (self.entry(MESSAGES as u64 / 2 + serial), u128::from_be_bytes(id.to_bytes()) as u64);
        let first = word.compare_exchange(0, id, SeqCst, SeqCst).err();
        assert!(first.is_none_or(|first| first == id), "message {serial} was added twice");
    }

    /// Notes that its holder is about to forward it.
    pub fn forward(&self, serial: u64) {
        self.entry(serial).fetch_or(FORWARDING, SeqCst);
    }

    /// Whether a call has begun that ends it, or that forwards it if that `counts`.
    pub fn may_have_left(&self, serial: u64, counts: bool) -> bool {
        let entry = self.entry(serial).load(SeqCst);
        (entry / ENDING) as u32 != 0 || (counts && entry & FORWARDING != 0)
    }

    /// A serial number for a push that is about to begin.
    pub fn issue(&self) -> u64 {
        self.word(0).fetch_add(1, SeqCst)
    }

    /// Its push has returned.
    pub fn accept(&self, serial: u64) {
        self.entry(serial).fetch_or(ACCEPTED, SeqCst);
    }

    pub fn has_ended(&self, serial: u64) -> bool {
        (self.entry(serial).load(SeqCst) / ENDED) as u16 != 0
    }

    /// Runs a call that says whether it ended a message. Only one may ever say so.
    pub fn end(&self, serial: u64, call: impl FnOnce() -> bool) {
        let entry = self.entry(serial);
        entry.fetch_add(ENDING, SeqCst);
        if call() {
            let before = entry.fetch_add(ENDED - ENDING, SeqCst);
            assert!((before / ENDED) as u16 == 0, "message {serial} was ended twice");
            self.progress().fetch_add(1, SeqCst);
        } else {
            entry.fetch_sub(ENDING, SeqCst);
        }
    }

    /// Records the holder of a message that only death can take away. Zero is for a holder that is about to settle.
    pub fn hold(&self, serial: u64, worker: u64) {
        let replace = |entry: u64| Some(entry & ((1 << HOLDER_SHIFT) - 1) | worker << HOLDER_SHIFT);
        let before = self.entry(serial).fetch_update(SeqCst, SeqCst, replace).unwrap() >> HOLDER_SHIFT;
        let shared = worker != 0 && before != 0 && (0..SEATS).any(|seat| self.occupant(seat).load(SeqCst) == before);
        assert!(!shared, "message {serial} went to worker {worker} while worker {before} held it");
    }

    /// Once the store is empty: requires that every accepted message is accounted for.
    pub fn balance(&self, totals: &mut Totals) {
        for serial in 0..self.word(0).load(SeqCst) {
            let entry = self.entry(serial).load(SeqCst);
            let (accepted, ending, ended) =
                (entry & ACCEPTED != 0, (entry / ENDING) as u16 != 0, self.has_ended(serial));
            assert!(!accepted || ending || ended, "message {serial} was lost");
            totals.accepted += u64::from(accepted);
            totals.cut_pushes += u64::from(!accepted);
            totals.cut_endings += u64::from(ending && !ended);
        }
    }
}
