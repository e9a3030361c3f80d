use std::sync::mpsc;
use std::time::{Duration, Instant};

use quoit::{
    DeadReason, Failure, Job, Message, Outcome, Pinning, Pipeline, Processor, QueueOptions, Snapshot, Standing, State,
    Store, Value, Verdict,
};

use crate::support::*;

/// Runs `processor`, called "in", on one message, beside the queues "out" and "errors".
fn process(store: &Store, processor: Processor) {
    push_all(&store.create_queue("in").unwrap(), ["input"]);
    run_until_empty(Pipeline::new().processor(processor).queue("out").queue("errors"), store);
}

#[track_caller]
fn only(store: &Store, queue: &str, state: State) -> Snapshot {
    let mut found: Vec<_> = store.queue(queue).unwrap().list(state).unwrap().collect();
    assert_eq!(found.len(), 1, "{found:?}");
    found.remove(0)
}

fn ready(store: &Store, queue: &str) -> Vec<String> {
    bodies(&store.queue(queue).unwrap(), State::Ready)
}

fn stage_everything(job: &mut Job<'_>) -> Result<Verdict, Failure> {
    assert_eq!((job.body(), job.property("edited")), (&b"input"[..], None));
    job.push("out", "staged")?;
    job.set_body("edited");
    job.set_property("edited", 1);
    Ok(Verdict::Next)
}

#[test]
fn with_no_verdict_it_retries_by_the_schedule_and_no_output_appears() {
    let (_dir, store) = store();
    let (tell, told) = mpsc::channel();
    let timed = Processor::new("in").step(stage_everything).step(move |_| {
        tell.send(Instant::now())?;
        Ok(Verdict::Next)
    });
    process(&store, timed.retry("2*100ms".parse().unwrap()));
    let runs: Vec<_> = told.try_iter().collect();
    assert_eq!(runs.len(), 3);
    assert!(runs.windows(2).all(|pair| pair[1] - pair[0] >= Duration::from_millis(100)), "{runs:?}");
    assert!(ready(&store, "out").is_empty());
    let dead = only(&store, "in", State::Dead);
    assert_eq!((dead.body(), dead.requeue_count()), (&b"input"[..], 3));
    assert_eq!(dead.note(), Some("no step of \"in\" gave a verdict"));
}

#[test]
fn a_schedule_takes_the_place_of_max_attempts() {
    for (limit, schedule, runs) in [(2, Some("5*1"), 6), (10, Some("0*36"), 1), (3, None, 3)] {
        let (_dir, store) = store();
        store.create_queue_with("in", QueueOptions::new().max_attempts(limit)).unwrap();
        let failing = Processor::new("in").step(|_| Err("no".into()));
        process(&store, schedule.map(|text| text.parse().unwrap()).into_iter().fold(failing, Processor::retry));
        let dead = only(&store, "in", State::Dead);
        assert_eq!((dead.delivery_count(), dead.note()), (runs, Some("no")));
        assert_eq!(dead.reason() == Some(DeadReason::MaxAttempts), schedule.is_none());
    }
}

#[test]
fn a_retry_that_succeeds_commits_once() {
    let (_dir, store) = store();
    let flaky = Processor::new("in").step(stage_everything).step(|job| match job.requeue_count() {
        0 => Ok(Verdict::Retry),
        1 => panic!("once"),
        _ if job.delivery_count() == 3 => Ok(Verdict::Postpone(Duration::from_millis(1))),
        _ if job.delivery_count() == 4 => Ok(Verdict::Release),
        _ => Ok(Verdict::forward("out")),
    });
    process(&store, flaky.retry("2*1".parse().unwrap()));
    assert_eq!(ready(&store, "out"), ["staged", "edited"]);
}

