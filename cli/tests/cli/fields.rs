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
const IF_SET: &str = "body_base64 group dedup correlation_id trace_id compressed expires_at note original_delay_ms";
const LISTED: &str = "state holder holder_pid progress reason cause due_at promoted";
const QUEUE: &str = "ready delayed in_flight dead ready_by_priority oldest_ready_ms \
    pushed finished failed expired dropped removed";
const SETTINGS: &str = "fifo max_attempts lease_ms retry transient limit when_full keep_dead_ms closed \
    fair dedup_window_ms keep_results_ms";
const STORE: &str = "queue queues topics capacity used results damaged slot_size heap heap_used peers peers_used \
    keys keys_used file_size max_size format max_body durable";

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
    let held = one_of_each(&rig, "worker");
    held.progress_with("half").unwrap();
    let event = serde_json::from_str(&events.lines()()).unwrap();
    assert_eq!(fields([&event]), words(&[MESSAGE, "event timestamp complete"]));
    assert_eq!(fields(&rig.run("take q --json").json()), words(&[MESSAGE]));

    let full = Message::new(&[0xff; 1000]).compress().correlation_id("c").trace_id("t").ttl(Duration::from_secs(3600));
    rig.queue().promote(rig.queue().producer().unwrap().push(full.group("g").dedup("d")).unwrap()).unwrap();
    assert_eq!(fields(&rig.run("list q --json").json()), words(&[MESSAGE, IF_SET, LISTED]));
}

#[test]
fn of_stats_and_dumps() {
    let rig = Rig::new();
    let stats = rig.run("stats q --json").json();
    assert_eq!(fields(&stats), words(&[QUEUE, SETTINGS, STORE]));
    assert_eq!(fields([&stats[0]["queues"]["default"]]), words(&[QUEUE, SETTINGS]));

    let dump = rig.run("dump q").json();
    let store = "version capacity slot_size heap peers first_capacity max_size keys mode messages";
    assert_eq!(fields([&dump[0]["store"]]), words(&[store]));
    assert_eq!(fields([&dump[1]["queue"]]), words(&["name", SETTINGS]));
    assert_eq!(fields([&dump[2]["end"]]), words(&["messages"]));
}

#[test]
fn of_topics_in_dumps() {
    let rig = crate::topics::small();
    rig.shell("$QUOIT publish q -t t a && $QUOIT subscribe q -t t --as s").ok();
    let dump = rig.run("dump q -t t").json();
    assert_eq!(fields([&dump[1]["topic"]]), words(&["name size size_of_copy when_full first_offset next_offset"]));
    assert_eq!(fields([&dump[2]["record"]]), words(&["topic offset timestamp body"]));
    assert_eq!(fields([&dump[3]["subscriber"]]), words(&["topic name offset"]));
    assert_eq!(fields([&dump[4]["end"]]), words(&["messages records"]));
}

#[test]
fn of_metrics() {
    let metrics = Rig::new().run("stats q --prometheus").ok();
    let names = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE quoit_")?.split(' ').next());
    let of_queues = "messages ready_messages oldest_ready_age_seconds limit_messages closed";
    let totals = "pushed_total finished_total failed_total expired_total dropped_total removed_total";
    let usage = "slots_used unread_results heap_bytes heap_used_bytes peers peers_used file_size_bytes max_size_bytes";
    let of_store = "capacity_messages stored_messages damaged_messages_total format keys keys_used";
    let of_topics = "topic_published_total topic_records topic_size_bytes topic_used_bytes";
    let of_subscribers = "subscriber_offset subscriber_lag_records subscriber_open";
    assert_eq!(names.collect::<BTreeSet<_>>(), words(&[of_queues, totals, of_store, usage, of_topics, of_subscribers]));
}
