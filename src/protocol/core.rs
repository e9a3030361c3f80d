//! One attachment to a store, and the few accesses that every part of the protocol shares.

use std::ops::Range;

use super::memory::{Barrier, Host, Line, Memory, Pair, Rule};
use crate::format::geometry::Geometry;
use crate::format::header;
use crate::format::record::{CONTENT, COUNTS, Head, Identity, LIFE};
use crate::format::word::{State, Word};

/// Why an operation did not happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// There is no free slot, or no run of free blocks.
    Full,
    /// The content could never fit.
    TooLarge,
    /// The caller no longer holds the message.
    Lost,
    /// This sync, or an earlier one, failed with this error number.
    Sync(i32),
}

/// The protocol over some memory. It holds nothing that changes: cursors belong to their callers.
#[derive(Debug)]
pub struct Core<M> {
    /// The shared words and the host.
    pub mem: M,
    /// Where everything is.
    pub geo: Geometry,
    /// Covered by every checksum.
    pub store_id: u64,
    /// Whether the file is on a disk, so that new messages need checksums.
    pub on_disk: bool,
}

const LOWERED: u64 = 0;
const RAISED: u64 = 1;

/// The value by which `actor` marks a hint that it is checking. Only one thread is ever that actor.
pub(super) const fn checking(actor: u16) -> u64 {
    1 << 63 | actor as u64
}

impl<M: Memory + Host> Core<M> {
    /// A slot's state word and header.
    #[inline(always)]
    pub(super) fn line(&self, slot: u32) -> impl Line {
        self.mem.line(self.geo.slot(slot))
    }

    /// A slot's state word.
    #[inline(always)]
    pub fn word(&self, slot: u32) -> Word {
        Word(self.mem.load(self.geo.slot(slot), Pair::Word))
    }

    /// Replaces a slot's word exactly, or returns the word found.
    #[inline(always)]
    pub(super) fn swap_word(&self, slot: u32, from: Word, to: Word) -> Result<(), Word> {
        self.mem.cas(self.geo.slot(slot), from.0, to.0, Pair::Word).map_err(Word)
    }

    /// Changes a slot's state, whether or not it is pinned, and keeps the flag. Returns the word written or found.
    #[inline(always)]
    pub(super) fn change(&self, slot: u32, from: Word, to: Word) -> Result<Word, Word> {
        let mut from = from;
        loop {
            let to = if self.mem.obeys(Rule::KeepPinned) { to.pinned_like(from) } else { to };
            match self.swap_word(slot, from, to) {
                Ok(()) => return Ok(to),
                Err(found) if found.unpinned() == from.unpinned() => from = found,
                Err(found) => return Err(found),
            }
        }
    }

    /// Every slot, with its state as the scan passes it.
    pub fn states(&self) -> impl Iterator<Item = (u32, State)> {
        (0..self.geo.slot_count()).map(|slot| (slot, self.word(slot).state()))
    }

    /// A slot's header. It is one message's, and whole, only for a holder or under a pin.
    #[inline(always)]
    pub fn head(&self, slot: u32) -> Head {
        let at = self.geo.slot(slot);
        let [life, origin, born, size, place] = self.mem.load_many(at + LIFE);
        let counts = self.mem.load(at + COUNTS, Pair::Attachment);
        let content = self.mem.load(at + CONTENT, Pair::Attachment);
        Head([life, origin, born, size, place, counts, content])
    }

    /// The id in a slot's header. It is the current message's only for a holder or under a pin.
    pub(super) fn identity(&self, slot: u32) -> Identity {
        let [life, origin] = self.mem.load_many(self.geo.slot(slot) + LIFE);
        Head([life, origin, 0, 0, 0, 0, 0]).identity(slot)
    }

    /// The epoch that a new actor gives its ids.
    pub fn epoch(&self) -> u64 {
        crate::format::record::EPOCH.get(self.mem.load(header::EPOCH, Pair::Relaxed))
    }

    /// Fails if any sync has failed since the last rebuild.
    #[inline(always)]
    pub fn healthy(&self) -> Result<(), Fault> {
        match self.sync_error() {
            0 => Ok(()),
            errno => Err(Fault::Sync(errno)),
        }
    }

    /// The error number of a sync that has failed since the last rebuild, or zero.
    #[inline(always)]
    pub fn sync_error(&self) -> i32 {
        self.mem.load(header::SYNC_ERROR, Pair::Relaxed) as i32
    }

    /// Puts `words`, or the whole store, on the disk.
    ///
    /// After a failure the kernel may drop the dirty pages and report success next time, so the
    /// failure is recorded in the store and every later sync repeats it.
    pub fn sync(&self, actor: u16, words: Option<Range<usize>>) -> Result<(), Fault> {
        if self.on_disk
            && let Err(errno) = self.mem.sync(actor / 2, words)
        {
            if !self.mem.obeys(Rule::RememberFailedSync) {
                return Err(Fault::Sync(errno));
            }
            self.mem.store(header::SYNC_ERROR, errno.max(1) as u64, Pair::Relaxed);
        }
        self.healthy()
    }

    /// Syncs the whole store if `needed`, as `rule` demands.
    pub(super) fn sync_if(&self, needed: bool, actor: u16, rule: Rule) -> Result<(), Fault> {
        if needed && self.mem.obeys(rule) { self.sync(actor, None) } else { Ok(()) }
    }

    /// Whether the flag `at` is raised. A flag says "this may be so"; a lowered one says "it is not".
    #[inline(always)]
    pub(super) fn is_raised(&self, at: usize) -> bool {
        self.mem.load(at, Pair::Hint) != LOWERED
    }

    /// Raises a flag, after the change that it stands for.
    pub(super) fn raise(&self, at: usize) {
        self.mem.barrier(Barrier::Hint);
        if self.mem.load(at, Pair::Hint) != RAISED {
            self.mem.store(at, RAISED, Pair::Hint);
        }
    }

    /// Lowers a flag if `is_over` holds, without losing a raise that races with it.
    pub(super) fn try_lower(&self, at: usize, actor: u16, is_over: impl Fn() -> bool) {
        if self.is_raised(at) && is_over() {
            self.mem.store(at, checking(actor), Pair::Hint);
            self.mem.barrier(Barrier::Hint);
            if is_over() {
                _ = self.mem.cas(at, checking(actor), LOWERED, Pair::Hint);
            }
        }
    }
}
