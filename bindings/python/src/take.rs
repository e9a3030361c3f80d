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

/// Copies the body and finishes. `None` if the message was taken away in between, and so is someone else's.
#[inline(always)]
fn consume<'py>(py: Python<'py>, held: Held<'_>) -> PyResult<Option<Bound<'py, PyBytes>>> {
    let body = PyBytes::new(py, held.envelope().body());
    match held.finish() {
        Ok(()) => Ok(Some(body)),
        Err(quoit::Error::Lost) => Ok(None),
        Err(error) => Err(raise(error)),
    }
}

#[inline(always)]
pub fn job(py: Python<'_>, share: &Rc<Share>, patience: Duration) -> PyResult<Py<Job>> {
    Job::new(py, share, one(py, share, patience)?)
}

pub fn jobs(py: Python<'_>, share: &Rc<Share>, limit: usize, patience: Duration) -> PyResult<Vec<Py<Job>>> {
    many(py, share, limit, patience)?.into_iter().map(|held| Job::new(py, share, held)).collect()
}

#[inline(always)]
pub fn body<'py>(py: Python<'py>, share: &Share, patience: Duration) -> PyResult<Bound<'py, PyBytes>> {
    match consume(py, one(py, share, patience)?)? {
        Some(body) => Ok(body),
        None => Ok(bodies(py, share, 1, patience)?.swap_remove(0)),
    }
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
        let bodies: Vec<_> =
            batch.into_iter().filter_map(|held| consume(py, held).transpose()).collect::<PyResult<_>>()?;
        if !bodies.is_empty() {
            return Ok(bodies);
        }
    }
}
