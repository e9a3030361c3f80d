//! `quoit work`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::num::NonZero;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use quoit::{Pinning, Pipeline, Processor, Schedule, Verdict};

use crate::child::{self, Program, Run};
use crate::output::Unbuffered;
use crate::target::Target;

/// Run a command for each message, with the body on its standard input
///
/// The command gets QUOIT_ID, QUOIT_ATTEMPT, the other headers, and QUOIT_PROP_NAME for each property. Exit
/// status 0 finishes the message, and standard output is its result. 75 puts it off without counting a failure.
/// Anything else retries it, and in the end makes a dead letter whose reason is the end of standard error.
///
/// The first SIGTERM or Ctrl-C lets running jobs finish. The second ends them, and releases their messages.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  quoit work jobs.quoit -j 4 --retry 1s,3*1m --time-limit 5m -- ./convert.sh --fast")]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// How many commands run at once [default: 1, or one for each CPU of --pin]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZero<usize>>,
    /// Pin each worker, and its commands, to a CPU: of all that are allowed, or of a list like 0,2-4
    #[arg(long, value_name = "auto|CPUS")]
    pin: Option<Pinning>,
    /// The waits before retries, comma-separated, like 500ms,3*1m; 0*1s is no retry
    #[arg(long, value_name = "SCHEDULE", default_value = "1s,10s,1m,10m", allow_hyphen_values = true)]
    retry: Schedule,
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

fn print(out: &mut impl Write, result: &[u8]) -> io::Result<()> {
    // In one write, so that the lines of several workers on one pipe do not mix.
    if result.ends_with(b"\n") { out.write_all(result) } else { out.write_all(&[result, b"\n"].concat()) }
}

pub fn run(args: Args) -> Result<()> {
    let queue = args.target.open()?;
    let back_off = child::back_off(Some(&args.retry));
    let program = Program { words: args.command, directory: None, time_limit: args.time_limit, back_off };
    let printer = args.print.then(|| Mutex::new(Unbuffered));
    let processor = Processor::new(queue.name()).step(move |job| match program.run(job, job.delivery_count()) {
        Run::Succeeded(Ok(result)) => {
            let printed = printer.as_ref().and_then(|out| Some(print(&mut *out.lock().ok()?, &result)));
            job.set_result(result);
            Ok(printed.and_then(Result::err).map_or(Verdict::Finish, |error| Verdict::Abort(error.to_string())))
        }
        // Part of a result must not pass for all of it, and a retry would end the same way.
        Run::Succeeded(Err(reason)) if printer.is_some() || job.is_awaited() => Ok(Verdict::DeadLetter(reason)),
        Run::Succeeded(Err(_)) => Ok(Verdict::Finish),
        Run::Failed { code, reason } => program.after_failure(code, reason),
        Run::Overruled(verdict) => Ok(verdict),
    });
    let processor = processor.retry(args.retry).pin(args.pin.unwrap_or(Pinning::Off));
    let processor = args.jobs.map(NonZero::get).into_iter().fold(processor, Processor::threads);
    child::serve(Pipeline::new().processor(processor).until_empty(args.until_empty), queue.store())
}
