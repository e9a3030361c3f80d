//! `push`.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use quoit::{Message, Value};
use serde_json::json;

use crate::rig::{PATIENCE, Ran, Rig, numbers, until};

#[test]
fn a_text_file_comes_back_as_its_non_empty_lines() {
    let (rig, text) = (Rig::new(), include_str!("../../LICENSE-APACHE"));
    let lines: Vec<_> = text.lines().filter(|line| !line.is_empty()).collect();
    let ids = rig.feed("push q", text).ok();
    assert_eq!(ids.lines().filter(|id| id.parse::<quoit::Id>().is_ok()).count(), lines.len());
    assert_eq!(rig.run("take q --all").ok(), lines.join("\n") + "\n");
}

#[test]
fn lines_lose_only_a_leading_mark_and_their_endings() {
    let rig = Rig::new();
    rig.feed("push q", b"\xef\xbb\xbfone\r\n\r\n\n \t\n\xff\0\rtwo\r\r\n\xef\xbb\xbf\xe8\xaa\x9e").ok();
    assert_eq!(rig.run("take q --all").stdout, b"one\n \t\n\xff\0\rtwo\r\n\xef\xbb\xbf\xe8\xaa\x9e\n");
    assert_eq!(rig.feed("push q", b"\xef\xbb\xbf").ok(), "");
}

#[test]
fn arguments_and_files_keep_their_bytes() {
    let (rig, name) = (Rig::empty(), OsStr::from_bytes(b"st\xffre"));
    Ran::of(rig.command("create --heap 64KiB --capacity 9").arg(name), b"").ok();
    Ran::of(rig.command("push").arg(name).arg(OsStr::from_bytes(b"a\xff\n")).args(["", "--", "-b"]), b"").ok();
    let bytes: Vec<u8> = b"\xef\xbb\xbf\r\n".iter().copied().chain(0..=255).collect();
    Ran::of(rig.command("push --file -").arg(name), &bytes).ok();
    assert_eq!(Ran::of(rig.command("take -n 3").arg(name), b"").stdout, b"a\xff\n\n\n-b\n");
    assert_eq!(Ran::of(rig.command("take --raw").arg(name), b"").stdout, bytes);
}

#[test]
fn a_line_from_a_slow_pipe_is_not_held_back() {
    let rig = Rig::new();
    let mut push = rig.start("push q");
    let (next_id, mut stdin) = (push.lines(), push.0.stdin.take().unwrap());
    stdin.write_all(b"first\n\nsec").unwrap();
    assert_eq!(rig.queue().get(next_id().parse().unwrap()).unwrap().unwrap().body(), b"first");
    stdin.write_all(b"ond\r").unwrap();
    stdin.write_all(b"\n").unwrap();
    next_id();
    assert_eq!(rig.bodies("q"), ["first", "second"]);
}

#[test]
fn it_waits_for_room_and_prints_ids_meanwhile() {
    let rig = Rig::with("--capacity 4 --heap 1KiB");
    let mut push = rig.start("push q --persistent");
    let next_id = push.lines();
    push.0.stdin.take().unwrap().write_all(numbers(50).as_bytes()).unwrap();
    (0..4).for_each(|_| assert_eq!(next_id().len(), 32));
    assert_eq!(rig.run("take q -n 50 --timeout 60s").ok(), numbers(50));
    assert!(push.wait().success());
}

#[test]
fn every_header_flag_has_its_effect() {
    let (rig, body) = (Rig::new(), "a".repeat(2 << 20));
    let id = rig.feed("push q -p 9 --persistent --ttl 1h --key k --prop a=1 --prop b=x=y --compress", &body).ok();
    let taken = &rig.run("take q --json").json()[0];
    let fields = ["id", "priority", "persistent", "key", "properties", "compressed", "destination", "delivery_count"];
    let expected = json!([id.trim(), 9, true, "k", {"a": "1", "b": "x=y"}, true, "default", 1]);
    assert_eq!(json!(fields.map(|field| &taken[field])), expected);
    assert!(taken["body"] == body);
    assert!(taken["expires_at"].as_u64().unwrap() >= taken["born_timestamp"].as_u64().unwrap() + 3_600_000);
}

#[test]
fn delays_and_times_to_live_run() {
    let rig = Rig::new();
    rig.run("push q --delay 1h later").ok();
    rig.run("push q --ttl 1ms gone").ok();
    until(|| rig.bodies("q") == ["later"]);
    rig.run("take q").ends(3, "nothing to take");
    rig.run("push q --delay 100ms soon").ok();
    assert_eq!(rig.run("take q --timeout 60s").ok(), "soon\n");
}

#[test]
fn a_priority_out_of_range_warns_and_is_ignored() {
    let rig = Rig::new();
    for priority in ["0", "11", "-3", "4294967305"] {
        rig.run(&format!("push q -p {priority} x")).ends(0, &format!("warning: priority {priority} is outside"));
    }
    rig.feed("push q --jsonl", "\n{\"body\":\"x\",\"priority\":99}").ends(0, "line 2: priority 99");
    assert_eq!(rig.queue().stats().unwrap().ready_by_priority[4], 5);
    rig.run("push q -p high x").ends(2, "high");
}

