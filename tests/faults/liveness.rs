//! Telling the living from the dead: full peer tables, namespaces, second opens and forks.

use std::os::unix::process::CommandExt;
use std::path::Path;

use quoit::{Error, QueueOptions, State, Store};

use crate::support::*;

#[test]
fn dead_peers_entries_are_reused_and_a_full_table_names_its_limit() {
    let options = small(4).peers(6).janitor(false);
    let (scratch, queue) = fresh_with(options, QueueOptions::new().max_attempts(None));
    push_all(&queue, ["a"]);
    for _ in 0..20 {
        holder_of(&scratch.path, "a").kill();
    }
    let mut live: Vec<_> = (0..5).map(|_| queue.consumer("live").unwrap()).collect();
    assert_error!(queue.producer(), Error::TooManyPeers { .. }, "6 peers");
    spawn(&scratch.path, |path| assert_error!(Store::open(path), Error::TooManyPeers { .. }, "6 peers")).join();
    assert_eq!(take(&live[0]).requeue_count(), 20);
    live.pop();
    assert_eq!(drain(&queue), ["a"]);
}

#[test]
fn of_two_holders_that_are_both_pid_1_only_the_dead_one_loses_its_message() {
    let Some(role) = Role::new(hold_one).unshared(&["-Urpf", "--kill-child"]) else { return };
    let (scratch, queue) = fresh(4);
    push_all(&queue, ["lives", "dies"]);
    let [mut lives, mut dies] = ["lives", "dies"].map(|body| {
        let mut holder = role.spawn(&scratch.path);
        holder.expect(body);
        holder
    });
    assert_eq!(queue.list(State::InFlight).unwrap().map(|job| job.holder().unwrap().pid).collect::<Vec<_>>(), [1, 1]);

    dies.kill();
    eventually("a message returns", || sizes(&queue) == (1, 1));
    assert_eq!(drain(&queue), ["dies"]);
    lives.tell("finish");
    lives.expect("Ok(())");
    assert_all_room_is_back(&queue);
}

#[test]
fn a_holder_that_opens_and_closes_the_file_again_is_still_alive() {
    let (scratch, queue) = fresh(2);
    push_all(&queue, ["a"]);
    let mut holder = spawn(&scratch.path, |path| {
        let consumer = open(path).consumer("holder").unwrap();
        let _job = take(&consumer);
        drop(std::fs::File::open(path).unwrap());
        drop(open(path).consumer("second").unwrap());
        assert_sound(path);
        linger("closed");
    });
    holder.expect("closed");
    queue.store().maintain().unwrap();
    assert_eq!(sizes(&queue), (0, 1));
}

/// Holds a message, and forks. The child tries everything, and then waits, as itself or as `cat`.
/// The child says its id, and the parent says when the child has died.
fn forking_holder(path: &Path) {
    let queue = open(path);
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("holder").unwrap());
    let (job, owned, dropped) = (take(&consumer), take(&consumer).into_owned(), take(&consumer));
    // SAFETY: the only other thread is the janitor, and the library makes itself safe to use after a fork.
    let child = unsafe { libc::fork() };
    if child == 0 {
        assert_error!(job.progress(), Error::Forked);
        assert_error!(job.finish(), Error::Forked);
        assert_error!(owned.finish(), Error::Forked);
        assert_error!(consumer.try_take(), Error::Forked);
        assert_error!(producer.try_push("a"), Error::Forked);
        assert_error!(queue.remove_all(), Error::Forked);
        assert_error!(queue.producer(), Error::Forked);
        assert_eq!(sizes(&open(path)), (0, 3), "a child can open the store for itself");
        if argument::<String>() == "drop" {
            drop((dropped, producer));
            drop((consumer, queue));
        }
        say(std::process::id());
        if argument::<String>() == "exec" {
            panic!("{}", std::process::Command::new("cat").stdout(std::process::Stdio::null()).exec());
        }
        hear();
        std::process::exit(0);
    }
    // The child ends when it is killed, or when standard input does.
    // SAFETY: a null status pointer is allowed.
    unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) };
    linger("the child is dead");
}

#[test]
fn a_forked_holders_messages_return_when_the_parent_dies_and_only_then() {
    for child in ["keep", "drop", "exec"] {
        for child_dies_first in [false, true] {
            let (scratch, queue) = fresh(4);
            push_all(&queue, ["a", "b", "c"]);
            let mut parent = Role::new(forking_holder).argument(child).spawn(&scratch.path);
            let forked: libc::pid_t = parent.line().parse().unwrap();
            if child_dies_first {
                // SAFETY: `kill` takes no pointer, and the process waits for input until it is killed.
                unsafe { libc::kill(forked, libc::SIGKILL) };
                parent.expect("the child is dead");
            }
            queue.store().maintain().unwrap();
            assert_eq!(sizes(&queue), (0, 3), "{child}");

            parent.kill();
            eventually("the messages return", || sizes(&queue) == (3, 0));
            assert_eq!(drain(&queue), ["a", "b", "c"]);
            assert_all_room_is_back(&queue);
        }
    }
}

#[test]
fn a_fork_from_an_exit_handler_does_not_keep_its_parent_alive() {
    extern "C" fn leave_a_child() {
        // SAFETY: none of these calls takes a pointer but `read`, which gets one byte. It ends with standard input.
        unsafe {
            if libc::fork() == 0 {
                libc::read(0, [0_u8].as_mut_ptr().cast(), 1);
                libc::_exit(0);
            }
        }
    }
    let (scratch, queue) = fresh(4);
    push_all(&queue, ["a"]);
    let mut parent = spawn(&scratch.path, |path| {
        let consumer = open(path).consumer("holder").unwrap();
        let _job = take(&consumer);
        in_a_fork(|| {});
        say("holding");
        // SAFETY: the handler is a plain function that does not unwind.
        unsafe { libc::atexit(leave_a_child) };
        std::process::exit(0);
    });
    parent.expect("holding");
    eventually("the message returns", || queue.store().maintain().is_ok() && sizes(&queue) == (1, 0));
}

#[test]
fn a_closed_store_is_closed_even_while_another_process_has_copies_of_its_descriptors() {
    let (scratch, queue) = fresh(2);
    drop(queue);
    // Between its `vfork` and its `exec`, any program that a process starts has such copies.
    spawn(&scratch.path, |path| {
        let queue = open(path);
        // SAFETY: this command takes no pointer, and the copies are never used.
        (3..32).rev().for_each(|fd| _ = unsafe { libc::fcntl(fd, libc::F_DUPFD, 100) });
        drop(queue);
        assert!(!Store::check(path, |_, _| {}).unwrap().in_use);
    })
    .join();
}
