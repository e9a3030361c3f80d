//! Finding and verifying a message's bytes, and attaching more: updates, results and notes.
//!
//! An attachment is a run of blocks owned by the message's slot. It starts with its shape and its
//! checksum, so that one word can name it. Attachments are numbered by their first block, from one.

use std::ops::Range;

use super::core::{Core, Fault};
use super::heap::owner;
use super::inflight::Actor;
use super::memory::{Host, Memory, Pair};
use super::slots::Admission;
use crate::format::checksum::{UNCHECKED, digest, fold};
use crate::format::record::{EXPIRES, HEAD_WORDS, Head, Identity, MAX_EXTENSION, SIZE, Shape};

const PREFIX_WORDS: usize = 2;
/// Bytes that an attachment needs beyond its content.
pub const ATTACHMENT_OVERHEAD: usize = 8 * PREFIX_WORDS;

/// Bytes on their way into the store.
#[derive(Clone, Copy, Debug, Default)]
pub struct Content<'a> {
    /// The body, as it will be stored.
    pub body: &'a [u8],
    /// The encoded optional headers.
    pub extension: &'a [u8],
    /// Whether `body` is compressed.
    pub compressed: bool,
}

impl<'a> Content<'a> {
    /// A plain body with no optional headers.
    pub const fn plain(body: &'a [u8]) -> Self {
        Self { body, extension: &[], compressed: false }
    }

    /// The shape, if the lengths fit their fields.
    #[inline(always)]
    pub fn shape(&self) -> Result<Shape, Fault> {
        if self.body.len() > u32::MAX as usize || self.extension.len() > MAX_EXTENSION {
            return Err(Fault::TooLarge);
        }
        Ok(Shape { body: self.body.len() as u32, extension: self.extension.len() as u16, compressed: self.compressed })
    }
}

/// What an attachment is for. Its checksum covers this, so a damaged index cannot pass a note off as the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Content that replaces the message's own.
    Update,
    /// A note or a result.
    Remark,
}

/// Where some content lies. It is inside the slot or the heap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    /// The word at which the body starts. The extension follows the body directly.
    pub at: usize,
    /// Its lengths.
    pub shape: Shape,
}

impl<M: Memory + Host> Core<M> {
    /// The run that holds `bytes` from `block`, which counts from one, if it is inside the heap.
    fn run(&self, block: u32, bytes: usize) -> Option<Range<u32>> {
        let first = block.checked_sub(1)?;
        let end = first as usize + self.geo.blocks_for(bytes).max(1);
        (end <= self.geo.block_count() as usize).then_some(first..end as u32)
    }

    /// Where a message's content lies, or `None` if its header points outside the slot or the heap.
    #[inline(always)]
    pub fn locate(&self, slot: u32, head: &Head) -> Option<Extent> {
        let shape = head.shape();
        match head.block() {
            0 => (shape.total() <= self.geo.inline_bytes())
                .then(|| Extent { at: self.geo.slot(slot) + HEAD_WORDS, shape }),
            block => self.locate_in_heap(block, head.is_updated(), shape),
        }
    }

    #[inline(never)]
    fn locate_in_heap(&self, block: u32, updated: bool, shape: Shape) -> Option<Extent> {
        if updated {
            return Some(self.locate_attachment(block)?.0);
        }
        Some(Extent { at: self.geo.block(self.run(block, shape.total())?.start), shape })
    }

    fn locate_attachment(&self, attachment: u32) -> Option<(Extent, Range<u32>)> {
        let at = self.geo.block(self.run(attachment, 0)?.start);
        let shape = Shape::decode(self.mem.load(at, Pair::Relaxed));
        let run = self.run(attachment, ATTACHMENT_OVERHEAD + shape.total())?;
        Some((Extent { at: at + PREFIX_WORDS, shape }, run))
    }

    /// The blocks of a message's content: none if it is inline, `None` if its header is out of range.
    pub(super) fn content_blocks(&self, slot: u32, head: &Head) -> Option<Range<u32>> {
        match head.block() {
            0 => self.locate(slot, head).map(|_| 0..0),
            block if head.is_updated() => self.attachment_blocks(block),
            block => self.run(block, head.shape().total()),
        }
    }

    pub(super) fn attachment_blocks(&self, attachment: u32) -> Option<Range<u32>> {
        Some(self.locate_attachment(attachment)?.1)
    }

    fn digest(&self, extent: Extent) -> u64 {
        self.mem.read(extent.at, extent.shape.total(), digest)
    }

    /// The checksum of a message's fixed header, and of its pushed content at `extent`.
    fn checksum(&self, slot: u32, head: &Head, extent: Extent) -> u32 {
        self.fold_head(slot, head, self.digest(extent))
    }

    /// Stores the checksum of a message that nobody else can see yet.
    #[cold]
    #[inline(never)]
    pub(super) fn add_checksum(&self, slot: u32) {
        let mut head = self.head(slot);
        if let Some(extent) = self.locate(slot, &head) {
            head.set_checksum(self.checksum(slot, &head, extent));
            self.mem.store(self.geo.slot(slot) + SIZE, head.word(SIZE), Pair::Relaxed);
        }
    }

    fn fold_head(&self, slot: u32, head: &Head, content: u64) -> u32 {
        let [life, origin, born, size] = head.fixed();
        let expiry = if head.has(EXPIRES) { self.mem.load(self.geo.expiry(slot), Pair::Relaxed) } else { 0 };
        fold([self.store_id, slot.into(), life, origin, born, size, expiry, content])
    }

