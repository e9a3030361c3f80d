//! Topics: order, replay, room, names and backups.

use std::time::Duration;

use quoit::topic::{Start, Subscriber, Topic, TopicOptions};
use quoit::{Error, Store, WhenFull};

use crate::support::*;

fn topic_in(scratch: &Scratch, options: TopicOptions) -> Topic {
    small(4).create(&scratch.path).unwrap().create_topic_with("t", options).unwrap()
}

fn tiny() -> TopicOptions {
    TopicOptions::new().size(16 << 10)
}

/// A body that says which it is, and has a length of its own.
fn body(number: u64, most: usize) -> Vec<u8> {
    let len = fastrand::Rng::with_seed(number).usize(8..=most);
    number.to_le_bytes().into_iter().cycle().take(len).collect()
}

fn number_of(bytes: &[u8], most: usize) -> u64 {
    let number = u64::from_le_bytes(bytes[..8].try_into().unwrap());
    assert_eq!(bytes, body(number, most), "a record is torn");
    number
}

fn rest(subscriber: &mut Subscriber) -> Vec<String> {
    std::iter::from_fn(|| subscriber.try_read().unwrap().map(|record| String::from_utf8_lossy(&record).into()))
        .collect()
}

fn publish_all(topic: &Topic, bodies: &[&str]) {
    topic.publisher().unwrap().publish_batch(bodies, &mut Vec::new()).unwrap();
}

#[test]
fn every_subscriber_gets_every_record_of_several_publishers_in_one_order() {
    const EACH: u64 = 3000;
    let scratch = Scratch::memory();
    let topic = topic_in(&scratch, tiny());
    let orders = std::thread::scope(|scope| {
        let readers = ["a", "b"].map(|name| {
            let mut subscriber = topic.subscriber(name).unwrap();
            subscriber.set_timeout(PATIENCE);
            scope.spawn(move || {
                let read = |offset| {
                    let record = subscriber.read().unwrap();
                    assert_eq!((record.offset(), record.missed()), (offset, 0));
                    number_of(&record, 300)
                };
                (0..3 * EACH).map(read).collect::<Vec<_>>()
            })
        });
        let writers = [0, 1, 2].map(|first| {
            let mut publisher = topic.publisher().unwrap();
            let publish = move |number: u64| {
                let body = body(number, 300);
                if !number.is_multiple_of(5) {
                    return (publisher.publish(body).unwrap(), number);
                }
                let mut room = publisher.reserve(300).unwrap();
                room[..body.len()].copy_from_slice(&body);
                room.truncate(body.len());
                (room.commit().unwrap(), number)
            };
            scope.spawn(move || (first * EACH..(first + 1) * EACH).map(publish).collect::<Vec<_>>())
        });
        let orders = readers.map(|reader| reader.join().unwrap());
        for published in writers.map(|writer| writer.join().unwrap()) {
            assert!(
                published.is_sorted() && published.iter().all(|&(offset, number)| orders[0][offset as usize] == number)
            );
        }
        orders
    });
    assert_eq!(orders[0], orders[1]);
    assert_sound(&scratch.path);
}

#[test]
fn a_subscriber_resumes_where_it_committed_after_a_kill_and_a_copy() {
    let scratch = Scratch::disk();
    let topic = topic_in(&scratch, tiny());
    publish_all(&topic, &["a", "b", "c", "d"]);
    let mut child = spawn(&scratch.path, |path| {
        let mut subscriber = Store::open(path).unwrap().topic("t").unwrap().subscriber("s").unwrap();
        (0..3).for_each(|_| _ = subscriber.read().unwrap());
        linger("has c");
    });
    child.expect("has c");
    assert_error!(topic.subscriber("s"), Error::SubscriberInUse { .. }, "\"s\"", "\"t\"");
    assert_error!(topic.delete_subscriber("s"), Error::SubscriberInUse { .. });
    child.kill();

    let copy = scratch.path.with_extension("copy");
    std::fs::copy(&scratch.path, &copy).unwrap();
    for topic in [topic, Store::open(&copy).unwrap().topic("t").unwrap()] {
        let mut subscriber = topic.subscriber("s").unwrap().manual_commit();
        publish_all(&topic, &["e"]);
        assert_eq!(rest(&mut subscriber), ["c", "d", "e"]);
        subscriber.commit_to(3).unwrap();
        assert_error!(subscriber.commit_to(6), Error::Invalid(_), "up to 5");
        drop(subscriber);
        assert_eq!(rest(&mut topic.subscriber("s").unwrap()), ["d", "e"]);
        assert_sound(topic.store().path());
    }
}

