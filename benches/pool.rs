//! A pool's worker beside a hand-written take loop, with a handler that does next to nothing.
//!
//! The two take turns, so that both meet the same machine, and the figure is the median of the pairs' ratios.
//! Under `cargo test` it runs briefly, to check that every message arrives.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use core_affinity::{CoreId, set_for_current};
use quoit::{Idle, Pinning, Pool, Queue, Store};

/// The last byte of a body says whether it is the first or the last of a run.
const FIRST: u8 = 1;
const LAST: u8 = 2;

/// The handler's notes of when a run began and ended, in nanoseconds from `origin`.
struct Clock {
    origin: Instant,
    /// Relaxed: they are read after the worker has been joined.
    marks: [AtomicU64; 2],
}

impl Clock {
    /// Returns true for the last message.
    #[inline(always)]
    fn handle(&self, body: &[u8]) -> bool {
        let mark = black_box(body)[63];
        if mark != 0 {
            self.marks[usize::from(mark - 1)].store(self.origin.elapsed().as_nanos() as u64, Ordering::Relaxed);
        }
        mark == LAST
    }

    fn lap(&self) -> Duration {
        let [first, last] = self.marks.each_ref().map(|mark| mark.swap(0, Ordering::Relaxed));
        Duration::from_nanos(last - first)
    }
}

fn produce(queue: &Queue, count: u64) {
    let (mut producer, mut body) = (queue.producer().unwrap().idle(Idle::Spin), [0; 64]);
    for number in 1..=count {
        body[63] = u8::from(number == 1) * FIRST + u8::from(number == count) * LAST;
        producer.push(&body).unwrap();
    }
}

fn by_hand(queue: &Queue, clock: &Clock, cpu: usize, meanwhile: &dyn Fn()) -> u64 {
    std::thread::scope(|scope| {
        let worker = scope.spawn(|| {
            set_for_current(CoreId { id: cpu });
            let (consumer, mut count) = (queue.consumer("loop").unwrap().idle(Idle::Spin), 0);
            loop {
                let job = consumer.take().unwrap();
                let last = clock.handle(job.body());
                job.finish().unwrap();
                count += 1;
                if last {
                    return count;
                }
            }
        });
        meanwhile();
        worker.join().unwrap()
    })
}

fn by_pool(queue: &Queue, clock: &'static Clock, cpu: usize, meanwhile: &dyn Fn()) -> u64 {
    let pool = Pool::options(queue).pin(Pinning::Cpus(vec![cpu])).idle(Idle::Spin).start(|job| {
        clock.handle(job.body());
        Ok(())
    });
    meanwhile();
    pool.unwrap().drain().unwrap()[0].handled
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// With `live`, a producer on another core feeds the worker; without, the messages are all there first.
fn compare(name: &str, capacity: usize, count: u64, pairs: usize, live: bool) {
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let store = Store::options().capacity(capacity).slot_size(128).heap(1 << 16).prefault(true);
    let queue = store.create(dir.path().join("store")).unwrap().create_queue("bench").unwrap();
    let clock = &*Box::leak(Box::new(Clock { origin: Instant::now(), marks: Default::default() }));
    let cpus = Pinning::allowed();
    set_for_current(CoreId { id: cpus[0] });
    let rate = |pooled: bool| {
        let (feed, wait) = (|| produce(&queue, count), || ());
        let (before, meanwhile): (&dyn Fn(), &dyn Fn()) = if live { (&wait, &feed) } else { (&feed, &wait) };
        before();
        let work = if pooled { by_pool } else { by_hand };
        assert_eq!(work(&queue, clock, cpus[cpus.len() - 1], meanwhile), count);
        count as f64 / clock.lap().as_secs_f64() / 1e6
    };
    let pair = |index: usize| {
        let pool_first = index.is_multiple_of(2);
        let (first, second) = (rate(pool_first), rate(!pool_first));
        if pool_first { (first, second) } else { (second, first) }
    };
    let (pool, hand): (Vec<_>, Vec<_>) = (0..pairs).map(pair).unzip();
    let ratio = median(pool.iter().zip(&hand).map(|(pool, hand)| pool / hand).collect());
    println!("{name:16} loop {:5.1} M/s   pool {:5.1} M/s   ratio {ratio:.2}", median(hand), median(pool));
}

fn main() {
    let (scale, pairs) = if std::env::args().any(|arg| arg == "--bench") { (100, 41) } else { (1, 1) };
    compare("a backlog", 100_000, 1000 * scale, pairs, false);
    compare("a live producer", 4096, 5000 * scale, pairs, true);
}
