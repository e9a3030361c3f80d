//! `quoit take`.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use quoit::{Consumer, Delivery, Error, Queue};

use crate::exit::Status;
use crate::json::Record;
use crate::outlet::{Format, GLANCE, Outlet, has_left};
use crate::target::{Selection, Target};
use crate::terminal::{count, note, warn};
use crate::{signals, units};

/// The most messages, and about the most bytes, that are held for one write.
const BATCH: (usize, usize) = (64, 4096);

/// Print messages, and finish each once it has been read from a pipe, or written to a file
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  quoit take jobs.quoit --timeout 5s
  quoit take jobs.quoit --all --json > saved.jsonl
  quoit take jobs.quoit --follow --match user=7")]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Take up to this many [default: 1]
    #[arg(short = 'n', long, value_name = "N", group = "amount", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Take all that are ready
    #[arg(long, group = "amount")]
    all: bool,
    /// Go on taking until SIGINT or SIGTERM, or until the queue is closed and has drained
    #[arg(long, group = "amount")]
    follow: bool,
    /// Wait up to this long for each message [default: not at all; with --follow, for ever]
    #[arg(long, value_name = "D", value_parser = units::duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    selection: Selection,
    /// Print a JSON object a line, with whole bodies and all headers
    #[arg(long)]
    json: bool,
    /// Print the exact bytes, with no newline
    #[arg(long, conflicts_with = "json")]
    raw: bool,
    /// Do not wait for a pipe's reader. This is faster, and loses what the reader leaves unread
    #[arg(long)]
    buffered: bool,
}

impl Args {
    fn limit(&self, queue: &Queue) -> Result<usize> {
        Ok(match self.count {
            Some(n) => n as usize,
            // A bound lets `take --all | push` feed the same queue, and still end.
            None if self.all && self.timeout.is_none() => queue.stats()?.ready.max(1),
            None if self.all || self.follow => usize::MAX,
            None => 1,
        })
    }
}

pub fn run(args: Args) -> Result<()> {
    let queue = args.target.open()?;
    let consumer = queue.consumer("quoit take")?.filter(args.selection.filter())?;
    let stopper = consumer.stopper();
    signals::on_stop(move |_| stopper.stop())?;
    let (format, limit) = (Format::new(args.json, args.raw), args.limit(&queue)?);
    let outlet = Outlet::new(Some(&queue), args.buffered);
    let patience = args.timeout.unwrap_or(if args.follow { Duration::MAX } else { Duration::ZERO });

    // A reader takes all that is in a pipe, however little of it it goes on to use.
    let most = if outlet.waits_for_reader() { 1 } else { BATCH.0 };

    let (mut taken, mut text, mut batch) = (0, Vec::new(), Vec::new());
    let mut has_ended = false;
    while taken < limit {
        let mut next = match wait(&queue, &consumer, patience, &outlet) {
            Ok(None) => break,
            Err(Error::Closed { .. }) => {
                has_ended = true;
                break;
            }
            first => first?,
        };
        while let Some(message) = next.take() {
            format.append(message.body(), || Record::of(&message), &mut text);
            batch.push((message, text.len()));
            if batch.len() < most.min(limit - taken) && text.len() < BATCH.1 {
                // An error comes again at the next wait, when nothing is held.
                next = consumer.try_take().unwrap_or(None);
            }
        }
        let (written, outcome) = outlet.deliver(&text, || batch.iter().for_each(|held| _ = held.0.progress()));
        for (message, end) in batch.drain(..) {
            let id = message.id();
            if end > written || (written == 0 && outcome.is_err()) {
                _ = message.release();
                continue;
            }
            taken += 1;
            if let Err(cause) = message.finish() {
                warn(format_args!("message {id} was written, but may be delivered again: {cause}"));
            }
        }
        text.clear();
        if has_left(&outcome) && taken != 0 && outlet.waits_for_reader() {
            // Like `head`, it has had enough, and nothing is lost.
            break;
        }
        outcome
            .map_err(|cause| anyhow!("{cause}; took {}, and the rest stay in the queue", count(taken, "message")))?;
    }

    // Dying of a signal would not give the pipe its size back.
    drop(outlet);
    if !args.follow {
        signals::die_if_stopping();
    }
    if args.follow && has_ended {
        note(format_args!("queue {:?} is closed, and has drained", queue.name()));
    } else if taken == 0 && !signals::stopping() {
        let why = match args.selection.is_everything() {
            _ if has_ended => "is closed, and has drained",
            true if queue.ready().is_ok_and(|ready| ready != 0) => "has no ready message whose turn has come",
            true => "has no ready message",
            false => "has no matching message",
        };
        return Err(Status::Empty.because(format_args!("nothing to take: queue {:?} {why}", queue.name())));
    }
    Ok(())
}

/// The next message. `None` after `patience`, or once there is a signal or nobody left to read.
fn wait<'a>(
    queue: &Queue,
    consumer: &'a Consumer,
    patience: Duration,
    outlet: &Outlet,
) -> quoit::Result<Option<Delivery<'a>>> {
    let start = Instant::now();
    loop {
        match consumer.take_timeout(patience.saturating_sub(start.elapsed()).min(GLANCE)) {
            Err(Error::Stopped) => return Ok(None),
            Err(Error::TimedOut) if start.elapsed() >= patience => {
                // A dead peer's messages, or one that has just fallen due, must not be missed.
                queue.store().maintain()?;
                return consumer.try_take();
            }
            Err(Error::TimedOut) if outlet.is_abandoned() => return Ok(None),
            Err(Error::TimedOut) => {}
            taken => return taken.map(Some),
        }
    }
}
