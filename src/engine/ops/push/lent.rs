//! A quick push in two halves, between which the user writes the body in place.

use super::{Draft, Lane, Link, Pushes, Room};
use crate::engine::Machine;
use crate::engine::parts::actor::Actor;
use crate::engine::parts::contents::Fit;
use crate::engine::parts::slots::Admission;
use crate::format::inside::{Slot, Stretch};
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

    /// Claims room for a body of any length with no extension, in memory, in a run or not, if the queue is wide open.
    /// The actor must then [publish](Self::publish_lent) it or [abort](Self::abort).
    #[inline(always)]
    pub fn try_lend(self, actor: &mut Actor, lane: &mut Lane, len: u32, admission: Admission) -> Option<Room> {
        let (arena, shape) = (self.arena, Shape { body: len, ..Shape::default() });
        let fit = Fit::of(&arena.geo, shape.total());
        if !(self.could_fit(fit, shape) && arena.gates().is_wide_open(lane.target().queue)) {
            return None;
        }
        self.renew(actor, lane, false);
        arena.rings().expect_link(&lane.tail);
        let slot = arena.geo.slot(arena.slots().claim(actor, lane.stretch(), admission)?);
        let (front, back) = (arena.states().front_of(slot), arena.headers().back(slot));
        if !(arena.gates().is_wide_open(lane.target().queue) && arena.rows().enter_first(actor, slot)) {
            self.unclaim(actor, slot.number());
            return None;
        }
        arena.solo().unmark(actor);
        self.prefetch_in_lane(lane, front, back, fit, shape);
        let room = self.furnish(actor, front, back, (fit, shape), Some(admission.sparse(lane.has_tails)));
        room.inspect_err(|_| arena.slots().depart_first(actor, slot)).ok()
    }

    /// Makes such a room a transient message.
    #[inline(always)]
    pub fn publish_lent(self, actor: &mut Actor, lane: &mut Lane, room: &Room, facts: &Facts) {
        let (arena, slot) = (self.arena, self.arena.geo.slot(room.identity.slot));
        let (front, back) = (arena.states().front_of(slot), arena.headers().back(slot));
        self.write_header(front, back, room, &Draft { facts: *facts, ..Draft::default() }, None);
        let is_in_run = lane.is_next_in_run(slot.number());
        let link = Link { is_in_run, flag: Word::FREE, announces: Some(&[]), has_pass: true };
        if is_in_run {
            lane.stretch = Stretch::default();
            self.link(actor, lane, (front, back), link);
        } else {
            self.link_in_ring(actor, lane, (front, back), link);
        }
        arena.slots().depart_first(actor, slot);
    }
}
