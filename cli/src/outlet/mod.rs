//! Writing to standard output without ever being stuck in the write: leases need renewing, and signals an answer.

mod channel;
mod format;

use std::io::{self, ErrorKind, Write};
use std::time::{Duration, Instant};

use quoit::Queue;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat};

use self::channel::{Channel, Lock};
pub use self::format::Format;
use crate::output::Unbuffered;
use crate::signals;

/// How often a wait for something to print looks whether the reader has gone.
pub const GLANCE: Duration = Duration::from_millis(250);
/// The longest single wait for a slow reader.
const PAUSE: Duration = Duration::from_millis(100);
/// The shortest sleep, where the kernel has no way to wake us.
const NAP: Duration = Duration::from_micros(10);
/// How long a reader gets after a signal to accept the rest, so that its last line is not cut.
const GRACE: Duration = Duration::from_secs(1);
const GONE: PollFlags = PollFlags::ERR.union(PollFlags::HUP);

#[derive(Debug)]
pub struct Outlet {
    /// A file takes any write without waiting for a reader.
    is_file: bool,
    /// Set if a text counts as delivered only once it has been read.
    channel: Option<Channel>,
    /// Where the messages come from. Its lease may change at any time.
    queue: Option<Queue>,
}

impl Outlet {
    pub fn new(queue: Option<&Queue>, buffered: bool) -> Self {
        let kind = fstat(io::stdout()).map_or(FileType::Unknown, |stat| FileType::from_raw_mode(stat.st_mode));
        let channel = if buffered { None } else { Channel::of(kind) };
        Self { is_file: kind.is_file(), channel, queue: queue.cloned() }
    }

    /// The time between two renewals of the lease.
    fn pause(&self) -> Duration {
        self.queue.as_ref().and_then(Queue::lease).map_or(PAUSE, |lease| PAUSE.min(lease / 4))
    }

    pub fn waits_for_reader(&self) -> bool {
        self.channel.is_some()
    }

    /// Whether the reader has gone.
    pub fn is_abandoned(&self) -> bool {
        ready_within(Duration::ZERO).intersects(GONE)
    }

    /// Delivers `text`, and calls `renew` now and then while the reader is slow. Returns how many bytes are delivered,
    /// which is less than all after an error or a signal.
    pub fn deliver(&self, text: &[u8], renew: impl Fn()) -> (usize, io::Result<()>) {
        let vigil = &mut Vigil { renew: &renew, outlet: self, renewed: Instant::now(), stopped: None };
        let Some(channel) = &self.channel else { return self.write(text, vigil) };
        match self.hand_over(channel, text, vigil) {
            Ok(true) => (text.len(), Ok(())),
            unread => (0, unread.map(drop)),
        }
    }

    /// Puts `text` alone in the channel, and says whether all of it was read.
    fn hand_over(&self, channel: &Channel, text: &[u8], vigil: &mut Vigil<'_>) -> io::Result<bool> {
        // Whoever is next waits in the lobby, so the taker that has just had its turn cannot overtake.
        let Some(lobby) = vigil.acquire(Lock::lobby) else { return Ok(false) };
        let Some(_turn) = vigil.acquire(Lock::turn) else { return Ok(false) };
        drop(lobby);
        if !self.drain(channel, vigil, Duration::ZERO)? || signals::stopping() {
            return Ok(false);
        }
        if self.is_abandoned() {
            return Err(reader_gone());
        }
        let (written, outcome) = self.write(text, vigil);
        let whole = written == text.len();
        let read = outcome.and_then(|()| Ok(whole && self.drain(channel, vigil, GRACE)?));
        if matches!(read, Ok(true)) {
            return read;
        }
        // The message goes back to the queue, so nobody should find it here later.
        let retracted = channel.retract(&text[..written], read.is_err());
        read.map(|_| whole && !retracted && channel.unread().is_ok_and(|unread| unread == 0) && !self.is_abandoned())
    }

    /// Waits until all that is in the channel has been read. Returns false `grace` after a signal.
    fn drain(&self, channel: &Channel, vigil: &mut Vigil<'_>, grace: Duration) -> io::Result<bool> {
        let (start, mut seen) = (Instant::now(), PollFlags::empty());
        loop {
            if channel.unread()? == 0 {
                // A socket also empties when its reader closes it unread, but has an error by then.
                let discarded = channel.is_socket() && ready_within(Duration::ZERO).contains(PollFlags::ERR);
                return if discarded { Err(reader_gone()) } else { Ok(true) };
            }
            // A socket that has only hung up can still be read to its end.
            if seen.contains(PollFlags::ERR) {
                return Err(reader_gone());
            }
            if !vigil.goes_on(grace) {
                return Ok(false);
            }
            if !seen.is_empty() && !channel.narrow() {
                vigil.nap(start);
            }
            seen = ready_within(self.pause());
        }
    }

    /// Returns how many bytes the kernel has accepted.
    fn write(&self, text: &[u8], vigil: &mut Vigil<'_>) -> (usize, io::Result<()>) {
        let mut written = 0;
        loop {
            if self.is_file || !ready_within(self.pause()).is_empty() {
                // A pipe that polls as writable takes this much without blocking.
                let end = if self.is_file { text.len() } else { text.len().min(written + libc::PIPE_BUF) };
                match Unbuffered.write(&text[written..end]) {
                    Ok(len) => written += len,
                    Err(cause) => return (written, Err(cause)),
                }
            }
            if written == text.len() || !vigil.goes_on(GRACE) {
                return (written, Ok(()));
            }
        }
    }
}

/// What must go on during any wait for the reader.
struct Vigil<'a> {
    renew: &'a dyn Fn(),
    outlet: &'a Outlet,
    renewed: Instant,
    /// When a signal was first noticed.
    stopped: Option<Instant>,
}

impl Vigil<'_> {
    /// Renews the lease if that is due. Returns false from `grace` after a signal.
    fn goes_on(&mut self, grace: Duration) -> bool {
        if self.renewed.elapsed() >= self.outlet.pause() {
            (self.renew)();
            self.renewed = Instant::now();
        }
        !signals::stopping() || self.stopped.get_or_insert_with(Instant::now).elapsed() < grace
    }

    /// Sleeps for a small part of the time that a wait has lasted.
    fn nap(&self, start: Instant) {
        std::thread::sleep((start.elapsed() / 8).max(NAP).min(self.outlet.pause()));
    }

    /// Waits for a lock, unless a signal comes.
    fn acquire(&mut self, attempt: fn() -> Option<Lock>) -> Option<Lock> {
        let start = Instant::now();
        loop {
            let lock = attempt();
            if lock.is_some() || !self.goes_on(Duration::ZERO) {
                return lock;
            }
            self.nap(start);
        }
    }
}

/// Whether a delivery failed because its reader has gone.
pub fn has_left(outcome: &io::Result<()>) -> bool {
    outcome.as_ref().is_err_and(|cause| matches!(cause.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset))
}

fn reader_gone() -> io::Error {
    io::Error::new(ErrorKind::BrokenPipe, "cannot write to standard output: its reader has gone")
}

/// Waits, for under a second, until a write would succeed or fail at once.
fn ready_within(timeout: Duration) -> PollFlags {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::OUT)];
    _ = poll(&mut watched, Some(&Timespec { tv_sec: 0, tv_nsec: timeout.subsec_nanos().into() }));
    watched[0].revents()
}
