//! Putting: at once if there is room, and else after a wait.
//!
//! Python runs a signal's handler as a call returns, and throws the result away if the handler raises. So handlers run
//! here first: before a push that has waited, which then does not happen, and after any push, whose id the exception gets.

use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::types::{PyList, PyString};
use quoit::{Id, Message, Producer, Result, Ticket};

use crate::arguments::LARGE;
use crate::errors::{carrying, unless_pending};
use crate::full::{never_waits, refusal};
use crate::gil::is_main_thread;
use crate::headers::{Headers, Item, Letter, bare};
use crate::hub::Writer;
use crate::line::Line;
use crate::link::Share;
use crate::pace;
use crate::receipt::Receipt;
use crate::wait::{glance, wait};

/// Waits until there is room for `letter`, and keeps that room from others while the handlers of signals run.
fn hear_signals(producer: &mut Producer, letter: &Letter<'_>, patience: Duration) -> Result<PyResult<()>> {
    let headers = Message::default().priority(letter.priority);
    let _room = producer.reserve_with(letter.least_room, &headers, Some(patience))?;
    Ok(Python::attach(|py| py.check_signals()))
}

/// Runs `push` until it finds room. It is told how long it may wait, or `None` if it must only try.
#[inline(never)]
fn until_room<T: Send>(
    py: Python<'_>,
    share: &Share,
    letter: &Letter<'_>,
    patience: Duration,
    push: impl Fn(&mut Producer, Option<Duration>) -> Result<T> + Sync,
) -> PyResult<T> {
    let line: &Line = share;
    let look = || {
        share.check()?;
        let attempt = |producer: &mut Producer| push(producer, None);
        match unless_pending(if letter.is_slow { line.write_slowly(py, attempt) } else { line.write(py, attempt) })? {
            None if never_waits(line.queue()) => Err(refusal(py, line.queue())),
            pushed => Ok(pushed),
        }
    };
    let mut pushed = look()?;
    if pushed.is_none() && !letter.is_slow {
        pushed = glance(patience, look)?;
    }
    if pushed.is_none() && !patience.is_zero() {
        // The producer is kept for the whole call, since it has the call's turn among those who wait.
        let (hears, mut waiting) = (is_main_thread(), None);
        let block = |slice| {
            waiting = waiting.take().or_else(|| line.hub().waiting_writer());
            let Some(waiting) = &mut waiting else {
                return line.listen_for_room(slice, |producer| push(producer, None)).map(Ok);
            };
            let producer = Writer::aimed(&mut waiting.handle, &line.target)?;
            if hears && let Err(interrupt) = hear_signals(producer, letter, slice)? {
                return Ok(Err(interrupt));
            }
            push(producer, Some(slice)).map(Ok)
        };
        pushed = wait(py, patience, block, |pushed| pushed.map(Some), look)?;
    }
    pushed.ok_or_else(|| refusal(py, line.queue()))
}

/// Puts a message that has at most a priority and persistence.
#[inline(always)]
pub fn plain(
    py: Python<'_>,
    share: &Share,
    body: &[u8],
    priority: i32,
    persistent: Option<bool>,
    patience: Duration,
) -> PyResult<Receipt> {
    let quick = !persistent.unwrap_or_else(|| share.syncs()) && body.len() < LARGE;
    let attempt = |producer: &mut Producer| producer.try_push(bare(body, priority, persistent));
    if quick && let Some(id) = unless_pending(share.write(py, attempt))? {
        pace::after_put(py, share.queue(), patience);
        return Ok(id.into());
    }
    one(py, share, &Headers::bare(priority, persistent).on(body, share.syncs()), patience)
}

/// Puts a message with no header, if that needs no sync and there is room within a few microseconds.
#[inline(always)]
pub fn at_once(py: Python<'_>, share: &Share, body: &[u8], patience: Duration) -> PyResult<Option<Receipt>> {
    if share.syncs() || body.len() >= LARGE {
        return Ok(None);
    }
    let look = || unless_pending(share.write(py, |producer| producer.try_push(body)));
    let id = look()?.map_or_else(|| glance(patience, look), |id| Ok(Some(id)))?;
    Ok(id.inspect(|_| pace::after_put(py, share.queue(), patience)).map(Receipt::from))
}

