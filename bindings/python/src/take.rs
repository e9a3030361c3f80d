//! Taking: at once if there is a message, and else after a wait.

use std::rc::Rc;
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use quoit::{Consumer, Delivery};

use crate::errors::{Empty, raise};
use crate::job::{Job, finish};
use crate::line::Line;
use crate::link::Share;
use crate::wait::{glance, slice};

/// Times that a call offers its core to others before it sleeps. A sleeper costs each producer a system call.
const YIELDS: u32 = 4;

pub fn try_many(consumer: &Consumer, limit: usize) -> PyResult<Option<Vec<Delivery<'_>>>> {
    let mut batch = Vec::new();
    Ok((consumer.try_take_batch(limit, &mut batch).map_err(raise)? > 0).then_some(batch))
}

/// Repeats `look` until it finds something, and sleeps in between with neither the GIL nor a peer.
#[inline(never)]
fn later<T>(py: Python<'_>, share: &Share, patience: Duration, look: impl Fn() -> PyResult<Option<T>>) -> PyResult<T> {
    if let Some(found) = glance(patience, &look)? {
        return Ok(found);
    }
    let (line, mut yields): (&Line, _) = (share, 0..YIELDS);
    let (start, mut left) = (Instant::now(), patience);
    while !left.is_zero() {
        if yields.next().is_some() {
            py.detach(std::thread::yield_now);
        } else {
            let lookout = line.queue().lookout().map_err(raise)?;
            if let Some(found) = look()? {
                return Ok(found);
            }
            py.detach(|| lookout.sleep(left.min(slice()))).map_err(raise)?;
        }
        py.check_signals()?;
        share.check()?;
        if let Some(found) = look()? {
            return Ok(found);
        }
        left = patience.saturating_sub(start.elapsed());
    }
    share.descriptor.last_look(look)?.ok_or_else(|| Empty::new_err("no message is ready"))
}

#[inline(always)]
pub fn one<'a>(py: Python<'_>, share: &Share, consumer: &'a Consumer, patience: Duration) -> PyResult<Delivery<'a>> {
    match consumer.try_take().map_err(raise)? {
        Some(delivery) => Ok(delivery),
        None => later(py, share, patience, || consumer.try_take().map_err(raise)),
    }
}

fn many<'a>(
    py: Python<'_>,
    share: &Share,
    consumer: &'a Consumer,
    limit: usize,
    patience: Duration,
) -> PyResult<Vec<Delivery<'a>>> {
    let look = || try_many(consumer, limit);
    look()?.map_or_else(|| later(py, share, patience, look), Ok)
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
fn consume(py: Python<'_>, share: &Share, held: Delivery<'_>) -> PyResult<bool> {
    match finish(py, share, held) {
        Ok(()) => Ok(true),
        Err(quoit::Error::Lost) => Ok(false),
        Err(error) => Err(raise(error)),
    }
}

/// `jobs`, unless the handler of a signal raises.
pub fn handed(py: Python<'_>, jobs: Vec<Py<Job>>) -> PyResult<Vec<Py<Job>>> {
    unless_interrupted(py, jobs, |jobs| jobs.iter().for_each(|job| _ = job.get().release(py)))
}

#[inline(always)]
pub fn job(py: Python<'_>, share: &Rc<Share>, patience: Duration, copy: bool) -> PyResult<Py<Job>> {
    let consumer = share.consumer(py).map_err(raise)?;
    // SAFETY: it comes from that consumer.
    let job = unsafe { Job::new(py, share, &consumer, one(py, share, &consumer, patience)?, copy) }?;
    unless_interrupted(py, job, |job| _ = job.get().release(py))
}

/// The next message, if one comes within a few microseconds. This never gives up the GIL.
#[inline(always)]
fn at_once(consumer: &Consumer, patience: Duration) -> PyResult<Option<Delivery<'_>>> {
    match consumer.try_take().map_err(raise)? {
        None => glance(patience, || consumer.try_take().map_err(raise)),
        found => Ok(found),
    }
}

pub fn job_at_once(py: Python<'_>, share: &Rc<Share>, patience: Duration, copy: bool) -> PyResult<Option<Py<Job>>> {
    let consumer = share.consumer(py).map_err(raise)?;
    let Some(held) = at_once(&consumer, patience)? else { return Ok(None) };
    // SAFETY: it comes from that consumer.
    let job = unsafe { Job::new(py, share, &consumer, held, copy) }?;
    unless_interrupted(py, job, |job| _ = job.get().release(py)).map(Some)
}

pub fn jobs(py: Python<'_>, share: &Rc<Share>, limit: usize, patience: Duration, copy: bool) -> PyResult<Vec<Py<Job>>> {
    let consumer = share.consumer(py).map_err(raise)?;
    let batch = many(py, share, &consumer, limit, patience)?;
    // SAFETY: each comes from that consumer.
    let jobs = batch.into_iter().map(|held| unsafe { Job::new(py, share, &consumer, held, copy) });
    handed(py, jobs.collect::<PyResult<_>>()?)
}

/// Finishes, and returns the body. `None` if the message was taken away in between.
#[inline(always)]
fn spend<'py>(py: Python<'py>, share: &Share, held: Delivery<'_>) -> PyResult<Option<Bound<'py, PyBytes>>> {
    let body = PyBytes::new(py, held.body());
    Ok(consume(py, share, unless_interrupted(py, held, |held| _ = held.release())?)?.then_some(body))
}

#[inline(always)]
pub fn body<'py>(py: Python<'py>, share: &Share, patience: Duration) -> PyResult<Bound<'py, PyBytes>> {
    let consumer = share.consumer(py).map_err(raise)?;
    if let Some(body) = spend(py, share, one(py, share, &consumer, patience)?)? {
        return Ok(body);
    }
    Ok(bodies(py, share, 1, patience)?.swap_remove(0))
}

pub fn body_at_once<'py>(py: Python<'py>, share: &Share, patience: Duration) -> PyResult<Option<Bound<'py, PyBytes>>> {
    let consumer = share.consumer(py).map_err(raise)?;
    let Some(held) = at_once(&consumer, patience)? else { return Ok(None) };
    spend(py, share, held)
}

#[inline(never)]
pub fn bodies<'py>(
    py: Python<'py>,
    share: &Share,
    limit: usize,
    patience: Duration,
) -> PyResult<Vec<Bound<'py, PyBytes>>> {
    let (start, consumer) = (Instant::now(), share.consumer(py).map_err(raise)?);
    loop {
        let batch = many(py, share, &consumer, limit, patience.saturating_sub(start.elapsed()))?;
        let copies: Vec<_> = batch.iter().map(|held| PyBytes::new(py, held.body())).collect();
        let batch = unless_interrupted(py, batch, |batch| batch.into_iter().for_each(|held| _ = held.release()))?;
        let mut bodies = Vec::with_capacity(copies.len());
        for (held, body) in batch.into_iter().zip(copies) {
            bodies.extend(consume(py, share, held)?.then_some(body));
        }
        if !bodies.is_empty() {
            return Ok(bodies);
        }
    }
}
