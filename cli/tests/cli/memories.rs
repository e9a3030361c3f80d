//! Groups, known keys and kept results through `dump`, `load` and `backup`.

use serde_json::{Value, json};

use crate::rig::{Rig, numbers};

/// A store in which `done` and `gone` have ended, with their ids.
fn remembering() -> (Rig, [String; 2]) {
    let rig = Rig::with("--capacity 100 --heap 64KiB --fair --dedup-window 1h --keep-results 2h");
    rig.run("resize q --keys 500").ok();
    let ids = ["done", "gone"].map(|name| rig.run(&format!("push q --dedup {name} {name}")).ok().trim().to_owned());
    rig.queue().consumer("worker").unwrap().take().unwrap().finish_with(b"\xff42").unwrap();
    rig.run("remove q --all").ok();
    (rig, ids)
}

#[test]
fn a_copy_has_the_settings_the_keys_the_results_and_each_groups_order() {
    let (rig, [done, gone]) = remembering();
    // By state and priority alone, these would come in the opposite order.
    rig.run("push q --group g --delay 1h 1").ok();
    let live = rig.run("push q --group g -p 1 --dedup live 2").ok();
    rig.run("push q --group g -p 9 3").ok();
    rig.shell("$QUOIT dump q | $QUOIT load loaded && $QUOIT backup q copy").ends(0, "loaded 3 messages");
    let fields = "fair dedup_window_ms keep_results_ms keys keys_used results";
    for store in ["loaded", "copy"] {
        assert_eq!(rig.figures(store, fields), json!([true, 3_600_000, 7_200_000, 500, 6, 2]), "{store}");
        assert_eq!(rig.run(&format!("result {store} {done}")).ends(0, "").stdout, b"\xff42");
        rig.run(&format!("result {store} {gone}")).ends(6, "was removed");
        for (key, id) in [("done", &done), ("gone", &gone), ("live", &live)] {
            assert_eq!(
                rig.run(&format!("push {store} --dedup {key} again")).ends(0, "duplicate").text().trim(),
                id.trim()
            );
        }
        rig.run(&format!("take {store}")).ends(3, "");
        rig.run(&format!("requeue {store} --state delayed")).ok();
        assert_eq!(rig.run(&format!("take {store} --all")).ok(), "1\n2\n3\n");
        rig.run(&format!("check {store}")).ok();
    }
}

#[test]
fn a_forwarded_messages_key_stays_with_the_queue_that_it_was_pushed_to() {
    let rig = Rig::with("--capacity 100 --heap 1KiB -q default -q next -q gone");
    let store = rig.queue().store().clone();
    for queue in ["default", "gone"] {
        rig.run(&format!("push q -q {queue} --dedup {queue} a")).ok();
        let consumer = store.queue(queue).unwrap().consumer("worker").unwrap();
        consumer.take().unwrap().forward(&store.queue("next").unwrap()).unwrap();
    }
    rig.run("delete q -q gone").ok();
    let listed = rig.run("list q -q next --json").json();
    assert_eq!(
        [listed[0].get("dedup_queue"), listed[1].get("dedup_queue")],
        [Some(&json!("default")), Some(&json!(null))]
    );
    rig.shell("$QUOIT dump q | $QUOIT load new && $QUOIT dump q | $QUOIT load one -q all").ok();
    for (words, duplicate) in [
        ("new --dedup default", true),
        ("new -q next --dedup default", false),
        ("new -q next --dedup gone", false),
        ("one -q all --dedup default", true),
    ] {
        assert_eq!(rig.run(&format!("push {words} --json b")).json()[0]["duplicate"], duplicate, "{words}");
    }
}

#[test]
fn a_second_load_adds_no_duplicate_and_says_what_it_leaves_out() {
    let (rig, _) = remembering();
    rig.run("push q --dedup live a").ok();
    let dump = rig.run("dump q").ok();
    rig.feed("load q", &dump).ends(0, "skipped 1 message as duplicates").ends(0, "loaded 0 messages");
    assert_eq!(rig.figures("q", "ready results keys_used"), json!([1, 2, 3]));
    rig.feed("load q -q plain --skip 1", &dump).ends(0, "skipped 2 kept results");
    rig.run("push q -q plain --dedup done a").ends(0, "duplicate");
    // Only the chosen queue's are dumped.
    assert_eq!(rig.run("dump q -q plain").json().len(), 3 + 2);
    for (good, bad, cause) in
        [("\"digest\":\"", "\"digest\":\"x", "\"digest\""), ("\"removed\"", "\"running\"", "\"state\"")]
    {
        rig.feed("load q", dump.replace(good, bad)).ends(1, cause);
    }
}

#[test]
fn a_store_full_of_results_loads_and_a_smaller_one_says_that_it_is_full() {
    let rig = Rig::with("--capacity 40 --heap 160KiB --transient --keep-results 1h");
    let (ids, consumer) = (rig.feed("push q", numbers(40)).ok(), rig.queue().consumer("worker").unwrap());
    (0..40).for_each(|_| consumer.take().unwrap().finish_with([b'x'; 4000]).unwrap());
    let dump = rig.run("dump q").ok();
    rig.feed("load new", &dump).ok();
    rig.feed("load small --capacity 2 --heap 8KiB", &dump).ends(4, "full");
    rig.feed("load small --capacity 50 --heap 1MiB", &dump).ok();
    for store in ["new", "small"] {
        assert_eq!(rig.figures(store, "results"), json!([40]));
        assert_eq!(rig.run(&format!("result {store} {}", ids.lines().last().unwrap())).ok().len(), 4000);
    }
}

#[test]
fn a_dump_without_the_new_fields_loads_with_the_defaults() {
    let rig = Rig::new();
    rig.run("push q a").ok();
    let mut lines = rig.run("dump q").json();
    lines[0]["store"].as_object_mut().unwrap().remove("keys").unwrap();
    for field in ["fair", "dedup_window_ms", "keep_results_ms"] {
        lines[1]["queue"].as_object_mut().unwrap().remove(field).unwrap();
    }
    rig.feed("load new", lines.iter().map(Value::to_string).collect::<Vec<_>>().join("\n")).ok();
    assert_eq!(
        rig.figures("new", "ready fair dedup_window_ms keep_results_ms keys"),
        json!([1, false, 300_000, null, 0])
    );
}
