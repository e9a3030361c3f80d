//! `quoit remove`.

use anyhow::Result;
use quoit::{Filter, Id, Queue, State};

use crate::manage;
use crate::target::{Target, any_state};

/// Delete messages, in any state
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  quoit remove jobs.quoit \"$id\"\n  quoit remove jobs.quoit --state dead",
    override_usage = "quoit remove [-q NAME] <FILE> <ID... | --all | --state STATE | --key K>",
    group = clap::ArgGroup::new("which").required(true).multiple(true)
)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// The messages with these ids
    #[arg(group = "which", conflicts_with_all = ["all", "state", "key"])]
    id: Vec<Id>,
    /// Every message of the queue
    #[arg(long, group = "which", conflicts_with_all = ["state", "key"])]
    all: bool,
    /// The messages in this state
    #[arg(long, group = "which", value_parser = any_state())]
    state: Option<State>,
    /// The messages with this key
    #[arg(long, group = "which", value_name = "K")]
    key: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let queue = args.target.open()?;
    if !args.id.is_empty() {
        return manage::each(&queue, &args.id, "removed", Queue::remove);
    }
    manage::report("removed", queue.remove_where(args.state, &args.key.iter().fold(Filter::new(), Filter::key))?)
}
