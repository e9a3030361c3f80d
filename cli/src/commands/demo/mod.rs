//! `quoit demo`: the parent, which starts the processes, kills some, and counts.

mod crew;
mod ledger;
mod roles;
mod workload;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use indicatif::HumanCount;
use quoit::{Error, Pinning, Queue, QueueOptions, Store};
use tempfile::TempDir;

use self::crew::Crew;
use self::ledger::{Ledger, MOST_WORKERS, PRODUCERS};
use crate::terminal::{Progress, note};
use crate::{output, signals};

/// The run has this many stages. Each but the first starts with a kill, however fast the machine is.
const STAGES: u64 = 10;
/// The stage in which a worker hangs, so that at least one is sure to die with a message in hand.
const POISONED_STAGE: u64 = 5;
/// The longest time with no message handled.
const STALL: Duration = Duration::from_secs(60);

/// Move messages between real processes, kill some of them, and count that none is lost
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  quoit demo\n  quoit demo -n 50000000")]
pub struct Args {
    /// How many messages
    #[arg(short = 'n', long = "count", value_name = "N", default_value_t = 5_000_000)]
    #[arg(value_parser = clap::value_parser!(u64).range(100..=200_000_000))]
    messages: u64,
    /// Where to keep the store meanwhile [default: /dev/shm, or else the temporary directory]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Be the child process in this seat
    #[arg(long, hide = true, requires = "store")]
    seat: Option<usize>,
    /// The child's store
    #[arg(long, hide = true, requires = "seat")]
    store: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    if let (Some(seat), Some(store)) = (args.seat, &args.store) {
        return roles::play(seat, store);
    }
    signals::on_any(&[libc::SIGINT, libc::SIGTERM, libc::SIGHUP], |_| {})?;
    let outcome = demonstrate(&args);
    signals::die_if_stopping();
    outcome
}

/// A store of the default size, in a directory that goes when it is dropped.
fn make_store(parent: &Path) -> Result<(TempDir, Queue)> {
    let dir = tempfile::Builder::new().prefix("quoit-demo-").tempdir_in(parent).context("cannot make a directory")?;
    let options = Store::options().queue(Queue::DEFAULT, QueueOptions::new().max_attempts(None));
    let queue = options.create(dir.path().join("demo.quoit"))?.queue(Queue::DEFAULT)?;
    Ok((dir, queue))
}

fn demonstrate(&Args { messages, ref dir, .. }: &Args) -> Result<()> {
    let (_dir, queue) = match dir {
        Some(dir) => make_store(dir),
        None => make_store(Path::new("/dev/shm")).or_else(|_| make_store(&std::env::temp_dir())),
    }?;
    let workers = Pinning::allowed().len().saturating_sub(PRODUCERS).clamp(2, MOST_WORKERS);
    let ledger = Ledger::create(messages, workers).context("cannot make the ledger")?;
    let plan = &ledger.pages().plan;
    plan.parent.set(std::process::id().into());
    plan.poisoned.set(messages * POISONED_STAGE / STAGES);

    let cpus: Vec<String> = (0..workers).filter_map(roles::cpu_of).map(|cpu| cpu.to_string()).collect();
    note(format_args!(
        "{} messages of {} and ten priorities, through {:?}",
        HumanCount(messages),
        workload::SIZES,
        queue.store().path()
    ));
    note(format_args!(
        "{PRODUCERS} producer processes, and {workers} worker processes pinned to CPUs {}",
        cpus.join(", ")
    ));
    if cfg!(debug_assertions) {
        note("this is a debug build; `cargo run --release -- demo` shows the real rate");
    }

    let start = Instant::now();
    let mut crew = Crew::start(queue.store().path(), &ledger, PRODUCERS + workers)?;
    supervise(&mut crew, &queue, &ledger, workers)?;
    let (seconds, killed_workers, killed_producers) =
        (start.elapsed().as_secs_f64(), crew.killed_workers, crew.killed_producers);
    drop(crew);

    let (tally, corrupt) = (ledger.tally(), ledger.sum(|page| &page.corrupt));
    let (arrived, megabytes) = (messages - tally.never, ledger.sum(|page| &page.bytes) as f64 / 1e6);
    output::show(|out| {
        writeln!(out, "sent          {messages}")?;
        writeln!(out, "arrived       {arrived} in {seconds:.2} s, every byte verified")?;
        writeln!(out, "rate          {:.0} messages/s ({:.0} MB/s)", arrived as f64 / seconds, megabytes / seconds)?;
        writeln!(out, "killed        {killed_workers} workers and {killed_producers} producers, with SIGKILL")?;
        writeln!(out, "redeliveries  {}", ledger.sum(|page| &page.redelivered))?;
        writeln!(out, "duplicates    {} (a kill came between a step and the record of it)", tally.repeatedly)?;
        writeln!(out, "corrupt       {corrupt}")?;
        Ok(writeln!(out, "lost          {}", tally.never)?)
    })?;
    ensure!(tally.never == 0 && corrupt == 0, "the demo failed: {} lost, and {corrupt} corrupt", tally.never);
    Ok(())
}

/// Runs the stages, until all is pushed and the queue is empty.
fn supervise(crew: &mut Crew<'_>, queue: &Queue, ledger: &Ledger, workers: usize) -> Result<()> {
    let pages = ledger.pages();
    let (messages, mut stage) = (pages.plan.messages.get(), 0);
    let (mut progress, mut moved) = (Progress::new("handled"), (0, Instant::now()));
    loop {
        // Producers may run into the next stage, so they need not pause, but its kill comes before they get further.
        pages.plan.allowed.set(messages.min(messages * (stage + 2) / STAGES));
        std::thread::sleep(Duration::from_millis(2));
        if signals::stopping() {
            return Err(Error::Stopped.into());
        }
        crew.check()?;
        let pushed: u64 = pages.producers.iter().map(|page| page.pushed.get()).sum();
        let handled = ledger.sum(|page| &page.handled);
        progress.show(handled, messages);
        if handled != moved.0 {
            moved = (handled, Instant::now());
        } else if moved.1.elapsed() > STALL {
            bail!("nothing has moved for {STALL:?}: {pushed} pushed, {handled} handled, {:?}", queue.stats()?);
        }

        if let Some(worker) = pages.workers.iter().position(|page| page.hanging.get() != 0) {
            crew.replace(PRODUCERS + worker)?;
        } else if stage + 1 < STAGES && pushed >= messages * (stage + 1) / STAGES {
            stage += 1;
            crew.replace(if stage % 3 == 0 {
                fastrand::usize(..PRODUCERS)
            } else {
                PRODUCERS + fastrand::usize(..workers)
            })?;
        } else if pushed == messages {
            let stats = queue.stats()?;
            if stats.ready + stats.in_flight == 0 {
                return Ok(());
            }
        }
    }
}
