//! Running a command for a message, as `work` and `run` do.

mod attend;
mod environment;
mod spawn;

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use quoit::{Failure, Job, Pipeline, Schedule, Store, Verdict};

use self::attend::{Cut, Ended, Limits, attend};
use crate::terminal::{count, note, preview};
use crate::{signals, units};

/// The exit status that asks to be tried later: `EX_TEMPFAIL` of `sysexits.h`.
pub const TRY_LATER: i32 = 75;
/// The most standard output that is kept, however large the heap.
const MAX_OUTPUT: usize = 64 << 20;

/// Set by the second signal. Relaxed, as is the next: they guard no data.
static CUT_SHORT: AtomicBool = AtomicBool::new(false);
/// How many jobs that has ended.
static RELEASED: AtomicUsize = AtomicUsize::new(0);

/// A command, and how to run it.
#[derive(Debug)]
pub struct Program {
    /// The program and its arguments. It is not empty.
    pub words: Vec<OsString>,
    pub directory: Option<PathBuf>,
    pub time_limit: Option<Duration>,
    /// How long [`TRY_LATER`] puts a message off.
    pub back_off: Duration,
}

/// How a command's run ended.
#[derive(Debug)]
pub enum Run {
    /// It exited with 0, and this is its standard output, unless there was too much.
    Succeeded(Result<Vec<u8>, String>),
    Failed {
        code: Option<i32>,
        reason: String,
    },
    /// The command had no say in this.
    Overruled(Verdict),
}

/// The back-off that goes with a schedule: its first delay, or a second if it has none.
pub fn back_off(schedule: Option<&Schedule>) -> Duration {
    schedule.and_then(|schedule| schedule.delay(0)).unwrap_or(Duration::from_secs(1)).max(Duration::from_millis(10))
}

/// Parses a time limit.
pub fn time_limit(text: &str) -> Result<Duration, String> {
    Some(units::duration(text)?).filter(|limit| !limit.is_zero()).ok_or("a time limit must be more than zero".into())
}

impl Program {
    /// Runs the command on `job`, whose try this is, counting from 1.
    pub fn run(&self, job: &Job<'_>, attempt: u32) -> Run {
        if CUT_SHORT.load(Ordering::Relaxed) {
            return released();
        }
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        self.directory.iter().for_each(|directory| _ = command.current_dir(directory));
        environment::describe(&mut command, job, attempt);
        // Whatever part of the heap the body takes, half of the rest is in one piece.
        let room = job.queue().store().max_body().saturating_sub(job.body().len()) / 2;
        let limits = Limits { time: self.time_limit, lease: job.queue().lease(), output: room.min(MAX_OUTPUT) };
        let ended = spawn::spawn(command, job.body()).and_then(|child| {
            attend(child, &limits, || match job.progress() {
                _ if CUT_SHORT.load(Ordering::Relaxed) => Some(Cut::Signal),
                renewed => renewed.err().map(|_| Cut::Lost),
            })
        });
        match ended {
            Ok(ended) => judge(ended, &limits),
            // This is the message's doing, and the next may be fine.
            Err(error) if error.kind() == std::io::ErrorKind::ArgumentListTooLong => {
                Run::Failed { code: None, reason: format!("its headers do not fit in the environment: {error}") }
            }
            Err(error) => Run::Overruled(Verdict::Abort(format!("cannot start {:?}: {error}", self.words[0]))),
        }
    }

    /// What a failed run means unless something says otherwise.
    pub fn after_failure(&self, code: Option<i32>, reason: String) -> Result<Verdict, Failure> {
        if code == Some(TRY_LATER) { Ok(Verdict::Postpone(self.back_off)) } else { Err(reason.into()) }
    }
}

fn released() -> Run {
    RELEASED.fetch_add(1, Ordering::Relaxed);
    Run::Overruled(Verdict::Release)
}

fn judge(Ended { status, cut, output, output_len, complaint }: Ended, limits: &Limits) -> Run {
    let failed = |code, what: String| Run::Failed {
        code,
        reason: if complaint.is_empty() { what } else { format!("{what}: {complaint}") },
    };
    match (cut, status.code()) {
        (Some(Cut::Signal), _) => released(),
        // Settling it reports the loss.
        (Some(Cut::Lost), _) => Run::Overruled(Verdict::Release),
        (Some(Cut::TimeLimit(limit)), _) => {
            failed(None, format!("passed its time limit of {}", units::show_duration(limit)))
        }
        (None, Some(0)) if output_len > limits.output as u64 => Run::Succeeded(Err(format!(
            "its output is too large: {output_len} bytes, and the limit is {}",
            limits.output
        ))),
        (None, Some(0)) => Run::Succeeded(Ok(output)),
        (None, Some(code)) if complaint.is_empty() => failed(Some(code), format!("exit status {code}")),
        (None, Some(code)) => Run::Failed { code: Some(code), reason: complaint },
        (None, None) => failed(None, format!("killed by signal {}", status.signal().unwrap_or_default())),
    }
}

/// Runs a pipeline until it ends. The first SIGINT or SIGTERM lets running jobs finish, and the second ends them.
pub fn serve(pipeline: Pipeline, store: &Store) -> Result<()> {
    let (tell, told) = std::sync::mpsc::channel();
    signals::on_stop(move |number| _ = tell.send(number))?;
    let running = Arc::new(pipeline.log(|line| note(preview(line, 300))).start(store)?);
    let theirs = Arc::downgrade(&running);
    let obey = move || {
        for number in told {
            theirs.upgrade().inspect(|running| running.stop());
            match number {
                1 => note("stopping once the running jobs have finished; a second signal ends them"),
                _ => CUT_SHORT.store(true, Ordering::Relaxed),
            }
        }
    };
    std::thread::Builder::new().spawn(obey).context("cannot start a thread")?;
    running.wait()?;
    match RELEASED.load(Ordering::Relaxed) {
        0 => Ok(()),
        released => bail!("ended {}, and released {}", count(released, "job"), count(released, "message")),
    }
}
