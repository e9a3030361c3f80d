//! Finding a message by its de-duplication key.

use super::browse::Snapshot;
use super::id::Id;
use super::queue::Queue;
use crate::error::Result;
use crate::format::key::{Key, key_digest};
use crate::format::record::Identity;

impl Queue {
    /// The message that was pushed here with this de-duplication key, if it is still here. It pushes nothing.
    ///
    /// The Python package keeps Celery's results by it.
    #[doc(hidden)]
    pub fn get_by_dedup(&self, key: &str) -> Result<Option<Snapshot>> {
        self.arena()?;
        self.shared().lately_there()?;
        // Looking forgets a key that has lapsed, which is a write.
        let first = self.shared().writer()?.dedup().first(Key::dedup(key_digest(key.as_bytes()), self.id()));
        first.map_or(Ok(None), |id| self.get(Id::new(Identity::decode(id))))
    }
}
