//! Writing to standard output and error on threads of their own, so that a stalled reader costs no lease or signal.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::state::lock;
use crate::terminal::escape;

/// With this many bytes unwritten, those who can wait do.
const BACKLOG: u64 = 256 << 10;

/// Log lines, and the commands' standard error.
pub static ERRORS: Relay = Relay::new();
pub static RESULTS: Relay = Relay::new();

/// Bytes on their way to one descriptor. A *position* is a count of the bytes that were sent.
#[derive(Debug)]
pub struct Relay {
    state: Mutex<State>,
    filled: Condvar,
    emptied: Condvar,
}

#[derive(Debug)]
struct State {
    pieces: VecDeque<Vec<u8>>,
    sent: u64,
    /// The position up to which all is written, or dropped after an error.
    done: u64,
    /// The first error, and the position at which its piece starts.
    failure: Option<(u64, Errno)>,
}

impl Relay {
    const fn new() -> Self {
        let state = State { pieces: VecDeque::new(), sent: 0, done: 0, failure: None };
        Self { state: Mutex::new(state), filled: Condvar::new(), emptied: Condvar::new() }
    }

    pub fn start(&'static self, to: impl AsFd + Send + 'static) -> io::Result<()> {
        std::thread::Builder::new().name("quoit-relay".into()).spawn(move || self.serve(to.as_fd())).map(drop)
    }

    fn serve(&self, to: BorrowedFd<'_>) {
        loop {
            let state = self.filled.wait_while(lock(&self.state), |state| state.pieces.is_empty());
            let piece = state.unwrap_or_else(PoisonError::into_inner).pieces.pop_front().unwrap_or_default();
            let written = write_all(to, &piece);
            let mut state = lock(&self.state);
            state.failure = state.failure.or(written.err().map(|errno| (state.done, errno)));
            state.done += piece.len() as u64;
            self.emptied.notify_all();
        }
    }

    /// Queues `piece` for one write, so that the lines of several workers on one pipe do not mix. Gives the position of its end.
    pub fn send(&self, piece: Vec<u8>) -> u64 {
        let mut state = lock(&self.state);
        state.sent += piece.len() as u64;
        state.pieces.push_back(piece);
        self.filled.notify_one();
        state.sent
    }

    /// Whether all before `position` was written, or `None` if the time ran out first.
    pub fn wait_for(&self, position: u64, timeout: Duration) -> Option<io::Result<()>> {
        let waited = self.emptied.wait_timeout_while(lock(&self.state), timeout, |state| state.done < position);
        let state = waited.unwrap_or_else(PoisonError::into_inner).0;
        let failure = state.failure.filter(|failure| failure.0 < position);
        (state.done >= position).then(|| failure.map_or(Ok(()), |failure| Err(failure.1.into())))
    }

    /// Whether all that has been sent so far is out of the way within this time.
    pub fn flush(&self, timeout: Duration) -> bool {
        let sent = lock(&self.state).sent;
        self.wait_for(sent, timeout).is_some()
    }

    /// Whether the backlog is short, or becomes so within this time.
    pub fn has_room(&self, timeout: Duration) -> bool {
        let sent = lock(&self.state).sent;
        self.wait_for(sent.saturating_sub(BACKLOG), timeout).is_some()
    }

    /// A number that rises as long as the reader reads.
    pub fn progress(&self) -> u64 {
        lock(&self.state).done
    }
}

fn write_all(to: BorrowedFd<'_>, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        match rustix::io::write(to, bytes) {
            Ok(len) => bytes = &bytes[len..],
            // The parent may have left the descriptor non-blocking.
            Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(&to, PollFlags::OUT)], None),
            Err(Errno::INTR) => {}
            Err(errno) => return Err(errno),
        }
    }
    Ok(())
}

/// Like [`crate::terminal::note`], but it never waits.
pub fn log(text: impl Display) {
    ERRORS.send(format!("quoit: {}\n", escape(text.to_string())).into());
}
