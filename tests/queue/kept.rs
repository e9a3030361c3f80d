//! Results by id, and progress texts.

use quoit::{DeadReason, Error, Id, Message, Outcome, QueueOptions, Standing, State, Store, Transaction};

use crate::support::*;

fn keeping() -> QueueOptions {
    QueueOptions::new().keep_results(10 * PATIENCE)
}

fn finished(result: &str) -> Standing {
    Standing::Ended(Outcome::Finished(result.into()))
}

#[test]
fn any_process_can_ask_what_became_of_a_message_also_after_a_rebuild_or_a_backup() {
    let scratch = Scratch::disk();
    let queue = scratch.queue_with(small(16), keeping());
    let ids = push_all(&queue, ["result", "plain", "committed", "dead", "running", "removed", "waiting"]);
    let expires = push_all(&queue, [Message::new("expires").ttl(ms(30))])[0];
    let consumer = queue.consumer("worker").unwrap();
    take(&consumer).finish_with("42").unwrap();
    take(&consumer).finish().unwrap();
    take(&consumer).commit(Transaction::new().set_result("43").push(&queue, "output")).unwrap();
    take(&consumer).dead_letter("why").unwrap();
    let running = take(&consumer);
    running.progress_with("half way").unwrap();
    queue.remove(ids[5]).unwrap();
    eventually("it has expired", || queue.stats().unwrap().expired == 1);

    let ask = |store: &Store| {
        let ids = ids.iter().copied().chain([expires, Id::from_bytes([7; 16])]);
        ids.map(|id| store.standing(id).unwrap()).collect::<Vec<_>>()
    };
    let mut expected = [
        finished("42"),
        finished(""),
        finished("43"),
        Standing::Ended(Outcome::Dead(DeadReason::Rejected, Some("why".into()))),
        Standing::Running(Some("half way".into())),
        Standing::Ended(Outcome::Removed),
        Standing::Waiting,
        Standing::Ended(Outcome::Expired),
        Standing::Unknown,
    ];
    assert_eq!(ask(&Store::options().read_only(true).open(&scratch.path).unwrap()), expected);

    expected[4] = Standing::Waiting;
    let (copy, backup, second) = (Scratch::disk(), Scratch::disk(), Scratch::memory());
    std::fs::copy(&scratch.path, &copy.path).unwrap();
    queue.store().backup(&backup.path).unwrap();
    open(&backup.path).store().backup(&second.path).unwrap();
    for path in [&copy.path, &backup.path, &second.path] {
        assert_eq!(ask(open(path).store()), expected);
        assert_sound(path);
    }
}

#[test]
fn a_consumer_at_full_speed_keeps_results_from_the_moment_that_is_set() {
    let (_scratch, queue) = fresh(512);
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("worker").unwrap());
    stream(&mut producer, &consumer, 40 * 64 + 5);
    let before = producer.push("").unwrap();
    take(&consumer).finish_with("nobody wants it").unwrap();
    queue.set(keeping()).unwrap();
    stream(&mut producer, &consumer, 300);
    assert_eq!((queue.store().standing(before).unwrap(), queue.stats().unwrap().results), (Standing::Unknown, 300));
}

#[test]
fn a_result_keeps_a_slot_but_not_its_body_and_is_forgotten_after_its_stay() {
    let (_scratch, queue) = fresh_with(small(3), keeping());
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("worker").unwrap());
    let ids = [(); 3].map(|()| {
        let id = producer.try_push(vec![0; 200 << 10]).unwrap();
        let job = take(&consumer);
        job.progress_with("nearly").unwrap();
        job.finish_with("42").map(|()| id).unwrap()
    });
    assert_error!(producer.try_push(""), Error::Full);
    assert_eq!(queue.stats().unwrap().heap_used, 3 << 10);
    assert!(queue.why_full().unwrap().ends_with("3 kept results of queue \"default\""));

    queue.set(QueueOptions::new().keep_results(ms(30))).unwrap();
    producer.push_timeout("", PATIENCE).unwrap();
    eventually("all are forgotten", || queue.stats().unwrap().results == 0);
    assert_eq!(ids.map(|id| queue.store().standing(id).unwrap()), [const { Standing::Unknown }; 3]);
}

