//! Settings that change while a queue is in use, and its totals.

use std::time::Duration;

use quoit::{Error, Message, Outcome, Queue, QueueOptions, State, Transaction, WhenFull};

use crate::support::*;

fn dropping() -> QueueOptions {
    QueueOptions::new().when_full(WhenFull::DropOldest)
}

#[test]
fn a_limit_counts_every_state_and_leaves_the_rest_of_the_store_to_others() {
    let (scratch, queue) = fresh(512);
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("worker").unwrap());
    stream(&mut producer, &consumer, 40 * 64 + 5);
    producer.push("dead").unwrap();
    open(&scratch.path).set(QueueOptions::new().limit(4)).unwrap();
    take(&consumer).dead_letter("why").unwrap();
    push_all(&queue, [Message::new("held"), "ready".into()]);
    let held = take(&consumer);
    drop(producer.reserve(1).unwrap());
    producer.push(Message::new("delayed").delay(PATIENCE)).unwrap();
    assert_error!(producer.try_push("fifth"), Error::Full);
    assert!(queue.why_full().unwrap().starts_with("queue \"default\" is at its limit of 4: 1 ready"));

    let other = queue.store().create_queue("other").unwrap();
    push_all(&other, ["theirs"; 508]);
    assert!(
        other.why_full().unwrap().starts_with("512 of the store's 512 slots are in use: 508 ready in queue \"other\"")
    );
    let theirs = other.consumer("other").unwrap();
    assert_error!(take(&theirs).forward(&queue), Error::Full);
    assert_error!(take(&theirs).commit(Transaction::new().push(&queue, "output")), Error::Full);
    assert_eq!(other.remove_all().unwrap(), 508);

    let waits = asleep(move || producer.push("fifth"));
    held.commit(Transaction::new().push(&queue, "in its place")).unwrap();
    take(&consumer).forward(&other).unwrap();
    waits.join().unwrap().unwrap();
    queue.set(QueueOptions::new().limit(None)).unwrap();
    push_all(&queue, ["more"; 100]);
}

#[test]
fn producers_that_race_fill_a_queue_to_exactly_its_limit() {
    let (_scratch, queue) = fresh_with(small(4096), QueueOptions::new().limit(3000));
    let fill = |mut producer: quoit::Producer| std::thread::spawn(move || while producer.try_push("").is_ok() {});
    [(); 4].map(|()| fill(queue.producer().unwrap())).into_iter().for_each(|thread| thread.join().unwrap());
    assert_eq!(sizes(&queue), (3000, 0));
}

#[test]
fn a_killed_producer_does_not_keep_a_part_of_the_limit() {
    let (scratch, queue) = fresh_with(small(8), QueueOptions::new().limit(1));
    let mut child = spawn(&scratch.path, |path| {
        let mut producer = open(path).producer().unwrap();
        let _room = producer.reserve(1).unwrap();
        linger("reserved");
    });
    child.expect("reserved");
    let mut producer = queue.producer().unwrap();
    assert_error!(producer.try_push(""), Error::Full);
    child.kill();
    producer.push_timeout("", PATIENCE).unwrap();
    assert_error!(producer.try_push(""), Error::Full);
}

#[test]
fn the_oldest_ready_message_of_the_lowest_priority_is_dropped_and_counted() {
    for (capacity, options) in [(100, dropping().limit(5)), (5, dropping())] {
        let (_scratch, queue) = fresh_with(small(capacity), options);
        let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("worker").unwrap());
        let low = |body: &'static str| Message::new(body).priority(2);
        let ids = push_all(&queue, [low("given back"), low("promoted"), low("low")]);
        take(&consumer).release().unwrap();
        queue.promote(ids[1]).unwrap();
        push_all(&queue, [Message::new("high").priority(9), "normal".into()]);
        for (body, left) in [("a", ["normal", "a", "low"]), ("b", ["normal", "a", "b"]), ("c", ["a", "b", "c"])] {
            producer.try_push(body).unwrap();
            assert_eq!(listed(&queue, State::Ready)[2..], left);
        }
        assert_eq!(listed(&queue, State::Ready)[..2], ["promoted", "high"]);
        (0..1000).for_each(|number| _ = producer.push(number.to_string()).unwrap());
        assert_eq!((queue.stats().unwrap().dropped, drain(&queue)[2..].join(" ")), (1003, "997 998 999".into()));
    }
}

