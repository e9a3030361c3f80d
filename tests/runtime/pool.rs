use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::time::{Duration, Instant};

use quoit::{Delivery, Error, Filter, Idle, Message, Pinning, Pool, Queue, QueueOptions, State, Store, WorkerStats};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::support::*;

fn total(workers: &[WorkerStats], count: fn(&WorkerStats) -> u64) -> u64 {
    workers.iter().map(count).sum()
}

fn own_mask() -> Vec<usize> {
    let mask = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).collect()
}

fn pin_self(cpu: usize) {
    let mut mask = CpuSet::new();
    mask.set(cpu);
    sched_setaffinity(None, &mask).unwrap();
}

/// The affinity mask of each worker, as the kernel tells it from inside the handler.
fn masks(queue: &Queue, options: &quoit::PoolOptions) -> Vec<Vec<usize>> {
    let (tell, told) = mpsc::channel();
    let hold = Arc::new(Mutex::new(()));
    let held = hold.lock().unwrap();
    let pool = options.start_with(|worker| {
        let (tell, hold) = (tell.clone(), hold.clone());
        move |job: Delivery<'_>| {
            tell.send((worker, own_mask()))?;
            drop(hold.lock());
            Ok(job.finish()?)
        }
    });
    let pool = pool.unwrap();
    let count = pool.stats().len();
    push_all(queue, 0..count);
    let mut masks: Vec<_> = (0..count).map(|_| told.recv_timeout(PATIENCE).unwrap()).collect();
    drop(held);
    masks.sort();
    masks.into_iter().map(|(_, mask)| mask).collect()
}

fn one_each(cpus: &[usize]) -> Vec<Vec<usize>> {
    cpus.iter().map(|&cpu| vec![cpu]).collect()
}

#[test]
fn every_message_is_handled_once_under_each_idle_strategy() {
    for idle in [Idle::Sleep, Idle::Yield, Idle::Spin] {
        let (_dir, queue) = queue();
        let (tell, told) = mpsc::channel::<u32>();
        let pool = Pool::options(&queue).idle(idle).start(move |job| Ok(tell.send(text(job.body()).parse()?)?));
        push_all(&queue, 0..5000);
        let workers = pool.unwrap().drain().unwrap();
        let mut seen: Vec<_> = told.iter().collect();
        seen.sort_unstable();
        assert_eq!(seen, Vec::from_iter(0..5000));
        assert_eq!((total(&workers, |worker| worker.handled), total(&workers, |worker| worker.failed)), (5000, 0));
        let sampled = total(&workers, |worker| worker.handling.count());
        assert!((5000 - 2 * 251 * workers.len() as u64..=5000).contains(&sampled), "{sampled}");
    }
}

#[test]
fn workers_are_pinned_as_asked() {
    let (_dir, queue) = queue();
    let (options, allowed) = (Pool::options(&queue), own_mask());
    let last = *allowed.last().unwrap();
    assert_eq!(masks(&queue, &options), one_each(&allowed));
    assert_eq!(masks(&queue, &options.clone().pin(Pinning::Cpus(vec![last]))), [[last]]);
    assert_eq!(masks(&queue, &options.clone().threads(2 * allowed.len())), one_each(&allowed.repeat(2)));
    assert_eq!(masks(&queue, &options.pin(Pinning::Off).threads(1)), [allowed]);
}

#[test]
fn a_pool_started_from_a_pinned_thread_sees_every_core() {
    let (_dir, queue) = queue();
    let allowed = own_mask();
    pin_self(allowed[0]);
    assert_eq!(masks(&queue, &Pool::options(&queue)), one_each(&allowed));
    assert_eq!(masks(&queue, &Pool::options(&queue).pin(Pinning::Off).threads(1)), [allowed]);
}

