//! Where a message's bytes lie: writing them, finding them and verifying them.
//!
//! | Bytes, by default in memory | Lie in |
//! |---|---|
//! | up to 64 | the slot's front, beside its state word |
//! | up to 128 | its tail |
//! | up to 192 | both, front first |
//! | more | the heap |

use std::ops::Range;

use super::heap::LINK_BYTES;
use crate::engine::{Fault, Machine};
use crate::format::checksum::{UNCHECKED, digest, fold};
use crate::format::concern::Classes;
use crate::format::geometry::Geometry;
use crate::format::record::{Blocks, FRONT_WORDS, Head, Label, MAX_EXTENSION, Shape};

/// How many slots ahead tails and home blocks are asked for.
const AHEAD: (u32, u32) = (8, 4);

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
    #[inline(always)]
    pub const fn plain(body: &'a [u8]) -> Self {
        Self { body, extension: &[], compressed: false }
    }

    /// The shape, if the lengths fit their fields.
    #[inline(always)]
    pub fn shape(&self) -> Result<Shape, Fault> {
        if self.body.len() > u32::MAX as usize || self.extension.len() > MAX_EXTENSION {
            return Err(Fault::TooLarge);
        }
        Ok(Shape { body: self.body.len() as u32, extension: self.extension.len() as u32, compressed: self.compressed })
    }
}

/// Which part of the store content of some length goes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the module's table gives each")]
pub enum Fit {
    Front,
    Tail,
    Split,
    Heap,
}

impl Fit {
    /// The part for `bytes`.
    #[inline(always)]
    pub const fn of(geo: &Geometry, bytes: usize) -> Self {
        if bytes <= geo.front_bytes() {
            Self::Front
        } else if bytes > geo.inline_bytes() {
            Self::Heap
        } else if bytes <= geo.tail_bytes() {
            Self::Tail
        } else {
            Self::Split
        }
    }

    /// Whether any of it is the slot's tail.
    #[inline(always)]
    pub const fn has_tail(self) -> bool {
        matches!(self, Self::Tail | Self::Split)
    }
}

/// Where some bytes start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// With a tag of one byte, each copy of a room would wait for the stores that made it.
#[repr(u64)]
pub enum Spot {
    /// They are all in a row, from this word on.
    Whole(usize),
    /// They fill the front of this slot, and go on in its tail.
    Split(u32),
    /// They are in pieces from this block on. The first link comes after so many words.
    Pieces(u32, u8),
}

/// Where some content lies. It is inside the slot or the heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// Where the body starts. The extension follows it.
    pub spot: Spot,
    /// Its lengths.
    pub shape: Shape,
}

impl Default for Extent {
    fn default() -> Self {
        Self { spot: Spot::Whole(0), shape: Shape::default() }
    }
}

/// The runs of blocks that some content has.
pub type Runs = Vec<Range<u32>>;

view! {
    /// The bytes of bodies and extensions.
    Contents, contents
}

