//! What a holder can do with a message.

use std::num::NonZeroU64;

use super::bell::Bell;
use super::content::{Content, Purpose};
use super::core::{Core, Fault};
use super::events::Kind;
use super::inflight::Actor;
use super::memory::{Host, Line, Memory, Pair, Rule};
use super::moving::Unrecorded;
use crate::format::header;
use crate::format::word::{Count, Move, Place, Reason, State, Tally, Verb, Word};

/// The turn of a claim that was already lost when it was handed over.
const LOST_TURN: u32 = u32::MAX;

/// One take of one message. The actor keeps the slot's bit until it settles the claim, lost or not.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Claim {
    // Exactly two words, so that a claim, optional or not, travels in registers.
    slot_and_turn: u64,
    /// The word that the take replaced, shifted over a set bit.
    source: NonZeroU64,
}

impl Claim {
    #[inline(always)]
    pub(super) fn new(slot: u32, turn: u32, source: Word) -> Self {
        Self { slot_and_turn: u64::from(turn) << 32 | u64::from(slot), source: NonZeroU64::MIN | source.0 << 1 }
    }

    /// The slot.
    #[inline(always)]
    pub const fn slot(&self) -> u32 {
        self.slot_and_turn as u32
    }

    const fn turn(&self) -> u32 {
        (self.slot_and_turn >> 32) as u32
    }

    fn with_turn(self, turn: u32) -> Self {
        Self::new(self.slot(), turn, Word(self.source.get() >> 1))
    }

    /// Where it was taken from.
    #[inline(always)]
    const fn place(&self) -> Place {
        Place::decode(self.source.get() >> 1)
    }

    /// The queue that it was taken from.
    #[inline(always)]
    pub const fn queue(&self) -> u8 {
        self.place().queue
    }
}

/// Where a holder sends a message that it does not finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// To its old place.
    Place,
    /// To the back of its level.
    Back,
    /// Aside until this time, and then to the back.
    Delay(u64),
    /// The same, or at once with no time. In a FIFO queue it keeps its place instead, and holds up those behind it.
    Wait(Option<u64>),
    /// To the back of another queue.
    Queue(u8),
    /// To the dead letters.
    Dead(Reason),
}

/// A holder's whole decision.
#[derive(Clone, Copy, Debug)]
pub struct Settlement<'a> {
    /// Where the message goes.
    pub route: Route,
    /// What happens to its failure count.
    pub tally: Tally,
    /// Whether its queue time becomes now. With a delay or a wait, the route decides.
    pub renew: bool,
    /// Text that replaces its note, if there is room.
    pub note: Option<&'a [u8]>,
    /// Content that replaces its own. Not with a delay or a wait.
    pub update: Option<Content<'a>>,
}

impl Settlement<'_> {
    /// A settlement that changes no time, note or content.
    pub const fn new(route: Route, tally: Tally) -> Self {
        Self { route, tally, renew: false, note: None, update: None }
    }
}

impl<M: Memory + Host> Core<M> {
    /// The slot's word, if the claim still holds it.
    pub(super) fn holding(&self, actor: &Actor, claim: &Claim) -> Result<Word, Fault> {
        let word = self.word(claim.slot());
        let mine = matches!(word.state(), State::Held { actor: holder, .. } if holder == actor.number());
        if mine && claim.turn() == actor.turn(claim.slot()) { Ok(word) } else { Err(Fault::Lost) }
    }

    /// The common case of a finish. If it returns false nothing has changed, and [`Core::finish`] must decide.
    #[inline(always)]
    pub fn finish_unpinned(&self, actor: &mut Actor, claim: Claim) -> bool {
        // An unpinned word cannot be a later take's: revoking pins it.
        let line = self.line(claim.slot());
        let word = line.load(0, Pair::Word);
        let finished = Word(word).unreported() == actor.held
            && !self.has_listeners()
            && line.cas(0, word, Word::FREE.0, Pair::Word).is_ok();
        if finished {
            self.hint_vacancy(claim.slot());
            self.leave(actor, claim.slot());
            // Ringing last also serves a producer that has waited for this bit to go. See `departed`.
            self.ring(Bell::ROOM);
        }
        finished
    }

    pub(super) fn detach_if(&self, unused: bool, slot: u32, attachment: u32) {
        if unused && attachment != 0 {
            self.detach(self.identity(slot), attachment);
        }
    }

    /// Ends a claim. If its settlement was refused, the message first goes back to its place: as a
    /// failure if trying again could never help.
    pub fn conclude(&self, actor: &mut Actor, claim: Claim, outcome: Result<(), Fault>) -> Result<(), Fault> {
        if let Err(fault) = outcome {
            let tally = if fault == Fault::TooLarge { Tally::Failure } else { Tally::Same };
            _ = self.send(actor, &claim, &Settlement::new(Route::Place, tally));
        }
        self.unpin(actor, claim.slot());
        outcome
    }

