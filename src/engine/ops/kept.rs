//! Asking by id what has become of a message, and importing the answer. Asking writes nothing.

use super::pin::Conclusion;
use super::push::Room;
use crate::engine::machine::Barrier;
use crate::engine::parts::actor::Actor;
use crate::engine::parts::attachments::Purpose;
use crate::engine::parts::contents::Content;
use crate::engine::parts::flags::Flag;
use crate::engine::{Fault, Machine};
use crate::format::record::{Head, IMPORTED, Identity, Remark};
use crate::format::word::{ASIDE, Count, Ending, State, Word};

/// Where a message is in its life.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Report {
    /// It is ready or delayed.
    Waiting,
    /// It is in flight, with this progress text.
    Running(Option<Vec<u8>>),
    /// It is a dead letter, or has ended and its outcome is kept.
    Concluded(Conclusion),
}

view! {
    /// Kept outcomes.
    Kept, kept
}

impl<M: Machine> Kept<'_, M> {
    /// What has become of the message that users know by `id`, if that is known.
    pub fn report(self, id: Identity) -> Option<Report> {
        let (arena, headers) = (self.arena, self.arena.headers());
        if arena.has_slot(id.slot) && headers.identity(id.slot) == id {
            return self.report_on(id);
        }
        // An import is in the slot that its id names, or soon after.
        let epoch = id.imported_epoch();
        let is_import = |&slot: &u32| headers.identity(slot).epoch == epoch && headers.get(slot).has(IMPORTED);
        let (start, end) = (arena.slots().stretch_at(id.slot).numbers().start, arena.reach().end());
        let near = (start..end).chain(0..start).chain(arena.now().capacity()..arena.now().slot_count());
        let imports = near.take_while(|_| arena.flags().is_raised(Flag::Imports) || arena.mem.is_read_only());
        let imports = imports.filter(|&slot| arena.states().word(slot) != Word::FREE).filter(is_import);
        imports.map(|slot| Identity { epoch, ..headers.identity(slot) }).find_map(|identity| self.report_on(identity))
    }

    /// The same for the message with this identity.
    pub fn report_on(self, identity: Identity) -> Option<Report> {
        let (arena, slot) = (self.arena, identity.slot);
        loop {
            let (word, head) = (arena.states().word(slot).unpinned(), arena.headers().get(slot));
            let report = self.read(slot, word.state(), &head);
            arena.mem.barrier(Barrier::Update);
            if head.identity(slot) != identity {
                return None;
            } else if arena.states().word(slot).unpinned() == word && arena.headers().get(slot) == head {
                return report;
            }
        }
    }

    fn read(self, slot: u32, state: State, head: &Head) -> Option<Report> {
        let (arena, directory) = (self.arena, self.arena.directory());
        let concluded = || Some(arena.pins().conclusion(slot).map_or(Report::Running(None), Report::Concluded));
        match state {
            State::Kept { .. } => self.until(slot, state).and_then(|_| concluded()),
            State::Retired { ending: Ending::Dropped, .. } => None,
            // It is about to be kept.
            State::Retired { .. }
                if directory.has(head.place().queue) && directory.keeps_results(head.place().queue) =>
            {
                let stay = directory.keep_results(head.place().queue);
                let is_over = arena.headers().ended(slot).is_some_and(|ended| arena.mem.wall() > ended + stay);
                if is_over && arena.rows().users(slot).all(|user| arena.rows().holds_tickets(user)) {
                    None
                } else {
                    concluded()
                }
            }
            State::Dead { .. } => concluded(),
            State::Held { .. } => Some(Report::Running(arena.progress().text(slot, head))),
            State::Committed(_) => Some(Report::Running(None)),
            State::Moving(plan) if plan.count == Count::Owed => Some(Report::Running(None)),
            state => arena.census().outlook(slot, state).queue().map(|_| Report::Waiting),
        }
    }

    /// The Unix millisecond at which an outcome that is kept will be forgotten, unless that has come.
    pub fn until(self, slot: u32, state: State) -> Option<u64> {
        self.arena.timers().of(slot, state).filter(|&end| self.arena.mem.wall() < end)
    }

    /// Makes a sealed room the outcome of a message of `queue` that ended elsewhere, at the Unix millisecond `ended`.
    pub fn import(
        self,
        actor: &mut Actor,
        queue: u16,
        room: &Room,
        (ending, result): (Ending, &[u8]),
        ended: u64,
    ) -> Result<(), Fault> {
        let (arena, slot, pushes) = (self.arena, room.identity.slot, self.arena.pushes());
        arena.states().own_blocks(actor, arena.states().front(slot));
        let attach =
            |actor: &mut Actor| arena.attachments().attach(actor, slot, &Content::plain(result), Purpose::Remark);
        let result = if result.is_empty() { 0 } else { attach(actor).inspect_err(|_| pushes.abort(actor, room))? };
        let kept = State::Kept { queue, ending, result, birth: room.identity.birth };
        arena.headers().stamp_place(slot, queue, ASIDE);
        arena.headers().replace_remark(slot, arena.headers().remark(slot), Remark::Ended(ended).encode());
        arena.states().publish_aside(slot, kept.word());
        arena.timers().arm_for(slot, kept);
        arena.gates().withdraw(room.pass);
        arena.slots().depart(actor, slot);
        Ok(())
    }
}
