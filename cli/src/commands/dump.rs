//! `quoit dump`.

use std::collections::HashSet;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use quoit::topic::{SubscriberStats, Topic};
use quoit::{Error, Store};

use crate::archive::{DumpedRecord, DumpedTopic, Frame};
use crate::json::{Body, Record, write_line};
use crate::output::{self, Output};
use crate::target::open_to_read;
use crate::terminal::{Progress, and_count, count, note, warn};

/// Print a store's queues, messages and topics as JSON Lines, for `load`. Nothing is taken
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  quoit dump jobs.quoit > jobs.jsonl")]
pub struct Args {
    /// The store
    file: PathBuf,
    /// Dump only this queue; repeat it for several [default: all]
    #[arg(short, long, value_name = "NAME")]
    queue: Vec<String>,
    /// Dump only this topic; repeat it for several [default: all]
    #[arg(short, long, value_name = "NAME")]
    topic: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let store = open_to_read(Store::options(), &args.file)?;
    args.queue.iter().try_for_each(|name| store.queue(name).map(drop))?;
    args.topic.iter().try_for_each(|name| store.topic(name).map(drop))?;
    let (mut found, mut queues, mut topics) = (store.messages()?, store.queues()?, store.topics()?);
    let is_whole = args.queue.is_empty() && args.topic.is_empty();
    if !is_whole {
        topics.retain(|topic| args.topic.iter().any(|name| name == topic.name()));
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
    for memory in store.memories()?.filter(|memory| is_whole || args.queue.contains(&memory.queue)) {
        if declare(out, &memory.queue)? {
            Frame::of_memory(memory).iter().try_for_each(|frame| write_line(out, frame))?;
        }
    }
    drop(progress);
    let mut records = 0;
    for topic in &topics {
        match dump_topic(out, topic, &mut records) {
            Err(error) if matches!(error.downcast_ref(), Some(Error::TopicDeleted { .. })) => {
                warn(format_args!("{error}, and the dump has at most a part of it"));
            }
            dumped => dumped?,
        }
    }
    write_line(out, &Frame::End { messages, records: (records != 0).then_some(records) })?;
    out.flush()?;

    if found.damaged() != 0 {
        warn(format_args!("left out {}", count(found.damaged(), "damaged message")));
    }
    let (messages, records) = (count(messages as usize, "message"), and_count(records as usize, "record"));
    let (queues, topics) = (count(declared.len(), "queue"), and_count(topics.len(), "topic"));
    note(format_args!("dumped {messages}{records} from {queues}{topics}"));
    Ok(())
}

/// Writes a topic, the records that it keeps throughout, and its subscribers. It holds up no publisher.
fn dump_topic(out: &mut Output, topic: &Topic, records: &mut u64) -> Result<()> {
    let (name, end) = (topic.name(), topic.stats()?.next_offset);
    let (size, size_of_copy, when_full) = (topic.size(), topic.size_of_copy(end)?, topic.when_full().into());
    let mut reader = topic.reader()?;
    let first_offset = reader.offset();
    let frame = DumpedTopic { name: name.into(), size, size_of_copy, when_full, first_offset, next_offset: end };
    write_line(out, &Frame::Topic(frame))?;

    let (mut progress, mut missed) = (Progress::new("dumping"), 0);
    // A reader that is overtaken may come out beyond the end. That record keeps the copy from using an offset again.
    while reader.offset() < end
        && let Some(record) = reader.try_read()?
    {
        let (offset, timestamp, body) = (record.offset(), record.timestamp(), Body::of(&record));
        write_line(out, &Frame::Record(DumpedRecord { topic: name.into(), offset, timestamp, body }))?;
        (*records, missed) = (*records + 1, missed + record.missed());
        if records.is_multiple_of(1024) || offset + 1 == end {
            progress.show(offset + 1 - first_offset, end - first_offset);
        }
    }
    drop(progress);
    let missed = missed + end.saturating_sub(reader.offset());
    if missed != 0 {
        warn(format_args!(
            "left out {} of topic {name:?}: overwritten meanwhile, or damaged",
            count(missed as usize, "record")
        ));
    }
    // Where publishers wait, each is by now past any record that was overwritten.
    for SubscriberStats { name: subscriber, offset, .. } in topic.stats()?.subscribers {
        write_line(out, &Frame::Subscriber { topic: name.into(), name: subscriber, offset })?;
    }
    Ok(())
}
