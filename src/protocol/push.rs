//! Pushing: reserve room, fill it, seal the header, publish.

use std::ops::Range;

use super::content::{Content, Extent};
use super::core::{Core, Fault};
use super::events::Kind;
use super::heap::owner;
use super::inflight::Actor;
use super::memory::{Host, Line, Memory, Pair, Rule};
use super::ring::Tail;
use super::slots::Admission;
use crate::format::header::{IMPORTS, LISTENING, ROOM_WAITERS, SLOT_DEBT, SYNC_ERROR};
use crate::format::record::{
    BIRTH, COUNTS, Counts, EXPIRES, Facts, HEAD_WORDS, Head, IMPORTED, Identity, LIFE, PERSISTENT, PLACE, Shape,
};
use crate::format::word::{ASIDE, Reason, State, TIME, Word};

/// How many slots ahead a producer asks for cache lines.
const PREFETCH_AHEAD: u32 = 12;

/// A slot that is being written, and the place for its content.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// The id that the message will have.
    pub identity: Identity,
    /// Where its content goes.
    pub extent: Extent,
    /// Its first heap block, counting from one, or zero.
    block: u32,
}

/// Everything about a new message but its content.
#[derive(Clone, Copy, Debug, Default)]
pub struct Draft {
    /// What goes in the header. The `EXPIRES` flag says whether `expiry` counts.
    pub facts: Facts,
    /// Unix milliseconds before which it must not be delivered, or zero.
    pub due: u64,
    /// Unix milliseconds from which it must not be delivered.
    pub expiry: u64,
}

impl Draft {
    /// Whether it must reach the disk.
    #[inline(always)]
    pub const fn is_persistent(&self) -> bool {
        self.facts.flags & PERSISTENT != 0
    }
}

/// Why [`Core::push_plain`] changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Declined {
    /// The slot at the actor's cursor is in use.
    Collided,
    /// The message, or the state of the store, calls for the full steps.
    Unusual,
}

/// Pushes that have been published, but not yet announced or synced.
#[derive(Debug, Default)]
#[must_use]
pub struct Batch {
    count: u32,
    /// The slots that must reach the disk, as words.
    dirty: Option<Range<usize>>,
    /// Whether anything outside those slots must, too.
    scattered: bool,
}

impl Batch {
    /// Whether it has a persistent message.
    #[inline(always)]
    pub const fn needs_sync(&self) -> bool {
        self.dirty.is_some()
    }

    /// Adds a published message that needs no sync.
    #[inline(always)]
    pub fn add_unsynced(&mut self) {
        self.count = self.count.saturating_add(1);
    }

    /// Adds a published message.
    #[inline(always)]
    pub fn add(&mut self, room: &Room, draft: &Draft) {
        self.add_unsynced();
        if draft.is_persistent() {
            // An inline message is whole in its slot; cells, rows and hints can be rebuilt.
            self.scattered |= room.block != 0 || draft.facts.flags & EXPIRES != 0;
            let words = room.extent.at - HEAD_WORDS..room.extent.at + room.extent.shape.total().div_ceil(8);
            let dirty = self.dirty.take().unwrap_or(words.clone());
            self.dirty = Some(dirty.start.min(words.start)..dirty.end.max(words.end));
        }
    }
}

#[inline(always)]
fn next_identity(actor: &Actor, slot: u32, line: impl Line) -> Identity {
    Identity { epoch: actor.epoch(), birth: BIRTH.get(line.load(LIFE, Pair::Relaxed).wrapping_add(1)), slot }
}

impl<M: Memory + Host> Core<M> {
    /// Claims a slot, and heap blocks if content of `shape` needs them.
    #[inline(always)]
    pub fn reserve(&self, actor: &mut Actor, shape: Shape, admission: Admission) -> Result<Room, Fault> {
        self.healthy()?;
        if shape.total() > self.geo.inline_bytes() {
            return self.reserve_in_heap(actor, shape, admission);
        }
        let slot = self.claim_slot(actor, admission).ok_or(Fault::Full)?;
        self.prefetch_for_writing(slot + PREFETCH_AHEAD);
        let extent = Extent { at: self.geo.slot(slot) + HEAD_WORDS, shape };
        Ok(Room { identity: next_identity(actor, slot, self.line(slot)), extent, block: 0 })
    }

    /// Asks for what [`Core::push_plain`] is about to write. A consumer's processor may have fetched it on a guess.
    #[inline(always)]
    pub fn prefetch_push(&self, actor: &Actor, tail: &Tail) {
        self.prefetch_tail(tail);
        self.prefetch_for_writing(actor.next_slot);
    }

    #[inline(always)]
    fn prefetch_for_writing(&self, slot: u32) {
        self.mem.prefetch::<0>(self.geo.slot(slot), true);
        self.mem.prefetch::<64>(self.geo.slot(slot), true);
    }

