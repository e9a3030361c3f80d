//! Pushing messages, and printing their ids or results.

use std::collections::VecDeque;
use std::io::Write;
use std::time::Duration;

use anyhow::{Result, bail};
use quoit::{Error, Id, Outcome, Ticket};

use crate::feed::{Feed, Numbered, Pushed};
use crate::json::write_line;
use crate::receipts::Receipts;
use crate::terminal::note;
use crate::units::show_duration;

/// The most results awaited at once. Each keeps a slot and its heap until it is printed.
const WINDOW: usize = 64;

/// What is printed for a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Id,
    /// Its id, and whether it was a duplicate.
    Json,
    /// Its result, with a newline if that lacks one.
    ResultLine,
    ExactResult,
}

#[derive(Debug)]
pub struct Sender {
    feed: Feed,
    reply: Reply,
    pub receipts: Receipts,
    without_result: usize,
}

impl Sender {
    pub fn new(feed: Feed, reply: Reply, receipts: Receipts) -> Self {
        Self { feed, reply, receipts, without_result: 0 }
    }

    /// Pushes all of `batch` in order, and prints the replies.
    pub fn send(&mut self, mut batch: &[Numbered]) -> Result<()> {
        if matches!(self.reply, Reply::ResultLine | Reply::ExactResult) {
            return self.submit(batch);
        }
        let (mut answers, as_json) = (Vec::new(), self.reply == Reply::Json);
        while let Some(last) = batch.last() {
            let pushed = self.feed.push_some(batch, &mut answers);
            for (sent, answer) in batch.iter().zip(&answers).filter(|pair| pair.1.duplicate) {
                self.note_duplicate(sent.number, answer.id);
            }
            self.receipts.sent += answers.len();
            batch = &batch[answers.len()..];
            self.receipts.print(|out| {
                answers.iter().try_for_each(|Pushed { id, duplicate }| match as_json {
                    true => write_line(out, &serde_json::json!({ "id": id.to_string(), "duplicate": duplicate })),
                    false => writeln!(out, "{id}"),
                })
            });
            answers.clear();
            pushed.map_err(|error| self.receipts.stopped_at(batch.first().unwrap_or(last).number, error))?;
        }
        Ok(())
    }

    fn note_duplicate(&self, number: u64, first: Id) {
        let place = self.receipts.unit.map(|unit| format!("{unit} {number}: ")).unwrap_or_default();
        note(format_args!("{place}a duplicate of message {first}, so nothing was added"));
    }

    fn submit(&mut self, batch: &[Numbered]) -> Result<()> {
        let mut tickets = VecDeque::new();
        let mut stopped = Ok(());
        for sent @ Numbered { number, message, .. } in batch {
            let submitted = loop {
                // Our own tickets may be what fills the store, so none is kept through a wait for room.
                if tickets.is_empty() {
                    break self.feed.patiently(|producer, timeout| producer.submit_timeout(message.clone(), timeout));
                }
                match (tickets.len() < WINDOW).then(|| self.feed.producer.try_submit(message.clone())) {
                    None | Some(Err(Error::Full)) => tickets.pop_front().map_or(Ok(()), |t| self.redeem(t))?,
                    Some(submitted) => break submitted.map_err(Into::into),
                }
            };
            match submitted {
                Ok(ticket) => {
                    let duplicate = self.feed.was_duplicate(sent);
                    if duplicate {
                        self.note_duplicate(*number, ticket.id());
                    }
                    tickets.push_back((ticket, duplicate));
                }
                Err(error) => {
                    stopped = Err(self.receipts.stopped_at(*number, error));
                    break;
                }
            }
            self.receipts.sent += 1;
        }
        tickets.into_iter().try_for_each(|ticket| self.redeem(ticket)).and(stopped)
    }

    /// Waits for a result, and prints it.
    fn redeem(&mut self, (ticket, duplicate): (Ticket, bool)) -> Result<()> {
        let (id, timeout) = (ticket.id(), self.feed.timeout.unwrap_or(Duration::MAX));
        let fate = match ticket.wait_timeout(timeout) {
            Ok(Outcome::Finished(mut result)) => {
                if self.reply == Reply::ResultLine && !result.ends_with(b"\n") {
                    result.push(b'\n');
                }
                self.receipts.print(|out| out.write_all(&result));
                return self.receipts.ensure_printed();
            }
            Ok(Outcome::Dead(reason, None)) => format!("is a dead letter: {reason}"),
            Ok(Outcome::Dead(reason, Some(text))) => format!("is a dead letter: {reason}: {}", text.trim_end()),
            Ok(Outcome::ResultLost) if duplicate => {
                "has ended, and its result is not kept; see `set --keep-results`".into()
            }
            Ok(Outcome::ResultLost) => "was finished, but the store had no room for its result".into(),
            Ok(Outcome::Expired) => "expired".into(),
            Ok(_) => "was removed".into(),
            Err(Error::TimedOut) => {
                let (waited, tally) = (show_duration(timeout), self.receipts.tally());
                bail!("timed out: message {id} has no result after {waited}, and stays in the queue; {tally}")
            }
            Err(error) => return Err(error.into()),
        };
        note(format_args!("message {id} {fate}"));
        self.without_result += 1;
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        self.receipts.finish()?;
        if self.without_result != 0 {
            bail!("no result for {} of {}", self.without_result, self.receipts.sent);
        }
        Ok(())
    }
}
