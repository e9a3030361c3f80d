//! Every way to settle a delivery, borrowed or owned.

use std::time::Duration;

use quoit::{Delivery, Error, Id, Outcome, OwnedDelivery, Transaction, Value};

use super::letter::{self, Letter};
use super::reference::{Blame, QUEUES, Route};
use super::session::{Claim, Session};

pub enum Job<'a> {
    Borrowed(Delivery<'a>),
    Owned(OwnedDelivery),
}

/// Runs the same code on either kind of delivery.
macro_rules! either {
    ($job:expr, $name:ident => $call:expr) => {
        match $job {
            Job::Borrowed($name) => $call,
            Job::Owned($name) => $call,
        }
    };
}

/// What a settlement does if it succeeds.
#[derive(Debug, Default)]
struct Plan {
    /// `None` finishes the message.
    route: Option<(Route, Blame)>,
    result: Vec<u8>,
    note: Option<String>,
    body: Option<Vec<u8>>,
    property: Option<Value>,
    outputs: Vec<(usize, Letter)>,
}

/// What the queues that a settlement brings messages to make of them.
#[derive(Default)]
struct Intake {
    is_closed: bool,
    is_over_limit: bool,
    /// Whether one is named more often than its limit.
    is_hopeless: bool,
}

impl Session<'_, '_> {
    pub fn progress(&self, job: &Job<'_>, claim: Claim) {
        match (either!(job, job => job.progress()), self.holds(claim)) {
            (Ok(()), true) => either!(job, job => self.model.records[claim.index].require(job)),
            (Err(Error::Lost), false) => {}
            (answer, holds) => panic!("progress gave {answer:?}; holds: {holds}"),
        }
    }

    /// Replaces the progress text. It is cut to 256 bytes.
    pub fn report(&mut self, claim: Claim, report: impl FnOnce(&str) -> Result<(), Error>) {
        let text = self.input.pick(&["é", "ö"]).repeat(self.input.pick(&[1, 0, 30, 2, 200]));
        let kept = &text[..text.len().min(256)];
        let blocks = self.model.attachment_blocks(kept.len());
        match (report(&text), self.holds(claim)) {
            (Ok(()), true) => {
                let record = &mut self.model.records[claim.index];
                record.progress = (!kept.is_empty()).then(|| kept.into());
                record.runs.push(blocks);
            }
            (Err(Error::Full), true) if !kept.is_empty() && !self.model.surely_fits(0, &[blocks]) => {}
            (Err(Error::Lost), false) => {}
            (answer, holds) => panic!("a report gave {answer:?}; holds: {holds}"),
        }
    }

    /// Settles a delivery in the way that the input says. Past the end of the input, that is by dropping it.
    pub fn settle(&mut self, job: Job<'_>, claim: Claim) {
        let (mut plan, mut ids, now) = (Plan::default(), Vec::new(), Route::Back(Duration::ZERO));
        let mut to = |route: Route, blame: Blame| plan.route = Some((route, blame));
        let answer = match self.input.below(20) {
            0 => {
                to(Route::Place, Blame::Failure);
                drop(job);
                if self.holds(claim) { Ok(()) } else { Err(Error::Lost) }
            }
            1 => {
                to(Route::Place, Blame::Failure);
                either!(job, job => job.fail())
            }
            2 => {
                to(Route::Place, Blame::Failure);
                either!(job, job => job.fail_with(plan.note.insert(letter::note(self.input))))
            }
            3 | 4 => {
                to(Route::Place, Blame::None);
                either!(job, job => job.release())
            }
            5 => {
                to(Route::Place, Blame::None);
                either!(job, job => job.update(plan.body.insert(self.body())))
            }
            6 => {
                to(now, Blame::Failure);
                either!(job, job => job.requeue())
            }
            7 => {
                to(now, Blame::None);
                either!(job, job => job.requeue_silent())
            }
            kind @ 8..=10 => {
                let (delay, note) = (letter::delay(self.input), letter::note(self.input));
                // A wait that holds up a FIFO queue is left to the simulator.
                let in_place = kind == 10 && QUEUES[self.model.records[claim.index].queue].fifo;
                let delay = if in_place { Duration::ZERO } else { delay };
                to(
                    if in_place { Route::Place } else { Route::Back(delay) },
                    [Blame::None, Blame::Failure, Blame::Retry][kind - 8],
                );
                plan.note = Some(note.clone()).filter(|note| kind == 10 && !note.is_empty());
                match kind {
                    8 => either!(job, job => job.postpone(delay)),
                    9 => either!(job, job => job.requeue_after(delay)),
                    _ => either!(job, job => job.retry_after(delay, &note)),
                }
            }
            11 => {
                let queue = self.pick_queue();
                to(Route::Queue(queue), Blame::None);
                either!(job, job => job.forward(&self.queue(queue)))
            }
            12 => {
                to(Route::Dead, Blame::None);
                either!(job, job => job.dead_letter(plan.note.insert(letter::note(self.input))))
            }
            13 => {
                plan.result = self.result();
                either!(job, job => job.finish_with(&plan.result))
            }
            14..17 => {
                let transaction = self.transaction(&mut plan);
                either!(job, job => job.commit(&transaction)).map(|outputs| ids = outputs)
            }
            _ => either!(job, job => job.finish()),
        };
        self.judge_settlement(claim, plan, answer.map(|()| ids));
        self.end_claim(claim);
    }

