//! A batch as one guard, and a consumer as an iterator.

use quoit::consume::Batch;
use quoit::{Delivery, Error, State};

use crate::support::*;

#[test]
fn a_batch_is_finished_in_one_call_and_can_be_filled_again() {
    let (_scratch, queue) = fresh(8);
    push_all(&queue, ["a", "b", "c", "d", "e"]);
    let consumer = queue.consumer("c").unwrap();
    assert!(consumer.batch(0).unwrap().is_empty());

    let mut batch = consumer.batch(3).unwrap();
    assert_eq!((&batch).into_iter().map(|job| text(job)).collect::<String>(), "abc");
    assert_eq!(sizes(&queue), (2, 3));
    let buffer = batch.as_ptr();
    batch.finish().unwrap();
    assert_eq!((batch.len(), sizes(&queue)), (0, (2, 0)));

    assert_eq!(consumer.take_batch_timeout(3, &mut batch, PATIENCE).unwrap(), 2);
    assert_eq!(batch.as_ptr(), buffer);
    batch.into_iter().try_for_each(Delivery::finish).unwrap();
    assert_eq!(queue.stats().unwrap().finished, 5);
    assert_all_room_is_back(&queue);
}

#[test]
fn dropping_a_batch_fails_only_what_was_not_taken_out() {
    let (_scratch, queue) = fresh(8);
    push_all(&queue, ["a", "done", "bad", "b"]);
    let consumer = queue.consumer("c").unwrap();
    let mut batch = consumer.batch(8).unwrap();
    batch.remove(2).dead_letter("why").unwrap();
    let kept = batch.remove(1);
    drop(batch);
    kept.finish().unwrap();

    let left: Vec<_> = drain_messages(&queue).iter().map(|job| (text(job), job.requeue_count())).collect();
    assert_eq!(left, [("a".into(), 1), ("b".into(), 1)]);
    assert_eq!(listed(&queue, State::Dead), ["bad"]);
}

#[test]
fn a_lost_message_does_not_keep_the_rest_of_a_batch_from_being_finished() {
    let (_scratch, queue) = fresh(8);
    let ids = push_all(&queue, ["a", "b", "c"]);
    let consumer = queue.consumer("c").unwrap();
    let mut batch = Batch::new();
    assert_eq!(consumer.try_take_batch(8, &mut batch).unwrap(), 3);
    assert!(queue.remove(ids[0]).unwrap());
    assert_error!(batch.finish(), Error::Lost);
    assert_eq!((batch.len(), queue.stats().unwrap().finished), (0, 2));
    assert_all_room_is_back(&queue);
}

fn finished(job: quoit::Result<Delivery<'_>>) -> String {
    let job = job.unwrap();
    let body = text(&job);
    job.finish().map(|()| body).unwrap()
}

#[test]
fn try_iter_takes_only_what_it_is_asked_for_and_ends_when_nothing_is_ready() {
    let (_scratch, queue) = fresh(8);
    push_all(&queue, ["a", "b", "c"]);
    let consumer = queue.consumer("c").unwrap();
    assert_eq!(consumer.try_iter().take(1).map(finished).collect::<String>(), "a");
    assert_eq!(sizes(&queue), (2, 0));

    let mut rest = consumer.try_iter();
    assert_eq!(rest.by_ref().map(finished).collect::<String>(), "bc");
    push_all(&queue, ["late"]);
    assert!(rest.next().is_none());
}

#[test]
fn iter_waits_until_the_queue_is_closed_or_the_consumer_is_stopped() {
    let (_scratch, queue) = fresh(8);
    let [first, second] = ["1", "2"].map(|name| queue.consumer(name).unwrap());
    let stopper = first.stopper();
    let stopped = asleep(move || first.iter().count());
    stopper.stop();
    assert_eq!(stopped.join().unwrap(), 0);

    let closed = asleep(move || (&second).into_iter().map(finished).collect::<String>());
    push_all(&queue, ["a", "b"]);
    queue.close().unwrap();
    assert_eq!(closed.join().unwrap(), "ab");
}

#[test]
fn an_error_is_an_iterators_last_item() {
    let (_scratch, queue) = fresh(8);
    let consumer = queue.consumer("c").unwrap();
    queue.delete().unwrap();
    for iter in [consumer.iter(), consumer.try_iter()] {
        assert!(matches!(iter.take(2).collect::<Vec<_>>()[..], [Err(Error::Deleted { .. })]));
    }
}
