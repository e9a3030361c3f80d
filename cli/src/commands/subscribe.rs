//! `quoit subscribe`.

use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Result, anyhow};
use quoit::topic::{Record, Start, Subscriber};
use quoit::{Error, Store};

use crate::exit::Status;
use crate::json::TopicRecord;
use crate::outlet::{Format, GLANCE, Outlet, has_left};
use crate::target::{open_store, open_to_read};
use crate::terminal::{count, warn};
use crate::topics::TopicTarget;
use crate::{signals, units};

/// The most records, and about the most bytes, that are held for one write.
const BATCH: (u64, usize) = (1024, 4096);
/// A smaller number is not a time in milliseconds: it would be before 1973.
const LEAST_MILLIS: u64 = 100_000_000_000;

/// Print a topic's records. A named subscriber commits each once it has been read from a pipe, or written to a file
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  quoit subscribe feed.quoit -t ticks --as risk --follow
  quoit subscribe feed.quoit -t ticks --from end --follow
  quoit subscribe feed.quoit -t ticks --since 10m --all --json")]
pub struct Args {
    #[command(flatten)]
    target: TopicTarget,
    /// Go on where this subscriber left off; a new one is made. Publishers wait for it until it is deleted
    #[arg(long = "as", value_name = "SUBSCRIBER")]
    name: Option<String>,
    /// Begin here. This moves a named subscriber [default: where it left off, or else the start]
    #[arg(long, value_name = "start|end|OFFSET", value_parser = place, allow_negative_numbers = true)]
    from: Option<Start>,
    /// Begin this long ago, or at a UTC time like 2030-01-31T12:00:00Z, or at a time in Unix milliseconds
    #[arg(long, value_name = "D|TIME", value_parser = moment, conflicts_with = "from")]
    since: Option<Start>,
    /// Print up to this many; 0 only makes or moves the subscriber [default: 1]
    #[arg(short = 'n', long, value_name = "N", group = "amount")]
    count: Option<u64>,
    /// Print all that have been published
    #[arg(long, group = "amount")]
    all: bool,
    /// Go on printing until SIGINT or SIGTERM
    #[arg(long, group = "amount")]
    follow: bool,
    /// Wait up to this long for each record [default: not at all; with --follow, for ever]
    #[arg(long, value_name = "D", value_parser = units::duration)]
    timeout: Option<Duration>,
    /// Print a JSON object a line, with the "offset", the "timestamp", and how many records were "missed" before it
    #[arg(long)]
    json: bool,
    /// Print the exact bytes, with no newline
    #[arg(long, conflicts_with = "json")]
    raw: bool,
    /// Do not wait for a pipe's reader. This is faster, and commits what the reader leaves unread
    #[arg(long)]
    buffered: bool,
}

fn place(text: &str) -> Result<Start, &'static str> {
    match text {
        "start" => Ok(Start::Oldest),
        "end" => Ok(Start::End),
        _ => {
            text.parse().map(Start::Offset).map_err(|_| "expected `start`, `end` or an offset; for a time, see --since")
        }
    }
}

fn moment(text: &str) -> Result<Start, &'static str> {
    let millis = |span: Duration| span.as_millis().try_into().unwrap_or(u64::MAX);
    let ago = || Some(units::now_ms().saturating_sub(millis(units::duration(text).ok()?)));
    let utc = || humantime::parse_rfc3339_weak(text).ok()?.duration_since(UNIX_EPOCH).ok().map(millis);
    let time = match text.parse::<u64>() {
        Ok(number) => Some(number).filter(|&number| number >= LEAST_MILLIS),
        Err(_) => utc().or_else(ago),
    };
    time.map(Start::Time)
        .ok_or("expected a duration like 10m, a UTC time like 2030-01-31T12:00:00Z, or Unix milliseconds")
}

impl Args {
    /// The subscriber, at the first record to print.
    fn open(&self) -> Result<Subscriber> {
        let TopicTarget { store, topic } = &self.target;
        let start = self.from.or(self.since);
        let Some(name) = &self.name else {
            let mut reader = open_to_read(Store::options(), store)?.topic(topic)?.reader()?;
            start.map(|start| reader.seek(start)).transpose()?;
            return Ok(reader);
        };
        let topic = open_store(store)?.topic(topic)?;
        if let Some(start @ Start::Offset(_)) = start {
            // A wrong offset must not leave a new subscriber behind, for publishers to wait for.
            topic.reader()?.seek(start)?;
        }
        let mut subscriber = topic.subscriber(name)?.manual_commit();
        start.map(|start| subscriber.seek(start)).transpose()?;
        Ok(subscriber)
    }
}

