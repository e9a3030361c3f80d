//! `quoit run`.

mod build;
mod file;
mod step;

use std::path::PathBuf;

use anyhow::Result;

use self::file::Source;
use crate::child;
use crate::target::open_store;

/// Run a pipeline of named processors whose steps are commands
///
/// Commands run as they do under `quoit work`, in the directory of the file. Queues that the store lacks are made.
/// It exits, with 0, once the queue of every processor is closed and has drained.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// The pipeline
    #[arg(value_name = "PIPELINE.toml")]
    pipeline: PathBuf,
    /// Use this store instead of the one that the file names
    #[arg(long, value_name = "FILE")]
    store: Option<PathBuf>,
    /// Exit when no processor has anything ready, delayed or in flight
    #[arg(long)]
    until_empty: bool,
    /// Only look for mistakes in the file, and for what the store or the limit on open files has no room for
    #[arg(long)]
    check: bool,
}

const EXAMPLE: &str = r#"Example:
  quoit run shout.toml --until-empty

where shout.toml holds:
  store = "jobs.quoit"
  queues = ["done"]

  [processor.default]
  retry = "1s,3*1m"

  [[processor.default.step]]
  run = ["tr", "a-z", "A-Z"]
  output = "body"
  then = "done""#;

pub fn run(args: Args) -> Result<()> {
    child::prepare();
    let source = Source::read(&args.pipeline)?;
    let mut file = source.parse()?;
    let store = args.store.or(file.store.take().map(|path| source.beside(&path)));
    let pipeline = build::pipeline(file, &source)?;
    let store =
        store.ok_or_else(|| source.mistake(0..0, "no store is named: add store = \"FILE\", or pass --store"))?;
    if args.check {
        return child::check(&pipeline, store.exists().then(|| open_store(&store)).transpose()?.as_ref());
    }
    child::serve(pipeline.until_empty(args.until_empty), &open_store(&store)?)
}
