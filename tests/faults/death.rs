//! Processes that are killed or paused at chosen moments.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use quoit::{DeadReason, Error, Filter, QueueOptions, State, Store};

use crate::support::*;

fn raise(signal: libc::c_int) {
    // SAFETY: neither call takes a pointer, and the signal goes to this process.
    unsafe { libc::kill(libc::getpid(), signal) };
}

#[test]
fn a_killed_holders_message_returns_to_a_sleeper_within_a_second() {
    let (scratch, queue) = fresh(4);
    let consumer = queue.consumer("heir").unwrap();
    assert_within(ms(1000), || {
        let id = push_all(&queue, ["a"])[0];
        let mut holder = holder_of(&scratch.path, "a");
        timed(|| {
            holder.signal(libc::SIGKILL);
            let job = take(&consumer);
            assert_eq!((job.id(), job.delivery_count(), job.requeue_count()), (id, 2, 1));
            job.finish().unwrap();
        })
    });
    assert_all_room_is_back(&queue);
}

#[test]
fn with_no_janitor_maintaining_or_opening_returns_messages_to_their_places() {
    let (scratch, queue) = fresh_with(small(4).janitor(false), QueueOptions::new());
    push_all(&queue, ["a", "b", "c"]);
    holder_of(&scratch.path, "a").kill();
    assert_eq!(sizes(&queue), (2, 1));
    queue.store().maintain().unwrap();
    assert_eq!(sizes(&queue), (3, 0));

    holder_of(&scratch.path, "a").kill();
    let recovery = Store::open(&scratch.path).unwrap().recovery();
    assert_eq!((recovery.rebuilt, recovery.dead_peers), (false, 2), "its store and its consumer");
    assert_eq!(drain(&queue), ["a", "b", "c"]);
}

#[test]
fn a_paused_holder_is_alive_and_keeps_its_message() {
    let (scratch, queue) = fresh(2);
    push_all(&queue, ["a"]);
    let mut holder = holder_of(&scratch.path, "a");
    holder.freeze();
    std::thread::sleep(ms(300));
    queue.store().maintain().unwrap();
    assert_eq!(sizes(&queue), (0, 1));
    holder.thaw();
    holder.tell("finish");
    holder.expect("Ok(())");
}

#[test]
fn dead_sleepers_do_not_cost_a_system_call_for_ever() {
    let (scratch, queue) = fresh(1);
    push_all(&queue.store().create_queue("filler").unwrap(), ["fills the store"]);
    let sleepers: [child::Body; 3] = [
        |path| _ = open(path).consumer("any").inspect(|_| say("waiting")).unwrap().take(),
        |path| {
            let picky = open(path).consumer("picky").unwrap().filter(Filter::new().key("k"));
            _ = picky.inspect(|_| say("waiting")).unwrap().take();
        },
        |path| _ = open(path).producer().inspect(|_| say("waiting")).unwrap().push("blocked"),
    ];
    for body in sleepers.repeat(2) {
        let mut sleeper = spawn(&scratch.path, body);
        sleeper.expect("waiting");
        sleeper.wait_until_asleep();
        sleeper.kill();
    }
    queue.store().queue("filler").unwrap().remove_all().unwrap();
    let mut handles = (queue.producer().unwrap(), queue.consumer("live").unwrap());
    let (producer, consumer) = &mut handles;
    let cycles = move || {
        for _ in 0..1000 {
            producer.try_push("a").unwrap();
            consumer.try_take().unwrap().unwrap().finish().unwrap();
        }
    };
    let Some(made) = calls::made_by(cycles) else { return };
    assert!((1..=4).contains(&made.len()), "the dead sleepers cost {made:?}");
}

#[test]
fn a_producer_paused_in_mid_copy_stalls_nobody_and_touches_only_its_own_message() {
    const CAPACITY: usize = 64;
    for len in [100, 3000] {
        let (scratch, queue) = fresh(CAPACITY);
        let writer = Role::new(|path| {
            let (mut producer, len) = (open(path).producer().unwrap(), argument());
            let mut room = producer.reserve(len).unwrap();
            room[..len / 2].fill(b'!');
            raise(libc::SIGSTOP);
            room[len / 2..].fill(b'!');
            room.commit().unwrap();
        });
        let mut writer = writer.argument(len).spawn(&scratch.path);
        writer.wait_until_stopped();

        let mut bodies: Vec<String> = (1..CAPACITY).map(|n| format!("{n:len$}")).collect();
        for _ in 0..10 {
            push_all(&queue, &bodies);
            assert!(drain(&queue) == bodies);
        }
        push_all(&queue, &bodies);
        writer.thaw();
        writer.join();
        bodies.push("!".repeat(len));
        assert!(drain(&queue) == bodies);
        assert_all_room_is_back(&queue);
    }
}

