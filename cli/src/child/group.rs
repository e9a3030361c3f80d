//! A command's processes: starting them so that they cannot outlive this one, and signalling them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use rustix::fs::{MemfdFlags, OFlags, SealFlags, fcntl_add_seals, fcntl_setfl, memfd_create};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{
    Pid, Resource, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, set_parent_process_death_signal,
    setrlimit, setsid, waitid,
};

use super::descriptors::{self, STARTING_AT_ONCE};
use super::state::lock;
use crate::signals;

/// From `fcntl.h`. The `libc` crate lacks it.
const F_SETSIG: libc::c_int = 10;

struct Roster {
    /// How many [`Turn`]s there are.
    starting: usize,
    /// The leader of each [`Group`], and whether [`while_suspended`] has stopped it.
    leaders: BTreeMap<libc::pid_t, bool>,
}

static ROSTER: Mutex<Roster> = Mutex::new(Roster { starting: 0, leaders: BTreeMap::new() });
static TURN_ENDED: Condvar = Condvar::new();

/// Leave to start a command. Starting takes more descriptors than running, so only a few do it at once.
#[derive(Debug)]
pub struct Turn(());

impl Turn {
    pub fn wait(timeout: Duration) -> Option<Self> {
        let is_busy = |roster: &mut Roster| roster.starting >= STARTING_AT_ONCE;
        let (mut roster, waited) =
            TURN_ENDED.wait_timeout_while(lock(&ROSTER), timeout, is_busy).unwrap_or_else(PoisonError::into_inner);
        (!waited.timed_out()).then(|| {
            roster.starting += 1;
            Self(())
        })
    }

    /// Starts `command`. The calling thread must outlive it.
    pub fn spawn(self, mut command: Command, body: &[u8]) -> io::Result<Group> {
        let lifeline: [OwnedFd; 2] = pipe_with(PipeFlags::CLOEXEC)?.into();
        let (ends, limit) = (lifeline.each_ref().map(AsRawFd::as_raw_fd), descriptors::inherited_limit());
        let prepare = move || {
            let leader = setsid()?;
            ends.into_iter().try_for_each(|end| arm(end, leader))?;
            // For sandboxes whose pipes send no signals.
            set_parent_process_death_signal(Some(Signal::KILL))?;
            setrlimit(Resource::Nofile, limit)?;
            signals::reset_all();
            Ok(())
        };
        command.stdin(sealed(body)?).stdout(Stdio::piped()).stderr(Stdio::piped());
        // SAFETY: `prepare` only makes system calls, so it neither allocates nor locks between the fork and the exec.
        let leader = unsafe { command.pre_exec(prepare) }.spawn()?;
        drop(command);
        let group = Group { leader, lifeline };
        lock(&ROSTER).leaders.insert(group.pid().as_raw_pid(), false);
        Ok(group)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        lock(&ROSTER).starting -= 1;
        TURN_ENDED.notify_all();
    }
}

/// A file in memory that holds `body`, and that nobody can change.
fn sealed(body: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("quoit-body", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    file.write_all(body)?;
    file.rewind()?;
    fcntl_add_seals(&file, SealFlags::SEAL | SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE)?;
    Ok(file)
}

/// Makes any event on this end of a pipe send SIGKILL to `leader`'s process group.
fn arm(end: RawFd, leader: Pid) -> io::Result<()> {
    let settings = [(libc::F_SETOWN, -leader.as_raw_pid()), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)];
    for (action, value) in settings {
        // SAFETY: the descriptor is open, and each of these actions takes an integer.
        if unsafe { libc::fcntl(end, action, value) } < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// A command in a session and process group of its own. It has no terminal, so Ctrl-C does not reach it, and a
/// prompt fails instead of stopping it for ever.
#[derive(Debug)]
pub struct Group {
    pub leader: Child,
    /// A pipe on which nothing is written, with both ends [armed](arm). When this process dies, the first end to
    /// close sets off the other. The command inherits neither, so it does not matter which descriptors it closes.
    lifeline: [OwnedFd; 2],
}

impl Group {
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.leader)
    }

    /// Whether the leader has succeeded, once it has ended. It is not reaped, so its number cannot yet go to another process.
    pub fn has_succeeded(&self) -> io::Result<Option<bool>> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        Ok(waitid(WaitId::Pid(self.pid()), options)?.map(|status| status.exit_status() == Some(0)))
    }

    /// Whether anything that the leader started still runs.
    pub fn has_followers(&self) -> bool {
        let is_zombie = |pid: Pid| {
            let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).unwrap_or_default();
            stat.rsplit(|&byte| byte == b')').next().is_some_and(|rest| rest.starts_with(b" Z"))
        };
        followers(self.pid()).into_iter().any(|pid| !is_zombie(pid))
    }

    pub fn signal(&self, signal: Signal) {
        signal_session(self.pid(), signal);
    }

    pub fn is_suspended(&self) -> bool {
        lock(&ROSTER).leaders.get(&self.pid().as_raw_pid()) == Some(&true)
    }

    pub fn resume(&self) {
        let mut roster = lock(&ROSTER);
        roster.leaders.insert(self.pid().as_raw_pid(), false);
        self.signal(Signal::CONT);
    }

    /// Reaps the leader, and lets go of whatever it has left running.
    pub fn reap(mut self) -> io::Result<ExitStatus> {
        self.lifeline.iter().try_for_each(|end| fcntl_setfl(end, OFlags::empty()))?;
        lock(&ROSTER).leaders.remove(&self.pid().as_raw_pid());
        self.leader.wait()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        lock(&ROSTER).leaders.remove(&self.pid().as_raw_pid());
    }
}

/// The other processes of `leader`'s session, as far as `/proc` lists them.
fn followers(leader: Pid) -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    // SAFETY: it takes any number, and touches no memory. The wrapper in `rustix` does not expect a kernel thread's 0.
    pids.filter(|&pid| pid != leader && unsafe { libc::getsid(pid.as_raw_pid()) } == leader.as_raw_pid()).collect()
}

/// Signals the process group, and those that have moved to another within the session, as `timeout` does.
fn signal_session(leader: Pid, signal: Signal) {
    _ = kill_process_group(leader, signal);
    for pid in followers(leader) {
        // SAFETY: it takes any number, and touches no memory.
        if unsafe { libc::getpgid(pid.as_raw_pid()) } != leader.as_raw_pid() {
            _ = kill_process(pid, signal);
        }
    }
}

/// Stops every group, and calls `pause`, during which none starts. Each stays stopped until its [`Group::resume`].
pub fn while_suspended(pause: impl FnOnce()) {
    let roster = TURN_ENDED.wait_while(lock(&ROSTER), |roster| roster.starting > 0);
    let mut roster = roster.unwrap_or_else(PoisonError::into_inner);
    for (&leader, suspended) in &mut roster.leaders {
        Pid::from_raw(leader).into_iter().for_each(|leader| signal_session(leader, Signal::STOP));
        *suspended = true;
    }
    pause();
}

/// Reaps the children that are no command's leader: those that this process had before it was `quoit`, and the
/// orphans that come to a container's first process. Call it on the main thread, to which the kernel gives both.
pub fn reap_strays() {
    // SAFETY: the status may be null. `__WNOTHREAD` leaves out the children of other threads, which are the leaders.
    while unsafe { libc::waitpid(-1, std::ptr::null_mut(), libc::WNOHANG | libc::__WNOTHREAD) } > 0 {}
}
