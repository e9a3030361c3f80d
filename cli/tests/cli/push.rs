//! `push`.

use std::ffi::OsStr;
use std::io::{Read, Write, read_to_string};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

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
    let in_an_hour = || std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 + 3_600_000;
    let earliest = in_an_hour();
    let id = rig.feed("push q -p 9 --persistent --ttl 1h --key k --prop a=1 --prop b=x=y --compress", &body).ok();
    let taken = &rig.run("take q --json").json()[0];
    let fields = ["id", "priority", "persistent", "key", "properties", "compressed", "destination", "delivery_count"];
    let expected = json!([id.trim(), 9, true, "k", {"a": "1", "b": "x=y"}, true, "default", 1]);
    assert_eq!(json!(fields.map(|field| &taken[field])), expected);
    assert!(taken["body"] == body);
    // It counts from the call, which comes before the born time.
    assert!((earliest..=in_an_hour() + 1).contains(&taken["expires_at"].as_u64().unwrap()));
}

#[test]
fn delays_and_times_to_live_run() {
    let rig = Rig::new();
    rig.run("push q --delay 1h later").ok();
    rig.run("push q --ttl 500ms gone").ok();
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
        (br#"{"body":{"a":1}}"#, "field \"body\": expected a string, and found an object"),
        (br#"{"body":"x","priorty":1}"#, "unknown field `priorty`"),
        (br#"{"body":"x","properties":{"a":[1]}}"#, "property \"a\""),
        (br#"{"body":"x","properties":{"a":12345678901234567890123}}"#, "does not fit a signed 64-bit integer"),
        (br#"{"body":"x","properties":{"a":-9223372036854775809}}"#, "does not fit a signed 64-bit integer"),
        (br#"{"body":"x","properties":{"a":1e999}}"#, "fits a 64-bit float"),
        (br#"{"body":"x","expires_at":1900000000}"#, "seconds"),
        (br#"{"body":"x","due_at":1900000000}"#, "seconds"),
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

#[test]
fn a_push_is_persistent_on_a_disk_unless_it_says_otherwise() {
    let (rig, memory) = (Rig::new(), tempfile::tempdir_in("/dev/shm").unwrap());
    let fast = memory.path().join("q").display().to_string();
    rig.run(&format!("create {fast} --capacity 9 --heap 1KiB")).ok();
    for (store, flag, persistent) in
        [("q", "", true), ("q", "--transient", false), (&fast, "", false), (&fast, "--transient", false)]
    {
        for (form, input) in [("x", ""), ("", "x"), ("--file -", "x"), ("--jsonl", r#"{"body":"x"}"#)] {
            rig.feed(&format!("push {store} {flag} {form}"), input).ok();
            assert_eq!(
                rig.run(&format!("take {store} --json")).json()[0]["persistent"],
                persistent,
                "{store} {flag} {form}"
            );
        }
    }
    rig.run("push q --transient --persistent x").ends(2, "cannot be used with");
}

#[test]
fn each_field_of_a_line_beats_its_flag() {
    let rig = Rig::new();
    for (flags, own, expected) in [
        ("--persistent", json!({"persistent": false}), json!({"persistent": false})),
        ("--transient", json!({"persistent": true}), json!({"persistent": true})),
        ("--transient", json!({"persistent": null}), json!({"persistent": false})),
        ("--compress", json!({"compressed": false}), json!({"compressed": null})),
        ("--compress", json!({}), json!({"compressed": true})),
        ("--ttl 1h", json!({"expires_at": 0}), json!({"expires_at": null})),
        ("--delay 2h --ttl 1h", json!({"due_at": 0}), json!({"original_delay_ms": null})),
        ("-p 9 --key flag", json!({"priority": 5, "key": ""}), json!({"priority": 5, "key": ""})),
        ("--prop a=1 --prop b=2", json!({"properties": {"a": false}}), json!({"properties": {"a": false, "b": "2"}})),
    ] {
        let mut line = own;
        line["body"] = "x".repeat(500).into();
        rig.feed(&format!("push q --jsonl {flags}"), line.to_string()).ok();
        let taken = &rig.run("take q --json").json()[0];
        expected.as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(&taken[field], value, "{flags}"));
    }
}

#[test]
fn a_field_of_the_wrong_type_is_named() {
    let rig = Rig::new();
    let fields = "body body_base64 priority destination born_timestamp born_host queue_timestamp delivery_count \
        requeue_count persistent key properties correlation_id trace_id compressed original_delay_ms expires_at note \
        state holder holder_pid reason due_at promoted";
    for field in fields.split(' ') {
        rig.feed("push q --jsonl", json!({ field: [1] }).to_string()).ends(1, &format!("line 1: field \"{field}\": "));
    }
}

#[test]
fn booleans_are_properties() {
    let rig = Rig::new();
    let lines = [true, false].map(|on| json!({"body": on.to_string(), "properties": {"on": on}}).to_string());
    rig.feed("push q --jsonl", lines.join("\n")).ok();
    assert_eq!(rig.run("list q --json --match on=true").json()[0]["properties"], json!({"on": true}));
    assert_eq!(rig.run("take q --all --match on=false").ok(), "false\n");
    let consumer = rig.queue().consumer("test").unwrap();
    assert_eq!(consumer.take().unwrap().property("on"), Some(Value::Boolean(true)));
}

#[test]
fn an_id_is_printed_only_for_a_message_that_can_be_delivered() {
    let rig = Rig::new();
    assert_eq!(rig.run("push q --delay 2h --ttl 1h x").ends(1, "expire").text(), "");
    rig.run("push q --ttl 0s kept").ok();
    std::thread::sleep(Duration::from_millis(20));
    assert_eq!(rig.run("take q --all").ok(), "kept\n");

    let full = Rig::with("--capacity 1 --heap 1KiB");
    full.run("push q first").ok();
    assert_eq!(full.run("push q --ttl 50ms late").ends(1, "expire").text(), "");
}

#[test]
fn a_delay_counts_from_the_call_however_long_the_wait_for_room() {
    let rig = Rig::with("--capacity 2 --heap 1KiB");
    rig.run("push q first").ok();
    let mut push = rig.start("push q --delay 1h a b");
    let next_id = push.lines();
    next_id();
    std::thread::sleep(Duration::from_millis(100));
    let freed = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    rig.run("take q").ok();
    assert!(push.wait().success());
    let due: Vec<_> = rig.run("list q --json").json().iter().map(|m| m["due_at"].as_u64().unwrap()).collect();
    assert!(due.len() == 2 && due.iter().all(|&due| due < freed + 3_600_000 - 50), "{due:?} {freed}");
}

#[test]
fn a_store_that_is_deleted_or_replaced_ends_the_push() {
    for (flag, change) in [("", "rm q"), ("", "cp q r && mv r q"), ("--transient", "rm q")] {
        let rig = Rig::new();
        let mut push = rig.start(&format!("push q {flag}"));
        let mut stdin = push.0.stdin.take().unwrap();
        stdin.write_all(b"before\n").unwrap();
        push.0.stdout.as_mut().unwrap().read_exact(&mut [0; 33]).unwrap();
        rig.shell(change).ok();
        if !flag.is_empty() {
            std::thread::sleep(Duration::from_secs(2));
        }
        stdin.write_all(b"after\nand more\n").unwrap();
        drop(stdin);
        assert_eq!(push.wait().code(), Some(1), "{flag} {change}");
        assert_eq!(read_to_string(push.0.stdout.take().unwrap()).unwrap(), "");
        assert!(read_to_string(push.0.stderr.take().unwrap()).unwrap().contains("deleted or replaced"));
    }
}

#[test]
fn a_result_that_was_lost_is_not_taken_for_an_empty_one() {
    let rig = Rig::with("--capacity 9 --heap 64KiB");
    let consumer = rig.queue().consumer("test").unwrap();
    let worker = std::thread::spawn(move || {
        consumer.take_timeout(PATIENCE).unwrap().finish_with(vec![0; 1 << 20]).unwrap_err();
        consumer.take_timeout(PATIENCE).unwrap().finish_with("small").unwrap();
    });
    let ran = rig.run("push q --result a b");
    assert_eq!(ran.ends(1, "was finished, but the store had no room for its result").text(), "small\n");
    worker.join().unwrap();
    assert!(rig.bodies("q").is_empty());
}
