//! What the commands that know topics share.

use std::path::PathBuf;

use anyhow::Result;
use quoit::topic::{SubscriberStats, Topic, TopicStats};
use quoit::{Error, Store};

// `FILE -t NAME`, to flatten into a command's arguments.
#[derive(Debug, clap::Args)]
pub struct TopicTarget {
    /// The store
    #[arg(value_name = "FILE")]
    pub store: PathBuf,
    /// The topic
    #[arg(short, long, value_name = "NAME")]
    pub topic: String,
}

// `[-q NAME] [-t NAME]`, for a command that otherwise shows every queue and topic.
#[derive(Debug, Default, clap::Args)]
pub struct Scope {
    /// Show only this queue [default: all queues and topics]
    #[arg(short, long, value_name = "NAME")]
    pub queue: Option<String>,
    /// Show only this topic
    #[arg(short, long, value_name = "NAME")]
    pub topic: Option<String>,
}

impl Scope {
    /// Refuses a name that the store lacks.
    pub fn check(&self, store: &Store) -> Result<()> {
        self.queue.iter().try_for_each(|name| store.queue(name).map(drop))?;
        Ok(self.topic.iter().try_for_each(|name| store.topic(name).map(drop))?)
    }

    fn is_everything(&self) -> bool {
        self.queue.is_none() && self.topic.is_none()
    }

    pub fn has_queue(&self, name: &str) -> bool {
        self.is_everything() || self.queue.as_deref() == Some(name)
    }

    /// Its topics as they are now, in the order of their names.
    pub fn topics(&self, store: &Store) -> Result<Vec<TopicRow>> {
        let mut topics = store.topics()?;
        topics.retain(|topic| self.is_everything() || self.topic.as_deref() == Some(topic.name()));
        let row = |topic: Topic| match topic.stats() {
            Err(Error::TopicDeleted { .. }) => None,
            stats => Some(stats.map(|stats| TopicRow { topic, stats })),
        };
        Ok(topics.into_iter().filter_map(row).collect::<Result<_, _>>()?)
    }
}

/// A topic at one moment.
#[derive(Debug)]
pub struct TopicRow {
    pub topic: Topic,
    pub stats: TopicStats,
}

impl TopicRow {
    /// How many it keeps.
    pub fn records(&self) -> u64 {
        self.stats.next_offset.saturating_sub(self.stats.first_offset)
    }

    /// Each with the topic's name.
    pub fn subscribers(&self) -> impl Iterator<Item = (&str, &SubscriberStats)> {
        self.stats.subscribers.iter().map(|subscriber| (self.topic.name(), subscriber))
    }
}
