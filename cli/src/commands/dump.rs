//! `quoit dump`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use quoit::State;

use crate::archive::{Frame, VERSION};
use crate::json::{Record, write_line};
use crate::output;
use crate::target::open_store;
use crate::terminal::{Progress, count, note, warn};

/// Messages in flight come first: they were ahead of the ready ones, and are loaded as ready.
const ORDER: [State; 4] = [State::InFlight, State::Ready, State::Delayed, State::Dead];

/// Print a store's queues and messages as JSON Lines, for `load`. Nothing is taken
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  quoit dump jobs.quoit > jobs.jsonl")]
pub struct Args {
    /// The store
    file: PathBuf,
    /// Dump only this queue; repeat it for several [default: all]
    #[arg(short, long, value_name = "NAME")]
    queue: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let store = open_store(&args.file)?;
    args.queue.iter().try_for_each(|name| store.queue(name).map(drop))?;
    let mut queues = store.queues()?;
    queues.retain(|queue| args.queue.is_empty() || args.queue.iter().any(|name| name == queue.name()));
    let census = || {
        let counts = queues.iter().map(|queue| queue.stats().map(|n| [n.in_flight, n.ready, n.delayed, n.dead]));
        counts.collect::<quoit::Result<Vec<_>>>()
    };
    let before = census()?;
    let total = before.iter().flatten().sum::<usize>() as u64;

    let out = &mut output::stdout();
    let (capacity, slot_size, heap) = (store.capacity(), store.slot_size(), store.heap_size());
    write_line(out, &Frame::Store { version: VERSION, capacity, slot_size, heap, messages: total })?;
    for queue in &queues {
        let (name, lease_ms) = (queue.name().into(), queue.lease().map(|lease| lease.as_millis() as u64));
        write_line(out, &Frame::Queue { name, fifo: queue.is_fifo(), max_attempts: queue.max_attempts(), lease_ms })?;
    }
    let (mut progress, mut messages) = (Progress::new("dumping"), 0);
    for queue in &queues {
        for state in ORDER {
            for message in queue.list(state)? {
                write_line(out, &Record::listed(&message))?;
                messages += 1;
                if messages % 1024 == 0 || messages == total {
                    progress.show(messages, total);
                }
            }
        }
    }
    write_line(out, &Frame::End { messages })?;
    out.flush()?;
    drop(progress);

    if census()? != before {
        warn("the store changed meanwhile, so a message that moved may be missing from the dump, or in it twice");
    } else if messages < total {
        warn(format_args!("left out {}, damaged or just expired", count((total - messages) as usize, "message")));
    }
    note(format_args!("dumped {} from {}", count(messages as usize, "message"), count(queues.len(), "queue")));
    Ok(())
}
