//! Ordered groups.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::inspect::CONTROLS;
use crate::rig::{Rig, Running, numbers, until};
use crate::watch::watch;

#[test]
fn a_held_group_waits_and_the_others_go_on() {
    let rig = Rig::new();
    rig.run("push q --group a a1 a2").ok();
    rig.run("push q --group a -p 9 a3").ok();
    rig.run("push q --group b b1 b2").ok();
    let held = rig.queue().consumer("worker").unwrap().take().unwrap().into_owned();
    assert_eq!(rig.run("take q --all").ok(), "b1\nb2\n");
    rig.run("take q").ends(3, "no ready message whose turn has come");
    assert_eq!(rig.run("list q").ok().matches("[group a]  [waits for its turn]").count(), 2);
    let waiting = rig.run("list q --state ready --json");
    assert!(waiting.json().iter().all(|message| message["waits_for_group"] == true));
    held.release().unwrap();
    assert_eq!(rig.run("take q --all").ok(), "a1\na2\na3\n");
}

#[test]
fn workers_that_are_killed_keep_each_groups_order() {
    let rig = Rig::with("--capacity 1000 --heap 1KiB --transient --max-attempts unlimited");
    let groups = ["a", "b", "c"];
    groups.iter().for_each(|group| _ = rig.feed(&format!("push q --group {group}"), numbers(20)).ok());
    // The first try at some numbers hangs, until its worker is killed.
    let script = r#"read n; echo $n >> $QUOIT_GROUP
        case $QUOIT_GROUP$n in a0 | b7 | c13 | a19) mkdir hung.$QUOIT_GROUP$n && echo $PPID >> stuck && sleep 60;; esac; true"#;
    let start = || Running(rig.command("work q -j 2 -- sh -c").arg(script).spawn().unwrap());
    let read = |name: &str| fs::read_to_string(rig.path(name)).unwrap_or_default();
    let mut workers = [start(), start()];
    until(|| {
        let stuck = read("stuck");
        for worker in &mut workers {
            if stuck.lines().any(|pid| pid == worker.0.id().to_string()) {
                worker.signal(Signal::KILL);
                *worker = start();
            }
        }
        rig.queue().stats().unwrap().finished == 60
    });
    assert_ne!(read("stuck"), "");
    for group in groups {
        let mut done: Vec<usize> = read(group).lines().map(|line| line.parse().unwrap()).collect();
        assert!(done.len() > 20, "{done:?}");
        done.dedup();
        assert_eq!(done, (0..20).collect::<Vec<_>>(), "{group}");
    }
    rig.run("check q").ok();
}

#[test]
fn a_retry_keeps_its_turn_and_jobs_see_the_group_and_the_key() {
    let rig = Rig::new();
    rig.run("push q --group g --dedup k 1").ok();
    rig.run("push q --group g 2").ok();
    let script = r#"[ $(cat)$QUOIT_ATTEMPT != 11 ] && echo "$QUOIT_GROUP ${QUOIT_DEDUP-unset}""#;
    let work = format!("QUOIT_DEDUP=stale $QUOIT work q -j 2 --retry 100ms --until-empty --print -- sh -c '{script}'");
    assert_eq!(rig.shell(&work).ok(), "g k\ng unset\n");
}

#[test]
fn a_pipelines_outputs_have_the_group_and_not_the_key() {
    let rig = Rig::new();
    let pipeline = r#"
        store = "q"
        queues = ["parts", "done"]
        [[processor.default.step]]
        run = ["sh", "-c", "echo $QUOIT_GROUP; echo $QUOIT_DEDUP"]
        output = { lines = "parts" }
        [[processor.default.step]]
        run = ["echo", "edited"]
        output = "body"
        then = "done""#;
    fs::write(rig.path("p.toml"), pipeline).unwrap();
    rig.run("push q --group g --dedup k a").ok();
    rig.run("run p.toml --until-empty").ok();
    let seen = |queue: &str| -> serde_json::Value {
        let listed = rig.run(&format!("list q -q {queue} --json")).json();
        listed.iter().map(|message| json!([message["body"], message["group"], message["dedup"]])).collect()
    };
    assert_eq!(seen("parts"), json!([["g", "g", null], ["k", "g", null]]));
    assert_eq!(seen("done"), json!([["edited\n", "g", "k"]]));
    rig.run("push q --dedup k a").ends(0, "a duplicate");
}

#[test]
fn groups_keys_and_progress_are_shown_as_text() {
    let (rig, evil) = (Rig::new(), &*format!("\x1b[2J{CONTROLS}"));
    let (mut events, mut json_events) = (watch(&rig, "-n 1"), watch(&rig, "-n 1 --json"));
    let id = rig.run(&format!("push q --group {evil} --dedup {evil} a")).ok();
    let held = rig.queue().consumer("worker").unwrap().take().unwrap().into_owned();
    held.progress_with(evil).unwrap();
    let (table, event, json_event) = (rig.run("list q").ok(), events.lines()(), json_events.lines()());
    assert!(["group", "dedup", "progress"].iter().all(|name| table.contains(&format!(r"[{name} \x1b[2J"))), "{table}");
    assert!(event.contains(r"[group \x1b[2J"), "{event}");
    let (listed, answer) = (rig.run("list q --json"), rig.run(&format!("result q {} --json", id.trim())));
    let parsed: serde_json::Value = serde_json::from_str(&json_event).unwrap();
    assert_eq!([&parsed["group"], &parsed["dedup"], &listed.json()[0]["progress"]], [evil; 3]);
    for shown in [table, event, json_event, listed.text(), answer.text(), answer.stderr] {
        assert!(!shown.contains(|c| CONTROLS.contains(c)), "{shown:?}");
    }
}
