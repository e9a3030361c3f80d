//! The queue directory. Entries are only ever added, and creators of one name help each other.

use super::{Soundness, put, require};
use crate::engine::Machine;
use crate::engine::machine::Pair;
use crate::engine::rules::Rule;
use crate::format::bits::{pack, unpack_text};
use crate::format::directory::{NAME_WORDS, Settings, name_hash, queue};

/// Why a queue was not made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unmade {
    /// The directory is full.
    TooMany,
    /// Its area could not be allocated, with this error number.
    Area(i32),
    /// A sync failed with this error number.
    Sync(i32),
}

view! {
    /// The queues' names and settings.
    Directory, directory
}

impl<'a, M: Machine> Directory<'a, M> {
    fn load(self, queue: u16, offset: usize) -> u64 {
        self.arena.mem.load(self.arena.geo.queue(queue) + offset, Pair::Directory)
    }

    /// The numbers of all entries, used or not.
    pub fn numbers(self) -> std::ops::Range<u16> {
        0..self.arena.geo.sizes().queues as u16
    }

    /// The entries that the file has an area for, whether or not a queue is in it yet.
    pub fn areas(self) -> impl Iterator<Item = u16> + use<'a, M> {
        self.numbers().take_while(move |&queue| self.arena.mem.has_area(queue))
    }

    /// Whether `queue` exists. Ask this of any queue number that comes from the file.
    pub fn has(self, queue: u16) -> bool {
        self.numbers().contains(&queue) && self.load(queue, queue::OPEN) != 0 && self.arena.mem.has_area(queue)
    }

    /// The queues that exist.
    pub fn queues(self) -> impl Iterator<Item = u16> + use<'a, M> {
        self.numbers().filter(move |&queue| self.has(queue))
    }

    /// Those, and the ones that a rebuild would open. The word that opens a queue may not outlast a power cut.
    pub fn declared(self) -> impl Iterator<Item = u16> + use<'a, M> {
        let is_declared = move |&queue: &u16| self.load(queue, queue::SETTINGS) | self.load(queue, queue::OPEN) != 0;
        self.numbers().filter(is_declared).filter(move |&queue| self.arena.mem.has_area(queue))
    }

    /// The name of a queue that exists.
    pub fn name(self, queue: u16) -> String {
        unpack_text(&self.arena.mem.load_many::<NAME_WORDS>(self.arena.geo.queue(queue) + queue::NAME))
    }

    fn has_whole_name(self, queue: u16) -> bool {
        self.load(queue, queue::NAME_HASH) == name_hash(&self.name(queue))
    }

    /// The settings of a queue that exists.
    pub fn settings(self, queue: u16) -> Settings {
        Settings::decode(self.arena.mem.load(self.arena.geo.queue(queue) + queue::SETTINGS, Pair::Relaxed))
    }

    /// The queue called `name`.
    pub fn find(self, name: &str) -> Option<u16> {
        self.queues().find(|&queue| self.name(queue) == name)
    }

    /// Finds or makes the queue called `name`. If another creator gets there first, its settings stand.
    ///
    /// Every step can be repeated by anyone with the same name, so a creator that stops holds nobody up.
    pub fn create(self, actor: u16, name: &str, settings: Settings) -> Result<u16, Unmade> {
        if let Some(queue) = self.find(name) {
            return Ok(queue);
        }
        let (mem, disk, mine) = (&self.arena.mem, self.arena.disk(), name_hash(name));
        for queue in self.numbers() {
            let at = self.arena.geo.queue(queue);
            if ![0, mine].contains(&self.load(queue, queue::NAME_HASH)) {
                continue;
            }
            mem.make_area(queue).map_err(Unmade::Area)?;
            if mem.cas(at + queue::NAME_HASH, 0, mine, Pair::Directory).is_err_and(|found| found != mine) {
                continue;
            }
            mem.store_many(at + queue::NAME, pack::<NAME_WORDS>(name.as_bytes()));
            // The name reaches the disk before the settings, and both before any message: a rebuild
            // opens every entry that has settings.
            let sync = || disk.sync_if(true, actor, Rule::SyncQueue).map_err(|_| Unmade::Sync(disk.sync_error()));
            sync()?;
            _ = mem.cas(at + queue::SETTINGS, 0, settings.encode(), Pair::Directory);
            sync()?;
            mem.store(at + queue::OPEN, 1, Pair::Directory);
            return Ok(queue);
        }
        Err(Unmade::TooMany)
    }

    /// How many queue areas the file must hold, going by the entries that are whole.
    pub fn areas_needed(self) -> usize {
        let is_whole = |&queue: &u16| self.load(queue, queue::OPEN) != 0 && self.has_whole_name(queue);
        self.numbers().rfind(is_whole).map_or(0, |queue| usize::from(queue) + 1)
    }

    /// Checks an entry.
    pub fn audit(self, queue: u16) -> Soundness {
        if self.load(queue, queue::OPEN) == 0 {
            return Ok(());
        }
        require(self.arena.mem.has_area(queue), "the file ends before its rings")?;
        require(self.load(queue, queue::SETTINGS) != 0, "it has no settings")?;
        require(self.has_whole_name(queue), "its name is damaged")
    }

    /// For a rebuild: opens each queue that was declared, under a new name if its own is damaged, and empties the rest.
    pub fn reset(self) {
        let mem = &self.arena.mem;
        for queue in self.numbers() {
            let at = self.arena.geo.queue(queue);
            let [settings, open] = [queue::SETTINGS, queue::OPEN].map(|offset| self.load(queue, offset));
            let exists = (settings != 0 || open != 0) && mem.has_area(queue);
            if exists && !self.has_whole_name(queue) {
                self.rename(queue, None);
            }
            if !exists {
                put(mem, at + queue::NAME_HASH, 0);
                put(mem, at + queue::SETTINGS, 0);
            } else if settings == 0 {
                put(mem, at + queue::SETTINGS, Settings::default().encode());
            }
            put(mem, at + queue::OPEN, exists.into());
        }
    }

    /// For a migration: opens a queue in an empty entry, whose area exists. With no name, it gets a new one.
    pub fn restore(self, queue: u16, name: Option<&str>, settings: Settings) {
        self.rename(queue, name);
        put(&self.arena.mem, self.arena.geo.queue(queue) + queue::SETTINGS, settings.encode());
        put(&self.arena.mem, self.arena.geo.queue(queue) + queue::OPEN, 1);
    }

    fn rename(self, queue: u16, name: Option<&str>) {
        let (at, name) = (self.arena.geo.queue(queue), name.map_or_else(|| format!("recovered-{queue}"), Into::into));
        self.arena.mem.store_many(at + queue::NAME, pack::<NAME_WORDS>(name.as_bytes()));
        put(&self.arena.mem, at + queue::NAME_HASH, name_hash(&name));
    }
}
