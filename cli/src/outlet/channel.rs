//! Standard output as a pipe or a socket: what is still unread in it, and whose turn it is to write.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;

use rustix::fs::FileType;
use rustix::io::ioctl_fionread;
use rustix::pipe::{fcntl_getpipe_size, fcntl_setpipe_size};

#[derive(Debug)]
pub enum Channel {
    /// With the size that it gets back at the end, if it was narrowed.
    Pipe(Cell<Option<usize>>),
    Socket,
}

impl Channel {
    /// `None` if standard output, which is of this kind, cannot tell what has been read.
    pub fn of(kind: FileType) -> Option<Self> {
        let channel = match kind {
            FileType::Fifo => Self::Pipe(Cell::new(None)),
            FileType::Socket => Self::Socket,
            _ => return None,
        };
        channel.unread().is_ok().then_some(channel)
    }

    pub fn is_socket(&self) -> bool {
        matches!(self, Self::Socket)
    }

    /// The bytes in a pipe. For a socket, a number that is zero once its reader, or the other host, has everything.
    pub fn unread(&self) -> io::Result<usize> {
        if !self.is_socket() {
            return Ok(ioctl_fionread(io::stdout())? as usize);
        }
        let mut queued: libc::c_int = 0;
        // SAFETY: on a socket this request is `SIOCOUTQ`, which writes one `int` through the pointer.
        match unsafe { libc::ioctl(libc::STDOUT_FILENO, libc::TIOCOUTQ, &raw mut queued) } {
            0 => Ok(queued as usize),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Shrinks a pipe to one page, so that it polls as writable only when it is empty. Says whether that changed it.
    pub fn narrow(&self) -> bool {
        let Self::Pipe(original) = self else { return false };
        // The kernel rounds the size up, and refuses while the pipe holds more than that.
        let (before, after) = (fcntl_getpipe_size(io::stdout()), fcntl_setpipe_size(io::stdout(), 1));
        let narrowed = matches!((before, after), (Ok(before), Ok(after)) if after < before);
        if narrowed {
            original.set(before.ok());
        }
        narrowed
    }

    /// Takes `written` back out of a pipe, and says whether it did. A reader that has begun it keeps the rest, unless
    /// it `has_left`. This ends the process's [`Lock`]s.
    pub fn retract(&self, written: &[u8], has_left: bool) -> bool {
        let least = if has_left { 1 } else { written.len().max(1) };
        if self.is_socket() || !self.unread().is_ok_and(|unread| (least..=written.len()).contains(&unread)) {
            return false;
        }
        let both_ends = File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/proc/self/fd/1");
        let Ok(mut pipe) = both_ends else { return false };
        let mut found = vec![0; written.len()];
        let len = pipe.read(&mut found).unwrap_or(0);
        let ours = len >= least && written.ends_with(&found[..len]);
        if !ours {
            // Another writer's bytes were among them, or the reader has just begun.
            _ = pipe.write_all(&found[..len]);
        }
        ours
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        if let Self::Pipe(original) = self
            && let Some(size) = original.get()
        {
            _ = fcntl_setpipe_size(io::stdout(), size);
        }
    }
}

/// A record lock on one byte of standard output. It belongs to the process, so it also parts takers that have
/// inherited one descriptor, and it ends when its holder dies.
#[derive(Debug)]
pub struct Lock(libc::off_t);

impl Lock {
    /// The right to be next, unless another taker has it.
    pub fn lobby() -> Option<Self> {
        Self::attempt(0)
    }

    /// The right to write, unless another taker has it.
    pub fn turn() -> Option<Self> {
        Self::attempt(1)
    }

    /// If the pipe cannot be locked, everyone gets one.
    fn attempt(byte: libc::off_t) -> Option<Self> {
        match set_lock(byte, libc::F_WRLCK).map_err(|cause| cause.raw_os_error()) {
            Err(Some(libc::EAGAIN)) => None,
            _ => Some(Self(byte)),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        _ = set_lock(self.0, libc::F_UNLCK);
    }
}

fn set_lock(byte: libc::off_t, kind: libc::c_int) -> io::Result<()> {
    let lock = libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: byte, l_len: 1, l_pid: 0 };
    // SAFETY: `F_SETLK` only reads the `flock`, which outlives the call.
    match unsafe { libc::fcntl(libc::STDOUT_FILENO, libc::F_SETLK, &raw const lock) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
