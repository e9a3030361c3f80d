//! The methods of `Subscriber` that are native.
//!
//! Asking the library for a record commits those before it. So it is not asked while there is a record that the program may not
//! have dealt with: one that a signal kept from being returned, or one that a loop was given and did not come back from.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::os::fd::RawFd;
use std::rc::Rc;
use std::time::Duration;

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use quoit::Stopper;
use quoit::topic::{Start, Subscriber};

use super::handle::TopicHandle;
use super::record::{Record, Source};
use crate::arguments::{self, Object, count, text};
use crate::errors::{Closed, Empty, raise, unless_pending};
use crate::gil::{Generation, Gil};
use crate::pollable::{Descriptor, Pollable};
use crate::settings;
use crate::time::patience;
use crate::wait::{glance, in_slices};

struct State {
    source: Rc<Source>,
    is_named: bool,
    copies: bool,
    /// The library's offset, which others can ask for while a call waits.
    offset: Cell<u64>,
    /// Records that the library has given, and that are yet to be returned.
    unread: RefCell<VecDeque<Py<Record>>>,
    /// The record that a loop is at, with that loop's number.
    in_hand: RefCell<Option<(u64, Py<Record>)>>,
    /// It keeps the store open, so closing drops it.
    descriptor: RefCell<Rc<Descriptor>>,
    stopper: Stopper,
}

fn closed() -> PyErr {
    Closed::new_err("this Subscriber has been closed")
}

fn busy<E>(_: E) -> PyErr {
    PyRuntimeError::new_err("another thread is using this Subscriber")
}

impl State {
    fn check(&self) -> PyResult<()> {
        if self.source.generation.is_inherited() {
            return Err(raise(quoit::Error::Forked));
        }
        if self.stopper.is_stopped() { Err(closed()) } else { Ok(()) }
    }

    /// Makes a call of the library, which ends the records that it has lent.
    #[inline]
    fn call<T>(&self, py: Python<'_>, work: impl FnOnce(&mut Subscriber) -> PyResult<T>) -> PyResult<T> {
        self.check()?;
        if !self.copies {
            self.recall(py)?;
        }
        let place = &mut *self.source.subscriber.try_borrow_mut().map_err(busy)?;
        let subscriber = place.as_mut().ok_or_else(closed)?;
        let done = work(subscriber);
        self.offset.set(subscriber.offset());
        if self.stopper.is_stopped() {
            // Another thread has closed it meanwhile.
            self.source.calls.update(|calls| calls + 1);
            *place = None;
            return Err(closed());
        }
        done
    }

    fn recall(&self, py: Python<'_>) -> PyResult<()> {
        self.source.loan.recall(py, "record")?;
        let (mut unread, mut in_hand) = (self.unread.borrow_mut(), self.in_hand.borrow_mut());
        for record in unread.iter_mut().chain(in_hand.as_mut().map(|(_, record)| record)) {
            *record = record.get().copied(py)?;
        }
        self.source.calls.update(|calls| calls + 1);
        Ok(())
    }

    /// Sees to it that some record is unread, waiting for at most `slice`. `None` if there is none.
    #[inline]
    fn fetch(&self, py: Python<'_>, limit: usize, slice: Duration) -> PyResult<Option<()>> {
        if let Some((_, record)) = self.in_hand.take() {
            self.unread.borrow_mut().push_front(record);
        }
        if !self.unread.borrow().is_empty() {
            return self.check().map(Some);
        }
        self.call(py, |subscriber| {
            subscriber.set_timeout(slice);
            let read = match slice {
                Duration::ZERO => subscriber.try_read_batch(limit),
                _ => py.detach(move || Subscriber::read_batch(subscriber, limit)),
            };
            let Some(records) = unless_pending(read)?.filter(|records| records.len() != 0) else {
                return Ok(None);
            };
            for record in records {
                // SAFETY: it has just been read, and `call` has counted that.
                let record = Py::new(py, unsafe { Record::new(py, &self.source, record, self.copies) })?;
                self.unread.borrow_mut().push_back(record);
            }
            Ok(Some(()))
        })
    }

