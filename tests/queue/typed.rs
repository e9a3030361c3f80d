//! Values in place of bytes.

use std::ops::Range;

use bytemuck::{CheckedBitPattern, NoUninit, Pod, Zeroable};
use quoit::topic::Start;
use quoit::typed::{ALIGNMENT, Codec, Encoding, Plain, Postcard};
use quoit::{Error, Failure, Message, Pinning, Pool, Queue, QueueOptions, Resize, State};
use serde::{Deserialize, Serialize};

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq, NoUninit, CheckedBitPattern, Serialize, Deserialize)]
#[repr(u32)]
enum Side {
    Buy = 1,
    Sell = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, NoUninit, CheckedBitPattern, Serialize, Deserialize)]
#[repr(C)]
struct Order {
    shares: u32,
    side: Side,
}

fn order(shares: u32) -> Order {
    Order { shares, side: if shares.is_multiple_of(2) { Side::Buy } else { Side::Sell } }
}

/// An order as its number of shares, which may not be zero. Its errors quote the body.
struct Decimal;

impl Codec for Decimal {
    type Value = Order;

    fn encode(value: &Order, body: &mut Vec<u8>) -> Result<(), Failure> {
        body.extend(value.shares.to_string().bytes());
        if value.shares == 0 { Err("it has no shares".into()) } else { Ok(()) }
    }

    fn decode(body: &[u8]) -> Result<Order, Failure> {
        let text = str::from_utf8(body)?;
        Ok(order(text.parse().map_err(|_| format!("`{text}` is no number"))?))
    }
}

/// More aligned than the store promises, and small enough for a slot's front.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u64; 8]);

/// The addresses at which this process has the store of `queue`.
fn mapped(queue: &Queue) -> Vec<Range<usize>> {
    let (maps, path) = (std::fs::read_to_string("/proc/self/maps").unwrap(), queue.store().path());
    // A new store is mapped before it has its name.
    let dir = path.parent().unwrap().file_name().unwrap().to_str().unwrap();
    let range = |line: &str| {
        let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
        usize::from_str_radix(start, 16).unwrap()..usize::from_str_radix(end, 16).unwrap()
    };
    maps.lines().filter(|line| line.contains(dir)).map(range).collect()
}

fn lies_in<T: ?Sized>(ranges: &[Range<usize>], value: &T) -> bool {
    ranges.iter().any(|range| range.contains(&std::ptr::from_ref(value).addr()))
}

fn carries_values_and_headers<E: Encoding<Value = Order>>() {
    let (_scratch, queue) = fresh(6);
    let (mut producer, consumer) = (queue.producer().unwrap().typed::<E>(), queue.consumer("c").unwrap().typed::<E>());
    let grouped = || Message::default().group("g").key("k").priority(9);
    producer.push(&order(1)).unwrap();
    let id = producer.try_push(grouped().dedup("once").carrying(&order(2))).unwrap();
    assert_eq!(producer.push(grouped().dedup("once").carrying(&order(99))).unwrap(), id);
    assert!(producer.raw().was_duplicate());
    producer.push_timeout(grouped().carrying(&order(3)), PATIENCE).unwrap();
    producer.push_batch(&[order(4), order(5)], &mut Vec::new()).unwrap();
    producer.raw_mut().push(Message::encode::<E>(&order(6)).unwrap().compress()).unwrap();
    assert_error!(producer.try_push(&order(7)), Error::Full);
    assert_error!(producer.push(Message::new("body").carrying(&order(7))), Error::Invalid(_), "cannot have a body");

    let urgent = consumer.take().unwrap();
    let raw = urgent.raw();
    assert_eq!((*urgent, raw.id(), raw.group(), raw.key(), raw.priority()), (order(2), id, Some("g"), Some("k"), 9));
    let first = consumer.take_timeout(PATIENCE).unwrap();
    assert_eq!(*first, order(1), "the group's second message waits");
    first.into_raw().release().unwrap();
    urgent.finish().unwrap();

    queue.close().unwrap();
    let mut rest = Vec::new();
    for job in &consumer {
        let (value, job) = job.unwrap().into_parts();
        job.finish().unwrap();
        rest.push(value);
    }
    assert_eq!(rest, [3, 1, 4, 5, 6].map(order));
}

#[test]
fn each_encoding_carries_values_with_groups_keys_and_priorities() {
    carries_values_and_headers::<Plain<Order>>();
    carries_values_and_headers::<Decimal>();
    carries_values_and_headers::<Postcard<Order>>();
}

