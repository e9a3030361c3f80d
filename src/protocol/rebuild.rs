//! Rebuilding everything from the slots, after a power cut, a copy or damage. Nobody else is attached.
//!
//! Each 64-byte line may hold any value that it had since the last sync. A state word and its header
//! share a line, so they agree; the checksum and the owner words say whether the content does. Ranks
//! are never changed, so a rebuild that is cut short can simply be run again.

use super::core::{Core, Fault};
use super::heap::owner;
use super::memory::{Host, Memory, Pair, Rule};
use super::moving::NO_TIMER;
use crate::format::bits::pack;
use crate::format::cell::Cell;
use crate::format::checksum::UNCHECKED;
use crate::format::directory::{NAME_WORDS, Settings, claim, peer, queue};
use crate::format::geometry::PARKED_PER_WORD;
use crate::format::header;
use crate::format::record::{COUNTS, Counts, EPOCH, Head, LIFE, PLACE};
use crate::format::word::{Move, Place, RANK, Reason, State, TOP_LEVEL, Verb, Word};

/// Where and when a rebuild runs.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    /// A digest of the boot.
    pub boot: u64,
    /// A digest of the boot and the file's identity. Never zero.
    pub residence: u64,
    /// A fresh random number.
    pub epoch: u64,
}

/// What a rebuild found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rebuilt {
    /// Whole messages.
    pub kept: u64,
    /// Those of them that were in flight, and went back.
    pub returned: u64,
    /// Records that were not whole.
    pub damaged: u64,
}

/// For each queue and level, the position after the highest rank in use.
type Ends = Vec<[Option<u64>; 16]>;

/// Raises `end` past `rank`. Rebuilt counters start a whole range up, so that every rank widens to a positive number.
fn extend(end: &mut Option<u64>, rank: u64) {
    let rank = RANK.widen(rank, end.unwrap_or(RANK.max() + 1 + rank));
    *end = Some(end.unwrap_or(0).max(rank + 1));
}

impl<M: Memory + Host> Core<M> {
    /// Marks a new, zeroed store as living at `site`.
    pub fn settle_in(&self, site: Site) {
        self.renew_epoch(site);
        self.mem.store(header::BOOT, site.boot, Pair::Relaxed);
        self.mem.store(header::RESIDENCE, site.residence, Pair::Relaxed);
    }

    /// Gives later actors a new epoch. Each opener does this, since an older copy may have been written over the file.
    pub fn renew_epoch(&self, site: Site) {
        self.mem.store(header::EPOCH, EPOCH.get(site.epoch), Pair::Relaxed);
    }

    /// Whether the store was last rebuilt, or made, for this boot and this file, and no sync has failed since.
    pub fn lives_at(&self, site: Site) -> bool {
        self.mem.load(header::RESIDENCE, Pair::Relaxed) == site.residence && self.healthy().is_ok()
    }

    /// Rebuilds the store. `progress` hears of each slot sifted.
    pub fn rebuild(&self, mut site: Site, progress: impl FnMut(u32)) -> Result<Rebuilt, Fault> {
        if !self.mem.obeys(Rule::RenewEpoch) {
            site.epoch = self.epoch();
        }
        // With no power cut to explain it, a bad record is damage, and worth keeping as a dead letter.
        let keep_damaged = self.mem.load(header::BOOT, Pair::Relaxed) == site.boot;
        self.put(header::RESIDENCE, if self.mem.obeys(Rule::ResidenceLast) { 0 } else { site.residence });
        if self.healthy().is_err() && self.mem.obeys(Rule::RewriteAfterFailedSync) {
            self.dirty_every_page();
        }
        self.rebuild_directory();
        self.reset_shared_words();

        let mut report = Rebuilt::default();
        let (ends, unfinished) = self.sift(keep_damaged, &mut report, progress);
        self.rebuild_rings(&ends);
        self.finish_operations(&unfinished);
        self.mem.add(header::DAMAGED, report.damaged, Pair::Relaxed);

        self.sync(0, None)?;
        self.settle_in(site);
        Ok(report)
    }

    /// Stores only on a change, so that clean pages stay clean.
    fn put(&self, at: usize, value: u64) {
        if self.mem.load(at, Pair::Relaxed) != value {
            self.mem.store(at, value, Pair::Relaxed);
        }
    }

    /// Linux may count a page that it failed to write as clean. The rebuild would trust it, and no sync would write it.
    fn dirty_every_page(&self) {
        const PAGE_WORDS: usize = 512;
        for at in (0..self.geo.file_words(0)).step_by(PAGE_WORDS) {
            self.mem.store(at, self.mem.load(at, Pair::Relaxed), Pair::Relaxed);
        }
    }

