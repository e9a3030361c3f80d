//! The queue directory: names and settings, and making a queue.
//!
//! A creator fills an entry of its own, and then shows the name. It takes that from any rival that has got no further, and
//! yields to one that has. So a name is in one entry at most, and a creator that stops holds nobody up.

use super::regions::Unadded;
use super::{Soundness, put, require};
use crate::engine::Machine;
use crate::engine::machine::Pair;
use crate::engine::rules::Rule;
use crate::format::bits::{pack, unpack_text};
use crate::format::directory::{
    DEFAULT_WINDOW, KEEPS_RESULTS, MAX_LEASE, NAME_WORDS, Settings, Terms, Waits, area, name_hash, queue,
};
use crate::format::gate::{GENERATION, Gate, Intake, Phase};

/// Why a queue was not made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unmade {
    /// The directory is full.
    TooMany,
    /// Its area could not be added, or a sync failed.
    File(Unadded),
}

view! {
    /// The queues' names and settings.
    Directory, directory
}

impl<'a, M: Machine> Directory<'a, M> {
    fn load(self, queue: u16, offset: usize) -> u64 {
        self.arena.mem.load(self.arena.geo.details(queue) + offset, Pair::Directory)
    }

    fn store(self, queue: u16, offset: usize, words: &[u64]) {
        for (index, &word) in
            words.iter().enumerate().filter(|(index, word)| self.load(queue, offset + index) != **word)
        {
            self.arena.mem.store(self.arena.geo.details(queue) + offset + index, word, Pair::Directory);
        }
    }

    /// The numbers of all entries, used or not.
    pub fn numbers(self) -> std::ops::Range<u16> {
        0..self.arena.geo.sizes().queues as u16
    }

    /// The entries that the file has an area for, whether or not a queue is in it.
    pub fn areas(self) -> std::ops::Range<u16> {
        0..self.arena.regions().areas()
    }

