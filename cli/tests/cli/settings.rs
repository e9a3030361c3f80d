//! A queue's settings, in `create` and `set`.

use serde_json::json;

use crate::rig::{Rig, until};

pub const SETTINGS: &str = "lease_ms max_attempts retry transient limit when_full keep_dead_ms";
pub const UNUSUAL: &str =
    "--lease 30s --max-attempts 3 --retry 1s,2*1m --transient --limit 7 --when-full drop-oldest --keep-dead 2d";

#[test]
fn create_and_set_take_the_same_flags_and_each_can_be_undone() {
    let rig = Rig::with(&format!("--capacity 9 --heap 1KiB -q made {UNUSUAL}"));
    rig.run("create q --if-missing").ok();
    let usual = json!([null, 10, null, false, null, "wait", null]);
    let unusual = json!([30_000, 3, "1s,2*1m", true, 7, "drop-oldest", 172_800_000]);
    assert_eq!([rig.figures("q", SETTINGS), rig.figures("q -q made", SETTINGS)], [usual.clone(), unusual.clone()]);
    for flags in UNUSUAL.split("--").skip(1) {
        assert_eq!(rig.run(&format!("set q --{flags}")).ok(), "");
    }
    assert_eq!(rig.figures("q", SETTINGS), unusual);
    let shown = "limit 7, drop-oldest, transient, lease 30s, max-attempts 3, retry 1s,2*1m, keep-dead 2days";
    assert!(rig.run("stats q").ok().contains(shown));
    rig.run("set q --lease none --max-attempts 10 --retry growing --persistent --limit none").ok();
    rig.run("set q --when-full wait --keep-dead forever").ok();
    assert_eq!([rig.figures("q", SETTINGS), rig.figures("q -q made", SETTINGS)], [usual, unusual]);
}

#[test]
fn settings_that_make_no_sense_change_nothing() {
    let rig = Rig::new();
    let before = rig.figures("q", SETTINGS);
    let long = format!("--retry {}", (1..18).map(|wait| format!("{wait}s,")).collect::<String>());
    for (flags, status, cause) in [
        ("--limit 0", 1, "the limit is 0"),
        ("--limit 99999999999", 1, "must be from 1 to"),
        ("--limit -1", 2, "or `none`"),
        ("--lease 0s", 1, "the lease is 0"),
        ("--keep-dead 0s", 1, "keep_dead is 0"),
        ("--keep-dead 7", 2, "with its unit"),
        ("--retry soon", 2, "retry schedule"),
        ("--retry 0*1s", 1, "set max_attempts to 1"),
        (&long, 1, "at most 16 items"),
        ("--when-full drop", 2, "wait, drop-oldest"),
        ("--transient --persistent", 2, "cannot be used with"),
    ] {
        rig.run(&format!("set q --max-attempts 5 {flags}")).ends(status, cause);
        rig.run(&format!("create new --capacity 9 --heap 1KiB {flags}")).ends(status, cause);
    }
    rig.run("set q").ends(2, "nothing to set");
    rig.run("set q --fifo").ends(2, "--fifo");
    rig.run("set q -q other --limit 1").ends(1, "there is no queue");
    assert_eq!((rig.figures("q", SETTINGS), rig.path("new").exists()), (before, false));
    let in_memory = "$QUOIT create small/q --capacity 9 --heap 1KiB && $QUOIT set small/q --persistent";
    rig.with_tmpfs("4m", in_memory).inspect(|ran| _ = ran.ends(1, "is on tmpfs"));
}

#[test]
fn a_limit_holds_up_one_queue_until_it_is_raised() {
    let rig = Rig::with("--capacity 9 --heap 1KiB -q default -q other --limit 2");
    let mut pusher = rig.start("push q a b c");
    until(|| rig.bodies("q").len() == 2);
    rig.run("push q -q other x").ok();
    assert_eq!(rig.bodies("q"), ["a", "b"]);
    rig.run("set q --limit 3").ok();
    assert_eq!(pusher.end().ok().lines().count(), 3);
}

#[test]
fn drop_oldest_drops_the_lowest_priority_and_never_waits() {
    let rig = Rig::with("--capacity 9 --heap 1KiB --limit 3 --when-full drop-oldest");
    rig.shell("$QUOIT push q -p 9 urgent && $QUOIT push q a b c d").ok();
    assert_eq!(rig.bodies("q"), ["urgent", "c", "d"]);
    rig.run("push q --delay 1h x y z").ok();
    rig.run("push q late").ends(4, "dropping the queue's ready messages would not make room");
    assert_eq!(rig.figures("q", "pushed dropped delayed"), json!([8, 5, 3]));
}

#[test]
fn a_push_is_as_persistent_as_its_queue_unless_it_says() {
    let rig = Rig::new();
    rig.shell("$QUOIT push q a && $QUOIT set q --transient && $QUOIT push q b && $QUOIT push q --persistent c").ok();
    let found: Vec<_> = rig.run("list q --json").json().iter().map(|message| message["persistent"].clone()).collect();
    assert_eq!(found, [true, false, true]);
}

#[test]
fn a_running_worker_follows_the_queues_schedule_and_attempts() {
    let rig = Rig::new();
    let _worker = rig.attach("work q -- false", 2);
    rig.run("set q --retry 1h --max-attempts 3").ok();
    rig.run("push q slow").ok();
    until(|| rig.figures("q", "delayed") == json!([1]));
    rig.run("set q --retry 0s").ok();
    rig.run("push q quick").ok();
    until(|| rig.figures("q", "delayed dead failed") == json!([1, 1, 4]));
    rig.run("set q --keep-dead 1ms").ok();
    until(|| rig.figures("q", "dead expired") == json!([0, 1]));
    assert_eq!(rig.bodies("q"), ["slow"]);
}

#[test]
fn a_new_lease_takes_back_what_is_held_already() {
    let rig = Rig::new();
    rig.run("push q a").ok();
    let _held = rig.queue().consumer("silent").unwrap().take().unwrap().into_owned();
    rig.run("take q").ends(3, "");
    rig.run("set q --lease 200ms").ok();
    assert_eq!(rig.run("take q --timeout 1m").ok(), "a\n");
}
