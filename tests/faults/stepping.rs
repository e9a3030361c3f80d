//! A kill at every instruction of the real binary.
//!
//! A child is single-stepped with ptrace(2). Each state that the file passes through is what a kill at
//! that instruction would leave, so each is put back in the same file afterwards, and recovered.

use std::path::Path;

use quoit::{Message, Outcome, QueueOptions, Resize, Standing, State, Store, Transaction};

use crate::support::*;

pub fn stop() {
    _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::STOP);
}

/// In a child: asks to be traced, says "0" if it is, and stops.
fn be_traced() {
    // SAFETY: this request ignores its other arguments.
    say(unsafe { libc::ptrace(libc::PTRACE_TRACEME, 0, 0_usize, 0_usize) });
    stop();
}

/// Starts from "a", which a dead peer holds, and "b".
fn script(path: &Path) {
    let queue = Store::options().janitor(false).open(path).unwrap().queue("default").unwrap();
    let (mut producer, consumer, large) = (queue.producer().unwrap(), queue.consumer("c").unwrap(), "c".repeat(1100));
    let mut outputs = Transaction::new();
    outputs.push(&queue, "x").push(&queue, "y");
    let next = || consumer.try_take().unwrap().unwrap();
    be_traced();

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

#[test]
fn a_kill_while_one_short_note_replaces_another_leaves_one_of_them() {
    /// Each fits in the slot. The first three fit beside the one before, and the others do not.
    fn notes(count: usize) -> Vec<String> {
        [("a", 20), ("b", 90), ("c", 9), ("d", 110), ("e", 120)].map(|(letter, len)| letter.repeat(len))[..count].into()
    }
    fn fail_with_each(path: &Path) {
        let queue = Store::options().janitor(false).open(path).unwrap().queue("default").unwrap();
        let (consumer, notes) = (queue.consumer("c").unwrap(), notes(argument()));
        take(&consumer).fail_with(&notes[0]).unwrap();
        be_traced();
        notes[1..].iter().for_each(|note| consumer.try_take().unwrap().unwrap().fail_with(note).unwrap());
        stop();
    }
    for (scratch, heap_is_full) in [(Scratch::memory(), false), (Scratch::disk(), false), (Scratch::memory(), true)] {
        let (fillers, count) = if heap_is_full { (30, 3) } else { (0, 5) };
        let options = small(32).heap(8 << 10).peers(8).janitor(false);
        let queue = scratch.queue_with(options, QueueOptions::new().max_attempts(100));
        push_all(&queue, vec!["filler"; fillers]);
        (0..fillers).for_each(|_| take(&queue.consumer("c").unwrap()).dead_letter("x".repeat(200)).unwrap());
        let last = queue.list(State::Dead).unwrap().last();
        assert!(last.is_none_or(|last| last.note().unwrap().len() < 200), "the heap has room");
        let id = push_all(&queue, ["job"])[0];
        drop(queue);
        let mut child = Role::new(fail_with_each).argument(count).spawn(&scratch.path);
        if child.line() != "0" {
            return not_tested("this machine forbids ptrace");
        }
        next_stop(&child);
        let states = states_of(&child, &scratch.path);
        child.kill();

        let mut found = Vec::new();
        for state in states {
            std::fs::write(&scratch.path, state).unwrap();
            assert_sound(&scratch.path);
            let queue = Store::options().janitor(false).open(&scratch.path).unwrap().queue("default").unwrap();
            found.push(queue.get(id).unwrap().unwrap().note().unwrap_or("lost").to_owned());
            assert_eq!(queue.remove_all().unwrap(), fillers + 1);
            assert_all_room_is_back(&queue);
        }
        found.dedup();
        assert_eq!(found, notes(count));
    }
}

#[test]
fn a_kill_at_any_instruction_keeps_a_group_in_order_a_key_known_and_a_result_with_its_end() {
    fn keyed(body: &str) -> Message<'_> {
        Message::new(body).group("group").dedup(body)
    }
    fn script(path: &Path) {
        let queue = Store::options().janitor(false).open(path).unwrap().queue("default").unwrap();
        let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("c").unwrap());
        let (held, [new, old]) = (take(&consumer), ["c", "a"].map(keyed));
        be_traced();
        producer.try_push(new).unwrap();
        producer.try_push(old).unwrap();
        assert!(consumer.try_take().unwrap().is_none());
        held.finish_with("result").unwrap();
        consumer.try_take().unwrap().unwrap().dead_letter("").unwrap();
        stop();
    }
    let options = small(8).heap(8 << 10).peers(8).janitor(false);
    let (scratch, queue) = fresh_with(options, QueueOptions::new().keep_results(10 * PATIENCE));
    queue.store().resize(Resize::new().keys(8)).unwrap();
    let ids = push_all(&queue, ["a", "b"].map(keyed));
    drop(queue);
    let mut child = spawn(&scratch.path, script);
    if child.line() != "0" {
        return not_tested("this machine forbids ptrace");
    }
    next_stop(&child);
    let states = states_of(&child, &scratch.path);
    child.kill();

    let mut stages = Vec::new();
    for state in states {
        std::fs::write(&scratch.path, state).unwrap();
        assert_sound(&scratch.path);
        let queue = Store::options().janitor(false).open(&scratch.path).unwrap().queue("default").unwrap();
        assert!(!queue.store().recovery().rebuilt);
        let has_result = queue.store().standing(ids[0]).unwrap() == Standing::Ended(Outcome::Finished("result".into()));
        assert_eq!(push_all(&queue, ["a", "b", "c"].map(keyed))[..2], ids);
        stages.push(format!("{}|{has_result}", drain(&queue).concat()));
        let store = queue.store().clone();
        queue.force_delete().unwrap();
        assert_eq!(store.stats().map(|stats| (stats.keys_used, stats.slots_used, stats.heap_used)).unwrap(), (0, 0, 0));
    }
    stages.dedup();
    assert_eq!(stages, ["abc|false", "bc|true", "c|true"]);
}
