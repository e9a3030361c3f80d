//! What the engine needs from the world: shared words, and a host.

use std::ops::Range;
use std::time::Duration;

use super::rules::Rule;
use crate::format::inside::Inside;
use crate::format::sizes::FRONT_BYTES;

/// Names the two ends of a memory ordering.
///
/// A store with a label is a release, a load is an acquire, and a read-modify-write is both. Each
/// pairs with the accesses that carry the same label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pair {
    /// No ordering of its own: it is covered by a labelled access or a barrier, or nothing depends on it.
    Relaxed,
    /// A state word. Publishes the header, the content and the changer's in-flight bit to the next
    /// actor, and a finished reader's reads to the next writer.
    Word,
    /// A ring cell. Publishes the `Ready` word that it names, and the parking of the entry that it replaces.
    Cell,
    /// A head or tail hint. Publishes the cells and words that made it true.
    Cursor,
    /// An in-flight row. Clearing a bit publishes the actor's reads to a reclaimer.
    Row,
    /// The parked bitmap, log and version. Publishes a set bit, and the word that was there when it was set.
    Parked,
    /// A birth or a block's owner word. Publishes the last reader's reads to the block's next writer.
    Block,
    /// The content or counts word. Publishes the attachment that it names.
    Attachment,
    /// A free or due hint, or a raised flag. Publishes the change that it points to.
    Hint,
    /// A futex word. Publishes whatever the sleeper waits for.
    Futex,
    /// An entry of the queue directory or the peer table, a queue's details, an intent or a step. Publishes what it describes.
    Directory,
    /// An event's stamp. Publishes the rest of the event.
    Event,
    /// A solo word, a mark or an actor's domains. Publishes the plain stores that came before.
    Solo,
    /// A tie, a word of a record, or an entry of the index. Publishes the record that it names, and a group's turn.
    Key,
    /// The tag of a topic's record. Publishes the record.
    Record,
    /// A topic's writer word, its table, or its word for the newest or the oldest segment. Publishes the records and the
    /// steps that came before.
    Segment,
    /// A word of a seat or a named subscriber. Publishes the writes or reads of the room that it gives up.
    Seat,
    /// The word of a series of rounds, or the count of those who have enrolled. Publishes a member's stores to its leader, and
    /// the leader's enrolment to its members.
    Round,
}

/// Names a store-load barrier. Each stands on both sides of a race in which at least one side must see the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Barrier {
    /// A sleeper sets a flag and looks for work; a waker makes work and looks at the flag.
    Sleep,
    /// A checker marks a hint and scans; a changer changes a slot and looks at the hint.
    Hint,
    /// Each of two readers clears its bit, and looks at the other's.
    Unpin,
    /// An updater switches content and looks for readers; a reader pins and looks at the content word.
    Update,
    /// One actor says that it is solo and looks for others; another says that it is in the domain, and looks for the first.
    Domain,
    /// A solo actor sets its mark and looks at the solo word, with a [light barrier](Memory::light_barrier) between.
    /// Another ends the privilege and looks at the mark, with a [heavy one](Host::heavy_barrier).
    Solo,
    /// A producer adds to its run and looks at the run's cell, with a light barrier between. Another shuts the run, with a
    /// heavy one, before anyone passes an empty position or sleeps.
    Run,
    /// One actor claims a slot, or declares an intent, and looks at a queue's gate. Another changes the gate, and looks
    /// for such. Against a solo producer that takes a heavy barrier.
    Gate,
    /// Each of two actors puts an entry for one key in the index, and looks for the other's.
    Index,
    /// One actor gives a record the turn, and looks at it and at its message. Another changes one of those, and looks for
    /// the turn. The same stands between a mover and whoever ends its message.
    Turn,
    /// A topic's writer sets its footprint or stores a header, and looks whether its segment is open or anyone sleeps, with a
    /// light barrier between. Another closes the segment or sets the flag, and looks for those, with a heavy one.
    Segment,
    /// A reader reads, and then looks whether it was entitled to, with a [read barrier](Memory::read_barrier) between. Another
    /// ends that entitlement, and then writes or counts.
    Overtake,
}

