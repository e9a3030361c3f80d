//! Judging each change of a state word. One that nobody had the right to make ends the trial at that very step.

use quoit::format::cell::Cell;
use quoit::format::word::{Ending, Move, PROMOTED, Reason, State, Tally, Verb};

use super::ledger::{Ledger, Message, NEVER, Standing, Turn};
use super::machine::{Machine, fail, require};
use super::ties::Keyed;

impl Ledger {
    pub fn word_changed(&mut self, machine: &Machine, process: usize, slot: u32, old: State, new: State) {
        self.vacancies += u64::from(matches!(new, State::Free | State::Retired { .. }));
        match (old, new) {
            (State::Free, State::Writing { .. }) => return self.intents[process].claimed = machine.now.get(),
            (State::Retired { .. }, _) if old.result_owed_by().is_some() => {
                let ended = matches!(new, State::Retired { ending: Ending::Finished | Ending::Unstored, .. });
                require!(ended && new.result_owed_by().is_none(), "slot {slot} owes a result, and becomes {new:?}");
                return self.outcome_changed(machine, slot, new);
            }
            (State::Retired { .. }, State::Kept { .. }) | (State::Kept { .. }, State::Retired { .. }) => {
                return self.outcome_changed(machine, slot, new);
            }
            (State::Writing { actor, .. }, State::Writing { actor: next, .. }) => {
                return require!(actor == next, "p{process} claims slot {slot} under its writer");
            }
            (State::Retired { .. }, State::Free) => return,
            (State::Writing { actor, .. }, State::Free) => {
                let holder = machine.locks.borrow()[usize::from(actor / 2)];
                return require!(holder == Some(process), "p{process} frees slot {slot} under its writer");
            }
            (State::Writing { .. }, _) => self.publish(machine, process, slot),
            _ => {}
        }
        let Some(number) = self.slots[slot as usize] else {
            fail(format!("slot {slot} holds no message, but goes from {old:?} to {new:?}"))
        };
        if let (
            State::Writing { .. } | State::Staged(_) | State::Moving(_) | State::Delayed { .. },
            State::Ready(place),
        ) = (old, new)
        {
            self.arrivals.add(process, place.queue);
        }
        self.messages[number].state = new;
        if let Some(queue) = new.queue().filter(|_| old.queue() != new.queue()) {
            self.arrive(machine, process, number, old, queue);
        }
        self.follow_group(process, number, old, machine.now.get());
        let message = &mut self.messages[number];
        let was_appended = message.is_appended;
        message.is_appended &= old == new;
        if old != new && std::mem::replace(&mut message.blocks, NEVER) != NEVER {
            self.unblocked[usize::from(message.queue)] = machine.now.get();
        }
        if old != new && message.withheld.take().is_some() && matches!(new, State::Parked(_)) {
            message.findable = machine.now.get();
        }
        match (old, new) {
            (State::Held { actor, queue, report: 0 }, State::Held { actor: same, report: 1.., .. })
                if actor == same =>
            {
                let had_none = self.life(queue).settings_since(0).any(|settings| settings.lease == 0);
                require!(had_none, "message {number} had a lease, and no stamp");
            }
            (State::Held { .. }, State::Held { .. }) => self.report(process, number, old != new),
            _ if old == new => {}
            // It was added to a run that had been shut.
            (State::Ready(_), State::Parked(_)) if was_appended => {
                message.findable = message.findable.min(machine.now.get());
            }
            // Its position was lapped before it was listed.
            (State::Ready(_), State::Parked(_)) if message.findable == NEVER => {
                let now = machine.now.get();
                (message.findable, message.standing.until, message.releasing) = (now, now, false);
            }
            (State::Ready(_), State::Ready(_) | State::Parked(_)) | (State::Moving(_), State::Moving(_)) => {}
            (State::Writing { .. }, State::Staged(_)) => {}
            (State::Ready(_) | State::Parked(_), State::Held { .. }) => {
                self.take(process, number);
                self.require_turn(number, !machine.has_failed());
            }
            (State::Ready(_) | State::Parked(_), State::Behind(_)) => {
                require!(message.spec.group != 0, "message {number} waits for a group, and has none");
                require!(!message.line.has_had_turn, "message {number} loses its turn");
                message.findable = NEVER;
            }
            (State::Behind(_), State::Moving(plan)) if plan.verb == Verb::Return => {
                message.moved = (machine.now.get(), Some(plan));
            }
            (State::Delayed { due, .. }, State::Ready(_) | State::Parked(_)) => {
                self.release(machine, process, number, due)
            }
            (_, State::Free | State::Retired { .. }) | (State::Staged(_), State::Writing { .. }) => {
                self.slots[slot as usize] = None;
                self.end(machine, process, number, old);
            }
            (State::Held { .. }, State::Moving(plan) | State::Committed(plan)) => {
                self.leave_holder(machine, process, number, plan);
            }
            (State::Committed(_), State::Moving(_)) => self.require_outputs_listed(number),
            (_, State::Moving(plan)) => self.begin_move(machine, process, number, old, plan),
            (State::Writing { .. } | State::Moving(_) | State::Staged(_), _) => {
                self.land(machine, process, number, old);
                if let (State::Writing { .. }, State::Ready(place)) = (old, new) {
                    self.intents[process].published = Some((machine.now.get(), slot, number, place));
                }
            }
            _ => fail(format!("message {number} goes from {old:?} to {new:?}")),
        }
    }

