//! The methods of `Topic` that are native.

use std::cell::{Cell, RefCell};
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::rc::Rc;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyTuple};
use quoit::topic::{Topic, TopicOptions};
use quoit::{Idle, Store};

use super::outlet::{Outlet, closed};
use crate::arguments::{Object, bytes, count, listed, text};
use crate::errors::{attach, raise};
use crate::gil::{Gil, call};
use crate::pollable::Pollable;
use crate::reservation::Reservation;
use crate::settings::{self, Access};
use crate::time::patience;

/// The base of `Topic`. Its outlet is made again after a fork, and cut by `close`.
#[pyclass(module = "quoit._quoit", frozen, subclass)]
#[derive(Default)]
pub struct TopicHandle {
    outlet: Gil<RefCell<Option<Rc<Outlet>>>>,
    closed: Gil<Cell<bool>>,
}

type This<'py> = Bound<'py, TopicHandle>;

impl TopicHandle {
    #[inline]
    fn current(&self, py: Python<'_>) -> Option<Rc<Outlet>> {
        self.outlet.get(py).borrow().as_ref().filter(|outlet| !outlet.generation.is_inherited()).cloned()
    }

    #[inline]
    fn outlet(this: &This<'_>) -> PyResult<Rc<Outlet>> {
        let (py, handle) = (this.py(), this.get());
        if let Some(outlet) = handle.current(py) {
            return Ok(outlet);
        }
        if !handle.closed.get(py).get() {
            call(&this.getattr("_open_again")?, &PyTuple::empty(py))?;
        }
        handle.current(py).ok_or_else(closed)
    }

    /// Runs `work`, which may scan, sleep or sync, without the GIL.
    pub fn manage<T: Send>(this: &This<'_>, work: impl FnOnce(&Topic) -> quoit::Result<T> + Send) -> PyResult<T> {
        let outlet = Self::outlet(this)?;
        let topic = &outlet.topic;
        this.py().detach(|| work(topic)).map_err(raise)
    }
}

/// Runs the handlers of signals. Whatever has gone wrong gets the `offsets` of the records that went in.
#[inline]
fn report(py: Python<'_>, published: PyResult<()>, offsets: &[u64]) -> PyResult<()> {
    published.and_then(|()| py.check_signals()).map_err(|error| attach(py, error, "offsets", offsets))
}

#[pymethods]
impl TopicHandle {
    #[new]
    #[pyo3(signature = (*_args, **_keywords))]
    fn new(_args: &Bound<'_, PyTuple>, _keywords: Option<&Bound<'_, PyDict>>) -> Self {
        Self::default()
    }

