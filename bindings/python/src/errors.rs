//! The library's errors as Python's exceptions.

use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;

macro_rules! exceptions {
    ($($name:ident),+) => {$(pyo3::import_exception!(quoit._errors, $name);)+};
}

exceptions!(BadStore, Closed, Conflict, Empty, Error, Failed, Forked, Full, Lost, NoSuchQueue, NotFound, Replaced);
exceptions!(AlreadyExists, Deleted, Expired, NotEmpty, ResultLost, TimedOut, TooLarge, Unknown);
exceptions!(InFlightCap, NoSuchOffset, NoSuchTopic, ReadOnly, SubscriberInUse);

#[cold]
pub fn raise(error: quoit::Error) -> PyErr {
    use quoit::Error as E;
    let text = error.to_string();
    match error {
        E::Full => Full::new_err(text),
        E::Lost => Lost::new_err(text),
        E::TooLarge { .. } => TooLarge::new_err(text),
        E::Expired { .. } => Expired::new_err(text),
        E::TimedOut => TimedOut::new_err(text),
        E::Closed { .. } => Closed::new_err(text),
        E::Deleted { .. } | E::TopicDeleted { .. } => Deleted::new_err(text),
        E::InFlightCap { .. } => InFlightCap::new_err(text),
        E::ReadOnly { .. } => ReadOnly::new_err(text),
        E::NoSuchTopic { .. } => NoSuchTopic::new_err(text),
        E::NoSuchOffset { .. } => NoSuchOffset::new_err(text),
        E::SubscriberInUse { .. } => SubscriberInUse::new_err(text),
        E::NotEmpty { .. } => NotEmpty::new_err(text),
        E::AlreadyExists { .. } => AlreadyExists::new_err((libc::EEXIST, text)),
        E::Forked => Forked::new_err(
            "this belongs to the parent process; only a Queue, a Consumer or a Topic works after a fork",
        ),
        // Only closing stops a handle.
        E::Stopped => Closed::new_err("this Ticket or Subscriber has been closed"),
        E::Replaced { .. } => Replaced::new_err(text),
        E::NotFound { .. } => NotFound::new_err((libc::ENOENT, text)),
        E::NoSuchQueue { .. } => NoSuchQueue::new_err(text),
        E::Conflict { .. } => Conflict::new_err(text),
        E::EmptyFile { .. } | E::Truncated { .. } | E::NotAStore { .. } | E::Unsupported { .. } | E::Damaged { .. } => {
            BadStore::new_err(text)
        }
        E::Invalid(_) => PyValueError::new_err(text),
        E::NoSpace { .. } => PyOSError::new_err((libc::ENOSPC, text)),
        E::Io { cause, .. } | E::SyncFailed { cause, .. } => {
            PyOSError::new_err((cause.raw_os_error().unwrap_or(libc::EIO), text))
        }
        _ => Error::new_err(text),
    }
}

/// Gives `error` an attribute.
#[cold]
pub fn attach<'py>(py: Python<'py>, error: PyErr, name: &str, value: impl IntoPyObject<'py>) -> PyErr {
    // Through its dict, since a class may refuse new attributes.
    _ = error.value(py).getattr("__dict__").and_then(|attributes| attributes.set_item(name, value));
    error
}

/// Has `error` tell its catcher which messages went in, as its attribute `ids`.
pub fn carrying<'py>(py: Python<'py>, error: PyErr, ids: impl IntoPyObject<'py>) -> PyErr {
    attach(py, error, "ids", ids)
}

/// `None` for the errors that only mean "not yet".
#[inline(always)]
pub fn unless_pending<T>(result: quoit::Result<T>) -> PyResult<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(quoit::Error::Full | quoit::Error::TimedOut) => Ok(None),
        Err(error) => Err(raise(error)),
    }
}
