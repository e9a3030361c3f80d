//! Where bodies lie, and that all of a store's room can be used.

use quoit::{Error, Message, Producer, Queue, QueueOptions, Resize, State, Store, Transaction};

use crate::support::*;

/// Bytes that differ with their place and their length.
fn body(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index * 31 + len) as u8).collect()
}

/// Fills the heap with bodies of one block, and removes every other one. So no two free blocks are neighbours.
fn riddle(queue: &Queue) -> usize {
    let stays = queue.store().create_queue("stays").unwrap();
    let mut producer = stays.producer().unwrap();
    let ids: Vec<_> = std::iter::from_fn(|| producer.try_push(Message::new(&body(1000)).transient()).ok()).collect();
    assert_eq!(ids.len(), queue.store().heap_size() / 1024);
    ids.iter().step_by(2).for_each(|&id| assert!(stays.remove(id).unwrap()));
    ids.len() / 2
}

#[test]
fn every_length_comes_back_whole_however_it_is_pushed_and_read() {
    for (scratch, slot_size) in
        [(Scratch::memory(), 256), (Scratch::disk(), 256), (Scratch::memory(), 128), (Scratch::disk(), 512)]
    {
        let queue = scratch.queue_with(small(8).slot_size(slot_size), QueueOptions::new());
        let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("reader").unwrap());
        for len in (0..520).chain(1000..1050) {
            let (body, headers) = (body(len), Message::default().transient().key("key"));
            let id = producer.push(Message::new(&body).transient()).unwrap();
            let mut room = producer.reserve_with(len, &headers, None).unwrap();
            room.copy_from_slice(&body);
            room.commit().unwrap();
            assert_eq!(queue.get(id).unwrap().unwrap().body(), body);

            let (pushed, reserved) = (take(&consumer), take(&consumer));
            assert_eq!((pushed.body(), reserved.body(), reserved.key()), (&body[..], &body[..], Some("key")));
            pushed.fail_with("why").unwrap();
            reserved.finish().unwrap();
            let again = take(&consumer);
            assert_eq!((again.id(), again.body(), again.note()), (id, &body[..], Some("why")));
            again.finish().unwrap();
        }
        assert_sound(&scratch.path);
    }
}

/// Reserves `from` bytes, cuts them to `to`, and requires the body and the headers back. Returns the heap that the message had.
fn cut(queue: &Queue, producer: &mut Producer, (from, to): (usize, usize), key: Option<&str>) -> usize {
    let (bytes, before) = (body(from), queue.stats().unwrap().heap_used);
    let headers = key.into_iter().fold(Message::default().transient(), |headers, key| headers.key(key));
    let mut room = producer.try_reserve_with(from, &headers).unwrap();
    room.copy_from_slice(&bytes);
    room.truncate(to);
    room.truncate(from + 1);
    assert_eq!(*room, bytes[..to]);
    let id = room.commit().unwrap();
    let used = queue.stats().unwrap().heap_used - before;
    assert_sound(queue.store().path());
    let [found] = &drain_messages(queue)[..] else { panic!("{from} bytes, cut to {to}, are not one message") };
    assert_eq!((found.id(), found.body(), found.key()), (id, &bytes[..to], key), "cut from {from}");
    used
}

#[test]
fn a_reservation_is_cut_from_any_place_to_any_other_and_keeps_only_the_blocks_that_it_needs() {
    // The front, the tail, both, one block and several.
    let lengths = [0, 40, 64, 100, 128, 150, 192, 600, 1024, 3000, 5000];
    for scratch in [Scratch::memory(), Scratch::disk()] {
        let queue = scratch.queue_with(small(8).heap(16 << 10), QueueOptions::new());
        let mut producer = queue.producer().unwrap();
        for (index, from) in lengths.into_iter().enumerate() {
            for (to, key) in lengths[..=index].iter().flat_map(|&to| [(to, None), (to, Some("key"))]) {
                let stored = to + key.map_or(0, |key| 3 + key.len());
                let needed = if stored <= 192 { 0 } else { stored.next_multiple_of(1024) };
                assert_eq!(cut(&queue, &mut producer, (from, to), key), needed, "{from} to {to} with {key:?}");
            }
        }
        assert_all_room_is_back(&queue);
    }
}

