//! `quoit reopen`.

use anyhow::Result;

use crate::target::Target;

/// Accept pushes to a closed queue again
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  quoit reopen jobs.quoit -q thumbnails")]
pub struct Args {
    #[command(flatten)]
    target: Target,
}

pub fn run(args: Args) -> Result<()> {
    Ok(args.target.open()?.reopen()?)
}
