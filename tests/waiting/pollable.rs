//! Descriptors, as an event loop sees them.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use quoit::{Consumer, Error, Filter, Message, Outcome, Pollable};

use crate::support::*;

/// Whether it becomes readable within `limit`.
pub fn readable(pollable: &Pollable, limit: Duration) -> bool {
    let mut poll = libc::pollfd { fd: pollable.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: the pointer is to one `pollfd`.
    unsafe { libc::poll(&raw mut poll, 1, limit.as_millis() as i32) == 1 }
}

/// Finishes messages until the descriptor is quieted.
pub fn drained(pollable: &Pollable, consumer: &Consumer) -> Vec<String> {
    std::iter::from_fn(|| pollable.attempt(|| consumer.try_take_untracked()).unwrap()).map(|job| text(&job)).collect()
}

/// What an event loop does until `call` gives something.
fn polled<T>(pollable: &Pollable, mut call: impl FnMut() -> quoit::Result<Option<T>>) -> quoit::Result<T> {
    loop {
        assert!(readable(pollable, PATIENCE), "the descriptor stayed quiet");
        if let Some(found) = pollable.attempt(&mut call)? {
            return Ok(found);
        }
    }
}

/// Requires that `trial`, which waits for a descriptor, is woken and does not wait for a sleep to run out.
#[track_caller]
fn assert_prompt(mut trial: impl FnMut()) {
    assert_within(4 * WOKEN, || timed(|| (0..10).for_each(|_| trial())));
}

#[test]
fn it_is_readable_until_drained_and_then_quiet_until_a_push() {
    let (_scratch, queue) = fresh(8);
    push_all(&queue, ["a", "b"]);
    let consumer = queue.consumer("c").unwrap();
    let pollable = consumer.pollable().unwrap();
    assert!(readable(&pollable, ms(0)));
    pollable.attempt(|| consumer.try_take()).unwrap().unwrap().finish().unwrap();
    assert!(readable(&pollable, ms(0)));
    assert_eq!(drained(&pollable, &consumer), ["b"]);
    assert!(!readable(&pollable, ms(700)));
    assert_prompt(|| {
        push_all(&queue, ["c"]);
        assert!(readable(&pollable, PATIENCE));
        assert_eq!(drained(&pollable, &consumer), ["c"]);
    });
}

#[test]
fn each_push_after_a_drain_is_an_edge_for_epoll() {
    let (_scratch, queue) = fresh(8);
    let consumer = queue.consumer("c").unwrap();
    let pollable = consumer.pollable().unwrap();
    let mut event = libc::epoll_event { events: (libc::EPOLLIN | libc::EPOLLET) as u32, u64: 0 };
    // SAFETY: the descriptor is new, and the pointer is to one event.
    let epoll = unsafe {
        let epoll = OwnedFd::from_raw_fd(libc::epoll_create1(libc::EPOLL_CLOEXEC));
        assert_eq!(libc::epoll_ctl(epoll.as_raw_fd(), libc::EPOLL_CTL_ADD, pollable.as_raw_fd(), &raw mut event), 0);
        epoll
    };
    for _ in 0..100 {
        push_all(&queue, ["a"]);
        loop {
            // SAFETY: the pointer is to one event.
            let ready = unsafe { libc::epoll_wait(epoll.as_raw_fd(), &raw mut event, 1, PATIENCE.as_millis() as i32) };
            assert_eq!(ready, 1);
            if drained(&pollable, &consumer) == ["a"] {
                break;
            }
        }
    }
}

#[test]
fn pushes_between_the_two_tries_are_not_missed() {
    let (_scratch, queue) = fresh(8);
    let consumer = queue.consumer("c").unwrap();
    let (pollable, mut late) = (consumer.pollable().unwrap(), vec!["a", "b"]);
    let found = pollable.attempt(|| {
        let found = consumer.try_take_untracked();
        push_all(&queue, late.drain(..));
        found
    });
    assert_eq!(text(&found.unwrap().unwrap()), "a");
    assert!(readable(&pollable, ms(0)), "a message is left");
}

#[test]
fn it_serves_several_queues_timers_and_filters() {
    let (_scratch, queue) = fresh(8);
    let other = queue.store().create_queue("other").unwrap();
    let consumer = queue.store().consumer("c", &[&queue, &other]).unwrap().filter(Filter::new().key("mine")).unwrap();
    let pollable = consumer.pollable().unwrap();
    push_all(&queue, ["not mine"]);
    eventually("it is quiet", || drained(&pollable, &consumer).is_empty() && !readable(&pollable, ms(600)));
    push_all(&other, [Message::new("later").key("mine").delay(ms(20))]);
    assert_eq!(text(&polled(&pollable, || consumer.try_take_untracked()).unwrap()), "later");
}

#[test]
fn a_neglected_descriptor_does_not_swallow_a_blocked_takers_wake_up() {
    let (_scratch, queue) = fresh(8);
    let idle = queue.consumer("idle").unwrap();
    let pollable = idle.pollable().unwrap();
    assert_prompt(|| {
        assert!(drained(&pollable, &idle).is_empty());
        let blocked = queue.consumer("blocked").unwrap();
        let taker = asleep(move || blocked.take().unwrap().finish().unwrap());
        push_all(&queue, ["a"]);
        taker.join().unwrap();
    });
}

#[test]
fn a_busy_consumer_and_its_producer_make_no_system_call() {
    let (_scratch, queue) = fresh(64);
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("c").unwrap());
    let pollable = consumer.pollable().unwrap();
    assert!(drained(&pollable, &consumer).is_empty());
    producer.push("wakes").unwrap();
    assert!(readable(&pollable, PATIENCE));
    // The background thread may have raised the flag again just as that push lowered it. It must not do so from now on.
    producer.push("lowers it").unwrap();
    std::thread::sleep(ms(300));
    let (producer, consumer, pollable) = (&mut producer, &mut { consumer }, &pollable);
    let calls = calls::made_by(move || {
        for _ in 0..1000 {
            producer.try_push("a").unwrap();
            pollable.attempt(|| consumer.try_take()).unwrap().unwrap().finish().unwrap();
        }
    });
    assert_eq!(calls.unwrap_or_default(), []);
}

