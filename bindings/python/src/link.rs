//! What ties a `Queue` object to its line: made again after a fork, and cut by `close`.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Deref;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use quoit::{Producer, QueueOptions, Store};

use crate::arguments::{Object, count, text};
use crate::envelope::Origin;
use crate::errors::{Closed, raise};
use crate::gil::{Gil, call};
use crate::line::{Line, Request};
use crate::pollable::Descriptor;
use crate::reservation::Spare;
use crate::settings::{self, Access, Sizes};

/// A share of a line. Calls and jobs count their references to this, which takes no atomic instruction.
pub struct Share {
    line: Arc<Line>,
    closed: Cell<bool>,
    pub last_origin: RefCell<Option<Rc<Origin>>>,
    /// The origin of the messages that have no optional header.
    pub home: OnceCell<Rc<Origin>>,
    pub descriptor: Descriptor,
    pub reserver: Spare<Producer>,
}

impl Deref for Share {
    type Target = Line;

    fn deref(&self) -> &Line {
        &self.line
    }
}

fn closed() -> PyErr {
    Closed::new_err("this Queue has been closed")
}

impl Share {
    /// Fails if, while the caller waited, a thread closed the queue or a signal handler forked.
    pub fn check(&self) -> PyResult<()> {
        if self.generation.is_inherited() {
            return Err(raise(quoit::Error::Forked));
        }
        if self.closed.get() { Err(closed()) } else { Ok(()) }
    }
}

/// The base of `Queue` that opens and closes.
#[pyclass(module = "quoit._quoit", frozen, subclass)]
#[derive(Default)]
pub struct Link {
    share: Gil<RefCell<Option<Rc<Share>>>>,
    closed: Gil<Cell<bool>>,
}

impl Link {
    #[inline(always)]
    fn current(&self, py: Python<'_>) -> Option<Rc<Share>> {
        self.share.get(py).borrow().as_ref().filter(|share| !share.generation.is_inherited()).cloned()
    }

    #[inline(always)]
    pub fn share(this: &Bound<'_, Self>) -> PyResult<Rc<Share>> {
        this.get().current(this.py()).map_or_else(|| Self::open_again(this), Ok)
    }

    #[cold]
    fn open_again(this: &Bound<'_, Self>) -> PyResult<Rc<Share>> {
        if !this.get().closed.get(this.py()).get() {
            call(&this.getattr("_open_again")?, &PyTuple::empty(this.py()))?;
        }
        this.get().current(this.py()).ok_or_else(closed)
    }
}

#[pymethods]
impl Link {
    #[new]
    #[pyo3(signature = (*_args, **_keywords))]
    fn new(_args: &Bound<'_, PyTuple>, _keywords: Option<&Bound<'_, PyDict>>) -> Self {
        Self::default()
    }

    #[pyo3(signature = (path, name, consumer, create, **settings))]
    fn _open(
        &self,
        py: Python<'_>,
        path: PathBuf,
        name: &Object<'_>,
        consumer: &Object<'_>,
        create: bool,
        settings: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<()> {
        let (name, consumer) = (text("name", name)?, text("consumer", consumer)?);
        let (mut store, mut sizes, mut queue) = (Store::options(), Sizes::default(), QueueOptions::new());
        let mut access = Access::default();
        for (setting, value) in settings.into_iter().flatten().filter(|(_, value)| !value.is_none()) {
            match setting.extract::<&str>()? {
                name @ "slot_size" => store = store.slot_size(count(name, &value)?),
                name @ "mode" => store = store.mode(count(name, &value)?),
                name if sizes.set(name, &value)? || access.set(name, &value)? => {}
                name => queue = settings::with(queue, name, &value)?,
            }
        }
        let line =
            Line::open(py, Request { path, name, consumer, create, store, sizes, access, queue }).map_err(raise)?;
        // Another thread may have opened or closed it meanwhile.
        if self.current(py).is_none() && !self.closed.get(py).get() {
            let (closed, last_origin, home, descriptor, reserver) = Default::default();
            let share = Share { line, closed, last_origin, home, descriptor, reserver };
            self.share.get(py).replace(Some(Rc::new(share)));
        }
        Ok(())
    }

    fn _close(&self, py: Python<'_>) {
        self.closed.get(py).set(true);
        if let Some(share) = self.share.get(py).take() {
            share.closed.set(true);
        }
    }
}
