//! What the stored files hold. Each scene has queues or topics of its own, and a test in `stored` that uses them.
//!
//! A handle that is to look like a dead process's is leaked. A scene begins at the clock's zero, and may go on a second later.

use std::fs;
use std::mem::forget;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use quoit::topic::TopicOptions;
use quoit::{
    Consumer, DeadReason, Error, Memory, Message, Outcome, Producer, Queue, QueueOptions, Remembered, Resize, Schedule,
    Store, Transaction, WhenFull,
};

use crate::stored::clock::{self, MADE};
use crate::stored::files::{DAY, HOUR, LENGTHS, SECOND, foreign_id, numbered, pattern, wait_until};
use crate::support::*;

/// Makes a store at `path`, and plays the scenes in it.
pub fn fill(path: &Path) -> Store {
    clock::set(Duration::ZERO);
    let store = Store::options().capacity(128).heap(32 << 10).peers(12).janitor(false).create(path).unwrap();
    // The order puts queues before, between and after the stages, and things in use in every stage.
    for scene in [pieces, growth, shapes, headers, states, strict, groups, outcomes, settings, totals, topics, lives] {
        clock::set(Duration::ZERO);
        scene(&store);
    }
    store.resize(Resize::new().max_size(64 << 20)).unwrap();
    clock::set(SECOND);
    store
}

fn queue(store: &Store, name: &str, options: QueueOptions) -> Queue {
    store.create_queue_with(name, options).unwrap()
}

/// A body and an update for which the heap has only gaps.
fn pieces(store: &Store) {
    let queue = queue(store, "pieces", QueueOptions::new());
    let fillers = push_all(&queue, vec![pattern(1000); 32]);
    let remove = |first| fillers[first..].iter().step_by(2).for_each(|&id| assert!(queue.remove(id).unwrap()));
    remove(0);
    push_all(&queue, [Message::new("old").priority(9), pattern(6000).into()]);
    take(&queue.consumer("updater").unwrap()).update(pattern(2500)).unwrap();
    remove(1);
}

/// Every size grows. The backlog is longer than its ring and its log together, and its last body than the first heap.
fn growth(store: &Store) {
    store.resize(Resize::new().capacity(2048).keys(4)).unwrap();
    let queue = queue(store, "backlog", QueueOptions::new().transient(true));
    store.resize(Resize::new().heap(256 << 10).peers(48).keys(64)).unwrap();
    push_all(&queue, numbered(700));
    push_all(&queue, [pattern(70_000)]);
}

/// A body of each length, once as it was pushed and once with a short note.
fn shapes(store: &Store) {
    let queue = queue(store, "shapes", QueueOptions::new());
    push_all(&queue, [LENGTHS, LENGTHS].concat().into_iter().map(pattern));
    let consumer = queue.consumer("noter").unwrap();
    for message in LENGTHS.map(|_| take(&consumer)) {
        let note = format!("of {}", message.body().len());
        message.fail_with(note).unwrap();
    }
}

fn headers(store: &Store) {
    let queue = queue(store, "headers", QueueOptions::new());
    let named = Message::new("named").key("k").correlation_id("c").trace_id("t");
    let typed = Message::new("typed").property("int", -7).property("float", 0.5).property("text", "é\n");
    let imported = Message::new("imported").id(foreign_id(1)).counts(7, 3).note("from before");
    clock::set(Duration::from_nanos(123_456));
    push_all(
        &queue,
        [
            named.born_host("elsewhere").born_timestamp(1_600_000_000_000),
            typed.property("yes", true).property("no", false),
            Message::new("long").property("text", pattern(400)),
            Message::from(pattern(4200)).compress(),
            Message::new("timed").timed(),
            Message::new("transient").transient(),
            imported.queue_timestamp(MADE - 5000),
            Message::new("imported dead").id(foreign_id(2)).dead(DeadReason::MaxAttempts, Some("gave up")),
        ],
    );
}

