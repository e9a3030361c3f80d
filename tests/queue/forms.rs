//! The forms of push and take: trying, waiting, timing out, batches, reservations and stopping.

use std::thread::scope;
use std::time::Duration;

use quoit::{Error, Idle, Message, Queue, Store};

use crate::support::*;

#[test]
fn a_new_store_has_the_documented_defaults() {
    use std::os::unix::fs::MetadataExt;
    let scratch = Scratch::memory();
    let queue = Queue::open_or_create(&scratch.path).unwrap();
    let (store, file) = (queue.store(), scratch.path.metadata().unwrap());
    assert_eq!((store.capacity(), store.slot_size(), store.heap_size()), (16_384, 256, 16 << 20));
    assert_eq!((queue.max_attempts(), queue.lease(), queue.is_fifo()), (Some(10), None, false));
    assert_eq!(file.mode() & 0o777, 0o600);
    assert!(512 * file.blocks() >= file.len(), "it is preallocated");
    assert!(file.len() < 32 << 20, "it is {} bytes", file.len());
}

#[test]
fn named_queues_share_the_capacity_and_nothing_else() {
    let (scratch, first) = fresh(3);
    let second = first.store().create_queue("второй").unwrap();
    push_all(&first, ["a", "b"]);
    push_all(&first.store().create_queue("второй").unwrap(), ["c"]);
    assert_error!(second.producer().unwrap().try_push("d"), Error::Full);
    spawn(&scratch.path, |path| {
        let store = Store::open(path).unwrap();
        assert_eq!(store.queues().unwrap().iter().map(Queue::name).collect::<Vec<_>>(), ["default", "второй"]);
        assert_eq!(drain(&store.queue("второй").unwrap()), ["c"]);
    })
    .join();
    assert_eq!(drain(&first), ["a", "b"]);
}

#[test]
fn a_waiting_take_gets_what_another_process_pushes_however_it_idles() {
    let (scratch, queue) = fresh(4);
    for (n, idle) in [Idle::Sleep, Idle::Yield, Idle::Spin].into_iter().enumerate() {
        let consumer = queue.consumer("waits").unwrap().idle(idle);
        assert!(consumer.try_take().unwrap().is_none());
        assert!(timed(|| assert_error!(consumer.take_timeout(ms(20)), Error::TimedOut)) >= ms(20));
        assert_error!(consumer.take_timeout(Duration::ZERO), Error::TimedOut);

        let pusher = Role::new(|path| _ = push_all(&open(path), [argument::<String>()]));
        let pusher = pusher.argument(n).spawn(&scratch.path);
        assert_eq!(text(&consumer.take_untracked().unwrap()), n.to_string());
        pusher.join();
    }
}

#[test]
fn a_waiting_push_goes_on_when_another_process_frees_a_slot_or_the_heap() {
    for (capacity, size) in [(1, 1), (8, 200_000)] {
        let (scratch, queue) = fresh(capacity);
        let (mut producer, body) = (queue.producer().unwrap(), vec![1; size]);
        producer.push(&body).unwrap();
        assert_error!(producer.try_push(&body), Error::Full);
        assert!(timed(|| assert_error!(producer.push_timeout(&body, ms(20)), Error::TimedOut)) >= ms(20));

        let pusher = Role::new(|path| {
            let mut producer = open(path).producer().unwrap();
            say("pushing");
            producer.push(vec![2; argument()]).unwrap();
        });
        let mut pusher = pusher.argument(size).spawn(&scratch.path);
        pusher.expect("pushing");
        pusher.wait_until_asleep();
        let consumer = queue.consumer("frees").unwrap();
        take(&consumer).finish().unwrap();
        pusher.join();
        assert_eq!(take(&consumer).body(), vec![2; size]);
    }
}

#[test]
fn the_longest_time_out_does_not_overflow() {
    let (_scratch, queue) = fresh(1);
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("waits").unwrap());
    scope(|scope| {
        scope.spawn(move || producer.push_batch_timeout(["a", "b", "c"], &mut Vec::new(), Duration::MAX).unwrap());
        for body in ["a", "b", "c"] {
            assert_eq!(text(&consumer.take_untracked_timeout(Duration::MAX).unwrap()), body);
        }
    });
}

