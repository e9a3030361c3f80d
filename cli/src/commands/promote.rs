//! `quoit promote`.

use anyhow::{Result, bail};
use quoit::Id;

use crate::manage;
use crate::target::Target;

/// Put a ready or delayed message ahead of all others
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  quoit promote jobs.quoit \"$id\"")]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// The message's id
    id: Id,
}

pub fn run(args: Args) -> Result<()> {
    let queue = args.target.open()?;
    if !queue.promote(args.id)? {
        bail!(manage::refusal(&queue, args.id, "promoted")?);
    }
    manage::report("promoted", 1)
}
