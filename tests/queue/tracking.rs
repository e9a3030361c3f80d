//! Who holds what: sizes, orphans, caps, leases, removal and promotion.

use std::time::{Duration, Instant};

use quoit::{Error, Filter, Id, Message, Orphaned, Outcome, Queue, QueueOptions, State, Transaction};

use crate::support::*;

fn orphans(queue: &Queue, orphaned: Orphaned) -> Vec<Id> {
    queue.orphans(orphaned).unwrap().map(|message| message.id()).collect()
}

#[test]
fn a_message_is_ready_then_in_flight_then_an_orphan_then_gone() {
    let (scratch, queue) = fresh(4);
    let id = push_all(&queue, ["A"])[0];
    assert_eq!((sizes(&queue), orphans(&queue, Orphaned::QueuedFor(Duration::ZERO))), ((1, 0), vec![]));
    let mut holder = holder_of(&scratch.path, "A");
    assert_eq!(sizes(&queue), (0, 1));
    assert_eq!(orphans(&queue, Orphaned::QueuedFor(PATIENCE)), []);
    eventually("it is an orphan", || orphans(&queue, Orphaned::QueuedFor(ms(1000))) == [id]);

    holder.tell("finish");
    holder.expect("Ok(())");
    assert_eq!((sizes(&queue), orphans(&queue, Orphaned::QueuedFor(Duration::ZERO))), ((0, 0), vec![]));
}

#[test]
fn a_report_renews_an_orphans_silence_but_not_its_queue_time() {
    let (_scratch, queue) = fresh(4);
    let (ids, consumer) = (push_all(&queue, ["reports", "silent"]), queue.consumer("c").unwrap());
    let (reports, _silent) = (take(&consumer), take(&consumer));
    eventually("both are silent", || orphans(&queue, Orphaned::SilentFor(ms(100))) == ids);
    eventually("only one is silent", || {
        reports.progress().unwrap();
        orphans(&queue, Orphaned::SilentFor(ms(100))) == ids[1..]
    });
    assert_eq!(orphans(&queue, Orphaned::QueuedFor(ms(90))), ids);
}

#[test]
fn a_take_past_the_in_flight_cap_is_an_error_that_changes_nothing() {
    let (_scratch, queue) = fresh(4);
    push_all(&queue, ["a", "b", "c"]);
    let consumer = queue.consumer("capped").unwrap().max_in_flight(2);
    let (a, b) = (take(&consumer), take(&consumer).into_owned());
    assert_error!(consumer.try_take(), Error::InFlightCap { .. }, "2 messages");
    assert_error!(consumer.take_timeout(PATIENCE), Error::InFlightCap { .. });
    assert_eq!(sizes(&queue), (1, 2));
    a.finish().unwrap();
    let c = take(&consumer);
    assert_eq!((c.body(), c.delivery_count()), (&b"c"[..], 1));

    // However a delivery ends, it stops counting.
    push_all(&queue, ["d", "e"]);
    queue.remove(c.id()).unwrap();
    assert_error!(c.finish(), Error::Lost);
    drop(b);
    take(&consumer).finish().unwrap();
    push_all(&queue, ["f"]);
    assert_eq!(consumer.try_take_batch(9, &mut Vec::new()).unwrap(), 2);
}

#[test]
fn requeue_counts_and_renews_the_queue_time_and_a_silent_one_does_neither() {
    for silent in [false, true] {
        let (_scratch, queue) = fresh(2);
        push_all(&queue, ["A", "B"]);
        let (before, consumer) = (queue.peek().unwrap().unwrap(), queue.consumer("c").unwrap());
        std::thread::sleep(ms(30));
        if silent { take(&consumer).requeue_silent() } else { take(&consumer).requeue() }.unwrap();

        let [b, a] = &drain_messages(&queue)[..] else { panic!("two were pushed") };
        assert_eq!((b.body(), a.body(), a.requeue_count()), (&b"B"[..], &b"A"[..], u32::from(!silent)));
        assert_eq!(a.born_timestamp(), before.born_timestamp());
        assert_eq!(a.queue_timestamp().cmp(&before.queue_timestamp()), u8::from(!silent).cmp(&0));
    }
}

