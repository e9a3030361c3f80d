//! `resize`, `--max-size`, and what a full store says.

use serde_json::json;

use crate::rig::{Rig, numbers};

const SIZES: &str = "capacity heap peers max_size file_size";

#[test]
fn a_resize_lets_a_waiting_push_in_and_a_running_take_follows() {
    let rig = Rig::with("--capacity 2 --heap 1KiB --peers 8 -q default -q other");
    let mut taker = rig.attach("take q -q other --follow", 2);
    let line = taker.lines();
    rig.run("push q a b").ok();
    let mut pusher = rig.attach("push q c d", 2);
    assert_eq!(rig.run("resize q --capacity 100 --heap 1MiB --peers 20").ok(), "");
    assert_eq!(pusher.end().ok().lines().count(), 2);
    assert_eq!(rig.figures("q", "capacity heap peers"), json!([100, 1 << 20, 20]));
    let large = "x".repeat(500_000);
    rig.feed("push q -q other", &large).ok();
    assert!(line() == large);
    assert_eq!(rig.bodies("q"), ["a", "b", "c", "d"]);
    rig.run("check q").ok();
}

#[test]
fn a_store_whose_peers_have_run_out_can_be_given_more() {
    let rig = Rig::with("--capacity 9 --heap 1KiB --peers 4");
    let queue = rig.queue();
    let _producers: Vec<_> = std::iter::from_fn(|| queue.producer().ok()).collect();
    rig.run("push q a").ends(1, "all 4 peers");
    assert_eq!(rig.figures("q", "peers_used"), json!([4]));
    let before = rig.figures("q", SIZES);
    for (flags, cause) in [
        ("--capacity 8", "cannot shrink"),
        ("--heap 100GiB", "the heap cannot grow"),
        ("--keys 99999999", "keys"),
        ("--max-size 1KiB", "max_size is 1024 bytes"),
    ] {
        rig.run(&format!("resize q --peers 8 {flags}")).ends(1, cause);
        assert_eq!(rig.figures("q", SIZES), before, "{flags}");
    }
    rig.run("resize q --peers 8 --capacity 20 --keys 100").ok();
    assert_eq!(rig.figures("q", "peers capacity keys"), json!([8, 20, 100]));
    rig.run("push q a").ok();
}

#[test]
fn sizes_that_make_no_sense_change_nothing() {
    let rig = Rig::with("--capacity 10 --heap 64KiB --peers 8");
    let before = rig.figures("q", SIZES);
    for (words, status, cause) in [
        ("resize q", 2, "--capacity"),
        ("resize q --heap lots", 2, "expected a size"),
        ("resize q --max-size unlimited", 2, "expected a size"),
        ("resize q --capacity 9 --heap 1MiB", 1, "cannot shrink: its capacity is 10"),
        ("resize q --capacity 99 --heap 1KiB", 1, "cannot shrink: its heap is 65536"),
        ("resize q --peers 4", 1, "cannot shrink"),
        ("resize q --capacity 99 --peers 99999", 1, "peers"),
        ("resize q --capacity 99999999999", 1, "capacity"),
        ("resize q --heap 100GiB", 1, "the heap cannot grow to 107374182400 bytes"),
        ("resize q --max-size 0", 1, "max_size is 0 bytes"),
        ("resize q --heap 8MiB --max-size 4MiB", 1, "max_size is 4194304 bytes"),
        ("create q --if-missing --capacity 99 -q new --limit 0", 1, "the limit is 0"),
        ("create q --if-missing --capacity 99 -q new -q default --lease 1s", 1, "which only `set` changes"),
        ("create other --max-size 1KiB", 1, "max_size is 1024 bytes"),
    ] {
        rig.run(words).ends(status, cause);
        assert_eq!(rig.figures("q", SIZES), before, "{words}");
    }
    assert!(!rig.path("other").exists());
}

#[test]
fn a_full_filesystem_refuses_a_resize_and_ends_growth() {
    let script = "$QUOIT create small/q --capacity 10 --heap 1KiB --max-size 1GiB && ! $QUOIT resize small/q --heap 9MiB \
        && { seq 99999 | $QUOIT push small/q --timeout 0 >/dev/null; echo $?; $QUOIT check small/q; }";
    let Some(ran) = Rig::empty().with_tmpfs("2m", script) else { return };
    assert!(ran.ends(0, "there is no space").ends(0, "the file cannot grow").text().starts_with("4\nok: "));
}

#[test]
fn create_and_load_grow_a_store_that_is_smaller_than_they_ask() {
    let rig = Rig::with("--capacity 2 --heap 1KiB --peers 8");
    rig.run("push q a b").ok();
    rig.run("create q --if-missing --capacity 3 --heap 8KiB --peers 4").ok();
    assert_eq!(rig.figures("q", "capacity heap peers"), json!([3, 8192, 8]));
    rig.feed("load q --capacity 4 --heap 1KiB --max-size 9MiB", rig.run("dump q").ok()).ok();
    assert_eq!(rig.figures("q", "ready capacity heap max_size"), json!([4, 4, 8192, 9 << 20]));
}

#[test]
fn with_a_maximum_size_it_grows_by_itself_and_no_further() {
    let rig = Rig::with("--capacity 4 --heap 1KiB --max-size 2MiB --transient");
    rig.feed("push q --file - --timeout 0", vec![b'x'; 200_000]).ok();
    let ran = rig.feed("push q --timeout 0", numbers(20_000));
    let pushed = ran.ends(4, "cannot grow within its max_size of 2097152 bytes").text().lines().count();
    assert!(pushed > 1000 && rig.path("q").metadata().unwrap().len() <= 2 << 20, "{pushed}");

    rig.shell("$QUOIT dump q | $QUOIT load new").ok();
    let kept = "ready capacity max_size";
    assert_eq!(rig.figures("new", kept), rig.figures("q", kept));

    rig.run("resize q --max-size 4MiB").ok();
    rig.run("push q --timeout 0 more").ok();
    rig.run("resize q --max-size none").ok();
    assert_eq!(rig.figures("q", "ready max_size"), json!([pushed + 2, null]));
}

#[test]
fn full_says_what_is_full_and_what_holds_it() {
    let rig = Rig::with("--capacity 6 --heap 16KiB -q default -q logs");
    let large = "x".repeat(12_000);
    rig.feed("push q -q logs", &large).ok();
    let ran = rig.feed("push q --timeout 0", &large);
    ran.ends(4, r#"bytes of the store's heap are in use: 1 ready in queue "logs""#);
    rig.run("set q --limit 2").ok();
    rig.run("push q --timeout 20ms a b c")
        .ends(4, r#"body 3: the queue is full after 20ms: queue "default" is at its limit of 2"#);
    let ran = rig.run("push q -q logs --timeout 0 --delay 1h a b c d");
    ran.ends(4, r#"6 of the store's 6 slots are in use: 3 delayed in queue "logs", 2 ready in queue "default""#);
}