#[test]
fn so_is_one_that_lies_in_pieces() {
    for (scratch, grows) in [(Scratch::memory(), false), (Scratch::disk(), false), (Scratch::memory(), true)] {
        let queue = scratch.queue_with(small(64).heap(16 << 10), QueueOptions::new());
        // Each piece has a link of eight bytes. In a heap that has grown, the first has the sixteen blocks that it was made with.
        let (from, cuts) = if grows {
            queue.store().resize(Resize::new().heap(32 << 10)).unwrap();
            (30_000, [(0, 0), (150, 0), (1010, 1), (1011, 2), (16_370, 16), (16_371, 17), (20_000, 20)])
        } else {
            riddle(&queue);
            (7000, [(0, 0), (100, 0), (150, 0), (1010, 1), (1011, 2), (3000, 3), (6999, 7)])
        };
        let mut producer = queue.producer().unwrap();
        for (to, blocks) in cuts {
            assert_eq!(cut(&queue, &mut producer, (from, to), Some("key")), blocks * 1024, "{from} to {to}");
        }
        queue.store().queue("stays").iter().for_each(|stays| _ = drain_messages(stays));
        assert_all_room_is_back(&queue);
    }
}

#[test]
fn a_persistent_reservation_that_is_cut_keeps_its_group_and_survives_a_rebuild() {
    let (scratch, copy) = (Scratch::disk(), Scratch::disk());
    let queue = scratch.queue(8);
    let mut producer = queue.producer().unwrap();
    for len in [10, 100, 2000] {
        let mut room = producer.try_reserve_with(5000, &Message::default().group("one")).unwrap();
        room[..len].copy_from_slice(&body(len));
        room.truncate(len);
        room.commit().unwrap();
    }
    std::fs::copy(&scratch.path, &copy.path).unwrap();
    let found = drain_messages(&open(&copy.path));
    assert!(found.iter().all(|message| message.group() == Some("one")));
    assert!(found.iter().map(|message| message.body()).eq(&[10, 100, 2000].map(body)));
}

#[test]
fn a_consumer_holds_any_number_of_bodies_that_fill_their_slots() {
    let (_scratch, queue) = fresh(200);
    let bodies: Vec<Vec<u8>> = (0..200).map(|n| vec![n; 190]).collect();
    push_all(&queue, &bodies);
    let consumer = queue.consumer("hoarder").unwrap();
    let held: Vec<_> = bodies.iter().map(|_| take(&consumer)).collect();
    assert!(held.iter().map(|job| job.body()).eq(bodies.iter().map(Vec::as_slice)));
}

#[test]
fn a_store_fills_to_exactly_its_capacity_whoever_pushes() {
    for capacity in [1, 63, 65, 1000, 40_000] {
        let (_scratch, queue) = fresh(capacity);
        let mut producers = [(); 3].map(|()| queue.producer().unwrap());
        let mut push = |n: usize| producers[n % 3].try_push(Message::new("").priority(n as i32 % 9 + 1));
        (0..capacity).for_each(|n| _ = push(n).unwrap());
        assert!((0..27).all(|n| matches!(push(n), Err(Error::Full))));
        assert_eq!(drain(&queue).len(), capacity);
    }
}

#[test]
fn messages_that_stay_keep_no_large_one_out() {
    for scratch in [Scratch::memory(), Scratch::disk()] {
        let queue = scratch.queue(1000);
        // Each piece gives eight bytes to its link.
        let large = body(riddle(&queue) * 1016);
        let mut producer = queue.producer().unwrap();
        assert!(matches!(producer.try_push(body(large.len() + 1)), Err(Error::Full)));
        producer.try_push(&large).unwrap();
        assert_sound(&scratch.path);
        assert_eq!(queue.peek().unwrap().unwrap().body(), large);
        assert_eq!(drain_messages(&queue)[0].body(), large);

        let mut room = producer.try_reserve(large.len()).unwrap();
        room.copy_from_slice(&large);
        room.commit().unwrap();
        let copy = scratch.dir.path().join("copy");
        std::fs::copy(&scratch.path, &copy).unwrap();
        assert_eq!(drain_messages(&open(&copy))[0].body(), large);
    }
}

#[test]
fn updates_outputs_and_results_lie_in_pieces_too() {
    let (scratch, queue) = fresh(1000);
    let large = body(riddle(&queue) * 300);
    let (ticket, consumer) = (queue.producer().unwrap().submit("small").unwrap(), queue.consumer("worker").unwrap());
    take(&consumer).update(&large).unwrap();
    let job = take(&consumer);
    assert_eq!(job.body(), large);
    job.commit(Transaction::new().push(&queue, &large).set_result(large.clone())).unwrap();
    assert_sound(&scratch.path);
    assert_eq!(ticket.wait().unwrap(), quoit::Outcome::Finished(large.clone()));
    assert_eq!(take(&consumer).body(), large);
}