#[test]
fn dropping_makes_room_for_outputs_and_in_the_heap_but_is_not_done_in_vain() {
    let (_scratch, queue) = fresh_with(small(100), dropping().limit(3));
    let (mut producer, other) = (queue.producer().unwrap(), queue.store().create_queue("other").unwrap());
    let ticket = producer.submit(vec![0; 200 << 10]).unwrap();
    producer.push("a").unwrap();
    let consumer = other.consumer("other").unwrap();
    push_all(&other, ["input", "forwarded"]);
    take(&consumer).commit(Transaction::new().push(&queue, "b").push(&queue, "c")).unwrap();
    assert_eq!(ticket.wait().unwrap(), Outcome::Removed);
    drop(ticket);
    take(&consumer).forward(&queue).unwrap();
    assert_eq!(drain(&queue), ["b", "c", "forwarded"]);

    (0..3).for_each(|_| _ = producer.push(vec![0; 200 << 10]).unwrap());
    assert_eq!(drain_messages(&queue).len(), 1);
    push_all(&other, [vec![0; 200 << 10]]);
    producer.push("small").unwrap();
    assert_error!(producer.push(vec![0; 200 << 10]), Error::Full);
    assert!(queue.why_full().unwrap().contains("heap are in use: 1 ready in queue \"other\""));
    assert_eq!(listed(&queue, State::Ready), ["small"]);
}

#[test]
fn with_nothing_ready_to_drop_a_push_fails_at_once() {
    let (_scratch, queue) = fresh_with(small(8), dropping().limit(1));
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("worker").unwrap());
    producer.push("held").unwrap();
    let held = take(&consumer);
    assert_error!(producer.push("next"), Error::Full);
    assert!(queue.why_full().unwrap().contains("would not make room"));
    held.finish().unwrap();
}

#[test]
fn a_lease_can_be_added_under_a_consumer_at_full_speed_and_taken_away() {
    let (_scratch, queue) = fresh(512);
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("silent").unwrap());
    stream(&mut producer, &consumer, 40 * 64 + 5);
    producer.push("job").unwrap();
    let silent = take(&consumer);
    queue.set(QueueOptions::new().lease(ms(20)).max_attempts(1)).unwrap();
    eventually("the lease ends", || listed(&queue, State::Dead) == ["job"]);
    assert_error!(silent.finish(), Error::Lost);
    queue.set(QueueOptions::new().lease(None)).unwrap();
    assert_eq!((queue.lease(), queue.max_attempts()), (None, Some(1)));
}

#[test]
fn the_last_wait_of_a_queues_schedule_repeats_until_its_attempts_run_out() {
    let (_scratch, queue) = fresh_with(small(8), QueueOptions::new().max_attempts(4));
    let consumer = queue.consumer("fails").unwrap();
    queue.set(QueueOptions::new().retry("0s,2*90min".parse::<quoit::Schedule>().unwrap())).unwrap();
    assert_eq!(queue.retry().unwrap().to_string(), "0s,2*90m");
    let id = push_all(&queue, ["job"])[0];
    take(&consumer).retry("at once").unwrap();
    take(&consumer).retry("later").unwrap();
    assert!(queue.get(id).unwrap().unwrap().due_at().unwrap().abs_diff(unix_ms() + 90 * 60_000) < 60_000);

    queue.set(QueueOptions::new().retry("0s".parse::<quoit::Schedule>().unwrap())).unwrap();
    queue.requeue(id).unwrap();
    (0..2).for_each(|_| consumer.try_take().unwrap().unwrap().retry("again").unwrap());
    assert_eq!(listed(&queue, State::Dead), ["job"]);
}

