//! Pushes that are done in one go, or not at all.

use super::{Level, Pusher};
use crate::api::encode::digests;
use crate::api::id::Id;
use crate::api::message::Message;
use crate::api::texts::Texts;
use crate::engine::ops::push::{Batch, Draft, Usual};
use crate::engine::parts::contents::Content;
use crate::format::record::{Facts, Identity};
use crate::format::sizes::FRONT_BYTES;
use crate::os::clock;

impl Pusher {
    /// Whether `message` has no priority that its queue refuses, and does not ask to be persistent.
    #[inline(always)]
    pub fn is_plain(&self, message: &Message<'_>) -> bool {
        let is_refused = message.priority != 0 && self.queue.fifo;
        message.persistent != Some(true) && !is_refused
    }

    /// Pushes a plain message that is transient, as it is on a disk only if it `says` so, if that is quickly done. Otherwise
    /// nothing changes. `born` is the time of its batch, if it has one. A `patient` caller may pause for a moment.
    #[inline(always)]
    pub fn try_plain(
        &mut self,
        body: &[u8],
        priority: u8,
        born: Option<u64>,
        [says, patient]: [bool; 2],
    ) -> Option<Id> {
        let pushed = if body.len() > FRONT_BYTES {
            if self.block.contains(&body.len()) {
                self.try_block(body, priority, born.unwrap_or(0)).map(Id::unshared)
            } else if body.len() < self.tail_below {
                self.try_tail(body, priority, born.unwrap_or(0)).map(Id::unshared)
            } else {
                None
            }
        } else if body.len() < self.levels[Level::index(priority)].short_below {
            if born.is_none() {
                self.shared.arena.pushes().expect(&self.levels[Level::index(priority)].lane);
            }
            let (time, batched) = (born.unwrap_or_else(clock::wall_coarse), born.is_some());
            let pushed = self.try_usual(Usual::Short, body, priority, || time, batched);
            pushed.or_else(|| self.try_short(body, priority, time, [batched, patient]).map(Id::unshared))
        } else if says && body.len() < self.summed_below {
            self.try_usual(Usual::Summed, body, priority, || born.unwrap_or_else(clock::wall_coarse), born.is_some())
        } else {
            None
        };
        match pushed {
            None => self.try_any(body, priority, born.unwrap_or(0), [says, patient]).map(Id::unshared),
            pushed => pushed,
        }
    }

    #[inline(always)]
    fn try_usual(
        &mut self,
        usual: Usual,
        body: &[u8],
        priority: u8,
        born: impl FnOnce() -> u64,
        batched: bool,
    ) -> Option<Id> {
        let level = &mut self.levels[Level::index(priority)];
        if !self.calm.lasts() || (usual != Usual::Short && !level.lane.has_run()) {
            return None;
        }
        let (pushes, facts) = (self.shared.arena.pushes(), Level::facts(priority, born()));
        pushes.try_append(&mut self.actor, &mut level.lane, &facts, (usual, body), batched).map(Id::new)
    }

    /// `born` is zero outside a batch.
    #[inline(never)]
    fn try_block(&mut self, body: &[u8], priority: u8, born: u64) -> Option<Id> {
        self.try_usual(Usual::Block, body, priority, || if born == 0 { clock::wall_coarse() } else { born }, born != 0)
    }

    /// The same for a body that fits a tail.
    #[inline(never)]
    fn try_tail(&mut self, body: &[u8], priority: u8, born: u64) -> Option<Id> {
        let level = Level::index(priority);
        if !self.levels[level].lane.has_run() {
            return None;
        }
        self.append_in_slot(body, &[], (if born == 0 { clock::wall_coarse() } else { born }, level as u8))
    }

    /// For a short body in memory, outside a run.
    #[inline(never)]
    fn try_short(&mut self, body: &[u8], priority: u8, born: u64, [batched, patient]: [bool; 2]) -> Option<Id> {
        let (facts, lane) = (Level::facts(priority, born), &mut self.levels[Level::index(priority)].lane);
        if !self.calm.lasts() {
            return None;
        }
        self.shared.arena.pushes().renew(&mut self.actor, lane, patient);
        self.shared.arena.pushes().try_link(&mut self.actor, lane, &facts, body, batched).map(Id::new)
    }

