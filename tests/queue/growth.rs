//! A store grows while it is in use.

use std::path::Path;

use quoit::{Error, Message, QueueOptions, Resize, State, Store};

use crate::support::*;

fn numbers(range: std::ops::Range<usize>) -> impl Iterator<Item = String> {
    range.map(|number| number.to_string())
}

fn file_size(path: &Path) -> u64 {
    path.metadata().unwrap().len()
}

#[test]
fn handles_from_before_use_all_the_new_room_and_order_holds() {
    for scratch in [Scratch::memory(), Scratch::disk()] {
        let queue = scratch.queue_with(small(100), QueueOptions::new().transient(true));
        let (mut producer, consumer) = (queue.producer().unwrap(), open(&scratch.path).consumer("early").unwrap());
        numbers(0..100).for_each(|body| _ = producer.try_push(body).unwrap());
        let held = take(&consumer);

        let mut pushed = 100;
        for capacity in [101, 333, 5000] {
            Store::open(&scratch.path).unwrap().resize(Resize::new().capacity(capacity)).unwrap();
            // Areas and stages lie in the order in which they were added.
            push_all(&queue.store().create_queue(&capacity.to_string()).unwrap(), [""; 0]);
            numbers(pushed..capacity).for_each(|body| _ = producer.try_push(body).unwrap());
            assert_error!(producer.try_push("one more"), Error::Full);
            assert_eq!((queue.store().capacity(), queue.store().file_size()), (capacity, file_size(&scratch.path)));
            pushed = capacity;
        }
        assert_eq!(text(&held), "0");
        held.release().unwrap();
        assert_sound(&scratch.path);

        let copy = Scratch::memory();
        std::fs::copy(&scratch.path, &copy.path).unwrap();
        assert!(drain(&open(&copy.path)).into_iter().eq(numbers(0..5000)));
        assert!(numbers(0..5000).all(|body| text(&consumer.take_untracked().unwrap()) == body));
        stream(&mut producer, &consumer, 20_000);
        assert_all_room_is_back(&queue);
    }
}

#[test]
fn a_body_may_fill_a_heap_that_has_grown() {
    let (_scratch, queue) = fresh(8);
    let (mut producer, body) =
        (queue.producer().unwrap(), Vec::from_iter((0..900 << 10).map(|at: u32| (at % 251) as u8)));
    assert_error!(producer.try_push(&body), Error::TooLarge { .. });
    for heap in [300 << 10, 1 << 20] {
        queue.store().resize(Resize::new().heap(heap)).unwrap();
    }
    producer.try_push(&body).unwrap();
    assert_eq!(queue.stats().unwrap().heap_used >> 10, 901);
    assert!(drain_messages(&queue)[0].body() == body);
    assert_all_room_is_back(&queue);
}

#[test]
fn new_peers_work_and_are_recovered() {
    let (scratch, queue) = fresh_with(small(10).peers(2), QueueOptions::new());
    let mut producer = queue.producer().unwrap();
    assert_error!(queue.consumer("third"), Error::TooManyPeers { .. });
    queue.store().resize(Resize::new().capacity(500).peers(8)).unwrap();
    queue.store().resize(Resize::new().capacity(1000)).unwrap();
    numbers(0..1000).for_each(|body| _ = producer.try_push(body).unwrap());
    let consumer = queue.consumer("third").unwrap();
    (0..999).for_each(|_| take(&consumer).finish().unwrap());
    holder_of(&scratch.path, "999").kill();
    assert_eq!(text(&take(&consumer)), "999");
    assert_sound(&scratch.path);
}

