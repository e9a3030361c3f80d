//! Order: peeking, filters, strict queues, and updates in place.

use quoit::{Error, Filter, Message, Queue, QueueOptions, State, Transaction, Value};

use crate::support::*;

/// Runs a test on a full priority queue and on a full fifo queue.
fn on_both_kinds(messages: &[Message<'_>], test: impl Fn(&Queue)) {
    for fifo in [false, true] {
        let (_scratch, queue) = fresh_with(small(messages.len()), QueueOptions::new().fifo(fifo));
        push_all(&queue, messages.to_vec());
        test(&queue);
        queue.remove_all().unwrap();
        assert_all_room_is_back(&queue);
    }
}

fn peeked(queue: &Queue, limit: usize, filter: &Filter) -> Vec<String> {
    queue.peek_many(limit, filter).unwrap().iter().map(|message| text(message)).collect()
}

#[test]
fn peeking_takes_nothing_and_a_batch_comes_in_write_order() {
    on_both_kinds(&["A", "B", "C"].map(Message::new), |queue| {
        assert_eq!([(); 2].map(|()| text(&queue.peek().unwrap().unwrap())), ["A", "A"]);
        assert_eq!(peeked(queue, usize::MAX, &Filter::new()), ["A", "B", "C"]);
        assert_eq!(peeked(queue, 2, &Filter::new()), ["A", "B"]);

        let (consumer, mut batch) = (queue.consumer("c").unwrap(), Vec::new());
        consumer.take_batch(2, &mut batch).unwrap();
        let taken: Vec<_> = batch.iter().map(|job| (text(job), job.delivery_count())).collect();
        assert_eq!(taken, [("A".into(), 1), ("B".into(), 1)]);
        assert_eq!(peeked(queue, 9, &Filter::new()), ["C"]);
    });
}

#[test]
fn a_filter_takes_its_matches_in_order_and_the_rest_keep_their_places() {
    on_both_kinds(&["x1", "y1", "x2"].map(|body| Message::new(body).key(&body[..1])), |queue| {
        let consumer = queue.consumer("x").unwrap().filter(Filter::new().key("x")).unwrap();
        let (x1, x2) = (take(&consumer), take(&consumer));
        assert_eq!([text(&x1), text(&x2)], ["x1", "x2"]);
        assert!(consumer.try_take().unwrap().is_none());
        x2.release().unwrap();
        assert_eq!(listed(queue, State::Ready), ["y1", "x2"]);
        take(&consumer).release().unwrap();
        assert_eq!(drain(queue), ["y1", "x2"]);
    });
}

#[test]
fn filters_compare_types_and_serve_reads_and_id_listings() {
    let with = |body: &'static str, value: Value| Message::new(body).property("n", value).key(&body[..1]);
    on_both_kinds(
        &[with("int", 7.into()), with("float", 7.0.into()), with("text", "7".into()), "none".into()],
        |queue| {
            let n = |value: Value| Filter::new().property("n", value);
            for (filter, expected) in [
                (n(7.into()), &["int"][..]),
                (n(7.0.into()), &["float"]),
                (n("7".into()), &["text"]),
                (n(7.into()).key("f"), &[]),
                (Filter::new().property_text("n", "7"), &["int", "float", "text"]),
            ] {
                assert_eq!(peeked(queue, 9, &filter), expected);
                let ids = queue.ids(State::Ready, &filter).unwrap();
                assert_eq!(ids.map(|id| text(&queue.get(id).unwrap().unwrap())).collect::<Vec<_>>(), expected);
            }
        },
    );
}

#[test]
fn a_waiting_filter_does_not_hold_up_what_it_passes_over() {
    let (scratch, queue) = fresh(8);
    let picky = queue.consumer("picky").unwrap().filter(Filter::new().key("rare")).unwrap();
    let sleeper = asleep(move || text(&picky.take_untracked_timeout(PATIENCE).unwrap()));
    // The low one outlasts many laps of its own ring.
    push_all(&queue, [Message::new("left").key("other")]);
    let producer = spawn(&scratch.path, |path| {
        let common = std::iter::repeat_n(Message::new("common").key("common"), 1000);
        open(path)
            .producer()
            .unwrap()
            .push_batch(common.chain([Message::new("found").key("rare")]), &mut Vec::new())
            .unwrap();
    });
    let common = queue.consumer("common").unwrap().filter(Filter::new().key("common")).unwrap();
    (0..1000).for_each(|_| take(&common).finish().unwrap());
    assert_eq!(sleeper.join().unwrap(), "found");
    producer.join();
    assert_eq!(drain(&queue), ["left"]);
}

#[test]
fn what_contradicts_a_queues_kind_is_a_conflict() {
    let (_scratch, ranked) = fresh(4);
    let (store, fifo) = (ranked.store(), QueueOptions::new().fifo(true));
    let strict = store.create_queue_with("strict", fifo).unwrap();
    assert!(store.create_queue("strict").unwrap().is_fifo());
    assert_error!(store.create_queue_with("strict", fifo.fifo(false)), Error::Conflict { .. }, "is a fifo queue");
    assert_error!(store.create_queue_with("default", fifo), Error::Conflict { .. }, "is a priority queue");
    assert_error!(store.create_queue_with("strict", fifo.max_attempts(3)), Error::Conflict { .. }, "max_attempts 10");
    assert_error!(store.create_queue_with("strict", fifo.lease(ms(9))), Error::Conflict { .. }, "lease none");
    assert_error!(strict.producer().unwrap().push(Message::new("a").priority(5)), Error::Conflict { .. }, "priority");

    let in_order = Filter::new().fifo();
    assert_error!(ranked.peek_many(1, &in_order), Error::Conflict { .. }, "strict write order");
    assert_error!(ranked.ids(State::Ready, &in_order), Error::Conflict { .. });
    assert_error!(ranked.consumer("c").unwrap().filter(in_order.clone()), Error::Conflict { .. });

    // A message that is forwarded brings its priority along, and still goes to the back.
    push_all(&strict, ["first"]);
    push_all(&ranked, [Message::new("second").priority(10)]);
    take(&ranked.consumer("c").unwrap()).forward(&strict).unwrap();
    assert_eq!(peeked(&strict, 9, &in_order), ["first", "second"]);
}

#[test]
fn order_survives_reopening_in_another_process() {
    let scratch = Scratch::disk();
    let large = "large".repeat(10_000);
    let queue = scratch.queue_with(small(4), QueueOptions::new().fifo(true));
    push_all(&queue, ["a", &large, "", "d"].map(|body| Message::new(body).persistent()));
    drop(queue);
    holder_of(&scratch.path, "a").kill();

    let queue = open(&scratch.path);
    assert!(queue.is_fifo() && !queue.store().recovery().rebuilt);
    assert!(drain(&queue) == ["a", &large, "", "d"]);
}

#[test]
fn an_update_keeps_the_id_the_headers_and_the_place() {
    on_both_kinds(&[Message::new("A").key("k").property("p", 1), "B".into()], |queue| {
        let (id, consumer) = (queue.peek().unwrap().unwrap().id(), queue.consumer("c").unwrap());
        // Together these are many times the heap, so old bodies must be given back.
        for body in (0..50).map(|n| "x".repeat(n * 1000)).chain(["A'".into()]) {
            take(&consumer).update(&body).unwrap();
            assert!(listed(queue, State::Ready) == [&body, "B"]);
        }
        let job = take(&consumer);
        assert_eq!((job.id(), job.key(), job.property("p"), job.requeue_count()), (id, Some("k"), Some(1.into()), 0));
    });
}

#[test]
fn a_message_that_is_rolled_back_any_number_of_times_is_still_first() {
    on_both_kinds(&["A", "B"].map(Message::new), |queue| {
        let consumers = [(); 2].map(|()| queue.consumer("c").unwrap());
        for n in 0..5000 {
            let job = take(&consumers[n / 3 % 2]);
            assert_eq!((job.body(), job.delivery_count() as usize), (&b"A"[..], n + 1));
            job.release().unwrap();
        }
        assert_eq!(drain(queue), ["A", "B"]);
    });
}

#[test]
fn writing_again_with_a_new_id_goes_to_the_back() {
    let (_scratch, queue) = fresh(3);
    let (ids, consumer) = (push_all(&queue, ["A", "B", "C"]), queue.consumer("c").unwrap());
    let new = take(&consumer).commit(Transaction::new().push(&queue, "A'")).unwrap();
    let b = consumer.take_untracked().unwrap();
    assert!(!ids.contains(&new[0]) && !ids.contains(&push_all(&queue, [b.to_message()])[0]));
    assert_eq!(drain(&queue), ["C", "A'", "B"]);
}