    /// Sends a message on its way. If its update does not fit, it goes back to its place unchanged.
    pub fn settle(&self, actor: &mut Actor, claim: Claim, settlement: &Settlement<'_>) -> Result<(), Fault> {
        let sent = self.send(actor, &claim, settlement);
        self.conclude(actor, claim, sent)
    }

    pub(super) fn send(&self, actor: &mut Actor, claim: &Claim, settlement: &Settlement<'_>) -> Result<(), Fault> {
        let slot = claim.slot();
        let word = self.holding(actor, claim)?;
        let (plan, extra) = self.prepare(actor, claim, settlement)?;
        // Also for a transient message: the disk may hold an earlier update of it in the same blocks.
        let started = self
            .sync_if(plan.attachment != 0, actor.number(), Rule::SyncBeforeUpdate)
            .and_then(|()| self.change(slot, word, State::Moving(plan).word()).map_err(|_| Fault::Lost));
        self.unprepare_if(started.is_err(), slot, plan, extra);
        started?;
        self.move_on(actor, slot, claim.queue(), plan, extra)
    }

    /// Completes a holder's move. Listeners hear a change of queue as a push to the new one.
    pub(super) fn move_on(
        &self,
        actor: &Actor,
        slot: u32,
        from: u8,
        plan: Move,
        extra: Unrecorded,
    ) -> Result<(), Fault> {
        let event =
            if plan.queue == from { None } else { self.begin_event(Kind::Push, plan.queue, slot, plan.attachment) };
        let moved = self.carry_out(actor, slot, plan, extra);
        self.end_event(event, true);
        moved
    }

    /// Stores what a settlement attaches, and plans its move.
    pub(super) fn prepare(
        &self,
        actor: &mut Actor,
        claim: &Claim,
        settlement: &Settlement<'_>,
    ) -> Result<(Move, Unrecorded), Fault> {
        let keeps_place = matches!(settlement.route, Route::Wait(_)) && self.settings(claim.queue()).fifo;
        let renew =
            if let Route::Delay(_) | Route::Wait(_) = settlement.route { !keeps_place } else { settlement.renew };
        let (queue, verb, due) = match settlement.route {
            Route::Place => (claim.queue(), Verb::Return, None),
            Route::Back => (claim.queue(), Verb::Back, None),
            Route::Delay(due) => (claim.queue(), Verb::Return, Some(due)),
            Route::Wait(None) if !keeps_place => (claim.queue(), Verb::Back, None),
            Route::Wait(due) => (claim.queue(), Verb::Return, due),
            Route::Queue(queue) => (queue, Verb::Back, None),
            Route::Dead(reason) => (claim.queue(), Verb::Dead(reason), None),
        };
        let attachment = match &settlement.update {
            Some(content) => self.attach(actor, claim.slot(), content, Purpose::Update)?,
            None => 0,
        };
        let note = settlement.note.map(|note| self.attach_remark(actor, claim.slot(), note).unwrap_or(0));
        let tally = settlement.tally;
        let plan = Move { actor: actor.number(), queue, verb, attachment, count: Count::Owed, tally, renew };
        Ok((plan, Unrecorded { position: Some(claim.place()), due, note }))
    }

    pub(super) fn unprepare_if(&self, unused: bool, slot: u32, plan: Move, extra: Unrecorded) {
        self.detach_if(unused, slot, plan.attachment);
        self.detach_if(unused, slot, extra.note.unwrap_or(0));
    }

    /// Makes a dead letter of a message whose bytes are not what was pushed, and counts it.
    #[cold]
    pub fn set_aside(&self, actor: &mut Actor, claim: Claim) {
        if self.settle(actor, claim, &Settlement::new(Route::Dead(Reason::Damaged), Tally::Same)) != Err(Fault::Lost) {
            self.mem.add(header::DAMAGED, 1, Pair::Relaxed);
        }
    }

    /// Whether anyone but the holder uses the message now, as a ticket does.
    pub fn is_awaited(&self, actor: &Actor, claim: &Claim) -> bool {
        self.word(claim.slot()).is_pinned() && self.users(claim.slot()).any(|user| user != actor.number())
    }

    /// Renews the lease.
    pub fn progress(&self, actor: &Actor, claim: &Claim) -> Result<(), Fault> {
        let word = self.holding(actor, claim)?;
        let held = State::Held { actor: actor.number(), queue: claim.queue(), report: self.mem.monotonic() };
        self.change(claim.slot(), word, held.word()).map(drop).map_err(|_| Fault::Lost)
    }

    /// Passes a claim from a peer's even actor to its odd one.
    pub fn hand_over(&self, from: &mut Actor, to: &mut Actor, claim: Claim) -> Claim {
        let slot = claim.slot();
        self.enter(to, slot);
        let handed = self.holding(from, &claim).ok().and_then(|word| {
            let State::Held { queue, report, .. } = word.state() else { return None };
            self.change(slot, word, State::Held { actor: to.number(), queue, report }.word()).ok()
        });
        self.leave(from, slot);
        match handed {
            Some(_) => claim.with_turn(to.next_turn(slot)),
            None => claim.with_turn(LOST_TURN),
        }
    }
}
