//! `create`, and the help.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::rig::Rig;

#[test]
fn the_defaults_fit_a_containers_shared_memory() {
    let rig = Rig::with("");
    let stats = &rig.run("stats q --json").json()[0];
    assert_eq!([&stats["capacity"], &stats["slot_size"], &stats["max_attempts"]], [16_384, 256, 10]);
    let file = rig.path("q").metadata().unwrap();
    assert_eq!(file.permissions().mode() & 0o777, 0o600);
    assert!(file.len() < 32 << 20);
}

#[test]
fn every_flag_has_its_effect() {
    let rig = Rig::empty();
    let flags = "--capacity 7 --slot-size 1KiB --heap 1MiB --lease 30s --max-attempts unlimited --fifo --mode 0660";
    rig.shell(&format!("umask 077; $QUOIT create q -q a -q b {flags}")).ok();
    let stats = &rig.run("stats q -q b --json").json()[0];
    let found = ["capacity", "slot_size", "heap", "lease_ms", "max_attempts", "fifo"].map(|field| &stats[field]);
    assert_eq!(json!(found), json!([7, 1024, 1 << 20, 30_000, null, true]));
    assert_eq!(rig.path("q").metadata().unwrap().permissions().mode() & 0o777, 0o660);
    rig.run("push q x").ends(1, r#"there is no queue "default"; the store has "a", "b""#);
}

#[test]
fn it_never_overwrites_and_adds_only_when_asked() {
    let rig = Rig::with("--capacity 10 --heap 64KiB --if-missing");
    rig.run("push q kept").ok();
    rig.run("create q -q more").ends(1, "already exists");
    rig.run("create q -q more --if-missing --slot-size 512").ends(0, "keeps its --slot-size of 256");
    rig.run("create q --if-missing --fifo").ends(1, "is a priority queue");
    rig.run("push q -q more other").ok();
    assert_eq!(rig.bodies("q"), ["kept"]);
}

#[test]
fn bad_settings_make_no_file() {
    let rig = Rig::empty();
    rig.run("create q --heap lots").ends(2, "like 4096, 512KiB or 64MiB");
    rig.run("create q --lease 5").ends(2, "with its unit");
    rig.run("create q --max-attempts many").ends(2, "unlimited");
    rig.run("create q --mode 999").ends(2, "octal");
    rig.run("create q --capacity 0").ends(1, "capacity");
    rig.run("create q --heap 1KiB --max-attempts 0").ends(1, "max_attempts");
    assert_eq!(rig.path("").read_dir().unwrap().count(), 0);
}
