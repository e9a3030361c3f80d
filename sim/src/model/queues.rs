//! Growing and backing up the store, and changing, closing and deleting its queues.

use std::fs;

use quoit::{Error, Filter, Id, Outcome, Queue, QueueOptions, Resize, State, Store};

use super::letter::Sieve;
use super::reference::{Keeping, Life, QUEUES, Terms};
use super::scratch;
use super::session::Session;

/// The most times that a store grows.
const GROWTHS: usize = 12;

/// Each queue of a store, in the order of [`QUEUES`].
pub fn handles(store: &Store) -> Vec<Queue> {
    QUEUES.iter().map(|rules| store.queue(rules.name).unwrap()).collect()
}

impl Session<'_, '_> {
    pub fn resize(&mut self) {
        let (store, old) = (&self.stores[self.input.below(2)], self.model.sizes);
        let more = self.input.pick(&[1, 3, 0, 20, 70]);
        let mut new = old;
        match self.input.below(6) {
            _ if self.model.growths == GROWTHS => {}
            0..3 => new.capacity += more,
            3 | 4 => new.blocks += more,
            _ => new.peers += more,
        }
        new.spare_blocks =
            if new.blocks == old.blocks { old.spare_blocks } else { old.spare_blocks.max(new.blocks / 8) };
        let [capacity, heap, peers] = [new.capacity, new.blocks * new.block_size, new.peers].map(|size| size as usize);
        store.resize(Resize::new().capacity(capacity).heap(heap).peers(peers)).unwrap();
        assert!(matches!(store.resize(Resize::new().capacity(capacity - 1)), Err(Error::Invalid(_))));
        for store in &self.stores {
            assert_eq!([store.capacity(), store.heap_size(), store.peers()], [capacity, heap, peers]);
        }
        self.model.growths += usize::from(new != old);
        self.model.joints += usize::from(new.blocks != old.blocks);
        self.model.sizes = new;
    }

    /// Changes one setting of a queue, closes it or opens it again.
    pub fn set(&mut self) {
        let number = self.pick_queue();
        let (queue, terms, options) = (self.queue(number), &mut self.model.terms[number], QueueOptions::new());
        let changed = match self.input.below(8) {
            0 | 1 => {
                terms.limit = self.input.pick(&[None, Some(3), Some(1), Some(2), Some(8)]);
                queue.set(options.limit(terms.limit))
            }
            2 | 3 => {
                terms.drops_oldest = !terms.drops_oldest;
                queue.set(options.when_full(terms.when_full()))
            }
            4 => {
                terms.max_attempts = self.input.pick(&[None, Some(1), Some(2), Some(5)]);
                queue.set(options.max_attempts(terms.max_attempts))
            }
            choice => {
                terms.closed = choice == 5;
                if terms.closed { queue.close() } else { queue.reopen() }
            }
        };
        changed.unwrap();
        self.queues.iter().for_each(|queues| self.model.terms[number].require(&queues[number]));
    }

    /// Deletes a queue if it may, and makes another with its name.
    pub fn delete(&mut self) {
        let (number, force) = (self.pick_queue(), self.input.one_in(2));
        let (old, rules) = (self.queue(number), &QUEUES[number]);
        let is_kept = !force && self.model.held(number) != 0;
        match if force { old.force_delete() } else { old.delete() } {
            Err(Error::NotEmpty { .. }) if is_kept => return,
            answer => assert!(answer.is_ok() && !is_kept, "deleting queue {number} gave {answer:?}"),
        }
        for index in 0..self.model.records.len() {
            if self.model.records[index].queue == number {
                self.model.remove(index);
                self.model.records[index].is_counted = false;
                self.model.records[index].keeping = Keeping::No;
            }
            self.model.records[index].origin.take_if(|origin| *origin == number);
        }
        self.contracts.iter_mut().for_each(|contract| contract.deleted[number] = true);
        assert!(matches!(self.stores[0].queue(rules.name), Err(Error::NoSuchQueue { .. })));

        self.model.terms[number] = Terms::new(rules);
        self.stores[1].create_queue_with(rules.name, self.model.terms[number].options(rules)).unwrap();
        self.queues = self.stores.each_ref().map(handles);
        let pushes = self.producers[2 * number..][..2].iter_mut().filter_map(Option::take);
        let pushes = pushes.map(|mut producer| producer.try_push("").map(drop));
        for answer in pushes.chain([old.stats().map(drop), old.close(), old.force_delete()]) {
            assert!(matches!(answer, Err(Error::Deleted { .. })), "a deleted queue gave {answer:?}");
        }
    }

    /// Notes what the latest call has dropped, and says how many those are. Each must be the oldest of the lowest priority,
    /// among the messages that came before the one at `first_new`. Dropping for room passes those that have tickets,
    /// and a producer comes back to them only once it finds no others.
    pub fn heed_drops(&mut self, first_new: usize) -> usize {
        let mut count = 0;
        for queue in (0..QUEUES.len()).filter(|&queue| self.model.terms[queue].drops_oldest).collect::<Vec<_>>() {
            let ready: Vec<Id> = self.queue(queue).ids(State::Ready, &Filter::new()).unwrap().collect();
            let mut passed = None;
            for index in self.model.droppable(queue) {
                let record = &mut self.model.records[index];
                if !ready.contains(&record.id) {
                    assert_eq!(passed, None, "{record:?} is dropped out of turn");
                    (record.life, record.is_dropped, count) = (Life::Over(Outcome::Removed), true, count + 1);
                } else if index < first_new && !record.has_had_ticket {
                    passed = Some(index);
                }
            }
        }
        count
    }

    /// Requires a copy to have the store's sizes, its queues and its messages. Those in flight are ready there.
    pub fn back_up(&self) {
        let (store, model) = (&self.stores[0], &*self.model);
        let path = store.path().with_extension("backup");
        let count = store.backup(&path).unwrap();
        assert_eq!(count as usize, (0..QUEUES.len()).map(|queue| model.held(queue)).sum());
        assert_eq!(Store::check(&path, |_, _| {}).unwrap().problems, [""; 0]);
        let copy = scratch::options().open(&path).unwrap();
        assert!(copy.capacity() >= store.capacity() && copy.heap_size() >= store.heap_size());
        for (number, queue) in handles(&copy).iter().enumerate() {
            model.terms[number].require(queue);
            let listing = |state| model.listing(number, state, &Sieve::default());
            let mut ready = [State::Ready, State::InFlight].map(listing).concat();
            ready.sort_by_key(|&index| model.records[index].place);
            let others = [State::Delayed, State::Dead].map(|state| (state, listing(state)));
            for (state, expected) in others.into_iter().chain([(State::Ready, ready)]) {
                let found: Vec<_> = queue.list(state).unwrap().collect();
                assert_eq!(found.len(), expected.len(), "{state} in queue {number} of a backup");
                // The messages of a group change places, to come in its order.
                let (grouped, others): (Vec<usize>, Vec<usize>) =
                    expected.iter().partition(|&&index| model.records[index].letter.group.is_some());
                let in_order = found.iter().filter(|found| found.group().is_none());
                in_order.zip(others).for_each(|(found, index)| model.records[index].require(found));
                for (index, record) in grouped.into_iter().map(|index| (index, &model.records[index])) {
                    let found = found.iter().find(|found| found.id() == record.id).expect("a backup has each message");
                    record.require(found);
                    assert_eq!(found.waits_for_group(), model.must_wait(index), "{record:?} in a backup");
                }
            }
        }
        self.require_memories(&copy);
        fs::remove_file(path).unwrap();
    }
}
