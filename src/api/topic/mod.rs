//! Topics: every subscriber gets every record, in one order, and can replay them.
//!
//! ```
//! # let dir = tempfile::tempdir()?;
//! # let store = quoit::Store::open_or_create(dir.path().join("q"))?;
//! let topic = store.create_topic("ticks")?;
//! let offset = topic.publisher()?.publish(b"hello")?;
//!
//! for name in ["risk", "audit"] {
//!     let mut subscriber = topic.subscriber(name)?;
//!     let record = subscriber.read()?;
//!     assert_eq!((record.offset(), record.body()), (offset, &b"hello"[..]));
//!     subscriber.commit()?;
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// Each module uses only those above it.
mod options;
mod record;

mod handle;

mod publisher;
mod stats;
mod subscriber;

mod copy;
mod waiting;

pub use handle::Topic;
pub use options::TopicOptions;
pub use publisher::{Publisher, Reservation};
pub use record::{Record, Records};
pub use stats::{SubscriberStats, TopicStats};
pub use subscriber::{Start, Subscriber};
