//! `quoit bench`. The harness itself is the crate `quoit-bench`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use quoit::Pinning;
use quoit_bench::{Job, Lab, Machine, Quoit, suite};

use crate::terminal::{Progress, note, warn};
use crate::{output, signals};

/// How long a sample may overrun before the run fails.
const PATIENCE: Duration = Duration::from_secs(60);

/// Measure throughput and latency between real processes, and verify every message
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  quoit bench\n  quoit bench --json --plots plots > results.json")]
pub struct Args {
    /// Print one JSON object, with every sample, instead of the table
    #[arg(long)]
    json: bool,
    /// Also write SVG plots in this directory
    #[arg(long, value_name = "DIR")]
    plots: Option<PathBuf>,
    /// Run each case once and very briefly: a check that all works, not a measurement
    #[arg(long)]
    quick: bool,
    /// Where to keep the stores that are in memory [default: /dev/shm, or else the temporary directory]
    #[arg(long, value_name = "DIR")]
    tmpfs: Option<PathBuf>,
    /// Where to keep those on disk [default: the current directory, or else /var/tmp]
    #[arg(long, value_name = "DIR")]
    disk: Option<PathBuf>,
    /// Be a child process with these orders
    #[arg(long, hide = true)]
    job: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    if let Some(job) = &args.job {
        quoit_bench::serve::<Quoit>(&job.parse::<Job>()?);
    }
    signals::on_any(&[libc::SIGINT, libc::SIGTERM, libc::SIGHUP], |_| {})?;
    let outcome = measure(&args);
    signals::die_if_stopping();
    outcome
}

/// Whether `dir` is in memory. It fails if no file can be made there.
fn try_dir(dir: &Path) -> Result<bool> {
    tempfile::tempfile_in(dir).with_context(|| format!("cannot make files in {dir:?}"))?;
    Machine::is_in_memory(dir)
}

fn lab(args: &Args) -> Result<Lab> {
    let first = |dirs: &[&str], in_memory| {
        dirs.iter().map(PathBuf::from).find(|dir| try_dir(dir).is_ok_and(|found| found == in_memory))
    };
    let tmpfs = args.tmpfs.clone().or_else(|| first(&["/dev/shm"], true)).unwrap_or_else(std::env::temp_dir);
    if !try_dir(&tmpfs)? {
        warn(format_args!("{tmpfs:?} is not a tmpfs, so every case runs on a disk"));
    }
    let disk = args.disk.clone().or_else(|| first(&[".", "/var/tmp"], false));
    match &disk {
        Some(dir) => ensure!(!try_dir(dir)?, "--disk {dir:?} is in memory, not on a disk"),
        None => warn("found no directory on a disk, so those cases are left out; name one with --disk"),
    }
    let (cpus, stopping) = (Pinning::allowed(), Box::new(signals::stopping));
    Ok(Lab { child_args: &["bench", "--job"], tmpfs, disk, cpus, patience: PATIENCE, stopping })
}

fn measure(args: &Args) -> Result<()> {
    let lab = lab(args)?;
    if let Some(dir) = &args.plots {
        std::fs::create_dir_all(dir).with_context(|| format!("cannot make the directory {dir:?}"))?;
        try_dir(dir)?;
    }
    if cfg!(debug_assertions) {
        note("this is a debug build; `cargo run --release -- bench` shows the real figures");
    }
    if lab.cpus.len() == 1 {
        note("there is one CPU, so the spinning cases are left out");
    }
    let mut progress = Progress::new("measuring");
    let results = suite::run(&lab, args.quick, |part| progress.show_part(part))?;
    drop(progress);
    output::show(|out| {
        let report = if args.json { serde_json::to_string(&results)? + "\n" } else { results.table() };
        Ok(out.write_all(report.as_bytes())?)
    })?;
    args.plots.as_ref().map_or(Ok(()), |dir| results.plot(dir))
}
