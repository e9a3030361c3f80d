//! Pushing: claim room, fill it, seal the header, publish.
//!
//! [`Pushes::try_push`] takes those steps in one go when nothing is in the way, with the actor's mark to tell a recoverer
//! of the slot. Any other push [reserves](Pushes::reserve) its room, and has the slot's bit instead. This file has the steps.

mod awaited;
mod batch;
mod lent;
mod quick;
mod reserved;
mod tied;
#[cfg(feature = "internals")]
mod whole;

pub use self::batch::Batch;
pub use self::quick::Usual;

use crate::engine::machine::Words;
use crate::engine::ops::ties::Tying;
use crate::engine::parts::actor::Actor;
use crate::engine::parts::contents::{Extent, Fit};
use crate::engine::parts::events::Kind;
use crate::engine::parts::gates::Pass;
use crate::engine::parts::headers::Back;
use crate::engine::parts::rings::Tail;
use crate::engine::parts::slots::Admission;
use crate::engine::parts::solo::Domain;
use crate::engine::parts::states::Front;
use crate::engine::parts::totals::{Counter, Total};
use crate::engine::rules::Rule;
use crate::engine::{Fault, Machine};
use crate::format::gate::QueueId;
use crate::format::geometry::AHEAD;
use crate::format::inside::Stretch;
use crate::format::record::{Blocks, EXPIRES, Facts, Head, Identity, PERSISTENT, Shape, TIED};
use crate::format::stage::Stage;
use crate::format::word::{ASIDE, Place, State, Word};

