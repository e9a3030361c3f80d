//! Headers, properties, compression, delays and times to live.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use quoit::{Envelope, Error, Message, Queue, QueueOptions, State, Value};

use crate::support::*;

#[test]
fn priorities_outside_the_range_are_ignored_and_higher_ones_go_first() {
    let (_scratch, queue) = fresh(8);
    let at = |priority: i32| Message::from(priority.to_string()).priority(priority);
    push_all(&queue, [at(1), Message::new("unset"), at(0), at(10), at(11), at(-1), at(266)]);
    let taken = drain_messages(&queue);
    assert_eq!(taken.iter().map(text).collect::<Vec<_>>(), ["10", "unset", "0", "11", "-1", "266", "1"]);
    assert_eq!(taken.iter().map(Envelope::priority).collect::<Vec<_>>(), [10, 5, 5, 5, 5, 5, 1]);
}

fn properties() -> [(&'static str, Value); 5] {
    let text = "línea\r\n\0 二";
    [("int", i64::MIN.into()), ("float", 1.0.into()), ("text", text.into()), ("digits", "7".into()), ("", "".into())]
}

#[test]
fn every_header_reaches_another_process_as_the_sender_saw_it() {
    let scratch = Scratch::disk();
    let (queue, before) = (scratch.queue(4), unix_ms());
    let mut sender = spawn(&scratch.path, |path| {
        let message =
            Message::from("body ".repeat(1000)).compress().persistent().priority(7).property("int", "replaced");
        let message = message.key("key").correlation_id("correlation").trace_id("trace").delay(ms(1)).ttl(PATIENCE);
        let queue = open(path);
        let id = push_all(
            &queue,
            [properties().into_iter().fold(message, |message, (name, value)| message.property(name, value))],
        )[0];
        let sent = queue.get(id).unwrap().unwrap();
        say(format!("{id} {} {}", sent.born_timestamp(), sent.born_host()));
    });
    let sent = sender.line();
    let consumer = queue.consumer("receiver").unwrap();
    let job = take(&consumer);

    assert_eq!(sent, format!("{} {} {}", job.id(), job.born_timestamp(), job.born_host()));
    assert!((before - 50..=unix_ms()).contains(&job.born_timestamp()));
    assert_eq!(job.born_host(), rustix::system::uname().nodename().to_str().unwrap());
    assert_eq!((job.destination(), job.priority(), job.is_persistent(), job.delivery_count()), ("default", 7, true, 1));
    assert_eq!((job.key(), job.correlation_id(), job.trace_id()), (Some("key"), Some("correlation"), Some("trace")));
    assert_eq!(job.delay(), Some(ms(1)));
    assert!((before..=unix_ms() + 1).contains(&(job.expires_at().unwrap() - PATIENCE.as_millis() as u64)));
    assert_eq!(job.properties().collect::<Vec<_>>(), properties());
    assert_eq!((job.property("float"), job.property("absent")), (Some(Value::Float(1.0)), None));
    assert!(job.is_compressed() && text(&job) == "body ".repeat(1000));

    push_all(&queue, ["plain"]);
    let plain = take(&consumer);
    assert_eq!((plain.key(), plain.delay(), plain.expires_at(), plain.properties().count()), (None, None, None, 0));
    assert!(plain.is_persistent() && !plain.is_compressed());
}

#[test]
fn a_sender_with_another_host_name_is_its_messages_born_host() {
    let sender = Role::new(|path| {
        rustix::system::sethostname(b"container-7").unwrap();
        let queue = open(path);
        push_all(
            &queue,
            [Message::new("plain"), Message::new("keyed").key("k"), vec![0; queue.store().max_body()].into()],
        );
        queue.producer().unwrap().reserve(3).unwrap().commit().unwrap();
    });
    let Some(sender) = sender.unshared(&["-Uru"]) else { return };
    let (scratch, queue) = fresh(4);
    sender.spawn(&scratch.path).join();
    assert_eq!(drain_messages(&queue).iter().map(Envelope::born_host).collect::<Vec<_>>(), ["container-7"; 4]);
}

#[test]
fn ids_are_32_hex_digits_and_are_not_repeated_across_laps_or_stores() {
    let mut seen = HashSet::new();
    for _ in 0..3 {
        let (_scratch, queue) = fresh(4);
        for id in (0..50).flat_map(|_| (push_all(&queue, [""; 4]), drain(&queue)).0) {
            let digits = id.to_string();
            assert!(digits.len() == 32 && digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f')));
            assert!(digits.parse::<quoit::Id>().unwrap() == id && seen.insert(id));
        }
    }
}

#[test]
fn a_compressed_body_arrives_as_the_original_bytes_however_well_it_compresses() {
    let (_scratch, queue) = fresh(2);
    let mut noise = vec![0; 5000];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    // The last is forty times the heap.
    for body in [vec![], vec![1], noise, b"text ".repeat(100), vec![0; 10 << 20]] {
        push_all(&queue, [Message::new(&body).compress()]);
        assert!(queue.peek().unwrap().unwrap().body() == body);
        assert!(take(&queue.consumer("c").unwrap()).into_owned().body() == body);
        assert!(drain_messages(&queue)[0].body() == body);
    }
}

#[test]
fn a_delayed_message_is_never_delivered_sooner_even_if_its_producer_has_gone() {
    let (scratch, queue) = fresh(4);
    let start = Instant::now();
    spawn(&scratch.path, |path| {
        push_all(&open(path), [("late", 500), ("soon", 100)].map(|(body, delay)| Message::new(body).delay(ms(delay))));
    })
    .join();
    let consumer = queue.consumer("c").unwrap();
    let soon = take(&consumer);
    assert!(start.elapsed() >= ms(100));
    let late = take(&consumer);
    assert!(start.elapsed() >= ms(500));
    assert_eq!([text(&soon), text(&late)], ["soon", "late"]);

    let again = timed(|| {
        late.requeue_after(ms(50)).unwrap();
        take(&consumer).finish().unwrap();
    });
    assert!(again >= ms(50));
}

#[test]
fn an_expired_message_is_not_delivered_and_its_space_returns() {
    for janitor in [true, false] {
        let (_scratch, queue) = fresh_with(small(2).janitor(janitor), QueueOptions::new());
        let large = vec![0; queue.store().max_body() - 100];
        push_all(&queue, [Message::new(&large).ttl(ms(100)), Message::new("lasts").ttl(Duration::MAX)]);
        std::thread::sleep(ms(200));
        assert_eq!(listed(&queue, State::Ready), ["lasts"]);
        if janitor {
            eventually("it is gone with no take", || sizes(&queue) == (1, 0));
        }
        assert_eq!(drain(&queue), ["lasts"]);
        assert_all_room_is_back(&queue);
    }
}

#[test]
fn a_message_that_expires_in_flight_stays_with_its_holder_but_does_not_come_again() {
    let (_scratch, queue) = fresh(2);
    let consumer = queue.consumer("c").unwrap();
    let mut held = None;
    eventually("one is taken in time", || {
        push_all(&queue, [Message::new("a").ttl(ms(50))]);
        held = consumer.try_take().unwrap();
        held.is_some()
    });
    std::thread::sleep(ms(60));
    queue.store().maintain().unwrap();
    held.unwrap().release().unwrap();
    eventually("it is gone with no take", || sizes(&queue) == (0, 0));
    assert_all_room_is_back(&queue);
}

#[test]
fn no_delay_means_now_and_a_delay_of_centuries_is_counted_listed_and_removable() {
    let (_scratch, queue) = fresh(3);
    let centuries = Duration::from_secs(291 * 365 * 86_400);
    let delays = [("for ever", Duration::MAX), ("centuries", centuries), ("now", Duration::ZERO)];
    let ids = push_all(&queue, delays.map(|(body, delay)| Message::new(body).delay(delay)));
    queue.store().maintain().unwrap();
    assert_eq!(drain(&queue), ["now"]);
    assert_eq!(queue.stats().unwrap().delayed, 2);
    assert_eq!(listed(&queue, State::Delayed), ["centuries", "for ever"]);
    let due = queue.get(ids[1]).unwrap().unwrap().due_at().unwrap();
    assert!(ms(due - unix_ms()).abs_diff(centuries) < PATIENCE);

    assert!(queue.remove(ids[0]).unwrap() && queue.remove(ids[1]).unwrap());
    assert_all_room_is_back(&queue);
}

#[test]
fn a_due_time_in_the_past_means_now() {
    let (_scratch, queue) = fresh_with(small(3).janitor(false), QueueOptions::new());
    push_all(&queue, [Message::new("a").due_at(unix_ms() - 1000), Message::new("b").due_at(1), "c".into()]);
    assert_eq!(drain(&queue), ["a", "b", "c"]);
}

#[test]
fn cancelling_delays_releases_messages_in_push_order_on_a_full_store() {
    let (_scratch, queue) = fresh(3);
    // Push order is not slot order.
    let mut producer = queue.producer().unwrap();
    producer.push("first").unwrap();
    drain(&queue);
    for (body, delay) in [("a", 30), ("b", 10), ("c", 20)] {
        producer.push(Message::new(body).delay(delay * PATIENCE)).unwrap();
    }
    assert_error!(producer.try_push("full"), Error::Full);
    assert_eq!(listed(&queue, State::Delayed), ["b", "c", "a"]);
    assert_eq!(queue.requeue_all(State::Delayed).unwrap(), 3);
    assert_eq!(drain(&queue), ["a", "b", "c"]);
}

#[test]
fn twelve_mebibytes_pass_through_a_store_of_default_size_among_small_messages() {
    let scratch = Scratch::memory();
    let queue = Queue::open_or_create(&scratch.path).unwrap();
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("c").unwrap());
    let mut large = vec![0; 12 << 20];
    fastrand::Rng::with_seed(1).fill(&mut large);
    for _ in 0..3 {
        // One stays behind from each burst of smaller bodies, wherever in the heap that had got to.
        for _ in 0..2500 {
            producer.push(&[0; 3000]).unwrap();
            take(&consumer).finish().unwrap();
        }
        producer.push(Message::new(&[0; 3000]).priority(1)).unwrap();
        producer.try_push(&large).unwrap();
        assert!(consumer.take_untracked().unwrap().body() == large);
    }
}

#[test]
fn a_text_that_is_set_twice_long_or_empty_is_stored_as_it_was_last_set() {
    let (_scratch, queue) = fresh(4);
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("reader").unwrap());
    let too_long = "x".repeat(1025);
    for len in [0, 1, 8, 16, 17, 64, 65, 247, 248, 253, 254, 256, 1024] {
        let key: String = ('a'..='z').cycle().take(len).collect();
        let once = Message::new("").key(&key);
        for message in [once, Message::new("").key("first").key(&key), Message::new("").key(&too_long).key(&key)] {
            producer.push(message.trace_id("id")).unwrap();
            let found = consumer.take_untracked().unwrap();
            assert_eq!((found.key(), found.trace_id(), found.correlation_id()), (Some(&*key), Some("id"), None));
        }
    }
    producer.push(Message::new("").group("").dedup("").group("g").dedup("d")).unwrap();
    let found = consumer.take_untracked().unwrap();
    assert_eq!((found.group(), found.dedup()), (Some("g"), Some("d")));

    let new = || Message::new("").group("g").trace_id("id");
    for (message, cause) in [
        (new().group(""), "the group is empty"),
        (new().dedup(""), "the de-duplication key is empty"),
        (new().trace_id(&too_long), "the trace id"),
        (new().correlation_id(&too_long), "the correlation id"),
    ] {
        let error = producer.push(message).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(sizes(&queue), (0, 0));
}

#[test]
fn nothing_of_one_message_shows_in_the_next_that_its_thread_builds_or_copies() {
    let (_scratch, first) = fresh(4);
    let second = first.store().create_queue("second").unwrap();
    let consumer = first.store().consumer("reader", &[&first, &second]).unwrap();
    push_all(&first, [Message::new("a longer body").key("key").group("g").dedup("d").priority(9)]);
    consumer.take_untracked().unwrap();
    let ids = push_all(&second, [Message::new("b").trace_id("id")]);
    let found = consumer.take_untracked().unwrap();
    assert_eq!((found.id(), found.body(), found.destination(), found.priority()), (ids[0], &b"b"[..], "second", 5));
    assert_eq!((found.key(), found.group(), found.dedup(), found.trace_id()), (None, None, None, Some("id")));

    push_all(&first, ["c"]);
    assert_eq!((consumer.take_untracked().unwrap().trace_id(), found.body()), (None, &b"b"[..]));
}
