//! `take` into pipes and sockets: a message is finished once it has been read.

use std::io::{Read, read_to_string};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use quoit::State;
use rustix::io::ioctl_fionread;
use rustix::pipe::fcntl_getpipe_size;
use rustix::process::Signal;

use crate::rig::{Rig, Running, numbers, until};

fn stocked(count: usize) -> Rig {
    let rig = Rig::new();
    rig.feed("push q", numbers(count)).ok();
    rig
}

/// Demands that the numbers from `first` to `end` wait in order, with no failures.
#[track_caller]
fn assert_left(rig: &Rig, first: usize, end: usize) {
    let left = rig.queue().list(State::Ready).unwrap().map(|m| (m.body().to_vec(), m.requeue_count()));
    assert_eq!(left.collect::<Vec<_>>(), (first..end).map(|n| (n.to_string().into_bytes(), 0)).collect::<Vec<_>>());
}

fn has_unread(reader: impl AsFd) -> bool {
    ioctl_fionread(reader).unwrap() != 0
}

#[test]
fn a_reader_that_leaves_costs_only_what_it_read() {
    let rig = stocked(500);
    for (script, printed, first) in [
        ("$QUOIT take q --all | head -n 1", "0\n", 1),
        ("$QUOIT take q --follow | head -n 2", "1\n2\n", 3),
        ("$QUOIT take q -n 9 | (sleep 0.2; head -n 1)", "3\n", 4),
        ("$QUOIT take q --all | while read n; do echo $n; sleep 0.02; [ $n = 5 ] && break; done", "4\n5\n", 6),
        ("mkfifo f; $QUOIT take q --all > f & head -n 1 f; wait $!", "6\n", 7),
        ("(echo title; $QUOIT take q --all 2>/dev/null) | (sleep 0.2; head -n 1)", "title\n", 7),
        ("(echo title; $QUOIT take q --all) | (sleep 0.2; head -n 2)", "title\n7\n", 8),
        ("$QUOIT take q --all 2>/dev/null | sleep 0.2", "", 8),
    ] {
        let ran = rig.shell(script);
        assert_eq!((&*ran.ok(), &*ran.stderr), (printed, ""), "{script}");
        assert_left(&rig, first, 500);
    }
}

#[test]
fn a_large_message_is_finished_only_when_its_end_is_read() {
    let rig = Rig::new();
    rig.feed("push q", format!("{}\n", "x".repeat(100_000)).repeat(3)).ok();
    assert_eq!(rig.shell("$QUOIT take q --all | head -n 1").ok().len(), 100_001);
    assert_eq!(rig.bodies("q").len(), 2);
    let mut take = rig.start("take q --all");
    take.0.stdout.take().unwrap().read_exact(&mut vec![0; 99_999]).unwrap();
    assert_eq!((take.wait().code(), rig.bodies("q").len()), (Some(1), 2));
}

#[test]
fn takers_that_share_a_pipe_take_turns() {
    let (rig, three) = (stocked(500), "($QUOIT take q --all & $QUOIT take q --all & $QUOIT take q --all; wait)");
    assert_eq!(rig.shell(&format!("{three} | (sleep 0.3; head -n 5)")).ok().lines().count(), 5);
    assert_eq!(rig.bodies("q").len(), 495);

    rig.run("remove q --all").ok();
    let lines: Vec<_> = ('a'..='z').map(|letter| letter.to_string().repeat(20_000)).collect();
    rig.feed("push q", lines.join("\n")).ok();
    let printed = rig.shell(&format!("{three} | cat")).ok();
    let mut printed: Vec<_> = printed.lines().collect();
    printed.sort_unstable();
    assert!(printed == lines);
}

#[test]
fn a_socket_is_like_a_pipe() {
    let (rig, (mut ours, theirs)) = (stocked(9), UnixStream::pair().unwrap());
    let mut take = Running(rig.command("take q --all").stdout(OwnedFd::from(theirs)).spawn().unwrap());
    let mut buffer = [0; 100];
    for expected in [b"0\n", b"1\n"] {
        let len = ours.read(&mut buffer).unwrap();
        assert_eq!(&buffer[..len], expected);
    }
    until(|| has_unread(&ours));
    drop(ours);
    assert!(take.wait().success());
    assert_left(&rig, 2, 9);
}

#[test]
fn a_signal_takes_an_unread_message_back_out_of_the_pipe() {
    let (rig, (reader, writer)) = (stocked(3), std::io::pipe().unwrap());
    let size = fcntl_getpipe_size(&reader).unwrap();
    let mut take = Running(rig.command("take q --all").stdout(writer).spawn().unwrap());
    until(|| has_unread(&reader));
    take.signal(Signal::TERM);
    assert_eq!(take.wait().signal(), Some(Signal::TERM.as_raw()));
    assert_eq!(fcntl_getpipe_size(&reader).unwrap(), size);
    assert_eq!(read_to_string(reader).unwrap(), "");
    assert_left(&rig, 0, 3);
}

#[test]
fn a_named_pipe_keeps_nothing_that_went_back_to_the_queue() {
    let rig = stocked(3);
    // The shell's own descriptor keeps the pipe's contents from one reader to the next.
    let script = "mkfifo f; (head -n 1; sleep 0.2) < f & exec 3> f; $QUOIT take q --all >&3; exec 4< f 3>&-; cat <&4";
    assert_eq!(rig.shell(script).ok(), "0\n");
    assert_left(&rig, 1, 3);
}

#[test]
fn an_unread_message_keeps_its_lease() {
    let rig = Rig::with("--capacity 9 --heap 1KiB --lease 2s");
    rig.run("push q a").ok();
    let mut take = rig.start("take q");
    let reader = take.0.stdout.take().unwrap();
    until(|| has_unread(&reader));
    std::thread::sleep(Duration::from_secs(3));
    assert_eq!(rig.queue().stats().unwrap().in_flight, 1);
    assert_eq!(read_to_string(reader).unwrap(), "a\n");
    assert!(take.wait().success() && rig.bodies("q").is_empty());
}

#[test]
fn buffered_does_not_wait_for_the_reader() {
    let rig = stocked(500);
    let mut take = rig.start("take q --all --buffered");
    assert!(take.wait().success());
    assert_eq!(read_to_string(take.0.stdout.take().unwrap()).unwrap(), numbers(500));
    assert_left(&rig, 0, 0);
}