#[test]
fn under_taskset_the_allowed_set_is_the_default_and_a_list_may_leave_it() {
    let Some(cpus) = as_child() else {
        // A child starts with the mask of the thread that made it, which is all that `taskset` and `isolcpus` do.
        let (first, last) = (own_mask()[0], own_mask().pop().unwrap());
        pin_self(last);
        return assert!(child(&format!("{last} {first}")).status().unwrap().success());
    };
    let (cpus, (_dir, queue)) = (Vec::from_iter(cpus.split(' ').map(|cpu| cpu.parse::<usize>().unwrap())), queue());
    assert_eq!(masks(&queue, &Pool::options(&queue)), [[cpus[0]]]);
    assert_eq!(masks(&queue, &Pool::options(&queue).pin(Pinning::Cpus(cpus.clone()))), one_each(&cpus));
    assert_eq!(own_mask(), [cpus[0]]);
}

#[test]
fn a_pool_serves_several_queues_in_turn_and_sleeps_on_all() {
    let ((_dir, store), (_other_dir, foreign)) = (store(), queue());
    let [orders, cancels] = ["orders", "cancels"].map(|name| store.create_queue(name).unwrap());
    push_all(&orders, 0..2);
    push_all(&cancels, 0..2);
    let (tell, told) = mpsc::channel();
    let options = Pool::options(&orders).queue(&cancels).threads(1);
    let pool = options.start(move |job| Ok(tell.send(job.destination().to_owned())?)).unwrap();
    let next = || told.recv_timeout(PATIENCE).unwrap();
    assert_eq!([next(), next(), next(), next()], ["orders", "cancels", "orders", "cancels"]);
    orders.close().unwrap();
    push_all(&cancels, ["late"]);
    assert_eq!(next(), "cancels");
    cancels.close().unwrap();
    eventually("the pool ends", || pool.is_finished());
    assert_eq!(pool.join().unwrap()[0].handled, 5);
    let refusal = options.queue(&foreign).start(|_| Ok(())).unwrap_err().to_string();
    assert!(refusal.contains("store"), "{refusal}");
}

#[test]
fn the_waits_of_timed_messages_are_exact_and_all_measured() {
    let (_dir, queue) = queue();
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("c").unwrap());
    for _ in 0..100 {
        let before = Instant::now();
        producer.push(Message::new("job").timed()).unwrap();
        let (pushed, job) = (Instant::now(), consumer.take().unwrap());
        let (least, waited) = (pushed.elapsed(), job.waited());
        assert!(least <= waited && waited <= before.elapsed(), "{least:?} {waited:?}");
        assert_eq!(job.properties().count(), 0);
        job.finish().unwrap();
    }

    // A delay is no part of the wait.
    let before = Instant::now();
    producer.push(Message::new("late").timed().delay(Duration::from_millis(100))).unwrap();
    let job = consumer.take_timeout(PATIENCE).unwrap();
    assert!(job.waited() + Duration::from_millis(50) < before.elapsed());
    job.finish().unwrap();

    let pool = Pool::options(&queue).threads(1).start(|_| Ok(())).unwrap();
    (0..1000).for_each(|_| _ = producer.push(Message::new("job").timed()).unwrap());
    let waiting = pool.drain().unwrap().remove(0).waiting;
    assert_eq!(waiting.count(), 1000);
    assert!(!waiting.quantile(0.0).is_zero());
}

#[test]
fn a_pool_that_cannot_start_says_why_and_takes_nothing() {
    let (_dir, store) = store_with(Store::options().capacity(16).heap(1 << 16).peers(8));
    let queue = store.create_queue("jobs").unwrap();
    push_all(&queue, ["a"]);
    let refusal = |options: quoit::PoolOptions| options.start(|_| Ok(())).unwrap_err().to_string();
    for absent in [1023, 1024, usize::MAX] {
        let refusal = refusal(Pool::options(&queue).pin(Pinning::Cpus(vec![own_mask()[0], absent])));
        assert!(refusal.starts_with(&format!("cannot pin to CPU {absent}: this process may use [")), "{refusal}");
    }
    assert!(refusal(Pool::options(&queue).pin(Pinning::Cpus(vec![]))).contains("empty"));
    assert!(refusal(Pool::options(&queue).threads(0)).contains("at least one thread"));
    assert!(refusal(Pool::options(&queue).threads(usize::MAX)).contains("all 8 peers"));
    assert_eq!(queue.peek().unwrap().unwrap().delivery_count(), 0);
    for bad in ["", "1-0", "a", "0,,1", "0-99999999999", "-1"] {
        assert!(bad.parse::<Pinning>().is_err(), "{bad}");
    }
}

