//! Ordered groups.

use std::sync::Mutex;

use quoit::{Filter, Message, Queue, QueueOptions, State, Transaction};

use crate::support::*;

/// A message whose group is its body's first letter.
fn grouped(body: &str) -> Message<'_> {
    Message::new(body).group(&body[..1])
}

fn push_grouped(queue: &Queue, bodies: &str) -> Vec<quoit::Id> {
    push_all(queue, bodies.split(' ').map(grouped))
}

#[test]
fn only_the_oldest_of_a_group_is_in_flight_and_the_next_keeps_its_place() {
    for fifo in [false, true] {
        let (scratch, queue) = fresh_with(small(16), QueueOptions::new().fifo(fifo));
        push_grouped(&queue, "a1 a2 b1 a3 b2");
        push_all(&queue, ["plain"]);
        let consumer = queue.consumer("worker").unwrap();
        let (a, b) = (take(&consumer), take(&consumer));
        assert_eq!((text(&a), a.group(), text(&b)), ("a1".into(), Some("a"), "b1".into()));
        assert_eq!(text(&queue.peek().unwrap().unwrap()), "plain");
        assert_eq!((listed(&queue, State::Ready).join(" "), queue.ready().unwrap()), ("a2 a3 b2 plain".into(), 4));
        assert_sound(&scratch.path);
        a.finish().unwrap();
        assert_eq!(drain(&queue), ["a2", "a3", "plain"]);
        b.finish().unwrap();
        assert_eq!((drain(&queue), queue.stats().unwrap().keys_used), (vec!["b2".to_string()], 0));
        assert_all_room_is_back(&queue);
    }
}

#[test]
fn a_group_waits_through_a_retry_a_requeue_a_lease_and_a_kill() {
    let (scratch, queue) = fresh(16);
    let ids = push_grouped(&queue, "a1 a2");
    holder_of(&scratch.path, "a1").kill();
    let consumer = queue.consumer("worker").unwrap();
    take(&consumer).requeue().unwrap();
    take(&consumer).retry_after(PATIENCE, "later").unwrap();
    assert!(consumer.try_take().unwrap().is_none());
    queue.requeue(ids[0]).unwrap();
    queue.set(QueueOptions::new().lease(ms(20))).unwrap();
    let (silent, again) = (take(&consumer), take(&consumer));
    assert_eq!((silent.id(), again.id(), again.delivery_count()), (ids[0], ids[0], 5));
    queue.set(QueueOptions::new().lease(None)).unwrap();
    drop((silent, again));
    assert_eq!(drain(&queue), ["a1", "a2"]);
}

#[test]
fn a_priority_a_delay_or_a_promotion_does_not_change_the_order_of_a_group() {
    let (_scratch, queue) = fresh(16);
    let ids = push_all(&queue, [grouped("a1").delay(PATIENCE), grouped("a2").priority(1), grouped("a3").priority(9)]);
    assert_eq!(drain(&queue), [""; 0]);
    assert!(queue.promote(ids[2]).unwrap());
    push_all(&queue, ["plain"]);
    queue.requeue(ids[0]).unwrap();
    assert_eq!(drain(&queue), ["plain", "a1", "a2", "a3"]);
}

#[test]
fn a_dead_letter_lets_the_group_go_on_and_comes_back_at_its_end() {
    let (_scratch, queue) = fresh_with(small(16), QueueOptions::new().max_attempts(1));
    push_grouped(&queue, "a1 a2 a3");
    let consumer = queue.consumer("worker").unwrap();
    take(&consumer).fail().unwrap();
    take(&consumer).dead_letter("why").unwrap();
    let held = take(&consumer);
    assert_eq!(queue.requeue_all(State::Dead).unwrap(), 2);
    assert!(consumer.try_take().unwrap().is_none());
    held.finish().unwrap();
    assert_eq!(drain(&queue), ["a1", "a2"]);
}

