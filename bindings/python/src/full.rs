//! The exception `Full`, whose text says what is full. Finding that out reads every slot, so it waits until it is asked.

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyString, PyType};
use quoit::{Error, Queue, WhenFull};

use crate::errors::{attach, raise};
use crate::gil::Gil;

type Explain = Arc<dyn Fn() -> Option<String> + Send + Sync>;

/// Why there was no room, as a text that is made at its first use. That is empty if it can no longer be told.
#[pyclass(module = "quoit._quoit", frozen)]
struct Cause {
    /// What finds it out, until there is a text.
    explain: Gil<RefCell<Option<Explain>>>,
    text: Gil<OnceCell<String>>,
}

/// The cause for a queue that is at its limit, or else that of the store.
fn explain(queues: &[Queue]) -> Option<String> {
    let is_at_limit = |queue: &&Queue| {
        let holds = || queue.stats().map_or(0, |stats| stats.ready + stats.delayed + stats.in_flight + stats.dead);
        queues.len() > 1 && queue.limit().is_some_and(|limit| holds() >= limit)
    };
    queues.iter().find(is_at_limit).or(queues.first())?.why_full().ok()
}

#[pymethods]
impl Cause {
    fn __str__(&self, py: Python<'_>) -> String {
        let text = self.text.get(py);
        if text.get().is_none() {
            let explain = self.explain.get(py).borrow().clone();
            _ = text.set(py.detach(|| explain?()).unwrap_or_default());
            // The exception no longer keeps the store open.
            self.explain.get(py).take();
        }
        text.get().cloned().unwrap_or_default()
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (String,)) {
        (py.get_type::<PyString>(), (self.__str__(py),))
    }
}

/// Like `raise`, for a call that needed room in `queues`.
#[cold]
pub fn raise_for(py: Python<'_>, error: Error, queues: impl FnOnce() -> Vec<Queue>) -> PyErr {
    if !matches!(error, Error::Full) {
        return raise(error);
    }
    let queues = queues();
    explained(py, raise(error), move || explain(&queues))
}

/// `full`, whose text goes on with what `explain` finds.
pub fn explained(py: Python<'_>, full: PyErr, explain: impl Fn() -> Option<String> + Send + Sync + 'static) -> PyErr {
    attach(py, full, "_cause", Cause { explain: Gil::new(RefCell::new(Some(Arc::new(explain)))), text: Gil::default() })
}

/// Whether a put gives up at once when dropping messages has not made room.
pub fn never_waits(queue: &Queue) -> bool {
    queue.when_full() == WhenFull::DropOldest
}

/// The exception for a put that has found no room in `queue`.
#[cold]
pub fn refusal(py: Python<'_>, queue: &Queue) -> PyErr {
    let error = raise_for(py, Error::Full, || vec![queue.clone()]);
    if never_waits(queue) { attach(py, error, "_is_final", true) } else { error }
}
