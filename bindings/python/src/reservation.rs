//! Room in a queue or a topic, for Python to fill in place.

use std::cell::{OnceCell, RefCell};
use std::ptr::NonNull;
use std::rc::Rc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;

use crate::arguments::{Object, count};
use crate::errors::raise;
use crate::gil::{Generation, Gil};
use crate::loan::Loan;

/// The library's reservation, with the handle that it borrows. Dropping it gives the room back.
pub trait Room {
    /// They stay where they are until it is committed or dropped.
    fn bytes(&mut self) -> &mut [u8];
    fn truncate(&mut self, len: usize);
    /// The id or the offset.
    fn commit(self: Box<Self>, py: Python<'_>) -> PyResult<Py<PyAny>>;
}

/// A handle that stays in one place while a reservation beside it borrows it, and then goes back to `home`.
pub struct Kept<H> {
    handle: NonNull<H>,
    home: Spare<H>,
}

/// Where a handle waits between two uses.
pub type Spare<H> = Rc<RefCell<Option<Box<H>>>>;

impl<H: 'static> Kept<H> {
    /// The handle in `home`, or else a new one.
    pub fn new(home: &Spare<H>, make: impl FnOnce() -> quoit::Result<H>) -> PyResult<Self> {
        let handle = home.take().map_or_else(|| make().map(Box::new), Ok).map_err(raise)?;
        Ok(Self { handle: NonNull::from(Box::leak(handle)), home: home.clone() })
    }

    /// # Safety
    /// The borrow ends before the next one begins, and before this is dropped.
    pub unsafe fn borrow(&self) -> &'static mut H {
        // SAFETY: this owns the handle, and the caller sees to the rest.
        unsafe { &mut *self.handle.as_ptr() }
    }
}

impl<H> Drop for Kept<H> {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and is no longer borrowed.
        self.home.replace(Some(unsafe { Box::from_raw(self.handle.as_ptr()) }));
    }
}

struct Open {
    room: Box<dyn Room>,
    bytes: NonNull<[u8]>,
    /// How many of them are to be kept.
    len: usize,
}

/// Room for one body, to be filled in place. A `with` block commits it, unless it raises. Dropping it gives the room back.
#[pyclass(module = "quoit", frozen, generic)]
pub struct Reservation {
    open: Gil<RefCell<Option<Open>>>,
    loan: Gil<Rc<Loan>>,
    receipt: Gil<OnceCell<Py<PyAny>>>,
    generation: Generation,
}

fn over() -> PyErr {
    PyValueError::new_err("this reservation has already been committed or aborted")
}

impl Reservation {
    pub fn new(py: Python<'_>, room: impl Room + 'static) -> Self {
        let mut room = Box::new(room);
        let bytes = NonNull::from(room.bytes());
        let open = Gil::new(RefCell::new(Some(Open { room, bytes, len: bytes.len() })));
        Self { open, loan: Gil::default(), receipt: Gil::default(), generation: Generation::current(py) }
    }

    fn end(&self, py: Python<'_>) -> PyResult<Option<Open>> {
        self.loan.get(py).recall(py, "reservation")?;
        Ok(self.open.get(py).take())
    }
}

#[pymethods]
impl Reservation {
    /// The bytes to fill, which start as whatever was there before. The view lasts until the commit or the abort.
    fn view<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyMemoryView>> {
        let (py, Self { open, loan, generation, .. }) = (this.py(), this.get());
        if generation.is_inherited() {
            return Err(raise(quoit::Error::Forked));
        }
        let part = |open: &Open| NonNull::slice_from_raw_parts(open.bytes.cast(), open.len);
        let bytes = open.get(py).borrow().as_ref().map(part).ok_or_else(over)?;
        // SAFETY: only `end` lets go of the room, or lets Rust at its bytes, and that recalls the loan first.
        unsafe { loan.get(py).lend(py, bytes, true, this.clone().unbind()) }
    }

    /// Keeps only the first `size` bytes, if it has more.
    fn truncate(&self, py: Python<'_>, size: &Object<'_>) -> PyResult<()> {
        let size: usize = count("size", size)?;
        let mut open = self.open.get(py).borrow_mut();
        let open = open.as_mut().ok_or_else(over)?;
        open.room.truncate(size);
        open.len = open.len.min(size);
        Ok(())
    }

    /// Makes the bytes a message or a record, and returns its id or its offset.
    fn commit(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let receipt = self.end(py)?.ok_or_else(over)?.room.commit(py)?;
        Ok(self.receipt.get(py).get_or_init(|| receipt).clone_ref(py))
    }

    /// Gives the room back, unless it has been committed.
    fn abort(&self, py: Python<'_>) -> PyResult<()> {
        self.end(py).map(drop)
    }

    /// What the commit returned, or None before that.
    #[getter]
    fn receipt(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        self.receipt.get(py).get().map(|receipt| receipt.clone_ref(py))
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __exit__(
        this: &Bound<'_, Self>,
        kind: &Object<'_>,
        _error: &Object<'_>,
        _traceback: &Object<'_>,
    ) -> PyResult<()> {
        let (py, reservation) = (this.py(), this.get());
        if kind.is_none() && reservation.open.get(py).borrow().is_some() {
            return reservation.commit(py).map(drop);
        }
        if reservation.abort(py).is_err() {
            let this = this.clone().unbind();
            reservation.loan.get(py).on_return(move |py| _ = this.get().abort(py));
        }
        Ok(())
    }
}