#[test]
fn publishers_wait_for_the_slowest_name_until_it_reads_or_is_deleted() {
    let scratch = Scratch::memory();
    let topic = topic_in(&scratch, tiny());
    let (mut slow, mut publisher) = (topic.subscriber("slow").unwrap(), topic.publisher().unwrap());
    drop(topic.subscriber("gone").unwrap());
    let count = (0..).take_while(|&number| publisher.try_publish(body(number, 16)).is_ok()).count() as u64;
    assert!(count * 32 > topic.size() as u64 * 9 / 10, "only {count} fit");
    publisher.set_timeout(ms(5));
    assert_error!(publisher.publish("x"), Error::TimedOut);
    let lags = |topic: &Topic| -> Vec<_> {
        topic
            .stats()
            .unwrap()
            .subscribers
            .into_iter()
            .map(|found| (found.name, found.lag, found.pid.is_some()))
            .collect()
    };
    assert_eq!(lags(&topic), [("gone".into(), count, false), ("slow".into(), count, true)]);

    assert_eq!([(); 2].map(|()| topic.delete_subscriber("gone").unwrap()), [true, false]);
    let first = slow.read().unwrap();
    assert_error!(publisher.try_publish("x"), Error::Full);
    assert_eq!(number_of(&first, 16), 0);
    publisher.set_timeout(PATIENCE);
    let blocked = asleep(move || publisher.publish(body(count, 16)).unwrap());
    assert!((1..=count).all(|number| number_of(&slow.read().unwrap(), 16) == number));
    assert_eq!(blocked.join().unwrap(), count);
}

#[test]
fn a_reader_that_is_overtaken_is_told_how_many_it_missed_and_sees_none_torn() {
    const COUNT: u64 = 30_000;
    let scratch = Scratch::memory();
    let topic = topic_in(&scratch, tiny().when_full(WhenFull::DropOldest));
    let read_only = Store::options().read_only(true).open(&scratch.path).unwrap().topic("t").unwrap();
    let readers = [topic.subscriber("s").unwrap(), topic.reader().unwrap(), read_only.reader().unwrap()];
    let mut publisher = topic.publisher().unwrap();
    let mut publish = |number| assert_eq!(publisher.try_publish(body(number, 2048)).unwrap(), number);
    (0..100).for_each(&mut publish);
    std::thread::scope(|scope| {
        for mut reader in readers {
            reader.set_timeout(PATIENCE);
            scope.spawn(move || {
                let (mut next, mut missed) = (0, 0);
                while next < COUNT {
                    for record in reader.read_batch(3).unwrap() {
                        assert_eq!([record.offset(), number_of(&record, 2048)], [next + record.missed(); 2]);
                        (next, missed) = (record.offset() + 1, missed + record.missed());
                    }
                }
                assert!(missed > 50);
            });
        }
        (100..COUNT).for_each(publish);
    });
}

#[test]
fn a_reservation_holds_nobody_up_and_keeps_its_bytes_through_many_laps() {
    let scratch = Scratch::memory();
    let topic = topic_in(&scratch, tiny());
    let (mut slow, mut quick) = (topic.publisher().unwrap(), topic.publisher().unwrap());
    let mut subscriber = topic.subscriber("s").unwrap();
    let mut room = slow.reserve(topic.max_record()).unwrap();
    for number in 0..2000 {
        quick.try_publish(body(number, 200)).unwrap();
        assert!(number == 0 || room.iter().all(|&byte| byte == (number - 1) as u8));
        room.fill(number as u8);
        assert_eq!(number_of(&subscriber.try_read().unwrap().unwrap(), 200), number);
    }
    room.fill(7);
    assert_eq!(room.commit().unwrap(), 2000);
    assert_eq!(subscriber.read().unwrap().body(), vec![7; topic.max_record()]);
    drop(slow.reserve(10).unwrap());
    assert!(subscriber.try_read().unwrap().is_none());
    assert_sound(&scratch.path);
}

#[test]
fn a_publisher_that_is_killed_with_a_reservation_leaves_no_hole() {
    let scratch = Scratch::memory();
    let topic = topic_in(&scratch, tiny());
    let mut child = spawn(&scratch.path, |path| {
        let mut publisher = Store::open(path).unwrap().topic("t").unwrap().publisher().unwrap();
        publisher.publish("before").unwrap();
        let mut room = publisher.reserve(100).unwrap();
        room.fill(1);
        linger("writing");
    });
    child.expect("writing");
    child.kill();
    publish_all(&topic, &["after"]);
    assert_eq!(rest(&mut topic.reader().unwrap()), ["before", "after"]);
    assert_sound(&scratch.path);
}

