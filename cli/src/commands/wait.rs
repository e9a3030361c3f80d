//! `quoit wait`.

use std::time::Duration;

use anyhow::{Result, bail};
use quoit::{Error, Stats};

use crate::target::Target;
use crate::units;

/// Wait until a queue has nothing ready, delayed or in flight. Dead letters do not count
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  quoit wait jobs.quoit --timeout 10m")]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Give up after this long, with status 1 [default: wait for ever]
    #[arg(long, value_name = "D", value_parser = units::duration)]
    timeout: Option<Duration>,
}

pub fn run(args: Args) -> Result<()> {
    let (queue, timeout) = (args.target.open()?, args.timeout.unwrap_or(Duration::MAX));
    match queue.wait_timeout(timeout) {
        Err(Error::TimedOut) => {
            let (Stats { ready, delayed, in_flight, .. }, name) = (queue.stats()?, queue.name());
            let waited = units::show_duration(timeout);
            bail!(
                "timed out after {waited}: queue {name:?} has {ready} ready, {delayed} delayed and {in_flight} in flight"
            )
        }
        waited => Ok(waited?),
    }
}
