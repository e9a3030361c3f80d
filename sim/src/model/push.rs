//! Every way to push.

use std::time::Duration;

use quoit::{DeadReason, Error, Id, Producer, Ticket};

use super::letter::{self, Letter};
use super::reference::QUEUES;
use super::session::Session;

impl Session<'_, '_> {
    /// Lends one of the producers, and says which queue it is for.
    fn with_producer(&mut self, work: impl FnOnce(&mut Self, &mut Producer, usize)) {
        let queue = self.pick_queue();
        let seat = 2 * queue + self.input.below(2);
        let mut producer = self.producers[seat].take().unwrap_or_else(|| self.queue(queue).producer().unwrap());
        let first_new = self.model.records.len();
        work(self, &mut producer, queue);
        self.heed_drops(first_new);
        let has_pushed = self.model.records[first_new..].iter().any(|record| record.queue == queue);
        assert!(!has_pushed || self.model.excess(queue, 0) == 0, "queue {queue} is over its limit");
        self.producers[seat] = Some(producer);
    }

    pub fn drop_producer(&mut self) {
        self.producers[self.input.below(self.producers.len())] = None;
    }

    /// Whether no store of this size could accept `letter` for `queue`.
    pub fn is_unacceptable(&self, queue: usize, letter: &Letter) -> bool {
        (QUEUES[queue].fifo && letter.priority.is_some())
            || (!letter.compress && letter.body.len() > self.stores[0].max_body())
    }

    /// Checks the store's answer to a push. `None` is a success.
    fn judge_push(&self, queue: usize, letter: &Letter, error: Option<&Error>) {
        let blocks = self.model.content_blocks(letter.size_bound());
        let (terms, is_at_limit) = (self.model.terms[queue], self.model.excess(queue, 1) != 0);
        let is_full = is_at_limit || self.model.surely_full(letter.priority == Some(10));
        let right = match error {
            None => !self.is_unacceptable(queue, letter) && !terms.closed && (terms.drops_oldest || !is_full),
            Some(Error::Closed { .. }) => terms.closed,
            Some(Error::Conflict { .. }) => QUEUES[queue].fifo && letter.priority.is_some(),
            Some(Error::TooLarge { .. }) => letter.size_bound() > self.stores[0].max_body(),
            Some(Error::Full | Error::TimedOut) => {
                !self.is_unacceptable(queue, letter)
                    && !terms.closed
                    && (is_at_limit || !self.model.surely_fits(1, &[blocks]))
            }
            Some(_) => false,
        };
        assert!(right, "pushing {letter:?} to queue {queue} gave {error:?}");
    }

    /// The message that has the key of `letter`, if the answer `id` says that this is a duplicate. Otherwise the key must be new.
    fn judge_key(&self, queue: usize, letter: &Letter, id: Option<Id>) -> Option<usize> {
        let (first, terms) = (self.model.known(queue, letter.dedup)?, self.model.terms[queue]);
        let record = &self.model.records[first];
        // An earlier push of the same batch may have dropped it.
        let has_lapsed = || {
            terms.drops_oldest
                && terms.forgets_keys
                && record.queue == queue
                && self.queue(queue).get(record.id).unwrap().is_none()
        };
        assert!(id == Some(record.id) || has_lapsed(), "{letter:?} got {id:?}, and is a duplicate of {record:?}");
        (id == Some(record.id)).then_some(first)
    }

    /// Adds a message that has had room, unless it is a duplicate.
    pub fn record_arrival(&mut self, id: Id, queue: usize, letter: Letter) {
        if self.judge_key(queue, &letter, Some(id)).is_none() {
            self.model.push(id, queue, letter);
        }
    }

    /// Gives the message that a push has added. A duplicate needs no room, and no open queue.
    fn record_push(&mut self, queue: usize, letter: Letter, pushed: Result<Id, Error>) -> Option<usize> {
        let is_malformed = matches!(pushed, Err(Error::Conflict { .. } | Error::TooLarge { .. }));
        if !is_malformed && self.judge_key(queue, &letter, pushed.as_ref().ok().copied()).is_some() {
            return None;
        }
        self.judge_push(queue, &letter, pushed.as_ref().err());
        Some(self.model.push(pushed.ok()?, queue, letter))
    }

    fn record_submission(&mut self, queue: usize, letter: Letter, submitted: Result<Ticket, Error>) -> Option<usize> {
        let ticket = match submitted {
            Ok(ticket) => ticket,
            Err(error) => return self.record_push(queue, letter, Err(error)),
        };
        let first = self.model.known(queue, letter.dedup);
        let added = self.record_push(queue, letter, Ok(ticket.id()));
        self.judge_ticket(added.or(first).unwrap(), ticket, true);
        added
    }

