//! A topic's named subscribers: how far each has come, and which peer has it open.

use crate::engine::Machine;
use crate::engine::machine::{Barrier, Pair};
use crate::engine::parts::put;
use crate::format::bits::{pack, unpack_text};
use crate::format::directory::NAME_WORDS;
use crate::format::topic::{Tenancy, TopicArea, at, named};

/// An entry, as it was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Named {
    /// Its first word.
    pub at: usize,
    /// Whose it was.
    pub tenancy: Tenancy,
}

view! {
    /// The named subscribers' entries.
    Names, names
}

impl<'a, M: Machine> Names<'a, M> {
    /// The entry `at`.
    pub fn get(self, at: usize) -> Named {
        Named { at, tenancy: Tenancy(self.arena.mem.load(at + named::TENANCY, Pair::Seat)) }
    }

    fn used(self, area: &TopicArea) -> u16 {
        self.arena.mem.load(area.at + at::NAMED, Pair::Seat).min(area.names.into()) as u16
    }

    fn entries(self, area: TopicArea, count: u16) -> impl Iterator<Item = Named> + use<'a, M> {
        (0..count).map(move |index| self.get(area.named(index)))
    }

    /// The subscribers that exist.
    pub fn live(self, area: &TopicArea) -> impl Iterator<Item = Named> + use<'a, M> {
        self.entries(*area, self.used(area)).filter(|entry| entry.tenancy.is_live())
    }

    /// The name in `entry`, unless that subscriber has been deleted.
    pub fn name(self, entry: Named) -> Option<String> {
        let name = unpack_text(&self.arena.mem.load_many::<NAME_WORDS>(entry.at + named::NAME));
        self.arena.mem.read_barrier(Barrier::Overtake);
        (self.get(entry.at).tenancy.with(None) == entry.tenancy.with(None)).then_some(name)
    }

    /// The subscriber called `name`.
    pub fn find(self, area: &TopicArea, name: &str) -> Option<Named> {
        self.live(area).find(|&entry| self.name(entry).is_some_and(|found| found == name))
    }

    /// Replaces the tenancy of `entry`, if it is as it was found.
    pub fn swap(self, entry: Named, to: Tenancy) -> bool {
        self.arena.mem.cas(entry.at + named::TENANCY, entry.tenancy.0, to.0, Pair::Seat).is_ok()
    }

    /// The offset that the subscriber in the entry `at` has come to.
    pub fn committed(self, at: usize) -> u64 {
        self.arena.mem.load(at + named::COMMITTED, Pair::Seat)
    }

    /// For the peer that has it open: sets that.
    #[inline(always)]
    pub fn commit(self, at: usize, offset: u64) {
        self.arena.mem.store(at + named::COMMITTED, offset, Pair::Seat);
    }

    /// For the editor: an entry with no subscriber, which is looked at from now on.
    pub fn vacancy(self, area: &TopicArea) -> Option<Named> {
        let (index, entry) = self.entries(*area, area.names).enumerate().find(|found| !found.1.tenancy.is_live())?;
        if index >= self.used(area).into() {
            self.arena.mem.store(area.at + at::NAMED, index as u64 + 1, Pair::Seat);
        }
        Some(entry)
    }

    /// For the editor: fills that entry.
    pub fn describe(self, entry: Named, name: &str, offset: u64) {
        self.arena.mem.barrier(Barrier::Overtake);
        self.arena.mem.store_many(entry.at + named::NAME, pack::<NAME_WORDS>(name.as_bytes()));
        self.commit(entry.at, offset);
    }

    /// Closes any subscriber that a dead or leaving `peer` has open.
    pub fn dismiss(self, area: &TopicArea, peer: u16) {
        for entry in self.live(area).filter(|entry| entry.tenancy.peer() == Some(peer)) {
            self.swap(entry, entry.tenancy.with(None));
        }
    }

    /// Whether every subscriber is among the entries that are looked at, and is open only by a peer that `is_seated`.
    pub fn are_sound(self, area: &TopicArea, is_seated: impl Fn(u16) -> bool) -> bool {
        let is_sound = |(index, entry): (usize, Named)| {
            let is_owned = entry.tenancy.peer().is_none_or(&is_seated) || self.get(entry.at) != entry;
            !entry.tenancy.is_live() || (index < self.used(area).into() && is_owned)
        };
        self.entries(*area, area.names).enumerate().all(is_sound)
    }

    /// For the editor or a rebuild: none is open. With `keep`, they still exist.
    pub fn reset(self, area: &TopicArea, keep: bool) {
        let mut used = 0;
        for (index, Named { at, tenancy }) in self.entries(*area, area.names).enumerate() {
            let tenancy = if tenancy.is_live() && !keep { tenancy.next() } else { tenancy.with(None) };
            put(&self.arena.mem, at + named::TENANCY, tenancy.0);
            used = if tenancy.is_live() { index as u64 + 1 } else { used };
        }
        put(&self.arena.mem, area.at + at::NAMED, used);
    }
}
