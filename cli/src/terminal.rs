//! Text for people: escaping, notes on standard error, and progress bars.

use std::fmt::{Display, Write as _};
use std::io::{self, Write as _};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Work on fewer items than this is over before a bar could be read.
const LARGE: u64 = 50_000;

/// Whether a terminal would act on `c`, or reorder the text around it, instead of showing it.
pub fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `bytes` as one line that is safe to show. Control characters and invalid UTF-8 become `\n`, `\x1b` and the like.
pub fn escape(bytes: impl AsRef<[u8]>) -> String {
    let mut shown = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for c in chunk.valid().chars() {
            _ = match c {
                _ if !is_unprintable(c) => shown.write_char(c),
                '\0'..='\x7f' => write!(shown, "{}", (c as u8).escape_ascii()),
                _ => write!(shown, "{}", c.escape_unicode()),
            };
        }
        _ = write!(shown, "{}", chunk.invalid().escape_ascii());
    }
    shown
}

/// Like [`escape`], cut to `width` characters with an ellipsis.
pub fn preview(bytes: impl AsRef<[u8]>, width: usize) -> String {
    let bytes = bytes.as_ref();
    // A character has at most four bytes, so one that this cuts in two is not shown.
    let shown = escape(&bytes[..bytes.len().min(4 * (width + 1))]);
    if shown.chars().count() <= width {
        return shown;
    }
    shown.chars().take(width.saturating_sub(1)).chain(['…']).collect()
}

/// `1 message`, `2 messages`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// ` and 2 topics`, or nothing if there are none.
pub fn and_count(number: usize, noun: &str) -> String {
    if number == 0 { String::new() } else { format!(" and {}", count(number, noun)) }
}

/// Writes one escaped line to standard error. Unlike `eprintln!`, it cannot panic.
pub fn note(text: impl Display) {
    _ = io::stderr().write_all(format!("quoit: {}\n", escape(text.to_string())).as_bytes());
}

/// A [`note`] about something that does not stop the command.
pub fn warn(text: impl Display) {
    note(format_args!("warning: {text}"));
}

/// Shows how far large work has come: a bar on a terminal, and elsewhere a line for each quarter.
#[derive(Debug)]
pub struct Progress {
    verb: &'static str,
    bar: Option<ProgressBar>,
    quarters: u64,
}

impl Progress {
    pub fn new(verb: &'static str) -> Self {
        Self { verb, bar: None, quarters: 0 }
    }

    pub fn show(&mut self, done: u64, total: u64) {
        if total >= LARGE {
            self.draw(done, total, "{prefix} {wide_bar} {human_pos}/{human_len}");
        }
    }

    /// For work that is not counted in items. `part` goes from 0 to 1.
    pub fn show_part(&mut self, part: f64) {
        self.draw((100.0 * part) as u64, 100, "{prefix} {wide_bar} {percent}%");
    }

    fn draw(&mut self, done: u64, total: u64, template: &str) {
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template(template);
            let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
            ProgressBar::new(total).with_style(style).with_prefix(self.verb).with_finish(ProgressFinish::AndClear)
        });
        bar.set_position(done);
        let quarters = done.min(total).saturating_mul(4) / total;
        if quarters > self.quarters {
            self.quarters = quarters;
            if bar.is_hidden() {
                note(format_args!("{}: {}%", self.verb, 25 * quarters));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_what_a_terminal_would_act_on() {
        assert_eq!(escape("a\x1b[2J\r\n\x7f\u{9b}\u{202e}é語\\"), r"a\x1b[2J\r\n\x7f\u{9b}\u{202e}é語\");
        assert_eq!(escape(b"\xff\x00"), r"\xff\x00");
    }

    #[test]
    fn a_preview_is_cut_between_characters() {
        assert_eq!(preview("😀".repeat(9), 3), "😀😀…");
        assert_eq!(preview("abc", 3), "abc");
    }
}
