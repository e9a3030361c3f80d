//! Python's keywords as a message's headers.

use std::time::Duration;

use pyo3::exceptions::{PyOverflowError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyMapping, PyString, PyTuple};
use quoit::{Message, Value};

use crate::arguments::{LARGE, Object, bytes, listed, priority, text, wrong_type};
use crate::time;

fn property(name: &str, value: &Object<'_>) -> PyResult<Value> {
    let what = || format!("property {name:?}");
    if let Ok(string) = value.cast::<PyString>() {
        return string.to_str().map(Value::from).or_else(|_| text(&what(), value).map(Value::from));
    }
    if let Ok(number) = value.cast::<PyFloat>() {
        return Ok(number.value().into());
    }
    if let Ok(truth) = value.cast::<PyBool>() {
        return Ok(Value::Boolean(truth.is_true()));
    }
    match value.extract::<i64>() {
        Ok(number) => Ok(number.into()),
        Err(error) if error.is_instance_of::<PyOverflowError>(value.py()) => {
            Err(PyOverflowError::new_err(format!("{} does not fit in a signed 64-bit integer", what())))
        }
        Err(_) => Err(wrong_type(&what(), "bool, int, float or str", value)),
    }
}

/// The names and values in a mapping.
pub fn properties(properties: &Object<'_>) -> PyResult<Vec<(String, Value)>> {
    let mapping = properties.cast::<PyMapping>().map_err(|_| wrong_type("properties", "a mapping", properties))?;
    // Each takes several bytes. Refusing here spares the library's search for repeated names.
    let most = quoit::limits::HEADERS / 4;
    if mapping.len()? > most {
        return Err(crate::errors::TooLarge::new_err(format!("a message cannot have over {most} properties")));
    }
    let entry = |item: Object<'_>| {
        let name = text("a property's name", &item.get_item(0)?)?;
        property(&name, &item.get_item(1)?).map(|value| (name, value))
    };
    mapping.items()?.into_iter().map(entry).collect()
}

/// A message that is ready to push, as often as it takes. Its delay and its time to live are running.
pub struct Letter<'a> {
    pub message: Message<'a>,
    pub priority: i32,
    pub has_dedup: bool,
    /// Bytes that it is sure to need in the store.
    pub least_room: usize,
    /// Whether its push waits for the disk.
    pub syncs: bool,
    /// Whether its push may take long even when there is room.
    pub is_slow: bool,
}

/// A message with no more than a priority and persistence, which allocates nothing.
#[inline(always)]
pub fn bare(body: &[u8], priority: i32, persistent: Option<bool>) -> Message<'_> {
    let message = Message::new(body).priority(priority);
    match persistent {
        None => message,
        Some(true) => message.persistent(),
        Some(false) => message.transient(),
    }
}

/// All that a message has besides its body.
#[derive(Clone, Default)]
pub struct Headers {
    priority: i32,
    /// `None` leaves it to the queue.
    persistent: Option<bool>,
    compress: bool,
    key: Option<String>,
    correlation_id: Option<String>,
    trace_id: Option<String>,
    group: Option<String>,
    dedup: Option<String>,
    delay: Option<Duration>,
    ttl: Option<Duration>,
    properties: Vec<(String, Value)>,
}

impl Headers {
    pub fn bare(priority: i32, persistent: Option<bool>) -> Self {
        Self { priority, persistent, ..Self::default() }
    }

    pub fn set(&mut self, name: &str, value: &Object<'_>) -> PyResult<()> {
        let given = Some(value).filter(|value| !value.is_none());
        match name {
            "priority" => self.priority = given.map_or(Ok(0), priority)?,
            "persistent" => self.persistent = given.map(|value| value.is_truthy()).transpose()?,
            "compress" => self.compress = value.is_truthy()?,
            "key" => self.key = given.map(|value| text(name, value)).transpose()?,
            "correlation_id" => self.correlation_id = given.map(|value| text(name, value)).transpose()?,
            "trace_id" => self.trace_id = given.map(|value| text(name, value)).transpose()?,
            "group" => self.group = given.map(|value| text(name, value)).transpose()?,
            "dedup" => self.dedup = given.map(|value| text(name, value)).transpose()?,
            "delay" => self.delay = given.map(time::delay).transpose()?,
            "ttl" => self.ttl = given.map(time::ttl).transpose()?,
            "properties" => self.properties.extend(given.map(properties).transpose()?.into_iter().flatten()),
            _ => return Err(PyTypeError::new_err(format!("there is no header {name:?}; put your own in properties"))),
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

    /// `syncs` says whether a message that does not say is persistent.
    pub fn on<'a>(&self, body: &'a [u8], syncs: bool) -> Letter<'a> {
        fn add<'a, T: Clone>(
            to: Message<'a>,
            value: &Option<T>,
            set: fn(Message<'a>, T) -> Message<'a>,
        ) -> Message<'a> {
            value.iter().cloned().fold(to, set)
        }
        let mut message = bare(body, self.priority, self.persistent);
        message = if self.compress { message.compress() } else { message };
        message = add(message, &self.key, Message::key);
        message = add(message, &self.correlation_id, Message::correlation_id);
        message = add(message, &self.trace_id, Message::trace_id);
        message = add(message, &self.group, Message::group);
        message = add(message, &self.dedup, Message::dedup);
        message = add(message, &self.delay, Message::delay);
        message = add(message, &self.ttl, Message::ttl);
        message = self.properties.iter().cloned().fold(message, |message, (name, value)| message.property(name, value));
        let syncs = self.persistent.unwrap_or(syncs);
        Letter {
            message: if self.delay.or(self.ttl).is_some() { message.start_clock() } else { message },
            priority: self.priority,
            has_dedup: self.dedup.is_some(),
            least_room: if self.compress { 0 } else { body.len() },
            syncs,
            is_slow: syncs || body.len() >= LARGE,
        }
    }
}

/// A message of a batch: a body, or a pair of a body and headers of its own.
pub struct Item<'py> {
    body: Bound<'py, PyBytes>,
    own: Option<Box<Headers>>,
}

impl<'py> Item<'py> {
    pub fn new(item: &Object<'py>, common: &Headers) -> PyResult<Self> {
        let Ok(pair) = item.cast_exact::<PyTuple>() else { return Ok(Self { body: bytes("body", item)?, own: None }) };
        let (body, headers): (Object<'py>, Bound<'py, PyDict>) =
            pair.extract().map_err(|_| PyTypeError::new_err("a tuple in a batch must be (body, dict of headers)"))?;
        Ok(Self { body: bytes("body", &body)?, own: Some(Box::new(common.clone().with(Some(&headers))?)) })
    }

    pub fn all(items: &Object<'py>, common: &Headers) -> PyResult<Vec<Self>> {
        listed("messages", items)?.iter().map(|item| Self::new(&item, common)).collect()
    }

    pub fn letter(&self, common: &Headers, syncs: bool) -> Letter<'_> {
        self.own.as_deref().unwrap_or(common).on(self.body.as_bytes(), syncs)
    }
}
