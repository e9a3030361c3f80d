//! How a stored file is made. Each new format version adds one: `cargo test --test compatibility -- --ignored`.

use std::fs;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use quoit::format::geometry::Geometry;
use quoit::format::key::{Record, at};
use quoit::format::preamble::VERSION;
use quoit::format::record::{Remark, back};
use quoit::format::steps::Step;
use quoit::topic::TopicOptions;
use quoit::{Message, QueueOptions, Resize, Store, Transaction};

use crate::stored::{DAY, describe, stored};
use crate::support::*;

/// A time in the year 2500.
const FAR_OFF: u64 = 16_725_225_600_000;

/// Has each key's message, and each outcome's, end far off. No window or stay is long enough for a stored file.
fn postpone_ends(geo: &Geometry, bytes: &mut [u8]) {
    let words = bytes.as_chunks_mut().0;
    let keys = geo.after(geo.known(), Step(u64::from_le_bytes(words[geo.step(0)]))).unwrap();
    for number in 0..geo.learn(geo.known(), keys).keys() {
        let [state, ended] = [at::STATE, at::ENDED].map(|offset| geo.record(number) + offset);
        let record = Record::decode(number, u64::from_le_bytes(words[state]));
        if record.phase.is_dedup() && u64::from_le_bytes(words[ended]) != record.of.ended(0) {
            words[ended] = record.of.ended(FAR_OFF).to_le_bytes();
            words[geo.back(record.slot) + back::DUE] = Remark::Ended(FAR_OFF).encode().to_le_bytes();
        }
    }
}

#[test]
#[ignore = "it writes into the source tree"]
fn make_the_stored_file() {
    assert!(!stored(VERSION, "quoit").exists(), "a stored file is never replaced");
    let scratch = Scratch::disk();
    let store = Store::options().capacity(32).heap(32 << 10).peers(8).janitor(false).create(&scratch.path).unwrap();
    let queue = store.create_queue_with("default", QueueOptions::new().max_attempts(2)).unwrap();
    let strict = QueueOptions::new().fifo(true).lease(Duration::from_secs(3600)).max_attempts(None);
    let orders = store.create_queue_with("orders ✓", strict).unwrap();
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("holder").unwrap());
    let mut taken = |body: &'static str| {
        producer.push(Message::new(body).persistent()).unwrap();
        take(&consumer)
    };

    taken("finished").finish().unwrap();
    taken("rejected").dead_letter("no such customer").unwrap();
    taken("exhausted").fail().unwrap();
    take(&consumer).fail_with("twice").unwrap();
    taken("retried later").retry_after(Duration::from_secs(400 * 365 * 86_400), "busy").unwrap();
    taken("forwarded").forward(&orders).unwrap();
    taken("input").commit(Transaction::new().push(&orders, "output")).unwrap();
    let (_held, released, failed, updated) = (taken("in flight"), taken("released"), taken("failed"), taken("old"));
    let _ticket = producer.submit("answered").unwrap();
    take(&consumer).finish_with("a result that nobody read").unwrap();

    let damaged = Message::new("about to be damaged").persistent();
    producer.push(damaged).unwrap();
    let at = fs::read(&scratch.path).unwrap().windows(19).position(|bytes| bytes == b"about to be damaged").unwrap();
    fs::File::options().write(true).open(&scratch.path).unwrap().write_all_at(b"A", at as u64).unwrap();
    assert!(consumer.try_take().unwrap().is_none());

    released.release().unwrap();
    failed.fail_with("a note").unwrap();
    updated.update("updated").unwrap();
    let headers = Message::new("headers").key("k").correlation_id("c").trace_id("t").born_host("elsewhere");
    let headers = headers.born_timestamp(1_700_000_000_000).property("int", -7).property("float", 0.5);
    for message in [
        Message::new("low").priority(1),
        Message::new("urgent").priority(10).persistent(),
        Message::new(""),
        headers.property("text", "é\n"),
        Message::from("heap ".repeat(600)),
        Message::from("packed ".repeat(600)).compress(),
        Message::new("expires").expires_at(FAR_OFF),
        Message::new("delayed").due_at(FAR_OFF),
        Message::new("due").delay(ms(200)),
        Message::new("expired").ttl(ms(200)),
    ] {
        producer.push(message).unwrap();
    }
    let promoted = producer.push(Message::new("promoted").priority(2)).unwrap();
    assert!(queue.promote(promoted).unwrap());
    let _unfinished = producer.reserve(2000).unwrap();

    store.resize(Resize::new().keys(16)).unwrap();
    let keyed = QueueOptions::new().fair(true).dedup_window(2 * DAY).keep_results(DAY);
    let accounts = store.create_queue_with("accounts", keyed).unwrap();
    let (mut teller, clerk) = (accounts.producer().unwrap(), accounts.consumer("clerk").unwrap());
    let mut push = |message: Message<'_>| teller.push(message.group("account-7")).unwrap();
    push(Message::new("pay").dedup("paid"));
    take(&clerk).finish_with("a receipt").unwrap();
    push(Message::new("refused"));
    take(&clerk).dead_letter("no funds").unwrap();
    push(Message::new("open").priority(1));
    let cancelled = push(Message::new("withdraw").dedup("cancelled"));
    push(Message::new("deposit").dedup("waiting").priority(9));
    let opening = take(&clerk);
    opening.progress_with("half way").unwrap();
    assert!(clerk.try_take().unwrap().is_none() && accounts.remove(cancelled).unwrap());
    push(Message::new("close"));

    let topic = store.create_topic_with("ticks", TopicOptions::new().size(4 << 10).first_offset(100)).unwrap();
    let mut publisher = topic.publisher().unwrap();
    // These go round the ring, before there is a subscriber to wait for.
    (0..12).for_each(|number| _ = publisher.publish(format!("tick {number:02} ").repeat(50)).unwrap());
    let mut subscriber = topic.subscriber("risk").unwrap();
    subscriber.read_batch(100).unwrap();
    subscriber.commit_to(111).unwrap();
    publisher.publish_batch(["", "last"], &mut Vec::new()).unwrap();
    let _unpublished = publisher.reserve(20).unwrap();

    // The copy is what a power cut would leave, with everything written.
    let mut bytes = fs::read(&scratch.path).unwrap();
    postpone_ends(&geometry(&scratch.path), &mut bytes);
    let copy = Scratch::disk();
    fs::write(&copy.path, &bytes).unwrap();
    std::thread::sleep(ms(300));
    fs::write(stored(VERSION, "txt"), describe(&Store::open(&copy.path).unwrap())).unwrap();
    fs::write(stored(VERSION, "quoit"), bytes).unwrap();
}
