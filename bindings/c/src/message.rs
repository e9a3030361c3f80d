//! Headers and properties.

use std::ffi::{c_char, c_void};

use quoit::{Message, Value};

use crate::arguments::{Growing, array, bytes, check_flags, counted_text, optional_text, read, text, unknown};
use crate::status::{Failure, Result};
use crate::wait::{delay, span};

/// A message's flag: its push returns only once it is on the disk. On a disk that is the default, unless the queue's
/// `persistence` says otherwise. In memory it is an error.
pub const QUOIT_MESSAGE_PERSISTENT: u32 = 1;
/// A message's flag: its body is stored compressed, if that makes it smaller. Receivers get the plain bytes.
pub const QUOIT_MESSAGE_COMPRESSED: u32 = 2;
/// A push's flag: it does not wait for the disk, so a power cut may lose the message. That is the default in memory.
pub const QUOIT_MESSAGE_TRANSIENT: u32 = 4;

const PERSISTENCE: u32 = QUOIT_MESSAGE_PERSISTENT | QUOIT_MESSAGE_TRANSIENT;

/// A property whose value is in `integer`.
pub const QUOIT_VALUE_INTEGER: u32 = 1;
/// A property whose value is in `real`.
pub const QUOIT_VALUE_FLOAT: u32 = 2;
/// A property whose value is in `text`.
pub const QUOIT_VALUE_STRING: u32 = 3;
/// A property that is false if `integer` is zero, and else true. It comes back as 0 or 1.
pub const QUOIT_VALUE_BOOLEAN: u32 = 4;

/// A named value. When you fill one in, the text is `text_len` bytes and needs no zero byte, so a length of zero is
/// empty. So is the name `name_len` bytes, or with a length of zero a C string. When you read one, skip unknown types.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_property {
    pub name: *const c_char,
    pub name_len: usize,
    /// One of QUOIT_VALUE_*.
    pub r#type: u32,
    pub integer: i64,
    pub real: f64,
    pub text: *const c_char,
    pub text_len: usize,
}

/// What a message has besides its body. With no more than a priority and persistence, a push allocates nothing.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_headers {
    pub size: usize,
    /// From 1, the lowest, to 10. Any other value leaves it at 5.
    pub priority: i32,
    /// Any of QUOIT_MESSAGE_*.
    pub flags: u32,
    /// It is not delivered until this long after the call. A negative delay means now.
    pub delay_ms: i64,
    /// From this long after the call, it is dropped rather than delivered. Zero means never. If that comes before it
    /// could be delivered, the push gives QUOIT_EXPIRED.
    pub ttl_ms: i64,
    /// The producer's own name for it. Several messages may share one.
    pub key: *const c_char,
    /// Ties it to another message, such as the request that it answers.
    pub correlation_id: *const c_char,
    /// Ties it to a distributed trace.
    pub trace_id: *const c_char,
    pub properties: *const quoit_property,
    pub property_count: usize,
    /// Its ordered group, of 1 to 1,024 bytes. Of a queue's messages with one group, only the oldest can be in flight.
    pub group: *const c_char,
    /// Its de-duplication key, of 1 to 1,024 bytes. If the queue knows that, the push adds nothing, and gives QUOIT_OK and
    /// the first message's id. quoit_producer_was_duplicate tells which happened.
    pub dedup: *const c_char,
}

// SAFETY: the size comes first, and the rest are unpadded numbers and pointers.
unsafe impl Growing for quoit_headers {
    const NAME: &str = "quoit_headers";
    const FIRST_SIZE: usize = 72;
}

/// One message of a batch or a transaction.
#[repr(C)]
pub struct quoit_message {
    pub body: *const c_void,
    pub len: usize,
    /// May be NULL.
    pub headers: *const quoit_headers,
}

