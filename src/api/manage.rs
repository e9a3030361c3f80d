//! Removing, promoting and requeueing messages that the caller does not hold.
//!
//! None of this needs a free slot, so all of it works on a full queue.

use super::browse::slot_passes;
use super::filter::Filter;
use super::id::Id;
use super::queue::Queue;
use super::stats::State;
use crate::engine::ops::census::DelayedOrder;
use crate::error::Result;

impl Queue {
    /// Removes a message in any state, and says whether it was there. Its holder, if any, gets [`Lost`](crate::Error::Lost).
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
    /// let id = queue.producer()?.push("a")?;
    /// assert!(queue.remove(id)?);
    /// assert!(!queue.remove(id)?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn remove(&self, id: Id) -> Result<bool> {
        let mut unsynced = false;
        let removed = self.with_id(id, |arena, actor, slot| {
            arena.management().remove(actor, slot, |word| self.holds(word, None), &mut unsynced)
        })?;
        self.sync_removals(unsynced)?;
        Ok(removed == Some(true))
    }

    /// Removes the messages with this key, in any state, and says how many there were. It reads the whole queue.
    pub fn remove_key(&self, key: &str) -> Result<usize> {
        self.remove_where(None, &Filter::new().key(key))
    }

    /// Removes every message, in any state, and says how many there were.
    pub fn remove_all(&self) -> Result<usize> {
        self.remove_where(None, &Filter::new())
    }

    /// Removes the messages that pass `filter`, in `state` if one is given, and says how many there were.
    pub fn remove_where(&self, state: impl Into<Option<State>>, filter: &Filter) -> Result<usize> {
        self.accepts(filter)?;
        let (state, mut removed, mut unsynced) = (state.into(), 0, false);
        let wanted = |word| self.holds(word, state);
        for (slot, _) in self.shared().arena()?.states().all().filter(|found| wanted(found.1)) {
            let done = self.with_slot(slot, state, |arena, actor| {
                slot_passes(arena, filter, slot) && arena.management().remove(actor, slot, wanted, &mut unsynced)
            })?;
            removed += usize::from(done == Some(true));
        }
        self.sync_removals(unsynced)?;
        Ok(removed)
    }

    fn sync_removals(&self, unsynced: bool) -> Result<()> {
        let shared = self.shared();
        shared
            .arena
            .management()
            .sync_removals(self.store().peer().roving_number(), unsynced)
            .map_err(|fault| shared.error(fault, 0))
    }

    /// Puts a ready or delayed message ahead of everything else, earlier promotions included.
    /// Returns false if it is in neither state.
    pub fn promote(&self, id: Id) -> Result<bool> {
        Ok(self.with_id(id, |arena, actor, slot| arena.management().promote(actor, slot))? == Some(true))
    }

    /// Sends a message to the back of its level, and says whether it did.
    ///
    /// - One in flight keeps its failure count and times, and its holder gets [`Lost`](crate::Error::Lost).
    /// - A delayed one waits no longer.
    /// - A dead letter starts again with no failures.
    /// - A ready or absent one gives false.
    pub fn requeue(&self, id: Id) -> Result<bool> {
        Ok(self
            .with_id(id, |arena, actor, slot| arena.management().requeue(actor, slot, |word| self.holds(word, None)))?
            == Some(true))
    }

    /// Does [`Queue::requeue`] to every message in `state`, and says how many moved. Delayed messages
    /// go in the order in which they were pushed, not by due time.
    pub fn requeue_all(&self, state: State) -> Result<usize> {
        let mut moved = 0;
        for slot in self.slots(state, DelayedOrder::Pushed)? {
            let done = self.with_slot(slot, Some(state), |arena, actor| {
                arena.management().requeue(actor, slot, |word| self.holds(word, Some(state)))
            })?;
            moved += usize::from(done == Some(true));
        }
        Ok(moved)
    }
}
