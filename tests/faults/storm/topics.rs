//! The storm's publishers and subscribers, and its audit of their topics.

use std::sync::atomic::Ordering::SeqCst;

use quoit::topic::{Publisher, Record, Start, Subscriber, TopicOptions};
use quoit::{Error, Result, Store, WhenFull};

use super::ledger::Ledger;
use super::worker::{Worker, body};
use crate::support::*;

/// The topic whose publishers wait, and the one whose publishers overtake.
const TOPICS: [(&str, WhenFull); 2] = [("waits", WhenFull::Wait), ("drops", WhenFull::DropOldest)];
/// The named subscribers of the first.
const NAMES: [&str; 2] = ["risk", "log"];

/// Makes the topics for a round. After the first they take the areas of those before.
pub fn prepare(store: &Store) {
    for (name, when_full) in TOPICS {
        store.create_topic_with(name, TopicOptions::new().size(16 << 10).when_full(when_full)).unwrap();
    }
    NAMES.iter().for_each(|name| drop(store.topic(TOPICS[0].0).unwrap().subscriber(name).unwrap()));
}

/// Requires that a record is whole, and has the one place that everyone else finds.
fn verify(ledger: &Ledger, topic: usize, record: &Record<'_>) {
    let [serial, publisher] = [0, 8].map(|at| u64::from_le_bytes(record[at..][..8].try_into().unwrap()));
    assert!(**record == body(serial, publisher, record.len()), "offset {} is torn", record.offset());
    ledger.place(topic, record.offset(), serial);
}

/// Reads what a store that nobody else uses has kept, and deletes its topics. It returns the offset after each.
pub fn audit(store: &Store, ledger: &Ledger) -> [u64; 2] {
    [0, 1].map(|number| {
        let topic = store.topic(TOPICS[number].0).unwrap();
        let (stats, mut reader) = (topic.stats().unwrap(), topic.reader().unwrap());
        for offset in stats.first_offset..stats.next_offset {
            let record = reader.try_read().unwrap().expect("a record is missing");
            assert_eq!((record.offset(), record.missed()), (offset, 0));
            verify(ledger, number, &record);
        }
        assert!(ledger.placed(number).load(SeqCst) <= stats.next_offset, "a record that was published or read is lost");
        assert_eq!(stats.subscribers.len(), [NAMES.len(), 0][number]);
        for subscriber in stats.subscribers {
            let read = ledger.frontier(NAMES.iter().position(|&name| name == subscriber.name).unwrap() as u64);
            assert!(
                (stats.first_offset..=read.load(SeqCst)).contains(&subscriber.offset),
                "{subscriber:?} has lost records"
            );
        }
        topic.delete().unwrap();
        stats.next_offset
    })
}

impl Worker {
    fn draft(&mut self) -> (u64, Vec<u8>) {
        let (serial, longest) = (self.ledger.issue(), if self.random.u8(..20) == 0 { 2048 } else { 120 });
        (serial, body(serial, self.number, self.random.usize(24..=longest)))
    }

    /// Publishes in one of the ways, and enters each record whose publish has returned.
    fn publish_once(&mut self, topic: usize, publisher: &mut Publisher) -> Result<()> {
        let way = self.next_step() % 8;
        let count = if way == 0 { self.random.usize(2..20) } else { 1 };
        let (serials, bodies): (Vec<_>, Vec<_>) = (0..count).map(|_| self.draft()).unzip();
        let mut offsets = Vec::new();
        let published = match way {
            0 => publisher.publish_batch(&bodies, &mut offsets),
            1..4 => publisher.reserve(bodies[0].len()).and_then(|mut room| {
                room.copy_from_slice(&bodies[0]);
                if way == 1 { Ok(()) } else { room.commit().map(|offset| offsets.push(offset)) }
            }),
            _ => publisher.publish(&bodies[0]).map(|offset| offsets.push(offset)),
        };
        assert!(offsets.is_sorted());
        offsets.into_iter().zip(serials).for_each(|(offset, serial)| self.ledger.place(topic, offset, serial));
        published
    }

    pub fn publish(&mut self) {
        let mut publishers = TOPICS.map(|(name, _)| self.store.topic(name).unwrap().publisher().unwrap());
        // A subscriber may be stopped. Nobody has cause to wait for the other topic.
        publishers[0].set_timeout(ms(1));
        loop {
            let topic = self.random.usize(..2);
            for _ in 0..self.random.usize(..300) {
                match self.publish_once(topic, &mut publishers[topic]) {
                    Err(Error::TimedOut) if topic == 0 => break,
                    published => published.unwrap(),
                }
            }
        }
    }

    /// Opens a named subscriber. Whoever recovers its last holder may be stopped.
    fn open_subscriber(&mut self, name: &str) -> Subscriber {
        loop {
            match self.store.topic(TOPICS[0].0).unwrap().subscriber(name) {
                Err(Error::SubscriberInUse { .. }) => {}
                opened => return opened.unwrap(),
            }
        }
    }

    /// Reads every record in place, and now and then replays what is kept.
    pub fn subscribe(&mut self, number: usize) {
        let mut subscriber = self.open_subscriber(NAMES[number]);
        let mut next = subscriber.offset();
        assert!(next <= self.ledger.frontier(number as u64).load(SeqCst), "it resumes past a record that it never had");
        loop {
            let limit = self.random.usize(1..8);
            let records = subscriber.read_batch(limit).unwrap();
            // A second look finds a record that has been overwritten while it was borrowed.
            for record in records.clone().chain(records.clone()) {
                verify(&self.ledger, 0, &record);
            }
            for record in records {
                assert_eq!((record.offset(), record.missed()), (next, 0));
                next += 1;
            }
            self.ledger.frontier(number as u64).fetch_max(next, SeqCst);
            if self.random.u16(..300) == 0 {
                let oldest = subscriber.seek(Start::Oldest).unwrap();
                assert!(oldest <= std::mem::replace(&mut next, oldest));
            }
            self.next_step();
        }
    }

    /// Reads the topic that overtakes it, and must be told just how much it has missed.
    pub fn follow(&mut self) {
        let mut reader = self.store.topic(TOPICS[1].0).unwrap().reader().unwrap();
        let mut next = reader.offset();
        loop {
            let record = reader.read().unwrap();
            assert_eq!(record.offset(), next + record.missed());
            verify(&self.ledger, 1, &record);
            next = record.offset() + 1;
            self.ledger.progress().fetch_add(1, SeqCst);
            self.next_step();
        }
    }
}