#[test]
fn what_take_prints_can_be_pushed_again() {
    let rig = Rig::new();
    rig.run("create q --if-missing -q copy").ok();
    let message = Message::new(b"\xff\n").priority(2).key("k").correlation_id("c").trace_id("t").born_host("far");
    let message = message.property("z", i64::MIN).property("y", 0.1 + 0.2).property("x", 2.0).property("w", "7");
    let mut producer = rig.queue().producer().unwrap();
    producer.push(message.property("v", f64::INFINITY).persistent()).unwrap();
    producer.push("語\u{9b}\"\n").unwrap();
    let first = rig.run("take q --all --json");
    rig.feed("push q -q copy --jsonl", first.ok()).ok();
    let copy = rig.queue().store().queue("copy").unwrap().list(quoit::State::Ready).unwrap().last().unwrap();
    let properties: Vec<Value> = copy.properties().map(|property| property.1).collect();
    assert_eq!(properties, [i64::MIN.into(), (0.1 + 0.2).into(), 2.0.into(), "7".into(), f64::INFINITY.into()]);

    let [first, second] = [first, rig.run("take q -q copy --all --json")].map(|ran| {
        let mut messages = ran.json();
        for message in &mut messages {
            ["id", "destination", "queue_timestamp"].iter().for_each(|&field| drop(message[field].take()));
        }
        messages
    });
    assert_eq!((first.len(), &first[1]["body_base64"]), (2, &json!("/wo=")));
    assert_eq!(first, second);
}

#[test]
fn a_fifo_queue_takes_its_own_output_and_no_priority() {
    let rig = Rig::with("--capacity 1000 --heap 1KiB --fifo");
    rig.feed("push q", numbers(900)).ok();
    rig.shell("$QUOIT take q --all --json | $QUOIT push q --jsonl").ok();
    assert_eq!(rig.run("take q --all").ok(), numbers(900));
    rig.run("push q -p 9 x").ends(1, "fifo");
}

#[test]
fn json_lines_are_read_as_people_save_them() {
    let rig = Rig::new();
    let input = "\u{feff}{\"body\":\"один\"}\r\n\r\n  \n\u{feff} {\"body\":\"二\",\"priority\":5,\"key\":\"own\"} ";
    std::fs::write(rig.path("in"), input).unwrap();
    rig.run("push q --jsonl --file in -p 7 --key flag").ok();
    let taken = rig.run("take q --all --json").json();
    let found: Vec<_> = taken.iter().map(|m| json!([m["body"], m["priority"], m["key"]])).collect();
    assert_eq!(found, [json!(["один", 7, "flag"]), json!(["二", 5, "own"])]);
}

#[test]
fn numbers_and_gaps_are_read_as_data_frames_write_them() {
    let rig = Rig::new();
    let input = r#"{"body":"a","priority":9.0,"born_timestamp":"12","key":null,"properties":{"gap":null,"n":1.0}}"#;
    rig.feed("push q --jsonl", input).ok();
    let taken = &rig.run("take q --json").json()[0];
    let found = ["priority", "born_timestamp", "key", "properties"].map(|field| &taken[field]);
    assert_eq!(json!(found), json!([9, 12, null, {"n": 1.0}]));
    rig.feed("push q", "a\rb\r").ends(0, "CR alone");
}

#[test]
fn a_bad_json_line_is_named_and_ends_the_push() {
    let rig = Rig::new();
    let long_key = format!(r#"{{"body":"x","key":"{}"}}"#, "k".repeat(2000));
    for (line, words) in [
        (&br#"{"body":"x""#[..], "cut short"),
        (b"plain text", "expected a JSON object"),
        (b"[1]", "array"),
        (br#"{"body":"x","priority":NaN}"#, "invalid JSON at column 24: expected value, near `:NaN}`"),
        (br#"{"body":"x","priority":1.5}"#, "expected a whole number"),
        (b"{}", "neither"),
        (br#"{"body":"x","body_base64":""}"#, "both"),
        (br#"{"body_base64":"!"}"#, "not base64"),
        (br#"{"body":{"a":1}}"#, "expected a string"),
        (br#"{"body":"x","priorty":1}"#, "unknown field `priorty`"),
        (br#"{"body":"x","properties":{"a":true}}"#, "property \"a\""),
        (b"{\"body\":\"\xe9\"}", "not UTF-8"),
        (b"\xff\xfe{\0", "UTF-16"),
        (long_key.as_bytes(), "the key is too large"),
    ] {
        let ran = rig.feed("push q --jsonl", [b"{\"body\":\"a\"}\n\n", line, b"\n{\"body\":\"b\"}\n"].concat());
        ran.ends(1, "line 3: ").ends(1, words).ends(1, "pushed 1 message before it, and none from there on");
        assert_eq!(ran.text().lines().count(), 1);
        assert_eq!(rig.run("take q --all").ok(), "a\n");
    }
}

#[test]
fn results_are_printed_in_order_even_through_a_tiny_store() {
    let rig = Rig::with("--capacity 3 --heap 64KiB");
    let consumer = rig.queue().consumer("echo").unwrap();
    let stopper = consumer.stopper();
    let worker = std::thread::spawn(move || {
        while let Ok(job) = consumer.take_timeout(PATIENCE) {
            let body = job.body().to_vec();
            if body == b"bad" { job.dead_letter("no good") } else { job.finish_with(body) }.unwrap();
        }
    });
    assert_eq!(rig.feed("push q --result", numbers(40)).ok(), numbers(40));
    assert_eq!(rig.feed("push q --result --file -", "exact").ok(), "exact");
    assert_eq!(rig.run("push q --result a bad b").ends(1, "no good").text(), "a\nb\n");
    stopper.stop();
    worker.join().unwrap();
    rig.run("push q --result --timeout 20ms late").ends(1, "stays in the queue");
    assert_eq!(rig.bodies("q --state ready"), ["late"]);
}

#[test]
fn a_reader_that_leaves_does_not_stop_the_push() {
    let rig = Rig::with("--capacity 20000 --heap 1KiB");
    rig.shell("seq 20000 | $QUOIT push q | head -1").ok();
    assert_eq!(rig.queue().stats().unwrap().ready, 20_000);
}
