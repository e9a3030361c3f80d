//! `quoit create`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::builder::ArgPredicate;
use quoit::topic::TopicOptions;
use quoit::{Error, Queue, QueueOptions, Store, StoreOptions, WhenFull, limits};

use crate::settings::Flags;
use crate::target::{open_store, open_store_with};
use crate::terminal::warn;
use crate::units::{self, OrNone};

/// Make a store, or add a topic to one. An existing file is never overwritten
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  quoit create jobs.quoit -q thumbnails -q mail --capacity 100000 --lease 30s
  quoit create jobs.quoit --topic ticks --topic-size 64MiB")]
pub struct Args {
    /// Where to make it: on a disk to outlast a reboot, or on tmpfs, such as /run, for speed
    file: PathBuf,
    /// A queue to make; repeat it for several
    #[arg(short, long, value_name = "NAME", default_value = Queue::DEFAULT)]
    #[arg(default_value_if("topic", ArgPredicate::IsPresent, None))]
    queue: Vec<String>,
    /// A topic to make, also in a store that exists; repeat it for several
    #[arg(short, long, value_name = "NAME", value_parser = topic_name)]
    topic: Vec<String>,
    /// Room for each topic's records, of which one may take an eighth [default: 16MiB]
    #[arg(long, value_name = "SIZE", value_parser = topic_size, requires = "topic")]
    topic_size: Option<usize>,
    #[command(flatten)]
    shape: Shape,
    #[command(flatten)]
    settings: Flags,
    /// Keep strict write order, with no priorities
    #[arg(long)]
    fifo: bool,
    /// If the store exists, add the queues and topics that it lacks, and grow it to any larger size that is given
    #[arg(long)]
    if_missing: bool,
}

// A store's sizes and mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::Args)]
pub struct Shape {
    /// How many messages fit, in all queues and states together [default: 16384; in load, the dump's]
    #[arg(long, value_name = "N")]
    pub capacity: Option<usize>,
    /// Bytes in a slot, of which 64 are its header; larger messages go to the heap [default: 256; in load, the dump's]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    pub slot_size: Option<usize>,
    /// Room for the messages that do not fit in a slot [default: 16MiB; in load, the dump's]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    pub heap: Option<usize>,
    /// How many handles can be open at once; a command uses two or more [default: 256; in load, the dump's]
    #[arg(long, value_name = "N")]
    pub peers: Option<usize>,
    /// Let the file grow by itself when it is full, up to this size [default: none; in load, the dump's]
    #[arg(long, value_name = "SIZE|none", value_parser = units::max_size)]
    pub max_size: Option<OrNone<u64>>,
    /// The file's permissions, in octal [default: 0600; in load, the dump's]
    #[arg(long, value_parser = mode)]
    pub mode: Option<u32>,
}

impl Shape {
    pub fn options(&self) -> StoreOptions {
        let mut options = Store::options();
        options = self.capacity.into_iter().fold(options, StoreOptions::capacity);
        options = self.slot_size.into_iter().fold(options, StoreOptions::slot_size);
        options = self.heap.into_iter().fold(options, StoreOptions::heap);
        options = self.peers.into_iter().fold(options, StoreOptions::peers);
        options = self.max_size.and_then(|most| most.0).into_iter().fold(options, StoreOptions::max_size);
        self.mode.into_iter().fold(options, StoreOptions::mode)
    }

    /// Opens an existing store, which grows to the sizes that are larger than its own.
    pub fn open(&self, path: &Path) -> Result<Store> {
        open_store_with(&self.options(), path).inspect(|store| self.compare(store))
    }

    /// Warns of the one size that an existing store cannot grow to.
    fn compare(&self, store: &Store) {
        if self.slot_size.is_some_and(|wanted| wanted > store.slot_size()) {
            warn(format_args!("{:?} exists, and keeps its --slot-size of {}", store.path(), store.slot_size()));
        }
    }
}

pub fn mode(text: &str) -> Result<u32, &'static str> {
    u32::from_str_radix(text.trim_start_matches("0o"), 8).map_err(|_| "expected octal digits, like 0660")
}

/// This and [`topic_size`] refuse what the store would, before there is a file to leave behind.
fn topic_name(text: &str) -> Result<String, String> {
    let fits = (1..=limits::NAME).contains(&text.len());
    fits.then(|| text.into()).ok_or_else(|| format!("expected a name of 1 to {} bytes", limits::NAME))
}

fn topic_size(text: &str) -> Result<usize, String> {
    let [least, most] = [*limits::TOPIC_SIZE.start(), *limits::TOPIC_SIZE.end()].map(units::show_size);
    let size = Some(units::size(text)?).filter(|size| limits::TOPIC_SIZE.contains(size));
    size.ok_or_else(|| format!("expected {least} to {most}"))
}

pub fn run(mut args: Args) -> Result<()> {
    let when_full = args.settings.when_full.map(WhenFull::from);
    let topic_options = when_full.into_iter().fold(TopicOptions::new(), TopicOptions::when_full);
    let topic_options = args.topic_size.into_iter().fold(topic_options, TopicOptions::size);
    // Only topics are named, and a queue that nobody asked for must not drop messages.
    args.settings.when_full.take_if(|_| args.queue.is_empty());
    let settings = args.settings.options();
    let settings = if args.fifo { settings.fifo(true) } else { settings };
    if args.queue.is_empty() && (settings != QueueOptions::new() || !args.file.exists()) {
        args.queue.push(Queue::DEFAULT.into());
    }

    // What an existing store says about the topics is heard before anything changes.
    if !args.topic.is_empty() && args.file.exists() {
        for topic in
            open_store(&args.file)?.topics()?.iter().filter(|topic| args.topic.iter().any(|name| name == topic.name()))
        {
            if !args.if_missing {
                bail!("topic {:?} already exists in {:?}; --if-missing accepts that", topic.name(), args.file);
            }
            topic.store().create_topic_with(topic.name(), topic_options)?;
        }
    }
    let options = args.queue.iter().fold(args.shape.options(), |options, name| options.queue(name, settings));
    let store = make_or_open(&args, &options)?;
    Ok(args.topic.iter().try_for_each(|name| store.create_topic_with(name, topic_options).map(drop))?)
}

fn make_or_open(args: &Args, options: &StoreOptions) -> Result<Store> {
    let may_exist = args.if_missing || !args.topic.is_empty();
    if !(may_exist && args.file.exists()) {
        match options.create(&args.file) {
            Err(Error::AlreadyExists { .. }) if may_exist => {}
            created => return Ok(created?),
        }
    }
    open_store_with(options, &args.file).inspect(|store| args.shape.compare(store))
}
