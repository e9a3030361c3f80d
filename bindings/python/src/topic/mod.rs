//! Topics. Each module uses only those above it.

mod outlet;
mod record;

mod handle;
mod reader;

pub use handle::TopicHandle;
pub use reader::Reader;
pub use record::Record;
