//! Python's arguments as the library's values.

use std::time::Duration;

use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyList, PyMapping, PyMemoryView, PyString, PyTuple};
use quoit::{Message, State, Value};

use crate::gil::call;

pub type Object<'py> = Bound<'py, PyAny>;

/// Bytes that take long enough to copy that other threads should run meanwhile.
pub const LARGE: usize = 256 << 10;

pub fn wrong_type(what: &str, wanted: &str, found: &Object<'_>) -> PyErr {
    let found = found.get_type().name().map_or_else(|_| "?".into(), |name| name.to_string());
    PyTypeError::new_err(format!("{what} must be {wanted}, not {found}"))
}

/// A body as `bytes`, which no other thread can change while the GIL is released.
#[inline(always)]
pub fn bytes<'py>(body: &Object<'py>) -> PyResult<Bound<'py, PyBytes>> {
    body.cast_exact::<PyBytes>().map_or_else(|_| copied(body), |bytes| Ok(bytes.clone()))
}

fn copied<'py>(body: &Object<'py>) -> PyResult<Bound<'py, PyBytes>> {
    if let Ok(text) = body.cast::<PyString>() {
        return text.encode_utf8();
    }
    match PyMemoryView::from(body) {
        Ok(view) => Ok(view.call_method0("tobytes")?.cast_into()?),
        Err(error) if error.is_instance_of::<PyTypeError>(body.py()) => {
            Err(wrong_type("a body", "bytes-like or str", body))
        }
        Err(error) => Err(error),
    }
}

/// The items of an iterable, which may be a generator that waits.
pub fn listed<'py>(items: &Object<'py>) -> PyResult<Bound<'py, PyList>> {
    let py = items.py();
    Ok(call(&py.get_type::<PyList>(), &PyTuple::new(py, [items])?)?.cast_into()?)
}

/// A length of time. What is too long for a `Duration` means for ever.
#[inline]
pub fn seconds(what: &str, seconds: f64) -> PyResult<Duration> {
    if seconds >= 0.0 {
        return Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
    }
    Err(PyValueError::new_err(format!("{what} is {seconds}, and must be zero or more seconds")))
}

/// How long a call may wait.
#[inline(always)]
pub fn patience(timeout: Option<f64>) -> PyResult<Duration> {
    timeout.map_or(Ok(Duration::MAX), |timeout| seconds("timeout", timeout))
}

/// The same, from the arguments of the standard library's queues.
#[inline(always)]
pub fn patience_if(block: Option<&Object<'_>>, timeout: Option<f64>) -> PyResult<Duration> {
    if block.map_or(Ok(true), |block| block.is_truthy())? { patience(timeout) } else { Ok(Duration::ZERO) }
}

/// Raises unless `timeout` is None, or zero or more seconds.
#[pyfunction]
pub fn check_timeout(timeout: Option<f64>) -> PyResult<()> {
    patience(timeout).map(drop)
}

/// The most messages that a call may return.
pub fn limit(limit: i64) -> PyResult<usize> {
    let valid = usize::try_from(limit).ok().filter(|&limit| limit > 0);
    valid.ok_or_else(|| PyValueError::new_err(format!("limit is {limit}, and must be at least 1")))
}

pub fn state(name: &str) -> PyResult<State> {
    State::ALL.iter().copied().find(|state| state.to_string() == name).ok_or_else(|| {
        PyValueError::new_err(format!("{name:?} is not a state: use \"ready\", \"delayed\", \"in-flight\" or \"dead\""))
    })
}

fn text(what: &str, value: &Object<'_>) -> PyResult<String> {
    Ok(value.cast::<PyString>().map_err(|_| wrong_type(what, "str", value))?.to_str()?.into())
}

