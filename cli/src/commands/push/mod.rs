//! `quoit push`: turning arguments and input into messages.

mod sender;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use quoit::{Message, limits};

use self::sender::{Reply, Sender};
use crate::exit::Status;
use crate::feed::{Feed, Numbered, check_priority};
use crate::input::Input;
use crate::json::{self, Record};
use crate::receipts::Receipts;
use crate::target::{Target, pair};
use crate::terminal::warn;
use crate::units;

/// Add messages, and print the id of each
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  quoit push jobs.quoit -p 9 --prop user=7 'resize cat.png'
  quoit push orders.quoit --group account-7 --dedup order-17 pay
  find . -name '*.png' | quoit push jobs.quoit
  quoit push jobs.quoit --file cat.png --result > small.png")]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// A message each. With none, each non-empty line of standard input is one
    #[arg(conflicts_with_all = ["file", "jsonl"])]
    body: Vec<OsString>,
    /// Push this file's exact bytes as one message; `-` is standard input
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
    /// Read a JSON object a line, as `--json` prints them. The flags fill in what a line leaves out
    #[arg(long)]
    jsonl: bool,
    #[command(flatten)]
    headers: Headers,
    /// Give up after waiting this long for room, or for a result [default: wait for ever]
    #[arg(long, value_name = "D", value_parser = units::duration)]
    timeout: Option<Duration>,
    /// Wait for the worker's result, and print that instead of the id
    #[arg(long)]
    result: bool,
    /// Print a JSON object for each message: its "id", and whether it was a "duplicate". For JSON input, see --jsonl
    #[arg(long, conflicts_with = "result")]
    json: bool,
}

#[derive(Debug, clap::Args)]
struct Headers {
    /// From 1, the lowest, to 10 [default: 5]
    #[arg(short, long, value_name = "1..10", allow_negative_numbers = true)]
    priority: Option<i64>,
    /// Print an id only once its message is on the disk, and refuse a store in memory [default: the queue's setting]
    #[arg(long)]
    persistent: bool,
    /// Do not wait for the disk; a power cut may lose the message [default: the queue's setting]
    #[arg(long, conflicts_with = "persistent")]
    transient: bool,
    /// Deliver no sooner than this
    #[arg(long, value_name = "D", value_parser = units::duration)]
    delay: Option<Duration>,
    /// Drop the message if it has not been taken by then; 0 is never
    #[arg(long, value_name = "D", value_parser = units::duration)]
    ttl: Option<Duration>,
    /// Your own name for the message
    #[arg(long, value_name = "K")]
    key: Option<String>,
    /// An ordered group: its messages are delivered one at a time, in order
    #[arg(long, value_name = "G", allow_negative_numbers = true)]
    group: Option<String>,
    /// The de-duplication key of one message. If the queue knows it, nothing is added, and the first id is printed
    #[arg(long, value_name = "K", allow_negative_numbers = true)]
    dedup: Option<String>,
    /// A text property; repeat it for several
    #[arg(long, value_name = "K=V", value_parser = pair)]
    prop: Vec<(String, String)>,
    /// Store the body compressed; takers get the plain bytes
    #[arg(long)]
    compress: bool,
}

