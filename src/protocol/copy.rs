//! Copying a message out. Nothing here writes to the store, so it also serves a reader that cannot pin.
//!
//! Without a pin, the message may end or be updated in mid-copy, and its room be used again. So the copy is checked
//! afterwards. Pushed content never changes while its message lasts and has no update; an attachment has a checksum.

use super::content::Purpose;
use super::core::Core;
use super::heap::owner;
use super::memory::{Barrier, Host, Memory};
use crate::format::record::{Head, IMPORTED, Identity, PLACE, Shape};
use crate::format::word::{ASIDE, Place, Reason, State, Verb};

/// A message as it was at one moment.
#[derive(Debug)]
pub struct Copied {
    /// See [`Core::outlook`].
    pub state: State,
    /// Its header.
    pub head: Head,
    /// Its body and extension, unless they are damaged.
    pub content: Option<(Shape, Vec<u8>)>,
    /// Its note.
    pub note: Option<Vec<u8>>,
}

impl<M: Memory + Host> Core<M> {
    /// Copies the message with this identity, if it has not ended. The caller says whether it has `pinned` it.
    pub fn copy_message(&self, identity: Identity, pinned: bool) -> Option<Copied> {
        let slot = identity.slot;
        loop {
            let (state, head) = self.standing(identity)?;
            let note = self.copy_attachment(slot, &head, head.counts().note, Purpose::Remark).map(|note| note.1);
            let is_own = |run| self.owns_blocks(run, owner(slot, identity.birth));
            let sound = !matches!(state, State::Dead { reason: Reason::Damaged, .. })
                && self.content_blocks(slot, &head).is_some_and(is_own);
            let content = sound.then(|| self.copy_content(slot, &head)).flatten();
            if !pinned {
                self.mem.barrier(Barrier::Update);
                let after = self.standing(identity)?.1;
                let whole = content.is_some() && (note.is_some() || head.counts().note == 0);
                let same_content = (after.block(), after.is_updated()) == (head.block(), head.is_updated());
                // What is not whole under a header that stood still is damaged, and would be so next time.
                if !(whole && same_content) && after != head {
                    continue;
                }
            }
            return Some(Copied { state, head, content, note });
        }
    }

    /// A state and a header that belong together, if the message has not ended. The header is as a move that
    /// is under way will leave its content and its place, since the state already says where that move ends.
    fn standing(&self, identity: Identity) -> Option<(State, Head)> {
        let slot = identity.slot;
        loop {
            let word = self.word(slot).unpinned();
            let (state, mut head) = (self.outlook(slot, word.state()), self.head(slot));
            self.mem.barrier(Barrier::Update);
            if self.word(slot).unpinned() != word {
                continue;
            }
            if let State::Moving(plan) | State::Committed(plan) = word.state() {
                if plan.attachment != 0 {
                    head.set_update(plan.attachment);
                }
                if plan.verb == Verb::Delay && plan.renew {
                    head.0[PLACE - 1] = Place { level: ASIDE, ..head.place() }.encode();
                }
            }
            return (state.queue().is_some() && head.identity(slot) == identity).then_some((state, head));
        }
    }

    /// The identity of the message that users know by `id`. Unlike [`Core::resolve`], it keeps no hint up to date.
    pub fn search(&self, id: Identity) -> Option<Identity> {
        if id.slot < self.geo.slot_count() && self.standing(id).is_some() {
            return Some(id);
        }
        let epoch = id.imported_epoch();
        let imports = self.census().map(|found| found.0).filter(|&slot| self.head(slot).has(IMPORTED));
        imports.map(|slot| self.identity(slot)).find(|found| found.epoch == epoch)
    }
}
