//! Backups: what they keep, also of a store that is full, busy or read-only.

use std::collections::HashSet;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use quoit::{Error, Id, Message, QueueOptions, Resize, Schedule, State, Store, WhenFull};

use crate::support::*;

/// All that a store shows of its queues and messages.
fn essence(store: &Store) -> Vec<String> {
    let queues = store.queues().unwrap().into_iter().map(|q| format!("{:?}", (q.name(), q.options(), q.is_closed())));
    let messages = store.messages().unwrap().map(|m| {
        let state = (m.state(), m.reason(), m.due_at(), m.is_promoted(), m.delivery_count(), m.requeue_count());
        let times = (m.born_timestamp(), m.queue_timestamp(), m.delay(), m.expires_at());
        let headers = (m.priority(), m.key(), m.trace_id(), m.born_host(), m.properties().collect::<Vec<_>>());
        let stored = (m.is_persistent(), m.is_compressed());
        format!("{:?}", (m.id(), m.destination(), text(&m), m.note(), state, times, headers, stored))
    });
    queues.chain(messages).collect()
}

fn shape(store: &Store) -> impl PartialEq + std::fmt::Debug {
    (store.capacity(), store.slot_size(), store.heap_size(), store.peers(), store.max_size(), store.mode().unwrap())
}

fn ids(path: &Path) -> Vec<Id> {
    Store::open(path).unwrap().messages().unwrap().ids().collect()
}

#[test]
fn a_copy_has_all_that_the_store_has() {
    let (scratch, hour) = (Scratch::disk(), 120 * PATIENCE);
    let queue = scratch.queue_with(small(16).slot_size(128).mode(0o660), QueueOptions::new().lease(hour));
    let store = queue.store();
    store.resize(Resize::new().capacity(100).heap(1 << 20).peers(70).max_size(1 << 30)).unwrap();
    let options = QueueOptions::new().fifo(true).retry("1s,2*1m".parse::<Schedule>().unwrap()).transient(true);
    let log = store.create_queue_with("log", options.keep_dead(hour)).unwrap();
    store.create_queue("idle").unwrap();

    let rich = Message::from("x".repeat(9000)).key("k").trace_id("t").property("f", 1.5).ttl(hour).born_host("far");
    let consumer = queue.consumer("c").unwrap();
    push_all(&queue, [rich.clone().priority(9), rich.clone().compress(), rich.transient()]);
    take(&consumer).forward(&log).unwrap();
    take(&consumer).dead_letter("why ".repeat(500)).unwrap();
    take(&consumer).fail_with("a note").unwrap();
    let later = push_all(&queue, ["a", "b", "c"].map(|body| Message::new(body).delay(hour)));
    assert!(queue.promote(later[1]).unwrap() && queue.promote(later[0]).unwrap());
    push_all(&log, ["1", "2", "3"]);
    log.set(QueueOptions::new().limit(2).when_full(WhenFull::DropOldest)).unwrap();
    log.close().unwrap();

    let reader = Store::options().read_only(true).open(&scratch.path).unwrap();
    for (source, name) in [(store, "copy"), (&reader, "read")] {
        let (path, moved) = (scratch.dir.path().join(name), scratch.dir.path().join("moved"));
        assert_eq!(source.backup(&path).unwrap(), 9);
        assert_sound(&path);
        std::fs::copy(&path, &moved).unwrap();
        for (path, rebuilt) in [(&path, false), (&moved, true)] {
            let copy = Store::open(path).unwrap();
            assert_eq!((copy.recovery().rebuilt, copy.recovery().dead_peers), (rebuilt, 0));
            assert_eq!(essence(&copy), essence(store));
            assert_eq!(shape(&copy), shape(store));
            assert_eq!(drain(&copy.queue("default").unwrap())[..2], ["a", "b"]);
        }
    }
}

#[test]
fn a_message_in_flight_is_ready_in_its_place_and_memory_makes_it_transient() {
    let (scratch, target) = (Scratch::disk(), Scratch::memory());
    let queue = scratch.queue(8);
    let (pushed, consumer) = (push_all(&queue, ["held", "next"]), queue.consumer("c").unwrap());
    let held = take(&consumer);
    assert_eq!(queue.store().backup(&target.path).unwrap(), 2);
    held.finish().unwrap();
    let found = drain_messages(&open(&target.path));
    let found: Vec<_> = found.iter().map(|m| (m.id(), m.delivery_count(), m.is_persistent())).collect();
    assert_eq!(found, [(pushed[0], 2, false), (pushed[1], 1, false)]);
}

#[test]
fn a_store_that_is_full_to_its_last_byte_fits_its_copy() {
    for (capacity, heap, size) in [(300, 256 << 10, 1024), (200, 0, 192), (4, 64 << 10, (64 << 10) - 128)] {
        let (scratch, queue) = fresh_with(small(capacity).heap(heap).peers(2), QueueOptions::new());
        let (mut producer, body) = (queue.producer().unwrap(), vec![7; size]);
        let pushed: Vec<Id> = std::iter::from_fn(|| producer.try_push(Message::new(&body).priority(10)).ok()).collect();
        let path = scratch.path.with_extension("copy");
        assert_eq!(queue.store().backup(&path).unwrap(), pushed.len() as u64);
        assert_sound(&path);
        assert_eq!(ids(&path), pushed);
        assert_eq!(open(&path).store().max_size(), None);
        assert!(open(&path).list(State::Ready).unwrap().all(|message| message.body() == body));
    }
}

