//! `quoit bridge`.

use anyhow::{Result, bail};

use crate::target::Target;

/// Carry a queue's messages to or from NATS JetStream
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  quoit bridge jobs.quoit --to nats://127.0.0.1:4222 --subject jobs")]
pub struct Args {
    #[command(flatten)]
    target: Target,
}

pub fn run(args: Args) -> Result<()> {
    args.target.open()?;
    bail!("the bridge is not built yet")
}
