//! Delays and times to live: what is refused, when they start, and the order in which delays end.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use quoit::{DeadReason, Error, Filter, Message, QueueOptions, State, Store};

use crate::support::*;

#[test]
fn a_time_to_live_of_zero_never_ends() {
    let (_scratch, queue) = fresh(4);
    push_all(&queue, [Message::new("a").ttl(Duration::ZERO), Message::new("b").expires_at(0)]);
    std::thread::sleep(ms(5));
    assert_eq!(drain_messages(&queue).iter().map(|job| job.expires_at()).collect::<Vec<_>>(), [None, None]);
}

#[test]
fn a_message_that_could_never_be_delivered_is_refused() {
    let (_scratch, queue) = fresh(4);
    let (mut producer, soon, message) = (queue.producer().unwrap(), unix_ms() + 60_000, Message::new("a"));
    let mut push = |message| producer.push(message);
    assert_error!(push(message.clone().expires_at(soon / 1000)), Error::Expired { .. }, "expires_at", "Unix seconds");
    assert_error!(push(message.clone().expires_at(1)), Error::Expired { .. }, "expires_at is 1");
    assert_error!(push(message.clone().ttl(PATIENCE).delay(PATIENCE)), Error::Expired { .. }, "it is due in");
    assert_error!(push(message.clone().ttl(ms(500)).due_at(soon)), Error::Expired { .. }, "it is due in");
    assert_error!(push(message.clone().due_at(soon / 1000)), Error::Invalid(_), "due_at", "Unix seconds");
    assert_error!(push(message.clone().due_at(soon * 1000)), Error::Invalid(_), "due_at", "microseconds");
    assert_eq!(sizes(&queue), (0, 0));
    push(message.expires_at(1).dead(DeadReason::Rejected, None)).unwrap();
}

#[test]
fn times_count_from_the_call_even_if_it_waits_for_room() {
    let (_scratch, queue) = fresh(1);
    let first = push_all(&queue, ["first"])[0];
    let mut producer = queue.producer().unwrap();
    assert_error!(producer.push(Message::new("stale").ttl(ms(30))), Error::Expired { .. }, "waited for room");

    let waiting = asleep(move || producer.push(Message::new("a").delay(PATIENCE)).unwrap());
    let called_by = unix_ms();
    std::thread::sleep(ms(50));
    queue.remove(first).unwrap();
    let due = queue.get(waiting.join().unwrap()).unwrap().unwrap().due_at().unwrap();
    assert!(due <= called_by + PATIENCE.as_millis() as u64 + 1);
}

/// Runs `meanwhile` over and over on two more threads, each with an attachment of its own, while delays fall due.
fn falling_due(count: usize, meanwhile: impl Fn(&quoit::Queue) + Sync) {
    let (scratch, queue) = fresh_with(Store::options().capacity(count).heap(0), QueueOptions::new());
    let (due, done) = (unix_ms() + 100, AtomicBool::new(false));
    push_all(&queue, (0..count).map(|n| Message::from(n.to_string()).due_at(due)).collect::<Vec<_>>());
    let pushed_in_time = unix_ms() < due;
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                let mine = open(&scratch.path);
                while !done.load(Ordering::Relaxed) {
                    meanwhile(&mine);
                }
            });
        }
        eventually("all are due", || queue.stats().unwrap().delayed == 0);
        done.store(true, Ordering::Relaxed);
    });
    queue.store().maintain().unwrap();
    let found = drain(&queue);
    assert_eq!(found.len(), count);
    assert!(!pushed_in_time || found.into_iter().eq((0..count).map(|n| n.to_string())), "they are out of order");
}

#[test]
fn delays_end_in_order_however_many_serve_the_timers() {
    (0..10).for_each(|_| falling_due(3000, |queue| queue.store().maintain().unwrap()));
}

#[test]
fn a_message_that_falls_due_is_never_in_flight() {
    falling_due(12_000, |queue| assert_eq!(queue.remove_where(State::InFlight, &Filter::new()).unwrap(), 0));
}
