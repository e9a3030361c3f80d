//! A quick way into and out of a delivery's `with` block.
//!
//! For each block Python binds `__enter__` and `__exit__`. As ordinary methods that makes and frees two objects that the garbage
//! collector tracks, which costs more than the take. Here they bind to small objects that are used again, and that pass anything
//! but the common call on to the ordinary method.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_uint, c_void};
use std::mem::offset_of;
use std::ptr::null_mut;

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;

use crate::errors::raise;
use crate::gil::Gil;
use crate::job::Job;

/// The stable ABI has vector calls from Python 3.12, and they are the same in 3.10 and 3.11.
type Call = unsafe extern "C" fn(*mut PyObject, *const *mut PyObject, usize, *mut PyObject) -> *mut PyObject;
const HAS_VECTOR_CALL: c_uint = 1 << 11;
const ARGUMENT_COUNT: usize = usize::MAX >> 1;

unsafe extern "C" {
    fn PyVectorcall_Call(callable: *mut PyObject, arguments: *mut PyObject, keywords: *mut PyObject) -> *mut PyObject;
}

/// A method: in the class, where it has no job, or bound to one.
#[repr(C)]
struct Method {
    base: PyObject,
    call: Call,
    /// PyO3's method, which is never freed.
    ordinary: *mut PyObject,
    job: *mut PyObject,
}

/// Methods that have been freed, each with the next in place of its job. There are as many as were ever bound at once.
static SPARE: Gil<Cell<*mut Method>> = Gil::new(Cell::new(null_mut()));
/// The class `Delivery`.
static OWNER: Gil<Cell<*mut ffi::PyTypeObject>> = Gil::new(Cell::new(null_mut()));

/// `__get__`.
///
/// # Safety
/// Python calls this, and each function below, with the GIL and a `Method`.
unsafe extern "C" fn bind(unbound: *mut PyObject, job: *mut PyObject, class: *mut PyObject) -> *mut PyObject {
    // SAFETY: as the caller promises. A spare method has no other reference, and a new one is filled in before it is used.
    unsafe {
        let (py, Method { call, ordinary, job: own, .. }) = (Python::assume_attached(), &*unbound.cast());
        if !own.is_null() {
            ffi::Py_INCREF(unbound);
            return unbound;
        }
        if job.is_null() || ffi::Py_TYPE(job) != OWNER.get(py).get() {
            let get = ffi::PyType_GetSlot(ffi::Py_TYPE(*ordinary), ffi::Py_tp_descr_get);
            return std::mem::transmute::<*mut c_void, ffi::descrgetfunc>(get)(*ordinary, job, class);
        }
        let mut bound = SPARE.get(py).get();
        if bound.is_null() {
            bound = ffi::PyObject_Malloc(size_of::<Method>()).cast();
            if bound.is_null() {
                return ffi::PyErr_NoMemory();
            }
        } else {
            SPARE.get(py).set((*bound).job.cast());
        }
        ffi::Py_INCREF(job);
        (&raw mut (*bound).call).write(*call);
        ((*bound).ordinary, (*bound).job) = (*ordinary, job);
        ffi::PyObject_Init(bound.cast(), ffi::Py_TYPE(unbound))
    }
}

unsafe extern "C" fn free(method: *mut PyObject) {
    // SAFETY: see `bind`. It has no reference left, and had one to its class and one to any job.
    unsafe {
        let (spare, class) = (SPARE.get(Python::assume_attached()), ffi::Py_TYPE(method));
        let job = std::mem::replace(&mut (*method.cast::<Method>()).job, spare.replace(method.cast()).cast());
        ffi::Py_XDECREF(job);
        ffi::Py_DECREF(class.cast());
    }
}

/// Calls the ordinary method.
#[cold]
unsafe fn pass_on(
    method: *mut PyObject,
    given: *const *mut PyObject,
    count: usize,
    names: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: see `bind`.
    let (method, count) = (unsafe { &*method.cast::<Method>() }, count & ARGUMENT_COUNT);
    // SAFETY: the GIL is held, also during shutdown. There are `count` arguments, and then one for each of the names.
    unsafe {
        Python::attach_unchecked(|py| {
            let object = |pointer| Bound::from_borrowed_ptr(py, pointer);
            let arguments = Some(method.job).filter(|job| !job.is_null()).into_iter();
            let arguments: Vec<_> = arguments.chain((0..count).map(|place| *given.add(place))).map(object).collect();
            let call = || {
                let keywords = pyo3::types::PyDict::new(py);
                for (place, name) in Bound::from_borrowed_ptr_or_opt(py, names)
                    .iter()
                    .flat_map(|names| names.try_iter())
                    .flatten()
                    .enumerate()
                {
                    keywords.set_item(name?, object(*given.add(count + place)))?;
                }
                object(method.ordinary).call(pyo3::types::PyTuple::new(py, arguments)?, Some(&keywords))
            };
            call().map(Bound::into_ptr).unwrap_or_else(|error| fail(py, error))
        })
    }
}

