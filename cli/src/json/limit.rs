//! How long a message's line can be.

use quoit::limits;

/// JSON spends up to this many bytes on one.
const ESCAPE: usize = 6;
/// A body of up to this size is written as text whatever its escapes cost.
const ALWAYS_TEXT: usize = 16 << 20;

/// The most bytes that a body of `len` bytes takes in a line.
fn longest_body(len: usize) -> usize {
    (ESCAPE * len.min(ALWAYS_TEXT)).max(4 * len.div_ceil(3))
}

/// The longest line that a message with a body of `max_body` bytes can need.
pub fn longest_line(max_body: usize) -> usize {
    longest_body(max_body) + ESCAPE * (limits::HEADERS + limits::KEY + 2 * limits::NOTE) + 4096
}

/// Whether a body can be written as text. If not, base64 keeps its line within [`longest_line`].
pub(super) fn fits_as_text(body: &str) -> bool {
    let cost = |c: char| match c {
        '"' | '\\' | '\n' | '\r' | '\t' => 2,
        _ if crate::terminal::is_unprintable(c) => ESCAPE,
        _ => c.len_utf8(),
    };
    body.len() <= ALWAYS_TEXT || body.chars().map(cost).sum::<usize>() <= longest_body(body.len())
}