    /// Waits until a record is unread. If the handler of a signal raises, it stays so.
    #[inline]
    fn until_unread(&self, py: Python<'_>, limit: usize, patience: Duration) -> PyResult<()> {
        let look = || self.fetch(py, limit, Duration::ZERO);
        loop {
            let found = in_slices(py, patience, |slice| match self.fetch(py, limit, slice)? {
                None if slice.is_zero() => glance(patience, look),
                found => Ok(found),
            })?;
            if found.is_none() {
                let descriptor = self.descriptor.borrow().clone();
                descriptor.last_look(look)?.ok_or_else(|| Empty::new_err("there is no new record"))?;
            }
            py.check_signals()?;
            // A handler may have read it.
            if !self.unread.borrow().is_empty() {
                return Ok(());
            }
        }
    }

    #[inline]
    fn next(&self, py: Python<'_>, patience: Duration) -> PyResult<Py<Record>> {
        self.until_unread(py, 1, patience)?;
        Ok(self.unread.borrow_mut().pop_front().expect("one is unread"))
    }

    /// The offset after the last record that has been returned.
    fn offset(&self) -> u64 {
        self.unread.borrow().front().map_or(self.offset.get(), |record| record.get().start())
    }

    fn pollable(&self) -> PyResult<quoit::Pollable> {
        self.check()?;
        self.source.subscriber.try_borrow().map_err(busy)?.as_ref().ok_or_else(closed)?.pollable().map_err(raise)
    }

    fn seek(&self, py: Python<'_>, start: Start) -> PyResult<u64> {
        let offset = self.call(py, |subscriber| py.detach(|| subscriber.seek(start)).map_err(raise))?;
        self.unread.take();
        self.in_hand.take();
        Ok(offset)
    }
}

/// The base of `Subscriber`.
#[pyclass(module = "quoit._quoit", frozen, subclass)]
pub struct Reader(Gil<State>);

#[pymethods]
impl Reader {
    #[new]
    fn new(
        topic: &Bound<'_, TopicHandle>,
        name: Option<&Object<'_>>,
        manual_commit: bool,
        copy: bool,
        idle: &Object<'_>,
    ) -> PyResult<Self> {
        let (name, idle) = (name.map(|name| text("name", name)).transpose()?, settings::idle(idle)?);
        let open =
            |topic: &quoit::topic::Topic| name.as_ref().map_or_else(|| topic.reader(), |name| topic.subscriber(name));
        let subscriber = TopicHandle::manage(topic, open)?.idle(idle);
        let subscriber = if manual_commit { subscriber.manual_commit() } else { subscriber };
        let (offset, stopper) = (Cell::new(subscriber.offset()), subscriber.stopper());
        let (loan, calls, unread, in_hand, descriptor) = Default::default();
        let generation = Generation::current(topic.py());
        let source = Rc::new(Source { subscriber: RefCell::new(Some(subscriber)), loan, calls, generation });
        let is_named = name.is_some();
        Ok(Self(Gil::new(State { source, is_named, copies: copy, offset, unread, in_hand, descriptor, stopper })))
    }

    /// The next record. Waits for one, or raises Empty after `timeout` seconds.
    #[pyo3(signature = (timeout = None))]
    fn read(&self, py: Python<'_>, timeout: Option<&Object<'_>>) -> PyResult<Py<Record>> {
        self.0.get(py).next(py, patience(timeout)?)
    }

    /// From one to `limit` records. It waits only for the first.
    #[pyo3(signature = (limit, timeout = None))]
    fn read_batch(&self, limit: &Object<'_>, timeout: Option<&Object<'_>>) -> PyResult<Vec<Py<Record>>> {
        let (py, limit, patience) = (limit.py(), arguments::limit(limit)?, patience(timeout)?);
        let state = self.0.get(py);
        state.until_unread(py, limit, patience)?;
        let unread = &mut *state.unread.borrow_mut();
        Ok(unread.drain(..limit.min(unread.len())).collect())
    }

