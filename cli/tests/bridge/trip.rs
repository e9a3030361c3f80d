//! What a message keeps on its way.

use std::fs;
use std::time::Duration;

use quoit::{Message, Queue};
use serde_json::{Value, json};

use crate::rig::until;
use crate::server::Server;
use crate::site::{Site, eventually, stop};

/// The messages, without what a queue gives each one anew.
fn listed(site: &Site) -> Vec<Value> {
    let mut messages = site.run("list q --json").json();
    for message in &mut messages {
        message.as_object_mut().unwrap().retain(|name, _| !matches!(&**name, "id" | "queue_timestamp" | "persistent"));
    }
    messages
}

#[test]
fn headers_survive_whatever_they_hold() {
    let (server, here, there) = (Server::new(), Site::new(), Site::new());
    let every_byte: String = ('\0'..='\u{ff}').collect();
    let mut texts = ["", " ", " a\t", "a\r\nNats-Rollup: all\r\n\r\n", "Nats-Expected-Stream: x", "%41%", "a=text:b,c"]
        .map(String::from)
        .to_vec();
    texts.extend(["\u{feff}語😀\u{2028}\u{a0}".into(), every_byte[..128].into(), every_byte[128..256].into()]);
    let mut producer = here.queue.producer().unwrap();
    for (index, text) in texts.iter().enumerate() {
        let message = Message::new(text).priority(index as i32 + 1).key(text).born_host(text).born_timestamp(7);
        let message = message.correlation_id(text).trace_id(text).property(text, text.as_str());
        producer.push(message.property("Case", 1).property("case", "1")).unwrap();
    }
    let numbers = [("least", i64::MIN.into()), ("whole", 1.0.into()), ("tiny", 5e-324.into()), ("on", true.into())];
    let numbers = numbers.into_iter().chain([("nan", f64::NAN.into()), ("low", f64::NEG_INFINITY.into())]);
    let add = |message: Message<'static>, (name, value): (_, quoit::Value)| message.property(name, value);
    producer.push(numbers.fold(Message::from((0..=255).collect::<Vec<u8>>()), add)).unwrap();
    producer.push(Message::from("long ".repeat(9000)).compress().ttl(Duration::from_secs(3600))).unwrap();

    let sent = listed(&here);
    here.send(&server).ends(0, "sent 12 messages");
    there.fetch(&server).ends(0, "received 12 messages");
    assert_eq!(listed(&there), sent);
    assert_eq!((here.unfinished(), server.stored()), (0, Some(0)));
}

#[test]
fn a_queue_keeps_persistence_and_priority_if_it_can() {
    let (server, here, there) = (Server::new(), Site::new(), Site::new());
    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let fifo = memory.path().join("q").display().to_string();
    there.run(&format!("create {fifo} --fifo --capacity 10 --heap 1MiB")).ok();
    let from = format!("bridge {fifo} --from {} --subject jobs --until-empty", server.url());
    there.run(&format!("{from} --ack stored")).ends(1, "needs a store on a disk");
    for (path, flag, expected) in [
        (there.path("q"), "", (true, 9)),
        (there.path("q"), "--transient", (false, 9)),
        (fifo.clone().into(), "", (false, 5)),
    ] {
        here.run(&format!("push q {flag} -p 9 a")).ok();
        here.send(&server).ok();
        let mut bridge = there.start(&from.replace(&fifo, &path.to_string_lossy()));
        let consumer = Queue::open(path).unwrap().consumer("test").unwrap();
        let job = consumer.take_timeout(crate::rig::PATIENCE).unwrap();
        assert_eq!((job.is_persistent(), job.priority()), expected);
        job.finish().unwrap();
        assert!(bridge.wait().success());
    }
}

#[test]
fn a_plain_clients_message_has_defaults() {
    let (server, site) = (Server::new(), Site::new());
    server.create_stream(json!({}));
    server.request("jobs", b"", b"bare");
    server.request("jobs", b"Nats-Msg-Id: 1\r\nColour: red\r\nColour: blue\r\nQuoit-Priority: 99\r\n", b"");
    server.request("jobs", b"Quoit-Born: yesterday\r\n", b"malformed");
    server.request("jobs", format!("{}: a\r\n", "n".repeat(300)).as_bytes(), b"long name");
    site.fetch(&server).ends(0, "2 dead letters");
    let ready = site.run("list q --state ready --json").json();
    let seen: Vec<_> = ready.iter().map(|m| json!([m["body"], m["priority"], m["key"], m["properties"]])).collect();
    assert_eq!(seen, [json!(["bare", 5, null, {}]), json!(["", 5, null, { "Colour": "red, blue" }])]);
    assert!(ready[0]["born_timestamp"].as_u64() > Some(1_700_000_000_000));
    assert_eq!(site.bodies("q --state dead"), ["malformed", "long name"]);
    assert!(site.run("list q --state dead --json").ok().contains("Quoit-Born is malformed"));
}

