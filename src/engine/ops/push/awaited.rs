//! A push in one go, of a short message that has a ticket from the start.

use super::{Draft, Lane, Pushes};
use crate::engine::Machine;
use crate::engine::machine::Words;
use crate::engine::parts::actor::Actor;
use crate::engine::parts::contents::Fit;
use crate::format::record::{FRONT_WORDS, Facts, Identity, Shape};
use crate::format::sizes::FRONT_BYTES;

impl<M: Machine> Pushes<'_, M> {
    /// Pushes and announces a transient message with a [short](super::Usual::Short) body. `hold` must give its slot
    /// [a ticket's pin](Self::hold_ticket), or say that it cannot. If this is not quickly done, nothing changes.
    #[inline(always)]
    pub fn try_awaited(
        self,
        actor: &mut Actor,
        lane: &mut Lane,
        (facts, body): (&Facts, &[u8]),
        hold: impl FnOnce(u32) -> bool,
    ) -> Option<Identity> {
        let (arena, slot) = (self.arena, lane.stretch().first().filter(|_| body.len() <= FRONT_BYTES)?);
        // The look that counts follows the claim. This one spares a queue with a limit that claim.
        let is_open = || arena.gates().is_wide_open(lane.target().queue);
        if !is_open() {
            return None;
        }
        let (front, back) = (arena.slots().try_claim(actor, slot)?, arena.headers().back(slot));
        if !(is_open() && hold(slot.number())) {
            self.unclaim(actor, slot.number());
            return None;
        }
        let shape = Shape { body: body.len() as u32, ..Shape::default() };
        self.prefetch_ahead(front, back, Fit::Front, shape);
        let room = self.furnish(actor, front, back, (Fit::Front, shape), None).expect("it needs no blocks");
        front.words.write_short(FRONT_WORDS, body);
        self.write_header(front, back, &room, &Draft { facts: *facts, ..Draft::default() }, None);
        lane.stretch.pass(slot);
        self.link_pinned(actor, lane, (front, back), &[]);
        arena.slots().end_claim(actor, slot.number());
        Some(room.identity)
    }
}
