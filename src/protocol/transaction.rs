//! Settling an input and pushing its outputs as one step.
//!
//! Stage the outputs, sync, commit by one CAS of the input, sync, list the outputs, sync, settle the
//! input. Before the CAS, recovery frees the outputs; after it, recovery rolls forward. Each sync
//! keeps the disk from showing a step without the one before it.

use super::content::Content;
use super::core::{Core, Fault};
use super::events::Kind;
use super::inflight::Actor;
use super::memory::{Host, Memory, Pair, Rule};
use super::moving::Unrecorded;
use super::push::{Draft, Room};
use super::settle::{Claim, Settlement};
use super::slots::Admission;
use crate::format::record::{Head, PERSISTENT, UNDELAYED};
use crate::format::word::{ASIDE, Ending, Move, State, TIME, Transaction, Verb};

/// A message that a transaction pushes.
#[derive(Clone, Copy, Debug)]
pub struct Output<'a> {
    /// The queue, which exists.
    pub queue: u8,
    /// Its header. The output of a persistent input is made persistent.
    pub draft: Draft,
    /// Its bytes.
    pub content: Content<'a>,
}

/// What becomes of a transaction's input.
#[derive(Clone, Copy, Debug)]
pub enum Fate<'a> {
    /// It is finished, with this result.
    Finish(Option<&'a [u8]>),
    /// It goes on. Not with a delay.
    Settle(Settlement<'a>),
}

impl<M: Memory + Host> Core<M> {
    /// Pushes `outputs` and settles the input, or does neither and sends the input back to its place.
    /// Never waits for room. On success `rooms` says where the outputs went.
    #[cfg(feature = "internals")]
    pub fn commit(
        &self,
        actor: &mut Actor,
        claim: Claim,
        fate: &Fate<'_>,
        outputs: &[Output<'_>],
        rooms: &mut Vec<Room>,
    ) -> Result<(), Fault> {
        let outcome = self.try_commit(actor, &claim, fate, outputs, rooms);
        self.conclude(actor, claim, outcome)
    }

    /// A commit up to its [conclusion](Core::conclude). After `Full` or `TooLarge` nothing has changed, and
    /// the holder may go on with the claim instead of concluding it.
    pub fn attempt(
        &self,
        actor: &mut Actor,
        claim: &Claim,
        fate: &Fate<'_>,
        outputs: &[Output<'_>],
        rooms: &mut Vec<Room>,
    ) -> Result<(), Fault> {
        match fate {
            Fate::Settle(settlement) if outputs.is_empty() => self.send(actor, claim, settlement),
            _ => self.try_commit(actor, claim, fate, outputs, rooms),
        }
    }

    fn try_commit(
        &self,
        actor: &mut Actor,
        claim: &Claim,
        fate: &Fate<'_>,
        outputs: &[Output<'_>],
        rooms: &mut Vec<Room>,
    ) -> Result<(), Fault> {
        rooms.clear();
        let head = self.head(claim.slot());
        // A due time or an update lies outside the header's line, where the disk may hold an earlier one.
        let durable = head.has(PERSISTENT)
            || matches!(fate, Fate::Settle(Settlement { update: Some(_), .. }))
            || outputs.iter().any(|output| output.draft.is_persistent() || output.draft.due != 0);
        let committed = self
            .stage(actor, claim, &head, fate, outputs, rooms)
            .and_then(|()| self.decide_commit(actor, claim, fate, durable));
        match committed {
            Ok((plan, extra)) => {
                let outputs = rooms.iter().map(|room| room.identity.slot);
                let listed = self.roll_forward(actor, outputs, durable);
                listed.and(self.settle_committed(actor, claim.slot(), claim.queue(), plan, extra))
            }
            Err(fault) => {
                rooms.drain(..).for_each(|room| self.abort(actor, &room));
                Err(fault)
            }
        }
    }

    fn stage(
        &self,
        actor: &mut Actor,
        claim: &Claim,
        head: &Head,
        fate: &Fate<'_>,
        outputs: &[Output<'_>],
        rooms: &mut Vec<Room>,
    ) -> Result<(), Fault> {
        self.holding(actor, claim)?;
        let admission = self.admission_for(claim.slot(), head, fate, outputs)?;
        let transaction = Transaction { actor: actor.number(), input: claim.slot(), stamp: head.transaction_stamp() };
        for output in outputs {
            let mut draft = output.draft;
            draft.facts.depth = head.depth() + 1;
            draft.facts.flags |= if draft.due == 0 { UNDELAYED } else { 0 };
            draft.facts.flags |= if head.has(PERSISTENT) { PERSISTENT } else { 0 };
            let room = self.reserve(actor, output.content.shape()?, admission)?;
            rooms.push(room);
            self.fill(&room, &output.content);
            self.seal(&room, &draft);
            let slot = room.identity.slot;
            self.stamp_place(slot, output.queue, ASIDE);
            self.mem.store(self.geo.due(slot), draft.due.min(TIME.max()), Pair::Relaxed);
            self.mem.store(self.geo.slot(slot), State::Staged(transaction).word().0, Pair::Word);
        }
        Ok(())
    }

    /// How much of the reserve a transaction may use, or `TooLarge` if it would not fit an empty store.
    fn admission_for(
        &self,
        slot: u32,
        head: &Head,
        fate: &Fate<'_>,
        outputs: &[Output<'_>],
    ) -> Result<Admission, Fault> {
        let sizes = outputs.iter().map(|output| output.content.body.len() + output.content.extension.len());
        let blocks: usize =
            sizes.filter(|&bytes| bytes > self.geo.inline_bytes()).map(|bytes| self.geo.blocks_for(bytes)).sum();
        if outputs.len() > self.geo.capacity() as usize || blocks as u64 > self.geo.sizes().blocks {
            return Err(Fault::TooLarge);
        }
        let freed = self.content_blocks(slot, head).map_or(0, |run| run.len());
        let exchange = matches!(fate, Fate::Finish(_)) && outputs.len() <= 1 && blocks <= freed;
        Ok(if exchange { Admission::EXCHANGE } else { Admission::growth(head.depth()) })
    }

    fn decide_commit(
        &self,
        actor: &mut Actor,
        claim: &Claim,
        fate: &Fate<'_>,
        durable: bool,
    ) -> Result<(Move, Unrecorded), Fault> {
        // A second round follows only a first pin, which may be a ticket's.
        loop {
            let word = self.holding(actor, claim)?;
            let (plan, extra) = match fate {
                Fate::Settle(settlement) => self.prepare(actor, claim, settlement)?,
                Fate::Finish(result) => {
                    let attachment = self.attach_result(actor, claim.slot(), word, *result)?;
                    let plan = Move { attachment, ..Move::new(actor.number(), claim.queue(), Verb::Finish) };
                    (plan, Unrecorded::default())
                }
            };
            let synced = self.sync_if(durable, actor.number(), Rule::SyncStaged);
            let committed = State::Committed(plan).word().pinned_like(word);
            if synced.is_ok() && self.swap_word(claim.slot(), word, committed).is_ok() {
                return Ok((plan, extra));
            }
            self.unprepare_if(true, claim.slot(), plan, extra);
            synced?;
        }
    }

    /// Lists the staged `outputs` of a transaction that has committed, and clears their bits.
    /// A failed sync is reported, but does not stop it: the commit stands.
    pub(super) fn roll_forward(
        &self,
        actor: &mut Actor,
        outputs: impl Iterator<Item = u32>,
        durable: bool,
    ) -> Result<(), Fault> {
        let synced = self.sync_if(durable, actor.number(), Rule::SyncCommit);
        for slot in outputs {
            self.list_output(actor, slot);
            self.depart(actor, slot);
        }
        synced.and(self.sync_if(durable, actor.number(), Rule::SyncListed))
    }

    fn list_output(&self, actor: &Actor, slot: u32) {
        let (staged, head) = (self.word(slot), self.head(slot));
        let queue = head.place().queue;
        if !self.has_queue(queue) {
            return self.discard(slot, staged);
        }
        let event = self.begin_event(Kind::Push, queue, slot, 0);
        match if head.has(UNDELAYED) { 0 } else { self.mem.load(self.geo.due(slot), Pair::Relaxed) } {
            0 => {
                _ = self.relocate(
                    actor,
                    slot,
                    staged,
                    Move::new(actor.number(), queue, Verb::Back),
                    Unrecorded::default(),
                )
            }
            due => {
                let delayed = State::Delayed { queue, due };
                let when = self.timer(slot, delayed);
                _ = self.change(slot, staged, delayed.word());
                self.arm(slot, when.unwrap_or(due));
            }
        }
        self.end_event(event, true);
    }

    /// Takes an input out of `Committed`, once all its outputs are listed.
    pub(super) fn settle_committed(
        &self,
        actor: &Actor,
        slot: u32,
        from: u8,
        plan: Move,
        extra: Unrecorded,
    ) -> Result<(), Fault> {
        let committed = State::Committed(plan).word();
        if plan.verb == Verb::Finish {
            let event = self.begin_event(Kind::Finish, plan.queue, slot, 0);
            let ended = self.end(slot, committed, Ending::Finished, plan.attachment);
            self.end_event(event, ended.is_ok());
            return Ok(());
        }
        match self.change(slot, committed, State::Moving(plan).word()) {
            Ok(_) => self.move_on(actor, slot, from, plan, extra),
            Err(_) => Ok(()),
        }
    }

    /// Rolls forward the transaction whose input, in `slot`, names a dead or adopted actor.
    pub(super) fn recover_commit(&self, actor: &mut Actor, slot: u32, plan: Move, candidates: &[u32]) {
        let head = self.head(slot);
        let staged = State::Staged(Transaction { actor: plan.actor, input: slot, stamp: head.transaction_stamp() });
        // An output that was on its way to a ring goes before the rest.
        for &slot in candidates {
            match self.word(slot).state() {
                State::Moving(moving) if moving.actor == plan.actor && self.has_queue(moving.queue) => {
                    _ = self.carry_out(actor, slot, moving, Unrecorded::default());
                }
                State::Ready(_) => self.finish_listing(slot, self.word(slot)),
                _ => {}
            }
        }
        let mut outputs: Vec<u32> =
            candidates.iter().copied().filter(|&slot| self.word(slot).state() == staged).collect();
        outputs.sort_by_cached_key(|&slot| self.widen(self.head(slot).place()).rank);
        // The store records a failed sync, and a recoverer has nobody else to tell.
        _ = self.roll_forward(actor, outputs.into_iter(), true);
        _ = self.settle_committed(actor, slot, plan.queue, plan, Unrecorded::default());
    }
}
