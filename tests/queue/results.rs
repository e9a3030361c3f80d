//! Tickets, which bring a message's outcome back to its producer.

use quoit::{DeadReason, Error, Message, Outcome, QueueOptions};

use crate::support::*;

fn finished(result: &str) -> Outcome {
    Outcome::Finished(result.into())
}

#[test]
fn every_ticket_gets_its_own_result_from_workers_in_other_processes_that_sometimes_fail() {
    let (scratch, queue) = fresh(256);
    let worker = Role::new(|path| {
        let (consumer, mut random) = (open(path).consumer("worker").unwrap(), fastrand::Rng::with_seed(argument()));
        while let Ok(job) = consumer.take() {
            let result = format!("result of {}", text(&job));
            if random.u8(..50) == 0 { job.fail() } else { job.finish_with(result) }.unwrap();
        }
    });
    let producer = Role::new(|path| {
        let mut producer = open(path).producer().unwrap();
        let bodies = (0..60).map(|n| format!("{}-{n}", argument::<u8>()));
        let tickets: Vec<_> = bodies.map(|body| (producer.submit(&body).unwrap(), body)).collect();
        for (ticket, body) in tickets {
            assert_eq!(ticket.wait().unwrap(), finished(&format!("result of {body}")));
        }
    });
    let workers = [1, 2, 3, 4, 5, 6].map(|seed| worker.clone().argument(seed).spawn(&scratch.path));
    [1, 2, 3].map(|n| producer.clone().argument(n).spawn(&scratch.path)).into_iter().for_each(Child::join);
    drop(workers);
    assert_all_room_is_back(&queue);
}

#[test]
fn a_ticket_resolves_however_its_message_ends() {
    let (scratch, queue) = fresh_with(small(8), QueueOptions::new().max_attempts(1));
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("c").unwrap());
    let tickets = ["finished", "rejected", "crashes", "removed"].map(|body| producer.submit(body).unwrap());
    let expiring = [ms(0), ms(20)].map(|delay| producer.submit(Message::new("a").ttl(ms(50)).delay(delay)).unwrap());
    assert_eq!(tickets[0].try_wait().unwrap(), None);
    assert_error!(tickets[0].wait_timeout(ms(5)), Error::TimedOut);

    let waits = tickets.map(|ticket| (ticket.id(), asleep(move || ticket.wait_timeout(PATIENCE).unwrap())));
    take(&consumer).finish().unwrap();
    take(&consumer).dead_letter("why").unwrap();
    holder_of(&scratch.path, "crashes").kill();
    queue.remove(waits[3].0).unwrap();
    assert_eq!(
        waits.map(|(_, wait)| wait.join().unwrap()),
        [
            finished(""),
            Outcome::Dead(DeadReason::Rejected, Some("why".into())),
            Outcome::Dead(DeadReason::MaxAttempts, None),
            Outcome::Removed
        ]
    );
    assert_eq!(expiring.map(|ticket| ticket.wait_timeout(PATIENCE).unwrap()), [Outcome::Expired, Outcome::Expired]);
    assert_eq!(queue.remove_all().unwrap(), 2);
    assert_all_room_is_back(&queue);
}

#[test]
fn another_process_can_ask_for_a_ticket_by_id_and_it_follows_the_message() {
    let (scratch, queue) = fresh(4);
    let next = queue.store().create_queue("next").unwrap();
    let own = queue.producer().unwrap().submit("a").unwrap();
    let waiter = Role::new(|path| {
        let ticket = open(path).ticket(argument()).unwrap().unwrap();
        say("waiting");
        assert_eq!(ticket.wait().unwrap(), finished(&"long".repeat(10_000)));
    });
    let mut waiter = waiter.argument(own.id()).spawn(&scratch.path);
    waiter.expect("waiting");

    take(&queue.consumer("c").unwrap()).forward(&next).unwrap();
    assert_eq!(own.try_wait().unwrap(), None);
    take(&next.consumer("c").unwrap()).finish_with("long".repeat(10_000)).unwrap();
    waiter.join();
    assert!(own.wait().unwrap() == finished(&"long".repeat(10_000)));
    assert!(next.ticket(own.id()).unwrap().is_none(), "a message that is gone has no ticket to wait on");
}

