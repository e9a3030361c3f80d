//! Many sleepers: who is woken, and who gets room.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use quoit::{Error, Filter, Message, Outcome, Producer, Queue, QueueOptions, Store, Transaction};
use rustix::thread::gettid;

use crate::support::*;

/// Threads that each sleep in one call.
struct Crowd<T> {
    threads: Vec<i32>,
    results: Receiver<T>,
}

impl<T: Send + 'static> Crowd<T> {
    fn new(calls: impl Iterator<Item = impl FnOnce() -> T + Send + 'static>) -> Self {
        let ((tell_id, ids), (tell, results)) = (channel(), channel());
        for call in calls {
            let (tell_id, tell) = (tell_id.clone(), tell.clone());
            asleep(move || {
                tell_id.send(gettid().as_raw_nonzero().get()).unwrap();
                _ = tell.send(call());
            });
        }
        Self { threads: ids.try_iter().collect(), results }
    }

    /// A column of each thread's scheduler statistics, or zero if it has ended.
    fn column(&self, index: usize) -> Vec<u64> {
        let read = |id| std::fs::read_to_string(format!("/proc/self/task/{id}/schedstat")).ok();
        let number = |id| read(id)?.split_whitespace().nth(index)?.parse().ok();
        self.threads.iter().map(|id| number(id).unwrap_or(0)).collect()
    }

    fn processor_time(&self) -> Duration {
        Duration::from_nanos(self.column(0).iter().sum())
    }

    fn next(&self) -> T {
        self.results.recv_timeout(PATIENCE).unwrap()
    }

    /// Requires that few threads run when `serve` ends one call. Each sleep also ends by itself, so the best try counts.
    #[track_caller]
    fn assert_few_wake(&self, mut serve: impl FnMut(usize)) {
        let woken = |turn| {
            std::thread::sleep(ms(23));
            let before = self.column(2);
            serve(turn);
            self.next();
            std::thread::sleep(ms(5));
            before.iter().zip(self.column(2)).filter(|&(&before, after)| before != after).count()
        };
        let counts: Vec<usize> = (0..12).map(woken).take_while(|&count| count > 6).collect();
        assert!(counts.len() < 12, "of {} threads, so many woke: {counts:?}", self.threads.len());
    }
}

fn roomy(capacity: usize, heap: usize) -> (Scratch, Queue) {
    fresh_with(Store::options().capacity(capacity).heap(heap), QueueOptions::new())
}

fn fill(queue: &Queue, len: usize) -> usize {
    let (mut producer, body) = (queue.producer().unwrap(), vec![0; len]);
    std::iter::from_fn(|| producer.try_push(&body).ok()).count()
}

fn blocked(queue: &Queue, lengths: impl Iterator<Item = usize>) -> Crowd<usize> {
    Crowd::new(lengths.map(|len| {
        let mut producer = queue.producer().unwrap();
        move || producer.push_timeout(vec![0; len], PATIENCE).map_or(0, |_| len)
    }))
}

#[test]
fn freed_room_wakes_about_one_of_64_producers_and_all_are_served_in_the_end() {
    for (capacity, len) in [(64, 1), (1000, 4096)] {
        let (_scratch, queue) = roomy(capacity, 256 << 10);
        assert_eq!(fill(&queue, len), 64);
        let (crowd, consumer) = (blocked(&queue, std::iter::repeat_n(len, 64)), queue.consumer("c").unwrap());
        let mut taken = 0;
        crowd.assert_few_wake(|_| (take(&consumer).finish().unwrap(), taken += 1).0);
        (taken..128).for_each(|_| take(&consumer).finish().unwrap());
        assert!((taken..64).all(|_| crowd.next() == len));
        assert_all_room_is_back(&queue);
    }
}

#[test]
fn producers_that_wait_on_a_large_heap_are_idle() {
    let (_scratch, queue) = roomy(70_000, 64 << 20);
    fill(&queue, 1024);
    let crowd = blocked(&queue, std::iter::repeat_n(2048, 64));
    // A scan of this heap by each of them, after each sleep, takes several times as long.
    assert_within(ms(20), || {
        let before = crowd.processor_time();
        std::thread::sleep(ms(500));
        crowd.processor_time() - before
    });
    queue.remove_all().unwrap();
    assert!((0..64).all(|_| crowd.next() == 2048));
}

