//! `quoit backup`.

use std::path::PathBuf;

use anyhow::Result;
use quoit::Store;

use crate::target::open_to_read;
use crate::terminal::{and_count, count, note};

/// Copy a store while it is in use. The copy appears whole or not at all, and never replaces a file
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  quoit backup jobs.quoit monday.quoit")]
pub struct Args {
    /// The store
    file: PathBuf,
    /// The new store
    copy: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let store = open_to_read(Store::options(), &args.file)?;
    let (messages, topics) = (store.backup(&args.copy)?, and_count(store.topics()?.len(), "topic"));
    note(format_args!("copied {}{topics} to {:?}", count(messages as usize, "message"), args.copy));
    Ok(())
}
