//! Finishing a message, and leaving a result for its tickets.
//!
//! Work that is done is never repeated for lack of room. If the result does not fit, the message ends anyway, and its
//! finisher *owes* the result. Nobody can pin an ended message, so its body soon has no reader, and gives up its room.

use super::content::{Content, Purpose};
use super::core::{Core, Fault};
use super::events::Kind;
use super::heap::owner;
use super::inflight::Actor;
use super::memory::{Host, Memory, Rule};
use super::settle::Claim;
use crate::format::word::{Ending, State, Word};

/// A finished message whose result is yet to be stored. The actor keeps the slot's bit until [`Core::leave_result`] is done.
#[derive(Debug)]
#[must_use]
pub struct Owed(u32);

impl<M: Memory + Host> Core<M> {
    /// Finishes a message.
    pub fn finish(&self, actor: &mut Actor, claim: Claim) -> Result<(), Fault> {
        if self.finish_unpinned(actor, claim) { Ok(()) } else { self.finish_with(actor, claim, None) }
    }

    /// Finishes a message, and leaves `result` for its tickets if there is room now.
    pub fn finish_with(&self, actor: &mut Actor, claim: Claim, result: Option<&[u8]>) -> Result<(), Fault> {
        let owed = self.finish_owing(actor, claim, result)?;
        owed.map_or(Ok(()), |owed| self.leave_result(actor, &owed, result.unwrap_or_default(), false))
    }

    /// Finishes a message, and either leaves `result` for its tickets or owes it.
    #[inline(never)]
    pub fn finish_owing(&self, actor: &mut Actor, claim: Claim, result: Option<&[u8]>) -> Result<Option<Owed>, Fault> {
        let slot = claim.slot();
        let finished = loop {
            let Ok(word) = self.holding(actor, &claim) else { break Err(Fault::Lost) };
            let stored = self.attach_result(actor, slot, word, result);
            let (ending, detail) =
                stored.map_or((Ending::Unstored, u32::from(actor.number()) + 1), |at| (Ending::Finished, at));
            let event = self.begin_event(Kind::Finish, claim.queue(), slot, 0);
            let ended = self.end_exactly(slot, word, ending, detail).is_ok();
            self.end_event(event, ended);
            match (ended, stored) {
                (true, Ok(_)) => break Ok(None),
                (true, Err(_)) => return Ok(Some(Owed(slot))),
                (false, stored) => self.detach_if(true, slot, stored.unwrap_or(0)),
            }
        };
        self.unpin(actor, slot);
        finished
    }

    /// Stores a result, unless `word` is not pinned: then no ticket exists. So the CAS that follows must
    /// replace exactly that word, or a ticket that is made meanwhile would get no result.
    pub(super) fn attach_result(
        &self,
        actor: &mut Actor,
        slot: u32,
        word: Word,
        result: Option<&[u8]>,
    ) -> Result<u32, Fault> {
        match result {
            Some(result) if word.is_pinned() && !result.is_empty() => self.attach_remark(actor, slot, result),
            _ => Ok(0),
        }
    }

    /// Tries to store a result that is owed. If that gives `Full` to a `patient` caller, it is still owed. Otherwise it is
    /// stored, unwanted or lost.
    pub fn leave_result(
        &self,
        actor: &mut Actor,
        &Owed(slot): &Owed,
        result: &[u8],
        patient: bool,
    ) -> Result<(), Fault> {
        let wanted = !actor.uses_once(slot) || self.users(slot).any(|user| user != actor.number());
        let stored = if wanted { self.store_over_body(actor, slot, result) } else { Ok(0) };
        if !(patient && stored == Err(Fault::Full)) {
            self.stop_owing(slot, stored.ok());
            self.unpin(actor, slot);
        }
        stored.map(drop)
    }

    /// Stores a result in the blocks of the ended message's body, or else frees those and looks for others.
    fn store_over_body(&self, actor: &mut Actor, slot: u32, result: &[u8]) -> Result<u32, Fault> {
        let (head, content) = (self.head(slot), Content::plain(result));
        let (owner, count) = (owner(slot, head.identity(slot).birth), self.attachment_size(&content)?);
        let unread = self.is_body_unread(actor, slot) || !self.mem.obeys(Rule::ResultChecksReaders);
        let body = self
            .content_blocks(slot, &head)
            .filter(|run| unread && !run.is_empty() && self.owns_blocks(run.clone(), owner));
        if let Some(run) = body {
            let fits = run.len() >= count as usize;
            self.release_blocks(run.start + if fits { count } else { 0 }..run.end, owner);
            if fits {
                return self.write_attachment(slot, run.start, &content, Purpose::Remark);
            }
        }
        self.attach_remark(actor, slot, result)
    }

    /// Tells tickets where the result that was owed is, or that it is lost. Only whoever owes it changes the word.
    pub(super) fn stop_owing(&self, slot: u32, result: Option<u32>) {
        let ending = if result.is_some() { Ending::Finished } else { Ending::Unstored };
        let over = State::Retired { ending, result: result.unwrap_or(0), birth: self.identity(slot).birth };
        _ = self.swap_word(slot, self.word(slot), over.word());
        self.announce_outcome();
    }
}
