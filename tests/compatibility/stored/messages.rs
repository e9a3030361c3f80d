//! Each message in the files of format 2 comes out as it went in, in its turn and at its time.

use std::fs;
use std::time::Duration;

use quoit::{DeadReason, Id, Message, Outcome, Queue, Snapshot, Standing, State, Store, Value};

use super::clock::{self, MADE};
use super::files::*;
use super::line;
use crate::support::*;

/// The id of the message that was pushed with this de-duplication key. Pushing it again must add nothing.
#[track_caller]
fn first_id(queue: &Queue, key: &str) -> Id {
    let mut producer = queue.producer().unwrap();
    let id = producer.push(Message::new("again").dedup(key)).unwrap();
    assert!(producer.was_duplicate(), "the key {key:?} is not known");
    id
}

fn all(queue: &Queue, state: State) -> Vec<Snapshot> {
    queue.list(state).unwrap().collect()
}

#[test]
fn all_that_is_listed_is_there_and_is_found_by_its_id() {
    in_every_opening(|store, file| {
        assert_eq!(listing(store), fs::read_to_string(file.listing_path()).unwrap().replace('\r', ""));
        for queue in store.queues().unwrap() {
            for message in State::ALL.iter().flat_map(|&state| all(&queue, state)) {
                assert_eq!(queue.get(message.id()).unwrap().as_ref().map(line), Some(line(&message)));
            }
        }
    });
}

#[test]
fn before_any_recovery_a_reader_sees_the_holder_and_its_progress() {
    clock::set(OPENED);
    for (file, place) in StoredFile::SECOND.into_iter().flat_map(|file| Place::BOTH.map(|place| (file, place))) {
        let scratch = file.copied_to(place);
        assert_sound(&scratch.path);
        let store = Store::options().read_only(true).open(&scratch.path).unwrap();
        let [held] = &all(&store.queue("default").unwrap(), State::InFlight)[..] else { panic!("one is in flight") };
        assert_eq!((&*text(held), &*held.holder().unwrap().name), ("in flight", "holder"));
        assert_eq!(store.standing(held.id()).unwrap(), Standing::Running(Some("half way".into())));
        assert_eq!(listed(&store.queue("stream").unwrap(), State::Ready), numbered(100)[1..]);
        assert!(fs::read(&scratch.path).unwrap() == file.bytes());
    }
}

#[test]
fn bodies_and_notes_are_whole_wherever_they_lie() {
    in_every_opening(|store, _| {
        let found = drain_messages(&store.queue("shapes").unwrap());
        let found: Vec<_> = found.iter().map(|message| (text(message), message.note().map(String::from))).collect();
        let noted = LENGTHS.map(|len| (pattern(len), Some(format!("of {len}"))));
        assert_eq!(found, [noted, LENGTHS.map(|len| (pattern(len), None))].concat());
        assert_eq!(drain(&store.queue("pieces").unwrap()), [pattern(2500), pattern(6000)]);
    });
}

#[test]
fn headers_properties_and_imports_are_kept() {
    in_every_opening(|store, file| {
        let queue = store.queue("headers").unwrap();
        let dead = Outcome::Dead(DeadReason::MaxAttempts, Some("gave up".into()));
        assert_eq!(store.standing(foreign_id(2)).unwrap(), Standing::Ended(dead));
        assert_eq!(store.standing(foreign_id(1)).unwrap(), Standing::Waiting);

        let [named, typed, long, compressed, timed, transient, imported] = &drain_messages(&queue)[..] else {
            panic!("seven are ready")
        };
        assert_eq!((named.key(), named.correlation_id(), named.trace_id()), (Some("k"), Some("c"), Some("t")));
        assert_eq!((named.born_host(), named.born_timestamp()), ("elsewhere", 1_600_000_000_000));
        assert_eq!((typed.born_host(), typed.born_timestamp()), ("maker", MADE));
        let values = [Value::Integer(-7), Value::Float(0.5), "é\n".into(), Value::Boolean(true), Value::Boolean(false)];
        assert_eq!(["int", "float", "text", "yes", "no"].map(|name| typed.property(name).unwrap()), values);
        assert_eq!(long.property("text"), Some(pattern(400).into()));
        assert_eq!((compressed.is_compressed(), text(compressed)), (true, pattern(4200)));
        assert_eq!((timed.waited(), typed.waited()), (OPENED - Duration::from_nanos(123_456), OPENED));
        assert_eq!((transient.is_persistent(), named.is_persistent()), (false, file.made_in == Place::Disk));
        assert_eq!((imported.id(), imported.note()), (foreign_id(1), Some("from before")));
        assert_eq!(
            (imported.delivery_count(), imported.requeue_count(), imported.queue_timestamp()),
            (8, 3, MADE - 5000)
        );
    });
}

