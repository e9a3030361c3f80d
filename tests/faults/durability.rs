//! Syncs, failed syncs, and the rebuild of a copied store.

use std::collections::HashSet;

use quoit::{Error, Filter, Message, Queue, QueueOptions, Resize, State, Store, Transaction};

use crate::support::calls::{Call, is_sync};
use crate::support::*;

fn persistent(body: &str) -> Message<'_> {
    Message::new(body).persistent()
}

fn syncs(work: impl FnOnce() + Send) -> Option<usize> {
    Some(calls::made_by(work)?.into_iter().filter(|&call| is_sync(call)).count())
}

#[test]
fn a_persistent_push_syncs_once_and_so_does_a_batch() {
    let scratch = Scratch::disk();
    let (mut producer, large) = (scratch.queue(256).producer().unwrap(), "x".repeat(2000));
    let Some(plain) = syncs(|| _ = producer.push("plain").unwrap()) else { return };
    assert_eq!(plain, 1, "on a disk, a push that says nothing is persistent");
    assert_eq!(syncs(|| _ = producer.push(Message::new("fast").transient()).unwrap()), Some(0));
    assert_eq!(syncs(|| _ = producer.reserve(8).unwrap().commit().unwrap()), Some(1));
    for body in ["small", &large] {
        assert_eq!(syncs(|| _ = producer.push(persistent(body)).unwrap()), Some(1));
        assert_eq!(syncs(|| producer.push_batch(vec![persistent(body); 64], &mut Vec::new()).unwrap()), Some(1));
    }
    let mixed = [persistent("a"), "b".into(), persistent(&large).key("k"), "c".into()];
    assert_eq!(syncs(|| producer.push_batch(mixed, &mut Vec::new()).unwrap()), Some(1));

    // What a batch has pushed is synced even if it then fails.
    let endless = || assert_error!(producer.try_push_batch(vec![persistent("a"); 256], &mut Vec::new()), Error::Full);
    assert_eq!(syncs(endless), Some(1));
}

#[test]
fn a_finish_is_not_synced_but_a_removal_and_a_dead_letter_are() {
    let scratch = Scratch::disk();
    let queue = scratch.queue(16);
    let ids = push_all(&queue, vec![persistent("a"); 8]);
    let consumer = queue.consumer("c").unwrap();
    let [finished, dead] = [(); 2].map(|()| take(&consumer).into_owned());
    let Some(finish) = syncs(|| finished.finish().unwrap()) else { return };
    assert_eq!(finish, 0);
    assert_ne!(syncs(|| dead.dead_letter("why").unwrap()), Some(0));
    assert_eq!(syncs(|| assert!(queue.remove(ids[2]).unwrap())), Some(1));
    assert_eq!(syncs(|| assert_eq!(queue.remove_all().unwrap(), 6)), Some(1));
    assert_eq!(syncs(|| queue.store().sync().unwrap()), Some(1));
}

/// Fails the first sync, and lets later ones succeed, as the kernel may.
fn fail_once() -> impl FnMut(Call) -> Option<i32> {
    let mut error = Some(libc::EIO);
    move |call| error.take_if(|_| is_sync(call))
}

#[test]
fn a_failed_sync_is_reported_and_pushes_are_refused_until_a_rebuild() {
    let failing: [fn(&Queue) -> quoit::Result<()>; 5] = [
        |queue| queue.producer()?.push(persistent("doubtful")).map(drop),
        |queue| queue.producer()?.push_batch([persistent("doubtful").ttl(PATIENCE)], &mut Vec::new()),
        |queue| queue.store().sync(),
        |queue| queue.remove_key("doubtful").map(drop),
        |queue| queue.consumer("c")?.take()?.dead_letter("why"),
    ];
    for call in failing {
        let scratch = Scratch::disk();
        let queue = scratch.queue(8);
        push_all(&queue, [persistent("doubtful").key("doubtful"), persistent("safe")]);
        let Some(failed) = calls::intercept(fail_once(), || call(&queue)) else { return };
        assert_error!(failed, Error::SyncFailed { .. }, "Input/output error");

        assert_error!(queue.store().sync(), Error::SyncFailed { .. });
        spawn(&scratch.path, |path| {
            let mut producer = open(path).producer().unwrap();
            assert_error!(producer.push(persistent("refused")), Error::SyncFailed { .. }, "opened again");
            assert_error!(producer.push("refused"), Error::SyncFailed { .. });
        })
        .join();
        assert!(Store::check(&scratch.path, |_, _| {}).unwrap().problems[0].contains("a sync has failed"));
        drop(queue);

        let queue = open(&scratch.path);
        assert!(queue.store().recovery().rebuilt);
        push_all(&queue, [persistent("after")]);
        assert_eq!(drain(&queue).into_iter().filter(|body| body != "doubtful").collect::<Vec<_>>(), ["safe", "after"]);
    }
}

