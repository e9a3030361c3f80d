//! De-duplication keys.

use std::collections::HashSet;

use serde_json::json;

use crate::rig::{Rig, until};

#[test]
fn a_duplicate_prints_the_first_id_and_says_so() {
    let rig = Rig::with("--capacity 1 --heap 1KiB");
    let first = rig.run("push q --dedup k a");
    let (id, note) = (first.ok(), format!("a duplicate of message {}", first.text().trim()));
    assert_eq!(first.stderr, "");
    // The store is full.
    assert_eq!(rig.run("push q --dedup k b").ends(0, &note).text(), id);
    assert_eq!(rig.run("take q --json").json()[0]["dedup"], "k");
    assert_eq!(rig.feed("push q --dedup k --json", "c\n").json(), [json!({ "id": id.trim(), "duplicate": true })]);
    assert_eq!(rig.figures("q", "ready pushed keys keys_used"), json!([0, 1, 16_384, 1]));
    assert!(rig.run("stats q").ok().contains("; keys 16384, used 1;"));
    assert!(rig.run("stats q --prometheus").ok().contains("\nquoit_keys_used 1\n"));

    rig.run("set q --dedup-window 1ms").ok();
    until(|| rig.run("push q --dedup k --json d").json()[0]["duplicate"] == false);
    assert_eq!(rig.bodies("q"), ["d"]);
}

#[test]
fn of_racing_pushers_one_adds_the_message() {
    let rig = Rig::new();
    let pushers: Vec<_> = (0..8).map(|_| rig.start("push q --dedup k --json a")).collect();
    let answers: Vec<_> = pushers.into_iter().map(|mut pusher| pusher.end().json().remove(0)).collect();
    assert_eq!(answers.iter().map(|answer| answer["id"].as_str()).collect::<HashSet<_>>().len(), 1);
    assert_eq!(answers.iter().filter(|answer| answer["duplicate"] == false).count(), 1);
    assert_eq!(rig.bodies("q"), ["a"]);
}

#[test]
fn one_key_for_several_messages_is_refused_before_any_is_pushed() {
    let rig = Rig::new();
    rig.run("push q --dedup k a b").ends(2, "--dedup names one message");
    rig.shell("(echo a; sleep 0.1; echo b) | $QUOIT push q --dedup k").ends(2, "nothing was pushed");
    rig.feed("push q --dedup k --jsonl", "{\"body\":\"a\"}\n{\"body\":\"b\"}\n").ends(2, "line 2: --dedup");
    rig.run("push q --dedup= a").ends(1, "the de-duplication key is empty");
    rig.run("push q --group= a").ends(1, "the group is empty");
    assert_eq!(rig.figures("q", "pushed"), json!([0]));
    rig.feed("push q --dedup k", "\na\n\n").ok();
    rig.feed("push q --dedup l --file -", "b\nc\n").ok();
    assert_eq!(rig.bodies("q"), ["a", "b\nc\n"]);
}

#[test]
fn lines_have_their_own_keys_and_groups_which_may_be_numbers() {
    let rig = Rig::new();
    let lines = r#"{"body":"a","dedup":7,"group":-1.5}
        {"body":"b","dedup":"7"}
        {"body":"c","dedup":null,"group":null}
        {"body":"d","dedup":7.0}
        {"body":"e","dedup":123456789012345678901234567890}
        {"body":"f","dedup":123456789012345678901234567891}"#;
    let pushed = rig.feed("push q --jsonl --json --group g", lines);
    let duplicates: Vec<_> = pushed.json().iter().map(|answer| answer["duplicate"] == true).collect();
    assert_eq!(duplicates, [false, true, false, true, false, false]);
    pushed.ends(0, "line 2: a duplicate").ends(0, "line 4: a duplicate");
    let listed = rig.run("list q --json").json();
    let found: Vec<_> = listed.iter().take(3).map(|message| [&message["group"], &message["dedup"]]).collect();
    assert_eq!(json!(found), json!([["-1.5", "7"], ["g", null], ["g", "123456789012345678901234567890"]]));
    for wrong in ["true", "[1]", "{}"] {
        let line = format!("{{\"body\":\"a\",\"group\":{wrong}}}");
        rig.feed("push q --jsonl", line).ends(1, "field \"group\": expected a string or a number");
    }
    rig.feed("push q --json", r#"{"body":"a"}"#).ends(0, "--jsonl reads JSON");
}

#[test]
fn a_duplicate_gets_the_first_messages_result() {
    let rig = Rig::new();
    rig.run("push q --dedup k first").ok();
    rig.run("push q --dedup k --result --timeout 10ms second").ends(1, "timed out");
    rig.run("work q --until-empty -- cat").ok();
    rig.run("push q --dedup k --result second").ends(1, "its result is not kept");

    rig.run("set q --keep-results 1h").ok();
    rig.run("push q --dedup l first").ok();
    let mut waiting = rig.attach("push q --dedup l --result second", 2);
    rig.run("work q --until-empty -- cat").ok();
    assert_eq!(waiting.end().ends(0, "a duplicate").text(), "first\n");
    assert_eq!(rig.run("push q --dedup l --result third").ok(), "first\n");
}

#[test]
fn a_full_table_of_keys_refuses_until_it_is_resized() {
    let rig = Rig::with("--capacity 1000 --heap 1KiB --transient");
    rig.run("resize q --keys 64").ok();
    let size = &rig.figures("q", "file_size")[0];
    rig.run(&format!("resize q --max-size {size}")).ok();
    let lines: String = (0..100).map(|key| format!("{{\"body\":\"\",\"dedup\":{key}}}\n")).collect();
    rig.feed("push q --jsonl --timeout 0s", &lines).ends(4, "table of 64 keys is full");
    rig.run("resize q --keys 8").ends(1, "cannot shrink");
    rig.run("resize q --keys 200").ok();
    rig.feed("push q --jsonl --timeout 0s", &lines).ok();
    assert_eq!(rig.figures("q", "ready keys keys_used"), json!([100, 200, 100]));
}
