//! Attending a running command: its output, its lease and its time limit.

use std::io;
use std::os::fd::OwnedFd;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use quoit::Job;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{PidfdFlags, Signal, pidfd_open};

use super::group::Group;
use super::lease::{self, Cut};
use super::output::Output;
use super::relay::{ERRORS, log};

/// The time between two looks at what gives no event.
const GLANCE: Duration = Duration::from_millis(4);
/// The time from SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(1);
/// How long a filter such as `tee` gets, after the command, to pass on what is not a result.
const LINGER: Duration = Duration::from_millis(250);
/// After this long, a wait for the end of standard output is explained.
const PUZZLING: Duration = Duration::from_secs(5);
/// A longer time between two looks means that this process was suspended, which is not held against the command.
const LONGEST_TURN: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub struct Ended {
    pub status: ExitStatus,
    pub cut: Option<Cut>,
    /// Whether it had exited with 0 when it was cut, while something else kept its standard output open.
    pub held_open: bool,
    pub took: Duration,
    pub output: Output,
}

struct Attendant<'a> {
    job: &'a Job<'a>,
    group: Group,
    output: Output,
    /// Readable once the leader has ended. There is none if descriptors have run out, or a sandbox refuses it.
    exit: Option<OwnedFd>,
    succeeded: Option<bool>,
    time_limit: Option<Duration>,
    /// The first reason to end it.
    cut: Option<Cut>,
    /// How long it has run, as of `looked`, and as of the last renewal of the lease.
    age: Duration,
    looked: Instant,
    renewed: Duration,
}

impl Attendant<'_> {
    /// Waits for something to happen, but no longer than `nap`, and deals with it.
    fn turn(&mut self, nap: Duration) -> io::Result<()> {
        let (period, has_room) = (lease::period(self.job), ERRORS.has_room(Duration::ZERO));
        let is_blind = !has_room || (self.exit.is_none() && self.succeeded.is_none());
        let nap = Timespec::try_from(period.min(if is_blind { GLANCE } else { nap })).unwrap_or_default();
        let watched = self.output.err.iter().filter(|_| has_room).chain(&self.output.out).chain(&self.exit);
        match poll(&mut watched.map(|fd| PollFd::new(fd, PollFlags::IN)).collect::<Vec<_>>(), Some(&nap)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        self.output.read_out();
        if has_room {
            self.output.read_err();
        }
        if let Some(text) = self.output.remarks.progress.take() {
            // A full heap costs only the text, and the next renewal notices a loss.
            _ = self.job.progress_with(text);
        }
        if self.succeeded.is_none() {
            self.succeeded = self.group.has_succeeded()?;
            self.exit.take_if(|_| self.succeeded.is_some());
        }

        self.age += std::mem::replace(&mut self.looked, Instant::now()).elapsed().min(LONGEST_TURN);
        let suspended = self.group.is_suspended();
        if suspended || self.age - self.renewed >= period {
            self.renewed = self.age;
            self.cut = self.cut.or(lease::renew(self.job).err());
        }
        self.cut = self.cut.or(self.time_limit.filter(|&limit| self.age >= limit).map(Cut::TimeLimit));
        // Only with its message still in hand, so that it does not go on beside another worker's try.
        if suspended && self.cut.is_none() {
            self.group.resume();
        }
        Ok(())
    }

    /// Takes turns of at most `nap` until `is_done`, but for no longer than `patience`.
    fn wait(&mut self, patience: Duration, nap: Duration, is_done: impl Fn(&Self) -> bool) -> io::Result<()> {
        let since = self.age;
        while !is_done(self) && self.age - since < patience {
            self.turn(nap)?;
        }
        Ok(())
    }

    /// Whether it has failed, or has succeeded and all of its standard output is here.
    fn is_complete(&self) -> bool {
        self.succeeded.is_some_and(|succeeded| !succeeded || self.output.out.is_none())
    }

    /// Ends all that is left of it.
    fn end(&mut self) -> io::Result<()> {
        // Looking for its processes takes a descriptor.
        self.exit = None;
        self.group.signal(Signal::TERM);
        self.group.resume();
        self.wait(GRACE, GLANCE, |this| this.succeeded.is_some() && !this.group.has_followers())?;
        self.group.signal(Signal::KILL);
        self.wait(Duration::MAX, GLANCE, |this| this.succeeded.is_some())
    }
}

/// Waits for `group`'s leader to end and, if it succeeds, for the end of its standard output, of which it keeps
/// `limit` bytes. Only a success may leave anything running.
pub fn attend(job: &Job<'_>, mut group: Group, time_limit: Option<Duration>, limit: usize) -> io::Result<Ended> {
    let mut it = Attendant {
        job,
        output: Output::of(&mut group.leader, limit)?,
        exit: pidfd_open(group.pid(), PidfdFlags::empty()).ok(),
        group,
        succeeded: None,
        time_limit,
        cut: None,
        age: Duration::ZERO,
        looked: Instant::now(),
        renewed: Duration::ZERO,
    };
    let is_over = |it: &Attendant<'_>| it.is_complete() || it.cut.is_some();
    it.wait(Duration::MAX, Duration::MAX, |it| it.succeeded.is_some() || it.cut.is_some())?;
    it.wait(PUZZLING, Duration::MAX, is_over)?;
    if !is_over(&it) {
        log(format_args!("{}: the command has exited, but a process that it started holds its output open", job.id()));
        it.wait(Duration::MAX, Duration::MAX, is_over)?;
    }
    it.output.catch_up();

    let (cut, took) = (it.cut.filter(|_| !it.is_complete()), it.age);
    let succeeded = it.succeeded == Some(true);
    if cut.is_none() {
        it.wait(LINGER, Duration::MAX, |it| it.output.out.is_none() && it.output.err.is_none())?;
    }
    if cut.is_some() || !succeeded {
        it.end()?;
    } else if it.group.is_suspended() {
        it.group.resume();
    }
    it.output.catch_up();
    Ok(Ended { status: it.group.reap()?, cut, held_open: succeeded && cut.is_some(), took, output: it.output })
}
