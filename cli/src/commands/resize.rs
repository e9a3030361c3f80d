//! `quoit resize`.

use std::path::PathBuf;

use anyhow::Result;
use clap::ArgGroup;
use quoit::{Error, Resize, Store, StoreOptions};

use crate::target::{open_store, open_store_with};
use crate::units::{self, OrNone};

/// Make a store larger while it is in use. The processes that have it open follow by themselves
#[derive(Debug, clap::Args)]
#[command(group = ArgGroup::new("sizes").required(true).multiple(true), after_help = "Examples:
  quoit resize jobs.quoit --capacity 100000 --heap 256MiB
  quoit resize jobs.quoit --max-size 2GiB")]
pub struct Args {
    /// The store
    file: PathBuf,
    /// How many messages fit, in all queues and states together
    #[arg(long, value_name = "N", group = "sizes")]
    capacity: Option<usize>,
    /// Room for the messages that do not fit in a slot
    #[arg(long, value_name = "SIZE", value_parser = units::size, group = "sizes")]
    heap: Option<usize>,
    /// How many handles can be open at once
    #[arg(long, value_name = "N", group = "sizes")]
    peers: Option<usize>,
    /// How many de-duplication keys and grouped messages fit together
    #[arg(long, value_name = "N", group = "sizes")]
    keys: Option<usize>,
    /// Let the file grow by itself when it is full, up to this size
    #[arg(long, value_name = "SIZE|none", value_parser = units::max_size, group = "sizes")]
    max_size: Option<OrNone<u64>>,
}

pub fn run(args: Args) -> Result<()> {
    let mut sizes = args.capacity.into_iter().fold(Resize::new(), Resize::capacity);
    sizes = args.heap.into_iter().fold(sizes, Resize::heap);
    sizes = args.peers.into_iter().fold(sizes, Resize::peers);
    sizes = args.keys.into_iter().fold(sizes, Resize::keys);
    sizes = args.max_size.into_iter().fold(sizes, |sizes, most| sizes.max_size(most.0));
    let store = match (open_store(&args.file), args.peers) {
        // Opening takes a peer, and those may be what the store lacks.
        (Err(error), Some(peers)) if matches!(error.downcast_ref(), Some(Error::TooManyPeers { .. })) => {
            Store::options().read_only(true).open(&args.file)?.check_resize(sizes)?;
            // These grow together, so that a full filesystem changes none of them.
            let options = args.capacity.into_iter().fold(Store::options().peers(peers), StoreOptions::capacity);
            open_store_with(&args.heap.into_iter().fold(options, StoreOptions::heap), &args.file)
        }
        (opened, _) => opened,
    };
    Ok(store?.resize(sizes)?)
}