#[test]
fn a_queue_says_whether_a_push_on_a_disk_is_persistent() {
    let scratch = Scratch::disk();
    let queue = scratch.queue(8);
    let mut producer = queue.producer().unwrap();
    for transient in [true, false] {
        queue.set(QueueOptions::new().transient(transient)).unwrap();
        for message in [Message::new(""), Message::new("").key("k"), Message::new("").persistent()] {
            producer.push(message).unwrap();
        }
        let found: Vec<bool> = drain_messages(&queue).iter().map(|message| message.is_persistent()).collect();
        assert_eq!(found, [!transient, !transient, true]);
    }
}

#[test]
fn dead_letters_go_once_their_stay_is_over_also_those_from_before() {
    let (_scratch, queue) = fresh(8);
    let consumer = queue.consumer("rejects").unwrap();
    push_all(&queue, ["before", "after", "stays"]);
    take(&consumer).dead_letter("why").unwrap();
    queue.set(QueueOptions::new().keep_dead(ms(30))).unwrap();
    take(&consumer).dead_letter("why").unwrap();
    eventually("both have gone", || queue.stats().unwrap().expired == 2);
    queue.set(QueueOptions::new().keep_dead(10 * PATIENCE)).unwrap();
    take(&consumer).dead_letter("why").unwrap();
    queue.store().maintain().unwrap();
    assert_eq!(listed(&queue, State::Dead), ["stays"]);
}

#[test]
fn a_setting_that_makes_no_sense_changes_nothing_and_the_rest_outlast_a_rebuild() {
    let all = dropping().limit(7).lease(ms(9)).keep_dead(ms(8)).retry("1s".parse::<quoit::Schedule>().unwrap());
    let (scratch, queue) = fresh_with(small(8), all);
    let (before, set) = (queue.options(), |options: QueueOptions| queue.set(options.max_attempts(3)));
    let schedule = |text: &str| QueueOptions::new().retry(text.parse::<quoit::Schedule>().unwrap());
    assert_error!(set(all.limit(0)), Error::Invalid(_), "limit is 0");
    assert_error!(set(all.keep_dead(Duration::ZERO)), Error::Invalid(_), "keep_dead");
    assert_error!(set(all.fifo(true)), Error::Conflict { .. }, "priority queue");
    assert_error!(set(all.transient(false)), Error::NotDurable { .. });
    assert_error!(set(schedule("0*1s")), Error::Invalid(_), "max_attempts");
    assert_error!(set(schedule(&"1s,".repeat(17))), Error::Invalid(_), 16);
    assert_error!(queue.store().create_queue_with("default", all.limit(8)), Error::Conflict { .. }, "limit 7");

    queue.close().unwrap();
    let copy = Scratch::memory();
    std::fs::copy(&scratch.path, &copy.path).unwrap();
    assert_eq!((open(&copy.path).options(), open(&copy.path).is_closed()), (before, true));
}

/// Pushed, finished, failed, expired, dropped and removed.
fn totals(queue: &Queue) -> [u64; 6] {
    let stats = queue.stats().unwrap();
    assert_eq!(queue.ready().unwrap(), stats.ready);
    [stats.pushed, stats.finished, stats.failed, stats.expired, stats.dropped, stats.removed]
}

