//! `quoit create`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use quoit::{Error, Queue, QueueOptions, Store, StoreOptions};

use crate::target::open_store;
use crate::terminal::warn;
use crate::units;

/// Make a store. An existing file is never overwritten
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  quoit create jobs.quoit -q thumbnails -q mail --capacity 100000 --lease 30s")]
pub struct Args {
    /// Where to make it: in /dev/shm for speed, or on a disk to outlast a reboot
    file: PathBuf,
    /// A queue to make; repeat it for several
    #[arg(short, long, value_name = "NAME", default_value = Queue::DEFAULT)]
    queue: Vec<String>,
    #[command(flatten)]
    shape: Shape,
    /// How long a holder may stay silent before it loses a message [default: for ever]
    #[arg(long, value_name = "D", value_parser = units::duration)]
    lease: Option<Duration>,
    /// The number of failures that makes a dead letter [default: 10]
    #[arg(long, value_name = "N|unlimited", value_parser = attempts)]
    max_attempts: Option<Attempts>,
    /// Keep strict write order, with no priorities
    #[arg(long)]
    fifo: bool,
    /// If the store exists, add the queues that it lacks
    #[arg(long)]
    if_missing: bool,
}

// What is fixed when a file is made.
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
        self.mode.into_iter().fold(options, StoreOptions::mode)
    }

    /// Warns if an existing store is smaller than was asked.
    pub fn compare(&self, store: &Store) {
        for (flag, wanted, found) in [
            ("--capacity", self.capacity, store.capacity()),
            ("--slot-size", self.slot_size, store.slot_size()),
            ("--heap", self.heap, store.heap_size()),
        ] {
            if wanted.is_some_and(|wanted| wanted > found) {
                warn(format_args!("{:?} exists, and keeps its {flag} of {found}", store.path()));
            }
        }
    }
}

/// `None` is no limit.
#[derive(Clone, Copy, Debug)]
struct Attempts(Option<u32>);

fn attempts(text: &str) -> Result<Attempts, &'static str> {
    match text {
        "unlimited" => Ok(Attempts(None)),
        _ => text.parse().map(|limit| Attempts(Some(limit))).map_err(|_| "expected a number, or `unlimited`"),
    }
}

pub fn mode(text: &str) -> Result<u32, &'static str> {
    u32::from_str_radix(text.trim_start_matches("0o"), 8).map_err(|_| "expected octal digits, like 0660")
}

pub fn run(args: Args) -> Result<()> {
    // A setting that is not given is not compared with an existing queue's.
    let mut settings = if args.fifo { QueueOptions::new().fifo(true) } else { QueueOptions::new() };
    settings = args.lease.into_iter().fold(settings, QueueOptions::lease);
    settings = args.max_attempts.into_iter().fold(settings, |settings, limit| settings.max_attempts(limit.0));

    if !(args.if_missing && args.file.exists()) {
        let options = args.queue.iter().fold(args.shape.options(), |options, name| options.queue(name, settings));
        match options.create(&args.file) {
            Err(Error::AlreadyExists { .. }) if args.if_missing => {}
            created => return Ok(created.map(drop)?),
        }
    }
    let store = open_store(&args.file)?;
    args.shape.compare(&store);
    for name in &args.queue {
        store.create_queue_with(name, settings)?;
    }
    Ok(())
}
