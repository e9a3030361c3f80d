//! A holder's progress text: an attachment that the word for a due time names while its message is in flight.
//!
//! A holder that has lost the message may still try to change that word. So every change is a CAS, and whoever makes one frees what it replaced.

use super::actor::Actor;
use super::attachments::Purpose;
use super::contents::Content;
use crate::engine::{Fault, Machine};
use crate::format::record::{Head, Remark};

view! {
    /// Progress texts.
    Progress, progress
}

impl<M: Machine> Progress<'_, M> {
    /// The attachment that `word` names, with its text, if that is the message's own.
    fn named(self, slot: u32, word: u64) -> Option<(u32, Vec<u8>)> {
        let Remark::Progress { attachment, .. } = Remark::decode(word)? else { return None };
        Some((attachment, self.arena.attachments().progress(slot, attachment)?))
    }

    /// That attachment, or zero.
    pub fn attachment(self, slot: u32, word: u64) -> u32 {
        self.named(slot, word).map_or(0, |named| named.0)
    }

    /// The text that the present holder of the message with this header has left.
    pub fn text(self, slot: u32, head: &Head) -> Option<Vec<u8>> {
        loop {
            let word = self.arena.headers().remark(slot);
            let Remark::Progress { deliveries, .. } = Remark::decode(word)? else { return None };
            let named = self.named(slot, word);
            if named.is_some() || self.arena.headers().remark(slot) == word {
                return named.filter(|_| deliveries == head.counts().deliveries).map(|named| named.1);
            }
        }
    }

    /// Replaces the text. An empty one is none. `holds` is asked once the old one has been read.
    pub fn set(self, actor: &mut Actor, slot: u32, text: &[u8], holds: impl Fn(&Actor) -> bool) -> Result<(), Fault> {
        let (headers, attachments) = (self.arena.headers(), self.arena.attachments());
        loop {
            let (word, deliveries) = (headers.remark(slot), headers.counts(slot).deliveries);
            let old = self.attachment(slot, word);
            if !holds(actor) {
                return Err(Fault::Lost);
            }
            let attachment = match text {
                [] => 0,
                text => attachments.attach(actor, slot, &Content::plain(text), Purpose::Progress)?,
            };
            let is_set = headers.replace_remark(slot, word, Remark::Progress { attachment, deliveries }.encode());
            attachments.detach(slot, if is_set { old } else { attachment });
            if is_set {
                return Ok(());
            }
        }
    }

    /// Frees the text of a message that is no longer in flight. The caller has the slot's bit.
    #[inline]
    pub fn clear(self, slot: u32) {
        let word = self.arena.headers().remark(slot);
        if let Some((attachment, _)) = self.named(slot, word)
            && self.arena.headers().replace_remark(slot, word, 0)
        {
            self.arena.attachments().detach(slot, attachment);
        }
    }
}
