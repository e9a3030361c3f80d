//! Futures, on tokio and on the smallest executor that there is.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::Thread;
use std::time::{Duration, SystemTime};

use quoit::{Error, Message, Outcome, QueueOptions};
use rustix::time::{ClockId, clock_gettime};
use tokio::task::{JoinSet, yield_now};
use tokio::time::{sleep, timeout};

use crate::support::*;

struct Unparker(Thread, AtomicUsize);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.1.fetch_add(1, Ordering::SeqCst);
        self.0.unpark();
    }
}

fn unparker() -> Arc<Unparker> {
    Arc::new(Unparker(std::thread::current(), AtomicUsize::new(0)))
}

/// Polls only when woken.
pub fn block_on<T>(future: impl IntoFuture<Output = T>) -> T {
    let (mut future, unparker) = (pin!(future.into_future()), unparker());
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&unparker.clone().into())) {
            return output;
        }
        while unparker.1.swap(0, Ordering::SeqCst) == 0 {
            assert!(timed(|| std::thread::park_timeout(PATIENCE)) < PATIENCE, "the future was not woken");
        }
    }
}

async fn soon<T>(future: impl IntoFuture<Output = T>) -> T {
    timeout(PATIENCE, future).await.expect("the future was not woken")
}

#[test]
fn a_bare_executor_asks_and_answers_across_processes() {
    let (scratch, queue) = fresh(2);
    let worker = spawn(&scratch.path, |path| {
        let mut consumer = open(path).consumer("worker").unwrap();
        for _ in 0..4000 {
            let job = block_on(consumer.take_async()).unwrap();
            let answer = text(&job) + "!";
            job.finish_with(answer).unwrap();
        }
    });
    let mut producer = queue.producer().unwrap();
    // Each lost wake-up would cost a quarter of a second.
    let took = timed(|| {
        for round in 0..1000 {
            (0..3).for_each(|_| _ = block_on(producer.push_async("filler")).unwrap());
            let ticket = block_on(producer.submit_async(round.to_string())).unwrap();
            assert_eq!(block_on(ticket).unwrap(), Outcome::Finished(format!("{round}!").into()));
        }
    });
    assert!(took < PATIENCE, "it took {took:?}");
    worker.join();
    assert_all_room_is_back(&queue);
}

#[test]
fn a_future_that_is_woken_and_then_dropped_has_done_nothing() {
    let (_scratch, queue) = fresh(1);
    let (mut producer, mut consumer) = (queue.producer().unwrap(), queue.consumer("c").unwrap());
    fn cancel_once_woken(future: impl Future, change: impl FnOnce()) {
        let (mut future, first, last) = (pin!(future), unparker(), unparker());
        for unparker in [&first, &last] {
            assert!(future.as_mut().poll(&mut Context::from_waker(&unparker.clone().into())).is_pending());
        }
        change();
        eventually("the latest waker is woken", || last.1.load(Ordering::SeqCst) != 0);
    }
    cancel_once_woken(consumer.take_async(), || _ = push_all(&queue, ["kept"]));
    cancel_once_woken(producer.push_async("cancelled"), || {
        let job = take(&consumer);
        assert_eq!((text(&job).as_str(), job.delivery_count()), ("kept", 1));
        job.finish().unwrap();
    });
    assert_all_room_is_back(&queue);
}

