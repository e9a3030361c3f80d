use std::time::Duration;

use quoit::{Error, Message, Outcome, Pipeline, Processor, Running, State, Store, Verdict};

use crate::support::*;

/// "first" forwards to "second", which forwards to "out".
fn start(store: &Store) -> Running {
    let hop = |name, to| Processor::new(name).threads(2).fall_through(Verdict::forward(to));
    let pipeline = Pipeline::new().processor(hop("first", "second")).processor(hop("second", "out"));
    pipeline.queue("out").alias("last", "second").control("control").start(store).unwrap()
}

fn order(store: &Store, text: &str) -> Outcome {
    store.queue("control").unwrap().producer().unwrap().submit(text).unwrap().wait_timeout(PATIENCE).unwrap()
}

fn ready(store: &Store) -> [usize; 3] {
    ["first", "second", "out"].map(|name| store.queue(name).unwrap().stats().unwrap().ready)
}

#[test]
fn a_paused_processor_takes_nothing_until_it_is_resumed() {
    let (_dir, store) = store();
    let running = start(&store);
    assert_eq!(order(&store, "pause last\r\n"), Outcome::Finished(Vec::new()));
    assert_eq!([running.is_paused("first").unwrap(), running.is_paused("second").unwrap()], [false, true]);
    push_all(&store.queue("first").unwrap(), 0..20);
    eventually("all wait at the second", || ready(&store) == [0, 20, 0]);
    order(&store, "PAUSE");
    push_all(&store.queue("first").unwrap(), 0..5);
    order(&store, "resume second");
    eventually("only those pass", || ready(&store) == [5, 0, 20]);
    order(&store, "resume");
    eventually("all pass", || ready(&store) == [0, 0, 25]);
    let handled = || running.stats("second").unwrap().iter().map(|worker| worker.handled).sum::<u64>();
    eventually("they are counted", || handled() >= 25);
}

#[test]
fn a_drain_empties_every_stage_and_ends_but_leaves_what_is_delayed() {
    let (_dir, store) = store();
    let running = start(&store);
    order(&store, "pause");
    let first = store.queue("first").unwrap();
    push_all(&first, 0..1000);
    first.producer().unwrap().push(Message::new("later").delay(Duration::from_secs(3600))).unwrap();
    order(&store, "drain");
    ends(&running).unwrap();
    assert_eq!((ready(&store), bodies(&first, State::Delayed)), ([0, 0, 1000], vec!["later".into()]));
}

#[test]
fn draining_one_processor_pauses_it_once_it_is_empty() {
    let (_dir, store) = store();
    let running = start(&store);
    order(&store, "pause");
    push_all(&store.queue("first").unwrap(), 0..100);
    order(&store, "drain first");
    eventually("it pauses", || running.is_paused("first").unwrap());
    eventually("all have moved one stage", || ready(&store) == [0, 100, 0]);
}

#[test]
fn a_control_message_that_makes_no_sense_is_a_dead_letter() {
    let (_dir, store) = store();
    let running = start(&store);
    for (text, cause) in [("halt", "not pause, resume or drain"), ("pause out", "there is no processor \"out\"")] {
        assert!(matches!(order(&store, text), Outcome::Dead(_, Some(note)) if note.contains(cause)));
    }
    assert!(!running.is_paused("first").unwrap());
}

#[test]
fn a_deleted_store_ends_the_pipeline_with_the_cause() {
    let (dir, store) = store();
    let running = start(&store);
    drop(dir);
    assert!(matches!(ends(&running), Err(Error::Replaced { .. })));
}
