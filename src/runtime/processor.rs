//! Describing a processor.

use std::fmt;

use super::failure::Failure;
use super::job::{Job, Verdict};
use super::pinning::Pinning;
use crate::api::{Idle, Schedule};

pub(super) type Step = Box<dyn Fn(&mut Job<'_>) -> Result<Verdict, Failure> + Send + Sync>;

/// A named chain of steps, with its own queue and threads. Add it to a [`Pipeline`](crate::Pipeline).
///
/// Each message goes through the steps until one gives a [`Verdict`]. Settling it and pushing what the
/// steps staged is one [transaction](crate::Transaction).
///
/// ```
/// use quoit::{Processor, Verdict};
///
/// let inbox = Processor::new("inbox")
///     .threads(4)
///     .route(|job| job.body().starts_with(b"WIN"), "spam")
///     .step(|job| {
///         println!("{}", str::from_utf8(job.body())?);
///         Ok(Verdict::Finish)
///     })
///     .retry("1s,3*1m".parse()?)
///     .on_exhausted("errors");
/// # Ok::<(), quoit::Error>(())
/// ```
#[must_use]
pub struct Processor {
    pub(super) name: String,
    pub(super) queue: String,
    pub(super) steps: Vec<Step>,
    /// The names that `route` was given.
    routes: Vec<String>,
    pub(super) threads: Option<usize>,
    pub(super) pinning: Pinning,
    pub(super) idle: Idle,
    pub(super) schedule: Option<Schedule>,
    pub(super) fall_through: Verdict,
    pub(super) on_error: Verdict,
    pub(super) on_exhausted: Option<String>,
}

impl Processor {
    /// A processor with no steps, which takes from the queue of the same name.
    pub fn new(name: impl Into<String>) -> Self {
        let name = name.into();
        Self {
            queue: name.clone(),
            name,
            steps: Vec::new(),
            routes: Vec::new(),
            threads: None,
            pinning: Pinning::Off,
            idle: Idle::Sleep,
            schedule: None,
            fall_through: Verdict::Retry,
            on_error: Verdict::Retry,
            on_exhausted: None,
        }
    }

    /// Takes from this queue instead.
    pub fn queue(mut self, name: impl Into<String>) -> Self {
        self.queue = name.into();
        self
    }

    /// Adds a step. It may run more than once for a message; what it stages is committed at most once.
    pub fn step(mut self, step: impl Fn(&mut Job<'_>) -> Result<Verdict, Failure> + Send + Sync + 'static) -> Self {
        self.steps.push(Box::new(step));
        self
    }

    /// Adds a step that forwards the messages that `matches` likes. The name is checked at start.
    pub fn route(mut self, matches: impl Fn(&Job<'_>) -> bool + Send + Sync + 'static, to: impl Into<String>) -> Self {
        let to = to.into();
        self.routes.push(to.clone());
        self.step(move |job| Ok(if matches(job) { Verdict::forward(&to) } else { Verdict::Next }))
    }

    /// How many threads. The default is one, or one for each processor core that it is pinned to.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// Where its threads run. The default is [`Pinning::Off`].
    pub fn pin(mut self, pinning: Pinning) -> Self {
        self.pinning = pinning;
        self
    }

    /// What its threads do while the queue is empty.
    pub fn idle(mut self, idle: Idle) -> Self {
        self.idle = idle;
        self
    }

    /// Retries by this schedule, whatever the queue's `max_attempts`. Without one, the waits grow as in
    /// [`Delivery::retry`](crate::Delivery::retry), until `max_attempts`.
    pub fn retry(mut self, schedule: Schedule) -> Self {
        self.schedule = Some(schedule);
        self
    }

    /// The verdict when no step gives one. The default is [`Verdict::Retry`].
    pub fn fall_through(mut self, verdict: Verdict) -> Self {
        self.fall_through = verdict;
        self
    }

    /// The verdict after a step's error or panic, whose text becomes the message's note. The default is [`Verdict::Retry`].
    ///
    /// With [`Verdict::Next`], only what the failed step staged vanishes; with any other, all of it does.
    pub fn on_error(mut self, verdict: Verdict) -> Self {
        self.on_error = verdict;
        self
    }

    /// Where a message goes when it has no retry left, instead of to the dead letters.
    pub fn on_exhausted(mut self, to: impl Into<String>) -> Self {
        self.on_exhausted = Some(to.into());
        self
    }

    /// The names that it is known to forward to.
    pub(super) fn targets(&self) -> impl Iterator<Item = &String> {
        let forwards = [&self.fall_through, &self.on_error].into_iter().filter_map(|verdict| match verdict {
            Verdict::Forward(name) => Some(name),
            _ => None,
        });
        self.routes.iter().chain(forwards).chain(&self.on_exhausted)
    }
}

impl fmt::Debug for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Processor").field("name", &self.name).field("steps", &self.steps.len()).finish_non_exhaustive()
    }
}
