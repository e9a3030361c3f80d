//! What a subscriber reads.

use std::ops::Deref;

use crate::format::topic::TIME;
use crate::os::clock;
use crate::os::mapped::Mapped;

/// One record of a topic. It dereferences to its body, and lasts until the subscriber's next call.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    body: &'a [u8],
    offset: u64,
    time: u64,
    missed: u64,
}

impl<'a> Record<'a> {
    /// The bytes that were published. In the mapping, they are aligned to 16.
    #[inline(always)]
    pub fn body(&self) -> &'a [u8] {
        self.body
    }

    /// Its number in the topic. Each record has one more than the record before.
    #[inline(always)]
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// When it was published, in Unix milliseconds. This can be a few milliseconds early.
    pub fn timestamp(&self) -> u64 {
        TIME.widen(self.time, clock::wall_coarse())
    }

    /// How many records just before this one the subscriber will never get, because they were overwritten or are damaged.
    #[inline(always)]
    pub fn missed(&self) -> u64 {
        self.missed
    }
}

impl Deref for Record<'_> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        self.body
    }
}

impl AsRef<[u8]> for Record<'_> {
    fn as_ref(&self) -> &[u8] {
        self.body
    }
}

/// A record that has been found.
#[derive(Clone, Copy, Debug)]
pub(super) struct Found {
    /// Where its body is: a word of the mapping, or a byte of the copies.
    pub at: usize,
    pub len: usize,
    pub offset: u64,
    pub time: u64,
    pub missed: u64,
}

/// Where the bodies of the records that have been found are.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bodies<'a>(Result<&'a Mapped, &'a [u8]>);

impl<'a> Bodies<'a> {
    /// # Safety
    /// Nobody overwrites those records during `'a`.
    #[inline(always)]
    pub unsafe fn in_place(mapped: &'a Mapped) -> Self {
        Self(Ok(mapped))
    }

    #[inline(always)]
    pub fn copied(copies: &'a [u8]) -> Self {
        Self(Err(copies))
    }

    #[inline(always)]
    pub fn record(self, Found { at, len, offset, time, missed }: Found) -> Record<'a> {
        let body = match self.0 {
            // SAFETY: the caller of `in_place` has ruled out writers.
            Ok(mapped) => unsafe { mapped.borrow(at, len) },
            Err(copies) => &copies[at..][..len],
        };
        Record { body, offset, time, missed }
    }
}

/// The records of one [batch](super::Subscriber::read_batch), in order. They all count as read, and last until the subscriber's next call.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    pub(super) found: std::slice::Iter<'a, Found>,
    pub(super) bodies: Bodies<'a>,
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    #[inline]
    fn next(&mut self) -> Option<Record<'a>> {
        self.found.next().map(|&found| self.bodies.record(found))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.found.size_hint()
    }
}

impl ExactSizeIterator for Records<'_> {}
