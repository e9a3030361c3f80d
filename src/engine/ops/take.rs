//! Taking the next message: one change of its word.

mod pinned;

use super::claim::{Claim, Route, Settlement};
use crate::engine::Machine;
use crate::engine::machine::{Barrier, Words};
use crate::engine::parts::actor::{Actor, SoloNote};
use crate::engine::parts::contents::{Extent, Fit, Spot};
use crate::engine::parts::cursors::{Candidate, Cursor, Glance, Ring};
use crate::engine::parts::events::Kind;
use crate::engine::parts::solo::Domain;
use crate::engine::parts::states::Front;
use crate::engine::rules::Rule;
use crate::format::checksum::UNCHECKED;
use crate::format::inside::Inside;
use crate::format::record::{FRONT_WORDS, Head, Label, Shape};
use crate::format::sizes::FRONT_BYTES;
use crate::format::word::{Ending, Tally, Word};

/// Milliseconds in which a taker must pass several milestones to be in a hurry.
const HURRY: u64 = 100;
/// Milliseconds for which a run stays [fresh](crate::engine::parts::cursors::Cursors::expect_fresh).
const FRESH: u64 = 1000;

/// How fast a taker has been going. One that is in a hurry
/// leaves the stamping of its takes to the janitors. Most are finished long before a round.
#[derive(Clone, Copy, Debug, Default)]
struct Pace {
    since: u64,
    milestones: u32,
    is_hurried: bool,
    /// When the fresh runs began.
    fresh_since: Option<u64>,
}

/// One consumer's private state in one queue.
#[derive(Debug)]
pub struct Taker {
    /// Where it is.
    pub cursor: Cursor,
    domain: Domain,
    /// The word for its takes, not stamped.
    held: Word,
    note: SoloNote,
    queue: u16,
    /// The longest body that is [short](Tried::Short).
    longest_short: u64,
    pace: Pace,
    /// Whether it leaves messages where they are. It then never goes solo.
    filters: bool,
}

/// A message that has been taken and verified.
#[derive(Clone, Copy, Debug)]
pub struct Taken {
    /// What settles it.
    pub claim: Claim,
    /// Its header at the take.
    pub head: Head,
    /// Its content, which stays put until the claim is settled.
    pub extent: Extent,
}

/// What the first step of a take came to.
#[derive(Clone, Copy, Debug)]
// With a tag of one byte, the compiler splits whatever shares that place in a `Result`, and joins it again at each take.
#[repr(u64)]
pub enum Tried {
    /// A [bare](Label::bare_length) message in this front, with a body of up to [`FRONT_BYTES`]. Nobody has to be told.
    Short(Claim, Inside, u32),
    /// The head of this ring, which must go through [`Takes::examine`].
    Seized(Claim, Ring),
    /// There is nothing to take.
    Empty,
    /// Another taker has won. The cursor has caught up, so the first step is worth another try.
    Beaten,
    /// Something is parked, or unusual: [`Takes::take`] must decide.
    Undecided,
}

view! {
    /// Taking messages.
    Takes, takes
}

