//! `quoit remove`.

use anyhow::Result;
use quoit::{Id, Queue, State};

use crate::manage;
use crate::target::{Selection, Target, any_state};

/// Delete messages, in any state
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  quoit remove jobs.quoit \"$id\"\n  quoit remove jobs.quoit --state dead",
    override_usage = "quoit remove [-q NAME] <FILE> <ID... | --all | [--state STATE] [--key K] [--match K=V]...>",
    group = clap::ArgGroup::new("which").required(true).multiple(true).args(["key", "matches"])
)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// The messages with these ids
    #[arg(group = "which", conflicts_with_all = ["all", "state", "key", "matches"])]
    id: Vec<Id>,
    /// Every message of the queue
    #[arg(long, group = "which", conflicts_with_all = ["state", "key", "matches"])]
    all: bool,
    /// Only messages in this state
    #[arg(long, group = "which", value_parser = any_state())]
    state: Option<State>,
    #[command(flatten)]
    selection: Selection,
}

pub fn run(args: Args) -> Result<()> {
    let queue = args.target.open()?;
    if !args.id.is_empty() {
        return manage::each(&queue, &args.id, "removed", Queue::remove);
    }
    manage::report("removed", queue.remove_where(args.state, &args.selection.filter())?)
}
