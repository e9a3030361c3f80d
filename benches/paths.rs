//! What each way of pushing and taking costs, on one thread, with 64-byte bodies in memory.
//!
//! It prints a line for each path: the messages in a lap, the nanoseconds and allocations for each, its limit on instructions,
//! and its name. `scripts/count-instructions.sh` runs it under callgrind. Arguments pick paths by the start of their names.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use quoit::{Delivery, Filter, Message, Outcome, Queue, Result, Store};

const BODY: [u8; 64] = [7; 64];
const KEY: &str = "account-7";
const TRACE_ID: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
/// The messages that come first, and those that are measured: each enough to go once around a store.
const LAPS: (usize, usize) = (20_000, 16_384);

type Path = fn(&Queue) -> Result<()>;

/// Each path, and the most instructions that a message may cost on it on x86-64.
const PATHS: [(&str, u32, Path); 13] = [
    ("plain", 280, plain),
    ("two producers and two consumers", 750, shared),
    ("reserve", 360, reserve),
    ("reserve with a priority", 680, reserve_with),
    ("untracked", 430, untracked),
    ("two queues", 400, two_queues),
    ("key and trace id", 680, key_and_trace_id),
    ("async", 970, futures),
    ("filtered", 1460, filtered),
    ("listened to", 1650, listened_to),
    ("request and reply", 3900, request_and_reply),
    ("beside a queue that is listened to", 280, beside_a_listener),
    ("topic", 230, topic),
];

/// Relaxed: it guards no data.
static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: the caller keeps to the same terms.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, bytes: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(bytes, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Callgrind counts from the start of this function to its end.
#[inline(never)]
fn measured_lap(lap: &mut dyn FnMut(usize) -> Result<()>) -> Result<()> {
    black_box(lap(LAPS.1))
}

#[inline(always)]
fn measure(mut one: impl FnMut() -> Result<()>) -> Result<()> {
    let mut lap = |count| (0..count).try_for_each(|_| one());
    let lap: &mut dyn FnMut(usize) -> Result<()> = black_box(&mut lap);
    lap(LAPS.0)?;
    let (start, before) = (Instant::now(), ALLOCATIONS.load(Relaxed));
    measured_lap(lap)?;
    let each = |total: usize| total as f64 / LAPS.1 as f64;
    let (allocations, nanos) = (ALLOCATIONS.load(Relaxed) - before, start.elapsed().as_nanos() as usize);
    print!("{} messages {:>7.1} ns {:>4.1} allocations", LAPS.1, each(nanos), each(allocations));
    Ok(())
}

#[inline(always)]
fn check(body: &[u8]) {
    assert!(body.len() == BODY.len() && body[0] == BODY[0]);
}

#[inline(always)]
fn finish(job: Delivery<'_>) -> Result<()> {
    check(job.body());
    job.finish()
}

fn plain(queue: &Queue) -> Result<()> {
    let (mut producer, consumer) = (queue.producer()?, queue.consumer("bench")?);
    measure(|| {
        producer.push(black_box(&BODY))?;
        finish(consumer.take()?)
    })
}

fn shared(queue: &Queue) -> Result<()> {
    let (mut producers, consumers) =
        ([queue.producer()?, queue.producer()?], [queue.consumer("a")?, queue.consumer("b")?]);
    let mut count = 0;
    measure(|| {
        // As on a busy machine, each goes on for a while.
        count += 1;
        let turn = count >> 10 & 1;
        producers[turn].push(black_box(&BODY))?;
        finish(consumers[turn].take()?)
    })
}

fn reserve(queue: &Queue) -> Result<()> {
    let (mut producer, consumer) = (queue.producer()?, queue.consumer("bench")?);
    measure(|| {
        let mut room = producer.reserve(BODY.len())?;
        room.copy_from_slice(black_box(&BODY));
        room.commit()?;
        finish(consumer.take()?)
    })
}

fn reserve_with(queue: &Queue) -> Result<()> {
    let (mut producer, consumer) = (queue.producer()?, queue.consumer("bench")?);
    measure(|| {
        let mut room = producer.reserve_with(BODY.len(), &Message::default().priority(7), None)?;
        room.copy_from_slice(black_box(&BODY));
        room.commit()?;
        finish(consumer.take()?)
    })
}

fn untracked(queue: &Queue) -> Result<()> {
    let (mut producer, consumer) = (queue.producer()?, queue.consumer("bench")?);
    measure(|| {
        producer.push(black_box(&BODY))?;
        check(consumer.take_untracked()?.body());
        Ok(())
    })
}

fn two_queues(queue: &Queue) -> Result<()> {
    let other = queue.store().create_queue("other")?;
    let (mut producers, consumer) =
        ([queue.producer()?, other.producer()?], queue.store().consumer("bench", &[queue, &other])?);
    let mut turn = 0;
    measure(|| {
        turn ^= 1;
        producers[turn & 1].push(black_box(&BODY))?;
        finish(consumer.take()?)
    })
}

fn key_and_trace_id(queue: &Queue) -> Result<()> {
    let (mut producer, consumer) = (queue.producer()?, queue.consumer("bench")?);
    measure(|| {
        producer.push(Message::new(black_box(&BODY)).key(black_box(KEY)).trace_id(black_box(TRACE_ID)))?;
        finish(consumer.take()?)
    })
}

#[inline(always)]
fn complete<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return output;
        }
    }
}

fn futures(queue: &Queue) -> Result<()> {
    let (mut producer, mut consumer) = (queue.producer()?, queue.consumer("bench")?);
    measure(|| {
        complete(producer.push_async(black_box(&BODY)))?;
        let job = complete(consumer.take_async())?;
        check(job.body());
        job.finish()
    })
}

fn filtered(queue: &Queue) -> Result<()> {
    let (mut producer, consumer) = (queue.producer()?, queue.consumer("bench")?.filter(Filter::new().key(KEY))?);
    measure(|| {
        producer.push(Message::new(black_box(&BODY)).key(black_box(KEY)))?;
        finish(consumer.take()?)
    })
}

fn listened_to(queue: &Queue) -> Result<()> {
    let _listener = queue.listener()?;
    plain(queue)
}

fn beside_a_listener(queue: &Queue) -> Result<()> {
    let _listener = queue.store().create_queue("other")?.listener()?;
    plain(queue)
}

fn request_and_reply(queue: &Queue) -> Result<()> {
    let (mut producer, consumer) = (queue.producer()?, queue.consumer("bench")?);
    measure(|| {
        let ticket = producer.submit(black_box(&BODY))?;
        let job = consumer.take()?;
        check(job.body());
        job.finish_with(black_box(&BODY))?;
        assert!(matches!(ticket.wait()?, Outcome::Finished(result) if result.len() == BODY.len()));
        Ok(())
    })
}

fn topic(queue: &Queue) -> Result<()> {
    let topic = queue.store().create_topic_with("bench", quoit::topic::TopicOptions::new().size(1 << 20))?;
    let (mut publisher, mut subscriber) = (topic.publisher()?, topic.subscriber("bench")?);
    measure(|| {
        publisher.publish(black_box(&BODY))?;
        check(&subscriber.read()?);
        Ok(())
    })
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    for (name, limit, path) in PATHS {
        if wanted.is_empty() || wanted.iter().any(|start| name.starts_with(start)) {
            path(&Store::options().janitor(false).create_anonymous()?.create_queue(Queue::DEFAULT)?)?;
            println!(" {limit:>5} {name}");
        }
    }
    Ok(())
}
