//! The processes that the storm kills and pauses. Each checks what it sees, and panics if that is wrong.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;

use fastrand::Rng;
use quoit::{
    DeadReason, Delivery, Envelope, Error, Filter, Message, Producer, Queue, QueueOptions, Resize, Result, State,
    Store, Transaction,
};

use super::ledger::Ledger;
use crate::support::*;

/// A queue with no lease, whose messages nobody moves: a holder keeps its message, and order is exact.
pub const CALM: &str = "calm";
/// A queue with a short lease, whose messages are promoted, requeued and removed under their holders.
pub const ROUGH: &str = "rough";

type Job = fn(&mut Worker);

/// What each seat's workers do. The first nine seats are a crowd. Then come a lone pair and a visitor who disturbs them,
/// those who use keys, and last those who use topics.
pub const JOBS: [Job; 26] = [
    Worker::produce,
    Worker::produce,
    Worker::produce,
    Worker::consume,
    Worker::consume,
    Worker::consume,
    Worker::consume,
    Worker::manage,
    Worker::recover,
    Worker::stream_in,
    Worker::stream_out,
    Worker::visit,
    Worker::produce_keyed,
    Worker::produce_keyed,
    Worker::produce_keyed,
    Worker::consume_keyed,
    Worker::consume_keyed,
    Worker::consume_keyed,
    Worker::recover,
    Worker::publish,
    Worker::publish,
    Worker::publish,
    |worker| worker.subscribe(0),
    |worker| worker.subscribe(1),
    Worker::follow,
    Worker::recover,
];

/// A body is its serial number, its producer, its length, and then a pattern that follows from those.
pub fn body(serial: u64, producer: u64, len: usize) -> Vec<u8> {
    let mut body = [serial, producer, len as u64].map(u64::to_le_bytes).concat();
    body.extend((24..len).map(|at| (serial as usize).wrapping_mul(31).wrapping_add(at / 8) as u8));
    body
}

/// The serial number and producer of a message, which must be whole.
pub fn verify(message: &Envelope<'_>) -> (u64, u64) {
    let word = |at: usize| u64::from_le_bytes(message.body()[8 * at..][..8].try_into().unwrap());
    let (serial, producer) = (word(0), word(1));
    assert!(message.body() == body(serial, producer, message.body().len()), "message {serial} is torn");
    assert!(message.key().is_none_or(|key| key == serial.to_string()), "message {serial} has another's key");
    (serial, producer)
}

pub struct Worker {
    /// Never repeated, and never zero.
    pub number: u64,
    seat: usize,
    pub random: Rng,
    pub ledger: Ledger,
    pub store: Store,
    calm: Queue,
    rough: Queue,
    /// The last first delivery from each producer, at each priority.
    latest: HashMap<(u64, u8), u64>,
}

/// The body of a child, whose argument is its seat, its number and a seed.
pub fn run(path: &Path) {
    let words: Vec<u64> = argument::<String>().split(' ').map(|word| word.parse().unwrap()).collect();
    let (seat, number, mut random) = (words[0] as usize, words[1], Rng::with_seed(words[2]));
    let ledger = Ledger::beside(path, false);
    light_fuse(&ledger, seat, random.i64(1..1_000_000));
    let store = Store::options().janitor(random.bool()).open(path).unwrap();
    let (calm, rough) = (store.queue(CALM).unwrap(), store.queue(ROUGH).unwrap());
    ledger.started(seat).store(number, SeqCst);
    JOBS[seat](&mut Worker { number, seat, random, ledger, store, calm, rough, latest: HashMap::new() });
}

/// If the storm has asked for it, has the kernel signal this process in `nanos`.
///
/// A signal from outside mostly finds a process waiting for a core. This one finds it at work.
fn light_fuse(ledger: &Ledger, seat: usize, nanos: i64) {
    if ledger.fuse(seat).load(SeqCst) == 0 {
        return;
    }
    // SAFETY: both structures are plain data, for which zeros are valid, and each pointer outlives its call.
    unsafe {
        let (mut event, mut when): (libc::sigevent, libc::itimerspec) = std::mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, ledger.fuse(seat).swap(0, SeqCst) as i32);
        when.it_value.tv_nsec = nanos;
        let mut timer = std::ptr::null_mut();
        if libc::timer_create(libc::CLOCK_MONOTONIC, &raw mut event, &raw mut timer) == 0 {
            libc::timer_settime(timer, 0, &raw const when, std::ptr::null_mut());
        }
    }
}

/// Whether a settlement happened. Only a holder in the rough queue may lose its message.
fn held<T>(settled: Result<T>, calm: bool) -> bool {
    match settled {
        Ok(_) => true,
        Err(Error::Lost) if !calm => false,
        Err(Error::Full) => false,
        Err(error) => panic!("settling failed: {error}"),
    }
}

