//! A processor at work: running its steps on a delivery, and carrying out the verdict.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::failure::Mishap;
use super::gate::{Gate, Mode};
use super::jam::{Jam, Outlook};
use super::job::{Directory, Job, Staged, Verdict};
use super::processor::Processor;
use super::shelf::Shelf;
use super::worker::Handler;
use crate::api::{Delivery, Id, Queue, Schedule, Transaction, lock};
use crate::error::{Error, Result};

/// The first and the longest wait before a commit that found no room is tried again.
const BACK_OFF: (Duration, Duration) = (Duration::from_micros(50), Duration::from_millis(50));
/// A wait for room that lasts this long is reported, and an outsize commit then lets others go first for as long.
const STALL: Duration = Duration::from_secs(1);
/// The store's reserve promises every stage room for this many outputs, and this share of the heap.
const ASSURED_OUTPUTS: usize = 16;
const ASSURED_HEAP_SHARE: usize = 64;

pub(super) type Log = Box<dyn Fn(&str) + Send + Sync>;

/// What all processors of a pipeline share.
pub(super) struct Common {
    pub directory: Directory,
    pub log: Log,
    /// The first [`Verdict::Abort`].
    pub aborted: Mutex<Option<String>>,
    pub jam: Jam,
}

pub(super) struct Stage {
    pub processor: Processor,
    pub queue: Queue,
    pub common: Arc<Common>,
    /// Rises as each delivery is begun, and as it is ended. Sequentially consistent, so that a scan of the
    /// store between two equal readings cannot have overlapped a commit.
    begun: AtomicU64,
    ended: AtomicU64,
    shelf: Shelf,
}

impl fmt::Debug for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.processor.fmt(f)
    }
}

/// One of a stage's threads.
pub(super) struct Hand(pub Arc<Stage>, pub Arc<Gate>);

impl Handler for Hand {
    fn handle<'a>(&mut self, job: Delivery<'a>, _: &mut Option<Delivery<'a>>) -> Result<(), Mishap> {
        self.0.handle(job, &self.1)
    }
}

/// What the steps came to.
struct Decision {
    verdict: Verdict,
    staged: Staged,
    /// The last error, if a step had one.
    mishap: Option<Mishap>,
    /// Whether it has stepped aside for room before.
    was_shelved: bool,
}

/// How much room a commit asks for.
#[derive(Clone, Copy)]
struct Demand {
    outputs: usize,
    bytes: usize,
    /// Whether that may be more than the reserve promises.
    is_outsize: bool,
    was_shelved: bool,
}

impl Stage {
    pub fn new(processor: Processor, queue: Queue, common: Arc<Common>) -> Self {
        Self { processor, queue, common, begun: AtomicU64::new(0), ended: AtomicU64::new(0), shelf: Shelf::default() }
    }

    /// How many deliveries it has had, unless it is at work on one.
    pub fn resting_count(&self) -> Option<u64> {
        let ended = self.ended.load(Ordering::SeqCst);
        (self.begun.load(Ordering::SeqCst) == ended).then_some(ended)
    }

    fn handle(&self, delivery: Delivery<'_>, gate: &Gate) -> Result<(), Mishap> {
        self.begun.fetch_add(1, Ordering::SeqCst);
        // The take may have raced with a pause.
        let handled = if gate.mode() == Mode::Pause {
            delivery.release().map_err(Mishap::from)
        } else {
            let (id, decision) = (delivery.id(), self.decide(&delivery));
            self.carry_out(delivery, decision, gate).unwrap_or_else(|error| {
                self.log(id, format_args!("could not be settled: {error}"));
                Err(error.into())
            })
        };
        self.ended.fetch_add(1, Ordering::SeqCst);
        handled
    }

    fn log(&self, id: Id, text: fmt::Arguments<'_>) {
        // A panic in the user's logger must not unsettle the count of deliveries.
        _ = Mishap::catch_panic(|| (self.common.log)(&format!("{}: {id} {text}", self.processor.name)));
    }

    fn decide(&self, delivery: &Delivery<'_>) -> Decision {
        if let Some((verdict, staged)) = self.shelf.take(delivery) {
            return Decision { verdict, staged, mishap: None, was_shelved: true };
        }
        let Processor { steps, on_error, fall_through, .. } = &self.processor;
        let mut job =
            Job { delivery, queue: &self.queue, directory: &self.common.directory, staged: Staged::default() };
        let mut mishap = None;
        for step in steps {
            let before = (*on_error == Verdict::Next).then(|| job.staged.clone());
            match (Mishap::catch(|| step(&mut job)), before) {
                (Ok(Verdict::Next), _) => {}
                (Ok(verdict), _) => return Decision { verdict, staged: job.staged, mishap, was_shelved: false },
                (Err(new), None) => return self.after_error(new),
                (Err(new), Some(before)) => {
                    let note = new.note();
                    self.log(delivery.id(), format_args!("goes on to the next step: {note}"));
                    (job.staged, mishap) = (Staged { note: Some(note), ..before }, Some(new));
                }
            }
        }
        if matches!(fall_through, Verdict::Next | Verdict::Retry) {
            job.staged.note.get_or_insert_with(|| format!("no step of {:?} gave a verdict", self.processor.name));
        }
        Decision { verdict: fall_through.clone(), staged: job.staged, mishap, was_shelved: false }
    }

