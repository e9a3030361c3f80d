//! `quoit watch`.

use std::io::Write;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use quoit::{Error, Event, EventKind, Notice};
use serde::Serialize;

use crate::json::{self, Record};
use crate::output::{self, Output};
use crate::signals;
use crate::target::{Selection, Target, open_store};
use crate::terminal::{count, escape, note, preview};

const KINDS: [EventKind; 3] = [EventKind::Push, EventKind::Take, EventKind::Finish];
/// Characters of a body that a line shows.
const PREVIEW: usize = 60;

/// Print pushes, takes and finishes as they happen, without taking anything
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  quoit watch jobs.quoit --event finish --match customer=7")]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Watch every queue of the store
    #[arg(long, conflicts_with = "queue")]
    all_queues: bool,
    /// Only this kind of event; repeat it for several
    #[arg(long, value_name = "KIND", value_parser = kind())]
    event: Vec<EventKind>,
    #[command(flatten)]
    selection: Selection,
    /// Exit after this many events
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Print a JSON object a line, with whole bodies and all headers
    #[arg(long)]
    json: bool,
}

fn kind() -> impl TypedValueParser<Value = EventKind> {
    PossibleValuesParser::new(["push", "take", "finish"])
        .try_map(|name| KINDS.into_iter().find(|kind| kind.to_string() == name).ok_or("there is no such event"))
}

#[derive(Serialize)]
struct Line {
    event: String,
    timestamp: u64,
    /// If not, the message had gone, and this is only the start of its body or headers.
    complete: bool,
    #[serde(flatten)]
    message: Record,
}

fn show(out: &mut Output, event: &Event, as_json: bool) -> std::io::Result<()> {
    let (kind, timestamp, complete) = (event.kind(), event.timestamp(), event.body().is_some());
    if as_json {
        return json::write_line(
            out,
            &Line { event: kind.to_string(), timestamp, complete, message: Record::of(event) },
        );
    }
    // The formatter stops at the year 9999.
    let time = humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(timestamp.min(1 << 47)));
    let (queue, body) = (escape(event.destination()), preview(event.body_start(), PREVIEW));
    let size = if complete && !body.ends_with('…') {
        String::new()
    } else {
        format!(" ({} stored)", count(event.stored_len(), "byte"))
    };
    let group = event.group().map(|group| format!("  [group {}]", preview(group, PREVIEW))).unwrap_or_default();
    writeln!(out, "{time}  {kind:6}  {queue}  {}  p{:<2}  {body}{size}{group}", event.id(), event.priority())
}

pub fn run(args: Args) -> Result<()> {
    let listener =
        if args.all_queues { open_store(&args.target.store)?.listener()? } else { args.target.open()?.listener()? };
    let kinds = if args.event.is_empty() { &KINDS } else { &args.event[..] };
    let mut listener = listener.kinds(kinds).fetch_bodies(args.json).filter(args.selection.filter())?;
    let stopper = listener.stopper();
    signals::on_stop(move |number| if number == 1 { stopper.stop() } else { signals::die_if_stopping() })?;
    note(format_args!("watching {:?}", args.target.store));

    output::show(|out| {
        let mut left = args.count.unwrap_or(u64::MAX);
        while left > 0 {
            let heard = match listener.recv_timeout(Duration::ZERO) {
                Err(Error::TimedOut) => out.flush().map(|()| listener.recv())?,
                heard => heard,
            };
            match heard {
                Ok(Notice::Event(event)) => {
                    show(out, &event, args.json)?;
                    left -= 1;
                }
                Ok(Notice::Missed(missed)) if args.json => {
                    json::write_line(out, &serde_json::json!({ "event": "missed", "count": missed }))?;
                }
                Ok(Notice::Missed(missed)) => writeln!(out, "missed {}", count(missed as usize, "event"))?,
                Ok(_) => {}
                Err(Error::Stopped) => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    })
}
