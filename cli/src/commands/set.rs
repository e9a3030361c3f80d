//! `quoit set`.

use anyhow::Result;
use quoit::QueueOptions;

use crate::exit::Status;
use crate::settings::Flags;
use crate::target::Target;

/// Change a queue's settings while it is in use. Those that are not given stay
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  quoit set jobs.quoit --lease 30s --retry 1s,3*1m
  quoit set jobs.quoit -q log --limit 10000 --when-full drop-oldest
  quoit set jobs.quoit --fair --keep-results 1h")]
pub struct Args {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    settings: Flags,
}

pub fn run(args: Args) -> Result<()> {
    let options = args.settings.options();
    if options == QueueOptions::new() {
        return Err(
            Status::Usage.because("there is nothing to set: give a setting, such as --lease 30s or --limit 1000")
        );
    }
    Ok(args.target.open()?.set(options)?)
}
