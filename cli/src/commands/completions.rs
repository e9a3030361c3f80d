//! `quoit completions`.

use std::io::Write;

use anyhow::Result;
use clap::{Arg, Command};
use clap_complete::Shell;

use crate::output;

/// Print a script that completes commands and flags in a shell
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  source <(quoit completions bash)
  quoit completions zsh > ~/.zfunc/_quoit
  quoit completions fish > ~/.config/fish/completions/quoit.fish")]
pub struct Args {
    /// The shell
    shell: Shell,
}

fn is_hidden_flag(arg: &Arg) -> bool {
    arg.is_hide_set() && !arg.is_positional()
}

/// `command` without its hidden flags, which the generators would offer.
fn visible(command: Command) -> Command {
    if !command.get_arguments().any(is_hidden_flag) {
        return command;
    }
    let name: &'static str = command.get_name().to_owned().leak();
    let shown = Command::new(name).args(command.get_arguments().filter(|arg| !is_hidden_flag(arg)).cloned());
    command.get_about().cloned().into_iter().fold(shown, Command::about)
}

pub fn run(args: Args, quoit: Command) -> Result<()> {
    // The generators panic if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut quoit.mut_subcommands(visible), "quoit", &mut script);
    output::show(|out| Ok(out.write_all(&script)?))
}
