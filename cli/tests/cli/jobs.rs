//! Starting workers, and seeing what their jobs did.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use quoit::{Message, Outcome, State};

use crate::rig::{PATIENCE, Ran, Rig, Running, state, until};

/// A script that says when it has started, and then waits for the file `go`.
pub const WAITS: &str = "echo $$ >> started; until [ -e go ]; do sleep 0.02; done";

/// For when the tests themselves run under `nohup`.
pub fn hear_hang_ups(command: &mut Command) -> &mut Command {
    // SAFETY: `signal` installs no code here, and is safe between a fork and an exec.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGHUP, libc::SIG_DFL);
            Ok(())
        })
    }
}

pub fn worker(rig: &Rig, flags: &str, script: &str) -> Command {
    let mut command = rig.command(&format!("work q {flags} -- sh -c"));
    hear_hang_ups(command.arg(script));
    command
}

pub fn work_off(rig: &Rig, flags: &str, script: &str) -> Ran {
    Ran::of(&mut worker(rig, &format!("--until-empty {flags}"), script), b"")
}

pub fn start(rig: &Rig, flags: &str, script: &str) -> Running {
    Running(worker(rig, flags, script).spawn().unwrap())
}

pub fn read(rig: &Rig, name: &str) -> String {
    fs::read_to_string(rig.path(name)).unwrap_or_default()
}

/// Waits until a file has `count` lines, and gives them.
pub fn lines(rig: &Rig, name: &str, count: usize) -> Vec<String> {
    until(|| read(rig, name).matches('\n').count() >= count);
    read(rig, name).lines().map(String::from).collect()
}

pub fn is_alive(pid: &str) -> bool {
    state(pid).is_some_and(|state| state != 'Z')
}

/// The delivery and failure counts of the messages in `state`.
pub fn counts(rig: &Rig, state: State) -> Vec<(u32, u32)> {
    rig.queue().list(state).unwrap().map(|message| (message.delivery_count(), message.requeue_count())).collect()
}

pub fn reason(rig: &Rig) -> String {
    rig.run("list q --state dead --json").json()[0]["reason"].as_str().unwrap().into()
}

pub fn result_of(rig: &Rig, message: Message<'_>, flags: &str, script: &str) -> Outcome {
    let ticket = rig.queue().producer().unwrap().submit(message).unwrap();
    work_off(rig, flags, script).ok();
    ticket.wait_timeout(PATIENCE).unwrap()
}

pub fn finished(result: impl Into<Vec<u8>>) -> Outcome {
    Outcome::Finished(result.into())
}
