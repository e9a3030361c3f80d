//! A simulated process's takes and settlements.

use std::collections::btree_map::Entry;

use quoit::engine::Fault;
use quoit::engine::ops::claim::{Route, Settlement};
use quoit::engine::ops::commit::{Fate, Output};
use quoit::engine::ops::take::Taken;
use quoit::engine::parts::conditions::Condition;
use quoit::format::word::{Ending, Reason, State, Tally, Verb};

use super::client::{Seat, begin, draft, duplicate, handle, intent, ledger, read, until};
use super::ledger::{Commit, is_marked, noise};
use super::machine::{Sim, fail, require};
use super::script::{How, NEXT, Op, Send, Spec, To};

/// A claim that has not been settled. It may have been lost.
pub struct Holding {
    taken: Taken,
    message: usize,
    turn: usize,
    body: Vec<u8>,
    /// Which of the seat's actors has it.
    actor: usize,
}

/// The bytes that a settlement attaches.
struct Parcel {
    send: Send,
    route: Route,
    note: Vec<u8>,
    update: Vec<u8>,
    spec: Spec,
}

impl Parcel {
    fn new(sim: &Sim<'_>, holding: &Holding, send: Send) -> Self {
        let route = match send.to {
            To::Place => Route::Place,
            To::Back => Route::Back,
            To::Delay(delay) => Route::Delay(sim.mem.machine.wall.get() + delay),
            To::Wait(delay) => Route::Wait(Some(sim.mem.machine.wall.get() + delay)),
            To::Next => Route::Queue(handle(sim, NEXT)),
            To::Dead => Route::Dead(Reason::Rejected),
        };
        let mut update = noise(!(holding.turn as u64), send.update);
        if let Some(first) = update.first_mut() {
            *first = (!is_marked(&holding.body)).into();
        }
        let spec = ledger(sim).messages[holding.message].spec;
        if !update.is_empty() {
            update.extend(spec.extension());
        }
        let mut intent = intent(sim);
        intent.update = Some(update.clone());
        intent.due = if let Route::Delay(due) | Route::Wait(Some(due)) = route { Some(due) } else { None };
        intent.keeps_place =
            matches!(route, Route::Wait(_)) && sim.mem.machine.settings(holding.taken.claim.queue()).fifo;
        Self { send, route, note: noise(0, send.note), update, spec }
    }

    fn settlement(&self) -> Settlement<'_> {
        Settlement {
            renew: self.send.to == To::Back,
            note: (!self.note.is_empty()).then_some(&self.note),
            update: (!self.update.is_empty()).then(|| self.spec.content(&self.update)),
            ..Settlement::new(self.route, self.send.tally)
        }
    }
}

impl Seat {
    pub fn take(&mut self, sim: &Sim<'_>, queue: u16, how: How) -> bool {
        let id = handle(sim, queue);
        let is_deleted = || !sim.mem.machine.gate(queue).is_of(id);
        if how == How::Waiting {
            let look = || if self.take(sim, queue, How::Plain) { Some(true) } else { is_deleted().then_some(false) };
            return until(sim, Condition::takers(queue), look) == Some(true);
        }
        let (actor, filters, wall) = (&mut self.actors[0], how == How::Matching, sim.mem.machine.wall.get());
        let taker = match self.takers.entry((queue, filters)) {
            Entry::Occupied(known) => known.into_mut(),
            // A taker belongs to the queue that is there once it is made.
            Entry::Vacant(new) => match sim.takes().taker(actor, queue) {
                _ if is_deleted() => return false,
                taker => new.insert(taker),
            },
        };
        begin(sim);
        intent(sim).takes = Some(filters);
        let is_swift = sim.mem.at_once(|| sim.cursors().next_in_run(&taker.cursor).is_some());
        ledger(sim).reached.swift += u32::from(is_swift);
        let taken = match how {
            How::Matching => sim.takes().take_matching(actor, taker, false, |extent| is_marked(&sim.contents().copy(extent))),
            _ => sim.takes().take(actor, taker, how == How::Unfailed),
        };
        let Some(taken) = taken else {
            let ledger = ledger(sim);
            let may_stop =
                is_deleted() || (how == How::Unfailed && ledger.turns.iter().any(|turn| turn.landed.is_some()));
            let missed = ledger.findable(sim.mem.process, queue).next().map(|found| found.0);
            require!(may_stop || missed.is_none(), "p{} finds nothing, but {missed:?} waits", sim.mem.process);
            return false;
        };
        let body = read(sim, taken.extent);
        let Some(turn) = intent(sim).turn else { fail("a take changed no word".into()) };
        let ledger = ledger(sim);
        ledger.require_events(sim.mem.process, 1);
        let number = ledger.turns[turn].message;
        let (message, counts) = (&ledger.messages[number], taken.head.counts());
        require!(message.id == Some(taken.head.identity(taken.claim.slot())), "message {number} changes its id");
        require!(message.bodies.contains(&body), "message {number} is delivered torn");
        let still_valid = |expiry: u64| wall.min(sim.mem.machine.wall.get()) < expiry || ledger.latest_wall != 0;
        require!(message.expiry.is_none_or(still_valid), "message {number} is delivered after it has expired");
        // One that was lost at once may have moved on since.
        if ledger.turns[turn].closed.is_none() {
            require!(body == message.body(), "message {number} is delivered with an old body");
            require!(!filters || is_marked(&body), "message {number} does not pass the filter");
            let (found, due) = ((counts.deliveries, counts.failures), (message.deliveries, message.failures));
            require!(found == due, "message {number} counts {found:?} deliveries and failures, not {due:?}");
        }
        self.held.push_back(Holding { taken, message: number, turn, body, actor: 0 });
        true
    }

