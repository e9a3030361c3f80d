//! Topics, to and from a stream.

use std::ops::Range;

use quoit::topic::{Topic, TopicOptions};
use serde_json::json;

use crate::rig::until;
use crate::server::Server;
use crate::site::{Site, eventually, stop};

pub fn publish(topic: &Topic, numbers: Range<usize>) {
    topic.publisher().unwrap().publish_batch(numbers.map(|number| number.to_string()), &mut Vec::new()).unwrap();
}

/// The topic `t`, with a record for each number.
pub fn stocked(site: &Site, numbers: Range<usize>) -> Topic {
    let topic = site.queue.store().create_topic_with("t", TopicOptions::new().size(1 << 20)).unwrap();
    publish(&topic, numbers);
    topic
}

pub fn numbers(topic: &Topic) -> Vec<usize> {
    let mut reader = topic.reader().unwrap();
    std::iter::from_fn(|| Some(str::from_utf8(&reader.try_read().unwrap()?).unwrap().trim().parse().unwrap())).collect()
}

fn committed(topic: &Topic) -> Option<u64> {
    topic.stats().unwrap().subscribers.first().map(|subscriber| subscriber.offset)
}

#[test]
fn every_consumer_gets_every_record_in_order_through_a_full_stream() {
    let (server, here, hosts) = (Server::new(), Site::new(), [Site::new(), Site::new()]);
    let (source, copies) = (stocked(&here, 0..400), hosts.each_ref().map(|host| stocked(host, 0..0)));
    let sender = here.sender(&server.url(), "-t t --max-messages 100");
    here.logs("the stream refuses messages");
    assert_eq!((committed(&source), server.stored()), (Some(100), Some(100)));
    let _second = hosts[1].receiver(&server.url(), "-t t --consumer second");
    until(|| numbers(&copies[1]).len() == 100);
    let _first = hosts[0].receiver(&server.url(), "-t t");
    eventually(|| committed(&source) == Some(400));
    publish(&source, 400..410);
    eventually(|| copies.iter().all(|copy| numbers(copy).len() >= 410));
    assert!(copies.iter().all(|copy| numbers(copy).into_iter().eq(0..410)));
    stop(sender);
}

#[test]
#[ignore = "slow"]
fn a_killed_sender_goes_on_from_what_the_stream_confirmed() {
    let (server, here, there) = (Server::new(), Site::new(), Site::new());
    let (source, copy) = (stocked(&here, 0..50), stocked(&there, 0..0));
    let sender = here.sender(&server.url(), "-t t");
    eventually(|| committed(&source) == Some(50));
    server.freeze();
    publish(&source, 50..200);
    std::thread::sleep(std::time::Duration::from_millis(200));
    drop(sender);
    assert_eq!(committed(&source), Some(50));
    server.thaw();
    assert!(here.sender(&server.url(), "-t t --until-empty").wait().success());
    assert!(there.receiver(&server.url(), "-t t --until-empty").wait().success());
    assert!(numbers(&copy).into_iter().eq(0..200));
}

#[test]
#[ignore = "slow"]
fn two_topics_share_a_stream_and_each_keeps_its_order() {
    let (server, sites, there) = (Server::new(), [Site::new(), Site::new()], Site::new());
    let copy = stocked(&there, 0..0);
    let _receiver = there.receiver(&server.url(), "-t t");
    eventually(|| server.consumer()["name"].is_string());
    let _sources = [stocked(&sites[0], 0..300), stocked(&sites[1], 1000..1300)];
    let _senders = sites.each_ref().map(|site| site.sender(&server.url(), "-t t"));
    eventually(|| numbers(&copy).len() >= 600);
    let (first, second): (Vec<_>, Vec<_>) = numbers(&copy).into_iter().partition(|&number| number < 1000);
    assert_eq!((first, second), ((0..300).collect(), (1000..1300).collect()));
}

#[test]
fn a_full_topic_leaves_records_in_the_stream() {
    let (server, site) = (Server::new(), Site::new());
    server.create_stream(json!({ "retention": "workqueue" }));
    let copy = stocked(&site, 0..0);
    let mut subscriber = copy.subscriber("slow").unwrap();
    server.request("jobs", b"", &vec![b'x'; copy.max_record() + 1]);
    (0..30).for_each(|number| _ = server.request("jobs", b"", format!("{number:60000}").as_bytes()));
    let mut bridge = site.receiver(&server.url(), "-t t --until-empty");
    eventually(|| server.stored() < Some(25));
    assert!(server.stored() > Some(10));
    subscriber.set_timeout(crate::rig::PATIENCE);
    (0..30).for_each(|number| assert_eq!(subscriber.read().unwrap().body(), format!("{number:60000}").as_bytes()));
    assert!(bridge.wait().success());
    site.logs("the message is kept in");
}

#[test]
fn a_record_too_large_for_nats_stops_the_sender_there() {
    let (server, site) = (Server::with("max_payload: 4096"), Site::new());
    let source = stocked(&site, 0..20);
    source.publisher().unwrap().publish([0; 5000]).unwrap();
    assert_eq!(site.sender(&server.url(), "-t t --as out").wait().code(), Some(1));
    site.logs("record 20 is too large for NATS");
    assert_eq!((committed(&source), server.stored()), (Some(20), Some(20)));
    assert_eq!(source.stats().unwrap().subscribers[0].name, "out");
}

#[test]
fn a_small_record_does_not_pass_a_large_one_that_was_refused() {
    if crate::server::version() < [2, 10, 5] {
        return crate::skip::not_tested("the bridge refuses a stream with `max_bytes` before nats-server 2.10.5");
    }
    let (server, here, there) = (Server::new(), Site::new(), Site::new());
    server.create_stream(json!({ "retention": "workqueue", "discard": "new", "max_bytes": 20_000 }));
    let (source, copy) = (stocked(&here, 0..20), stocked(&there, 0..0));
    source.publisher().unwrap().publish(format!("{:19000}", 20)).unwrap();
    publish(&source, 21..40);
    let _sender = here.sender(&server.url(), "-t t");
    here.logs("the stream refuses messages");
    let _receiver = there.receiver(&server.url(), "-t t");
    eventually(|| numbers(&copy).len() >= 40);
    assert_eq!(numbers(&copy), Vec::from_iter(0..40));
}
