//! A producer and a consumer that have the store to themselves change it with plain stores. Here they are paused, and
//! killed, just before each store of a push, a take and a finish, while another process arrives.

use std::path::Path;

use quoit::format::directory::queue::SOLO;
use quoit::format::header;
use quoit::{Error, Queue, QueueOptions, State, Store};

use crate::stepping::{next_stop, resume, step, stop};
use crate::support::*;

fn open_alone(path: &Path) -> Queue {
    Store::options().janitor(false).open(path).unwrap().queue(Queue::DEFAULT).unwrap()
}

/// Goes solo, and leaves a message ready. Between its stops it pushes one, and takes and finishes one. The first time is a
/// rehearsal, which leaves "a". Then it pushes "b" by the same instructions.
fn script(path: &Path) {
    let queue = open_alone(path);
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("solo").unwrap());
    stream(&mut producer, &consumer, 20 * 64 + 5);
    producer.try_push("x").unwrap();
    // SAFETY: this request ignores its other arguments.
    say(unsafe { libc::ptrace(libc::PTRACE_TRACEME, 0, 0_usize, 0_usize) });
    let mut taken = None;
    for body in std::hint::black_box(&["a", "b"][..]) {
        stop();
        producer.try_push(*body).unwrap();
        taken = consumer.try_take().unwrap().map(|job| (job.body()[0], job.finish().unwrap()).0);
        stop();
    }
    say(taken.map_or('-', char::from));
}

/// A store whose solo child has stopped, or `None` if this machine cannot have one.
fn start() -> Option<(Scratch, Child)> {
    let (scratch, _) = fresh_with(small(128).heap(4 << 10).peers(8).janitor(false), QueueOptions::new());
    let mut child = spawn(&scratch.path, script);
    (child.line() == "0").then(|| next_stop(&child))?;
    let allowed = may_go_solo();
    for at in [header::SOLO, geometry(&scratch.path).queue(0) + SOLO] {
        assert_eq!(word_at(&scratch.path, at) != 0, allowed, "it goes solo if it may");
    }
    assert_eq!(has_open_run(&scratch.path), allowed, "it adds to a run if it may");
    allowed.then_some((scratch, child))
}

/// Steps a child by one instruction, and on through any of the clock's. That code starts again whenever the clock ticks.
fn stepper(child: &Child) -> impl Fn() -> bool {
    let read = |name: &str| std::fs::read_to_string(format!("/proc/{}/{name}", child.pid())).unwrap();
    let address = |text: &str| u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).unwrap();
    let maps = read("maps");
    let range =
        maps.lines().find(|line| line.ends_with("[vdso]")).and_then(|line| line.split(' ').next()?.split_once('-'));
    let clock = range.map_or(0..0, |(start, end)| address(start)..address(end));
    let is_in_clock = move || clock.contains(&address(read("syscall").rsplit(' ').next().unwrap()));
    move || std::iter::repeat_with(|| step(child)).find(|&goes_on| !goes_on || !is_in_clock()) == Some(true)
}

/// How many such steps come before each that changes the file.
fn steps_before_stores(path: &Path, child: &Child) -> Vec<usize> {
    // SAFETY: the only writer is the child, which is stopped whenever the bytes are read.
    let file = unsafe { memmap2::Mmap::map(&std::fs::File::open(path).unwrap()).unwrap() };
    let (words, mut before) = (8 * geometry(path).event(0), Vec::new());
    let mut changed = |_: &usize| std::mem::replace(&mut before, file[..words].to_vec()) != before;
    let step = stepper(child);
    (0..).take_while(|_| step()).filter(&mut changed).collect()
}

/// Runs `test` with a child that is paused before each of its stores in turn.
fn before_each_store(mut test: impl FnMut(&Queue, Child)) -> bool {
    let mut last = None;
    loop {
        let Some((scratch, child)) = start() else {
            not_tested("this machine forbids ptrace or membarrier");
            return false;
        };
        // A store of the time changes the file in some children only, so they are not told apart by counting.
        last = steps_before_stores(&scratch.path, &child).into_iter().find(|&steps| Some(steps) > last);
        let Some(steps) = last else { return true };
        resume(&child);
        next_stop(&child);
        if std::iter::repeat_with(stepper(&child)).take(steps).all(|goes_on| goes_on) {
            let queue = open_alone(&scratch.path);
            test(&queue, child);
            assert_all_room_is_back(&queue);
        }
    }
}

/// Pushes "p", and takes what can be taken. Also says whether that left a ready message behind.
fn arrive(queue: &Queue) -> (Vec<String>, bool) {
    push_all(queue, ["p"]);
    let taken = drain(queue);
    assert_eq!(taken.last().unwrap(), "p", "the paused child holds others up");
    (taken, listed(queue, State::Ready).contains(&"a".into()))
}

#[test]
fn a_paused_solo_holds_nobody_up_and_shares_no_message() {
    let mut withheld = 0;
    let tested = before_each_store(|queue, mut child| {
        let (mut taken, is_withheld) = arrive(queue);
        withheld += usize::from(is_withheld);
        if is_withheld && withheld == 1 {
            let id = queue.ids(State::Ready, &quoit::Filter::new()).unwrap().next().unwrap();
            assert_eq!(queue.get(id).unwrap().unwrap().body(), b"a");
            assert!(matches!(queue.remove(id), Err(Error::TimedOut)));
        }
        resume(&child);
        next_stop(&child);
        resume(&child);
        taken.extend(Some(child.line()).filter(|line| line != "-"));
        child.join();
        taken.extend(drain(queue));
        taken.sort();
        assert_eq!(taken, ["a", "b", "p"]);
    });
    assert!(!tested || withheld != 0, "no pause fell between a mark and its store");
}

#[test]
fn a_message_that_others_left_to_a_solo_consumer_comes_back_when_that_is_killed() {
    let mut withheld = 0;
    let tested = before_each_store(|queue, mut child| {
        let (mut taken, is_withheld) = arrive(queue);
        let was_waiting = is_withheld || taken.contains(&"a".into());
        withheld += usize::from(is_withheld);
        // Another consumer has passed the message by the time that it comes back.
        let consumer = queue.consumer("passes").unwrap();
        assert!(consumer.try_take().unwrap().is_none());
        child.kill();
        assert_sound(queue.store().path());
        queue.store().maintain().unwrap();
        taken.extend(std::iter::from_fn(|| consumer.try_take_untracked().unwrap()).map(|job| text(&job)));
        let count = |body: &str| taken.iter().filter(|taken| *taken == body).count();
        assert!((usize::from(was_waiting)..=1).contains(&count("a")) && count("b") <= 1, "{taken:?}");
    });
    assert!(!tested || withheld != 0, "no kill fell between a mark and its store");
}