#[test]
fn totals_count_each_way_in_and_out_through_a_kill_and_a_rebuild() {
    let (scratch, queue) = fresh(512);
    let other = queue.store().create_queue("other").unwrap();
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("worker").unwrap());
    stream(&mut producer, &consumer, 3000);
    let ids = push_all(&queue, ["fails", "forwarded", "committed", "owned", "dead", "removed", "killed"]);
    take(&consumer).requeue_after(PATIENCE).unwrap();
    take(&consumer).forward(&other).unwrap();
    take(&consumer).commit(Transaction::new().push(&other, "a").push(&other, "b")).unwrap();
    let owned = take(&consumer).into_owned();
    assert_eq!(totals(&queue), [3007, 3002, 1, 0, 0, 0]);
    owned.finish().unwrap();
    take(&consumer).dead_letter("why").unwrap();
    queue.remove(ids[5]).unwrap();
    holder_of(&scratch.path, "killed").kill();
    producer.push(Message::new("expires").ttl(ms(20))).unwrap();
    let expected = [3008, 3003, 2, 1, 0, 1];
    eventually("it has expired, and the holder is recovered", || {
        let stats = queue.stats().unwrap();
        (stats.expired, stats.failed, stats.in_flight) == (1, 2, 0)
    });
    assert_eq!((totals(&queue), totals(&other)), (expected, [3, 0, 0, 0, 0, 0]));

    let copy = Scratch::memory();
    std::fs::copy(&scratch.path, &copy.path).unwrap();
    assert_eq!(totals(&open(&copy.path)), expected);
    let stats = queue.store().stats().unwrap();
    assert_eq!((stats.pushed, stats.slots_used, stats.peers_used, stats.format), (3011, 6, 3, 2));
}

#[test]
fn the_statistics_say_that_unread_results_hold_the_room() {
    let (_scratch, queue) = fresh(4);
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("worker").unwrap());
    let tickets = [(); 4].map(|()| producer.submit("").unwrap());
    (0..4).for_each(|_| take(&consumer).finish_with([0; 2000]).unwrap());
    assert_error!(producer.try_push(""), Error::Full);
    let usage = || queue.stats().map(|stats| (stats.slots_used, stats.results, stats.heap_used)).unwrap();
    assert_eq!(usage(), (4, 4, 8 << 10));
    assert!(queue.why_full().unwrap().ends_with("4 ended, whose tickets or readers have not let go"));
    drop(tickets);
    assert_eq!(usage(), (0, 0, 0));
}

#[test]
fn a_message_whose_ticket_would_keep_its_slot_is_not_dropped_for_room() {
    let (_scratch, queue) = fresh_with(small(3), dropping());
    let mut producer = queue.producer().unwrap();
    let mut tickets = Vec::from(["a", "b"].map(|body| producer.submit(body).unwrap()));
    producer.push("c").unwrap();
    tickets.push(producer.submit("d").unwrap());
    assert_error!(producer.push("e"), Error::Full);
    assert_eq!(listed(&queue, State::Ready), ["a", "b", "d"]);
    drop(tickets);
    producer.push("e").unwrap();
    assert_eq!(drain(&queue), ["b", "d", "e"]);
}

#[test]
fn a_commit_drops_only_from_the_queue_that_refuses_it() {
    let (_scratch, queue) = fresh_with(small(8), dropping().limit(2));
    let other = queue.store().create_queue_with("other", dropping().limit(1)).unwrap();
    push_all(&queue, ["input", "stays"]);
    push_all(&other, ["goes"]);
    let consumer = queue.consumer("worker").unwrap();
    take(&consumer).commit(Transaction::new().push(&queue, "a").push(&other, "b")).unwrap();
    assert_eq!((drain(&queue), drain(&other)), (vec!["stays".into(), "a".into()], vec!["b".to_string()]));
}

#[test]
fn a_limit_holds_in_the_entry_of_a_deleted_queue() {
    let (_scratch, queue) = fresh(64);
    for limit in [9, 3] {
        let passing = queue.store().create_queue_with("passing", QueueOptions::new().limit(limit)).unwrap();
        queue.store().maintain().unwrap();
        let mut producer = passing.producer().unwrap();
        assert_eq!((0..).find(|_| producer.try_push("").is_err()), Some(limit));
        passing.force_delete().unwrap();
    }
}