#[test]
fn a_result_that_takes_the_room_of_its_body_is_kept() {
    let (_scratch, queue) = fresh_with(small(8), keeping());
    let (id, result) = (push_all(&queue, [vec![0; 250 << 10]])[0], "r".repeat(100 << 10));
    take(&queue.consumer("worker").unwrap()).finish_with(&result).unwrap();
    push_all(&queue, [vec![1; 150 << 10]]);
    assert!(queue.store().standing(id).unwrap() == finished(&result));
}

#[test]
fn an_import_whose_result_takes_the_room_of_its_body_keeps_its_id() {
    for (scratch, size) in [(Scratch::disk(), 100 << 10), (Scratch::memory(), 251 << 10)] {
        let (queue, id) = (scratch.queue_with(small(8), keeping()), Id::from_bytes([7; 16]));
        push_all(&queue, [Message::new(&vec![0; 250 << 10]).id(id)]);
        let (result, copy) = ("r".repeat(size), Scratch::disk());
        take(&queue.consumer("worker").unwrap()).finish_with(&result).unwrap();
        std::fs::copy(&scratch.path, &copy.path).unwrap();
        for source in [queue, open(&copy.path)] {
            let backup = Scratch::memory();
            assert_eq!(source.store().memories().unwrap().map(|memory| memory.id).collect::<Vec<_>>(), [id]);
            source.store().backup(&backup.path).unwrap();
            assert!(open(&backup.path).store().standing(id).unwrap() == finished(&result));
            assert_sound(source.store().path());
        }
    }
}

#[test]
fn a_ticket_by_id_waits_for_a_result_or_gets_the_kept_one() {
    let (scratch, queue) = fresh_with(small(8), keeping());
    let (id, store) = (push_all(&queue, ["job"])[0], Store::open(&scratch.path).unwrap());
    let early = store.ticket(id).unwrap().unwrap();
    let waits = asleep(move || early.wait().unwrap());
    take(&queue.consumer("worker").unwrap()).finish_with("42").unwrap();
    let late = store.ticket(id).unwrap().unwrap();
    assert_eq!([waits.join().unwrap(), late.wait().unwrap()], [(); 2].map(|()| Outcome::Finished("42".into())));

    queue.delete().unwrap();
    assert!(store.ticket(id).unwrap().is_none());
    assert_eq!(store.stats().unwrap().slots_used, 0);
}

#[test]
fn a_progress_text_is_listed_until_its_delivery_is_settled_and_leaks_nothing() {
    let (scratch, queue) = fresh(8);
    let (id, consumer) = (push_all(&queue, ["job"])[0], queue.consumer("worker").unwrap());
    let shown = || queue.list(State::InFlight).unwrap().next().unwrap().progress().map(String::from);
    let job = take(&consumer);
    (0..1000).for_each(|step| job.progress_with(format!("step {step}")).unwrap());
    assert_eq!((shown(), queue.stats().unwrap().heap_used), (Some("step 999".into()), 1 << 10));
    job.progress_with("é".repeat(200)).unwrap();
    assert_eq!(shown(), Some("é".repeat(128)));

    queue.requeue(id).unwrap();
    let again = take(&consumer);
    assert_error!(job.progress_with("lost"), Error::Lost);
    assert_eq!(shown(), None);
    again.progress_with("again").unwrap();
    again.postpone(PATIENCE).unwrap();
    assert_eq!((queue.stats().unwrap().heap_used, queue.get(id).unwrap().unwrap().progress()), (0, None));
    assert_sound(&scratch.path);
}
