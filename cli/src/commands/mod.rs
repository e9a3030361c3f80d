//! The subcommands. Each module has an `Args`, whose doc comment is its help, and a `run`.

mod backup;
mod bench;
mod bridge;
mod check;
mod close;
mod completions;
mod create;
mod delete;
mod demo;
mod dump;
mod list;
mod load;
mod promote;
mod publish;
mod push;
mod remove;
mod reopen;
mod requeue;
mod resize;
mod result;
mod run;
mod set;
mod stats;
mod subscribe;
mod take;
mod top;
mod wait;
mod watch;
mod work;

use anyhow::Result;
use clap::Subcommand;

/// In the order that `--help` shows them.
#[derive(Debug, Subcommand)]
pub enum Command {
    Demo(demo::Args),
    Create(create::Args),
    Push(push::Args),
    Take(take::Args),
    Result(result::Args),
    Publish(publish::Args),
    Subscribe(subscribe::Args),
    List(list::Args),
    Stats(stats::Args),
    Remove(remove::Args),
    Promote(promote::Args),
    Requeue(requeue::Args),
    Set(set::Args),
    Resize(resize::Args),
    Close(close::Args),
    Reopen(reopen::Args),
    Wait(wait::Args),
    Delete(delete::Args),
    Work(work::Args),
    Run(run::Args),
    Watch(watch::Args),
    Top(top::Args),
    Check(check::Args),
    Backup(backup::Args),
    Dump(dump::Args),
    Load(load::Args),
    Bench(bench::Args),
    Bridge(bridge::Args),
    Completions(completions::Args),
}

impl Command {
    /// `describe` gives the definition of the whole command line.
    pub fn run(self, describe: fn() -> clap::Command) -> Result<()> {
        match self {
            Self::Demo(args) => demo::run(args),
            Self::Create(args) => create::run(args),
            Self::Push(args) => push::run(args),
            Self::Take(args) => take::run(args),
            Self::Result(args) => result::run(args),
            Self::Publish(args) => publish::run(args),
            Self::Subscribe(args) => subscribe::run(args),
            Self::List(args) => list::run(args),
            Self::Stats(args) => stats::run(args),
            Self::Remove(args) => remove::run(args),
            Self::Promote(args) => promote::run(args),
            Self::Requeue(args) => requeue::run(args),
            Self::Set(args) => set::run(args),
            Self::Resize(args) => resize::run(args),
            Self::Close(args) => close::run(args),
            Self::Reopen(args) => reopen::run(args),
            Self::Wait(args) => wait::run(args),
            Self::Delete(args) => delete::run(args),
            Self::Work(args) => work::run(args),
            Self::Run(args) => run::run(args),
            Self::Watch(args) => watch::run(args),
            Self::Top(args) => top::run(args),
            Self::Check(args) => check::run(args),
            Self::Backup(args) => backup::run(args),
            Self::Dump(args) => dump::run(args),
            Self::Load(args) => load::run(args),
            Self::Bench(args) => bench::run(args),
            Self::Bridge(args) => bridge::run(args),
            Self::Completions(args) => completions::run(args, describe()),
        }
    }
}