#[test]
fn any_handle_can_send_a_message_in_flight_to_the_back_once() {
    let (scratch, queue) = fresh(2);
    let ids = push_all(&queue, ["A", "B"]);
    let queued = queue.peek().unwrap().unwrap().queue_timestamp();
    let mut holder = holder_of(&scratch.path, "A");
    std::thread::sleep(ms(10));
    assert_eq!([ids[0], ids[0], ids[1]].map(|id| queue.requeue(id).unwrap()), [true, false, false]);
    holder.tell("finish");
    holder.expect("Err(Lost)");

    let [b, a] = &drain_messages(&queue)[..] else { panic!("two were pushed") };
    assert_eq!((b.id(), a.id(), a.requeue_count(), a.queue_timestamp()), (ids[1], ids[0], 0, queued));
    assert_all_room_is_back(&queue);
}

#[test]
fn an_untracked_take_is_at_most_once() {
    let (scratch, queue) = fresh(2);
    push_all(&queue, ["a", "b"]);
    let mut taker = spawn(&scratch.path, |path| {
        let consumer = open(path).consumer("untracked").unwrap();
        linger(text(&consumer.take_untracked().unwrap()));
    });
    taker.expect("a");
    assert_eq!(sizes(&queue), (1, 0));
    taker.kill();
    assert_eq!(drain(&open(&scratch.path)), ["b"]);
}

#[test]
fn listings_show_delivery_order_and_each_holder_with_its_last_report() {
    let (scratch, queue) = fresh(8);
    let at = |body, priority| Message::new(body).priority(priority);
    let ids = push_all(&queue, [at("held", 9), at("given back", 9), at("low", 1), at("b", 9), at("promoted", 2)]);
    let holder = holder_of(&scratch.path, "held");
    take(&queue.consumer("c").unwrap()).release().unwrap();
    queue.promote(ids[4]).unwrap();

    eventually("the holder has been silent", || {
        let [job] = &queue.list(State::InFlight).unwrap().collect::<Vec<_>>()[..] else { panic!("one is held") };
        let by = job.holder().unwrap();
        assert_eq!((job.id(), by.name.as_str(), by.pid), (ids[0], "holder", holder.pid()));
        by.silent_for >= ms(20)
    });
    assert_eq!(queue.stats().unwrap().ready_by_priority, [1, 1, 0, 0, 0, 0, 0, 0, 2, 0]);
    let order = ["promoted", "given back", "b", "low"];
    assert_eq!(listed(&queue, State::Ready), order);
    assert_eq!(drain(&queue), order);
}

#[test]
fn a_failed_message_keeps_its_place_until_another_is_promoted() {
    let (_scratch, queue) = fresh(4);
    let mut producer = queue.producer().unwrap();
    let ticket = producer.submit("w1").unwrap();
    producer.push("w2").unwrap();
    let [c1, c2, c3] = ["c1", "c2", "c3"].map(|name| queue.consumer(name).unwrap());
    let (w1, w2) = (take(&c1), take(&c2));
    assert!(c3.try_take().unwrap().is_none());
    let w3 = producer.push("w3").unwrap();

    w2.fail().unwrap();
    assert_eq!(sizes(&queue), (2, 1));
    w1.finish_with("result-55").unwrap();
    assert_eq!(ticket.wait().unwrap(), Outcome::Finished("result-55".into()));
    let again = take(&c3);
    assert_eq!(text(&again), "w2");
    again.fail().unwrap();
    assert!(queue.promote(w3).unwrap());
    assert_eq!(text(&take(&c3)), "w3");
}