/// Runs `large` while `small` keeps the heap full of 1 KiB bodies, and says how many of those were taken meanwhile.
fn overtakers(small: fn(&mut Producer, &[u8]), large: fn(&mut Producer, &[u8])) -> usize {
    let (_scratch, queue) = roomy(16_384, 2 << 20);
    fill(&queue, 1024);
    let (done, consumer) = (&AtomicBool::new(false), queue.consumer("c").unwrap());
    let (mut one, mut other) = (queue.producer().unwrap(), queue.producer().unwrap());
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while !done.load(Ordering::Relaxed) {
                small(&mut one, &[0; 1024]);
            }
        });
        scope.spawn(move || large(&mut other, &vec![0; 1 << 20]));
        let is_small = |taken: &usize| {
            std::thread::sleep(Duration::from_micros(20));
            // Past the bound, the small ones stop, so that the test ends.
            done.store(*taken > 10_000, Ordering::Relaxed);
            consumer.take_untracked_timeout(PATIENCE).unwrap().body().len() == 1024
        };
        let count = (0..).take_while(is_small).count();
        done.store(true, Ordering::Relaxed);
        count
    })
}

fn waits(producer: &mut Producer, body: &[u8]) {
    _ = producer.push_timeout(body, ms(200));
}

fn tries(producer: &mut Producer, body: &[u8]) {
    if producer.try_push(body).is_err() {
        std::thread::sleep(Duration::from_micros(200));
    }
}

#[test]
fn a_large_push_is_served_in_turn_however_it_and_the_small_ones_wait() {
    let blocks = |producer: &mut Producer, body: &[u8]| _ = producer.push(body).unwrap();
    // As Python waits: in slices, for a reservation that it gives back just before it pushes.
    let in_slices = |producer: &mut Producer, body: &[u8]| {
        while producer.reserve_timeout(body.len(), ms(20)).map(drop).and_then(|()| producer.try_push(body)).is_err() {}
    };
    let awaits = |producer: &mut Producer, body: &[u8]| {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(producer.push_async(body)).unwrap();
    };
    let counts =
        [overtakers(waits, blocks), overtakers(tries, blocks), overtakers(waits, in_slices), overtakers(waits, awaits)];
    assert!(counts.iter().all(|&count| count < 10_000), "overtaken so often: {counts:?}");
}

#[test]
fn a_push_that_cannot_fit_does_not_keep_small_ones_out() {
    let (_scratch, queue) = roomy(1000, 256 << 10);
    push_all(&queue.store().create_queue("stays").unwrap(), [vec![0; 200 << 10]]);
    fill(&queue, 1024);
    let (_large, consumer) = (blocked(&queue, [100 << 10].into_iter()), queue.consumer("c").unwrap());
    let mut producer = queue.producer().unwrap();
    for _ in 0..300 {
        take(&consumer).finish().unwrap();
        std::thread::sleep(Duration::from_micros(100));
        producer.push_timeout(&[0; 1024], PATIENCE).unwrap();
    }
}

#[test]
fn a_large_push_that_waits_makes_no_other_queue_drop_its_messages() {
    let (_scratch, queue) = roomy(1000, 256 << 10);
    let options = QueueOptions::new().when_full(quoit::WhenFull::DropOldest);
    let lossy = queue.store().create_queue_with("lossy", options).unwrap();
    push_all(&lossy, [&[0; 1024]; 10]);
    fill(&queue, 1024);
    let (_large, consumer) = (blocked(&queue, [200 << 10].into_iter()), queue.consumer("c").unwrap());
    let mut producer = queue.producer().unwrap();
    eventually("the large push keeps small ones out", || {
        take(&consumer).finish().unwrap();
        std::thread::sleep(ms(5));
        matches!(producer.try_push(&[0; 1024]), Err(Error::Full))
    });
    push_all(&lossy, [&[0; 1024]]);
    assert_eq!(sizes(&lossy), (11, 0));
}

#[test]
fn nobody_waits_for_a_waiter_that_is_paused_or_dead() {
    let waiter = Role::new(|path| {
        let mut producer = open(path).producer().unwrap();
        say("ready");
        producer.push(vec![0; argument()]).unwrap();
    });
    for (len, dies) in [(1024, false), (1024, true), (200 << 10, false), (200 << 10, true)] {
        let (scratch, queue) = roomy(1000, 256 << 10);
        fill(&queue, 1024);
        let (mut first, consumer) = (waiter.clone().argument(len).spawn(&scratch.path), queue.consumer("c").unwrap());
        first.expect("ready");
        std::thread::sleep(ms(30));
        let mut producer = queue.producer().unwrap();
        if len > 1024 {
            eventually("the large push keeps small ones out", || {
                take(&consumer).finish().unwrap();
                std::thread::sleep(ms(5));
                matches!(producer.try_push(&[0; 1024]), Err(Error::Full))
            });
        }
        let behind = blocked(&queue, [1024].into_iter());
        if dies {
            _ = first.kill()
        } else {
            first.freeze()
        }
        let start = Instant::now();
        take(&consumer).finish().unwrap();
        assert_eq!(behind.next(), 1024);
        assert!(start.elapsed() < PATIENCE / 2);
        assert_sound(&scratch.path);
    }
}

