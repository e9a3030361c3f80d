//! `dump` and `load`.

use std::time::Duration;

use quoit::Message;
use serde_json::{Value, json};

use crate::inspect::one_of_each;
use crate::rig::{Rig, numbers};

/// A dump's queues and messages, less what a load gives anew.
fn essence(rig: &Rig, store: &str) -> Vec<Value> {
    let mut lines = rig.run(&format!("dump {store}")).json().split_off(1);
    for line in &mut lines {
        line.as_object_mut().unwrap().retain(|field, _| !["id", "queue_timestamp"].contains(&field.as_str()));
    }
    lines
}

#[test]
fn everything_arrives_in_a_store_of_another_size() {
    let rig = Rig::with("--capacity 1000 --heap 1MiB --max-attempts 2");
    rig.run("create q --if-missing -q orders -q idle --fifo --lease 9s --max-attempts unlimited").ok();
    rig.feed("push q -q orders", numbers(300)).ok();
    let held = one_of_each(&rig, "worker");
    held.fail().unwrap();
    let queue = rig.queue();
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("worker").unwrap());
    consumer.take().unwrap().fail_with("twice").unwrap();
    consumer.take().unwrap().fail().unwrap();
    let rich = Message::new(&[0xff; 5000]).key("k").trace_id("t").property("f", 1.5).ttl(Duration::from_secs(9999));
    producer.push(rich.clone().priority(10).compress().persistent()).unwrap();
    producer.push(rich.priority(1)).unwrap();
    for number in 0..50 {
        let id = producer.push(Message::new(&number.to_string()).delay(Duration::from_secs(5000))).unwrap();
        assert!(number % 20 != 0 || queue.promote(id).unwrap());
    }

    let dump = rig.run("dump q").ends(0, "dumped 356 messages from 3 queues").text();
    rig.feed("load new --capacity 400 --slot-size 128", dump).ends(0, "loaded 356 messages");
    assert_eq!(essence(&rig, "new"), essence(&rig, "q"));
    assert_eq!(rig.run("list new --state dead --json").json()[1]["reason"], "reached max_attempts: twice");
    let stats = &rig.run("stats new --json").json()[0];
    assert_eq!([&stats["capacity"], &stats["slot_size"], &stats["heap"]], [400, 128, 1 << 20]);
    assert_eq!(rig.run("take new -n 3").ok(), "40\n20\n0\n");
    rig.run("check new").ok();
}

#[test]
fn a_message_in_flight_is_ready_at_its_old_place() {
    let rig = Rig::new();
    let _held = one_of_each(&rig, "worker");
    rig.shell("$QUOIT dump q | $QUOIT load new").ok();
    let taken = rig.run("take new --all --json").json();
    let found: Vec<_> = taken.iter().map(|m| json!([m["body"], m["delivery_count"], m["requeue_count"]])).collect();
    assert_eq!(found, [json!(["in-flight", 2, 0]), json!(["ready", 1, 0])]);
}

#[test]
fn a_store_filled_into_its_reserve_fits_its_copy() {
    let rig = Rig::with("--capacity 3 --heap 1KiB");
    rig.shell("$QUOIT push q a b c && $QUOIT push q -p 10 --timeout 0 urgent && $QUOIT dump q | $QUOIT load new").ok();
    assert_eq!(rig.bodies("new"), ["urgent", "a", "b", "c"]);
}

#[test]
fn a_load_that_does_not_fit_says_how_to_go_on() {
    let rig = Rig::new();
    rig.feed("push q", numbers(10)).ok();
    rig.run("create small --capacity 6 --heap 1KiB --max-attempts 3").ok();
    let dump = rig.run("dump q").ok();
    let ran = rig.feed("load small", &dump);
    ran.ends(4, "keeps its own settings").ends(4, "line 9: the queue is full").ends(4, "loaded 6 messages");
    ran.ends(4, "`--skip 6`");
    let first = rig.run("take small --all").ok();
    rig.feed("load small --skip 6", &dump).ends(0, "loaded 4 messages");
    assert_eq!(first + &rig.run("take small --all").ok(), numbers(10));
}

#[test]
fn a_dump_that_is_cut_garbled_or_newer_is_noticed() {
    let rig = Rig::new();
    rig.run("push q a b c").ok();
    let dump = rig.run("dump q").ok();
    let start = dump.split_inclusive('\n').take(4).collect::<String>();
    rig.feed("load cut", &start).ends(1, "cut short after line 4: loaded 2 messages");
    rig.feed("load torn", &dump[..start.len() + 20]).ends(1, "line 5: ").ends(1, "loaded 2 messages");
    rig.feed("load newer", dump.replace("\"version\":1", "\"version\":2")).ends(1, "version 2");
    rig.feed("load newer", "not a dump").ends(1, "line 1: expected a JSON object");
    assert!(!rig.path("newer").exists());
    rig.feed("load saved", format!("\u{feff}{}", dump.replace('\n', "\r\n\r\n"))).ends(0, "loaded 3");
}

#[test]
fn one_queue_can_be_carried_to_another_name() {
    let rig = Rig::with("--capacity 9 --heap 1KiB -q a -q b");
    rig.shell("$QUOIT push q -q a x && $QUOIT push q -q b y && $QUOIT dump q -q b > d").ok();
    rig.run("load q -q c --file d").ok();
    assert_eq!(rig.bodies("q -q c"), ["y"]);
}

#[test]
fn large_stores_show_progress() {
    let rig = Rig::with("--capacity 50000 --slot-size 128 --heap 1KiB");
    rig.feed("push q", numbers(50_000)).ok();
    rig.run("check q").ends(0, "checking: 50%");
    let dump = rig.run("dump q").ends(0, "dumping: 50%").text();
    rig.feed("load new", dump).ends(0, "loading: 50%");
    assert!(rig.run("take new --all").ok() == numbers(50_000));
}