#[test]
fn a_batch_that_stops_early_says_how_far_it_got() {
    let (_scratch, queue) = fresh(3);
    let (mut producer, mut ids) = (queue.producer().unwrap(), Vec::new());
    let too_large = vec![0; 1 << 20];
    assert_error!(producer.push_batch([&b"a"[..], &too_large, b"never"], &mut ids), Error::TooLarge { .. });
    assert_error!(producer.try_push_batch(["b", "c", "never"], &mut ids), Error::Full);
    assert_error!(producer.push_batch_timeout(["never"], &mut ids, ms(5)), Error::TimedOut);

    let taken = drain_messages(&queue);
    assert_eq!(taken.iter().map(text).collect::<Vec<_>>(), ["a", "b", "c"]);
    assert_eq!(taken.iter().map(|message| message.id()).collect::<Vec<_>>(), ids);
}

#[test]
fn a_batchs_time_out_covers_all_its_waits() {
    let (_scratch, queue) = fresh(1);
    let (mut producer, consumer, mut ids) = (queue.producer().unwrap(), queue.consumer("slow").unwrap(), Vec::new());
    let stopper = consumer.stopper();
    scope(|scope| {
        scope.spawn(move || {
            while let Ok(job) = consumer.take() {
                std::thread::sleep(ms(20));
                job.finish().unwrap();
            }
        });
        // Each single wait is far shorter than the time-out.
        let pushed = producer.push_batch_timeout(["job"; 100], &mut ids, ms(200));
        stopper.stop();
        assert_error!(pushed, Error::TimedOut);
    });
    assert!((1..100).contains(&ids.len()));
}

#[test]
fn a_batch_larger_than_the_store_flows_through_it_in_order() {
    let (scratch, queue) = fresh(8);
    let pusher = spawn(&scratch.path, |path| {
        open(path).producer().unwrap().push_batch((0..200).map(|n| n.to_string()), &mut Vec::new()).unwrap();
    });
    let (consumer, mut seen) = (queue.consumer("batches").unwrap(), 0);
    while seen < 200 {
        let mut batch = Vec::new();
        assert!((1..=5).contains(&consumer.take_batch(5, &mut batch).unwrap()));
        for job in batch {
            assert_eq!(text(&job), seen.to_string());
            job.finish().unwrap();
            seen += 1;
        }
    }
    pusher.join();
    assert_eq!(consumer.try_take_batch(5, &mut Vec::new()).unwrap(), 0);
    assert_eq!(consumer.take_batch(0, &mut Vec::new()).unwrap(), 0);
    assert_error!(consumer.take_batch_timeout(5, &mut Vec::new(), ms(5)), Error::TimedOut);
}

#[test]
fn a_reservation_is_unseen_until_its_commit_and_dropping_it_aborts() {
    let (_scratch, queue) = fresh(1);
    let (mut producer, mut rival) = (queue.producer().unwrap(), queue.producer().unwrap());
    let consumer = queue.consumer("reader").unwrap();
    for len in [0, 1, 192, 193, queue.store().max_body()] {
        drop(producer.reserve(len).unwrap());
        let mut room = producer.try_reserve(len).unwrap();
        room.fill(len as u8);
        assert!(consumer.try_take().unwrap().is_none());
        assert_error!(rival.try_reserve(0), Error::Full);
        assert_error!(rival.reserve_timeout(0, ms(1)), Error::TimedOut);

        let (id, job) = (room.commit().unwrap(), take(&consumer));
        assert_eq!((job.id(), job.body()), (id, &vec![len as u8; len][..]));
        job.finish().unwrap();
    }
    assert_all_room_is_back(&queue);
}

#[test]
fn a_reservation_carries_headers() {
    let scratch = Scratch::disk();
    let queue = scratch.queue(2);
    let mut producer = queue.producer().unwrap();
    let mut room = producer.reserve_with(5, &Message::default().key("k").priority(8).persistent(), None).unwrap();
    room.copy_from_slice(b"hello");
    room.commit().unwrap();
    assert_error!(producer.reserve_with(5, &Message::new("body"), None), Error::Invalid(_), "cannot have a body");

    let [job] = &drain_messages(&queue)[..] else { panic!("one message was pushed") };
    assert_eq!((job.body(), job.key(), job.priority(), job.is_persistent()), (&b"hello"[..], Some("k"), 8, true));
}

