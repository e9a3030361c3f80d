//! A push that reserves its room first.

use super::{Batch, Draft, Lane, Link, Pushes, Room, Target};
use crate::engine::ops::ties::Duplicate;
use crate::engine::parts::actor::Actor;
use crate::engine::parts::contents::{Extent, Fit};
use crate::engine::parts::events::Kind;
use crate::engine::parts::flags::Flag;
use crate::engine::parts::gates::Pass;
use crate::engine::parts::slots::Admission;
use crate::engine::parts::solo::Domain;
use crate::engine::rules::Rule;
use crate::engine::{Fault, Machine};
use crate::format::inside::Stretch;
use crate::format::record::{Blocks, Counts, DEDUPED, IMPORTED, Shape, TIED};
use crate::format::word::{Reason, State, TIME, Transaction, Word};

impl<M: Machine> Pushes<'_, M> {
    /// Claims room for content of `shape`, for any actor. It must [publish](Self::publish) it, or [abort](Self::abort).
    #[inline]
    pub fn reserve(
        self,
        actor: &mut Actor,
        target: Target,
        stretch: &mut Stretch,
        shape: Shape,
        admission: Admission,
    ) -> Result<Room, Fault> {
        let (arena, fit) = (self.arena, Fit::of(&self.arena.geo, shape.total()));
        arena.disk().healthy()?;
        if !self.could_fit(fit, shape) {
            return Err(Fault::TooLarge);
        }
        if !target.replaces && !arena.gates().is_wide_open(target.queue) {
            arena.gates().peek(target.queue)?;
        }
        actor.write_for(target.queue.number);
        let slot = match arena.solo().has_joined(actor, Domain::CLAIMS) {
            true => arena.slots().claim(actor, stretch, admission),
            false => arena.slots().claim_as_visitor(actor, stretch, admission),
        };
        let slot = slot.ok_or(Fault::Full)?;
        arena.rows().enter(actor, slot);
        arena.solo().unmark(actor);
        let front = arena.states().front(slot);
        let back = arena.headers().back(front.slot);
        self.prefetch_ahead(front, back, fit, shape);
        let pass =
            arena.gates().enter(target.queue, target.replaces).inspect_err(|_| arena.slots().discard_quietly(slot));
        let furnish = |pass: Pass| {
            let drops_oldest = fit == Fit::Heap && arena.gates().get(target.queue.number).intake.drops_oldest;
            let admission = admission.overtaking(drops_oldest);
            let room = self.furnish(actor, front, back, (fit, shape), Some(admission));
            room.map(|room| Room { pass, ..room }).inspect_err(|_| arena.gates().withdraw(pass))
        };
        pass.and_then(furnish).inspect_err(|_| arena.slots().depart(actor, slot))
    }

    /// The same for a message like `draft`, which also gets the records that it needs.
    #[inline]
    pub fn reserve_for(
        self,
        actor: &mut Actor,
        (target, stretch): (Target, &mut Stretch),
        (shape, draft): (Shape, &Draft),
        admission: Admission,
    ) -> Result<Room, Fault> {
        let room = self.reserve(actor, target, stretch, shape, admission)?;
        if draft.is_tied() {
            let bound = self.arena.ties().bind(actor, room.identity, target.queue, &draft.tying);
            bound.inspect_err(|_| self.abort(actor, &room))?;
        }
        Ok(room)
    }

    /// Whether a push would give [`Fault::Full`]. Unlike a failed claim, this dirties no page.
    #[cfg(feature = "internals")]
    pub fn is_full_for(self, shape: Shape, admission: Admission) -> bool {
        let arena = self.arena;
        let has_blocks =
            || shape.total() <= arena.geo.inline_bytes() || arena.heap().has_room_for(shape.total(), admission);
        arena.disk().healthy().is_ok() && !(arena.slots().has_one_for(admission) && has_blocks())
    }

    /// Gives up a room that was not published.
    pub fn abort(self, actor: &mut Actor, room: &Room) {
        self.arena.gates().withdraw(room.pass);
        self.arena.endings().discard(actor, room.identity.slot);
        self.arena.slots().depart(actor, room.identity.slot);
    }

    /// Cuts the body in a room that has been filled to `len` bytes. Its extension follows, and both may move, since the length
    /// says where content lies. Blocks that it no longer needs are freed.
    pub fn shorten(self, room: Room, len: u32) -> Room {
        let (arena, contents, slot) = (self.arena, self.arena.contents(), room.identity.slot);
        let (old, shape) = (room.extent, Shape { body: len, ..room.extent.shape });
        let fit = Fit::of(&arena.geo, shape.total());
        let blocks = if fit == Fit::Heap { room.blocks } else { Blocks::default() };
        let extent = Extent { spot: contents.spot(slot, arena.geo.front(slot), fit, blocks), shape };
        // A body that stays where it is need not be read.
        let kept = if extent.spot == old.spot { len as usize } else { 0 };
        let moved =
            contents.read(old, |bytes| [&bytes[kept..len as usize], &bytes[old.shape.body as usize..]].concat());
        if let Some((_, runs)) = contents.in_heap(room.blocks.first, 0, old.shape, room.blocks.in_pieces) {
            let needed = if fit == Fit::Heap { shape.total() } else { 0 };
            arena.heap().shrink(&runs, room.blocks.in_pieces, needed, room.identity);
        }
        contents.write_at(extent, kept, &moved);
        Room { extent, blocks, ..room }
    }

    /// Writes the header of a room that has been filled.
    #[inline]
    pub fn seal(self, room: &Room, draft: &Draft) {
        let slot = room.identity.slot;
        let front = self.arena.states().front(slot);
        let digest = self.arena.on_disk.then(|| self.arena.contents().digest_own(room.extent));
        self.write_header(front, self.arena.headers().back(front.slot), room, draft, digest);
        if draft.facts.flags & IMPORTED != 0 {
            self.arena.flags().raise(Flag::Imports);
        }
    }

    /// Gives a sealed room a note, if there is room for it. This is how one is imported.
    pub fn annotate(self, actor: &mut Actor, room: &Room, note: &[u8], batch: &mut Batch) {
        let (arena, slot) = (self.arena, room.identity.slot);
        arena.states().own_blocks(actor, arena.states().front(slot));
        let (note, mut head) = (arena.attachments().prepare_note(actor, slot, note), arena.headers().get(slot));
        head.counts = Counts { note: arena.attachments().store_note(slot, &head, note), ..head.counts() }.encode();
        arena.headers().rewrite(slot, &head);
        batch.scattered = true;
    }

    /// Decides the key of a sealed room that is [tied](Draft::is_tied), and puts it in its group unless it is to be a `dead`
    /// letter. It must then be published. A duplicate is given up instead.
    ///
    /// Others rely on a key once it is decided, so the message is staged first, and a recoverer goes on from there.
    pub fn admit(
        self,
        actor: &mut Actor,
        queue: u16,
        (room, draft): (&Room, &Draft),
        dead: Option<Reason>,
    ) -> Result<(), Duplicate> {
        let (arena, slot) = (self.arena, room.identity.slot);
        self.stage_alone(actor, queue, (slot, draft), dead);
        let group_in = Some(queue).filter(|_| dead.is_none());
        arena.ties().enter(actor, slot, group_in, draft.facts.flags).inspect_err(|_| self.abort(actor, room))
    }

    /// Makes a sealed slot its own input, if it has a de-duplication key.
    #[inline(always)]
    pub(super) fn stage_alone(self, actor: &Actor, queue: u16, (slot, draft): (u32, &Draft), dead: Option<Reason>) {
        if draft.facts.flags & DEDUPED != 0 && self.arena.obeys(Rule::StageBeforeKey) {
            let staged = State::Staged(Transaction::alone(actor.number(), slot, dead));
            self.set_aside(slot, queue, draft.due, staged, Word::FREE.pinned());
        }
    }

    /// Makes a sealed room a message. `pinned` is for a [ticket](Self::hold_ticket).
    #[inline]
    pub fn publish(self, actor: &mut Actor, lane: &mut Lane, room: &Room, draft: &Draft, pinned: bool) {
        let (arena, slot, pinned) = (self.arena, room.identity.slot, pinned || draft.is_tied());
        let flag = if pinned { Word::FREE.pinned() } else { Word::FREE };
        if draft.due == 0 {
            let front = arena.states().front(slot);
            // A taker that watches a run looks only for a word that is not pinned.
            let may_append = !pinned || !arena.obeys(Rule::NoPinnedAppend);
            let is_in_run = may_append && lane.is_next_in_run(slot);
            let link = Link { is_in_run, flag, announces: None, has_pass: true };
            if link.is_in_run {
                lane.stretch = Stretch::default();
            }
            self.link(actor, lane, (front, arena.headers().back(front.slot)), link);
        } else {
            let (queue, event) = (lane.queue(), arena.events().begin(Kind::Push, lane.queue(), slot, 0));
            self.set_aside(
                slot,
                queue,
                draft.due,
                State::Delayed { queue, due: draft.due.min(TIME.max()), in_place: false },
                flag,
            );
            arena.timers().arm(slot, draft.due);
            arena.events().end(event, true);
        }
        if let Some(expiry) = draft.expiry() {
            arena.timers().arm(slot, expiry);
        }
        arena.slots().depart(actor, slot);
    }

    /// Makes a sealed room a dead letter of `queue`. This is how one is imported.
    pub fn publish_dead(self, actor: &mut Actor, queue: u16, room: &Room, reason: Reason) {
        let dead = State::Dead { queue, reason, since: self.arena.mem.wall() };
        let flag =
            if self.arena.headers().get(room.identity.slot).has(TIED) { Word::FREE.pinned() } else { Word::FREE };
        self.set_aside(room.identity.slot, queue, 0, dead, flag);
        self.arena.timers().arm_for(room.identity.slot, dead);
        self.arena.slots().depart(actor, room.identity.slot);
    }

    /// Gives `keeper` a pin of its own on a slot that is about to be published pinned.
    pub fn hold_ticket(self, keeper: &mut Actor, slot: u32) {
        self.arena.rows().enter(keeper, slot);
    }
}