#[test]
fn dead_letters_with_short_notes_take_nothing_from_the_heap() {
    let (_scratch, queue) = fresh(1001);
    push_all(&queue, ["job"; 1000]);
    let consumer = queue.consumer("worker").unwrap();
    (0..1000).for_each(|n| take(&consumer).dead_letter(format!("reason {n}")).unwrap());
    assert!(queue.list(State::Dead).unwrap().enumerate().all(|(n, dead)| dead.note() == Some(&format!("reason {n}"))));
    queue.producer().unwrap().try_push(body(queue.store().max_body())).unwrap();
}

#[test]
fn a_short_note_that_replaces_another_keeps_nothing_of_the_heap() {
    let (_scratch, queue) = fresh(2);
    let (id, consumer) = (push_all(&queue, ["job"])[0], queue.consumer("worker").unwrap());
    for note in ["a", "b"].map(|letter| letter.repeat(120)) {
        take(&consumer).fail_with(&note).unwrap();
        assert_eq!(queue.get(id).unwrap().unwrap().note(), Some(&note[..]));
    }
    queue.producer().unwrap().try_push(body(queue.store().max_body())).unwrap();
}

#[test]
fn a_take_by_a_very_fast_consumer_is_timed_from_the_next_round() {
    let (_scratch, queue) = fresh_with(small(5001).janitor(false), QueueOptions::new());
    push_all(&queue, [""; 5001]);
    let consumer = queue.consumer("fast").unwrap();
    (0..5000).for_each(|_| consumer.try_take().unwrap().unwrap().finish().unwrap());
    let job = consumer.try_take().unwrap().unwrap();
    queue.store().maintain().unwrap();
    std::thread::sleep(ms(60));
    assert!(queue.get(job.id()).unwrap().unwrap().holder().unwrap().silent_for >= ms(40));
    job.finish().unwrap();
}

#[test]
fn a_few_dead_letters_all_over_the_heap_of_a_default_store_keep_no_megabyte_out() {
    let (_scratch, queue) = fresh_with(Store::options(), QueueOptions::new());
    push_all(&queue, std::iter::repeat_n(&[0; 1024], 16_384));
    let consumer = queue.consumer("worker").unwrap();
    for n in 0..16_384 {
        if n % 900 == 0 { take(&consumer).dead_letter("bad") } else { take(&consumer).finish() }.unwrap();
    }
    assert_eq!(queue.stats().unwrap().dead, 19);
    queue.producer().unwrap().try_push(body(1 << 20)).unwrap();
    assert_eq!(take(&consumer).body(), body(1 << 20));
}

#[test]
fn dead_letters_that_fill_the_heap_keep_their_reasons_and_fit_another_store_of_the_same_sizes() {
    for reason in ["it failed".into(), "it failed at length. ".repeat(20)] {
        let [(_one, queue), (_other, copy)] = [(); 2].map(|()| fresh_with(Store::options(), QueueOptions::new()));
        push_all(&queue, std::iter::repeat_n(&[0; 4000], 4096));
        let consumer = queue.consumer("worker").unwrap();
        (0..4096).for_each(|_| take(&consumer).dead_letter(&reason).unwrap());
        let notes = |queue: &Queue| -> Vec<String> {
            queue.list(State::Dead).unwrap().map(|letter| letter.note().unwrap().into()).collect()
        };
        assert!(notes(&queue).iter().all(|note| reason.starts_with(note) && note.len() >= reason.len().min(120)));

        let mut producer = copy.producer().unwrap();
        for letter in queue.list(State::Dead).unwrap() {
            let message = letter.to_message().id(letter.id()).dead(letter.reason().unwrap(), letter.note());
            producer.try_push(message).unwrap();
        }
        assert!(notes(&copy) == notes(&queue));
    }
}

#[test]
fn bodies_and_notes_that_are_replaced_while_a_ticket_waits_are_freed() {
    let (_scratch, queue) = fresh_with(small(4), QueueOptions::new().max_attempts(None));
    let (ticket, consumer) = (queue.producer().unwrap().submit("job").unwrap(), queue.consumer("worker").unwrap());
    for n in 0..200 {
        take(&consumer).update(body(10_000 + n)).unwrap();
        take(&consumer).fail_with("x".repeat(2000 + n)).unwrap();
    }
    let job = take(&consumer);
    assert_eq!((job.body(), job.note().map(str::len)), (&body(10_199)[..], Some(2199)));
    queue.producer().unwrap().try_push(body(200_000)).unwrap();
    job.finish_with("done").unwrap();
    assert_eq!(ticket.wait().unwrap(), quoit::Outcome::Finished(b"done".into()));
}