#[test]
fn a_stop_reaches_a_producer_that_waits_behind_another() {
    for (capacity, len) in [(1, 1), (1000, 4096)] {
        assert_within(WOKEN, || {
            let (_scratch, queue) = roomy(capacity, 256 << 10);
            fill(&queue, len);
            let (first, mut producer) = (blocked(&queue, [len].into_iter()), queue.producer().unwrap());
            let stopper = producer.stopper();
            let behind = asleep(move || producer.push(vec![0; len]));
            let took = timed(|| {
                stopper.stop();
                assert_error!(behind.join().unwrap(), Error::Stopped);
            });
            queue.remove_all().unwrap();
            assert_eq!(first.next(), len);
            took
        });
    }
}

#[test]
fn a_push_wakes_only_the_filtered_takers_that_it_may_concern() {
    type Pair = (fn(usize) -> Filter, fn(usize) -> Message<'static>);
    let by_key: Pair = (|n| Filter::new().key(format!("k{n}")), |n| Message::new("").key(format!("k{n}")));
    let by_property: Pair = (|n| Filter::new().property("n", n as i64), |n| Message::new("").property("n", n as i64));
    for (filter, message) in [by_key, by_property] {
        let (_scratch, queue) = roomy(1000, 256 << 10);
        let crowd = Crowd::new((0..64).map(|n| {
            let consumer = queue.consumer("picky").unwrap().filter(filter(n)).unwrap();
            move || _ = consumer.take_untracked_timeout(PATIENCE)
        }));
        let mut producer = queue.producer().unwrap();
        crowd.assert_few_wake(|n| _ = producer.push_batch([Message::new("plain"), message(n)], &mut Vec::new()));
        (0..64).for_each(|n| _ = producer.push(message(n)).unwrap());
    }
}

#[test]
fn a_filtered_taker_is_woken_by_whatever_matches_however_it_arrives() {
    let text = |text: &str| Filter::new().property_text("p", text);
    let cases: [(Filter, quoit::Value); 7] = [
        (text("+5"), 5.into()),
        (text("5"), 5.0.into()),
        (text("5"), "5".into()),
        (text("true"), true.into()),
        (text("nan"), "nan".into()),
        (Filter::new().property("p", 0.0), (-0.0).into()),
        (Filter::new().property("p", "word").key("key"), "word".into()),
    ];
    let ways: [fn(&Queue, &Queue, Message<'static>); 4] = [
        |queue, _, message| _ = push_all(queue, [message]),
        |queue, _, message| _ = queue.producer().unwrap().reserve_with(2000, &message, None).unwrap().commit(),
        |queue, other, message| {
            push_all(other, [message]);
            take(&other.consumer("c").unwrap()).forward(queue).unwrap();
        },
        |queue, other, message| {
            push_all(other, ["input"]);
            take(&other.consumer("c").unwrap()).commit(Transaction::new().push(queue, message)).unwrap();
        },
    ];
    let (_scratch, queue) = fresh(8);
    let other = queue.store().create_queue("other").unwrap();
    for ((filter, value), way) in cases.iter().flat_map(|case| ways.map(|way| (case, way))) {
        assert_within(WOKEN, || {
            let consumer = queue.store().consumer("picky", &[&queue]).unwrap().filter(filter.clone()).unwrap();
            let sleeper = asleep(move || take(&consumer).finish().unwrap());
            timed(|| {
                way(&queue, &other, Message::default().key("key").property("q", 1).property("p", value.clone()));
                sleeper.join().unwrap();
            })
        });
    }
}

#[test]
fn a_reply_wakes_about_one_of_64_tickets() {
    let (_scratch, queue) = roomy(1000, 256 << 10);
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("c").unwrap());
    let crowd = Crowd::new((0..64).map(|_| {
        let ticket = producer.submit("job").unwrap();
        move || assert_eq!(ticket.wait_timeout(PATIENCE).unwrap(), Outcome::Finished(b"done".into()))
    }));
    crowd.assert_few_wake(|_| take(&consumer).finish_with("done").unwrap());
    while let Some(job) = consumer.try_take().unwrap() {
        job.finish_with("done").unwrap();
        crowd.next();
    }
}