    /// The word of a message that has ended has changed to `new`, which still shows its outcome.
    fn outcome_changed(&mut self, machine: &Machine, slot: u32, new: State) {
        let id = Some(machine.head(slot).identity(slot));
        let Some(number) = self.messages.iter().position(|message| message.id == id) else { return };
        let message = &mut self.messages[number];
        let is_forgotten = matches!(std::mem::replace(&mut message.state, new), State::Kept { .. });
        let is_early = message.kept_until.is_some_and(|end| machine.wall.get() < end);
        require!(!(is_forgotten && is_early), "the outcome of message {number} is forgotten early");
    }

    fn publish(&mut self, machine: &Machine, process: usize, slot: u32) {
        let (geo, intent) = (&machine.build.geo, &mut self.intents[process]);
        let Some(number) = intent.drafts.pop() else { fail(format!("p{process} publishes what it did not push")) };
        let head = machine.head(slot);
        let id = head.identity(slot);
        require!(self.messages.iter().all(|other| other.id != Some(id)), "message {number} repeats the id {id:?}");
        let message = &mut self.messages[number];
        (message.id, message.moved.0) = (Some(id), intent.claimed);
        self.slots[slot as usize] = Some(number);

        let owner = Cell::new(id.birth, slot + 1).0;
        let blocks: Vec<u32> =
            (0..geo.known().block_count()).filter(|&block| machine.peek(geo.owner(block)) == owner).collect();
        let links = if head.is_in_pieces() {
            blocks.chunk_by(|low, high| low + 1 == *high && *high < geo.adjoining(*low)).count()
        } else {
            0
        };
        let (owned, bytes) = (blocks.len(), message.body().len() + 8 * links);
        let needed = if message.body().len() > geo.inline_bytes() { geo.blocks_for(bytes) } else { 0 };
        let has_note = match machine.word(slot).state() {
            State::Staged(transaction) => transaction.input == slot && transaction.dead().is_some(),
            state => matches!(state, State::Dead { .. }),
        };
        require!(owned == needed || has_note, "message {number} owns {owned} blocks, and needs {needed}");
    }

    fn take(&mut self, process: usize, number: usize) {
        let message = &self.messages[number];
        require!(self.intents[process].takes.is_some(), "p{process} takes message {number} unasked");
        let entry = usize::from(message.queue);
        let is_its_own = self.handles[process][entry] == Some(message.generations[entry]);
        require!(is_its_own, "p{process} takes message {number} from a later queue than its own");
        let began = self.intents[process].began.0;
        let is_fair = self.life(message.queue).since(began).any(|version| version.terms.fair);
        for (other, waiting) in
            self.findable_since(process, message.queue, began.max(message.standing.until.min(message.findable)))
        {
            // Across levels the order is best effort, for messages that come during the take.
            let outranks = waiting.findable <= began && (!is_fair || waiting.standing.level == PROMOTED);
            let counts = outranks || waiting.standing.level == message.standing.level;
            let overtakes = other != number && counts && waiting.standing.is_ahead_of(message.standing);
            require!(!overtakes, "message {number} overtakes message {other}");
        }
        for (other, blocker) in self.blockers(message.queue) {
            let overtakes = blocker.blocks <= began && blocker.standing.is_ahead_of(message.standing);
            require!(!overtakes, "message {number} overtakes message {other}, which waits for its retry");
        }
        let message = &mut self.messages[number];
        (message.findable, message.turn) = (NEVER, self.turns.len());
        let reported = self.intents[process].began.1;
        self.intents[process].turn = Some(message.turn);
        self.turns.push(Turn {
            message: number,
            holder: process,
            reported,
            closed: None,
            landed: None,
            texts: Vec::new(),
            shown: 0,
        });
    }

