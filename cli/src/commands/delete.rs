//! `quoit delete`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use quoit::Error;

use crate::target::open_store;

/// Remove a queue, and free its name and its room. Whoever uses it gets an error
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  quoit delete jobs.quoit -q thumbnails")]
pub struct Args {
    /// The store
    file: PathBuf,
    /// The queue
    #[arg(short, long, value_name = "NAME")]
    queue: String,
    /// Delete it even if it has messages, which are then gone
    #[arg(long)]
    force: bool,
}

pub fn run(args: Args) -> Result<()> {
    let queue = open_store(&args.file)?.queue(&args.queue)?;
    match if args.force { queue.force_delete() } else { queue.delete() } {
        Err(Error::NotEmpty { queue, .. }) => {
            bail!("queue {queue:?} has messages, and was left as it is; --force deletes them too")
        }
        deleted => Ok(deleted?),
    }
}