impl Worker {
    pub fn next_step(&mut self) -> u8 {
        light_fuse(&self.ledger, self.seat, self.random.i64(1..40_000));
        self.random.u8(..100)
    }

    fn new_body(&mut self) -> (u64, Vec<u8>) {
        let len = match self.random.u8(..100) {
            0 => self.random.usize(3000..20_000),
            1..15 => self.random.usize(190..3000),
            _ => self.random.usize(24..190),
        };
        let serial = self.ledger.issue();
        (serial, body(serial, self.number, len))
    }

    fn new_message(&mut self, calm: bool) -> (u64, Message<'static>) {
        let (serial, body) = self.new_body();
        let message = Message::from(body).priority(self.random.i32(0..=10));
        let message = match self.random.u8(..20) {
            0 => message.compress(),
            1 => message.key(serial.to_string()),
            2 if !calm => message.delay(ms(self.random.u64(1..5))),
            6 if self.store.is_durable() && self.random.u8(..20) == 0 => message.persistent(),
            3..6 => message.property("marked", 1),
            _ => message,
        };
        (serial, message)
    }

    fn produce(&mut self) {
        let mut producers = [self.rough.producer().unwrap(), self.calm.producer().unwrap()];
        let mut ticket = None;
        loop {
            let calm = self.random.bool();
            let producer = &mut producers[usize::from(calm)];
            match self.next_step() {
                0..10 => {
                    let (serials, batch): (Vec<_>, Vec<_>) = (0..8).map(|_| self.new_message(calm)).unzip();
                    producer.push_batch(batch, &mut Vec::new()).unwrap();
                    serials.into_iter().for_each(|serial| self.ledger.accept(serial));
                }
                10..20 => {
                    let (serial, body) = self.new_body();
                    let mut room = producer.reserve(body.len()).unwrap();
                    room.copy_from_slice(&body);
                    room.commit().unwrap();
                    self.ledger.accept(serial);
                }
                20..22 => drop(producer.reserve(self.random.usize(..5000)).unwrap()),
                22..25 => {
                    let (serial, message) = self.new_message(calm);
                    let earlier = ticket.replace((serial, producer.submit(message).unwrap()));
                    self.ledger.accept(serial);
                    if let Some((serial, ticket)) = earlier
                        && let Some(quoit::Outcome::Finished(result)) = ticket.try_wait().unwrap()
                    {
                        assert!(result.is_empty() || result == serial.to_le_bytes(), "{serial} has another's result");
                    }
                }
                _ => {
                    let (serial, message) = self.new_message(calm);
                    producer.push(message).unwrap();
                    self.ledger.accept(serial);
                }
            }
        }
    }

    fn consume(&mut self) {
        let both = self.store.consumer("both", &[&self.calm, &self.rough]).unwrap();
        let (calm, rough) = (self.calm.consumer("calm").unwrap(), self.rough.consumer("rough").unwrap());
        let picky = self.rough.consumer("picky").unwrap().filter(Filter::new().property("marked", 1)).unwrap();
        loop {
            let (mut batch, limit) = (Vec::new(), self.random.usize(1..6));
            let taken = match self.next_step() {
                0..25 => calm.take_batch_timeout(limit, &mut batch, ms(1)),
                25..50 => rough.try_take_batch(limit, &mut batch),
                50..55 => picky.try_take_batch(limit, &mut batch),
                _ => both.take_batch_timeout(limit, &mut batch, ms(5)),
            };
            assert!(matches!(taken, Ok(_) | Err(Error::TimedOut)), "{taken:?}");
            batch.iter().filter(|job| job.destination() == CALM).for_each(|job| _ = self.receive(job));
            batch.into_iter().for_each(|job| self.settle(job));
        }
    }

    /// Checks a message of the calm queue, records its holder, and returns its serial number.
    fn receive(&mut self, job: &Delivery<'_>) -> u64 {
        let (serial, producer) = verify(job);
        self.ledger.hold(serial, self.number);
        assert!(!self.ledger.has_ended(serial), "message {serial} came again after its finish");
        if job.delivery_count() == 1 {
            let before = self.latest.insert((producer, job.priority()), serial);
            assert!(before < Some(serial), "message {serial} came after {before:?}");
        }
        serial
    }

    fn push_short(&mut self, producer: &mut Producer) {
        let serial = self.ledger.issue();
        producer.push(Message::from(body(serial, self.number, 24)).transient()).unwrap();
        self.ledger.accept(serial);
    }