    /// A result that will not wait for room: it fits, or never could.
    fn result(&mut self) -> Vec<u8> {
        let result = self.body();
        let blocks = self.model.attachment_blocks(result.len());
        let hopeless = blocks as u64 > self.model.sizes.blocks.max(self.model.sizes.spare_blocks);
        if hopeless || self.model.surely_fits(0, &[blocks]) { result } else { Vec::new() }
    }

    fn transaction(&mut self, plan: &mut Plan) -> Transaction {
        let mut transaction = Transaction::new();
        for _ in 0..self.input.below(4) {
            let queue = self.pick_queue();
            let letter = self.letter(queue);
            transaction.push(&self.queue(queue), letter.message());
            plan.outputs.push((queue, letter));
        }
        if !self.input.one_in(2) {
            plan.result = if plan.outputs.is_empty() { self.result() } else { self.body() };
            transaction.set_result(plan.result.clone());
            return transaction;
        }
        let queue = self.pick_queue();
        plan.route = Some((Route::Queue(queue), Blame::None));
        transaction.forward(&self.queue(queue));
        if self.input.one_in(2) {
            transaction.set_body(plan.body.insert(self.body()).clone());
        }
        if self.input.one_in(2) {
            transaction.set_property("p", plan.property.insert(letter::value(self.input)).clone());
        }
        if self.input.one_in(2) {
            transaction.set_note(plan.note.insert(letter::note(self.input)).clone());
        }
        transaction
    }

    fn intake(&self, index: usize, plan: &Plan) -> Intake {
        let (source, mut intake) = (self.model.records[index].queue, Intake::default());
        let target = if let Some((Route::Queue(queue), _)) = plan.route { Some(queue) } else { None };
        for (queue, terms) in self.model.terms.iter().enumerate() {
            let (outputs, is_target) =
                (plan.outputs.iter().filter(|output| output.0 == queue).count(), target == Some(queue));
            let coming = outputs + usize::from(is_target && queue != source);
            if coming != 0 {
                // An output may take the place of an input that leaves.
                let leaving = usize::from(queue == source && !is_target);
                intake.is_closed |= terms.closed;
                intake.is_over_limit |= self.model.excess(queue, coming - leaving) != 0;
            }
            intake.is_hopeless |= terms.limit.is_some_and(|limit| outputs + usize::from(is_target) > limit);
        }
        intake
    }

