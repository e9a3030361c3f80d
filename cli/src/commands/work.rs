//! `quoit work`.

use std::ffi::OsString;
use std::num::NonZero;
use std::time::Duration;

use anyhow::Result;
use quoit::{Failure, Job, Pinning, Pipeline, Processor, Schedule, Verdict};

use crate::child::{self, Printer, Program, Run};
use crate::target::Target;

/// Run a command for each message, with the body on its standard input
///
/// The command gets QUOIT_ID, QUOIT_ATTEMPT, the other headers, and QUOIT_PROP_NAME for each property. Exit
/// status 0 finishes the message, and standard output is its result. 75 puts it off without counting a failure.
/// Anything else retries it, and in the end makes a dead letter whose reason is the end of standard error.
/// A line on standard error that starts with `quoit-progress:` sets the text that `list`, `top` and `result` show.
///
/// The first SIGTERM, SIGHUP or Ctrl-C lets running jobs finish. A second SIGTERM or Ctrl-C, or a SIGQUIT, ends
/// them and releases their messages. It also exits, with 0, once the queue is closed and has drained.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  quoit work jobs.quoit -j 4 --retry 1s,3*1m --time-limit 5m -- ./convert.sh --fast")]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Run up to this many commands at once [default: 1, or with --pin, one for each CPU]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZero<usize>>,
    /// Pin each worker, and its commands, to a CPU: of all that are allowed, or of a list like 0,2-4
    #[arg(long, value_name = "auto|CPUS")]
    pin: Option<Pinning>,
    /// The waits before retries, comma-separated, like 500ms,3*1m; 0*1s is no retry [default: the queue's,
    /// until its --max-attempts]
    #[arg(long, value_name = "SCHEDULE", allow_hyphen_values = true)]
    retry: Option<Schedule>,
    /// End a command that runs this long, as a failure
    #[arg(long, value_name = "D", value_parser = child::time_limit)]
    time_limit: Option<Duration>,
    /// Exit when nothing is ready, delayed or in flight
    #[arg(long)]
    until_empty: bool,
    /// Also print each result, with a final newline if it lacks one
    #[arg(long)]
    print: bool,
    /// The command and its arguments. No shell reads them
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<()> {
    child::prepare();
    let queue = args.target.open()?;
    let program = Program {
        words: args.command,
        directory: None,
        time_limit: args.time_limit,
        schedule: args.retry.clone(),
        answers: Vec::new(),
        gives_result: true,
    };
    let printer = args.print.then(Printer::new).transpose()?;
    let processor = Processor::new(queue.name()).step(move |job| handle(job, &program, printer.as_ref()));
    let processor = args.retry.into_iter().fold(processor, Processor::retry).pin(args.pin.unwrap_or(Pinning::Off));
    let processor = args.jobs.map(NonZero::get).into_iter().fold(processor, Processor::threads);
    child::serve(Pipeline::new().processor(processor).until_empty(args.until_empty), queue.store())
}

fn handle(job: &mut Job<'_>, program: &Program, printer: Option<&Printer>) -> Result<Verdict, Failure> {
    if let Some(reason) = printer.and_then(Printer::obstacle) {
        return Ok(Verdict::Abort(reason));
    }
    match program.run(job) {
        Run::Succeeded(Ok(result)) => {
            // Finishing a message whose result has reached nobody would lose its work.
            if printer.is_some_and(|printer| !printer.print(job, &result)) && !job.is_awaited() {
                return Ok(Verdict::Release);
            }
            job.set_result(result);
            Ok(Verdict::Finish)
        }
        // Part of a result must not pass for all of it, and a retry would end the same way.
        Run::Succeeded(Err(reason)) if printer.is_some() || job.is_awaited() => Ok(Verdict::DeadLetter(reason)),
        Run::Succeeded(Err(_)) => Ok(Verdict::Finish),
        Run::Failed { code, reason } => program.after_failure(job, code, reason),
        Run::Overruled(verdict) => Ok(verdict),
    }
}
