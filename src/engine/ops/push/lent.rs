//! A quick push in two halves, between which the user writes a short body in place.

use super::{Draft, Lane, Link, Pushes};
use crate::engine::Machine;
use crate::engine::parts::actor::Actor;
use crate::engine::parts::contents::Fit;
use crate::format::inside::Slot;
use crate::format::record::{Facts, Identity, Shape};
use crate::format::word::Word;

impl<M: Machine> Pushes<'_, M> {
    /// Claims the next slot of the lane's run, in memory, if that is quickly done. The actor must then
    /// [publish](Self::publish_short) it or [give it up](Self::abort_short), before it uses the lane again.
    #[inline(always)]
    pub fn try_reserve_short(self, actor: &mut Actor, lane: &Lane) -> Option<Slot> {
        let (arena, slot) = (self.arena, self.arena.geo.early_slot(lane.tail.run.slots().first()?.number())?);
        let front = arena.slots().try_claim(actor, slot)?;
        if !(arena.gates().is_wide_open(lane.target().queue) && arena.rows().enter_first(actor, slot)) {
            self.unclaim(actor, slot.number());
            return None;
        }
        arena.solo().unmark(actor);
        self.prefetch_ahead(front, arena.headers().back(slot), Fit::Front, Shape::default());
        Some(slot)
    }

    /// Makes the first `len` bytes of that slot's front a transient message.
    #[inline(always)]
    pub fn publish_short(self, actor: &mut Actor, lane: &mut Lane, slot: Slot, facts: &Facts, len: u32) -> Identity {
        let (arena, shape) = (self.arena, Shape { body: len, ..Shape::default() });
        let (front, back) = (arena.states().front_of(slot), arena.headers().back(slot));
        let room = self.furnish(actor, front, back, (Fit::Front, shape), None).expect("it needs no blocks");
        self.write_header(front, back, &room, &Draft { facts: *facts, ..Draft::default() }, None);
        self.link(
            actor,
            lane,
            (front, back),
            Link { is_in_run: true, flag: Word::FREE, announces: Some(&[]), has_pass: true },
        );
        arena.slots().depart_first(actor, slot);
        room.identity
    }

    /// Gives that slot up.
    pub fn abort_short(self, actor: &mut Actor, slot: Slot) {
        self.arena.slots().discard(slot.number());
        self.arena.slots().depart_first(actor, slot);
    }
}