#[test]
fn promotion_goes_ahead_of_everything_with_the_latest_first_on_a_full_store() {
    let (_scratch, queue) = fresh(5);
    let at = |body, priority| Message::new(body).priority(priority);
    let ids = push_all(&queue, [at("held", 10), at("top", 10), at("a", 1), at("b", 5), at("c", 5).delay(PATIENCE)]);
    let consumer = queue.consumer("c").unwrap();
    let held = take(&consumer);
    assert_eq!([0, 2, 3, 4, 2].map(|n| queue.promote(ids[n]).unwrap()), [false, true, true, true, true]);
    held.finish().unwrap();
    assert_eq!(drain(&queue), ["a", "c", "b", "top"]);
    assert_all_room_is_back(&queue);
}

#[test]
fn removal_reaches_every_state_on_a_full_store_and_an_absent_id_changes_nothing() {
    let (scratch, queue) = fresh(6);
    let other = queue.store().create_queue("other").unwrap();
    let finished = push_all(&queue, ["finished"])[0];
    drain(&queue);
    let ids = push_all(&queue, ["held", "also held", "dead", "ready"]);
    push_all(&queue, [Message::new("delayed").delay(PATIENCE)]);
    let elsewhere = push_all(&other, ["elsewhere"])[0];
    let holders = ["held", "also held"].map(|body| holder_of(&scratch.path, body));
    take(&queue.consumer("c").unwrap()).dead_letter("why").unwrap();

    assert!(!queue.remove(finished).unwrap() && !queue.remove(elsewhere).unwrap());
    assert_eq!(sizes(&queue), (1, 2));
    assert!(queue.remove(ids[0]).unwrap());
    assert_eq!(sizes(&queue), (1, 1));
    assert_eq!(queue.remove_all().unwrap(), 4);
    assert_eq!(sizes(&queue), (0, 0));
    for mut holder in holders {
        holder.tell("finish");
        holder.expect("Err(Lost)");
    }
    assert_eq!(drain(&other), ["elsewhere"]);
    assert_all_room_is_back(&queue);
}

#[test]
fn a_key_may_be_pushed_again_while_it_is_held_and_removal_by_key_takes_both() {
    let (_scratch, queue) = fresh(4);
    let consumer = queue.consumer("c").unwrap();
    push_all(&queue, [Message::new("first").key("K")]);
    let first = take(&consumer);
    push_all(&queue, [Message::new("second").key("K")]);
    assert_eq!(sizes(&queue), (1, 1));
    first.progress().unwrap();

    push_all(&queue, [Message::new("other").key("KK"), Message::new("no key")]);
    assert_eq!(queue.remove_where(State::Dead, &Filter::new().key("K")).unwrap(), 0);
    assert_eq!(queue.remove_key("K").unwrap(), 2);
    assert_error!(first.progress(), Error::Lost);
    assert_eq!(drain(&queue), ["other", "no key"]);
}

#[test]
fn a_removed_body_stays_readable_for_its_holder_while_the_store_is_reused() {
    for len in [100, 4000] {
        let (_scratch, queue) = fresh(8);
        let (id, consumer) = (push_all(&queue, ["h".repeat(len)])[0], queue.consumer("c").unwrap());
        let job = take(&consumer);
        let body = job.body();
        queue.remove(id).unwrap();
        for _ in 0..20 {
            push_all(&queue, vec!["x".repeat(len); 7]);
            drain(&queue);
        }
        assert!(body == "h".repeat(len).as_bytes());
        drop(job);
        assert_all_room_is_back(&queue);
    }
}

#[test]
fn a_silent_holder_loses_its_message_once_the_lease_has_ended() {
    let (scratch, queue) = fresh_with(small(1), QueueOptions::new().lease(ms(100)));
    push_all(&queue, ["a"]);
    let start = Instant::now();
    let mut silent = holder_of(&scratch.path, "a");
    silent.freeze();
    let job = queue.consumer("c2").unwrap().take_untracked_timeout(PATIENCE).unwrap();
    assert!(start.elapsed() >= ms(100));
    assert!(job.delivery_count() >= 2 && job.requeue_count() >= 1);
    silent.thaw();
    silent.tell("finish");
    silent.expect("Err(Lost)");
    assert_all_room_is_back(&queue);
}