#[test]
fn a_settlement_that_needs_the_store_to_grow_reports_a_failed_sync() {
    let settlements: [fn(quoit::Delivery<'_>, &Queue) -> quoit::Result<()>; 3] = [
        |job, _| job.update(vec![0; 1 << 20]),
        |job, other| job.forward(other),
        |job, other| job.commit(Transaction::new().forward(other)).map(drop),
    ];
    for settle in settlements {
        let scratch = Scratch::disk();
        let queue = scratch.queue(8);
        let other = queue.store().create_queue("other").unwrap();
        queue.store().resize(Resize::new().keys(2).max_size(1 << 30)).unwrap();
        push_all(&queue, ["a", "b"].map(|body| Message::new(body).group("g")));
        let consumer = queue.consumer("c").unwrap();
        let Some(failed) = calls::intercept(fail_once(), || queue.store().sync()) else { return };
        assert_error!(failed, Error::SyncFailed { .. });

        let settler = std::thread::spawn(move || settle(take(&consumer), &other));
        eventually("the call returns", || settler.is_finished());
        assert_error!(settler.join().unwrap(), Error::SyncFailed { .. });
        assert_eq!(listed(&queue, State::Ready), ["a", "b"]);
    }
}

#[test]
fn the_rebuild_after_a_failed_sync_writes_clean_pages_again() {
    let dirtied = || {
        let counts = std::fs::read_to_string("/proc/thread-self/io").ok()?;
        counts.lines().find_map(|line| line.strip_prefix("write_bytes: ")?.parse::<usize>().ok())
    };
    let (scratch, start) = (Scratch::disk(), dirtied());
    let queue = scratch.queue(1024);
    if dirtied() == start {
        return not_tested("the kernel does not count a thread's writes to this filesystem");
    }
    let Some(failed) = calls::intercept(fail_once(), || queue.store().sync()) else { return };
    assert_error!(failed, Error::SyncFailed { .. });
    drop(queue);
    // A real failure leaves the pages clean too.
    std::fs::File::open(&scratch.path).unwrap().sync_all().unwrap();

    let before = dirtied().unwrap();
    assert!(open(&scratch.path).store().recovery().rebuilt);
    assert!(dirtied().unwrap() - before >= 8 * geometry(&scratch.path).file_words(0));
}

#[test]
fn a_store_whose_first_sync_fails_is_not_created() {
    let scratch = Scratch::disk();
    let Some(made) = calls::intercept(fail_once(), || small(4).janitor(false).create(&scratch.path)) else { return };
    assert_error!(made, Error::Io { .. }, "sync");
    assert_eq!(std::fs::read_dir(&scratch.dir).unwrap().count(), 0);
}

#[test]
fn a_copy_is_rebuilt_with_every_state_and_the_order_kept() {
    for (from, to) in [(Scratch::disk(), Scratch::memory()), (Scratch::memory(), Scratch::disk())] {
        let queue = from.queue(16);
        // The rings wrap first.
        let old: HashSet<_> = (0..9).flat_map(|_| (push_all(&queue, ["old"; 16]), drain(&queue)).0).collect();
        let large = "large".repeat(1000);
        let ids = push_all(&queue, ["held", "released", "requeued", "dead", &large, "promoted"]);
        let consumer = queue.consumer("c").unwrap();
        let [_held, released, requeued, dead] = [(); 4].map(|()| take(&consumer));
        released.release().unwrap();
        requeued.requeue().unwrap();
        dead.dead_letter("why").unwrap();
        queue.promote(ids[5]).unwrap();
        let [low, high] = [("low", 1), ("high", 9)].map(|(body, priority)| Message::new(body).priority(priority));
        push_all(&queue, [low, high, Message::new("delayed").delay(100 * PATIENCE)]);

        std::fs::copy(&from.path, &to.path).unwrap();
        assert!(Store::check(&to.path, |_, _| {}).unwrap().awaits_rebuild);
        let copy = open(&to.path);
        let recovery = copy.store().recovery();
        assert_eq!((recovery.rebuilt, recovery.kept, recovery.returned, recovery.damaged), (true, 9, 1, 0));
        assert_eq!(text(&copy.get(ids[0]).unwrap().unwrap()), "held");
        assert_eq!(copy.get(ids[3]).unwrap().unwrap().note(), Some("why"));
        assert_eq!(listed(&copy, State::Delayed), ["delayed"]);

        let new = push_all(&copy, ["new"])[0];
        assert!(!old.contains(&new) && new != push_all(&queue, ["new"])[0], "an id was repeated");
        drop(copy);
        let copy = open(&to.path);
        assert!(!copy.store().recovery().rebuilt);
        assert!(drain(&copy) == ["promoted", "high", "held", "released", &large, "requeued", "new", "low"]);
        assert_eq!(copy.remove_where(None, &Filter::new()).unwrap(), 2);
        assert_all_room_is_back(&copy);
    }
}

#[test]
fn openers_that_race_for_a_copy_rebuild_it_once_even_if_some_are_killed() {
    let (original, queue) = fresh_with(small(20_000).slot_size(128), QueueOptions::new().fifo(true));
    let bodies: Vec<String> = (0..20_000).map(|n| n.to_string()).collect();
    push_all(&queue, &bodies);
    for round in 0..6 {
        let copy = Scratch::memory();
        std::fs::copy(&original.path, &copy.path).unwrap();
        let opener = Role::new(|path| {
            say("ready");
            hear();
            let store = Store::open(path).unwrap();
            linger(u8::from(store.recovery().rebuilt));
        });
        let mut openers: Vec<_> = (0..5).map(|_| opener.spawn(&copy.path)).collect();
        openers.iter_mut().for_each(|opener| opener.expect("ready"));
        openers.iter_mut().for_each(|opener| opener.tell("go"));
        std::thread::sleep(ms(round) / 2);
        openers.drain(..2).for_each(drop);

        assert!(openers.iter_mut().map(Child::line).filter(|rebuilt| rebuilt == "1").count() <= 1);
        assert!(drain(&open(&copy.path)) == bodies);
    }
}
