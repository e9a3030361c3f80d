//! `quoit stats`.

mod prometheus;
mod text;

use std::path::PathBuf;

use anyhow::Result;
use quoit::topic::SubscriberStats;
use quoit::{Queue, State, Stats, Store};
use serde_json::{Value, json};

use crate::json::write_line;
use crate::output;
use crate::settings::{Overflow, Settings};
use crate::target::open_to_read;
use crate::topics::{Scope, TopicRow};

/// Show each queue's counts, totals and settings, each topic's subscribers, and how much of the store is in use
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  quoit stats jobs.quoit\n  quoit stats jobs.quoit -q mail --json | jq .ready")]
pub struct Args {
    /// The store
    file: PathBuf,
    #[command(flatten)]
    scope: Scope,
    /// Print one JSON object: the counts of the chosen or default queue, and each one under "queues" and "topics"
    #[arg(long)]
    json: bool,
    /// Print Prometheus's text format
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
}

type Row = (Queue, Stats);

/// Something that a queue has counted since it was made.
pub struct Total {
    pub name: &'static str,
    help: &'static str,
    pub of: fn(&Stats) -> u64,
}

pub const TOTALS: [Total; 6] = [
    Total { name: "pushed", help: "Messages that have come into a queue.", of: |stats| stats.pushed },
    Total { name: "finished", help: "Messages that were finished or forwarded.", of: |stats| stats.finished },
    Total { name: "failed", help: "Deliveries that ended in failure.", of: |stats| stats.failed },
    Total { name: "expired", help: "Messages and dead letters whose time ran out.", of: |stats| stats.expired },
    Total { name: "dropped", help: "Messages that were dropped to make room.", of: |stats| stats.dropped },
    Total { name: "removed", help: "Messages that were removed.", of: |stats| stats.removed },
];

pub fn run(args: Args) -> Result<()> {
    let store = open_to_read(Store::options(), &args.file)?;
    args.scope.check(&store)?;
    let mut rows: Vec<Row> = store.survey()?.into_iter().map(|survey| (survey.queue, survey.stats)).collect();
    rows.retain(|row| args.scope.has_queue(row.0.name()));
    let (total, topics) = (store.stats()?, args.scope.topics(&store)?);
    output::show(|out| {
        Ok(match (args.json, args.prometheus) {
            (true, _) => write_line(out, &object(&store, &total, &rows, &topics, args.scope.queue.as_deref())),
            (_, true) => prometheus::write(out, &store, &total, &rows, &topics),
            _ => text::write(out, &store, &total, &rows, &topics),
        }?)
    })
}

fn by_state(stats: &Stats) -> [(State, usize); 4] {
    [
        (State::Ready, stats.ready),
        (State::Delayed, stats.delayed),
        (State::InFlight, stats.in_flight),
        (State::Dead, stats.dead),
    ]
}

fn messages(stats: &Stats) -> usize {
    by_state(stats).iter().map(|counted| counted.1).sum()
}

fn counts(stats: &Stats) -> Value {
    let mut object = json!({
        "ready": stats.ready,
        "delayed": stats.delayed,
        "in_flight": stats.in_flight,
        "dead": stats.dead,
        "ready_by_priority": stats.ready_by_priority,
        "oldest_ready_ms": stats.oldest_ready.map(|age| age.as_millis() as u64),
    });
    TOTALS.iter().for_each(|total| object[total.name] = json!((total.of)(stats)));
    object
}

fn queue_object((queue, stats): &Row) -> Value {
    let (mut object, settings) = (counts(stats), json!(Settings::of(queue)));
    settings.as_object().into_iter().flatten().for_each(|(name, value)| object[name] = value.clone());
    object
}

fn topic_object(row @ TopicRow { topic, stats }: &TopicRow) -> Value {
    let subscriber = |SubscriberStats { name, offset, lag, pid, .. }: &SubscriberStats| {
        (name.clone(), json!({ "offset": offset, "lag": lag, "pid": pid }))
    };
    json!({
        "records": row.records(),
        "first_offset": stats.first_offset,
        "next_offset": stats.next_offset,
        "size": topic.size(),
        "used": stats.used,
        "max_record": topic.max_record(),
        "when_full": Overflow::from(topic.when_full()),
        "subscribers": stats.subscribers.iter().map(subscriber).collect::<Value>(),
    })
}

fn object(store: &Store, total: &Stats, rows: &[Row], topics: &[TopicRow], chosen: Option<&str>) -> Value {
    // A store with no default queue gives its totals.
    let chosen = rows.iter().find(|row| row.0.name() == chosen.unwrap_or(Queue::DEFAULT));
    let mut object = chosen.map_or_else(|| counts(total), queue_object);
    object["queue"] = json!(chosen.map(|row| row.0.name()));
    object["capacity"] = json!(total.capacity);
    object["used"] = json!(total.slots_used);
    object["results"] = json!(total.results);
    object["damaged"] = json!(total.damaged);
    object["slot_size"] = json!(store.slot_size());
    object["heap"] = json!(store.heap_size());
    object["heap_used"] = json!(total.heap_used);
    object["peers"] = json!(store.peers());
    object["peers_used"] = json!(total.peers_used);
    object["keys"] = json!(store.keys());
    object["keys_used"] = json!(total.keys_used);
    object["file_size"] = json!(store.file_size());
    object["max_size"] = json!(store.max_size());
    object["format"] = json!(total.format);
    object["max_body"] = json!(store.max_body());
    object["durable"] = json!(store.is_durable());
    object["queues"] = rows.iter().map(|row| (row.0.name(), queue_object(row))).collect();
    object["topics"] = topics.iter().map(|row| (row.topic.name(), topic_object(row))).collect();
    object
}