    fn report(&mut self, process: usize, number: usize, changed: bool) {
        let (turn, intent) = (self.messages[number].turn, &self.intents[process]);
        require!(!changed || intent.turn == Some(turn), "p{process} reports on message {number}, which it has lost");
        if changed && intent.reports {
            self.turns[turn].reported = intent.began.1;
        }
    }

    /// Ends the current delivery of a message, and says whether that is its holder's doing.
    fn close_turn(&mut self, process: usize, number: usize) -> bool {
        let message = &self.messages[number];
        let by_holder = self.intents[process].turn == Some(message.turn);
        self.turns[message.turn].closed = Some((message.state, by_holder));
        by_holder
    }

    /// Whether `process` has been told to do something to this message. If so, it has now done it.
    fn hits_target(&mut self, process: usize, number: usize) -> bool {
        let intent = &mut self.intents[process];
        intent.hit |= intent.target == Some(number);
        intent.target == Some(number)
    }

    fn leave_holder(&mut self, machine: &Machine, process: usize, number: usize, plan: Move) {
        let by_holder = self.close_turn(process, number);
        let requeued = self.hits_target(process, number);
        let settings = self.life(self.messages[number].queue).settings_since(self.intents[process].began.0);
        let lease = settings.map(|settings| settings.lease).filter(|&lease| lease != 0).min();
        let (message, intent) = (&mut self.messages[number], &self.intents[process]);
        require!(plan.verb != Verb::Dead(Reason::Damaged) || message.damaged, "message {number} is torn");
        if !by_holder && !requeued {
            let turn = &self.turns[message.turn];
            let gone = self.killed[turn.holder] || (intent.parts && turn.holder == process);
            let silent = lease.is_some_and(|lease| machine.monotonic.get() - turn.reported > lease);
            require!(gone || silent, "p{process} takes message {number} from a holder that is in its rights");
            require!(plan.tally == Tally::Failure && plan.verb == Verb::Return, "taking back does {plan:?}");
        }
        message.deliveries += 1;
        message.failures += u32::from(matches!(plan.tally, Tally::Failure | Tally::Retry));
        message.reshuffles += u32::from(!matches!(plan.verb, Verb::Return | Verb::Dead(_)) || intent.due.is_some());
        (message.moved, message.queue) = ((machine.now.get(), Some(plan)), plan.queue);
        if plan.attachment != 0 && plan.verb != Verb::Finish {
            message.bodies.extend(intent.update.clone());
        }
        if let (State::Committed(_), Some(commit)) = (message.state, intent.commit) {
            message.result = intent.result.clone().unwrap_or_default();
            self.commits[commit].decided = Some(plan);
        }
    }

    fn begin_move(&mut self, machine: &Machine, process: usize, number: usize, old: State, plan: Move) {
        let asked = self.hits_target(process, number);
        match old {
            State::Staged(_) => self.require_committed(number),
            _ => require!(asked, "p{process} moves message {number} unasked"),
        }
        let message = &mut self.messages[number];
        match old {
            State::Dead { .. } => (message.failures, message.promised.dead) = (0, false),
            State::Delayed { .. } => message.due = None,
            _ => {}
        }
        message.reshuffles += u32::from(!matches!(old, State::Staged(_)));
        message.releasing = false;
        (message.moved, message.findable) = ((machine.now.get(), Some(plan)), NEVER);
    }

