//! Lending bytes of the store to Python as a `memoryview`.
//!
//! Python cannot take back a slice of a view, or an array that was made from one. But each of those keeps the object that
//! exported the bytes alive, so the lender counts its exporters, and does not let go of the bytes while there is one.

use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::{c_int, c_void};
use std::ptr::{NonNull, null_mut};
use std::rc::Rc;

use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyMemoryView, PyWeakrefReference};

use crate::gil::Gil;

type Errand = Box<dyn FnOnce(Python<'_>)>;

/// The views of one lender's bytes.
#[derive(Default)]
pub struct Loan {
    exporters: Cell<usize>,
    /// Weak, since a view keeps its lender alive.
    views: RefCell<Vec<Py<PyWeakrefReference>>>,
    on_return: Cell<Option<Errand>>,
}

impl Loan {
    /// A view of `bytes`, which keeps `lender` alive.
    ///
    /// # Safety
    /// While `lender` lives, the bytes stay where they are until a [`recall`](Self::recall) has succeeded. If they are
    /// `writable`, Rust does not read or write them meanwhile.
    pub unsafe fn lend<'py>(
        self: &Rc<Self>,
        py: Python<'py>,
        bytes: NonNull<[u8]>,
        writable: bool,
        lender: impl Any,
    ) -> PyResult<Bound<'py, PyMemoryView>> {
        // It counts before anything is allocated, since that can run finalizers.
        self.exporters.set(self.exporters.get() + 1);
        let lent =
            Lent { bytes, size: [bytes.len() as isize, 1], writable, loan: self.clone(), _lender: Box::new(lender) };
        let exporter = exporter_class(py)?.call0()?.cast_into::<Exporter>()?;
        _ = exporter.get().0.get(py).set(lent);
        let view = PyMemoryView::from(&exporter)?;
        let weak = PyWeakrefReference::new(&view)?.unbind();
        let views = &mut *self.views.borrow_mut();
        if views.len() == views.capacity() {
            views.retain(|view| view.bind(py).upgrade().is_some());
        }
        views.push(weak);
        Ok(view)
    }

    /// Releases the views that were handed out, and fails if anything else still refers to the bytes of `what`.
    #[inline]
    pub fn recall(&self, py: Python<'_>, what: &str) -> PyResult<()> {
        if self.exporters.get() == 0 { Ok(()) } else { self.release_views(py, what) }
    }

    #[cold]
    fn release_views(&self, py: Python<'_>, what: &str) -> PyResult<()> {
        for weak in self.views.take() {
            if weak.bind(py).upgrade().is_some_and(|view| view.call_method0("release").is_err()) {
                self.views.borrow_mut().push(weak);
            }
        }
        if self.exporters.get() == 0 {
            return Ok(());
        }
        Err(PyBufferError::new_err(format!(
            "a slice of the view of this {what}, or something made from it, still exists; delete or release that first"
        )))
    }

    /// Has `errand` run once nothing refers to the bytes. A recall has just failed.
    pub fn on_return(&self, errand: impl FnOnce(Python<'_>) + 'static) {
        self.on_return.set(Some(Box::new(errand)));
    }
}

struct Lent {
    bytes: NonNull<[u8]>,
    /// The shape and the stride, for a buffer to point to.
    size: [isize; 2],
    writable: bool,
    loan: Rc<Loan>,
    _lender: Box<dyn Any>,
}

impl Drop for Lent {
    fn drop(&mut self) {
        self.loan.exporters.set(self.loan.exporters.get() - 1);
        if self.loan.exporters.get() == 0
            && let Some(errand) = self.loan.on_return.take()
        {
            Python::try_attach(|py| {
                // An exception may be on its way out of the frame that had the last slice.
                let pending = PyErr::take(py);
                errand(py);
                pending.into_iter().for_each(|error| error.restore(py));
            });
        }
    }
}

/// The base of the class whose objects export the bytes.
#[pyclass(module = "quoit._quoit", frozen, subclass)]
#[derive(Default)]
struct Exporter(Gil<OnceCell<Lent>>);

#[pymethods]
impl Exporter {
    #[new]
    fn new() -> Self {
        Self::default()
    }
}

/// `Py_buffer`. The stable ABI has it from Python 3.11, and it is the same in 3.10.
#[repr(C)]
struct Buffer {
    start: *mut c_void,
    exporter: *mut ffi::PyObject,
    len: isize,
    item_size: isize,
    read_only: c_int,
    dimensions: c_int,
    format: *const u8,
    shape: *const isize,
    strides: *const isize,
    suboffsets: *mut isize,
    internal: *mut c_void,
}

const GET_BUFFER_SLOT: c_int = 1;
const WANTS_WRITABLE: c_int = 0x1;
const WANTS_FORMAT: c_int = 0x4;
const WANTS_SHAPE: c_int = 0x8;
const WANTS_STRIDES: c_int = 0x10;

/// # Safety
/// Python calls it with the GIL, an `Exporter`, and a buffer to fill.
unsafe extern "C" fn get_buffer(object: *mut ffi::PyObject, buffer: *mut Buffer, flags: c_int) -> c_int {
    // SAFETY: as the caller promises.
    let exporter = unsafe { Borrowed::from_ptr(Python::assume_attached(), object).cast_unchecked::<Exporter>() };
    let wants = |flag| flags & flag != 0;
    let Some(lent) = exporter.get().0.get(exporter.py()).get().filter(|lent| lent.writable || !wants(WANTS_WRITABLE))
    else {
        // SAFETY: the same, and the text is static.
        unsafe {
            (*buffer).exporter = null_mut();
            ffi::PyErr_SetString(ffi::PyExc_BufferError, c"the bytes cannot be written".as_ptr());
        }
        return -1;
    };
    let filled = Buffer {
        start: lent.bytes.as_ptr().cast(),
        exporter: exporter.to_owned().into_ptr(),
        len: lent.size[0],
        item_size: 1,
        read_only: (!lent.writable).into(),
        dimensions: 1,
        format: if wants(WANTS_FORMAT) { c"B".as_ptr().cast() } else { null_mut() },
        shape: if wants(WANTS_SHAPE) { &raw const lent.size[0] } else { null_mut() },
        strides: if wants(WANTS_STRIDES) { &raw const lent.size[1] } else { null_mut() },
        suboffsets: null_mut(),
        internal: null_mut(),
    };
    // SAFETY: the same. What the buffer points to lasts as long as the exporter, to which it has a reference.
    unsafe { buffer.write(filled) };
    0
}

/// `Exporter` with the buffer protocol, which PyO3 does not offer for the stable ABI of Python 3.10.
fn exporter_class(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    static CLASS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let make = || {
        let slot = |slot, pfunc| ffi::PyType_Slot { slot, pfunc };
        let mut slots = [slot(GET_BUFFER_SLOT, get_buffer as *mut c_void), slot(0, null_mut())];
        let (name, flags) = (c"quoit._quoit.Bytes".as_ptr(), ffi::Py_TPFLAGS_DEFAULT as _);
        let mut spec = ffi::PyType_Spec { name, basicsize: 0, itemsize: 0, flags, slots: slots.as_mut_ptr() };
        let base = py.get_type::<Exporter>();
        // SAFETY: the GIL is held, the name is static, and the slots end with an empty one. It gives a new reference or null.
        unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyType_FromSpecWithBases(&mut spec, base.as_ptr())) }
            .map(Bound::unbind)
    };
    CLASS.get_or_try_init(py, make).map(|class| class.bind(py))
}