/// Ten consecutive words. Their address is worked out and checked once: the compiler would do both again after
/// every ordered access.
pub trait Words: Copy {
    /// As [`Memory::load`].
    fn load(self, offset: usize, pair: Pair) -> u64;

    /// As [`Memory::store`].
    fn store(self, offset: usize, value: u64, pair: Pair);

    /// As [`Memory::cas`].
    fn cas(self, offset: usize, current: u64, new: u64, pair: Pair) -> Result<(), u64>;

    /// As [`Memory::write`], for up to [`FRONT_BYTES`] in a store that is in memory.
    fn write_short(self, offset: usize, bytes: &[u8]);

    /// As [`Memory::prefetch`]. Any offset will do.
    fn prefetch<const BYTES: usize>(self, _offset: usize, _write: bool) {}
}

impl<M: Memory + ?Sized> Words for (&M, usize) {
    fn load(self, offset: usize, pair: Pair) -> u64 {
        self.0.load(self.1 + offset, pair)
    }

    fn store(self, offset: usize, value: u64, pair: Pair) {
        self.0.store(self.1 + offset, value, pair);
    }

    fn cas(self, offset: usize, current: u64, new: u64, pair: Pair) -> Result<(), u64> {
        self.0.cas(self.1 + offset, current, new, pair)
    }

    fn write_short(self, offset: usize, bytes: &[u8]) {
        assert!(bytes.len() <= FRONT_BYTES, "it is short");
        self.0.write(self.1 + offset, 0, bytes);
    }
}

/// Shared memory, addressed in 64-bit words.
pub trait Memory {
    /// Reads a word.
    fn load(&self, at: usize, pair: Pair) -> u64;

    /// Writes a word.
    fn store(&self, at: usize, value: u64, pair: Pair);

    /// Replaces `current` with `new`, or returns what was found. Never fails spuriously.
    fn cas(&self, at: usize, current: u64, new: u64, pair: Pair) -> Result<(), u64>;

    /// Adds to a word, wrapping, and returns what it held.
    fn add(&self, at: usize, amount: u64, pair: Pair) -> u64;

    /// The words from `at` on.
    fn words(&self, at: usize) -> impl Words {
        (self, at)
    }

    /// The same, from an address that this store's geometry has checked.
    fn inside(&self, at: Inside) -> impl Words {
        (self, at.bytes() / 8)
    }

    /// A sequentially consistent fence.
    fn barrier(&self, name: Barrier);

    /// The same, where the store to be ordered was a successful [`Memory::cas`]. Free on x86.
    #[inline(always)]
    fn barrier_after_cas(&self, name: Barrier) {
        self.barrier(name);
    }

    /// Holds back only the compiler. Against a [heavy barrier](Host::heavy_barrier) it acts as a full one.
    #[inline(always)]
    fn light_barrier(&self, name: Barrier) {
        self.barrier(name);
    }

    /// Keeps earlier loads before later ones. Where all processors see a store at once, as on x86-64 and Armv8, that is as good as a
    /// full barrier to a side that only reads.
    #[inline(always)]
    fn read_barrier(&self, name: Barrier) {
        self.barrier(name);
    }

    /// Reads consecutive words, relaxed.
    #[inline(always)]
    fn load_many<const N: usize>(&self, at: usize) -> [u64; N] {
        std::array::from_fn(|index| self.load(at + index, Pair::Relaxed))
    }

    /// Writes consecutive words, relaxed.
    #[inline(always)]
    fn store_many<const N: usize>(&self, at: usize, values: [u64; N]) {
        for (index, value) in values.into_iter().enumerate() {
            self.store(at + index, value, Pair::Relaxed);
        }
    }

    /// Writes content, starting `skip` bytes after word `at`. The caller owns those bytes alone.
    fn write(&self, at: usize, skip: usize, bytes: &[u8]);

    /// Hints that the two lines that lie so many words after an address in memory will be written. Any place will do.
    #[inline(always)]
    fn expect(&self, _place: (usize, usize)) {}

    /// Writes a body and its extension from word `at` on, in a store that is in memory.
    fn write_in_memory(&self, at: usize, [body, extension]: [&[u8]; 2]) {
        self.write(at, 0, body);
        if !extension.is_empty() {
            self.write(at, body.len(), extension);
        }
    }

