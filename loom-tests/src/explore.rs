//! Exploring a model, with loom objects only for what its threads really share.
//!
//! A store has about a thousand words, and loom pays for each in every execution. So they start as plain
//! memory, and each racer's accesses are recorded. When a word turns out to be written by one racer and
//! touched by another, the exploration starts again with an atomic there. The pass that counts finds no new one.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};

use crate::memory::Flaw;

/// Words, and then lines of content, that a model's store may have.
pub(crate) const PLACES: usize = 2048;

const NO_MESSAGE: &str = "a panic with no message, as when a thread of loom's overflows its stack";

/// The racers that have read and written a place, as a bit each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub readers: u8,
    pub writers: u8,
}

impl Usage {
    pub const fn is_shared(self) -> bool {
        self.writers != 0 && (self.readers | self.writers).count_ones() > 1
    }
}

/// What the executions so far have shown.
#[derive(Debug)]
pub(crate) struct Census {
    pub usage: Vec<Usage>,
    /// Whether a shared place has gained a user since this pass began.
    pub outdated: bool,
    executions: u64,
}

/// One pass over a model.
#[derive(Clone, Debug)]
pub struct Run {
    pub(crate) flaw: Option<Flaw>,
    /// The shared places, as of the start of the pass.
    pub(crate) shared: Arc<[(usize, Usage)]>,
    census: Arc<Mutex<Census>>,
}

impl Run {
    pub(crate) fn census(&self) -> MutexGuard<'_, Census> {
        self.census.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether loom has seen every shared access of this pass so far. If not, its outcomes mean nothing.
    pub fn is_current(&self) -> bool {
        !self.census().outdated
    }

    /// Explores with the places known to be shared. It stops early if there are more.
    fn pass(&mut self, model: fn(&Run), preemptions: usize) -> Result<(), String> {
        let usage = self.census().usage.clone();
        self.shared = usage.into_iter().enumerate().filter(|(_, usage)| usage.is_shared()).collect();
        self.census().outdated = false;
        self.census().executions = 0;

        let mut builder = loom::model::Builder::new();
        builder.preemption_bound = Some(preemptions);
        builder.max_branches = 10_000;
        // These would end the exploration early, and call that a success.
        (builder.max_duration, builder.max_permutations) = (None, None);
        let run = self.clone();
        let execute = move || {
            run.census().executions += 1;
            model(&run);
            if !run.is_current() {
                resume_unwind(Box::new("more is shared"));
            }
        };
        catch_unwind(AssertUnwindSafe(|| builder.check(execute))).map_err(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            text.or(panic.downcast_ref::<&str>().copied()).unwrap_or(NO_MESSAGE).to_owned()
        })
    }
}

/// Runs `model` in every way that loom finds with at most `bound` preemptions, and returns its first failure.
///
/// # Panics
/// If an execution is too long for loom, or overflows a stack. That is no verdict, so it must not pass for a flaw that was noticed.
pub fn explore(model: fn(&Run), bound: usize, flaw: Option<Flaw>) -> Result<(), String> {
    // Printing a backtrace can overflow the small stack of a thread of loom's, and the run then hangs.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| std::panic::set_hook(Box::new(|panic| eprintln!("{panic}"))));
    let depth =
        std::env::var("QUOIT_LOOM_DEPTH").map_or(0, |depth| depth.parse().expect("QUOIT_LOOM_DEPTH is a number"));
    let census = Census { usage: vec![Usage::default(); PLACES], outdated: false, executions: 0 };
    let mut run = Run { flaw, shared: Arc::new([]), census: Arc::new(Mutex::new(census)) };
    // Shallow passes are cheap. They find most of what is shared, and the shortest failure.
    for preemptions in 0..=bound + depth {
        let mut verdict = run.pass(model, preemptions);
        // A failure means nothing while an ordering may have gone through plain memory.
        while !run.is_current() {
            verdict = run.pass(model, preemptions);
        }
        let executions = run.census().executions;
        if let Err(failure) = verdict {
            assert!(failure != NO_MESSAGE && !failure.contains("maximum number of branches"), "{failure}");
            return Err(format!("execution {executions} with {preemptions} preemptions: {failure}"));
        }
        println!("{preemptions} preemptions: {executions} executions");
    }
    Ok(())
}
