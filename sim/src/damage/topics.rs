//! A recorded life of some topics, damage to them, and what must hold of those that are found afterwards.

use quoit::engine::Arena;
use quoit::engine::ops::topic::admin::Charter;
use quoit::engine::ops::topic::publish::Appender;
use quoit::format::directory::Role;
use quoit::format::geometry::Geometry;
use quoit::format::topic::{Closure, Column, Newest, Oldest, TopicLayout, TopicSizes, Writer, at, named, seat};
use quoit::topic::{Subscriber, Topic};
use quoit::{Error, Store};

use super::tape::{NOW, Tape};
use crate::model::input::{Input, noise};

const SIZES: TopicSizes = TopicSizes { ring: 96, segment: 12, entries: 12, drops_oldest: false };

/// Every body follows from its offset.
fn body(offset: u64) -> Vec<u8> {
    noise(offset, [9, 0, 30, 96, 17][offset as usize % 5])
}

/// Records a topic that is lapped and has subscribers, one that has overtaken its subscriber, and one that is deleted.
pub fn record(arena: &Arena<Tape>) {
    let (admin, publishes) = (arena.topic_admin(), arena.publishes());
    let join = |role| arena.membership().join(role, "peer", 1).unwrap();
    let publish = |appender: &mut Appender, offsets: std::ops::Range<u64>| {
        for offset in offsets {
            publishes.claim(appender, body(offset).len(), None).unwrap();
            assert_eq!(publishes.fill(appender, &body(offset), NOW), Ok(Some(offset)));
        }
    };
    let [keeper, one, other, reader] = [Role::Store, Role::Publisher, Role::Publisher, Role::Subscriber].map(join);
    let [waits, drops, gone] =
        [("waits", false, 1), ("drops", true, 2), ("gone", false, 3)].map(|(name, drops_oldest, id)| {
            let charter = Charter { name, sizes: TopicSizes { drops_oldest, ..SIZES }, first_offset: 0, id };
            admin.create(2 * keeper, &charter).unwrap().unwrap()
        });
    admin.delete(2 * keeper, &gone).unwrap();

    admin.subscribe(&drops, reader, "slow").unwrap().unwrap();
    let mut appender = publishes.appender(&drops, one).unwrap();
    publish(&mut appender, 0..23);
    publishes.resign(&mut appender);

    let [mut one, mut other] = [one, other].map(|peer| publishes.appender(&waits, peer).unwrap());
    publish(&mut one, 0..17);
    for name in ["risk", "log"] {
        arena.names().commit(admin.subscribe(&waits, reader, name).unwrap().unwrap(), 15);
    }
    // One is passed with its footprint, and the other dies as the writer.
    publishes.claim(&mut one, 4, None).unwrap();
    publish(&mut other, 17..20);
}

/// A word of a topic, and a value for it that is well-formed, which an audit is likelier to pass.
pub fn forge(geo: &Geometry, words: &[u64], input: &mut Input<'_>) -> Option<(usize, u64)> {
    let area = geo.topic_areas().nth(input.pick(&[0, 0, 1, 2]))?;
    let (topic, control) = (TopicLayout::new(area, 0, SIZES)?, |offset| area.at + offset);
    let newest = Newest(*words.get(control(at::NEWEST))?);
    let (near, small) = (newest.segment().wrapping_add(2).wrapping_sub(input.below(12) as u64), input.below(24) as u64);
    let (at, value) = match input.below(10) {
        0 => {
            let closure = input.pick(&[Closure::Open, Closure::Closing, Closure::Closed]);
            (control(at::NEWEST), Newest::new(near, closure, small % 4).0)
        }
        1 => (control(at::OLDEST), Oldest::new(near).0 | small),
        2 => {
            let writers = [Writer::Nobody { records: small % 4, words: small }, Writer::Steady { peer: small as u16 }];
            (control(at::WRITER), input.pick(&writers).encode(newest.segment()))
        }
        3..6 => {
            let at = topic.entry(near, input.pick(&[Column::First, Column::Start, Column::Key]));
            let old = topic.value(near, *words.get(at)?).unwrap_or(0);
            (at, topic.filled(near, input.pick(&[old.wrapping_add(small), old.wrapping_sub(small), !small])))
        }
        6 => (
            area.named(small as u16 % area.names) + input.pick(&[named::TENANCY, named::COMMITTED, named::NAME]),
            small,
        ),
        7 => (area.seat(small as u16 % 5) + input.below(3), small | input.pick(&[0, seat::WRITING])),
        8 => (control(input.below(at::WORDS)), small),
        _ => (area.at + topic.words() - 1 - input.below(SIZES.ring as usize), small),
    };
    (at + 8 <= words.len()).then_some((at, value))
}

/// Reads to the end, and commits. The records from the offset `whole` on must have their bodies.
fn drain(subscriber: &mut Subscriber, whole: u64) {
    let mut next = subscriber.offset();
    while let Some(record) = subscriber.try_read().unwrap() {
        assert_eq!(record.offset(), next + record.missed());
        assert!(record.offset() < whole || *record == body(record.offset()), "offset {} is torn", record.offset());
        next = record.offset() + 1;
    }
    subscriber.commit().unwrap();
}

/// Opens its subscribers, and deletes any whose name has been damaged.
fn subscribers(topic: &Topic) -> Vec<Subscriber> {
    let open = |name: String| match topic.subscriber(&name) {
        Err(Error::Invalid(_) | Error::TooLarge { .. }) => {
            assert!(topic.delete_subscriber(&name).unwrap());
            None
        }
        opened => Some(opened.unwrap()),
    };
    topic.stats().unwrap().subscribers.into_iter().filter_map(|subscriber| open(subscriber.name)).collect()
}

/// Reads each topic, goes round its ring with new records that all must come out, and deletes it.
pub fn exercise(store: &Store, is_vouched_for: bool) {
    for topic in store.topics().unwrap() {
        let (mut readers, mut publisher) = (subscribers(&topic), topic.publisher().unwrap());
        readers.push(topic.reader().unwrap());
        readers.iter_mut().for_each(|reader| drain(reader, if is_vouched_for { 0 } else { u64::MAX }));
        let mut next = None;
        for turn in 0..30 {
            let body = noise(turn, (turn as usize * 7) % topic.max_record());
            let offset = publisher.try_publish(&body).expect("a topic that has been read to its end has room");
            assert!(next.replace(offset + 1).is_none_or(|next| next == offset), "new offsets are not dense");
            for reader in &mut readers {
                let record = reader.try_read().unwrap().expect("a new record is lost");
                assert_eq!((record.offset(), record.body()), (offset, &body[..]));
                reader.commit().unwrap();
            }
        }
        topic.delete().unwrap();
    }
}
