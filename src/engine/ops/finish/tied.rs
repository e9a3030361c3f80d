//! Finishing a transient message with a group or a de-duplication key.
//!
//! These are the [steps after an end](crate::engine::ops::endings), where none of them needs a sync or keeps an outcome.

use super::Finishes;
use crate::engine::Machine;
use crate::engine::machine::Barrier;
use crate::engine::ops::claim::Claim;
use crate::engine::parts::actor::Actor;
use crate::engine::parts::groups::Called;
use crate::engine::parts::totals::Total;
use crate::format::record::{PERSISTENT, TIED};

impl<M: Machine> Finishes<'_, M> {
    /// Finishes such a message, unless its queue has a listener or keeps results. If this returns false, nothing has changed.
    #[inline(never)]
    pub fn finish_tied(self, actor: &Actor, claim: Claim) -> bool {
        let (arena, queue, slot) = (self.arena, claim.queue(), claim.slot());
        let front = arena.states().front(slot);
        let (birth, flags) = arena.headers().back(front.slot).birth_and_flags();
        let is_quick = flags & TIED != 0
            && flags & PERSISTENT == 0
            && claim.is_only_use(actor)
            && !arena.directory().keeps_results(queue)
            && !arena.audience().hears(queue);
        let Some(retired) = is_quick.then(|| arena.states().retire(actor, queue, front, birth)).flatten() else {
            return false;
        };
        arena.totals().count(actor, queue, Total::Finished);
        arena.conditions().conclude_after_cas(slot);
        arena.mem.barrier_after_cas(Barrier::Turn);
        if let called @ Called(Some(_)) = arena.ties().release_finished(slot, flags) {
            arena.moves().call(actor, called);
        }
        arena.slots().free_retired(actor, front, retired);
        true
    }
}
