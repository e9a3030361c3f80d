//! Announcing and syncing pushes, several at a time.

use std::ops::Range;

use super::{Draft, Lane, Pushes, Room};
use crate::engine::parts::actor::Actor;
use crate::engine::parts::contents::Spot;
use crate::engine::rules::Rule;
use crate::engine::{Fault, Machine};
use crate::format::concern::Classes;
use crate::format::record::{FRONT_WORDS, back};
use crate::format::word::Word;

/// Pushes that have been published, but not yet announced or synced.
#[derive(Debug, Default)]
#[must_use]
pub struct Batch {
    pub(super) count: u32,
    /// The filtered takers that they may concern.
    classes: Classes,
    /// Words that cover the slots which must reach the disk.
    dirty: Option<Range<usize>>,
    /// Whether anything outside the slots must, too.
    pub(super) scattered: bool,
    /// The priority of the last persistent one.
    priority: u8,
}

impl Batch {
    /// Whether it has a persistent message.
    #[inline(always)]
    pub const fn needs_sync(&self) -> bool {
        self.dirty.is_some()
    }

    /// The priority of its message, if it has just one and that is persistent.
    #[inline(always)]
    pub const fn single(&self) -> Option<u8> {
        if self.needs_sync() && self.count == 1 { Some(self.priority) } else { None }
    }

    /// Leaves its sync, if it needs one, to the caller: of these words, or with none, of the whole store.
    pub fn take_sync(&mut self) -> Option<Option<Range<usize>>> {
        self.dirty.take().map(|words| (!self.scattered).then_some(words))
    }

    /// Notes the classes of a message that is about to be published.
    #[inline(always)]
    pub fn concern(&mut self, classes: Classes) {
        self.classes = self.classes.with(classes);
    }

    /// Adds a push that has found its key known. The first message may not be on the disk yet.
    pub fn add_duplicate(&mut self, draft: &Draft) {
        if draft.is_persistent() {
            (self.dirty, self.scattered) = (Some(0..0), true);
        }
    }

    /// Adds a published message that needs no sync.
    #[inline(always)]
    pub fn add_transient(&mut self) {
        self.count = self.count.saturating_add(1);
    }
}

impl<M: Machine> Pushes<'_, M> {
    /// Adds a published message to `batch`.
    #[inline(always)]
    pub fn add(self, batch: &mut Batch, room: &Room, draft: &Draft) {
        batch.add_transient();
        if draft.is_persistent() {
            // A message with no blocks is whole in its slot; cells, rows and hints can be rebuilt.
            let (geo, slot) = (&self.arena.geo, room.identity.slot);
            let (front, back) = (geo.front(slot) + FRONT_WORDS, geo.back(slot));
            let content_end = if room.extent.spot == Spot::Whole(front) {
                front + geo.front_bytes() / 8
            } else {
                geo.tail(slot) + geo.tail_bytes() / 8
            };
            let words = back.min(geo.front(slot))..content_end.max(back + back::WORDS);
            let dirty = batch.dirty.take().unwrap_or(words.clone());
            batch.dirty = Some(dirty.start.min(words.start)..dirty.end.max(words.end));
            batch.priority = draft.facts.priority;
            batch.scattered |= room.blocks.first != 0 || (draft.is_tied() && self.arena.obeys(Rule::SyncRecords));
        }
    }

    /// For a lane that has had a [single](Batch::single) persistent push. While `actor` shares its syncs, this puts its next
    /// message beside those of the others, so that a round has few pages to write.
    pub fn keep_together(self, actor: &mut Actor, lane: &mut Lane) {
        let (arena, rounds) = (self.arena, self.arena.rounds());
        if !rounds.has_company(actor.number() / 2) {
            return;
        }
        let slot = rounds.draw_slot();
        if slot < arena.reach().end() && arena.states().word(slot) == Word::FREE {
            self.aim(lane, slot);
            arena.slots().go_on_after(actor, slot);
        } else if let Some(own) = lane.stretch().first() {
            rounds.move_to(own.number() + 1);
        }
    }

    /// Wakes consumers of `queue` for a batch, and puts its persistent messages on the disk with one sync.
    #[inline(always)]
    pub fn complete(self, actor: &Actor, queue: u16, batch: Batch) -> Result<(), Fault> {
        if batch.count != 0 {
            self.arena.conditions().announce_to(queue, batch.count, batch.classes);
        }
        match batch.dirty {
            Some(words) if self.arena.obeys(Rule::SyncPush) => {
                self.arena.disk().sync(actor.number(), (!batch.scattered).then_some(words))
            }
            _ => Ok(()),
        }
    }
}
