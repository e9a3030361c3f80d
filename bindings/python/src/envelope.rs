//! Copies of stored messages. Nothing here points into the file, so all of it stays valid for ever.

use std::cell::OnceCell;
use std::rc::Rc;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString};
use quoit::{DeadReason, Id, Value};

use crate::gil::Gil;

/// An id's 32 digits, without the formatting machinery, which would cost as much as the push.
#[inline]
pub fn id_text(py: Python<'_>, id: Id) -> Bound<'_, PyString> {
    let mut digits = [0; 32];
    let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'a' - 10 };
    for (pair, byte) in digits.chunks_exact_mut(2).zip(id.to_bytes()) {
        pair.copy_from_slice(&[digit(byte >> 4), digit(byte & 15)]);
    }
    // SAFETY: digits are ASCII.
    PyString::new(py, unsafe { str::from_utf8_unchecked(&digits) })
}

pub fn reason_name(reason: DeadReason) -> &'static str {
    match reason {
        DeadReason::MaxAttempts => "max-attempts",
        DeadReason::Rejected => "rejected",
        _ => "damaged",
    }
}

/// The names that one message after another has in common.
pub struct Origin {
    destination: String,
    born_host: String,
}

impl Origin {
    /// The origin of `message`: `last`, if that is the same.
    #[inline]
    pub fn of(message: &quoit::Envelope<'_>, last: &mut Option<Rc<Self>>) -> Rc<Self> {
        let born_host = message.born_host();
        last.take_if(|last| last.born_host != born_host);
        last.get_or_insert_with(|| {
            Rc::new(Self { destination: message.destination().into(), born_host: born_host.into() })
        })
        .clone()
    }
}

/// The headers that most messages do without.
#[derive(Default)]
struct Extras {
    key: Option<String>,
    correlation_id: Option<String>,
    trace_id: Option<String>,
    group: Option<String>,
    dedup: Option<String>,
    note: Option<String>,
    delay: Option<Duration>,
    expires_at: Option<u64>,
    properties: Vec<(String, Value)>,
    compressed: bool,
}

impl Extras {
    #[inline]
    fn of(message: &quoit::Envelope<'_>) -> Option<Box<Self>> {
        let texts = [
            message.key(),
            message.correlation_id(),
            message.trace_id(),
            message.group(),
            message.dedup(),
            message.note(),
        ];
        let (delay, expires_at) = (message.delay(), message.expires_at());
        let mut properties = message.properties().peekable();
        let compressed = message.is_compressed();
        if !compressed && texts == [None; 6] && delay.is_none() && expires_at.is_none() && properties.peek().is_none() {
            return None;
        }
        let [key, correlation_id, trace_id, group, dedup, note] = texts.map(|text| text.map(String::from));
        let properties = properties.map(|(name, value)| (name.into(), value)).collect();
        Some(Box::new(Self {
            key,
            correlation_id,
            trace_id,
            group,
            dedup,
            note,
            delay,
            expires_at,
            properties,
            compressed,
        }))
    }
}

/// A message's body and headers.
#[pyclass(module = "quoit", frozen, subclass)]
pub struct Envelope {
    /// The body.
    #[pyo3(get)]
    body: Py<PyBytes>,
    id: [u8; 16],
    /// From 1 to 10.
    #[pyo3(get)]
    priority: u8,
    /// Whether its put waited for the disk.
    #[pyo3(get)]
    persistent: bool,
    /// How often it has been delivered, counting a delivery in progress.
    #[pyo3(get)]
    delivery_count: u32,
    /// How often it has failed in this queue.
    #[pyo3(get)]
    requeue_count: u32,
    /// When it was first put, in Unix milliseconds.
    #[pyo3(get)]
    born_timestamp: u64,
    /// When it last joined the back of a queue, in Unix milliseconds.
    #[pyo3(get)]
    queue_timestamp: u64,
    origin: Gil<Rc<Origin>>,
    extras: Option<Box<Extras>>,
}

impl Envelope {
    /// The copy of a delivery that has no optional header, as most have not. `home` keeps their origin.
    #[inline(always)]
    pub fn plain(py: Python<'_>, message: &quoit::Envelope<'_>, home: &OnceCell<Rc<Origin>>) -> Option<Self> {
        let (id, priority, persistent, born_timestamp, queue_timestamp) = message.plain_headers()?;
        Some(Self {
            body: PyBytes::new(py, message.body()).unbind(),
            id: id.to_bytes(),
            priority,
            persistent,
            delivery_count: message.delivery_count(),
            requeue_count: message.requeue_count(),
            born_timestamp,
            queue_timestamp,
            origin: Gil::new(home.get_or_init(|| Origin::of(message, &mut None)).clone()),
            extras: None,
        })
    }

    /// Without `copy`, its body is empty.
    #[inline(never)]
    pub fn new(py: Python<'_>, message: &quoit::Envelope<'_>, origin: Rc<Origin>, copy: bool) -> Self {
        Self {
            body: PyBytes::new(py, if copy { message.body() } else { &[] }).unbind(),
            id: message.id().to_bytes(),
            priority: message.priority(),
            persistent: message.is_persistent(),
            delivery_count: message.delivery_count(),
            requeue_count: message.requeue_count(),
            born_timestamp: message.born_timestamp(),
            queue_timestamp: message.queue_timestamp(),
            origin: Gil::new(origin),
            extras: Extras::of(message),
        }
    }
}