#[test]
fn a_message_whose_ring_was_lost_is_still_reported() {
    let (scratch, queue) = fresh(8);
    let consumer = queue.consumer("c").unwrap();
    let pollable = consumer.pollable().unwrap();
    let flag = geometry(&scratch.path).queue(0) + quoit::format::directory::queue::WATCHERS;
    let file = std::fs::File::options().write(true).open(&scratch.path).unwrap();
    for _ in 0..2 {
        assert!(drained(&pollable, &consumer).is_empty());
        std::thread::sleep(ms(20));
        // What a producer leaves if it dies between clearing the flag and ringing.
        file.write_all_at(&[0; 8], 8 * flag as u64).unwrap();
        push_all(&queue, ["unannounced"]);
        assert_eq!(text(&polled(&pollable, || consumer.try_take_untracked()).unwrap()), "unannounced");
    }
}

#[test]
fn requests_room_and_results_cross_processes_through_descriptors_alone() {
    let (scratch, queue) = fresh(2);
    let worker = spawn(&scratch.path, |path| {
        let consumer = open(path).consumer("worker").unwrap();
        let pollable = consumer.pollable().unwrap();
        for expected in 0..4000 {
            let job = polled(&pollable, || consumer.try_take()).unwrap();
            assert_eq!(text(&job), expected.to_string());
            job.finish_with(format!("<{expected}>")).unwrap();
        }
    });
    let mut producer = queue.producer().unwrap();
    let room = producer.pollable().unwrap();
    // Each lost wake-up would cost a quarter of a second.
    let took = timed(|| {
        for number in 0..4000 {
            let body = number.to_string();
            if number % 10 != 0 {
                polled(&room, || producer.try_push(&body).map(Some)).unwrap();
                continue;
            }
            let ticket = polled(&room, || producer.try_submit(&body).map(Some)).unwrap();
            let outcome = polled(&ticket.pollable().unwrap(), || ticket.try_wait()).unwrap();
            assert_eq!(outcome, Outcome::Finished(format!("<{number}>").into()));
        }
    });
    assert!(took < PATIENCE, "it took {took:?}");
    worker.join();
    assert_all_room_is_back(&queue);
}

#[test]
fn a_ticket_is_quiet_while_other_messages_end() {
    let (_scratch, queue) = fresh(8);
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("c").unwrap());
    let (_other, ticket) = (producer.submit("a").unwrap(), producer.submit("b").unwrap());
    let pollable = ticket.pollable().unwrap();
    assert_eq!(pollable.attempt(|| ticket.try_wait()).unwrap(), None);
    take(&consumer).finish().unwrap();
    assert!(!readable(&pollable, ms(300)));
    take(&consumer).dead_letter("no").unwrap();
    assert!(matches!(polled(&pollable, || ticket.try_wait()), Ok(Outcome::Dead(..))));
}

