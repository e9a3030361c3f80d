//! What a holder can do with a message, short of finishing it.

use std::num::NonZeroU64;

use super::moves::Unrecorded;
use crate::engine::parts::actor::Actor;
use crate::engine::parts::attachments::{Note, Purpose};
use crate::engine::parts::conditions::Condition;
use crate::engine::parts::contents::Content;
use crate::engine::parts::events::Kind;
use crate::engine::parts::intents::Intent;
use crate::engine::rules::Rule;
use crate::engine::{Fault, Machine};
use crate::format::gate::QueueId;
use crate::format::word::{Count, Move, Place, Reason, State, Tally, Verb, Word};

/// The turn of a claim that was already lost when it was handed over.
const LOST_TURN: u32 = u32::MAX;

/// A bit that is no part of a place.
const TOP: NonZeroU64 = NonZeroU64::new(1 << 63).unwrap();

/// One take of one message. The actor keeps the slot's bit until it settles the claim, lost or not.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Claim {
    // Exactly two words, so that a claim, optional or not, travels in registers.
    slot_and_turn: u64,
    /// The word that the take replaced, with [`TOP`] set.
    source: NonZeroU64,
}

impl Claim {
    #[inline(always)]
    pub(super) fn new(slot: u32, turn: u32, source: Word) -> Self {
        Self { slot_and_turn: u64::from(turn) << 32 | u64::from(slot), source: TOP | source.0 }
    }

    /// The slot.
    #[inline(always)]
    pub const fn slot(&self) -> u32 {
        self.slot_and_turn as u32
    }

    const fn turn(&self) -> u32 {
        (self.slot_and_turn >> 32) as u32
    }

    /// Whether it is known to have been pinned when it was taken.
    #[inline(always)]
    pub const fn was_pinned(&self) -> bool {
        Word(self.source.get()).is_pinned()
    }

    /// Whether this is sure to be the actor's only use of the slot, and so its latest take.
    #[inline(always)]
    pub(super) fn is_only_use(&self, actor: &Actor) -> bool {
        self.turn() == 0 && actor.uses_each_once()
    }

    fn with_turn(self, turn: u32) -> Self {
        Self::new(self.slot(), turn, Word(self.source.get()))
    }

    /// Where it was taken from.
    #[inline(always)]
    pub(super) const fn place(&self) -> Place {
        Place::decode(self.source.get())
    }

