//! The `quoit` command. Each subcommand is a module of `commands`; the other modules are what they share.

mod archive;
mod child;
mod commands;
mod exit;
mod feed;
mod input;
mod json;
mod manage;
mod outlet;
mod output;
mod receipts;
mod settings;
mod signals;
#[cfg(test)]
mod surface;
mod target;
mod terminal;
mod topics;
mod units;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// A work queue that processes share through one file, with no daemon
#[derive(Debug, Parser)]
#[command(name = "quoit", version, after_help = OVERVIEW)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

const OVERVIEW: &str = "\
Example:
  quoit create jobs.quoit
  quoit push jobs.quoit hello
  quoit take jobs.quoit

Exit status: 0 done, 1 error, 2 usage, 3 nothing to take or read, 4 full, 5 not a store or damaged.
From `result`: 3 not yet, 6 dead or ended without a result, 7 unknown.";

fn main() -> ExitCode {
    match Cli::try_parse() {
        Ok(cli) => exit::report(cli.command.run(Cli::command)),
        Err(error) => exit::report_usage(error),
    }
}
