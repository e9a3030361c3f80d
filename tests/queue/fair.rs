//! Fair shares between priorities.

use quoit::{Error, Message, Queue, QueueOptions};

use crate::support::*;

fn fill(queue: &Queue, levels: &[i32], each: usize) {
    let level = |&level: &i32| (0..each).map(move |number| Message::from(format!("{level} {number}")).priority(level));
    push_all(queue, levels.iter().flat_map(level));
}

/// How many of `count` takes each level gets. Each level must come in order.
fn shares(count: usize, mut take: impl FnMut() -> String) -> [usize; 10] {
    let mut counts = [0; 10];
    for body in std::iter::repeat_with(&mut take).take(count) {
        let [level, number] = [0, 1].map(|part| body.split(' ').nth(part).unwrap().parse::<usize>().unwrap());
        assert_eq!(number, counts[level - 1]);
        counts[level - 1] += 1;
    }
    counts
}

#[test]
fn each_level_gets_twice_the_share_of_the_one_below_in_its_ring_or_parked() {
    for parks in [false, true] {
        let (_scratch, queue) = fresh(6000);
        fill(&queue, &[1, 2, 3, 4, 5, 6, 7, 8, 9, 10], 520);
        let consumer = queue.consumer("worker").unwrap();
        if parks {
            let held: Vec<_> = std::iter::from_fn(|| consumer.try_take().unwrap()).collect();
            held.into_iter().for_each(|job| job.release().unwrap());
        }
        queue.set(QueueOptions::new().fair(true)).unwrap();
        let take = || text(&consumer.try_take_untracked().unwrap().unwrap());
        assert_eq!(shares(1023, take), [1, 2, 4, 8, 16, 32, 64, 128, 256, 512]);
        assert_eq!(drain(&queue).len(), 5200 - 1023);
    }
}

#[test]
fn takers_that_each_take_one_starve_no_level() {
    let (_scratch, queue) = fresh_with(small(4096), QueueOptions::new().fair(true));
    fill(&queue, &[1, 9, 10], 1024);
    let counts = shares(1024, || text(&queue.consumer("once").unwrap().try_take_untracked().unwrap().unwrap()));
    assert!(0 < counts[0] && counts[0] < counts[8] && counts[8] < counts[9], "{counts:?}");
}

#[test]
fn a_consumer_at_full_speed_follows_each_change_and_promotions_still_go_first() {
    let (scratch, queue) = fresh(512);
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("worker").unwrap());
    producer.push(Message::new("low").priority(4)).unwrap();
    stream(&mut producer, &consumer, 40 * 64 + 5);
    queue.set(QueueOptions::new().fair(true)).unwrap();
    let ids = push_all(&queue, ["a", "b", "c", "promoted"]);
    queue.promote(ids[3]).unwrap();
    let taken = [(); 4].map(|()| text(&consumer.try_take_untracked().unwrap().unwrap()));
    assert!(taken[0] == "promoted" && taken.contains(&"low".into()), "{taken:?}");

    let copy = Scratch::memory();
    std::fs::copy(&scratch.path, &copy.path).unwrap();
    assert!(open(&copy.path).is_fair());
    queue.set(QueueOptions::new().fair(false)).unwrap();
    fill(&queue, &[9, 10], 8);
    assert_eq!(shares(8, || text(&consumer.try_take_untracked().unwrap().unwrap()))[9], 8);
}

#[test]
fn a_fifo_queue_cannot_be_fair() {
    let (_scratch, queue) = fresh_with(small(8), QueueOptions::new().fifo(true));
    assert_error!(queue.set(QueueOptions::new().fair(true)), Error::Invalid(_), "fifo");
}
