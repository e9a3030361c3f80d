//! A push in one go.

use std::ops::Range;

use super::{Draft, Lane, Link, Pushes};
use crate::engine::Machine;
use crate::engine::machine::Words;
use crate::engine::parts::actor::Actor;
use crate::engine::parts::contents::{Content, Fit, Spot};
use crate::engine::parts::slots::Admission;
use crate::format::checksum::digest;
use crate::format::inside::Slot;
use crate::format::record::{FRONT_WORDS, Facts, Identity};
use crate::format::sizes::FRONT_BYTES;
use crate::format::word::Word;

/// A kind of body that is common enough for [`Pushes::try_append`] to have code of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usual {
    /// It has up to [`FRONT_BYTES`] and fits a front, in memory.
    Short,
    /// The same on a disk, where it gets a checksum.
    Summed,
    /// It fits a block and no slot, in memory.
    Block,
    /// It may have an extension, and both fit a front or a tail, in memory.
    InSlot,
}

/// The longest body that is [usual](Usual::Block).
const LONGEST_USUAL: usize = 1024;
/// The same for a body that is [in a slot](Usual::InSlot), and for its extension.
const LONGEST_IN_SLOT: usize = 128;

/// How a push goes that is done at once. Where these are constants, it pays only for what they need.
#[derive(Clone, Copy)]
struct Way {
    slot: Slot,
    /// Whether that is the next of the lane's run.
    is_in_run: bool,
    fit: Fit,
    /// Its kind, if it is known to be usual. A block is then the slot's home, or none.
    usual: Option<Usual>,
    on_disk: bool,
    batched: bool,
}

