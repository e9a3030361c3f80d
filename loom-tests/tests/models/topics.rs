//! Publishers against readers, against each other, and against the end of their topic.

use std::cell::Cell;
use std::rc::Rc;

use quoit::engine::Memory;
use quoit::engine::ops::topic::Halt;
use quoit::engine::ops::topic::admin::Charter;
use quoit::engine::ops::topic::publish::Appender;
use quoit::engine::ops::topic::read::{Access, Goal, Reading};
use quoit::engine::parts::conditions::Condition;
use quoit::format::sizes::Sizes;
use quoit::format::topic::{TopicLayout, TopicSizes};
use quoit_loom::{Peer, Racer, Run, SMALL, Store, models};

models! {
    publish_against_borrow(2) { fails_with_a_relaxed_tag: Pair::Record }
    writer_against_a_rival(1) {
        fails_without_the_barrier: Barrier::Segment,
        fails_unless_the_writer_looks_again: Rule::CheckAfterRecord,
        fails_unless_a_late_record_is_void: Rule::VoidLateRecord,
    }
    new_segment_against_borrow(1) { fails_with_relaxed_segments: Pair::Segment }
    commit_against_overwrite(2) {
        fails_with_a_relaxed_offset: Pair::Seat,
        fails_unless_publishers_wait: Rule::WaitForSubscribers,
    }
    going_back_against_overwrite(2) { fails_unless_publishers_look_again: Rule::RewindOldest }
    copy_against_overwrite(2) {
        fails_without_the_barrier: Barrier::Overtake,
        fails_unless_the_reader_looks_again: Rule::ReaderChecksNewest,
    }
    sleeper_against_a_steady_writer(2) {
        fails_without_the_barrier: Barrier::Segment,
        fails_unless_the_writer_is_fenced: Rule::FenceSteadyWriter,
    }
    sleeper_against_a_new_writer(2) { fails_without_the_barrier: Barrier::Sleep }
    sleeping_publisher_against_commit(2) { fails_without_the_barrier: Barrier::Sleep }
    arrival_against_delete(2) { fails_without_the_barrier: Barrier::Gate }
}

/// Room for two segments of two records. The third lies where the first did.
const RING: TopicSizes = TopicSizes { ring: 24, segment: 8, entries: 4, drops_oldest: false };

/// A store with an empty topic, and two peers.
fn start(run: &Run) -> (Store, TopicLayout, [Peer; 2]) {
    let store = Store::new(run, Sizes { topic_pages: 16, ..SMALL });
    let peers: [Peer; 2] = store.strangers();
    let charter = Charter { name: "t", sizes: RING, first_offset: 0, id: 7 };
    let topic = peers[0].arena.topic_admin().create(0, &charter).unwrap().unwrap();
    (store, topic, peers)
}

fn number(peer: &Peer) -> u16 {
    peer.actor.number() / 2
}

/// Makes `peer` a publisher that heavy barriers reach, and publishes a record for each of `letters`. It then is the steady writer.
fn publisher(peer: &Peer, topic: &TopicLayout, letters: &str) -> Box<Appender> {
    peer.arena.mem.register();
    let mut appender = Box::new(peer.arena.publishes().appender(topic, number(peer)).unwrap());
    letters.chars().for_each(|letter| _ = publish(peer, &mut appender, letter).unwrap());
    appender
}

fn publish(peer: &Peer, appender: &mut Appender, letter: char) -> Result<u64, Halt> {
    let publishes = peer.arena.publishes();
    if let Some(offset) = publishes.try_append(appender, &[letter as u8], 0) {
        return Ok(offset);
    }
    loop {
        if !publishes.try_claim(appender, 1) {
            publishes.claim(appender, 1, None)?;
        }
        if let Some(offset) = publishes.fill(appender, &[letter as u8], 0)? {
            return Ok(offset);
        }
    }
}

