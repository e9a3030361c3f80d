//! `quoit requeue`.

use anyhow::Result;
use quoit::{Id, Queue, State};

use crate::manage;
use crate::target::{Target, state_among};

/// Make messages ready: retry dead letters, cancel delays, or take them back from their holders
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  quoit requeue jobs.quoit --state dead\n  quoit requeue jobs.quoit \"$id\"",
    override_usage = "quoit requeue [-q NAME] <FILE> <ID... | --state STATE>",
    group = clap::ArgGroup::new("which").required(true)
)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// The messages with these ids
    #[arg(group = "which")]
    id: Vec<Id>,
    /// Every message in this state
    #[arg(long, group = "which", value_parser = state_among(&["delayed", "in-flight", "dead"]))]
    state: Option<State>,
}

pub fn run(args: Args) -> Result<()> {
    let queue = args.target.open()?;
    match args.state {
        Some(state) => manage::report("requeued", queue.requeue_all(state)?),
        None => manage::each(&queue, &args.id, "requeued", Queue::requeue),
    }
}