    /// All the steps of a push for the common case: a message with no flags, that fits in the slot at the actor's
    /// cursor. The caller then announces it.
    #[inline(always)]
    pub fn push_plain(
        &self,
        actor: &mut Actor,
        tail: &mut Tail,
        facts: &Facts,
        content: &Content<'_>,
    ) -> Result<Identity, Declined> {
        let flags = self.mem.line(ROOM_WAITERS);
        let unusual = flags.load(SYNC_ERROR - ROOM_WAITERS, Pair::Relaxed)
            | flags.load(SLOT_DEBT - ROOM_WAITERS, Pair::Hint)
            | flags.load(LISTENING - ROOM_WAITERS, Pair::Hint);
        if unusual != 0 || facts.flags != 0 || content.body.len() + content.extension.len() > self.geo.inline_bytes() {
            return Err(Declined::Unusual);
        }
        let shape = content.shape().map_err(|_| Declined::Unusual)?;
        let slot = actor.next_slot;
        let (at, line) = (self.geo.slot(slot), self.line(slot));
        self.prefetch_for_writing(slot + PREFETCH_AHEAD);
        let visit = self.visit(actor, slot).ok_or(Declined::Unusual)?;
        if line.cas(0, Word::FREE.0, actor.writing.0, Pair::Word).is_err() {
            visit.leave();
            self.departed(slot);
            return Err(Declined::Collided);
        }
        self.step_past(actor, slot);
        let identity = next_identity(actor, slot, line);
        self.write_content(at + HEAD_WORDS, content);
        self.write_head(slot, line, &Head::new(identity, facts, shape, 0));
        self.list_written(tail, slot, line, Word::FREE);
        visit.leave();
        self.departed(slot);
        Ok(identity)
    }

    /// Whether [`Core::reserve`] would give a push [`Fault::Full`]. Unlike a failed claim, this dirties no page.
    pub fn is_full_for(&self, shape: Shape, admission: Admission) -> bool {
        let blocks = || self.has_blocks_for(self.geo.blocks_for(shape.total()) as u32, admission);
        self.healthy().is_ok()
            && !(self.has_slot_for(admission) && (shape.total() <= self.geo.inline_bytes() || blocks()))
    }

    #[inline(never)]
    fn reserve_in_heap(&self, actor: &mut Actor, shape: Shape, admission: Admission) -> Result<Room, Fault> {
        if shape.total() > self.geo.heap_bytes() {
            return Err(Fault::TooLarge);
        }
        let slot = self.claim_slot(actor, admission).ok_or(Fault::Full)?;
        let identity = next_identity(actor, slot, self.line(slot));
        self.begin_claiming(actor, identity);
        let count = self.geo.blocks_for(shape.total()) as u32;
        let Some(first) = self.claim_blocks(actor, owner(slot, identity.birth), count, admission) else {
            // No bell: two producers that wait for blocks would keep waking each other.
            self.discard_quietly(slot, self.word(slot));
            self.depart(actor, slot);
            return Err(Fault::Full);
        };
        Ok(Room { identity, extent: Extent { at: self.geo.block(first), shape }, block: first + 1 })
    }

    /// Stores the new birth, and only then says that blocks which name it are owned.
    fn begin_claiming(&self, actor: &Actor, identity: Identity) {
        let at = self.geo.slot(identity.slot);
        if self.mem.obeys(Rule::BirthBeforeBlocks) {
            self.mem.store(at + LIFE, identity.birth, Pair::Block);
        }
        self.mark_claiming(actor, identity.slot);
    }

    fn mark_claiming(&self, actor: &Actor, slot: u32) {
        self.line(slot).store(0, State::Writing { actor: actor.number(), claiming: true }.word().0, Pair::Word);
    }

    /// Gives up a room that was not published.
    pub fn abort(&self, actor: &mut Actor, room: &Room) {
        let slot = room.identity.slot;
        self.discard(slot, self.word(slot));
        self.depart(actor, slot);
    }

    /// Copies content into a room that was reserved for its shape.
    #[inline(always)]
    pub fn fill(&self, room: &Room, content: &Content<'_>) {
        self.write_content(room.extent.at, content);
    }

    /// Writes the header of a filled room.
    #[inline(always)]
    pub fn seal(&self, room: &Room, draft: &Draft) {
        let slot = room.identity.slot;
        if draft.facts.flags & EXPIRES != 0 {
            self.mem.store(self.geo.expiry(slot), draft.expiry, Pair::Relaxed);
        }
        self.line(slot).store(PLACE, 0, Pair::Relaxed);
        self.write_head(slot, self.line(slot), &Head::new(room.identity, &draft.facts, room.extent.shape, room.block));
        if draft.facts.flags & IMPORTED != 0 {
            self.raise(IMPORTS);
        }
    }

    /// Writes all of a new header but its place.
    #[inline(always)]
    fn write_head(&self, slot: u32, line: impl Line, head: &Head) {
        line.store(LIFE, head.word(LIFE), Pair::Block);
        for offset in LIFE + 1..HEAD_WORDS {
            if offset != PLACE {
                line.store(offset, head.word(offset), Pair::Relaxed);
            }
        }
        if self.on_disk {
            self.add_checksum(slot);
        }
    }