    /// The queue that it was taken from.
    #[inline(always)]
    pub const fn queue(&self) -> u16 {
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
    Queue(QueueId),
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
    /// Text that replaces its note. It is cut if there is no room.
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

view! {
    /// Settling claims.
    Claims, claims
}

impl<M: Machine> Claims<'_, M> {
    /// The slot's word, if the claim still holds it.
    pub(super) fn holding(self, actor: &Actor, claim: &Claim) -> Result<Word, Fault> {
        let word = self.arena.states().word(claim.slot());
        let is_mine = matches!(word.state(), State::Held { actor: holder, .. } if holder == actor.number());
        if is_mine && claim.turn() == actor.turn(claim.slot()) { Ok(word) } else { Err(Fault::Lost) }
    }

    /// The same, for a holder that is about to end the message. If its queue keeps results, the word is pinned for that.
    pub(super) fn holding_to_end(self, actor: &Actor, claim: &Claim) -> Result<Word, Fault> {
        loop {
            let word = self.holding(actor, claim)?;
            if word.is_pinned() || !self.arena.directory().keeps_results(claim.queue()) {
                return Ok(word);
            }
            self.arena.states().hold_on(claim.slot(), word, word.pinned());
        }
    }

    /// Ends a claim. If its settlement was refused, the message first goes back to its place: as a
    /// failure if trying again could never help.
    pub fn conclude(self, actor: &mut Actor, claim: Claim, outcome: Result<(), Fault>) -> Result<(), Fault> {
        if let Err(fault) = outcome {
            let tally = if fault == Fault::TooLarge { Tally::Failure } else { Tally::Same };
            _ = self.send(actor, &claim, &Settlement::new(Route::Place, tally));
        }
        self.arena.slots().unpin(actor, claim.slot());
        outcome
    }

    /// Sends a message on its way. If its update does not fit, it goes back to its place unchanged.
    pub fn settle(self, actor: &mut Actor, claim: Claim, settlement: &Settlement<'_>) -> Result<(), Fault> {
        let sent = self.send(actor, &claim, settlement);
        self.conclude(actor, claim, sent)
    }

    /// Tries to send it. The caller then [concludes](Self::conclude) the claim, or after a refusal may try again.
    pub fn send(self, actor: &mut Actor, claim: &Claim, settlement: &Settlement<'_>) -> Result<(), Fault> {
        let (slot, word) = (claim.slot(), self.holding(actor, claim)?);
        let (plan, extra) = self.through_gate(actor, claim, settlement.route, |actor| {
            let (plan, extra) = self.prepare(actor, claim, settlement)?;
            // Also for a transient message: the disk may hold an earlier update of it in the same blocks.
            let synced = self.arena.disk().sync_if(plan.attachment != 0, actor.number(), Rule::SyncBeforeUpdate);
            if synced.is_err() || !self.arena.states().begin_move(slot, word, plan) {
                self.unprepare(slot, plan, extra);
                return synced.and(Err(Fault::Lost));
            }
            Ok((plan, extra))
        })?;
        self.move_on(actor, slot, claim.queue(), plan, extra)
    }

    /// Runs `change`, which makes the message's word name the queue that `route` leads to, if that lets it in.
    pub(super) fn through_gate<T>(
        self,
        actor: &mut Actor,
        claim: &Claim,
        route: Route,
        change: impl FnOnce(&mut Actor) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let (arena, gates) = (self.arena, self.arena.gates());
        let Route::Queue(to) = route else { return change(actor) };
        if to.number == claim.queue() {
            return gates.of(to).and_then(|_| change(actor));
        }
        arena.intents().begin(actor.number(), Intent::Forward(to.number));
        let changed = gates.enter(to, false).and_then(|pass| change(actor).inspect_err(|_| gates.withdraw(pass)));
        arena.intents().end(actor.number());
        if changed.is_ok() && gates.get(claim.queue()).intake.limit != 0 {
            arena.conditions().signal(Condition::ROOM);
        }
        changed
    }

    /// Completes a holder's move. Listeners hear a change of queue as a push to the new one.
    pub(super) fn move_on(
        self,
        actor: &Actor,
        slot: u32,
        from: u16,
        plan: Move,
        extra: Unrecorded<'_>,
    ) -> Result<(), Fault> {
        let events = self.arena.events();
        let event = if plan.queue == from { None } else { events.begin(Kind::Push, plan.queue, slot, plan.attachment) };
        let moved = self.arena.moves().carry_out(actor, slot, plan, extra);
        self.arena.ties().unreserve(extra.reserved);
        events.end(event, true);
        moved
    }

    /// Stores what a settlement attaches, and plans its move.
    pub(super) fn prepare<'s>(
        self,
        actor: &mut Actor,
        claim: &Claim,
        settlement: &Settlement<'s>,
    ) -> Result<(Move, Unrecorded<'s>), Fault> {
        let attachments = self.arena.attachments();
        let keeps_place =
            matches!(settlement.route, Route::Wait(_)) && self.arena.directory().settings(claim.queue()).fifo;
        let renew =
            if let Route::Delay(_) | Route::Wait(_) = settlement.route { !keeps_place } else { settlement.renew };
        let (queue, verb, due) = match settlement.route {
            Route::Place => (claim.queue(), Verb::Return, None),
            Route::Back => (claim.queue(), Verb::Back, None),
            Route::Delay(due) => (claim.queue(), Verb::Return, Some(due)),
            Route::Wait(None) if !keeps_place => (claim.queue(), Verb::Back, None),
            Route::Wait(due) => (claim.queue(), Verb::Return, due),
            Route::Queue(queue) => (queue.number, Verb::Back, None),
            Route::Dead(reason) => (claim.queue(), Verb::Dead(reason), None),
        };
        // After a failed sync the store cannot grow, so the caller must not take this for a lack of room and try again.
        let (ties, cause) = (self.arena.ties(), |fault| self.arena.disk().healthy().err().unwrap_or(fault));
        let reserved =
            if queue == claim.queue() { None } else { ties.reserve(actor, claim.slot(), queue).map_err(cause)? };
        let attachment = match &settlement.update {
            Some(content) => attachments
                .attach(actor, claim.slot(), content, Purpose::Update)
                .map_err(cause)
                .inspect_err(|_| ties.unreserve(reserved))?,
            None => 0,
        };
        let note = settlement.note.map(|note| attachments.prepare_note(actor, claim.slot(), note));
        let plan =
            Move { actor: actor.number(), queue, verb, attachment, count: Count::Owed, tally: settlement.tally, renew };
        Ok((plan, Unrecorded { position: Some(claim.place()), due, note, reserved }))
    }

