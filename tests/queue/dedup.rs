//! De-duplication.

use std::time::Duration;

use quoit::{DeadReason, Error, Message, Outcome, QueueOptions, Resize, Transaction};

use crate::support::*;

fn keyed(key: &str) -> Message<'_> {
    Message::new(key).dedup(key)
}

#[test]
fn a_known_key_adds_nothing_and_gives_the_first_id() {
    let (_scratch, queue) = fresh(4);
    let mut producer = queue.producer().unwrap();
    let first = producer.push(keyed("a")).unwrap();
    assert!(!producer.was_duplicate());
    assert_eq!((producer.push(Message::new("other").dedup("a")).unwrap(), producer.was_duplicate()), (first, true));
    let mut ids = Vec::new();
    producer.push_batch([keyed("b"), "plain".into(), keyed("a"), keyed("b"), keyed("c")], &mut ids).unwrap();
    assert_eq!((producer.duplicates(), ids[2], ids[3]), (&[2, 3][..], first, ids[0]));

    assert_error!(producer.try_push(keyed("d")), Error::Full);
    assert_eq!(producer.try_push(keyed("a")).unwrap(), first, "a duplicate needs no room");
    assert_eq!(
        drain_messages(&queue).iter().map(|job| job.dedup()).collect::<Vec<_>>(),
        [Some("a"), Some("b"), None, Some("c")]
    );
    assert_eq!(producer.reserve_with(1, &Message::default().dedup("a"), None).unwrap().commit().unwrap(), first);
    assert_eq!((queue.stats().unwrap().pushed, queue.stats().unwrap().keys_used), (4, 3));
    assert_all_room_is_back(&queue);
}

#[test]
fn a_key_is_known_while_its_message_lives_and_for_the_window_after() {
    let (_scratch, queue) = fresh_with(small(4).janitor(false), QueueOptions::new().dedup_window(ms(50)));
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("worker").unwrap());
    let first = producer.push(keyed("a")).unwrap();
    take(&consumer).dead_letter("why").unwrap();
    std::thread::sleep(ms(60));
    assert_eq!(producer.push(keyed("a")).unwrap(), first);
    let waited = timed(|| {
        queue.remove(first).unwrap();
        eventually("the key is forgotten", || producer.push(keyed("a")).unwrap() != first);
    });
    assert!(waited >= ms(50), "{waited:?}");

    queue.set(QueueOptions::new().dedup_window(Duration::ZERO)).unwrap();
    take(&consumer).finish().unwrap();
    producer.push(keyed("a")).unwrap();
    assert_eq!(drain(&queue), ["a"]);
}

#[test]
fn each_queue_has_keys_of_its_own_and_a_new_one_inherits_none() {
    let (_scratch, queue) = fresh(8);
    push_all(&queue, [keyed("a")]);
    for _ in 0..2 {
        let other = queue.store().create_queue("other").unwrap();
        push_all(&other, [keyed("a"), keyed("a")]);
        assert_eq!(drain(&other), ["a"]);
        other.delete().unwrap();
    }
}

#[test]
fn an_output_with_a_known_key_is_left_out_of_its_commit() {
    let (_scratch, queue) = fresh_with(small(8), QueueOptions::new().limit(4));
    let first = push_all(&queue, [keyed("input")])[0];
    let mut transaction = Transaction::new();
    transaction.push(&queue, keyed("input")).push(&queue, keyed("new")).push(&queue, keyed("new"));
    let ids = take(&queue.consumer("worker").unwrap()).commit(&transaction).unwrap();
    assert_eq!((ids[0], ids[2], drain(&queue)), (first, ids[1], vec!["new".to_string()]));
    push_all(&queue, ["within the limit"; 4]);
}

#[test]
fn a_second_submission_gets_the_outcome_of_the_first() {
    let (_scratch, queue) = fresh(8);
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("worker").unwrap());
    let tickets = [(); 2].map(|()| producer.submit(keyed("a")).unwrap());
    take(&consumer).finish_with("42").unwrap();
    assert_eq!(tickets.map(|ticket| ticket.wait().unwrap()), [(); 2].map(|()| Outcome::Finished("42".into())));
    assert_eq!(producer.submit(keyed("a")).unwrap().wait().unwrap(), Outcome::ResultLost);

    queue.set(QueueOptions::new().keep_results(PATIENCE)).unwrap();
    producer.push(keyed("b")).unwrap();
    take(&consumer).finish_with("43").unwrap();
    assert_eq!(producer.submit(keyed("b")).unwrap().wait().unwrap(), Outcome::Finished("43".into()));
}