impl<M: Machine> Contents<'_, M> {
    /// The spot for content that fits `slot` so, or that has these `blocks`. `front` is the address of the slot's front.
    #[inline(always)]
    pub fn spot(self, slot: u32, front: usize, fit: Fit, blocks: Blocks) -> Spot {
        match fit {
            Fit::Front => Spot::Whole(front + FRONT_WORDS),
            Fit::Tail => Spot::Whole(self.arena.geo.tail(slot)),
            Fit::Split => Spot::Split(slot),
            Fit::Heap if blocks.in_pieces => Spot::Pieces(blocks.first - 1, 0),
            Fit::Heap => Spot::Whole(self.arena.geo.block(blocks.first - 1)),
        }
    }

    /// Where a plain message's content lies. Usually that needs no look at the back.
    #[inline(always)]
    pub fn plain_spot(self, slot: u32, front: usize, label: Label, fit: Fit, bytes: usize) -> Option<Spot> {
        let geo = &self.arena.geo;
        match fit {
            Fit::Heap if label.is_at_home() && bytes <= geo.sizes().block_size as usize && geo.sizes().blocks != 0 => {
                Some(Spot::Whole(geo.block(geo.home_block(slot))))
            }
            Fit::Heap => self.whole_in_heap(slot, label, bytes).map(Spot::Whole),
            fit => Some(self.spot(slot, front, fit, Blocks::default())),
        }
    }

    #[inline(never)]
    fn whole_in_heap(self, slot: u32, label: Label, bytes: usize) -> Option<usize> {
        let head = self.arena.headers().with_label(slot, label);
        let run = self.run(head.block(), bytes).filter(|_| !head.is_updated() && !head.is_in_pieces())?;
        Some(self.arena.geo.block(run.start))
    }

    /// Asks for the lines that content of `bytes` would have in a slot soon after `slot`, if those are not its front's.
    #[inline(always)]
    pub fn prefetch_later(self, slot: u32, fit: Fit, bytes: usize, write: bool) {
        let (mem, geo) = (&self.arena.mem, &self.arena.geo);
        if fit.has_tail() {
            self.prefetch_tail(slot + AHEAD.0, write);
        } else if fit == Fit::Heap && bytes <= geo.sizes().block_size as usize {
            let at = geo.block(geo.home_block(slot + AHEAD.1));
            for pair in 0..bytes.min(1024).div_ceil(128) {
                mem.prefetch::<0>(at + 16 * pair, write);
                mem.prefetch::<64>(at + 16 * pair, write);
            }
        }
    }

    /// Asks for the first lines of a slot's tail.
    #[inline(always)]
    pub fn prefetch_tail(self, slot: u32, write: bool) {
        let at = self.arena.geo.tail(slot);
        self.arena.mem.prefetch::<0>(at, write);
        self.arena.mem.prefetch::<64>(at, write);
    }

    /// The run that holds `bytes` from `block`, which counts from one, if it is inside the heap.
    #[inline]
    pub(super) fn run(self, block: u32, bytes: usize) -> Option<Range<u32>> {
        let first = block.checked_sub(1)?;
        let end = first as usize + self.arena.geo.blocks_for(bytes).max(1);
        let is_known = |blocks: u32| first < blocks && end <= self.arena.geo.adjoining(first) as usize;
        (is_known(self.arena.geo.known().block_count()) || is_known(self.arena.now().block_count()))
            .then_some(first..end as u32)
    }

    /// Where content of `shape` lies that starts `prefix` words into `block`, which counts from one, and which blocks it has.
    pub fn in_heap(self, block: u32, prefix: u8, shape: Shape, in_pieces: bool) -> Option<(Extent, Runs)> {
        let (geo, bytes) = (&self.arena.geo, 8 * usize::from(prefix) + shape.total());
        if !in_pieces {
            let run = self.run(block, bytes)?;
            return Some((Extent { spot: Spot::Whole(geo.block(run.start) + usize::from(prefix)), shape }, vec![run]));
        }
        let first = block.checked_sub(1)?;
        let runs: Runs = self.arena.heap().pieces(first, prefix.into()).collect();
        let room: usize = runs.iter().map(|run| run.len() * geo.sizes().block_size as usize - LINK_BYTES).sum();
        (room >= bytes).then_some((Extent { spot: Spot::Pieces(first, prefix), shape }, runs))
    }

    /// Where a message's pushed content lies and which blocks it has, or `None` if its header points outside the slot or the heap.
    pub(super) fn pushed(self, slot: u32, head: &Head) -> Option<(Extent, Runs)> {
        let (geo, shape) = (&self.arena.geo, head.shape());
        match (Fit::of(geo, shape.total()), head.block()) {
            (Fit::Heap, block) => self.in_heap(block, 0, shape, head.is_in_pieces()),
            (fit, 0) => {
                Some((Extent { spot: self.spot(slot, geo.front(slot), fit, Blocks::default()), shape }, Runs::new()))
            }
            _ => None,
        }
    }

    /// The same without the blocks, which allocates nothing unless it is in pieces.
    pub(super) fn pushed_extent(self, slot: u32, head: &Head) -> Option<Extent> {
        let (geo, shape) = (&self.arena.geo, head.shape());
        let spot = match Fit::of(geo, shape.total()) {
            Fit::Heap if head.is_in_pieces() => self.pushed(slot, head)?.0.spot,
            Fit::Heap => Spot::Whole(geo.block(self.run(head.block(), shape.total())?.start)),
            fit => (head.block() == 0).then(|| self.spot(slot, geo.front(slot), fit, Blocks::default()))?,
        };
        Some(Extent { spot, shape })
    }

    /// Shows `visit` each stretch of `extent`: its first word, and which bytes of the content it holds.
    fn each_span(self, extent: Extent, mut visit: impl FnMut(usize, Range<usize>)) {
        let (geo, total, mut done) = (&self.arena.geo, extent.shape.total(), 0);
        let mut span = |at: usize, room: usize| {
            let end = total.min(done + room);
            visit(at, std::mem::replace(&mut done, end)..end);
        };
        match extent.spot {
            Spot::Whole(at) => span(at, total),
            Spot::Split(slot) => {
                span(geo.front(slot) + FRONT_WORDS, geo.front_bytes());
                span(geo.tail(slot), geo.tail_bytes());
            }
            Spot::Pieces(first, prefix) => {
                for piece in self.arena.heap().pieces(first, prefix.into()) {
                    let skip = 1 + if piece.start == first { usize::from(prefix) } else { 0 };
                    span(geo.block(piece.start) + skip, piece.len() * geo.sizes().block_size as usize - 8 * skip);
                }
            }
        }
    }

    /// Writes `bytes`, starting `offset` bytes into `extent`, which the caller owns alone.
    #[inline(always)]
    pub fn write_at(self, extent: Extent, offset: usize, bytes: &[u8]) {
        match extent.spot {
            Spot::Whole(at) => self.arena.mem.write(at, offset, bytes),
            Spot::Split(slot) => {
                let front_bytes = self.arena.geo.front_bytes();
                let (front, tail) = bytes.split_at(front_bytes.saturating_sub(offset).min(bytes.len()));
                if !front.is_empty() {
                    self.arena.mem.write(self.arena.geo.front(slot) + FRONT_WORDS, offset, front);
                }
                if !tail.is_empty() {
                    self.arena.mem.write(self.arena.geo.tail(slot), offset.saturating_sub(front_bytes), tail);
                }
            }
            Spot::Pieces(..) => self.scatter(extent, offset, bytes),
        }
    }

    #[inline(never)]
    fn scatter(self, extent: Extent, offset: usize, bytes: &[u8]) {
        self.each_span(extent, |at, span| {
            let (start, end) = (span.start.max(offset), span.end.min(offset + bytes.len()));
            if start < end {
                self.arena.mem.write(at, start - span.start, &bytes[start - offset..end - offset]);
            }
        });
    }

    /// Writes `content`, whose shape is that of `extent`.
    #[inline(always)]
    pub fn write(self, extent: Extent, content: &Content<'_>) {
        self.write_at(extent, 0, content.body);
        if !content.extension.is_empty() {
            self.write_at(extent, content.body.len(), content.extension);
        }
    }

    /// Copies content that is held or pinned into the start of `out`, which is long enough.
    #[inline(always)]
    pub fn gather(self, extent: Extent, out: &mut [u8]) {
        let (mem, geo) = (&self.arena.mem, &self.arena.geo);
        let Spot::Split(slot) = extent.spot else {
            return self
                .gather_spans(extent, out, |at, out| mem.read(at, out.len(), |bytes| out.copy_from_slice(bytes)));
        };
        let (front, tail) = out[..extent.shape.total()].split_at_mut(geo.front_bytes());
        mem.read(geo.front(slot) + FRONT_WORDS, front.len(), |bytes| front.copy_from_slice(bytes));
        mem.read(geo.tail(slot), tail.len(), |bytes| tail.copy_from_slice(bytes));
    }

    /// Has `fetch` fill each stretch of `out` from the word at which that stretch of `extent` starts.
    #[inline(never)]
    fn gather_spans(self, extent: Extent, out: &mut [u8], fetch: impl Fn(usize, &mut [u8])) {
        self.each_span(extent, |at, span| {
            if !span.is_empty() {
                fetch(at, &mut out[span]);
            }
        });
    }

    /// A copy of content. Without a pin it may be torn.
    pub fn copy(self, extent: Extent) -> Vec<u8> {
        let mut bytes = vec![0; extent.shape.total()];
        self.gather_spans(extent, &mut bytes, |at, out| self.arena.mem.snapshot(at, out));
        bytes
    }

    /// Shows content to `view`. The caller is its writer or its holder, or has pinned it.
    #[inline(always)]
    pub fn read<R>(self, extent: Extent, view: impl FnOnce(&[u8]) -> R) -> R {
        match extent.spot {
            Spot::Whole(at) => self.arena.mem.read(at, extent.shape.total(), view),
            _ => self.read_gathered(extent, view),
        }
    }

    /// The filtered takers of `queue` that this content may concern. The caller may [read](Self::read) it.
    #[inline]
    pub fn classes(self, queue: u16, extent: Extent) -> Classes {
        match extent.spot {
            _ if extent.shape.extension == 0 => Classes::NONE,
            // Reading it would copy the body.
            Spot::Pieces(..) => Classes::ALL,
            // One may yet fall asleep before the message is ready.
            _ if !self.arena.conditions().has_choosers(queue) => Classes::ALL,
            _ => self.read(extent, |content| Classes::in_extension(&content[extent.shape.body as usize..])),
        }
    }

    #[inline(never)]
    fn read_gathered<R>(self, extent: Extent, view: impl FnOnce(&[u8]) -> R) -> R {
        match [0; 256].get_mut(..extent.shape.total()) {
            Some(small) => {
                self.gather(extent, small);
                view(small)
            }
            None => view(&self.copy(extent)),
        }
    }

    /// The checksum of a message's fixed header, with `expiry`, and of bytes that have this digest.
    #[inline(always)]
    pub fn checksum(self, slot: u32, head: &Head, expiry: u64, digest: u64) -> u32 {
        let label = head.label.fixed() | u64::from(slot);
        fold(digest, [head.life, head.origin, head.born, label, self.arena.store_id ^ expiry])
    }

    /// The same, for a message whose header is stored.
    #[inline(always)]
    pub(super) fn stored_checksum(self, slot: u32, head: &Head, digest: u64) -> u32 {
        self.checksum(slot, head, self.arena.headers().expiry(slot, head).unwrap_or(0), digest)
    }

    /// The digest of content that the caller is writing or holds.
    #[inline(always)]
    pub fn digest_own(self, extent: Extent) -> u64 {
        match extent.spot {
            Spot::Whole(at) => self.arena.mem.read_own(at, extent.shape.total(), digest),
            _ => self.read_gathered(extent, digest),
        }
    }

    /// Whether a held message whose label says that it is plain, and has a checksum, is so and is whole.
    #[inline(always)]
    pub fn is_plain_and_whole(self, slot: u32, head: &Head, extent: Extent) -> bool {
        head.may_be_plain() && head.label.checksum() == self.checksum(slot, head, 0, self.digest_own(extent))
    }

    /// The label for a new message whose content is at `extent`, with its checksum. `expiry` is zero if it has none.
    #[inline(always)]
    pub fn summed_label(self, slot: u32, head: &Head, expiry: u64, extent: Extent) -> Label {
        head.label.summed(self.checksum(slot, head, expiry, self.digest_own(extent)))
    }

    /// Whether `bytes` are the content that was pushed, as far as there is a checksum to tell.
    #[inline(always)]
    pub fn is_whole(self, slot: u32, head: &Head, bytes: &[u8]) -> bool {
        let checksum = head.label.checksum();
        checksum == UNCHECKED || checksum == self.stored_checksum(slot, head, digest(bytes))
    }
}
