//! What follows the end of a message: its key's window starts, its outcome is kept, and its group's turn goes on.
//!
//! Any message that needs one of these is pinned, so it ends as `Retired`. Whoever ended it has its bit until they are done,
//! and anyone may repeat them.

use crate::engine::machine::Barrier;
use crate::engine::parts::actor::Actor;
use crate::engine::rules::Rule;
use crate::engine::{Fault, Machine};
use crate::format::record::{DEDUPED, GROUPED, Head, IMPORTED, NOTE_IN_SLOT, PERSISTENT, Remark};
use crate::format::word::{Ending, State, Word};

view! {
    /// The steps after a message's end.
    Endings, endings
}

impl<M: Machine> Endings<'_, M> {
    /// Takes those steps, if the message in a slot whose bit the actor has has ended. `ending` says how, if that is known.
    /// A failed sync is reported, but stops none of them: the end stands.
    pub fn follow(self, actor: &Actor, slot: u32, ending: Option<Ending>) -> Result<(), Fault> {
        let (arena, ties) = (self.arena, self.arena.ties());
        arena.mem.barrier_after_cas(Barrier::Turn);
        let word = arena.states().word(slot);
        if !word.state().has_ended() {
            return Ok(());
        }
        let head = arena.headers().get(slot);
        if head.has(DEDUPED) {
            ties.release_key(slot, word);
        }
        let (queue, progress) = (head.place().queue, arena.headers().remark(slot));
        let is_wanted = match ending {
            // That was for its room.
            _ if matches!(word.state(), State::Retired { ending: Ending::Dropped, .. }) => false,
            // A recoverer may have come upon one whose stay is over.
            None if self.has_had_its_stay(slot, &head) => false,
            _ => arena.directory().numbers().contains(&queue) && arena.directory().keeps_results(queue),
        };
        let has_kept = is_wanted && self.keep(slot, word, queue);
        let mut synced = Ok(());
        if head.has(PERSISTENT) {
            let first = || arena.groups().member(slot).filter(|&record| arena.groups().has_turn(record));
            // A remover syncs afterwards, once for many.
            let must_last = match ending {
                // A rebuild takes one that lacks its blocks or its group's record for a torn push, and forgets its key.
                Some(Ending::Removed) if head.has(DEDUPED) && (has_kept || head.has(GROUPED)) => true,
                Some(Ending::Removed) => first().is_some_and(|record| arena.groups().is_followed(record)),
                _ => is_wanted || head.has(DEDUPED) || first().is_some(),
            };
            synced = arena.disk().sync_if(must_last, actor.number(), Rule::SyncEnding);
        }
        if has_kept {
            // Until the sync, a power cut could have brought the message back.
            self.shed(actor, slot, progress);
        }
        if head.has(GROUPED) {
            arena.moves().call(actor, ties.release_group(slot, word));
        }
        synced
    }

    fn has_had_its_stay(self, slot: u32, head: &Head) -> bool {
        let (arena, queue) = (self.arena, head.place().queue);
        let stay = || if arena.directory().has(queue) { arena.directory().keep_results(queue) } else { 0 };
        let ended = arena.headers().ended(slot).filter(|&ended| ended > head.queued() + M::COARSE_LAG);
        ended.is_some_and(|ended| ended + stay() < arena.mem.wall())
    }

    /// Keeps the outcome in a `Retired` word, if it is complete. Says whether this call did so.
    fn keep(self, slot: u32, word: Word, queue: u16) -> bool {
        let (arena, state) = (self.arena, word.state());
        if !matches!(state, State::Retired { .. }) || state.result_owed_by().is_some() {
            return false;
        }
        while let old = arena.headers().remark(slot)
            && arena.states().word(slot) == word
            && !arena.headers().replace_remark(slot, old, Remark::Ended(arena.mem.wall()).encode())
        {}
        let is_kept = arena.states().keep(slot, word, queue);
        if is_kept {
            arena.mem.barrier_after_cas(Barrier::Gate);
            arena.timers().arm_for(slot, arena.states().get(slot));
        }
        is_kept
    }

    /// Frees all of a kept message's blocks but its result's. An import needs its content, which has its id.
    fn shed(self, actor: &Actor, slot: u32, progress: u64) {
        let (arena, attachments, head) = (self.arena, self.arena.attachments(), self.arena.headers().get(slot));
        arena.mem.barrier(Barrier::Update);
        let (State::Kept { result, .. }, true) = (arena.states().get(slot), arena.rows().is_only_reader(actor, slot))
        else {
            return;
        };
        let content = attachments.content_blocks(slot, &head).filter(|_| !head.has(IMPORTED)).unwrap_or_default();
        let note = Some(head.counts().note).filter(|&note| note != NOTE_IN_SLOT).unwrap_or(0);
        let remarks = [note, arena.progress().attachment(slot, progress)].map(|remark| attachments.blocks(remark));
        // The result may lie where any of them did.
        let needed = attachments.blocks(result);
        for mut run in content.into_iter().chain(remarks.into_iter().flatten()) {
            for kept in &needed {
                let before = run.start..kept.start.min(run.end);
                if !before.is_empty() {
                    arena.heap().release(before, head.identity(slot));
                }
                run.start = run.start.max(kept.end);
            }
            if !run.is_empty() {
                arena.heap().release(run, head.identity(slot));
            }
        }
    }

    /// Lets go of a kept outcome, if the slot's word is still `word`.
    pub fn forget(self, actor: &Actor, slot: u32, word: Word) {
        self.arena.slots().visit(actor, slot, || {
            if self.arena.states().forget(slot, word) {
                self.arena.slots().vacated(slot);
            }
        });
    }

    /// Frees a slot of the actor's that never held an accepted message, and its records.
    pub fn discard(self, actor: &Actor, slot: u32) {
        let arena = self.arena;
        // Without its records, a recoverer would take a staged duplicate for a message that has none.
        if let State::Staged(_) = arena.states().get(slot)
            && arena.obeys(Rule::UnstageFirst)
        {
            arena.states().unstage(actor, slot, arena.headers().get(slot).place().queue);
        }
        arena.moves().call(actor, arena.ties().release(slot, arena.states().word(slot)));
        arena.slots().discard(slot);
    }
}
