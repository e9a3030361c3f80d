//! Many messages and many processes.

use std::os::unix::fs::FileExt;
use std::time::Duration;

use quoit::{Id, Queue, QueueOptions, State};
use rustix::time::{ClockId, clock_gettime};

use crate::support::*;

const BODIES: u32 = 524_288;

#[test]
fn what_is_received_equals_what_was_sent_for_one_or_four_processes_on_each_side() {
    let producer = Role::new(|path| {
        let (mut producer, share) = (open(path).producer().unwrap(), argument::<String>());
        let (first, step) = share.split_once('/').unwrap();
        for body in (first.parse().unwrap()..BODIES).step_by(step.parse().unwrap()) {
            producer.push(&body.to_le_bytes()).unwrap();
        }
    });
    // It stops at an empty body, and leaves what it received in a file.
    let consumer = Role::new(|path| {
        let (consumer, mut received) = (open(path).consumer("c").unwrap(), Vec::new());
        let mut bodies = std::iter::repeat_with(|| consumer.take_untracked().unwrap());
        bodies.by_ref().take_while(|job| !job.body().is_empty()).for_each(|job| received.extend(job.body()));
        std::fs::write(path.with_extension(argument::<String>()), received).unwrap();
    });
    for (producers, consumers) in [(1, 1), (1, 4), (4, 1), (4, 4)] {
        let (scratch, queue) = fresh(4096);
        let takers: Vec<_> = (0..consumers).map(|n| consumer.clone().argument(n).spawn(&scratch.path)).collect();
        let pushers =
            (0..producers).map(|n| producer.clone().argument(format!("{n}/{producers}")).spawn(&scratch.path));
        pushers.collect::<Vec<_>>().into_iter().for_each(Child::join);
        queue.producer().unwrap().push_batch(vec![""; consumers], &mut Vec::new()).unwrap();
        takers.into_iter().for_each(Child::join);

        let mut all = Vec::new();
        for n in 0..consumers {
            let bytes = std::fs::read(scratch.path.with_extension(n.to_string())).unwrap();
            let received: Vec<u32> = bytes.as_chunks().0.iter().map(|body| u32::from_le_bytes(*body)).collect();
            for from in 0..producers {
                assert!(received.iter().filter(|&body| body % producers == from).is_sorted(), "out of order");
            }
            all.extend(received);
        }
        all.sort_unstable();
        assert!(all.into_iter().eq(0..BODIES), "{producers} to {consumers}");
        assert_all_room_is_back(&queue);
    }
}

/// The processor time that this thread uses during `work`. Other processes' load does not count.
fn thread_time(work: impl FnOnce()) -> Duration {
    let now = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let start = now();
    work();
    now() - start
}

/// Requires that `measure`, given a full store, takes about ten times as long for ten times the messages.
/// Quadratic work would take a hundred times.
fn assert_linear(measure: impl Fn(&Queue, Vec<Id>) -> Duration) {
    let time = |count: usize| {
        let (_scratch, queue) = fresh_with(small(count).slot_size(64).peers(8), QueueOptions::new());
        measure(&queue, push_all(&queue, vec![""; count]))
    };
    assert_within(35 * time(10_000), || time(100_000));
}

fn time_to_drain(queue: &Queue, expected: &[Id]) -> Duration {
    let consumers = [(); 2].map(|()| queue.consumer("drains").unwrap());
    thread_time(|| {
        for (n, &id) in expected.iter().enumerate() {
            let job = take(&consumers[n % 2]);
            assert_eq!(job.id(), id);
            job.finish().unwrap();
        }
    })
}

#[test]
fn draining_100_000_given_back_messages_is_in_order_and_not_quadratic() {
    assert_linear(|queue, ids| {
        let consumer = queue.consumer("gives back").unwrap();
        let mut held: Vec<_> = ids.iter().map(|_| take(&consumer)).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut held);
        thread_time(|| held.into_iter().for_each(|job| job.release().unwrap())) + time_to_drain(queue, &ids)
    });
}

#[test]
fn draining_100_000_promoted_messages_is_in_order_and_not_quadratic() {
    assert_linear(|queue, mut ids| {
        fastrand::Rng::with_seed(1).shuffle(&mut ids);
        // This also shows that finding a message by its id does not scan.
        let promoting = thread_time(|| ids.iter().rev().for_each(|&id| assert!(queue.promote(id).unwrap())));
        promoting + time_to_drain(queue, &ids)
    });
}

#[test]
fn listing_fetching_and_removing_100_000_messages_is_not_quadratic() {
    assert_linear(|queue, ids| {
        thread_time(|| {
            assert!(queue.list(State::Ready).unwrap().map(|message| message.id()).eq(ids.iter().copied()));
            for &id in ids.iter().rev() {
                assert!(queue.get(id).unwrap().is_some() && queue.remove(id).unwrap());
            }
        })
    });
}

#[test]
fn opening_a_large_store_and_pushing_once_touches_few_of_its_pages() {
    let (scratch, queue) = fresh_with(small(1 << 20).slot_size(64).peers(4), QueueOptions::new());
    drop(queue);
    let resident = || {
        let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
        let mapping = maps.split(scratch.path.to_str().unwrap()).skip(1);
        let kib = |text: &str| text.split("Rss:").nth(1)?.split_whitespace().next()?.parse::<u64>().ok();
        mapping.filter_map(kib).sum::<u64>()
    };
    let queue = open(&scratch.path);
    push_all(&queue, ["job"]);
    // Its rings alone take 80 MiB.
    assert!(resident() < 8 << 10, "{} KiB are mapped", resident());
}

#[test]
fn damage_far_beyond_what_a_large_store_has_used_does_no_harm() {
    type Place = fn(&quoit::format::geometry::Geometry) -> usize;
    let places: [(Place, u64); 4] = [
        (|geo| geo.front(20_000), u64::MAX),
        (|geo| geo.front(20_000), 7 << 60),
        (|geo| geo.free_hint(400), 1),
        (|geo| geo.ring(0, 5) + 30_000, 9 << 26),
    ];
    for (place, word) in places {
        let (scratch, queue) = fresh_with(small(40_000).slot_size(64).peers(8), QueueOptions::new());
        drop(queue);
        let file = std::fs::File::options().write(true).open(&scratch.path).unwrap();
        file.write_all_at(&word.to_le_bytes(), 8 * place(&geometry(&scratch.path)) as u64).unwrap();
        assert_ne!(quoit::Store::check(&scratch.path, |_, _| {}).unwrap().problems, [""; 0]);

        let queue = open(&scratch.path);
        let ids = push_all(&queue, vec![""; 40_000]);
        assert!(drain_messages(&queue).iter().map(|message| message.id()).eq(ids));
        assert_all_room_is_back(&queue);
    }
}