/// Records that have been read, and are yet to be written.
struct Batch {
    format: Format,
    text: Vec<u8>,
    /// For each, where its text ends, and the offset after it.
    ends: Vec<(usize, u64)>,
}

impl Batch {
    fn add(&mut self, record: Record<'_>) {
        if record.missed() != 0 {
            let (missed, offset) = (count(record.missed() as usize, "record"), record.offset());
            warn(format_args!("missed {missed} before offset {offset}: overwritten, or damaged"));
        }
        self.format.append(&record, || TopicRecord::of(&record), &mut self.text);
        self.ends.push((self.text.len(), record.offset() + 1));
    }
}

pub fn run(args: Args) -> Result<()> {
    let mut subscriber = args.open()?;
    let (stopper, start) = (subscriber.stopper(), subscriber.offset());
    signals::on_stop(move |_| stopper.stop())?;
    // With no name there is nothing to commit, and so no reason to wait for the reader.
    let outlet = Outlet::new(None, args.buffered || args.name.is_none());
    let patience = args.timeout.unwrap_or(if args.follow { Duration::MAX } else { Duration::ZERO });
    let limit = args.count.unwrap_or(if args.all || args.follow { u64::MAX } else { 1 });
    // A bound lets `subscribe --all | publish` feed the same topic, and still end.
    let end = if args.all && args.timeout.is_none() { subscriber.topic().stats()?.next_offset } else { u64::MAX };
    // A reader takes all that is in a pipe, however little of it it goes on to use.
    let most = if outlet.waits_for_reader() { 1 } else { BATCH.0 };

    let mut batch = Batch { format: Format::new(args.json, args.raw), text: Vec::new(), ends: Vec::new() };
    let mut printed = 0;
    while printed < limit && subscriber.offset() < end && wait(&mut subscriber, patience, &outlet, &mut batch)? {
        // An error comes again at the next wait, when all before it has been printed.
        while (batch.ends.len() as u64) < most.min(limit - printed)
            && batch.text.len() < BATCH.1
            && subscriber.offset() < end
            && let Ok(Some(record)) = subscriber.try_read()
        {
            batch.add(record);
        }
        let (written, outcome) = outlet.deliver(&batch.text, || {});
        let whole =
            if written == 0 && outcome.is_err() { 0 } else { batch.ends.partition_point(|end| end.0 <= written) };
        if let Some(&(_, offset)) = batch.ends[..whole].last() {
            subscriber.commit_to(offset)?;
        }
        printed += whole as u64;
        if has_left(&outcome) && (args.name.is_none() || (printed != 0 && outlet.waits_for_reader())) {
            // Like `head`, it has had enough, and nothing is lost.
            return Ok(());
        }
        outcome.map_err(|cause| anyhow!("{cause}; printed {}", count(printed as usize, "record")))?;
        if whole < batch.ends.len() {
            // A signal has come. No later record may be committed.
            break;
        }
        batch.text.clear();
        batch.ends.clear();
    }

    // Dying of a signal would not give the pipe its size back.
    drop(outlet);
    if !args.follow {
        signals::die_if_stopping();
    }
    if printed == 0 && limit != 0 && !signals::stopping() {
        let topic = subscriber.topic().name();
        return Err(Status::Empty
            .because(format_args!("nothing to read: topic {topic:?} has no record from offset {start} on")));
    }
    Ok(())
}

/// Adds the next record to `batch`. It gives false after `patience`, or once there is a signal or nobody left to read.
fn wait(subscriber: &mut Subscriber, patience: Duration, outlet: &Outlet, batch: &mut Batch) -> quoit::Result<bool> {
    let start = Instant::now();
    while !signals::stopping() {
        subscriber.set_timeout(patience.saturating_sub(start.elapsed()).min(GLANCE));
        match subscriber.read() {
            Err(Error::TimedOut) if start.elapsed() < patience && !outlet.is_abandoned() => {}
            Err(Error::TimedOut | Error::Stopped) => break,
            read => return read.map(|record| batch.add(record)).map(|()| true),
        }
    }
    Ok(false)
}
