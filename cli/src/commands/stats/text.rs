//! The statistics for people.

use std::io::{self, Write};

use quoit::topic::SubscriberStats;
use quoit::{Stats, Store, WhenFull};

use super::{Row, TOTALS, messages};
use crate::output::Output;
use crate::settings::Settings;
use crate::terminal::{count, escape};
use crate::topics::TopicRow;
use crate::units::{show_duration, show_size};

pub fn write(out: &mut Output, store: &Store, total: &Stats, rows: &[Row], topics: &[TopicRow]) -> io::Result<()> {
    if !rows.is_empty() || topics.is_empty() {
        queue_tables(out, rows)?;
    }
    if !topics.is_empty() {
        topic_tables(out, topics)?;
    }
    usage(out, store, total)
}

/// The width of a column of names.
fn widest<'a>(heading: &str, names: impl Iterator<Item = &'a str>) -> usize {
    names.map(|name| escape(name).chars().count()).fold(heading.len(), usize::max)
}

fn queue_tables(out: &mut Output, rows: &[Row]) -> io::Result<()> {
    let width = widest("queue", rows.iter().map(|row| row.0.name()));
    let mut table = |heading: &str, cells: &dyn Fn(&Row) -> String| {
        writeln!(out, "{:width$}  {heading}", "queue")?;
        rows.iter().try_for_each(|row| writeln!(out, "{:width$}  {}", escape(row.0.name()), cells(row)))?;
        writeln!(out)
    };
    table("   ready   delayed  in-flight      dead  oldest ready", &|(_, stats)| {
        let (Stats { ready, delayed, in_flight, dead, .. }, oldest) = (stats, stats.oldest_ready);
        format!("{ready:8}  {delayed:8}  {in_flight:9}  {dead:8}  {}", oldest.map_or("-".into(), show_duration))
    })?;
    table(&TOTALS.map(|total| format!("{:>10}", total.name)).join(" "), &|(_, stats)| {
        TOTALS.map(|total| format!("{:10}", (total.of)(stats))).join(" ")
    })?;
    table("settings", &|(queue, _)| Settings::of(queue).describe())
}

fn topic_tables(out: &mut Output, topics: &[TopicRow]) -> io::Result<()> {
    let width = widest("topic", topics.iter().map(|row| row.topic.name()));
    writeln!(out, "{:width$}     records  first offset   next offset        used        size  when full", "topic")?;
    for row @ TopicRow { topic, stats } in topics {
        let (name, records, first, next) = (escape(topic.name()), row.records(), stats.first_offset, stats.next_offset);
        let [used, size] = [stats.used, topic.size()].map(show_size);
        let when_full = if topic.when_full() == WhenFull::DropOldest { "drop-oldest" } else { "wait" };
        writeln!(out, "{name:width$}  {records:10}  {first:12}  {next:12}  {used:>10}  {size:>10}  {when_full}")?;
    }
    let subscribers: Vec<_> = topics.iter().flat_map(TopicRow::subscribers).collect();
    let names = widest("subscriber", subscribers.iter().map(|pair| &*pair.1.name));
    if !subscribers.is_empty() {
        writeln!(out, "\n{:width$}  {:names$}        offset         lag  process", "topic", "subscriber")?;
    }
    for (topic, SubscriberStats { name, offset, lag, pid, .. }) in subscribers {
        let pid = pid.map_or("-".into(), |pid| pid.to_string());
        writeln!(out, "{:width$}  {:names$}  {offset:12}  {lag:10}  {pid}", escape(topic), escape(name))?;
    }
    writeln!(out)
}

fn usage(out: &mut Output, store: &Store, total: &Stats) -> io::Result<()> {
    let (used, messages) = (total.slots_used, messages(total));
    write!(out, "capacity {}, used {used}", total.capacity)?;
    if used != messages {
        let are_kept = store.queues().is_ok_and(|queues| queues.iter().any(|queue| queue.keep_results().is_some()));
        let result = if are_kept { "kept result" } else { "unread result" };
        write!(out, " ({}, {}", count(messages, "message"), count(total.results, result))?;
        write!(out, ", {} being pushed)", used.saturating_sub(messages + total.results))?;
    }
    let [slot, heap, heap_used] = [store.slot_size(), store.heap_size(), total.heap_used].map(show_size);
    write!(out, "; slots of {slot}, heap of {heap} with {heap_used} used")?;
    if total.damaged != 0 {
        write!(out, "; {} damaged", total.damaged)?;
    }
    write!(out, "\npeers {}, used {}", store.peers(), total.peers_used)?;
    if store.keys() != 0 {
        write!(out, "; keys {}, used {}", store.keys(), total.keys_used)?;
    }
    write!(out, "; file of {}", show_size(store.file_size() as usize))?;
    if let Some(most) = store.max_size() {
        write!(out, ", which may grow to {}", show_size(most as usize))?;
    }
    writeln!(out, "; format {}", total.format)
}
