//! Pushing: claim room, fill it, seal the header, publish.
//!
//! [`Pushes::try_push`] takes those steps in one go when nothing is in the way, with the actor's mark to tell a recoverer
//! of the slot. Any other push [reserves](Pushes::reserve) its room, and has the slot's bit instead.

use std::ops::Range;

use super::ties::{Duplicate, Tying};
use crate::engine::machine::Words;
use crate::engine::parts::actor::Actor;
use crate::engine::parts::contents::{Content, Extent, Fit, Spot};
use crate::engine::parts::events::Kind;
use crate::engine::parts::flags::Flag;
use crate::engine::parts::gates::Pass;
use crate::engine::parts::headers::Back;
use crate::engine::parts::rings::Tail;
use crate::engine::parts::slots::Admission;
use crate::engine::parts::solo::Domain;
use crate::engine::parts::states::Front;
use crate::engine::parts::totals::{Counter, Total};
use crate::engine::rules::Rule;
use crate::engine::{Fault, Machine};
use crate::format::checksum::digest;
use crate::format::concern::Classes;
use crate::format::gate::QueueId;
use crate::format::inside::{Slot, Stretch};
use crate::format::record::{
    Blocks, Counts, DEDUPED, EXPIRES, FRONT_WORDS, Facts, Head, IMPORTED, Identity, PERSISTENT, Shape, TIED, back,
};
use crate::format::sizes::FRONT_BYTES;
use crate::format::stage::Stage;
use crate::format::word::{ASIDE, Place, Reason, State, TIME, Transaction, Word};

/// A producer's private cursors for one level of one queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lane {
    tail: Tail,
    /// The slots that it tries next, unless its run has some left.
    stretch: Stretch,
    /// That of its queue.
    generation: u64,
    /// Its actor's count of pushes, while it has a run.
    counter: Counter,
}

impl Lane {
    /// Where its pushes go.
    #[inline(always)]
    pub const fn target(&self) -> Target {
        Target { queue: QueueId { number: self.queue(), generation: self.generation }, replaces: false }
    }

    /// The queue that it pushes to.
    #[inline(always)]
    pub const fn queue(&self) -> u16 {
        self.tail.queue()
    }

    /// Whether it has a run with room left.
    #[inline(always)]
    pub const fn has_run(&self) -> bool {
        self.tail.run.slots().first().is_some()
    }

    /// The slots that it tries next.
    #[inline(always)]
    pub fn stretch(&mut self) -> &mut Stretch {
        if self.has_run() {
            self.stretch = self.tail.run.slots();
        }
        &mut self.stretch
    }
}

/// The queue that a new message is for.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// Which.
    pub queue: QueueId,
    /// Whether another message leaves it in the same step.
    pub replaces: bool,
}

/// A slot that is being written, and the place for its content.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// The id that the message will have.
    pub identity: Identity,
    /// Where its content goes.
    pub extent: Extent,
    blocks: Blocks,
    pub(super) pass: Pass,
}

/// Everything about a new message but its content.
#[derive(Clone, Copy, Debug, Default)]
pub struct Draft {
    /// What goes in the header. The `EXPIRES` flag says whether `expiry` counts.
    pub facts: Facts,
    /// Unix milliseconds before which it must not be delivered, or zero.
    pub due: u64,
    /// Unix milliseconds from which it must not be delivered.
    pub expiry: u64,
    /// Its group and its de-duplication key, if its flags say that it has either.
    pub tying: Tying,
}

impl Draft {
    /// Whether it must reach the disk.
    #[inline(always)]
    pub const fn is_persistent(&self) -> bool {
        self.facts.flags & PERSISTENT != 0
    }

    /// Whether it has a group or a de-duplication key.
    #[inline(always)]
    pub const fn is_tied(&self) -> bool {
        self.facts.flags & TIED != 0
    }

    /// The end of its time to live, if it has one.
    #[inline(always)]
    pub const fn expiry(&self) -> Option<u64> {
        if self.facts.flags & EXPIRES != 0 { Some(self.expiry) } else { None }
    }
}

/// Pushes that have been published, but not yet announced or synced.
#[derive(Debug, Default)]
#[must_use]
pub struct Batch {
    count: u32,
    /// The filtered takers that they may concern.
    classes: Classes,
    /// Words that cover the slots which must reach the disk.
    dirty: Option<Range<usize>>,
    /// Whether anything outside the slots must, too.
    scattered: bool,
}

impl Batch {
    /// Whether it has a persistent message.
    #[inline(always)]
    pub const fn needs_sync(&self) -> bool {
        self.dirty.is_some()
    }

