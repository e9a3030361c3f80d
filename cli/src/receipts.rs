//! What `push` and `publish` print about what they have sent, and how they say where they stopped.

use std::io::{self, ErrorKind, Write};

use anyhow::{Result, anyhow, bail};
use quoit::Error;

use crate::exit::reword;
use crate::output::{self, Output};
use crate::terminal::count;

/// Standard output, and a count of what has been sent.
#[derive(Debug)]
pub struct Receipts {
    /// What is done to an item, such as "pushed".
    verb: &'static str,
    /// What an item is, such as "message".
    noun: &'static str,
    /// What the items' numbers count, unless there is only one item.
    pub unit: Option<&'static str>,
    /// The first error stops the printing, and not the sending.
    out: io::Result<Output>,
    /// This counts duplicates too.
    pub sent: usize,
}

impl Receipts {
    /// For items that are lines of input, or else this many `bodies` among the arguments.
    pub fn new(verb: &'static str, noun: &'static str, by_lines: bool, bodies: usize) -> Self {
        let unit = if by_lines { Some("line") } else { (bodies > 1).then_some("body") };
        Self { verb, noun, unit, out: Ok(output::stdout()), sent: 0 }
    }

    pub fn print(&mut self, write: impl FnOnce(&mut Output) -> io::Result<()>) {
        if let Ok(out) = &mut self.out
            && let Err(cause) = write(out).and_then(|()| out.flush())
        {
            self.out = Err(cause);
        }
    }

    /// Such as `pushed 3 messages`.
    pub fn tally(&self) -> String {
        format!("{} {}", self.verb, count(self.sent, self.noun))
    }

    /// Adds to `error` where the sending stopped, and what came before.
    pub fn stopped_at(&self, number: u64, error: anyhow::Error) -> anyhow::Error {
        let Some(unit) = self.unit else { return error };
        let rest = match (error.downcast_ref(), self.sent) {
            (Some(Error::SyncFailed { .. }), _) => format!("{} before it; later ones are in doubt", self.tally()),
            (Some(Error::Replaced { .. }), 1..) => {
                format!("{} into the old file, and none from there on", self.tally())
            }
            (_, 0) => format!("nothing was {}", self.verb),
            _ => format!("{} before it, and none from there on", self.tally()),
        };
        reword(&error, format_args!("{unit} {number}: {error:#}; {rest}"))
    }

    /// Fails if anything could not be printed.
    pub fn ensure_printed(&self) -> Result<()> {
        self.out.as_ref().map(drop).map_err(|cause| anyhow!("{cause}; {}", self.tally()))
    }

    /// Fails if anything could not be printed, unless that is because the reader has gone.
    pub fn finish(&self) -> Result<()> {
        match &self.out {
            Err(cause) if cause.kind() != ErrorKind::BrokenPipe => bail!("{cause}; {} all the same", self.tally()),
            _ => Ok(()),
        }
    }
}