pub fn one(py: Python<'_>, share: &Share, letter: &Letter<'_>, patience: Duration) -> PyResult<Receipt> {
    until_room(py, share, letter, patience, |producer, timeout| {
        let id = match timeout {
            None => producer.try_push(letter.message.clone()),
            Some(timeout) => producer.push_timeout(letter.message.clone(), timeout),
        }?;
        Ok(Receipt { id, is_duplicate: letter.has_dedup && producer.was_duplicate() })
    })
}

/// The ticket, and whether the message was a duplicate.
pub fn submit(py: Python<'_>, share: &Share, letter: &Letter<'_>, patience: Duration) -> PyResult<(Ticket, bool)> {
    until_room(py, share, letter, patience, |producer, timeout| {
        let ticket = match timeout {
            None => producer.try_submit(letter.message.clone()),
            Some(timeout) => producer.submit_timeout(letter.message.clone(), timeout),
        }?;
        Ok((ticket, letter.has_dedup && producer.was_duplicate()))
    })
}

/// The id of a put, or an exception whose attribute `ids` has it if the message went in.
#[inline(always)]
pub fn report(py: Python<'_>, pushed: PyResult<Receipt>) -> PyResult<Bound<'_, PyString>> {
    let id = pushed.map_err(|error| carrying(py, error, PyList::empty(py)))?.text(py)?;
    match py.check_signals() {
        Ok(()) => Ok(id),
        Err(error) => Err(carrying(py, error, [id])),
    }
}

/// The same, for a caller that has no use for the id's text.
#[inline(always)]
pub fn conclude(py: Python<'_>, pushed: PyResult<Receipt>) -> PyResult<()> {
    let receipt = pushed.map_err(|error| carrying(py, error, PyList::empty(py)))?;
    py.check_signals().or_else(|error| Err(carrying(py, error, [receipt.text(py)?])))
}

/// Puts `items` in order. Whatever stops it has the ids of those that went in as its attribute `ids`.
pub fn many<'py>(
    py: Python<'py>,
    share: &Share,
    items: Vec<Item<'py>>,
    common: &Headers,
    patience: Duration,
) -> PyResult<Bound<'py, PyList>> {
    let letters: Vec<_> = items.iter().map(|item| item.letter(common, share.syncs())).collect();
    let (mut ids, mut duplicates) = (Vec::with_capacity(letters.len()), Vec::new());
    let pushed = push_all(py, share, &letters, (&mut ids, &mut duplicates), patience);
    let ids = Receipt::texts(py, &ids, &duplicates)?;
    // Freeing a large batch takes time, in which a signal may come.
    drop(letters);
    drop(items);
    match pushed.and_then(|()| py.check_signals()) {
        Ok(()) => Ok(ids),
        Err(error) => Err(carrying(py, error, ids)),
    }
}

/// Appends the ids of those that go in, and the places of the duplicates among them.
fn push_all(
    py: Python<'_>,
    share: &Share,
    letters: &[Letter<'_>],
    (ids, duplicates): (&mut Vec<Id>, &mut Vec<usize>),
    patience: Duration,
) -> PyResult<()> {
    let (start, slow) = (Instant::now(), letters.iter().any(|letter| letter.is_slow));
    loop {
        let done = ids.len();
        let rest = letters[done..].iter().map(|letter| letter.message.clone());
        let attempt = |producer: &mut Producer| {
            let pushed = producer.try_push_batch(rest, ids);
            duplicates.extend(producer.duplicates().iter().map(|place| done + place));
            pushed
        };
        unless_pending(if slow { share.write_slowly(py, attempt) } else { share.write(py, attempt) })?;
        let Some(letter) = letters.get(ids.len()) else { return Ok(()) };
        py.check_signals()?;
        let receipt = one(py, share, letter, patience.saturating_sub(start.elapsed()))?;
        duplicates.extend(receipt.is_duplicate.then_some(ids.len()));
        ids.push(receipt.id);
    }
}