#[test]
fn an_exhausted_message_can_go_to_a_named_processor() {
    for schedule in [Some("2*1".parse().unwrap()), None] {
        let (_dir, store) = store();
        store.create_queue_with("in", QueueOptions::new().max_attempts(3)).unwrap();
        let failing = Processor::new("in").step(stage_everything).step(|_| Err("down".into())).on_exhausted("errors");
        process(&store, schedule.into_iter().fold(failing, Processor::retry));
        let moved = only(&store, "errors", State::Ready);
        assert_eq!((moved.body(), moved.note()), (&b"input"[..], Some("down")));
        assert_eq!((moved.delivery_count(), moved.requeue_count()), (3, 0));
    }
}

#[test]
fn an_error_or_a_panic_can_go_to_a_named_processor_with_its_text() {
    type Step = fn(&mut Job<'_>) -> Result<Verdict, Failure>;
    let steps: [(Step, &str); 6] = [
        (|_| Err("bad address".into()), "bad address"),
        (|_| panic!("boom"), "panicked: boom"),
        (|_| Ok(Verdict::forward("nowhere")), "there is no processor, alias or queue \"nowhere\""),
        (|job| Ok(job.push("nowhere", "x").map(|()| Verdict::Finish)?), "there is no processor, alias or queue"),
        (|job| Ok(job.push("out", vec![0; 2 << 20]).map(|()| Verdict::Finish)?), "is too large"),
        (
            |job| Ok((0..3000).try_for_each(|_| job.push("out", "x")).map(|()| Verdict::Finish)?),
            "more outputs than the 2048",
        ),
    ];
    for (step, note) in steps {
        let (_dir, store) = store();
        process(&store, Processor::new("in").step(stage_everything).step(step).on_error(Verdict::forward("errors")));
        let moved = only(&store, "errors", State::Ready);
        assert!(moved.note().unwrap().contains(note), "{:?}", moved.note());
        assert_eq!((moved.body(), moved.delivery_count()), (&b"input"[..], 1));
        assert!(ready(&store, "out").is_empty());
    }
}

#[test]
fn an_error_can_go_to_the_next_step_without_what_its_step_staged() {
    let (_dir, store) = store();
    let tolerant = Processor::new("in")
        .step(stage_everything)
        .step(|job| {
            job.push("out", "half done")?;
            job.set_body("half done");
            Err("scanner down".into())
        })
        .route(|job| job.note() == Some("scanner down") && job.body() == b"edited", "errors");
    process(&store, tolerant.on_error(Verdict::Next));
    assert_eq!(ready(&store, "out"), ["staged"]);
    let moved = only(&store, "errors", State::Ready);
    assert_eq!((moved.body(), moved.note()), (&b"edited"[..], Some("scanner down")));
    assert_eq!(moved.property("edited"), Some(Value::Integer(1)));
}

#[test]
fn a_ticket_follows_a_message_through_aliases_to_its_result() {
    let (_dir, store) = store();
    let ticket =
        store.create_queue("default").unwrap().producer().unwrap().submit(Message::new("21").key("k")).unwrap();
    let id = ticket.id();
    let double = Processor::new("double").threads(3).step(move |job| {
        assert_eq!((job.id(), job.key(), job.is_awaited()), (id, Some("k"), true));
        job.set_result((2 * text(job.body()).parse::<u32>()?).to_string());
        Ok(Verdict::Finish)
    });
    let root = Processor::new("root").queue("default").fall_through(Verdict::forward("maths"));
    let pipeline = Pipeline::new().processor(root).processor(double).alias("maths", "twice").alias("twice", "double");
    run_until_empty(pipeline, &store);
    assert_eq!(ticket.try_wait().unwrap(), Some(Outcome::Finished(b"42".into())));
}

#[test]
fn forwarding_copies_nothing() {
    let (_dir, store) = store();
    let input = store.create_queue("in").unwrap();
    // There is no room for a second copy of this.
    let id = input.producer().unwrap().push(vec![7; store.max_body()]).unwrap();
    let (tell, told) = mpsc::channel();
    let hop = |name: &str, to: &'static str| {
        let tell = tell.clone();
        Processor::new(name)
            .step(move |job| Ok(tell.send(job.body().as_ptr().addr()).map(|()| Verdict::forward(to))?))
    };
    run_until_empty(Pipeline::new().processor(hop("in", "mid")).processor(hop("mid", "out")).queue("out"), &store);
    assert_eq!(told.try_recv().unwrap(), told.try_recv().unwrap());
    assert_eq!(only(&store, "out", State::Ready).id(), id);
}