    /// Frees what was attached for a move that did not begin.
    pub(super) fn unprepare(self, slot: u32, plan: Move, extra: Unrecorded<'_>) {
        self.arena.ties().unreserve(extra.reserved);
        self.arena.attachments().detach(slot, plan.attachment);
        if let Some(Note::Attached(note)) = extra.note {
            self.arena.attachments().detach(slot, note);
        }
    }

    /// Makes a dead letter of a message whose bytes are not what was pushed, and counts it.
    #[cold]
    pub fn set_aside(self, actor: &mut Actor, claim: Claim) {
        if self.settle(actor, claim, &Settlement::new(Route::Dead(Reason::Damaged), Tally::Same)) != Err(Fault::Lost) {
            self.arena.disk().count_damaged(1);
        }
    }

    /// Whether the message's result would be kept, or anyone but the holder uses it now, as a ticket does.
    pub fn is_awaited(self, actor: &Actor, claim: &Claim) -> bool {
        let is_used = || self.arena.rows().users(claim.slot()).any(|user| user != actor.number());
        self.arena.directory().keeps_results(claim.queue())
            || (self.arena.states().word(claim.slot()).is_pinned() && is_used())
    }

    /// Renews the lease.
    pub fn progress(self, actor: &Actor, claim: &Claim) -> Result<(), Fault> {
        let (states, word) = (self.arena.states(), self.holding(actor, claim)?);
        let held = states.held_by(actor, claim.queue()).reported(self.arena.mem.monotonic());
        if states.hold_on(claim.slot(), word, held) { Ok(()) } else { Err(Fault::Lost) }
    }

    /// Renews it, and replaces the message's progress text.
    pub fn report(self, actor: &mut Actor, claim: &Claim, text: &[u8]) -> Result<(), Fault> {
        self.progress(actor, claim)?;
        self.arena.progress().set(actor, claim.slot(), text, |actor| self.holding(actor, claim).is_ok())
    }

    /// Passes a claim from a peer's even actor to its odd one.
    #[inline(always)]
    pub fn hand_over(self, from: &mut Actor, to: &mut Actor, claim: Claim) -> Claim {
        let (slot, states) = (claim.slot(), self.arena.states());
        self.arena.rows().enter(to, slot);
        let mut is_handed =
            claim.turn() == from.turn(slot) && states.hand_over(states.front(slot), claim.queue(), [from, to]);
        while !is_handed && let Ok(State::Held { queue, .. }) = self.holding(from, &claim).map(Word::state) {
            is_handed = states.hand_over(states.front(slot), queue, [from, to]);
        }
        self.arena.rows().leave(from, slot);
        claim.with_turn(if is_handed { to.next_turn(slot) } else { LOST_TURN })
    }
}
