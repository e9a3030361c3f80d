//! Removing, promoting and requeueing messages that the caller does not hold.
//!
//! None of this needs a free slot, so all of it works on a full queue.

use super::browse::slot_passes;
use super::filter::Filter;
use super::id::Id;
use super::queue::Queue;
use super::stats::State;
use crate::engine::Arena;
use crate::engine::ops::census::DelayedOrder;
use crate::engine::ops::manage::Removals;
use crate::engine::parts::actor::Actor;
use crate::error::{Error, Result};
use crate::os::mapped::Mapped;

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
        let mut removals = Removals::default();
        let removed = self.with_id(id, |arena, actor, slot| {
            arena.management().remove_among(actor, slot, |word| self.holds(word, None), &mut removals)
        })?;
        self.complete(removals)?;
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
        let (state, mut removals) = (state.into(), Removals::default());
        let wanted = |word| self.holds(word, state);
        let slots = self.shared().arena()?.states().all().filter(|found| wanted(found.1)).map(|found| found.0);
        let removed = self.count_done(slots, state, |arena, actor, slot| {
            slot_passes(arena, filter, slot) && arena.management().remove_among(actor, slot, wanted, &mut removals)
        });
        self.complete(removals).and(removed)
    }

    /// Runs `work` under a pin of each of `slots` that is in `state`, and says how often it was done.
    /// A message that stays withheld is reported, but keeps none of the others from their turn.
    fn count_done(
        &self,
        slots: impl Iterator<Item = u32>,
        state: Option<State>,
        mut work: impl FnMut(&Arena<Mapped>, &mut Actor, u32) -> bool,
    ) -> Result<usize> {
        let mut count = Ok(0);
        for slot in slots {
            match self.with_slot(slot, state, |arena, actor| work(arena, actor, slot)) {
                Err(Error::TimedOut) => count = Err(Error::TimedOut),
                done => count = done.map(|done| count.map(|count| count + usize::from(done == Some(true))))?,
            }
        }
        count
    }

    fn complete(&self, mut removals: Removals) -> Result<()> {
        if removals.is_empty() {
            return Ok(());
        }
        let synced = self.store().peer().roving(|arena, actor| arena.management().complete(actor, &mut removals))?;
        synced.map_err(|fault| self.shared().error(fault, 0))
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
        self.count_done(self.slots(state, DelayedOrder::Pushed)?, Some(state), |arena, actor, slot| {
            arena.management().requeue(actor, slot, |word| self.holds(word, Some(state)))
        })
    }
}
