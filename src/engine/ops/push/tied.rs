//! A push in one go, of a message with a group or a de-duplication key.
//!
//! It takes the steps of a push that [reserves](Pushes::reserve_for) its room, with the actor's mark in place of a bit. So it
//! leaves the actor's row alone, which whoever ends the message must read.

use super::{Draft, Lane, Pushes, Room};
use crate::engine::Machine;
use crate::engine::machine::Words;
use crate::engine::ops::ties::{Duplicate, Tying};
use crate::engine::parts::actor::Actor;
use crate::engine::parts::contents::{Content, Fit, Spot};
use crate::engine::parts::gates::Pass;
use crate::engine::parts::headers::Back;
use crate::engine::parts::slots::Admission;
use crate::engine::parts::states::Front;
use crate::format::gate::QueueId;
use crate::format::key::Key;
use crate::format::record::{Facts, Identity};
use crate::format::word::Word;

/// The longest body or extension that has code of its own.
const LONGEST_USUAL: usize = 128;

/// What such a push came to. With `None`, it was not quickly done, and has added nothing.
pub type Tied = Option<Result<Identity, Duplicate>>;

impl<M: Machine> Pushes<'_, M> {
    /// Pushes and announces a transient message with the digest of a `group`, of a `key` or of both, and with no other flags and no delay, into
    /// the next slot of the lane. A message with one of them that fits a front or a tail in memory gets code of its own.
    #[inline(always)]
    pub fn try_tied(
        self,
        actor: &mut Actor,
        lane: &mut Lane,
        (priority, [group, key]): (u8, [Option<u128>; 2]),
        content: &Content<'_>,
    ) -> Tied {
        let fit = Fit::of(&self.arena.geo, content.body.len() + content.extension.len());
        let is_usual = !self.arena.on_disk && matches!(fit, Fit::Front | Fit::Tail) && is_short(content);
        match (group, key) {
            (Some(group), None) if is_usual => self.try_grouped(actor, lane, content, priority, group),
            (None, Some(key)) if is_usual => self.try_keyed(actor, lane, content, priority, key),
            _ => self.try_any_tied(actor, lane, content, priority, [group, key]),
        }
    }

    #[inline(never)]
    fn try_grouped(self, actor: &mut Actor, lane: &mut Lane, content: &Content<'_>, priority: u8, group: u128) -> Tied {
        self.push_tied(actor, lane, content, (priority, [Some(group), None]), true)
    }

    #[inline(never)]
    fn try_keyed(self, actor: &mut Actor, lane: &mut Lane, content: &Content<'_>, priority: u8, key: u128) -> Tied {
        self.push_tied(actor, lane, content, (priority, [None, Some(key)]), true)
    }

    #[inline(never)]
    fn try_any_tied(
        self,
        actor: &mut Actor,
        lane: &mut Lane,
        content: &Content<'_>,
        priority: u8,
        ties: [Option<u128>; 2],
    ) -> Tied {
        self.push_tied(actor, lane, content, (priority, ties), false)
    }

    #[inline(always)]
    fn push_tied(
        self,
        actor: &mut Actor,
        lane: &mut Lane,
        content: &Content<'_>,
        (priority, [group, dedup]): (u8, [Option<u128>; 2]),
        is_usual: bool,
    ) -> Tied {
        let (arena, queue, tying) = (self.arena, lane.target().queue, Tying { group, dedup, ..Tying::default() });
        arena.ties().prefetch(actor, queue, &tying);
        let facts = Facts { flags: tying.flags(), priority, born: arena.mem.wall_coarse(), ..Facts::default() };
        // What is usual is known already, but not to the compiler.
        let (Ok(shape), true) = (content.shape(), !is_usual || is_short(content)) else { return None };
        let (fit, on_disk) = match is_usual {
            true => (if shape.total() <= arena.geo.front_bytes() { Fit::Front } else { Fit::Tail }, false),
            false => (Fit::of(&arena.geo, shape.total()), arena.on_disk),
        };
        let slot = lane.stretch().first()?;
        if !arena.gates().is_wide_open(queue)
            || (on_disk && arena.disk().healthy().is_err())
            || !self.could_fit(fit, shape)
        {
            return None;
        }
        let (front, back) = (arena.slots().try_claim(actor, slot)?, arena.headers().back(slot));
        // Others rely on its keys before it is linked, so this look at the gate is the last.
        if !arena.gates().is_wide_open(queue) {
            self.unclaim(actor, slot.number());
            return None;
        }
        self.prefetch_ahead(front, back, fit, shape);
        let Ok(room) = self.furnish(actor, front, back, (fit, shape), Some(Admission::push(priority))) else {
            arena.solo().unmark(actor);
            return None;
        };
        match room.extent.spot {
            Spot::Whole(at) if is_usual => arena.mem.write_in_memory(at, [content.body, content.extension]),
            _ => arena.contents().write(room.extent, content),
        }
        let (draft, identity) = (Draft { facts, ..Draft::default() }, room.identity);
        let digest = if on_disk { Some(arena.contents().digest_own(room.extent)) } else { None };
        self.write_header(front, back, &room, &draft, digest);
        let mut is_bound = false;
        let has_entered = match (group, dedup) {
            (Some(group), None) => arena.groups().join_anew(
                actor.number(),
                (identity.slot, identity.birth),
                Key::group(group, queue.number),
            ),
            (None, Some(key)) => {
                let key = Key::dedup(key, queue);
                let Ok(record) = arena.ties().offer(actor, identity, key, identity.encode()) else {
                    self.abort_marked(actor, identity);
                    return None;
                };
                is_bound = true;
                self.stage_alone(actor, queue.number, (identity.slot, &draft), None);
                arena.dedup().try_decide(record, key)
            }
            _ => false,
        };
        if !has_entered && let Err(first) = self.enter_further(actor, (identity, queue), [group, dedup], is_bound)? {
            return Some(Err(first));
        }
        lane.stretch.pass(slot);
        self.link_pinned(actor, lane, (front, back), content.extension);
        arena.slots().end_claim(actor, slot.number());
        Some(Ok(identity))
    }

    /// Takes the general steps for the keys of a sealed slot, which may be bound and staged already. Unless they succeed, it is given up.
    #[inline(never)]
    fn enter_further(
        self,
        actor: &mut Actor,
        (identity, queue): (Identity, QueueId),
        [group, dedup]: [Option<u128>; 2],
        is_bound: bool,
    ) -> Option<Result<(), Duplicate>> {
        let (ties, tying) = (self.arena.ties(), Tying { group, dedup, ..Tying::default() });
        let draft = Draft { facts: Facts { flags: tying.flags(), ..Facts::default() }, ..Draft::default() };
        let entered = (is_bound || ties.bind(actor, identity, queue, &tying).is_ok()).then(|| {
            if !is_bound {
                self.stage_alone(actor, queue.number, (identity.slot, &draft), None);
            }
            ties.enter(actor, identity.slot, Some(queue.number), tying.flags())
        });
        if entered != Some(Ok(())) {
            self.abort_marked(actor, identity);
        }
        entered
    }

    /// Gives up a slot for which the actor has only its mark.
    #[cold]
    #[inline(never)]
    fn abort_marked(self, actor: &mut Actor, identity: Identity) {
        self.arena.rows().enter(actor, identity.slot);
        self.arena.solo().unmark(actor);
        self.abort(
            actor,
            &Room { identity, extent: Default::default(), blocks: Default::default(), pass: Pass::default() },
        );
    }

    /// Links and announces a pinned message that has been let in. It opens no run, which it could not add to.
    #[inline(always)]
    pub(super) fn link_pinned(
        self,
        actor: &Actor,
        lane: &mut Lane,
        (front, back): (Front<impl Words>, Back<impl Words>),
        extension: &[u8],
    ) {
        let (arena, queue) = (self.arena, lane.queue());
        if lane.tail.run.is_begun() || !lane.has_counter || arena.audience().hears(queue) {
            self.link_with_cell(actor, lane, front.number(), (Word::FREE.pinned(), true), Some(extension));
            return;
        }
        let publish = |ready: Word| {
            arena.states().publish(front, ready.pinned());
            true
        };
        arena.rings().link(actor, &mut lane.tail, (front.number(), back), false, publish);
        arena.conditions().announce_with(queue, extension);
        arena.totals().tick(lane.counter);
    }
}

#[inline(always)]
const fn is_short(content: &Content<'_>) -> bool {
    content.body.len() <= LONGEST_USUAL && content.extension.len() <= LONGEST_USUAL && !content.compressed
}
