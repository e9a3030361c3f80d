//! The same work through Quoit and through `ArrayQueue`: 64-byte bodies, written and read whole.

use std::hint::{black_box, spin_loop};
use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crossbeam_queue::ArrayQueue;
use crossbeam_utils::CachePadded;
use quoit::{Queue, Store};

/// Messages that each queue holds.
pub const CAPACITY: usize = 4096;

type Body = [u8; 64];

#[inline(always)]
fn body(number: u64) -> Body {
    let mut body = [0; 64];
    for word in body.as_chunks_mut().0 {
        *word = number.to_le_bytes();
    }
    black_box(body)
}

#[inline(always)]
fn verify(body: &Body, number: u64) {
    let sum = body.as_chunks().0.iter().fold(0_u64, |sum, word| sum.wrapping_add(u64::from_le_bytes(*word)));
    assert_eq!(sum, number.wrapping_mul(8), "a message was lost, reordered or torn");
}

/// Runs both at once, each pinned to a core of its own, and returns how long the slower took.
fn race(first: impl FnOnce() + Send, second: impl FnOnce() + Send) -> Duration {
    let cores = core_affinity::get_core_ids().filter(|cores| cores.len() >= 2).expect("this benchmark needs two cores");
    let start = Barrier::new(2);
    let timed = |core: usize, work: Box<dyn FnOnce() + Send + '_>| {
        assert!(core_affinity::set_for_current(cores[core]), "cannot pin a thread");
        start.wait();
        let began = Instant::now();
        work();
        began.elapsed()
    };
    std::thread::scope(|scope| {
        let threads = [scope.spawn(|| timed(0, Box::new(first))), scope.spawn(|| timed(1, Box::new(second)))];
        threads.map(|thread| thread.join().expect("a benchmark thread failed")).into_iter().max().unwrap_or_default()
    })
}

/// `count` round trips of one cache line: the limit for any queue, and a probe of how far apart the cores are.
pub fn bare_round_trips(count: u64) -> Duration {
    let lines = [const { CachePadded::new(AtomicU64::new(0)) }; 2];
    // Relaxed: the lines carry nothing but themselves.
    let wait = |line: usize, number: u64| {
        while lines[line].load(Ordering::Relaxed) != number {
            spin_loop();
        }
    };
    let send = |line: usize, number: u64| lines[line].store(number, Ordering::Relaxed);
    race(
        || (1..=count).for_each(|number| (send(0, number), wait(1, number)).1),
        || (1..=count).for_each(|number| (wait(0, number), send(1, number)).1),
    )
}

/// Quoit with its default settings, on tmpfs. Every message is taken and finished.
pub struct Quoit {
    queues: [Queue; 2],
    _directory: tempfile::TempDir,
}

impl Quoit {
    pub fn new() -> quoit::Result<Self> {
        let directory = tempfile::tempdir_in("/dev/shm").expect("cannot make a directory in /dev/shm");
        let open =
            |name: &str| Store::options().capacity(CAPACITY).create(directory.path().join(name))?.create_queue(name);
        Ok(Self { queues: [open("there")?, open("back")?], _directory: directory })
    }

    fn ends(&self, queue: usize) -> (impl FnMut(u64) + Send, impl Fn(u64) + Send) {
        let mut producer = self.queues[queue].producer().expect("cannot make a producer");
        let consumer = self.queues[queue].consumer("bench").expect("cannot make a consumer");
        let send = move |number: u64| _ = producer.push(&body(number)).expect("a push failed");
        let receive = move |number: u64| {
            let job = consumer.take().expect("a take failed");
            verify(job.body().try_into().expect("a body changed size"), number);
            job.finish().expect("a finish failed");
        };
        (send, receive)
    }

    pub fn stream(&self, count: u64) -> Duration {
        stream(count, self.ends(0))
    }

    pub fn round_trips(&self, count: u64) -> Duration {
        round_trips(count, self.ends(0), self.ends(1))
    }
}

/// `ArrayQueue`, which spins `pause` times whenever it is full or empty.
pub struct Crossbeam {
    queues: [ArrayQueue<Body>; 2],
    pause: u32,
}

impl Crossbeam {
    pub fn new(pause: u32) -> Self {
        Self { queues: [(); 2].map(|()| ArrayQueue::new(CAPACITY)), pause }
    }

    fn ends(&self, queue: usize) -> (impl FnMut(u64) + Send, impl Fn(u64) + Send) {
        let (queue, pause) = (&self.queues[queue], self.pause);
        let send = move |number: u64| {
            while queue.push(body(number)).is_err() {
                (0..pause).for_each(|_| spin_loop());
            }
        };
        let receive = move |number: u64| loop {
            match queue.pop() {
                Some(body) => return verify(&body, number),
                None => (0..pause).for_each(|_| spin_loop()),
            }
        };
        (send, receive)
    }

    pub fn stream(&self, count: u64) -> Duration {
        stream(count, self.ends(0))
    }

    pub fn round_trips(&self, count: u64) -> Duration {
        round_trips(count, self.ends(0), self.ends(1))
    }
}

fn stream(count: u64, (send, receive): (impl FnMut(u64) + Send, impl Fn(u64) + Send)) -> Duration {
    race(move || (0..count).for_each(send), move || (0..count).for_each(receive))
}

fn round_trips<S: FnMut(u64) + Send, R: Fn(u64) + Send>(count: u64, there: (S, R), back: (S, R)) -> Duration {
    let ((mut ask, hear_question), (mut answer, hear_answer)) = (there, back);
    race(
        move || (0..count).for_each(|number| (ask(number), hear_answer(number)).1),
        move || (0..count).for_each(|number| (hear_question(number), answer(number)).1),
    )
}