#[test]
fn replay_begins_at_any_kept_offset_or_time() {
    let scratch = Scratch::memory();
    let topic = topic_in(&scratch, tiny().first_offset(100));
    let (mut publisher, then) = (topic.publisher().unwrap(), unix_ms() - 1_000_000);
    (100..1000).for_each(|offset| publisher.import(offset, then + 100 * offset, body(offset, 40)).unwrap());
    assert_error!(publisher.import(999, then, ""), Error::Invalid(_), "past offset 999");
    let stats = topic.stats().unwrap();
    assert!(stats.first_offset > 100 && stats.next_offset == 1000 && stats.used > topic.size() * 9 / 10);

    for mut subscriber in [topic.subscriber("s").unwrap(), topic.reader().unwrap()] {
        assert_eq!(subscriber.offset(), stats.first_offset);
        for offset in (stats.first_offset..1000).rev() {
            assert_eq!(subscriber.seek(Start::Time(then + 100 * offset)).unwrap(), offset);
            assert_eq!(subscriber.seek(Start::Offset(offset)).unwrap(), offset);
            let record = subscriber.read().unwrap();
            assert_eq!((number_of(&record, 40), record.timestamp(), record.missed()), (offset, then + 100 * offset, 0));
        }
        for offset in [stats.first_offset - 1, 1001] {
            assert_error!(
                subscriber.seek(Start::Offset(offset)),
                Error::NoSuchOffset { .. },
                offset,
                stats.first_offset
            );
        }
        assert_eq!(subscriber.read().unwrap().offset(), stats.first_offset + 1);
        let starts = [Start::Oldest, Start::Time(0), Start::Time(u64::MAX), Start::Offset(1000), Start::End];
        assert_eq!(
            starts.map(|start| subscriber.seek(start).unwrap()),
            [stats.first_offset, stats.first_offset, 1000, 1000, 1000]
        );
    }
    let mut subscriber = topic.subscriber("s").unwrap();
    publisher.import(1005, then, "late").unwrap();
    assert_eq!(subscriber.read().map(|record| (record.offset(), record.missed())).unwrap(), (1005, 5));
    assert_sound(&scratch.path);
}

#[test]
fn a_deleted_topic_stops_its_handles_and_leaves_its_room_once_they_are_closed() {
    let scratch = Scratch::memory();
    let topic = topic_in(&scratch, tiny());
    let store = topic.store().clone();
    let (mut publisher, mut subscriber) = (topic.publisher().unwrap(), topic.subscriber("s").unwrap());
    let (mut reader, mut sleeper) = (topic.reader().unwrap(), topic.reader().unwrap());
    publisher.publish("kept").unwrap();
    sleeper.seek(Start::End).unwrap();
    let (record, sleeper) = (subscriber.read().unwrap(), asleep(move || sleeper.read().map(drop)));
    topic.delete().unwrap();
    assert_error!(sleeper.join().unwrap(), Error::TopicDeleted { .. });
    assert_error!(store.topic("t"), Error::NoSuchTopic { .. }, "no topics");
    publish_all(&store.create_topic_with("t", tiny()).unwrap(), &["other"]);
    assert_eq!(record.body(), b"kept");
    assert_error!(publisher.publish("x"), Error::TopicDeleted { .. }, "\"t\"");
    assert_error!(subscriber.read(), Error::TopicDeleted { .. });

    drop((publisher, subscriber));
    let size = store.file_size();
    for _ in 0..200 {
        let again = store.create_topic_with("u", tiny()).unwrap();
        assert_eq!(again.stats().unwrap(), Default::default());
        publish_all(&again, &["new"]);
        assert_eq!(rest(&mut again.subscriber("s").unwrap()), ["new"]);
        assert_error!(reader.try_read(), Error::TopicDeleted { .. });
        assert_error!(topic.delete_subscriber("s"), Error::TopicDeleted { .. });
        again.delete().unwrap();
    }
    assert_eq!(store.file_size(), size);
    assert_sound(&scratch.path);
}