#[test]
fn recovery_requeueing_and_dead_letters_need_no_free_space() {
    let (scratch, queue) = fresh_with(small(4).janitor(false), QueueOptions::new().max_attempts(2));
    push_all(&queue, ["a", "b", "c"]);
    let mut holder = holder_of(&scratch.path, "a");
    let mut writer = spawn(&scratch.path, |path| {
        let mut producer = open(path).producer().unwrap();
        let _room = producer.reserve(producer.queue().store().max_body()).unwrap();
        linger("writing");
    });
    writer.expect("writing");
    let mut producer = queue.producer().unwrap();
    assert_error!(producer.try_push(""), Error::Full);

    holder.kill();
    queue.store().maintain().unwrap();
    assert_eq!(listed(&queue, State::Ready), ["a", "b", "c"]);
    holder_of(&scratch.path, "a").kill();
    queue.store().maintain().unwrap();
    let consumer = queue.consumer("live").unwrap();
    take(&consumer).requeue().unwrap();
    take(&consumer).dead_letter("no room needed").unwrap();
    assert_eq!(listed(&queue, State::Dead), ["a", "c"]);
    assert_error!(producer.try_push(""), Error::Full);

    writer.kill();
    assert_eq!(drain(&queue), ["b"]);
    assert_eq!(queue.remove_all().unwrap(), 2);
    assert_all_room_is_back(&queue);
}

#[test]
fn a_sleeper_gets_a_message_whose_producer_died_before_waking_it() {
    if calls::made_by(|| {}).is_none() {
        return;
    }
    // With no janitor, nobody repeats the wake-up.
    let (scratch, queue) = fresh_with(small(4).janitor(false), QueueOptions::new());
    assert_within(ms(1000), || {
        let mut producer = spawn(&scratch.path, |path| {
            let store = Store::options().janitor(false).open(path).unwrap();
            let mut producer = store.queue("default").unwrap().producer().unwrap();
            say("ready");
            hear();
            let die_at_wake_up = |call| (call == libc::SYS_futex).then(|| raise(libc::SIGKILL)).map(|()| libc::EINTR);
            calls::intercept(die_at_wake_up, || producer.try_push("unannounced"));
        });
        producer.expect("ready");
        let consumer = queue.consumer("sleeper").unwrap();
        let sleeper = asleep(move || text(&consumer.take_untracked_timeout(PATIENCE).unwrap()));
        let took = timed(|| {
            producer.tell("push");
            assert_eq!(sleeper.join().unwrap(), "unannounced");
        });
        assert_eq!(producer.wait().signal(), Some(libc::SIGKILL));
        took
    });
    assert_all_room_is_back(&queue);
}

/// Works in batches until nothing is left, and dies of one message.
fn fragile_worker(path: &Path) {
    let consumer = open(path).consumer("fragile").unwrap();
    let mut batch = Vec::new();
    while consumer.try_take_batch(8, &mut batch).unwrap() > 0 {
        if batch.iter().any(|job| job.body() == b"poison") {
            raise(libc::SIGKILL);
        }
        batch.drain(..).for_each(|job| job.finish().unwrap());
    }
}

#[test]
fn a_body_that_kills_every_worker_becomes_a_dead_letter_alone() {
    let (scratch, queue) = fresh_with(small(16), QueueOptions::new().max_attempts(3));
    push_all(&queue, ["a", "b", "poison", "c", "d", "e", "f", "g", "h", "i"]);
    let mut deaths = 0;
    while sizes(&queue) != (0, 0) {
        deaths += usize::from(!spawn(&scratch.path, fragile_worker).wait().success());
        eventually("its messages return", || sizes(&queue).1 == 0);
    }
    assert_eq!(deaths, 3);
    let [dead] = &queue.list(State::Dead).unwrap().collect::<Vec<_>>()[..] else { panic!("not one dead letter") };
    assert_eq!(
        (text(dead).as_str(), dead.reason(), dead.requeue_count()),
        ("poison", Some(DeadReason::MaxAttempts), 3)
    );
}

#[test]
fn a_held_message_occupies_only_its_own_space_while_a_hundred_capacities_pass() {
    const CAPACITY: usize = 64;
    let (scratch, queue) = fresh(CAPACITY);
    let held = "h".repeat(4000);
    push_all(&queue, [&held]);
    let mut holder = holder_of(&scratch.path, &held);
    // These fill every other slot, and every other block.
    let bodies: Vec<String> = (1..CAPACITY).map(|n| format!("{n:4000}")).collect();
    for _ in 0..102 {
        push_all(&queue, &bodies);
        assert!(drain(&queue) == bodies);
    }
    push_all(&queue, ["later"]);
    holder.kill();
    eventually("it returns", || sizes(&queue) == (2, 0));
    assert!(drain(&queue) == [held, "later".into()]);
    assert_all_room_is_back(&queue);
}
