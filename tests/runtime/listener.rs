use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Barrier, mpsc};
use std::time::{Duration, Instant};

use quoit::EventKind::{Finish, Push, Take};
use quoit::format::header;
use quoit::{Error, Event, Filter, Listener, Message, Notice, Store, Transaction, Value};

use crate::support::*;

#[track_caller]
fn event(listener: &mut Listener) -> Event {
    match listener.recv_timeout(PATIENCE).unwrap() {
        Notice::Event(event) => event,
        missed => panic!("{missed:?}"),
    }
}

/// How many events have ever been numbered, read from the file.
fn numbered(store: &Store) -> u64 {
    let mut word = [0; 8];
    std::fs::File::open(store.path()).unwrap().read_exact_at(&mut word, 8 * header::EVENT_TAIL as u64).unwrap();
    u64::from_le_bytes(word)
}

#[test]
fn pushes_takes_and_finishes_are_heard_in_order_and_nothing_is_consumed() {
    let (_dir, store) = store();
    let [first, second] = ["first", "second"].map(|name| store.create_queue(name).unwrap());
    push_all(&store.create_queue("earlier").unwrap(), ["unheard"]);
    let (mut all, mut some) = (store.listener().unwrap(), second.listener().unwrap().kinds(&[Push]));
    let id = first.producer().unwrap().push(Message::new("a").key("k").priority(7).property("n", 1)).unwrap();
    let pushed = event(&mut all);
    assert_eq!((pushed.id(), pushed.key(), pushed.priority()), (id, Some("k"), 7));
    assert_eq!((pushed.property("n"), pushed.has_all_headers()), (Some(Value::Integer(1)), true));
    assert_eq!(first.stats().unwrap().ready, 1);

    first.consumer("c").unwrap().take().unwrap().forward(&second).unwrap();
    second.consumer("c").unwrap().take().unwrap().commit(Transaction::new().push(&first, "b")).unwrap();
    let expected = [
        (Take, "first", "a"),
        (Push, "second", "a"),
        (Take, "second", "a"),
        (Push, "first", "b"),
        (Finish, "second", "a"),
    ];
    for (kind, queue, body) in expected {
        let heard = event(&mut all);
        assert_eq!((heard.kind(), heard.destination(), heard.body()), (kind, queue, Some(body.as_bytes())));
    }
    assert_eq!(event(&mut some).id(), id);
    assert!(all.try_recv().unwrap().is_none());
    assert!(matches!(some.recv_timeout(Duration::from_millis(5)), Err(Error::TimedOut)));
}

#[test]
fn an_ordered_subscription_sees_another_process_in_order_and_never_overlaps() {
    if let Some(path) = as_child() {
        return push_all(&Store::open(path).unwrap().queue("jobs").unwrap(), 1..=1000);
    }
    let (_dir, queue) = queue();
    let ((tell, told), inside) = (mpsc::channel(), AtomicBool::new(false));
    let subscription = queue.listener().unwrap().subscribe(1, move |notice| {
        let overlapped = inside.swap(true, Ordering::SeqCst);
        std::thread::yield_now();
        inside.store(false, Ordering::SeqCst);
        let Notice::Event(event) = notice else { return };
        tell.send((text(event.body_start()), overlapped)).unwrap();
        assert_ne!(event.body_start(), b"500", "a panic costs only this call");
    });
    assert!(child(queue.store().path().to_str().unwrap()).status().unwrap().success());
    for number in 1..=1000 {
        assert_eq!(told.recv_timeout(PATIENCE).unwrap(), (number.to_string(), false));
    }
    subscription.unwrap().cancel().unwrap();
}

#[test]
fn a_parallel_subscription_runs_its_calls_at_once() {
    let (_dir, queue) = queue();
    let ((tell, told), all_three) = (mpsc::channel(), Barrier::new(3));
    let subscription = queue.listener().unwrap().subscribe(3, move |notice| {
        all_three.wait();
        tell.send(notice).unwrap();
    });
    push_all(&queue, 0..9);
    let body = |_| match told.recv_timeout(PATIENCE).unwrap() {
        Notice::Event(event) => text(event.body_start()),
        missed => panic!("{missed:?}"),
    };
    let mut heard: Vec<_> = (0..9).map(body).collect();
    heard.sort();
    assert_eq!(heard.concat(), "012345678");
    drop(subscription.unwrap());
    assert!(queue.listener().unwrap().subscribe(0, drop).is_err());
}

