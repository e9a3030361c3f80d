//! Power cuts, and what a rebuild must make of them.

use std::cell::Cell;

use fastrand::Rng;
use quoit::engine::parts::disk::Site;
use quoit::engine::repair::audit::Depth;
use quoit::format::gate::Phase;
use quoit::format::word::{ASIDE, Reason, State, Verb};

use super::client::read;
use super::disk::Disk;
use super::ledger::{Commit, Ledger, Message, NEVER, PROCESSES, Promised, Standing};
use super::lives::Life;
use super::machine::{Machine, Sim, fail, require};
use super::outcomes::ask_all;
use super::script::Version;
use super::table::require_known;
use super::world::{KEEPER, World, site};

/// Opens the store as the library does: it is rebuilt if it has moved, or if it is unsound.
fn open(sim: &Sim<'_>, site: Site) {
    let mut sound = sim.disk().lives_at(site);
    if sound {
        sim.audits().run(Depth::Structure, |_| sound = false, |_| {});
    }
    require!(sound || sim.rebuilds().run(site, |_| {}).is_ok(), "the rebuild fails");
    sim.mem.trim(sim.regions().words());
}

impl World {
    /// Starts to keep track of the disk, which holds everything so far.
    pub fn track_disk(&self) {
        let words = self.machine.words.iter().map(Cell::get).collect();
        *self.machine.disk.borrow_mut() = Some(Disk::new(words, self.machine.end.get()));
    }

    /// Cuts the power, and boots. `seed` and `rng` choose what the disk holds. Nobody has opened the store yet.
    pub fn cut_power(&mut self, seed: u64, rng: &mut Rng) {
        self.scan_topics();
        let old = &self.machine;
        old.say(format_args!("the power is cut"));
        let disk = old.disk.take().expect("the disk is tracked");
        let (words, length) = disk.cut(seed, rng);
        let mut ledger = old.ledger.take();
        if disk.told.is_some() {
            // A disk that drops writes cannot keep a commit whole. The caller has been told.
            ledger.commits.iter_mut().for_each(|commit| commit.durable &= commit.returned);
            ledger.has_lost_writes = true;
        }
        let machine = Machine::new(old.build.clone(), words, length, ledger);
        machine.now.set(old.now.get() + 1);
        machine.wall.set(old.wall.get());
        machine.watched.set(false);
        *self = Self::new(machine, self.boot + 1);
        self.track_disk();
    }

    /// Ends every process. Those that come later are not told of a sync that has failed.
    pub fn close(&mut self) {
        self.scan_topics();
        (0..PROCESSES).for_each(|process| self.kill(process));
        self.machine.watched.set(false);
        if let Some(told) = self.machine.disk.borrow_mut().as_mut().and_then(|disk| disk.told.as_mut()) {
            told.extend(0..PROCESSES);
        }
    }

    /// Starts to open the store, and stops after so many changes. Says whether there were more to come.
    pub fn begin_opening(&mut self, changes: u64) -> bool {
        let site = site(self.boot, 1);
        self.spawn(KEEPER, move |sim, _| open(sim, site));
        self.run_coarsely(KEEPER, changes)
    }

