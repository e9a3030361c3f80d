//! Queues that are closed, deleted or limited under a bridge.

use crate::rig::until;
use crate::server::Server;
use crate::site::{Site, eventually, stocked};

#[test]
fn a_sender_ends_once_its_closed_queue_has_drained() {
    let (server, site) = (Server::new(), Site::new());
    site.push(0..50);
    let mut bridge = site.sender(&server.url(), "");
    site.shell("$QUOIT push q --delay 200ms late && $QUOIT close q").ok();
    assert!(bridge.wait().success());
    assert_eq!((server.stored(), site.stats().finished), (Some(51), 51));
    site.logs("is closed, and has drained");
}

#[test]
fn a_sender_fails_when_its_queue_is_deleted() {
    let (server, site) = (Server::new(), Site::new());
    let mut bridge = site.sender(&server.url(), "");
    site.logs("created stream");
    site.run("delete q -q default").ok();
    assert_eq!(bridge.wait().code(), Some(1));
    site.logs("has been deleted");
}

#[test]
fn a_receiver_leaves_in_the_stream_what_a_closed_queue_does_not_have() {
    let (server, site) = (stocked(20), Site::with("--capacity 99 --heap 1MiB --limit 5"));
    let mut bridge = site.receiver(&server.url(), "--ack-wait 1h");
    until(|| site.stats().ready == 5);
    site.run("close q").ok();
    assert_eq!(site.run("take q --all --raw").ok(), "0\n1\n2\n3\n4\n");
    assert!(bridge.wait().success());
    Site::new().fetch(&server).ends(0, "received 15 messages");
}

#[test]
fn a_receiver_gives_back_what_was_deleted_with_its_queue() {
    let (server, site) = (stocked(10), Site::new());
    let mut bridge = site.receiver(&server.url(), "--ack-wait 2s");
    until(|| site.stats().ready == 10);
    site.run("delete q -q default --force").ok();
    assert_eq!(bridge.wait().code(), Some(1));
    site.logs("has been deleted");
    Site::new().fetch(&server).ends(0, "received 10 messages");
}

#[test]
fn a_receiver_makes_no_queue_drop_its_oldest() {
    for (sizes, ack) in [("--capacity 99 --limit 5", "finished"), ("--capacity 5", "stored")] {
        let (server, site) = (stocked(20), Site::with(&format!("{sizes} --heap 1MiB --when-full drop-oldest")));
        let _bridge = site.receiver(&server.url(), &format!("--ack {ack}"));
        until(|| site.stats().pushed >= 5);
        let _workers = site.workers();
        eventually(|| server.stored() == Some(0) && site.unfinished() == 0);
        assert_eq!((site.stats().finished, site.stats().dropped), (20, 0), "{ack}");
    }
}
