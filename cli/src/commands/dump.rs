//! `quoit dump`.

use std::collections::HashSet;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use quoit::{Error, Store};

use crate::archive::Frame;
use crate::json::{Record, write_line};
use crate::output::{self, Output};
use crate::target::open_to_read;
use crate::terminal::{Progress, count, note, warn};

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
    let store = open_to_read(Store::options(), &args.file)?;
    args.queue.iter().try_for_each(|name| store.queue(name).map(drop))?;
    let (mut found, mut queues) = (store.messages()?, store.queues()?);
    if !args.queue.is_empty() {
        queues.retain(|queue| args.queue.iter().any(|name| name == queue.name()));
        found = found.in_queues(&queues)?;
    }
    let total = found.remaining() as u64;

    let out = &mut output::stdout();
    write_line(out, &Frame::of_store(&store, total)?)?;
    queues.iter().try_for_each(|queue| write_line(out, &Frame::of_queue(queue)))?;
    let mut declared: HashSet<String> = queues.iter().map(|queue| queue.name().into()).collect();
    // A message may have been forwarded to a queue that was made just now, and may be gone again.
    let mut declare = |out: &mut Output, name: &str| -> Result<bool> {
        if !declared.contains(name) {
            match store.queue(name) {
                Err(Error::NoSuchQueue { .. }) => return Ok(false),
                queue => write_line(out, &Frame::of_queue(&queue?))?,
            }
            declared.insert(name.into());
        }
        Ok(true)
    };
    let (mut progress, mut messages) = (Progress::new("dumping"), 0);
    for message in found.by_ref() {
        if !declare(out, message.destination())? {
            continue;
        }
        // A load keeps a retry's place by making it ready. With a due time it would go to the back.
        let due_at = message.due_at().filter(|_| !message.keeps_place());
        write_line(out, &Record { due_at, ..Record::listed(&message) })?;
        messages += 1;
        if messages % 1024 == 0 || messages == total {
            progress.show(messages, total);
        }
    }
    for memory in store.memories()?.filter(|memory| args.queue.is_empty() || args.queue.contains(&memory.queue)) {
        if declare(out, &memory.queue)? {
            Frame::of_memory(memory).iter().try_for_each(|frame| write_line(out, frame))?;
        }
    }
    write_line(out, &Frame::End { messages })?;
    out.flush()?;
    drop(progress);

    if found.damaged() != 0 {
        warn(format_args!("left out {}", count(found.damaged(), "damaged message")));
    }
    note(format_args!("dumped {} from {}", count(messages as usize, "message"), count(declared.len(), "queue")));
    Ok(())
}
