//! JSON Lines, and the JSON form of a message.

mod properties;
mod record;

use std::io::{self, Write};

use anyhow::{Result, anyhow, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::ser::{Formatter, Serializer};

pub use properties::Properties;
pub use record::Record;

use crate::input::{BOM, is_utf16};
use crate::terminal::{is_unprintable, preview};

/// Writes `value` as one line, which is safe to show in a terminal.
pub fn write_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut Serializer::with_formatter(&mut *out, Printable))?;
    out.write_all(b"\n")
}

/// Reads the object that a line holds. A line of white space holds none.
pub fn parse_line<T: DeserializeOwned>(line: &[u8]) -> Result<Option<T>> {
    // Files that were joined have a byte-order mark in the middle.
    let line = line.strip_prefix(BOM).unwrap_or(line);
    match line.trim_ascii_start().first() {
        None => return Ok(None),
        Some(b'{') if line.get(1) != Some(&0) => {}
        _ if is_utf16(line) || line.starts_with(b"{\0") => bail!("the input is UTF-16; save it as UTF-8"),
        Some(b'[') => bail!("expected one JSON object a line, and found an array; `jq -c '.[]'` converts it"),
        Some(_) => bail!("expected a JSON object like {{\"body\":\"text\"}}, and found: {}", preview(line, 40)),
    }
    let text = str::from_utf8(line).map_err(|cause| anyhow!("byte {} is not UTF-8", cause.valid_up_to() + 1))?;
    serde_json::from_str(text).map(Some).map_err(|cause| anyhow!(explain(line, &cause)))
}

/// Says what is wrong with `line`. The parser sees one line at a time, so its own line number would mislead.
fn explain(line: &[u8], cause: &serde_json::Error) -> String {
    let (full, column) = (cause.to_string(), cause.column());
    let what = full.rsplit_once(" at line ").map_or(&*full, |parts| parts.0);
    if cause.is_eof() {
        "the JSON object is cut short; each must be whole on one line".into()
    } else if cause.is_syntax() {
        // Starting a little early shows a stray CR or comma.
        let near = preview(line.get(column.saturating_sub(2)..).unwrap_or_default(), 20);
        format!("invalid JSON at column {column}: {what}, near `{near}`")
    } else if let Some((unknown, _)) = what.split_once(", expected one of") {
        format!("{}; your own data belongs in \"body\" or \"properties\"", preview(unknown, 200))
    } else {
        format!("{} (column {column})", preview(what, 200))
    }
}

/// The longest line that a message with a body of `max_body` bytes can need: JSON spends up to six bytes on one.
pub fn longest_line(max_body: usize) -> usize {
    6 * (max_body + quoit::limits::HEADERS + 2 * quoit::limits::NOTE) + 4096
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
