//! What follows an error in a handler.

use quoit::{DeadReason, QueueOptions, State};

use crate::support::*;

#[test]
fn waits_grow_so_that_ten_attempts_span_ten_minutes() {
    let (_scratch, queue) = fresh(4);
    let (id, consumer) = (push_all(&queue, ["a"])[0], queue.consumer("c").unwrap());
    let mut waits = Vec::new();
    for _ in 1..10 {
        let (job, before) = (take(&consumer), unix_ms());
        job.retry("it broke").unwrap();
        waits.extend(queue.get(id).unwrap().unwrap().due_at().map(|due| due - before));
        queue.requeue(id).unwrap();
    }
    assert!(waits.is_sorted() && waits[0] >= 1000 && waits.iter().sum::<u64>() >= 600_000, "{waits:?}");

    take(&consumer).retry("for the last time").unwrap();
    let dead = queue.get(id).unwrap().unwrap();
    assert_eq!((dead.reason(), dead.note()), (Some(DeadReason::MaxAttempts), Some("for the last time")));
}

#[test]
fn in_a_priority_queue_others_pass_a_message_that_waits() {
    let (_scratch, queue) = fresh(4);
    push_all(&queue, ["a", "b"]);
    take(&queue.consumer("c").unwrap()).retry_after(PATIENCE, "").unwrap();
    assert_eq!(drain(&queue), ["b"]);
}

#[test]
fn in_a_fifo_queue_nothing_passes_a_message_that_waits() {
    let scratch = Scratch::disk();
    let queue = scratch.queue_with(small(8), QueueOptions::new().fifo(true));
    let (ids, consumer) = (push_all(&queue, ["a", "b", "c"]), queue.consumer("c").unwrap());
    let hold_up = |body: &str, delay| {
        let job = take(&consumer);
        assert_eq!(text(&job), body);
        job.retry_after(delay, "").unwrap();
    };
    hold_up("a", ms(0));
    hold_up("a", ms(30));
    hold_up("a", PATIENCE);
    assert!(consumer.try_take().unwrap().is_none() && queue.peek().unwrap().is_none() && drain(&queue).is_empty());
    assert_eq!(listed(&queue, State::Delayed), ["a"]);

    let copy = scratch.path.with_extension("copy");
    std::fs::copy(&scratch.path, &copy).unwrap();
    let rebuilt = open(&copy);
    assert!(drain(&rebuilt).is_empty());
    assert_eq!(rebuilt.requeue_all(State::Delayed).unwrap(), 1);
    assert_eq!(drain(&rebuilt), ["a", "b", "c"]);

    queue.remove(ids[0]).unwrap();
    assert_eq!(drain(&queue), ["b", "c"]);
    assert_all_room_is_back(&queue);
}
