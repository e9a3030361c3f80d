//! Browsing, tickets, and managing messages that the caller does not hold.

use std::time::Duration;

use quoit::{Error, Id, Orphaned, Snapshot, State, Ticket};

use super::letter::{KEYS, Sieve};
use super::reference::{Life, Place, QUEUES};
use super::session::Session;

impl Session<'_, '_> {
    fn require_snapshots(&self, found: impl IntoIterator<Item = Snapshot>, expected: &[usize]) {
        let found: Vec<Snapshot> = found.into_iter().collect();
        assert_eq!(found.iter().map(|snapshot| snapshot.id()).collect::<Vec<_>>(), self.ids(expected));
        for (snapshot, &index) in found.iter().zip(expected) {
            let record = &self.model.records[index];
            assert_eq!(snapshot.waits_for_group(), self.model.must_wait(index), "{record:?}");
            let knower = record.origin.filter(|_| record.letter.dedup.is_some());
            assert_eq!(snapshot.dedup_queue(), knower.map(|queue| QUEUES[queue].name), "{record:?}");
            assert_eq!(snapshot.progress(), record.progress.as_deref().filter(|_| snapshot.state() == State::InFlight));
            record.require(snapshot);
            assert_eq!(Some(snapshot.state()), record.state());
            assert_eq!(
                snapshot.is_promoted(),
                matches!((&record.life, record.place), (Life::Ready | Life::InFlight(..), Place::Promoted(_)))
            );
            let holder = snapshot.holder().map(|holder| holder.name.as_str());
            match (&record.life, holder, snapshot.due_at(), snapshot.reason()) {
                (Life::Ready, None, None, None) | (Life::Delayed(_), None, Some(_), None) => {}
                (Life::InFlight(consumer, _), Some(name), None, None) if name == consumer.to_string() => {}
                (Life::Dead(reason), None, None, Some(found)) if found == *reason => {}
                _ => panic!("{snapshot:?} is not {record:?}"),
            }
        }
    }

    /// Requires what a peek for so many has `found` to be in an order in which they could be taken.
    fn require_next(&self, found: Vec<Snapshot>, queue: usize, limit: usize, sieve: &Sieve) {
        let (mut rest, mut expected) = (self.model.takeable(queue, sieve), Vec::new());
        for at in 0..limit.min(rest.len()) {
            let (heads, id) = (self.model.heads(queue, &rest), found.get(at).map(|snapshot| snapshot.id()));
            let next = *heads.iter().find(|&&head| Some(self.model.records[head].id) == id).unwrap_or(&heads[0]);
            rest.retain(|&index| index != next);
            expected.push(next);
        }
        self.require_snapshots(found, &expected);
    }

    fn ids(&self, indexes: &[usize]) -> Vec<Id> {
        indexes.iter().map(|&index| self.model.records[index].id).collect()
    }

    /// Compares the sizes of every queue, every ticket, and the standings of the latest messages. None of that writes to the store.
    pub fn compare_sizes(&self) {
        let mut total = 0;
        for (queue, rules) in QUEUES.iter().enumerate() {
            let (mut counts, mut by_priority) = ([0; 4], [0; 10]);
            for record in self.model.records.iter().filter(|record| record.queue == queue) {
                let Some(state) = record.state() else { continue };
                counts[State::ALL.iter().position(|&other| other == state).unwrap()] += 1;
                let priority = match record.place {
                    Place::Level(level, _) => level.0,
                    Place::Promoted(_) => record.letter.priority.unwrap_or(5),
                };
                by_priority[usize::from(priority) - 1] += usize::from(state == State::Ready);
            }
            let stats = self.queue(queue).stats().unwrap();
            assert_eq!([stats.ready, stats.delayed, stats.in_flight, stats.dead], counts, "{}", rules.name);
            assert_eq!((stats.ready_by_priority, stats.damaged), (by_priority, 0));
            assert_eq!(stats.oldest_ready.is_some(), stats.ready != 0);
            let totals = [stats.pushed, stats.finished, stats.dropped, stats.removed, stats.failed];
            assert_eq!((totals, stats.expired), (self.model.totals(queue), 0), "the totals of {}", rules.name);
            assert_eq!(self.queue(queue).ready().unwrap(), stats.ready);
            total += stats.ready;
        }
        assert_eq!(self.stores[0].stats().unwrap().ready, total);
        (0..self.model.records.len()).rev().take(8).for_each(|index| self.compare_standing(index));
        for (ticket, index) in &self.tickets {
            assert_eq!(ticket.try_wait().unwrap(), self.model.records[*index].outcome());
        }
    }

