//! Attending a running command: its output, its lease and its time limit.

use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionbio, ioctl_fionread};
use rustix::pipe::PIPE_BUF;
use rustix::process::{PidfdFlags, Signal, pidfd_open};

use super::spawn::Group;

/// The longest time between two looks at the lease, the clock and the signals.
const TICK: Duration = Duration::from_millis(50);
/// The time from SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(1);
/// Bytes kept from the end of standard error. They fit in a note even if each must be replaced by three.
const COMPLAINT: usize = 1024;
const CHUNK: usize = 64 << 10;

#[derive(Debug)]
pub struct Limits {
    pub time: Option<Duration>,
    pub lease: Option<Duration>,
    /// Bytes of standard output to keep.
    pub output: usize,
}

/// Why a command was ended.
#[derive(Clone, Copy, Debug)]
pub enum Cut {
    TimeLimit(Duration),
    Signal,
    /// Its message was taken away.
    Lost,
}

#[derive(Debug)]
pub struct Ended {
    pub status: ExitStatus,
    pub cut: Option<Cut>,
    /// The start of its standard output, and the length of all of it.
    pub output: Vec<u8>,
    pub output_len: u64,
    /// The end of its standard error.
    pub complaint: String,
}

/// A pipe from the command, until it is closed.
struct Inlet(Option<OwnedFd>);

impl Inlet {
    fn new(pipe: Option<impl Into<OwnedFd>>) -> io::Result<Self> {
        let pipe = pipe.map(Into::into);
        pipe.iter().try_for_each(|pipe| ioctl_fionbio(pipe, true))?;
        Ok(Self(pipe))
    }

    fn read<'a>(&mut self, buffer: &'a mut [u8]) -> &'a [u8] {
        match self.0.as_ref().map(|pipe| rustix::io::read(pipe, &mut *buffer)) {
            Some(Ok(len @ 1..)) => return &buffer[..len],
            Some(Err(Errno::AGAIN | Errno::INTR)) => {}
            _ => self.0 = None,
        }
        &[]
    }

    /// What is in the pipe now. It does not wait for the end, which a background process may never let come.
    fn rest(&mut self) -> Vec<u8> {
        let waiting = self.0.as_ref().and_then(|pipe| ioctl_fionread(pipe).ok()).unwrap_or(0);
        self.read(&mut vec![0; waiting as usize]).into()
    }
}

/// What the command has written.
#[derive(Default)]
struct Written {
    output: Vec<u8>,
    output_len: u64,
    complaint: Vec<u8>,
    /// Its standard error, on the way to this process's.
    unrelayed: Vec<u8>,
}

impl Written {
    fn output(&mut self, bytes: &[u8], limit: usize) {
        self.output_len += bytes.len() as u64;
        self.output.extend_from_slice(&bytes[..bytes.len().min(limit - self.output.len())]);
    }

    fn complain(&mut self, bytes: &[u8]) {
        self.unrelayed.extend_from_slice(bytes);
        self.complaint.extend_from_slice(bytes);
        self.complaint.drain(..self.complaint.len().saturating_sub(COMPLAINT));
    }

    /// Passes on no more than a writable pipe takes at once, so that a slow reader cannot cost the lease.
    fn relay(&mut self) {
        let chunk = &self.unrelayed[..self.unrelayed.len().min(PIPE_BUF)];
        match rustix::io::write(io::stderr(), chunk) {
            Ok(len) => _ = self.unrelayed.drain(..len),
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(_) => self.unrelayed.clear(),
        }
    }

    fn complaint(&self) -> String {
        // The cut may have fallen inside a character.
        let start = self.complaint.iter().take(3).take_while(|&byte| byte & 0xc0 == 0x80).count();
        String::from_utf8_lossy(&self.complaint[start..]).trim().into()
    }
}

/// Waits for `group`'s leader to end. `tick` is called often enough to renew the lease, and may end it early.
pub fn attend(mut group: Group, limits: &Limits, mut tick: impl FnMut() -> Option<Cut>) -> io::Result<Ended> {
    let (mut out, mut err) = (Inlet::new(group.leader.stdout.take())?, Inlet::new(group.leader.stderr.take())?);
    // Before Linux 5.3 there is none, and the end is found by looking more often.
    let exit = pidfd_open(group.pid(), PidfdFlags::empty()).ok();
    let period = limits.lease.map_or(TICK, |lease| TICK.min(lease / 4));
    let nap = if exit.is_some() { period } else { period.min(Duration::from_millis(2)) };
    let nap = Timespec::try_from(nap).unwrap_or_default();
    let (started, stderr, mut buffer) = (Instant::now(), io::stderr(), vec![0; CHUNK]);
    let (mut written, mut cut, mut ticked) = (Written::default(), None::<(Cut, Instant)>, started);

    while !group.has_ended()? {
        let relaying = !written.unrelayed.is_empty();
        let complaints = if relaying { Some((stderr.as_fd(), PollFlags::OUT)) } else { readable(&err.0) };
        let watched = [complaints, readable(&out.0), readable(&exit)].into_iter().flatten();
        let mut watched: Vec<_> = watched.map(|(fd, flags)| PollFd::from_borrowed_fd(fd, flags)).collect();
        match poll(&mut watched, Some(&nap)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        match relaying {
            true if !watched[0].revents().is_empty() => written.relay(),
            true => {}
            false => written.complain(err.read(&mut buffer)),
        }
        written.output(out.read(&mut buffer), limits.output);

        let now = Instant::now();
        if now - ticked >= period {
            ticked = now;
            let why = tick().or(limits.time.filter(|&limit| now - started >= limit).map(Cut::TimeLimit));
            match (cut, why) {
                (Some((_, since)), _) if now - since >= GRACE => group.signal(Signal::KILL),
                (None, Some(why)) if !group.has_ended()? => {
                    group.signal(Signal::TERM);
                    cut = Some((why, now));
                }
                _ => {}
            }
        }
    }
    if cut.is_some() {
        group.signal(Signal::KILL);
    }
    written.output(&out.rest(), limits.output);
    written.complain(&err.rest());
    let status = group.reap()?;
    _ = stderr.lock().write_all(&written.unrelayed);
    let complaint = written.complaint();
    Ok(Ended { status, cut: cut.map(|cut| cut.0), output: written.output, output_len: written.output_len, complaint })
}

fn readable(fd: &Option<OwnedFd>) -> Option<(std::os::fd::BorrowedFd<'_>, PollFlags)> {
    fd.as_ref().map(|fd| (fd.as_fd(), PollFlags::IN))
}
