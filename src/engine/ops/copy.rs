//! Copying a message out. Nothing here writes to the store, so it also serves a reader that cannot pin.
//!
//! Without a pin, the message may end or be updated in mid-copy, and its room be used again. So the copy is checked
//! afterwards. Pushed content never changes while its message lasts and has no update; an attachment has a checksum.

use crate::engine::Machine;
use crate::engine::machine::Barrier;
use crate::format::gate::QueueId;
use crate::format::record::{DEDUPED, GROUPED, Head, IMPORTED, Identity, Shape};
use crate::format::word::{Reason, State};

/// A message as it was at one moment.
#[derive(Debug)]
pub struct Copied {
    /// See [`Census::outlook`](super::census::Census::outlook).
    pub state: State,
    /// Its header.
    pub head: Head,
    /// Its body and extension, unless they are damaged.
    pub content: Option<(Shape, Vec<u8>)>,
    /// Its note.
    pub note: Option<Vec<u8>>,
    /// Its holder's progress text.
    pub progress: Option<Vec<u8>>,
    /// The queue that knows its de-duplication key.
    pub known_in: Option<QueueId>,
    /// Whether it waits for its group's turn.
    pub must_wait: bool,
}

view! {
    /// Copying messages.
    Copies, copies
}

impl<M: Machine> Copies<'_, M> {
    /// Copies the message with this identity, if it has not ended. The caller says whether it has `pinned` it.
    pub fn copy(self, identity: Identity, pinned: bool) -> Option<Copied> {
        let (arena, slot, attachments) = (self.arena, identity.slot, self.arena.attachments());
        loop {
            let (state, head) = self.standing(identity)?;
            let note = attachments.note(slot, &head);
            let progress = matches!(state, State::Held { .. }).then(|| arena.progress().text(slot, &head)).flatten();
            let known_in = head.has(DEDUPED).then(|| arena.ties().known_in(slot)).flatten();
            let must_wait = head.has(GROUPED) && arena.groups().must_wait(slot);
            let is_sound = !matches!(state, State::Dead { reason: Reason::Damaged, .. })
                && attachments.content_blocks(slot, &head).is_some_and(|runs| arena.heap().are_owned(&runs, identity));
            let content = is_sound.then(|| attachments.copy_content(slot, &head)).flatten();
            let is_whole = content.is_some() && (note.is_some() || head.counts().note == 0);
            if !(pinned && is_whole) {
                arena.mem.barrier(Barrier::Update);
                let after = self.standing(identity)?.1;
                let is_same_content = (after.block(), after.is_updated()) == (head.block(), head.is_updated());
                // What is not whole under a header that stood still is damaged, and would be so next time.
                if !(is_whole && is_same_content) && after != head {
                    continue;
                }
            }
            return Some(Copied { state, head, content, note, progress, known_in, must_wait });
        }
    }

    /// A state and a header that belong together, if the message has not ended. The header is as a move that
    /// is under way will leave its content, since the state already says where that move ends.
    fn standing(self, identity: Identity) -> Option<(State, Head)> {
        let (arena, slot) = (self.arena, identity.slot);
        loop {
            let word = arena.states().word(slot).unpinned();
            let (state, mut head) = (arena.census().outlook(slot, word.state()), arena.headers().get(slot));
            arena.mem.barrier(Barrier::Update);
            if arena.states().word(slot).unpinned() != word {
                continue;
            }
            if let State::Moving(plan) | State::Committed(plan) = word.state()
                && plan.attachment != 0
            {
                head.set_update(plan.attachment);
            }
            return (state.queue().is_some() && head.identity(slot) == identity).then_some((state, head));
        }
    }

    /// The identity of the message that users know by `id`. Unlike [resolving](super::pin::Pins::resolve), it keeps no
    /// hint up to date.
    pub fn search(self, id: Identity) -> Option<Identity> {
        if self.arena.has_slot(id.slot) && self.standing(id).is_some() {
            return Some(id);
        }
        let (headers, epoch) = (self.arena.headers(), id.imported_epoch());
        let imports =
            self.arena.census().messages().map(|found| found.0).filter(|&slot| headers.get(slot).has(IMPORTED));
        imports.map(|slot| headers.identity(slot)).find(|found| found.epoch == epoch)
    }
}