#[test]
fn waiting_messages_come_in_their_order() {
    in_every_opening(|store, _| {
        let first = ["promoted last", "promoted first", "urgent", "in flight", "released", "failed", "updated"];
        let found = drain_messages(&store.queue("default").unwrap());
        assert_eq!(Vec::from_iter(found.iter().map(text)), [&first[..], &["ready", "due", "low", "expires"]].concat());
        let counts = found[2..7].iter().map(|message| (message.delivery_count(), message.requeue_count()));
        assert_eq!(Vec::from_iter(counts), [(1, 0), (2, 1), (2, 0), (2, 1), (2, 0)]);
        assert_eq!((found[5].note(), found[8].delay()), (Some("a note"), Some(5 * SECOND)));
        assert_eq!(drain(&store.queue("next").unwrap()), ["forwarded", "output", "moved"]);
    });
}

#[test]
fn messages_in_runs_come_in_their_order_and_before_a_new_one() {
    in_every_opening(|store, _| {
        let queue = store.queue("stream").unwrap();
        push_all(&queue, ["#100"]);
        assert_eq!(drain(&queue), numbered(101));
        assert_eq!((queue.stats().unwrap().pushed, queue.stats().unwrap().finished), (10_101, 10_101));
    });
}

#[test]
fn delays_and_times_to_live_end_on_time() {
    in_every_opening(|store, _| {
        let queue = store.queue("default").unwrap();
        let has = |body: &str| listed(&queue, State::Ready).contains(&body.into());
        for (body, time, comes) in
            [("expires", HOUR, false), ("retried later", 2 * HOUR, true), ("delayed", 3 * HOUR, true)]
        {
            wait_until(store, time - ms(1));
            assert_eq!(has(body), !comes, "{body}");
            wait_until(store, time + ms(1));
            assert_eq!(has(body), comes, "{body}");
        }
        assert_eq!(drain(&queue)[7..], ["ready", "due", "retried later", "delayed", "low"]);
    });
}

#[test]
fn the_waiting_head_of_a_fifo_queue_holds_up_the_rest() {
    in_every_opening(|store, _| {
        let queue = store.queue("orders ✓").unwrap();
        assert_eq!((queue.is_fifo(), queue.max_attempts()), (true, None));
        push_all(&queue, ["new"]);
        assert_eq!(drain(&queue), [""; 0]);
        wait_until(store, HOUR + ms(1));
        assert_eq!(drain(&queue), ["head", "second", "third", "new"]);
    });
}

#[test]
fn dead_letters_have_their_reasons_and_can_be_requeued() {
    in_every_opening(|store, _| {
        let queue = store.queue("default").unwrap();
        let letters = all(&queue, State::Dead);
        let found: Vec<_> = letters.iter().map(|letter| (letter.reason().unwrap(), letter.note())).collect();
        let long = pattern(600);
        let rejected = [Some("no such customer"), Some(&*long)].map(|note| (DeadReason::Rejected, note));
        assert_eq!(found, [rejected, [(DeadReason::MaxAttempts, Some("twice")), (DeadReason::Damaged, None)]].concat());
        assert_eq!(store.stats().unwrap().damaged, 1);
        drain(&queue);
        letters[..3].iter().for_each(|letter| assert!(queue.requeue(letter.id()).unwrap()));
        assert_eq!(drain(&queue), ["rejected", "explained", "exhausted"]);
    });
}

