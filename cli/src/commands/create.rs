//! `quoit create`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use quoit::{Error, Queue, Store, StoreOptions};

use crate::settings::Flags;
use crate::target::open_store_with;
use crate::terminal::warn;
use crate::units::{self, OrNone};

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
    #[command(flatten)]
    settings: Flags,
    /// Keep strict write order, with no priorities
    #[arg(long)]
    fifo: bool,
    /// If the store exists, add the queues that it lacks, and grow it to any larger size that is given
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

pub fn run(args: Args) -> Result<()> {
    let settings = args.settings.options();
    let settings = if args.fifo { settings.fifo(true) } else { settings };
    let options = args.queue.iter().fold(args.shape.options(), |options, name| options.queue(name, settings));
    if !(args.if_missing && args.file.exists()) {
        match options.create(&args.file) {
            Err(Error::AlreadyExists { .. }) if args.if_missing => {}
            created => return Ok(created.map(drop)?),
        }
    }
    args.shape.compare(&open_store_with(&options, &args.file)?);
    Ok(())
}
