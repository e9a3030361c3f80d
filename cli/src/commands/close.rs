//! `quoit close`.

use anyhow::Result;

use crate::target::Target;

/// Refuse pushes to a queue. Those who take from it end once it has drained
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  quoit close jobs.quoit -q thumbnails")]
pub struct Args {
    #[command(flatten)]
    target: Target,
}

pub fn run(args: Args) -> Result<()> {
    Ok(args.target.open()?.close()?)
}
