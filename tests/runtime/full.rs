//! Pipelines on a store that is full.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use quoit::{Error, Pipeline, Processor, Queue, State, Store, Verdict};

use crate::support::*;

/// A name, padded with spaces to `size`.
fn padded(name: &str, size: usize) -> String {
    format!("{name:size$}")
}

/// A stage that turns "x" into "x.0", "x.1" and so on, and counts its runs.
fn spreader(name: &str, to: &'static str, fan: usize, size: usize, runs: &Arc<AtomicUsize>) -> Processor {
    let runs = runs.clone();
    Processor::new(name).threads(2).step(move |job| {
        runs.fetch_add(1, Ordering::Relaxed);
        let name = text(job.body().trim_ascii_end());
        for index in 0..fan {
            job.push(to, padded(&format!("{name}.{index}"), size))?;
        }
        Ok(Verdict::Finish)
    })
}

/// Pushes numbered messages until there is no room, and says how many.
fn fill(queue: &Queue, size: usize) -> usize {
    let mut producer = queue.producer().unwrap();
    (0..)
        .find(|number: &usize| matches!(producer.try_push(padded(&number.to_string(), size)), Err(Error::Full)))
        .unwrap()
}

/// Fills the store, keeps it full from a producer, and lets the first stage run as far as it can before the others.
fn flows_through(fans: [usize; 2], size: usize) {
    let (_dir, store) = store_with(Store::options().capacity(64).heap(1 << 20));
    let (input, runs) = (store.create_queue("first").unwrap(), Arc::default());
    let (tell, told) = std::sync::mpsc::channel();
    let sink = Processor::new("third").step(move |job| {
        tell.send(text(job.body().trim_ascii_end()))?;
        Ok(Verdict::Finish)
    });
    let (stall, stalled) = std::sync::mpsc::channel();
    let pipeline = Pipeline::new()
        .processor(spreader("first", "second", fans[0], size, &runs))
        .processor(spreader("second", "third", fans[1], size, &runs))
        .processor(sink)
        .log(move |line| _ = stall.send(line.to_owned()));
    let running = pipeline.start(&store).unwrap();
    running.control("pause").unwrap();
    let filled = fill(&input, size);
    running.control("resume first").unwrap();
    eventually("the first stage can do no more", || {
        stalled.try_recv().is_ok_and(|line| line.contains("waits for room"))
            || input.stats().is_ok_and(|stats| stats.ready + stats.in_flight == 0)
    });
    running.control("resume").unwrap();
    let total = filled + 40;
    push_all(&input, (filled..total).map(|number| padded(&number.to_string(), size)));

    let mut expected = Vec::new();
    for (number, first) in (0..total).flat_map(|number| (0..fans[0]).map(move |first| (number, first))) {
        expected.extend((0..fans[1]).map(|second| format!("{number}.{first}.{second}")));
    }
    let mut seen: Vec<_> = expected.iter().map(|_| told.recv_timeout(PATIENCE).expect("it is stuck")).collect();
    running.control("drain").unwrap();
    ends(&running).unwrap();
    seen.extend(told.try_iter());
    seen.sort();
    expected.sort();
    assert_eq!(seen, expected);
    assert_eq!(runs.load(Ordering::Relaxed), total * (1 + fans[0]), "waiting for room must not run a step again");
    assert_eq!(fill(&input, size), filled, "the whole capacity is back");
}

#[test]
fn one_to_one_with_inline_bodies() {
    flows_through([1, 1], 16);
}

#[test]
fn one_to_one_with_heap_bodies() {
    flows_through([1, 1], 16 << 10);
}

#[test]
fn fan_out_with_inline_bodies() {
    flows_through([5, 16], 16);
}

#[test]
fn fan_out_with_heap_bodies() {
    flows_through([4, 4], 4 << 10);
}

#[test]
fn fan_out_with_a_full_heap() {
    let (_dir, store) = store_with(Store::options().capacity(4096).heap(256 << 10));
    let filled = fill(&store.create_queue("first").unwrap(), 2000);
    assert!(filled < 4096);
    let (runs, ended) = (Arc::default(), Arc::default());
    let pipeline = Pipeline::new()
        .processor(spreader("first", "second", 2, 2000, &runs))
        .processor(spreader("second", "third", 2, 2000, &runs))
        .processor(spreader("third", "third", 0, 0, &ended));
    run_until_empty(pipeline, &store);
    assert_eq!(ended.load(Ordering::Relaxed), 4 * filled);
}

#[test]
fn edits_are_forwarded_on_a_full_heap() {
    let (_dir, store) = store_with(Store::options().capacity(4096).heap(256 << 10));
    let filled = fill(&store.create_queue("first").unwrap(), 2000);
    let edit = Processor::new("first").threads(2).step(|job| {
        job.set_property("seen", 1);
        Ok(Verdict::forward("second"))
    });
    let ended = Arc::default();
    run_until_empty(Pipeline::new().processor(edit).processor(spreader("second", "second", 0, 0, &ended)), &store);
    assert_eq!(ended.load(Ordering::Relaxed), filled);
}