    /// Notes the classes of a message that is about to be published.
    #[inline(always)]
    pub fn concern(&mut self, classes: Classes) {
        self.classes = self.classes.with(classes);
    }

    /// Adds a push that has found its key known. The first message may not be on the disk yet.
    pub fn add_duplicate(&mut self, draft: &Draft) {
        if draft.is_persistent() {
            (self.dirty, self.scattered) = (Some(0..0), true);
        }
    }

    /// Adds a published message that needs no sync.
    #[inline(always)]
    pub fn add_transient(&mut self) {
        self.count = self.count.saturating_add(1);
    }
}

/// A kind of body that is common enough for [`Pushes::try_append`] to have code of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usual {
    /// It has up to [`FRONT_BYTES`] and fits a front, in memory.
    Short,
    /// The same on a disk, where it gets a checksum.
    Summed,
    /// It fits a block and no slot, in memory.
    Block,
}

/// The longest body that is [usual](Usual::Block).
const LONGEST_USUAL: usize = 1024;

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

/// How a sealed slot becomes `Ready`.
#[derive(Clone, Copy)]
struct Link {
    /// Whether it is the next of the lane's run.
    is_in_run: bool,
    /// The pinned flag, or none.
    flag: Word,
    announces: bool,
    /// Whether the queue has let it in. If not, it must be wide open.
    has_pass: bool,
}

view! {
    /// Pushing messages.
    Pushes, pushes
}