#[test]
fn a_result_keeps_its_room_until_its_ticket_is_dropped_or_its_owner_dies() {
    let (scratch, queue) = fresh(1);
    let mut owner = spawn(&scratch.path, |path| {
        let _ticket = open(path).producer().unwrap().submit("a").unwrap();
        linger("submitted");
    });
    owner.expect("submitted");
    take(&queue.consumer("c").unwrap()).finish_with("result").unwrap();
    assert_eq!(sizes(&queue), (0, 0));
    assert_error!(queue.producer().unwrap().try_submit("b"), Error::Full);
    owner.kill();
    assert_all_room_is_back(&queue);
}

#[test]
fn an_update_with_no_room_leaves_the_message_in_its_place() {
    let (_scratch, queue) = fresh(4);
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("c").unwrap());
    producer.push("a").unwrap();
    producer.push(vec![0; queue.store().max_body()]).unwrap();

    assert_error!(take(&consumer).update("x".repeat(100_000)), Error::Full);
    assert_eq!(queue.peek().unwrap().unwrap().requeue_count(), 0);
    assert_error!(take(&consumer).update("x".repeat(1 << 20)), Error::TooLarge { .. });
    assert_eq!(text(&queue.peek().unwrap().unwrap()), "a");
    queue.remove_all().unwrap();
    assert_all_room_is_back(&queue);
}

#[test]
fn large_jobs_that_fill_a_default_store_each_run_once_and_get_their_results() {
    let (_scratch, queue) = fresh_with(quoit::Store::options(), QueueOptions::new());
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("c").unwrap());
    let tickets = [1, 2, 3].map(|fill| producer.submit(vec![fill; 5 << 20]).unwrap());
    for _ in &tickets {
        let job = take(&consumer);
        let result = vec![!job.body()[0]; 2 << 20];
        assert_eq!(job.delivery_count(), 1);
        job.finish_with(result).unwrap();
    }
    for (ticket, fill) in tickets.into_iter().zip(1_u8..) {
        assert!(ticket.wait().unwrap() == Outcome::Finished(vec![!fill; 2 << 20]));
    }
    assert_all_room_is_back(&queue);
}

#[test]
fn a_result_with_no_room_waits_for_some_and_its_work_is_never_repeated() {
    let (scratch, queue) = fresh(4);
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("c").unwrap());
    let [impossible, killed, waiting] = ["a", "b", "c"].map(|body| producer.submit(body).unwrap());
    let filler = producer.push(vec![0; queue.store().max_body()]).unwrap();

    assert_error!(take(&consumer).finish_with("x".repeat(1 << 20)), Error::TooLarge { .. }, "the result");
    assert_eq!(impossible.wait().unwrap(), Outcome::ResultLost);

    let mut finisher = spawn(&scratch.path, |path| {
        take(&open(path).consumer("c").unwrap()).finish_with("x".repeat(100_000)).unwrap();
    });
    eventually("it is finished", || queue.get(killed.id()).unwrap().is_none());
    assert_eq!(killed.try_wait().unwrap(), None);
    finisher.kill();
    assert_eq!(killed.wait_timeout(PATIENCE).unwrap(), Outcome::ResultLost);

    let job = take(&consumer).into_owned();
    let finishing = asleep(move || job.finish_with("x".repeat(100_000)));
    queue.remove(filler).unwrap();
    finishing.join().unwrap().unwrap();
    assert!(waiting.wait().unwrap() == finished(&"x".repeat(100_000)));
    drop((impossible, killed, waiting));
    assert_all_room_is_back(&queue);
}
