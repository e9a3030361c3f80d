//! A lone producer links its messages in runs. Whatever happens in the middle of one, nobody can tell.

use quoit::{Consumer, EventKind, Id, Message, Notice, Producer, Queue, QueueOptions};

use crate::support::*;

/// A producer and a consumer that have had a store to themselves, and are a few messages into a run.
struct Pair {
    producer: Producer,
    consumer: Consumer,
    queue: Queue,
    scratch: Scratch,
}

impl Pair {
    fn push(&mut self, numbers: std::ops::Range<u32>) -> Vec<Id> {
        numbers.map(|number| self.producer.try_push(Message::from(number.to_string()).transient()).unwrap()).collect()
    }

    /// Takes and finishes all that is ready.
    fn rest(&self) -> Vec<u32> {
        let jobs = std::iter::from_fn(|| self.consumer.try_take().unwrap());
        jobs.map(|job| (text(&job).parse().unwrap(), job.finish().unwrap()).0).collect()
    }
}

fn in_a_run(test: impl Fn(&mut Pair)) {
    for scratch in [Scratch::memory(), Scratch::disk()] {
        let queue = scratch.queue_with(small(512).janitor(false), QueueOptions::new());
        let mut pair =
            Pair { producer: queue.producer().unwrap(), consumer: queue.consumer("lone").unwrap(), queue, scratch };
        stream(&mut pair.producer, &pair.consumer, 40 * 64 + 5);
        assert_eq!(has_open_run(&pair.scratch.path), may_go_solo());
        test(&mut pair);
        assert_sound(&pair.scratch.path);
        stream(&mut pair.producer, &pair.consumer, 5000);
        assert_all_room_is_back(&pair.queue);
    }
}

#[test]
fn another_producer_cuts_in_and_order_and_counts_hold() {
    in_a_run(|pair| {
        let arrivals = |queue: &Queue| queue.store().survey().unwrap()[0].arrivals;
        let before = arrivals(&pair.queue);
        pair.push(0..10);
        assert_eq!((arrivals(&pair.queue) - before, pair.queue.estimate().unwrap()), (10, 10));
        push_all(&pair.queue, ["10"]);
        pair.push(11..200);
        assert_eq!((arrivals(&pair.queue) - before, sizes(&pair.queue)), (200, (200, 0)));
        assert!(pair.rest().into_iter().eq(0..200));
        assert_eq!(pair.queue.estimate().unwrap(), 0);
    });
}

#[test]
fn messages_that_others_take_remove_or_promote_leave_holes_that_the_consumer_passes() {
    in_a_run(|pair| {
        assert_eq!(pair.rest(), []);
        let ids = pair.push(0..8);
        assert_eq!(text(&pair.queue.consumer("other").unwrap().take_untracked().unwrap()), "0");
        assert!([1, 4, 7].into_iter().all(|number| pair.queue.remove(ids[number]).unwrap()));
        assert!(pair.queue.promote(ids[5]).unwrap());
        assert_eq!(pair.rest(), [5, 2, 3, 6]);
        pair.push(8..100);
        assert!(pair.rest().into_iter().eq(8..100));
    });
}

#[test]
fn a_higher_priority_and_a_message_that_is_given_back_go_first() {
    in_a_run(|pair| {
        pair.push(0..4);
        take(&pair.consumer).release().unwrap();
        pair.producer.push(Message::new("9").priority(9)).unwrap();
        assert_eq!(pair.rest(), [9, 0, 1, 2, 3]);
    });
}

#[test]
fn a_message_that_stays_keeps_its_place_while_the_ring_goes_round() {
    in_a_run(|pair| {
        pair.push(0..3);
        for id in std::iter::repeat_with(|| pair.producer.push(Message::new("").transient()).unwrap()).take(2000) {
            assert!(pair.queue.remove(id).unwrap());
        }
        pair.push(3..6);
        assert!(pair.rest().into_iter().eq(0..6));
    });
}

