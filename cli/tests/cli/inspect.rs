//! `list`, `stats` and `check`.

use std::collections::HashSet;
use std::fs;
use std::process::{Command, Stdio};

use quoit::{Consumer, OwnedDelivery};
use serde_json::json;

use crate::rig::{Ran, Rig, numbers};
use crate::tmux::INSTALL;

/// Some of C0 and C1, DEL, a line separator, and the marks, overrides and isolates that reorder text.
pub const CONTROLS: &str =
    "\x1b\r\x07\x08\x7f\u{85}\u{9b}\u{2028}\u{61c}\u{200e}\u{200f}\u{202a}\u{202e}\u{2066}\u{2069}";

/// Puts a message in each state, named after it, and gives the one in flight.
pub fn one_of_each(rig: &Rig, holder: &str) -> OwnedDelivery {
    rig.run("push q dead in-flight ready").ok();
    rig.run("push q --delay 1h delayed").ok();
    let consumer: Consumer = rig.queue().consumer(holder).unwrap();
    consumer.take().unwrap().dead_letter("no good").unwrap();
    consumer.take().unwrap().into_owned()
}

#[test]
fn list_shows_every_state_and_takes_nothing() {
    let rig = Rig::new();
    assert_eq!(rig.run("list q").ok(), "");
    let _held = one_of_each(&rig, "worker-1");
    rig.run("push q -p 9 urgent").ok();
    assert_eq!(rig.bodies("q"), ["urgent", "ready", "delayed", "in-flight", "dead"]);
    for (state, holder, reason) in
        [("delayed", None, None), ("in-flight", Some("worker-1"), None), ("dead", None, Some("no good"))]
    {
        let listed = rig.run(&format!("list q --state {state} --json")).json();
        let found = ["body", "state", "holder", "reason"].map(|field| listed[0].get(field).unwrap());
        assert_eq!((listed.len(), json!(found)), (1, json!([state, state, holder, reason])));
    }
    let table = rig.run("list q").ok();
    assert_eq!(table.lines().count(), 5);
    assert!(["[due in ", "[held by worker-1, pid ", "[no good]"].iter().all(|words| table.contains(words)), "{table}");
}

#[test]
fn control_characters_are_never_shown_raw() {
    let (rig, evil) = (Rig::new(), &*format!("\x1b[2J{CONTROLS}"));
    let _held = one_of_each(&rig, evil);
    rig.run(&format!("push q -p 9 --key {evil} --prop {evil}={evil} {evil} {evil}")).ok();
    rig.queue().consumer("c").unwrap().take().unwrap().dead_letter(evil).unwrap();
    rig.run(&format!("create q --if-missing -q {evil}")).ok();
    for command in ["list q", "list q --json", "stats q", "stats q --json", "stats q --prometheus", "dump q"] {
        let text = rig.run(command).ok();
        assert!(text.contains("[2J") && !text.contains(|c| CONTROLS.contains(c)), "{text:?}");
    }
    assert_eq!(rig.bodies("q")[0], evil);
}

#[test]
fn list_ends_quietly_when_its_reader_has_seen_enough() {
    let rig = Rig::with("--capacity 9000 --heap 1KiB");
    rig.feed("push q", numbers(9000)).ok();
    assert_eq!(rig.shell("($QUOIT list q; echo $? >&2) | head -1").stderr, "0\n");
}

