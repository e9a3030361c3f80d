//! When a message is due, and when it expires.

use std::ops::Range;
use std::time::Duration;

use super::message::Extras;
use super::schedule::millis;
use crate::error::{Error, Result};
use crate::os::clock;

/// Numbers that are a time of this century in another unit, and in milliseconds no time that anyone means.
const OTHER_UNITS: [(Range<u64>, &str); 3] = [
    (10_u64.pow(9)..5 * 10_u64.pow(9), "seconds"),
    (10_u64.pow(15)..5 * 10_u64.pow(15), "microseconds"),
    (10_u64.pow(18)..5 * 10_u64.pow(18), "nanoseconds"),
];

/// The Unix millisecond by which `span` from `start` has surely passed. The clock is rounded down, hence the one.
fn end_of(start: u64, span: Duration) -> u64 {
    start.saturating_add(millis(span)).saturating_add(1)
}

/// The Unix millisecond by which `span` from now has surely passed.
pub(crate) fn after(span: Duration) -> u64 {
    end_of(clock::wall(), span)
}

/// What is wrong with the field `name`, if `time` is plainly not in milliseconds.
fn wrong_unit(name: &str, time: u64) -> Option<String> {
    let (_, unit) = OTHER_UNITS.iter().find(|(range, _)| range.contains(&time))?;
    Some(format!("{name} is {time}, which looks like Unix {unit}, and must be in Unix milliseconds"))
}

/// When a message is due and when it expires, each zero if it has no such time.
pub(crate) fn lifetime(extras: &Extras) -> Result<(u64, u64)> {
    let Extras { delay, ttl, due_at, expires_at, .. } = *extras;
    if delay.is_zero() && ttl.is_zero() && due_at.is_none() && expires_at.is_none() {
        return Ok((0, 0));
    }
    if let Some(detail) = due_at.and_then(|due| wrong_unit("due_at", due)) {
        return Err(Error::Invalid(detail));
    }
    let now = clock::wall();
    let from_start = |span: Duration| if span.is_zero() { 0 } else { end_of(extras.started.unwrap_or(now), span) };
    let (due, expiry) = (due_at.unwrap_or_else(|| from_start(delay)), expires_at.unwrap_or_else(|| from_start(ttl)));
    let wrong_unit = expires_at.and_then(|expiry| wrong_unit("expires_at", expiry));
    // A message that is imported may have been postponed beyond its life, and can still be promoted or requeued.
    let earliest = if extras.id.is_some() { now } else { due.max(now) };
    if expiry == 0 || expiry > earliest || extras.dead.is_some() {
        return wrong_unit.map_or(Ok((if due > now { due } else { 0 }, expiry)), |detail| Err(Error::Invalid(detail)));
    }
    let detail = wrong_unit.unwrap_or_else(|| match expires_at {
        _ if expiry > now => format!("it is due in {} ms, and expires in {} ms", due - now, expiry - now),
        Some(_) => format!("expires_at is {expiry}, and it is {now} now"),
        None => ran_out(),
    });
    Err(Error::Expired { detail })
}

/// The detail for a message that has waited for room for too long.
pub(crate) fn ran_out() -> String {
    "its time to live ran out while the push waited for room".into()
}
