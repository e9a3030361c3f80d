//! Keeping hold of a message while waiting for something else.

use std::time::Duration;

use quoit::Job;

use super::state;

/// The longest time between two looks at the lease, the clock and the signals.
const TICK: Duration = Duration::from_millis(50);

/// Why the work on a message was ended.
#[derive(Clone, Copy, Debug)]
pub enum Cut {
    TimeLimit(Duration),
    Signal,
    /// Its message was taken away.
    Lost,
}

/// How often to call [`renew`].
pub fn period(job: &Job<'_>) -> Duration {
    job.queue().lease().map_or(TICK, |lease| TICK.min(lease / 4))
}

/// Renews the lease, and says whether to go on.
pub fn renew(job: &Job<'_>) -> Result<(), Cut> {
    match job.progress() {
        _ if state::is_cut_short() => Err(Cut::Signal),
        renewed => renewed.map_err(|_| Cut::Lost),
    }
}

/// Calls `wait`, with the longest time that it may take, until it has an answer.
pub fn hold<T>(job: &Job<'_>, mut wait: impl FnMut(Duration) -> Option<T>) -> Result<T, Cut> {
    loop {
        if let Some(answer) = wait(period(job)) {
            return Ok(answer);
        }
        renew(job)?;
    }
}