#[test]
fn a_busy_store_is_copied_with_each_message_once() {
    let (scratch, queue) = fresh_with(small(2100), QueueOptions::new().max_attempts(None));
    let (store, done) = (queue.store(), AtomicBool::new(false));
    let all: HashSet<Id> = push_all(&queue, vec!["stays"; 2000]).into_iter().collect();
    let stir = || {
        let queues = [queue.clone(), store.create_queue("other").unwrap()];
        let consumers = queues.each_ref().map(|queue| queue.consumer("c").unwrap());
        for turn in (0..).take_while(|_| !done.load(Ordering::Relaxed)) {
            if turn % 50 == 0 {
                let passing = store.create_queue(&format!("passing {turn}")).unwrap();
                push_all(&passing, [&[0; 20_000]; 8]);
                passing.force_delete().unwrap();
            }
            let Some(job) = consumers[turn % 2].try_take().unwrap() else { continue };
            if turn % 3 == 0 { job.forward(&queues[1 - turn % 2]).unwrap() } else { job.requeue().unwrap() }
        }
    };
    let paths = ["a", "b", "c"].map(|name| scratch.dir.path().join(name));
    let counts = std::thread::scope(|scope| {
        scope.spawn(stir);
        let counts = paths.each_ref().map(|path| store.backup(path));
        done.store(true, Ordering::Relaxed);
        counts
    });
    for (path, count) in paths.iter().zip(counts) {
        let (count, found) = (count.unwrap(), ids(path));
        let distinct: HashSet<Id> = found.iter().copied().collect();
        assert_eq!([found.len(), distinct.len()], [count as usize; 2]);
        assert!(distinct.is_superset(&all));
        assert_sound(path);
    }
}

#[test]
fn no_file_is_replaced() {
    let (scratch, queue) = fresh(8);
    let (pushed, other) = (push_all(&queue, ["a"]), scratch.path.with_extension("txt"));
    std::fs::write(&other, "mine").unwrap();
    for path in [&scratch.path, &other] {
        assert_error!(queue.store().backup(path), Error::AlreadyExists { .. });
    }
    assert_eq!((ids(&scratch.path), std::fs::read_to_string(other).unwrap()), (pushed, "mine".into()));
}

#[test]
fn a_kill_leaves_only_whole_copies() {
    let (scratch, queue) = fresh(3000);
    let pushed = push_all(&queue, vec!["a"; 3000]);
    for round in 0..4 {
        let role = Role::new(|path| {
            let store = Store::open(path).unwrap();
            for number in 0..10 {
                store.backup(path.with_extension(format!("{}-{number}", argument::<u64>()))).unwrap();
                say("copied");
            }
        });
        let mut child = role.argument(round).spawn(&scratch.path);
        child.expect("copied");
        std::thread::sleep(ms(round));
        child.kill();
    }
    let files: Vec<_> = scratch.dir.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(files.len() >= 5);
    files.iter().for_each(|path| assert_eq!(ids(path), pushed));
}

#[test]
fn a_message_with_the_longest_headers_is_copied_with_all_of_its_origin() {
    let (scratch, queue) = fresh(4);
    let values = [19, 18, 0].map(|room| "x".repeat(quoit::limits::HEADERS - 4 - room));
    let pushed = push_all(&queue, values.iter().map(|value| Message::new("a").property("", value.as_str())));
    let path = scratch.path.with_extension("copy");
    assert_eq!(queue.store().backup(&path).unwrap(), 3);
    assert_sound(&path);
    let copies: Vec<_> = open(&path).list(State::Ready).unwrap().collect();
    assert!(copies.iter().map(|copy| copy.property("").unwrap().to_string()).eq(values));
    assert!(copies.iter().map(|copy| copy.id()).eq(pushed.iter().copied()));

    let too_long = Message::new("").id(pushed[1]).property("", "x".repeat(quoit::limits::HEADERS - 3));
    assert_error!(fresh(4).1.producer().unwrap().push(too_long), Error::TooLarge { .. }, "properties");
}

#[test]
fn an_import_with_the_longest_headers_keeps_its_origin_through_an_update_and_a_rebuild() {
    let (id, host) = ("0123456789abcdef0123456789abcdef".parse().unwrap(), "h".repeat(quoit::limits::KEY));
    let value = |letter: &str| letter.repeat(quoit::limits::HEADERS - 4);
    let scratch = Scratch::disk();
    let queue = scratch.queue(4);
    let assert_kept = |letter: &str| {
        let path = scratch.path.with_extension(letter);
        std::fs::copy(&scratch.path, &path).unwrap();
        for found in [queue.get(id), open(&path).get(id)].map(|found| found.unwrap().unwrap()) {
            assert_eq!((found.id(), found.born_host(), found.born_timestamp()), (id, &*host, 7));
            assert!(found.property("").unwrap().to_string() == value(letter));
        }
    };
    let message = Message::new("a").property("", value("x")).id(id).born_host(&host).born_timestamp(7);
    assert_eq!(push_all(&queue, [message]), [id]);
    assert_kept("x");

    let mut update = quoit::Transaction::new();
    update.set_property("", value("y")).forward(&queue);
    take(&queue.consumer("editor").unwrap()).commit(&update).unwrap();
    assert_kept("y");
}
