//! `result`, and the results and progress of jobs.

use std::fs;

use serde_json::{Value, json};

use crate::rig::{Ran, Rig, Running, numbers, until};

fn keeping() -> Rig {
    Rig::with("--capacity 1000 --heap 1MiB --transient --keep-results 1h")
}

fn push(rig: &Rig, words: &str) -> String {
    rig.run(&format!("push q {words}")).ok().trim().into()
}

/// Demands this status and these words, and gives the JSON answer without its id.
#[track_caller]
fn answer(rig: &Rig, id: &str, status: i32, words: &str) -> Value {
    let plain = rig.run(&format!("result q {id}"));
    assert!(plain.ends(status, words).stdout.is_empty() || status == 0);
    let mut object: Value =
        serde_json::from_str(&rig.run(&format!("result q {id} --json")).ends(status, words).text()).unwrap();
    assert_eq!(object.as_object_mut().unwrap().remove("id").unwrap(), id);
    object
}

#[test]
fn fifty_of_fifty_results_are_found_after_the_submitter_has_gone() {
    let rig = keeping();
    let ids = rig.feed("push q", numbers(50)).ok();
    rig.run("work q -j 2 --until-empty -- sed s/^/done-/").ok();
    let found: Vec<_> = ids.lines().map(|id| rig.run(&format!("result q {id}")).ok()).collect();
    assert_eq!(found, (0..50).map(|number| format!("done-{number}")).collect::<Vec<_>>());
    assert!(rig.run("stats q").ok().contains("used 50 (0 messages, 50 kept results"));
}

#[test]
fn each_fate_has_its_words_and_its_status() {
    let rig = keeping();
    let (consumer, id) = (rig.queue().consumer("worker").unwrap(), push(&rig, "a"));
    assert_eq!(answer(&rig, &id, 3, &format!("message {id} is waiting")), json!({ "state": "waiting" }));
    rig.run(&format!("result q {id} --timeout 20ms")).ends(3, "waiting");
    let job = consumer.take().unwrap();
    job.progress_with("half").unwrap();
    assert_eq!(
        answer(&rig, &id, 3, &format!("message {id} is running: half")),
        json!({ "state": "running", "progress": "half" })
    );
    job.dead_letter("no good").unwrap();
    let dead = json!({ "state": "dead", "reason": "no good", "cause": "rejected" });
    assert_eq!(answer(&rig, &id, 6, "is a dead letter: no good"), dead);
    rig.run(&format!("requeue q {id}")).ok();
    consumer.take().unwrap().finish_with(b"\xff\0\n").unwrap();
    assert_eq!(answer(&rig, &id, 0, ""), json!({ "state": "finished", "result_base64": "/wAK" }));
    assert_eq!(rig.run(&format!("result q {id}")).stdout, b"\xff\0\n");

    let removed = push(&rig, "b");
    rig.run(&format!("remove q {removed}")).ok();
    assert_eq!(answer(&rig, &removed, 6, "was removed"), json!({ "state": "removed" }));
    for unknown in ["0", "1", "f"] {
        assert_eq!(
            answer(&rig, &unknown.repeat(32), 7, "is unknown: the store never had it"),
            json!({ "state": "unknown" })
        );
    }
    rig.run("result q 17").ends(2, "17");
    rig.run(&format!("result q {id} -q missing")).ends(1, "missing");
    rig.run("set q --keep-results none").ok();
    answer(&rig, &id, 7, "its result is gone, since no queue has --keep-results");
}

#[test]
fn it_waits_for_a_job_and_shows_its_progress() {
    let rig = Rig::with("--capacity 10 --heap 64KiB --keep-results 1h --max-attempts 1");
    let (good, bad) = (push(&rig, "0"), push(&rig, "1"));
    let mut waiting = [&good, &bad].map(|id| rig.attach(&format!("result q {id} --timeout 60s"), 1));
    let script =
        "echo oops >&2; echo 'quoit-progress: 1 of 2' >&2; until [ -e go ]; do sleep 0.01; done; echo out; exit $(cat)";
    let _worker = Running(rig.command("work q -- sh -c").arg(script).spawn().unwrap());
    until(|| rig.run(&format!("result q {good}")).stderr.ends_with("running: 1 of 2\n"));
    assert!(rig.run("list q").ok().contains("[progress 1 of 2]"));
    fs::write(rig.path("go"), "").unwrap();
    assert_eq!(waiting[0].end().ok(), "out\n");
    waiting[1].end().ends(6, ": oops\n");
}

#[test]
fn a_pipelines_result_is_kept_by_the_queue_in_which_it_ends() {
    let rig = Rig::new();
    rig.run("create q --if-missing -q last --keep-results 1h").ok();
    let pipeline = r#"
        store = "q"
        [[processor.default.step]]
        then = "last"
        [[processor.last.step]]
        run = ["tr", "a-z", "A-Z"]
        output = "result"
        then = "finish""#;
    fs::write(rig.path("p.toml"), pipeline).unwrap();
    let id = push(&rig, "hello");
    rig.run("run p.toml --until-empty").ok();
    assert_eq!(rig.run(&format!("result q {id}")).ok(), "HELLO");
}

#[test]
fn a_user_who_may_only_read_can_wait_for_a_result() {
    let rig = keeping();
    if !rig.shell("unshare -U true").status.success() {
        return crate::skip::not_tested("this machine forbids user namespaces");
    }
    let (id, consumer) = (push(&rig, "a"), rig.queue().consumer("worker").unwrap());
    rig.shell("chmod 0444 q").ok();
    // It has no capabilities, so that even root may only read.
    let reader = |words: &str| -> Ran { rig.shell(&format!("unshare -U $QUOIT {words}")) };
    reader("take q").ends(1, "Permission denied");
    reader(&format!("result q {id} --timeout 20ms")).ends(3, "waiting");
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| reader(&format!("result q {id} --timeout 60s")).ok());
        std::thread::sleep(std::time::Duration::from_millis(100));
        consumer.take().unwrap().finish_with("42").unwrap();
        assert_eq!(waiting.join().unwrap(), "42");
    });
}
