//! `quoit check`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use quoit::Store;

use crate::exit::Status;
use crate::output;
use crate::terminal::{Progress, and_count, count, escape, note};

/// Verify every invariant and checksum of a store, without writing to it
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  quoit check jobs.quoit")]
pub struct Args {
    /// The store
    file: PathBuf,
}

pub fn run(Args { file }: Args) -> Result<()> {
    let mut progress = Progress::new("checking");
    let check = Store::check(&file, move |done, total| progress.show(done, total))?;
    if check.awaits_rebuild {
        note("the store was copied, or the machine has restarted, so the next open rebuilds it");
    }
    if check.set_aside != 0 {
        let damaged = count(check.set_aside as usize, "message");
        note(format_args!("{damaged} had been set aside as damaged; `quoit list --state dead` shows which"));
    }
    output::show(|out| {
        if check.problems.is_empty() {
            let in_use = if check.in_use { ", in use" } else { "" };
            let topics = and_count(check.topics as usize, "topic");
            writeln!(out, "ok: {}{topics}{in_use}", count(check.messages as usize, "message"))?;
        }
        Ok(check.problems.iter().try_for_each(|problem| writeln!(out, "{}", escape(problem)))?)
    })?;
    match &check.problems[..] {
        [] => Ok(()),
        all @ [first, ..] => {
            let found = count(all.len(), "problem");
            Err(Status::Damaged.because(format_args!("{file:?} is damaged: {found}, starting with: {first}")))
        }
    }
}