    /// Lists a slot that is `Writing`, pinned if `flag` is.
    #[inline(always)]
    fn list_written(&self, tail: &mut Tail, slot: u32, line: impl Line, flag: Word) {
        self.list(tail, slot, line, |ready| {
            line.store(0, ready.pinned_like(flag).0, Pair::Word);
            true
        });
    }

    /// Makes a sealed room a message of the ring that `tail` is in. `pinned` is for a ticket from [`Core::hold_ticket`].
    ///
    /// The caller then adds it to a [`Batch`], and completes that.
    #[inline(always)]
    pub fn publish(&self, actor: &mut Actor, tail: &mut Tail, room: &Room, draft: &Draft, pinned: bool) {
        let slot = room.identity.slot;
        let flag = if pinned { Word::FREE.pinned() } else { Word::FREE };
        let event = self.begin_event(Kind::Push, tail.queue(), slot, 0);
        if draft.due == 0 {
            self.list_written(tail, slot, self.line(slot), flag);
        } else {
            self.publish_delayed(slot, tail.queue(), draft.due, flag);
        }
        if draft.facts.flags & EXPIRES != 0 {
            self.arm(slot, draft.expiry);
        }
        self.end_event(event, true);
        self.depart(actor, slot);
    }

    #[cold]
    fn publish_delayed(&self, slot: u32, queue: u8, due: u64, flag: Word) {
        self.stamp_place(slot, queue, ASIDE);
        self.mem.store(
            self.geo.slot(slot),
            State::Delayed { queue, due: due.min(TIME.max()) }.word().pinned_like(flag).0,
            Pair::Word,
        );
        self.arm(slot, due);
    }

    /// Points the actor's cursor at the slot where [`Core::resolve`] looks first for an import with this id.
    pub fn aim_at(&self, actor: &mut Actor, id: Identity) {
        actor.next_slot = id.slot % self.geo.capacity();
    }

    /// Gives a sealed room a note, if there is room for it. This is how one is imported.
    pub fn annotate(&self, actor: &mut Actor, room: &Room, note: &[u8], batch: &mut Batch) {
        let slot = room.identity.slot;
        self.mark_claiming(actor, slot);
        if let Ok(note) = self.attach_remark(actor, slot, note) {
            let counts = Counts { note, ..self.head(slot).counts() };
            self.line(slot).store(COUNTS, counts.encode(), Pair::Attachment);
            batch.scattered = true;
        }
    }

    /// Makes a sealed room a dead letter of `queue`. This is how one is imported. The caller then adds it to a [`Batch`].
    pub fn publish_dead(&self, actor: &mut Actor, queue: u8, room: &Room, reason: Reason) {
        let slot = room.identity.slot;
        self.stamp_place(slot, queue, ASIDE);
        self.line(slot).store(0, State::Dead { queue, reason }.word().0, Pair::Word);
        self.depart(actor, slot);
    }

    /// Gives `keeper` a pin of its own on a slot that it has pinned, or that is about to be published pinned.
    pub fn hold_ticket(&self, keeper: &mut Actor, slot: u32) {
        self.enter(keeper, slot);
    }

    /// Wakes consumers of `queue` for a batch, and puts its persistent messages on the disk with one sync.
    #[inline(always)]
    pub fn complete(&self, actor: &Actor, queue: u8, batch: Batch) -> Result<(), Fault> {
        if batch.count != 0 {
            self.announce(queue, batch.count);
        }
        match batch.dirty {
            Some(words) if self.mem.obeys(Rule::SyncPush) => {
                self.sync(actor.number(), (!batch.scattered).then_some(words))
            }
            _ => Ok(()),
        }
    }

    /// Pushes one message of `batch` as a producer does: the short way if it can.
    #[cfg(feature = "internals")]
    #[inline(always)]
    pub fn push_into(
        &self,
        actor: &mut Actor,
        tail: &mut Tail,
        draft: &Draft,
        content: &Content<'_>,
        batch: &mut Batch,
    ) -> Result<Identity, Fault> {
        if draft.due == 0
            && let Ok(identity) = self.push_plain(actor, tail, &draft.facts, content)
        {
            batch.add_unsynced();
            return Ok(identity);
        }
        let room = self.reserve(actor, content.shape()?, Admission::push(draft.facts.priority))?;
        self.fill(&room, content);
        self.seal(&room, draft);
        self.publish(actor, tail, &room, draft, false);
        batch.add(&room, draft);
        Ok(room.identity)
    }

    /// Pushes one message.
    #[cfg(feature = "internals")]
    #[inline(always)]
    pub fn push(
        &self,
        actor: &mut Actor,
        tail: &mut Tail,
        draft: &Draft,
        content: &Content<'_>,
    ) -> Result<Identity, Fault> {
        let mut batch = Batch::default();
        let identity = self.push_into(actor, tail, draft, content, &mut batch)?;
        self.complete(actor, tail.queue(), batch)?;
        Ok(identity)
    }
}
