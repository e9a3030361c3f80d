//! Pins, which keep a message readable for someone who does not hold it.

use crate::engine::Machine;
use crate::engine::parts::actor::Actor;
use crate::engine::parts::cursors::{Candidate, Cursor};
use crate::engine::parts::flags::Flag;
use crate::engine::parts::states::Refusal;
use crate::engine::rules::Rule;
use crate::format::record::{IMPORTED, Identity};
use crate::format::word::{Ending, Reason, State, Verb, Word};

/// A solo consumer is in the middle of taking or finishing the message. That lasts a few instructions, unless it is paused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Withheld;

/// What became of a pinned message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Conclusion {
    /// It ended so, with this result.
    Ended(Ending, Vec<u8>),
    /// It is a dead letter, with this note.
    Dead(Reason, Option<Vec<u8>>),
}

view! {
    /// Pinning messages. [`Slots::unpin`](crate::engine::parts::slots::Slots::unpin) ends a pin.
    Pins, pins
}

impl<M: Machine> Pins<'_, M> {
    /// Pins a slot if it holds a message and `wanted` likes its state.
    pub fn pin(self, actor: &mut Actor, slot: u32, wanted: impl Fn(State) -> bool) -> Result<Option<Word>, Withheld> {
        let arena = self.arena;
        let is_pinnable = |word: Word| match word.state() {
            // It was finished with no ticket, so its result was not kept.
            State::Committed(plan) if plan.verb == Verb::Finish && !word.is_pinned() => false,
            state if !arena.obeys(Rule::PinOnlyMessages) => wanted(state),
            state => state.queue().is_some_and(|queue| arena.directory().has(queue)) && wanted(state),
        };
        let mut word = arena.states().word(slot);
        if !is_pinnable(word) {
            return Ok(None);
        }
        arena.rows().enter(actor, slot);
        let unpinned = loop {
            match arena.states().pin(actor, slot, word) {
                Ok(()) => return Ok(Some(word.pinned())),
                Err(Refusal::Found(found)) if is_pinnable(found) => word = found,
                Err(Refusal::Found(_)) => break Ok(None),
                Err(Refusal::Withheld) => break Err(Withheld),
            }
        };
        arena.slots().unpin(actor, slot);
        unpinned
    }

    /// What to pin for the id that users know a message by. That is the id itself, unless the message was imported.
    ///
    /// An import goes into the slot that its id names, or one soon after, so only a search that fails is long.
    pub fn resolve(self, actor: &Actor, id: Identity) -> Identity {
        let (arena, headers, states) = (self.arena, self.arena.headers(), self.arena.states());
        if !arena.flags().is_raised(Flag::Imports) || (arena.has_slot(id.slot) && headers.identity(id.slot) == id) {
            return id;
        }
        let (start, epoch) = (arena.slots().stretch_at(id.slot).numbers().start, id.imported_epoch());
        let imports = || {
            let slots =
                (start..arena.reach().end()).chain(0..start).chain(arena.now().capacity()..arena.now().slot_count());
            slots.filter(|&slot| states.word(slot) != Word::FREE && headers.get(slot).has(IMPORTED))
        };
        let is_it = |&slot: &u32| headers.identity(slot).epoch == epoch && states.get(slot).queue().is_some();
        let found = imports().find(is_it).map(|slot| Identity { epoch, ..headers.identity(slot) });
        if found.is_none() {
            arena.flags().try_lower(Flag::Imports, actor.number(), || imports().next().is_none());
        }
        found.unwrap_or(id)
    }

    /// Pins the message with this id, if it has not ended.
    pub fn pin_id(self, actor: &mut Actor, id: Identity) -> Result<Option<Word>, Withheld> {
        let is_it = || self.arena.headers().identity(id.slot) == id;
        if !self.arena.has_slot(id.slot) || !is_it() {
            return Ok(None);
        }
        let word = self.pin(actor, id.slot, |_| true)?;
        if word.is_some() && self.arena.obeys(Rule::CheckIdAfterPin) && !is_it() {
            self.arena.slots().unpin(actor, id.slot);
            return Ok(None);
        }
        Ok(word)
    }

    /// Pins the next message that is still there, without passing it. One that is withheld is being taken.
    pub(super) fn pin_next(self, actor: &mut Actor, cursor: &mut Cursor) -> Option<Candidate> {
        loop {
            let candidate = self.arena.cursors().next(cursor)?;
            if let Ok(Some(_)) = self.pin(actor, candidate.slot, |state| state.word() == candidate.word) {
                return Some(candidate);
            }
            self.arena.cursors().pass(cursor, candidate);
        }
    }

    /// Pins the next message that could be taken and passes it, and returns its slot. This cursor will not meet it again unless it moves.
    pub fn browse(self, actor: &mut Actor, cursor: &mut Cursor) -> Option<u32> {
        loop {
            let candidate = self.pin_next(actor, cursor)?;
            self.arena.cursors().skip(cursor, candidate);
            if !self.arena.groups().must_wait(candidate.slot) {
                return Some(candidate.slot);
            }
            self.arena.slots().unpin(actor, candidate.slot);
        }
    }

    /// Whether a pinned message has a [conclusion](Self::conclusion).
    pub fn is_concluded(self, slot: u32) -> bool {
        is_final(self.arena.states().get(slot))
    }

    /// What became of a pinned message, if anything has.
    pub fn conclusion(self, slot: u32) -> Option<Conclusion> {
        let attachments = self.arena.attachments();
        Some(match Some(self.arena.states().get(slot)).filter(|&state| is_final(state))? {
            State::Retired { ending: Ending::Dropped, .. } => Conclusion::Ended(Ending::Removed, Vec::new()),
            State::Retired { ending, result, .. } | State::Kept { ending, result, .. } => {
                match attachments.result(slot, result) {
                    None if result != 0 => Conclusion::Ended(Ending::Unstored, Vec::new()),
                    stored => Conclusion::Ended(ending, stored.unwrap_or_default()),
                }
            }
            State::Dead { reason, .. } => {
                let head = self.arena.headers().get(slot);
                let note = attachments.note(slot, &head);
                // It has been requeued meanwhile, and the note replaced.
                if note.is_none() && self.arena.headers().get(slot).counts != head.counts {
                    return None;
                }
                Conclusion::Dead(reason, note)
            }
            _ => Conclusion::Ended(Ending::Removed, Vec::new()),
        })
    }
}

const fn is_final(state: State) -> bool {
    matches!(state, State::Dead { .. }) || (state.queue().is_none() && state.result_owed_by().is_none())
}
