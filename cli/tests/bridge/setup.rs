//! Servers, streams and consumers that someone else has set up.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::server::{Server, free_port, version};
use crate::site::{Site, eventually, stocked};

#[test]
fn a_server_that_is_too_old_is_refused() {
    let (listener, site) = (TcpListener::bind("127.0.0.1:0").unwrap(), Site::new());
    let url = listener.local_addr().unwrap();
    let old = std::thread::spawn(move || {
        let mut socket = listener.accept().unwrap().0;
        write!(socket, "INFO {}\r\n", json!({ "version": "2.8.4", "jetstream": true, "max_payload": 1024 })).unwrap();
        let lines = BufReader::new(socket.try_clone().unwrap()).lines().map_while(Result::ok);
        lines.filter(|line| line == "PING").for_each(|_| _ = socket.write_all(b"PONG\r\n"));
    });
    site.run(&format!("bridge q --to {url} --subject jobs")).ends(1, "nats-server 2.8.4 is too old");
    old.join().unwrap();
}

#[test]
fn a_stream_that_can_lose_work_is_refused() {
    let (server, site) = (Server::new(), Site::new());
    site.push(0..1);
    for (settings, since, words) in [
        (json!({ "max_msgs": 5 }), [0; 3], "stream \"jobs\" discards old messages when it is full"),
        (json!({ "max_bytes": 5000 }), [0; 3], "discards old messages when it is full"),
        (json!({ "discard": "new", "max_msgs_per_subject": 5 }), [0; 3], "discards old messages when it is full"),
        (json!({ "discard": "new", "max_age": 600_000_000_000_u64 }), [0; 3], "max_age"),
        (json!({ "discard": "new", "retention": "interest" }), [0; 3], "while it has no consumer"),
        (json!({ "discard": "new", "storage": "memory" }), [0; 3], "is in memory"),
        (json!({ "no_ack": true }), [0; 3], "never confirms"),
        (json!({ "persist_mode": "async" }), [2, 12, 0], "persist_mode"),
    ] {
        if version() >= since {
            server.create_stream(settings);
            site.send(&server).ends(1, words);
            server.api("STREAM.DELETE.jobs", Value::Null);
        }
    }
    server.create_stream(json!({ "discard": "new", "max_bytes": 5000 }));
    let (status, words) = if version() < [2, 10, 5] { (1, "before 2.10.5") } else { (0, "sent 1 message") };
    site.send(&server).ends(status, words);
}

#[test]
fn an_existing_consumer_works_or_the_cause_is_named() {
    let (server, here, there) = (Server::new(), Site::new(), Site::new());
    server.create_stream(json!({ "subjects": ["jobs", "other"] }));
    here.push(0..2);
    here.feed("push q", "x".repeat(5000)).ok();
    here.send(&server).ok();
    let works = (0, "received 3 messages");
    let cases = [
        (json!({ "ack_policy": "none" }), 9, (1, "does not acknowledge each")),
        (json!({ "ack_policy": "all" }), 9, (1, "does not acknowledge each")),
        (json!({ "deliver_subject": "there" }), 9, (1, "is a push consumer")),
        (json!({ "headers_only": true }), 9, (1, "delivers no bodies")),
        (json!({ "max_deliver": 3 }), 9, (1, "max_deliver")),
        (json!({ "filter_subject": "" }), 9, (1, "takes other subjects")),
        (json!({ "max_bytes": 1000, "max_batch": 2, "max_expires": 100_000_000 }), 9, works),
        (json!({ "max_ack_pending": 1 }), 9, works),
        (json!({ "filter_subject": "", "filter_subjects": ["jobs"] }), 10, works),
        (json!({ "filter_subject": "", "filter_subjects": ["jobs", "other"] }), 10, (1, "jobs and other")),
        (json!({ "priority_groups": ["a"], "priority_policy": "overflow" }), 11, works),
        (json!({ "priority_groups": ["a"], "priority_policy": "pinned_client" }), 11, (1, "priority groups")),
        (json!({ "priority_groups": ["a"], "priority_policy": "prioritized" }), 12, works),
    ];
    let version = version();
    for (number, (mut settings, minor, (status, words))) in cases.into_iter().enumerate() {
        if version >= [2, minor, 0] {
            settings.as_object_mut().unwrap().entry("filter_subject").or_insert("jobs".into());
            server.create_consumer(&format!("c{number}"), settings);
            let from = format!("bridge q --from {} --subject jobs --until-empty --ack stored", server.url());
            there.run(&format!("{from} --consumer c{number}")).ends(status, words);
        }
    }
}

#[test]
#[ignore = "slow"]
fn a_domain_is_reached_through_a_leaf_node() {
    let (mut hub, port, site) = (stocked(3), free_port(), Site::new());
    hub.kill();
    hub.configure(&format!(
        "jetstream {{ store_dir: data, domain: hub }}\nleafnodes {{ listen: \"127.0.0.1:{port}\" }}"
    ));
    hub.start();
    let leaf = Server::bare(&format!("leafnodes {{ remotes: [{{ url: \"nats://127.0.0.1:{port}\" }}] }}"));
    eventually(|| leaf.request("$JS.hub.API.STREAM.INFO.jobs", b"", b"")["state"].is_object());
    let bridge = |words: &str| site.run(&format!("bridge q --subject jobs --until-empty {words} {}", leaf.url()));
    bridge("--connect-timeout 0s --to").ends(1, "--domain");
    bridge("--connect-timeout 0s --domain wrong --to").ends(1, "no JetStream with the domain \"wrong\"");
    site.push(3..5);
    bridge("--domain hub --to").ends(0, "sent 2 messages");
    bridge("--domain hub --ack stored --from").ends(0, "received 5 messages");
}