#[test]
fn racing_producers_add_one_message_for_each_key_as_the_table_grows() {
    const KEYS: usize = 20_000;
    let (scratch, queue) = fresh(KEYS + 4);
    let push = |mut producer: quoit::Producer| {
        std::thread::spawn(move || {
            (0..KEYS).map(|key| producer.push(keyed(&key.to_string())).unwrap()).collect::<Vec<_>>()
        })
    };
    let ids = [(); 3].map(|()| push(queue.producer().unwrap())).map(|thread| thread.join().unwrap());
    assert!(ids[0] == ids[1] && ids[1] == ids[2]);
    assert_eq!((queue.ready().unwrap(), queue.store().keys()), (KEYS, 1 << 16));
    assert_sound(&scratch.path);
}

#[test]
fn a_full_table_refuses_or_waits_and_forgets_nothing_early() {
    let (_scratch, queue) = fresh(8);
    queue.store().resize(Resize::new().keys(100)).unwrap();
    queue.store().resize(Resize::new().max_size(queue.store().file_size())).unwrap();
    let mut producer = queue.producer().unwrap();
    let mut cycle = |key: usize| producer.try_push(keyed(&key.to_string())).inspect(|_| _ = drain(&queue));
    let ids: Vec<_> = (0..).map_while(|key| cycle(key).ok()).collect();
    assert_eq!((0..100).map(|key| cycle(key).unwrap()).collect::<Vec<_>>(), ids);
    assert!(queue.why_full().unwrap().contains("table of 100 keys is full"));
    assert_error!(producer.push_timeout(keyed("new"), ms(5)), Error::TimedOut);
    producer.try_push("plain").unwrap();

    let waits = asleep(move || producer.push_timeout(keyed("new"), PATIENCE));
    queue.set(QueueOptions::new().dedup_window(ms(1))).unwrap();
    waits.join().unwrap().unwrap();
    assert_eq!(drain(&queue), ["plain", "new"]);
}

#[test]
fn keys_outlast_a_rebuild_and_a_backup() {
    let scratch = Scratch::disk();
    let queue = scratch.queue(8);
    let messages = || [keyed("finished"), keyed("ready"), keyed("dead").dead(DeadReason::Rejected, None)];
    let ids = push_all(&queue, messages());
    take(&queue.consumer("worker").unwrap()).finish().unwrap();
    let (copy, backup) = (Scratch::disk(), Scratch::memory());
    std::fs::copy(&scratch.path, &copy.path).unwrap();
    queue.store().backup(&backup.path).unwrap();
    for path in [&copy.path, &backup.path] {
        assert_eq!((push_all(&open(path), messages()), drain(&open(path))), (ids.clone(), vec!["ready".to_string()]));
        assert_sound(path);
    }
}

#[test]
fn an_import_is_never_dropped_and_an_empty_or_long_key_is_refused() {
    let (scratch, queue) = fresh(8);
    let mut producer = queue.producer().unwrap();
    let first = producer.push(keyed("a")).unwrap();
    producer.push(keyed("a").id(quoit::Id::from_bytes([7; 16]))).unwrap();
    assert_sound(&scratch.path);
    assert_eq!((drain(&queue).len(), producer.push(keyed("a")).unwrap()), (2, first));
    assert_error!(producer.push(keyed("")), Error::Invalid(_), "de-duplication key is empty");
    assert_error!(producer.push(Message::new("").group("")), Error::Invalid(_), "group is empty");
    assert_error!(producer.push(keyed(&"k".repeat(1025))), Error::TooLarge { .. });
}

#[test]
fn a_key_stays_with_its_queue_when_its_message_is_forwarded_also_in_a_backup() {
    let (_scratch, queue) = fresh(8);
    let other = queue.store().create_queue("other").unwrap();
    let first = push_all(&queue, [keyed("a")]);
    take(&queue.consumer("worker").unwrap()).forward(&other).unwrap();
    let backup = Scratch::memory();
    queue.store().backup(&backup.path).unwrap();
    for queue in [queue, open(&backup.path)] {
        assert_eq!(push_all(&queue, [keyed("a")]), first);
        assert_ne!(push_all(&queue.store().queue("other").unwrap(), [keyed("a")]), first);
    }
}

#[test]
fn duplicates_behind_a_held_group_take_no_records() {
    let (_scratch, queue) = fresh(8);
    push_all(&queue, (0..100).map(|_| keyed("a").group("group")));
    assert_eq!(queue.stats().unwrap().keys_used, 2);
}
