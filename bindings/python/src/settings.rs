//! Python's keywords as a store's sizes and a queue's settings, and the way back.

use std::time::Duration;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use quoit::{Idle, Queue, QueueOptions, Resize, Schedule, Store, StoreOptions, WhenFull};

use crate::arguments::{Object, count, text, wrong_type};
use crate::errors::raise;
use crate::time::span;

const WHEN_FULL: [(&str, WhenFull); 2] = [("wait", WhenFull::Wait), ("drop-oldest", WhenFull::DropOldest)];

/// `None` for Python's.
fn optional<T>(what: &str, value: &Object<'_>, read: fn(&str, &Object<'_>) -> PyResult<T>) -> PyResult<Option<T>> {
    (!value.is_none()).then(|| read(what, value)).transpose()
}

/// The sizes that a caller gave.
#[derive(Clone, Copy, Default)]
pub struct Sizes {
    capacity: Option<usize>,
    heap: Option<usize>,
    peers: Option<usize>,
    /// Only for a resize.
    keys: Option<usize>,
    max_size: Option<Option<u64>>,
}

impl Sizes {
    /// Sets the size called `name`, and says whether there is one.
    pub fn set(&mut self, name: &str, value: &Object<'_>) -> PyResult<bool> {
        match name {
            "capacity" => self.capacity = optional(name, value, count)?,
            "heap" => self.heap = optional(name, value, count)?,
            "peers" => self.peers = optional(name, value, count)?,
            "keys" => self.keys = optional(name, value, count)?,
            "max_size" => self.max_size = Some(optional(name, value, count)?),
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Whether any is larger than that of `store`.
    pub fn exceed(&self, store: &Store) -> bool {
        self.capacity > Some(store.capacity())
            || self.heap > Some(store.heap_size())
            || self.peers > Some(store.peers())
            || self.max_size.flatten() > store.max_size().max(Some(store.file_size()))
    }

    pub fn on_opening(&self, options: StoreOptions) -> StoreOptions {
        let options = self.capacity.into_iter().fold(options, StoreOptions::capacity);
        let options = self.heap.into_iter().fold(options, StoreOptions::heap);
        let options = self.peers.into_iter().fold(options, StoreOptions::peers);
        self.max_size.flatten().into_iter().fold(options, StoreOptions::max_size)
    }

    pub fn resize(&self) -> Resize {
        let resize = self.capacity.into_iter().fold(Resize::new(), Resize::capacity);
        let resize = self.heap.into_iter().fold(resize, Resize::heap);
        let resize = self.peers.into_iter().fold(resize, Resize::peers);
        let resize = self.keys.into_iter().fold(resize, Resize::keys);
        self.max_size.into_iter().fold(resize, Resize::max_size)
    }
}

/// How a caller wants the file mapped.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Access {
    pub read_only: bool,
    prefault: bool,
    mlock: bool,
}

impl Access {
    /// Sets the flag called `name`, and says whether there is one.
    pub fn set(&mut self, name: &str, value: &Object<'_>) -> PyResult<bool> {
        match name {
            "read_only" => self.read_only = value.is_truthy()?,
            "prefault" => self.prefault = value.is_truthy()?,
            "mlock" => self.mlock = value.is_truthy()?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn on_opening(self, options: StoreOptions) -> StoreOptions {
        options.read_only(self.read_only).prefault(self.prefault).mlock(self.mlock)
    }
}

/// A schedule as the command line writes it, or one wait for every failure.
fn schedule(what: &str, value: &Object<'_>) -> PyResult<Schedule> {
    if value.is_instance_of::<PyString>() {
        return text(what, value)?.parse().map_err(raise);
    }
    let wait = span(what, value).map_err(|error| match error.is_instance_of::<PyTypeError>(value.py()) {
        true => wrong_type(what, "a schedule such as \"1s,3*1m\", a number of seconds or a timedelta", value),
        false => error,
    })?;
    format!("{}ms", wait.as_nanos().div_ceil(1_000_000)).parse().map_err(raise)
}

pub fn when_full(what: &str, value: &Object<'_>) -> PyResult<WhenFull> {
    let name = text(what, value)?;
    let found = WHEN_FULL.into_iter().find(|entry| entry.0 == name).map(|entry| entry.1);
    found.ok_or_else(|| PyValueError::new_err(format!("{what} is {name:?}, and must be \"wait\" or \"drop-oldest\"")))
}

pub fn when_full_name(when_full: WhenFull) -> Option<&'static str> {
    WHEN_FULL.into_iter().find(|entry| entry.1 == when_full).map(|entry| entry.0)
}

pub fn idle(value: &Object<'_>) -> PyResult<Idle> {
    match text("idle", value)?.as_str() {
        "sleep" => Ok(Idle::Sleep),
        "yield" => Ok(Idle::Yield),
        "spin" => Ok(Idle::Spin),
        name => Err(PyValueError::new_err(format!("idle is {name:?}, and must be \"sleep\", \"yield\" or \"spin\""))),
    }
}

/// `options`, with the setting called `name`.
pub fn with(options: QueueOptions, name: &str, value: &Object<'_>) -> PyResult<QueueOptions> {
    Ok(match name {
        "fifo" | "transient" | "fair" if value.is_none() => return Err(wrong_type(name, "bool", value)),
        "fifo" => options.fifo(value.is_truthy()?),
        "transient" => options.transient(value.is_truthy()?),
        "max_attempts" if value.eq("unlimited")? => options.max_attempts(None),
        "max_attempts" => options.max_attempts(count::<u32>(name, value)?),
        "lease" => options.lease(optional(name, value, span)?),
        "retry" => options.retry(optional(name, value, schedule)?),
        "limit" => options.limit(optional(name, value, count::<usize>)?),
        "when_full" => options.when_full(when_full(name, value)?),
        "keep_dead" => options.keep_dead(optional(name, value, span)?),
        "fair" => options.fair(value.is_truthy()?),
        "dedup_window" => options.dedup_window(span(name, value)?),
        "keep_results" => options.keep_results(optional(name, value, span)?),
        _ => return Err(PyTypeError::new_err(format!("a queue has no setting {name:?}"))),
    })
}

/// The fields of `Settings`.
pub fn fields<'py>(py: Python<'py>, queue: &Queue) -> PyResult<Bound<'py, PyDict>> {
    let (store, fields) = (queue.store(), PyDict::new(py));
    let seconds = |time: Option<Duration>| time.map(|time| time.as_secs_f64());
    fields.set_item("capacity", store.capacity())?;
    fields.set_item("slot_size", store.slot_size())?;
    fields.set_item("heap", store.heap_size())?;
    fields.set_item("peers", store.peers())?;
    fields.set_item("keys", store.keys())?;
    fields.set_item("file_size", store.file_size())?;
    fields.set_item("max_size", store.max_size())?;
    fields.set_item("max_body", store.max_body())?;
    fields.set_item("read_only", store.is_read_only())?;
    fields.set_item("durable", store.is_durable())?;
    fields.set_item("fifo", queue.is_fifo())?;
    fields.set_item("lease", seconds(queue.lease()))?;
    match queue.max_attempts() {
        Some(limit) => fields.set_item("max_attempts", limit),
        None => fields.set_item("max_attempts", "unlimited"),
    }?;
    fields.set_item("retry", queue.retry().map(|schedule| schedule.to_string()))?;
    fields.set_item("transient", queue.is_transient())?;
    fields.set_item("limit", queue.limit())?;
    fields.set_item("when_full", when_full_name(queue.when_full()))?;
    fields.set_item("keep_dead", seconds(queue.keep_dead()))?;
    fields.set_item("fair", queue.is_fair())?;
    fields.set_item("dedup_window", queue.dedup_window().as_secs_f64())?;
    fields.set_item("keep_results", seconds(queue.keep_results()))?;
    fields.set_item("closed", queue.is_closed())?;
    Ok(fields)
}
