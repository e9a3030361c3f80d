//! What a message gains after its push: an update, a note or a result. And so, which content is its current one.
//!
//! An attachment is blocks that the message owns. It starts with its shape and its checksum, so that one number can name
//! it: its first block, counting from one. A short note needs no block, and lies in a part of the slot that is free.
//!
//! A kill must leave the old note or the new. So short notes take turns at the two ends of that part, and one word
//! switches between them. One that does not fit beside the old is attached first, and brought into the slot from there.

use super::actor::Actor;
use super::contents::{Content, Extent, Fit, Runs, Spot};
use super::heap::Need;
use super::slots::Admission;
use crate::engine::machine::Pair;
use crate::engine::rules::Rule;
use crate::engine::{Fault, Machine};
use crate::format::bits::{pack, unpack};
use crate::format::checksum::{UNCHECKED, digest};
use crate::format::extension::{self, ID};
use crate::format::record::{Blocks, FRONT_WORDS, Head, Identity, Label, NOTE_IN_SLOT, Shape};

const PREFIX_WORDS: u8 = 2;
/// Bytes that an attachment needs beyond its content.
pub const OVERHEAD: usize = 8 * PREFIX_WORDS as usize;

/// In a short note's first word: its text lies at the end of the room, and not at the start.
const AT_END: u64 = 1 << 31;

/// The length of the short note with this first word.
const fn short_len(first: u64) -> usize {
    (first & (AT_END - 1)) as usize
}

/// Where its text starts, given that the word is `at` and is followed by `room` bytes, which hold the text.
const fn short_text(first: u64, at: usize, room: usize) -> usize {
    at + 1 + if first & AT_END == 0 { 0 } else { room / 8 - short_len(first).div_ceil(8) }
}

/// What an attachment is for. Its checksum covers this, so a damaged index cannot pass a note off as the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Content that replaces the message's own.
    Update,
    /// A note or a result.
    Remark,
    /// A holder's progress text.
    Progress,
}

/// A new note, on its way into a header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note<'a> {
    /// This text, for the slot itself. Only the slot's writer or mover may store it.
    Short(&'a [u8]),
    /// This attachment, or none at all if it is zero.
    Attached(u32),
}

view! {
    /// Updates, notes and results.
    Attachments, attachments
}

