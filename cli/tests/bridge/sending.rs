//! `--to`.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::rig::{PATIENCE, numbers, until};
use crate::server::Server;
use crate::site::{Site, stop};

#[test]
fn a_missing_stream_is_a_work_queue_and_ids_are_kept() {
    let (server, site) = (Server::new(), Site::new());
    let id = site.run("push q --delay 300ms late").ok();
    assert!(!site.send(&server).ends(0, "created stream").stderr.contains("warning"));
    let config = &server.stream()["config"];
    assert_eq!([&config["retention"], &config["discard"], &config["storage"]], ["workqueue", "new", "file"]);
    let message = &server.api("STREAM.MSG.GET.jobs", json!({ "seq": 1 }))["message"];
    let headers = String::from_utf8(BASE64_STANDARD.decode(message["hdrs"].as_str().unwrap()).unwrap()).unwrap();
    assert!(headers.contains(&format!("Nats-Msg-Id: {}\r\n", id.trim())), "{headers}");
}

#[test]
fn a_full_stream_holds_the_sender_back_and_loses_nothing() {
    let (server, here, there) = (Server::new(), Site::with("--capacity 300 --max-attempts 1"), Site::new());
    here.push(0..300);
    let mut sender = here.sender(&server.url(), "--max-messages 100 --until-empty");
    here.logs("the stream refuses messages");
    until(|| here.unfinished() == 200);
    assert_eq!(server.stored(), Some(100));
    let _receiver = there.receiver(&server.url(), "--ack stored");
    assert!(sender.wait().success());
    until(|| there.stats().ready == 300);
    let mut arrived: Vec<usize> = there.bodies("q").iter().map(|body| body.trim().parse().unwrap()).collect();
    arrived.sort_unstable();
    assert_eq!((arrived, here.stats().dead), ((0..300).collect(), 0));
}

#[test]
fn an_outage_costs_no_attempts_and_no_lease() {
    let (mut server, site) = (Server::new(), Site::with("--capacity 200 --max-attempts 1 --lease 1500ms"));
    let bridge = site.sender(&server.url(), "");
    site.push(0..50);
    until(|| site.unfinished() == 0);

    // The bridge waits for these receipts for longer than the lease, and then lets go.
    server.freeze();
    site.push(50..100);
    until(|| site.stats().in_flight > 1);
    until(|| site.stats().in_flight == 0);
    server.kill();
    site.logs("the connection is lost");
    let pushed = site.feed("push q --timeout 1ms", numbers(1000));
    assert_eq!(pushed.ends(4, "full").text().lines().count(), 150);
    assert!(site.run("list q --json").json().iter().all(|m| m["state"] == "ready" && m["requeue_count"] == 0));

    server.start();
    until(|| site.unfinished() == 0);
    stop(bridge);
    assert_eq!((server.stored(), site.stats().dead), (Some(250), 0));
}

#[test]
fn the_stream_drops_what_a_killed_bridge_sends_again() {
    let (server, site) = (Server::new(), Site::new());
    site.push(0..100);
    fs::copy(site.path("q"), site.path("before")).unwrap();
    site.send(&server).ends(0, "sent 100 messages, of which the stream already had 0");
    // The copy is what a bridge leaves if it dies before any receipt.
    let again = site.run(&format!("bridge before --to {} --subject jobs --until-empty", server.url()));
    again.ends(0, "sent 100 messages, of which the stream already had 100");
    assert_eq!(server.stored(), Some(100));
}

#[test]
fn a_signal_leaves_unconfirmed_messages_as_they_were() {
    let (server, site) = (Server::new(), Site::with("--capacity 10 --max-attempts 1"));
    site.run("push q --delay 1h later").ok();
    let mut bridge = site.sender(&server.url(), "--until-empty");
    site.logs("created stream");
    server.freeze();
    site.push(0..5);
    until(|| site.stats().in_flight > 0);
    bridge.signal(Signal::INT);
    assert_eq!(bridge.wait().signal(), Some(libc::SIGINT));
    assert_eq!((site.stats().ready, site.stats().dead), (5, 0));
    server.thaw();
}

#[test]
fn a_deleted_stream_is_made_again_and_a_deleted_store_is_noticed() {
    let (server, site) = (Server::new(), Site::new());
    let other = site.queue.store().create_queue("other").unwrap();
    let bridges = [site.sender(&server.url(), ""), site.receiver(&server.url(), "-q other --ack stored")];
    let consumer = other.consumer("test").unwrap();
    for body in ["first", "second"] {
        site.run(&format!("push q {body}")).ok();
        let job = consumer.take_timeout(PATIENCE).unwrap();
        assert_eq!(job.body(), body.as_bytes());
        job.finish().unwrap();
        until(|| site.unfinished() == 0);
        // If the stream is made again while the server is still deleting it, the server deletes the new one's files.
        bridges.iter().for_each(|bridge| bridge.signal(Signal::STOP));
        assert_eq!(server.api("STREAM.DELETE.jobs", Value::Null)["success"], true);
        bridges.iter().for_each(|bridge| bridge.signal(Signal::CONT));
    }
    fs::remove_file(site.path("q")).unwrap();
    assert_eq!(bridges.map(|mut bridge| bridge.wait().code()), [Some(1); 2]);
    assert_eq!(site.log().matches("deleted or replaced").count(), 2);
}
