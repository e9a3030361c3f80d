//! The one thread that serves all of a process's stores. Each test has a process, and so a thread, of its own.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use quoit::{Consumer, Error, Message, Pinning, Pollable, Queue, Store};
use rustix::thread::{CpuSet, Pid, sched_getaffinity};
use rustix::time::{ClockId, clock_gettime};

use crate::pollable::{drained, readable};
use crate::support::*;

/// The ids of all threads but the first.
fn other_threads() -> Vec<i32> {
    let ids = std::fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().file_name());
    ids.map(|id| id.to_str().unwrap().parse().unwrap()).filter(|&id| id != std::process::id() as i32).collect()
}

fn tiny() -> Queue {
    Store::options().capacity(4).heap(4096).peers(4).create_anonymous().unwrap().create_queue("jobs").unwrap()
}

/// A consumer that waits on a quiet descriptor.
fn waiting(queue: &Queue) -> (Consumer, Pollable) {
    let consumer = queue.consumer("c").unwrap();
    let pollable = consumer.pollable().unwrap();
    assert!(drained(&pollable, &consumer).is_empty());
    (consumer, pollable)
}

/// Requires that a timer is served and a descriptor woken, ten times, with no sleep running out.
#[track_caller]
fn assert_served(queue: &Queue, (consumer, pollable): &(Consumer, Pollable)) {
    let round = |_| {
        push_all(queue, [Message::new("due").delay(ms(1))]);
        eventually("it comes", || readable(pollable, PATIENCE) && drained(pollable, consumer) == ["due"]);
    };
    assert_within(4 * WOKEN, || timed(|| (0..10).for_each(round)));
}

#[track_caller]
fn assert_idle() {
    let used = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
    assert_within(ms(10), || {
        let start = used();
        std::thread::sleep(ms(1000));
        used() - start
    });
}

#[test]
fn one_thread_serves_more_stores_than_one_sleep_can_watch_and_ends_with_the_last() {
    spawn("".as_ref(), |_| {
        let queues: Vec<_> = (0..135).map(|_| tiny()).collect();
        let waiters: Vec<_> = queues.iter().map(waiting).collect();
        assert_eq!(other_threads().len(), 1);
        [0, 134].into_iter().for_each(|index| assert_served(&queues[index], &waiters[index]));
        drop((waiters, queues));
        eventually("the thread has ended", || other_threads().is_empty());
        let again = tiny();
        assert_served(&again, &waiting(&again));
    })
    .join();
}

#[test]
fn twenty_idle_stores_use_under_one_percent_of_a_core() {
    spawn("".as_ref(), |_| {
        let _waiters: Vec<_> = (0..20).map(|_| waiting(&tiny())).collect();
        assert_idle();
    })
    .join();
}

#[test]
fn where_futex_waitv_works_it_goes_on_sleeping_in_that() {
    use rustix::thread::futex::{ClockId, WaitvFlags, waitv};
    if waitv(&[], WaitvFlags::empty(), None, ClockId::Monotonic) != Err(rustix::io::Errno::INVAL) {
        return not_tested("this machine has no futex_waitv");
    }
    spawn("".as_ref(), |_| {
        let sleeps = AtomicUsize::new(0);
        let count = |call| {
            sleeps.fetch_add((call == libc::SYS_futex_waitv).into(), Ordering::SeqCst);
            None
        };
        // After one refusal it would never try again.
        calls::intercept_offspring(count, tiny, |_queue| {
            eventually("it has slept twice", || sleeps.load(Ordering::SeqCst) >= 2);
        });
    })
    .join();
}

#[test]
fn where_futex_waitv_is_refused_it_polls_and_is_still_idle() {
    spawn("".as_ref(), |_| {
        if !calls::refuse(libc::SYS_futex_waitv, libc::EPERM) {
            return;
        }
        let queue = tiny();
        let waiter = waiting(&queue);
        assert_served(&queue, &waiter);
        assert_idle();
    })
    .join();
}

#[test]
fn it_is_pinned_before_it_starts_and_while_it_runs() {
    spawn("".as_ref(), |_| {
        let cpus = || {
            eventually("there is one thread", || other_threads().len() == 1);
            let mask = sched_getaffinity(Pid::from_raw(other_threads()[0])).unwrap();
            Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)))
        };
        let allowed = Pinning::allowed();
        let (first, last) = (allowed[0], allowed[allowed.len() - 1]);
        Pinning::Cpus(vec![last]).pin_background().unwrap();
        let _queue = tiny();
        assert_eq!(cpus(), [last]);
        Pinning::Cpus(vec![first]).pin_background().unwrap();
        assert_error!(Pinning::Cpus(vec![1023]).pin_background(), Error::Invalid(_), "CPU 1023");
        assert_eq!(cpus(), [first]);
        Pinning::Off.pin_background().unwrap();
        assert_eq!(cpus(), allowed);
    })
    .join();
}

#[test]
fn stores_open_and_close_while_a_waker_holds_the_thread() {
    struct Blocked(Sender<()>, Mutex<()>, AtomicUsize);
    impl Wake for Blocked {
        fn wake(self: Arc<Self>) {
            self.0.send(()).unwrap();
            drop(self.1.lock());
            self.2.fetch_add(1, Ordering::SeqCst);
        }
    }
    spawn("".as_ref(), |_| {
        let ((tell, told), queue, other) = (channel(), tiny(), tiny());
        let blocked = Arc::new(Blocked(tell, Mutex::new(()), AtomicUsize::new(0)));
        let (held, mut consumer) = (blocked.1.lock().unwrap(), queue.consumer("c").unwrap());
        {
            let mut take = pin!(consumer.take_async());
            assert!(take.as_mut().poll(&mut Context::from_waker(&Waker::from(blocked.clone()))).is_pending());
            push_all(&queue, ["wakes"]);
            told.recv_timeout(PATIENCE).unwrap();
        }
        drop((other, tiny(), consumer, queue));
        let later = tiny();
        assert_served(&later, &waiting(&later));
        drop(held);
        eventually("its thread ends", || blocked.2.load(Ordering::SeqCst) == 1 && other_threads().len() == 1);
    })
    .join();
}

#[test]
fn a_thread_that_is_paused_in_one_stores_housekeeping_holds_up_no_other_store() {
    spawn("".as_ref(), |_| {
        let ((_scratch, paused), other) = (fresh(4), tiny());
        let (waiter, mut pauses) = (waiting(&other), 0);
        let pause = |call| {
            if call == libc::SYS_statx && pauses == 0 {
                pauses += 1;
                // The paused store's janitor has a timer to serve.
                push_all(&paused, [Message::new("stuck").delay(ms(1))]);
                assert_served(&other, &waiter);
            }
            None
        };
        if calls::intercept(pause, || paused.store().maintain().unwrap()).is_some() {
            assert_eq!(pauses, 1);
            eventually("its janitor goes on", || sizes(&paused) == (1, 0));
        }
    })
    .join();
}

#[test]
fn a_fork_amid_opening_and_closing_gives_the_child_a_thread_of_its_own() {
    spawn("".as_ref(), |_| {
        std::thread::spawn(|| {
            loop {
                drop(waiting(&tiny()));
            }
        });
        for round in 0..20 {
            let inherited = (round % 2 == 0).then(tiny);
            in_a_fork(|| {
                drop(inherited);
                let queue = tiny();
                let (consumer, pollable) = waiting(&queue);
                push_all(&queue, [Message::new("due").delay(ms(1))]);
                eventually("it comes", || readable(&pollable, PATIENCE) && drained(&pollable, &consumer) == ["due"]);
            });
        }
    })
    .join();
}
