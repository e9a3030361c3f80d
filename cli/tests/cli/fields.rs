//! The names in JSON output and of metrics, which users' scripts rely on. A name may be added, and none may go.

use std::collections::BTreeSet;
use std::time::Duration;

use quoit::Message;
use serde_json::Value;

use crate::inspect::one_of_each;
use crate::rig::Rig;
use crate::watch::watch;

const MESSAGE: &str = "id body priority destination born_timestamp born_host queue_timestamp delivery_count \
    requeue_count persistent key properties";
const IF_SET: &str = "body_base64 correlation_id trace_id compressed expires_at note original_delay_ms";
const LISTED: &str = "state holder holder_pid reason cause due_at promoted";
const QUEUE: &str = "ready delayed in_flight dead ready_by_priority oldest_ready_ms fifo max_attempts lease_ms";
const STORE: &str = "queue queues capacity used damaged slot_size heap max_body durable";

fn words<'a>(lists: &[&'a str]) -> BTreeSet<&'a str> {
    lists.iter().flat_map(|list| list.split(' ')).collect()
}

fn fields<'a>(objects: impl IntoIterator<Item = &'a Value>) -> BTreeSet<&'a str> {
    objects.into_iter().flat_map(|object| object.as_object().unwrap().keys()).map(String::as_str).collect()
}

#[test]
fn of_messages() {
    let rig = Rig::new();
    let mut events = watch(&rig, "-n 1 --json");
    let _held = one_of_each(&rig, "worker");
    let event = serde_json::from_str(&events.lines()()).unwrap();
    assert_eq!(fields([&event]), words(&[MESSAGE, "event timestamp complete"]));
    assert_eq!(fields(&rig.run("take q --json").json()), words(&[MESSAGE]));

    let full = Message::new(&[0xff; 1000]).compress().correlation_id("c").trace_id("t").ttl(Duration::from_secs(3600));
    rig.queue().promote(rig.queue().producer().unwrap().push(full).unwrap()).unwrap();
    assert_eq!(fields(&rig.run("list q --json").json()), words(&[MESSAGE, IF_SET, LISTED]));
}

#[test]
fn of_stats_and_dumps() {
    let rig = Rig::new();
    let stats = rig.run("stats q --json").json();
    assert_eq!(fields(&stats), words(&[QUEUE, STORE]));
    assert_eq!(fields([&stats[0]["queues"]["default"]]), words(&[QUEUE]));

    let dump = rig.run("dump q").json();
    assert_eq!(fields([&dump[0]["store"]]), words(&["version capacity slot_size heap peers mode messages"]));
    assert_eq!(fields([&dump[1]["queue"]]), words(&["name fifo max_attempts lease_ms"]));
    assert_eq!(fields([&dump[2]["end"]]), words(&["messages"]));
}

#[test]
fn of_metrics() {
    let metrics = Rig::new().run("stats q --prometheus").ok();
    let names = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE quoit_")?.split(' ').next());
    let of_queues = "messages ready_messages oldest_ready_age_seconds";
    let of_store = "capacity_messages stored_messages damaged_messages_total";
    assert_eq!(names.collect::<BTreeSet<_>>(), words(&[of_queues, of_store]));
}