    /// Opens the store, checks what it holds against what was promised, and has the ledger go on from there.
    pub fn reopen(&self) {
        let (sim, machine) = (self.observer(), &self.machine);
        open(&sim, site(self.boot, 2));
        self.audit();
        self.adopt_topics();
        let mut ledger = machine.ledger.take();
        for &(dimension, size) in &ledger.sizes {
            require!(sim.now().size(dimension) >= size, "the growth of {dimension:?} to {size} is lost");
        }
        for queue in sim.directory().numbers() {
            let life = &mut ledger.lives[usize::from(queue)];
            *life = adopt_queue(&sim, queue, life.take());
        }
        let mut names: Vec<String> = sim.directory().queues().map(|queue| sim.directory().name(queue)).collect();
        names.sort_unstable();
        require!(names.windows(2).all(|pair| pair[0] != pair[1]), "two queues have one name: {names:?}");
        let mut found: Vec<Option<State>> = vec![None; ledger.messages.len()];
        for (slot, state) in (0..sim.geo.known().slot_count()).map(|slot| (slot, sim.states().get(slot))) {
            let id = sim.headers().get(slot).identity(slot);
            let number = ledger.messages.iter().position(|message| message.id == Some(id));
            ledger.slots[slot as usize] = match (state, number) {
                // The input of a commit that the rebuild has finished stays retired until its slot is wanted.
                (State::Free | State::Retired { .. } | State::Kept { .. }, _) => None,
                (State::Dead { reason: Reason::Damaged, .. }, _) => fail(format!("slot {slot} is kept, though torn")),
                (
                    State::Ready(_) | State::Parked(_) | State::Behind(_) | State::Delayed { .. } | State::Dead { .. },
                    Some(number),
                ) => {
                    found[number] = Some(state);
                    Some(number)
                }
                _ => fail(format!("the rebuild leaves slot {slot} in {state:?}")),
            };
        }
        for (number, (message, &found)) in ledger.messages.iter().zip(&found).enumerate() {
            require_promises(machine, number, message, found);
        }
        ledger.commits.iter().for_each(|commit| require_all_or_nothing(&ledger, commit, &found));
        ledger.adopt_keys(&found, machine.wall.get());

        let commits = std::mem::take(&mut ledger.commits);
        for (number, message) in ledger.messages.iter_mut().enumerate() {
            let in_doubt = message.commit.take().is_some_and(|at| !(commits[at].durable && commits[at].returned));
            // The disk may have had it staged.
            let is_relinked = message.spec.key != 0 && !(message.spec.persistent && message.promised.kept);
            message.reshuffles += u32::from(in_doubt || is_relinked);
            message.may_lack_result |= !message.spec.persistent || ledger.has_lost_writes;
            adopt(&sim, number, message, found[number]);
        }
        ledger.turns.iter_mut().for_each(|turn| turn.landed = Some(State::Free));
        ledger.killed = Default::default();
        ledger.handles = Default::default();
        ledger.solo_marks = 0;
        ledger.at_work = Default::default();
        ledger.listeners = Default::default();
        *machine.ledger.borrow_mut() = ledger;
        self.count_arrivals_afresh();
        machine.watched.set(true);
        require_known(&sim);
        ask_all(&sim);
    }
}

/// Checks an entry against the queue that it had, and returns the one that it has now.
fn adopt_queue(sim: &Sim<'_>, queue: u16, old: Option<Life>) -> Option<Life> {
    let (machine, gate) = (sim.mem.machine, sim.mem.machine.gate(queue));
    if let Some(old) = old.as_ref().filter(|old| old.is_made && old.deleted.is_none()) {
        require!(gate.is_live() && gate.generation == old.generation, "queue {} is lost", old.name);
    }
    if gate.phase == Phase::Free {
        return None;
    }
    let Some(old) = old.filter(|old| old.generation == gate.generation) else {
        fail(format!("entry {queue} has a queue that nobody made"))
    };
    let (name, mut life) = (old.name, Life::new(machine, queue, old.name));
    (life.is_made, life.totals) = (true, None);
    if gate.phase == Phase::Deleted {
        (life.deleted, life.is_gone) = (Some(true), true);
        return Some(life);
    }
    require!(!old.is_gone, "queue {name} is back, though it was deleted");
    require!(sim.directory().name(queue) == name, "queue {name} has lost its name");
    // Each setting may be from a moment of its own.
    let is_kept = |same: fn(&Version, &Version) -> bool| {
        old.versions[old.kept..].iter().any(|version| same(&version.1, life.latest()))
    };
    let is_whole = is_kept(|one, other| (one.closed, one.terms.intake) == (other.closed, other.terms.intake))
        && is_kept(|one, other| one.terms.settings == other.terms.settings)
        && is_kept(|one, other| one.terms.keep_dead == other.terms.keep_dead)
        && is_kept(|one, other| one.terms.fair == other.terms.fair)
        && is_kept(|one, other| one.terms.dedup_window == other.terms.dedup_window)
        && is_kept(|one, other| one.terms.keep_results == other.terms.keep_results)
        && is_kept(|one, other| one.terms.waits == other.terms.waits);
    require!(is_whole, "a setting of queue {name} is torn, or has lost a change");
    Some(life)
}

fn require_promises(machine: &Machine, number: usize, message: &Message, found: Option<State>) {
    let (promised, persistent) = (message.promised, message.spec.persistent);
    // One that is in a deleted queue is as good as lost.
    let Some((state, queue)) =
        found.zip(found.and_then(State::queue)).filter(|&(_, queue)| machine.gate(queue).is_live())
    else {
        let may_go = message.is_over() || message.is_doomed;
        return require!(!message.is_safe() || may_go, "message {number} is lost");
    };
    let is_at_home = message.generations[usize::from(queue)] == machine.gate(queue).generation;
    require!(is_at_home, "message {number} is in a queue that it was never sent to");
    require!(promised.left != Some(queue), "message {number} is back in the group that it has left");
    require!(!promised.gone, "message {number} is back, though it was gone for good");
    require!(!(persistent && promised.dead) || matches!(state, State::Dead { .. }), "dead letter {number} lives");
    // Until it is moved, its delay is the one that it was pushed with.
    let due = if let State::Delayed { due, .. } = state { Some(due) } else { None };
    require!(
        message.reshuffles != 0 || due == message.due,
        "message {number} is due at {due:?}, not {:?}",
        message.due
    );
}

