//! The optional headers that follow a body: entries of `tag: u8, length: u16, bytes`.
//!
//! Readers skip tags that they do not know, so later versions can add some.

/// The producer's own name for the message.
pub const KEY: u8 = 1;
/// The correlation id.
pub const CORRELATION_ID: u8 = 2;
/// The trace id.
pub const TRACE_ID: u8 = 3;
/// The born host, where it differs from the one in the file's header.
pub const BORN_HOST: u8 = 4;
/// The born time, where the message was born before it reached this store.
pub const BORN_TIME: u8 = 5;
/// The delay that was asked for, in milliseconds.
pub const DELAY: u8 = 6;
/// The end of the time to live, in Unix milliseconds.
pub const EXPIRES_AT: u8 = 7;
/// The id of a message that was imported with one.
pub const ID: u8 = 8;
/// A property: `name length: u8, name, i64`.
pub const INTEGER: u8 = 16;
/// A property: `name length: u8, name, f64`.
pub const FLOAT: u8 = 17;
/// A property: `name length: u8, name, UTF-8`.
pub const STRING: u8 = 18;
/// A property: `name length: u8, name, 0 or 1`.
pub const BOOLEAN: u8 = 19;
/// The de-duplication key.
pub const DEDUP: u8 = 32;
/// The ordered group.
pub const GROUP: u8 = 33;
/// The time of the push, in Unix nanoseconds, if that was asked for.
pub const PUSH_TIME: u8 = 34;

/// Bytes of an entry that come before its value.
pub const PREFIX: usize = 3;

/// Appends an entry made of `parts`. The caller refuses an extension that ends up too long,
/// which covers an entry whose length does not fit.
pub fn append(out: &mut Vec<u8>, tag: u8, parts: &[&[u8]]) {
    let len: usize = parts.iter().map(|part| part.len()).sum();
    out.push(tag);
    out.extend_from_slice(&(len as u16).to_le_bytes());
    for part in parts {
        out.extend_from_slice(part);
    }
}

/// The entries of `extension`, up to the first that is cut short.
pub fn entries(mut extension: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let ([tag, low, high], rest) = extension.split_first_chunk()?;
        let (value, rest) = rest.split_at_checked(u16::from_le_bytes([*low, *high]).into())?;
        extension = rest;
        Some((*tag, value))
    })
}

/// The bytes of the first entry with `tag`.
pub fn value(extension: &[u8], tag: u8) -> Option<&[u8]> {
    Some(entries(extension).find(|entry| entry.0 == tag)?.1)
}

/// The text of the first entry with `tag`.
pub fn text(extension: &[u8], tag: u8) -> Option<&str> {
    str::from_utf8(value(extension, tag)?).ok()
}

/// The number in the first entry with `tag`.
pub fn number(extension: &[u8], tag: u8) -> Option<u64> {
    Some(u64::from_le_bytes(value(extension, tag)?.try_into().ok()?))
}

/// Splits a property's entry into its name and the bytes of its value.
pub fn property(entry: &[u8]) -> Option<(&str, &[u8])> {
    let (&len, rest) = entry.split_first()?;
    let (name, value) = rest.split_at_checked(len.into())?;
    Some((str::from_utf8(name).ok()?, value))
}