#[test]
fn those_that_are_removed_or_expire_out_of_turn_give_their_room_back_at_once() {
    let (scratch, queue) = fresh(8);
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("worker").unwrap());
    producer.push(grouped("a1")).unwrap();
    let held = take(&consumer);
    producer.push(grouped("a-expires").ttl(ms(20))).unwrap();
    for _ in 0..100 {
        let id = producer.try_push(grouped("a-removed")).unwrap();
        assert!(consumer.try_take().unwrap().is_none() && queue.remove(id).unwrap());
    }
    producer.push(grouped("a2")).unwrap();
    eventually("it has expired", || queue.stats().unwrap().expired == 1);
    assert_sound(&scratch.path);
    let waits = asleep({
        let consumer = queue.consumer("waits").unwrap();
        move || consumer.take_untracked_timeout(PATIENCE).unwrap()
    });
    held.finish().unwrap();
    assert_eq!((text(&waits.join().unwrap()), queue.stats().unwrap().keys_used), ("a2".into(), 0));
}

#[test]
fn forwards_and_outputs_join_the_group_of_their_new_queue() {
    let (_scratch, queue) = fresh(16);
    let other = queue.store().create_queue("other").unwrap();
    push_grouped(&queue, "a1 a2");
    push_grouped(&other, "a0");
    let (ours, theirs) = (queue.consumer("ours").unwrap(), other.consumer("theirs").unwrap());
    let held = take(&theirs);
    take(&ours).forward(&other).unwrap();
    take(&ours).commit(Transaction::new().push(&other, grouped("a-out").priority(9)).forward(&other)).unwrap();
    assert!(theirs.try_take().unwrap().is_none());
    held.finish().unwrap();
    assert_eq!(drain(&other), ["a1", "a-out", "a2"]);
}

#[test]
fn a_filter_does_not_take_from_the_middle_of_a_group() {
    let (_scratch, queue) = fresh(16);
    push_all(&queue, [grouped("a1"), grouped("a2").key("wanted")]);
    let chooser = queue.consumer("chooser").unwrap().filter(Filter::new().key("wanted")).unwrap();
    assert!(chooser.try_take().unwrap().is_none());
    take(&queue.consumer("any").unwrap()).finish().unwrap();
    assert_eq!(text(&take(&chooser)), "a2");
}

#[test]
fn a_rebuild_and_a_backup_keep_the_order_of_each_group() {
    let scratch = Scratch::disk();
    let queue = scratch.queue(16);
    push_all(&queue, [grouped("a1").priority(2), grouped("a2").priority(9), grouped("b1"), grouped("b2").priority(7)]);
    let consumer = queue.consumer("worker").unwrap();
    let _held = take(&consumer);
    let (copy, backup) = (Scratch::disk(), Scratch::disk());
    std::fs::copy(&scratch.path, &copy.path).unwrap();
    queue.store().backup(&backup.path).unwrap();
    for path in [&copy.path, &backup.path] {
        assert_eq!(drain(&open(path)), ["b1", "b2", "a1", "a2"]);
        assert_sound(path);
    }
}

#[test]
fn racing_producers_and_consumers_keep_each_group_in_order_with_one_holder() {
    const EACH: usize = 3000;
    let (scratch, queue) = fresh_with(small(64), QueueOptions::new().max_attempts(None));
    // For each group, whether it is held, and the next number from each producer.
    let groups: [Mutex<[usize; 2]>; 3] = Default::default();
    std::thread::scope(|scope| {
        let producers = [0, 1].map(|source| {
            let mut producer = queue.producer().unwrap();
            scope.spawn(move || {
                for (number, group) in (0..EACH).flat_map(|number| (0..3).map(move |group| (number, group))) {
                    let message = Message::from(format!("{source} {number}")).priority(number as i32 % 3 + 4);
                    producer.push(message.group(group.to_string())).unwrap();
                }
            })
        });
        for seed in 0..3 {
            let (consumer, groups, mut random) =
                (queue.consumer("worker").unwrap(), &groups, fastrand::Rng::with_seed(seed));
            scope.spawn(move || {
                while let Ok(job) = consumer.take_timeout(PATIENCE) {
                    let mut next =
                        groups[job.group().unwrap().parse::<usize>().unwrap()].try_lock().expect("two hold a group");
                    let [source, number] =
                        [0, 1].map(|part| text(&job).split(' ').nth(part).unwrap().parse::<usize>().unwrap());
                    assert_eq!(number, next[source]);
                    let is_done = random.u8(..10) != 0;
                    next[source] += usize::from(is_done);
                    drop(next);
                    if is_done { job.finish() } else { job.requeue() }.unwrap();
                }
            });
        }
        producers.into_iter().for_each(|producer| producer.join().unwrap());
        queue.close().unwrap();
    });
    assert_eq!(groups.map(|next| next.into_inner().unwrap()), [[EACH; 2]; 3]);
    assert_sound(&scratch.path);
}

