//! The words that all queues share. They follow the preamble, in the first kilobyte of a store.

/// Words in the header.
pub const WORDS: usize = 128;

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
/// Raised while a message that was imported with its id may exist.
pub const IMPORTS: usize = 37;
/// How many general slots have come into use. No slot past them holds anything.
pub const REACH: usize = 38;
/// Bytes that the file may grow to by itself, or zero.
pub const MAX_SIZE: usize = 39;
/// How often something has happened that may have put the totals out.
pub const DOUBTS: usize = 40;

// The next line is read on the hot path, and seldom written.
/// Set while a producer may be asleep.
pub const ROOM_WAITERS: usize = 48;
/// Raised while a spare slot may be in use.
pub const SLOT_DEBT: usize = 50;
/// Raised while a spare block may be in use, or the heap may be barred.
pub const HEAP_DEBT: usize = 51;
/// The error number of a sync that failed. Pushes are refused until a rebuild.
pub const SYNC_ERROR: usize = 52;
/// The producer that has the free slots to itself, if one has.
pub const SOLO: usize = 53;
/// The producer that has the turn to wait for blocks, if one has.
pub const HEAP_TURN: usize = 54;
/// The producer that keeps other pushes out of the heap, if one does.
pub const HEAP_BAR: usize = 55;

/// The futex that producers sleep on.
pub const ROOM_FUTEX: usize = 64;
/// The futex that the watchers of every queue sleep on.
pub const WATCH_FUTEX: usize = 65;
/// The futex of those who wait for any outcome.
pub const OUTCOME_FUTEX: usize = 66;
/// The futex that listeners sleep on.
pub const EVENT_FUTEX: usize = 67;
/// The futex that janitors sleep on.
pub const JANITOR_FUTEX: usize = 68;
/// The futex of the producers that wait for the heap's turn.
pub const HEAP_TURN_FUTEX: usize = 69;
/// The same for the slots' turn.
pub const SLOT_TURN_FUTEX: usize = 70;
/// The producer that has the turn to wait for a slot, if one has.
pub const SLOT_TURN: usize = 71;
/// Bit 0 is set while one of those may be asleep, and the bit of a class while one of its tickets may be.
pub const OUTCOME_WAITERS: usize = 72;
/// Set while a listener may be asleep.
pub const EVENT_WAITERS: usize = 73;
/// Set while a janitor may be asleep.
pub const JANITOR_WAITERS: usize = 74;
/// The futex that the readers and publishers of every topic sleep on.
pub const TOPIC_FUTEX: usize = 75;
/// Two futexes for the [classes](super::concern) of filtered takers.
pub const FILTER_FUTEXES: usize = 76;
/// Two for those of tickets.
pub const TICKET_FUTEXES: usize = 78;

/// The last order stamp, for promoted, delayed and dead messages.
pub const ORDER: usize = 80;
/// The last stamp of a message that joined a group.
pub const GROUP_STAMP: usize = 81;
/// Where the next search for a free record starts, in handfuls of records.
pub const RECORD_CURSOR: usize = 82;
/// The sequence number of the next event.
pub const EVENT_TAIL: usize = 96;
/// The [rounds](super::round) of syncs for a few pages of slots.
pub const SLOT_ROUNDS: usize = 104;
/// Those for the whole file.
pub const FILE_ROUNDS: usize = 107;
/// How many peers have enrolled for rounds.
pub const ENROLLED: usize = 110;
/// The slot that is next for a persistent push which shares its sync.
pub const SHARED_SLOT: usize = 111;
/// The words that say which queues may have a listener.
pub const AUDIENCE: usize = 112;
/// How many they are.
pub const AUDIENCE_WORDS: usize = 16;

/// The words that follow that of a series of rounds.
pub mod rounds {
    /// How many have wanted a sync.
    pub const ARRIVALS: usize = 1;
    /// The [plan](crate::format::round::Plan) for the open round.
    pub const PLAN: usize = 2;
}
