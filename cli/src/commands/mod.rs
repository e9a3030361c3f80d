//! The subcommands. Each module has an `Args`, whose doc comment is its help, and a `run`.

mod create;

use anyhow::Result;
use clap::Subcommand;

/// In the order that `--help` shows them.
#[derive(Debug, Subcommand)]
pub enum Command {
    Create(create::Args),
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Create(args) => create::run(args),
        }
    }
}