#[test]
fn reservations_of_mixed_sizes_and_priorities_keep_their_order_between_rivals() {
    let (_scratch, queue) = fresh_with(small(4096).heap(4 << 20), quoit::QueueOptions::new());
    let (mut producers, mut rng) = ([(); 2].map(|()| queue.producer().unwrap()), fastrand::Rng::with_seed(1));
    let consumers = [(); 2].map(|()| queue.consumer("reader").unwrap());
    let mut pushed = Vec::new();
    for number in 0..3000 {
        let (len, priority) = (rng.choice([0, 64, 65, 128, 129, 192, 193, 1500]).unwrap(), rng.u8(1..=10));
        let headers = Message::default().priority(priority.into());
        let mut room = producers[rng.usize(..2)].try_reserve_with(len, &headers).unwrap();
        room.fill(number as u8);
        if rng.bool() {
            room.truncate(rng.usize(..=len));
        }
        let body = room.to_vec();
        pushed.extend((number % 7 != 0).then(|| (room.commit().unwrap(), priority, body)));
    }
    pushed.sort_by_key(|message| std::cmp::Reverse(message.1));
    for message in pushed {
        let job = consumers[rng.usize(..2)].take_timeout(PATIENCE).unwrap();
        assert_eq!((job.id(), job.priority(), job.body().to_vec()), message);
        job.finish().unwrap();
    }
    queue.close().unwrap();
    assert_error!(producers[0].reserve_with(100, &Message::default().priority(3), None), Error::Closed { .. });
    queue.reopen().unwrap();
    assert_all_room_is_back(&queue);
}

#[test]
fn a_stopper_ends_blocked_calls_until_it_is_reset() {
    let (_scratch, queue) = fresh(1);
    let empty = queue.store().create_queue("empty").unwrap();
    for idle in [Idle::Sleep, Idle::Spin] {
        let (mut producer, consumer) = (queue.producer().unwrap().idle(idle), empty.consumer("c").unwrap().idle(idle));
        let ticket = producer.submit("fills the store").unwrap();
        let stoppers = [producer.stopper(), consumer.stopper(), ticket.stopper()];
        scope(|scope| {
            scope.spawn(|| assert_error!(producer.push("blocked"), Error::Stopped));
            scope.spawn(move || assert_error!(consumer.take(), Error::Stopped));
            scope.spawn(move || assert_error!(ticket.wait(), Error::Stopped));
            std::thread::sleep(ms(20));
            stoppers.iter().for_each(quoit::Stopper::stop);
        });
        assert_eq!(drain(&queue), ["fills the store"]);
        assert_error!(producer.push("there is room"), Error::Stopped);
        producer.try_reserve(0).map(drop).unwrap();
        stoppers[0].reset();
        producer.push("again").unwrap();
        assert_eq!(drain(&queue), ["again"]);
    }
}

#[test]
fn bodies_of_every_size_near_a_boundary_round_trip() {
    for scratch in [Scratch::memory(), Scratch::disk()] {
        let queue = scratch.queue(4);
        let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("reader").unwrap());
        let (max, mut random) = (queue.store().max_body(), fastrand::Rng::with_seed(1));
        assert!(max > queue.store().heap_size() - 1024, "a body can take nearly the whole heap");
        for len in (0..300).chain(1000..1050).chain(max - 2..=max) {
            let mut body = vec![0; len];
            random.fill(&mut body);
            producer.try_push(&body).unwrap();
            assert!(consumer.try_take_untracked().unwrap().unwrap().body() == body, "{len} bytes");
        }
    }
}

#[test]
fn priority_ten_has_a_small_reserve_on_a_full_store() {
    let (_scratch, queue) = fresh(2);
    push_all(&queue, ["a", "b"]);
    let mut producer = queue.producer().unwrap();
    assert_error!(producer.try_push(Message::new("high").priority(9)), Error::Full);
    let urgent = (0..1000).take_while(|_| producer.try_push(Message::new("urgent").priority(10)).is_ok()).count();
    assert!((1..1000).contains(&urgent));
    assert_eq!(drain(&queue), [vec!["urgent"; urgent], vec!["a", "b"]].concat());
    assert_all_room_is_back(&queue);
}
