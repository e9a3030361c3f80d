//! Closing, draining and deleting queues.

use quoit::{Error, Message, Outcome, Queue, QueueOptions, State, Transaction};

use crate::support::*;

#[test]
fn a_closed_queue_refuses_all_that_would_come_in_until_it_is_reopened() {
    let (scratch, queue) = fresh(512);
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("worker").unwrap());
    stream(&mut producer, &consumer, 40 * 64 + 5);
    open(&scratch.path).close().unwrap();
    assert!(queue.is_closed());
    assert_error!(producer.push(""), Error::Closed { .. }, "\"default\" is closed");
    assert_error!(producer.push(Message::new("").key("k")), Error::Closed { .. });
    assert_error!(producer.reserve(1), Error::Closed { .. });

    let other = queue.store().create_queue("other").unwrap();
    push_all(&other, ["stays"]);
    let theirs = other.consumer("other").unwrap();
    assert_error!(take(&theirs).forward(&queue), Error::Closed { .. }, "default");
    assert_error!(take(&theirs).commit(Transaction::new().push(&queue, "output")), Error::Closed { .. });
    assert_eq!((sizes(&other), sizes(&queue), take(&theirs).requeue_count()), ((1, 0), (0, 0), 0));

    queue.reopen().unwrap();
    producer.push("again").unwrap();
    assert_eq!(text(&take(&consumer)), "again");
}

#[test]
fn takers_are_told_only_once_nothing_more_can_come() {
    let (_scratch, queue) = fresh(8);
    let (mut producer, mut other) = (queue.producer().unwrap(), queue.producer().unwrap());
    let (first, second) = (queue.consumer("first").unwrap(), queue.consumer("second").unwrap());
    producer.push("dead").unwrap();
    take(&first).dead_letter("why").unwrap();
    producer.push("held").unwrap();
    let (held, reserved) = (take(&first), other.reserve(0).unwrap());
    queue.close().unwrap();

    held.postpone(ms(20)).unwrap();
    let held = take(&first);
    assert!(first.try_take().unwrap().is_none(), "a push is under way");
    drop(reserved);
    assert_error!(first.try_take(), Error::Closed { .. });
    assert!(second.try_take().unwrap().is_none(), "the message may come back");
    let sleeper = asleep(move || second.take().map(drop));
    held.finish().unwrap();
    assert_error!(first.take(), Error::Closed { .. });
    assert_error!(sleeper.join().unwrap(), Error::Closed { .. });
}

#[test]
fn a_consumer_of_several_queues_and_a_pool_end_when_all_have_drained() {
    let (_scratch, queue) = fresh(8);
    let other = queue.store().create_queue("other").unwrap();
    let both = queue.store().consumer("both", &[&queue, &other]).unwrap();
    queue.close().unwrap();
    assert!(both.try_take().unwrap().is_none());
    push_all(&other, ["a", "b"]);
    other.close().unwrap();
    quoit::Pool::options(&other).threads(2).start(|_| Ok(())).unwrap().join().unwrap();
    assert_eq!(other.stats().unwrap().finished, 2);
    assert_error!(both.take(), Error::Closed { .. });
}

#[test]
fn closing_or_deleting_ends_the_waits_of_producers_and_consumers() {
    let ends: [fn(&Queue) -> quoit::Result<()>; 2] = [Queue::close, Queue::force_delete];
    for end in ends {
        let (_scratch, full) = fresh(1);
        let empty = full.store().create_queue("empty").unwrap();
        push_all(&full, ["fills"]);
        let (mut producer, consumer) = (empty.producer().unwrap(), empty.consumer("waits").unwrap());
        let waits = [asleep(move || producer.push("").map(drop)), asleep(move || consumer.take().map(drop))];
        end(&empty).unwrap();
        for wait in waits {
            assert_error!(wait.join().unwrap(), Error::Closed { .. } | Error::Deleted { .. }, "empty");
        }
    }
}

#[test]
fn wait_returns_when_nothing_is_ready_delayed_or_in_flight() {
    let (_scratch, queue) = fresh(8);
    let consumer = queue.consumer("worker").unwrap();
    queue.wait().unwrap();
    push_all(&queue, ["job"]);
    assert_error!(queue.wait_timeout(ms(0)), Error::TimedOut);
    take(&consumer).postpone(ms(20)).unwrap();
    assert_error!(queue.wait_timeout(ms(2)), Error::TimedOut);
    let (job, theirs) = (take(&consumer), queue.clone());
    let waits = asleep(move || theirs.wait());
    job.dead_letter("why").unwrap();
    waits.join().unwrap().unwrap();
}

