//! `quoit delete`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use quoit::topic::Topic;
use quoit::{Error, Queue};

use crate::target::open_store;
use crate::terminal::count;

/// Remove a queue, a topic or a subscriber, and free its name and its room. Whoever uses a queue or a topic gets an error
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true), after_help = "Examples:
  quoit delete jobs.quoit -q thumbnails
  quoit delete jobs.quoit -t ticks --as audit")]
pub struct Args {
    /// The store
    file: PathBuf,
    /// The queue
    #[arg(short, long, value_name = "NAME", group = "what")]
    queue: Option<String>,
    /// The topic
    #[arg(short, long, value_name = "NAME", group = "what")]
    topic: Option<String>,
    /// Delete only this subscriber of the topic, so that publishers no longer wait for it
    #[arg(long = "as", value_name = "SUBSCRIBER", conflicts_with = "queue")]
    subscriber: Option<String>,
    /// Delete it even if it has messages, or records that a subscriber has not read. They are then gone
    #[arg(long)]
    force: bool,
}

pub fn run(args: Args) -> Result<()> {
    let store = open_store(&args.file)?;
    match (&args.topic, &args.subscriber) {
        (Some(topic), Some(subscriber)) => delete_subscriber(&store.topic(topic)?, subscriber),
        (Some(topic), None) => delete_topic(&store.topic(topic)?, args.force),
        (None, _) => args.queue.iter().try_for_each(|name| delete_queue(&store.queue(name)?, args.force)),
    }
}

fn delete_queue(queue: &Queue, force: bool) -> Result<()> {
    match if force { queue.force_delete() } else { queue.delete() } {
        Err(Error::NotEmpty { queue, .. }) => {
            bail!("queue {queue:?} has messages, and was left as it is; --force deletes them too")
        }
        deleted => Ok(deleted?),
    }
}

fn delete_topic(topic: &Topic, force: bool) -> Result<()> {
    // A topic that is damaged may have no statistics.
    let subscribers = if force { Vec::new() } else { topic.stats()?.subscribers };
    if let Some(slowest) = subscribers.iter().filter(|each| each.lag != 0).max_by_key(|each| each.lag) {
        let (name, subscriber, records) = (topic.name(), &slowest.name, count(slowest.lag as usize, "record"));
        bail!(
            "topic {name:?} has {records} that subscriber {subscriber:?} has not read, and was left as it is; --force deletes it anyway"
        );
    }
    Ok(topic.delete()?)
}

fn delete_subscriber(topic: &Topic, name: &str) -> Result<()> {
    if !topic.delete_subscriber(name)? {
        bail!("topic {:?} has no subscriber {name:?}; `quoit stats` shows those that it has", topic.name());
    }
    Ok(())
}
