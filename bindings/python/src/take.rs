//! Taking: at once if there is a message, and else after a wait.

use std::rc::Rc;
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use quoit::{Delivery, OwnedDelivery};

use crate::errors::{Empty, raise};
use crate::job::{Held, Job};
use crate::line::Line;
use crate::link::Share;
use crate::wait::{glance, wait};

#[inline(always)]
fn try_one<'a>(py: Python<'a>, line: &'a Line) -> PyResult<Option<Delivery<'a>>> {
    line.consumer(py).map_err(raise)?.try_take().map_err(raise)
}

/// Hands over what a wait brought, unless a signal's handler raises or the queue has been closed.
/// Then the messages go back unharmed.
fn accept<'a>(py: Python<'_>, share: &Share, taken: Vec<OwnedDelivery>) -> PyResult<Option<Vec<Held<'a>>>> {
    if let Err(error) = py.check_signals().and_then(|()| share.check()) {
        taken.into_iter().for_each(|delivery| _ = delivery.release());
        return Err(error);
    }
    Ok(Some(taken.into_iter().map(|delivery| Held::Owned(delivery.into())).collect()))
}

fn try_many<'a>(py: Python<'a>, line: &'a Line, limit: usize) -> PyResult<Option<Vec<Held<'a>>>> {
    let mut batch = Vec::new();
    let count = line.consumer(py).and_then(|consumer| consumer.try_take_batch(limit, &mut batch)).map_err(raise)?;
    Ok((count > 0).then(|| batch.into_iter().map(Held::Lent).collect()))
}

fn wait_for<'a>(py: Python<'a>, share: &'a Share, limit: usize, patience: Duration) -> PyResult<Vec<Held<'a>>> {
    let line: &Line = share;
    let block = |slice| {
        line.wait_to_take(slice, |consumer, left| {
            let mut batch = Vec::new();
            consumer.take_batch_timeout(limit, &mut batch, left)?;
            Ok(batch.into_iter().map(Delivery::into_owned).collect())
        })
    };
    let look = || share.check().and_then(|()| try_many(py, line, limit));
    wait(py, patience, block, |taken| accept(py, share, taken), look)?
        .ok_or_else(|| Empty::new_err("no message is ready"))
}

#[inline(always)]
fn one<'a>(py: Python<'a>, share: &'a Share, patience: Duration) -> PyResult<Held<'a>> {
    match try_one(py, share)? {
        Some(delivery) => Ok(Held::Lent(delivery)),
        None => one_later(py, share, patience),
    }
}

#[inline(never)]
fn one_later<'a>(py: Python<'a>, share: &'a Share, patience: Duration) -> PyResult<Held<'a>> {
    match glance(patience, || try_one(py, share))? {
        Some(delivery) => Ok(Held::Lent(delivery)),
        None => Ok(wait_for(py, share, 1, patience)?.swap_remove(0)),
    }
}

fn many<'a>(py: Python<'a>, share: &'a Share, limit: usize, patience: Duration) -> PyResult<Vec<Held<'a>>> {
    let look = || try_many(py, share, limit);
    match look()? {
        Some(batch) => Ok(batch),
        None => glance(patience, look)?.map_or_else(|| wait_for(py, share, limit, patience), Ok),
    }
}

/// Runs the handlers of signals that have come. If one raises, `held` goes back unharmed.
#[inline(always)]
fn unless_interrupted<T>(py: Python<'_>, held: T, release: impl FnOnce(T)) -> PyResult<T> {
    match py.check_signals() {
        Ok(()) => Ok(held),
        Err(error) => {
            release(held);
            Err(error)
        }
    }
}

/// Finishes. False if the message was taken away in between, and so is someone else's.
#[inline(always)]
fn consume(held: Held<'_>) -> PyResult<bool> {
    match held.finish() {
        Ok(()) => Ok(true),
        Err(quoit::Error::Lost) => Ok(false),
        Err(error) => Err(raise(error)),
    }
}

#[inline(always)]
pub fn job(py: Python<'_>, share: &Rc<Share>, patience: Duration) -> PyResult<Py<Job>> {
    let job = Job::new(py, share, one(py, share, patience)?)?;
    unless_interrupted(py, job, |job| _ = job.get().release(py))
}

pub fn jobs(py: Python<'_>, share: &Rc<Share>, limit: usize, patience: Duration) -> PyResult<Vec<Py<Job>>> {
    let jobs = many(py, share, limit, patience)?.into_iter().map(|held| Job::new(py, share, held));
    let jobs: Vec<_> = jobs.collect::<PyResult<_>>()?;
    unless_interrupted(py, jobs, |jobs| jobs.iter().for_each(|job| _ = job.get().release(py)))
}

#[inline(always)]
pub fn body<'py>(py: Python<'py>, share: &Share, patience: Duration) -> PyResult<Bound<'py, PyBytes>> {
    let held = one(py, share, patience)?;
    let body = PyBytes::new(py, held.envelope().body());
    if consume(unless_interrupted(py, held, Held::release)?)? {
        return Ok(body);
    }
    Ok(bodies(py, share, 1, patience)?.swap_remove(0))
}

#[inline(never)]
pub fn bodies<'py>(
    py: Python<'py>,
    share: &Share,
    limit: usize,
    patience: Duration,
) -> PyResult<Vec<Bound<'py, PyBytes>>> {
    let start = Instant::now();
    loop {
        let batch = many(py, share, limit, patience.saturating_sub(start.elapsed()))?;
        let copies: Vec<_> = batch.iter().map(|held| PyBytes::new(py, held.envelope().body())).collect();
        let batch = unless_interrupted(py, batch, |batch| batch.into_iter().for_each(Held::release))?;
        let mut bodies = Vec::with_capacity(copies.len());
        for (held, body) in batch.into_iter().zip(copies) {
            bodies.extend(consume(held)?.then_some(body));
        }
        if !bodies.is_empty() {
            return Ok(bodies);
        }
    }
}