pub fn duration(what: &str, value: &Object<'_>) -> PyResult<Duration> {
    seconds(what, value.extract().map_err(|_| wrong_type(what, "a number of seconds", value))?)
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

fn property(name: &str, value: &Object<'_>) -> PyResult<Value> {
    let what = format_args!("property {name:?}");
    if let Ok(text) = value.cast::<PyString>() {
        return Ok(text.to_str()?.into());
    }
    if let Ok(number) = value.cast::<PyFloat>() {
        return Ok(number.value().into());
    }
    match value.extract::<i64>() {
        // A bool would come back as an int.
        Ok(number) if !value.is_instance_of::<PyBool>() => Ok(number.into()),
        Err(error) if error.is_instance_of::<PyOverflowError>(value.py()) => {
            Err(PyOverflowError::new_err(format!("{what} does not fit in a signed 64-bit integer")))
        }
        _ => Err(wrong_type(&what.to_string(), "int, float or str", value)),
    }
}

/// All that a message has besides its body.
#[derive(Clone, Default)]
pub struct Headers {
    priority: i32,
    persistent: bool,
    compress: bool,
    key: Option<String>,
    correlation_id: Option<String>,
    trace_id: Option<String>,
    delay: Option<Duration>,
    ttl: Option<Duration>,
    properties: Vec<(String, Value)>,
}

impl Headers {
    pub fn set(&mut self, name: &str, value: &Object<'_>) -> PyResult<()> {
        let given = Some(value).filter(|value| !value.is_none());
        match name {
            "priority" => self.priority = given.map_or(Ok(0), priority)?,
            "persistent" => self.persistent = value.is_truthy()?,
            "compress" => self.compress = value.is_truthy()?,
            "key" => self.key = given.map(|value| text(name, value)).transpose()?,
            "correlation_id" => self.correlation_id = given.map(|value| text(name, value)).transpose()?,
            "trace_id" => self.trace_id = given.map(|value| text(name, value)).transpose()?,
            "delay" => self.delay = given.map(|value| duration(name, value)).transpose()?,
            "ttl" => self.ttl = given.map(|value| duration(name, value)).transpose()?,
            "properties" => given.map_or(Ok(()), |value| self.add_properties(value))?,
            _ => return Err(PyTypeError::new_err(format!("there is no header {name:?}; put your own in properties"))),
        }
        Ok(())
    }

    fn add_properties(&mut self, properties: &Object<'_>) -> PyResult<()> {
        let mapping = properties.cast::<PyMapping>().map_err(|_| wrong_type("properties", "a mapping", properties))?;
        // Each takes several bytes. Refusing here spares the library's search for repeated names.
        let most = quoit::limits::HEADERS / 4;
        if mapping.len()? > most {
            return Err(crate::errors::TooLarge::new_err(format!("a message cannot have over {most} properties")));
        }
        for item in mapping.items()? {
            let name = text("a property's name", &item.get_item(0)?)?;
            let value = property(&name, &item.get_item(1)?)?;
            self.properties.push((name, value));
        }
        Ok(())
    }

    /// These headers, with those that `keywords` names replaced.
    pub fn with(mut self, keywords: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        for item in keywords.map(|keywords| keywords.items()).into_iter().flatten() {
            self.set(&text("a header's name", &item.get_item(0)?)?, &item.get_item(1)?)?;
        }
        Ok(self)
    }

    /// Whether pushing `body` may take long even when there is room.
    pub fn is_slow(&self, body: &[u8]) -> bool {
        self.persistent || body.len() >= LARGE
    }

    pub fn on<'a>(&self, body: &'a [u8]) -> Message<'a> {
        fn add<'a, T: Clone>(
            to: Message<'a>,
            value: &Option<T>,
            set: fn(Message<'a>, T) -> Message<'a>,
        ) -> Message<'a> {
            value.iter().cloned().fold(to, set)
        }
        let mut message = Message::new(body).priority(self.priority);
        message = if self.persistent { message.persistent() } else { message };
        message = if self.compress { message.compress() } else { message };
        message = add(message, &self.key, Message::key);
        message = add(message, &self.correlation_id, Message::correlation_id);
        message = add(message, &self.trace_id, Message::trace_id);
        message = add(message, &self.delay, Message::delay);
        message = add(message, &self.ttl, Message::ttl);
        self.properties.iter().cloned().fold(message, |message, (name, value)| message.property(name, value))
    }
}

/// A message of a batch: a body, or a pair of a body and headers of its own.
pub struct Item<'py> {
    pub body: Bound<'py, PyBytes>,
    own: Option<Box<Headers>>,
}

impl<'py> Item<'py> {
    pub fn new(item: &Object<'py>, common: &Headers) -> PyResult<Self> {
        let Ok(pair) = item.cast_exact::<PyTuple>() else { return Ok(Self { body: bytes(item)?, own: None }) };
        let (body, headers): (Object<'py>, Bound<'py, PyDict>) =
            pair.extract().map_err(|_| PyTypeError::new_err("a tuple in a batch must be (body, dict of headers)"))?;
        Ok(Self { body: bytes(&body)?, own: Some(Box::new(common.clone().with(Some(&headers))?)) })
    }

    pub fn all(items: &Object<'py>, common: &Headers) -> PyResult<Vec<Self>> {
        // Iterating over one of these would put its letters.
        if items.is_instance_of::<PyString>() || items.is_instance_of::<PyBytes>() {
            return Err(wrong_type("a batch", "an iterable of bodies", items));
        }
        listed(items)?.iter().map(|item| Self::new(&item, common)).collect()
    }

    pub fn headers<'a>(&'a self, common: &'a Headers) -> &'a Headers {
        self.own.as_deref().unwrap_or(common)
    }
}