#[test]
fn a_listener_that_lags_holds_nobody_up_and_is_told_exactly_what_it_missed() {
    let (_dir, queue) = queue();
    let mut listener = queue.listener().unwrap();
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("c").unwrap());
    for number in 0..10_000 {
        producer.try_push(number.to_string()).unwrap();
        consumer.take().unwrap().finish().unwrap();
    }
    let Some(Notice::Missed(missed)) = listener.try_recv().unwrap() else { panic!("it missed nothing") };
    for place in missed..30_000 {
        let heard = event(&mut listener);
        assert_eq!(
            (heard.kind(), text(heard.body_start())),
            ([Push, Take, Finish][place as usize % 3], (place / 3).to_string())
        );
    }
    assert!(missed < 30_000 && listener.try_recv().unwrap().is_none());
}

#[test]
fn nothing_is_recorded_without_a_listener() {
    let (_dir, queue) = queue();
    push_all(&queue, 0..3);
    assert_eq!(numbered(queue.store()), 0);
    let listener = queue.listener().unwrap();
    push_all(&queue, 0..3);
    drop(listener);
    push_all(&queue, 0..3);
    assert_eq!(numbered(queue.store()), 3);
}

#[test]
fn recording_stops_when_the_last_listener_is_killed() {
    if let Some(path) = as_child() {
        let _listener = Store::open(path).unwrap().listener().unwrap();
        return rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL).unwrap();
    }
    let (_dir, queue) = queue();
    assert_eq!(child(queue.store().path().to_str().unwrap()).status().unwrap().code(), None);
    eventually("a push is not recorded", || {
        let before = numbered(queue.store());
        push_all(&queue, ["a"]);
        numbered(queue.store()) == before
    });
}

#[test]
fn long_content_is_fetched_while_it_is_there_and_never_made_up() {
    let (_dir, store) = store();
    let [queue, other] = ["jobs", "other"].map(|name| store.create_queue(name).unwrap());
    let (mut listener, mut frugal) =
        (queue.listener().unwrap().kinds(&[Push]), queue.listener().unwrap().fetch_bodies(false));
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("c").unwrap());
    let long: Vec<u8> = (0..5000_u32).flat_map(|number| (number / 3).to_le_bytes()).collect();

    for message in [Message::new(&long), Message::new(&long).compress()] {
        producer.push(message).unwrap();
        consumer.take().unwrap().forward(&other).unwrap();
        assert_eq!(event(&mut listener).body(), Some(&long[..]));
    }
    assert_eq!(event(&mut frugal).body(), None);

    producer.push(Message::new(&long).compress()).unwrap();
    consumer.take().unwrap().finish().unwrap();
    let gone = event(&mut listener);
    assert_eq!((gone.body(), gone.body_start(), gone.is_compressed()), (None, &[][..], true));

    producer.push(&long).unwrap();
    consumer.take().unwrap().update([&long[..1000], &[9; 19_000]].concat()).unwrap();
    let changed = event(&mut listener);
    assert_eq!((changed.body(), changed.body_start(), changed.stored_len()), (None, &long[..224], long.len()));
}

#[test]
fn a_filter_looks_past_the_sample_and_counts_what_it_cannot_judge() {
    let (_dir, queue) = queue();
    let mut listener = queue.listener().unwrap().kinds(&[Push]).filter(Filter::new().property("wanted", 1)).unwrap();
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("c").unwrap());
    let wordy = |wanted: i32| Message::new("body").key("k".repeat(500)).property("wanted", wanted);
    producer.push(wordy(1)).unwrap();
    consumer.take().unwrap().finish().unwrap();
    producer.push(Message::new("brief").property("wanted", 0)).unwrap();
    producer.push(wordy(0)).unwrap();
    let id = producer.push(wordy(1)).unwrap();

    assert!(matches!(listener.recv().unwrap(), Notice::Missed(1)));
    let heard = event(&mut listener);
    assert_eq!((heard.id(), heard.body(), heard.key().map(str::len)), (id, Some(&b"body"[..]), Some(500)));
    assert!(queue.listener().unwrap().filter(Filter::new().fifo()).is_err());
}

#[test]
fn events_that_dead_writers_left_unfinished_are_missed_after_a_short_wait() {
    let (_dir, queue) = queue();
    let mut listener = queue.listener().unwrap();
    // This is what writers leave that die just after they have numbered their events.
    let file = std::fs::File::options().write(true).open(queue.store().path()).unwrap();
    file.write_all_at(&200_u64.to_le_bytes(), 8 * header::EVENT_TAIL as u64).unwrap();
    push_all(&queue, ["after"]);
    let start = Instant::now();
    assert!(listener.try_recv().unwrap().is_none());
    for _ in 0..200 {
        assert!(matches!(listener.recv_timeout(PATIENCE).unwrap(), Notice::Missed(1)));
    }
    assert!(start.elapsed() < PATIENCE, "they share one wait");
    assert_eq!(event(&mut listener).body_start(), b"after");
}
