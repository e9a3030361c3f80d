//! How a message or a record is printed.

use std::io::{self, IsTerminal};

use serde::Serialize;

use crate::json;
use crate::terminal::escape;

#[derive(Clone, Copy, Debug)]
pub enum Format {
    Line,
    /// For a terminal.
    EscapedLine,
    Json,
    Raw,
}

impl Format {
    /// The one that `--json` and `--raw` ask for.
    pub fn new(json: bool, raw: bool) -> Self {
        match (json, raw) {
            (true, _) => Self::Json,
            (_, true) => Self::Raw,
            _ if io::stdout().is_terminal() => Self::EscapedLine,
            _ => Self::Line,
        }
    }

    /// Appends `body` to `text`, or else the JSON `object` that holds it.
    pub fn append<T: Serialize>(self, body: &[u8], object: impl FnOnce() -> T, text: &mut Vec<u8>) {
        match self {
            Self::Raw => text.extend_from_slice(body),
            Self::Line => {
                text.extend_from_slice(body);
                text.push(b'\n');
            }
            Self::EscapedLine => text.extend((escape(body) + "\n").bytes()),
            // Writing to memory cannot fail.
            Self::Json => _ = json::write_line(text, &object()),
        }
    }
}
