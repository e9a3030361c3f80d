//! What the protocol needs from the world: shared words, and a host.

use std::ops::Range;
use std::time::Duration;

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
    Bell,
    /// An entry of the queue directory or the peer table. Publishes its name.
    Directory,
    /// An event's stamp. Publishes the rest of the event.
    Event,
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
}

/// A rule of the protocol that a checker can switch off, to show that it notices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// Set the in-flight bit before touching a word.
    BitBeforeWord,
    /// Park a live entry before overwriting its cell.
    ParkOverwritten,
    /// A lister whose word someone else has moved goes on from the word found.
    FollowMovedWord,
    /// Promote and remove finish a listing before they act on it.
    FinishListingFirst,
    /// A recoverer finishes a dead peer's listing.
    RecoverListing,
    /// A holder gives back at the position that it took from.
    ReturnToPosition,
    /// A parker bumps the version even if its bit was already set.
    AlwaysBumpVersion,
    /// A taker rereads pending words on every take.
    RereadPending,
    /// A taker reads the version after it has scanned the rings.
    VersionAfterRing,
    /// With a parked rank at or past its cursor, a taker scans on.
    ScanOnPastRank,
    /// Every set raises the bitmap word's counter.
    CountBitmapSets,
    /// A parked bit is not cleared while its slot may be about to be parked.
    KeepPendingBits,
    /// Only a slot that holds an accepted message is pinned.
    PinOnlyMessages,
    /// A change of word keeps the pinned flag.
    KeepPinned,
    /// The id is checked once the slot is pinned.
    CheckIdAfterPin,
    /// Revoking pins the slot, since the holder may still be reading.
    RevokePins,
    /// A retired slot is freed only when no row has its bit.
    ReclaimChecksRows,
    /// Whoever ends a pin looks whether the slot can be freed.
    ReclaimAfterUnpin,
    /// Allocators reclaim the retired slots that they meet.
    ReclaimOnAllocation,
    /// While a producer sleeps, whoever clears a bit looks whether the slot can be freed.
    ReclaimForSleepers,
    /// An actor counts its uses of one slot, and only its latest take can settle.
    CountTurns,
    /// A redone move counts its delivery once.
    CountOnce,
    /// A joiner recovers an entry before it reuses it.
    JoinerRecovers,
    /// A recoverer rolls commits forward before it frees anything that is staged.
    RecoverCommitsFirst,
    /// Only its owner takes an input out of `Committed`.
    CommittedStays,
    /// A recoverer clears a bit only after the repair.
    ClearBitAfterRepair,
    /// A recoverer frees the entry last.
    FreeEntryLast,
    /// A recoverer resets the hints of each slot that it visits.
    RecoverHints,
    /// A hint is lowered through a *checking* value and a rescan.
    CheckBeforeLowering,
    /// A janitor releases the delayed message that it sorted, and not a later one in its slot.
    ReleaseWhatWasSorted,
    /// A janitor releases only what it has seen in two scans.
    ScanTimersTwice,
    /// A janitor finishes the releases of others before it begins a later one.
    HelpReleases,
    /// The birth is stored before any block is claimed.
    BirthBeforeBlocks,
    /// A partly claimed run is given back.
    GiveBackPartialRun,
    /// Replaced content is freed only if nobody else has the slot's bit.
    UpdateChecksReaders,
    /// A result takes the room of its message's body only if nobody can be reading that.
    ResultChecksReaders,
    /// Ordinary pushes leave the transaction reserve whole.
    KeepReserve,
    /// A sleeper looks again after setting its flag.
    LookAgain,
    /// A waker bumps the futex word before it wakes.
    BumpBeforeWake,
    /// A take verifies the checksum.
    VerifyOnTake,
    /// A failed sync is recorded, and every later one repeats it.
    RememberFailedSync,
    /// A queue is on the disk before it is opened.
    SyncQueue,
    /// A persistent push syncs before it returns.
    SyncPush,
    /// Removing or dead-lettering a persistent message syncs.
    SyncRemoval,
    /// New content is synced before the switch to it.
    SyncBeforeUpdate,
    /// The switch is synced before the old content is freed.
    SyncAfterUpdate,
    /// A transaction syncs its staged outputs before it commits.
    SyncStaged,
    /// A transaction syncs its commit before it lists.
    SyncCommit,
    /// A transaction syncs its listed outputs before it frees the input.
    SyncListed,
    /// A rebuild after a failed sync writes every page again.
    RewriteAfterFailedSync,
    /// A rebuild keeps a message only if its checksum holds.
    RebuildChecksSums,
    /// A rebuild keeps a message only if all its blocks name it.
    RebuildChecksBlocks,
    /// A rebuild parks what cannot keep its cell.
    RebuildParks,
    /// A rebuild writes the new residence last.
    ResidenceLast,
    /// A rebuild renews the epoch.
    RenewEpoch,
}

/// Eight consecutive words. Their address is worked out and checked once: the compiler would do both again after
/// every ordered access.
pub trait Line: Copy {
    /// As [`Memory::load`].
    fn load(self, offset: usize, pair: Pair) -> u64;

    /// As [`Memory::store`].
    fn store(self, offset: usize, value: u64, pair: Pair);

    /// As [`Memory::cas`].
    fn cas(self, offset: usize, current: u64, new: u64, pair: Pair) -> Result<(), u64>;
}

impl<M: Memory + ?Sized> Line for (&M, usize) {
    fn load(self, offset: usize, pair: Pair) -> u64 {
        self.0.load(self.1 + offset, pair)
    }

    fn store(self, offset: usize, value: u64, pair: Pair) {
        self.0.store(self.1 + offset, value, pair);
    }

    fn cas(self, offset: usize, current: u64, new: u64, pair: Pair) -> Result<(), u64> {
        self.0.cas(self.1 + offset, current, new, pair)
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
    fn line(&self, at: usize) -> impl Line {
        (self, at)
    }

    /// A sequentially consistent fence.
    fn barrier(&self, name: Barrier);

    /// The same, where the store to be ordered was a successful [`Memory::cas`]. Free on x86.
    #[inline(always)]
    fn barrier_after_cas(&self, name: Barrier) {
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

    /// Shows `len` bytes of content to `view`. The caller has made sure that nobody writes them.
    fn read<R>(&self, at: usize, len: usize, view: impl FnOnce(&[u8]) -> R) -> R;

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
    fn wait(&self, at: usize, seen: u32, limit: Duration);

    /// Wakes up to `count` sleepers on the word `at`, and says how many it woke.
    fn wake(&self, at: usize, count: u32) -> u32;

    /// Takes a peer's lock, if nobody in any process has it.
    fn lock_peer(&self, peer: u16) -> bool;

    /// Gives up a lock from [`Host::lock_peer`].
    fn unlock_peer(&self, peer: u16);

    /// Puts `words`, or the whole file, on the disk. The caller is `peer`, or alone. Fails with an error number.
    fn sync(&self, peer: u16, words: Option<Range<usize>>) -> Result<(), i32>;

    /// Whether the file is long enough to hold the area of `queue`.
    fn has_area(&self, queue: u8) -> bool;

    /// Lengthens the file to hold the area of `queue`. Fails with an error number.
    fn make_area(&self, queue: u8) -> Result<(), i32>;
}