#[test]
fn a_panic_or_an_error_costs_one_failure_and_not_the_worker() {
    let (_dir, store) = store();
    let queue = store.create_queue_with("jobs", QueueOptions::new().max_attempts(1)).unwrap();
    push_all(&queue, ["panic", "error", "once", "fine"]);
    let pool = Pool::options(&queue).threads(1).retry("2*0s".parse().unwrap()).start(|job| {
        match (job.body(), job.requeue_count()) {
            (b"panic", _) | (b"once", 0) => panic!("no {}", text(job.body())),
            (b"error", _) => Err("it broke".into()),
            _ => Ok(()),
        }
    });
    let worker = pool.unwrap().drain().unwrap().remove(0);
    assert_eq!((worker.handled, worker.failed, worker.panicked), (2, 7, 4));
    let dead = queue.list(State::Dead).unwrap().map(|dead| (dead.note().unwrap().to_owned(), dead.requeue_count()));
    let mut dead: Vec<_> = dead.collect();
    dead.sort();
    assert_eq!(dead, [("it broke".into(), 3), ("panicked: no panic".into(), 3)]);
}

#[test]
fn a_handler_that_owns_its_delivery_may_panic_too() {
    let (_dir, queue) = queue();
    push_all(&queue, ["a"]);
    let pool = Pool::options(&queue).threads(1).start_with(|_| {
        |job: Delivery<'_>| {
            assert_eq!(job.requeue_count(), 1);
            Ok(job.finish()?)
        }
    });
    eventually("it waits for its retry", || queue.stats().unwrap().delayed == 1);
    queue.requeue_all(State::Delayed).unwrap();
    let worker = pool.unwrap().drain().unwrap().remove(0);
    assert_eq!((worker.handled, worker.panicked), (1, 1));
}

#[test]
fn an_outage_of_two_seconds_makes_no_dead_letter_and_keeps_a_fifo_queue_in_order() {
    let (_dir, store) = store();
    let queues = ["pool", "steps"].map(|name| store.create_queue_with(name, QueueOptions::new().fifo(true)).unwrap());
    queues.iter().for_each(|queue| push_all(queue, ["debit", "close"]));
    let (start, tries) = (std::time::Instant::now(), Arc::new(Mutex::new(Vec::new())));
    let theirs = tries.clone();
    let database = move |job: &quoit::Envelope<'_>| -> Result<(), quoit::Failure> {
        let up = start.elapsed() > Duration::from_secs(2);
        theirs.lock().unwrap().push((job.destination().to_owned(), text(job.body()), up));
        if up { Ok(()) } else { Err("the database is down".into()) }
    };
    let _pool = Pool::options(&queues[0]).threads(1).start(database.clone()).unwrap();
    let steps = quoit::Processor::new("steps").step(move |job| database(job).map(|()| quoit::Verdict::Finish));
    run_until_empty(quoit::Pipeline::new().processor(steps), &store);
    eventually("the pool is done", || tries.lock().unwrap().iter().filter(|tried| tried.2).count() == 4);

    for queue in queues {
        let tries = tries.lock().unwrap();
        let (done, failed): (Vec<_>, Vec<_>) =
            tries.iter().filter(|tried| tried.0 == queue.name()).partition(|tried| tried.2);
        assert_eq!(done.iter().map(|tried| &tried.1).collect::<Vec<_>>(), ["debit", "close"]);
        assert!(failed.len() <= 2 && failed.iter().all(|tried| tried.1 == "debit"), "{failed:?}");
        assert_eq!(queue.stats().unwrap().dead, 0);
    }
}