#[test]
fn a_dead_letter_verdict_drops_what_was_staged() {
    let (_dir, store) = store();
    process(&store, Processor::new("in").step(stage_everything).fall_through(Verdict::DeadLetter("unwanted".into())));
    assert_eq!(only(&store, "in", State::Dead).note(), Some("unwanted"));
    assert!(ready(&store, "out").is_empty());
}

#[test]
fn an_abort_releases_the_message_and_ends_the_pipeline() {
    let (_dir, store) = store();
    push_all(&store.create_queue("in").unwrap(), ["input"]);
    let broken = Processor::new("in").step(|_| Ok(Verdict::Abort("no licence".into())));
    let running = Pipeline::new().processor(broken).processor(Processor::new("other")).start(&store).unwrap();
    assert_eq!(ends(&running).unwrap_err().to_string(), "no licence");
    let left = only(&store, "in", State::Ready);
    assert_eq!((left.delivery_count(), left.requeue_count()), (1, 0));
}

#[test]
fn a_step_that_outlives_its_lease_commits_nothing() {
    let (_dir, store) = store();
    let input = store.create_queue_with("in", QueueOptions::new().lease(Duration::from_millis(200))).unwrap();
    let slow = Processor::new("in").step(move |job| {
        job.push("out", if job.delivery_count() == 1 { "stale" } else { "fresh" })?;
        if job.delivery_count() == 1 {
            eventually("the lease ends", || input.stats().unwrap().ready == 1);
        }
        Ok(Verdict::Finish)
    });
    process(&store, slow);
    assert_eq!(ready(&store, "out"), ["fresh"]);
}

#[test]
fn mistakes_are_refused_at_start_with_the_store_untouched() {
    let (_dir, store) = store();
    let (a, with) = (|| Processor::new("a"), |processor| Pipeline::new().processor(processor));
    let unknown = "processor \"a\": there is no processor, alias or queue \"b\"; the pipeline has [\"a\"]";
    for (pipeline, cause) in [
        (Pipeline::new(), "at least one processor"),
        (with(a().route(|_| true, "b")), unknown),
        (with(a().fall_through(Verdict::forward("b"))), unknown),
        (with(a().on_error(Verdict::forward("b"))), unknown),
        (with(a().on_exhausted("b")), unknown),
        (with(a()).alias("x", "b"), "there is no processor, alias or queue \"b\""),
        (with(a()).alias("x", "y").alias("y", "x"), "loop: \"x\" -> \"y\" -> \"x\""),
        (with(a()).alias("x", "x"), "loop"),
        (with(a()).processor(a()), "declared twice"),
        (with(a()).processor(Processor::new("b").queue("a")), "shares queue"),
        (with(a()).control("a"), "shares queue"),
        (with(a().on_error(Verdict::forward("x"))).alias("x", "a"), "for ever"),
        (with(a().threads(0)), "at least one thread"),
        (with(a().pin(Pinning::Cpus(vec![4096]))), "cannot pin to CPU 4096"),
        (with(a()).queue(""), "cannot be empty"),
    ] {
        let error = pipeline.start(&store).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert!(store.queues().unwrap().is_empty());
    }
}

#[test]
fn a_steps_progress_shows_at_once_and_its_result_is_kept() {
    let (_dir, store) = store();
    let queue = store.create_queue_with("in", QueueOptions::new().keep_results(Duration::from_secs(3600))).unwrap();
    let id = queue.producer().unwrap().push("input").unwrap();
    let reporter = Processor::new("in").step(|job| {
        job.progress_with("half")?;
        job.set_result(format!("{:?}", job.queue().store().standing(job.id())?));
        Ok(Verdict::Finish)
    });
    run_until_empty(Pipeline::new().processor(reporter), &store);
    assert_eq!(store.standing(id).unwrap(), Standing::Ended(Outcome::Finished(br#"Running(Some("half"))"#.into())));
}