fn require_all_or_nothing(ledger: &Ledger, commit: &Commit, found: &[Option<State>]) {
    let (number, input) = (commit.input, &ledger.messages[commit.input]);
    let appeared = commit.outputs.iter().any(|&output| found[output].is_some());
    let Some(plan) = commit.decided else {
        return require!(!appeared, "a transaction on message {number} has outputs, though it did not commit");
    };
    if !commit.durable {
        return;
    }
    let was_safe = input.spec.persistent && input.promised.kept;
    // An input that stays in its queue looks the same either way.
    let (settled, unsettled) = match found[number] {
        None => (was_safe && plan.verb == Verb::Finish, false),
        Some(_) if plan.verb == Verb::Finish => (false, true),
        Some(state) => (commit.forwards && state.queue() == Some(plan.queue), state.queue() != Some(plan.queue)),
    };
    let is_over = |output: usize| ledger.messages[output].is_over();
    if commit.returned || appeared || settled || commit.outputs.iter().any(|&output| is_over(output)) {
        let is_there = |number: usize| found[number].is_some() || is_over(number) || ledger.messages[number].is_doomed;
        let is_lost = |&output: &usize| {
            let stands_in =
                |first: usize| ledger.messages[first].shares_key(&ledger.messages[output]) && is_there(first);
            !is_there(output) && !(0..found.len()).any(stands_in)
        };
        let whole = !commit.outputs.iter().any(is_lost);
        require!(whole, "a transaction on message {number} has lost outputs");
        let undone = unsettled && (commit.forwards || plan.verb == Verb::Finish);
        require!(!undone, "a transaction on message {number} has taken effect, but its input is back");
    }
}

/// Makes the ledger's entry say what the store now holds, and keeps all that is known of the order.
fn adopt(sim: &Sim<'_>, number: usize, message: &mut Message, found: Option<State>) {
    let (Some(state), Some(id)) = (found, message.id) else {
        let (kept, outcome) = (message.is_safe() && message.is_over(), message.promised.outcome);
        (message.state, message.promised) =
            (State::Free, Promised { gone: true, kept, outcome, ..Promised::default() });
        message.kept_until.take_if(|_| !outcome);
        return;
    };
    let (head, now) = (sim.headers().get(id.slot), sim.mem.machine.now.get());
    let body = sim.attachments().verified_content(id.slot, &head).map(|extent| read(sim, extent));
    let oldest = if message.spec.persistent { message.promised.version } else { 0 };
    let Some(body) = body.filter(|body| message.bodies[oldest..].contains(body)) else {
        fail(format!("message {number} is torn, or has lost an update"))
    };
    let place = state.place();
    let (from, until) = match message.reshuffles {
        0 => (message.standing.began, message.standing.until.min(now)),
        _ => (message.born, now),
    };
    let kept = Some(head.place()).filter(|_| matches!(state, State::Delayed { in_place: true, .. }));
    let is_aside = matches!(state, State::Dead { .. } | State::Delayed { in_place: false, .. });
    require!(!is_aside || head.place().level == ASIDE, "message {number} has no order stamp");
    let standing = Standing { level: place.or(kept).map_or(0, |place| place.level), from, until, began: from };
    let due = if let State::Delayed { due, .. } = state { Some(due) } else { None };
    message.adopt_line(state, now);
    *message = Message {
        spec: message.spec.to(state.queue().unwrap_or(message.queue)),
        entered: 0..0,
        is_doomed: state.queue().is_some_and(|queue| !sim.mem.machine.gate(queue).is_live()),
        bodies: vec![body],
        state,
        queue: state.queue().unwrap_or(message.queue),
        standing,
        timer: (due.unwrap_or(0), standing),
        releasing: false,
        is_appended: false,
        withheld: None,
        blocks: kept.map_or(NEVER, |_| now),
        findable: if matches!(state, State::Ready(_) | State::Parked(_)) { now } else { NEVER },
        reshuffles: 0,
        lister: None,
        armed: now,
        due,
        deliveries: head.counts().deliveries,
        failures: head.counts().failures,
        ending: None,
        ended_at: None,
        kept_until: None,
        result: Vec::new(),
        left: None,
        promised: Promised { kept: true, dead: matches!(state, State::Dead { .. }), ..Promised::default() },
        ..message.clone()
    };
}