    /// Does a holder's operation, and says whether it succeeded.
    pub fn settle(&mut self, sim: &Sim<'_>, mut holding: Holding, op: &Op) -> bool {
        let (claim, number) = (holding.taken.claim, holding.message);
        require!(read(sim, holding.taken.extent) == holding.body, "message {number} changes under its holder");
        intent(sim).turn = Some(holding.turn);
        let actor = &mut self.actors[holding.actor];
        let (outcome, send) = match *op {
            Op::Finish => {
                intent(sim).result = Some(Vec::new());
                let outcome = sim.finishes().finish(actor, claim);
                ledger(sim).require_events(sim.mem.process, (outcome != Err(Fault::Lost)).into());
                (outcome, None)
            }
            Op::FinishWith(len) => {
                let outcome = sim.finishes().finish_with(actor, claim, Some(&result(sim, &holding, len)));
                let over = outcome == Err(Fault::Lost) || ledger(sim).messages[number].is_over();
                require!(over, "message {number} is not finished, for lack of room for its result");
                (outcome, None)
            }
            Op::Settle(send) => {
                (sim.claims().settle(actor, claim, &Parcel::new(sim, &holding, send).settlement()), Some(send))
            }
            // With no outputs this is a plain settlement.
            Op::Commit(Some(send), ref specs) if specs.is_empty() => {
                let parcel = Parcel::new(sim, &holding, send);
                let outcome =
                    sim.commits().attempt(actor, &claim, &Fate::Settle(parcel.settlement()), &[], &mut Vec::new());
                (sim.claims().conclude(actor, claim, outcome), Some(send))
            }
            Op::Commit(send, ref specs) => (self.commit(sim, &holding, send, specs, true), send),
            Op::Attempt(ref specs) => match self.commit(sim, &holding, None, specs, false) {
                Err(Fault::Full) => {
                    let kept = !matches!(ledger(sim).turns[holding.turn].closed, Some((_, true)));
                    require!(kept, "a refused attempt settles message {number}");
                    self.held.push_front(holding);
                    return false;
                }
                outcome => (sim.claims().conclude(&mut self.actors[holding.actor], claim, outcome), None),
            },
            Op::Progress => {
                let was_held = ledger(sim).turns[holding.turn].closed.is_none();
                intent(sim).reports = true;
                let kept = sim.claims().progress(actor, &claim).is_ok();
                let is_held = ledger(sim).turns[holding.turn].closed.is_none();
                require!(if kept { was_held } else { !is_held }, "a report on message {number} answers {kept}");
                self.held.push_front(holding);
                return kept;
            }
            Op::Report(len) => {
                let text = noise(sim.mem.machine.now.get(), len);
                ledger(sim).turns[holding.turn].texts.push(text.clone());
                intent(sim).reports = true;
                let outcome = sim.claims().report(actor, &claim, &text);
                let turn = &mut ledger(sim).turns[holding.turn];
                require!(
                    outcome != Err(Fault::Lost) || turn.closed.is_some(),
                    "a text for message {number} is refused"
                );
                if outcome.is_ok() {
                    turn.shown = turn.texts.len();
                }
                self.held.push_front(holding);
                return outcome.is_ok();
            }
            _ => {
                if holding.actor == 0 {
                    let [even, odd] = &mut self.actors;
                    (holding.taken.claim, holding.actor) = (sim.claims().hand_over(even, odd, claim), 1);
                }
                self.held.push_front(holding);
                return true;
            }
        };
        judge(sim, &holding, send, outcome);
        outcome.is_ok()
    }

