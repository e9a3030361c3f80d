//! `--from`.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::rig::{PATIENCE, until};
use crate::server::Server;
use crate::site::{Site, eventually, stocked, stop};

/// Long enough for a bridge to take more, if it were going to.
const WHILE: Duration = Duration::from_millis(300);

#[test]
fn hosts_divide_the_work_and_end_when_it_is_done() {
    let (server, sites) = (stocked(300), [Site::new(), Site::new()]);
    let bridges = sites.each_ref().map(|site| site.receiver(&server.url(), "--until-empty"));
    until(|| sites.iter().all(|site| site.stats().ready > 0));
    let _workers = sites.each_ref().map(Site::workers);
    assert_eq!(bridges.map(|mut bridge| bridge.wait().code()), [Some(0); 2]);
    let mut done = sites.each_ref().map(Site::done).concat();
    done.sort_unstable();
    assert_eq!((done, server.stored()), ((0..300).collect(), Some(0)));
}

#[test]
#[ignore = "slow"]
fn only_so_many_are_taken_ahead() {
    let server = stocked(200);
    for (flags, ahead, left) in [("", 32, 200), ("--ahead 5", 5, 200), ("--ahead 7 --ack stored", 7, 193)] {
        let site = Site::new();
        let bridge = site.receiver(&server.url(), flags);
        until(|| site.stats().ready >= ahead);
        eventually(|| server.stored() == Some(left));
        sleep(WHILE);
        assert_eq!((site.stats().ready, server.stored()), (ahead, Some(left)), "{flags}");
        stop(bridge);
    }
}

#[test]
#[ignore = "slow"]
fn a_slow_worker_keeps_its_message() {
    let (server, slow, idle) = (stocked(2), Site::new(), Site::new());
    let _bridge = slow.receiver(&server.url(), "--ack-wait 2s");
    let consumer = slow.queue.consumer("test").unwrap();
    let job = consumer.take_timeout(PATIENCE).unwrap();
    until(|| slow.stats().ready == 1);
    let mut other = idle.receiver(&server.url(), "--until-empty");
    sleep(Duration::from_millis(3500));
    assert_eq!((&server.consumer()["delivered"]["consumer_seq"], server.stored()), (&json!(2), Some(2)));
    job.finish().unwrap();
    slow.run("take q").ok();
    assert!(other.wait().success());
    idle.logs("received 0 messages");
}

#[test]
fn a_dead_letter_stays_here_and_leaves_the_stream() {
    let (server, site) = (stocked(3), Site::new());
    let mut bridge = site.receiver(&server.url(), "--until-empty");
    let consumer = site.queue.consumer("test").unwrap();
    let take = || consumer.take_timeout(PATIENCE).unwrap();
    take().dead_letter("no").unwrap();
    assert!(site.queue.remove(take().id()).unwrap());
    // Neither a retry nor a move to another queue is an end.
    take().requeue().unwrap();
    take().forward(&site.queue.store().create_queue("next").unwrap()).unwrap();
    eventually(|| server.stored() == Some(1));
    sleep(WHILE);
    assert_eq!(server.stored(), Some(1));
    assert_eq!(site.run("take q -q next --raw").ok(), "2\n");
    assert!(bridge.wait().success());
    assert_eq!((site.bodies("q --state dead"), server.stored()), (vec!["0\n".to_string()], Some(0)));
}

#[test]
fn a_stopping_bridge_gives_back_what_nobody_has_begun() {
    let (server, leaving, staying) = (stocked(10), Site::new(), Site::new());
    let mut bridge = leaving.receiver(&server.url(), "--ack-wait 1h");
    let consumer = leaving.queue.consumer("test").unwrap();
    let job = consumer.take_timeout(PATIENCE).unwrap();
    until(|| leaving.stats().ready == 9);
    bridge.signal(Signal::TERM);
    until(|| leaving.stats().ready == 0);
    job.finish().unwrap();
    assert!(bridge.wait().success());
    leaving.logs("gave back 9");
    staying.fetch(&server).ends(0, "received 9 messages");
}

#[test]
fn a_full_store_leaves_the_work_to_others() {
    let (server, full, roomy) = (stocked(20), Site::with("--capacity 4"), Site::new());
    full.push(100..104);
    let _bridge = full.receiver(&server.url(), "--ack-wait 1h");
    full.logs("the store is full");
    let mut bridge = roomy.receiver(&server.url(), "--until-empty");
    let _roomy_workers = roomy.workers();
    until(|| roomy.done().len() >= 19);
    let _full_workers = full.workers();
    assert!(bridge.wait().success());
    until(|| full.done().len() + roomy.done().len() == 24);
}

#[test]
fn wildcards_gather_several_subjects() {
    let (server, here, there) = (Server::new(), Site::new(), Site::new());
    let bridge = "bridge q --until-empty --subject";
    let gather = format!("{bridge} jobs.> --from {} --ack stored --stream all", server.url());
    there.run(&gather).ends(0, "created stream \"all\"");
    for subject in ["jobs.a", "jobs.語.b"] {
        here.run(&format!("push q {subject}")).ok();
        here.run(&format!("{bridge} {subject} --to {}", server.url())).ok();
    }
    there.run(&gather).ok();
    assert_eq!(there.bodies("q"), ["jobs.a", "jobs.語.b"]);
}

#[test]
#[ignore = "slow"]
fn no_normal_end_of_a_request_is_a_failure() {
    // Requests end at their count, with bytes to spare, and at their size.
    let (server, here, there) = (stocked(100), Site::new(), Site::with("--capacity 200 --heap 32MiB"));
    here.feed("push q", format!("{}\n", "x".repeat(900_000)).repeat(3)).ok();
    here.send(&server).ok();
    server.create_consumer("quoit_jobs", json!({ "max_batch": 7, "max_bytes": 1_500_000 }));
    let ran = there.fetch(&server);
    assert!(!ran.ends(0, "received 103 messages").stderr.contains("warning"), "{}", ran.stderr);
}
