//! The topics in the files of format 2 keep their records and their subscribers, and go on.

use quoit::Error;
use quoit::topic::{Start, Subscriber, TopicOptions};

use super::clock::MADE;
use super::files::*;
use crate::support::*;

/// The offset and the body of each record that is left, which it then commits.
fn rest(subscriber: &mut Subscriber) -> Vec<(u64, String)> {
    let next =
        || subscriber.try_read().unwrap().map(|record| (record.offset(), String::from_utf8(record.to_vec()).unwrap()));
    std::iter::from_fn(next).collect()
}

#[test]
fn subscribers_resume_and_a_dead_publisher_leaves_no_gap() {
    in_every_opening(|store, _| {
        let topic = store.topic("ticks").unwrap();
        assert_eq!(topic.publisher().unwrap().try_publish("new").unwrap(), 114);
        let long = (109..112).map(|offset| (offset, format!("tick{offset} ").repeat(50)));
        let records: Vec<_> = long.chain((112..).zip(["", "last", "new"].map(String::from))).collect();
        assert_eq!(rest(&mut topic.subscriber("audit").unwrap()), records);
        assert_eq!(rest(&mut topic.subscriber("risk").unwrap()), records[2..]);
        assert_eq!(topic.reader().unwrap().seek(Start::Time(MADE + 500)).unwrap(), 112);
    });
}

#[test]
fn publishers_wait_for_the_slowest_subscriber_but_not_for_a_deleted_one() {
    in_every_opening(|store, _| {
        let topic = store.topic("ticks").unwrap();
        assert!(!topic.delete_subscriber("gone").unwrap());
        let mut publisher = topic.publisher().unwrap();
        let mut oldest_once_full = || {
            assert_error!((0..20).try_for_each(|_| publisher.try_publish([0; 400]).map(drop)), Error::Full);
            topic.stats().unwrap().first_offset
        };
        // A record before the subscriber's may stay too, if its room alone is not enough.
        assert!((108..=109).contains(&oldest_once_full()));
        assert!(topic.delete_subscriber("audit").unwrap());
        assert!((110..=111).contains(&oldest_once_full()));
    });
}

#[test]
fn an_overtaken_subscriber_is_told_what_it_has_missed() {
    in_every_opening(|store, _| {
        let topic = store.topic("quotes").unwrap();
        let (first, mut subscriber) = (topic.stats().unwrap().first_offset, topic.subscriber("overtaken").unwrap());
        assert!((1190..1199).contains(&first));
        for offset in first..1200 {
            let record = subscriber.try_read().unwrap().unwrap();
            assert_eq!((record.offset(), record.missed()), (offset, if offset == first { first } else { 0 }));
            assert_eq!((record.body(), record.timestamp()), (pattern(512).as_bytes(), MADE));
        }
        let imported = subscriber.try_read().unwrap().unwrap();
        assert_eq!((imported.offset(), imported.missed(), imported.timestamp()), (1205, 5, MADE - 60_000));

        let mut publisher = topic.publisher().unwrap();
        (1206..1226).for_each(|offset| assert_eq!(publisher.try_publish(pattern(512)).unwrap(), offset));
        assert_eq!(rest(&mut subscriber).last(), Some(&(1225, pattern(512))));
    });
}

#[test]
fn a_deleted_topic_leaves_only_its_room() {
    in_every_opening(|store, _| {
        assert_error!(store.topic("deleted"), Error::NoSuchTopic { .. });
        let size = store.file_size();
        let topic = store.create_topic_with("deleted", TopicOptions::new().size(4 << 10)).unwrap();
        assert_eq!((store.file_size(), topic.stats().unwrap().subscribers), (size, Vec::new()));
        topic.publisher().unwrap().publish("new").unwrap();
        assert_eq!(rest(&mut topic.reader().unwrap()), [(0, "new".into())]);
    });
}
