//! `quoit result`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use quoit::{Error, Id, Outcome, Standing, Store};

use crate::exit::Status;
use crate::json::{Answer, Fate, write_line};
use crate::output::{self, Output};
use crate::target::open_to_read;
use crate::terminal::escape;
use crate::units;

/// The shortest and the longest time between two looks at a store that cannot be written.
const NAPS: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(100));

/// Print a message's result, or say what has become of the message
///
/// A result outlasts its message only if the queue has --keep-results. The exit status is 0 with a
/// result, 3 while the message is waiting or running, 6 if it is a dead letter or has ended without a result, and 7 if
/// it is unknown or forgotten.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  quoit result jobs.quoit \"$id\" --timeout 10s")]
pub struct Args {
    /// The store
    file: PathBuf,
    /// The message's id
    id: Id,
    /// Fail unless the store has this queue. The id is still looked up in every queue
    #[arg(short, long, value_name = "NAME")]
    queue: Option<String>,
    /// Wait up to this long for the message to end [default: not at all]
    #[arg(long, value_name = "D", value_parser = units::duration)]
    timeout: Option<Duration>,
    /// Print one JSON object, whatever the answer
    #[arg(long)]
    json: bool,
}

pub fn run(Args { file, id, queue, timeout, json }: Args) -> Result<()> {
    let store = open_to_read(Store::options(), &file)?;
    queue.iter().try_for_each(|name| store.queue(name).map(drop))?;
    let standing = wait(&store, id, timeout.unwrap_or_default())?;
    if let (Standing::Ended(Outcome::Finished(result)), false) = (&standing, json) {
        return output::show(|out| Ok(print(out, result)?));
    }
    let answer = Answer::of(id, &standing);
    if json {
        output::show(|out| Ok(write_line(out, &answer)?))?;
    }
    let detail = answer.progress.or(answer.reason).map(|text| format!(": {}", text.trim_end())).unwrap_or_default();
    let (status, fate) = match answer.state {
        Fate::Finished => return Ok(()),
        Fate::Waiting => (Status::Empty, "is waiting"),
        Fate::Running => (Status::Empty, "is running"),
        Fate::Dead => (Status::NoResult, "is a dead letter"),
        Fate::Removed => (Status::NoResult, "was removed"),
        Fate::Expired => (Status::NoResult, "expired"),
        Fate::ResultLost => (Status::NoResult, "was finished, but the store had no room for its result"),
        Fate::Unknown if store.queues()?.iter().all(|queue| queue.keep_results().is_none()) => {
            (Status::Unknown, "is unknown; if it has ended, its result is gone, since no queue has --keep-results")
        }
        Fate::Unknown => (Status::Unknown, "is unknown: the store never had it, or has forgotten it"),
    };
    Err(status.because(format_args!("message {id} {fate}{detail}")))
}

/// The message's standing once it is no longer pending, or after `timeout`.
fn wait(store: &Store, id: Id, timeout: Duration) -> quoit::Result<Standing> {
    let start = Instant::now();
    loop {
        let (standing, left) = (store.standing(id)?, timeout.saturating_sub(start.elapsed()));
        if left.is_zero() || !matches!(standing, Standing::Waiting | Standing::Running(_)) {
            return Ok(standing);
        }
        if store.is_read_only() {
            // A ticket would write.
            std::thread::sleep((start.elapsed() / 8).clamp(NAPS.0, NAPS.1).min(left));
            continue;
        }
        match store.ticket(id).and_then(|ticket| ticket.map(|ticket| ticket.wait_timeout(left)).transpose()) {
            Ok(Some(outcome)) => return Ok(Standing::Ended(outcome)),
            Ok(None) | Err(Error::TimedOut) => {}
            Err(error) => return Err(error),
        }
    }
}

/// Writes the exact bytes, or to a terminal escaped lines.
fn print(out: &mut Output, result: &[u8]) -> io::Result<()> {
    if !io::stdout().is_terminal() {
        return out.write_all(result);
    }
    let mut lines = result.split_inclusive(|&byte| byte == b'\n');
    lines.try_for_each(|line| writeln!(out, "{}", escape(line.strip_suffix(b"\n").unwrap_or(line))))
}
