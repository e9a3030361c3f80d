//! Listing a store that is busy, and one that cannot be written.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use quoit::{Error, Filter, Id, Message, Queue, QueueOptions, State, Store, Transaction};

use crate::support::*;

const LONG: Duration = Duration::from_secs(3600);

fn read_only(path: &Path) -> Store {
    Store::options().read_only(true).open(path).unwrap()
}

fn bodies(messages: impl Iterator<Item = quoit::Snapshot>) -> Vec<String> {
    messages.map(|message| text(&message)).collect()
}

#[test]
fn a_message_that_moves_during_a_listing_comes_once_in_its_new_state() {
    for writable in [true, false] {
        let (scratch, queue) = fresh(8);
        let (other, consumer) = (queue.store().create_queue("other").unwrap(), queue.consumer("c").unwrap());
        let ids = push_all(&queue, ["requeued", "delayed", "forwarded", "finished", "dead", "held"]);
        let store = if writable { queue.store().clone() } else { read_only(&scratch.path) };
        let (seen, all) = (store.queue("default").unwrap(), store.messages().unwrap());
        let (ready, of_queue) = (seen.ids(State::Ready, &Filter::new()), seen.messages(None, &Filter::new()));

        take(&consumer).requeue().unwrap();
        take(&consumer).postpone(LONG).unwrap();
        take(&consumer).forward(&other).unwrap();
        take(&consumer).finish().unwrap();
        take(&consumer).dead_letter("no").unwrap();
        let _held = take(&consumer);
        push_all(&queue, ["later"; 3]);

        let all: Vec<_> = all.map(|seen| format!("{} {} {}", text(&seen), seen.state(), seen.destination())).collect();
        let expected = [
            "requeued ready default",
            "delayed delayed default",
            "dead dead default",
            "held in-flight default",
            "forwarded ready other",
        ];
        assert_eq!(all, expected);
        assert_eq!(bodies(of_queue.unwrap()), ["requeued", "delayed", "dead", "held"]);
        assert_eq!(ready.unwrap().collect::<Vec<_>>(), [ids[0]]);
    }
}

/// A body that shows whether it is whole, and which queue it belongs in.
fn body(random: &mut fastrand::Rng, queue: &str) -> Vec<u8> {
    let letter = random.alphabetic() as u8;
    [queue.as_bytes(), &vec![letter; random.usize(1..6000)]].concat()
}

/// Moves messages about for ever, and sends short-lived ones through the same slots and heap.
fn stir(path: &Path) {
    let (store, mut random) = (Store::open(path).unwrap(), fastrand::Rng::new());
    let queues = ["a", "b", "c"].map(|name| store.queue(name).unwrap());
    let (consumers, mut passing) =
        (queues.each_ref().map(|queue| queue.consumer("c").unwrap()), queues[2].producer().unwrap());
    say("stirring");
    loop {
        _ = passing.try_push(body(&mut random, "c"));
        consumers[2].try_take_untracked().unwrap();
        let from = random.usize(..2);
        let Some(job) = consumers[from].try_take().unwrap() else { continue };
        let to = &queues[1 - from];
        _ = match random.u8(..4) {
            0 => job.requeue(),
            1 => job.postpone(ms(1)),
            2 => job.release(),
            _ => job.commit(Transaction::new().set_body(body(&mut random, to.name())).forward(to)).map(drop),
        };
    }
}

#[test]
fn a_busy_store_gives_each_lasting_message_once_and_whole() {
    let (scratch, mut random) = (Scratch::memory(), fastrand::Rng::with_seed(1));
    let store = small(60).heap(2 << 20).create(&scratch.path).unwrap();
    let queues = ["a", "b", "c"].map(|name| store.create_queue(name).unwrap());
    let lasting: HashSet<Id> = push_all(&queues[0], (0..40).map(|_| body(&mut random, "a"))).into_iter().collect();
    let mut stirrers = [(); 2].map(|()| spawn(&scratch.path, stir));
    stirrers.iter_mut().for_each(|stirrer| stirrer.expect("stirring"));

    let (readers, start) = ([store, read_only(&scratch.path)], std::time::Instant::now());
    for round in (0..).take_while(|&round| round < 200 || start.elapsed() < ms(1500)) {
        let (mut messages, mut seen) = (readers[usize::from(round % 4 != 0)].messages().unwrap(), HashSet::new());
        for message in messages.by_ref() {
            let (queue, rest) = message.body().split_at(1);
            assert!(rest.iter().all(|&byte| byte == rest[0]), "a torn body");
            assert_eq!(queue, message.destination().as_bytes());
            assert!(seen.insert(message.id()), "it came twice");
        }
        assert_eq!((lasting.difference(&seen).count(), messages.damaged()), (0, 0));
    }
    assert!(stirrers.iter_mut().all(|stirrer| stirrer.status().is_none()));
}

