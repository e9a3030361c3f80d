//! Telling workers to run, pause, drain or stop.

use std::sync::{Condvar, Mutex, PoisonError};

use crate::api::{Stopper, lock};

/// What workers are to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Run,
    Pause,
    /// Take what is ready, and then end.
    Drain,
    /// End. Nothing changes this.
    Stop,
}

/// A running worker never looks here: a change of mode stops its consumer, and that sends it to look.
#[derive(Debug)]
pub(super) struct Gate {
    mode: Mutex<Mode>,
    changed: Condvar,
    stoppers: Vec<Stopper>,
}

impl Gate {
    /// A paused gate for the consumers that have these stoppers.
    pub fn new(stoppers: Vec<Stopper>) -> Self {
        Self { mode: Mutex::new(Mode::Pause), changed: Condvar::new(), stoppers }
    }

    pub fn mode(&self) -> Mode {
        *lock(&self.mode)
    }

    pub fn set(&self, new: Mode) {
        let mut mode = lock(&self.mode);
        if *mode != Mode::Stop {
            *mode = new;
            self.stoppers.iter().for_each(Stopper::stop);
            self.changed.notify_all();
        }
    }

    /// Waits out a pause, and rearms the worker's stopper. The lock keeps that from undoing a later change.
    pub fn pass(&self, worker: usize) -> Mode {
        let mode = self.changed.wait_while(lock(&self.mode), |mode| *mode == Mode::Pause);
        let mode = mode.unwrap_or_else(PoisonError::into_inner);
        self.stoppers[worker].reset();
        *mode
    }
}
