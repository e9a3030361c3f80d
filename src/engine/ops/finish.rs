//! Finishing a message, and leaving a result for its tickets.
//!
//! Work that is done is never repeated for lack of room. If the result does not fit, the message ends anyway, and its
//! finisher *owes* the result. Nobody can pin an ended message, so its body soon has no reader, and gives up its room.

mod tied;

use super::claim::Claim;
use crate::engine::parts::actor::Actor;
use crate::engine::parts::attachments::Purpose;
use crate::engine::parts::contents::Content;
use crate::engine::parts::events::Kind;
use crate::engine::parts::solo::Domain;
use crate::engine::rules::Rule;
use crate::engine::{Fault, Machine};
use crate::format::record::{Blocks, IMPORTED, PERSISTENT};
use crate::format::word::{Ending, Word};

/// A finished message whose result is yet to be stored. The actor keeps the slot's bit until [`Finishes::leave_result`] is done.
#[derive(Debug)]
#[must_use]
pub struct Owed {
    slot: u32,
    /// What came of syncing its end.
    synced: Result<(), Fault>,
}

view! {
    /// Finishing messages.
    Finishes, finishes
}

impl<M: Machine> Finishes<'_, M> {
    /// Finishes the message that `actor` holds in `slot`, if it is noted as solo there, so that nobody listens, and the
    /// store was made with that slot. If this returns false, nothing has changed.
    #[inline(always)]
    pub fn finish_solo(self, actor: &Actor, slot: u32) -> bool {
        self.arena.geo.early_slot(slot).is_some_and(|slot| self.arena.slots().free_solo(actor, slot))
    }

    /// Finishes a message that nobody else has shown an interest in, for the actor that took it. If this returns false,
    /// nothing has changed.
    #[inline(always)]
    pub fn finish_unwatched(self, actor: &Actor, claim: Claim) -> bool {
        let (arena, queue, slot) = (self.arena, claim.queue(), claim.slot());
        if arena.directory().keeps_results(queue) {
            return false;
        }
        if arena.audience().hears(queue) {
            self.finish_heard(actor, queue, slot)
        } else {
            arena.slots().free_held(actor, queue, slot)
        }
    }

    #[inline(never)]
    fn finish_heard(self, actor: &Actor, queue: u16, slot: u32) -> bool {
        let arena = self.arena;
        if arena.states().word(slot).is_pinned() {
            return false;
        }
        let event = arena.events().begin(Kind::Finish, queue, slot, 0);
        let is_finished = arena.slots().free_held(actor, queue, slot);
        arena.events().end(event, is_finished);
        is_finished
    }

    /// The same, for an actor that has been handed the message.
    #[inline(always)]
    pub fn finish_handed(self, actor: &Actor, claim: Claim) -> bool {
        let (arena, queue) = (self.arena, claim.queue());
        !arena.audience().hears(queue)
            && !arena.directory().keeps_results(queue)
            && arena.slots().free_handed(actor, queue, claim.slot())
    }

    /// Finishes a message.
    pub fn finish(self, actor: &mut Actor, claim: Claim) -> Result<(), Fault> {
        let took_it = self.arena.solo().has_joined(actor, Domain::takes(claim.queue()));
        let is_finished = match took_it {
            true => self.finish_solo(actor, claim.slot()) || self.finish_unwatched(actor, claim),
            false => self.finish_handed(actor, claim),
        };
        if is_finished || self.finish_tied(actor, claim) { Ok(()) } else { self.finish_with(actor, claim, None) }
    }

    /// Finishes a message, and leaves `result` for its tickets if there is room now.
    pub fn finish_with(self, actor: &mut Actor, claim: Claim, result: Option<&[u8]>) -> Result<(), Fault> {
        let owed = self.finish_owing(actor, claim, result)?;
        owed.map_or(Ok(()), |owed| self.leave_result(actor, &owed, result.unwrap_or_default(), false))
    }

    /// Finishes a message, and either leaves `result` for its tickets or owes it.
    #[inline(never)]
    pub fn finish_owing(self, actor: &mut Actor, claim: Claim, result: Option<&[u8]>) -> Result<Option<Owed>, Fault> {
        let (arena, slot) = (self.arena, claim.slot());
        // One event serves every try, since listeners count each one that they miss.
        let mut event = None;
        let finished = loop {
            let Ok(word) = arena.claims().holding_to_end(actor, &claim) else { break Err(Fault::Lost) };
            let stored = self.attach_result(actor, slot, word, result);
            let (ending, detail) =
                stored.map_or((Ending::Unstored, u32::from(actor.number()) + 1), |at| (Ending::Finished, at));
            if stored.is_ok_and(|at| at != 0) && arena.directory().keeps_results(claim.queue()) {
                // Otherwise the disk could get the end without the result. A failure is recorded in the store.
                _ = arena.disk().sync_if(arena.headers().get(slot).has(PERSISTENT), actor.number(), Rule::SyncResult);
            }
            event = event.or_else(|| arena.events().begin(Kind::Finish, claim.queue(), slot, 0));
            if arena.slots().end_exactly(slot, word, ending, detail).is_ok() {
                let synced = if word.is_pinned() { arena.endings().follow(actor, slot, Some(ending)) } else { Ok(()) };
                break if stored.is_ok() { synced.map(|()| None) } else { Ok(Some(Owed { slot, synced })) };
            }
            arena.attachments().detach(slot, stored.unwrap_or(0));
        };
        arena.events().end(event, !matches!(finished, Err(Fault::Lost)));
        if !matches!(finished, Ok(Some(_))) {
            arena.slots().unpin(actor, slot);
        }
        finished
    }

    /// Stores a result, unless `word` is not pinned: then no ticket exists. So the CAS that follows must
    /// replace exactly that word, or a ticket that is made meanwhile would get no result.
    pub(super) fn attach_result(
        self,
        actor: &mut Actor,
        slot: u32,
        word: Word,
        result: Option<&[u8]>,
    ) -> Result<u32, Fault> {
        match result {
            Some(result) if word.is_pinned() && !result.is_empty() => {
                self.arena.attachments().attach(actor, slot, &Content::plain(result), Purpose::Remark)
            }
            _ => Ok(0),
        }
    }

    /// Tries to store a result that is owed. If that gives `Full` to a `patient` caller, it is still owed. Otherwise it is
    /// stored, unwanted or lost.
    pub fn leave_result(
        self,
        actor: &mut Actor,
        &Owed { slot, synced }: &Owed,
        result: &[u8],
        patient: bool,
    ) -> Result<(), Fault> {
        let (arena, queue) = (self.arena, self.arena.headers().get(slot).place().queue);
        let is_kept = arena.directory().has(queue) && arena.directory().keeps_results(queue);
        let is_wanted = is_kept || !arena.rows().is_alone(actor, slot);
        let stored = if is_wanted { self.store_over_body(actor, slot, result, is_kept) } else { Ok(0) };
        if patient && stored == Err(Fault::Full) {
            return Err(Fault::Full);
        }
        self.stop_owing(slot, stored.ok());
        let followed = arena.endings().follow(actor, slot, Some(Ending::Finished));
        arena.slots().unpin(actor, slot);
        synced.and(followed).and(stored.map(drop))
    }

    /// Stores a result in the blocks of the ended message's body, or else frees those and looks for others.
    fn store_over_body(self, actor: &mut Actor, slot: u32, result: &[u8], is_kept: bool) -> Result<u32, Fault> {
        let (arena, content) = (self.arena, Content::plain(result));
        let (attachments, head) = (arena.attachments(), arena.headers().get(slot));
        let (identity, count) = (head.identity(slot), attachments.size(&content)?);
        let is_unread = arena.rows().is_only_reader(actor, slot) || !arena.obeys(Rule::ResultChecksReaders);
        let body =
            attachments.content_blocks(slot, &head).filter(|runs| is_unread && arena.heap().are_owned(runs, identity));
        // An outcome that is kept needs the id, which an import has in its content.
        let may_lose_content = || !(is_kept && head.has(IMPORTED)) || attachments.save_id(slot, &head);
        let mut runs = body.filter(|runs| !runs.is_empty() && may_lose_content()).unwrap_or_default();
        let kept = runs.first_mut().filter(|run| run.len() >= count as usize).map(|run| {
            run.start += count;
            Blocks { first: run.start - count + 1, ..Blocks::default() }
        });
        runs.into_iter().for_each(|run| arena.heap().release(run, identity));
        match kept {
            Some(blocks) => attachments.write(slot, blocks, &content, Purpose::Remark),
            None => attachments.attach(actor, slot, &content, Purpose::Remark),
        }
    }

    /// Tells tickets where the result that was owed is, or that it is lost.
    pub fn stop_owing(self, slot: u32, result: Option<u32>) {
        self.arena.states().stop_owing(slot, result);
        self.arena.conditions().conclude(slot);
    }
}
