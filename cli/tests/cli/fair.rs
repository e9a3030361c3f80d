//! Fair shares.

use serde_json::json;

use crate::rig::Rig;

fn stocked(flags: &str) -> Rig {
    let rig = Rig::with(&format!("--capacity 2000 --heap 1KiB --transient {flags}"));
    for priority in [10, 9, 8] {
        rig.feed(&format!("push q -p {priority}"), format!("{priority}\n").repeat(500)).ok();
    }
    rig
}

fn shares(taken: &str) -> [usize; 3] {
    ["10", "9", "8"].map(|priority| taken.lines().filter(|&line| line == priority).count())
}

#[test]
fn each_priority_gets_twice_the_share_of_the_one_below() {
    let rig = stocked("");
    assert_eq!(shares(&rig.run("take q -n 70").ok()), [70, 0, 0]);
    rig.run("set q --fair").ok();
    let found = shares(&rig.run("take q -n 350").ok());
    assert!(found.iter().zip([200, 100, 50]).all(|(found, due)| found.abs_diff(due) <= 5), "{found:?}");
    rig.run("set q --strict").ok();
    assert_eq!(shares(&rig.run("take q -n 70").ok()), [70, 0, 0]);
}

#[test]
fn takers_that_each_take_one_starve_nobody() {
    let rig = stocked("--fair");
    let found = shares(&rig.shell("for _ in $(seq 32); do $QUOIT take q; done").ok());
    assert!(found[0] > found[1] && found[1] > found[2] && found[2] > 0, "{found:?}");
}

#[test]
fn the_new_settings_are_set_shown_and_checked() {
    let (rig, fields) = (Rig::new(), "fair dedup_window_ms keep_results_ms");
    assert_eq!(rig.figures("q", fields), json!([false, 300_000, null]));
    rig.run("set q --fair --dedup-window 1h --keep-results 2m").ok();
    let shown = rig.run("stats q").ok();
    assert!(shown.contains("fair, persistent, max-attempts 10, dedup-window 1h, keep-results 2m\n"), "{shown}");
    for (words, status, cause) in [
        ("set q --fair --strict", 2, "cannot be used with"),
        ("set q --keep-results forever", 2, "expected a duration"),
        ("set q --strict --keep-results 0s", 1, "keep_results"),
        ("set q --strict --dedup-window 3years", 1, "two years"),
        ("create q --if-missing --strict", 1, "fair priorities"),
        ("create other --fifo --fair", 1, "cannot be fair"),
    ] {
        rig.run(words).ends(status, cause);
        assert_eq!(rig.figures("q", fields), json!([true, 3_600_000, 120_000]), "{words}");
    }
    rig.run("set q --strict --dedup-window 0s --keep-results none").ok();
    assert_eq!(rig.figures("q", fields), json!([false, 0, null]));
}
