//! What a process does with a topic.

use quoit::format::topic::TopicSizes;

/// Six segments of eight words, and a table that is lapped sooner than the ring when segments are cut short.
pub const WAITS: TopicSizes = TopicSizes { ring: 48, segment: 8, entries: 8, drops_oldest: false };
/// The same, where publishers overtake.
pub const DROPS: TopicSizes = TopicSizes { drops_oldest: true, ..WAITS };

/// Bytes of a record that fills half a segment.
pub const SHORT: usize = 8;
/// Bytes of one that fills a segment.
pub const WHOLE: usize = 40;
/// Bytes of the longest, which on a disk needs two.
pub const LONG: usize = 48;

/// An operation on the topic that the process has found. If it has none yet, it looks for [`NAME`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Act {
    /// Finds or makes the topic with this name, and uses it from now on.
    Create(&'static str, TopicSizes),
    Delete,
    /// Publishes a record of so many bytes, and syncs.
    Publish(usize),
    /// Publishes so many short records with one sync.
    Batch(usize),
    /// Publishes, and sleeps while there is no room.
    PublishWaiting(usize),
    /// Claims room, writes there, and gives it up.
    Abandon(usize),
    /// Claims room for a short record, and writes it. The process publishes nothing more.
    Reserve,
    /// Stores the header of that record, and goes no further, as if it had been paused or killed there.
    Seal,
    /// Publishes without a sync, so many offsets after the next.
    Skip(u64),
    /// Opens this named subscriber, unless the process is reading already.
    Subscribe(&'static str),
    Unsubscribe(&'static str),
    /// Reads a record, with no name if it has not subscribed. One that is borrowed stays so until its next read, commit or seek.
    Read,
    /// The same, and sleeps while there is none.
    ReadWaiting,
    Commit,
    /// Goes to the nearest offset that is kept.
    Seek(u64),
}

/// The topic of most scenarios.
pub const NAME: &str = "ticks";
