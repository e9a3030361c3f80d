//! Putting: at once if there is room, and else after a wait.

use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyList;
use quoit::{Id, Message, Producer, Result};

use crate::arguments::{Headers, Item, LARGE};
use crate::envelope::id_text;
use crate::errors::{raise, unless_pending};
use crate::line::Line;
use crate::link::Share;
use crate::wait::{glance, wait};

/// Runs `push` until it finds room. It is told how long it may wait, or `None` if it must only try.
#[inline(never)]
pub fn until_room<T: Send>(
    py: Python<'_>,
    share: &Share,
    patience: Duration,
    slow: bool,
    push: impl Fn(&mut Producer, Option<Duration>) -> Result<T> + Sync,
) -> PyResult<T> {
    let line: &Line = share;
    let look = || {
        share.check()?;
        let attempt = |producer: &mut Producer| push(producer, None);
        unless_pending(if slow { line.write_slowly(py, attempt) } else { line.write(py, attempt) })
    };
    let mut pushed = look()?;
    if pushed.is_none() && !slow {
        pushed = glance(patience, look)?;
    }
    if pushed.is_none() {
        let block = |slice| line.wait_to_write(slice, |producer, left| push(producer, Some(left)));
        pushed = wait(py, patience, block, |pushed| Ok(Some(pushed)), look)?;
    }
    pushed.ok_or_else(|| raise(quoit::Error::Full))
}

fn push(producer: &mut Producer, message: Message<'_>, timeout: Option<Duration>) -> Result<Id> {
    match timeout {
        None => producer.try_push(message),
        Some(timeout) => producer.push_timeout(message, timeout),
    }
}

/// Puts a message that has at most a priority.
#[inline(always)]
pub fn plain(py: Python<'_>, share: &Share, body: &[u8], priority: i32, patience: Duration) -> PyResult<Id> {
    let (message, slow) = (|| Message::new(body).priority(priority), body.len() >= LARGE);
    if !slow && let Some(id) = unless_pending(share.write(py, |producer| producer.try_push(message())))? {
        return Ok(id);
    }
    until_room(py, share, patience, slow, |producer, timeout| push(producer, message(), timeout))
}

pub fn one(py: Python<'_>, share: &Share, body: &[u8], headers: &Headers, patience: Duration) -> PyResult<Id> {
    until_room(py, share, patience, headers.is_slow(body), |producer, timeout| {
        push(producer, headers.on(body), timeout)
    })
}

pub fn submit(
    py: Python<'_>,
    share: &Share,
    body: &[u8],
    headers: &Headers,
    patience: Duration,
) -> PyResult<quoit::Ticket> {
    until_room(py, share, patience, headers.is_slow(body), |producer, timeout| match timeout {
        None => producer.try_submit(headers.on(body)),
        Some(timeout) => producer.submit_timeout(headers.on(body), timeout),
    })
}

/// Puts `items` in order. Whatever stops it has the ids of those that went in as its attribute `ids`.
pub fn many<'py>(
    py: Python<'py>,
    share: &Share,
    items: &[Item<'py>],
    common: &Headers,
    patience: Duration,
) -> PyResult<Bound<'py, PyList>> {
    let messages: Vec<_> = items.iter().map(|item| (item.headers(common), item.body.as_bytes())).collect();
    let mut ids = Vec::with_capacity(messages.len());
    let pushed = push_all(py, share, &messages, &mut ids, patience);
    let ids = PyList::new(py, ids.into_iter().map(|id| id_text(py, id)))?;
    if let Err(error) = pushed {
        error.value(py).setattr("ids", ids)?;
        return Err(error);
    }
    Ok(ids)
}

fn push_all(
    py: Python<'_>,
    share: &Share,
    messages: &[(&Headers, &[u8])],
    ids: &mut Vec<Id>,
    patience: Duration,
) -> PyResult<()> {
    let start = std::time::Instant::now();
    let slow = messages.iter().any(|(headers, body)| headers.is_slow(body));
    loop {
        let rest = messages[ids.len()..].iter().map(|(headers, body)| headers.on(body));
        let attempt = |producer: &mut Producer| producer.try_push_batch(rest, ids);
        unless_pending(if slow { share.write_slowly(py, attempt) } else { share.write(py, attempt) })?;
        let Some((headers, body)) = messages.get(ids.len()) else { return Ok(()) };
        py.check_signals()?;
        ids.push(one(py, share, body, headers, patience.saturating_sub(start.elapsed()))?);
    }
}