    /// Compares every listing. That pins each message, which takes it off the fast paths, so it is not done after each step.
    pub fn compare_listings(&self) {
        for queue in 0..QUEUES.len() {
            for &state in State::ALL {
                let expected = self.model.listing(queue, state, &Sieve::default());
                self.require_snapshots(self.queue(queue).list(state).unwrap(), &expected);
            }
        }
        (0..self.model.records.len()).for_each(|index| self.compare_standing(index));
        self.compare_sizes();
    }

    pub fn browse(&mut self) {
        let (number, state, sieve) = (self.pick_queue(), self.input.pick(State::ALL), Sieve::read(self.input));
        let (queue, all) = (self.queue(number), &Sieve::default());
        match self.input.below(7) {
            0 => self.require_next(queue.peek().unwrap().into_iter().collect(), number, 1, all),
            1 => {
                let limit = self.input.below(20);
                let found = queue.peek_many(limit, &sieve.filter()).unwrap();
                self.require_next(found, number, limit, &sieve);
            }
            2 => self.require_snapshots(queue.list(state).unwrap(), &self.model.listing(number, state, all)),
            3 => {
                let found: Vec<Id> = queue.ids(state, &sieve.filter()).unwrap().collect();
                assert_eq!(found, self.ids(&self.model.listing(number, state, &sieve)));
            }
            4 => {
                let found = queue.orphans(Orphaned::SilentFor(Duration::ZERO)).unwrap();
                self.require_snapshots(found, &self.model.listing(number, State::InFlight, all));
                assert_eq!(queue.orphans(Orphaned::QueuedFor(Duration::from_secs(3600))).unwrap().count(), 0);
            }
            5 => match queue.peek_many(1, &sieve.filter().fifo()) {
                Ok(found) if QUEUES[number].fifo => self.require_next(found, number, 1, &sieve),
                answer => assert!(!QUEUES[number].fifo && matches!(answer, Err(Error::Conflict { .. }))),
            },
            _ => self.compare_listings(),
        }
    }

    pub fn keep_ticket(&mut self, ticket: Ticket, index: usize) {
        self.model.records[index].users += 1;
        self.model.records[index].has_had_ticket = true;
        self.tickets.push((ticket, index));
    }

    pub fn drop_ticket(&mut self) {
        if let Some((ticket, index)) = self.input.draw(&mut self.tickets) {
            let record = &mut self.model.records[index];
            assert_eq!(ticket.wait_timeout(Duration::ZERO).ok(), record.outcome());
            record.users -= 1;
        }
    }

    /// Acts on one id, which may be of a message that is over, or in another queue.
    pub fn by_id(&mut self) {
        let Some((index, id, number)) = self.pick_message() else { return };
        let (queue, record) = (self.queue(number), &self.model.records[index]);
        let present = record.queue == number && record.state().is_some();
        match self.input.below(7) {
            0 | 1 => assert_eq!(queue.promote(id).unwrap(), present && self.model.promote(index)),
            2 | 3 => assert_eq!(queue.requeue(id).unwrap(), present && self.model.requeue(index)),
            4 => assert_eq!(queue.remove(id).unwrap(), present && self.model.remove(index)),
            5 => self.require_snapshots(queue.get(id).unwrap(), present.then_some(index).as_slice()),
            _ => {
                let ticket = queue.ticket(id).unwrap();
                assert_eq!(ticket.is_some(), present);
                ticket.into_iter().for_each(|ticket| self.keep_ticket(ticket, index));
            }
        }
    }

    pub fn requeue_all(&mut self) {
        let (queue, state) = (self.pick_queue(), self.input.pick(State::ALL));
        let mut expected = self.model.listing(queue, state, &Sieve::default());
        if state == State::Delayed {
            expected.sort_by_key(|&index| self.model.records[index].aside);
        }
        expected.retain(|&index| self.model.requeue(index));
        assert_eq!(self.queue(queue).requeue_all(state).unwrap(), expected.len());
    }

    pub fn remove_many(&mut self) {
        let number = self.pick_queue();
        let (queue, mut states, mut sieve) = (self.queue(number), State::ALL.to_vec(), Sieve::default());
        let removed = match self.input.below(4) {
            0 => queue.remove_all(),
            1 => queue.remove_key(sieve.key.insert(self.input.pick(&KEYS))),
            _ => {
                (states, sieve) = (vec![self.input.pick(State::ALL)], Sieve::read(self.input));
                queue.remove_where(states[0], &sieve.filter())
            }
        };
        let expected: Vec<usize> = states.iter().flat_map(|&state| self.model.listing(number, state, &sieve)).collect();
        assert_eq!(removed.unwrap(), expected.into_iter().filter(|&index| self.model.remove(index)).count());
    }
}