#[test]
fn a_stop_and_a_replaced_file_are_reported() {
    let (scratch, queue) = fresh(1);
    let consumer = queue.store().create_queue("empty").unwrap().consumer("c").unwrap();
    let mut producer = queue.producer().unwrap();
    let ticket = producer.submit("fills").unwrap();
    let stoppers = [consumer.stopper(), producer.stopper(), ticket.stopper()];
    let pollables = [consumer.pollable(), producer.pollable(), ticket.pollable()].map(Result::unwrap);
    let nothing = || Ok(None::<()>);
    for (stopper, pollable) in stoppers.iter().zip(&pollables) {
        assert_prompt(|| {
            assert_eq!(pollable.attempt(nothing).unwrap(), None);
            stopper.stop();
            assert_error!(polled(pollable, nothing), Error::Stopped);
            stopper.reset();
        });
        assert_eq!(pollable.attempt(nothing).unwrap(), None);
    }
    std::fs::remove_file(&scratch.path).unwrap();
    for pollable in &pollables {
        assert_error!(polled(pollable, nothing), Error::Replaced { .. });
    }
}

/// The `SigBlk` mask of each of this process's background threads.
fn background_threads() -> Vec<u64> {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap();
    let statuses = tasks.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("status")).ok());
    let mask = |status: String| u64::from_str_radix(&status.split_once("SigBlk:\t").unwrap().1[..16], 16).unwrap();
    statuses.filter(|status| status.starts_with("Name:\tquoit\n")).map(mask).collect()
}

#[test]
fn descriptors_share_a_thread_that_takes_no_signal_and_ends_with_the_store() {
    let (scratch, _queue) = fresh(8);
    spawn(&scratch.path, |path| {
        let queue = open(path);
        let consumers: Vec<_> = (0..20).map(|_| queue.consumer("c").unwrap()).collect();
        let pollables: Vec<_> = consumers.iter().map(|consumer| consumer.pollable().unwrap()).collect();
        assert!(pollables.iter().zip(&consumers).all(|(pollable, consumer)| drained(pollable, consumer).is_empty()));
        std::thread::sleep(ms(50));
        eventually("there is one thread", || background_threads().len() == 1);
        assert_ne!(background_threads()[0] & 1 << (libc::SIGINT - 1), 0);
        let _outlives = consumers[0].stopper();
        drop((consumers, pollables));
        assert_eq!(background_threads().len(), 1, "each short-lived handle would start a thread");
        drop(queue);
        assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains(path.to_str().unwrap()));
        eventually("the thread has ended", || background_threads().is_empty());
    })
    .join();
}

#[test]
fn a_forked_child_leaves_the_parents_descriptor_alone_and_can_make_its_own() {
    let (scratch, _queue) = fresh(8);
    spawn(&scratch.path, |path| {
        let consumer = open(path).consumer("parent").unwrap();
        let (quiet, unused) = (consumer.pollable().unwrap(), consumer.pollable().unwrap());
        assert!(drained(&quiet, &consumer).is_empty());
        // SAFETY: the other threads are the library's, and it makes itself safe to use after a fork.
        let child = unsafe { libc::fork() };
        if child == 0 {
            assert_error!(unused.attempt(|| Ok(None::<()>)), Error::Forked);
            assert_error!(consumer.pollable(), Error::Forked);
            drop((quiet, unused, consumer));
            let queue = open(path).store().create_queue("child").unwrap();
            let consumer = queue.consumer("child").unwrap();
            let pollable = consumer.pollable().unwrap();
            assert!(drained(&pollable, &consumer).is_empty());
            push_all(&queue, ["own"]);
            assert!(readable(&pollable, PATIENCE));
            std::process::exit(0);
        }
        let mut status = -1;
        // SAFETY: the pointer is to one integer.
        unsafe { libc::waitpid(child, &raw mut status, 0) };
        assert_eq!(status, 0);
        assert!(readable(&unused, ms(0)));
        push_all(&open(path), ["a"]);
        assert_eq!(text(&polled(&quiet, || consumer.try_take_untracked()).unwrap()), "a");
    })
    .join();
}

#[test]
fn it_tells_of_a_closed_queue_that_another_consumers_finish_has_drained() {
    let (_scratch, queue) = fresh(8);
    push_all(&queue, ["last"]);
    let (holder, consumer) = (queue.consumer("holder").unwrap(), queue.consumer("c").unwrap());
    let (job, pollable) = (take(&holder), consumer.pollable().unwrap());
    queue.close().unwrap();
    assert!(drained(&pollable, &consumer).is_empty());
    job.finish().unwrap();
    assert_error!(polled(&pollable, || consumer.try_take()), Error::Closed { .. });
}
