//! A simulated process's changes to the store and its queues.

use quoit::engine::Fault;
use quoit::engine::parts::parked::Order;
use quoit::format::gate::QueueId;
use quoit::format::steps::Dimension;

use super::client::{Seat, handle, intent, ledger};
use super::machine::{Sim, require};
use super::script::{Change, SETTINGS, SMALL, Version};

impl Seat {
    pub fn grow(&self, sim: &Sim<'_>, dimension: Dimension, size: u64) -> bool {
        let has_grown = sim.regions().grow(self.actors[1].number(), dimension, size, usize::MAX) == Ok(true);
        if has_grown {
            require!(sim.now().size(dimension) >= size, "{dimension:?} has not grown to {size}");
            ledger(sim).sizes.push((dimension, size));
        }
        has_grown
    }

    /// Makes or finds a queue, and pushes to it.
    pub fn create_queue(&mut self, sim: &Sim<'_>, name: &'static str) -> bool {
        intent(sim).creates = Some(name);
        let Ok(queue) = sim.directory().create(self.actors[0].number(), name, SETTINGS[2]) else { return false };
        let (id, mut ledger) = (sim.mem.machine.id(queue), ledger(sim));
        let life = ledger.life_mut(queue);
        require!((life.name, life.generation) == (name, id.generation), "queue {name} is found as {}", life.name);
        life.is_made = true;
        drop(ledger);
        if !self.open(sim, queue) {
            return false;
        }
        let is_whole = sim.directory().name(queue) == name || sim.mem.machine.id(queue) != id;
        require!(is_whole, "queue {name} is not whole");
        self.push(sim, &[SMALL.to(queue)])
    }

    pub fn set(&self, sim: &Sim<'_>, queue: u16, change: Change) -> bool {
        let (id, actor) = (handle(sim, queue), self.actors[1].number());
        intent(sim).edits = Some((id, change));
        let edited = match change {
            Change::Closed(closed) => sim.queues().set_closed(actor, id, closed),
            _ => sim.queues().set(actor, id, |terms| change.to(Version { terms, closed: false }).terms),
        };
        edited.iter().filter_map(|edited| edited.err()).for_each(|fault| require_cause(sim, id, fault));
        if edited != Ok(Ok(())) {
            return false;
        }
        let (now, mut ledger) = (sim.mem.machine.now.get(), ledger(sim));
        let version = ledger.intents[sim.mem.process].version;
        require!(version.is_some(), "{change:?} succeeds, and has no effect");
        version.into_iter().for_each(|index| ledger.life_mut(queue).edited(index, change == Change::Closed(true), now));
        true
    }

    /// Deletes a queue, and clears it away.
    pub fn delete(&mut self, sim: &Sim<'_>, queue: u16, force: bool) -> bool {
        let id = handle(sim, queue);
        intent(sim).deletes = Some((id, force));
        if force {
            ledger(sim).doom(id);
        }
        let deleted = sim.queues().delete(self.actors[1].number(), id, force);
        deleted.iter().filter_map(|deleted| deleted.err()).for_each(|fault| require_cause(sim, id, fault));
        let is_done = deleted == Ok(Ok(true));
        let is_honest = is_done == intent(sim).hit || matches!(deleted, Ok(Err(Fault::Sync(_))));
        require!(is_honest, "deleting queue {queue} answers {deleted:?}, which is not what it did");
        if is_done {
            ledger(sim).life_mut(queue).is_gone = true;
            intent(sim).clears = true;
            sim.queues().clear(&mut self.actors[1]);
        }
        is_done
    }

    pub fn tidy(&mut self, sim: &Sim<'_>) {
        intent(sim).clears = true;
        sim.queues().clear(&mut self.actors[0]);
        sim.recounts().run(self.actors[0].number());
    }

    pub fn has_drained(&self, sim: &Sim<'_>, queue: u16) -> bool {
        let (id, began) = (handle(sim, queue), intent(sim).began.0);
        let has_drained = sim.queues().has_drained(id, self.actors[0].number() / 2, &mut 0);
        if has_drained {
            ledger(sim).drained(sim.mem.process, id, began);
        }
        has_drained
    }

    /// Drops a message for a push that has met `fault`, if the queue is set to. Says whether it did.
    pub fn make_room(&mut self, sim: &Sim<'_>, id: QueueId, fault: Fault) -> bool {
        let gate = sim.mem.machine.gate(id.number);
        if !matches!(fault, Fault::Full | Fault::Limit(_)) || !gate.intake.drops_oldest {
            return false;
        }
        intent(sim).drops = Some(id);
        let mut cursor = sim.cursors().open_in(id.number, Order::Dropping);
        sim.gates().of(id).is_ok()
            && sim.management().drop_oldest(&mut self.actors[0], &mut cursor, fault == Fault::Full)
    }
}

/// A queue refuses a call only for a reason that it has had since the call began.
pub fn require_cause(sim: &Sim<'_>, id: QueueId, fault: Fault) {
    let ledger = ledger(sim);
    let Some(life) = ledger.living(id) else { return };
    let mut versions = life.since(ledger.intents[sim.mem.process].began.0);
    let has_cause = match fault {
        Fault::Deleted(_) => false,
        Fault::Closed(_) => versions.any(|version| version.closed),
        Fault::Limit(_) => versions.any(|version| version.terms.intake.limit != 0),
        _ => true,
    };
    require!(has_cause, "queue {} answers {fault:?} for no reason", id.number);
}
