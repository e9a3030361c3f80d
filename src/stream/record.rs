//! A record that borrows nothing.

use std::ops::Deref;

use crate::api::topic::Record;
use crate::typed::sealed::Body;

/// A copy of a [`Record`], as a stream gives it. It dereferences to its body.
#[derive(Clone, Debug)]
pub struct OwnedRecord {
    body: Vec<u8>,
    offset: u64,
    timestamp: u64,
    missed: u64,
}

impl OwnedRecord {
    /// The bytes that were published.
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    /// See [`Record::offset`].
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// See [`Record::timestamp`].
    pub fn timestamp(&self) -> u64 {
        self.timestamp
    }

    /// See [`Record::missed`].
    pub fn missed(&self) -> u64 {
        self.missed
    }
}

impl From<Record<'_>> for OwnedRecord {
    fn from(record: Record<'_>) -> Self {
        Self { body: record.to_vec(), offset: record.offset(), timestamp: record.timestamp(), missed: record.missed() }
    }
}

impl From<OwnedRecord> for Vec<u8> {
    fn from(record: OwnedRecord) -> Self {
        record.body
    }
}

impl Deref for OwnedRecord {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.body
    }
}

impl AsRef<[u8]> for OwnedRecord {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

impl Body for OwnedRecord {
    fn bytes(&self) -> &[u8] {
        &self.body
    }

    fn subject(&self) -> String {
        format!("record {}", self.offset)
    }
}