    /// For a body of any length, in a run or not. It also turns to the next group of slots.
    #[inline(never)]
    fn try_any(&mut self, body: &[u8], priority: u8, born: u64, [says, patient]: [bool; 2]) -> Option<Id> {
        let facts = Level::facts(priority, if born == 0 { clock::wall_coarse() } else { born });
        let index = self.get_ready(body, priority, [says, patient])?;
        let content = Content { extension: &self.host, ..Content::plain(body) };
        self.shared
            .arena
            .pushes()
            .try_push(&mut self.actor, &mut self.levels[index].lane, &facts, &content, born != 0)
            .map(Id::new)
    }

    /// The same for a message with an `extension` that has no group or de-duplication key.
    #[inline(always)]
    pub fn try_with_texts(&mut self, body: &[u8], extension: &[u8], priority: u8, manner: [bool; 2]) -> Option<Id> {
        let (born, level) = (clock::wall_coarse(), Level::index(priority));
        if self.levels[level].lane.has_run()
            && let Some(id) = self.try_in_slot(body, extension, (born, level as u8))
        {
            return Some(id);
        }
        self.try_any_texts(body, extension, (born, priority), manner).map(Id::unshared)
    }

    #[inline(never)]
    fn try_in_slot(&mut self, body: &[u8], extension: &[u8], (born, priority): (u64, u8)) -> Option<Id> {
        self.append_in_slot(body, extension, (born, priority))
    }

    /// Inlined, so that a body with no extension gets code of its own.
    #[inline(always)]
    fn append_in_slot(&mut self, body: &[u8], extension: &[u8], (born, priority): (u64, u8)) -> Option<Id> {
        if !self.calm.lasts() || body.len() > self.max_body {
            return None;
        }
        let (facts, content) =
            (Facts { born, priority, ..Facts::default() }, Content { extension, ..Content::plain(body) });
        let lane = &mut self.levels[usize::from(priority) & 15].lane;
        self.shared.arena.pushes().try_append_in_slot(&mut self.actor, lane, &facts, &content).map(Id::new)
    }

    #[inline(never)]
    fn try_any_texts(
        &mut self,
        body: &[u8],
        extension: &[u8],
        (born, priority): (u64, u8),
        manner: [bool; 2],
    ) -> Option<Id> {
        let facts = Level::facts(priority, born);
        let (index, content) = (self.get_ready(body, priority, manner)?, Content { extension, ..Content::plain(body) });
        let lane = &mut self.levels[index].lane;
        self.shared.arena.pushes().try_push(&mut self.actor, lane, &facts, &content, false).map(Id::new)
    }

    /// The same for one whose `texts` have either.
    #[inline(never)]
    pub fn try_tied(&mut self, content: Content<'_>, texts: &Texts, priority: u8, manner: [bool; 2]) -> Option<Id> {
        let (index, digests @ [_, key]) = (self.get_ready(content.body, priority, manner)?, digests(texts));
        let (pushes, lane) = (self.shared.arena.pushes(), &mut self.levels[index].lane);
        let pushed = pushes.try_tied(&mut self.actor, lane, (index as u8, digests), &content)?;
        self.was_duplicate &= key.is_none();
        Some(pushed.map_or_else(|first| self.duplicate(first, &Draft::default(), &mut Batch::default()), Id::new))
    }

    /// The index of the level for a quick push, with slots at hand if there are any. `None` if there can be no such push.
    #[inline(always)]
    fn get_ready(&mut self, body: &[u8], priority: u8, [says, patient]: [bool; 2]) -> Option<usize> {
        let is_calm = self.calm.lasts() || self.renew_calm();
        if !is_calm || body.len() > self.max_body || (self.shared.arena.on_disk && !says && !self.queue.is_transient())
        {
            return None;
        }
        let index = self.level(priority);
        self.shared.arena.pushes().renew(&mut self.actor, &mut self.levels[index].lane, patient);
        Some(index)
    }

    /// Pushes a plain message with a short body, whose slot `hold` pins for a ticket, if that is quickly done.
    #[inline(never)]
    pub fn try_awaited(&mut self, body: &[u8], priority: u8, hold: impl FnOnce(u32) -> bool) -> Option<Identity> {
        let (facts, level) = (Level::facts(priority, clock::wall_coarse()), &mut self.levels[Level::index(priority)]);
        if body.len() >= level.short_below || !self.calm.lasts() {
            return None;
        }
        self.shared.arena.pushes().try_awaited(&mut self.actor, &mut level.lane, (&facts, body), hold)
    }
}
