//! The id that a put gives, which also says whether the message was a duplicate.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyList, PyString, PyType};
use quoit::Id;

use crate::envelope::id_text;

/// It is made while the put still has its producer, which other threads use next.
#[derive(Clone, Copy)]
pub struct Receipt {
    pub id: Id,
    pub is_duplicate: bool,
}

impl From<Id> for Receipt {
    #[inline(always)]
    fn from(id: Id) -> Self {
        Self { id, is_duplicate: false }
    }
}

impl Receipt {
    /// A `str`, which for a duplicate is a `Duplicate`.
    #[inline(always)]
    pub fn text(self, py: Python<'_>) -> PyResult<Bound<'_, PyString>> {
        let text = id_text(py, self.id);
        if self.is_duplicate { duplicate(text) } else { Ok(text) }
    }

    /// The same for a batch, with the places of its duplicates.
    pub fn texts<'py>(py: Python<'py>, ids: &[Id], duplicates: &[usize]) -> PyResult<Bound<'py, PyList>> {
        let texts = PyList::new(py, ids.iter().map(|&id| id_text(py, id)))?;
        for &place in duplicates {
            texts.set_item(place, duplicate(id_text(py, ids[place]))?)?;
        }
        Ok(texts)
    }
}

static DUPLICATE: PyOnceLock<Py<PyType>> = PyOnceLock::new();

/// The class `Duplicate`. Finding it runs Python code, where a signal could raise, so that is done on import.
pub fn duplicate_class(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    DUPLICATE.import(py, "quoit._types", "Duplicate")
}

#[cold]
fn duplicate(text: Bound<'_, PyString>) -> PyResult<Bound<'_, PyString>> {
    Ok(duplicate_class(text.py())?.call1((&text,))?.cast_into()?)
}
