//! `close`, `reopen`, `wait` and `delete`, and what they do to the other commands.

use std::fs;

use serde_json::json;

use crate::rig::{Rig, numbers, until};
use crate::watch::watch;

const TWO_STAGES: &str = r#"
store = "q"
queues = ["done"]
[[processor.default.step]]
then = "second"
[[processor.second.step]]
run = ["sh", "-c", "cat >> ran"]
then = "done"
"#;

fn pipeline() -> Rig {
    let rig = Rig::with("--capacity 99 --heap 64KiB -q default -q second -q done");
    fs::write(rig.path("p.toml"), TWO_STAGES).unwrap();
    rig
}

#[test]
fn a_closed_queue_refuses_pushes_and_drains() {
    let rig = Rig::new();
    rig.run("push q a b").ok();
    assert_eq!(rig.shell("$QUOIT close q && $QUOIT close q").ok(), "");
    rig.feed("push q", "c\nd\n").ends(1, r#"line 1: queue "default" is closed; nothing was pushed"#);
    rig.run("push q --result c").ends(1, "is closed");
    assert_eq!(rig.figures("q", "closed ready"), json!([true, 2]));
    assert_eq!(rig.run("take q -n 9 --timeout 1h").ok(), "a\nb\n");
    rig.run("take q --timeout 1h").ends(3, "is closed, and has drained");
    rig.run("take q --follow").ends(0, "is closed, and has drained");
    rig.shell("$QUOIT reopen q && $QUOIT reopen q && $QUOIT push q c").ok();
    assert_eq!(rig.run("take q").ok(), "c\n");
}

#[test]
fn closing_ends_a_waiting_push_and_says_how_far_it_got() {
    let rig = Rig::with("--capacity 2 --heap 1KiB");
    let mut pusher = rig.start("push q a b c");
    until(|| rig.bodies("q").len() == 2);
    rig.run("close q").ok();
    let ran = pusher.end();
    assert_eq!(ran.ends(1, r#"body 3: queue "default" is closed; pushed 2 messages"#).text().lines().count(), 2);
}

#[test]
fn takers_and_workers_end_once_a_closed_queue_has_drained() {
    let rig = Rig::new();
    let mut running = [rig.attach("take q --follow --buffered", 2), rig.attach("work q -j 2 --print -- cat", 3)];
    rig.feed("push q", numbers(20)).ok();
    rig.shell("$QUOIT push q --delay 300ms 20 && $QUOIT close q").ok();
    let output = running.each_mut().map(|command| command.end().ok()).concat();
    let mut done: Vec<usize> = output.lines().map(|line| line.parse().unwrap()).collect();
    done.sort_unstable();
    assert_eq!(done, Vec::from_iter(0..21));
}

#[test]
fn a_pipeline_serves_a_reopened_queue_and_ends_when_all_are_closed() {
    let rig = pipeline();
    rig.shell("$QUOIT push q -q second a && $QUOIT close q && $QUOIT close q -q done").ok();
    let mut running = rig.start("run p.toml");
    // It holds the message for as long as the next queue is closed.
    until(|| fs::read(rig.path("ran")).is_ok_and(|ran| ran == b"a"));
    rig.shell("$QUOIT reopen q && $QUOIT push q b && $QUOIT reopen q -q done").ok();
    until(|| rig.bodies("q -q done") == ["a", "b"]);
    rig.shell("$QUOIT close q && $QUOIT close q -q second").ok();
    running.end().ok();
    assert_eq!(fs::read(rig.path("ran")).unwrap(), b"ab");
}

#[test]
fn a_pipeline_whose_output_is_deleted_stops_and_blames_no_message() {
    let rig = pipeline();
    let mut running = rig.attach("run p.toml", 3);
    rig.run("push q first").ok();
    until(|| rig.bodies("q -q done") == ["first"]);
    rig.shell("$QUOIT delete q -q done --force && $QUOIT push q -q second a b").ok();
    running.end().ends(1, r#"queue "done" has been deleted"#);
    assert_eq!(rig.figures("q -q second", "ready dead failed"), json!([2, 0, 0]));
}

#[test]
fn wait_returns_once_only_dead_letters_are_left() {
    let rig = Rig::new();
    rig.run("wait q --timeout 0").ok();
    rig.shell("$QUOIT push q a b && $QUOIT push q --delay 1h c").ok();
    let consumer = rig.queue().consumer("c").unwrap();
    let held = consumer.take().unwrap();
    rig.run("wait q --timeout 20ms").ends(1, r#"after 20ms: queue "default" has 1 ready, 1 delayed and 1 in flight"#);
    let mut waiter = rig.attach("wait q", 1);
    rig.shell("$QUOIT take q && $QUOIT remove q --state delayed && ! $QUOIT wait q --timeout 50ms").ok();
    assert!(waiter.0.try_wait().unwrap().is_none());
    held.dead_letter("no").unwrap();
    assert_eq!(waiter.end().ok(), "");
}

#[test]
fn delete_needs_force_for_messages_and_frees_the_name_and_the_room() {
    let rig = Rig::with("--capacity 2 --heap 1KiB -q old -q default --limit 2");
    rig.run("push q -q old a b").ok();
    rig.run("delete q").ends(2, "--queue");
    rig.run("delete q -q old").ends(1, "--force");
    assert_eq!(rig.bodies("q -q old"), ["a", "b"]);
    let size = rig.figures("q", "file_size");
    assert_eq!(rig.run("delete q -q old --force").ok(), "");
    rig.run("delete q -q old").ends(1, r#"there is no queue "old"; the store has "default""#);
    rig.run("push q --timeout 0 c d").ok();
    rig.run("create q --if-missing -q old --fifo").ok();
    assert_eq!(rig.figures("q -q old", "ready pushed limit fifo"), json!([0, 0, null, true]));
    assert_eq!(rig.figures("q", "file_size"), size);
    rig.shell("$QUOIT delete q -q old && $QUOIT check q").ok();
}

#[test]
fn deleting_a_queue_ends_those_who_use_it_even_if_its_name_comes_back() {
    let rig = Rig::with("--capacity 9 --heap 64KiB --limit 1");
    rig.run("push q a").ok();
    let worker = rig.start("work q -- sleep 1000");
    until(|| rig.figures("q", "in_flight") == json!([1]));
    let mut watcher = watch(&rig, "");
    let waiter = rig.start("wait q");
    until(|| rig.figures("q", "peers_used") == json!([6]));
    let mut others = [worker, waiter, rig.attach("take q --follow", 2), rig.attach("push q b", 2)];
    rig.shell("$QUOIT delete q -q default --force && $QUOIT create q --if-missing && $QUOIT push q new").ok();
    for running in others.iter_mut().chain([&mut watcher]) {
        assert_eq!(running.end().ends(1, r#"queue "default" has been deleted"#).text(), "");
    }
    assert_eq!(rig.bodies("q"), ["new"]);
}

#[test]
fn a_watch_outlasts_a_closing() {
    let rig = Rig::new();
    let mut watcher = watch(&rig, "-n 1");
    rig.shell("$QUOIT close q && $QUOIT reopen q && $QUOIT push q again").ok();
    assert!(watcher.end().ok().ends_with(" again\n"));
}