#[test]
fn a_producer_that_sleeps_or_is_paused_follows_by_itself() {
    fn push_two(path: &Path) {
        let mut producer = open(path).producer().unwrap();
        say("ready");
        producer.push("second").unwrap();
        producer.push(vec![b'x'; 200 << 10]).unwrap();
    }
    for is_paused in [false, true] {
        let (scratch, queue) = fresh(1);
        push_all(&queue, [vec![0; 200 << 10]]);
        let mut child = spawn(&scratch.path, push_two);
        child.expect("ready");
        child.wait_until_asleep();
        is_paused.then(|| child.freeze());
        queue.store().resize(Resize::new().capacity(3).heap(1 << 20)).unwrap();
        child.thaw();
        child.join();
        assert_eq!(sizes(&queue), (3, 0));
    }
}

#[test]
fn with_a_max_size_it_grows_by_itself_and_no_further() {
    const MOST: u64 = 8 << 20;
    for size in [10, 40_000] {
        let (scratch, queue) = fresh_with(small(16).peers(2).max_size(MOST), QueueOptions::new());
        let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("third peer").unwrap());
        let body = |number: usize| format!("{number:size$}");
        let count = (0..).take_while(|&number| producer.try_push(body(number)).is_ok()).count();
        assert!((MOST * 9 / 10..=MOST).contains(&file_size(&scratch.path)) && count > 100, "{count}");
        assert!(queue.why_full().unwrap().contains("max_size"));
        assert!((0..count).all(|number| text(&consumer.take_untracked().unwrap()) == body(number)));
        assert_sound(&scratch.path);
    }
}

#[test]
fn it_grows_by_itself_for_a_large_body_a_commit_an_update_and_a_result() {
    let (_scratch, queue) = fresh_with(small(2).heap(0).max_size(64 << 20), QueueOptions::new());
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("grows").unwrap());
    let ticket = producer.submit(vec![1; 300 << 10]).unwrap();
    take(&consumer).update(vec![2; 1 << 20]).unwrap();
    take(&consumer).finish_with(vec![3; 3 << 20]).unwrap();
    assert!(ticket.wait().unwrap() == quoit::Outcome::Finished(vec![3; 3 << 20]));

    producer.push("input").unwrap();
    let mut transaction = quoit::Transaction::new();
    numbers(0..500).for_each(|body| _ = transaction.push(&queue, body));
    take(&consumer).commit(&transaction).unwrap();
    assert!(drain(&queue).into_iter().eq(numbers(0..500)));
    assert_error!(producer.push(vec![0; 64 << 20]), Error::TooLarge { .. });
}

#[test]
fn opening_with_larger_sizes_grows_it_and_with_smaller_or_none_leaves_it() {
    let (scratch, queue) = fresh(100);
    let sizes = |store: Store| (store.capacity(), store.heap_size(), store.peers(), store.max_size());
    assert_eq!(sizes(Store::open_or_create(&scratch.path).unwrap()), (100, 256 << 10, 64, None));
    assert_eq!(sizes(small(5).heap(1 << 20).open(&scratch.path).unwrap()), (100, 1 << 20, 64, None));
    small(200).max_size(1 << 30).open_or_create(&scratch.path).unwrap();
    small(900).read_only(true).open(&scratch.path).unwrap();
    assert_eq!(sizes(queue.store().clone()), (200, 1 << 20, 64, Some(1 << 30)));
}

#[test]
fn a_resize_that_makes_no_sense_changes_nothing() {
    let (scratch, queue) = fresh_with(small(100).janitor(false), QueueOptions::new());
    push_all(&queue, ["kept"]);
    let (before, resize) = (std::fs::read(&scratch.path).unwrap(), |sizes| queue.store().resize(sizes));
    let larger = Resize::new().capacity(200);
    assert_error!(resize(Resize::new().capacity(99)), Error::Invalid(_), "cannot shrink", 100, 99);
    assert_error!(resize(larger.heap(1024)), Error::Invalid(_), "cannot shrink", "heap");
    assert_error!(resize(larger.peers(5000)), Error::Invalid(_), "peers", 2048);
    assert_error!(resize(larger.heap(usize::MAX)), Error::Invalid(_), "heap");
    assert_error!(resize(Resize::new().capacity(1 << 30)), Error::Invalid(_), "capacity");
    assert_error!(resize(larger.max_size(1000)), Error::Invalid(_), "max_size");
    assert!(std::fs::read(&scratch.path).unwrap() == before);
}

