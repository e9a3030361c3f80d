//! Where each way of settling sends a message, and what it counts.

use quoit::{DeadReason, Delivery, Error, Message, QueueOptions, Result, State, Transaction};

use crate::support::*;

type Verb = fn(Delivery<'_>) -> Result<()>;

fn dropped(job: Delivery<'_>) -> Result<()> {
    drop(job);
    Ok(())
}

/// Each verb that keeps a message in its queue, with whether it keeps its place and whether it is a failure.
const VERBS: [(&str, Verb, bool, bool); 10] = [
    ("requeue", |job| job.requeue(), false, true),
    ("requeue_after", |job| job.requeue_after(ms(1)), false, true),
    ("requeue_silent", |job| job.requeue_silent(), false, false),
    ("postpone", |job| job.postpone(ms(1)), false, false),
    ("release", |job| job.release(), true, false),
    ("fail", |job| job.fail(), true, true),
    ("fail_with", |job| job.fail_with("why"), true, true),
    ("drop", dropped, true, true),
    ("owned release", |job| job.into_owned().release(), true, false),
    ("owned requeue", |job| job.into_owned().requeue(), false, true),
];

#[test]
fn each_verb_sends_a_message_to_its_place_even_on_a_full_store() {
    for (name, verb, keeps_place, fails) in VERBS {
        let (_scratch, queue) = fresh(2);
        let ids = push_all(&queue, [vec![b'a'; queue.store().max_body()], b"b".to_vec()]);
        verb(take(&queue.consumer("c").unwrap())).unwrap();
        eventually("both are ready", || sizes(&queue) == (2, 0));

        let taken = drain_messages(&queue);
        let again = &taken[usize::from(!keeps_place)];
        assert_eq!((again.id(), again.delivery_count(), again.requeue_count()), (ids[0], 2, fails.into()), "{name}");
        assert_all_room_is_back(&queue);
    }
}

#[test]
fn only_failures_count_towards_max_attempts() {
    for (name, verb, _, fails) in VERBS {
        let (_scratch, queue) = fresh_with(small(1), QueueOptions::new().max_attempts(3));
        let (id, consumer) = (push_all(&queue, ["a"])[0], queue.consumer("c").unwrap());
        (0..3).for_each(|_| verb(take(&consumer)).unwrap());

        let after = queue.get(id).unwrap().unwrap();
        assert_eq!(after.reason(), fails.then_some(DeadReason::MaxAttempts), "{name}");
        assert_eq!((after.body(), after.delivery_count()), (&b"a"[..], 3), "{name}");
        assert_error!(queue.producer().unwrap().try_push("a dead letter keeps its slot"), Error::Full);
    }
}

#[test]
fn max_attempts_can_be_unlimited() {
    let (_scratch, queue) = fresh_with(small(1), QueueOptions::new().max_attempts(None));
    push_all(&queue, ["a"]);
    let consumer = queue.consumer("c").unwrap();
    for failures in 0..1000 {
        assert_eq!(take(&consumer).requeue_count(), failures);
    }
}

#[test]
fn dead_letters_are_listed_with_their_reasons_and_can_be_retried() {
    let (scratch, queue) = fresh_with(small(3), QueueOptions::new().max_attempts(1));
    let ids = push_all(&queue, ["a", "b", "c"]);
    spawn(&scratch.path, |path| {
        let consumer = open(path).consumer("c").unwrap();
        let [a, b, c] = [(); 3].map(|()| take(&consumer));
        b.dead_letter("no such user").unwrap();
        a.fail_with("disk on fire").unwrap();
        c.fail().unwrap();
    })
    .join();

    let dead: Vec<_> = queue.list(State::Dead).unwrap().collect();
    assert_eq!(
        dead.iter().map(|letter| (letter.id(), letter.reason().unwrap(), letter.note())).collect::<Vec<_>>(),
        [
            (ids[1], DeadReason::Rejected, Some("no such user")),
            (ids[0], DeadReason::MaxAttempts, Some("disk on fire")),
            (ids[2], DeadReason::MaxAttempts, None)
        ]
    );
    assert!(drain(&queue).is_empty());
    assert!(queue.requeue(ids[2]).unwrap());
    assert_eq!(queue.requeue_all(State::Dead).unwrap(), 2);
    let retried: Vec<_> = drain_messages(&queue).iter().map(|job| (job.id(), job.requeue_count())).collect();
    assert_eq!(retried, [(ids[2], 0), (ids[1], 0), (ids[0], 0)]);
    assert_all_room_is_back(&queue);
}

#[test]
fn forwarding_keeps_the_id_and_changes_the_destination_on_a_full_store() {
    let (_scratch, queue) = fresh(2);
    let other = queue.store().create_queue("other").unwrap();
    let id = push_all(&queue, [Message::new("a").key("k")])[0];
    push_all(&other, ["first"]);
    let consumer = queue.consumer("c").unwrap();
    assert_eq!(take(&consumer).destination(), "default");
    take(&consumer).forward(&other).unwrap();

    assert!(queue.get(id).unwrap().is_none());
    let moved = &drain_messages(&other)[1];
    assert_eq!((moved.id(), moved.key(), moved.destination(), moved.requeue_count()), (id, Some("k"), "other", 0));
}

#[test]
fn a_queue_of_another_store_is_refused_and_the_message_stays() {
    let ((_one, queue), (_two, foreign)) = (fresh(2), fresh(2));
    push_all(&queue, ["a"]);
    let consumer = queue.consumer("c").unwrap();
    assert_error!(take(&consumer).forward(&foreign), Error::Invalid(_), "another store");
    assert_error!(take(&consumer).commit(Transaction::new().push(&foreign, "b")), Error::Invalid(_), "another store");
    assert_eq!((drain(&queue), drain(&foreign)), (vec!["a".into()], vec![]));
}

#[test]
fn owned_deliveries_outlive_their_consumer_and_settle_from_other_threads() {
    let (scratch, queue) = fresh(64);
    push_all(&queue, (0..64).map(|n| n.to_string()));
    let consumer = queue.consumer("c").unwrap();
    let jobs: Vec<_> = (0..64).map(|_| take(&consumer).into_owned()).collect();
    drop((consumer, queue));

    let queue = open(&scratch.path);
    assert_eq!(sizes(&queue), (0, 64));
    std::thread::scope(|scope| {
        for (n, job) in jobs.into_iter().enumerate() {
            scope.spawn(move || {
                assert_eq!(text(&job), n.to_string());
                job.progress().unwrap();
                if n % 2 == 0 { job.finish().unwrap() } else { drop(job) }
            });
        }
    });
    assert_eq!(drain(&queue), (1..64).step_by(2).map(|n| n.to_string()).collect::<Vec<_>>());
    assert_all_room_is_back(&queue);
}

#[test]
fn a_forgotten_delivery_returns_when_its_consumer_is_dropped() {
    let (_scratch, queue) = fresh(2);
    push_all(&queue, ["a", "b"]);
    std::mem::forget(take(&queue.consumer("c").unwrap()));
    assert_eq!(drain(&queue), ["a", "b"]);
    assert_all_room_is_back(&queue);
}
