//! `quoit publish`.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use quoit::Error;
use quoit::topic::Publisher;

use crate::exit::Status;
use crate::input::Input;
use crate::json::{self, TopicRecord};
use crate::receipts::Receipts;
use crate::target::open_store;
use crate::terminal::{note, warn};
use crate::topics::TopicTarget;
use crate::units::{self, show_duration};

/// A wait for room that lasts this long is explained.
const LONG_WAIT: Duration = Duration::from_secs(1);
/// The least time between two such notes.
const QUIET: Duration = Duration::from_secs(60);

/// Add records to a topic, and print the offset of each
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  quoit publish feed.quoit -t ticks 'ALPHA 101.5'
  tail -f trades.log | quoit publish feed.quoit -t ticks")]
pub struct Args {
    #[command(flatten)]
    target: TopicTarget,
    /// A record each. With none, each non-empty line of standard input is one
    #[arg(conflicts_with_all = ["file", "jsonl"])]
    body: Vec<OsString>,
    /// Publish this file's exact bytes as one record; `-` is standard input
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
    /// Read a JSON object a line, as `subscribe --json` prints them
    #[arg(long)]
    jsonl: bool,
    /// Give up after waiting this long for room for a record [default: wait for ever]
    #[arg(long, value_name = "D", value_parser = units::duration)]
    timeout: Option<Duration>,
    /// Print a JSON object with the "offset" of each record. For JSON input, see --jsonl
    #[arg(long)]
    json: bool,
}

/// A body, with the number of the line or argument that it came from.
type Numbered = (u64, Vec<u8>);

pub fn run(Args { target, body, file, jsonl, timeout, json }: Args) -> Result<()> {
    let topic = open_store(&target.store)?.topic(&target.topic)?;
    let (limit, by_lines) = (topic.max_record(), jsonl || (file.is_none() && body.is_empty()));
    let mut sender = Sender {
        publisher: topic.publisher()?,
        timeout: timeout.unwrap_or(Duration::MAX),
        as_json: json,
        receipts: Receipts::new("published", "record", by_lines, body.len()),
        explained: None,
    };

    if jsonl {
        sender.send_lines(Input::open(file.as_deref())?, json::longest_line(limit), |_, line| {
            json::parse_line::<TopicRecord>(line)?.map(|record| record.bytes()).transpose()
        })?;
    } else if by_lines {
        sender.send_lines(Input::open(None)?, limit, |number, line| {
            if number == 1 && line.ends_with(b"\r") {
                warn("the input seems to end its lines with CR alone, but is split only at LF");
            }
            if number == 1 && json && json::parse_line::<TopicRecord>(line).is_ok_and(|record| record.is_some()) {
                warn("each line is published whole, as a body: --json is for the output, and --jsonl reads JSON");
            }
            Ok(Some(line.into()))
        })?;
    } else if file.is_some() {
        sender.send(&[(1, Input::open(file.as_deref())?.read_all(|| limit)?)])?;
    } else {
        sender.send(&(1..).zip(body.into_iter().map(OsString::into_vec)).collect::<Vec<_>>())?;
    }
    sender.receipts.finish()
}

struct Sender {
    publisher: Publisher,
    /// The longest wait for room for one record.
    timeout: Duration,
    as_json: bool,
    receipts: Receipts,
    /// When it last said why it waits.
    explained: Option<Instant>,
}

impl Sender {
    /// Sends whatever has arrived as one batch, before it waits for more.
    fn send_lines(
        &mut self,
        input: Input,
        limit: usize,
        parse: impl Fn(u64, &[u8]) -> Result<Option<Vec<u8>>>,
    ) -> Result<()> {
        let mut lines = input.lines(limit);
        while lines.fill().map_err(|error| self.receipts.stopped_at(lines.number() + 1, error))? {
            let mut batch = Vec::new();
            let parsed = lines.each_buffered(|number, line| {
                batch.extend(parse(number, line)?.map(|body| (number, body)));
                Ok(())
            });
            self.send(&batch)?;
            parsed.map_err(|error| self.receipts.stopped_at(lines.number(), error))?;
        }
        Ok(())
    }

    /// Publishes all of `batch` in order. What fits at once shares a sync, and its offsets are printed before any wait.
    fn send(&mut self, mut batch: &[Numbered]) -> Result<()> {
        while let Some(last) = batch.last() {
            let mut offsets = Vec::new();
            self.publisher.set_timeout(Duration::ZERO);
            let sent = match self.publisher.publish_batch(batch.iter().map(|numbered| &numbered.1), &mut offsets) {
                Err(Error::Full) if offsets.is_empty() => {
                    self.patiently(&batch[0].1).map(|offset| offsets.push(offset))
                }
                Ok(()) | Err(Error::Full) => Ok(()),
                Err(error @ (Error::SyncFailed { .. } | Error::Replaced { .. })) => {
                    // They may be read, but an offset would promise that they are kept.
                    offsets.clear();
                    Err(error.into())
                }
                Err(error) => Err(error.into()),
            };
            self.receipts.sent += offsets.len();
            batch = &batch[offsets.len()..];
            self.receipts.print(|out| {
                offsets.iter().try_for_each(|offset| match self.as_json {
                    true => json::write_line(out, &serde_json::json!({ "offset": offset })),
                    false => writeln!(out, "{offset}"),
                })
            });
            sent.map_err(|error| self.receipts.stopped_at(batch.first().unwrap_or(last).0, error))?;
        }
        Ok(())
    }

    /// Publishes a record that has found no room. It says who holds that if the wait is long, or in vain.
    fn patiently(&mut self, body: &[u8]) -> Result<u64> {
        let (topic, start) = (self.publisher.topic().clone(), Instant::now());
        loop {
            self.publisher.set_timeout(self.timeout.saturating_sub(start.elapsed()).min(LONG_WAIT));
            match self.publisher.publish(body) {
                Err(Error::Full | Error::TimedOut) if start.elapsed() >= self.timeout => break,
                Err(Error::Full | Error::TimedOut) if self.explained.is_some_and(|last| last.elapsed() < QUIET) => {}
                Err(Error::Full | Error::TimedOut) => {
                    note(format_args!("waiting for room in topic {:?}: {}", topic.name(), topic.why_full()?));
                    self.explained = Some(Instant::now());
                }
                published => return Ok(published?),
            }
        }
        // A dead publisher may be what holds the room.
        topic.store().maintain()?;
        match self.publisher.try_publish(body) {
            Err(Error::Full) => {
                let waited = Some(self.timeout).filter(|timeout| !timeout.is_zero());
                let waited = waited.map(|timeout| format!(" after {}", show_duration(timeout))).unwrap_or_default();
                Err(Status::Full.because(format_args!(
                    "topic {:?} is full{waited}: {}",
                    topic.name(),
                    topic.why_full()?
                )))
            }
            published => Ok(published?),
        }
    }
}
