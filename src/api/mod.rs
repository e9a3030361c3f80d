//! The public types. Each module uses only those in the groups above it.
//!
//! The quickest paths are inlined into their callers, but not in a debug build, where that would only slow the compiler.

mod growth;
mod id;
mod schedule;
mod spare;
mod texts;
mod upgrade;
mod value;

mod remedy;
mod settings;

mod options;

mod filter;
mod message;
mod open;

mod check;
mod lifetime;
mod scratch;
mod shared;

pub(crate) mod background;
mod encode;
mod lending;
mod stats;
mod wait;

mod envelope;
mod janitor;

mod relay;
#[cfg_attr(not(feature = "async"), allow(dead_code, reason = "only futures leave their syncs to it"))]
mod syncer;
mod timing;

mod store;

mod anonymous;
mod interest;
mod queue;

mod browse;
mod fullness;
mod life;
mod listener;
mod lookout;
mod pusher;
mod ticket;

mod listing;
mod lookup;
mod standing;
mod transaction;

mod delivery;
mod manage;
mod producer;
mod survey;

mod memory;
#[cfg(feature = "async")]
mod syncing;

mod consumer;
mod reservation;

mod batch;
mod iter;
mod pollable;

#[cfg(feature = "async")]
mod futures;

pub mod topic;

mod backup;

pub use batch::Batch;
pub use browse::{Holder, Orphaned, Snapshot};
pub use check::Check;
pub use consumer::Consumer;
pub use delivery::{Delivery, OwnedDelivery};
pub use envelope::Envelope;
pub use filter::Filter;
pub use growth::Resize;
pub use id::Id;
pub use iter::Iter;
#[cfg(feature = "futures")]
pub(crate) use iter::item;
pub use listener::{Event, EventKind, Listener, Notice};
pub use listing::Messages;
pub use lookout::Lookout;
pub use memory::{Memory, Remembered};
pub use message::{DeadReason, Message};
pub use open::Recovery;
pub use options::StoreOptions;
pub(crate) use options::check_name;
pub use pollable::Pollable;
pub use producer::Producer;
pub use queue::Queue;
pub use reservation::Reservation;
pub use schedule::Schedule;
pub use settings::{QueueOptions, WhenFull};
pub(crate) use shared::{lock, try_lock};
pub use standing::Standing;
pub use stats::{State, Stats};
pub use store::Store;
pub use survey::{Holding, Survey};
pub use ticket::{Outcome, Ticket};
pub use transaction::Transaction;
pub use value::Value;
pub use wait::{Idle, Stopper};

/// Limits on size. Past one, a call fails at once with [`Error::TooLarge`](crate::Error::TooLarge).
///
/// The limit on a body depends on the store: see [`Store::max_body`].
pub mod limits {
    /// Bytes in the name of a queue or a consumer.
    pub const NAME: usize = crate::format::directory::MAX_NAME;
    /// Bytes in a key, a group, a de-duplication key, a correlation id, a trace id or a born host.
    pub const KEY: usize = 1024;
    /// Bytes in the name of a property.
    pub const PROPERTY_NAME: usize = 255;
    /// Bytes in all of a message's optional headers and properties, with three or four for each on top. Its id, born time
    /// and born host do not count.
    pub const HEADERS: usize = 65_535;
    /// Bytes in a compressed body once it is decompressed.
    pub const DECOMPRESSED: usize = 256 << 20;
    /// Bytes in a note or a dead letter's reason. Longer text is cut, not refused.
    pub const NOTE: usize = 4000;
    /// Topics in a store.
    pub const TOPICS: usize = crate::format::topic::MAX_TOPICS;
    /// The fewest and the most bytes that a topic can keep.
    pub const TOPIC_SIZE: std::ops::RangeInclusive<usize> =
        crate::format::topic::RING_BYTES.0 as usize..=crate::format::topic::RING_BYTES.1 as usize;
    /// Named subscribers of a topic.
    pub const SUBSCRIBERS: usize = crate::format::sizes::MAX_QUEUES as usize;
    /// Bytes in a progress text. Longer text is cut, not refused.
    pub const PROGRESS: usize = 256;
}