impl Headers {
    /// Sets all but the priority, and what `line` has a word of its own on.
    fn apply(&self, mut message: Message<'static>, line: Option<&Record>) -> Message<'static> {
        let open = |is_unset: fn(&Record) -> bool| line.is_none_or(is_unset);
        if self.persistent && open(|line| line.persistent.is_none()) {
            message = message.persistent();
        }
        if self.transient && open(|line| line.persistent.is_none()) {
            message = message.transient();
        }
        if self.compress && open(|line| line.compressed.is_none()) {
            message = message.compress();
        }
        message = self.delay.filter(|_| open(|line| line.due_at.is_none())).into_iter().fold(message, Message::delay);
        message = self.ttl.filter(|_| open(|line| line.expires_at.is_none())).into_iter().fold(message, Message::ttl);
        message = self.key.iter().fold(message, Message::key);
        message = self.group.iter().fold(message, Message::group);
        message = self.dedup.iter().fold(message, Message::dedup);
        self.prop.iter().fold(message, |message, (name, value)| message.property(name, value.as_str()))
    }

    fn plain(&self, number: u64, body: Vec<u8>) -> Numbered {
        let message = self.apply(body.into(), None).start_clock();
        let message = self.priority.iter().fold(message, |message, &priority| message.priority(priority as i32));
        Numbered { number, message, has_dedup: self.dedup.is_some() }
    }

    fn json(&self, number: u64, line: &[u8]) -> Result<Option<Numbered>> {
        let Some(mut record) = json::parse_line::<Record>(line)? else { return Ok(None) };
        record.priority = record.priority.filter(|&own| check_priority(own, Some(number))).or(self.priority);
        let message = record.to_message(|message| self.apply(message, Some(&record)))?.start_clock();
        Ok(Some(Numbered { number, message, has_dedup: self.dedup.is_some() || record.dedup.is_some() }))
    }
}

pub fn run(Args { target, body, file, jsonl, mut headers, timeout, result, json }: Args) -> Result<()> {
    let only_one = headers.dedup.is_some();
    if only_one && body.len() > 1 {
        return Err(one_key_for_many());
    }
    headers.priority = headers.priority.filter(|&priority| check_priority(priority, None));
    let queue = target.open()?;
    // The store may grow while the input is read.
    let limit = || if headers.compress { limits::DECOMPRESSED } else { queue.store().max_body() };
    let by_lines = jsonl || (file.is_none() && body.is_empty());
    let reply = match (result, &file) {
        (false, _) if json => Reply::Json,
        (false, _) => Reply::Id,
        (true, Some(_)) if !jsonl => Reply::ExactResult,
        (true, _) => Reply::ResultLine,
    };
    let receipts = Receipts::new("pushed", "message", by_lines, body.len());
    let mut sender = Sender::new(Feed { producer: queue.producer()?, timeout }, reply, receipts);

    if jsonl {
        let (input, limit) = (Input::open(file.as_deref())?, || json::longest_line(limit()));
        send_lines(&mut sender, input, only_one, limit, |number, line| headers.json(number, line))?;
    } else if by_lines {
        send_lines(&mut sender, Input::open(None)?, only_one, limit, |number, line| {
            if number == 1 && line.ends_with(b"\r") {
                warn("the input seems to end its lines with CR alone, but is split only at LF");
            }
            if number == 1 && json && json::parse_line::<Record>(line).is_ok_and(|record| record.is_some()) {
                warn("each line is pushed whole, as a body: --json is for the output, and --jsonl reads JSON");
            }
            Ok(Some(headers.plain(number, line.into())))
        })?;
    } else if file.is_some() {
        sender.send(&[headers.plain(1, Input::open(file.as_deref())?.read_all(limit)?)])?;
    } else {
        sender
            .send(&(1..).zip(body).map(|(number, body)| headers.plain(number, body.into_vec())).collect::<Vec<_>>())?;
    }
    sender.finish()
}

/// All but the first would be dropped as its duplicates.
fn one_key_for_many() -> anyhow::Error {
    Status::Usage.because("--dedup names one message, and there are more: give each its own \"dedup\" with --jsonl")
}

/// Sends whatever has arrived as one batch, before it waits for more. If there may be `only_one` message, that waits for
/// the end of the input.
fn send_lines(
    sender: &mut Sender,
    input: Input,
    only_one: bool,
    limit: impl Fn() -> usize,
    parse: impl Fn(u64, &[u8]) -> Result<Option<Numbered>>,
) -> Result<()> {
    let (mut lines, mut batch) = (input.lines(limit()), Vec::<Numbered>::new());
    while lines.fill().map_err(|error| sender.receipts.stopped_at(lines.number() + 1, error))? {
        lines.limit = limit();
        let parsed = lines.each_buffered(|number, line| {
            batch.extend(parse(number, line)?);
            if only_one && batch.len() > 1 { Err(one_key_for_many()) } else { Ok(()) }
        });
        if !only_one {
            sender.send(&batch)?;
            batch.clear();
        }
        parsed.map_err(|error| sender.receipts.stopped_at(lines.number(), error))?;
    }
    sender.send(&batch)
}