/// A producer's private cursors for one level of one queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lane {
    tail: Tail,
    /// The slots that it tries next, unless its run has some left.
    stretch: Stretch,
    /// That of its queue.
    generation: u64,
    /// Its actor's count of pushes, and whether that is known. It is while it has a run.
    counter: Counter,
    has_counter: bool,
    /// Whether a message outside a run has had a tail since it turned to its group.
    has_tails: bool,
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

    /// Whether `slot` is the next of that run.
    #[inline(always)]
    fn is_next_in_run(&self, slot: u32) -> bool {
        self.tail.run.slots().first().is_some_and(|next| next.number() == slot)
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
#[derive(Clone, Copy, Debug, Default)]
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

/// How a sealed slot becomes `Ready`.
#[derive(Clone, Copy)]
struct Link<'a> {
    /// Whether it is the next of the lane's run.
    is_in_run: bool,
    /// The pinned flag, or none.
    flag: Word,
    /// The message's extension, if sleepers are to be told of it now.
    announces: Option<&'a [u8]>,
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

    /// Turns a lane that has run out of slots to a free group, if one is at hand. A `patient` caller may pause for a moment.
    #[inline(always)]
    pub fn renew(self, actor: &mut Actor, lane: &mut Lane, patient: bool) {
        if !lane.has_run() && lane.stretch.first().is_none() {
            self.turn_to_group(actor, lane, patient);
        }
    }

    #[cold]
    #[inline(never)]
    fn turn_to_group(self, actor: &mut Actor, lane: &mut Lane, patient: bool) {
        if self.arena.solo().has_joined(actor, Domain::CLAIMS) {
            let drops_back = patient && lane.tail.run.is_complete();
            if self.arena.slots().renew(actor, &mut lane.stretch, lane.tail.level(), drops_back) {
                self.prefetch_start(lane);
            }
            lane.has_tails = false;
        }
    }

    /// Asks for the first slots of the lane's stretch, which no earlier push has asked for.
    #[inline(never)]
    fn prefetch_start(self, lane: &Lane) {
        let (mem, geo) = (&self.arena.mem, &self.arena.geo);
        for slot in lane.stretch.numbers().take(AHEAD) {
            mem.prefetch::<0>(geo.front(slot), true);
            mem.prefetch::<64>(geo.front(slot), true);
            mem.prefetch::<0>(geo.back(slot), true);
            if lane.has_tails {
                self.arena.contents().prefetch_tail(slot, true);
            }
        }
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

    /// The same outside a run. Where sizes are mixed, it expects the later push to have a tail.
    #[inline(always)]
    fn prefetch_in_lane(
        self,
        lane: &mut Lane,
        front: Front<impl Words>,
        back: Back<impl Words>,
        fit: Fit,
        shape: Shape,
    ) {
        lane.has_tails |= fit.has_tail();
        self.prefetch_ahead(front, back, if lane.has_tails { Fit::Tail } else { fit }, shape);
    }

    /// Makes a sealed slot `Ready` with `flag`: in the lane's run, or else with a cell. While a run is open, nobody sleeps
    /// or listens, and the gate is wide open. If the gate refuses it, the claim is undone, and this gives false.
    #[inline(always)]
    fn link(
        self,
        actor: &Actor,
        lane: &mut Lane,
        (front, back): (Front<impl Words>, Back<impl Words>),
        link @ Link { is_in_run, flag, .. }: Link<'_>,
    ) -> bool {
        let publish = |ready: Word| {
            back.set_place(ready);
            self.arena.states().publish(front, ready.pinned_like(flag));
        };
        match if is_in_run { self.arena.runs().append(&mut lane.tail.run, front.slot, publish) } else { None } {
            Some((_, true)) => {}
            Some((ready, false)) => self.rescue(actor, front.number(), ready),
            None => return self.link_with_cell(actor, lane, front.number(), (flag, link.has_pass), link.announces),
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
        (flag, has_pass): (Word, bool),
        announces: Option<&[u8]>,
    ) -> bool {
        let places = (self.arena.states().front(slot), self.arena.headers().back(self.arena.geo.slot(slot)));
        self.link_in_ring(actor, lane, places, Link { is_in_run: false, flag, announces, has_pass })
    }

    #[inline(always)]
    fn link_in_ring(
        self,
        actor: &Actor,
        lane: &mut Lane,
        (front, back): (Front<impl Words>, Back<impl Words>),
        Link { flag, announces, has_pass, .. }: Link<'_>,
    ) -> bool {
        let (arena, id, slot) = (self.arena, lane.target().queue, front.number());
        arena.rings().leave_run(&mut lane.tail);
        if !has_pass && !arena.gates().is_wide_open(id) {
            self.unclaim(actor, slot);
            return false;
        }
        let event = arena.events().begin(Kind::Push, id.number, slot, 0);
        if !lane.has_counter {
            self.find_counter(actor, lane);
        }
        let may_run = arena.rings().could_open_run(&lane.tail) && self.should_run(lane, slot, flag);
        let publish = |ready: Word| {
            arena.states().publish(front, ready.pinned_like(flag));
            true
        };
        arena.rings().link(actor, &mut lane.tail, (slot, back), may_run, publish);
        if let Some(extension) = announces {
            arena.conditions().announce_with(id.number, extension);
        }
        match lane.has_counter {
            true => arena.totals().tick(lane.counter),
            false => arena.totals().add(id.number, Total::Pushed, 1),
        }
        arena.events().end(event, true);
        if may_run || arena.rings().could_open_run(&lane.tail) {
            self.prepare_for_run(lane, flag);
        }
        true
    }

    #[cold]
    #[inline(never)]
    fn unclaim(self, actor: &Actor, slot: u32) {
        self.arena.slots().discard(slot);
        self.arena.slots().end_claim(actor, slot);
    }

    #[cold]
    #[inline(never)]
    fn find_counter(self, actor: &Actor, lane: &mut Lane) {
        let own = self.arena.totals().counter(actor, lane.queue(), Total::Pushed);
        (lane.counter, lane.has_counter) = (own.unwrap_or_default(), own.is_some());
    }

    /// Whether the queue allows runs: adding to one reads no gate, and records no event.
    #[inline(always)]
    fn allows_runs(self, id: QueueId) -> bool {
        self.arena.gates().is_wide_open(id)
            && !(self.arena.audience().hears(id.number) && self.arena.obeys(Rule::ListenerShutsRuns))
    }

    #[inline(always)]
    fn run_pays(self, lane: &Lane, flag: Word) -> bool {
        let id = lane.target().queue;
        (M::PATIENCE == 0 || (flag == Word::FREE && self.arena.solo().is_granted(Domain::takes(id.number))))
            && lane.has_counter
            && self.allows_runs(id)
    }

    #[inline(never)]
    fn should_run(self, lane: &Lane, slot: u32, flag: Word) -> bool {
        let (span, stretch) = (self.arena.geo.span() as u32, &lane.stretch);
        self.run_pays(lane, flag)
            && stretch.numbers().start == slot + 1
            && self.arena.slots().seems_to_have(stretch, span - 1)
    }

    /// For a lane that has just opened a run, or could with its next link.
    #[inline(never)]
    fn prepare_for_run(self, lane: &mut Lane, flag: Word) {
        let (rings, id) = (self.arena.rings(), lane.target().queue);
        // Whoever changed the gate, or began to listen, before the run began has not shut it.
        if lane.tail.run.is_begun() && !self.allows_runs(id) && self.arena.obeys(Rule::GateShutsRuns) {
            rings.leave_run(&mut lane.tail);
        }
        // A run has the stretch's slots. The next needs a span and a group that begin together.
        if lane.tail.run.is_begun() || (rings.could_open_run(&lane.tail) && self.run_pays(lane, flag)) {
            lane.stretch = Stretch::default();
        }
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
    #[inline(never)]
    pub(super) fn set_aside(self, slot: u32, queue: u16, due: u64, state: State, flag: Word) {
        // Before the place, in the same line: so a disk that has the place has this too.
        self.arena.headers().set_due(slot, due);
        self.arena.headers().stamp_place(slot, queue, ASIDE);
        self.arena.states().publish_aside(slot, state.word().pinned_like(flag));
    }
}
