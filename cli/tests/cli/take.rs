//! `take`.

use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use quoit::{Message, State};
use rustix::process::Signal;

use crate::rig::{Rig, Running, numbers, until};

/// Starts a take whose only message is too large for its pipe, and waits until it holds that.
fn stuck(rig: &Rig, words: &str) -> Running {
    rig.feed("push q --file -", vec![b'x'; 500_000]).ok();
    let (take, queue) = (rig.start(words), rig.queue());
    until(|| queue.stats().unwrap().in_flight == 1);
    take
}

#[track_caller]
fn assert_waiting_unblamed(rig: &Rig, count: usize) {
    let failures: Vec<_> = rig.queue().list(State::Ready).unwrap().map(|message| message.requeue_count()).collect();
    assert_eq!(failures, vec![0; count]);
}

#[test]
fn it_takes_by_priority_and_only_as_many_as_asked() {
    let rig = Rig::new();
    for words in ["-p 1 low", "a b c", "-p 10 high"] {
        rig.run(&format!("push q {words}")).ok();
    }
    assert_eq!(rig.run("take q").ok(), "high\n");
    assert_eq!(rig.run("take q -n 2").ok(), "a\nb\n");
    assert_eq!(rig.run("take q -n 9").ok(), "c\nlow\n");
    for flags in ["", "--all", "-n 2", "--follow --timeout 10ms"] {
        assert_eq!(rig.run(&format!("take q {flags}")).ends(3, "nothing to take").text(), "");
    }
    for flags in ["-n 0", "-n 1 --all", "--all --follow", "--json --raw", "--match x"] {
        rig.run(&format!("take q {flags}")).ends(2, "error");
    }
}

#[test]
fn a_time_out_is_waited_for() {
    let (rig, start) = (Rig::new(), Instant::now());
    rig.run("take q --timeout 400ms").ends(3, "nothing to take");
    assert!(start.elapsed() >= Duration::from_millis(400));
}

#[test]
fn a_match_leaves_the_others_in_place() {
    let rig = Rig::new();
    rig.run("push q --prop n=1 a").ok();
    rig.queue().producer().unwrap().push(Message::new("b").property("n", 2)).unwrap();
    rig.run("push q --prop n=2 --prop m=x c").ok();
    rig.run("push q --key k d e").ok();
    assert_eq!(rig.run("take q --all --match n=2 --match m=x").ok(), "c\n");
    assert_eq!(rig.run("take q --all --match n=2").ok(), "b\n");
    assert_eq!(rig.run("take q --key k").ok(), "d\n");
    rig.run("take q --match n=3").ends(3, "no matching message");
    assert_eq!(rig.bodies("q"), ["a", "e"]);
}

#[test]
fn follow_prints_at_once_and_ends_cleanly_on_a_signal() {
    for signal in [Signal::INT, Signal::TERM] {
        let rig = Rig::new();
        let mut take = rig.start("take q --follow");
        let next = take.lines();
        for body in ["a", "b"] {
            rig.run(&format!("push q {body}")).ok();
            assert_eq!(next(), body);
        }
        take.signal(signal);
        assert_eq!(take.wait().code(), Some(0));
        assert!(rig.bodies("q").is_empty());
    }
}

#[test]
fn follow_ends_when_its_reader_has_gone() {
    let rig = Rig::new();
    rig.run("push q a").ok();
    assert_eq!(rig.shell("$QUOIT take q --follow | head -1").ok(), "a\n");
}

#[test]
fn a_broken_pipe_loses_nothing_and_blames_nobody() {
    let rig = Rig::new();
    let mut take = stuck(&rig, "take q --all");
    drop(take.0.stdout.take());
    assert_eq!(take.wait().code(), Some(1));
    assert_waiting_unblamed(&rig, 1);
}

#[test]
fn a_signal_frees_a_take_whose_reader_is_stuck() {
    let rig = Rig::new();
    let mut take = stuck(&rig, "take q");
    take.signal(Signal::TERM);
    assert_eq!(take.wait().signal(), Some(Signal::TERM.as_raw()));
    assert_waiting_unblamed(&rig, 1);
}

#[test]
fn the_message_of_a_killed_take_is_there_for_the_next() {
    let rig = Rig::new();
    drop(stuck(&rig, "take q"));
    let taken = &rig.run("take q --json").json()[0];
    assert_eq!([&taken["delivery_count"], &taken["requeue_count"]], [2, 1]);
}

#[test]
fn a_slow_reader_does_not_cost_the_lease() {
    let rig = Rig::with("--capacity 9 --heap 1MiB --lease 2s");
    let mut take = stuck(&rig, "take q --raw");
    std::thread::sleep(Duration::from_secs(3));
    assert_eq!(take.0.stdout.take().unwrap().read_to_end(&mut Vec::new()).unwrap(), 500_000);
    assert!(take.wait().success());
    assert!(rig.bodies("q").is_empty());
}

#[test]
fn a_disk_that_fills_up_splits_the_messages_exactly() {
    let rig = Rig::with("--capacity 5000 --heap 1KiB");
    rig.feed("push q", numbers(5000)).ok();
    // The limit on a file's size makes a short write and then an error, as a full disk does.
    rig.shell("trap '' XFSZ; ulimit -f 9; $QUOIT take q --all > out").ends(1, "the rest stay in the queue");
    let written = std::fs::read_to_string(rig.path("out")).unwrap();
    let whole = &written[..=written.rfind('\n').unwrap()];
    assert_waiting_unblamed(&rig, 5000 - whole.lines().count());
    assert_eq!(format!("{whole}{}", rig.run("take q --all").ok()), numbers(5000));
}
