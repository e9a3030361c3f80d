//! `backup`, and what it and `load` keep of a store besides its messages.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::inspect::one_of_each;
use crate::rig::{Rig, numbers};
use crate::settings::{SETTINGS, UNUSUAL};

fn sorted_ids(rig: &Rig, store: &str) -> Vec<String> {
    let listed = rig.run(&format!("list {store} --json")).json();
    let mut ids: Vec<String> = listed.iter().map(|message| message["id"].as_str().unwrap().into()).collect();
    ids.sort();
    ids
}

#[test]
fn a_busy_store_is_copied_with_each_message_once() {
    let rig = Rig::with("--capacity 1100 --heap 1MiB --max-attempts unlimited");
    let _held = one_of_each(&rig, "worker");
    rig.feed("push q", numbers(1000)).ok();
    let (ids, consumer, done) = (sorted_ids(&rig, "q"), rig.queue().consumer("c").unwrap(), &AtomicBool::new(false));
    let ran = std::thread::scope(|scope| {
        scope.spawn(move || {
            // Relaxed: it guards no data.
            while !done.load(Ordering::Relaxed) {
                consumer.take().unwrap().requeue().unwrap();
            }
        });
        let ran = rig.run("backup q copy");
        done.store(true, Ordering::Relaxed);
        ran
    });
    assert_eq!(ran.ends(0, r#"copied 1004 messages to "copy""#).text(), "");
    assert_eq!(rig.run("check copy").ok(), "ok: 1004 messages\n");
    assert!(sorted_ids(&rig, "copy") == ids);
    assert_eq!(rig.figures("copy", "ready delayed in_flight dead"), json!([1002, 1, 0, 1]));
}

#[test]
fn a_backup_replaces_nothing_and_is_whole_or_absent() {
    let rig = Rig::new();
    rig.shell("$QUOIT push q a && echo mine > taken").ok();
    rig.run("backup q taken").ends(1, "already exists");
    rig.run("backup q q").ends(1, "already exists");
    rig.run("backup q nowhere/copy").ends(1, "nowhere/copy");
    rig.run("backup taken copy").ends(5, "not a Quoit store");
    assert_eq!(rig.shell("cat taken; ls -A").ok(), "mine\nq\ntaken\n");
    let Some(ran) = rig.with_tmpfs("256k", "! $QUOIT backup q small/copy && ls -A small") else { return };
    assert_eq!(ran.ends(0, "there is no space").text(), "");
}

#[test]
fn a_backup_and_a_load_keep_sizes_settings_and_closing() {
    let rig = Rig::with("--capacity 4 --heap 1KiB --max-size 9MiB");
    // It holds more than its limit, and would drop or refuse them.
    rig.feed("push q", numbers(20)).ok();
    rig.shell(&format!("$QUOIT set q {UNUSUAL} && $QUOIT close q && $QUOIT resize q --capacity 5000")).ok();
    rig.shell("$QUOIT backup q copy && $QUOIT dump q | $QUOIT load new").ok();
    let kept = format!("{SETTINGS} closed ready dropped capacity heap peers max_size");
    for store in ["copy", "new"] {
        assert_eq!(rig.figures(store, &kept), rig.figures("q", &kept), "{store}");
        assert!(rig.path(store).metadata().unwrap().len() <= rig.path("q").metadata().unwrap().len(), "{store}");
        assert_eq!(rig.run(&format!("take {store} --all")).ok(), numbers(20));
    }
}

#[test]
fn a_load_that_stopped_closes_its_queue_when_it_is_finished() {
    let rig = Rig::new();
    rig.shell("seq 5 | $QUOIT push q && $QUOIT set q --limit 2 && $QUOIT close q && $QUOIT dump q > d").ok();
    rig.run("load new --file d --capacity 3").ends(4, "left for the rest of the load").ends(4, "`--skip 3`");
    rig.run("load new --file d --capacity 5 --skip 3").ok();
    assert_eq!(rig.figures("new", "ready limit closed"), json!([5, 2, true]));
    rig.run("load new --file d --capacity 99").ends(1, "is closed; loaded 0 messages");
}