impl<M: Machine> Takes<'_, M> {
    /// Makes `actor` a consumer of a queue that exists. Only that actor may use the taker, and any other that it
    /// has for the queue must [filter](Self::take_matching).
    pub fn taker(self, actor: &mut Actor, queue: u16) -> Taker {
        let (arena, domain) = (self.arena, Domain::takes(queue));
        arena.solo().join(actor, domain);
        arena.totals().keep_at_hand(actor, queue);
        let held = arena.states().held_by(actor, queue);
        let longest_short = arena.geo.front_bytes().min(FRONT_BYTES) as u64;
        Taker {
            cursor: arena.cursors().open(queue),
            domain,
            held,
            note: SoloNote::blank(arena),
            queue,
            longest_short,
            pace: Pace::default(),
            filters: false,
        }
    }

    /// The word for a take that happens now.
    #[inline(always)]
    pub fn held_now(self, taker: &Taker) -> Word {
        if taker.pace.is_hurried { taker.held } else { taker.held.reported(self.arena.mem.monotonic()) }
    }

    /// Shares its position. It also goes solo, and stops reading the clock, if it can.
    #[cold]
    #[inline(never)]
    fn pass_milestone(self, actor: &mut Actor, taker: &mut Taker, ring: Ring) {
        let (arena, solo, pace) = (self.arena, self.arena.solo(), &mut taker.pace);
        arena.cursors().pass_milestone(&mut taker.cursor, ring);
        let is_watched = taker.filters || arena.directory().is_watched(taker.queue);
        let went_solo = !is_watched && solo.offer(actor, taker.domain);
        // Asked again, since whoever has results kept ends only a privilege that is there.
        if is_watched || (went_solo && arena.directory().is_watched(taker.queue)) {
            if std::mem::take(&mut pace.is_hurried) || went_solo || arena.cursors().is_solo(&taker.cursor) {
                solo.resign(actor, taker.domain);
                taker.cursor.set_swift(false);
            }
            return;
        }
        if went_solo {
            arena.cursors().went_solo(&mut taker.cursor, actor);
        }
        if went_solo || (taker.note.is_blank() && arena.cursors().is_solo(&taker.cursor)) {
            taker.note = solo.note_takes(actor, taker.domain, taker.held);
        }
        pace.milestones += 1;
        if pace.milestones >= M::PATIENCE {
            let now = arena.mem.monotonic();
            *pace = Pace { since: now, milestones: 0, is_hurried: now.wrapping_sub(pace.since) <= HURRY, ..*pace };
            if arena.on_disk && pace.fresh_since.is_none_or(|since| now.wrapping_sub(since) > FRESH) {
                pace.fresh_since = Some(now);
                arena.cursors().expect_fresh(&mut taker.cursor);
            }
            if pace.is_hurried {
                solo.declare_hurry(actor);
            }
        }
        self.resume(taker);
    }

    /// Lets a taker that is solo and in a hurry [try its run](Self::try_run) first, unless it should pause.
    #[inline]
    pub fn resume(self, Taker { cursor, pace, note, .. }: &mut Taker) {
        let is_solo = || !note.is_blank() && self.arena.cursors().is_solo(cursor);
        cursor.set_swift(pace.is_hurried && !cursor.is_crowding() && is_solo());
    }

    /// The first step of a take that is solo, in a hurry and in a run. If this gives `None`, nothing has changed, and
    /// [`Takes::try_head`] is that step.
    #[inline(always)]
    pub fn try_run(self, actor: &mut Actor, taker: &mut Taker, unfailed: bool) -> Option<Tried> {
        let (front, word) = self.arena.cursors().next_in_run(&taker.cursor)?;
        Some(self.seize_head(actor, taker, (front, word, Ring::FIRST), None, unfailed))
    }

    /// The same, for an actor that may have other takers. It then expects to finish in this one's queue.
    #[inline(always)]
    pub fn try_run_in_turn(self, actor: &mut Actor, taker: &mut Taker, unfailed: bool) -> Option<Tried> {
        self.try_run(actor, taker, unfailed).inspect(|_| actor.heed(&taker.note))
    }

    /// The first step of any take, small enough to stay in registers. `held` is from [`Takes::held_now`]. With
    /// `unfailed`, it leaves a message that has failed before.
    #[inline(always)]
    pub fn try_head(self, actor: &mut Actor, taker: &mut Taker, held: Word, unfailed: bool) -> Tried {
        match self.arena.cursors().glance(&mut taker.cursor) {
            Glance::Next(slot, word, ring) => {
                self.seize_head(actor, taker, (self.arena.states().front(slot), word, ring), Some(held), unfailed)
            }
            Glance::Empty => Tried::Empty,
            Glance::Parked => Tried::Undecided,
        }
    }

    /// With no word for `held`, the taker has just read `word` and believes that it is solo. If it is, nobody listens.
    #[inline(always)]
    fn seize_head(
        self,
        actor: &mut Actor,
        taker: &mut Taker,
        (front, word, ring): (Front<impl Words>, Word, Ring),
        held: Option<Word>,
        unfailed: bool,
    ) -> Tried {
        let (arena, cursors, states, slot) = (self.arena, self.arena.cursors(), self.arena.states(), front.number());
        cursors.prefetch_slots(&taker.cursor, ring, front, held.is_none());
        if unfailed && self.has_failed(front, word) {
            return Tried::Empty;
        }
        if !arena.rows().enter_first(actor, front.slot) {
            return Tried::Undecided;
        }
        let is_seized = match held {
            Some(held) => states.try_seize(actor, taker.domain, front, word, held),
            None => states.seize_solo(actor, &taker.note, front, word),
        };
        if !is_seized {
            return self
                .seize_further(actor, taker, (slot, ring), word, held.unwrap_or(taker.held))
                .map_or(Tried::Beaten, |claim| Tried::Seized(claim, ring));
        }
        let claim = Claim::new(slot, 0, word);
        if cursors.step(&mut taker.cursor, ring) || (held.is_some() && arena.audience().hears(taker.queue)) {
            return Tried::Seized(claim, ring);
        }
        let (bare, mask) = cursors.bare_label(&taker.cursor, ring, held.is_none());
        let length = front.label().bare_length(bare, mask, taker.longest_short);
        length.map_or(Tried::Seized(claim, ring), |body| Tried::Short(claim, front.at, body))
    }

    /// The second step, for a message that is larger or has a checksum, and for the chores of a milestone. It gives the
    /// label and shape of a plain message. Any other must go through [`Takes::deliverable`].
    #[inline(always)]
    pub fn examine(self, actor: &mut Actor, taker: &mut Taker, claim: Claim, ring: Ring) -> Option<(Label, Shape)> {
        if self.arena.cursors().is_at_milestone(&taker.cursor, ring) {
            self.pass_milestone(actor, taker, ring);
        }
        let label = self.arena.states().front(claim.slot()).label();
        label.plain_shape().map(|shape| (label, shape))
    }

    /// The last step, for a message that is about to be delivered.
    #[inline(always)]
    pub fn report(self, claim: Claim) {
        self.arena.events().end(self.arena.events().begin(Kind::Take, claim.queue(), claim.slot(), 0), true);
    }

    /// The third step: the verified content of a plain message that has this `fit`, if it is whole.
    #[inline(always)]
    pub fn locate(
        self,
        taker: &mut Taker,
        (claim, ring): (Claim, Ring),
        (label, shape): (Label, Shape),
        fit: Fit,
    ) -> Option<Extent> {
        let (arena, contents, slot) = (self.arena, self.arena.contents(), claim.slot());
        let extent =
            Extent { spot: contents.plain_spot(slot, arena.geo.front(slot), label, fit, shape.total())?, shape };
        arena.cursors().prefetch_content(&mut taker.cursor, ring, slot, (fit, shape.total()));
        if label.checksum() == UNCHECKED || !arena.obeys(Rule::VerifyOnTake) {
            return Some(extent);
        }
        arena.headers().prefetch(arena.headers().back(arena.geo.slot(slot)), false);
        contents.is_plain_and_whole(slot, &arena.headers().with_label(slot, label), extent).then_some(extent)
    }

    /// Tries to take a candidate, and passes it either way.
    fn seize(
        self,
        actor: &mut Actor,
        taker: &mut Taker,
        Candidate { slot, word, ring }: Candidate,
        held: Word,
    ) -> Option<Claim> {
        self.arena.rows().enter(actor, slot);
        self.seize_entered(actor, taker, (slot, ring), word, held)
    }

    /// The same, once the actor has its bit. One that is withheld is as good as gone: whoever withholds it will take it.
    /// The candidate comes in parts, which need not be in memory.
    #[cold]
    #[inline(never)]
    fn seize_entered(
        self,
        actor: &mut Actor,
        taker: &mut Taker,
        (slot, ring): (u32, Option<Ring>),
        word: Word,
        held: Word,
    ) -> Option<Claim> {
        taker.cursor.set_swift(false);
        let seized = !self.arena.moves().set_behind(actor, slot, word)
            && self.arena.states().seize(actor, taker.domain, slot, word, held);
        self.arena.cursors().pass(&mut taker.cursor, Candidate { slot, word, ring });
        if seized {
            return Some(Claim::new(slot, actor.next_turn(slot), word));
        }
        self.arena.slots().depart(actor, slot);
        if let Some(ring) = ring {
            self.arena.cursors().skip_tombstones(&mut taker.cursor, ring);
        }
        None
    }

    /// Checks a message that has just been seized. One that has expired or is damaged is settled here.
    pub fn deliverable(self, actor: &mut Actor, claim: Claim) -> Option<Taken> {
        let (arena, slot, attachments) = (self.arena, claim.slot(), self.arena.attachments());
        let head = arena.headers().get(slot);
        let found = if arena.obeys(Rule::VerifyOnTake) {
            attachments.verified_content(slot, &head)
        } else {
            attachments.content(slot, &head)
        };
        let Some(extent) = found else {
            arena.claims().set_aside(actor, claim);
            return None;
        };
        if arena.headers().expiry(slot, &head).is_some_and(|expiry| arena.mem.wall() >= expiry) {
            if let Ok(held) = arena.claims().holding_to_end(actor, &claim)
                && arena.slots().end(slot, held, Ending::Expired, 0)
            {
                _ = arena.endings().follow(actor, slot, Some(Ending::Expired));
            }
            arena.slots().unpin(actor, slot);
            return None;
        }
        self.report(claim);
        Some(Taken { claim, head, extent })
    }

    /// Whether a take might find something. It is a few loads, for polling.
    #[inline(always)]
    pub fn may_have_ready(self, taker: &mut Taker) -> bool {
        self.arena.cursors().expect(&taker.cursor);
        !matches!(self.arena.cursors().glance(&mut taker.cursor), Glance::Empty)
    }

    #[inline(always)]
    fn has_failed(self, front: Front<impl Words>, word: Word) -> bool {
        front.label().plain_shape().is_none()
            && self.arena.headers().counts(front.number()).failures != 0
            && front.word().unpinned() == word
    }

    /// Takes the next message. With `unfailed`, it stops at one that has failed before: a batch does, so that a message
    /// which kills its worker takes no others down with it again.
    pub fn take(self, actor: &mut Actor, taker: &mut Taker, unfailed: bool) -> Option<Taken> {
        let arena = self.arena;
        loop {
            let held = self.held_now(taker);
            let tried = self.try_run_in_turn(actor, taker, unfailed);
            let taken = match tried.unwrap_or_else(|| self.try_head(actor, taker, held, unfailed)) {
                Tried::Empty => {
                    taker.pace.is_hurried = false;
                    taker.cursor.set_swift(false);
                    return None;
                }
                Tried::Undecided => {
                    let stops =
                        |next: &Candidate| unfailed && self.has_failed(arena.states().front(next.slot), next.word);
                    let candidate = arena.cursors().next(&mut taker.cursor).filter(|next| !stops(next))?;
                    self.seize(actor, taker, candidate, held).and_then(|claim| self.deliverable(actor, claim))
                }
                tried => self.go_on(actor, taker, tried),
            };
            if taken.is_some() {
                return taken;
            }
        }
    }

    /// The later steps, if the first has seized a message.
    fn go_on(self, actor: &mut Actor, taker: &mut Taker, tried: Tried) -> Option<Taken> {
        let arena = self.arena;
        let taken = |claim: Claim, extent| Taken { claim, head: arena.headers().get(claim.slot()), extent };
        match tried {
            Tried::Short(claim, front, body) => {
                let (spot, shape) =
                    (Spot::Whole(arena.geo.word_at(front) + FRONT_WORDS), Shape { body, ..Shape::default() });
                Some(taken(claim, Extent { spot, shape }))
            }
            Tried::Seized(claim, ring) => {
                let locate = |taker: &mut Taker, plain: (Label, Shape)| {
                    self.locate(taker, (claim, ring), plain, Fit::of(&arena.geo, plain.1.total()))
                };
                let Some(extent) = self.examine(actor, taker, claim, ring).and_then(|plain| locate(taker, plain))
                else {
                    return self.deliverable(actor, claim);
                };
                self.report(claim);
                Some(taken(claim, extent))
            }
            Tried::Empty | Tried::Beaten | Tried::Undecided => None,
        }
    }

    /// The first step of a filtered take. It passes plain messages that `wanted` does not like, and needs no pin for that:
    /// `wanted` gets content in one piece that may be changing, and must [copy](crate::engine::Memory::snapshot) what it reads.
    #[inline(always)]
    pub fn try_matching(self, actor: &mut Actor, taker: &mut Taker, wanted: impl Fn(Extent) -> bool) -> Tried {
        let (arena, held) = (self.arena, self.held_now(taker));
        taker.filters = true;
        loop {
            let (slot, word, ring) = match arena.cursors().glance(&mut taker.cursor) {
                Glance::Next(slot, word, ring) => (slot, word, ring),
                Glance::Empty => return Tried::Empty,
                Glance::Parked => return Tried::Undecided,
            };
            let front = arena.states().front(slot);
            let Some(extent) = (front.word() == word).then(|| self.plain_extent(front)).flatten() else {
                return Tried::Undecided;
            };
            let is_wanted = wanted(extent);
            // A message never comes back to a position. So if that was other content, this one is not there to be seized or passed.
            arena.mem.read_barrier(Barrier::Overtake);
            if is_wanted {
                return self.seize_head(actor, taker, (front, word, ring), Some(held), false);
            }
            arena.cursors().skip(&mut taker.cursor, Candidate { slot, word, ring: Some(ring) });
        }
    }

    /// Where the label in `front` says that a plain message lies, if that is in one piece.
    #[inline(always)]
    fn plain_extent(self, front: Front<impl Words>) -> Option<Extent> {
        let (geo, label) = (&self.arena.geo, front.label());
        let shape = label.plain_shape()?;
        let (at, fit) = (geo.word_at(front.at), Fit::of(geo, shape.total()));
        let spot = self.arena.contents().plain_spot(front.number(), at, label, fit, shape.total())?;
        matches!(spot, Spot::Whole(_)).then_some(Extent { spot, shape })
    }

    /// Takes the next message whose content `wanted` likes, on the [same terms](Self::try_matching) unless it is pinned. The taker
    /// stays past those that it does not, so use one taker for one filter.
    pub fn take_matching(
        self,
        actor: &mut Actor,
        taker: &mut Taker,
        unfailed: bool,
        wanted: impl Fn(Extent) -> bool,
    ) -> Option<Taken> {
        let arena = self.arena;
        let matches = |slot: u32, head: &Head| arena.attachments().content(slot, head).is_some_and(&wanted);
        // Another taker of the actor's would not expect messages to go.
        if arena.solo().is_granted(taker.domain) {
            arena.solo().resign(actor, taker.domain);
        }
        loop {
            let tried = self.try_matching(actor, taker, &wanted);
            if let Some(taken) = self.go_on(actor, taker, tried) {
                return Some(taken);
            }
            let candidate = arena.pins().pin_next(actor, &mut taker.cursor)?;
            let (slot, head) = (candidate.slot, arena.headers().get(candidate.slot));
            if !matches(slot, &head) {
                arena.cursors().skip(&mut taker.cursor, candidate);
                arena.slots().unpin(actor, slot);
                continue;
            }
            let stops = unfailed && self.has_failed(arena.states().front(slot), candidate.word);
            let claim = if stops { None } else { self.seize(actor, taker, candidate, self.held_now(taker)) };
            arena.slots().unpin(actor, slot);
            if stops {
                return None;
            }
            let Some(claim) = claim else { continue };
            // Between the look and the take, someone may have updated it and parked it in the same place.
            let now = arena.headers().get(slot);
            if now.content != head.content && !matches(slot, &now) {
                _ = arena.claims().settle(actor, claim, &Settlement::new(Route::Place, Tally::Same));
            } else if let Some(taken) = self.deliverable(actor, claim) {
                return Some(taken);
            }
        }
    }

    /// Whether a take would find something. It changes no message.
    #[cfg(feature = "internals")]
    pub fn has_ready(self, cursor: &mut Cursor) -> bool {
        while let Some(candidate) = self.arena.cursors().next(cursor) {
            if self.arena.states().word(candidate.slot).unpinned() == candidate.word {
                return true;
            }
            self.arena.cursors().pass(cursor, candidate);
        }
        false
    }
}
