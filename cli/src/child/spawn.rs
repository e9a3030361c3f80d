//! Starting a command that has the whole body to read, and that cannot outlive this process.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::fs::{MemfdFlags, OFlags, SealFlags, fcntl_add_seals, fcntl_setfl, memfd_create};
use rustix::io::fcntl_dupfd_cloexec;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, getpid, getppid, kill_process, kill_process_group,
    set_parent_process_death_signal, waitid,
};

/// From `fcntl.h`. The `libc` crate lacks it.
const F_SETSIG: libc::c_int = 10;
/// The lifeline's descriptor is at least this, clear of those that shell scripts use.
const OUT_OF_THE_WAY: i32 = 20;

/// A command in a process group of its own, which a terminal's Ctrl-C does not reach.
#[derive(Debug)]
pub struct Group {
    pub leader: Child,
    /// A pipe on which nothing is written. The group inherits the reading end, which is set up to send it
    /// SIGKILL on any event; so when this process dies and the writing end closes, the whole group dies too.
    /// The parent-death signal, which covers a leader that closes its descriptors, would miss its children.
    _writing: OwnedFd,
    reading: OwnedFd,
}

/// A file in memory that holds `body`, and that nobody can change.
fn sealed(body: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("quoit-body", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    file.write_all(body)?;
    file.rewind()?;
    fcntl_add_seals(&file, SealFlags::SEAL | SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE)?;
    Ok(file)
}

/// Starts `command`. The calling thread must outlive it.
pub fn spawn(mut command: Command, body: &[u8]) -> io::Result<Group> {
    let (reading, writing) = pipe_with(PipeFlags::CLOEXEC)?;
    let reading = fcntl_dupfd_cloexec(reading, OUT_OF_THE_WAY)?;
    let (lifeline, parent) = (reading.as_raw_fd(), getpid());
    let tie = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() != Some(parent) {
            return Err(io::Error::from_raw_os_error(libc::ESRCH));
        }
        let group = -getpid().as_raw_pid();
        for (action, value) in
            [(libc::F_SETOWN, group), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC), (libc::F_SETFD, 0)]
        {
            // SAFETY: the descriptor is open, and each of these actions takes an integer.
            if unsafe { libc::fcntl(lifeline, action, value) } < 0 {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(())
    };
    command.stdin(sealed(body)?).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    // SAFETY: `tie` only makes system calls, so it neither allocates nor locks between the fork and the exec.
    let leader = unsafe { command.pre_exec(tie) }.spawn()?;
    Ok(Group { leader, _writing: writing, reading })
}

impl Group {
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.leader)
    }

    /// Whether the leader has ended. It is not reaped, so its number cannot yet go to another process.
    pub fn has_ended(&self) -> io::Result<bool> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        Ok(waitid(WaitId::Pid(self.pid()), options)?.is_some())
    }

    pub fn signal(&self, signal: Signal) {
        if kill_process_group(self.pid(), signal).is_err() || signal == Signal::KILL {
            // It may have left its group.
            _ = kill_process(self.pid(), signal);
        }
    }

    /// Reaps the leader, and lets go of whatever it has left running.
    pub fn reap(mut self) -> io::Result<ExitStatus> {
        fcntl_setfl(&self.reading, OFlags::empty())?;
        self.leader.wait()
    }
}