    fn rebuild_directory(&self) {
        for queue in self.queue_numbers() {
            let at = self.geo.queue(queue);
            let [claimed, settings, open] = self.mem.load_many(at + queue::CLAIM);
            let exists = (settings != 0 || open != 0) && self.mem.has_area(queue);
            if exists && claimed != claim(&self.queue_name(queue)) {
                let name = format!("recovered-{queue}");
                self.mem.store_many(at + queue::NAME, pack::<NAME_WORDS>(name.as_bytes()));
                self.put(at + queue::CLAIM, claim(&name));
            }
            if !exists {
                self.put(at + queue::CLAIM, 0);
                self.put(at + queue::SETTINGS, 0);
            } else if settings == 0 {
                self.put(at + queue::SETTINGS, Settings::default().encode());
            }
            self.put(at + queue::OPEN, exists.into());
            for word in [queue::LEVELS, queue::VERSION, queue::TAKERS, queue::WATCHERS] {
                self.put(at + word, 0);
            }
        }
    }

    /// Empties the peer table, the rows, the hints and the parked sets.
    fn reset_shared_words(&self) {
        let (geo, slots) = (&self.geo, self.geo.slot_count());
        for flag in [header::ROOM_WAITERS, header::LISTENING, header::SYNC_ERROR, header::PEERS_SEEN] {
            self.put(flag, 0);
        }
        self.raise(header::SLOT_DEBT);
        self.raise(header::HEAP_DEBT);
        self.raise(header::IMPORTS);
        for peer in 0..geo.sizes().peers as u16 {
            self.put(geo.peer(peer) + peer::ROLE, 0);
        }
        (geo.row(0)..geo.row(2 * geo.sizes().peers as u16)).for_each(|at| self.put(at, 0));
        (0..geo.sizes().events).for_each(|sequence| self.put(geo.event(sequence), 0));
        for group in 0..geo.groups(slots) {
            self.put(geo.free_hint(group), 0);
            self.put(geo.due_hint(group), NO_TIMER);
        }
        for queue in self.queue_numbers().filter(|&queue| self.mem.has_area(queue)) {
            (0..geo.sizes().log).for_each(|version| self.put(geo.log(queue, version), 0));
            (0..slots).step_by(PARKED_PER_WORD as usize).for_each(|slot| self.put(geo.parked(queue, slot), 0));
        }
    }

    /// Frees every slot that holds no whole message, and every block that no kept message uses.
    /// Returns the ends of the rings, and the slots that some actor was in the middle of.
    fn sift(&self, keep_damaged: bool, report: &mut Rebuilt, mut progress: impl FnMut(u32)) -> (Ends, Vec<u32>) {
        let mut ends: Ends = vec![[None; 16]; self.geo.sizes().queues as usize];
        let mut order = None;
        let mut used = vec![false; self.geo.block_count() as usize];
        let mut unfinished = Vec::new();
        for slot in 0..self.geo.slot_count() {
            progress(slot);
            let word = self.word(slot);
            let state = word.state();
            let head = self.record(slot, state).filter(|head| word.is_canonical() && self.is_whole(slot, state, head));
            let Some(head) = head else {
                let damaged = state.queue().is_some() || (state == State::Invalid && keep_damaged);
                report.damaged += u64::from(damaged);
                self.drop_record(slot, state, damaged && keep_damaged);
                continue;
            };
            self.keep_record(slot, word, head, &mut used);
            let place = match state {
                State::Ready(place) | State::Parked(place) => place,
                _ => head.place(),
            };
            if place.in_ring() && self.has_queue(place.queue) {
                extend(&mut ends[usize::from(place.queue)][usize::from(place.level)], place.rank);
            } else {
                extend(&mut order, place.rank);
            }
            if state.owner().is_some() {
                unfinished.push(slot);
            }
            report.kept += u64::from(state.queue().is_some());
            report.returned += u64::from(matches!(state, State::Held { .. }));
        }
        self.put(header::ORDER, order.unwrap_or(0));
        for block in (0..self.geo.block_count()).filter(|&block| !used[block as usize]) {
            self.put(self.geo.owner(block), 0);
        }
        (ends, unfinished)
    }

    fn is_whole(&self, slot: u32, state: State, head: &Head) -> bool {
        let placed = match state {
            State::Ready(place) => place.in_ring(),
            State::Parked(place) => place.is_takeable(),
            _ => state.owner().is_none_or(|actor| u64::from(actor / 2) < self.geo.sizes().peers),
        };
        let set_aside = matches!(state, State::Dead { reason: Reason::Damaged, .. });
        placed
            && self.has_queue(state.queue().unwrap_or(head.place().queue))
            && self.content_blocks(slot, head).is_some_and(|run| {
                self.owns_blocks(run, owner(slot, head.identity(slot).birth))
                    || !self.mem.obeys(Rule::RebuildChecksBlocks)
            })
            && (set_aside || self.verify(slot, head).is_some() || !self.mem.obeys(Rule::RebuildChecksSums))
    }