/// Every way to wait, and to be dead.
fn states(store: &Store) {
    let queue = queue(store, "default", QueueOptions::new().max_attempts(2));
    let next = store.create_queue("next").unwrap();
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("holder").unwrap());
    let mut taken = |body: &'static str| {
        producer.push(body).unwrap();
        take(&consumer)
    };
    taken("finished").finish().unwrap();
    taken("rejected").dead_letter("no such customer").unwrap();
    taken("explained").dead_letter(pattern(600)).unwrap();
    taken("exhausted").fail().unwrap();
    take(&consumer).fail_with("twice").unwrap();
    taken("retried later").retry_after(2 * HOUR, "busy").unwrap();
    taken("forwarded").forward(&next).unwrap();
    taken("input").commit(Transaction::new().push(&next, "output")).unwrap();

    // An update has a checksum in memory too.
    taken("damaged").update("about to be damaged").unwrap();
    let bytes = fs::read(store.path()).unwrap();
    let at = bytes.windows(19).position(|bytes| bytes == b"about to be damaged").unwrap();
    fs::File::options().write(true).open(store.path()).unwrap().write_all_at(b"A", at as u64).unwrap();
    assert!(consumer.try_take().unwrap().is_none());

    let [held, released, failed, updated] = ["in flight", "released", "failed", "old"].map(taken);
    forget(producer.submit("answered").unwrap());
    take(&consumer).finish_with("a result that nobody read").unwrap();
    held.progress_with("half way").unwrap();
    released.release().unwrap();
    failed.fail_with("a note").unwrap();
    updated.update("updated").unwrap();
    for message in [
        Message::new("low").priority(1),
        Message::new("urgent").priority(10),
        Message::new("ready"),
        Message::new("expires").priority(1).ttl(HOUR),
        Message::new("delayed").due_at(MADE + 3 * HOUR.as_millis() as u64),
        Message::new("due").delay(5 * SECOND),
        Message::new("expired").ttl(5 * SECOND),
    ] {
        producer.push(message).unwrap();
    }
    for body in ["promoted first", "promoted last"] {
        assert!(queue.promote(producer.push(Message::new(body).priority(2)).unwrap()).unwrap());
    }
    forget((held, producer.reserve(2000).unwrap()));
    forget((producer, consumer));
}

/// A FIFO queue whose head waits for a retry.
fn strict(store: &Store) {
    let queue = queue(store, "orders ✓", QueueOptions::new().fifo(true).max_attempts(None));
    push_all(&queue, ["head", "second", "third"]);
    take(&queue.consumer("clerk").unwrap()).retry_after(HOUR, "not yet").unwrap();
}

fn groups(store: &Store) {
    let queue = queue(store, "accounts", QueueOptions::new());
    let (mut teller, clerk) = (queue.producer().unwrap(), queue.consumer("clerk").unwrap());
    let mut push =
        |group, body: &'static str, priority| teller.push(Message::new(body).group(group).priority(priority));
    push("seven", "refused", 5).unwrap();
    push("seven", "open", 1).unwrap();
    take(&clerk).dead_letter("no funds").unwrap();
    push("eight", "retried", 5).unwrap();
    take(&clerk).retry_after(HOUR, "busy").unwrap();
    push("eight", "after the retry", 5).unwrap();
    let cancelled = push("seven", "withdraw", 5).unwrap();
    push("seven", "deposit", 9).unwrap();
    forget(take(&clerk));
    assert!(clerk.try_take().unwrap().is_none() && queue.remove(cancelled).unwrap());
    push("seven", "close", 10).unwrap();
    forget(clerk);
}

/// Known keys, and a kept outcome of each kind. A message's key is its body.
fn outcomes(store: &Store) {
    let queue = queue(store, "payments", QueueOptions::new().dedup_window(2 * DAY).keep_results(DAY));
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("payer").unwrap());
    let keyed = |body: &'static str| Message::new(body).dedup(body);
    let ids = push_all(&queue, ["paid", "silent", "lost", "refused", "moved", "removed", "waiting"].map(keyed));
    producer.push(keyed("expired").ttl(ms(500))).unwrap();
    producer.push(keyed("waiting").id(foreign_id(3))).unwrap();

    clock::set(SECOND);
    take(&consumer).finish_with("a receipt").unwrap();
    take(&consumer).finish().unwrap();
    assert_error!(take(&consumer).finish_with(vec![0; 1 << 20]), Error::TooLarge { .. });
    take(&consumer).dead_letter("no funds").unwrap();
    take(&consumer).forward(&store.queue("next").unwrap()).unwrap();
    assert!(queue.remove(ids[5]).unwrap());
    store.maintain().unwrap();
    let what = Remembered::Outcome(Outcome::Finished(b"from afar".to_vec()));
    producer.remember(&Memory { queue: "payments".into(), id: foreign_id(4), ended_at: MADE + 1000, what }).unwrap();
}

fn settings(store: &Store) {
    let schedule = |text: &str| text.parse::<Schedule>().unwrap();
    // A queue has two places for its schedule, and uses them in turn.
    let options = QueueOptions::new().retry(schedule("2*3s,1m")).max_attempts(4).keep_dead(HOUR);
    let (first, second) = (queue(store, "retrying", options), queue(store, "retuned", options.retry(schedule("9h"))));
    second.set(options).unwrap();
    for queue in [first, second] {
        clock::set(Duration::ZERO);
        push_all(&queue, ["dead", "flaky"]);
        clock::set(SECOND);
        take(&queue.consumer("worker").unwrap()).dead_letter("for an hour").unwrap();
    }
    push_all(&queue(store, "leased", QueueOptions::new().lease(ms(40))), ["slow"]);
    push_all(&queue(store, "limited", QueueOptions::new().limit(3)), ["one", "two"]);
    let shares = [6, 6, 6, 6, 6, 6, 5, 5, 5].map(|priority| Message::from(priority.to_string()).priority(priority));
    push_all(&queue(store, "fair", QueueOptions::new().fair(true)), shares);
}

