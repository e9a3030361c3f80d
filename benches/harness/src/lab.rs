//! The parent process: it starts a sample's children, collects their answers, and cleans up.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::case::Case;
use crate::control::Control;
use crate::sample::Sample;
use crate::seat::{Answer, Job, Report};

/// How often the parent wakes to see whether it should stop. Each time it takes a core from a child.
const LOOK: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };

/// A contender, as the parent knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entrant {
    /// What children find in [`Job::contender`].
    pub name: &'static str,
    /// Whether it works only between the threads of one process.
    pub in_process: bool,
}

impl Entrant {
    /// The entrant for [`Quoit`](crate::Quoit).
    pub const QUOIT: Self = Self { name: "Quoit", in_process: false };
}

/// The error of a sample that outlasted [`Lab::patience`].
#[derive(Debug)]
pub struct Stalled;

impl std::fmt::Display for Stalled {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the processes did not finish in time")
    }
}

impl std::error::Error for Stalled {}

/// Where and how samples are taken.
pub struct Lab {
    /// The arguments that make this program call [`serve`](crate::serve). The job follows them.
    pub child_args: &'static [&'static str],
    /// A directory in memory.
    pub tmpfs: PathBuf,
    /// A directory on a disk.
    pub disk: Option<PathBuf>,
    /// Children are pinned to these in turn.
    pub cpus: Vec<usize>,
    /// How much longer than its case says a sample may take.
    pub patience: Duration,
    /// Whether the user has asked to stop.
    pub stopping: Box<dyn Fn() -> bool>,
}

impl Lab {
    /// Runs `case` once, in new processes and a new directory. Neither outlives the call.
    pub fn sample(&self, entrant: Entrant, case: Case) -> Result<Sample> {
        let parent =
            if case.disk { self.disk.as_ref().context("there is no directory on a disk")? } else { &self.tmpfs };
        let dir = tempfile::Builder::new().prefix("quoit-bench-").tempdir_in(parent);
        let dir = dir.with_context(|| format!("cannot make a directory in {parent:?}"))?;
        Control::create(dir.path())?;

        let (mut crew, each) = (Crew(Vec::new()), if entrant.in_process { case.seats() } else { 1 });
        for first in (0..case.seats()).step_by(each) {
            let (contender, cpus, parent) = (entrant.name.into(), self.cpus.clone(), std::process::id() as i32);
            crew.0.push(self.spawn(&Job { contender, case, seats: first..first + each, cpus, parent }, dir.path())?);
        }
        let deadline = Instant::now() + Duration::from_millis(2 * case.millis) + self.patience;
        let mut reports = Vec::new();
        while !crew.0.is_empty() {
            ensure!(!(self.stopping)(), "interrupted");
            match crew.next_to_answer()? {
                Some(index) => reports.extend(crew.collect(index)?),
                None if Instant::now() > deadline => bail!(Stalled),
                None => {}
            }
        }
        Sample::new(&reports)
    }

    fn spawn(&self, job: &Job, dir: &Path) -> Result<Child> {
        // This path is the running program even if a build has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("quoit").args(self.child_args).arg(serde_json::to_string(job)?).current_dir(dir);
        // In a group of its own, it leaves Ctrl-C to the parent.
        command.stdin(Stdio::null()).stdout(Stdio::piped()).process_group(0);
        command.spawn().context("cannot start a process")
    }
}

/// The children that have yet to answer. Dropping it kills them.
struct Crew(Vec<Child>);

impl Crew {
    /// Waits a while for a child to answer or die.
    fn next_to_answer(&self) -> Result<Option<usize>> {
        let pipes = self.0.iter().flat_map(|child| &child.stdout);
        let mut pipes: Vec<PollFd<'_>> = pipes.map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
        match poll(&mut pipes, Some(&LOOK)) {
            Ok(_) | Err(Errno::INTR) => Ok(pipes.iter().position(|pipe| !pipe.revents().is_empty())),
            Err(errno) => Err(errno).context("cannot wait for the processes"),
        }
    }

    fn collect(&mut self, index: usize) -> Result<Vec<Report>> {
        let mut printed = Vec::new();
        if let Some(pipe) = &mut self.0[index].stdout {
            pipe.read_to_end(&mut printed)?;
        }
        let status = self.0.swap_remove(index).wait()?;
        let answer: Answer =
            serde_json::from_slice(&printed).map_err(|_| anyhow!("a process ended unexpectedly ({status})"))?;
        answer.map_err(anyhow::Error::msg)
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|child| _ = child.kill());
        self.0.iter_mut().for_each(|child| _ = child.wait());
    }
}
