//! Measures Quoit beside other queues, with the harness of `quoit bench`.

mod measure;
mod peers;
mod report;
mod sections;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use quoit_bench::{FAR_NS, Lab, Machine};

use crate::measure::{Measured, measure};
use crate::report::{Report, ratios};
use crate::sections::Section;

/// Measure Quoit beside other queues, on two cores
#[derive(Debug, Parser)]
struct Args {
    /// What to measure [default: all]
    sections: Vec<Section>,
    /// How long each section takes; with 0, it takes one sample of each contender
    #[arg(long, default_value_t = 30)]
    seconds: u64,
    /// Keep each section's samples and plot in this directory
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Measure nothing, and report on the samples that --out holds
    #[arg(long, requires = "out")]
    replay: bool,
    /// A directory on the disk to measure
    #[arg(long, value_name = "DIR", default_value = "/var/tmp")]
    disk: PathBuf,
    /// Cores are far apart if a bare cache line's round trip takes this many nanoseconds
    #[arg(long, value_name = "NS", default_value_t = FAR_NS)]
    far: f64,
    /// Be a child process with these orders
    #[arg(long, hide = true)]
    job: Option<String>,
}

impl Args {
    fn file(&self, section: Section, extension: &str) -> Option<PathBuf> {
        Some(self.out.as_ref()?.join(section.to_possible_value()?.get_name()).with_extension(extension))
    }

    fn lab(&self, section: Section, stop: &Arc<AtomicBool>) -> Result<Lab> {
        let mut cpus = quoit::Pinning::allowed();
        ensure!(cpus.len() >= 2, "the comparison needs two CPUs");
        cpus.truncate(2);
        let on_disk = section.entries().iter().any(|entry| entry.case.disk);
        ensure!(
            !(on_disk && Machine::is_in_memory(&self.disk)?),
            "{:?} is in memory; name a disk with --disk",
            self.disk
        );
        // In a crowd, a peer that spins for a descheduled process can take minutes to empty its queue.
        let patience = Duration::from_millis(if section == Section::Crowd { 600 } else { 20_000 });
        let stop = stop.clone();
        // Relaxed: the flag guards no data.
        let stopping = Box::new(move || stop.load(Ordering::Relaxed));
        Ok(Lab {
            child_args: &["--job"],
            tmpfs: "/dev/shm".into(),
            disk: Some(self.disk.clone()),
            cpus,
            patience,
            stopping,
        })
    }

    fn obtain(&self, section: Section, stop: &Arc<AtomicBool>) -> Result<Measured> {
        let file = self.file(section, "json");
        if let Some(file) = file.as_ref().filter(|_| self.replay) {
            let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(file)?)?);
            return read().with_context(|| format!("cannot read {file:?}"));
        }
        eprintln!("measuring for {} s: {}", self.seconds, section.title());
        let measured = measure(&self.lab(section, stop)?, section, Duration::from_secs(self.seconds))?;
        if let Some(file) = file {
            std::fs::write(&file, serde_json::to_string(&measured)? + "\n")
                .with_context(|| format!("cannot write {file:?}"))?;
        }
        Ok(measured)
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(job) = &args.job {
        return peers::be_child(&job.parse()?);
    }
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    if let Some(dir) = &args.out {
        std::fs::create_dir_all(dir).with_context(|| format!("cannot make the directory {dir:?}"))?;
    }
    let sections = if args.sections.is_empty() { Section::value_variants() } else { &args.sections };
    let all = sections.iter().map(|&section| args.obtain(section, &stop)).collect::<Result<Vec<_>>>()?;
    let reports: Vec<Report<'_>> = all.iter().map(|measured| Report { measured, far_ns: args.far }).collect();
    println!("{}\n", all[0].machine);
    for report in &reports {
        println!("{}", report.table());
        args.file(report.measured.section, "svg").map_or(Ok(()), |file| report.plot(&file))?;
    }
    print!("{}", ratios(&reports));
    Ok(())
}