#[test]
fn progress_keeps_a_message_past_its_lease() {
    let (_scratch, queue) = fresh_with(small(1), QueueOptions::new().lease(ms(100)).max_attempts(None));
    push_all(&queue, ["a"]);
    let consumer = queue.consumer("c1").unwrap();
    // A busy machine can keep this thread from reporting in time, and then it must try again.
    eventually("ten reports in a row are on time", || {
        let mut reported = Instant::now();
        let job = take(&consumer);
        (0..10).all(|_| {
            std::thread::sleep(ms(30));
            queue.store().maintain().unwrap();
            let (now, kept) = (Instant::now(), job.progress().is_ok());
            assert!(kept || reported.elapsed() >= ms(100), "the lease ended early");
            reported = now;
            kept
        })
    });
}

#[test]
fn every_stale_report_is_lost_even_from_a_consumer_that_took_the_message_again() {
    let stale_reports: [fn(quoit::Delivery<'_>, &Queue) -> quoit::Result<()>; 10] = [
        |job, _| job.progress(),
        |job, _| job.finish(),
        |job, _| job.finish_with("result"),
        |job, _| job.fail(),
        |job, _| job.requeue(),
        |job, _| job.update("changed"),
        |job, _| job.dead_letter("why"),
        |job, _| job.into_owned().finish(),
        |job, queue| job.forward(queue),
        |job, queue| job.commit(Transaction::new().push(queue, "output")).map(drop),
    ];
    for (report, owned) in stale_reports.into_iter().flat_map(|report| [(report, false), (report, true)]) {
        let (_scratch, queue) = fresh(2);
        let (id, consumer) = (push_all(&queue, ["a"])[0], queue.consumer("c").unwrap());
        let stale = take(&consumer);
        assert!(queue.requeue(id).unwrap());
        let current = take(&consumer);
        let (borrowed, owned) = if owned { (None, Some(current.into_owned())) } else { (Some(current), None) };

        assert_error!(report(stale, &queue), Error::Lost);
        assert_eq!((sizes(&queue), listed(&queue, State::InFlight)), ((0, 1), vec!["a".into()]));
        borrowed.map(|job| job.finish()).or(owned.map(|job| job.finish())).unwrap().unwrap();
        assert_all_room_is_back(&queue);
    }
}

#[test]
fn a_take_across_queues_alternates_and_sleeps_until_any_has_work() {
    let (scratch, a) = fresh(8);
    let [b, c] = ["b", "c"].map(|name| a.store().create_queue(name).unwrap());
    push_all(&a, ["a1", "a2", "a3"]);
    push_all(&b, ["b1", "b2"]);
    let consumer = a.store().consumer("all", &[&a, &b, &c]).unwrap();
    assert_eq!([(); 5].map(|()| text(&consumer.take_untracked().unwrap())), ["a1", "b1", "a2", "b2", "a3"]);

    let sleeper = asleep(move || consumer.take_untracked_timeout(PATIENCE).unwrap());
    spawn(&scratch.path, |path| _ = push_all(&open(path).store().queue("c").unwrap(), ["c1"])).join();
    assert_eq!(sleeper.join().unwrap().destination(), "c");
}

#[test]
fn the_estimate_stays_close_to_the_number_that_are_ready() {
    let (_scratch, queue) = fresh(4096);
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("c").unwrap());
    let (mut random, mut ready) = (fastrand::Rng::with_seed(1), 0_usize);
    assert_eq!(queue.estimate().unwrap(), 0);
    for _ in 0..40 {
        let pushes = random.usize(..=4096 - ready);
        (0..pushes).for_each(|_| _ = producer.push(Message::new("a").priority(random.i32(1..=3))).unwrap());
        let takes = random.usize(..=ready + pushes);
        (0..takes).for_each(|_| take(&consumer).finish().unwrap());
        ready = ready + pushes - takes;
        assert_eq!(sizes(&queue).0, ready);
        assert!(queue.estimate().unwrap().abs_diff(ready) <= 3 * 32, "{:?} for {ready}", queue.estimate());
    }
    drain(&queue);
    assert_eq!(queue.estimate().unwrap(), 0);
}