/// Requires that `body` is refused with `why`, waits for a retry, and does not hold up the next message.
#[track_caller]
fn refuses<E: Encoding<Value = Order>>(body: &[u8], why: &str) {
    let (_scratch, queue) = fresh_with(small(4), QueueOptions::new().retry("1h".parse::<quoit::Schedule>().unwrap()));
    let id = push_all(&queue, [Message::new(body), Message::encode::<E>(&order(1)).unwrap()])[0];
    let consumer = queue.consumer("c").unwrap().typed::<E>();
    let mut jobs = consumer.try_iter();
    assert_error!(jobs.next().unwrap(), Error::WrongType { .. }, id, "typed::Order", why);
    assert_eq!(*jobs.next().unwrap().unwrap(), order(1));

    let kept: Vec<_> = queue.list(State::Delayed).unwrap().collect();
    assert_eq!((kept.len(), kept[0].id(), kept[0].body(), kept[0].requeue_count()), (1, id, body, 1));
    assert!(kept[0].note().unwrap().contains(why));
}

#[test]
fn a_body_of_the_wrong_type_is_an_error_and_is_kept() {
    refuses::<Plain<Order>>(b"", "it has 0 bytes, and that type has 8");
    refuses::<Plain<Order>>(&[1; 9], "it has 9 bytes");
    refuses::<Plain<Order>>(&[1, 0, 0, 0, 3, 0, 0, 0], "bits that no value");
    refuses::<Decimal>(b"\x1b[2J", r"`\u{1b}[2J` is no number");
    refuses::<Decimal>(&[b'x'; 9000], "x...");
    refuses::<Postcard<Order>>(&[1, 2], "");
    refuses::<Postcard<Order>>(&[1], "");
    refuses::<Postcard<Order>>(&[1, 0, 0], "1 of its 3 bytes are left over");
}

#[test]
fn a_body_of_the_wrong_type_ends_as_a_dead_letter_under_a_consumer_or_a_pool() {
    let (_scratch, queue) = fresh_with(small(4), QueueOptions::new().max_attempts(1));
    push_all(&queue, ["first", "second"]);
    assert_error!(queue.consumer("c").unwrap().typed::<Plain<Order>>().try_take(), Error::WrongType { .. });
    let pool = Pool::options(&queue).threads(1).pin(Pinning::Off);
    pool.start(|job| Ok(job.decode::<Plain<Order>>().map(drop)?)).unwrap().drain().unwrap();

    assert_eq!(listed(&queue, State::Dead), ["first", "second"]);
    assert!(queue.list(State::Dead).unwrap().all(|dead| dead.note().unwrap().contains("is not of type")));
}

#[test]
fn a_value_that_cannot_be_encoded_pushes_nothing_and_ends_its_batch() {
    let (_scratch, queue) = fresh(8);
    let (good, bad, mut ids) = (order(7), order(0), Vec::new());
    let mut producer = queue.producer().unwrap().typed::<Decimal>();
    assert_error!(producer.push(&bad), Error::Invalid(_), "cannot encode", "it has no shares");
    producer.push(&good).unwrap();
    assert_error!(producer.push_batch([&good, &bad, &good], &mut ids), Error::Invalid(_));
    assert_eq!((ids.len(), drain(&queue)), (1, vec!["7".to_string(); 2]));

    let (topic, mut offsets) = (queue.store().create_topic("t").unwrap(), Vec::new());
    let mut publisher = topic.publisher().unwrap().typed::<Decimal>();
    assert_error!(publisher.publish_batch([&good, &bad, &good], &mut offsets), Error::Invalid(_));
    assert_eq!((offsets, publisher.publish(&good).unwrap()), (vec![0], 1));
}

#[test]
fn every_body_in_the_mapping_is_aligned() {
    let places = [Scratch::memory, Scratch::disk];
    for (place, slot_size) in places.into_iter().flat_map(|place| [64, 128, 256, 448].map(|size| (place, size))) {
        let scratch = place();
        let queue = scratch.queue_with(small(3).slot_size(slot_size), QueueOptions::new().transient(true));
        queue.store().resize(Resize::new().capacity(70)).unwrap();
        let topic = queue.store().create_topic_with("t", quoit::topic::TopicOptions::new().size(64 << 10)).unwrap();
        let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("c").unwrap());
        let (ranges, mut in_place) = (mapped(&queue), 0);
        let mut check = |body: &[u8]| {
            let is_mapped = lies_in(&ranges, body);
            assert!(!is_mapped || body.as_ptr().addr().is_multiple_of(ALIGNMENT), "{} of {slot_size}", body.len());
            in_place += usize::from(is_mapped);
        };

        let lengths = (1..60).map(|n| 7 * n).chain([1000, 3000]);
        for len in lengths.clone() {
            let headers = if len % 2 == 0 { Message::default() } else { Message::default().key("k") };
            let room = producer.reserve_with(len, &headers, None).unwrap();
            check(&room);
            room.commit().unwrap();
        }
        take(&consumer).update([1; 100]).unwrap();
        for job in consumer.try_iter().map(Result::unwrap) {
            check(job.body());
            job.finish().unwrap();
        }
        let mut subscriber = topic.subscriber("s").unwrap();
        topic.publisher().unwrap().publish_batch(lengths.map(|len| vec![0; len]), &mut Vec::new()).unwrap();
        while let Some(record) = subscriber.try_read().unwrap() {
            check(&record);
        }
        assert!(in_place > 150, "only {in_place} bodies were in the mapping");
    }
}