impl<M: Machine> Pushes<'_, M> {
    /// Makes `actor` a producer. It must be one, and [write for](Actor::write_for) the lane's queue, to [push in one go](Self::try_push).
    pub fn enlist(self, actor: &mut Actor) {
        self.arena.solo().join(actor, Domain::CLAIMS);
    }

    /// Cursors for `level`, from 1 to 10, of a queue that exists.
    pub fn lane(self, queue: QueueId, level: u8) -> Lane {
        Lane { tail: self.arena.rings().tail(queue.number, level), generation: queue.generation, ..Lane::default() }
    }

    /// Has the lane try `slot` next, or the general slot that is nearest to it.
    pub fn aim(self, lane: &mut Lane, slot: u32) {
        self.arena.rings().leave_run(&mut lane.tail);
        lane.stretch = self.arena.slots().stretch_at(slot);
    }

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
            _ => 0..0,
        }
    }

    /// Turns a lane that has run out of slots to a free group, if one is at hand. A `patient` caller may pause for a moment.
    #[inline]
    pub fn renew(self, actor: &mut Actor, lane: &mut Lane, patient: bool) {
        let is_spent = lane.tail.run.slots().first().or(lane.stretch.first()).is_none();
        if is_spent && self.arena.solo().has_joined(actor, Domain::CLAIMS) {
            let drops_back = patient && lane.tail.run.is_complete();
            self.arena.slots().renew(actor, &mut lane.stretch, lane.tail.level(), drops_back);
        }
    }

    /// Pushes a transient message with no flags, key or properties, into the next slot of the lane. If that is not quickly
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
        let (arena, in_run) = (self.arena, lane.tail.run.slots().first());
        let (slot, on_disk) = (in_run.or(lane.stretch.first())?, arena.on_disk);
        let is_guarded = in_run.is_none() && !arena.gates().is_wide_open(lane.target().queue);
        if is_guarded || (on_disk && arena.disk().healthy().is_err()) {
            return None;
        }
        let way = |fit: Fit| Way { slot, is_in_run: in_run.is_some(), fit, usual: None, on_disk, batched };
        match Fit::of(&arena.geo, content.body.len() + content.extension.len()) {
            Fit::Front => self.push_at_once(actor, lane, facts, content, way(Fit::Front)),
            Fit::Tail => self.push_at_once(actor, lane, facts, content, way(Fit::Tail)),
            Fit::Split => self.push_at_once(actor, lane, facts, content, way(Fit::Split)),
            Fit::Heap => self.push_at_once(actor, lane, facts, content, way(Fit::Heap)),
        }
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

    #[inline(always)]
    fn push_at_once(
        self,
        actor: &mut Actor,
        lane: &mut Lane,
        facts: &Facts,
        content: &Content<'_>,
        Way { slot, is_in_run, fit, usual, on_disk, batched }: Way,
    ) -> Option<Identity> {
        let (arena, shape) =
            (self.arena, content.shape().ok().filter(|&shape| usual.is_some() || self.could_fit(fit, shape))?);
        let (front, back) = (arena.slots().try_claim(actor, slot)?, arena.headers().back(slot));
        self.prefetch_ahead(front, back, fit, shape);
        let admission = usual.is_none().then(|| Admission::push(facts.priority));
        let Ok(room) = self.furnish(actor, front, back, (fit, shape), admission) else {
            arena.solo().unmark(actor);
            return None;
        };
        if !is_in_run {
            lane.stretch.pass(slot);
        }
        let is_short = fit == Fit::Front && content.extension.is_empty() && content.body.len() <= FRONT_BYTES;
        if is_short && (usual.is_some() || !on_disk) {
            front.words.write_short(FRONT_WORDS, content.body);
        } else {
            arena.contents().write(room.extent, content);
        }
        let digest = match content.extension {
            _ if !on_disk => None,
            [] => Some(digest(content.body)),
            _ => Some(arena.contents().digest_own(room.extent)),
        };
        self.write_header(front, back, &room, &Draft { facts: *facts, ..Draft::default() }, digest);
        let is_linked = self.link(
            actor,
            lane,
            (front, back),
            Link { is_in_run, flag: Word::FREE, announces: !batched, has_pass: false },
        );
        if !is_linked {
            return None;
        }
        arena.slots().end_claim(actor, slot.number());
        Some(room.identity)
    }

    #[inline(always)]
    fn could_fit(self, fit: Fit, shape: Shape) -> bool {
        let fits = |stage: &Stage| shape.total() <= stage.heap_bytes();
        fit != Fit::Heap || fits(self.arena.geo.known()) || fits(self.arena.now())
    }

    /// Asks for the lines that a later push like this one will write.
    #[inline(always)]
    fn prefetch_ahead(self, front: Front<impl Words>, back: Back<impl Words>, fit: Fit, shape: Shape) {
        self.arena.states().prefetch(front, self.arena.geo.ahead().0);
        self.arena.headers().prefetch(back, true);
        self.arena.contents().prefetch_later(front.number(), fit, shape.total(), true);
    }

    /// Makes a sealed slot `Ready` with `flag`: in the lane's run, or else with a cell. While a run is open, nobody sleeps
    /// and the gate is wide open. If the gate refuses it, the claim is undone, and this gives false.
    #[inline(always)]
    fn link(
        self,
        actor: &Actor,
        lane: &mut Lane,
        (front, back): (Front<impl Words>, Back<impl Words>),
        link @ Link { is_in_run, flag, .. }: Link,
    ) -> bool {
        let publish = |ready: Word| {
            back.set_place(ready);
            self.arena.states().publish(front, ready.pinned_like(flag));
        };
        match if is_in_run { self.arena.runs().append(&mut lane.tail.run, front.slot, publish) } else { None } {
            Some((_, true)) => {}
            Some((ready, false)) => self.rescue(actor, front.number(), ready),
            None => return self.link_with_cell(actor, lane, front.number(), (flag, link.announces, link.has_pass)),
        }
        self.arena.totals().tick(lane.counter);
        true
    }

    /// Parks a message that was added to a run as that was being shut, since takers may have passed it.
    #[cold]
    #[inline(never)]
    fn rescue(self, actor: &Actor, slot: u32, ready: Word) {
        let place = Place::decode(ready.0);
        self.arena.parked().park_ready(actor, slot, place);
        self.arena.conditions().announce_again(place.queue, 1);
    }

    /// Opens a run if that seems worth it: a taker which is not solo would have to search the run at each look, and a
    /// producer of pinned messages would leave it at once.
    #[cold]
    #[inline(never)]
    fn link_with_cell(
        self,
        actor: &Actor,
        lane: &mut Lane,
        slot: u32,
        (flag, announces, has_pass): (Word, bool, bool),
    ) -> bool {
        let (arena, id, Lane { tail, stretch, counter, .. }) = (self.arena, lane.target().queue, lane);
        let (queue, is_wide_open) = (id.number, arena.gates().is_wide_open(id));
        arena.rings().leave_run(tail);
        if !has_pass && !is_wide_open {
            arena.slots().discard(slot);
            arena.slots().end_claim(actor, slot);
            return false;
        }
        let (front, span, own) =
            (arena.states().front(slot), arena.geo.span(), arena.totals().counter(actor, queue, Total::Pushed));
        let may_run = is_wide_open && own.is_some();
        let pays =
            || may_run && (M::PATIENCE == 0 || (flag == Word::FREE && arena.solo().is_granted(Domain::takes(queue))));
        let has_room = || stretch.numbers().start == slot + 1 && arena.slots().seems_to_have(stretch, span as u32 - 1);
        let publish = |ready: Word| {
            arena.states().publish(front, ready.pinned_like(flag));
            true
        };
        arena.rings().link(actor, tail, (slot, arena.headers().back(front.slot)), || pays() && has_room(), publish);
        if announces {
            arena.conditions().announce_to(queue, 1, Classes::NONE);
        }
        own.map_or_else(|| arena.totals().add(queue, Total::Pushed, 1), |own| arena.totals().tick(own));
        *counter = own.unwrap_or_default();
        // Whoever changed the gate before the run began has not shut it.
        if tail.run.is_begun() && !arena.gates().is_wide_open(id) && arena.obeys(Rule::GateShutsRuns) {
            arena.rings().leave_run(tail);
        }
        // A run has the stretch's slots. The next needs a span and a group that begin together.
        if tail.run.is_begun() || (arena.rings().could_open_run(tail) && pays()) {
            *stretch = Stretch::default();
        }
        true
    }

    /// Gives a slot that has just been claimed its id and its blocks: with no `admission`, only its home. Without
    /// blocks, it frees the slot.
    #[inline(always)]
    fn furnish(
        self,
        actor: &mut Actor,
        front: Front<impl Words>,
        back: Back<impl Words>,
        (fit, shape): (Fit, Shape),
        admission: Option<Admission>,
    ) -> Result<Room, Fault> {
        let (arena, slot) = (self.arena, front.number());
        let (identity, mut blocks) =
            (Identity { epoch: actor.epoch(), birth: back.next_birth(), slot }, Blocks::default());
        if fit == Fit::Heap {
            arena.headers().set_birth(back, identity.birth);
            arena.states().own_blocks(actor, front);
            let claimed = match admission {
                Some(admission) => arena.heap().claim_content(actor, identity, shape.total(), admission),
                None => arena.heap().claim_home(identity),
            };
            let Some(claimed) = claimed else {
                // No signal: two producers that wait for blocks would keep waking each other.
                arena.slots().discard_quietly(slot);
                return Err(Fault::Full);
            };
            blocks = claimed;
        }
        Ok(Room {
            identity,
            extent: Extent { spot: arena.contents().spot(slot, arena.geo.word_at(front.at), fit, blocks), shape },
            blocks,
            pass: Pass::default(),
        })
    }

    /// With the `digest` of the content, the header gets a checksum.
    #[inline(always)]
    fn write_header(
        self,
        front: Front<impl Words>,
        back: Back<impl Words>,
        room: &Room,
        draft: &Draft,
        digest: Option<u64>,
    ) {
        let (arena, expiry) = (self.arena, draft.expiry().map_or(0, |expiry| expiry.max(1)));
        let mut head = Head::new(room.identity, &draft.facts, room.extent.shape, room.blocks);
        if let Some(digest) = digest {
            head.label = head.label.summed(arena.contents().checksum(front.number(), &head, expiry, digest));
        }
        arena.headers().write(front.words, back, &head, expiry);
    }

    /// Publishes a sealed slot in a state that is outside the rings of `queue`.
    #[cold]
    pub(super) fn set_aside(self, slot: u32, queue: u16, due: u64, state: State, flag: Word) {
        // Before the place, in the same line: so a disk that has the place has this too.
        self.arena.headers().set_due(slot, due);
        self.arena.headers().stamp_place(slot, queue, ASIDE);
        self.arena.states().publish_aside(slot, state.word().pinned_like(flag));
    }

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
        if draft.facts.flags & DEDUPED != 0 && arena.obeys(Rule::StageBeforeKey) {
            let staged = State::Staged(Transaction::alone(actor.number(), slot, dead));
            self.set_aside(slot, queue, draft.due, staged, Word::FREE.pinned());
        }
        let group_in = Some(queue).filter(|_| dead.is_none());
        arena.ties().enter(actor, slot, group_in, draft.facts.flags).inspect_err(|_| self.abort(actor, room))
    }

    /// Makes a sealed room a message. `pinned` is for a [ticket](Self::hold_ticket).
    #[inline]
    pub fn publish(self, actor: &mut Actor, lane: &mut Lane, room: &Room, draft: &Draft, pinned: bool) {
        let (arena, slot, pinned) = (self.arena, room.identity.slot, pinned || draft.is_tied());
        let flag = if pinned { Word::FREE.pinned() } else { Word::FREE };
        let (queue, event) = (lane.queue(), arena.events().begin(Kind::Push, lane.queue(), slot, 0));
        if draft.due == 0 {
            let front = arena.states().front(slot);
            // A taker that watches a run looks only for a word that is not pinned.
            let may_append = !pinned || !arena.obeys(Rule::NoPinnedAppend);
            let is_in_run = may_append && lane.tail.run.slots().first().is_some_and(|next| next.number() == slot);
            let link = Link { is_in_run, flag, announces: false, has_pass: true };
            if link.is_in_run {
                lane.stretch = Stretch::default();
            }
            self.link(actor, lane, (front, arena.headers().back(front.slot)), link);
        } else {
            self.set_aside(
                slot,
                queue,
                draft.due,
                State::Delayed { queue, due: draft.due.min(TIME.max()), in_place: false },
                flag,
            );
            arena.timers().arm(slot, draft.due);
        }
        if let Some(expiry) = draft.expiry() {
            arena.timers().arm(slot, expiry);
        }
        arena.events().end(event, true);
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

    /// Adds a published message to `batch`.
    #[inline(always)]
    pub fn add(self, batch: &mut Batch, room: &Room, draft: &Draft) {
        batch.add_transient();
        if draft.is_persistent() {
            // A message with no blocks is whole in its slot; cells, rows and hints can be rebuilt.
            let (geo, slot) = (&self.arena.geo, room.identity.slot);
            let (front, back) = (geo.front(slot) + FRONT_WORDS, geo.back(slot));
            let content_end = if room.extent.spot == Spot::Whole(front) {
                front + geo.front_bytes() / 8
            } else {
                geo.tail(slot) + geo.tail_bytes() / 8
            };
            let words = back.min(geo.front(slot))..content_end.max(back + back::WORDS);
            let dirty = batch.dirty.take().unwrap_or(words.clone());
            batch.dirty = Some(dirty.start.min(words.start)..dirty.end.max(words.end));
            batch.scattered |= room.blocks.first != 0 || (draft.is_tied() && self.arena.obeys(Rule::SyncRecords));
        }
    }

    /// Wakes consumers of `queue` for a batch, and puts its persistent messages on the disk with one sync.
    #[inline(always)]
    pub fn complete(self, actor: &Actor, queue: u16, batch: Batch) -> Result<(), Fault> {
        if batch.count != 0 {
            self.arena.conditions().announce_to(queue, batch.count, batch.classes);
        }
        match batch.dirty {
            Some(words) if self.arena.obeys(Rule::SyncPush) => {
                self.arena.disk().sync(actor.number(), (!batch.scattered).then_some(words))
            }
            _ => Ok(()),
        }
    }

    /// Pushes one message, by the steps that a producer takes. It becomes part of `batch`, or with none is completed.
    /// For a duplicate, it gives the first message's id.
    #[cfg(feature = "internals")]
    pub fn push(
        self,
        actor: &mut Actor,
        lane: &mut Lane,
        draft: &Draft,
        content: &Content<'_>,
        batch: Option<&mut Batch>,
    ) -> Result<Identity, Fault> {
        let (shape, batched, mut own) = (content.shape()?, batch.is_some(), Batch::default());
        let batch = batch.unwrap_or(&mut own);
        let is_kind = |&usual: &Usual| shape.extension == 0 && self.lengths(usual).contains(&content.body.len());
        let usual = [Usual::Short, Usual::Summed, Usual::Block].into_iter().find(is_kind);
        actor.write_for(lane.queue());
        self.renew(actor, lane, false);
        if draft.due == 0
            && draft.facts.flags == 0
            && let Some(identity) = usual
                .and_then(|usual| self.try_append(actor, lane, &draft.facts, (usual, content.body), batched))
                .or_else(|| self.try_push(actor, lane, &draft.facts, content, batched))
        {
            batch.count += u32::from(batched);
            return Ok(identity);
        }
        let admission = Admission::push(draft.facts.priority);
        let room = self.reserve_for(actor, (lane.target(), lane.stretch()), (shape, draft), admission)?;
        self.arena.contents().write(room.extent, content);
        self.seal(&room, draft);
        if draft.is_tied()
            && let Err(Duplicate(first)) = self.admit(actor, lane.queue(), (&room, draft), None)
        {
            if self.arena.obeys(Rule::SyncRecords) {
                batch.add_duplicate(draft);
            }
            return self.complete(actor, lane.queue(), own).map(|()| Identity::decode(first));
        }
        batch.concern(self.arena.contents().classes(lane.queue(), room.extent));
        self.publish(actor, lane, &room, draft, false);
        self.add(batch, &room, draft);
        self.complete(actor, lane.queue(), own).map(|()| room.identity)
    }
}
