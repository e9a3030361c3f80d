//! The queue directory. Entries are only ever added, and creators of one name help each other.

use super::core::Core;
use super::memory::{Host, Memory, Pair, Rule};
use crate::format::bits::{pack, unpack_text};
use crate::format::directory::{NAME_WORDS, Settings, claim, queue};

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

impl<M: Memory + Host> Core<M> {
    /// The numbers of all directory entries, used or not.
    pub(super) fn queue_numbers(&self) -> impl Iterator<Item = u8> + use<M> {
        (0..self.geo.sizes().queues).map(|queue| queue as u8)
    }

    /// Whether `queue` exists. Ask this of any queue number that comes from the file.
    pub fn has_queue(&self, queue: u8) -> bool {
        u64::from(queue) < self.geo.sizes().queues
            && self.mem.load(self.geo.queue(queue) + queue::OPEN, Pair::Directory) != 0
            && self.mem.has_area(queue)
    }

    /// The queues that exist.
    pub fn queues(&self) -> impl Iterator<Item = u8> {
        self.queue_numbers().filter(|&queue| self.has_queue(queue))
    }

    /// Those, and the ones that a rebuild would open. The word that opens a queue may not outlast a power cut.
    pub fn declared_queues(&self) -> impl Iterator<Item = u8> {
        let has_settings = |queue| self.mem.load(self.geo.queue(queue) + queue::SETTINGS, Pair::Directory) != 0;
        self.queue_numbers()
            .filter(move |&queue| self.has_queue(queue) || (has_settings(queue) && self.mem.has_area(queue)))
    }

    /// The name of a queue that exists.
    pub fn queue_name(&self, queue: u8) -> String {
        unpack_text(&self.mem.load_many::<NAME_WORDS>(self.geo.queue(queue) + queue::NAME))
    }

    /// The settings of a queue that exists.
    pub fn settings(&self, queue: u8) -> Settings {
        Settings::decode(self.mem.load(self.geo.queue(queue) + queue::SETTINGS, Pair::Relaxed))
    }

    /// The queue called `name`.
    pub fn find_queue(&self, name: &str) -> Option<u8> {
        self.queues().find(|&queue| self.queue_name(queue) == name)
    }

    /// Finds or makes the queue called `name`. If another creator gets there first, its settings stand.
    ///
    /// Every step can be repeated by anyone with the same name, so a creator that stops holds nobody up.
    pub fn create_queue(&self, actor: u16, name: &str, settings: Settings) -> Result<u8, Unmade> {
        if let Some(queue) = self.find_queue(name) {
            return Ok(queue);
        }
        let mine = claim(name);
        for queue in self.queue_numbers() {
            let at = self.geo.queue(queue);
            if ![0, mine].contains(&self.mem.load(at + queue::CLAIM, Pair::Directory)) {
                continue;
            }
            self.mem.make_area(queue).map_err(Unmade::Area)?;
            if self.mem.cas(at + queue::CLAIM, 0, mine, Pair::Directory).is_err_and(|found| found != mine) {
                continue;
            }
            self.mem.store_many(at + queue::NAME, pack::<NAME_WORDS>(name.as_bytes()));
            // The name reaches the disk before the settings, and both before any message: a rebuild
            // opens every entry that has settings.
            let sync = || self.sync_if(true, actor, Rule::SyncQueue).map_err(|_| Unmade::Sync(self.sync_error()));
            sync()?;
            _ = self.mem.cas(at + queue::SETTINGS, 0, settings.encode(), Pair::Directory);
            sync()?;
            self.mem.store(at + queue::OPEN, 1, Pair::Directory);
            return Ok(queue);
        }
        Err(Unmade::TooMany)
    }

    /// How many queue areas the file must hold, going by the entries that are whole.
    pub fn areas_needed(&self) -> usize {
        let is_whole = |&queue: &u8| {
            let at = self.geo.queue(queue);
            self.mem.load(at + queue::OPEN, Pair::Directory) != 0
                && self.mem.load(at + queue::CLAIM, Pair::Relaxed) == claim(&self.queue_name(queue))
        };
        self.queue_numbers().filter(is_whole).last().map_or(0, |queue| usize::from(queue) + 1)
    }
}