#[test]
fn a_message_that_expired_on_the_way_is_dropped_and_the_rest_go_on() {
    for ack in ["stored", "finished"] {
        let (server, site) = (Server::new(), Site::new());
        server.create_stream(json!({ "retention": "workqueue" }));
        for (end, body) in
            [("0", "for ever"), ("1700000000000", "expired"), ("1900000000", "in seconds"), ("0", "last")]
        {
            server.request("jobs", format!("Quoit-Expires: {end}\r\n").as_bytes(), body.as_bytes());
        }
        let mut bridge = site.receiver(&server.url(), &format!("--until-empty --ack {ack}"));
        assert_eq!(site.run("take q -n 2 --timeout 60s").ok(), "for ever\nlast\n");
        assert!(bridge.wait().success());
        assert_eq!((site.bodies("q"), server.stored()), (vec!["in seconds".to_string()], Some(0)));
    }
}

#[test]
fn a_message_too_large_for_nats_is_a_dead_letter() {
    for (limit, settings) in [
        ("max_payload", json!({})),
        ("max_msg_size", json!({ "max_msg_size": 1000 })),
        ("max_bytes", json!({ "max_bytes": 1000, "discard": "new" })),
    ] {
        if limit == "max_bytes" && crate::server::version() < [2, 10, 5] {
            continue;
        }
        let (server, site) = (Server::with("max_payload: 4096"), Site::new());
        server.create_stream(settings);
        // The body alone would fit.
        let large = "x".repeat(if limit == "max_payload" { 4090 } else { 990 });
        site.run(&format!("push q before {large} after")).ok();
        site.send(&server).ends(0, "sent 2 messages");
        let dead = site.run("list q --json").json();
        assert_eq!((dead.len(), &dead[0]["body"], server.stored()), (1, &json!(large), Some(2)));
        assert!(dead[0]["reason"].as_str().unwrap().contains(limit), "{}", dead[0]["reason"]);
    }
}

#[test]
fn the_largest_message_that_nats_allows_passes() {
    let (server, here, there) = (Server::with("max_payload: 4096"), Site::new(), Site::new());
    let mut producer = here.queue.producer().unwrap();
    (3900..4100)
        .for_each(|size| _ = producer.push(Message::from(vec![b'x'; size]).born_host("h").transient()).unwrap());
    assert!(!here.send(&server).ends(0, "").stderr.contains("still trying"));
    there.fetch(&server).ok();
    let head = "NATS/1.0\r\nNats-Msg-Id: \r\nQuoit-Born: \r\nQuoit-Host: h\r\n\r\n".len() + 32 + 13;
    assert_eq!(there.bodies("q").last().unwrap().len(), 4096 - head);
    assert_eq!(there.stats().ready + here.stats().dead, 200);
}

#[test]
fn a_message_too_large_for_the_store_is_a_dead_letter_and_a_file() {
    let (server, here, there) = (Server::new(), Site::new(), Site::with("--capacity 10 --heap 64KiB"));
    let large = "x".repeat(200_000);
    here.feed("push q --key k", format!("before\n{large}\nafter\n")).ok();
    here.send(&server).ok();
    let bridge = there.receiver(&server.url(), "");
    until(|| there.stats().ready == 2);
    assert_eq!(there.run("take q --all").ok(), "before\nafter\n");
    eventually(|| server.stored() == Some(0));
    stop(bridge);
    let dead = there.run("list q --state dead --json").json().remove(0);
    let reason = dead["reason"].as_str().unwrap();
    assert!(reason.contains("too large") && dead["key"] == "k", "{dead}");
    assert_eq!(fs::read_to_string(reason.split('"').nth(1).unwrap()).unwrap(), large);
}

#[test]
fn a_message_with_unreadable_headers_is_a_dead_letter_and_the_rest_go_on() {
    let (server, site) = (Server::new(), Site::new());
    server.create_stream(json!({ "retention": "workqueue" }));
    let bad: [&[u8]; 5] = [b"A: \xff\r\n", b"no colon\r\n", b"a b: c\r\n", b"NATS/2\r\n", b" a: b\r\n"];
    for (number, headers) in bad.iter().enumerate() {
        server.request("jobs", b"NATS/1.0 408 Odd\r\nA: b\r\n c\r\n", format!("good {number}").as_bytes());
        server.request("jobs", headers, format!("bad {number}").as_bytes());
    }
    server.request("jobs", b"", b"last");
    let mut bridge = site.receiver(&server.url(), "--until-empty --ack stored --ack-wait 1h");
    assert!(bridge.wait().success());
    assert_eq!(site.bodies("q --state ready"), ["good 0", "good 1", "good 2", "good 3", "good 4", "last"]);
    assert_eq!(site.bodies("q --state dead"), ["bad 0", "bad 1", "bad 2", "bad 3", "bad 4"]);
    let dead = site.run("list q --state dead --json").json().remove(0);
    let kept = dead["reason"].as_str().unwrap().split('"').nth(1).unwrap().to_owned();
    assert_eq!(fs::read(kept + ".headers").unwrap(), b"NATS/1.0\r\nA: \xff\r\n\r\n");
    assert_eq!(server.stored(), Some(0));
}