#[test]
fn stats_count_each_state_of_each_queue() {
    let rig = Rig::new();
    let _held = one_of_each(&rig, "worker");
    rig.run("create q --if-missing -q a\"b\\").ok();
    rig.run("push q -q a\"b\\ x y").ok();
    let fields = ["ready", "delayed", "in_flight", "dead", "capacity", "used"];
    for (flags, expected) in [("", [1, 1, 1, 1, 1000, 6]), ("-q a\"b\\", [2, 0, 0, 0, 1000, 6])] {
        let stats = rig.run(&format!("stats q --json {flags}")).json();
        assert_eq!((stats.len(), json!(fields.map(|field| &stats[0][field]))), (1, json!(expected)));
    }
    let table = rig.run("stats q").ok();
    assert_eq!(table.lines().nth(2).unwrap().split_whitespace().take(3).collect::<Vec<_>>(), ["a\"b\\", "2", "0"]);
    let metrics = rig.run("stats q --prometheus").ok();
    assert!(metrics.lines().any(|line| line == r#"quoit_messages{queue="a\"b\\",state="ready"} 2"#), "{metrics}");
}

#[test]
fn promtool_accepts_the_metrics_whatever_the_queues_are_called() {
    let rig = Rig::with("--capacity 16 --heap 1MiB");
    let _held = one_of_each(&rig, "worker");
    let names = ["a\"} 1\n# b", "ends in \\", "\\n", "\n", "\x01", "\\u{1}", "\\\x01", "語 😀", "{a=,}", CONTROLS];
    for name in names {
        rig.queue().store().create_queue(name).unwrap().producer().unwrap().push("a").unwrap();
    }
    let promtool = |metrics: &str| {
        let mut command = Command::new("promtool");
        assert!(command.output().is_ok(), "promtool {INSTALL}");
        command.args(["check", "metrics"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ran::of(&mut command, metrics.as_bytes())
    };
    let metrics = rig.run("stats q --prometheus").ok();
    assert_eq!(promtool(&metrics).ends(0, "").stderr, "");
    assert!(!promtool(&metrics.replace("\\\"", "\"")).status.success());
    // It does not look for repeated series, which a server would drop.
    let ages = metrics.lines().filter(|line| line.starts_with("quoit_oldest"));
    assert_eq!(ages.map(|line| line.rsplit_once(' ').unwrap().0).collect::<HashSet<_>>().len(), names.len() + 1);
}

#[test]
fn list_and_remove_select_by_key_and_property() {
    let rig = Rig::new();
    for flags in ["a --key k --prop n=1", "b --key k --prop n=2", "c --prop n=1 --delay 1h", "d"] {
        rig.run(&format!("push q {flags}")).ok();
    }
    assert_eq!(rig.bodies("q --key k"), ["a", "b"]);
    assert_eq!(rig.bodies("q --match n=1"), ["a", "c"]);
    assert_eq!(rig.bodies("q --match n=1 --state delayed"), ["c"]);
    rig.run("remove q --all --match n=1").ends(2, "cannot be used with");
    assert_eq!(rig.run("remove q --match n=1").ok(), "removed 2 messages\n");
    assert_eq!(rig.bodies("q"), ["b", "d"]);
}

#[test]
fn check_names_damage_and_changes_nothing() {
    let rig = Rig::new();
    let held = one_of_each(&rig, "worker");
    rig.run("push q needle").ok();
    assert_eq!(rig.run("check q").ok(), "ok: 5 messages, in use\n");
    held.finish().unwrap();
    assert_eq!(rig.run("check q").ok(), "ok: 4 messages\n");

    let mut bytes = fs::read(rig.path("q")).unwrap();
    let at = bytes.windows(6).position(|window| window == b"needle").unwrap();
    bytes[at] = b'N';
    fs::write(rig.path("q"), &bytes).unwrap();
    assert!(rig.run("check q").ends(5, "is damaged: 1 problem").text().contains("slot"));
    assert!(fs::read(rig.path("q")).unwrap() == bytes);

    assert_eq!(rig.run("take q --all").ok(), "ready\n");
    rig.run("check q").ends(0, "1 message had been set aside");
}

#[test]
fn a_rebuild_is_reported_once() {
    let rig = Rig::new();
    let _held = one_of_each(&rig, "worker");
    fs::copy(rig.path("q"), rig.path("copy")).unwrap();
    rig.run("check copy").ends(0, "the next open rebuilds it");
    assert_eq!(rig.run("take copy").ends(0, "4 messages kept, 1 of them back from flight").text(), "in-flight\n");
    assert_eq!(rig.run("take copy").stderr, "");
}