    fn commit(
        &mut self,
        sim: &Sim<'_>,
        holding: &Holding,
        send: Option<Send>,
        specs: &[Spec],
        concludes: bool,
    ) -> Result<(), Fault> {
        let inherited = ledger(sim).messages[holding.message].spec.persistent;
        let drafts: Vec<_> = specs.iter().map(|&spec| draft(sim, spec)).collect();
        let commit = ledger(sim).commits.len();
        for &(number, ..) in &drafts {
            let output = &mut ledger(sim).messages[number];
            output.commit = Some(commit);
            output.line.follow_outputs(commit, number);
            output.spec.persistent |= inherited;
        }
        ledger(sim).commits.push(Commit {
            input: holding.message,
            outputs: drafts.iter().map(|draft| draft.0).collect(),
            durable: inherited || specs.iter().any(|spec| spec.persistent),
            forwards: send.is_some_and(|send| send.to == To::Next) && holding.taken.claim.queue() != NEXT,
            decided: None,
            returned: false,
        });
        intent(sim).commit = Some(commit);

        let outputs: Vec<_> = (specs.iter().zip(&drafts))
            .map(|(spec, (_, draft, body))| Output {
                queue: handle(sim, spec.queue),
                draft: *draft,
                content: spec.content(body),
            })
            .collect();
        let parcel = send.map(|send| Parcel::new(sim, holding, send));
        let result = send.is_none().then(|| result(sim, holding, 20));
        let fate = parcel.as_ref().map_or(Fate::Finish(result.as_deref()), |parcel| Fate::Settle(parcel.settlement()));
        let (actor, claim, rooms) = (&mut self.actors[holding.actor], holding.taken.claim, &mut Vec::new());
        let outcome = sim.commits().attempt(actor, &claim, &fate, &outputs, rooms);
        let outcome = if concludes { sim.claims().conclude(actor, claim, outcome) } else { outcome };

        for (&(number, ..), room) in drafts.iter().zip(rooms.iter()).filter(|_| outcome.is_ok()) {
            if ledger(sim).messages[number].id == Some(room.identity) {
                ledger(sim).messages[number].promised.kept = true;
            } else if let Some(first) = duplicate(sim, number, room.identity) {
                ledger(sim).messages[first].promised.vouched = true;
            }
        }
        let mut ledger = ledger(sim);
        let decided = ledger.commits[commit].decided.is_some();
        let told = decided == outcome.is_ok() || matches!(outcome, Err(Fault::Sync(_)));
        require!(told, "a commit answers {outcome:?}, which is not what it did");
        ledger.commits[commit].returned = outcome.is_ok();
        outcome
    }
}

fn result(sim: &Sim<'_>, holding: &Holding, len: usize) -> Vec<u8> {
    intent(sim).result.insert(noise(holding.turn as u64 + (1 << 32), len)).clone()
}

/// Checks that a settlement did what it says, and notes what it has promised.
fn judge(sim: &Sim<'_>, holding: &Holding, send: Option<Send>, outcome: Result<(), Fault>) {
    let mut ledger = ledger(sim);
    let (number, turn) = (holding.message, ledger.turns[holding.turn].clone());
    let Some((state, by_holder)) = turn.closed else { fail(format!("message {number} is still held: {outcome:?}")) };
    let plan = if let State::Moving(plan) | State::Committed(plan) = state { Some(plan) } else { None };
    let honest = match (outcome, send, plan) {
        (Err(Fault::Sync(_)), ..) => true,
        (Err(Fault::Lost), ..) => !by_holder,
        // Only the result is refused.
        (Err(_), None, None) if matches!(state, State::Retired { ending: Ending::Unstored, .. }) => by_holder,
        (Err(_), _, plan) => !by_holder || plan.is_some_and(|plan| plan.verb == Verb::Return && plan.attachment == 0),
        (Ok(()), None, plan) => by_holder && plan.is_none_or(|plan| plan.verb == Verb::Finish),
        (Ok(()), Some(_), None) => false,
        (Ok(()), Some(send), Some(plan)) => {
            let (verb, queue) = match send.to {
                To::Place | To::Delay(_) | To::Wait(_) => (Verb::Return, holding.taken.claim.queue()),
                To::Back => (Verb::Back, holding.taken.claim.queue()),
                To::Next => (Verb::Back, NEXT),
                To::Dead => (Verb::Dead(Reason::Rejected), holding.taken.claim.queue()),
            };
            let planned = (plan.verb, plan.queue, plan.tally, plan.attachment != 0);
            by_holder && planned == (verb, queue, send.tally, send.update != 0)
        }
    };
    require!(honest, "settling message {number} answers {outcome:?}, but the delivery ended in {:?}", turn.closed);

    let update = ledger.intents[sim.mem.process].update.take();
    let message = &mut ledger.messages[number];
    message.promised.outcome |= outcome.is_ok() && send.is_none() && message.spec.persistent;
    message.promised.gone |= message.promised.outcome && (message.spec.group != 0 || message.spec.key != 0);
    // One that was removed on its way has not arrived.
    if let (Ok(()), Some(from), Some(To::Next), None) =
        (outcome, message.left, send.map(|send| send.to), message.ending)
    {
        message.forward_returned(from);
    }
    if let (Ok(()), Some(send), Some(landed)) = (outcome, send, turn.landed) {
        let version = message.bodies.iter().position(|body| Some(body) == update.as_ref());
        message.promised.version = message.promised.version.max(version.unwrap_or(0));
        let may_die = send.to == To::Dead || send.tally == Tally::Failure;
        let is_dead = matches!(landed, State::Dead { .. }) && matches!(message.state, State::Dead { .. });
        message.promised.dead |= may_die && is_dead && message.turn == holding.turn;
    }
}