    pub fn push(&mut self) {
        self.with_producer(|session, producer, queue| {
            let letter = session.letter(queue);
            let fits = session.model.surely_fits(1, &[session.model.content_blocks(letter.size_bound())]);
            let (terms, excess) = (session.model.terms[queue], session.model.excess(queue, 1));
            let droppable = if terms.drops_oldest { session.model.droppable(queue).len() } else { 0 };
            let is_duplicate = session.model.known(queue, letter.dedup).is_some();
            let is_certain = fits && !is_duplicate && !terms.closed && !session.is_unacceptable(queue, &letter);
            let pushed = match session.input.below(3) {
                1 => producer.push_timeout(letter.message(), Duration::ZERO),
                2 if (fits && excess == 0) || terms.drops_oldest || terms.closed => producer.push(letter.message()),
                _ => producer.try_push(letter.message()),
            };
            let (first_new, is_sized) = (session.model.records.len(), !matches!(pushed, Err(Error::TooLarge { .. })));
            assert!(pushed.is_err() || letter.dedup.is_none() || producer.was_duplicate() == is_duplicate);
            let is_pushed = session.record_push(queue, letter, pushed).is_some();
            // With room in the store, it drops only as many as its limit requires.
            let found = (is_pushed, session.heed_drops(first_new));
            assert!(!(is_certain && is_sized) || found == (excess <= droppable, excess.min(droppable)), "{found:?}");
            assert!(!is_duplicate || found == (false, 0), "a duplicate gave {found:?}");
        });
    }

    pub fn push_batch(&mut self) {
        self.with_producer(|session, producer, queue| {
            let kinds = [session.letter(queue), session.letter(queue)];
            let letters = || kinds.iter().cycle();
            let (count, mut ids) = (session.input.below(10), Vec::new());
            let messages = letters().take(count).map(Letter::message);
            let ended = match session.input.below(2) {
                0 => producer.try_push_batch(messages, &mut ids),
                _ => producer.push_batch_timeout(messages, &mut ids, Duration::ZERO),
            };
            assert!(ids.len() <= count && ended.is_ok() == (ids.len() == count), "{ended:?} after {ids:?}");
            for (pushed, letter) in ids.into_iter().map(Ok).chain(ended.err().map(Err)).zip(letters()) {
                session.record_push(queue, letter.clone(), pushed);
            }
        });
    }

    /// Reserves, often too much, perhaps lets another producer overtake, and then commits or aborts.
    pub fn reserve(&mut self) {
        self.with_producer(|session, producer, queue| {
            // A delay would count from here, and so fall due before that of a message which overtakes.
            let letter = Letter { compress: false, delay: Duration::ZERO, ..session.letter(queue) };
            let headers = Letter { body: Vec::new(), ..letter.clone() };
            let spare = [0, 0, 0, 1, 70, 300, 3000][(letter.body.len() + session.model.records.len()) % 7];
            let padded = Letter { body: [&letter.body[..], &vec![0xee; spare]].concat(), ..letter.clone() };
            let room = producer.reserve_with(padded.body.len(), &headers.message(), Some(Duration::ZERO));
            session.judge_push(queue, &padded, room.as_ref().err());
            session.heed_drops(session.model.records.len());
            let Ok(mut room) = room else { return };
            room.copy_from_slice(&padded.body);
            room.truncate(letter.body.len());
            assert!(*room == letter.body, "a reservation changes as it is cut");
            if letter.priority != Some(10) && session.input.one_in(2) {
                session.model.reserved = Some((queue, session.model.content_blocks(padded.size_bound())));
                session.push();
                session.model.reserved = None;
            }
            if !session.input.one_in(3) {
                session.record_arrival(room.commit().unwrap(), queue, letter);
            }
        });
    }

    pub fn submit(&mut self) {
        self.with_producer(|session, producer, queue| {
            let letter = session.letter(queue);
            let submitted = producer.try_submit(letter.message());
            session.record_submission(queue, letter, submitted);
        });
    }

    /// Pushes a message with a past, as loading a dump does.
    pub fn import(&mut self) {
        self.with_producer(|session, producer, queue| {
            let letter = session.letter(queue);
            let (deliveries, failures) = (session.input.below(9) as u32, session.input.below(4) as u32);
            let dead = session.input.pick(&[None, Some(DeadReason::MaxAttempts), Some(DeadReason::Rejected)]);
            let note = letter::note(session.input);
            let message = letter.message().counts(deliveries, failures);
            let pushed = producer.try_push(dead.into_iter().fold(message, |it, why| it.dead(why, Some(&note))));
            let Some(index) = session.record_push(queue, letter, pushed) else { return };
            let record = &mut session.model.records[index];
            (record.deliveries, record.failures) = (deliveries, failures);
            if let Some(reason) = dead {
                session.model.bury(index, reason);
                session.record_note(index, note);
            }
        });
    }

    /// Pushes a message whose delay or time to live ended long ago, and serves the timers.
    pub fn lapse(&mut self) {
        self.with_producer(|session, producer, queue| {
            let (expires, letter) = (session.input.one_in(2), session.letter(queue));
            if expires {
                let refusal = producer.try_submit(letter.message().expires_at(1)).unwrap_err();
                return assert!(matches!(refusal, Error::Expired { .. }) || session.is_unacceptable(queue, &letter));
            }
            let submitted = producer.try_submit(letter.message().due_at(1));
            let Some(index) = session.record_submission(queue, letter, submitted) else { return };
            session.heed_drops(index);
            session.stores[0].maintain().unwrap();
            session.model.send_back(index, Duration::ZERO);
        });
    }
}
