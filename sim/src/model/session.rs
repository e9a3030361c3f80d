//! An open store, its handles, and the reference beside it.

use quoit::{Consumer, Id, OwnedDelivery, Producer, Queue, Store, Ticket};

use super::input::Input;
use super::letter::{self, Letter, Sieve};
use super::reference::{QUEUES, Reference};

/// How many consumers there are at a time.
pub const CONSUMERS: usize = 3;

/// What the reference knows of a consumer.
#[derive(Clone, Debug)]
pub struct Contract {
    /// Unique among all the consumers of a session.
    pub number: usize,
    pub queues: Vec<usize>,
    /// For each queue, whether it has been deleted since the consumer was made.
    pub deleted: [bool; QUEUES.len()],
    pub sieve: Sieve,
    pub cap: Option<usize>,
    /// The queue to try first.
    pub turn: usize,
}

/// What the reference knows of a delivery.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub index: usize,
    pub consumer: usize,
    pub stamp: u64,
}

pub struct Session<'a, 'b> {
    pub input: &'a mut Input<'b>,
    pub model: &'a mut Reference,
    /// Two attachments to the file, as two processes would have.
    pub stores: [Store; 2],
    /// The queues of each.
    pub queues: [Vec<Queue>; 2],
    /// Two for each queue, made at their first use.
    pub producers: [Option<Producer>; 2 * QUEUES.len()],
    pub contracts: Vec<Contract>,
    /// For each consumer there has been, how many of its deliveries are not settled.
    pub unsettled: Vec<usize>,
    pub owned: Vec<(OwnedDelivery, Claim)>,
    pub tickets: Vec<(Ticket, usize)>,
}

impl Session<'_, '_> {
    /// A queue, by way of either attachment.
    pub fn queue(&self, queue: usize) -> Queue {
        self.queues[self.input.0.len() % 2][queue].clone()
    }

    /// The first queue is the likeliest, so that its operations meet.
    pub fn pick_queue(&mut self) -> usize {
        self.input.pick(&[0, 0, 0, 1, 1, 2])
    }

    /// A message, mostly one of the latest, and a queue, mostly the one that it is in.
    pub fn pick_message(&mut self) -> Option<(usize, Id, usize)> {
        let index = self.model.records.len().checked_sub(1)?;
        let reach = if self.input.one_in(3) { index + 1 } else { (index + 1).min(6) };
        let index = index - self.input.below(reach);
        let queue = if self.input.one_in(8) { self.pick_queue() } else { self.model.records[index].queue };
        Some((index, self.model.records[index].id, queue))
    }

    pub fn body(&mut self) -> Vec<u8> {
        letter::body(self.input, self.model.inline(), self.stores[0].max_body())
    }

    /// A letter for `queue`. It seldom has a priority that the queue refuses.
    pub fn letter(&mut self, queue: usize) -> Letter {
        let body = self.body();
        let mut letter = Letter::read(self.input, body);
        if self.model.is_keyed {
            letter.tie(self.input);
        }
        if QUEUES[queue].fifo && letter.priority.is_some() && !self.input.one_in(4) {
            letter.priority = None;
        }
        letter
    }

    /// Makes a consumer: a plain one of the first queue, unless the input says otherwise.
    pub fn hire(&mut self) -> (Consumer, Contract) {
        let queues = self.input.pick(&[&[0][..], &[0], &[1], &[0, 1], &[2, 1, 0], &[1, 2]]).to_vec();
        let sieve = if self.input.one_in(2) { Sieve::read(self.input) } else { Sieve::default() };
        let cap = self.input.one_in(4).then(|| self.input.below(4));
        let number = self.unsettled.len();
        self.unsettled.push(0);

        let handles: Vec<Queue> = queues.iter().map(|&queue| self.queue(queue)).collect();
        let consumer = self.stores[number % 2].consumer(&number.to_string(), &handles.iter().collect::<Vec<_>>());
        let consumer = consumer.and_then(|consumer| consumer.filter(sieve.filter())).unwrap();
        (
            cap.into_iter().fold(consumer, Consumer::max_in_flight),
            Contract { number, queues, deleted: Default::default(), sieve, cap, turn: 0 },
        )
    }
}