#[test]
fn a_commit_larger_than_the_reserve_lets_those_behind_it_make_room() {
    let (_dir, store) = store_with(Store::options().capacity(256).heap(1 << 20));
    fill(&store.create_queue("first").unwrap(), 1);
    let (tell, told) = std::sync::mpsc::channel();
    let first = Processor::new("first").step(move |job| {
        tell.send(job.id())?;
        for _ in 0..if job.body() == b"0" { 200 } else { 0 } {
            job.push("out", "x")?;
        }
        Ok(Verdict::Finish)
    });
    run_until_empty(Pipeline::new().processor(first).queue("out"), &store);
    assert_eq!(store.queue("out").unwrap().stats().unwrap().ready, 200);
    assert_eq!(told.try_iter().count(), 256, "a step ran again");
}

#[test]
fn a_stop_releases_a_message_that_waits_for_room() {
    let (_dir, store) = store_with(Store::options().capacity(64).heap(1 << 20));
    let input = store.create_queue("first").unwrap();
    fill(&input, 1);
    let (tell, told) = std::sync::mpsc::channel();
    let pipeline = Pipeline::new().processor(spreader("first", "out", 10, 1, &Arc::default())).queue("out");
    let running = pipeline.log(move |line| _ = tell.send(line.to_owned())).start(&store).unwrap();
    assert!(told.recv_timeout(PATIENCE).unwrap().contains("waits for room: 64 of the store's 64 slots are in use"));
    drop(running);
    let left: Vec<_> = input.list(State::Ready).unwrap().collect();
    assert!(left.iter().all(|message| message.requeue_count() == 0));
    assert_eq!(store.queue("out").unwrap().stats().unwrap().ready, 10 * (64 - left.len()));
}

#[test]
fn a_step_with_100_outputs_goes_on_in_a_store_that_is_full_of_its_inputs() {
    let (_dir, store) = store_with(Store::options().capacity(128).heap(1 << 20));
    let filled = fill(&store.create_queue("first").unwrap(), 1);
    let (runs, ended) = (Arc::default(), Arc::default());
    let pipeline = Pipeline::new()
        .processor(spreader("first", "second", 100, 1, &runs))
        .processor(spreader("second", "second", 0, 0, &ended));
    run_until_empty(pipeline, &store);
    assert_eq!([&runs, &ended].map(|count| count.load(Ordering::Relaxed)), [filled, 100 * filled]);
}

#[test]
fn a_step_for_whose_outputs_nothing_can_make_room_stops_the_pipeline_with_the_cause() {
    let (_dir, store) = store_with(Store::options().capacity(256).heap(1 << 20));
    let input = store.create_queue("first").unwrap();
    let (filled, runs) = (fill(&input, 1), Arc::default());
    let running =
        Pipeline::new().processor(spreader("first", "out", 200, 1, &runs)).queue("out").start(&store).unwrap();
    let error = ends(&running).unwrap_err().to_string();
    assert!(error.contains("200 outputs") && error.contains("the store is full"), "{error}");
    assert!(runs.load(Ordering::Relaxed) <= filled, "a step ran again");
    let stats = store.stats().unwrap();
    assert_eq!((stats.ready + stats.delayed, stats.dead), (filled, 0));
}

#[test]
fn a_step_waits_for_kept_results_to_make_room() {
    let (_dir, store) = store_with(Store::options().capacity(256).heap(1 << 20));
    // That is longer than a jam is borne.
    let keeping = quoit::QueueOptions::new().keep_results(std::time::Duration::from_millis(5500));
    let (ended, input) = (store.create_queue_with("ended", keeping).unwrap(), store.create_queue("first").unwrap());
    push_all(&input, ["job"]);
    let consumer = ended.consumer("worker").unwrap();
    (0..fill(&ended, 1)).for_each(|_| consumer.take().unwrap().finish().unwrap());
    run_until_empty(Pipeline::new().processor(spreader("first", "out", 200, 1, &Arc::default())).queue("out"), &store);
    assert_eq!(store.queue("out").unwrap().ready().unwrap(), 200);
}

#[test]
fn an_exhausted_message_waits_for_its_next_queue_and_does_not_run_again() {
    let (_dir, store) = store_with(Store::options().capacity(64));
    let input = store.create_queue_with("in", quoit::QueueOptions::new().max_attempts(1)).unwrap();
    let errors = store.create_queue("errors").unwrap();
    errors.close().unwrap();
    push_all(&input, ["job"]);
    let (runs, (tell, told)) = (Arc::new(AtomicUsize::new(0)), std::sync::mpsc::channel());
    let counted = runs.clone();
    let failing = Processor::new("in").on_exhausted("errors").step(move |_| {
        counted.fetch_add(1, Ordering::Relaxed);
        Err("down".into())
    });
    let pipeline = Pipeline::new().processor(failing).queue("errors");
    let _running = pipeline.log(move |line| _ = tell.send(line.to_owned())).start(&store).unwrap();
    assert!(told.recv_timeout(PATIENCE).unwrap().contains("waits, since"));
    errors.reopen().unwrap();
    eventually("it has moved", || errors.ready().unwrap() == 1);
    assert_eq!(runs.load(Ordering::Relaxed), 1);
}
