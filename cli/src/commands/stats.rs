//! `quoit stats`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use quoit::{Queue, State, Stats, Store};
use serde_json::{Value, json};

use crate::json::write_line;
use crate::output::{self, Output};
use crate::target::open_to_read;
use crate::terminal::{escape, is_unprintable};
use crate::units::{show_duration, show_size};

/// Count the messages in each state
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  quoit stats jobs.quoit\n  quoit stats jobs.quoit -q mail --json | jq .ready")]
pub struct Args {
    /// The store
    file: PathBuf,
    /// Show only this queue [default: all]
    #[arg(short, long, value_name = "NAME")]
    queue: Option<String>,
    /// Print one JSON object: the counts of the chosen or default queue, and of each queue under "queues"
    #[arg(long)]
    json: bool,
    /// Print Prometheus's text format
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
}

type Row = (Queue, Stats);

pub fn run(args: Args) -> Result<()> {
    let store = open_to_read(Store::options(), &args.file)?;
    if let Some(name) = &args.queue {
        store.queue(name)?;
    }
    let mut rows: Vec<Row> = store.survey()?.into_iter().map(|survey| (survey.queue, survey.stats)).collect();
    rows.retain(|row| args.queue.as_deref().is_none_or(|name| name == row.0.name()));
    let total = store.stats()?;
    output::show(|out| {
        Ok(match (args.json, args.prometheus) {
            (true, _) => write_line(out, &object(&store, &total, &rows, args.queue.as_deref())),
            (_, true) => prometheus(out, &total, &rows),
            _ => table(out, &store, &total, &rows),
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

fn used(stats: &Stats) -> usize {
    by_state(stats).iter().map(|counted| counted.1).sum()
}

fn counts(stats: &Stats) -> Value {
    json!({
        "ready": stats.ready,
        "delayed": stats.delayed,
        "in_flight": stats.in_flight,
        "dead": stats.dead,
        "ready_by_priority": stats.ready_by_priority,
        "oldest_ready_ms": stats.oldest_ready.map(|age| age.as_millis() as u64),
    })
}

fn queue_object((queue, stats): &Row) -> Value {
    let mut object = counts(stats);
    object["fifo"] = json!(queue.is_fifo());
    object["max_attempts"] = json!(queue.max_attempts());
    object["lease_ms"] = json!(queue.lease().map(|lease| lease.as_millis() as u64));
    object
}

fn object(store: &Store, total: &Stats, rows: &[Row], chosen: Option<&str>) -> Value {
    // A store with no default queue gives its totals.
    let chosen = rows.iter().find(|row| row.0.name() == chosen.unwrap_or(Queue::DEFAULT));
    let mut object = chosen.map_or_else(|| counts(total), queue_object);
    object["queue"] = json!(chosen.map(|row| row.0.name()));
    object["capacity"] = json!(total.capacity);
    object["used"] = json!(used(total));
    object["damaged"] = json!(total.damaged);
    object["slot_size"] = json!(store.slot_size());
    object["heap"] = json!(store.heap_size());
    object["max_body"] = json!(store.max_body());
    object["durable"] = json!(store.is_durable());
    object["queues"] = rows.iter().map(|row| (row.0.name(), queue_object(row))).collect();
    object
}

fn table(out: &mut Output, store: &Store, total: &Stats, rows: &[Row]) -> io::Result<()> {
    let width = rows.iter().map(|row| escape(row.0.name()).chars().count()).fold("queue".len(), usize::max);
    writeln!(out, "{:width$}     ready   delayed  in-flight      dead  oldest ready", "queue")?;
    for (queue, Stats { ready, delayed, in_flight, dead, oldest_ready, .. }) in rows {
        let (name, oldest) = (escape(queue.name()), oldest_ready.map_or("-".into(), show_duration));
        writeln!(out, "{name:width$}  {ready:8}  {delayed:8}  {in_flight:9}  {dead:8}  {oldest}")?;
    }
    let (slot, heap) = (show_size(store.slot_size()), show_size(store.heap_size()));
    write!(out, "\ncapacity {}, used {}; slots of {slot}, heap of {heap}", total.capacity, used(total))?;
    if total.damaged != 0 {
        write!(out, "; {} damaged", total.damaged)?;
    }
    writeln!(out)
}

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

fn prometheus(out: &mut Output, total: &Stats, rows: &[Row]) -> io::Result<()> {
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
    family("stored_messages", "Messages in all queues and states.", alone(used(total) as f64))?;
    family("damaged_messages_total", "Damaged messages that the store has found.", alone(total.damaged as f64))
}
