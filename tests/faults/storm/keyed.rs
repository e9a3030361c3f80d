//! Workers whose messages have groups and de-duplication keys, in a fair queue, and go on to one that keeps results.
//!
//! All producers race to push the next message of a group, and repeat any that a dead one may have pushed. So each must
//! come once, and in order.

use std::sync::atomic::Ordering::SeqCst;

use quoit::{Delivery, Error, Message, Outcome, Queue, QueueOptions, Standing};

use super::ledger::GROUPS;
use super::worker::{Worker, body, verify};
use crate::support::*;

/// The first queue, and the one that the odd groups are forwarded to.
pub const QUEUES: [&str; 2] = ["keyed", "later"];

impl Worker {
    fn keyed_queues(&self) -> [Queue; 2] {
        let options = QueueOptions::new().max_attempts(None).transient(true).dedup_window(100 * PATIENCE);
        [(QUEUES[0], options.fair(true)), (QUEUES[1], options.keep_results(ms(3)))]
            .map(|(name, options)| self.store.create_queue_with(name, options).unwrap())
    }

    pub fn produce_keyed(&mut self) {
        let mut producer = self.keyed_queues()[0].producer().unwrap();
        loop {
            let (step, group) = (self.next_step(), self.random.u64(..GROUPS));
            let number = self.ledger.frontier(group).load(SeqCst);
            // It also repeats one that has been accepted.
            let serial = group + GROUPS * number.saturating_sub(if step < 20 { self.random.u64(..50) } else { 0 });
            let message = Message::from(body(serial, 0, 24 + serial as usize % 300)).priority(self.random.i32(4..7));
            let id = producer.push(message.group(group.to_string()).dedup(serial.to_string())).unwrap();
            self.ledger.identify(serial, id);
            self.ledger.accept(serial);
            self.ledger.frontier(group).fetch_max(serial / GROUPS + 1, SeqCst);
        }
    }

    pub fn consume_keyed(&mut self) {
        let [first, later] = self.keyed_queues();
        let consumer = self.store.consumer("keyed", &[&first, &later]).unwrap();
        loop {
            let mut batch = Vec::new();
            let taken = consumer.take_batch_timeout(self.random.usize(1..4), &mut batch, ms(5));
            assert!(matches!(taken, Ok(_) | Err(Error::TimedOut)), "{taken:?}");
            for job in &batch {
                let (serial, is_first) = (verify(job).0, job.destination() == QUEUES[0]);
                self.ledger.identify(serial, job.id());
                self.ledger.hold(serial, self.number);
                assert!(!self.ledger.has_ended(serial), "message {serial} came again after its finish");
                let is_next = serial < GROUPS || self.ledger.may_have_left(serial - GROUPS, is_first);
                assert!(is_next, "message {serial} came out of turn");
            }
            batch.into_iter().for_each(|job| self.settle_keyed(job, &later));
        }
    }

    fn settle_keyed(&mut self, job: Delivery<'_>, later: &Queue) {
        let (serial, id, step) = (verify(&job).0, job.id(), self.next_step());
        if step % 4 == 0 {
            job.progress_with(serial.to_string()).unwrap();
            assert_eq!(self.store.standing(id).unwrap(), Standing::Running(Some(serial.to_string())));
        }
        self.ledger.hold(serial, 0);
        match step {
            0..4 => job.requeue().unwrap(),
            4..6 => job.requeue_after(ms(1)).unwrap(),
            6..10 => job.fail_with("a note").unwrap(),
            _ if serial % 2 == 1 && job.destination() == QUEUES[0] => {
                self.ledger.forward(serial);
                job.forward(later).unwrap();
            }
            _ => {
                let result = serial.to_le_bytes();
                self.ledger.end(serial, || job.finish_with(result).map(|()| true).unwrap());
                let standing = self.store.standing(id).unwrap();
                let is_own = standing == Standing::Ended(Outcome::Finished(result.into()));
                assert!(is_own || standing == Standing::Unknown, "message {serial} is {standing:?}");
            }
        }
    }
}
