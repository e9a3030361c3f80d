//! Making and deleting topics and their named subscribers, and moving those about.
//!
//! One [editor](crate::engine::parts::intents::Intents::edit) at a time makes either. Nothing else waits for it.

use super::Halt;
use super::read::{Goal, Reading};
use crate::engine::Machine;
use crate::engine::ops::pin::Withheld;
use crate::engine::parts::conditions::Condition;
use crate::engine::parts::regions::Unadded;
use crate::engine::rules::Rule;
use crate::format::topic::{Closure, Column, MAX_TOPICS, Newest, TopicArea, TopicLayout, TopicSizes, Writer};

/// What the editor of topics names in its intent. No queue has this number.
const TOPICS: u16 = u16::MAX;

/// What a new topic is to be.
#[derive(Clone, Copy, Debug)]
pub struct Charter<'a> {
    /// Its name.
    pub name: &'a str,
    /// Its sizes.
    pub sizes: TopicSizes,
    /// The offset of its first record.
    pub first_offset: u64,
    /// A fresh random number.
    pub id: u64,
}

/// Why a named subscriber was not opened or deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refused {
    /// This peer has it open.
    InUse(u16),
    /// The topic has no entry for another.
    TooMany,
    /// See [`Halt`].
    Halted(Halt),
}

impl From<Halt> for Refused {
    fn from(halt: Halt) -> Self {
        Self::Halted(halt)
    }
}

view! {
    /// Administering topics.
    TopicAdmin, topic_admin
}

