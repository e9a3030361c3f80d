//! Making topics, publishing and subscribing, and deleting.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::ExitStatusExt;

use quoit::Store;
use quoit::topic::Topic;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::rig::{Rig, numbers, until};

/// A small store with the topic `t`.
pub fn with_topic(flags: &str) -> Rig {
    Rig::with(&format!("--capacity 16 --heap 1KiB --topic t {flags}"))
}

pub fn small() -> Rig {
    with_topic("--topic-size 4KiB")
}

pub fn topic(rig: &Rig) -> Topic {
    Store::open(rig.path("q")).unwrap().topic("t").unwrap()
}

/// What `stats --json` says of the topic `t` in a store.
pub fn figures(rig: &Rig, store: &str) -> Value {
    rig.figures(store, "topics")[0]["t"].clone()
}

fn offset_of(rig: &Rig, name: &str) -> u64 {
    figures(rig, "q")["subscribers"][name]["offset"].as_u64().unwrap()
}

/// Publishes numbers until the subscriber `slow` holds all the room, and says how many that took.
pub fn fill(rig: &Rig) -> usize {
    rig.run("subscribe q -t t --as slow -n 0").ok();
    let refused = rig.feed("publish q -t t --timeout 0", numbers(1000));
    refused.ends(4, r#"topic "t" is full: subscriber "slow" is "#).text().lines().count()
}

#[test]
fn create_adds_topics_to_a_new_store_or_an_old_one() {
    let rig = with_topic("--topic-size 8KiB --when-full drop-oldest");
    assert_eq!(rig.figures("q", "queue when_full"), json!(["default", "wait"]));
    assert_eq!([&figures(&rig, "q")["size"], &figures(&rig, "q")["when_full"]], [&json!(8192), &json!("drop-oldest")]);

    rig.shell("$QUOIT delete q -q default && $QUOIT create q -t u -t v --topic-size 4KiB").ok();
    rig.run("create q -t w -t t -q more").ends(1, r#"topic "t" already exists"#);
    rig.run("create q --if-missing -t w -t t --when-full wait").ends(1, "drops its oldest");
    rig.run("create q --if-missing -t w -t t --topic-size 9KiB").ends(1, "has a size of 8192 bytes");
    rig.run("create q --if-missing -t t --topic-size 8KiB").ok();
    let found = rig.figures("q", "queues topics");
    assert_eq!(found[0], json!({}));
    assert!(found[1].as_object().unwrap().keys().eq(["t", "u", "v"]));

    rig.run("create new -t t --topic-size 100").ends(2, "4.00 KiB to 8.00 GiB");
    rig.run(&format!("create new -t {}", "n".repeat(200))).ends(2, "expected a name of 1 to");
    rig.run("create new --topic-size 4KiB").ends(2, "--topic");
    assert!(!rig.path("new").exists());
    rig.run("publish q -t x a").ends(1, r#"there is no topic "x"; the store has "t", "u""#);
}

#[test]
fn publish_takes_arguments_lines_files_and_json() {
    let rig = small();
    assert_eq!(rig.run("publish q -t t a b").ok(), "0\n1\n");
    assert_eq!(rig.feed("publish q -t t --json", "\u{feff}c\r\n\nd").ok(), "{\"offset\":2}\n{\"offset\":3}\n");
    assert_eq!(rig.feed("publish q -t t --file -", b"\xff\n\0").ok(), "4\n");
    assert_eq!(rig.feed("publish q -t t --jsonl", r#"{"body":""}"#).ok(), "5\n");
    assert_eq!(rig.run("subscribe q -t t --all").ends(0, "").stdout, b"a\nb\nc\nd\n\xff\n\0\n\n");

    // It ends, though it feeds itself.
    rig.shell("$QUOIT subscribe q -t t --all --json | $QUOIT publish q -t t --jsonl").ok();
    assert_eq!(rig.run("subscribe q -t t --from 6 --all --raw").ends(0, "").stdout, b"abcd\xff\n\0");
}

#[test]
fn the_first_line_that_cannot_be_published_ends_it() {
    let rig = small();
    let ran = rig.feed("publish q -t t", format!("a\n{}\nb\n", "x".repeat(513)));
    ran.ends(1, "line 2: it is too large: it goes on past the limit of 512 bytes; published 1 record before it");
    let ran = rig.feed("publish q -t t --jsonl", "{\"body\":\"c\"}\n{\"body\":\"d\",\"priority\":9}\n");
    ran.ends(1, "line 2: unknown field `priority`; your own data belongs in \"body\"; published 1 record");
    rig.run(&format!("publish q -t t e {}", "x".repeat(513))).ends(1, "body 2: the record is too large");
    assert_eq!(rig.run("subscribe q -t t --all").ok(), "a\nc\ne\n");
}

#[test]
fn each_subscriber_gets_every_record_and_resumes() {
    let rig = small();
    rig.run("subscribe q -t t").ends(3, r#"topic "t" has no record from offset 0 on"#);
    rig.run("publish q -t t a b c d").ok();
    assert_eq!(rig.run("subscribe q -t t --as one").ok(), "a\n");
    assert_eq!(rig.run("subscribe q -t t --as one -n 2").ok(), "b\nc\n");
    assert_eq!(rig.shell("$QUOIT subscribe q -t t --as two --all > out && cat out").ok(), "a\nb\nc\nd\n");
    assert_eq!(rig.run("subscribe q -t t --as one -n 5 --buffered").ok(), "d\n");
    for name in ["one", "two"] {
        rig.run(&format!("subscribe q -t t --as {name} --all")).ends(3, "from offset 4 on");
        rig.run(&format!("subscribe q -t t --as {name} --timeout 10ms")).ends(3, "nothing to read");
    }
    assert_eq!(rig.run("subscribe q -t t").ok(), "a\n");
}

#[test]
fn it_replays_from_an_offset_or_a_time() {
    let rig = small();
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    let (mut publisher, hour) = (topic(&rig).publisher().unwrap(), 3_600_000);
    (0..3).for_each(|offset| publisher.import(offset, now - (3 - offset) * hour, offset.to_string()).unwrap());
    let line = json!({ "offset": 1, "timestamp": now - 2 * hour, "missed": 0, "body": "1" });
    assert_eq!(rig.run("subscribe q -t t --from 1 --json").json(), [line]);
    assert_eq!(rig.run("subscribe q -t t --since 150m --all").ok(), "1\n2\n");
    assert_eq!(rig.run(&format!("subscribe q -t t --since {} --all", now - hour)).ok(), "2\n");
    assert_eq!(rig.run("subscribe q -t t --since 2001-02-03T04:05:06Z").ok(), "0\n");
    rig.run("subscribe q -t t --since 1m").ends(3, "from offset 3 on");
    rig.run("subscribe q -t t --since 1700000000").ends(2, "Unix milliseconds");
    rig.run("subscribe q -t t --from -1").ends(2, "`start`, `end` or an offset");

    rig.run("subscribe q -t t --as a --from 4").ends(1, "cannot be read from offset 4");
    assert_eq!(figures(&rig, "q")["subscribers"], json!({}));
    rig.run("subscribe q -t t --as a --from end").ends(3, "nothing to read");
    assert_eq!(offset_of(&rig, "a"), 3);
    assert_eq!(rig.run("subscribe q -t t --as a --from start").ok(), "0\n");
    assert_eq!(offset_of(&rig, "a"), 1);
}

#[test]
fn a_reader_that_leaves_early_loses_nothing() {
    let rig = small();
    rig.feed("publish q -t t", numbers(50)).ok();
    let script = "set -o pipefail; for i in 1 2 3; do $QUOIT subscribe q -t t --as a --all | head -n 1 || exit; done";
    assert_eq!(rig.shell(&format!("bash -c '{script}'")).ok(), numbers(3));
    rig.shell("$QUOIT subscribe q -t t --as a --all >&-").ends(1, "printed 0 records");
    rig.shell("$QUOIT subscribe q -t t --as a --all > /dev/full").ends(1, "printed 0 records");
    assert_eq!(offset_of(&rig, "a"), 3);
    assert_eq!(rig.shell("bash -o pipefail -c '$QUOIT subscribe q -t t --follow | head -n 1'").ok(), "0\n");
}

#[test]
fn a_signal_or_a_kill_commits_only_what_was_read() {
    let rig = small();
    rig.feed("publish q -t t", numbers(10)).ok();
    for (done, signal) in [(1, Signal::KILL), (2, Signal::TERM), (3, Signal::KILL)] {
        let mut running = rig.start("subscribe q -t t --as a --all");
        let (mut pipe, mut line) = (running.0.stdout.take().unwrap(), [0; 2]);
        pipe.read_exact(&mut line).unwrap();
        assert_eq!(line, *format!("{}\n", done - 1).as_bytes());
        // The next record is written once this one is committed.
        until(|| rustix::io::ioctl_fionread(&pipe).unwrap() != 0);
        running.signal(signal);
        assert_eq!(running.wait().signal(), Some(signal.as_raw()));
        assert_eq!(offset_of(&rig, "a"), done);
    }
}

#[test]
fn a_follower_gets_lines_as_they_come_until_it_is_stopped_or_the_topic_is_deleted() {
    let rig = small();
    let [mut named, mut nameless] = ["--as a", ""].map(|name| rig.start(&format!("subscribe q -t t --follow {name}")));
    let mut publisher = rig.start("publish q -t t");
    let (followers, offset) = ([named.lines(), nameless.lines()], publisher.lines());
    for (number, body) in ["a", "b"].into_iter().enumerate() {
        writeln!(publisher.0.stdin.as_ref().unwrap(), "{body}").unwrap();
        assert_eq!(offset(), number.to_string());
        followers.iter().for_each(|line| assert_eq!(line(), body));
    }
    let in_use = format!(r#"subscriber "a" of topic "t" is open in process {}"#, named.0.id());
    rig.run("subscribe q -t t --as a").ends(1, &in_use);
    rig.run("delete q -t t --as a").ends(1, &in_use);
    named.signal(Signal::INT);
    named.end().ok();
    assert_eq!(offset_of(&rig, "a"), 2);

    rig.run("delete q -t t").ok();
    writeln!(publisher.0.stdin.as_ref().unwrap(), "c").unwrap();
    [nameless, publisher].iter_mut().for_each(|running| _ = running.end().ends(1, r#"topic "t" has been deleted"#));
}

#[test]
fn a_publish_that_waits_says_for_whom_and_goes_on_once_there_is_room() {
    let rig = small();
    let count = fill(&rig);
    let holder = format!(r#"subscriber "slow" is {count} records behind, and is not open"#);
    rig.run("publish q -t t x --timeout 10ms").ends(4, &format!("is full after 10ms: {holder}"));

    let mut publisher = rig.start("publish q -t t last");
    let said = BufReader::new(publisher.0.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    assert_eq!(said, format!(r#"quoit: waiting for room in topic "t": {holder}"#));
    let read = rig.run(&format!("subscribe q -t t --as slow -n {} --timeout 60s", count + 1)).ok();
    assert_eq!((read, publisher.end().ok()), (numbers(count) + "last\n", format!("{count}\n")));
}

#[test]
fn a_subscriber_that_is_overtaken_is_told_how_many_it_missed() {
    let rig = with_topic("--topic-size 4KiB --when-full drop-oldest");
    rig.run("subscribe q -t t --as a -n 0").ok();
    rig.feed("publish q -t t", numbers(200)).ok();
    let first = figures(&rig, "q")["first_offset"].as_u64().unwrap();
    let ran = rig.run("subscribe q -t t --as a -n 2 --json");
    let lines = ran.ends(0, &format!("missed {first} records before offset {first}")).json();
    assert_eq!(
        [&lines[0]["missed"], &lines[1]["missed"], &lines[0]["body"]],
        [&json!(first), &json!(0), &json!(first.to_string())]
    );
    rig.run("subscribe q -t t --from 0").ends(1, &format!("it keeps the records from {first} on"));
}

#[test]
fn delete_removes_a_subscriber_and_needs_force_for_unread_records() {
    let rig = small();
    let count = fill(&rig);
    rig.run("delete q -t t").ends(1, &format!(r#"has {count} records that subscriber "slow" has not read"#));
    rig.run("delete q -t t --as fast").ends(1, r#"has no subscriber "fast""#);
    for flags in ["--as slow", "-q default --as slow", "-q default -t t"] {
        rig.run(&format!("delete q {flags}")).ends(2, "--");
    }
    rig.shell("$QUOIT delete q -t t --as slow && $QUOIT publish q -t t x --timeout 0").ok();
    rig.shell("$QUOIT subscribe q -t t --as slow && $QUOIT delete q -t t --force && $QUOIT check q").ok();
    rig.run("subscribe q -t t").ends(1, "the store has no topics");
}

#[test]
fn stats_show_topics_and_who_lags() {
    let rig = small();
    rig.shell("$QUOIT publish q -t t a b c && $QUOIT subscribe q -t t --as risk").ok();
    let (_open, pid) = (topic(&rig).subscriber("\"\x1b[2J").unwrap(), std::process::id());
    let mut found = figures(&rig, "q");
    assert!(found.as_object_mut().unwrap().remove("used").unwrap().as_u64() >= Some(96));
    let subscribers = json!({
        "risk": { "offset": 1, "lag": 2, "pid": null },
        "\"\x1b[2J": { "offset": 0, "lag": 3, "pid": pid },
    });
    let wanted = json!({
        "records": 3, "first_offset": 0, "next_offset": 3, "size": 4096, "max_record": 512, "when_full": "wait",
        "subscribers": subscribers,
    });
    assert_eq!(found, wanted);

    let text = rig.run("stats q -t t").ok().split_whitespace().collect::<Vec<_>>().join(" ");
    for words in ["t 3 0 3 ", "4.00 KiB wait", "t risk 1 2 -", &format!(r#"t "\x1b[2J 0 3 {pid}"#)] {
        assert!(text.contains(words) && !text.contains("default"), "{text}");
    }
    let metrics = rig.run("stats q --prometheus").ok();
    for line in [
        r#"quoit_topic_published_total{topic="t"} 3"#,
        r#"quoit_subscriber_lag_records{topic="t",subscriber="risk"} 2"#,
        r#"quoit_subscriber_open{topic="t",subscriber="\"\\u{1b}[2J"} 1"#,
    ] {
        assert!(metrics.lines().any(|found| found == line), "{metrics}");
    }
    assert_eq!(rig.figures("q -q default", "topics"), json!([{}]));
    rig.run("stats q -t u").ends(1, "there is no topic");
}

#[test]
fn check_finds_a_damaged_record_and_a_subscriber_passes_it() {
    let rig = small();
    rig.run("publish q -t t first needle last").ok();
    rig.feed("publish q -t t", numbers(10)).ok();
    assert_eq!(rig.run("check q").ok(), "ok: 0 messages and 1 topic\n");
    let mut bytes = std::fs::read(rig.path("q")).unwrap();
    let at = bytes.windows(6).position(|window| window == b"needle").unwrap();
    bytes[at] ^= 1;
    std::fs::write(rig.path("q"), bytes).unwrap();
    rig.run("check q").ends(5, "topic");
    assert_eq!(rig.run("subscribe q -t t -n 2").ends(0, "missed 1 record before offset 2").text(), "first\nlast\n");
}
