//! A delivery's headers, in the form that C reads.

use std::ptr::null;

use quoit::{Envelope, Value};

use crate::arguments::{Growing, quoit_text};
use crate::id::quoit_id;
use crate::message::{
    QUOIT_MESSAGE_COMPRESSED, QUOIT_MESSAGE_PERSISTENT, QUOIT_VALUE_BOOLEAN, QUOIT_VALUE_FLOAT, QUOIT_VALUE_INTEGER,
    QUOIT_VALUE_STRING, quoit_property,
};

/// A delivery's headers. Its pointers are valid until the delivery is settled. Times are Unix milliseconds.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_delivery_info {
    pub size: usize,
    pub id: quoit_id,
    /// From 1 to 10.
    pub priority: i32,
    /// QUOIT_MESSAGE_PERSISTENT and QUOIT_MESSAGE_COMPRESSED, where they apply.
    pub flags: u32,
    /// How often it has been delivered, counting this time.
    pub delivery_count: u32,
    /// How often it has failed in this queue.
    pub requeue_count: u32,
    /// When it was first pushed.
    pub born_timestamp: u64,
    /// When it was pushed, requeued, forwarded or released from a delay.
    pub queue_timestamp: u64,
    /// The delay that it was pushed with, or zero.
    pub delay_ms: i64,
    /// The end of its time to live, or zero.
    pub expires_at: u64,
    /// The name of the queue that it was taken from.
    pub destination: quoit_text,
    pub born_host: quoit_text,
    pub key: quoit_text,
    pub correlation_id: quoit_text,
    pub trace_id: quoit_text,
    /// The text that a holder last left with it.
    pub note: quoit_text,
    /// In the order in which they were set. Their names and texts end with a zero byte.
    pub properties: *const quoit_property,
    pub property_count: usize,
    pub group: quoit_text,
    pub dedup: quoit_text,
}

// SAFETY: the size comes first, and the rest are unpadded numbers and pointers.
unsafe impl Growing for quoit_delivery_info {
    const NAME: &str = "quoit_delivery_info";
    const FIRST_SIZE: usize = 184;
}

/// The headers, and what their pointers point to. The buffers serve one delivery after another.
pub(crate) struct Details {
    pub info: quoit_delivery_info,
    properties: Vec<quoit_property>,
    text: Vec<u8>,
}

impl Default for Details {
    fn default() -> Self {
        // SAFETY: a `Growing` struct is valid when all zeros.
        Self { info: unsafe { std::mem::zeroed() }, properties: Vec::new(), text: Vec::new() }
    }
}

impl Details {
    pub fn read(&mut self, envelope: &Envelope<'_>) {
        let Self { info, properties, text } = self;
        text.clear();
        properties.clear();
        // Until the buffer has stopped growing, a text's address is its offset plus one.
        let mut keep = |found: Option<&str>| {
            let Some(found) = found else { return quoit_text::NONE };
            let data = std::ptr::without_provenance(text.len() + 1);
            text.extend_from_slice(found.as_bytes());
            text.push(0);
            quoit_text { data, len: found.len() }
        };
        for (name, value) in envelope.properties() {
            let (r#type, integer, real, text) = match &value {
                Value::Integer(number) => (QUOIT_VALUE_INTEGER, *number, 0.0, None),
                Value::Float(number) => (QUOIT_VALUE_FLOAT, 0, *number, None),
                Value::String(text) => (QUOIT_VALUE_STRING, 0, 0.0, Some(text.as_str())),
                Value::Boolean(truth) => (QUOIT_VALUE_BOOLEAN, i64::from(*truth), 0.0, None),
                _ => continue,
            };
            let (quoit_text { data: name, len: name_len }, quoit_text { data: text, len: text_len }) =
                (keep(Some(name)), keep(text));
            properties.push(quoit_property { name, name_len, r#type, integer, real, text, text_len });
        }
        *info = quoit_delivery_info {
            size: 0,
            id: envelope.id().into(),
            priority: envelope.priority().into(),
            flags: (u32::from(envelope.is_persistent()) * QUOIT_MESSAGE_PERSISTENT)
                | (u32::from(envelope.is_compressed()) * QUOIT_MESSAGE_COMPRESSED),
            delivery_count: envelope.delivery_count(),
            requeue_count: envelope.requeue_count(),
            born_timestamp: envelope.born_timestamp(),
            queue_timestamp: envelope.queue_timestamp(),
            delay_ms: envelope.delay().map_or(0, |delay| delay.as_millis() as i64),
            expires_at: envelope.expires_at().unwrap_or(0),
            destination: keep(Some(envelope.destination())),
            born_host: keep(Some(envelope.born_host())),
            key: keep(envelope.key()),
            correlation_id: keep(envelope.correlation_id()),
            trace_id: keep(envelope.trace_id()),
            note: keep(envelope.note()),
            properties: null(),
            property_count: properties.len(),
            group: keep(envelope.group()),
            dedup: keep(envelope.dedup()),
        };
        let quoit_delivery_info { destination, born_host, key, correlation_id, trace_id, note, group, dedup, .. } =
            info;
        let headers =
            [destination, born_host, key, correlation_id, trace_id, note, group, dedup].map(|text| &mut text.data);
        let places = properties.iter_mut().flat_map(|property| [&mut property.name, &mut property.text]);
        for place in places.chain(headers).filter(|place| !place.is_null()) {
            *place = text[place.addr() - 1..].as_ptr().cast();
        }
        info.properties = properties.as_ptr();
    }

    pub fn property(&self, name: &str) -> Option<quoit_property> {
        let named = |property: &&quoit_property| {
            let start = property.name.addr() - self.text.as_ptr().addr();
            &self.text[start..start + property.name_len] == name.as_bytes()
        };
        self.properties.iter().find(named).copied()
    }
}