#[test]
fn a_queue_with_a_message_in_any_state_is_deleted_only_by_force() {
    let (_scratch, keeper) = fresh(8);
    let queue = keeper.store().create_queue("doomed").unwrap();
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("worker").unwrap());
    let refuses = || assert_error!(queue.delete(), Error::NotEmpty { .. }, "doomed");
    let reserved = producer.reserve(0).unwrap();
    refuses();
    reserved.commit().unwrap();
    refuses();
    let held = take(&consumer);
    refuses();
    held.dead_letter("why").unwrap();
    refuses();

    let ticket = producer.submit(vec![0; 100 << 10]).unwrap();
    producer.push(Message::new("later").delay(PATIENCE)).unwrap();
    let held = take(&consumer);
    queue.force_delete().unwrap();
    assert_error!(held.finish(), Error::Lost);
    assert_eq!(ticket.wait().unwrap(), Outcome::Removed);
    drop(ticket);
    assert_all_room_is_back(&keeper);
}

#[test]
fn handles_on_a_deleted_queue_never_reach_the_next_in_its_place() {
    let (scratch, old) = fresh(512);
    let (mut producer, consumer) = (old.producer().unwrap(), old.consumer("old").unwrap());
    stream(&mut producer, &consumer, 40 * 64 + 5);
    let size = old.store().file_size();
    open(&scratch.path).delete().unwrap();
    assert_error!(old.store().queue("default"), Error::NoSuchQueue { .. });

    let new = old.store().create_queue_with("default", QueueOptions::new().fifo(true)).unwrap();
    let id = push_all(&new, ["new"])[0];
    assert_eq!((new.store().file_size(), new.stats().unwrap().pushed, new.is_fifo()), (size, 1, true));
    assert_error!(producer.push(""), Error::Deleted { .. }, "\"default\" has been deleted");
    assert_error!(producer.push(Message::new("").priority(9)), Error::Deleted { .. });
    assert_error!(consumer.try_take(), Error::Deleted { .. });
    assert_error!(consumer.take(), Error::Deleted { .. });
    let calls = [
        old.producer().map(drop),
        old.consumer("again").map(drop),
        old.stats().map(drop),
        old.list(State::Ready).map(drop),
        old.peek().map(drop),
        old.get(id).map(drop),
        old.remove(id).map(drop),
        old.remove_all().map(drop),
        old.set(QueueOptions::new().limit(1)),
        old.close(),
        old.wait(),
        old.force_delete(),
    ];
    calls.into_iter().for_each(|call| assert_error!(call, Error::Deleted { .. }));
    assert_eq!(drain(&new), ["new"]);
}

#[test]
fn a_push_that_is_under_way_at_a_forced_delete_does_not_come_out_of_a_later_queue() {
    let (_scratch, old) = fresh(8);
    let mut producer = old.producer().unwrap();
    let reserved = producer.reserve(1).unwrap();
    old.force_delete().unwrap();
    let new = old.store().create_queue("default").unwrap();
    reserved.commit().unwrap();
    assert_eq!(drain(&new), [""; 0]);
    assert_all_room_is_back(&new);
}

#[test]
fn a_thousand_queues_can_exist_and_making_and_deleting_goes_on_for_ever() {
    let (scratch, first) = fresh(4);
    let store = first.store();
    let mut queues: Vec<Queue> = (1..1024).map(|number| store.create_queue(&number.to_string()).unwrap()).collect();
    assert_error!(store.create_queue("one more"), Error::TooManyQueues { .. }, 1024);
    let size = store.file_size();
    for number in 1024..2200 {
        queues.remove(0).force_delete().unwrap();
        queues.push(store.create_queue(&number.to_string()).unwrap());
        push_all(&queues[1022], [number.to_string()]);
        assert_eq!(drain(&queues[1022]), [number.to_string()]);
    }
    let names = |queues: &[Queue]| queues.iter().map(|queue| queue.name().to_string()).collect::<Vec<_>>();
    assert_eq!((names(&store.queues().unwrap()[1..]), store.file_size()), (names(&queues), size));
    assert_sound(&scratch.path);
}
