//! A message's key, group and ids, which are kept as they will be stored.

use super::limits;
use crate::error::{Error, Result};
use crate::format::extension::{self, CORRELATION_ID, DEDUP, GROUP, KEY, PREFIX, TRACE_ID};
use crate::os::copy::copy_private;

/// Bytes that need no allocation of their own.
const SHORT: usize = 256;

/// Entries of an extension, each with a tag of its own.
#[derive(Clone, Debug)]
pub(crate) struct Texts {
    /// A bit for each tag.
    tags: u64,
    /// How many of the short bytes are in use, or more than there are if the entries are the long ones.
    len: u16,
    short: [u8; SHORT],
    long: Vec<u8>,
    /// The tags and lengths of those that a push will refuse.
    refused: Vec<(u8, usize)>,
}

impl Default for Texts {
    fn default() -> Self {
        Self { tags: 0, len: 0, short: [0; SHORT], long: Vec::new(), refused: Vec::new() }
    }
}

const fn is_tie(tag: u8) -> bool {
    tag == GROUP || tag == DEDUP
}

impl Texts {
    /// Sets the text with `tag`, and says whether they are all still short and usual.
    #[inline(always)]
    pub fn set(&mut self, tag: u8, text: &str) -> bool {
        let (start, is_usual) = (usize::from(self.len), self.tags & 1 << tag == 0 && !(is_tie(tag) && text.is_empty()));
        if !is_usual || start + PREFIX + text.len() > SHORT {
            self.replace(tag, text);
            return false;
        }
        let room = &mut self.short[start..start + PREFIX + text.len()];
        room[..PREFIX].copy_from_slice(&[tag, text.len() as u8, 0]);
        copy_private(&mut room[PREFIX..], text.as_bytes());
        (self.tags, self.len) = (self.tags | 1 << tag, self.len + room.len() as u16);
        true
    }

    #[cold]
    #[inline(never)]
    fn replace(&mut self, tag: u8, text: &str) {
        let mut long = Vec::new();
        for (other, text) in extension::entries(self.entries()).filter(|entry| entry.0 != tag) {
            extension::append(&mut long, other, &[text]);
        }
        self.refused.retain(|refused| refused.0 != tag);
        // An empty group or key is what a variable that is not set gives, and all such messages would be taken for one.
        if text.len() > limits::KEY || (is_tie(tag) && text.is_empty()) {
            self.refused.push((tag, text.len()));
        } else {
            extension::append(&mut long, tag, &[text.as_bytes()]);
        }
        (self.tags, self.len, self.long) = (self.tags | 1 << tag, SHORT as u16 + 1, long);
    }

    /// Forgets texts that are all short and usual.
    #[inline(always)]
    pub fn clear(&mut self) {
        (self.tags, self.len) = (0, 0);
    }

    #[inline(always)]
    pub fn has(&self, tag: u8) -> bool {
        self.tags & 1 << tag != 0
    }

    /// Whether it has a group or a de-duplication key.
    #[inline(always)]
    pub fn is_tied(&self) -> bool {
        self.tags & (1 << GROUP | 1 << DEDUP) != 0
    }

    #[inline(always)]
    pub fn entries(&self) -> &[u8] {
        self.short.get(..self.len.into()).unwrap_or(&self.long)
    }

    /// Refuses a text that is too long, or must not be empty.
    pub fn check(&self) -> Result<()> {
        let Some(&(tag, len)) = self.refused.first() else { return Ok(()) };
        let what = match tag {
            KEY => "the key",
            CORRELATION_ID => "the correlation id",
            TRACE_ID => "the trace id",
            GROUP => "the group",
            _ => "the de-duplication key",
        };
        Error::limit(what, len, limits::KEY).and(Err(Error::Invalid(format!("{what} is empty"))))
    }
}