impl<M: Machine> Attachments<'_, M> {
    fn locate(self, attachment: u32) -> Option<(Extent, Runs)> {
        let contents = self.arena.contents();
        let word = self.arena.mem.load(self.arena.geo.block(contents.run(attachment, 0)?.start), Pair::Relaxed);
        contents.in_heap(attachment, PREFIX_WORDS, Shape::decode(word), word & Shape::IN_PIECES != 0)
    }

    /// It covers the fixed header too, since the attachment may replace the pushed content.
    fn checksum(self, slot: u32, head: &Head, bytes: &[u8], shape: Shape, purpose: Purpose) -> u64 {
        let facts = shape.encode() << 1 | [0, 1, 1 << 63][purpose as usize];
        self.arena.contents().stored_checksum(slot, head, digest(bytes) ^ facts).into()
    }

    /// Where an attachment lies, if the message owns its blocks, and a test of whether some bytes are the ones stored.
    fn find(
        self,
        slot: u32,
        head: &Head,
        attachment: u32,
        purpose: Purpose,
    ) -> Option<(Extent, impl Fn(&[u8]) -> bool)> {
        let (contents, heap, identity) = (self.arena.contents(), self.arena.heap(), head.identity(slot));
        let at = self.arena.geo.block(contents.run(attachment, 0)?.start) + 1;
        let first = self.arena.mem.load(at - 1, Pair::Relaxed);
        let (extent, is_owned) = if first & Shape::IN_PIECES == 0 {
            let (shape, spot) = (Shape::decode(first), Spot::Whole(at - 1 + usize::from(PREFIX_WORDS)));
            (Extent { spot, shape }, heap.are_owned(&[contents.run(attachment, OVERHEAD + shape.total())?], identity))
        } else {
            self.locate(attachment).map(|(extent, runs)| (extent, heap.are_owned(&runs, identity)))?
        };
        let is_whole = move |bytes: &[u8]| {
            let (word, label) = (self.arena.mem.load(at, Pair::Relaxed), head.label.checksum());
            let is_tied = [label, UNCHECKED].contains(&((word >> 32) as u32)) || label == UNCHECKED;
            (is_tied || purpose != Purpose::Update || !self.arena.obeys(Rule::TieUpdateToLabel))
                && word & 0xffff_ffff == self.checksum(slot, head, bytes, extent.shape, purpose)
        };
        is_owned.then_some((extent, is_whole))
    }

    /// A copy of an attachment, if it is this message's and the checksum holds for the copy.
    fn copy(self, slot: u32, head: &Head, attachment: u32, purpose: Purpose) -> Option<(Shape, Vec<u8>)> {
        let (extent, is_whole) = self.find(slot, head, attachment, purpose)?;
        Some((extent.shape, self.arena.contents().copy(extent))).filter(|(_, bytes)| is_whole(bytes))
    }

    /// Where a message's current content lies, or `None` if its header points outside the slot or the heap.
    pub fn content(self, slot: u32, head: &Head) -> Option<Extent> {
        if head.is_updated() {
            Some(self.locate(head.block())?.0)
        } else {
            self.arena.contents().pushed_extent(slot, head)
        }
    }

    /// The blocks that it has: none if it is in the slot.
    pub fn content_blocks(self, slot: u32, head: &Head) -> Option<Runs> {
        Some(if head.is_updated() { self.locate(head.block())? } else { self.arena.contents().pushed(slot, head)? }.1)
    }

    /// Where it lies, if its checksum holds too.
    pub fn verified_content(self, slot: u32, head: &Head) -> Option<Extent> {
        let contents = self.arena.contents();
        if head.is_updated() {
            let (extent, is_whole) = self.find(slot, head, head.block(), Purpose::Update)?;
            return contents.read(extent, is_whole).then_some(extent);
        }
        let extent = contents.pushed_extent(slot, head)?;
        (head.label.checksum() == UNCHECKED || contents.read(extent, |bytes| contents.is_whole(slot, head, bytes)))
            .then_some(extent)
    }

    /// A copy of it, if the checksum holds for the copy.
    pub fn copy_content(self, slot: u32, head: &Head) -> Option<(Shape, Vec<u8>)> {
        if head.is_updated() {
            return self.copy(slot, head, head.block(), Purpose::Update);
        }
        let (contents, extent) = (self.arena.contents(), self.content(slot, head)?);
        Some((extent.shape, contents.copy(extent))).filter(|(_, bytes)| contents.is_whole(slot, head, bytes))
    }

    /// The two words of a slot's front in which an id can be saved, unless the store's slots are too small.
    fn id_space(self, slot: u32) -> Option<usize> {
        (self.arena.geo.front_bytes() >= size_of::<u128>()).then(|| self.arena.geo.front(slot) + FRONT_WORDS)
    }

    /// Copies the id of an import that has ended to the front of its slot, and says whether it could. Its content is in the
    /// heap, and has no other reader.
    pub fn save_id(self, slot: u32, head: &Head) -> bool {
        let (Some(at), Some(extent)) = (self.id_space(slot), self.content(slot, head)) else { return false };
        let id = self.arena.contents().read(extent, |bytes| {
            extension::value(&bytes[extent.shape.body as usize..], ID)?.try_into().ok().map(u128::from_be_bytes)
        });
        let id = id.unwrap_or(head.identity(slot).encode());
        // Relaxed: the change of the state word to `Kept` follows, and a reader begins with that.
        self.arena.mem.store_many(at, [(id >> 64) as u64, id as u64]);
        true
    }

    /// The id that was so saved, if any was. The header's epoch tells it from other bytes.
    pub fn saved_id(self, slot: u32, head: &Head) -> Option<Identity> {
        let ([high, low], own) = (self.arena.mem.load_many(self.id_space(slot)?), head.identity(slot));
        Some(Identity::decode(u128::from(high) << 64 | u128::from(low)))
            .filter(|&id| id == own || id.imported_epoch() == own.epoch)
    }

    /// A copy of a result, if it is this message's and whole.
    pub fn result(self, slot: u32, attachment: u32) -> Option<Vec<u8>> {
        Some(self.copy(slot, &self.arena.headers().get(slot), attachment, Purpose::Remark)?.1)
    }

    /// The same for a progress text.
    pub fn progress(self, slot: u32, attachment: u32) -> Option<Vec<u8>> {
        Some(self.copy(slot, &self.arena.headers().get(slot), attachment, Purpose::Progress)?.1)
    }

    /// A copy of a message's note, if it has one that is whole.
    pub fn note(self, slot: u32, head: &Head) -> Option<Vec<u8>> {
        if head.counts().note != NOTE_IN_SLOT {
            return Some(self.copy(slot, head, head.counts().note, Purpose::Remark)?.1);
        }
        // A mover may be replacing it, so it is read a word at a time, and checked afterwards.
        let (at, room) = self.note_space(slot, head)?;
        let first = self.arena.mem.load(at, Pair::Attachment);
        let len = Some(short_len(first)).filter(|&len| len <= room)?;
        let words = (short_text(first, at, room)..).take(len.div_ceil(8));
        let mut text = unpack(&words.map(|at| self.arena.mem.load(at, Pair::Relaxed)).collect::<Vec<_>>());
        text.truncate(len);
        (first & !AT_END == self.short_note_word(slot, head, &text)).then_some(text)
    }

    /// A copy of a message's note, if that is attached and would fit in its slot.
    pub fn note_to_bring_in(self, slot: u32, head: &Head) -> Option<Vec<u8>> {
        let (extent, room) = (self.locate(head.counts().note)?.0, self.note_space(slot, head)?.1);
        if extent.shape.total() <= room { self.note(slot, head) } else { None }
    }

    /// The blocks of an attachment.
    pub fn blocks(self, attachment: u32) -> Runs {
        self.locate(attachment).map_or_else(Runs::new, |found| found.1)
    }

    /// The first word of the part of a slot that its pushed content leaves free, and how many bytes of note fit there.
    fn note_space(self, slot: u32, head: &Head) -> Option<(usize, usize)> {
        let geo = &self.arena.geo;
        let (front, tail) = ((geo.front(slot) + FRONT_WORDS, geo.front_bytes()), (geo.tail(slot), geo.tail_bytes()));
        let (at, bytes) = match Fit::of(geo, head.shape().total()) {
            Fit::Front if geo.sizes().packed => {
                let used = head.shape().total().div_ceil(8);
                std::cmp::max_by_key((front.0 + used, front.1 - 8 * used), tail, |space| space.1)
            }
            Fit::Front => tail,
            Fit::Tail => front,
            Fit::Split => return None,
            Fit::Heap => std::cmp::max_by_key(front, tail, |space| space.1),
        };
        Some((at, bytes.checked_sub(8)?))
    }

    fn short_note_word(self, slot: u32, head: &Head, text: &[u8]) -> u64 {
        self.checksum(slot, head, text, Shape::default(), Purpose::Remark) << 32 | text.len() as u64
    }

    /// The end of a slot's room at which `text` would leave the message's note whole: zero or [`AT_END`].
    fn free_end(self, slot: u32, head: &Head, text: &[u8]) -> Option<u64> {
        let (at, room) = self.note_space(slot, head)?;
        let old = if head.counts().note == NOTE_IN_SLOT { self.arena.mem.load(at, Pair::Relaxed) } else { AT_END };
        (short_len(old).next_multiple_of(8) + text.len() <= room).then_some(!old & AT_END)
    }

    /// Finds room for a note. If the heap is full, it may overwrite the old one, and is cut to what the slot holds.
    pub fn prepare_note<'t>(self, actor: &mut Actor, slot: u32, text: &'t [u8]) -> Note<'t> {
        let head = self.arena.headers().get(slot);
        if self.free_end(slot, &head, text).is_some() {
            return Note::Short(text);
        }
        match (self.attach(actor, slot, &Content::plain(text), Purpose::Remark), self.note_space(slot, &head)) {
            (Err(_), Some((_, room))) => {
                let ends_character = |&end: &usize| text.get(end).is_none_or(|next| next & 0xc0 != 0x80);
                Note::Short(&text[..(0..=room.min(text.len())).rfind(ends_character).unwrap_or(0)])
            }
            (attached, _) => Note::Attached(attached.unwrap_or(0)),
        }
    }

    /// Stores a note in a slot that the caller is writing or moving, and returns what its counts word must name.
    pub fn store_note(self, slot: u32, head: &Head, note: Note<'_>) -> u32 {
        let (text, at, room) = match (note, self.note_space(slot, head)) {
            (Note::Attached(attachment), _) => return attachment,
            (Note::Short(text), Some((at, room))) if text.len() <= room => (text, at, room),
            (Note::Short(_), _) => return 0,
        };
        let first = self.short_note_word(slot, head, text) | self.free_end(slot, head, text).unwrap_or(0);
        let words = (short_text(first, at, room)..).zip(text.chunks(8).map(|chunk| pack::<1>(chunk)[0]));
        // Each releases, so that it follows whatever has stopped naming the words that it overwrites.
        words.chain([(at, first)]).for_each(|(at, word)| self.arena.mem.store(at, word, Pair::Attachment));
        NOTE_IN_SLOT
    }

    /// How many blocks `content` needs as an attachment, in one run.
    pub fn size(self, content: &Content<'_>) -> Result<u32, Fault> {
        let (count, sizes) = (self.arena.geo.blocks_for(OVERHEAD + content.shape()?.total()), self.arena.now().sizes());
        if count as u64 > sizes.blocks.max(sizes.spare_blocks / 2) { Err(Fault::TooLarge) } else { Ok(count as u32) }
    }

    /// Stores `content` as an attachment of a message that the actor writes, holds, or has lost but still uses.
    pub fn attach(self, actor: &mut Actor, slot: u32, content: &Content<'_>, purpose: Purpose) -> Result<u32, Fault> {
        self.size(content)?;
        let (identity, bytes) = (self.arena.headers().identity(slot), OVERHEAD + content.shape()?.total());
        let need = Need { identity, prefix: PREFIX_WORDS.into(), bytes, admission: Admission::ATTACHMENT };
        self.write(slot, self.arena.heap().claim(actor, need).ok_or(Fault::Full)?, content, purpose)
    }

    /// Writes an attachment into `blocks`, which the message owns and nobody reads.
    pub fn write(self, slot: u32, blocks: Blocks, content: &Content<'_>, purpose: Purpose) -> Result<u32, Fault> {
        let (contents, shape, at) = (self.arena.contents(), content.shape()?, self.arena.geo.block(blocks.first - 1));
        let spot = match blocks.in_pieces {
            true => Spot::Pieces(blocks.first - 1, PREFIX_WORDS),
            false => Spot::Whole(at + usize::from(PREFIX_WORDS)),
        };
        let (extent, head) = (Extent { spot, shape }, self.arena.headers().get(slot));
        contents.write(extent, content);
        let checksum = contents.read(extent, |bytes| self.checksum(slot, &head, bytes, shape, purpose));
        self.arena.mem.store_many(at, [shape.encode() | if blocks.in_pieces { Shape::IN_PIECES } else { 0 }, checksum]);
        self.tie(blocks.first, head.label);
        Ok(blocks.first)
    }

    /// Stores the checksum of a message's label beside that of its attachment. Nothing else would keep an updated
    /// message's back from passing with the front of the next message in its slot.
    pub fn tie(self, attachment: u32, label: Label) {
        let at = self.arena.geo.block(attachment - 1) + 1;
        let own = self.arena.mem.load(at, Pair::Relaxed) & 0xffff_ffff;
        self.arena.mem.store(at, u64::from(label.checksum()) << 32 | own, Pair::Relaxed);
    }

    /// Frees an attachment that nobody can be reading. Zero is none.
    pub fn detach(self, slot: u32, attachment: u32) {
        if attachment != 0 {
            let identity = self.arena.headers().identity(slot);
            self.blocks(attachment).into_iter().for_each(|run| self.arena.heap().release(run, identity));
        }
    }
}