    fn after_error(&self, mishap: Mishap) -> Decision {
        let staged = Staged { note: Some(mishap.note()), ..Staged::default() };
        Decision { verdict: self.processor.on_error.clone(), staged, mishap: Some(mishap), was_shelved: false }
    }

    /// The outer error is the store's, and the inner one the steps'.
    fn carry_out(&self, mut delivery: Delivery<'_>, decision: Decision, gate: &Gate) -> Result<Result<(), Mishap>> {
        let (id, Decision { verdict, mut staged, mishap, was_shelved }) = (delivery.id(), decision);
        let note = staged.note.clone();
        match verdict {
            Verdict::Finish | Verdict::Forward(_) => {
                let spare = self.is_outsize(&staged).then(|| staged.clone());
                let bytes = staged.bytes + staged.body.as_ref().map_or(0, Vec::len);
                let demand = Demand { outputs: staged.outputs, bytes, is_outsize: spare.is_some(), was_shelved };
                let committed = self
                    .transaction(&verdict, &mut staged)
                    .and_then(|transaction| self.commit(&mut delivery, transaction, demand, gate));
                match committed {
                    Ok(()) => {
                        if let (Verdict::Forward(to), Some(note)) = (&verdict, &note) {
                            self.log(id, format_args!("goes to {to:?}: {note}"));
                        }
                    }
                    Err(error) if delivery.is_settled() => return Err(error),
                    Err(Error::Stopped) => delivery.release()?,
                    // Every message would end the same way, and none is to blame.
                    Err(error @ Error::Deleted { .. }) => {
                        let (verdict, staged) = (Verdict::Abort(error.to_string()), Staged::default());
                        return self.carry_out(delivery, Decision { verdict, staged, mishap, was_shelved }, gate);
                    }
                    Err(Error::Full) => {
                        spare.into_iter().for_each(|staged| self.shelf.put(&delivery, verdict.clone(), staged));
                        delivery.postpone(STALL)?;
                    }
                    // The steps asked for what cannot be. The verdict after an error stages nothing, so this ends.
                    Err(
                        error @ (Error::Invalid(_)
                        | Error::TooLarge { .. }
                        | Error::Conflict { .. }
                        | Error::Expired { .. }
                        | Error::NotDurable { .. }),
                    ) => return self.carry_out(delivery, self.after_error(error.into()), gate),
                    Err(error) => return Err(error),
                }
            }
            Verdict::Next | Verdict::Retry => {
                let note = note.unwrap_or_else(|| format!("a step of {:?} asked for a retry", self.processor.name));
                self.retry(delivery, &note, gate)?;
                return Ok(Err(mishap.unwrap_or_else(|| Mishap::Error(note.into()))));
            }
            Verdict::Postpone(delay) => delivery.defer(delay)?,
            Verdict::Release => delivery.release()?,
            Verdict::DeadLetter(reason) => {
                let parts = [Some(reason), note].into_iter().flatten().filter(|part| !part.is_empty());
                let reason = parts.collect::<Vec<_>>().join(": ");
                delivery.dead_letter(&reason)?;
                self.log(id, format_args!("is a dead letter: {reason}"));
            }
            Verdict::Abort(reason) => {
                lock(&self.common.aborted).get_or_insert(reason);
                gate.set(Mode::Stop);
                delivery.release()?;
            }
        }
        Ok(mishap.map_or(Ok(()), Err))
    }

    fn transaction(&self, verdict: &Verdict, staged: &mut Staged) -> Result<Transaction> {
        let Staged { mut transaction, body, properties, note, .. } = std::mem::take(staged);
        if let Verdict::Forward(to) = verdict {
            transaction.forward(self.common.directory.find(to)?);
            body.into_iter().fold(&mut transaction, Transaction::set_body);
            note.into_iter().fold(&mut transaction, Transaction::set_note);
            for (name, value) in properties {
                transaction.set_property(name, value);
            }
        }
        Ok(transaction)
    }

    /// Whether it may need more room than the reserve promises, and so may have to wait for the messages behind it.
    fn is_outsize(&self, staged: &Staged) -> bool {
        staged.outputs > ASSURED_OUTPUTS || staged.size() > self.queue.store().heap_size() / ASSURED_HEAP_SHARE
    }

