//! `quoit list`.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use quoit::{Snapshot, State, Store};

use crate::json::{self, Record};
use crate::output;
use crate::target::{Selection, Target, any_state, open_to_read};
use crate::terminal::{escape, preview};
use crate::units::{now_ms, show_duration};

/// The most characters shown of a body or a reason.
const WIDTH: usize = 100;

/// Show messages in delivery order, without taking them
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  quoit list jobs.quoit\n  quoit list jobs.quoit --state dead --json")]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Only messages in this state [default: all four, in this order]
    #[arg(long, value_parser = any_state())]
    state: Option<State>,
    #[command(flatten)]
    selection: Selection,
    /// Print a JSON object a line, with whole bodies and all headers
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let queue = open_to_read(Store::options(), &args.target.store)?.queue(&args.target.queue)?;
    let mut needs_heading = io::stdout().is_terminal();
    output::show(|out| {
        for message in queue.messages(args.state, &args.selection.filter())? {
            if args.json {
                json::write_line(out, &Record::listed(&message))?;
                continue;
            }
            if std::mem::take(&mut needs_heading) {
                writeln!(out, "{:32}  STATE      PRI  FAILS  BODY", "ID")?;
            }
            let (id, state) = (message.id(), message.state());
            let (priority, failures) = (message.priority(), message.requeue_count());
            write!(out, "{id}  {state:9}  {priority:3}  {failures:5}  {}", preview(message.body(), WIDTH))?;
            writeln!(out, "{}", remarks(&message))?;
        }
        Ok(())
    })
}

/// What else there is to say of a message, in brackets.
fn remarks(message: &Snapshot) -> String {
    let until = |time: u64| show_duration(Duration::from_millis(time.saturating_sub(now_ms())));
    let remarks = [
        message.key().map(|key| format!("key {}", preview(key, WIDTH))),
        message.group().map(|group| format!("group {}", preview(group, WIDTH))),
        message.waits_for_group().then(|| "waits for its turn".into()),
        message.dedup().map(|key| format!("dedup {}", preview(key, WIDTH))),
        message.is_promoted().then(|| "promoted".into()),
        message.due_at().map(|due| format!("due in {}", until(due))),
        message.holder().map(|holder| format!("held by {}, pid {}", escape(&holder.name), holder.pid)),
        message.progress().map(|text| format!("progress {}", preview(text, WIDTH))),
        Record::reason(message).map(|reason| preview(reason.trim_end(), WIDTH)),
    ];
    remarks.into_iter().flatten().map(|remark| format!("  [{remark}]")).collect()
}