#[test]
fn plain_data_is_written_and_read_in_place() {
    let (_scratch, queue) = fresh(1);
    push_all(&queue, [&[0xff; 32]]);
    drain_messages(&queue);
    let mut producer = queue.producer().unwrap().typed::<Plain<[u128; 2]>>();
    drop(producer.reserve(&Message::default()).unwrap());
    let (ranges, mut room) = (mapped(&queue), producer.reserve(&Message::default().priority(7)).unwrap());
    assert!(lies_in(&ranges, &*room));
    room[1] = 5;
    room.commit().unwrap();

    let consumer = queue.consumer("c").unwrap().typed::<Plain<[u128; 2]>>();
    let job = consumer.take().unwrap();
    assert_eq!((*job, job.raw().priority()), ([0, 5], 7));
    assert!(lies_in(&ranges, &*job));
}

#[test]
fn plain_data_is_copied_where_its_body_is_not_aligned() {
    let (_scratch, queue) = fresh(8);
    let topic = queue.store().create_topic("t").unwrap();
    let mut producer = queue.producer().unwrap().typed::<Plain<Line>>();
    let mut publisher = topic.publisher().unwrap().typed::<Plain<Line>>();
    for n in 0..8 {
        let (mut message, mut record) = (producer.reserve(&Message::default()).unwrap(), publisher.reserve().unwrap());
        (message.0[7], record.0[7]) = (n, n);
        message.commit().and(record.commit()).unwrap();
    }

    let consumer = queue.consumer("c").unwrap().typed::<Plain<Line>>();
    let mut subscriber = topic.subscriber("s").unwrap().typed::<Plain<Line>>();
    let (ranges, mut copies) = (mapped(&queue), [0; 2]);
    for n in 0..8 {
        let (job, record) = (consumer.take().unwrap(), subscriber.read().unwrap());
        for (line, copies) in [&*job, &*record].into_iter().zip(&mut copies) {
            assert_eq!(*line, Line([0, 0, 0, 0, 0, 0, 0, n]));
            *copies += usize::from(!lies_in(&ranges, line));
        }
        job.finish().unwrap();
    }
    assert!(copies.iter().all(|copies| (1..8).contains(copies)), "both ways must be met: {copies:?}");
}

#[test]
fn a_record_of_the_wrong_type_is_an_error_and_is_not_committed() {
    let (_scratch, queue) = fresh(1);
    let topic = queue.store().create_topic("t").unwrap();
    let mut publisher = topic.publisher().unwrap().typed::<Plain<Order>>();
    publisher.publish(&order(1)).unwrap();
    publisher.raw_mut().publish("odd").unwrap();
    publisher.try_publish(&order(2)).unwrap();

    let open = || topic.subscriber("s").unwrap().typed::<Plain<Order>>();
    let mut subscriber = open();
    assert_eq!(*subscriber.read().unwrap(), order(1));
    assert_error!(subscriber.read(), Error::WrongType { .. }, "record 1", "3 bytes");
    drop(subscriber);
    let mut subscriber = open();
    assert_error!(subscriber.try_read(), Error::WrongType { .. }, "record 1");
    assert_eq!(*subscriber.read().unwrap(), order(2));
    subscriber.commit().unwrap();
    drop(subscriber);
    assert!(open().try_read().unwrap().is_none());

    // A reader copies a batch's bodies end to end, so the last is at an odd address.
    let mut reader = topic.reader().unwrap().typed::<Plain<Order>>();
    let read: Vec<_> = reader.read_batch(9).unwrap().map(|record| record.ok().map(|order| *order)).collect();
    assert_eq!(read, [Some(order(1)), None, Some(order(2))]);
    let mut reader = reader.into_raw();
    reader.seek(Start::Offset(2)).unwrap();
    assert_eq!(*reader.read().unwrap().decode::<Plain<Order>>().unwrap(), order(2));
}
