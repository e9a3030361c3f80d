//! JSON Lines, and the JSON form of a message.

mod answer;
mod limit;
mod properties;
mod record;
mod topic;

use std::io::{self, Write};

use anyhow::{Result, anyhow, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::ser::{Formatter, Serializer};
use serde_path_to_error::Segment;

pub use answer::{Answer, Fate};
pub use limit::longest_line;
pub use properties::Properties;
pub use record::Record;
pub use topic::{Body, TopicRecord};

use crate::terminal::{is_unprintable, preview};

/// Writes `value` as one line, which is safe to show in a terminal.
pub fn write_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut Serializer::with_formatter(&mut *out, Printable))?;
    out.write_all(b"\n")
}

/// Reads the object that a line holds. A line of white space holds none.
pub fn parse_line<T: DeserializeOwned>(line: &[u8]) -> Result<Option<T>> {
    // Files that were joined have a byte-order mark in the middle.
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    match line.trim_ascii_start().first() {
        None => return Ok(None),
        Some(b'{') if line.get(1) != Some(&0) => {}
        _ if line.windows(2).take(3).any(|pair| pair == b"{\0") => {
            bail!("it is UTF-16, but the input does not start with a byte-order mark; save it as UTF-8")
        }
        Some(b'[') => bail!("expected one JSON object a line, and found an array; `jq -c '.[]'` converts it"),
        Some(_) => bail!("expected a JSON object like {{\"body\":\"text\"}}, and found: {}", preview(line, 40)),
    }
    let text = str::from_utf8(line).map_err(|cause| anyhow!("byte {} is not UTF-8", cause.valid_up_to() + 1))?;
    serde_json::from_str(text).map(Some).map_err(|cause| anyhow!(explain(line, &cause, &field_at_fault::<T>(text))))
}

/// The name of the field in which reading `text` fails, if any. Tracking that is slow, so it is a second pass.
fn field_at_fault<T: DeserializeOwned>(text: &str) -> String {
    let failure = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text)).err();
    let names = failure.iter().flat_map(|failure| failure.path()).filter_map(|segment| match segment {
        Segment::Map { key } | Segment::Enum { variant: key } => Some(preview(key, 40)),
        _ => None,
    });
    names.collect::<Vec<_>>().join(".")
}

/// Says what is wrong with `line`. The parser sees one line at a time, so its own line number would mislead.
fn explain(line: &[u8], cause: &serde_json::Error, field: &str) -> String {
    let (full, column) = (cause.to_string(), cause.column());
    let what = full.rsplit_once(" at line ").map_or(&*full, |parts| parts.0);
    if cause.is_eof() {
        "the JSON object is cut short; each must be whole on one line".into()
    } else if cause.is_syntax() {
        // Starting a little early shows a stray CR or comma.
        let near = preview(line.get(column.saturating_sub(2)..).unwrap_or_default(), 20);
        format!("invalid JSON at column {column}: {what}, near `{near}`")
    } else if let Some((unknown, known)) =
        what.rsplit_once(", expected one of").filter(|_| what.starts_with("unknown field"))
    {
        let or_else = if known.contains("`properties`") { " or \"properties\"" } else { "" };
        format!("{}; your own data belongs in \"body\"{or_else}", preview(unknown, 200))
    } else if let Some((found, expected)) =
        what.strip_prefix("invalid type: ").and_then(|rest| rest.rsplit_once(", expected "))
    {
        let found = match found {
            "map" => "an object",
            "sequence" => "an array",
            other => other,
        };
        let hint = if field == "body" { "; `jq -c '.body |= tojson'` converts it" } else { "" };
        format!("field \"{field}\": expected {expected}, and found {}{hint}", preview(found, 60))
    } else if field.is_empty() {
        format!("{} (column {column})", preview(what, 200))
    } else {
        format!("field \"{field}\": {}", preview(what, 400))
    }
}

/// Compact JSON that also escapes the control characters which JSON allows raw.
struct Printable;

impl Formatter for Printable {
    fn write_string_fragment<W: Write + ?Sized>(&mut self, out: &mut W, mut text: &str) -> io::Result<()> {
        while let Some((at, c)) = text.char_indices().find(|found| is_unprintable(found.1)) {
            write!(out, "{}\\u{:04x}", &text[..at], u32::from(c))?;
            text = &text[at + c.len_utf8()..];
        }
        out.write_all(text.as_bytes())
    }
}
