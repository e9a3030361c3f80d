//! A queue's life once it is made: changing its settings, closing it, and deleting it.
//!
//! Each of these is done by the entry's only [editor](crate::engine::parts::intents::Intents::edit). Pushes and takes never wait for one.

use super::census::Status;
use super::pin::Withheld;
use crate::engine::machine::Barrier;
use crate::engine::parts::actor::Actor;
use crate::engine::parts::conditions::Condition;
use crate::engine::parts::intents::Intent;
use crate::engine::parts::solo::Domain;
use crate::engine::rules::Rule;
use crate::engine::{Fault, Machine};
use crate::format::directory::Terms;
use crate::format::gate::{Gate, Phase, QueueId};
use crate::format::word::{Ending, State};

/// What an edit came to. It is withheld while the entry has another editor.
pub type Edited<T> = Result<Result<T, Fault>, Withheld>;

view! {
    /// Changing, closing and deleting queues.
    Queues, queues
}

impl<M: Machine> Queues<'_, M> {
    fn edit<T>(self, actor: u16, id: QueueId, work: impl FnOnce(Gate) -> Result<T, Fault>) -> Edited<T> {
        self.arena.intents().edit(actor, id.number, || work(self.arena.gates().of(id)?)).ok_or(Withheld)
    }

    /// Changes the gate of the queue that the caller edits. Only its phase can have changed meanwhile, to open.
    fn change_gate(self, queue: u16, change: impl Fn(Gate) -> Gate) {
        let gates = self.arena.gates();
        while let gate = gates.get(queue)
            && !gates.swap(queue, gate, change(gate))
        {}
    }

    /// Makes every push that has not claimed its slot read the gate anew, and shows the slots of those that have.
    pub fn enforce(self, queue: u16) {
        if self.arena.obeys(Rule::GateShutsRuns) {
            self.arena.runs().shut_every(queue);
        }
        self.arena.mem.heavy_barrier(Barrier::Gate);
    }

    /// Has everyone who waits to push to a queue, or to take from it, look again.
    pub fn wake_all(self, queue: u16) {
        for condition in Condition::of_consumers(queue).into_iter().chain(Condition::OF_PRODUCERS) {
            self.arena.conditions().interrupt(condition);
        }
    }

    fn sync(self, actor: u16) -> Result<(), Fault> {
        self.arena.disk().sync_if(true, actor, Rule::SyncEdit)
    }

    /// Changes a queue's settings to what `change` makes of them. Whether it is FIFO stays. A kill leaves each setting
    /// old or new.
    pub fn set(self, actor: u16, id: QueueId, change: impl FnOnce(Terms) -> Terms) -> Edited<()> {
        let (arena, directory, queue) = (self.arena, self.arena.directory(), id.number);
        self.edit(actor, id, |_| {
            let old = directory.terms(queue);
            let mut new = change(old);
            new.settings.fifo = old.settings.fifo;
            if new.waits != old.waits {
                // An editor that died may have left the disk with the schedule that this overwrites still in force.
                arena.disk().sync_if(true, actor, Rule::SyncBeforeSchedule)?;
                directory.prepare_waits(queue, new.waits);
                self.sync(actor)?;
                directory.switch_waits(queue);
            }
            let gets_limit = old.intake.limit == 0 && new.intake.limit != 0;
            if gets_limit || (new.keep_dead, new.keep_results) != (old.keep_dead, old.keep_results) {
                // A recount also sets the timers of dead letters and results.
                arena.totals().doubt(queue);
            }
            if gets_limit {
                arena.totals().begin_admitting(queue);
            }
            directory.amend(queue, &new);
            self.change_gate(queue, |gate| Gate { intake: new.intake, ..gate });
            if gets_limit {
                self.enforce(queue);
                // A recount that has scanned already may have missed a push which found no limit.
                arena.totals().upset(queue);
            }
            if new.keep_results != 0 {
                arena.solo().interrupt_as(actor, Domain::takes(queue));
            }
            self.wake_all(queue);
            self.sync(actor)
        })
    }

    /// Closes a queue to pushes, or opens it again.
    pub fn set_closed(self, actor: u16, id: QueueId, closed: bool) -> Edited<()> {
        self.edit(actor, id, |_| {
            self.change_gate(id.number, |gate| Gate { closed, ..gate });
            self.enforce(id.number);
            self.wake_all(id.number);
            self.sync(actor)
        })
    }

    /// Whether `slot` has a message of `queue` for which `counts` holds, or one that is on its way in.
    fn concerns(self, slot: u32, queue: u16, counts: impl Fn(State) -> bool) -> bool {
        let state = self.arena.states().get(slot);
        match state.queue() {
            Some(its) => its == queue && counts(state),
            None => self.arena.census().bound_for(slot, state) == Some(queue) && self.arena.obeys(Rule::CountArrivals),
        }
    }

    /// Whether nothing at all is found for which `concerns` holds. `suspect` is the slot to try first, and becomes the one found.
    fn is_without(self, actor: u16, queue: u16, suspect: &mut u32, counts: impl Fn(State) -> bool) -> bool {
        let (arena, concerns) = (self.arena, |&slot: &u32| self.concerns(slot, queue, &counts));
        if arena.has_slot(*suspect) && concerns(suspect) {
            return false;
        }
        // A commit can put its output in a slot that the scan has passed, and free one that it has not reached.
        let entered = arena.totals().figures(queue).entered();
        let is_awaited = arena.intents().is_anothers(actor, Intent::Forward(queue)) && arena.obeys(Rule::CountArrivals);
        let found = arena.reach().slots().find(concerns).inspect(|&slot| *suspect = slot);
        !is_awaited && found.is_none() && arena.totals().figures(queue).entered() == entered
    }

    /// Whether nothing is ready, delayed, or in flight with anyone but the peer `except`.
    pub fn is_idle(self, queue: u16, except: Option<u16>, suspect: &mut u32) -> bool {
        let is_work = |state: State| match state {
            State::Held { actor, .. } => Some(actor / 2) != except,
            _ => Status::of(state).is_some_and(|(_, status)| status != Status::Dead),
        };
        self.is_without(u16::MAX, queue, suspect, is_work)
    }

    /// Whether a queue is closed, and nothing more will come of it for the peer `taker`.
    pub fn has_drained(self, id: QueueId, taker: u16, suspect: &mut u32) -> bool {
        let is_closed = || self.arena.gates().of(id).is_ok_and(|gate| gate.closed);
        if !is_closed() || !self.is_idle(id.number, Some(taker), suspect) {
            return false;
        }
        // Whoever closed it may not have got so far.
        self.enforce(id.number);
        self.is_idle(id.number, Some(taker), suspect) && is_closed()
    }

    /// Deletes a queue, and says whether it did. Unless it is forced, it leaves one that has a message, or is getting one.
    /// [`Queues::clear`] then frees its room and its entry.
    pub fn delete(self, actor: u16, id: QueueId, force: bool) -> Edited<bool> {
        let (gates, queue) = (self.arena.gates(), id.number);
        self.edit(actor, id, |gate| {
            // The disk may still show a message here that has been forwarded. It would go with the queue.
            let sync_departures = || self.arena.disk().sync_if(true, actor, Rule::SyncDepartures);
            if force {
                sync_departures()?;
                self.change_gate(queue, |gate| gate.in_phase(Phase::Deleted));
                self.enforce(queue);
            } else {
                self.change_gate(queue, |gate| gate.in_phase(Phase::Ending));
                self.enforce(queue);
                let is_empty = self.is_without(actor, queue, &mut 0, |_| true);
                let synced = if is_empty { sync_departures() } else { Ok(()) };
                let phase = if is_empty && synced.is_ok() { Phase::Deleted } else { Phase::Open };
                if !gates.swap(queue, gate.in_phase(Phase::Ending), gate.in_phase(phase)) || phase == Phase::Open {
                    return synced.map(|()| false);
                }
            }
            self.wake_all(queue);
            self.sync(actor).map(|()| true)
        })
    }

    /// Removes what is left of deleted queues, and frees each entry that nothing can come into any more.
    pub fn clear(self, actor: &mut Actor) {
        let (arena, number) = (self.arena, actor.number());
        for queue in arena.directory().deleted() {
            arena.intents().edit(number, queue, || {
                let gate = arena.gates().get(queue);
                if gate.phase != Phase::Deleted {
                    return;
                }
                self.enforce(queue);
                let is_left = |state: State| state.queue() == Some(queue);
                for slot in arena.reach().slots() {
                    if let Ok(Some(_)) = arena.pins().pin(actor, slot, is_left) {
                        arena.management().end(actor, slot, Ending::Removed, is_left);
                        arena.slots().unpin(actor, slot);
                    }
                    let word = arena.states().word(slot);
                    if matches!(word.state(), State::Kept { queue: its, .. } if its == queue) {
                        arena.endings().forget(actor, slot, word);
                    }
                }
                if self.is_without(number, queue, &mut 0, |_| true) && self.sync(number).is_ok() {
                    // This sends its takers to look at the gate before they take a later queue's message.
                    arena.parked().disturb(queue);
                    arena.gates().swap(queue, gate, gate.in_phase(Phase::Free));
                }
            });
        }
    }

    /// Whether a queue has a gate that a run would go around.
    pub fn is_guarded(self, queue: u16) -> bool {
        !self.arena.gates().is_wide_open(self.arena.gates().id(queue))
    }
}