    fn finish(&mut self, job: Delivery<'_>) {
        let serial = self.receive(&job);
        self.ledger.hold(serial, 0);
        self.ledger.end(serial, || held(job.finish(), true));
    }

    fn stream_in(&mut self) {
        let mut producer = self.calm.producer().unwrap();
        loop {
            self.next_step();
            self.push_short(&mut producer);
        }
    }

    fn stream_out(&mut self) {
        let consumer = self.calm.consumer("lone").unwrap();
        loop {
            self.next_step();
            self.finish(consumer.take().unwrap());
        }
    }

    fn visit(&mut self) {
        let calm = self.calm.clone();
        loop {
            std::thread::sleep(ms(self.random.u64(1..8)));
            match self.next_step() {
                0..30 => self.push_short(&mut calm.producer().unwrap()),
                30..50 => {
                    calm.consumer("visitor").unwrap().try_take().unwrap().into_iter().for_each(|job| self.finish(job))
                }
                50..60 => calm.peek_many(4, &Filter::new()).unwrap().iter().for_each(|message| _ = verify(message)),
                _ => self.store.maintain().unwrap(),
            }
        }
    }

    fn settle(&mut self, job: Delivery<'_>) {
        let ((serial, _), calm, step) = (verify(&job), job.destination() == CALM, self.next_step());
        if calm {
            self.ledger.hold(serial, 0);
        } else if self.ledger.has_ended(serial) {
            assert_error!(job.progress(), Error::Lost);
        }
        match step {
            0..3 => _ = held(job.requeue(), calm),
            3..5 => _ = held(job.requeue_silent(), calm),
            5..7 => _ = held(job.requeue_after(ms(2)), calm),
            7..10 => _ = held(job.release(), calm),
            10..12 => drop(job),
            12 => _ = held(job.fail_with("a note"), calm),
            13..16 => _ = held(job.forward(&self.rough), calm),
            16 if !calm => _ = held(job.dead_letter("a reason"), calm),
            17..19 => {
                let same = job.body().to_vec();
                held(job.update(same), calm);
            }
            19..22 => {
                let (output, message) = self.new_message(false);
                let mut transaction = Transaction::new();
                transaction.push(&self.rough, message);
                self.ledger.end(serial, || {
                    let committed = held(job.commit(&transaction), calm);
                    if committed {
                        self.ledger.accept(output);
                    }
                    committed
                });
            }
            22..30 => self.ledger.end(serial, || held(job.finish_with(serial.to_le_bytes()), calm)),
            30..35 => self.ledger.end(serial, || held(job.into_owned().finish(), calm)),
            _ => self.ledger.end(serial, || held(job.finish(), calm)),
        }
    }

    fn manage(&mut self) {
        loop {
            self.calm.peek_many(4, &Filter::new()).unwrap().iter().for_each(|message| _ = verify(message));
            let state = self.random.choice(State::ALL).unwrap();
            for message in self.rough.list(*state).unwrap().take(12) {
                assert_ne!(message.reason(), Some(DeadReason::Damaged));
                let ((serial, _), id) = (verify(&message), message.id());
                match self.next_step() {
                    0..35 => _ = self.rough.promote(id).unwrap(),
                    35..70 => _ = self.rough.requeue(id).unwrap(),
                    70..90 => self.ledger.end(serial, || self.rough.remove(id).unwrap()),
                    _ => assert!(self.rough.get(id).unwrap().is_none_or(|again| verify(&again).0 == serial)),
                }
            }
            self.rough.requeue_all(State::Dead).unwrap();
            std::thread::sleep(ms(1) / 4);
        }
    }

    fn recover(&mut self) {
        loop {
            match self.next_step() {
                0..12 => assert!(
                    matches!(self.operate(), Ok(()) | Err(Error::TimedOut | Error::Full)),
                    "an operation failed"
                ),
                _ => self.store.maintain().unwrap(),
            }
            std::thread::sleep(ms(1));
        }
    }

    /// Grows the store a little, changes a limit, or has a queue come and go. A paused janitor can make that time out.
    fn operate(&mut self) -> Result<()> {
        let (capacity, heap) = (self.store.capacity(), self.store.heap_size());
        match self.random.u8(..8) {
            0 if capacity < 400 => self.store.resize(Resize::new().capacity(capacity + 7)),
            1 if heap < 2 << 20 => self.store.resize(Resize::new().heap(heap + (50 << 10))),
            2..5 => self.rough.set(QueueOptions::new().limit(self.random.bool().then_some(200))),
            _ => {
                let (queue, (_, body)) = (self.store.create_queue("passing")?, self.new_body());
                queue.reopen()?;
                queue.producer()?.try_push(body)?;
                queue.close()?;
                queue.force_delete()
            }
        }
    }
}