#[test]
fn a_waker_may_own_the_last_handle() {
    type Task = std::pin::Pin<Box<dyn Future<Output = ()> + Send>>;
    struct Owner(std::sync::Mutex<Option<Task>>);
    impl Wake for Owner {
        fn wake(self: Arc<Self>) {
            self.0.lock().unwrap().take();
        }
    }
    let (scratch, queue) = fresh(1);
    let mut consumer = open(&scratch.path).consumer("c").unwrap();
    let owner = Arc::new(Owner(Some(Box::pin(async move { drop(consumer.take_async().await) }) as Task).into()));
    let waker = Waker::from(owner.clone());
    assert!(owner.0.lock().unwrap().as_mut().unwrap().as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    drop(waker);
    push_all(&queue, ["wakes"]);
    eventually("the task is dropped", || Arc::strong_count(&owner) == 1);
    assert!(!owner.0.is_poisoned());
}

/// Completes after a few turns of the executor, to cancel whatever it is selected with.
async fn interruption(random: &mut fastrand::Rng) {
    for _ in 0..random.u32(..4) {
        yield_now().await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn select_loses_and_duplicates_nothing_across_processes() {
    const EACH: usize = 3000;
    let (scratch, queue) = fresh(4);
    let role = Role::new(|path| {
        let (first, mut producer) = (argument::<usize>(), open(path).producer().unwrap());
        let (mut random, mut cancelled) = (fastrand::Rng::with_seed(first as u64), 0);
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            let mut next = first;
            while next < first + EACH {
                tokio::select! {
                    biased;
                    pushed = producer.push_async(next.to_string()) => next += pushed.map(|_| 1).unwrap(),
                    () = interruption(&mut random) => {
                        cancelled += 1;
                        std::thread::yield_now();
                    }
                }
            }
        });
        say(cancelled);
    });
    let producers = [0, EACH].map(|first| role.clone().argument(first).spawn(&scratch.path));
    let (taken, mut tasks) = (Arc::new(AtomicUsize::new(0)), JoinSet::new());
    for seed in 0..3 {
        let (mut consumer, taken) = (queue.consumer("c").unwrap(), taken.clone());
        tasks.spawn(async move {
            let (mut random, mut numbers, mut cancelled) = (fastrand::Rng::with_seed(seed), Vec::new(), 0);
            while taken.load(Ordering::SeqCst) < 2 * EACH {
                tokio::select! {
                    job = consumer.take_async() => {
                        let job = job.unwrap();
                        assert_eq!((job.delivery_count(), job.requeue_count()), (1, 0));
                        numbers.push(text(&job).parse::<usize>().unwrap());
                        yield_now().await;
                        job.finish().unwrap();
                        taken.fetch_add(1, Ordering::SeqCst);
                    }
                    () = interruption(&mut random) => {
                        cancelled += 1;
                        std::thread::yield_now();
                    }
                }
            }
            (numbers, cancelled)
        });
    }
    let (numbers, cancelled): (Vec<_>, Vec<usize>) = soon(tasks.join_all()).await.into_iter().unzip();
    let mut numbers = numbers.concat();
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..2 * EACH));
    assert!(cancelled.iter().sum::<usize>() > 100, "few takes were cancelled");
    for mut producer in producers {
        assert!(producer.line().parse::<usize>().unwrap() > 10, "few pushes were cancelled");
        producer.join();
    }
    assert_all_room_is_back(&queue);
}

#[tokio::test]
async fn a_killed_holders_message_wakes_a_future_and_its_ticket_outlasts_a_time_out() {
    let (scratch, queue) = fresh(4);
    let ticket = queue.producer().unwrap().submit_async("job").await.unwrap();
    let mut holder = holder_of(&scratch.path, "job");
    let mut consumer = queue.consumer("heir").unwrap();
    let heir = tokio::spawn(async move { consumer.take_async().await });
    assert!(timeout(ms(30), ticket.wait_async()).await.is_err());
    holder.kill();
    let job = soon(heir).await.unwrap().unwrap();
    assert_eq!(job.delivery_count(), 2);
    job.finish_with("done").unwrap();
    assert_eq!(soon(ticket).await.unwrap(), Outcome::Finished(b"done".into()));
}

#[tokio::test]
async fn each_of_many_tickets_gets_its_own_result() {
    let (scratch, queue) = fresh_with(small(2000).heap(4 << 20), QueueOptions::new());
    let (mut producer, mut tasks) = (queue.producer().unwrap(), JoinSet::new());
    for number in 0..2000 {
        let ticket = producer.submit_async(number.to_string()).await.unwrap();
        tasks.spawn(async move { assert_eq!(ticket.await.unwrap(), Outcome::Finished(number.to_string().into())) });
    }
    sleep(ms(20)).await;
    let worker = spawn(&scratch.path, |path| {
        let consumer = open(path).consumer("echo").unwrap();
        for job in (0..2000).map(|_| take(&consumer)) {
            let body = text(&job);
            job.finish_with(body).unwrap();
        }
    });
    soon(tasks.join_all()).await;
    worker.join();
}

#[tokio::test]
async fn stoppers_and_a_deleted_file_end_every_kind_of_future() {
    for deletes in [false, true] {
        let (scratch, queue) = fresh(1);
        let mut consumer = queue.store().create_queue("empty").unwrap().consumer("c").unwrap();
        let (mut producer, mut tasks) = (queue.producer().unwrap(), JoinSet::new());
        let ticket = producer.submit("fills").unwrap();
        let stoppers = [consumer.stopper(), producer.stopper(), ticket.stopper()];
        tasks.spawn(async move { consumer.take_async().await.map(drop) });
        tasks.spawn(async move { producer.push_async("more").await.map(drop) });
        tasks.spawn(async move { ticket.await.map(drop) });
        assert!(timeout(ms(30), tasks.join_next()).await.is_err());
        if deletes {
            std::fs::remove_file(&scratch.path).unwrap();
        } else {
            stoppers.iter().for_each(quoit::Stopper::stop);
        }
        for ended in soon(tasks.join_all()).await {
            assert!(matches!((deletes, &ended), (true, Err(Error::Replaced { .. })) | (false, Err(Error::Stopped))));
        }
    }
}