    /// A timer fires neither early, nor before one that was due sooner has been listed.
    fn release(&mut self, machine: &Machine, process: usize, number: usize, due: u64) {
        require!(due <= machine.wall.get().max(self.latest_wall), "message {number} is released early");
        let (message, began, now) = (&self.messages[number], self.intents[process].began.0, machine.now.get());
        let (mine, in_place) = (message.timer.1, matches!(message.state, State::Parked(_)));
        require!(in_place == (message.standing.level != 0), "message {number} is released as {:?}", message.state);
        for (other, waiting) in self.present().filter(|found| found.0 != number && !in_place) {
            let (its_due, its) = waiting.timer;
            let unlisted = match waiting.state {
                State::Delayed { .. } => waiting.blocks == NEVER,
                state => waiting.releasing && matches!(state, State::Ready(_)),
            };
            let known = waiting.armed <= began.max(mine.from);
            let sooner = its_due < due || (its_due == due && its.until < mine.from);
            require!(!(unlisted && known && sooner), "message {number} is released before message {other}");
        }
        let message = &mut self.messages[number];
        (message.due, message.reshuffles) = (None, message.reshuffles + 1);
        if in_place {
            message.findable = now;
        } else {
            let level = machine.settings(message.queue).level(message.spec.priority);
            message.standing = Standing { level, from: began, until: NEVER, began };
            (message.releasing, message.lister) = (true, Some(process));
        }
    }

    fn require_committed(&self, number: usize) {
        let Some(commit) = self.messages[number].commit.map(|commit| &self.commits[commit]) else { return };
        require!(commit.decided.is_some(), "output {number} appears, though its transaction did not commit");
        let mut earlier = commit.outputs.iter().take_while(|&&output| output != number);
        let in_order = earlier.all(|&output| !matches!(self.messages[output].state, State::Staged(_)));
        require!(in_order, "output {number} appears out of order");
    }

    fn require_outputs_listed(&self, input: usize) {
        for commit in self.commits.iter().filter(|commit| commit.input == input && commit.decided.is_some()) {
            let staged = commit.outputs.iter().any(|&output| matches!(self.messages[output].state, State::Staged(_)));
            require!(!staged, "input {input} is settled before its outputs appear");
        }
    }

    /// Whether the move that a message has just ended was its last failure. A limit that changed meanwhile counts either way.
    fn is_spent(&self, number: usize) -> bool {
        let message @ &Message { moved: (began, plan), failures, .. } = &self.messages[number];
        let limits = || self.life(message.queue).settings_since(began).map(|settings| settings.max_attempts);
        let is_reached = |limit: u32| limit != 0 && failures >= limit;
        let has_died = matches!(message.state, State::Dead { reason: Reason::Attempts, .. });
        plan.is_some_and(|plan| plan.tally == Tally::Failure)
            && if has_died { limits().any(is_reached) } else { limits().all(is_reached) }
    }

    /// A push or a move has put a message where it waits.
    fn land(&mut self, machine: &Machine, process: usize, number: usize, old: State) {
        if matches!(old, State::Staged(_)) {
            self.require_committed(number);
        }
        let spent = self.is_spent(number);
        let (message, intent, now) = (&mut self.messages[number], &self.intents[process], machine.now.get());
        let (new, settings, (began, plan)) = (message.state, machine.settings(message.queue), message.moved);
        let mut turn = self.turns.get_mut(message.turn).filter(|turn| turn.message == number && turn.landed.is_none());
        let by_holder = turn.is_some() && intent.turn == Some(message.turn);
        turn.iter_mut().for_each(|turn| turn.landed = Some(new));

        let verb = if spent { Verb::Dead(Reason::Attempts) } else { plan.map_or(Verb::Back, |plan| plan.verb) };
        let fresh = |level: u8, until: u64| Standing { level, from: began, until, began };
        let fits = match (new, verb) {
            (State::Ready(_), Verb::Back) => {
                message.standing = fresh(settings.level(message.spec.priority), NEVER);
                message.due.is_none()
            }
            (State::Parked(_), Verb::Promote) => {
                (message.standing, message.findable) = (fresh(PROMOTED, now), now);
                true
            }
            (State::Parked(_), Verb::Return) => {
                message.findable = now;
                if !by_holder {
                    message.standing.from = message.standing.began;
                }
                !by_holder || intent.due.is_none()
            }
            (State::Delayed { due, in_place: kept, .. }, Verb::Back | Verb::Return) => {
                let slot = message.id.map_or(0, |id| id.slot);
                require!(kept == machine.head(slot).place().is_takeable(), "message {number} has the wrong place");
                message.timer = (due, fresh(0, now));
                if kept {
                    message.blocks = now;
                    message.standing.from = if by_holder { message.standing.from } else { message.standing.began };
                } else {
                    message.standing = message.timer.1;
                }
                // Only a live holder can say what it asked for.
                let asked = if verb == Verb::Back || by_holder { message.due.or(intent.due) } else { Some(due) };
                message.due = Some(due);
                // A holder's delay that is over before it begins lasts for a millisecond.
                let soonest = if verb == Verb::Return { machine.wall.get().max(self.latest_wall) + 1 } else { 0 };
                asked.is_some_and(|asked| (asked..=asked.max(soonest)).contains(&due))
                    && if by_holder { kept == intent.keeps_place } else { settings.fifo || !kept }
            }
            (State::Dead { reason, .. }, Verb::Dead(planned)) => reason == planned,
            (State::Dead { .. }, _) => matches!(old, State::Writing { .. } | State::Staged(_)),
            _ => false,
        };
        require!(fits && new.queue() == Some(message.queue), "message {number} lands as {new:?} after {plan:?}");
        (message.lister, message.armed) = (Some(process), NEVER);
    }

