use std::io::{BufRead, BufReader};

use quoit::Message;
use rustix::process::{Pid, Signal, WaitOptions, waitpid};
use serde_json::{Value, json};

use crate::inspect::CONTROLS;
use crate::rig::{Rig, Running};

/// Returns once it listens.
pub fn watch(rig: &Rig, flags: &str) -> Running {
    let (mut watcher, mut line) = (rig.start(&format!("watch q {flags}")), String::new());
    BufReader::new(watcher.0.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert!(line.contains("watching"), "{line}");
    watcher
}

/// Runs `act` while the watcher is stopped.
fn unseen(watcher: &Running, act: impl FnOnce()) {
    watcher.signal(Signal::STOP);
    waitpid(Some(Pid::from_child(&watcher.0)), WaitOptions::UNTRACED).unwrap();
    act();
    watcher.signal(Signal::CONT);
}

fn parse(line: String) -> Value {
    serde_json::from_str(&line).unwrap()
}

#[test]
fn events_are_printed_as_they_happen_and_nothing_is_taken() {
    let rig = Rig::new();
    let mut watcher = watch(&rig, "");
    let line = watcher.lines();
    let id = rig.run("push q hello -p 7").ok();
    let expect = |kind| {
        assert_eq!(line().split_whitespace().skip(1).collect::<Vec<_>>(), [kind, "default", id.trim(), "p7", "hello"])
    };
    expect("push");
    assert_eq!(rig.run("take q").ok(), "hello\n");
    expect("take");
    expect("finish");
    watcher.signal(Signal::INT);
    assert!(watcher.wait().success());
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let rig = Rig::new();
    let (mut plain, mut json) = (watch(&rig, "--all-queues -n 1"), watch(&rig, "--all-queues -n 1 --json"));
    let text = &*format!("\x1b[2J\r\n\u{9b}\x7f{CONTROLS}");
    rig.queue()
        .store()
        .create_queue(text)
        .unwrap()
        .producer()
        .unwrap()
        .push(Message::new(text).key(text).property(text, text))
        .unwrap();
    let (line, object) = (plain.lines()(), json.lines()());
    assert_eq!(line.matches(r"\x1b[2J\r\n\u{9b}\x7f").count(), 2, "{line}");
    assert!(!(line + &object).contains(|c| CONTROLS.contains(c)));
    assert_eq!(parse(object)["body"], text);
    assert!(plain.wait().success() && json.wait().success());
}

#[test]
fn it_filters_by_queue_kind_key_and_property() {
    let rig = Rig::with("-q default -q other --capacity 100 --heap 1MiB");
    let mut watcher = watch(&rig, "--event finish --key k --match n=1 --json -n 1");
    for flags in ["-q other --key k --prop n=1", "--key x --prop n=1", "--key k --prop n=2"] {
        rig.run(&format!("push q unwanted {flags}")).ok();
    }
    rig.run("push q wanted --key k --prop n=1").ok();
    rig.run("take q -q other").ok();
    rig.run("take q --all").ok();
    let event = parse(watcher.lines()());
    assert_eq!(
        [&event["event"], &event["body"], &event["complete"]],
        [&json!("finish"), &json!("wanted"), &json!(true)]
    );
    rig.run("watch q --event other").ends(2, "push, take, finish");
    rig.run("watch q -q none").ends(1, "there is no queue");
}

#[test]
fn it_says_what_it_missed_and_what_it_could_not_fetch() {
    let rig = Rig::new();
    let mut watcher = watch(&rig, "--json --event push");
    let (line, long, queue) = (watcher.lines(), "x".repeat(1000), rig.queue());
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("c").unwrap());
    let mut pass = |body: &str| {
        producer.push(body).unwrap();
        consumer.take().unwrap().finish().unwrap();
    };
    unseen(&watcher, || {
        pass(&long);
        rig.run(&format!("push q {long}")).ok();
    });
    for (complete, len) in [(false, 224), (true, 1000)] {
        let event = parse(line());
        assert_eq!((&event["complete"], event["body"].as_str().unwrap().len()), (&json!(complete), len));
    }
    unseen(&watcher, || (0..5000).for_each(|_| pass("a")));
    let missed = parse(line());
    assert!(missed["event"] == "missed" && missed["count"].as_u64().unwrap() > 10_000, "{missed}");
}
