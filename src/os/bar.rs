//! Barring a file of format 1 to the releases that wrote it, before it loses its name. Otherwise one of their programs
//! that is opening it could go on in it, and push where nobody looks.
//!
//! Locks end with the upgrader, so the bar is in the file. Each part stops an opener that has got further:
//!
//! | The opener has yet to | It finds | And gets |
//! |---|---|---|
//! | read the preamble | a feature that it does not know | an error |
//! | check the length, which it may first restore | a last queue, whose area is missing | an error |
//! | audit or rebuild the store, which it repairs of anything else | no queue areas | SIGBUS |
//!
//! The areas follow from the slots, so a barred file still has all that an upgrade needs.

use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};

use super::file::StoreFile;
use super::locks::{Byte, Locks};
use crate::format::bits::unpack;
use crate::format::v1::{BARRED, Layout, Queue, RESIDENCE};

/// A file to bar. The caller has all its peers' locks.
#[derive(Debug)]
pub struct Bar<'a> {
    pub file: &'a StoreFile,
    pub layout: &'a Layout,
    /// The file's queues, in order.
    pub queues: &'a [Queue],
}

impl Bar<'_> {
    fn write(&self, at: usize, words: &[u64]) -> io::Result<()> {
        self.file.file.write_all_at(&unpack(words), 8 * at as u64)
    }

    fn cut(&self, words: usize) -> io::Result<()> {
        self.file.file.set_len(8 * words as u64)
    }

    /// Writes or clears the last queue's entry, unless a real queue has it, and the feature bit.
    fn mark(&self, is_barred: bool) -> io::Result<()> {
        let (number, at, entry) = self.layout.last_queue();
        if self.queues.last().is_none_or(|queue| queue.number != number) {
            self.write(at, &if is_barred { entry } else { [0; 32] })?;
        }
        self.write(BARRED.0, &[if is_barred { BARRED.1 } else { 0 }])
    }

    /// Bars the file.
    pub fn put_up(&self, locks: &Locks) -> io::Result<()> {
        self.mark(true)?;
        // Without its mark, a file that is cut would count as damaged.
        self.file.file.sync_data()?;
        // An opener that found the upgrader serving has skipped its audit. Wait until it has found no peer, and left.
        locks.own(Byte::Mapped)?;
        // A store with no queue may have no area to miss, and has no message to lose.
        self.cut(if self.queues.is_empty() { self.layout.directory_end() } else { self.layout.file_words(0) })
    }

    /// Gives a file that has kept its name back to the old releases, which then rebuild its areas.
    pub fn take_down(&self) -> io::Result<()> {
        self.write(RESIDENCE, &[0])?;
        self.file.extend(0..8 * self.layout.file_words(Queue::areas(self.queues)) as u64)?;
        self.file.file.sync_data()?;
        self.mark(false)
    }

    /// Drops the messages and the queues of a file that has lost its name for good. A bind mount may still lead to it.
    pub fn empty(&self) -> io::Result<()> {
        if self.file.file.metadata()?.nlink() != 0 {
            return Ok(());
        }
        self.cut(self.layout.directory_end())?;
        // A file that had every area lacks none once its length is restored. So its opener finds no queue that it knows,
        // and no room for another.
        let (last, at, entry) = self.layout.last_queue();
        self.write(at - entry.len() * usize::from(last), &entry.repeat(usize::from(last) + 1))
    }
}
