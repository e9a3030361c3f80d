//! Pushing messages, and printing their ids or results.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use quoit::{Error, Outcome, Ticket};

use crate::feed::{Feed, Numbered};
use crate::output::{self, Output};
use crate::terminal::{count, note};
use crate::units::show_duration;

/// The most results awaited at once. Each keeps a slot and its heap until it is printed.
const WINDOW: usize = 64;

/// What is printed for a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Id,
    /// Its result, with a newline if that lacks one.
    ResultLine,
    ExactResult,
}

#[derive(Debug)]
pub struct Sender {
    feed: Feed,
    reply: Reply,
    /// What the messages' numbers count, unless there is only one message.
    unit: Option<&'static str>,
    /// The first error stops the printing of ids, and not the pushing.
    out: io::Result<Output>,
    pushed: usize,
    without_result: usize,
}

impl Sender {
    pub fn new(feed: Feed, reply: Reply, unit: Option<&'static str>) -> Self {
        Self { feed, reply, unit, out: Ok(output::stdout()), pushed: 0, without_result: 0 }
    }

    /// Pushes all of `batch` in order, and prints the replies.
    pub fn send(&mut self, mut batch: &[Numbered]) -> Result<()> {
        if self.reply != Reply::Id {
            return self.submit(batch);
        }
        let mut ids = Vec::new();
        while let Some(last) = batch.last() {
            let pushed = self.feed.push_some(batch, &mut ids);
            self.pushed += ids.len();
            batch = &batch[ids.len()..];
            self.print(|out| ids.drain(..).try_for_each(|id| writeln!(out, "{id}")));
            ids.clear();
            pushed.map_err(|error| self.stopped_at(batch.first().unwrap_or(last).0, error))?;
        }
        Ok(())
    }

    fn submit(&mut self, batch: &[Numbered]) -> Result<()> {
        let mut tickets = VecDeque::new();
        let mut stopped = Ok(());
        for (number, message) in batch {
            let submitted = loop {
                // Our own tickets may be what fills the store, so none is kept through a wait for room.
                if tickets.is_empty() {
                    break self.feed.patiently(|producer, timeout| producer.submit_timeout(message.clone(), timeout));
                }
                match (tickets.len() < WINDOW).then(|| self.feed.producer.try_submit(message.clone())) {
                    None | Some(Err(Error::Full)) => tickets.pop_front().map_or(Ok(()), |t| self.redeem(&t))?,
                    Some(submitted) => break submitted.map_err(Into::into),
                }
            };
            match submitted {
                Ok(ticket) => tickets.push_back(ticket),
                Err(error) => {
                    stopped = Err(self.stopped_at(*number, error));
                    break;
                }
            }
            self.pushed += 1;
        }
        tickets.into_iter().try_for_each(|ticket| self.redeem(&ticket)).and(stopped)
    }

    /// Waits for a result, and prints it.
    fn redeem(&mut self, ticket: &Ticket) -> Result<()> {
        let (id, timeout) = (ticket.id(), self.feed.timeout.unwrap_or(Duration::MAX));
        let fate = match ticket.wait_timeout(timeout) {
            Ok(Outcome::Finished(mut result)) => {
                if self.reply == Reply::ResultLine && !result.ends_with(b"\n") {
                    result.push(b'\n');
                }
                self.print(|out| out.write_all(&result));
                return self.out.as_ref().map(drop).map_err(|cause| anyhow!("{cause}; {}", self.tally()));
            }
            Ok(Outcome::Dead(reason, None)) => format!("is a dead letter: {reason}"),
            Ok(Outcome::Dead(reason, Some(text))) => format!("is a dead letter: {reason}: {}", text.trim_end()),
            Ok(Outcome::ResultLost) => "was finished, but the store had no room for its result".into(),
            Ok(Outcome::Expired) => "expired".into(),
            Ok(_) => "was removed".into(),
            Err(Error::TimedOut) => {
                let waited = show_duration(timeout);
                bail!("timed out: message {id} has no result after {waited}, and stays in the queue; {}", self.tally())
            }
            Err(error) => return Err(error.into()),
        };
        note(format_args!("message {id} {fate}"));
        self.without_result += 1;
        Ok(())
    }

    fn print(&mut self, write: impl FnOnce(&mut Output) -> io::Result<()>) {
        if let Ok(out) = &mut self.out
            && let Err(cause) = write(out).and_then(|()| out.flush())
        {
            self.out = Err(cause);
        }
    }

    fn tally(&self) -> String {
        format!("pushed {}", count(self.pushed, "message"))
    }

    /// Adds to `error` where the pushing stopped, and what came before.
    pub fn stopped_at(&self, number: u64, error: anyhow::Error) -> anyhow::Error {
        let Some(unit) = self.unit else { return error };
        let rest = match (error.downcast_ref(), self.pushed) {
            (Some(Error::SyncFailed { .. }), _) => format!("{} before it; later ones are in doubt", self.tally()),
            (Some(Error::Replaced { .. }), 1..) => {
                format!("{} into the old file, and none from there on", self.tally())
            }
            (_, 0) => "nothing was pushed".into(),
            _ => format!("{} before it, and none from there on", self.tally()),
        };
        crate::exit::reword(&error, format_args!("{unit} {number}: {error:#}; {rest}"))
    }

    pub fn finish(self) -> Result<()> {
        match &self.out {
            Err(cause) if cause.kind() != ErrorKind::BrokenPipe => bail!("{cause}; {} all the same", self.tally()),
            _ if self.without_result != 0 => bail!("no result for {} of {}", self.without_result, self.pushed),
            _ => Ok(()),
        }
    }
}