/// Publishes in the race, and wins if there is room.
fn publishes(peer: Peer, mut appender: Box<Appender>, letter: char) -> Racer {
    peer.runs(move |peer| match publish(peer, &mut appender, letter) {
        Err(Halt::Full) => {}
        published => peer.won = published.map(|_| true).unwrap(),
    })
}

/// Opens a named subscriber, and gives its entry and its reading.
fn subscriber(peer: &Peer, topic: &TopicLayout) -> (usize, Reading) {
    let entry = peer.arena.topic_admin().subscribe(topic, number(peer), "s").unwrap().unwrap();
    (entry, peer.arena.topic_admin().resume(topic, entry).unwrap())
}

/// Reads the next record in place, if there is one.
fn borrow(peer: &mut Peer, topic: &TopicLayout, reading: &mut Reading) -> bool {
    let reads = peer.arena.reads();
    let found = reads.try_borrow(topic, reading).or_else(|| reads.next(topic, reading, Access::Borrow).unwrap());
    if let Some(header) = found {
        peer.seen.push(peer.arena.mem.read(reading.mark.body(), header.len, |body| body[0].into()));
        reading.pass(header);
    }
    assert_eq!(reading.missed, 0);
    found.is_some()
}

/// The letters of all records that are kept.
fn all(peer: &mut Peer, topic: &TopicLayout) -> String {
    let mut reading = peer.arena.reads().seek(topic, Goal::Offset(0)).unwrap();
    peer.seen.clear();
    while borrow(peer, topic, &mut reading) {}
    peer.seen.clone()
}

/// Races the record that follows `letters` with a subscriber that has read those.
fn race_to_the_end(run: &Run, letters: &str) {
    let (store, topic, [writer, mut reader]) = start(run);
    let (appender, (_, mut reading)) = (publisher(&writer, &topic, letters), subscriber(&reader, &topic));
    while borrow(&mut reader, &topic, &mut reading) {}
    let read = move |peer: &mut Peer| peer.won = borrow(peer, &topic, &mut reading);
    let [_, reader] = store.race([publishes(writer, appender, 'z'), reader.runs(read)]);
    assert_eq!(reader.seen, if reader.won { format!("{letters}z") } else { letters.into() });
}

/// A record is whole when its header is seen.
fn publish_against_borrow(run: &Run) {
    race_to_the_end(run, "a");
}

/// A segment's entry is there when it is seen to be open.
fn new_segment_against_borrow(run: &Run) {
    race_to_the_end(run, "ab");
}

/// A steady writer is passed at any step, and each record is there once, at the offset that its publisher was told.
fn writer_against_a_rival(run: &Run) {
    let (store, topic, [writer, rival]) = start(run);
    let (offsets, steady, new) =
        (Rc::new([Cell::new(0), Cell::new(0)]), publisher(&writer, &topic, "a"), publisher(&rival, &topic, ""));
    let racer = |peer: Peer, mut appender: Box<Appender>, index: usize| {
        let offsets = offsets.clone();
        peer.runs(move |peer| offsets[index].set(publish(peer, &mut appender, ['b', 'c'][index]).unwrap()))
    };
    let [mut writer, _] = store.race([racer(writer, steady, 0), racer(rival, new, 1)]);
    let (letters, offsets) = (all(&mut writer, &topic), [offsets[0].get(), offsets[1].get()]);
    let expected = if offsets == [1, 2] { "abc" } else { "acb" };
    assert!(
        letters.len() >= 2 && expected.ends_with(&letters) && offsets[0] + offsets[1] == 3,
        "{letters} at {offsets:?}"
    );
}

/// A record is not overwritten until its subscriber has finished reading it.
fn commit_against_overwrite(run: &Run) {
    let (store, topic, [writer, reader]) = start(run);
    let (appender, (entry, mut reading)) = (publisher(&writer, &topic, "abcd"), subscriber(&reader, &topic));
    let read = move |peer: &mut Peer| {
        assert!(borrow(peer, &topic, &mut reading));
        peer.arena.names().commit(entry, 2);
    };
    let [_, reader] = store.race([publishes(writer, appender, 'e'), reader.runs(read)]);
    assert_eq!(reader.seen, "a");
}

