//! The states that only a kill in the middle of a call leaves. A child is single-stepped with ptrace(2) until the file has one.

use std::fs::File;
use std::path::Path;

use quoit::format::word::{State, Word};
use quoit::{Message, QueueOptions, Store, Transaction};

use crate::stored::clock;
use crate::stored::files::{DAY, SECOND, grown_geometry, word};
use crate::support::*;

fn stop() {
    rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::STOP).unwrap();
}

/// In a child: takes the input of the queue that its argument names, and makes that queue's call.
fn call(path: &Path) {
    clock::set(SECOND);
    let (store, name) = (Store::options().janitor(false).open(path).unwrap(), argument::<String>());
    let (queue, onward) = (store.queue(&name).unwrap(), store.queue("onward").unwrap());
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("halted").unwrap());
    let (input, mut outputs) = (take(&consumer), Transaction::new());
    outputs.push(&queue, "first").push(&queue, "second");
    // SAFETY: this request ignores its other arguments.
    assert_eq!(unsafe { libc::ptrace(libc::PTRACE_TRACEME, 0, 0_usize, 0_usize) }, 0);
    stop();
    match &*name {
        "staged" => drop(input.commit(&outputs)),
        "committed" => drop(input.commit(outputs.set_result("done"))),
        "forwarding" => drop(input.commit(outputs.forward(&onward))),
        "moving" => drop(input.update("rewritten")),
        _ => drop(producer.push(Message::new("offered").dedup("offered"))),
    }
    stop();
}

/// Waits for a traced child to stop, and returns the signal.
fn next_stop(child: &Child) -> libc::c_int {
    let mut status = 0;
    // SAFETY: the pointer is to one integer.
    unsafe { libc::waitpid(child.pid() as libc::pid_t, &raw mut status, 0) };
    assert!(libc::WIFSTOPPED(status), "the child ended with status {status:#x}");
    libc::WSTOPSIG(status)
}

/// Runs the call of the queue `name` until so many `more` slots are in a state that is `wanted`.
fn halt(store: &Store, name: &str, more: usize, wanted: fn(State) -> bool) -> Child {
    let queue = store.create_queue_with(name, QueueOptions::new().keep_results(DAY)).unwrap();
    push_all(&queue, [Message::new("input").dedup("input")]);
    let child = Role::new(call).argument(name).spawn(store.path());
    next_stop(&child);

    // SAFETY: the only writers are this thread and the children, which are stopped whenever the bytes are read.
    let file = unsafe { memmap2::Mmap::map(&File::open(store.path()).unwrap()).unwrap() };
    let geo = grown_geometry(&file);
    let count = || {
        let slots = 0..geo.known().slot_count();
        slots.filter(|&slot| wanted(Word(word(&file, geo.front(slot))).state())).count()
    };
    // Counting after each instruction would be slow, so it waits for a change in either stage of slots.
    let last = geo.known().slot_count() - 1;
    let first_of_later = geo.known().former_slots();
    let fronts = [(0, first_of_later - 1), (first_of_later, last)];
    let fronts = || fronts.map(|(from, to)| &file[8 * geo.front(from)..8 * (geo.front(to) + 1)]);
    let goal = count() + more;
    while count() < goal {
        let before = fronts().map(<[u8]>::to_vec);
        while fronts() == before {
            // SAFETY: this request takes no pointer.
            assert_eq!(unsafe { libc::ptrace(libc::PTRACE_SINGLESTEP, child.pid(), 0_usize, 0_usize) }, 0);
            assert_ne!(next_stop(&child), libc::SIGSTOP, "the call for {name:?} has ended");
        }
    }
    child
}

/// Leaves a call unfinished in each of five queues. The children must live until the file has been copied, or they would be recovered.
pub fn halt_calls(store: &Store) -> [Child; 5] {
    store.create_queue("onward").unwrap();
    [
        halt(store, "staged", 2, |state| matches!(state, State::Staged(_))),
        halt(store, "committed", 1, |state| matches!(state, State::Committed(_))),
        halt(store, "forwarding", 1, |state| matches!(state, State::Committed(_))),
        halt(store, "moving", 1, |state| matches!(state, State::Moving(_))),
        halt(store, "offering", 1, |state| matches!(state, State::Staged(_))),
    ]
}
