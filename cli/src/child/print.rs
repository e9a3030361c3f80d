//! Printing results.

use std::io::{self, Write};

use anyhow::Result;
use quoit::Job;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::lease::{self, Cut};
use super::relay::{ERRORS, RESULTS, log};
use super::state;
use crate::output::Unbuffered;

/// Standard output, as a place for results.
#[derive(Debug)]
pub struct Printer(());

impl Printer {
    /// Fails if standard output takes nothing at all.
    pub fn new() -> Result<Self> {
        _ = Unbuffered.write(&[])?;
        Ok(Self(()))
    }

    /// Why no further job should be run for its result, if that can be told beforehand.
    pub fn obstacle(&self) -> Option<String> {
        let stdout = io::stdout();
        let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
        let has_gone = poll(&mut watched, Some(&Timespec::default())) == Ok(1)
            && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP);
        state::failure().or(has_gone.then_some("cannot write to standard output: its reader has gone")).map(Into::into)
    }

    /// Prints a result as whole lines, and holds the message until that is done. Gives `false` if it cannot be
    /// done, and then the worker stops with an error.
    pub fn print(&self, job: &Job<'_>, result: &[u8]) -> bool {
        // On a terminal, what the command said comes before its result.
        ERRORS.flush(lease::period(job) / 10);
        let end = RESULTS.send([result, if result.ends_with(b"\n") { b"" } else { b"\n" }].concat());
        let wait = |nap| RESULTS.wait_for(end, nap);
        let mut printed = lease::hold(job, wait);
        // The result is wanted even if its message has been taken away.
        while matches!(printed, Err(Cut::Lost)) {
            printed = lease::hold(job, wait);
        }
        let cause = match printed {
            Ok(Ok(())) => return true,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "its reader has stalled".into(),
        };
        log(format_args!("{} succeeded, but its result was not printed", job.id()));
        state::fail(format!("cannot write to standard output: {cause}"));
        false
    }
}