impl<M: Machine> Pushes<'_, M> {
    /// The lengths of the bodies of a kind, in this store.
    pub fn lengths(self, usual: Usual) -> Range<usize> {
        let geo = &self.arena.geo;
        match (usual, self.arena.on_disk) {
            // No store of a short copy may lie across two pages of a disk.
            (Usual::Summed, _) if !geo.sizes().packed || !geo.sizes().slot_size.is_power_of_two() => 0..0,
            (Usual::Short, false) | (Usual::Summed, true) => 0..geo.front_bytes().min(FRONT_BYTES) + 1,
            (Usual::Block, false) => {
                geo.inline_bytes() + 1
                    ..LONGEST_USUAL.min(geo.sizes().block_size as usize).min(geo.known().heap_bytes()) + 1
            }
            (Usual::InSlot, false) => 0..geo.tail_bytes().max(geo.front_bytes()).min(LONGEST_IN_SLOT) + 1,
            _ => 0..0,
        }
    }

    /// Asks for the front that is next in the lane's run. A taker that waits has its lines, and unless they are asked for well
    /// before the claim reads them, they come twice: to be read, and to be written.
    #[inline(always)]
    pub fn expect(self, lane: &Lane) {
        self.arena.mem.expect(self.arena.geo.near_front(&lane.tail.run.slots()));
    }

    /// Pushes a transient message with no flags into the next slot of the lane. If that is not quickly
    /// done, nothing changes. If it is `batched`, the caller announces it. Each fit gets code of its own.
    #[inline(always)]
    pub fn try_push(
        self,
        actor: &mut Actor,
        lane: &mut Lane,
        facts: &Facts,
        content: &Content<'_>,
        batched: bool,
    ) -> Option<Identity> {
        let on_disk = self.arena.on_disk;
        match Fit::of(&self.arena.geo, content.body.len() + content.extension.len()) {
            Fit::Front => self.try_push_as(actor, lane, facts, content, (Fit::Front, on_disk, batched)),
            Fit::Tail => self.try_push_as(actor, lane, facts, content, (Fit::Tail, on_disk, batched)),
            Fit::Split => self.try_push_as(actor, lane, facts, content, (Fit::Split, on_disk, batched)),
            Fit::Heap => self.try_push_as(actor, lane, facts, content, (Fit::Heap, on_disk, batched)),
        }
    }

    #[inline(always)]
    fn try_push_as(
        self,
        actor: &mut Actor,
        lane: &mut Lane,
        facts: &Facts,
        content: &Content<'_>,
        (fit, on_disk, batched): (Fit, bool, bool),
    ) -> Option<Identity> {
        let (arena, in_run) = (self.arena, lane.tail.run.slots().first());
        let slot = in_run.or(lane.stretch.first())?;
        let is_guarded = in_run.is_none() && !arena.gates().is_wide_open(lane.target().queue);
        if is_guarded || (on_disk && arena.disk().healthy().is_err()) {
            return None;
        }
        self.push_at_once(
            actor,
            lane,
            facts,
            content,
            Way { slot, is_in_run: in_run.is_some(), fit, usual: None, on_disk, batched },
        )
    }

    /// The same for a `body` that has one of the [lengths](Self::lengths) of its kind, if the lane's run has room.
    #[inline(always)]
    pub fn try_append(
        self,
        actor: &mut Actor,
        lane: &mut Lane,
        facts: &Facts,
        (usual, body): (Usual, &[u8]),
        batched: bool,
    ) -> Option<Identity> {
        let (slot, on_disk, at_home) = (lane.tail.run.slots().first()?, usual == Usual::Summed, usual == Usual::Block);
        // The lengths are known already, but not to the compiler.
        let (fit, longest) = if at_home { (Fit::Heap, LONGEST_USUAL) } else { (Fit::Front, FRONT_BYTES) };
        if body.len() > longest || (on_disk && self.arena.disk().healthy().is_err()) {
            return None;
        }
        let way = Way { slot, is_in_run: true, fit, usual: Some(usual), on_disk, batched };
        self.push_at_once(actor, lane, facts, &Content::plain(body), way)
    }

    /// The same for a [short](Usual::Short) body, if the lane has no run. That is every push where producers share a ring.
    #[inline(always)]
    pub fn try_link(
        self,
        actor: &mut Actor,
        lane: &mut Lane,
        facts: &Facts,
        body: &[u8],
        batched: bool,
    ) -> Option<Identity> {
        let slot = lane.stretch.first()?;
        if lane.has_run() || body.len() > FRONT_BYTES || !self.arena.gates().is_wide_open(lane.target().queue) {
            return None;
        }
        let way = Way { slot, is_in_run: false, fit: Fit::Front, usual: Some(Usual::Short), on_disk: false, batched };
        self.push_at_once(actor, lane, facts, &Content::plain(body), way)
    }

    /// The same for any content, if it is [in a slot](Usual::InSlot).
    #[inline(always)]
    pub fn try_append_in_slot(
        self,
        actor: &mut Actor,
        lane: &mut Lane,
        facts: &Facts,
        content: &Content<'_>,
    ) -> Option<Identity> {
        let (slot, Content { body, extension, compressed }) = (lane.tail.run.slots().first()?, *content);
        if self.arena.on_disk || compressed || body.len() > LONGEST_IN_SLOT || extension.len() > LONGEST_IN_SLOT {
            return None;
        }
        let way = |fit| Way { slot, is_in_run: true, fit, usual: Some(Usual::InSlot), on_disk: false, batched: false };
        match Fit::of(&self.arena.geo, body.len() + extension.len()) {
            Fit::Front => self.push_at_once(actor, lane, facts, content, way(Fit::Front)),
            Fit::Tail => self.push_at_once(actor, lane, facts, content, way(Fit::Tail)),
            Fit::Split | Fit::Heap => None,
        }
    }

    #[inline(always)]
    fn push_at_once(
        self,
        actor: &mut Actor,
        lane: &mut Lane,
        facts: &Facts,
        content: &Content<'_>,
        Way { slot, is_in_run, fit, usual, on_disk, batched }: Way,
    ) -> Option<Identity> {
        let (arena, Ok(shape)) = (self.arena, content.shape()) else { return None };
        if usual.is_none() && !self.could_fit(fit, shape) {
            return None;
        }
        let may_be_mixed = !is_in_run && usual.is_none();
        if may_be_mixed {
            arena.rings().expect_link(&lane.tail);
        }
        let (front, back) = (arena.slots().try_claim(actor, slot)?, arena.headers().back(slot));
        match may_be_mixed {
            true => self.prefetch_in_lane(lane, front, back, fit, shape),
            false => self.prefetch_ahead(front, back, fit, shape),
        }
        let admission = usual.is_none().then_some(Admission::push(facts.priority).sparse(lane.has_tails));
        let Ok(room) = self.furnish(actor, front, back, (fit, shape), admission) else {
            arena.solo().unmark(actor);
            return None;
        };
        if !is_in_run {
            lane.stretch.pass(slot);
        }
        let is_short = fit == Fit::Front && content.extension.is_empty() && content.body.len() <= FRONT_BYTES;
        match room.extent.spot {
            Spot::Whole(at) if matches!(usual, Some(Usual::InSlot)) => {
                arena.mem.write_in_memory(at, [content.body, content.extension]);
            }
            _ if is_short && (usual.is_some() || !on_disk) => front.words.write_short(FRONT_WORDS, content.body),
            _ => arena.contents().write(room.extent, content),
        }
        let digest = match content.extension {
            _ if !on_disk => None,
            [] => Some(digest(content.body)),
            _ => Some(arena.contents().digest_own(room.extent)),
        };
        self.write_header(front, back, &room, &Draft { facts: *facts, ..Draft::default() }, digest);
        let link =
            Link { is_in_run, flag: Word::FREE, announces: (!batched).then_some(content.extension), has_pass: false };
        let is_linked = if usual.is_some() && !is_in_run {
            self.link_in_ring(actor, lane, (front, back), link)
        } else {
            self.link(actor, lane, (front, back), link)
        };
        if !is_linked {
            return None;
        }
        arena.slots().end_claim(actor, slot.number());
        Some(room.identity)
    }
}