/// No two of its totals are equal.
fn totals(store: &Store) {
    let queue = queue(store, "counted", QueueOptions::new());
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("counter").unwrap());
    push_all(&queue, ["finished"; 5]);
    (0..4).for_each(|_| take(&consumer).fail().unwrap());
    (0..5).for_each(|_| take(&consumer).finish().unwrap());
    push_all(&queue, vec![Message::new("expired").ttl(ms(500)); 3]);
    assert!(queue.remove(producer.push(Message::new("removed").delay(HOUR)).unwrap()).unwrap());
    wait_until(store, SECOND);
    queue.set(QueueOptions::new().limit(2).when_full(WhenFull::DropOldest)).unwrap();
    forget(producer.submit("dropped").unwrap());
    push_all(&queue, ["dropped", "older", "newer"]);
    forget(producer);
}

fn topics(store: &Store) {
    let small = TopicOptions::new().size(4 << 10);
    let deleted = |name| {
        let topic = store.create_topic_with(name, small).unwrap();
        drop(topic.subscriber("former").unwrap());
        topic.publisher().unwrap().publish_batch(["former"; 40], &mut Vec::new()).unwrap();
        topic.delete().unwrap();
    };

    // This one gets a deleted topic's area, and goes round its table of segments as well as its ring.
    deleted("replaced");
    let quotes = store.create_topic_with("quotes", small.when_full(WhenFull::DropOldest)).unwrap();
    quotes.subscriber("overtaken").map(drop).unwrap();
    let mut publisher = quotes.publisher().unwrap();
    publisher.publish_batch(vec![pattern(512); 1200], &mut Vec::new()).unwrap();
    publisher.import(1205, MADE - 60_000, "after a gap").unwrap();

    let ticks = store.create_topic_with("ticks", small.first_offset(100)).unwrap();
    let mut publisher = ticks.publisher().unwrap();
    // These go round the ring, before there is a subscriber to wait for. Each is longer than a segment.
    (100..112).for_each(|offset| _ = publisher.publish(format!("tick{offset} ").repeat(50)).unwrap());
    ticks.import_subscriber("gone", 107).unwrap();
    ticks.import_subscriber("audit", 109).unwrap();
    let mut risk = ticks.subscriber("risk").unwrap().manual_commit();
    while risk.try_read().unwrap().is_some() {}
    risk.commit_to(111).unwrap();
    assert!(ticks.delete_subscriber("gone").unwrap());
    clock::set(SECOND);
    publisher.publish_batch(["", "last"], &mut Vec::new()).unwrap();
    let mut unpublished = publisher.reserve(11).unwrap();
    unpublished.copy_from_slice(b"unpublished");
    forget(unpublished);
    forget((publisher, risk));

    deleted("deleted");
}

/// A closed queue, and one that has the entry of a deleted one.
fn lives(store: &Store) {
    let closed = queue(store, "closed", QueueOptions::new());
    push_all(&closed, ["last"]);
    closed.close().unwrap();
    delete_used_queue(store, "reborn");
    push_all(&queue(store, "reborn", QueueOptions::new().limit(2)), ["young"]);
}

fn delete_used_queue(store: &Store, name: &str) {
    let queue = queue(store, name, QueueOptions::new().keep_results(DAY).dedup_window(DAY));
    push_all(&queue, [Message::new("former").dedup("former"), Message::new("former")]);
    take(&queue.consumer("former").unwrap()).finish_with("former").unwrap();
    queue.force_delete().unwrap();
}

/// The pair for [`leave_runs`]. Only a peer that the store was made with opens runs, so they join before any child.
pub fn lone_pair(store: &Store) -> (Producer, Consumer) {
    let queue = queue(store, "stream", QueueOptions::new().transient(true));
    (queue.producer().unwrap(), queue.consumer("solo").unwrap())
}

/// Deleted queues, and a lone pair that has gone solo, with messages in runs. This is last, since another queue would take
/// a deleted one's entry, and other peers would disturb the pair.
pub fn leave_runs(store: &Store, (mut producer, consumer): (Producer, Consumer)) {
    // A push that is under way keeps this one's entry from being freed.
    let deleting = store.create_queue("deleting").unwrap();
    let mut late = deleting.producer().unwrap();
    forget(late.reserve(10).unwrap());
    forget(late);
    deleting.force_delete().unwrap();
    delete_used_queue(store, "deleted");

    // A run needs a whole group of free slots among those that have come into use.
    push_all(producer.queue(), [""; 900]);
    drain(producer.queue());
    stream(&mut producer, &consumer, 9100);
    numbered(100).iter().for_each(|body| _ = producer.try_push(body).unwrap());
    forget(consumer.try_take().unwrap().unwrap());
    forget((producer, consumer));
}
