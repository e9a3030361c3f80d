//! Writing to standard output without ever being stuck in the write: leases need renewing, and signals an answer.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat};

use crate::output::Unbuffered;
use crate::signals;

/// The longest single wait for a slow reader.
const PAUSE: Duration = Duration::from_millis(100);
/// How long a reader gets after a signal to accept the rest, so that its last line is not cut.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Outlet {
    /// A file takes any write without waiting for a reader.
    is_file: bool,
    /// The time between two renewals of the lease.
    pause: Duration,
}

impl Outlet {
    pub fn new(lease: Option<Duration>) -> Self {
        let is_file = fstat(io::stdout()).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_file());
        Self { is_file, pause: lease.map_or(PAUSE, |lease| PAUSE.min(lease / 4)) }
    }

    /// Whether the reader has gone.
    pub fn is_abandoned(&self) -> bool {
        ready_within(Duration::ZERO).intersects(PollFlags::ERR | PollFlags::HUP)
    }

    /// Writes `text`, and calls `renew` now and then while the reader is slow. Returns how many bytes went out,
    /// which is less than all after an error or a signal.
    pub fn write(&self, text: &[u8], renew: impl Fn()) -> (usize, io::Result<()>) {
        let (mut written, mut renewed, mut stopped) = (0, Instant::now(), None);
        loop {
            if self.is_file || !ready_within(self.pause).is_empty() {
                // A pipe that polls as writable takes this much without blocking.
                let end = if self.is_file { text.len() } else { text.len().min(written + libc::PIPE_BUF) };
                match Unbuffered.write(&text[written..end]) {
                    Ok(len) => written += len,
                    Err(cause) => return (written, Err(cause)),
                }
            }
            if written == text.len()
                || (signals::stopping() && stopped.get_or_insert_with(Instant::now).elapsed() > GRACE)
            {
                return (written, Ok(()));
            }
            if renewed.elapsed() >= self.pause {
                renew();
                renewed = Instant::now();
            }
        }
    }
}

/// Waits, for under a second, until a write would succeed or fail at once.
fn ready_within(timeout: Duration) -> PollFlags {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::OUT)];
    _ = poll(&mut watched, Some(&Timespec { tv_sec: 0, tv_nsec: timeout.subsec_nanos().into() }));
    watched[0].revents()
}