    /// The next record for the loop with this number, which has dealt with its last.
    fn _next(&self, py: Python<'_>, number: u64, timeout: Option<&Object<'_>>) -> PyResult<Py<Record>> {
        let (state, patience) = (self.0.get(py), patience(timeout)?);
        state.in_hand.borrow_mut().take_if(|(holder, _)| *holder == number);
        let record = state.next(py, patience)?;
        if state.is_named {
            state.in_hand.replace(Some((number, record.clone_ref(py))));
        }
        Ok(record)
    }

    /// Commits all that it has read, or the records before `offset`. With no name, it does nothing.
    #[pyo3(signature = (offset = None))]
    fn commit(&self, py: Python<'_>, offset: Option<&Object<'_>>) -> PyResult<()> {
        let (state, offset) = (self.0.get(py), offset.map(|offset| count::<u64>("offset", offset)).transpose()?);
        let (offset, read) = (offset.unwrap_or(state.offset()), state.offset());
        if offset > read {
            return Err(PyValueError::new_err(format!(
                "cannot commit up to offset {offset}, having read up to {read}"
            )));
        }
        let dealt_with = state.in_hand.borrow_mut().take_if(|(_, record)| record.get().offset < offset);
        let calls = state.source.calls.get();
        state.call(py, |subscriber| subscriber.commit_to(offset).map_err(raise)).inspect_err(|_| {
            if dealt_with.is_some() && state.source.calls.get() == calls {
                state.in_hand.replace(dealt_with);
            }
        })
    }

    /// Goes back or forward to an offset, "start" or "end", and returns that offset. Just the records before it are then committed.
    fn seek(&self, to: &Object<'_>) -> PyResult<u64> {
        let start = match to.extract::<&str>() {
            Ok("start") => Start::Oldest,
            Ok("end") => Start::End,
            Ok(other) => {
                return Err(PyValueError::new_err(format!(
                    "cannot seek to {other:?}: use an offset, \"start\" or \"end\""
                )));
            }
            Err(_) => Start::Offset(count("the offset", to)?),
        };
        self.0.get(to.py()).seek(to.py(), start)
    }

    fn _seek_time(&self, time: &Object<'_>) -> PyResult<u64> {
        self.0.get(time.py()).seek(time.py(), Start::Time(count("time", time)?))
    }

    /// The offset after the last record that it has read.
    #[getter]
    fn offset(&self, py: Python<'_>) -> u64 {
        self.0.get(py).offset()
    }

    /// A descriptor for selectors. It is readable when there may be a record, until a read has raised Empty.
    fn fileno(&self, py: Python<'_>) -> PyResult<RawFd> {
        let state = self.0.get(py);
        state.check()?;
        state.descriptor.borrow().fileno(|| state.pollable())
    }

    fn _records(&self, py: Python<'_>) -> PyResult<Pollable> {
        self.0.get(py).pollable().map(Pollable)
    }

    /// With `later`, views that cannot be recalled do not stop it: the subscriber is then closed once they are gone.
    fn _close(&self, py: Python<'_>, later: bool) -> PyResult<()> {
        fn end(source: &Source) {
            source.calls.update(|calls| calls + 1);
            // A call that has it in another thread does this itself.
            _ = source.subscriber.try_borrow_mut().map(|mut place| place.take());
        }
        let state = self.0.get(py);
        match state.source.loan.recall(py, "record") {
            Ok(()) => end(&state.source),
            Err(error) if !later => return Err(error),
            Err(_) => {
                let source = state.source.clone();
                state.source.loan.on_return(move |_| end(&source));
            }
        }
        if !state.stopper.is_stopped() {
            state.stopper.stop();
        }
        state.descriptor.take();
        Ok(())
    }
}