#[pymethods]
impl Envelope {
    /// The id that the put returned.
    #[getter]
    fn id<'py>(&self, py: Python<'py>) -> Bound<'py, PyString> {
        id_text(py, Id::from_bytes(self.id))
    }

    /// The name of its queue.
    #[getter]
    fn destination(&self, py: Python<'_>) -> String {
        self.origin.get(py).destination.clone()
    }

    /// The host that first put it.
    #[getter]
    fn born_host(&self, py: Python<'_>) -> String {
        self.origin.get(py).born_host.clone()
    }

    /// The producer's own name for it.
    #[getter]
    fn key(&self) -> Option<&str> {
        self.extras.as_ref()?.key.as_deref()
    }

    /// Ties it to another message.
    #[getter]
    fn correlation_id(&self) -> Option<&str> {
        self.extras.as_ref()?.correlation_id.as_deref()
    }

    /// Ties it to a distributed trace.
    #[getter]
    fn trace_id(&self) -> Option<&str> {
        self.extras.as_ref()?.trace_id.as_deref()
    }

    /// Its ordered group, of which only the oldest message can be in flight.
    #[getter]
    fn group(&self) -> Option<&str> {
        self.extras.as_ref()?.group.as_deref()
    }

    /// Its de-duplication key.
    #[getter]
    fn dedup(&self) -> Option<&str> {
        self.extras.as_ref()?.dedup.as_deref()
    }

    /// What a holder last left with it: the reason for a failure or a dead letter.
    #[getter]
    fn note(&self) -> Option<&str> {
        self.extras.as_ref()?.note.as_deref()
    }

    /// The delay that it was put with, in seconds.
    #[getter]
    fn delay(&self) -> Option<f64> {
        Some(self.extras.as_ref()?.delay?.as_secs_f64())
    }

    /// The end of its time to live, in Unix milliseconds.
    #[getter]
    fn expires_at(&self) -> Option<u64> {
        self.extras.as_ref()?.expires_at
    }

    /// Whether its body is stored compressed.
    #[getter]
    fn compressed(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.compressed)
    }

    /// A new dict of its properties, each of the type that it was put with.
    #[getter]
    fn properties<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let properties = PyDict::new(py);
        for (name, value) in self.extras.iter().flat_map(|extras| &extras.properties) {
            match value {
                Value::Integer(number) => properties.set_item(name, number),
                Value::Float(number) => properties.set_item(name, number),
                Value::Boolean(truth) => properties.set_item(name, truth),
                other => properties.set_item(name, other.to_string()),
            }?;
        }
        Ok(properties)
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        let (kind, Self { id, body, delivery_count, .. }) = (this.get_type().name()?, this.get());
        let (id, size) = (Id::from_bytes(*id), body.as_bytes(this.py()).len());
        Ok(format!("<quoit.{kind} {id}: {size} bytes, delivery_count {delivery_count}>"))
    }
}

/// A message as it was when it was listed.
#[pyclass(module = "quoit", frozen, extends = Envelope, get_all)]
pub struct Snapshot {
    /// "ready", "delayed", "in-flight" or "dead".
    state: String,
    /// The name of the consumer that holds it.
    holder: Option<String>,
    /// The id of that consumer's process, in its own PID namespace.
    holder_pid: Option<u32>,
    /// Seconds since its holder took it, or last reported progress.
    silent_for: Option<f64>,
    /// Whether it has been put ahead of every priority.
    promoted: bool,
    /// Whether it waits for a retry, and meanwhile keeps its place ahead of the rest of a FIFO queue.
    keeps_place: bool,
    /// Its holder's latest progress text.
    progress: Option<String>,
    /// Whether an earlier message of its group has to go first.
    waits_for_group: bool,
    /// When a delayed message is due, in Unix milliseconds.
    due_at: Option<u64>,
    /// Why it is a dead letter: "max-attempts", "rejected" or "damaged".
    reason: Option<&'static str>,
}

impl Snapshot {
    pub fn new(py: Python<'_>, message: &quoit::Snapshot) -> PyResult<Py<Self>> {
        let snapshot = Self {
            state: message.state().to_string(),
            holder: message.holder().map(|holder| holder.name.clone()),
            holder_pid: message.holder().map(|holder| holder.pid),
            silent_for: message.holder().map(|holder| holder.silent_for.as_secs_f64()),
            promoted: message.is_promoted(),
            keeps_place: message.keeps_place(),
            progress: message.progress().map(String::from),
            waits_for_group: message.waits_for_group(),
            due_at: message.due_at(),
            reason: message.reason().map(reason_name),
        };
        let envelope = Envelope::new(py, message, Origin::of(message, &mut None), true);
        Py::new(py, PyClassInitializer::from(envelope).add_subclass(snapshot))
    }
}
