//! Groups and de-duplication keys.

use std::ops::Range;

use rustix::process::Signal;
use serde_json::json;

use crate::rig::{PATIENCE, numbers, until};
use crate::server::Server;
use crate::site::Site;

const ROOMY: &str = "--capacity 1000 --heap 1MiB --transient";

fn push_group(site: &Site, group: &str, numbers: Range<usize>) {
    site.feed(&format!("push q --group {group}"), numbers.map(|number| format!("{number}\n")).collect::<String>()).ok();
}

#[test]
fn both_headers_arrive_and_empty_ones_are_malformed() {
    let (server, here, there) = (Server::new(), Site::new(), Site::new());
    let odd = " a,b=%41\r\nNats-Rollup: 語";
    here.feed("push q --jsonl", json!({ "body": "a", "group": odd, "dedup": odd }).to_string()).ok();
    here.send(&server).ok();
    server.request("jobs", b"Quoit-Group: \r\n", b"empty");
    there.fetch(&server).ends(0, "1 dead letter");
    let taken = &there.run("take q --json").json()[0];
    assert_eq!([&taken["group"], &taken["dedup"]], [odd; 2]);
}

#[test]
fn a_group_keeps_its_order_through_both_bridges() {
    let (server, here, there) = (Server::new(), Site::with(ROOMY), Site::with(ROOMY));
    push_group(&here, "a", 0..60);
    push_group(&here, "b", 100..160);
    here.feed("push q --group a -p 10", "60").ok();
    here.send(&server).ends(0, "sent 121 messages");
    let mut bridge = there.receiver(&server.url(), "--until-empty");
    let _workers = there.spawn(there.command("work q -j 3 -- sh -c").arg("echo $(cat) >> done"));
    assert!(bridge.wait().success());
    let (a, b): (Vec<_>, Vec<_>) = there.done().into_iter().partition(|&number| number < 100);
    assert_eq!((a, b), ((0..=60).collect(), (100..160).collect()));
}

#[test]
fn a_held_group_keeps_no_other_out() {
    let (server, here, there) = (Server::new(), Site::with(ROOMY), Site::with(ROOMY));
    push_group(&here, "a", 0..100);
    here.send(&server).ok();
    push_group(&here, "b", 100..101);
    here.send(&server).ok();
    let _bridge = there.receiver(&server.url(), "");
    let consumer = there.queue.consumer("test").unwrap();
    let held = [(); 2].map(|()| consumer.take_timeout(PATIENCE).unwrap());
    assert_eq!([held[0].body(), held[1].body()], [&b"0"[..], b"100"]);
}

#[test]
fn duplicates_are_acknowledged_and_add_nothing() {
    for ack in ["finished", "stored"] {
        let (server, site) = (Server::new(), Site::new());
        server.create_stream(json!({ "retention": "workqueue" }));
        site.run("push q --dedup ended old").ok();
        site.run("take q").ok();
        for (key, body) in [("k", "first"), ("k", "second"), ("ended", "again"), ("l", "last")] {
            server.request("jobs", format!("Quoit-Dedup: {key}\r\n").as_bytes(), body.as_bytes());
        }
        let mut bridge = site.receiver(&server.url(), &format!("--until-empty --ack {ack}"));
        until(|| site.stats().ready == 2);
        assert_eq!(site.run("take q --all").ok(), "first\nlast\n");
        assert!(bridge.wait().success());
        assert_eq!((site.unfinished(), server.stored()), (0, Some(0)), "{ack}");
    }
}

#[test]
fn a_key_is_the_streams_id() {
    let (server, sites) = (Server::new(), [Site::new(), Site::new()]);
    for (site, had) in sites.iter().zip(0..) {
        site.run("push q --dedup order-17 pay").ok();
        site.send(&server).ends(0, &format!("sent 1 message, of which the stream already had {had}"));
    }
    assert_eq!(server.request("jobs", b"Nats-Msg-Id: order-17\r\n", b"pay")["duplicate"], true);
    assert_eq!(server.stored(), Some(1));
}

#[test]
fn a_restart_keeps_a_groups_order_and_loses_no_message_to_its_key() {
    let (server, here, there) = (Server::new(), Site::with(ROOMY), Site::with(ROOMY));
    here.run("push q plain").ok();
    push_group(&here, "a", 0..50);
    here.send(&server).ok();
    let mut bridge = there.receiver(&server.url(), "--ack-wait 1h");
    until(|| there.stats().ready == 32);
    bridge.signal(Signal::TERM);
    until(|| there.stats().ready == 31);
    bridge.signal(Signal::INT);
    assert!(bridge.wait().success());
    there.fetch(&server).ok();
    assert_eq!(there.run("take q --all").ok().replacen("plain\n", "", 1), numbers(50));
    assert_eq!((there.stats().finished, server.stored()), (51, Some(0)));
}

#[test]
fn neither_a_kill_nor_a_lost_delivery_changes_a_groups_order() {
    let (server, here, there) = (Server::new(), Site::with(ROOMY), Site::with(ROOMY));
    push_group(&here, "a", 0..60);
    here.send(&server).ok();
    let bridge = there.receiver(&server.url(), "--ack-wait 2s --ahead 10");
    until(|| there.stats().ready == 10);
    drop(bridge);
    server.lose_a_delivery();
    let mut bridge = there.receiver(&server.url(), "--until-empty");
    assert_eq!(there.run("take q -n 60 --timeout 60s").ok(), numbers(60));
    assert!(bridge.wait().success());
    assert_eq!((there.stats().pushed, server.stored()), (60, Some(0)));
}

#[test]
#[ignore = "slow"]
fn a_full_store_keeps_a_groups_order() {
    let (server, here, there) = (Server::new(), Site::with(ROOMY), Site::with("--capacity 4 --transient"));
    push_group(&here, "a", 0..20);
    here.send(&server).ok();
    there.push(100..104);
    let _bridge = there.receiver(&server.url(), "");
    there.logs("the store is full");
    std::thread::sleep(std::time::Duration::from_secs(3));
    assert_eq!(there.run("take q -n 24 --timeout 60s").ok().split_once("103\n\n").unwrap().1, numbers(20));
}
