//! Files and sizes that are refused, each with its own words.

use std::fs;

use crate::rig::{Rig, numbers};

const COMMANDS: [&str; 9] = [
    "push F x",
    "take F",
    "list F",
    "stats F",
    "check F",
    "dump F",
    "remove F --all",
    "requeue F --state dead",
    "load F",
];

#[test]
fn a_missing_store_shows_how_to_make_one() {
    let rig = Rig::empty();
    for command in &COMMANDS[..8] {
        rig.run(command).ends(1, "quoit create F");
    }
    rig.run("load F").ends(1, "the input is empty");
    assert!(!rig.path("F").exists());
}

#[test]
fn a_file_that_is_no_usable_store_is_left_as_it_is() {
    let rig = Rig::new();
    let store = fs::read(rig.path("q")).unwrap();
    let changed = |at: usize| {
        let mut bytes = store.clone();
        bytes[at] += 1;
        bytes
    };
    for (bytes, words) in [
        (Vec::new(), "it is empty"),
        (store[..100].to_vec(), "too short"),
        (store[..store.len() / 2].to_vec(), "too short"),
        (b"Dear diary,\n".repeat(100), "is not a Quoit store: found"),
        (changed(8), "needs a newer Quoit"),
        (changed(200), "is damaged"),
    ] {
        fs::write(rig.path("F"), &bytes).unwrap();
        for command in COMMANDS.iter().chain(&["create F --if-missing"]) {
            rig.run(command).ends(5, words);
        }
        rig.run("create F --heap 1KiB").ends(1, "already exists");
        assert!(fs::read(rig.path("F")).unwrap() == bytes);
    }
}

#[test]
fn a_body_may_be_as_large_as_the_limit_and_no_larger() {
    let rig = Rig::new();
    let limit = rig.queue().store().max_body();
    for words in ["push q --file -", "push q"] {
        rig.feed(words, vec![b'x'; limit + 1]).ends(1, "too large").ends(1, &limit.to_string());
        rig.feed(words, vec![b'x'; limit]).ok();
        assert_eq!(rig.run("take q --raw").ok().len(), limit);
    }
}

#[test]
fn endless_input_is_refused_without_being_kept() {
    let rig = Rig::new();
    for flags in ["", "--file -", "--jsonl", "--file /dev/zero"] {
        rig.shell(&format!("ulimit -d 100000; $QUOIT push q {flags} < /dev/zero")).ends(1, "too large");
    }
    fs::File::create(rig.path("huge")).unwrap().set_len(1 << 36).unwrap();
    rig.run("push q --file huge").ends(1, "too large: 68719476736 bytes");
    rig.run("push q --file absent").ends(1, "cannot open \"absent\"");
    rig.run("push q --file .").ends(1, "cannot read");
}

#[test]
fn a_full_queue_says_what_went_in() {
    let rig = Rig::with("--capacity 3 --heap 64KiB");
    let ran = rig.feed("push q --timeout 20ms", numbers(5));
    ran.ends(4, "line 4: the queue is full after 20ms: 3 of the store's 3 slots").ends(4, "pushed 3 messages");
    assert_eq!(ran.text().lines().count(), 3);
    rig.run("push q --timeout 0 more").ends(4, "full");
    assert_eq!(rig.run("take q --all").ok(), numbers(3));

    rig.feed("push q --file -", [0; 40_000]).ok();
    rig.feed("push q --file - --timeout 0", [0; 40_000]).ends(4, "of the 65536 bytes of the store's heap are in use");
}

#[test]
fn a_full_filesystem_says_what_is_needed_and_keeps_no_litter() {
    let rig = Rig::new();
    let script = "$QUOIT create small/q; status=$?; ls -A small; exit $status";
    if let Some(ran) = rig.with_tmpfs("1m", script) {
        assert_eq!(ran.ends(1, "there is no space").ends(1, "has 1048576 free").text(), "");
    }
    if let Some(ran) = rig.with_tmpfs("512k", "cp --sparse=always q small/q && $QUOIT push small/q x") {
        ran.ends(1, "there is no space");
    }
}

#[test]
fn a_persistent_push_to_memory_is_refused() {
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let (rig, path) = (Rig::empty(), dir.path().join("q").display().to_string());
    rig.run(&format!("create {path} --capacity 10 --heap 1KiB")).ok();
    rig.run(&format!("push {path} --persistent x")).ends(1, "tmpfs");
    rig.run(&format!("take {path}")).ends(3, "nothing to take");
}

#[test]
fn errors_never_repeat_control_characters() {
    let rig = Rig::new();
    let evil = "a\x1b[2J\u{9b}\x07";
    for words in ["take E", "take q -q E", "take q --timeout E", "remove q E", "list q --state E", "take q --E", "E"] {
        let ran = crate::rig::Ran::of(rig.command(&words.replace('E', evil)).env("CLICOLOR_FORCE", "1"), b"");
        assert!(!ran.status.success() && !ran.stderr.contains(['\u{9b}', '\x07']), "{words}: {ran:?}");
        assert!(!ran.stderr.contains("\x1b[2J"), "{words}: {ran:?}");
    }
    assert!(!rig.feed("push q --jsonl", evil).ends(1, r"a\x1b[2J").stderr.contains('\x1b'));
}

#[test]
fn no_command_panics_when_it_cannot_write() {
    let rig = Rig::new();
    rig.run("push q x").ok();
    for command in ["list q", "stats q", "dump q", "check q", "push q y", "take q"] {
        for redirection in [">&-", ">/dev/full"] {
            rig.shell(&format!("$QUOIT {command} {redirection}")).ends(1, "cannot write to standard output");
        }
    }
    rig.shell("$QUOIT take absent 2>/dev/full").ends(1, "");
    assert_eq!(rig.bodies("q"), ["x", "y", "y"]);
}