#[tokio::test]
async fn refusals_come_at_once() {
    let (_scratch, queue) = fresh(2);
    let (mut producer, mut consumer) = (queue.producer().unwrap(), queue.consumer("c").unwrap().max_in_flight(1));
    assert_error!(soon(producer.push_async(vec![0; 1 << 20])).await, Error::TooLarge { .. });
    assert_error!(soon(producer.push_async(Message::new("a").persistent())).await, Error::NotDurable { .. });
    producer.push_async("a").await.unwrap();
    let _held = consumer.take_async().await.unwrap();
    assert_error!(soon(consumer.take_async()).await, Error::InFlightCap { .. });
}

#[tokio::test]
async fn a_push_that_waits_keeps_its_headers_and_counts_its_times_from_the_call() {
    let scratch = Scratch::disk();
    let queue = scratch.queue(1);
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("c").unwrap());
    producer.push("fills").unwrap();
    let message = Message::new("late").priority(7).persistent().key("k").delay(ms(40)).ttl(PATIENCE);
    let mut push = pin!(producer.push_async(message));
    let called = SystemTime::UNIX_EPOCH.elapsed().unwrap();
    assert!(timeout(ms(60), &mut push).await.is_err());
    take(&consumer).finish().unwrap();
    let id = soon(push).await.unwrap();
    let job = consumer.try_take().unwrap().expect("the delay has passed");
    assert_eq!((job.id(), job.key(), job.priority(), job.is_persistent()), (id, Some("k"), 7, true));
    assert!(job.expires_at().unwrap() <= (called + PATIENCE).as_millis() as u64 + 1);
}

#[tokio::test]
async fn a_loop_that_never_waits_lets_other_tasks_run() {
    let (_scratch, queue) = fresh(4);
    let (mut producer, mut consumer) = (queue.producer().unwrap(), queue.consumer("c").unwrap());
    let other = tokio::spawn(async {});
    for _ in 0..1000 {
        producer.push_async("a").await.unwrap();
        consumer.take_async().await.unwrap().finish().unwrap();
    }
    assert!(other.is_finished());

    let (other, mut second) = (tokio::spawn(async {}), queue.consumer("second").unwrap());
    for _ in 0..1000 {
        producer.push("a").unwrap();
        let job = tokio::select! { job = consumer.take_async() => job, job = second.take_async() => job };
        job.unwrap().finish().unwrap();
    }
    assert!(other.is_finished());
}

#[test]
fn many_waiting_futures_in_one_task_do_not_wake_it() {
    let (_scratch, queue) = fresh_with(small(300).heap(1 << 20), QueueOptions::new());
    let (mut producer, unparker) = (queue.producer().unwrap(), unparker());
    let mut tickets: Vec<_> = (0..300).map(|_| producer.submit("a").unwrap().into_future()).collect();
    let waker = Waker::from(unparker.clone());
    assert!(tickets.iter_mut().all(|ticket| ticket.as_mut().poll(&mut Context::from_waker(&waker)).is_pending()));
    std::thread::sleep(ms(300));
    assert_eq!(unparker.1.load(Ordering::SeqCst), 0);
}

#[test]
fn hundreds_of_idle_futures_use_no_further_thread_and_under_one_percent_of_a_core() {
    let (scratch, _queue) = fresh_with(small(501).janitor(false), QueueOptions::new());
    spawn(&scratch.path, |path| {
        let (full, threads) = (open(path), || std::fs::read_dir("/proc/self/task").unwrap().count());
        let (empty, before) = (full.store().create_queue("empty").unwrap(), threads());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let (mut producer, mut tasks) = (full.producer().unwrap(), JoinSet::new());
        let _inside = runtime.enter();
        producer.push(vec![0; 100_000]).unwrap();
        for ticket in (0..500).map(|_| producer.submit("a").unwrap()) {
            tasks.spawn(async move { drop(ticket.await) });
        }
        for mut consumer in (0..16).map(|_| empty.consumer("idle").unwrap()) {
            tasks.spawn(async move { drop(consumer.take_async().await) });
        }
        // Two wait for a slot, and two, which may use the reserve of slots, for the heap.
        for (len, priority) in [(1, 5), (2000, 5), (200_000, 10), (200_000, 10)] {
            let mut producer = full.producer().unwrap();
            let message = Message::from(vec![0; len]).priority(priority);
            tasks.spawn(async move { drop(producer.push_async(message).await) });
        }
        runtime.block_on(sleep(ms(100)));
        let used = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
        assert_within(ms(15), || {
            let start = used();
            runtime.block_on(sleep(ms(1500)));
            used() - start
        });
        assert!(tasks.try_join_next().is_none());
        assert_eq!(threads(), before);
    })
    .join();
}