#[test]
fn a_sleeper_shuts_the_run_so_that_the_next_push_wakes_it() {
    in_a_run(|pair| {
        let other = pair.queue.consumer("sleeps").unwrap();
        let sleeper = asleep(move || text(&other.take_untracked().unwrap()));
        eventually("the run is shut", || !has_open_run(&pair.scratch.path));
        pair.push(0..1);
        assert_eq!(sleeper.join().unwrap(), "0");
    });
}

#[test]
fn a_new_listener_hears_everything_from_then_on() {
    in_a_run(|pair| {
        let mut listener = pair.queue.listener().unwrap();
        stream(&mut pair.producer, &pair.consumer, 200);
        for kind in [EventKind::Push, EventKind::Take, EventKind::Finish].repeat(200) {
            assert!(matches!(listener.try_recv().unwrap(), Some(Notice::Event(event)) if event.kind() == kind));
        }
    });
}

#[test]
fn a_listener_to_one_queue_hears_all_of_it_once_and_misses_nothing_for_another() {
    in_a_run(|pair| {
        let other = pair.queue.store().create_queue("other").unwrap();
        let (mut producer, consumer) = (other.producer().unwrap(), other.consumer("busy").unwrap());
        let mut listener = pair.queue.listener().unwrap();
        // So many that the consumer goes solo again.
        for round in 0..60 {
            stream(&mut producer, &consumer, if round == 30 { 3000 } else { 0 });
            let ids = pair.push(0..100);
            assert_eq!(pair.rest().len(), 100);
            let pushes = ids.iter().map(|&id| (EventKind::Push, id));
            let rest = ids.iter().flat_map(|&id| [(EventKind::Take, id), (EventKind::Finish, id)]);
            let heard = std::iter::from_fn(|| listener.try_recv().unwrap()).map(|notice| match notice {
                Notice::Event(event) => (event.kind(), event.id()),
                missed => panic!("{missed:?}"),
            });
            assert_eq!(heard.collect::<Vec<_>>(), pushes.chain(rest).collect::<Vec<_>>(), "round {round}");
        }
    });
}

#[test]
fn a_reservation_is_cut_dropped_forgotten_or_overtaken() {
    in_a_run(|pair| {
        let mut room = pair.producer.reserve(64).unwrap();
        room[..2].copy_from_slice(b"19");
        room.truncate(1);
        room.commit().unwrap();
        pair.producer.reserve(1).unwrap()[0] = b'9';
        pair.push(2..3);

        let mut room = pair.producer.reserve(1).unwrap();
        let mut listener = pair.queue.listener().unwrap().kinds(&[EventKind::Push]);
        push_all(&pair.queue, ["3"]);
        room[0] = b'4';
        room.commit().unwrap();
        for body in [b"3", b"4"] {
            assert!(matches!(listener.try_recv().unwrap(), Some(Notice::Event(event)) if event.body() == Some(body)));
        }
        assert_eq!(pair.rest(), [1, 2, 3, 4]);
    });
    in_a_run(|pair| {
        std::mem::forget(pair.producer.reserve(1).unwrap());
        drop(pair.producer.reserve(1).unwrap());
        pair.push(0..100);
        assert!(pair.rest().into_iter().eq(0..100));
        // The slot comes back once its producer has gone.
        pair.producer = pair.queue.producer().unwrap();
    });
}

#[test]
fn a_store_fills_to_its_capacity_and_a_copy_has_it_all_in_order() {
    in_a_run(|pair| {
        pair.push(0..512);
        assert_error!(pair.producer.try_push(""), quoit::Error::Full);
        let copy = Scratch::memory();
        std::fs::copy(&pair.scratch.path, &copy.path).unwrap();
        assert!(drain(&open(&copy.path)).into_iter().eq((0..512).map(|number| number.to_string())));
        assert!(pair.rest().into_iter().eq(0..512));
    });
}
