//! Settling an input and pushing its outputs as one step.
//!
//! Stage the outputs, sync, commit by one CAS of the input, sync, link the outputs, sync, settle the
//! input. Before the CAS, recovery frees the outputs; after it, recovery rolls forward. Each sync
//! keeps the disk from showing a step without the one before it.

use super::claim::{Claim, Route, Settlement};
use super::moves::Unrecorded;
use super::push::{Draft, Room, Target};
use super::ties::Duplicate;
use crate::engine::parts::actor::Actor;
use crate::engine::parts::contents::Content;
use crate::engine::parts::events::Kind;
use crate::engine::parts::slots::Admission;
use crate::engine::rules::Rule;
use crate::engine::{Fault, Machine};
use crate::format::gate::QueueId;
use crate::format::inside::Stretch;
use crate::format::record::{Head, Identity, PERSISTENT, TIED};
use crate::format::word::{Ending, Move, State, Transaction, Verb, Word};

/// A message that a transaction pushes.
#[derive(Clone, Copy, Debug)]
pub struct Output<'a> {
    /// The queue.
    pub queue: QueueId,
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

view! {
    /// Committing transactions.
    Commits, commits
}

impl<M: Machine> Commits<'_, M> {
    /// [`Commits::attempt_within`] its own share of the reserve.
    #[cfg(feature = "internals")]
    pub fn attempt(
        self,
        actor: &mut Actor,
        claim: &Claim,
        fate: &Fate<'_>,
        outputs: &[Output<'_>],
        rooms: &mut Vec<Room>,
    ) -> Result<(), Fault> {
        self.attempt_within(actor, claim, fate, outputs, rooms, false)
    }

    /// Pushes `outputs` and settles the input, or does neither. It never waits for room. On success `rooms` says where
    /// the outputs went. For one whose key was known, it has the first message's id.
    ///
    /// The caller then [concludes](super::claim::Claims::conclude) the claim. After any fault but `Lost` or `Sync`, nothing has
    /// changed, and it may go on with the claim instead.
    ///
    /// If it `overdraws`, its outputs may take the whole reserve.
    pub fn attempt_within(
        self,
        actor: &mut Actor,
        claim: &Claim,
        fate: &Fate<'_>,
        outputs: &[Output<'_>],
        rooms: &mut Vec<Room>,
        overdraws: bool,
    ) -> Result<(), Fault> {
        rooms.clear();
        let head = self.arena.headers().get(claim.slot());
        if let (Fate::Settle(settlement), []) = (fate, outputs) {
            // A move is one step already, and only has to last.
            self.arena.claims().send(actor, claim, settlement)?;
            return self.arena.disk().sync_if(head.has(PERSISTENT), actor.number(), Rule::SyncCommit);
        }
        // Also for a transient update: the disk may hold an earlier one in the same blocks.
        let durable = head.has(PERSISTENT)
            || matches!(fate, Fate::Settle(Settlement { update: Some(_), .. }))
            || outputs.iter().any(|output| output.draft.is_persistent());
        let route = if let Fate::Settle(settlement) = fate { settlement.route } else { Route::Place };
        match self.stage(actor, claim, &head, (fate, overdraws), outputs, rooms).and_then(|()| {
            self.arena.claims().through_gate(actor, claim, route, |actor| self.decide(actor, claim, fate, durable))
        }) {
            Ok((plan, extra)) => {
                let linked = self.roll_forward(actor, durable, |actor| {
                    for room in rooms.iter_mut() {
                        if let Err(Duplicate(first)) = self.link_output(actor, room.identity.slot) {
                            self.arena.gates().withdraw(room.pass);
                            room.identity = Identity::decode(first);
                        }
                    }
                });
                linked.and(self.settle_input(actor, claim.slot(), claim.queue(), plan, extra))
            }
            Err(fault) => {
                rooms.drain(..).for_each(|room| self.arena.pushes().abort(actor, &room));
                Err(fault)
            }
        }
    }

    fn stage(
        self,
        actor: &mut Actor,
        claim: &Claim,
        head: &Head,
        (fate, overdraws): (&Fate<'_>, bool),
        outputs: &[Output<'_>],
        rooms: &mut Vec<Room>,
    ) -> Result<(), Fault> {
        let (arena, pushes, mut stretch) = (self.arena, self.arena.pushes(), Stretch::default());
        arena.claims().holding(actor, claim)?;
        let admission = self.admission_for(claim.slot(), head, fate, outputs)?;
        let admission = if overdraws { Admission::EXCHANGE } else { admission };
        let staged =
            State::Staged(Transaction { actor: actor.number(), input: claim.slot(), stamp: head.transaction_stamp() });
        for output in outputs {
            let mut draft = output.draft;
            draft.facts.depth = head.depth() + 1;
            draft.facts.flags |= if head.has(PERSISTENT) { PERSISTENT } else { 0 };
            let stays = matches!(fate, Fate::Settle(Settlement { route, .. }) if !matches!(route, Route::Queue(to) if to.number != claim.queue()));
            let target = Target { queue: output.queue, replaces: output.queue.number == claim.queue() && !stays };
            let room =
                pushes.reserve_for(actor, (target, &mut stretch), (output.content.shape()?, &draft), admission)?;
            rooms.push(room);
            arena.contents().write(room.extent, &output.content);
            pushes.seal(&room, &draft);
            let flag = if draft.is_tied() { Word::FREE.pinned() } else { Word::FREE };
            pushes.set_aside(room.identity.slot, output.queue.number, draft.due, staged, flag);
        }
        Ok(())
    }

    /// How much of the reserve a transaction may use, or `TooLarge` if it would not fit an empty store.
    fn admission_for(
        self,
        slot: u32,
        head: &Head,
        fate: &Fate<'_>,
        outputs: &[Output<'_>],
    ) -> Result<Admission, Fault> {
        let (geo, now) = (&self.arena.geo, self.arena.now());
        let sizes = outputs.iter().map(|output| output.content.body.len() + output.content.extension.len());
        let blocks: usize = sizes.filter(|&bytes| bytes > geo.inline_bytes()).map(|bytes| geo.blocks_for(bytes)).sum();
        if outputs.len() > now.capacity() as usize || blocks as u64 > now.sizes().blocks {
            return Err(Fault::TooLarge);
        }
        let freed = self.arena.attachments().content_blocks(slot, head).into_iter().flatten().flatten().count();
        let is_exchange = matches!(fate, Fate::Finish(_)) && outputs.len() <= 1 && blocks <= freed;
        Ok(if is_exchange { Admission::EXCHANGE } else { Admission::growth(head.depth()) })
    }

    fn decide<'f>(
        self,
        actor: &mut Actor,
        claim: &Claim,
        fate: &Fate<'f>,
        durable: bool,
    ) -> Result<(Move, Unrecorded<'f>), Fault> {
        let arena = self.arena;
        // A further round follows only a first stamp, or a first pin, which may be a ticket's.
        loop {
            let word = arena.claims().holding_to_end(actor, claim)?;
            let (plan, extra) = match fate {
                Fate::Settle(settlement) => arena.claims().prepare(actor, claim, settlement)?,
                Fate::Finish(result) => {
                    let attachment = arena.finishes().attach_result(actor, claim.slot(), word, *result)?;
                    (
                        Move { attachment, ..Move::new(actor.number(), claim.queue(), Verb::Finish) },
                        Unrecorded::default(),
                    )
                }
            };
            let synced = arena.disk().sync_if(durable, actor.number(), Rule::SyncStaged);
            if synced.is_ok() && arena.states().commit(claim.slot(), word, plan) {
                return Ok((plan, extra));
            }
            arena.claims().unprepare(claim.slot(), plan, extra);
            synced?;
        }
    }

    /// Has `link` link the staged outputs of a transaction that has committed.
    /// A failed sync is reported, but does not stop it: the commit stands.
    fn roll_forward(self, actor: &mut Actor, durable: bool, link: impl FnOnce(&mut Actor)) -> Result<(), Fault> {
        let synced = self.arena.disk().sync_if(durable, actor.number(), Rule::SyncCommit);
        link(actor);
        synced.and(self.arena.disk().sync_if(durable, actor.number(), Rule::SyncLinked))
    }

    /// Links one, and clears its bit.
    fn link_output(self, actor: &mut Actor, slot: u32) -> Result<(), Duplicate> {
        let linked = self.link_staged(actor, slot);
        self.arena.slots().depart(actor, slot);
        linked
    }

    /// Links an output that stands, or a push that is [alone](Transaction::alone). It frees one whose key is another's.
    pub fn link_staged(self, actor: &Actor, slot: u32) -> Result<(), Duplicate> {
        let (arena, staged, head) = (self.arena, self.arena.states().word(slot), self.arena.headers().get(slot));
        let queue = head.place().queue;
        if !arena.directory().has(queue) {
            arena.endings().discard(actor, slot);
            return Ok(());
        }
        let dead = match staged.state() {
            State::Staged(transaction) if transaction.input == slot => transaction.dead(),
            _ => None,
        };
        if head.has(TIED) {
            let entered = arena.ties().enter(actor, slot, Some(queue).filter(|_| dead.is_none()), head.flags());
            entered.inspect_err(|_| {
                // A failure is recorded in the store, and the commit's next sync meets it.
                _ = arena.disk().sync_if(head.has(PERSISTENT), actor.number(), Rule::SyncFirst);
                arena.endings().discard(actor, slot);
            })?;
        }
        if let Some(reason) = dead {
            let dead = State::Dead { queue, reason, since: arena.mem.wall() };
            arena.states().set_output_aside(slot, staged, dead);
            arena.timers().arm_for(slot, dead);
            return Ok(());
        }
        let event = arena.events().begin(Kind::Push, queue, slot, 0);
        match arena.headers().due(slot) {
            0 => _ = arena.moves().relocate(actor, slot, staged, Move::new(actor.number(), queue, Verb::Back)),
            due => {
                let delayed = State::Delayed { queue, due, in_place: false };
                let when = arena.timers().of(slot, delayed);
                arena.states().set_output_aside(slot, staged, delayed);
                arena.timers().arm(slot, when.unwrap_or(due));
            }
        }
        arena.events().end(event, true);
        Ok(())
    }

    /// Takes an input out of `Committed`, once all its outputs are linked.
    fn settle_input(self, actor: &Actor, slot: u32, from: u16, plan: Move, extra: Unrecorded<'_>) -> Result<(), Fault> {
        let (arena, committed) = (self.arena, State::Committed(plan).word());
        if plan.verb == Verb::Finish {
            let event = arena.events().begin(Kind::Finish, plan.queue, slot, 0);
            arena.events().end(event, arena.slots().end(slot, committed, Ending::Finished, plan.attachment));
            return arena.endings().follow(actor, slot, Some(Ending::Finished));
        } else if arena.states().begin_move(slot, committed, plan) {
            return arena.claims().move_on(actor, slot, from, plan, extra);
        }
        Ok(())
    }

    /// Rolls forward the transaction whose input, in `slot`, names an actor that the caller has adopted.
    pub fn resume(self, actor: &mut Actor, slot: u32, plan: Move, candidates: &[u32]) {
        let (arena, headers) = (self.arena, self.arena.headers());
        let staged =
            State::Staged(Transaction { actor: plan.actor, input: slot, stamp: headers.get(slot).transaction_stamp() });
        // An output that was on its way to a ring goes before the rest.
        for &slot in candidates {
            match arena.states().get(slot) {
                State::Moving(moving) if moving.actor == plan.actor && arena.directory().has(moving.queue) => {
                    _ = arena.moves().carry_out(actor, slot, moving, Unrecorded::default());
                }
                State::Ready(_) => arena.rings().help_link(actor, slot),
                _ => {}
            }
        }
        let mut outputs: Vec<u32> =
            candidates.iter().copied().filter(|&slot| arena.states().get(slot) == staged).collect();
        outputs.sort_by_cached_key(|&slot| arena.parked().widen(headers.get(slot).place()).rank);
        // The store records a failed sync, and a recoverer has nobody else to tell.
        _ = self
            .roll_forward(actor, true, |actor| outputs.into_iter().for_each(|slot| _ = self.link_output(actor, slot)));
        _ = self.settle_input(actor, slot, plan.queue, plan, Unrecorded::default());
    }
}