#[test]
fn a_retry_of_a_fifo_queue_comes_in_its_place() {
    let (scratch, queue) = fresh_with(small(8), QueueOptions::new().fifo(true));
    push_all(&queue, [Message::new("later").delay(LONG), "held".into(), "retried".into(), "ready".into()]);
    let consumer = queue.consumer("c").unwrap();
    let _held = take(&consumer);
    take(&consumer).retry_after(LONG, "later").unwrap();
    for store in [queue.store(), &read_only(&scratch.path)] {
        assert_eq!(bodies(store.messages().unwrap()), ["held", "retried", "ready", "later"]);
        assert_eq!(bodies(store.messages().unwrap().filter(|message| message.keeps_place())), ["retried"]);
    }
}

#[test]
fn a_read_only_copy_shows_all_that_is_whole_and_is_never_written() {
    let scratch = Scratch::disk();
    let (queue, copy) = (scratch.queue(8), scratch.path.with_extension("copy"));
    let imported = Id::from_bytes([7; 16]);
    let ids = push_all(&queue, ["held".into(), Message::new("kept").id(imported).note("n"), "to be torn".into()]);
    let consumer = queue.consumer("c").unwrap();
    let _held = take(&consumer);
    let mut bytes = fs::read(&scratch.path).unwrap();
    let at = bytes.windows(10).position(|window| window == b"to be torn").unwrap();
    bytes[at] ^= 1;
    fs::write(&copy, &bytes).unwrap();

    let store = read_only(&copy);
    let (queue, mut messages) = (store.queue("default").unwrap(), store.messages().unwrap());
    assert_eq!(bodies(messages.by_ref()), ["held", "kept"]);
    assert_eq!(messages.damaged(), 1);
    assert_eq!(queue.get(imported).unwrap().unwrap().note(), Some("n"));
    assert_eq!(queue.get(ids[0]).unwrap().unwrap().holder().unwrap().name, "c");
    assert_eq!(queue.peek().unwrap().unwrap().id(), imported);
    assert_eq!(store.survey().unwrap()[0].stats.in_flight, 1);

    let refusals = [
        queue.producer().map(drop),
        queue.consumer("c").map(drop),
        queue.listener().map(drop),
        queue.ticket(imported).map(drop),
        queue.remove(imported).map(drop),
        queue.remove_all().map(drop),
        queue.promote(imported).map(drop),
        queue.requeue_all(State::InFlight).map(drop),
        store.create_queue("new").map(drop),
        store.maintain(),
        store.sync(),
    ];
    refusals.into_iter().for_each(|refused| assert_error!(refused, Error::ReadOnly { .. }));
    drop((queue, messages, store));
    assert!(fs::read(&copy).unwrap() == bytes);
    assert_error!(Store::options().read_only(true).open_or_create(copy.with_extension("new")), Error::Invalid(_));
    assert!(Queue::open(&copy).unwrap().store().recovery().rebuilt);
}

#[test]
fn a_commit_that_was_killed_shows_either_its_input_or_its_outputs() {
    if calls::made_by(|| {}).is_none() {
        return;
    }
    let doomed = Role::new(|path| {
        let (queue, mut left) = (open(path), argument::<u32>());
        let count_down = |call| {
            if calls::is_sync(call) {
                left = left.checked_sub(1).unwrap_or_else(|| std::process::exit(9));
            }
            None
        };
        let commit = || {
            let mut transaction = Transaction::new();
            transaction.push(&queue, "first");
            transaction.push(&queue, Message::new("second").delay(LONG));
            take(&queue.consumer("c").unwrap()).commit(&transaction).unwrap();
        };
        calls::intercept(count_down, commit).unwrap();
    });
    for allowed in 0.. {
        let scratch = Scratch::disk();
        push_all(&scratch.queue(8), ["input"]);
        let survived = doomed.clone().argument(allowed).spawn(&scratch.path).wait().success();
        let shown = bodies(read_only(&scratch.path).messages().unwrap());
        assert_eq!(shown, bodies(Store::open(&scratch.path).unwrap().messages().unwrap()));
        if survived {
            assert_eq!((allowed > 1, shown), (true, vec!["first".into(), "second".into()]));
            break;
        }
    }
}

#[test]
fn messages_that_are_forwarded_during_a_listing_come_after_those_that_were_there_first() {
    for fifo in [false, true] {
        let (_scratch, first) = fresh(8);
        let (store, options) = (first.store(), QueueOptions::new().fifo(fifo));
        let [second, third] = ["second", "third"].map(|name| store.create_queue_with(name, options).unwrap());
        let message = |body| if fifo { Message::new(body) } else { Message::new(body).group("g") };
        let forward = |from: &Queue, to| take(&from.consumer("c").unwrap()).forward(to).unwrap();
        push_all(&second, [message("0")]);
        push_all(&first, ["1", "2", "3"].map(message));
        let mut listing = store.messages().unwrap();
        (0..3).for_each(|_| forward(&first, &second));
        assert_eq!((text(&listing.next().unwrap()), listing.remaining()), ("0".into(), 3));

        // One that goes round comes back to the end.
        forward(&second, &third);
        assert_eq!(text(&listing.next().unwrap()), "1");
        [&third, &first].into_iter().for_each(|to| forward(&second, to));
        forward(&first, &second);
        assert_eq!(listing.map(|message| text(&message)).collect::<Vec<_>>(), ["3", "2"]);
    }
}
