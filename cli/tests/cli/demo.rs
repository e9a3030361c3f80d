//! `demo`.

use std::fs;
use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use quoit::{Pinning, Queue};
use rustix::process::Signal;

use crate::rig::{Rig, Running, until};

/// The number that follows `name` in the report.
fn figure(report: &str, name: &str) -> u64 {
    let line = report.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

/// The processes that run in the rig's directory: the demo and its children.
fn processes(rig: &Rig) -> Vec<PathBuf> {
    let home = rig.path("").canonicalize().unwrap();
    let all = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path());
    all.filter(|dir| dir.join("cwd").read_link().is_ok_and(|cwd| cwd == home)).collect()
}

/// Starts a demo, and waits for its processes.
fn start(rig: &Rig, messages: u64) -> Running {
    let mut demo = Running(rig.command(&format!("demo -n {messages} --dir")).arg(rig.path("")).spawn().unwrap());
    until(|| {
        if let Some(status) = demo.0.try_wait().unwrap() {
            panic!("the demo ended ({status}): {:?}", demo.0.stderr.take().map(std::io::read_to_string));
        }
        processes(rig).len() >= 5
    });
    demo
}

#[test]
fn nothing_is_lost_on_one_core_or_all() {
    let rig = Rig::empty();
    for prefix in [String::new(), format!("taskset -c {}", Pinning::allowed()[0])] {
        let report = rig.shell(&format!("{prefix} $QUOIT demo -n 50000")).ok();
        assert_eq!(["sent", "arrived", "lost", "corrupt"].map(|name| figure(&report, name)), [50_000, 50_000, 0, 0]);
        assert!(["rate", "killed", "redeliveries"].iter().all(|name| figure(&report, name) > 0), "{report}");
    }
}

#[test]
fn it_fits_a_containers_shared_memory() {
    let rig = Rig::empty();
    let script = "mount --bind small /dev/shm && $QUOIT demo -n 1000 > /dev/null && ls -A small";
    if let Some(ran) = rig.with_tmpfs("64m", script) {
        assert_eq!(ran.ends(0, "/dev/shm/").text(), "");
    }
}

#[test]
fn it_fails_if_a_message_goes_missing() {
    let rig = Rig::empty();
    let mut demo = start(&rig, 500_000);
    let store = rig.path("").read_dir().unwrap().next().unwrap().unwrap().path().join("demo.quoit");
    Queue::open(store)
        .unwrap()
        .consumer("thief")
        .unwrap()
        .take_timeout(crate::rig::PATIENCE)
        .unwrap()
        .finish()
        .unwrap();
    assert_eq!(demo.wait().code(), Some(1));
    let mut report = String::new();
    demo.0.stdout.take().unwrap().read_to_string(&mut report).unwrap();
    assert_eq!(figure(&report, "lost"), 1);
}

#[test]
fn its_workers_are_pinned_and_a_signal_leaves_nothing_behind() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::KILL] {
        let rig = Rig::empty();
        let mut demo = start(&rig, 100_000_000);
        let is_pinned_worker = |status: String| {
            let cpus = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:\t"));
            status.starts_with("Name:\tdemo-0") && cpus.is_some_and(|cpus| cpus.parse::<usize>().is_ok())
        };
        until(|| {
            let threads = processes(&rig).into_iter().flat_map(|dir| dir.join("task").read_dir()).flatten().flatten();
            threads.flat_map(|thread| fs::read_to_string(thread.path().join("status"))).any(is_pinned_worker)
        });
        demo.signal(signal);
        assert_eq!(demo.wait().signal(), Some(signal.as_raw()));
        until(|| processes(&rig).is_empty());
        assert!(signal == Signal::KILL || rig.path("").read_dir().unwrap().count() == 0);
    }
}
