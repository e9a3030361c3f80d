//! Lengths of time, which Python gives as seconds or as a `timedelta`.

use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDelta;

use crate::arguments::{Object, wrong_type};
use crate::errors::Expired;

#[inline]
fn signed(what: &str, value: &Object<'_>) -> PyResult<f64> {
    let seconds: f64 = match value.extract() {
        Ok(seconds) => seconds,
        Err(_) if value.is_instance_of::<PyDelta>() => value.call_method0("total_seconds")?.extract()?,
        Err(_) => return Err(wrong_type(what, "a number of seconds or a timedelta", value)),
    };
    if seconds.is_nan() {
        Err(PyValueError::new_err(format!("{what} is NaN, and must be a number")))
    } else {
        Ok(seconds)
    }
}

/// What is too long for a `Duration` means for ever. What is too short is not zero, which can mean never.
#[inline]
fn at_least_zero(seconds: f64) -> Duration {
    if seconds > 0.0 {
        return Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX).max(Duration::from_nanos(1));
    }
    Duration::ZERO
}

/// A length of time that cannot be negative.
#[inline]
pub fn span(what: &str, value: &Object<'_>) -> PyResult<Duration> {
    match signed(what, value)? {
        seconds @ 0.0.. => Ok(at_least_zero(seconds)),
        seconds => Err(PyValueError::new_err(format!("{what} is {seconds}, and must be zero or more seconds"))),
    }
}

/// A moment that has passed means now.
pub fn delay(value: &Object<'_>) -> PyResult<Duration> {
    signed("delay", value).map(at_least_zero)
}

pub fn ttl(value: &Object<'_>) -> PyResult<Duration> {
    match signed("ttl", value)? {
        seconds @ 0.0.. => Ok(at_least_zero(seconds)),
        seconds => Err(Expired::new_err(format!("ttl is {seconds}, so the message has already expired"))),
    }
}

/// How long a call may wait.
#[inline(always)]
pub fn patience(timeout: Option<&Object<'_>>) -> PyResult<Duration> {
    timeout.map_or(Ok(Duration::MAX), |timeout| span("timeout", timeout))
}

/// The same, from the arguments of the standard library's queues.
#[inline(always)]
pub fn patience_if(block: Option<&Object<'_>>, timeout: Option<&Object<'_>>) -> PyResult<Duration> {
    if block.map_or(Ok(true), |block| block.is_truthy())? { patience(timeout) } else { Ok(Duration::ZERO) }
}

/// A time-out in seconds. None is infinity.
#[pyfunction]
pub fn timeout_seconds(timeout: Option<&Object<'_>>) -> PyResult<f64> {
    patience(timeout).map(|patience| if patience == Duration::MAX { f64::INFINITY } else { patience.as_secs_f64() })
}
