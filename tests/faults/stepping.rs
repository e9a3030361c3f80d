//! A kill at every instruction of the real binary.
//!
//! A child is single-stepped with ptrace(2). Each state that the file passes through is what a kill at
//! that instruction would leave, so each is put back in the same file afterwards, and recovered.

use std::path::Path;

use quoit::{QueueOptions, State, Store, Transaction};

use crate::support::*;

pub fn stop() {
    _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::STOP);
}

/// Starts from "a", which a dead peer holds, and "b".
fn script(path: &Path) {
    let queue = Store::options().janitor(false).open(path).unwrap().queue("default").unwrap();
    let (mut producer, consumer, large) = (queue.producer().unwrap(), queue.consumer("c").unwrap(), "c".repeat(1100));
    let mut outputs = Transaction::new();
    outputs.push(&queue, "x").push(&queue, "y");
    let next = || consumer.try_take().unwrap().unwrap();
    // SAFETY: this request ignores its other arguments.
    say(unsafe { libc::ptrace(libc::PTRACE_TRACEME, 0, 0_usize, 0_usize) });
    stop();

    queue.store().maintain().unwrap();
    let c = producer.try_push(&large).unwrap();
    next().requeue().unwrap();
    next().release().unwrap();
    let b = next();
    let _ticket = queue.ticket(b.id()).unwrap();
    b.finish_with("result").unwrap();
    let d = producer.try_push("d").unwrap();
    queue.promote(d).unwrap();
    queue.remove(c).unwrap();
    next().into_owned().update("D").unwrap();
    next().commit(&outputs).unwrap();
    next().dead_letter("why").unwrap();
    stop();
}

/// The first letters of the ready messages, and of the dead ones, after each call that changes them.
const STAGES: [&str; 10] = ["ab|", "abc|", "bca|", "ca|", "cad|", "dca|", "da|", "Da|", "axy|", "xy|a"];

/// Waits for a traced child to stop, and returns the signal.
pub fn next_stop(child: &Child) -> libc::c_int {
    let mut status = 0;
    // SAFETY: the pointer is to one integer.
    unsafe { libc::waitpid(child.pid() as libc::pid_t, &raw mut status, 0) };
    assert!(libc::WIFSTOPPED(status), "the child ended with status {status:#x}");
    libc::WSTOPSIG(status)
}

/// Runs one instruction of a traced child. False if it has stopped itself.
pub fn step(child: &Child) -> bool {
    // SAFETY: this request takes no pointer.
    assert_eq!(unsafe { libc::ptrace(libc::PTRACE_SINGLESTEP, child.pid(), 0_usize, 0_usize) }, 0);
    next_stop(child) != libc::SIGSTOP
}

/// Lets a traced child run on.
pub fn resume(child: &Child) {
    // SAFETY: this request takes no pointer.
    assert_eq!(unsafe { libc::ptrace(libc::PTRACE_CONT, child.pid(), 0_usize, 0_usize) }, 0);
}

/// The contents of the file after each instruction that changes it.
fn states_of(child: &Child, path: &Path) -> Vec<Vec<u8>> {
    // SAFETY: the only writer is the child, which is stopped whenever the bytes are read.
    let file = unsafe { memmap2::Mmap::map(&std::fs::File::open(path).unwrap()).unwrap() };
    let mut states = vec![file.to_vec()];
    while step(child) {
        if file[..] != states[states.len() - 1] {
            states.push(file.to_vec());
        }
    }
    states
}

#[test]
fn a_kill_at_any_instruction_leaves_each_call_done_or_not_begun() {
    let (scratch, queue) = fresh_with(small(8).heap(8 << 10).peers(8).janitor(false), QueueOptions::new());
    push_all(&queue, ["a", "b"]);
    drop(queue);
    let mut holder = holder_of(&scratch.path, "a");
    let mut child = spawn(&scratch.path, script);
    if child.line() != "0" {
        return not_tested("this machine forbids ptrace");
    }
    next_stop(&child);
    holder.kill();
    let states = states_of(&child, &scratch.path);
    child.kill();

    let mut stages = Vec::new();
    for state in states {
        std::fs::write(&scratch.path, state).unwrap();
        assert_sound(&scratch.path);
        let queue = Store::options().janitor(false).open(&scratch.path).unwrap().queue("default").unwrap();
        assert!(!queue.store().recovery().rebuilt);
        let letter = |body: &String| {
            assert!(body.len() == 1 || *body == "c".repeat(1100), "{body:?} is torn");
            body[..1].to_string()
        };
        let letters = |bodies: Vec<String>| bodies.iter().map(letter).collect::<String>();
        stages.push(format!("{}|{}", letters(drain(&queue)), letters(listed(&queue, State::Dead))));
        queue.remove_where(State::Dead, &quoit::Filter::new()).unwrap();
        assert_all_room_is_back(&queue);
    }
    stages.dedup();
    assert_eq!(stages, STAGES);
}
