//! The hot path allocates nothing and makes no system call, and a handle is small.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;

use quoit::{Consumer, Error, Filter, Message, Producer, Queue, QueueOptions, State, Store};

use crate::support::*;

/// What this thread has asked of the allocator.
#[derive(Clone, Copy, Debug, Default)]
struct Usage {
    allocations: usize,
    live: isize,
    peak: isize,
}

thread_local! {
    static USAGE: Cell<Usage> = const { Cell::new(Usage { allocations: 0, live: 0, peak: 0 }) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: each call is passed on unchanged to the system's allocator, and counting does not allocate.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Usage { allocations, live, peak } = USAGE.get();
        let live = live + layout.size() as isize;
        USAGE.set(Usage { allocations: allocations + 1, live, peak: peak.max(live) });
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        USAGE.set(Usage { live: USAGE.get().live - layout.size() as isize, ..USAGE.get() });
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn usage<T>(work: impl FnOnce() -> T) -> (Usage, T) {
    USAGE.set(Usage::default());
    let result = work();
    (USAGE.get(), result)
}

const CAPACITY: usize = 100;

/// A stream, and then twenty laps from full to empty, with every priority, bodies in slots and in the heap, and some given back.
fn laps(producer: &mut Producer, consumer: &Consumer) {
    static BODY: [u8; 2000] = [7; 2000];
    stream(producer, consumer, 2000);
    for _ in 0..20 {
        for n in 0..CAPACITY - 1 {
            producer
                .try_push(
                    Message::new(&BODY[..[0, 64, 128, 192, 1000, 2000][n % 6]]).transient().priority(n as i32 % 10 + 1),
                )
                .unwrap();
        }
        producer.try_reserve_with(8, &Message::default().transient()).unwrap().commit().unwrap();
        assert!(matches!(producer.try_push("one more"), Err(Error::Full)));
        for n in 0..CAPACITY {
            if n % 7 == 0 {
                consumer.try_take().unwrap().unwrap().release().unwrap();
            }
            let job = consumer.try_take().unwrap().unwrap();
            black_box(job.body());
            job.finish().unwrap();
        }
        assert!(consumer.try_take().unwrap().is_none());
    }
}

/// New handles on tmpfs and on a disk, with and without a lease.
fn in_each_setting(test: impl Fn(Producer, Consumer)) {
    for scratch in [Scratch::memory, Scratch::disk] {
        for lease in [None, Some(10 * PATIENCE)] {
            let scratch = scratch();
            let queue = scratch.queue_with(small(CAPACITY), QueueOptions::new().lease(lease));
            test(queue.producer().unwrap(), queue.consumer("hot").unwrap());
        }
    }
}

#[test]
fn push_take_and_finish_allocate_nothing() {
    in_each_setting(|mut producer, consumer| {
        assert_eq!(usage(|| laps(&mut producer, &consumer)).0.allocations, 0);

        producer.push(&[7; 1000][..]).unwrap();
        assert_ne!(usage(|| consumer.try_take_untracked()).0.allocations, 0, "the count misses a copy");
    });
}

#[test]
fn nor_do_keys_untracked_takes_filters_and_several_queues_after_their_first_use() {
    for scratch in [Scratch::memory(), Scratch::disk()] {
        let first = scratch.queue(CAPACITY);
        let (store, second) = (first.store(), first.store().create_queue("second").unwrap());
        let mut producers = [&first, &second].map(|queue| queue.producer().unwrap());
        let mut steady = |what: &str, queues: usize, take: &dyn Fn()| {
            let mut cycle = |n: usize| {
                let message = Message::new(&[7; 100][..n % 100]).transient().key("key").trace_id("4bf92f3577b34da6");
                producers[n % queues].try_push(message).unwrap();
                take();
            };
            (0..2).for_each(&mut cycle);
            assert_eq!(usage(|| (0..3000).for_each(cycle)).0.allocations, 0, "{what}");
        };
        let finish = |consumer: &Consumer| {
            let job = take(consumer);
            assert_eq!((job.key(), job.trace_id()), (Some("key"), Some("4bf92f3577b34da6")));
            job.finish().unwrap();
        };
        let copy = |consumer: &Consumer| assert_eq!(consumer.try_take_untracked().unwrap().unwrap().key(), Some("key"));

        let consumer = first.consumer("one").unwrap();
        steady("a key and a trace id", 1, &|| finish(&consumer));
        steady("an untracked take", 1, &|| copy(&consumer));
        let consumer = consumer.filter(Filter::new().key("key")).unwrap();
        steady("a filtered take", 1, &|| finish(&consumer));
        let consumer = store.consumer("two", &[&first, &second]).unwrap();
        steady("two queues", 2, &|| finish(&consumer));
        steady("untracked takes from two queues", 2, &|| copy(&consumer));
    }
}

#[test]
fn push_take_and_finish_make_no_system_call() {
    in_each_setting(|mut producer, mut consumer| {
        let (producer, hot) = (&mut producer, &mut consumer);
        let Some(made) = calls::made_by(move || laps(producer, hot)) else { return };
        assert_eq!(made, []);

        let slept = calls::made_by(move || _ = consumer.take_timeout(ms(20))).unwrap();
        assert_ne!(slept, [], "the watch misses a wait");
    });
}

#[test]
fn a_handle_takes_under_a_mebibyte_however_large_the_store() {
    const MESSAGES: usize = 200_000;
    let scratch = Scratch::memory();
    drop(scratch.queue_with(small(MESSAGES).slot_size(64), QueueOptions::new()));
    let small = |what: &str, used: Usage| assert!((1..1 << 20).contains(&used.peak), "{what}: {used:?}");

    let (used, queue) = usage(|| Store::open(&scratch.path).unwrap().queue(Queue::DEFAULT).unwrap());
    small("a store", used);
    let (used, ()) = usage(|| {
        let mut producer = queue.producer().unwrap();
        (0..MESSAGES).for_each(|_| _ = producer.push("").unwrap());
    });
    small("a producer", used);
    // A listing is no handle: it keeps 32 bytes for each message, and nothing more as it goes.
    let (used, mut listing) = usage(|| queue.list(State::Ready).unwrap());
    assert!((used.live as usize) < 33 * MESSAGES, "a listing: {used:?}");
    let (used, count) = usage(|| listing.by_ref().count());
    assert_eq!(count, MESSAGES);
    small("going through a listing", used);

    // The costliest consumer is one that finds everything given back.
    let consumer = queue.consumer("gives back").unwrap();
    let held: Vec<_> = (0..MESSAGES).map(|_| take(&consumer)).collect();
    held.into_iter().for_each(|job| job.release().unwrap());
    let (used, ()) = usage(|| {
        let consumer = queue.consumer("drains").unwrap();
        (0..MESSAGES).for_each(|_| take(&consumer).finish().unwrap());
    });
    small("a consumer", used);
}

#[test]
fn one_large_compressed_message_does_not_swell_a_producer() {
    let (_scratch, queue) = fresh(4);
    let body = vec![0; 8 << 20];
    let (used, _producer) = usage(|| {
        let mut producer = queue.producer().unwrap();
        producer.push(Message::new(&body).compress()).unwrap();
        producer
    });
    assert!(used.live < 1 << 20, "{used:?}");
}
