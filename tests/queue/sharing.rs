//! Doing with few peers: one producer for many queues, and one consumer for many threads.

use std::sync::Mutex;
use std::time::Duration;

use quoit::{Error, Message, QueueOptions};

use crate::support::*;

#[test]
fn a_producer_that_turns_between_queues_keeps_each_in_order_and_counted() {
    let (_scratch, first) = fresh(16_384);
    let queues = [first.clone(), first.store().create_queue("second").unwrap()];
    let mut producer = first.producer().unwrap();
    // Long enough for it to open runs in both.
    for number in 0..6000 {
        for queue in &queues {
            producer.turn_to(queue).unwrap();
            producer.push(format!("{} {number}", queue.name())).unwrap();
        }
    }
    assert_eq!(first.stats().unwrap().peers_used, 2);
    for queue in &queues {
        assert_eq!((queue.ready().unwrap(), queue.stats().unwrap().pushed), (6000, 6000));
        let consumer = queue.consumer("reader").unwrap();
        for number in 0..6000 {
            assert_eq!(text(&consumer.try_take_untracked().unwrap().unwrap()), format!("{} {number}", queue.name()));
        }
    }
}

#[test]
fn a_producer_obeys_the_queue_that_it_has_turned_to() {
    let ((scratch, first), (_elsewhere, foreign)) = (fresh(8), fresh(8));
    let attached_again = open(&scratch.path);
    let strict = attached_again.store().create_queue_with("strict", QueueOptions::new().fifo(true).limit(1)).unwrap();
    let mut producer = first.producer().unwrap();
    producer.turn_to(&strict).unwrap();
    assert_error!(producer.push(Message::new("").priority(9)), Error::Conflict { .. }, "strict");
    producer.push("only").unwrap();
    assert_error!(producer.try_push(""), Error::Full);

    producer.turn_to(&first).unwrap();
    strict.force_delete().unwrap();
    let successor = first.store().create_queue("strict").unwrap();
    assert_error!(producer.turn_to(&strict), Error::Deleted { .. }, "strict");
    assert_error!(producer.turn_to(&foreign), Error::Invalid(_), "another store");
    producer.push(Message::new("").priority(9)).unwrap();
    producer.turn_to(&successor).unwrap();
    producer.push_batch(["a", "b"], &mut Vec::new()).unwrap();
    assert_eq!((sizes(&first), sizes(&successor)), ((1, 0), (2, 0)));
}

#[test]
fn threads_share_a_consumer_and_sleep_without_a_peer() {
    let (_scratch, queue) = fresh(8);
    let (mut producer, consumer) = (queue.producer().unwrap(), Mutex::new(queue.consumer("shared").unwrap()));
    let work = || {
        let mut taken = 0;
        loop {
            let lookout = queue.lookout().unwrap();
            let tried = consumer.lock().unwrap().try_take_untracked();
            match tried {
                Ok(Some(_)) => taken += 1,
                Ok(None) => lookout.sleep(Duration::MAX).unwrap(),
                Err(Error::Closed { .. }) => return taken,
                Err(error) => panic!("{error}"),
            }
        }
    };
    std::thread::scope(|scope| {
        let workers = [(); 4].map(|()| scope.spawn(work));
        (0..500).for_each(|_| _ = producer.push("").unwrap());
        let peers = queue.stats().unwrap().peers_used;
        queue.close().unwrap();
        assert_eq!((workers.map(|worker| worker.join().unwrap()).iter().sum::<usize>(), peers), (500, 3));
    });
}