    fn in_phase(self, wanted: fn(Phase) -> bool) -> impl Iterator<Item = u16> + use<'a, M> {
        self.areas().filter(move |&queue| wanted(self.arena.gates().get(queue).phase))
    }

    /// Whether `queue` can have messages: it exists, or has been deleted. Ask this of any queue number that comes from the file.
    pub fn has(self, queue: u16) -> bool {
        self.numbers().contains(&queue)
            && matches!(self.arena.gates().get(queue).phase, Phase::Open | Phase::Ending | Phase::Deleted)
            && self.areas().contains(&queue)
    }

    /// The queues that exist.
    pub fn queues(self) -> impl Iterator<Item = u16> + use<'a, M> {
        self.in_phase(|phase| matches!(phase, Phase::Open | Phase::Ending))
    }

    /// Those, and the ones that a rebuild would open. The word that opens a queue may not outlast a power cut.
    pub fn declared(self) -> impl Iterator<Item = u16> + use<'a, M> {
        self.in_phase(|phase| matches!(phase, Phase::Decided | Phase::Open | Phase::Ending))
    }

    /// The entries of queues that have been deleted, and are not yet free.
    pub fn deleted(self) -> impl Iterator<Item = u16> + use<'a, M> {
        self.in_phase(|phase| phase == Phase::Deleted)
    }

    /// The name in an entry that has an area. It is one queue's if the generation is the same before and after.
    pub fn name(self, queue: u16) -> String {
        unpack_text(&std::array::from_fn::<_, NAME_WORDS, _>(|index| self.load(queue, area::NAME + index)))
    }

    fn has_whole_name(self, queue: u16) -> bool {
        self.load(queue, area::NAME_HASH) == name_hash(&self.name(queue))
    }

    /// A number that is higher for a queue which was made later.
    pub fn born(self, queue: u16) -> u64 {
        self.load(queue, area::BORN)
    }

    /// The settings of a queue that exists, for deliveries.
    pub fn settings(self, queue: u16) -> Settings {
        Settings::decode(self.arena.mem.load(self.arena.geo.queue(queue) + queue::SETTINGS, Pair::Relaxed))
    }

    /// Milliseconds for which its dead letters stay, or zero for ever.
    pub fn keep_dead(self, queue: u16) -> u64 {
        self.load(queue, area::KEEP_DEAD)
    }

    #[inline(always)]
    fn settings_word(self, queue: u16) -> u64 {
        self.arena.mem.load(usize::from(queue::entry(queue)) + queue::SETTINGS, Pair::Directory)
    }

    /// Whether it keeps the outcomes of its messages.
    #[inline(always)]
    pub fn keeps_results(self, queue: u16) -> bool {
        self.settings_word(queue) & KEEPS_RESULTS != 0
    }

    /// Whether its takers must not go solo. A lease needs every take stamped, and every message within a janitor's reach.
    /// A kept result needs a thorough finish.
    #[inline(always)]
    pub fn is_watched(self, queue: u16) -> bool {
        self.settings_word(queue) & (KEEPS_RESULTS | MAX_LEASE) != 0
    }

    /// Milliseconds for which it does so, or zero.
    pub fn keep_results(self, queue: u16) -> u64 {
        if self.keeps_results(queue) { self.load(queue, area::KEEP_RESULTS).min(MAX_LEASE) } else { 0 }
    }

    /// Milliseconds for which it remembers a de-duplication key after its message has ended.
    pub fn dedup_window(self, queue: u16) -> u64 {
        self.load(queue, area::DEDUP_WINDOW).wrapping_add(DEFAULT_WINDOW).min(MAX_LEASE)
    }

    /// Whether each of its levels that has work gets a share of the takes.
    pub fn is_fair(self, queue: u16) -> bool {
        self.arena.mem.load(self.arena.geo.queue(queue) + queue::LEVELS, Pair::Relaxed) & queue::FAIR != 0
    }

    /// Its retry schedule.
    pub fn waits(self, queue: u16) -> Waits {
        loop {
            let revision = self.load(queue, area::REVISION);
            let waits = Waits(std::array::from_fn(|index| self.load(queue, schedule(revision) + index)));
            if self.load(queue, area::REVISION) == revision {
                return waits;
            }
        }
    }

    /// All of its settings.
    pub fn terms(self, queue: u16) -> Terms {
        let (intake, keep_dead) = (self.arena.gates().get(queue).intake, self.keep_dead(queue));
        let (fair, dedup_window, keep_results) =
            (self.is_fair(queue), self.dedup_window(queue), self.keep_results(queue));
        Terms {
            settings: self.settings(queue),
            intake,
            keep_dead,
            waits: self.waits(queue),
            fair,
            dedup_window,
            keep_results,
        }
    }

    /// For an editor: stores a schedule beside the one in force. It must be on the disk before [`Directory::switch_waits`].
    pub fn prepare_waits(self, queue: u16, waits: Waits) {
        self.store(queue, schedule(self.load(queue, area::REVISION).wrapping_add(1)), &waits.0);
    }

    /// Puts that one in force.
    pub fn switch_waits(self, queue: u16) {
        self.store(queue, area::REVISION, &[self.load(queue, area::REVISION).wrapping_add(1)]);
    }

    /// For an editor: stores those of `terms` that are neither the schedule nor in the gate.
    pub fn amend(self, queue: u16, terms: &Terms) {
        let (mem, entry) = (&self.arena.mem, self.arena.geo.queue(queue));
        self.store(queue, area::KEEP_DEAD, &[terms.keep_dead]);
        self.store(queue, area::KEEP_RESULTS, &[terms.keep_results]);
        self.store(queue, area::DEDUP_WINDOW, &[terms.dedup_window.wrapping_sub(DEFAULT_WINDOW)]);
        let keeps_results = if terms.keep_results == 0 { 0 } else { KEEPS_RESULTS };
        mem.store(entry + queue::SETTINGS, terms.settings.encode() | keeps_results, Pair::Directory);
        if terms.fair != self.is_fair(queue) {
            // Every take reads that word, and a swift one relies on its growing.
            mem.add(entry + queue::LEVELS, queue::FAIR, Pair::Cell);
        }
    }

    /// The gate of an entry that shows `name`, and is not deleted.
    fn gate_if_called(self, queue: u16, name: &str, hash: u64) -> Option<Gate> {
        let gates = self.arena.gates();
        loop {
            let gate = Some(gates.get(queue)).filter(|gate| !matches!(gate.phase, Phase::Free | Phase::Deleted))?;
            let is_called = self.load(queue, area::NAME_HASH) == hash && self.name(queue) == name;
            if gates.get(queue).generation == gate.generation {
                return is_called.then_some(gate);
            }
        }
    }

    /// The entries that show `name`, with their gates.
    fn called(self, name: &str) -> impl Iterator<Item = (u16, Gate)> {
        let hash = name_hash(name);
        self.areas().filter_map(move |queue| Some((queue, self.gate_if_called(queue, name, hash)?)))
    }

    /// The queue called `name`.
    pub fn find(self, name: &str) -> Option<u16> {
        self.called(name).find(|found| found.1.is_live()).map(|found| found.0)
    }

    /// Finds or makes the queue called `name`. If another creator gets there first, its settings stand.
    pub fn create(self, actor: u16, name: &str, terms: impl Into<Terms>) -> Result<u16, Unmade> {
        let (gates, terms) = (self.arena.gates(), terms.into());
        loop {
            match self.called(name).find(|found| found.1.phase != Phase::Claimed) {
                Some((queue, gate)) if gate.is_live() => return Ok(queue),
                Some((queue, gate)) => {
                    // It is on the disk before any message: a rebuild opens every entry that is decided.
                    self.sync(actor)?;
                    gates.swap(queue, gate, gate.in_phase(Phase::Open));
                }
                None => self.propose(actor, name, &terms)?,
            }
        }
    }

    fn sync(self, actor: u16) -> Result<(), Unmade> {
        let disk = self.arena.disk();
        disk.sync_if(true, actor, Rule::SyncQueue).map_err(|_| Unmade::File(Unadded::Sync(disk.sync_error())))
    }

    /// Fills the first entry that is free, or whose creator has gone, and tries to win the name for it.
    fn propose(self, actor: u16, name: &str, terms: &Terms) -> Result<(), Unmade> {
        let vacancy = |queue| {
            Some(self.arena.gates().get(queue)).filter(|gate| matches!(gate.phase, Phase::Free | Phase::Claimed))
        };
        for queue in self.numbers().filter(|&queue| vacancy(queue).is_some()) {
            // A rival may have made it meanwhile, and an area is never given back.
            if !self.areas().contains(&queue) && self.called(name).any(|found| found.1.phase != Phase::Claimed) {
                return Ok(());
            }
            self.arena.regions().make_area(actor, queue).map_err(Unmade::File)?;
            let fill = || Some(self.fill(actor, queue, vacancy(queue)?, (name, terms)));
            if let Some(filled) = self.arena.intents().edit(actor, queue, fill).flatten() {
                return filled;
            }
        }
        Err(Unmade::TooMany)
    }

    fn fill(self, actor: u16, queue: u16, old: Gate, (name, terms): (&str, &Terms)) -> Result<(), Unmade> {
        let (gates, generation) = (self.arena.gates(), GENERATION.get(GENERATION.put(old.generation + 1)));
        let free = Gate { phase: Phase::Free, closed: false, intake: terms.intake, generation };
        if !gates.swap(queue, old, free) {
            return Ok(());
        }
        self.describe(queue, name, terms);
        self.sync(actor)?;
        let claimed = free.in_phase(Phase::Claimed);
        gates.swap(queue, free, claimed);
        let is_won = |(rival, gate): (u16, Gate)| {
            rival == queue || (gate.phase == Phase::Claimed && gates.swap(rival, gate, gate.in_phase(Phase::Free)))
        };
        let has_name = self.called(name).all(is_won) || !self.arena.obeys(Rule::OneEntryForAName);
        gates.swap(queue, claimed, claimed.in_phase(if has_name { Phase::Decided } else { Phase::Free }));
        Ok(())
    }

    fn describe(self, queue: u16, name: &str, terms: &Terms) {
        let latest = self.declared().map(|other| self.born(other)).max().unwrap_or(0);
        self.rename(queue, name);
        self.store(queue, area::BORN, &[latest.saturating_add(1)]);
        self.amend(queue, terms);
        self.prepare_waits(queue, terms.waits);
        self.switch_waits(queue);
        self.arena.totals().begin(queue, self.arena.gates().get(queue).generation > 1);
    }

    fn rename(self, queue: u16, name: &str) {
        self.store(queue, area::NAME, &pack::<NAME_WORDS>(name.as_bytes()));
        self.store(queue, area::NAME_HASH, &[name_hash(name)]);
    }

    /// Checks an entry.
    pub fn audit(self, queue: u16) -> Soundness {
        if matches!(self.arena.gates().get(queue).phase, Phase::Free | Phase::Claimed) {
            return Ok(());
        }
        require(self.areas().contains(&queue), "the file has no rings for it")?;
        let settings = self.arena.mem.load(self.arena.geo.queue(queue) + queue::SETTINGS, Pair::Relaxed);
        require(settings != 0, "it has no settings")?;
        require(self.has_whole_name(queue), "its name is damaged")
    }

    /// For a rebuild: opens each queue that was declared, under a new name if its own is damaged, and frees the rest.
    /// `is_in_use` says whether any slot names an entry.
    pub fn reset(self, is_in_use: impl Fn(u16) -> bool) {
        let (mem, gates) = (&self.arena.mem, self.arena.gates());
        for queue in self.numbers().filter(|&queue| !matches!(gates.get(queue).phase, Phase::Free | Phase::Claimed)) {
            self.arena.regions().restore_areas(usize::from(queue) + 1);
        }
        for queue in self.numbers() {
            let gate = gates.get(queue);
            // A queue is decided on the disk before it gets a message, so only damage leaves one in an entry that is claimed.
            let is_damaged = gate.phase == Phase::Claimed && is_in_use(queue);
            let phase = match if is_damaged { Phase::Decided } else { gate.phase } {
                _ if !self.areas().contains(&queue) => Phase::Free,
                // The disk can have this word, and not yet the deletion that freed its name.
                Phase::Decided if self.find(&self.name(queue)).is_some() => Phase::Free,
                Phase::Free | Phase::Claimed => Phase::Free,
                Phase::Decided | Phase::Open | Phase::Ending => Phase::Open,
                Phase::Deleted => Phase::Deleted,
            };
            if phase != Phase::Free && !self.has_whole_name(queue) {
                self.rename(queue, &recovered(queue));
            }
            let at = self.arena.geo.queue(queue) + queue::SETTINGS;
            if phase != Phase::Free && mem.load(at, Pair::Relaxed) == 0 {
                put(mem, at, Settings::default().encode());
            }
            gates.restore(queue, gate.in_phase(phase));
        }
    }

    /// For a migration: opens a queue in an empty entry, which the file is long enough for. With no name, it gets a new one.
    pub fn restore(self, queue: u16, name: Option<&str>, settings: Settings) {
        self.arena.regions().restore_areas(usize::from(queue) + 1);
        self.describe(queue, &name.map_or_else(|| recovered(queue), Into::into), &settings.into());
        self.arena.totals().doubt(queue);
        self.arena
            .gates()
            .restore(queue, Gate { phase: Phase::Open, closed: false, intake: Intake::default(), generation: 1 });
    }
}

/// The offset of the schedule for a revision.
const fn schedule(revision: u64) -> usize {
    area::SCHEDULES + (revision % 2) as usize * Waits::RUNS
}

fn recovered(queue: u16) -> String {
    format!("recovered-{queue}")
}