#[test]
fn groups_keep_their_order_and_their_turns() {
    in_every_opening(|store, _| {
        let queue = store.queue("accounts").unwrap();
        push_all(&queue, [Message::new("new").group("seven").priority(10)]);
        assert_eq!(queue.requeue_all(State::Dead).unwrap(), 1);
        let consumer = queue.consumer("clerk").unwrap();
        let in_turn = |bodies: &[&str]| {
            for body in bodies {
                let message = consumer.try_take().unwrap().unwrap();
                assert_eq!(text(&message), *body);
                assert!(consumer.try_take().unwrap().is_none(), "another came beside {body:?}");
                message.finish().unwrap();
            }
        };
        in_turn(&["open", "deposit", "close", "new", "refused"]);
        wait_until(store, HOUR + ms(1));
        in_turn(&["retried", "after the retry"]);
    });
}

#[test]
fn a_known_key_gives_the_first_id_and_that_its_outcome() {
    in_every_opening(|store, _| {
        let queue = store.queue("payments").unwrap();
        for (key, outcome) in [
            ("paid", Outcome::Finished(b"a receipt".to_vec())),
            ("silent", Outcome::Finished(Vec::new())),
            ("lost", Outcome::ResultLost),
            ("refused", Outcome::Dead(DeadReason::Rejected, Some("no funds".into()))),
            ("removed", Outcome::Removed),
            ("expired", Outcome::Expired),
        ] {
            assert_eq!(store.standing(first_id(&queue, key)).unwrap(), Standing::Ended(outcome), "{key}");
        }
        let imported = store.ticket(foreign_id(4)).unwrap().unwrap();
        assert_eq!(imported.try_wait().unwrap(), Some(Outcome::Finished(b"from afar".to_vec())));
        assert_eq!(text(&store.queue("next").unwrap().get(first_id(&queue, "moved")).unwrap().unwrap()), "moved");
        // The second was imported with a key that was the first's.
        let waiting = [first_id(&queue, "waiting"), foreign_id(3)];
        assert_eq!(Vec::from_iter(drain_messages(&queue).iter().map(|message| message.id())), waiting);
    });
}

#[test]
fn outcomes_and_keys_are_forgotten_on_time() {
    in_every_opening(|store, _| {
        let queue = store.queue("payments").unwrap();
        assert_eq!((queue.keep_results(), queue.dedup_window()), (Some(DAY), 2 * DAY));
        let paid = first_id(&queue, "paid");
        let are_known = || [paid, foreign_id(4)].map(|id| store.standing(id).unwrap() != Standing::Unknown);
        wait_until(store, SECOND + DAY - ms(1));
        assert_eq!(are_known(), [true; 2]);
        wait_until(store, SECOND + DAY + ms(1));
        assert_eq!(are_known(), [false; 2]);
        wait_until(store, SECOND + 2 * DAY - ms(1));
        assert_eq!(first_id(&queue, "paid"), paid);
        wait_until(store, SECOND + 2 * DAY + ms(1));
        assert_ne!(push_all(&queue, [Message::new("again").dedup("paid")]), [paid]);
    });
}

#[test]
fn a_call_that_a_kill_cut_short_is_done_or_not_begun() {
    in_every_opening(|store, _| {
        let input = first_id(&store.queue("committed").unwrap(), "input");
        assert_eq!(store.standing(input).unwrap(), Standing::Ended(Outcome::Finished(b"done".to_vec())));
        let offered = first_id(&store.queue("offering").unwrap(), "offered");
        assert_eq!(store.standing(offered).unwrap(), Standing::Waiting);
        for (name, bodies) in [
            ("staged", &["input"][..]),
            ("committed", &["first", "second"]),
            ("forwarding", &["first", "second"]),
            ("onward", &["input"]),
            ("moving", &["rewritten"]),
            ("offering", &["input", "offered"]),
        ] {
            assert_eq!(drain(&store.queue(name).unwrap()), bodies, "{name}");
        }
    });
}