    /// Shows `len` bytes of content to `view`. The caller has made sure that nobody writes them.
    fn read<R>(&self, at: usize, len: usize, view: impl FnOnce(&[u8]) -> R) -> R;

    /// The same, for the content's writer or holder. So the store is not read-only.
    #[inline(always)]
    fn read_own<R>(&self, at: usize, len: usize, view: impl FnOnce(&[u8]) -> R) -> R {
        self.read(at, len, view)
    }

    /// Copies content that others may be writing. The caller checks the copy afterwards.
    fn snapshot(&self, at: usize, out: &mut [u8]) {
        self.read(at, out.len(), |bytes| out.copy_from_slice(bytes));
    }

    /// Asks for the line `BYTES` after word `at` ahead of time, to write it or only to read it.
    #[inline(always)]
    fn prefetch<const BYTES: usize>(&self, _at: usize, _write: bool) {}

    /// Whether `rule` is in force. Only checkers say no.
    #[inline(always)]
    fn obeys(&self, _rule: Rule) -> bool {
        true
    }
}

/// Clocks, futexes, liveness and the disk.
pub trait Host {
    /// Unix milliseconds, rounded down.
    fn wall(&self) -> u64;

    /// The same, but cheaper and up to [`Host::COARSE_LAG`] behind.
    fn wall_coarse(&self) -> u64;

    /// Monotonic milliseconds, up to [`Host::COARSE_LAG`] behind.
    fn monotonic(&self) -> u64;

    /// The most that a coarse clock lags, in milliseconds.
    const COARSE_LAG: u64 = 10;

    /// Sleeps while the low half of the word `at` equals `seen`, until woken or for `limit`. May return early.
    fn wait(&self, at: usize, seen: u32, bits: u32, limit: Duration);

    /// Wakes up to `count` sleepers on the word `at` that have any of `bits`, and says how many it woke.
    fn wake(&self, at: usize, count: u32, bits: u32) -> u32;

    /// Sleeps like [`Host::wait`], but never returns early while the word is unchanged. Says whether it has changed.
    fn wait_for_change(&self, _at: usize, _seen: u32, _bits: u32, _limit: Duration) -> bool {
        false
    }

    /// Whether a heavy barrier reaches this process, so that its actors may go solo and open runs.
    fn may_go_solo(&self) -> bool;

    /// How many chances an actor lets pass before it first goes solo, hurries or opens a run. With zero, it also takes
    /// chances that would not pay.
    const PATIENCE: u32 = 8;

    /// Acts as a full barrier here, and in every process that [may go solo](Host::may_go_solo).
    fn heavy_barrier(&self, name: Barrier);

    /// Does nothing for this many spins.
    fn spin(&self, _count: u32) {}

    /// Whether nothing may be stored.
    fn is_read_only(&self) -> bool {
        false
    }

    /// Takes a peer's lock, if nobody in any process has it.
    fn lock_peer(&self, peer: u16) -> bool;

    /// Gives up a lock from [`Host::lock_peer`].
    fn unlock_peer(&self, peer: u16);

    /// Puts `words`, or the whole file, on the disk. The caller is `peer`, or alone. Fails with an error number.
    fn sync(&self, peer: u16, words: Option<Range<usize>>) -> Result<(), i32>;

    /// A private word that lasts as long as the description which `peer` syncs through, and is zero at first. A host
    /// that keeps none shares no syncs.
    fn memo(&self, _peer: u16) -> u64 {
        0
    }

    /// Changes that word.
    fn set_memo(&self, _peer: u16, _memo: u64) {}

    /// Parts of `words`, in order, outside which all are known to be zero.
    fn written(&self, words: Range<usize>) -> Vec<Range<usize>> {
        Vec::from([words])
    }

    /// Whether the store may grow. If not, nobody looks for that.
    const GROWS: bool = true;

    /// Whether the file has so many words, and they are mapped.
    fn reaches(&self, words: usize) -> bool;

    /// Makes the file reach to the end of `words`, with zeros and room for whatever that adds. Fails with an error number.
    fn lengthen(&self, words: Range<usize>) -> Result<(), i32>;
}

/// All that the engine runs on.
pub trait Machine: Memory + Host {}

impl<M: Memory + Host> Machine for M {}
