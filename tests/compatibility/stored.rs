//! The stored files of each format version, with messages in every lasting state, open whole.
//!
//! That of format 1 is tested here, and those of format 2 in the modules below.

pub mod clock;
pub mod files;
mod inventory;
mod messages;
mod queues;
mod topics;

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use quoit::{Memory, Snapshot, State, Store};

use crate::support::*;

/// The stored file of a format version, or the listing beside it.
pub fn stored(version: u64, extension: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/compatibility/v{version}.{extension}"))
}

/// What [`describe`] must say of that file.
pub fn expected(version: u64) -> String {
    fs::read_to_string(stored(version, "txt")).unwrap().replace('\r', "")
}

fn line(message: &Snapshot) -> String {
    let start: String = text(message).chars().take(16).collect();
    let mut line = format!("{} {} {start:?} ({} B)", message.id(), message.state(), message.body().len());
    let mut add = |name: &str, value: Option<String>| value.map(|value| write!(line, " {name}={value}"));
    let flag = |set: bool| set.then(|| "yes".to_owned());
    add("priority", Some(message.priority().to_string()));
    add("counts", Some(format!("{}/{}", message.delivery_count(), message.requeue_count())));
    add("born", Some(format!("{}@{}", message.born_timestamp(), message.born_host())));
    // A delay that ends on opening renews this.
    add("queued", message.delay().is_none().then(|| message.queue_timestamp().to_string()));
    add("persistent", flag(message.is_persistent()));
    add("compressed", flag(message.is_compressed()));
    add("promoted", flag(message.is_promoted()));
    add("key", message.key().map(Into::into));
    add("group", message.group().map(Into::into));
    add("waits", flag(message.waits_for_group()));
    add("dedup", message.dedup().map(|key| format!("{key}@{}", message.dedup_queue().unwrap_or_default())));
    add("correlation", message.correlation_id().map(Into::into));
    add("trace", message.trace_id().map(Into::into));
    add("due", message.due_at().map(|time| time.to_string()));
    add("keeps-place", flag(message.keeps_place()));
    add("expires", message.expires_at().map(|time| time.to_string()));
    add("reason", message.reason().map(|reason| format!("{reason:?}")));
    add("note", message.note().map(|note| format!("{note:?}")));
    message.properties().for_each(|(name, value)| _ = add(name, Some(format!("{value:?}"))));
    line
}

/// Every message of the store, with all that is known of it.
pub fn describe(store: &Store) -> String {
    let mut lines = String::new();
    for queue in store.queues().unwrap() {
        lines += &format!("queue {}\n", queue.name());
        for state in [State::Ready, State::Delayed, State::InFlight, State::Dead] {
            queue.list(state).unwrap().for_each(|message| lines += &(line(&message) + "\n"));
        }
    }
    for Memory { queue, id, what, ended_at } in store.memories().unwrap() {
        lines += &format!("queue {queue} remembers {id} {what:?} at={ended_at}\n");
    }
    for topic in store.topics().unwrap() {
        let (name, mut reader) = (topic.name(), topic.reader().unwrap());
        lines += &format!("topic {name} has {} B, {:?}\n", topic.size(), topic.when_full());
        while let Some(record) = reader.try_read().unwrap() {
            let (offset, time, len) = (record.offset(), record.timestamp(), record.len());
            lines += &format!(
                "topic {name} {offset} {:?} ({len} B) at={time}\n",
                str::from_utf8(&record[..len.min(8)]).unwrap()
            );
        }
        for subscriber in topic.stats().unwrap().subscribers {
            lines += &format!("topic {name} subscriber {} is at {}\n", subscriber.name, subscriber.offset);
        }
    }
    lines
}

#[test]
fn version_one_opens_whole_on_disk_and_in_memory() {
    assert_sound(&stored(1, "quoit"));
    for scratch in [Scratch::disk(), Scratch::memory()] {
        fs::write(&scratch.path, fs::read(stored(1, "quoit")).unwrap()).unwrap();
        let store = Store::open(&scratch.path).unwrap();
        assert_eq!(describe(&store), expected(1));
        assert_eq!((store.capacity(), store.slot_size(), store.heap_size()), (32, 256, 32 << 10));

        let (queue, orders) = (store.queue("default").unwrap(), store.queue("orders ✓").unwrap());
        assert_eq!((queue.is_fifo(), queue.max_attempts(), queue.lease()), (false, Some(2), None));
        assert_eq!((orders.is_fifo(), orders.max_attempts()), (true, None));
        assert_eq!(orders.lease(), Some(Duration::from_secs(3600)));

        for line in expected(1).lines().filter(|line| !line.starts_with("queue ") && !line.starts_with("topic ")) {
            let id = line[..32].parse().unwrap();
            let found = store.queues().unwrap().iter().find_map(|queue| queue.get(id).unwrap());
            assert_eq!(found.as_ref().map(self::line).as_deref(), Some(line));
        }

        let (heap, packed) = ("heap ".repeat(600), "packed ".repeat(600));
        let returned = ["promoted", "urgent", "in flight", "released", "failed", "updated"];
        assert_eq!(drain(&queue), [&returned[..], &["", "headers", &heap, &packed, "expires", "due", "low"]].concat());
        assert_eq!(drain(&orders), ["forwarded", "output"]);
        assert_eq!(listed(&queue, State::Delayed), ["retried later", "delayed"]);
        assert_eq!(listed(&queue, State::Dead), ["rejected", "exhausted", ""]);
        assert_eq!(queue.remove_all().unwrap(), 5);
        assert_all_room_is_back(&queue);
    }
}
