//! Python's arguments as the library's values.

use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyByteArray, PyBytes, PyList, PyMemoryView, PyString, PyTuple};
use quoit::State;

use crate::gil::call;

pub type Object<'py> = Bound<'py, PyAny>;

/// Bytes that take long enough to copy that other threads should run meanwhile.
pub const LARGE: usize = 256 << 10;

pub fn wrong_type(what: &str, wanted: &str, found: &Object<'_>) -> PyErr {
    let found = found.get_type().name().map_or_else(|_| "?".into(), |name| name.to_string());
    PyTypeError::new_err(format!("{what} must be {wanted}, not {found}"))
}

/// A body or a result as `bytes`, which no other thread can change while the GIL is released.
#[inline(always)]
pub fn bytes<'py>(what: &str, body: &Object<'py>) -> PyResult<Bound<'py, PyBytes>> {
    body.cast_exact::<PyBytes>().map_or_else(|_| copied(what, body), |bytes| Ok(bytes.clone()))
}

fn copied<'py>(what: &str, body: &Object<'py>) -> PyResult<Bound<'py, PyBytes>> {
    static HOLDS_ADDRESSES: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = body.py();
    if let Ok(text) = body.cast::<PyString>() {
        return text.encode_utf8().map_err(|error| not_utf8(py, what, error));
    }
    let view = match PyMemoryView::from(body) {
        Err(error) if error.is_instance_of::<PyTypeError>(py) => {
            return Err(wrong_type(what, "bytes-like or str", body));
        }
        view => view?,
    };
    if !body.is_instance_of::<PyByteArray>() {
        let holds_addresses = HOLDS_ADDRESSES.import(py, "quoit._buffers", "holds_addresses")?;
        if call(holds_addresses, &PyTuple::new(py, [&view])?)?.is_truthy()? {
            let kind = body.get_type().name()?;
            return Err(PyTypeError::new_err(format!(
                "{what} must be data, and this {kind} holds pointers or objects; serialize it first"
            )));
        }
    }
    Ok(view.call_method0("tobytes")?.cast_into()?)
}

/// Names the field in a `UnicodeEncodeError`.
fn not_utf8(py: Python<'_>, what: &str, error: PyErr) -> PyErr {
    _ = error.value(py).setattr("reason", format!("surrogates are not allowed in {what}"));
    error
}

/// The items of an iterable, which may be a generator that waits.
pub fn listed<'py>(what: &str, items: &Object<'py>) -> PyResult<Bound<'py, PyList>> {
    let py = items.py();
    // Iterating over text would give its letters.
    let is_text = items.is_instance_of::<PyString>() || items.is_instance_of::<PyBytes>();
    if is_text || !(items.hasattr("__iter__")? || items.hasattr("__getitem__")?) {
        return Err(wrong_type(what, "an iterable of bodies or pairs", items));
    }
    Ok(call(&py.get_type::<PyList>(), &PyTuple::new(py, [items])?)?.cast_into()?)
}

pub fn count<T: for<'a, 'py> FromPyObject<'a, 'py>>(what: &str, value: &Object<'_>) -> PyResult<T> {
    value.extract().map_err(|_| match value.hasattr("__index__") {
        Ok(true) => PyValueError::new_err(format!("{what} is {value}, which is out of range")),
        _ => wrong_type(what, "int", value),
    })
}

/// The most messages that a call may return.
pub fn limit(limit: &Object<'_>) -> PyResult<usize> {
    let valid = usize::try_from(count::<i64>("limit", limit)?).ok().filter(|&limit| limit > 0);
    valid.ok_or_else(|| PyValueError::new_err(format!("limit is {limit}, and must be at least 1")))
}

pub fn state(name: &Object<'_>) -> PyResult<State> {
    let name = text("state", name)?;
    State::ALL.iter().copied().find(|state| state.to_string() == name).ok_or_else(|| {
        PyValueError::new_err(format!("{name:?} is not a state: use \"ready\", \"delayed\", \"in-flight\" or \"dead\""))
    })
}

pub fn text(what: &str, value: &Object<'_>) -> PyResult<String> {
    let text = value.cast::<PyString>().map_err(|_| wrong_type(what, "str", value))?;
    Ok(text.to_str().map_err(|error| not_utf8(value.py(), what, error))?.into())
}

/// A note often quotes the input that went wrong, so a stray surrogate in it must not stop the settling.
pub fn note(what: &str, value: Option<&Object<'_>>) -> PyResult<String> {
    let Some(value) = value else { return Ok(String::new()) };
    Ok(value.cast::<PyString>().map_err(|_| wrong_type(what, "str", value))?.to_string_lossy().into())
}

/// Zero, which the library ignores, for a number out of range.
pub fn priority(value: &Object<'_>) -> PyResult<i32> {
    let py = value.py();
    match value.extract::<i32>() {
        Ok(level @ 1..=10) => return Ok(level),
        Err(error) if !error.is_instance_of::<PyOverflowError>(py) => return Err(wrong_type("priority", "int", value)),
        _ => {}
    }
    let warning = format!("priority {value} is ignored: priorities run from 1 to 10");
    py.import("quoit._errors")?.call_method1("warn", (warning,)).map(|_| 0)
}
