//! The statistics in Prometheus's text format.

use std::io::{self, Write};

use quoit::topic::SubscriberStats;
use quoit::{Stats, Store};

use super::{Row, TOTALS, Total, by_state, messages};
use crate::output::Output;
use crate::terminal::is_unprintable;
use crate::topics::TopicRow;

/// A name, its help, and how to get its value.
type Metric<T> = (&'static str, &'static str, fn(&T) -> u64);

const OF_TOPICS: [Metric<TopicRow>; 4] = [
    ("topic_published_total", "The offset that a topic's next record will get.", |row| row.stats.next_offset),
    ("topic_records", "Records that a topic keeps.", TopicRow::records),
    ("topic_size_bytes", "Room for a topic's records.", |row| row.topic.size() as u64),
    ("topic_used_bytes", "How much of that the records which are kept take.", |row| row.stats.used as u64),
];

const OF_SUBSCRIBERS: [Metric<SubscriberStats>; 3] = [
    ("subscriber_offset", "The offset of the first record that a subscriber has not committed.", |each| each.offset),
    ("subscriber_lag_records", "Records that have been published from there on.", |each| each.lag),
    ("subscriber_open", "Whether a process has a subscriber open.", |each| each.pid.is_some().into()),
];

/// A label's value. The format has escapes for three characters; other controls are spelled out as text.
fn label(name: &str) -> String {
    let spell = |c: char| format!("\\{}", c.escape_unicode());
    let quote = |(at, c): (usize, char)| match c {
        // Otherwise two queues could get one label.
        '\\' if name[at..].starts_with("\\u{") => spell(c),
        '\\' | '"' | '\n' => c.escape_default().to_string(),
        _ if is_unprintable(c) => spell(c),
        _ => c.into(),
    };
    name.char_indices().map(quote).collect()
}

pub fn write(out: &mut Output, store: &Store, total: &Stats, rows: &[Row], topics: &[TopicRow]) -> io::Result<()> {
    let mut family = |name: &str, help: &str, samples: Vec<(String, f64)>| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        writeln!(out, "# HELP quoit_{name} {help}\n# TYPE quoit_{name} {kind}")?;
        samples.iter().try_for_each(|(labels, value)| writeln!(out, "quoit_{name}{labels} {value}"))
    };
    let (mut states, mut priorities, mut ages) = (Vec::new(), Vec::new(), Vec::new());
    for (queue, stats) in rows {
        let queue = format!("queue=\"{}\"", label(queue.name()));
        states.extend(by_state(stats).map(|(state, n)| (format!("{{{queue},state=\"{state}\"}}"), n as f64)));
        for (priority, n) in (1..).zip(stats.ready_by_priority) {
            priorities.push((format!("{{{queue},priority=\"{priority}\"}}"), n as f64));
        }
        ages.push((format!("{{{queue}}}"), stats.oldest_ready.unwrap_or_default().as_secs_f64()));
    }
    let alone = |value: f64| vec![(String::new(), value)];
    family("messages", "Messages in a queue, by state.", states)?;
    family("ready_messages", "Ready messages in a queue, by priority.", priorities)?;
    family("oldest_ready_age_seconds", "How long the oldest ready message has been queued.", ages)?;
    family("capacity_messages", "How many messages the store can hold.", alone(total.capacity as f64))?;
    family("stored_messages", "Messages in all queues and states.", alone(messages(total) as f64))?;
    family("damaged_messages_total", "Damaged messages that the store has found.", alone(total.damaged as f64))?;

    let each = |value: &dyn Fn(&Row) -> Option<f64>| {
        let sample = |row: &Row| Some((format!("{{queue=\"{}\"}}", label(row.0.name())), value(row)?));
        rows.iter().filter_map(sample).collect::<Vec<_>>()
    };
    for Total { name, help, of } in TOTALS {
        family(&format!("{name}_total"), help, each(&|row| Some(of(&row.1) as f64)))?;
    }
    family("limit_messages", "The most messages that a queue may hold.", each(&|row| Some(row.0.limit()? as f64)))?;
    family("closed", "Whether a queue is closed.", each(&|row| Some(u8::from(row.0.is_closed()).into())))?;
    for (name, help, value) in [
        ("slots_used", "Slots that are not free, whatever has them.", total.slots_used as u64),
        ("unread_results", "Slots that keep a result, for a ticket or for a time.", total.results as u64),
        ("heap_bytes", "The size of the heap.", store.heap_size() as u64),
        ("heap_used_bytes", "How much of the heap is in use.", total.heap_used as u64),
        ("peers", "How many handles can be open at once.", store.peers() as u64),
        ("peers_used", "How many handles are open.", total.peers_used as u64),
        ("keys", "How many de-duplication keys and grouped messages fit.", store.keys() as u64),
        ("keys_used", "Known de-duplication keys, and grouped messages.", total.keys_used as u64),
        ("file_size_bytes", "The size of the store's file.", store.file_size()),
        ("format", "The version of the file's format.", total.format.into()),
    ] {
        family(name, help, alone(value as f64))?;
    }
    for (name, help, of) in OF_TOPICS {
        let sample = |row: &TopicRow| (format!("{{topic=\"{}\"}}", label(row.topic.name())), of(row) as f64);
        family(name, help, topics.iter().map(sample).collect())?;
    }
    for (name, help, of) in OF_SUBSCRIBERS {
        let sample = |(topic, each): (&str, &SubscriberStats)| {
            (format!("{{topic=\"{}\",subscriber=\"{}\"}}", label(topic), label(&each.name)), of(each) as f64)
        };
        family(name, help, topics.iter().flat_map(TopicRow::subscribers).map(sample).collect())?;
    }
    let most = store.max_size().map_or_else(Vec::new, |bytes| alone(bytes as f64));
    family("max_size_bytes", "The size up to which the file grows by itself.", most)
}