    fn drop_record(&self, slot: u32, state: State, as_dead_letter: bool) {
        let mut head = self.head(slot);
        let home = [state.queue(), Some(head.place().queue)].into_iter().flatten().chain(self.queue_numbers());
        let word = match as_dead_letter.then(|| home.into_iter().find(|&queue| self.has_queue(queue))).flatten() {
            Some(queue) => {
                head.blank();
                self.mem.store_many(self.geo.slot(slot) + LIFE, head.0);
                State::Dead { queue, reason: Reason::Damaged }.word()
            }
            None => Word::FREE,
        };
        self.put(self.geo.slot(slot), word.0);
    }

    fn keep_record(&self, slot: u32, word: Word, head: Head, used: &mut [bool]) {
        let at = self.geo.slot(slot);
        let counts = head.counts();
        let note = self.attachment(slot, head, counts.note).and_then(|_| self.attachment_blocks(counts.note));
        if note.is_none() {
            self.put(at + COUNTS, Counts { note: 0, ..counts }.encode());
        }
        for run in self.content_blocks(slot, &head).into_iter().chain(note) {
            used[run.start as usize..run.end as usize].fill(true);
        }
        // A store that was copied from tmpfs to a disk gets its checksums here.
        if self.on_disk && head.checksum() == UNCHECKED && !head.is_updated() {
            self.add_checksum(slot);
        }
        let state = match word.state() {
            // The due time is in another line, and may be an earlier message's. The delay had not
            // returned, so it need not hold.
            State::Moving(plan) if plan.verb == Verb::Delay => {
                State::Moving(Move { verb: if plan.renew { Verb::Back } else { Verb::Return }, ..plan })
            }
            State::Ready(place) if !head.place().in_ring() => {
                self.put(at + PLACE, place.encode());
                State::Ready(place)
            }
            state => state,
        };
        self.put(at, state.word().0);
    }

    /// Fills each ring with tombstones up to its end, and then lists or parks each waiting message.
    fn rebuild_rings(&self, ends: &Ends) {
        let cells = self.geo.sizes().ring;
        let end_of = |queue: u8, level: u8| ends[usize::from(queue)][usize::from(level)].unwrap_or(0);
        for queue in self.queue_numbers().filter(|&queue| self.mem.has_area(queue)) {
            let mut levels = 0;
            for level in 1..=TOP_LEVEL {
                let (ring, end) = (self.geo.ring(queue, level), end_of(queue, level));
                for position in end..end + cells {
                    self.put(self.geo.cell(ring, position), Cell::new(self.geo.lap(position) - 1, 0).0);
                }
                self.put(self.geo.head_hint(queue, level), end);
                self.put(self.geo.tail_hint(queue, level), end);
                levels |= u64::from(end != 0) << level;
            }
            self.put(self.geo.queue(queue) + queue::LEVELS, levels);
        }
        for (slot, state) in self.states() {
            if let State::Ready(place) = state {
                self.relist(slot, self.widen(place), end_of(place.queue, place.level));
            } else if let Some(place) = self.parked_place(slot, state) {
                self.set_parked_bit(place.queue, slot);
            }
            if let Some(when) = self.timer(slot, state) {
                self.arm(slot, when);
            }
        }
    }

    fn relist(&self, slot: u32, place: Place, end: u64) {
        let (ring, ready) = (self.geo.ring(place.queue, place.level), State::Ready(place).word());
        let rival = self.cell(ring, place.rank).0.slot();
        let in_window = place.rank < end && end - place.rank <= self.geo.sizes().ring;
        if in_window && (rival == slot || self.word(rival) != ready) {
            self.put(self.geo.cell(ring, place.rank), Cell::new(self.geo.lap(place.rank), slot).0);
            let head = self.geo.head_hint(place.queue, place.level);
            self.put(head, self.mem.load(head, Pair::Relaxed).min(place.rank));
        } else if self.mem.obeys(Rule::RebuildParks) {
            self.park(slot, ready, place);
        }
    }

    /// Runs ordinary recovery for each slot that names an actor, as that actor. Commits go first.
    fn finish_operations(&self, unfinished: &[u32]) {
        let staged: Vec<u32> = unfinished
            .iter()
            .copied()
            .filter(|&slot| matches!(self.word(slot).state(), State::Staged(_) | State::Moving(_)))
            .collect();
        for &slot in unfinished {
            if let State::Committed(plan) = self.word(slot).state() {
                self.recover_commit(&mut self.actor(plan.actor), slot, plan, &staged);
            }
        }
        for &slot in unfinished {
            if let Some(actor) = self.word(slot).state().owner() {
                self.repair(&self.actor(actor), slot);
            }
        }
    }
}