impl quoit_property {
    pub(crate) unsafe fn read(&self) -> Result<(&str, Value)> {
        // SAFETY: the caller's pointers.
        unsafe {
            let value = match self.r#type {
                QUOIT_VALUE_INTEGER => Value::Integer(self.integer),
                QUOIT_VALUE_FLOAT => Value::Float(self.real),
                QUOIT_VALUE_STRING => counted_text("a property's text", self.text, self.text_len)?.into(),
                QUOIT_VALUE_BOOLEAN => Value::Boolean(self.integer != 0),
                other => return Err(unknown("a property's type", other)),
            };
            if self.name_len != 0 || self.name.is_null() {
                return Ok((counted_text("a property's name", self.name, self.name_len)?, value));
            }
            if self.r#type == QUOIT_VALUE_STRING && self.text_len == 0 && !self.text.is_null() {
                return Err(Failure::misuse("a string property's text_len and name_len are both 0; set their lengths"));
            }
            Ok((text("a property's name", self.name)?, value))
        }
    }
}

impl quoit_message {
    /// Whether it has a body that needs no more checking, and no headers.
    pub(crate) fn is_bare(&self) -> bool {
        self.headers.is_null() && !self.body.is_null() && self.len <= isize::MAX as usize
    }

    /// The body of a message that is bare.
    #[inline(always)]
    pub(crate) unsafe fn bare_body<'a>(&self) -> &'a [u8] {
        // SAFETY: the caller's pointers, and this one is neither null nor too long.
        unsafe { std::slice::from_raw_parts(self.body.cast(), self.len) }
    }

    #[inline(always)]
    pub(crate) unsafe fn read<'a>(&self) -> Result<Message<'a>> {
        // SAFETY: the caller's pointers.
        unsafe {
            let body = bytes("body", self.body, self.len)?;
            if self.headers.is_null() { Ok(Message::new(body)) } else { with_headers(body, self.headers) }
        }
    }
}

#[inline]
pub(crate) unsafe fn with_headers(body: &[u8], headers: *const quoit_headers) -> Result<Message<'_>> {
    // SAFETY: the caller's pointers.
    let headers = unsafe { read(headers) }?;
    let mut message = Message::new(body).priority(headers.priority);
    message = match headers.flags & PERSISTENCE {
        0 => message,
        QUOIT_MESSAGE_PERSISTENT => message.persistent(),
        QUOIT_MESSAGE_TRANSIENT => message.transient(),
        _ => return Err(Failure::misuse("quoit_headers.flags asks for both persistent and transient")),
    };
    let plain = headers.flags & !PERSISTENCE == 0
        && (headers.delay_ms, headers.ttl_ms, headers.property_count) == (0, 0, 0)
        && [headers.key, headers.correlation_id, headers.trace_id, headers.group, headers.dedup]
            .iter()
            .all(|text| text.is_null());
    // SAFETY: the caller's pointers.
    if plain { Ok(message) } else { unsafe { with_extras(message, &headers) } }
}

#[inline(never)]
unsafe fn with_extras<'a>(mut message: Message<'a>, headers: &quoit_headers) -> Result<Message<'a>> {
    check_flags("quoit_headers.flags", headers.flags, PERSISTENCE | QUOIT_MESSAGE_COMPRESSED)?;
    if headers.flags & QUOIT_MESSAGE_COMPRESSED != 0 {
        message = message.compress();
    }
    if headers.ttl_ms != 0 {
        message = message.ttl(span("ttl_ms", headers.ttl_ms)?);
    }
    // SAFETY: the caller's pointers.
    unsafe {
        if let Some(key) = optional_text("key", headers.key)? {
            message = message.key(key);
        }
        if let Some(id) = optional_text("correlation_id", headers.correlation_id)? {
            message = message.correlation_id(id);
        }
        if let Some(id) = optional_text("trace_id", headers.trace_id)? {
            message = message.trace_id(id);
        }
        if let Some(group) = optional_text("group", headers.group)? {
            message = message.group(group);
        }
        if let Some(key) = optional_text("dedup", headers.dedup)? {
            message = message.dedup(key);
        }
        for property in array("properties", headers.properties, headers.property_count)? {
            let (name, value) = property.read()?;
            message = message.property(name, value);
        }
    }
    Ok(message.delay(delay(headers.delay_ms)))
}