    /// An attachment's checksum covers the fixed header too, since it may replace the pushed content.
    fn attachment_checksum(&self, slot: u32, head: &Head, extent: Extent, purpose: Purpose) -> u64 {
        self.fold_attachment(slot, head, self.digest(extent), extent.shape, purpose)
    }

    fn fold_attachment(&self, slot: u32, head: &Head, content: u64, shape: Shape, purpose: Purpose) -> u64 {
        self.fold_head(slot, head, content ^ (shape.encode() << 1 | purpose as u64)).into()
    }

    /// A copy of a message's content, if it is in range and the checksum holds for the copy.
    pub(super) fn copy_content(&self, slot: u32, head: &Head) -> Option<(Shape, Vec<u8>)> {
        if head.is_updated() {
            return self.copy_attachment(slot, head, head.block(), Purpose::Update);
        }
        let Extent { at, shape } = self.locate(slot, head)?;
        let bytes = self.mem.read(at, shape.total(), <[u8]>::to_vec);
        let whole = head.checksum() == UNCHECKED || head.checksum() == self.fold_head(slot, head, digest(&bytes));
        whole.then_some((shape, bytes))
    }

    /// The same, for an attachment.
    pub(super) fn copy_attachment(
        &self,
        slot: u32,
        head: &Head,
        attachment: u32,
        purpose: Purpose,
    ) -> Option<(Shape, Vec<u8>)> {
        let (Extent { at, shape }, run) = self.locate_attachment(attachment)?;
        let is_own = self.owns_blocks(run, owner(slot, head.identity(slot).birth));
        let bytes = is_own.then(|| self.mem.read(at, shape.total(), <[u8]>::to_vec))?;
        let checksum = self.fold_attachment(slot, head, digest(&bytes), shape, purpose);
        (self.mem.load(at - 1, Pair::Relaxed) == checksum).then_some((shape, bytes))
    }

    /// Where a message's content lies, if it is in range and its checksum holds.
    #[inline(always)]
    pub fn verify(&self, slot: u32, head: &Head) -> Option<Extent> {
        if head.is_updated() {
            return self.verify_attachment(slot, *head, head.block(), Purpose::Update);
        }
        let extent = self.locate(slot, head)?;
        (head.checksum() == UNCHECKED || head.checksum() == self.checksum(slot, head, extent)).then_some(extent)
    }

    /// Where a note or a result lies, if it is this message's and it is whole.
    pub fn attachment(&self, slot: u32, head: Head, attachment: u32) -> Option<Extent> {
        self.verify_attachment(slot, head, attachment, Purpose::Remark)
    }

    #[inline(never)]
    fn verify_attachment(&self, slot: u32, head: Head, attachment: u32, purpose: Purpose) -> Option<Extent> {
        let (extent, run) = self.locate_attachment(attachment)?;
        let whole = self.owns_blocks(run, owner(slot, head.identity(slot).birth))
            && self.mem.load(extent.at - 1, Pair::Relaxed) == self.attachment_checksum(slot, &head, extent, purpose);
        whole.then_some(extent)
    }

    #[inline(always)]
    pub(super) fn write_content(&self, at: usize, content: &Content<'_>) {
        self.mem.write(at, 0, content.body);
        if !content.extension.is_empty() {
            self.mem.write(at, content.body.len(), content.extension);
        }
    }

    /// Stores a note or a result as an attachment.
    pub(super) fn attach_remark(&self, actor: &mut Actor, slot: u32, bytes: &[u8]) -> Result<u32, Fault> {
        self.attach(actor, slot, &Content::plain(bytes), Purpose::Remark)
    }

    /// Stores `content` as an attachment of a message that the actor writes, holds, or has lost but still uses.
    pub(super) fn attach(
        &self,
        actor: &mut Actor,
        slot: u32,
        content: &Content<'_>,
        purpose: Purpose,
    ) -> Result<u32, Fault> {
        let (count, owner) = (self.attachment_size(content)?, owner(slot, self.identity(slot).birth));
        let first = self.claim_blocks(actor, owner, count, Admission::ATTACHMENT).ok_or(Fault::Full)?;
        self.write_attachment(slot, first, content, purpose)
    }

    /// How many blocks `content` needs as an attachment.
    pub(super) fn attachment_size(&self, content: &Content<'_>) -> Result<u32, Fault> {
        let (count, sizes) = (self.geo.blocks_for(ATTACHMENT_OVERHEAD + content.shape()?.total()), self.geo.sizes());
        if count as u64 > sizes.blocks.max(sizes.spare_blocks / 2) { Err(Fault::TooLarge) } else { Ok(count as u32) }
    }

    /// Writes an attachment into blocks from `first` on, which the slot owns and nobody reads.
    pub(super) fn write_attachment(
        &self,
        slot: u32,
        first: u32,
        content: &Content<'_>,
        purpose: Purpose,
    ) -> Result<u32, Fault> {
        let (head, shape) = (self.head(slot), content.shape()?);
        let extent = Extent { at: self.geo.block(first) + PREFIX_WORDS, shape };
        self.write_content(extent.at, content);
        self.mem.store_many(
            self.geo.block(first),
            [shape.encode(), self.attachment_checksum(slot, &head, extent, purpose)],
        );
        Ok(first + 1)
    }

    /// Frees an attachment that nobody can be reading.
    pub(super) fn detach(&self, identity: Identity, attachment: u32) {
        if let Some(run) = self.attachment_blocks(attachment) {
            self.release_blocks(run, owner(identity.slot, identity.birth));
        }
    }
}