#[test]
fn a_forward_goes_on_when_grouped_messages_fill_the_table_at_the_maximum_size() {
    let (_scratch, queue) = fresh(64);
    let (store, other) = (queue.store(), queue.store().create_queue("other").unwrap());
    store.resize(quoit::Resize::new().keys(8)).unwrap();
    store.resize(quoit::Resize::new().max_size(store.file_size())).unwrap();
    let mut producer = queue.producer().unwrap();
    assert_eq!((0..).find(|_| producer.try_push(grouped("a")).is_err()), Some(8));
    let consumer = queue.consumer("worker").unwrap();
    (0..8).for_each(|_| take(&consumer).forward(&other).unwrap());
    assert_eq!(drain(&other).len(), 8);
}

#[test]
fn a_queue_that_drops_its_oldest_drops_those_that_wait_for_their_group() {
    let options = QueueOptions::new().limit(4).when_full(quoit::WhenFull::DropOldest);
    let (_scratch, queue) = fresh_with(small(16), options);
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("worker").unwrap());
    producer.push(grouped("a0")).unwrap();
    let held = take(&consumer);
    for number in 1..10 {
        producer.try_push(grouped(&format!("a{number}"))).unwrap();
        assert!(consumer.try_take().unwrap().is_none());
    }
    push_grouped(&queue, "b1 b2");
    held.finish().unwrap();
    assert_eq!(drain(&queue), ["a9", "b1", "b2"]);
}

#[test]
fn a_pipeline_drains_when_dropped_messages_fill_the_table_and_the_file_stops_growing() {
    for keys in [256, 16_384] {
        let options = QueueOptions::new().limit(4).when_full(quoit::WhenFull::DropOldest);
        let (scratch, queue) = fresh_with(small(16), options);
        let (store, other) = (queue.store(), queue.store().create_queue("other").unwrap());
        store.resize(quoit::Resize::new().keys(keys)).unwrap();
        store.resize(quoit::Resize::new().max_size(store.file_size())).unwrap();
        let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("worker").unwrap());
        for round in 0..3 {
            producer.push(grouped("a")).unwrap();
            let held = take(&consumer);
            while producer.try_push(grouped("a")).is_ok() {}
            assert!(queue.why_full().unwrap().contains("keys is full"), "{:?}", queue.why_full());
            match round {
                1 => _ = held.commit(Transaction::new().push(&other, grouped("b")).push(&other, grouped("c"))).unwrap(),
                _ => held.forward(&other).unwrap(),
            }
            assert_eq!(store.keys(), 16_384);
        }
        assert_sound(&scratch.path);
        assert_eq!(drain(&other), ["a", "b", "c", "a"]);
    }
}

#[test]
fn forwards_to_a_group_that_is_held_up_leave_its_first_message_a_way_on() {
    let (_scratch, first) = fresh(16);
    let (store, options) = (first.store(), QueueOptions::new().limit(4).when_full(quoit::WhenFull::DropOldest));
    let (middle, last) = (store.create_queue_with("middle", options).unwrap(), store.create_queue("last").unwrap());
    push_grouped(&middle, "a0");
    store.resize(quoit::Resize::new().max_size(store.file_size())).unwrap();
    let (mut producer, early, late) =
        (first.producer().unwrap(), first.consumer("early").unwrap(), middle.consumer("late").unwrap());
    let held = take(&late);
    while producer.try_push(grouped("a")).is_ok() && take(&early).forward(&middle).is_ok() {}
    held.forward(&last).unwrap();
    assert_eq!((drain(&last), store.keys()), (vec!["a0".to_string()], 16_384));
}