    fn judge_settlement(&mut self, claim: Claim, plan: Plan, answer: Result<Vec<Id>, Error>) {
        let (index, model) = (claim.index, &*self.model);
        let mut edited = model.records[index].letter.clone();
        plan.body.iter().for_each(|body| edited.body.clone_from(body));
        plan.property.iter().for_each(|value| edited.set_property("p", value.clone()));
        let attached = match (plan.body.is_some() || plan.property.is_some(), plan.result.len()) {
            (true, _) => model.attachment_blocks(edited.size_bound()),
            (false, 0) => 0,
            (false, result) => model.attachment_blocks(result),
        };
        let outputs = plan.outputs.iter().map(|output| model.content_blocks(output.1.size_bound()));
        let runs: Vec<usize> = outputs.chain([attached]).collect();
        let unacceptable = plan.outputs.iter().any(|(queue, letter)| self.is_unacceptable(*queue, letter));
        let oversized = plan.outputs.len() as u64 > model.sizes.capacity
            || runs.iter().sum::<usize>() as u64 > model.sizes.blocks
            || plan.outputs.iter().any(|output| output.1.size_bound() > self.stores[0].max_body());

        let (holds, before) = (self.holds(claim), self.intake(index, &plan));
        let is_tight = before.is_over_limit || !model.surely_fits(plan.outputs.len(), &runs);
        let dropped = self.heed_drops(self.model.records.len());
        assert!(dropped == 0 || is_tight, "{plan:?} drops {dropped} for no reason");
        let (intake, model) = (self.intake(index, &plan), &*self.model);
        let is_let_in = !intake.is_closed && !intake.is_over_limit;
        let refusal = match &answer {
            Ok(ids) if holds && !unacceptable && is_let_in && ids.len() == plan.outputs.len() => None,
            Err(Error::Closed { .. }) if holds && intake.is_closed => Some(Blame::None),
            Err(Error::Invalid(_)) if holds && intake.is_hopeless => Some(Blame::Failure),
            Err(Error::Lost) if !holds => return,
            Err(Error::TooLarge { .. }) if holds && oversized && plan.route.is_none() && plan.outputs.is_empty() => {
                return self.model.end(index, Outcome::ResultLost);
            }
            Err(Error::Full) if holds && (intake.is_over_limit || !model.surely_fits(plan.outputs.len(), &runs)) => {
                Some(Blame::None)
            }
            Err(Error::Conflict { .. }) if unacceptable => Some(Blame::Failure),
            Err(Error::TooLarge { .. } | Error::Invalid(_)) if oversized => Some(Blame::Failure),
            _ => panic!("{plan:?} gave {answer:?} for {:?}; holds: {holds}", model.records[index]),
        };
        if let Some(blame) = refusal {
            if holds {
                self.model.settle(index, Route::Place, blame);
            }
            return;
        }
        for (id, (queue, letter)) in answer.into_iter().flatten().zip(plan.outputs) {
            self.record_arrival(id, queue, letter);
        }
        let record = &mut self.model.records[index];
        record.letter = edited;
        record.runs.push(attached);
        match plan.route {
            Some((route, blame)) => self.model.settle(index, route, blame),
            None => self.model.end(index, Outcome::Finished(plan.result)),
        }
        plan.note.into_iter().for_each(|note| self.record_note(index, note));
    }

    /// A message has been given `note`. If the heap has no room for it, it is cut to what the slot holds.
    pub fn record_note(&mut self, index: usize, note: String) {
        let blocks = self.model.attachment_blocks(note.len());
        let record = &self.model.records[index];
        let kept = if self.model.surely_fits(0, &[blocks]) {
            Some(note)
        } else {
            let found = self.queue(record.queue).get(record.id).unwrap();
            let kept = found.and_then(|found| found.note().map(String::from));
            let ends = self.model.note_rooms().map(|room| (0..=room).rfind(|&end| note.is_char_boundary(end)).unwrap());
            let is_right = |kept: &String| *kept == note || ends.iter().any(|&end| *kept == note[..end]);
            assert!(kept.as_ref().is_none_or(is_right), "{note:?} is cut to {kept:?}");
            kept
        };
        let record = &mut self.model.records[index];
        record.runs.push(blocks);
        record.note = kept;
    }
}