#[test]
fn shutdown_finishes_the_message_in_hand_and_leaves_the_rest() {
    let (_dir, queue) = queue();
    push_all(&queue, ["a", "b", "c"]);
    let meet = Arc::new(Barrier::new(2));
    let theirs = meet.clone();
    let pool = Pool::options(&queue).threads(1).start(move |_| {
        theirs.wait();
        theirs.wait();
        Ok(())
    });
    let pool = pool.unwrap();
    meet.wait();
    // The pause makes sure that the worker has been told before it is let go.
    pool.pause();
    let ending = std::thread::spawn(|| pool.shutdown());
    std::thread::sleep(Duration::from_millis(50));
    assert!(!ending.is_finished());
    meet.wait();
    assert_eq!(ending.join().unwrap().unwrap()[0].handled, 1);
    assert_eq!(bodies(&queue, State::Ready), ["b", "c"]);
}

#[test]
fn counts_and_latencies_can_be_read_while_it_runs() {
    let (_dir, queue) = queue();
    push_all(&queue, 0..10);
    std::thread::sleep(Duration::from_millis(50));
    let pool = Pool::options(&queue).threads(1).start(|_| {
        std::thread::sleep(Duration::from_millis(2));
        Ok(())
    });
    let pool = pool.unwrap();
    eventually("all ten are timed", || pool.stats()[0].handling.count() == 10);
    let worker = pool.stats().remove(0);
    assert_eq!((worker.handled, worker.cpu), (10, Some(own_mask()[0])));
    assert!(worker.handling.quantile(0.0) >= Duration::from_millis(1), "{worker:?}");
    assert!(worker.waiting.quantile(0.5) >= Duration::from_millis(30), "{worker:?}");
    assert!(!pool.is_finished());
}

#[test]
fn a_drain_leaves_what_is_delayed_or_filtered_out() {
    let (_dir, queue) = queue();
    let mut producer = queue.producer().unwrap();
    producer.push(Message::new("later").key("mine").delay(Duration::from_secs(3600))).unwrap();
    producer.push("other").unwrap();
    producer.push(Message::new("now").key("mine")).unwrap();
    Pool::options(&queue).filter(Filter::new().key("mine")).start(|_| Ok(())).unwrap().drain().unwrap();
    assert_eq!([bodies(&queue, State::Ready), bodies(&queue, State::Delayed)], [["other"], ["later"]]);
}

#[test]
fn a_deleted_store_ends_the_pool_with_the_cause() {
    let (dir, queue) = queue();
    let pool = Pool::options(&queue).start(|_| Ok(())).unwrap();
    drop(dir);
    assert!(matches!(pool.join(), Err(Error::Replaced { .. })));
}

fn status_kib(field: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok()).unwrap()
}

#[test]
fn prefault_and_mlock_bring_the_store_into_memory() {
    if as_child().is_none() {
        return assert!(child("").status().unwrap().success());
    }
    let (_dir, queue) = queue();
    let size = std::fs::metadata(queue.store().path()).unwrap().len() / 1024;
    assert!(status_kib("RssShmem:") < size / 2);
    drop(Pool::options(&queue).prefault(true).start(|_| Ok(())).unwrap());
    assert!(status_kib("RssShmem:") >= size * 3 / 4);
    assert_eq!(status_kib("VmLck:"), 0);

    // Locking needs a limit or a privilege that a machine may not give; a refusal must then name the limit.
    let lock = || match Pool::options(&queue).mlock(true).start(|_| Ok(())) {
        Ok(_pool) => assert!(status_kib("VmLck:") >= size),
        Err(error) => assert!(error.to_string().contains("ulimit -l"), "{error}"),
    };
    lock();
    setrlimit(Resource::Memlock, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
    lock();
}