/// A subscriber that goes back either is too late, or keeps its records.
fn going_back_against_overwrite(run: &Run) {
    let (store, topic, [writer, reader]) = start(run);
    let (appender, (entry, mut reading)) = (publisher(&writer, &topic, "abcd"), subscriber(&reader, &topic));
    reader.arena.names().commit(entry, 4);
    let go_back = move |peer: &mut Peer| {
        peer.won = peer.arena.topic_admin().settle(&topic, entry, &reading) && borrow(peer, &topic, &mut reading);
    };
    let [writer, reader] = store.race([publishes(writer, appender, 'e'), reader.runs(go_back)]);
    assert!(!reader.won || (reader.seen == "a" && !writer.won));
}

/// A copy of a record that is being overwritten is thrown away.
fn copy_against_overwrite(run: &Run) {
    let (store, topic, [writer, reader]) = start(run);
    store.allow_unpinned_copies();
    let appender = publisher(&writer, &topic, "abcd");
    let reading = reader.arena.reads().seek(&topic, Goal::Offset(0)).unwrap();
    let copy = move |peer: &mut Peer| {
        let mut body = Vec::new();
        assert!(peer.arena.reads().try_copy(&topic, &reading, &mut body).is_none() || body == b"a");
    };
    store.race([publishes(writer, appender, 'e'), reader.runs(copy)]);
}

fn race_with_a_sleeper(run: &Run, letters: &str) {
    let (store, topic, [writer, mut reader]) = start(run);
    let (appender, (_, mut reading)) = (publisher(&writer, &topic, letters), subscriber(&reader, &topic));
    while borrow(&mut reader, &topic, &mut reading) {}
    let look = move |peer: &mut Peer| !peer.arena.reads().is_caught_up(&topic, &reading);
    let sleep = move |peer: &mut Peer| peer.sleep(Condition::records(&topic.area), look);
    let [_, reader] = store.race([publishes(writer, appender, 'z'), reader.runs(sleep)]);
    assert!(!reader.arena.mem.is_asleep(), "the reader sleeps through a record");
}

/// A steady writer has no barrier before it looks for sleepers.
fn sleeper_against_a_steady_writer(run: &Run) {
    race_with_a_sleeper(run, "a");
}

/// A sleeper that finds no steady writer is seen by whoever becomes one.
fn sleeper_against_a_new_writer(run: &Run) {
    race_with_a_sleeper(run, "");
}

/// A publisher that waits for room is woken by the commit that makes it.
fn sleeping_publisher_against_commit(run: &Run) {
    let (store, topic, [writer, reader]) = start(run);
    let (mut appender, (entry, _)) = (publisher(&writer, &topic, "abcd"), subscriber(&reader, &topic));
    assert_eq!(publish(&writer, &mut appender, 'e'), Err(Halt::Full));
    let room = Condition::topic_room(&topic.area);
    let sleep = move |peer: &mut Peer| peer.sleep(room, |peer| publish(peer, &mut appender, 'e').is_ok());
    let commit = move |peer: &mut Peer| {
        peer.arena.names().commit(entry, 2);
        peer.arena.conditions().signal(room);
    };
    let [writer, _] = store.race([writer.runs(sleep), reader.runs(commit)]);
    assert!(!writer.arena.mem.is_asleep(), "the publisher sleeps, though there is room");
}

/// A publisher either finds the topic deleted, or keeps its area from being used again.
fn arrival_against_delete(run: &Run) {
    let (store, topic, [comer, deleter]) = start(run);
    let come = move |peer: &mut Peer| peer.won = peer.arena.publishes().appender(&topic, number(peer)).is_ok();
    let delete = move |peer: &mut Peer| {
        peer.arena.topic_admin().delete(peer.actor.number(), &topic).unwrap();
        peer.won = peer.arena.seats().are_empty(&topic.area);
    };
    let [comer, deleter] = store.race([comer.runs(come), deleter.runs(delete)]);
    assert!(!(comer.won && deleter.won));
}