#[test]
fn bad_sizes_names_and_records_are_refused() {
    let scratch = Scratch::memory();
    let topic = topic_in(&scratch, tiny());
    let (store, mut publisher) = (topic.store(), topic.publisher().unwrap());
    assert_error!(store.create_topic_with("u", tiny().size(100)), Error::Invalid(_), "at least 4096");
    assert_error!(store.create_topic_with("u", tiny().size(usize::MAX)), Error::TooLarge { .. });
    assert_error!(store.create_topic_with("u", tiny().first_offset(u64::MAX)), Error::Invalid(_), "offset");
    assert_error!(store.create_topic_with("t", tiny().size(1 << 20)), Error::Invalid(_), "16384");
    assert_error!(store.create_topic_with("t", tiny().when_full(WhenFull::DropOldest)), Error::Invalid(_), "waits");
    assert_error!(store.create_topic(""), Error::Invalid(_));
    assert_error!(topic.subscriber(&"s".repeat(65)), Error::TooLarge { .. });
    assert_error!(publisher.publish([0; 2049]), Error::TooLarge { .. }, 2048);
    assert_error!(publisher.reserve(usize::MAX), Error::TooLarge { .. });
    let mut subscriber = topic.subscriber("s").unwrap();
    for len in (0..=2048).step_by(64) {
        publisher.try_publish(vec![1; len]).unwrap();
        assert_eq!(subscriber.read().unwrap().len(), len);
    }
    subscriber.set_timeout(Duration::ZERO);
    assert_error!(subscriber.read(), Error::TimedOut);
    (1..quoit::limits::TOPICS).for_each(|number| drop(store.create_topic_with(&number.to_string(), tiny()).unwrap()));
    assert_error!(store.create_topic("more"), Error::Invalid(_), "64 topics");
}

#[test]
fn a_backup_has_the_records_of_a_full_topic_and_its_subscribers() {
    let (scratch, other) = (Scratch::memory(), Scratch::disk());
    let topic = topic_in(&scratch, tiny());
    let mut publisher = topic.publisher().unwrap();
    (0..1000).for_each(|number| _ = publisher.publish(body(number, 64)).unwrap());
    topic.subscriber("s").unwrap().seek(Start::Offset(990)).unwrap();
    Store::options().read_only(true).open(&scratch.path).unwrap().backup(&other.path).unwrap();

    let copy = Store::open(&other.path).unwrap().topic("t").unwrap();
    let records = |topic: &Topic| -> Vec<_> {
        let mut reader = topic.reader().unwrap();
        let owned = |record: quoit::topic::Record| (record.offset(), record.timestamp(), record.to_vec());
        std::iter::from_fn(|| reader.try_read().unwrap().map(owned)).collect()
    };
    assert_eq!(records(&copy), records(&topic));
    assert_eq!(copy.stats().unwrap().subscribers, topic.stats().unwrap().subscribers);
    assert_eq!(copy.publisher().unwrap().publish("next").unwrap(), 1000);
    assert_sound(&other.path);
}

#[test]
fn a_damaged_record_is_reported_and_passed() {
    let scratch = Scratch::disk();
    publish_all(&topic_in(&scratch, tiny()), &["first", "the needle", "third"]);
    let mut bytes = std::fs::read(&scratch.path).unwrap();
    let at = bytes.windows(10).position(|found| found == b"the needle").unwrap();
    bytes[at] ^= 1;
    std::fs::write(&scratch.path, bytes).unwrap();
    assert!(Store::check(&scratch.path, |_, _| {}).unwrap().problems[0].contains("damaged record"));
    let topic = Store::open(&scratch.path).unwrap().topic("t").unwrap();
    for mut reader in [topic.subscriber("s").unwrap(), topic.reader().unwrap()] {
        let found: Vec<_> = reader.read_batch(9).unwrap().map(|record| (record.offset(), record.missed())).collect();
        assert_eq!(found, [(0, 0), (2, 1)]);
    }
}

#[tokio::test]
async fn futures_wait_for_records_and_for_room() {
    let scratch = Scratch::memory();
    let topic = topic_in(&scratch, tiny());
    let (mut publisher, mut subscriber) = (topic.publisher().unwrap(), topic.subscriber("s").unwrap());
    let reading = tokio::spawn(async move {
        for number in 0..2000 {
            assert_eq!(number_of(&subscriber.read_async().await.unwrap(), 1000), number);
        }
    });
    for number in 0..2000 {
        publisher.publish_async(body(number, 1000)).await.unwrap();
    }
    reading.await.unwrap();
}

#[test]
fn a_batch_that_does_not_wait_may_be_empty() {
    let scratch = Scratch::memory();
    let topic = topic_in(&scratch, tiny());
    let mut subscriber = topic.subscriber("a").unwrap();
    assert_eq!(subscriber.try_read_batch(2).unwrap().len(), 0);
    publish_all(&topic, &["a", "b", "c"]);
    let lengths = [0, 2, 2, 2].map(|limit| subscriber.try_read_batch(limit).unwrap().len());
    assert_eq!((lengths, topic.stats().unwrap().subscribers[0].offset), ([0, 2, 1, 0], 3));
}