impl<M: Machine> TopicAdmin<'_, M> {
    fn sync(self, actor: u16) -> Result<(), Halt> {
        self.arena.disk().sync_if(true, actor, Rule::SyncTopic).map_err(|_| Halt::Sync)
    }

    /// The layout in the smallest area that has room for it, no topic, and nobody who uses its last one.
    fn vacancy(self, charter: &Charter<'_>) -> Option<TopicLayout> {
        let (arena, catalog) = (self.arena, self.arena.catalog());
        let is_unused = |area: &TopicArea| arena.seats().are_empty(area) || !arena.obeys(Rule::AreaWaitsForSeats);
        let vacant = catalog.areas().filter(|area| !catalog.newest(area).is_live() && is_unused(area));
        let layouts = vacant.filter_map(|area| TopicLayout::new(area, charter.id, charter.sizes));
        layouts.filter(TopicLayout::fits).min_by_key(|topic| topic.area.words)
    }

    /// Finds or makes the topic with the charter's name. If another creator gets there first, its sizes stand.
    pub fn create(self, actor: u16, charter: &Charter<'_>) -> Result<Result<TopicLayout, Unadded>, Withheld> {
        let (arena, catalog) = (self.arena, self.arena.catalog());
        loop {
            let seen = arena.now();
            let fill = || {
                let filled = |topic| self.fill(actor, topic, charter).map(|()| topic);
                catalog.find(charter.name).map(Ok).or_else(|| self.vacancy(charter).map(filled))
            };
            if let Some(topic) = catalog.find(charter.name) {
                return Ok(Ok(topic));
            } else if let Some(made) = arena.intents().edit(actor, TOPICS, fill).ok_or(Withheld)? {
                return Ok(made.map_err(|_| Unadded::Sync(arena.disk().sync_error())));
            }
            // Getting the room can take long, so it is not done as the editor.
            let trial = TopicLayout::new(TopicArea::new(arena.geo.sizes(), 0, 0..0), 0, charter.sizes);
            let added = match trial {
                None => Err(Unadded::Invalid("a topic cannot have these sizes".into())),
                Some(_) if catalog.areas().count() >= MAX_TOPICS => Err(Unadded::Invalid(format!(
                    "a store has room for {MAX_TOPICS} topics; that of a deleted one serves a new one which is no larger, once its handles are closed"
                ))),
                Some(trial) => arena.regions().add_topic_area(actor, seen, trial.words()),
            };
            if let Err(why) = added {
                return Ok(Err(why));
            }
        }
    }

    fn fill(self, actor: u16, topic: TopicLayout, charter: &Charter<'_>) -> Result<(), Halt> {
        let (arena, segments, area) = (self.arena, self.arena.segments(), &topic.area);
        let vacant = arena.catalog().newest(area);
        if vacant.segment() != 0 {
            // The disk may not yet have the deletion of the topic that this overwrites.
            self.sync(actor)?;
        }
        let segment = vacant.segment() + 2;
        arena.catalog().describe(&topic, charter.name);
        arena.names().reset(area, false);
        arena.writers().reset(area);
        segments.renew_keys(&topic, charter.id);
        segments.begin(&topic, segment, charter.first_offset);
        self.sync(actor)?;
        segments.swap_newest(area, vacant, Newest::new(segment, Closure::Open, 1));
        self.sync(actor)
    }

    /// Deletes a topic. Its area stays as it is until every seat is empty, so a record that is borrowed stays readable.
    pub fn delete(self, actor: u16, topic: &TopicLayout) -> Result<(), Halt> {
        while let newest = self.arena.advances().newest(topic)?
            && !self.arena.segments().swap_newest(&topic.area, newest, newest.deleted())
        {}
        self.arena.conditions().interrupt(Condition::TOPICS);
        self.sync(actor)
    }

    /// Opens the subscriber called `name` for `peer`, and gives its entry. A new one is at the oldest record.
    /// The caller then [resumes](Self::resume) it.
    pub fn subscribe(self, topic: &TopicLayout, peer: u16, name: &str) -> Result<Result<usize, Refused>, Withheld> {
        let (arena, names, area) = (self.arena, self.arena.names(), &topic.area);
        arena.seats().take(area, peer);
        loop {
            let found = match arena.advances().newest(topic) {
                Ok(_) => names.find(area, name),
                Err(halt) => return Ok(Err(halt.into())),
            };
            if let Some(entry) = found {
                match entry.tenancy.peer() {
                    Some(other) => return Ok(Err(Refused::InUse(other))),
                    None if names.swap(entry, entry.tenancy.with(Some(peer))) => return Ok(Ok(entry.at)),
                    None => continue,
                }
            }
            let add = || if names.find(area, name).is_none() { self.add(topic, 2 * peer, name) } else { Ok(()) };
            if let Err(refused) = arena.intents().edit(2 * peer, TOPICS, add).ok_or(Withheld)? {
                return Ok(Err(refused));
            }
        }
    }

    fn add(self, topic: &TopicLayout, actor: u16, name: &str) -> Result<(), Refused> {
        let (arena, names) = (self.arena, self.arena.names());
        let entry = names.vacancy(&topic.area).ok_or(Refused::TooMany)?;
        if entry.tenancy.0 != 0 {
            self.sync(actor)?;
        }
        names.describe(entry, name, arena.reads().seek(topic, Goal::Offset(0))?.mark.offset);
        self.sync(actor)?;
        names.swap(entry, entry.tenancy.next());
        Ok(self.sync(actor)?)
    }

    /// Makes publishers look at the subscribers again before they give anything up, and returns the oldest segment.
    fn rewind(self, topic: &TopicLayout) -> u64 {
        let segments = self.arena.segments();
        if self.arena.obeys(Rule::RewindOldest) { segments.rewind(topic) } else { segments.oldest(topic).segment() }
    }

    /// Moves the subscriber that the caller has open in the entry `at` to `reading`, if that segment is still kept, and says whether it is.
    /// If so, and publishers wait for subscribers, nothing from there on is overwritten.
    pub fn settle(self, topic: &TopicLayout, at: usize, reading: &Reading) -> bool {
        let (names, before) = (self.arena.names(), self.arena.names().committed(at));
        names.commit(at, reading.mark.offset);
        let is_kept = self.rewind(topic) <= reading.segment;
        if !is_kept {
            names.commit(at, before);
        }
        self.arena.conditions().signal(Condition::topic_room(&topic.area));
        is_kept
    }

    /// Puts that subscriber's offset on the disk. After it has gone back, a power cut would otherwise make it skip records.
    pub fn sync_subscriber(self, at: usize) -> Result<(), Halt> {
        self.sync(2 * self.arena.names().get(at).tenancy.peer().unwrap_or(0))
    }

    /// A reading for that subscriber, where it last committed.
    pub fn resume(self, topic: &TopicLayout, at: usize) -> Result<Reading, Halt> {
        let (arena, segments) = (self.arena, self.arena.segments());
        let committed = arena.names().committed(at);
        // It may be new, or whoever last moved it back may have died before this step.
        let oldest = self.rewind(topic);
        let first = segments.get(topic, oldest, Column::First).filter(|_| segments.oldest(topic).segment() == oldest);
        let mut reading = arena.reads().seek(topic, Goal::Offset(committed))?;
        if reading.mark.offset < committed && arena.obeys(Rule::ResumeAfterCount) {
            // It has read a record that is in doubt now. A record that is committed must not be borrowed again.
            arena.advances().conclude(topic, reading.segment)?;
            reading = arena.reads().seek(topic, Goal::Offset(committed))?;
        }
        // Where publishers wait, a subscriber is behind the oldest record only if it was just arriving there.
        let is_told = topic.sizes.drops_oldest || first.is_some_and(|first| first <= committed);
        reading.missed = if is_told { reading.mark.offset.saturating_sub(committed) } else { 0 };
        Ok(reading)
    }

    /// Deletes the subscriber called `name`, and says whether there was one.
    pub fn unsubscribe(self, topic: &TopicLayout, actor: u16, name: &str) -> Result<bool, Refused> {
        let (arena, names) = (self.arena, self.arena.names());
        loop {
            let found = names.find(&topic.area, name);
            // So the entry is this topic's, and no later one has the same tenancy.
            arena.advances().newest(topic)?;
            let Some(entry) = found else { return Ok(false) };
            if let Some(peer) = entry.tenancy.peer() {
                return Err(Refused::InUse(peer));
            } else if names.swap(entry, entry.tenancy.next()) {
                arena.conditions().signal(Condition::topic_room(&topic.area));
                return Ok(self.sync(actor).map(|()| true)?);
            }
        }
    }

    /// Takes a peer that is dead or leaving out of every topic.
    pub fn dismiss(self, peer: u16) {
        let arena = self.arena;
        for area in arena.catalog().areas().filter(|area| arena.seats().is_taken(area, peer)) {
            let (word, newest) = (arena.writers().word(&area), arena.catalog().newest(&area));
            let was_writer = Writer::of(word, newest.segment()).peer() == Some(peer);
            // Readers take a record with no footprint to count, so any count that is under way ends first.
            if let Some(topic) = arena.catalog().layout(area)
                && (was_writer || newest.closure() != Closure::Open)
                && arena.obeys(Rule::CountBeforeDismissal)
            {
                _ = arena.advances().conclude(&topic, newest.segment());
            }
            let is_over = || arena.catalog().newest(&area) != newest || newest.closure() != Closure::Open;
            if Writer::decode(word).peer() == Some(peer) && (!was_writer || is_over()) {
                arena.writers().swap(&area, word, Writer::vacated(word));
            }
            arena.seats().lift(arena.geo.inside(area.seat(peer)));
            arena.names().dismiss(&area, peer);
            // It may have died between clearing a flag and waking the sleepers.
            arena.conditions().interrupt(Condition::TOPICS);
            arena.seats().vacate(&area, peer);
        }
    }
}
