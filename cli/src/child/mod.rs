//! Running a command for a message, as `work` and `run` do.

mod attend;
mod descriptors;
mod environment;
mod group;
mod lease;
mod output;
mod print;
mod relay;
mod remarks;
mod serve;
mod state;

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use quoit::{Failure, Job, Schedule, Verdict};

use self::attend::{Ended, attend};
use self::group::Turn;
use self::lease::Cut;
pub use self::print::Printer;
use self::relay::{ERRORS, log};
pub use self::serve::{check, prepare, serve};
use crate::units;

/// The exit status that asks to be tried later: `EX_TEMPFAIL` of `sysexits.h`.
const TRY_LATER: i32 = 75;
/// The most standard output that is kept, however large the heap.
const MAX_OUTPUT: usize = 64 << 20;
/// A shutdown may reach a command before it reaches this process. So a failure is not counted for this long if it
/// looks like one, and otherwise for twice as long as the command ran, up to the second figure.
const BENEFIT_OF_DOUBT: (Duration, Duration) = (Duration::from_secs(1), Duration::from_millis(250));

/// A command, and how to run it.
#[derive(Debug)]
pub struct Program {
    /// The program and its arguments. It is not empty.
    pub words: Vec<OsString>,
    pub directory: Option<PathBuf>,
    pub time_limit: Option<Duration>,
    /// The worker's own schedule. Its first delay, or else the queue's, is how long [`TRY_LATER`] puts a message off.
    pub schedule: Option<Schedule>,
    /// The exit statuses that have been given a meaning, and so stand even during a shutdown.
    pub answers: Vec<i32>,
    /// Whether its output is a result, which can take the room of the body. Other output needs room beside it.
    pub gives_result: bool,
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
fn back_off(schedule: Option<Schedule>) -> Duration {
    schedule.and_then(|schedule| schedule.delay(0)).unwrap_or(Duration::from_secs(1)).max(Duration::from_millis(10))
}

/// Parses a time limit.
pub fn time_limit(text: &str) -> Result<Duration, String> {
    Some(units::duration(text)?).filter(|limit| !limit.is_zero()).ok_or("a time limit must be more than zero".into())
}

impl Program {
    /// Runs the command on `job`.
    pub fn run(&self, job: &Job<'_>) -> Run {
        let turn = lease::renew(job)
            // While nobody reads standard error, more commands would only pile up more for it.
            .and_then(|()| lease::hold(job, |nap| (state::is_stopping() || ERRORS.has_room(nap)).then_some(())))
            .and_then(|()| lease::hold(job, Turn::wait));
        let turn = match turn {
            Ok(turn) => turn,
            Err(cut) => return released(cut),
        };
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        self.directory.iter().for_each(|directory| _ = command.current_dir(directory));
        environment::describe(&mut command, job);
        let heap = job.queue().store().max_body();
        // Whatever part of the heap the body takes, half of the rest is in one piece.
        let room = if self.gives_result { heap } else { heap.saturating_sub(job.body().len()) / 2 };
        let group = turn.spawn(command, job.body());
        match group.and_then(|group| attend(job, group, self.time_limit, room.min(MAX_OUTPUT))) {
            Ok(ended) => self.judge(job, ended),
            // This is the message's doing, and the next may be fine.
            Err(error) if error.kind() == std::io::ErrorKind::ArgumentListTooLong => {
                Run::Failed { code: None, reason: format!("its headers do not fit in the environment: {error}") }
            }
            Err(error) => Run::Overruled(Verdict::Abort(format!("cannot start {:?}: {error}", self.words[0]))),
        }
    }

    /// What a failed run means unless something says otherwise.
    pub fn after_failure(&self, job: &Job<'_>, code: Option<i32>, reason: String) -> Result<Verdict, Failure> {
        if code != Some(TRY_LATER) {
            return Err(reason.into());
        }
        Ok(Verdict::Postpone(back_off(self.schedule.clone().or_else(|| job.queue().retry()))))
    }

    fn judge(&self, job: &Job<'_>, Ended { status, cut, held_open, took, output }: Ended) -> Run {
        let (complaint, output) = (output.remarks.complaint(), output.finish());
        let explain = |what: String| if complaint.is_empty() { what } else { format!("{what}: {complaint}") };
        let (code, reason) = match (cut, status.code()) {
            (Some(Cut::TimeLimit(limit)), _) => {
                let how = if held_open { ", as a process that it started held its output open" } else { "" };
                let reason = explain(format!("passed its time limit of {}{how}", units::show_duration(limit)));
                return Run::Failed { code: None, reason };
            }
            (Some(cut), _) => return released(cut),
            (None, Some(0)) => return Run::Succeeded(output),
            (None, Some(code)) if complaint.is_empty() => (Some(code), format!("exit status {code}")),
            (None, Some(code)) => (Some(code), complaint),
            (None, None) => (None, explain(format!("killed by signal {}", status.signal().unwrap_or_default()))),
        };
        let is_answer = code.is_some_and(|code| code == TRY_LATER || self.answers.contains(&code));
        if !is_answer && is_shutdown(job, status, took) {
            log(format_args!("{} is released, since it failed during the shutdown: {reason}", job.id()));
            return Run::Overruled(Verdict::Release);
        }
        Run::Failed { code, reason }
    }
}

/// Settling a message that was lost reports the loss.
fn released(cut: Cut) -> Run {
    if matches!(cut, Cut::Signal) {
        state::count_job_cut();
    }
    Run::Overruled(Verdict::Release)
}

/// Whether this process is being stopped, or is about to be. What stops it may have signalled the command too,
/// and a command can answer that with any status.
fn is_shutdown(job: &Job<'_>, status: ExitStatus, took: Duration) -> bool {
    // Shells and many runtimes exit with 128 more than the signal.
    let signal = status.signal().or(status.code().map(|code| code - 128));
    let was_told = matches!(signal, Some(libc::SIGHUP | libc::SIGINT | libc::SIGQUIT | libc::SIGTERM));
    let deadline = Instant::now() + if was_told { BENEFIT_OF_DOUBT.0 } else { BENEFIT_OF_DOUBT.1.min(2 * took) };
    _ = lease::hold(job, |nap| {
        let left = deadline.checked_duration_since(Instant::now()).filter(|_| !state::is_stopping());
        left.map(|left| std::thread::sleep(nap.min(left))).is_none().then_some(())
    });
    state::is_stopping()
}
