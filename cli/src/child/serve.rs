//! The main thread of `work` and `run`: it starts the pipeline, obeys signals, and reaps strays.

use std::io;
use std::sync::mpsc::{self, TryRecvError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTOU};
use quoit::{Error, Pipeline, Running, Store};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::getpid;

use super::descriptors::Budget;
use super::relay::{ERRORS, RESULTS, log};
use super::{group, state};
use crate::exit::Status;
use crate::signals::{self, Inbox};
use crate::terminal::{count, preview};

/// A signal that is repeated within this time is one request. `timeout` signals both its child and its group,
/// and wrappers pass on a Ctrl-C that the terminal has delivered already.
const ECHO: Duration = Duration::from_millis(80);
/// How long a process that has been told to stop waits for a stalled reader of its standard error.
const LAST_WORDS: Duration = Duration::from_secs(1);
/// The longest wait for a signal.
const NAP: Duration = Duration::from_secs(1);

/// Call it before anything slow. A container's first process never hears of a signal that it is not ready for.
pub fn prepare() {
    if getpid().is_init() {
        Inbox::new([SIGINT, SIGTERM]);
    }
}

/// Finds what would keep `pipeline` from running, on `store` if there is one yet. It changes nothing.
pub fn check(pipeline: &Pipeline, store: Option<&Store>) -> Result<()> {
    let (budget, jobs) = (Budget::raise(), pipeline.threads());
    match store.map_or_else(|| pipeline.check_all(), |store| pipeline.check_store(store)) {
        Err(Error::TooManyPeers { limit, .. }) => bail!(
            "cannot run {} at once: each job takes a peer, and too few of the store's {limit} peers are free; \
             `quoit resize FILE --peers N` adds more",
            count(jobs, "job"),
        ),
        Err(error @ Error::TooManyQueues { .. }) => Err(error).context("the pipeline's queues do not fit"),
        // If descriptors ran out, this says how many it takes.
        Err(error @ Error::Io { .. }) => budget.reserve(jobs).and(Err(error.into())),
        Err(error) => Err(error.into()),
        Ok(()) => budget.reserve(jobs),
    }
}

/// Runs a pipeline until it ends. Call it on the main thread, before there is another that takes signals.
pub fn serve(pipeline: Pipeline, store: &Store) -> Result<()> {
    check(&pipeline, Some(store))?;
    // `nohup` is obeyed. SIGINT and SIGQUIT are always heard, since a script ignores them in all that it starts with `&`.
    // With SIGTTOU blocked, writing to a terminal cannot stop this process alone.
    let optional = [SIGHUP, SIGTSTP].into_iter().filter(|&signal| !signals::is_ignored(signal));
    let inbox = Inbox::new(optional.chain([SIGINT, SIGQUIT, SIGTERM, SIGCHLD, SIGTTOU]));
    ERRORS.start(io::stderr()).and_then(|()| RESULTS.start(io::stdout())).context("cannot start a thread")?;

    let running = pipeline.log(|line| log(preview(line, 300))).start(store);
    let outcome = running.map_err(Into::into).and_then(|running| supervise(&running, &inbox));
    if !flush_errors(&inbox, outcome.is_err()) && outcome.is_err() {
        // Reporting it would wait for the same reader.
        std::process::exit(Status::Error as i32);
    }
    outcome
}

fn supervise(running: &Running, inbox: &Inbox) -> Result<()> {
    let (tell, ended) = mpsc::channel();
    std::thread::scope(|scope| {
        let wait = move || {
            _ = tell.send(running.wait());
            state::wake_main();
        };
        std::thread::Builder::new().spawn_scoped(scope, wait).context("cannot start a thread")?;
        let mut requests = Requests::default();
        loop {
            group::reap_strays();
            match ended.try_recv() {
                Err(TryRecvError::Empty) => {}
                outcome => return anyhow::Ok(outcome??),
            }
            if state::failure().is_some() {
                running.stop();
            }
            match inbox.next(requests.announce()) {
                Some(signal @ (SIGHUP | SIGINT | SIGQUIT | SIGTERM)) => {
                    // First, so that a message which is released because of the signal is not taken again.
                    running.stop();
                    requests.obey(signal);
                }
                Some(SIGTSTP) => group::while_suspended(signals::suspend),
                _ => {}
            }
        }
    })?;
    match (state::failure(), state::jobs_cut()) {
        (Some(reason), _) => bail!(reason),
        (None, 0) => Ok(()),
        (None, jobs) => bail!("ended {}, and released {}", count(jobs, "job"), count(jobs, "message")),
    }
}

/// The requests to stop, so far.
#[derive(Default)]
struct Requests {
    /// The first signal and its time, while it may still be echoed.
    fresh: Option<(i32, Instant)>,
}

impl Requests {
    fn obey(&mut self, signal: i32) {
        // A hang-up comes from both the terminal and the shell, and systemd may send one along with SIGTERM.
        let is_echo = signal == SIGHUP || self.fresh.is_some_and(|(first, _)| first == signal || first == SIGHUP);
        if signal == SIGQUIT || (state::is_stopping() && !is_echo) {
            state::cut_short();
        } else if !state::is_stopping() {
            self.fresh = Some((signal, Instant::now()));
        }
        state::stop();
    }

    /// Invites a second signal once one would count. Gives the time until it should be called again.
    fn announce(&mut self) -> Duration {
        if self.fresh.take_if(|(_, since)| since.elapsed() >= ECHO).is_some() && !state::is_cut_short() {
            log("stopping once the running jobs have finished; a second signal ends them");
        }
        self.fresh.map_or(NAP, |(_, since)| ECHO.saturating_sub(since.elapsed()))
    }
}

/// Waits until all is written to standard error and, if `more` is to come, until there is room for it.
/// After a signal it gives up on a reader that has stalled, and says so with `false`.
fn flush_errors(inbox: &Inbox, more: bool) -> bool {
    let (stderr, nap) = (io::stderr(), Duration::from_millis(20));
    let has_room = || poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], Timespec::try_from(nap).ok().as_ref()) != Ok(0);
    let (mut progress, mut since) = (ERRORS.progress(), Instant::now());
    while !(ERRORS.flush(nap) && (!more || has_room())) {
        match inbox.next(Duration::ZERO) {
            Some(SIGHUP | SIGINT | SIGQUIT | SIGTERM) => state::stop(),
            Some(SIGTSTP) => signals::suspend(),
            _ => {}
        }
        if progress != ERRORS.progress() {
            (progress, since) = (ERRORS.progress(), Instant::now());
        } else if state::is_stopping() && since.elapsed() >= LAST_WORDS {
            return false;
        }
    }
    true
}
