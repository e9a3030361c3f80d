//! Groups and de-duplication keys.

use std::ops::Range;

use rustix::process::Signal;
use serde_json::json;

use crate::rig::{PATIENCE, until};
use crate::server::Server;
use crate::site::{Site, eventually, stop};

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
fn a_restart_keeps_a_groups_order() {
    let (server, here, there) = (Server::new(), Site::with(ROOMY), Site::with(ROOMY));
    push_group(&here, "a", 0..50);
    here.send(&server).ok();
    let bridge = there.receiver(&server.url(), "--ack-wait 1h");
    until(|| there.stats().ready >= 32);
    stop(bridge);
    assert_eq!(there.unfinished(), 0);
    there.fetch(&server).ok();
    assert_eq!(there.run("take q --all").ok(), crate::rig::numbers(50));
}

#[test]
fn a_restart_loses_no_message_to_its_own_key() {
    let (server, here, there) = (Server::new(), Site::new(), Site::new());
    here.run("push q --group g 1").ok();
    here.run("push q --group g --dedup k 2").ok();
    here.run("push q plain").ok();
    here.send(&server).ok();
    let mut bridge = there.receiver(&server.url(), "--ack-wait 1s");
    until(|| there.stats().ready == 3);
    bridge.signal(Signal::TERM);
    until(|| there.stats().ready < 3);
    bridge.signal(Signal::INT);
    assert!(bridge.wait().success());
    assert_eq!(there.bodies("q"), ["1", "2"]);

    // All three come again. Only the key can be told for a repeat.
    let bridge = there.receiver(&server.url(), "");
    until(|| there.stats().ready == 4);
    let mut taken: Vec<_> = there.run("take q --all").ok().lines().map(String::from).collect();
    taken.sort();
    assert_eq!(taken, ["1", "1", "2", "plain"]);
    eventually(|| server.stored() == Some(0));
    stop(bridge);
}
