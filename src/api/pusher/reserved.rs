//! The quick steps of a reservation.

use super::{Level, Pusher};
use crate::api::id::Id;
use crate::engine::ops::push::{Draft, Room};
use crate::engine::parts::slots::Admission;
use crate::error::Result;
use crate::format::inside::Slot;
use crate::format::sizes::FRONT_BYTES;
use crate::os::clock;

/// What a producer keeps of its latest reservation that is not short.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reserved {
    pub room: Room,
    /// If it is bare, only the priority counts.
    pub draft: Draft,
    /// Whether it is in memory, and has no header but a priority.
    pub is_bare: bool,
}

impl Pusher {
    /// Claims a slot for a short body with no headers, if that is quickly done.
    #[inline(always)]
    pub fn try_reserve_short(&mut self, len: usize) -> Option<Slot> {
        let level = &self.levels[Level::index(0)];
        let may = len < level.short_below && self.calm.lasts();
        may.then(|| self.shared.arena.pushes().try_reserve_short(&mut self.actor, &level.lane)).flatten()
    }

    /// Publishes the first `len` bytes of that slot, unless this is a forked child.
    #[inline(always)]
    pub fn publish_short(&mut self, slot: Slot, len: usize) -> Result<Id> {
        let facts = Level::facts(0, clock::wall_coarse());
        let (pushes, lane) = (self.shared.arena()?.pushes(), &mut self.levels[Level::index(0)].lane);
        Ok(Id::new(pushes.publish_short(&mut self.actor, lane, slot, &facts, len.min(FRONT_BYTES) as u32)))
    }

    /// Claims room for a [bare](Reserved::is_bare) message of any length, if that is quickly done.
    #[inline(never)]
    pub fn try_reserve_bare(&mut self, len: usize, priority: u8, patient: bool) -> bool {
        let level = &mut self.levels[Level::index(priority)];
        if level.short_below == 0 || len > self.max_body || !self.calm.lasts() {
            return false;
        }
        let admission = Admission::push(Level::index(priority) as u8).patient(patient);
        let Some(room) = self.shared.arena.pushes().try_lend(&mut self.actor, &mut level.lane, len as u32, admission)
        else {
            return false;
        };
        (self.reserved.room, self.reserved.draft.facts.priority, self.reserved.is_bare) = (room, priority, true);
        true
    }

    /// Publishes that room.
    #[inline(always)]
    pub fn publish_bare(&mut self) -> Id {
        let Reserved { room, draft, .. } = &self.reserved;
        let (facts, level) =
            (Level::facts(draft.facts.priority, clock::wall_coarse()), Level::index(draft.facts.priority));
        self.shared.arena.pushes().publish_lent(&mut self.actor, &mut self.levels[level].lane, room, &facts);
        Id::new(room.identity)
    }
}