#[test]
fn a_store_grows_as_often_as_it_says_and_then_refuses() {
    let (_scratch, queue) = fresh(1);
    (2..=128).for_each(|capacity| queue.store().resize(Resize::new().capacity(capacity)).unwrap());
    assert_error!(queue.store().resize(Resize::new().capacity(129)), Error::Invalid(_), "127 times");
    queue.store().create_queue("later").unwrap();
    assert_all_room_is_back(&queue);
}

#[test]
fn a_file_that_is_cut_off_in_what_it_has_gained_is_refused() {
    let scratch = Scratch::memory();
    let queue = scratch.queue(10);
    queue.store().resize(Resize::new().capacity(1000)).unwrap();
    push_all(&queue, numbers(0..1000).map(Message::from));
    drop(queue);
    let file = std::fs::File::options().write(true).open(&scratch.path).unwrap();
    let size = file_size(&scratch.path);
    file.set_len(size + 12_345).unwrap();
    assert_eq!((listed(&open(&scratch.path), State::Ready).len(), file_size(&scratch.path)), (1000, size));
    file.set_len(size - 4096).unwrap();
    assert_error!(Store::open(&scratch.path), Error::Truncated { .. }, size);
}

#[test]
fn it_does_not_grow_beyond_what_a_process_with_little_address_space_has_mapped() {
    let (scratch, queue) = fresh(10);
    push_all(&queue, ["held"]);
    let mut holder = Role::new(hold_one).under(&["prlimit", "--as=4000000000"]).spawn(&scratch.path);
    holder.expect("held");
    queue.store().resize(Resize::new().heap(8 << 20)).unwrap();
    assert_error!(queue.store().resize(Resize::new().heap(600 << 20)), Error::Io { .. }, "ulimit -v");
    assert_eq!(queue.store().heap_size(), 8 << 20);
}

#[test]
fn prefault_covers_what_comes_later() {
    let (scratch, queue) = fresh_with(small(10).prefault(true), QueueOptions::new());
    let other = Store::open(&scratch.path).unwrap();
    other.resize(Resize::new().capacity(50_000)).unwrap();
    other.create_queue("later").unwrap();
    drop(other);
    queue.store().maintain().unwrap();
    let (maps, name) = (std::fs::read_to_string("/proc/self/smaps").unwrap(), scratch.path.to_str().unwrap());
    let resident = |mapping: &str| mapping.split("Rss:").nth(1)?.split_whitespace().next()?.parse::<u64>().ok();
    assert_eq!(maps.split(name).skip(1).filter_map(resident).max(), Some(file_size(&scratch.path) >> 10));
}

#[test]
fn a_commit_of_many_small_outputs_grows_the_heap_and_not_the_capacity() {
    let (_scratch, queue) = fresh_with(small(2048).heap(300 << 10).max_size(1 << 30), quoit::QueueOptions::new());
    push_all(&queue, ["input"]);
    let mut transaction = quoit::Transaction::new();
    (0..1000).for_each(|_| _ = transaction.push(&queue, &[7; 200]));
    take(&queue.consumer("worker").unwrap()).commit(&transaction).unwrap();
    assert_eq!((queue.store().capacity(), queue.ready().unwrap()), (2048, 1000));
}

#[test]
fn a_reservation_grows_an_empty_heap_and_leaves_the_reserve_alone() {
    let (_scratch, queue) = fresh_with(small(8).heap(0).max_size(64 << 20), QueueOptions::new());
    let mut producer = queue.producer().unwrap();
    producer.push("short").unwrap();
    assert_eq!(queue.store().heap_size(), 0);
    let _room = producer.reserve(500).unwrap();
    assert!(queue.store().heap_size() >= 500);
}
