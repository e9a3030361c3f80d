//! The items that a `JoinableQueue` has handed out. They are kept here, since a `Job` each would double a get's cost.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::thread::ThreadId;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use quoit::{Consumer, Delivery, Error};

use crate::arguments::{self, Object};
use crate::errors::raise;
use crate::gil::Gil;
use crate::job::finish;
use crate::link::{Link, Share};
use crate::take;
use crate::time::patience;

/// How long a get waits before it looks whether the queue was shut down.
const SLICE: Duration = Duration::from_millis(250);

/// `held` borrows from `_consumer`, and that needs `share`, so they are dropped in this order.
struct Item {
    held: Delivery<'static>,
    _consumer: Rc<Consumer>,
    share: Rc<Share>,
}

type Items = VecDeque<Item>;

fn this_thread() -> ThreadId {
    thread_local!(static ID: ThreadId = std::thread::current().id());
    ID.with(|id| *id)
}

/// An item that was removed, or whose lease has ended, is no longer the caller's to settle.
fn unless_lost(settled: quoit::Result<()>) -> PyResult<()> {
    match settled {
        Err(Error::Lost) => Ok(()),
        settled => settled.map_err(raise),
    }
}

/// Each thread's items, oldest first. Dropping it counts a failure of each.
#[pyclass(module = "quoit._quoit", frozen, mapping)]
#[derive(Default)]
pub struct Held(Gil<RefCell<Vec<(ThreadId, Items)>>>);

impl Held {
    /// Runs `work` on this thread's items. It must not call Python.
    #[inline(always)]
    fn mine<T>(&self, py: Python<'_>, work: impl FnOnce(&mut VecDeque<Item>) -> T) -> T {
        let (threads, me) = (&mut *self.0.get(py).borrow_mut(), this_thread());
        let place = threads.iter().position(|(thread, _)| *thread == me).unwrap_or_else(|| {
            let idle = threads.iter().position(|(_, items)| items.is_empty()).unwrap_or_else(|| {
                threads.push((me, VecDeque::new()));
                threads.len() - 1
            });
            threads[idle].0 = me;
            idle
        });
        work(&mut threads[place].1)
    }
}

#[pymethods]
impl Held {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// `held[queue, timeout]` takes a message, and is its body. Python runs no signal's handler after a subscript.
    /// `held[queue]` waits for one slice.
    fn __getitem__<'py>(&self, request: &Object<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let (share, patience) = if let Ok(queue) = request.cast::<Link>() {
            (Link::share(queue)?, SLICE)
        } else {
            let (queue, timeout): (Bound<'py, Link>, Object<'py>) = request.extract()?;
            (Link::share(&queue)?, patience(Some(&timeout))?)
        };
        let py = request.py();
        let consumer = share.consumer(py).map_err(raise)?;
        let held = take::one(py, &share, &consumer, patience)?;
        let body = PyBytes::new(py, held.body());
        // SAFETY: the delivery borrows a consumer that neither moves nor ends while it has a reference.
        // The item keeps one, and its delivery is settled or dropped first.
        let held = unsafe { std::mem::transmute::<Delivery<'_>, Delivery<'static>>(held) };
        self.mine(py, |items| items.push_back(Item { held, _consumer: consumer, share }));
        Ok(body)
    }

    /// Finishes this thread's oldest item, or else another's. False if there is none.
    fn finish(&self, py: Python<'_>) -> PyResult<bool> {
        let anyones = || self.0.get(py).borrow_mut().iter_mut().find_map(|(_, items)| items.pop_front());
        let Some(item) = self.mine(py, VecDeque::pop_front).or_else(anyones) else { return Ok(false) };
        unless_lost(finish(py, &item.share, item.held)).map(|()| true)
    }

    /// Makes this thread's latest item a dead letter with `note`. With none, it goes back to its place.
    #[pyo3(signature = (note))]
    fn undo(&self, py: Python<'_>, note: Option<&Object<'_>>) -> PyResult<()> {
        let note = note.map(|note| arguments::note("note", Some(note))).transpose()?;
        let Some(item) = self.mine(py, VecDeque::pop_back) else { return Ok(()) };
        let owned = item.held.into_owned();
        unless_lost(py.detach(|| match note {
            Some(note) => owned.dead_letter(note),
            None => owned.release(),
        }))
    }

    fn __len__(&self, py: Python<'_>) -> usize {
        self.0.get(py).borrow().iter().map(|(_, items)| items.len()).sum()
    }
}