fn fail(py: Python<'_>, error: PyErr) -> *mut PyObject {
    error.restore(py);
    null_mut()
}

unsafe extern "C" fn enter(
    method: *mut PyObject,
    given: *const *mut PyObject,
    count: usize,
    names: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: see `bind`.
    unsafe {
        let job = (*method.cast::<Method>()).job;
        if job.is_null() || count & ARGUMENT_COUNT != 0 || !names.is_null() {
            return pass_on(method, given, count, names);
        }
        ffi::Py_INCREF(job);
        job
    }
}

unsafe extern "C" fn exit(
    method: *mut PyObject,
    given: *const *mut PyObject,
    count: usize,
    names: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: see `bind`, which binds only to a `Job`.
    unsafe {
        let (py, job, none) = (Python::assume_attached(), (*method.cast::<Method>()).job, ffi::Py_None());
        let is_common = !job.is_null() && count & ARGUMENT_COUNT == 3 && names.is_null() && *given == none;
        match is_common.then(|| Borrowed::from_ptr(py, job).cast_unchecked::<Job>().get().finish_quickly(py)).flatten()
        {
            None => pass_on(method, given, count, names),
            Some(Err(error)) => Python::attach_unchecked(|py| fail(py, raise(error))),
            Some(Ok(())) => {
                ffi::Py_INCREF(none);
                none
            }
        }
    }
}

/// Replaces the two methods of `Delivery`.
pub fn install(py: Python<'_>) -> PyResult<()> {
    const NAME: &CStr = c"quoit._quoit.Method";
    let member = |name: *const _, type_code, offset: usize| ffi::PyMemberDef {
        name,
        type_code,
        offset: offset as _,
        flags: ffi::Py_READONLY,
        doc: null_mut(),
    };
    let members = [
        member(c"__vectorcalloffset__".as_ptr(), ffi::Py_T_PYSSIZET, offset_of!(Method, call)),
        member(null_mut(), 0, 0),
    ];
    let slot = |slot: c_int, pfunc| ffi::PyType_Slot { slot, pfunc };
    let mut slots = [
        slot(ffi::Py_tp_members, Box::leak(Box::new(members)).as_mut_ptr().cast()),
        slot(ffi::Py_tp_descr_get, bind as *mut c_void),
        slot(ffi::Py_tp_call, PyVectorcall_Call as *mut c_void),
        slot(ffi::Py_tp_dealloc, free as *mut c_void),
        slot(0, null_mut()),
    ];
    let flags =
        (ffi::Py_TPFLAGS_DEFAULT | ffi::Py_TPFLAGS_DISALLOW_INSTANTIATION | ffi::Py_TPFLAGS_IMMUTABLETYPE) as c_uint;
    let (basicsize, flags) = (size_of::<Method>() as c_int, flags | HAS_VECTOR_CALL);
    let mut spec = ffi::PyType_Spec { name: NAME.as_ptr(), basicsize, itemsize: 0, flags, slots: slots.as_mut_ptr() };
    // SAFETY: the GIL is held, the name and the members are static, and both lists end with an empty entry.
    let class = unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyType_FromSpec(&mut spec)) }?;
    let owner = py.get_type::<Job>();
    OWNER.get(py).set(owner.as_type_ptr());
    for (name, call) in [("__enter__", enter as Call), ("__exit__", exit)] {
        let ordinary = owner.getattr(name)?.into_ptr();
        // SAFETY: that gives a new reference to a zeroed `Method`, or null with an exception set.
        let method = unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyType_GenericAlloc(class.as_ptr().cast(), 0)) }?;
        let fields = method.as_ptr().cast::<Method>();
        // SAFETY: nothing else has it yet.
        unsafe { ((&raw mut (*fields).call).write(call), (&raw mut (*fields).ordinary).write(ordinary)) };
        owner.setattr(name, method)?;
    }
    Ok(())
}