    /// Commits, holding the message while there is no room or a queue is closed, so that its steps do not run again.
    /// Gives `Stopped` if the pipeline stops first, and `Full` if the message should let others pass.
    fn commit(
        &self,
        delivery: &mut Delivery<'_>,
        mut transaction: Transaction,
        demand: Demand,
        gate: &Gate,
    ) -> Result<()> {
        let longest = self.queue.lease().map_or(BACK_OFF.1, |lease| BACK_OFF.1.min(lease / 4));
        let (jam, mut nap, mut since, mut reported) = (&self.common.jam, BACK_OFF.0, None, false);
        let (mut outlook, mut next_look) = (Outlook::Draining, None);
        loop {
            // The reserve is kept for the later stages. While they have nothing to do, there is no need to.
            transaction.overdraws = outlook != Outlook::Draining;
            let refusal = match delivery.try_commit(&transaction) {
                Err(error @ (Error::Full | Error::Closed { .. })) if !delivery.is_settled() => error,
                committed => {
                    if since.is_some() {
                        jam.clear(&self.queue, transaction.overdraws);
                    }
                    return committed.map(drop);
                }
            };
            if gate.mode() == Mode::Stop {
                return Err(Error::Stopped);
            }
            if !reported && since.get_or_insert_with(Instant::now).elapsed() >= STALL {
                reported = true;
                match &refusal {
                    Error::Full => {
                        self.log(delivery.id(), format_args!("waits for room: {}", transaction.why_full(&self.queue)?))
                    }
                    closed => self.log(delivery.id(), format_args!("waits, since {closed}")),
                }
            }
            if reported {
                self.queue.shared().still_there()?;
            }
            let is_full = matches!(refusal, Error::Full);
            let (tried, is_pressed) = (outlook, demand.is_outsize || jam.is_overdrawn());
            if !is_full {
                outlook = Outlook::Draining;
            } else if reported || (is_pressed && jam.is_stalled(&self.queue)) {
                jam.stall(&self.queue);
                let now = Instant::now();
                if is_pressed && next_look.is_none_or(|next| now >= next) {
                    outlook = jam.outlook(&self.queue, demand.outputs, self.common.directory.0.values())?;
                    // Counting may read every slot.
                    next_look = Some(now + 20 * now.elapsed());
                }
            }
            if tried == Outlook::Draining && outlook != tried {
                continue;
            }
            let may_step_aside = demand.is_outsize
                && !self.queue.is_fifo()
                && self.shelf.holds_less_than(self.queue.store().heap_size());
            // One that has come round again has let all those behind it try.
            if outlook.is_hopeless() && (demand.was_shelved || !may_step_aside) {
                return Err(self.give_up(delivery.id(), demand, gate));
            }
            if may_step_aside && (reported || (matches!(outlook, Outlook::Jammed(_)) && !demand.was_shelved)) {
                return Err(Error::Full);
            }
            delivery.progress()?;
            std::thread::sleep(nap);
            nap = (2 * nap).min(longest);
        }
    }

    /// Stops the pipeline, since no room will come for a commit.
    fn give_up(&self, id: Id, Demand { outputs, bytes, .. }: Demand, gate: &Gate) -> Error {
        let (name, store) = (&self.processor.name, self.queue.store());
        lock(&self.common.aborted).get_or_insert(format!(
            "the store is full, and none of its messages can leave to make room: processor {name:?} has {outputs} outputs \
             and {bytes} bytes for {id}; give the store more than its capacity of {} and its heap of {} bytes",
            store.capacity(),
            store.heap_size()
        ));
        gate.set(Mode::Stop);
        Error::Stopped
    }

    fn retry(&self, mut delivery: Delivery<'_>, note: &str, gate: &Gate) -> Result<()> {
        let (id, failures) = (delivery.id(), delivery.requeue_count());
        let Processor { schedule, on_exhausted, .. } = &self.processor;
        let delay = match schedule {
            Some(schedule) => schedule.delay(failures),
            None => self
                .queue
                .max_attempts()
                .is_none_or(|limit| failures + 1 < limit)
                .then(|| Schedule::queue_delay(self.queue.waits(), failures)),
        };
        match (delay, on_exhausted, schedule) {
            (None, Some(to), _) => {
                let mut transaction = Transaction::new();
                transaction.forward(self.common.directory.find(to)?).set_note(note);
                let demand = Demand { outputs: 0, bytes: 0, is_outsize: false, was_shelved: false };
                match self.commit(&mut delivery, transaction, demand, gate) {
                    Err(Error::Stopped) if !delivery.is_settled() => return delivery.release(),
                    committed => committed?,
                }
            }
            (_, _, None) => delivery.retry(note)?,
            (Some(delay), _, Some(_)) => delivery.retry_after(delay, note)?,
            (None, None, Some(_)) => delivery.give_up(note)?,
        }
        match (delay, on_exhausted) {
            (Some(delay), _) => self.log(id, format_args!("gets retry {} in {delay:?}: {note}", failures + 1)),
            (None, Some(to)) => self.log(id, format_args!("has no retry left, and goes to {to:?}: {note}")),
            (None, None) => self.log(id, format_args!("has no retry left, and is a dead letter: {note}")),
        }
        Ok(())
    }
}
