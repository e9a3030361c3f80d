//! The queues in the files of format 2 keep their settings and their totals, and the store its sizes.

use quoit::{Error, Message, QueueOptions, Resize, State};

use super::files::*;
use crate::support::*;

#[test]
fn a_schedule_and_a_limit_on_attempts_apply() {
    in_every_opening(|store, _| {
        let mut now = OPENED;
        for queue in ["retrying", "retuned"].map(|name| store.queue(name).unwrap()) {
            let consumer = queue.consumer("worker").unwrap();
            for wait in [3 * SECOND, 3 * SECOND, 60 * SECOND] {
                consumer.try_take().unwrap().unwrap().retry("again").unwrap();
                wait_until(store, now + wait - ms(1));
                assert!(consumer.try_take().unwrap().is_none());
                now += wait + ms(1);
                wait_until(store, now);
            }
            consumer.try_take().unwrap().unwrap().retry("again").unwrap();
            assert_eq!(listed(&queue, State::Dead), ["dead", "flaky"]);
        }
    });
}

#[test]
fn a_dead_letter_stays_for_its_time_from_when_it_died() {
    in_every_opening(|store, _| {
        let queue = store.queue("retrying").unwrap();
        wait_until(store, SECOND + HOUR - ms(1));
        assert_eq!(listed(&queue, State::Dead), ["dead"]);
        wait_until(store, SECOND + HOUR + ms(1));
        assert_eq!(listed(&queue, State::Dead), [""; 0]);
    });
}

#[test]
fn a_lease_runs_out() {
    in_every_opening(|store, _| {
        let queue = store.queue("leased").unwrap();
        assert_eq!(queue.lease(), Some(ms(40)));
        let consumer = queue.consumer("slow").unwrap();
        let held = take(&consumer);
        eventually("the lease has run out", || store.maintain().is_ok() && sizes(&queue) == (1, 0));
        assert_error!(held.finish(), Error::Lost);
    });
}

#[test]
fn a_limit_counts_the_messages_that_are_there() {
    in_every_opening(|store, _| {
        for (name, bodies) in [("limited", &["one", "two", "new"][..]), ("reborn", &["young", "new"])] {
            let queue = store.queue(name).unwrap();
            push_all(&queue, ["new"]);
            assert_error!(queue.producer().unwrap().try_push("too many"), Error::Full);
            assert_eq!(drain(&queue), bodies);
        }
    });
}

#[test]
fn a_fair_queue_gives_the_lower_priority_its_share() {
    in_every_opening(|store, _| {
        let taken = drain(&store.queue("fair").unwrap());
        assert_eq!((taken.len(), taken[..6].iter().filter(|body| *body == "5").count()), (9, 2), "{taken:?}");
    });
}

#[test]
fn pushes_are_persistent_or_transient_as_their_queue_says() {
    in_every_opening(|store, file| {
        let is_persistent = |name| {
            let queue = store.queue(name).unwrap();
            queue.get(push_all(&queue, ["new"])[0]).unwrap().unwrap().is_persistent()
        };
        assert_eq!(is_persistent("default"), store.is_durable());
        // A store in memory does not record that setting.
        assert_eq!(is_persistent("backlog"), store.is_durable() && file.made_in == Place::Memory);
    });
}

#[test]
fn totals_go_on_and_the_oldest_is_dropped() {
    in_every_opening(|store, _| {
        let totals = |name| {
            let stats = store.queue(name).unwrap().stats().unwrap();
            [stats.pushed, stats.finished, stats.failed, stats.expired, stats.dropped, stats.removed]
        };
        assert_eq!((totals("counted"), totals("reborn")), ([13, 5, 4, 3, 2, 1], [1, 0, 0, 0, 0, 0]));
        let queue = store.queue("counted").unwrap();
        push_all(&queue, ["new"]);
        assert_eq!(drain(&queue), ["newer", "new"]);
        assert_eq!(totals("counted"), [14, 7, 4, 3, 3, 1]);
    });
}

#[test]
fn a_closed_queue_drains_and_can_be_reopened() {
    in_every_opening(|store, _| {
        let queue = store.queue("closed").unwrap();
        let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("last").unwrap());
        assert_error!(producer.try_push("refused"), Error::Closed { .. });
        take(&consumer).finish().unwrap();
        assert_error!(consumer.take_timeout(PATIENCE), Error::Closed { .. });
        queue.reopen().unwrap();
        producer.try_push("new").unwrap();
        assert_eq!(drain(&queue), ["new"]);
    });
}

#[test]
fn a_deleted_queue_leaves_only_its_room() {
    in_every_opening(|store, _| {
        let size = store.file_size();
        for name in ["deleted", "deleting"] {
            assert_error!(store.queue(name), Error::NoSuchQueue { .. });
            let queue = store.create_queue(name).unwrap();
            assert_eq!((store.file_size(), queue.stats().unwrap().pushed, queue.keep_results()), (size, 0, None));
        }
        for queue in ["deleted", "deleting", "reborn"].map(|name| store.queue(name).unwrap()) {
            push_all(&queue, [Message::new("new").dedup("former")]);
            assert_eq!(drain(&queue).last().unwrap(), "new");
        }
    });
}

#[test]
fn a_store_that_has_grown_has_its_sizes_and_its_backlog_and_grows_on() {
    in_every_opening(|store, _| {
        assert_eq!((store.first_capacity(), store.capacity(), store.slot_size()), (128, 2048, 256));
        assert_eq!((store.heap_size(), store.peers(), store.keys()), (256 << 10, 48, 64));
        assert_eq!(store.max_size(), Some(64 << 20));
        let queue = store.queue("backlog").unwrap();
        push_all(&queue, numbered(2048).iter().map(|body| Message::new(body).transient()));
        assert!(store.capacity() > 2048);
        assert_eq!(drain(&queue), [numbered(700), vec![pattern(70_000)], numbered(2048)].concat());
    });
}

#[test]
fn once_the_queues_are_emptied_all_room_is_back() {
    in_every_opening(|store, _| {
        store.resize(Resize::new().max_size(None)).unwrap();
        store.queues().unwrap().iter().for_each(|queue| queue.force_delete().unwrap());
        assert_all_room_is_back(&store.create_queue_with("new", QueueOptions::new().transient(true)).unwrap());
        let stats = store.stats().unwrap();
        assert_eq!((stats.keys_used, stats.results, stats.peers_used), (0, 0, 1));
    });
}
