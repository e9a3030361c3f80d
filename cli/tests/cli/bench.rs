//! `bench`.

use std::fs;
use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use quoit::{Pinning, Queue};
use rustix::process::Signal;
use serde_json::Value;

use crate::rig::{Rig, Running, until};

/// A rig with a directory `stores`, for the stores that would be on tmpfs.
fn rig() -> Rig {
    let rig = Rig::empty();
    fs::create_dir(rig.path("stores")).unwrap();
    rig
}

fn entries(dir: PathBuf) -> Vec<PathBuf> {
    fs::read_dir(dir).unwrap().flatten().map(|entry| entry.path()).collect()
}

/// The processes that work in a sample's directory under `stores`.
fn children(rig: &Rig) -> usize {
    let stores = rig.path("stores").canonicalize().unwrap();
    entries("/proc".into())
        .iter()
        .flat_map(|dir| dir.join("cwd").read_link())
        .filter(|cwd| cwd.starts_with(&stores))
        .count()
}

fn start(rig: &Rig) -> Running {
    let bench = rig.start("bench --tmpfs stores");
    until(|| children(rig) >= 2);
    bench
}

#[test]
fn it_measures_every_case_and_leaves_only_the_plots() {
    let rig = rig();
    let report = &rig.run("bench --quick --json --tmpfs stores --plots plots").ends(0, "100%").json()[0];
    let rows = report["rows"].as_array().unwrap();
    let has = |field: &str, value: Value| rows.iter().any(|row| row["case"][field] == value);
    assert!(has("size", 8.into()) && has("size", (1 << 20).into()) && has("levels", 10.into()));
    assert!(has("batch", 64.into()) && has("consumers", 4.into()) && has("pattern", "round_trip".into()));
    for row in rows {
        let result = &row["results"][0];
        assert!(result["messages_per_second"].is_f64() && result["samples"][0]["verified"].as_u64() > Some(0), "{row}");
        if row["group"] == "one_way" || row["group"] == "round_trip" {
            let times = ["p50", "p99", "p99_99", "max"].map(|at| result["latency_ns"][at].as_u64().unwrap());
            assert!(times[0] > 0 && times.is_sorted(), "{row}");
        }
        // However late the sender is, it leaves out none of those that are due in the 4 ms.
        if let Some(rate) = row["case"]["pattern"]["paced"].as_u64() {
            assert_eq!(result["latency_ns"]["count"], rate * 4 / 1000, "{row}");
        }
    }
    for plot in ["throughput", "sizes", "latency"] {
        assert!(fs::read_to_string(rig.path(&format!("plots/{plot}.svg"))).unwrap().starts_with("<svg"));
    }
    assert_eq!([rig.path(""), rig.path("stores")].map(|dir| entries(dir).len()), [2, 0]);
}

#[test]
fn it_works_on_one_core() {
    let ran = rig().shell(&format!("taskset -c {} $QUOIT bench --quick", Pinning::allowed()[0]));
    let table = ran.ends(0, "one CPU").text();
    assert!(["1 CPU,", "4 to 4", "p99.99", "was verified"].iter().all(|words| table.contains(words)), "{table}");
    assert!(!table.contains("spinning") && !table.contains("near"), "{table}");
}

#[test]
fn it_fails_if_a_message_is_not_one_that_it_sent() {
    let rig = rig();
    let mut bench = start(&rig);
    until(|| {
        for queue in entries(rig.path("stores")).iter().flat_map(|dir| Queue::open(dir.join("lane-0"))) {
            _ = queue.producer().and_then(|mut producer| producer.try_push(&[7; 64]));
        }
        bench.0.try_wait().unwrap().is_some()
    });
    let mut complaint = String::new();
    bench.0.stderr.take().unwrap().read_to_string(&mut complaint).unwrap();
    assert!(bench.wait().code() == Some(1) && complaint.contains("verification failed"), "{complaint}");
    assert_eq!((children(&rig), entries(rig.path("stores")).len()), (0, 0));
}

#[test]
fn a_signal_leaves_nothing_behind() {
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        let rig = rig();
        let mut bench = start(&rig);
        bench.signal(signal);
        assert_eq!(bench.wait().signal(), Some(signal.as_raw()));
        until(|| children(&rig) == 0);
        assert!(signal == Signal::KILL || entries(rig.path("stores")).is_empty());
    }
}

#[test]
fn a_directory_that_will_not_do_is_refused_at_once() {
    let rig = rig();
    fs::write(rig.path("file"), "").unwrap();
    rig.run("bench --tmpfs missing").ends(1, "cannot make files in \"missing\"");
    rig.run("bench --disk /dev/shm").ends(1, "not on a disk");
    rig.run("bench --plots file").ends(1, "cannot make the directory \"file\"");
}