    fn end(&mut self, machine: &Machine, process: usize, number: usize, old: State) {
        let by_holder = matches!(old, State::Held { .. }) && self.close_turn(process, number);
        let removed = self.hits_target(process, number);
        if matches!(old, State::Committed(_)) {
            self.require_outputs_listed(number);
        }
        let wall = machine.wall.get().max(self.latest_wall);
        let (dropped, outstayed) = (self.may_drop(process, number, old), self.has_outstayed(process, old, wall));
        let cleared =
            self.intents[process].clears && old.queue().is_some_and(|queue| self.life(queue).deleted.is_some());
        let may_be_duplicate = matches!(old, State::Staged(_)) && self.may_be_duplicate(number);
        // One that is removed on its way may count as of either queue.
        let queue = old.queue().filter(|_| !matches!(old, State::Moving(_)));
        let life = queue.map(|queue| self.life(queue)).filter(|life| life.deleted.is_none());
        let stay = life.map_or(0, |life| life.latest().terms.keep_results);
        let (message, intent) = (&mut self.messages[number], &self.intents[process]);
        let expired = outstayed || message.expiry.is_some_and(|expiry| expiry <= wall);
        let ending = match old {
            State::Staged(_) => {
                let committed = message.commit.is_some_and(|commit| self.commits[commit].decided.is_some());
                require!(!committed || may_be_duplicate, "output {number} of a committed transaction is lost");
                require!(!message.is_relied_on, "message {number} is lost, though it has had a duplicate");
                if may_be_duplicate && (committed || message.commit.is_none()) {
                    message.keyed = Keyed::Duplicate;
                }
                return;
            }
            State::Committed(plan) if plan.verb == Verb::Finish => Ending::Finished,
            _ if by_holder && intent.result.is_some() => {
                message.result = intent.result.clone().unwrap_or_default();
                Ending::Finished
            }
            _ if removed || cleared => Ending::Removed,
            _ if dropped => Ending::Dropped,
            _ if expired && (by_holder || old.owner().is_none()) => Ending::Expired,
            _ => fail(format!("message {number} is lost: p{process} ends it from {old:?}")),
        };
        if let State::Retired { ending: recorded, .. } = message.state {
            let recorded = if recorded == Ending::Unstored { Ending::Finished } else { recorded };
            require!(recorded == ending, "message {number} is marked {recorded:?}, but was {ending:?}");
        }
        (message.ending, message.findable, message.ended_at) = (Some(ending), NEVER, Some(machine.wall.get()));
        message.kept_until = (stay != 0 && ending != Ending::Dropped).then(|| machine.wall.get() + stay);
        message.may_lack_result = matches!(message.state, State::Retired { ending: Ending::Unstored, .. });
        old.queue().into_iter().for_each(|queue| self.count_end(queue, ending));
    }
}
