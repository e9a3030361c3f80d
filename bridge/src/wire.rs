//! A message's headers, as NATS headers.

use std::borrow::Cow;
use std::ops::Range;
use std::str::FromStr;

use async_nats::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use quoit::{Envelope, Message, Value};

pub const BORN: &str = "Quoit-Born";
const HOST: &str = "Quoit-Host";
const PRIORITY: &str = "Quoit-Priority";
const KEY: &str = "Quoit-Key";
pub const GROUP: &str = "Quoit-Group";
pub const DEDUP: &str = "Quoit-Dedup";
const CORRELATION_ID: &str = "Quoit-Correlation-Id";
const TRACE_ID: &str = "Quoit-Trace-Id";
const EXPIRES: &str = "Quoit-Expires";
const PERSISTENT: &str = "Quoit-Persistent";
const COMPRESSED: &str = "Quoit-Compressed";
const PROPERTY: &str = "Quoit-Property";

const DEFAULT_PRIORITY: u8 = 5;
/// A time in this range is in seconds by mistake. As milliseconds it is before 1974, and the message would be dropped.
const UNIX_SECONDS: Range<u64> = 1..100_000_000_000;
/// Clients trim spaces from a value, and some join repeated headers with commas.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b',').add(b'=');

pub fn escape(text: &str) -> String {
    let escaped = Cow::from(utf8_percent_encode(text, ESCAPED));
    // Some servers find their own headers by searching the whole block for the name.
    if escaped.contains("Nats-") { escaped.replace("Nats-", "Nats%2D") } else { escaped.into() }
}

fn unescape(text: &str) -> Option<Cow<'_, str>> {
    percent_decode_str(text).decode_utf8().ok()
}

/// The headers to publish a message with, but for its id.
pub fn headers(message: &Envelope<'_>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    let mut add = |name: &'static str, value: Option<String>| {
        value.into_iter().for_each(|value| headers.append(HeaderName::from_static(name), value));
    };
    add(BORN, Some(message.born_timestamp().to_string()));
    add(HOST, Some(escape(message.born_host())));
    add(PRIORITY, (message.priority() != DEFAULT_PRIORITY).then(|| message.priority().to_string()));
    add(KEY, message.key().map(escape));
    add(GROUP, message.group().map(escape));
    add(DEDUP, message.dedup().map(escape));
    add(CORRELATION_ID, message.correlation_id().map(escape));
    add(TRACE_ID, message.trace_id().map(escape));
    add(EXPIRES, message.expires_at().map(|end| end.to_string()));
    add(PERSISTENT, message.is_persistent().then(|| "true".into()));
    add(COMPRESSED, message.is_compressed().then(|| "true".into()));
    for (name, value) in message.properties() {
        let kind = match value {
            Value::Boolean(_) => "bool",
            Value::Integer(_) => "int",
            Value::Float(_) => "float",
            _ => "text",
        };
        add(PROPERTY, Some(format!("{}={kind}:{}", escape(name), escape(&value.to_string()))));
    }
    headers
}

/// How many bytes they take.
pub fn size(headers: &HeaderMap) -> usize {
    let lines = |(name, values): (&HeaderName, &Vec<HeaderValue>)| -> usize {
        values.iter().map(|value| AsRef::<str>::as_ref(name).len() + ": \r\n".len() + value.as_str().len()).sum()
    };
    "NATS/1.0\r\n\r\n".len() + headers.iter().map(lines).sum::<usize>()
}

/// What the receiving queue can keep.
#[derive(Clone, Copy, Debug)]
pub struct Abilities {
    pub priorities: bool,
    pub persistence: bool,
    pub dedup: bool,
}

fn property(text: &str) -> Option<(Cow<'_, str>, Value)> {
    let (name, typed) = text.split_once('=')?;
    let (kind, value) = typed.split_once(':')?;
    let value = unescape(value)?;
    let value = match kind {
        "bool" => Value::Boolean(value.parse().ok()?),
        "int" => Value::Integer(value.parse().ok()?),
        "float" => Value::Float(value.parse().ok()?),
        "text" => Value::String(value.into()),
        _ => return None,
    };
    Some((unescape(name)?, value))
}

fn apply<'a>(message: Message<'a>, name: &str, value: &str, can: Abilities) -> Option<Message<'a>> {
    Some(match name {
        BORN => message.born_timestamp(value.parse().ok()?),
        HOST => message.born_host(unescape(value)?),
        PRIORITY if can.priorities => message.priority(value.parse().unwrap_or(0)),
        KEY => message.key(unescape(value)?),
        GROUP => message.group(unescape(value).filter(|group| !group.is_empty())?),
        DEDUP if can.dedup => message.dedup(unescape(value).filter(|key| !key.is_empty())?),
        CORRELATION_ID => message.correlation_id(unescape(value)?),
        TRACE_ID => message.trace_id(unescape(value)?),
        EXPIRES => message.expires_at(value.parse().ok().filter(|end| !UNIX_SECONDS.contains(end))?),
        PERSISTENT if bool::from_str(value).ok()? && can.persistence => message.persistent(),
        COMPRESSED if bool::from_str(value).ok()? => message.compress(),
        PROPERTY => property(value).map(|(name, value)| message.property(name, value))?,
        _ => message,
    })
}

/// The message to push. Other clients' headers become text properties.
///
/// It is transient unless a header says otherwise: the stream keeps its copy until this one has ended or is synced.
pub fn message<'a>(body: &'a [u8], headers: Option<&HeaderMap>, can: Abilities) -> Result<Message<'a>, String> {
    let (mut message, mut foreign) = (Message::new(body).transient(), Vec::new());
    for (name, values) in headers.into_iter().flat_map(HeaderMap::iter) {
        let name: &str = name.as_ref();
        if name.starts_with("Quoit-") {
            for value in values.iter().map(|value| value.as_str()) {
                let malformed = || format!("its header {name} is malformed: {value:?}");
                message = apply(message, name, value, can).ok_or_else(malformed)?;
            }
        } else if !name.starts_with("Nats-") {
            foreign.push((name, values.iter().map(|value| value.as_str()).collect::<Vec<_>>().join(", ")));
        }
    }
    foreign.sort_unstable();
    Ok(foreign.into_iter().fold(message, |message, (name, value)| message.property(name, value)))
}
