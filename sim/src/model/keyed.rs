//! Asking by id what has become of a message, and the settings for fair shares, keys and results.

use quoit::{Error, Id, Message, Outcome, QueueOptions, Standing, Store, Ticket};

use super::letter::{DEDUP_KEYS, GROUPS};
use super::queues::handles;
use super::reference::{Keeping, Life, QUEUES, Record, STAY};
use super::scratch;
use super::session::Session;

/// Whether a message can have this standing. In a backup it is not in flight.
fn admits(record: &Record, standing: &Standing, in_backup: bool) -> bool {
    match (&record.life, standing) {
        (Life::Ready | Life::Delayed(_), Standing::Waiting) => true,
        (Life::InFlight(..), Standing::Waiting) => in_backup,
        (Life::InFlight(..), Standing::Running(text)) => !in_backup && *text == record.progress,
        (Life::Dead(_), Standing::Ended(outcome)) => Some(outcome) == record.outcome().as_ref(),
        (Life::Over(_), Standing::Unknown) => record.keeping != Keeping::Yes,
        (Life::Over(its), Standing::Ended(outcome)) => match record.keeping {
            Keeping::No => false,
            Keeping::Perhaps => outcome == its || *outcome == Outcome::ResultLost,
            Keeping::Yes => outcome == its,
        },
        _ => false,
    }
}

impl Session<'_, '_> {
    pub fn compare_standing(&self, index: usize) {
        let record = &self.model.records[index];
        let standing = self.stores[index % 2].standing(record.id).unwrap();
        assert!(admits(record, &standing, false), "{standing:?} for {record:?}");
    }

    /// Keeps a ticket for a message that is there, and checks one for a message that is over.
    pub fn judge_ticket(&mut self, index: usize, ticket: Ticket, for_duplicate: bool) {
        let record = &self.model.records[index];
        assert_eq!(ticket.id(), record.id);
        if record.state().is_some() {
            return self.keep_ticket(ticket, index);
        }
        let outcome = ticket.try_wait().unwrap().expect("a message that is over has an outcome");
        let is_forgotten = for_duplicate && outcome == Outcome::ResultLost && record.keeping != Keeping::Yes;
        assert!(is_forgotten || admits(record, &Standing::Ended(outcome.clone()), false), "{outcome:?} for {record:?}");
    }

    pub fn ask_for_ticket(&mut self) {
        let Some((index, id, _)) = self.pick_message() else { return };
        match self.stores[self.input.below(2)].ticket(id).unwrap() {
            Some(ticket) => self.judge_ticket(index, ticket, false),
            None => assert!(admits(&self.model.records[index], &Standing::Unknown, false), "no ticket for {id}"),
        }
    }

    /// Changes one of those settings. A window only ever closes: a longer one may or may not bring a key back.
    pub fn set_keyed(&mut self) {
        let number = self.pick_queue();
        let (queue, terms, options) = (self.queue(number), &mut self.model.terms[number], QueueOptions::new());
        match self.input.below(8) {
            0..3 if QUEUES[number].fifo => {
                assert!(matches!(queue.set(options.fair(true)), Err(Error::Invalid(_) | Error::Conflict { .. })));
            }
            0..3 => {
                terms.fair = !terms.fair;
                queue.set(options.fair(terms.fair)).unwrap();
            }
            3 => {
                terms.forgets_keys = true;
                queue.set(options.dedup_window(terms.window())).unwrap();
            }
            _ if terms.keeps_results => {
                terms.keeps_results = false;
                scratch::forget_results(&queue);
                let its = self.model.records.iter_mut().filter(|record| record.queue == number && record.is_counted);
                its.for_each(|record| record.keeping = Keeping::No);
            }
            _ => {
                terms.keeps_results = true;
                queue.set(options.keep_results(STAY)).unwrap();
                // It may have the entry of any queue that has been deleted.
                let its = self.model.records.iter_mut().filter(|record| record.queue == number || !record.is_counted);
                let over = its.filter(|record| record.state().is_none() && record.users != 0 && !record.is_dropped);
                over.for_each(|record| record.keeping = Keeping::Perhaps);
            }
        }
        self.queues.iter().for_each(|queues| self.model.terms[number].require(&queues[number]));
    }

    /// Requires a backup to have each group's order, the outcomes that are kept, and exactly the keys that are known. It changes the copy.
    pub fn require_memories(&self, copy: &Store) {
        let (model, queues) = (&*self.model, handles(copy));
        let id_of = |index: usize| model.records[index].id;
        for record in &model.records {
            let standing = copy.standing(record.id).unwrap();
            assert!(admits(record, &standing, true), "{standing:?} for {record:?} in a backup");
        }
        if !model.is_keyed {
            return;
        }
        let messages: Vec<_> = copy.messages().unwrap().filter(|message| message.reason().is_none()).collect();
        for (number, queue) in queues.iter().enumerate() {
            for group in GROUPS {
                let members =
                    messages.iter().filter(|it| (it.destination(), it.group()) == (queue.name(), Some(group)));
                let expected: Vec<Id> = model.members(number, group).into_iter().map(id_of).collect();
                assert_eq!(members.map(|member| member.id()).collect::<Vec<_>>(), expected, "a group in a backup");
            }
            // A closed queue answers a duplicate, and lets nothing in.
            let mut producer = queue.close().and_then(|()| queue.producer()).unwrap();
            for key in DEDUP_KEYS {
                let first = producer.try_push(Message::new("").dedup(key)).ok();
                assert_eq!(first, model.known(number, Some(key)).map(id_of), "key {key} of queue {number} in a backup");
            }
        }
    }
}
