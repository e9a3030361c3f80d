//! What waiting costs, and who is woken.

use std::path::Path;
use std::time::{Duration, Instant};

use quoit::{Message, Queue, QueueOptions};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};

use crate::support::*;

/// The processor time that this process uses during `work`. Other processes' load does not count.
fn processor_time(work: impl FnOnce()) -> Duration {
    let now = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
    let start = now();
    work();
    now() - start
}

fn assert_under_one_percent_of_a_core() {
    assert_within(ms(15), || processor_time(|| std::thread::sleep(ms(1500))));
}

#[test]
fn idle_consumers_and_blocked_producers_use_under_one_percent_of_a_core_and_write_nothing() {
    let scratch = Scratch::disk();
    scratch.queue_with(small(2), QueueOptions::new().lease(PATIENCE));
    spawn(&scratch.path, |path| {
        let empty = open(path);
        let full = empty.store().create_queue("full").unwrap();
        let id = push_all(&full, [Message::new(&[0; 100_000]), Message::new("b").delay(100 * PATIENCE)])[0];
        for consumer in (0..16).map(|_| empty.consumer("idle").unwrap()) {
            asleep(move || consumer.take().map(drop));
        }
        // Two wait for a slot, and two, which may use the reserve of slots, for the heap.
        for (len, priority) in [(1, 5), (2000, 5), (200_000, 10), (200_000, 10)] {
            let mut producer = full.producer().unwrap();
            asleep(move || producer.push(Message::from(vec![0; len]).priority(priority)));
        }
        std::thread::sleep(ms(300));
        // Once its pages are clean, any store to the file renews its modification time.
        let modified = || path.metadata().unwrap().modified().unwrap();
        empty.store().sync().unwrap();
        let before = modified();
        assert_under_one_percent_of_a_core();
        assert_eq!(modified(), before);
        full.remove(id).unwrap();
        assert_ne!(modified(), before, "the modification time misses a write");
    })
    .join();
}

#[test]
fn a_janitor_with_a_million_delayed_messages_uses_under_one_percent_of_a_core() {
    let (scratch, queue) = fresh_with(small(1_000_001).slot_size(128).peers(4).janitor(false), QueueOptions::new());
    push_all(&queue, std::iter::repeat_n(Message::default().delay(100 * PATIENCE), 1_000_000));
    spawn(&scratch.path, |path| {
        let queue = open(path);
        assert_under_one_percent_of_a_core();

        // Serving one timer takes far less than reading every slot.
        let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("c").unwrap());
        let scan = processor_time(|| assert_eq!(queue.stats().unwrap().delayed, 1_000_000));
        assert_within(scan / 2, || {
            producer.push(Message::new("soon").delay(ms(5))).unwrap();
            processor_time(|| take(&consumer).finish().unwrap())
        });
    })
    .join();
}

/// Passes 200,000 messages from `pairs` producers to as many consumers.
fn pass_messages(queue: &Queue, pairs: usize) {
    std::thread::scope(|scope| {
        for _ in 0..pairs {
            let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("c").unwrap());
            scope.spawn(move || (0..200_000 / pairs).for_each(|_| _ = producer.push(&[0; 64]).unwrap()));
            scope.spawn(move || (0..200_000 / pairs).for_each(|_| take(&consumer).finish().unwrap()));
        }
    });
}

#[test]
fn four_producers_and_four_consumers_on_one_core_do_not_collapse() {
    let (scratch, queue) = fresh(1024);
    spawn(&scratch.path, |path: &Path| {
        let mut one = CpuSet::new();
        one.set(sched_getcpu());
        sched_setaffinity(None, &one).unwrap();
        let queue = open(path);
        // A queue that spins for a preempted peer is thousands of times slower here.
        let pair = processor_time(|| pass_messages(&queue, 1));
        assert_within(10 * pair, || processor_time(|| pass_messages(&queue, 4)));
    })
    .join();
    assert_all_room_is_back(&queue);
}

#[test]
fn a_batch_wakes_as_many_sleepers_as_it_has_messages() {
    let (scratch, queue) = fresh(8);
    let pusher = Role::new(|path| {
        let mut producer = open(path).producer().unwrap();
        say("ready");
        hear();
        producer.push_batch(["a"; 8], &mut Vec::new()).unwrap();
        linger("pushed");
    });
    assert_within(WOKEN, || {
        let mut pusher = pusher.spawn(&scratch.path);
        pusher.expect("ready");
        let consumers = [(); 8].map(|()| queue.consumer("sleeper").unwrap());
        let sleepers = consumers.map(|consumer| asleep(move || (take(&consumer).into_owned(), Instant::now())));
        let start = Instant::now();
        pusher.tell("push");
        let woken = sleepers.map(|sleeper| sleeper.join().unwrap());
        woken.map(|(job, when)| job.finish().map(|()| when - start).unwrap()).into_iter().max().unwrap()
    });
}

#[test]
fn whatever_frees_room_wakes_a_blocked_producer() {
    let ways: [fn(&Queue); 3] = [
        |queue| take(&queue.consumer("c").unwrap()).finish().unwrap(),
        |queue| take(&queue.consumer("c").unwrap()).finish_with("result").unwrap(),
        |queue| assert!(queue.remove_key("first").is_ok_and(|count| count == 1)),
    ];
    for (free, (capacity, len)) in ways.into_iter().flat_map(|way| [(way, (1, 1)), (way, (4, 200_000))]) {
        assert_within(WOKEN, || {
            let ((_scratch, queue), body) = (fresh(capacity), vec![0; len]);
            let mut producer = queue.producer().unwrap();
            producer.push(Message::new(&body).key("first")).unwrap();
            let blocked = asleep(move || producer.push_timeout(body, PATIENCE).map(|_| Instant::now()));
            let start = Instant::now();
            free(&queue);
            blocked.join().unwrap().unwrap() - start
        });
    }
}

#[test]
fn whatever_makes_a_message_ready_wakes_a_consumer_of_one_queue_or_of_several() {
    let ways: [fn(&Queue, quoit::OwnedDelivery); 5] = [
        |queue, job| (push_all(queue, ["new"]), job.finish()).1.unwrap(),
        |_, job| job.release().unwrap(),
        |_, job| job.requeue_after(ms(1)).unwrap(),
        |queue, job| job.forward(queue).unwrap(),
        |queue, job| assert!(queue.requeue(job.id()).unwrap()),
    ];
    for (make_ready, count) in ways.into_iter().flat_map(|way| [(way, 1), (way, 2)]) {
        assert_within(WOKEN, || {
            let (_scratch, queue) = fresh(2);
            let other = queue.store().create_queue("other").unwrap();
            push_all(&queue, ["a"]);
            let job = take(&queue.consumer("first").unwrap()).into_owned();
            let consumer = queue.store().consumer("sleeper", &[&other, &queue][2 - count..]).unwrap();
            let sleeper = asleep(move || take(&consumer).finish().map(|()| Instant::now()));
            let start = Instant::now();
            make_ready(&queue, job);
            sleeper.join().unwrap().unwrap() - start
        });
    }
}
