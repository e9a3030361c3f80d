//! Seeing to it at the start that every job will have the file descriptors that it needs.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::terminal::count;

/// A consumer's one, two for the command's output, two for its lifeline, and one to see it end.
const PER_JOB: usize = 6;
/// While it starts: its input, the other ends of its output, and the pair that reports a failure to start.
const PER_START: usize = 5;
pub const STARTING_AT_ONCE: usize = 4;
/// For the control queue, and for files that are open for a moment.
const SUNDRY: usize = 8;
/// Each comes with a thread.
const MAX_SPARES: usize = 256;

/// Relaxed: it guards no data.
static SPARES: AtomicUsize = AtomicUsize::new(0);

/// The limit that this process was started with. Commands get it back, since some break under a high one.
pub fn inherited_limit() -> Rlimit {
    static INHERITED: OnceLock<Rlimit> = OnceLock::new();
    *INHERITED.get_or_init(|| getrlimit(Resource::Nofile))
}

/// How many descriptors this process may have, and has.
#[derive(Debug)]
pub struct Budget {
    limit: usize,
    open: usize,
}

impl Budget {
    /// Raises the limit as far as is allowed.
    pub fn raise() -> Self {
        let maximum = inherited_limit().maximum;
        _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let limit = getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
        Self { limit, open: std::fs::read_dir("/proc/self/fd").map_or(SUNDRY, Iterator::count) }
    }

    /// Sets aside enough for this many jobs at once. What is left over can be had as [`Spare`]s.
    pub fn reserve(&self, jobs: usize) -> Result<()> {
        let fixed = self.open + SUNDRY + PER_START * jobs.min(STARTING_AT_ONCE);
        let needed = jobs.saturating_mul(PER_JOB).saturating_add(fixed);
        let Some(left) = self.limit.checked_sub(needed) else {
            bail!(
                "running {} at once takes {needed} file descriptors, and the limit on open files is {}: \
                 raise it (ulimit -n, or LimitNOFILE), or run at most {}",
                count(jobs, "job"),
                self.limit,
                self.limit.saturating_sub(fixed) / PER_JOB,
            );
        };
        SPARES.store(left.min(MAX_SPARES), Ordering::Relaxed);
        Ok(())
    }
}

/// Leave to keep one descriptor that no job needs.
#[derive(Debug)]
pub struct Spare(());

impl Spare {
    pub fn take() -> Option<Self> {
        SPARES.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1)).ok().map(|_| Self(()))
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        SPARES.fetch_add(1, Ordering::Relaxed);
    }
}