    #[pyo3(signature = (path, name, create, **settings))]
    fn _open(
        &self,
        path: PathBuf,
        name: &Object<'_>,
        create: bool,
        settings: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<()> {
        let (py, name, mut idle) = (name.py(), text("name", name)?, Idle::default());
        let (mut store, mut access, mut options) = (Store::options(), Access::default(), TopicOptions::new());
        for (setting, value) in settings.into_iter().flatten().filter(|(_, value)| !value.is_none()) {
            match setting.extract::<&str>()? {
                name @ "mode" => store = store.mode(count(name, &value)?),
                name @ "size" => options = options.size(count(name, &value)?),
                name @ "first_offset" => options = options.first_offset(count(name, &value)?),
                name @ "when_full" => options = options.when_full(settings::when_full(name, &value)?),
                "idle" => idle = settings::idle(&value)?,
                name => _ = access.set(name, &value)?,
            }
        }
        let (store, create) = (access.on_opening(store), create && !access.read_only);
        let topic = py.detach(|| {
            let store = if create { store.open_or_create(path) } else { store.open(path) }?;
            match (!create).then(|| store.topic(&name)).transpose()? {
                Some(topic) if options == TopicOptions::new() => Ok(topic),
                _ => store.create_topic_with(&name, options),
            }
        });
        let outlet = Outlet::new(py, topic.map_err(raise)?, idle);
        // Another thread may have opened or closed it meanwhile.
        if self.current(py).is_none() && !self.closed.get(py).get() {
            self.outlet.get(py).replace(Some(Rc::new(outlet)));
        }
        Ok(())
    }

    fn _close(&self, py: Python<'_>) {
        self.closed.get(py).set(true);
        if let Some(outlet) = self.outlet.get(py).take() {
            outlet.closed.set(true);
        }
    }

    /// Publishes a record, and returns its offset. Waits for room, or raises Full after `timeout` seconds.
    #[pyo3(signature = (body, timeout = None))]
    fn publish(this: &This<'_>, body: &Object<'_>, timeout: Option<&Object<'_>>) -> PyResult<u64> {
        let (py, body, patience) = (this.py(), bytes("body", body)?, patience(timeout)?);
        let body = body.as_bytes();
        match Self::outlet(this)?.until_room(py, body.len(), patience, |publisher| publisher.publish(body)) {
            Ok(offset) => report(py, Ok(()), &[offset]).map(|()| offset),
            Err(error) => report(py, Err(error), &[]).map(|()| 0),
        }
    }

    /// Publishes records in order, with one sync, and returns their offsets. It is not atomic.
    #[pyo3(signature = (bodies, timeout = None))]
    fn publish_batch(this: &This<'_>, bodies: &Object<'_>, timeout: Option<&Object<'_>>) -> PyResult<Vec<u64>> {
        let (py, patience) = (this.py(), patience(timeout)?);
        let bodies = listed("bodies", bodies)?.iter().map(|body| bytes("body", &body)).collect::<PyResult<Vec<_>>>()?;
        let (bodies, mut offsets): (Vec<_>, _) = (bodies.iter().map(|body| body.as_bytes()).collect(), Vec::new());
        let published = Self::outlet(this)?.many(py, &bodies, &mut offsets, patience);
        report(py, published, &offsets).map(|()| offsets)
    }

    /// Room for a record of up to `size` bytes, to fill in place. Waits for it, or raises Full after `timeout` seconds.
    #[pyo3(signature = (size, timeout = None))]
    fn reserve(this: &This<'_>, size: &Object<'_>, timeout: Option<&Object<'_>>) -> PyResult<Reservation> {
        let (size, patience) = (count("size", size)?, patience(timeout)?);
        Self::outlet(this)?.reserve(this.py(), size, patience)
    }

    /// Adds a record of another topic, with its offset and its time in Unix milliseconds. It is not synced until `sync`.
    #[pyo3(signature = (offset, timestamp, body, timeout = None))]
    fn import_record(
        this: &This<'_>,
        offset: &Object<'_>,
        timestamp: &Object<'_>,
        body: &Object<'_>,
        timeout: Option<&Object<'_>>,
    ) -> PyResult<()> {
        let (offset, timestamp, body) =
            (count("offset", offset)?, count("timestamp", timestamp)?, bytes("body", body)?);
        let (body, patience) = (body.as_bytes(), patience(timeout)?);
        Self::outlet(this)?
            .until_room(this.py(), body.len(), patience, |publisher| publisher.import(offset, timestamp, body))
    }

    /// Gives the subscriber called `name`, which is made if it is missing, the `offset` that it had in another topic.
    fn import_subscriber(this: &This<'_>, name: &Object<'_>, offset: &Object<'_>) -> PyResult<()> {
        let (name, offset) = (text("name", name)?, count("offset", offset)?);
        Self::manage(this, |topic| topic.import_subscriber(&name, offset))
    }

    /// The size that a new topic needs to keep all the records that this one has before the offset `end`.
    fn size_of_copy(this: &This<'_>, end: &Object<'_>) -> PyResult<usize> {
        let end = count("end", end)?;
        Self::manage(this, |topic| topic.size_of_copy(end))
    }

    /// A descriptor for selectors. It is readable when there may be room, until a call has raised Full.
    fn fileno(this: &This<'_>) -> PyResult<RawFd> {
        let outlet = Self::outlet(this)?;
        outlet.descriptor.fileno(|| outlet.quickly(|publisher| publisher.pollable()).map_err(raise))
    }

    fn _room(this: &This<'_>) -> PyResult<Pollable> {
        Self::outlet(this)?.quickly(|publisher| publisher.pollable()).map(Pollable).map_err(raise)
    }

    #[staticmethod]
    fn _freeze<'py>(body: &Object<'py>) -> PyResult<Bound<'py, PyBytes>> {
        bytes("body", body)
    }

    /// Whether the file is on a disk, so that a publish waits for a sync.
    #[getter]
    fn durable(this: &This<'_>) -> PyResult<bool> {
        Ok(Self::outlet(this)?.durable)
    }

    /// Bytes for its records.
    #[getter]
    fn size(this: &This<'_>) -> PyResult<usize> {
        Ok(Self::outlet(this)?.topic.size())
    }

    /// The most bytes in a record: an eighth of its size.
    #[getter]
    fn max_record(this: &This<'_>) -> PyResult<usize> {
        Ok(Self::outlet(this)?.topic.max_record())
    }

    /// "wait" if publishers wait for its named subscribers, and "drop-oldest" if they overtake them.
    #[getter]
    fn when_full(this: &This<'_>) -> PyResult<Option<&'static str>> {
        Ok(settings::when_full_name(Self::outlet(this)?.topic.when_full()))
    }

    /// Deletes the topic, with its records and subscribers. Every handle on it then raises Deleted.
    fn delete(this: &This<'_>) -> PyResult<()> {
        Self::manage(this, Topic::delete)
    }

    /// Deletes a named subscriber, so that publishers no longer wait for it, and says whether there was one.
    fn delete_subscriber(this: &This<'_>, name: &Object<'_>) -> PyResult<bool> {
        let name = text("name", name)?;
        Self::manage(this, |topic| topic.delete_subscriber(&name))
    }

    /// The names of all the topics in the store, in order.
    fn topic_names(this: &This<'_>) -> PyResult<Vec<String>> {
        Self::manage(this, |topic| Ok(topic.store().topics()?.iter().map(|topic| topic.name().into()).collect()))
    }

    /// Puts the whole store on the disk, commits included.
    fn sync(this: &This<'_>) -> PyResult<()> {
        Self::manage(this, |topic| topic.store().sync())
    }

    fn _backup(this: &This<'_>, path: PathBuf) -> PyResult<u64> {
        Self::manage(this, |topic| topic.store().backup(path))
    }

    #[allow(clippy::type_complexity, reason = "they are the fields of `TopicStats` and `SubscriberStats`")]
    fn _stats(this: &This<'_>) -> PyResult<(u64, u64, usize, Vec<(String, u64, u64, Option<u32>)>)> {
        let stats = Self::manage(this, Topic::stats)?;
        let subscribers = stats.subscribers.into_iter().map(|one| (one.name, one.offset, one.lag, one.pid));
        Ok((stats.first_offset, stats.next_offset, stats.used, subscribers.collect()))
    }
}
