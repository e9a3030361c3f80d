//! Finding the next message in delivery order, and taking it with one CAS.

use super::content::Extent;
use super::core::Core;
use super::events::Kind;
use super::inflight::Actor;
use super::memory::{Host, Line, Memory, Pair, Rule};
use super::parked::{Entry, View};
use super::ring::RINGS;
use super::settle::{Claim, Route, Settlement};
use crate::format::cell::Cell;
use crate::format::directory::queue::{LEVELS, VERSION};
use crate::format::record::{CONTENT, COUNTS, Counts, HEAD_WORDS, Head, LIFE, ORIGIN, SIZE};
use crate::format::word::{Ending, PROMOTED, Place, State, TOP_LEVEL, Tally, Word};

/// How many positions ahead a taker asks for cache lines.
const PREFETCH_AHEAD: u64 = 10;
/// The same, for the ring's own lines.
const CELLS_AHEAD: u64 = 24;
/// The fewest and the most positions between two chances to be found crowding.
const CROWDING_EVERY: (u64, u64) = (256, 1 << 16);
/// How far ahead producers must be for that to leave their cache lines alone.
const DEEP: u64 = 32;

/// One consumer's private cursors in one queue.
#[derive(Debug)]
pub struct Taker {
    queue: u8,
    /// The queue's directory entry.
    entry: usize,
    /// The word of the levels in use, as last seen.
    levels: u64,
    /// By level: the next lower one in use, or zero.
    lower: [u8; 16],
    /// By level: `Ready` in that ring, with no rank.
    ready: [Word; 16],
    /// By level: where the ring starts.
    rings: [usize; 16],
    /// By level: the first position that this taker has not passed.
    cursors: [u64; 16],
    /// By level: below this position, the cells and slots just ahead are known to be left alone by producers.
    deep_until: [u64; 16],
    /// The level at which it has been found close behind the producers, where each slows the other. Zero for none.
    crowding: u8,
    /// A power of two that grows while pausing does no good.
    crowding_every: u64,
    /// Whether everything that it has passed was a tombstone, so its cursors are true head hints.
    shares_cursors: bool,
    parked: View,
}

impl Taker {
    /// Whether it has been found close behind the producers since the last [`Core::end_crowding`]. Pausing then helps both.
    #[inline(always)]
    pub const fn is_crowding(&self) -> bool {
        self.crowding != 0
    }

    /// How many ring positions it has passed, wrapping.
    pub fn progress(&self) -> u64 {
        self.cursors.iter().fold(0, |sum, &cursor| sum.wrapping_add(cursor))
    }

    #[cold]
    #[inline(never)]
    fn chain(&mut self, levels: u64) {
        self.levels = levels;
        let levels = levels & RINGS;
        self.lower = std::array::from_fn(|level| (levels & ((1 << level) - 1)).checked_ilog2().unwrap_or(0) as u8);
    }

    /// Allocates now all that taking will ever need.
    pub fn preallocate(&mut self) {
        self.parked.preallocate();
    }
}

/// A message that would be next, if its word is still `word`.
#[derive(Clone, Copy, Debug)]
struct Candidate {
    slot: u32,
    word: Word,
    /// The level whose cursor names it, or zero if it is parked.
    ring: u8,
}

/// A message that has been taken and verified.
#[derive(Clone, Copy, Debug)]
pub struct Taken {
    /// What settles it.
    pub claim: Claim,
    /// Its header at the take.
    pub head: Head,
    /// Its content, which stays put until the claim is settled.
    pub extent: Extent,
}

/// What the first try at a take came to.
#[derive(Clone, Copy, Debug)]
pub enum Tried {
    /// The head of a ring, with nothing to check and nobody to tell. Its counts are zero.
    Plain(Claim, Extent),
    /// The head of a ring, which must go through [`Core::deliverable`].
    Unchecked(Claim),
    /// There is nothing to take.
    Empty,
    /// Something is parked, or another taker won: [`Core::take`] must decide.
    Undecided,
}

impl<M: Memory + Host> Core<M> {
    /// Cursors at the front of a queue that exists.
    pub fn taker(&self, queue: u8) -> Taker {
        let (mut rings, mut cursors) = ([0; 16], [0; 16]);
        for level in 1..=TOP_LEVEL {
            rings[usize::from(level)] = self.geo.ring(queue, level);
            if self.levels(queue) & 1 << level != 0 {
                cursors[usize::from(level)] = self.mem.load(self.geo.head_hint(queue, level), Pair::Cursor);
            }
        }
        let ready = std::array::from_fn(|level| State::Ready(Place { queue, level: level as u8, rank: 0 }).word());
        Taker {
            queue,
            entry: self.geo.queue(queue),
            levels: 0,
            lower: [0; 16],
            ready,
            rings,
            cursors,
            deep_until: [0; 16],
            crowding: 0,
            crowding_every: CROWDING_EVERY.0,
            shares_cursors: true,
            parked: View::new(queue, self.geo.slot_count()),
        }
    }

    /// The first written cell at the cursor of the highest level that has one.
    #[inline(always)]
    fn ring_head(&self, taker: &mut Taker, entry: impl Line) -> Option<Candidate> {
        let levels = entry.load(LEVELS, Pair::Cell);
        if levels != taker.levels {
            taker.chain(levels);
        }
        let mut level = usize::from(taker.lower[15]) & 15;
        while level != 0 {
            let rank = taker.cursors[level];
            let cell = Cell(self.mem.load(self.geo.cell(taker.rings[level], rank), Pair::Cell));
            let past = cell.past(self.geo.first_cell(rank));
            if (past as u64) < self.geo.slot_count().into() {
                return Some(Candidate { slot: past as u32, word: taker.ready[level].ranked(rank), ring: level as u8 });
            } else if past < 0 {
                level = usize::from(taker.lower[level]) & 15;
            } else {
                self.skip_laps(taker, level, cell);
            }
        }
        None
    }

    /// Moves a cursor that has been lapped. Whatever was live in the overwritten cells has been parked.
    #[cold]
    #[inline(never)]
    fn skip_laps(&self, taker: &mut Taker, level: usize, found: Cell) {
        let ahead = found.ahead_of(self.geo.lap(taker.cursors[level]));
        let lapped = ((ahead as u64).max(1) - 1).wrapping_mul(self.geo.sizes().ring);
        taker.cursors[level] = taker.cursors[level].wrapping_add(lapped).wrapping_add(1);
        self.skip_tombstones(taker, level as u8);
    }

    /// Catches up with other takers, by reading only.
    #[cold]
    #[inline(never)]
    fn skip_tombstones(&self, taker: &mut Taker, level: u8) {
        let index = usize::from(level);
        let hint = self.mem.load(self.geo.head_hint(taker.queue, level), Pair::Cursor);
        taker.cursors[index] = taker.cursors[index].max(hint);
        loop {
            let place = Place { queue: taker.queue, level, rank: taker.cursors[index] };
            let (cell, ahead) = self.cell(taker.rings[index], place.rank);
            if ahead != 0
                || cell.slot() >= self.geo.slot_count()
                || self.word(cell.slot()).unpinned() == State::Ready(place).word()
            {
                return;
            }
            self.advance(taker, level);
        }
    }

    #[inline(always)]
    fn advance(&self, taker: &mut Taker, level: u8) {
        let cursor = &mut taker.cursors[usize::from(level) & 15];
        *cursor = cursor.wrapping_add(1);
        if self.geo.is_milestone(*cursor) {
            self.pass_milestone(taker, level);
        }
    }

    /// Shares the cursor, and sees how far ahead the producers are if that is no longer known.
    #[cold]
    #[inline(never)]
    fn pass_milestone(&self, taker: &mut Taker, level: u8) {
        let (cursor, deep_until) = (taker.cursors[usize::from(level)], &mut taker.deep_until[usize::from(level)]);
        if taker.shares_cursors {
            self.publish_hint(self.geo.head_hint(taker.queue, level), cursor);
        }
        if cursor.saturating_add(self.geo.sizes().hint_every) > *deep_until && self.geo.sizes().ring > DEEP {
            let end = self.mem.load(self.geo.tail_hint(taker.queue, level), Pair::Relaxed);
            *deep_until = end.min(u64::MAX / 2).saturating_sub(DEEP);
            if cursor >= *deep_until && cursor & (taker.crowding_every - 1) == 0 {
                taker.crowding = level;
            }
        }
    }

    /// Runs `pause`. If it was crowding and the producers did not get ahead meanwhile, they are not at work, and the
    /// next pause comes later.
    pub fn end_crowding(&self, taker: &mut Taker, pause: impl FnOnce()) {
        let level = std::mem::take(&mut taker.crowding);
        if level == 0 {
            return pause();
        }
        let end = || self.mem.load(self.geo.tail_hint(taker.queue, level), Pair::Relaxed).min(u64::MAX / 2);
        let before = end();
        pause();
        let after = end();
        taker.deep_until[usize::from(level)] = after.saturating_sub(DEEP);
        taker.crowding_every =
            if after > before { CROWDING_EVERY.0 } else { (2 * taker.crowding_every).min(CROWDING_EVERY.1) };
    }

    /// The version is read after the rings, so an entry that was passed because it had been parked is
    /// found in the parked set.
    #[inline(always)]
    fn head_and_version(&self, taker: &mut Taker) -> (Option<Candidate>, u64) {
        let entry = self.mem.line(taker.entry);
        let version = || entry.load(VERSION, Pair::Parked);
        let early = (!self.mem.obeys(Rule::VersionAfterRing)).then(version);
        (self.ring_head(taker, entry), early.unwrap_or_else(version))
    }

    /// The next message in delivery order.
    fn next(&self, taker: &mut Taker) -> Option<Candidate> {
        let (head, version) = self.head_and_version(taker);
        if taker.parked.is_empty_at(version) { head } else { self.next_with_parked(taker, head, version) }
    }

    #[inline(never)]
    fn next_with_parked(&self, taker: &mut Taker, mut head: Option<Candidate>, mut version: u64) -> Option<Candidate> {
        let mut scanned_for: Option<Entry> = None;
        loop {
            let Some(entry) = self.best_parked(&mut taker.parked, version) else { return head };
            let place = entry.place(taker.queue);
            let passed = place.level == PROMOTED || place.rank < taker.cursors[usize::from(place.level)];
            if head.is_some_and(|head| head.ring > place.level || (head.ring == place.level && !passed)) {
                return head;
            }
            if passed || scanned_for == Some(entry) || !self.mem.obeys(Rule::ScanOnPastRank) {
                let waits = matches!(self.word(entry.slot).state(), state @ State::Delayed { .. }
                    if self.parked_place(entry.slot, state).is_some_and(|kept| kept.encode() == place.encode()));
                return (!waits).then_some(Candidate { slot: entry.slot, word: State::Parked(place).word(), ring: 0 });
            }
            // It was listed after the rings were scanned, and so may earlier messages have been.
            scanned_for = Some(entry);
            head = self.ring_head(taker, self.mem.line(taker.entry));
            version = self.parked_version(taker.queue);
        }
    }

    #[inline(always)]
    fn pass(&self, taker: &mut Taker, candidate: Candidate) {
        if candidate.ring == 0 {
            self.pass_parked(taker, candidate.slot);
        } else {
            self.advance(taker, candidate.ring);
        }
    }

    #[cold]
    #[inline(never)]
    fn pass_parked(&self, taker: &mut Taker, slot: u32) {
        taker.parked.pop();
        self.clear_parked_bit(taker.queue, slot);
    }

    /// The word for a take that happens now.
    #[inline(always)]
    pub fn held_now(&self, actor: &Actor, taker: &Taker) -> Word {
        let report = self.mem.monotonic();
        actor.held.reported(taker.queue, report)
    }

    /// Tries to take a candidate, and passes it either way.
    fn seize(&self, actor: &mut Actor, taker: &mut Taker, candidate: Candidate, held: Word) -> Option<Claim> {
        let Candidate { slot, word, ring } = candidate;
        self.enter(actor, slot);
        self.conclude_seizing(actor, taker, (slot, ring), word, held, self.swap_word(slot, word, held).err())
    }

    /// Goes on from the first CAS on a candidate, which failed if something else was `found`. It tries again if only
    /// the pinned flag was in the way. The candidate comes in parts, which need not be in memory.
    #[cold]
    #[inline(never)]
    fn conclude_seizing(
        &self,
        actor: &mut Actor,
        taker: &mut Taker,
        (slot, ring): (u32, u8),
        word: Word,
        held: Word,
        found: Option<Word>,
    ) -> Option<Claim> {
        let seized = found.is_none_or(|found| found.unpinned() == word && self.change(slot, found, held).is_ok());
        self.pass(taker, Candidate { slot, word, ring });
        if seized {
            return Some(Claim::new(slot, actor.next_turn(slot), word));
        }
        self.depart(actor, slot);
        if ring != 0 {
            self.skip_tombstones(taker, ring);
        }
        None
    }

    #[inline(always)]
    fn prefetch_ahead(&self, taker: &Taker, level: usize) {
        let (ring, cursor) = (taker.rings[level], taker.cursors[level]);
        if cursor < taker.deep_until[level] {
            self.prefetch_slot(self.cell(ring, cursor + PREFETCH_AHEAD).0.slot());
            self.mem.prefetch::<0>(self.geo.cell(ring, cursor + CELLS_AHEAD), false);
        }
    }

    #[inline(always)]
    fn prefetch_slot(&self, slot: u32) {
        self.mem.prefetch::<0>(self.geo.slot(slot), true);
        self.mem.prefetch::<64>(self.geo.slot(slot), false);
    }

    /// Checks a message that has just been seized. One that has expired or is damaged is settled here.
    pub fn deliverable(&self, actor: &mut Actor, claim: Claim) -> Option<Taken> {
        let head = self.head(claim.slot());
        let verifies = self.mem.obeys(Rule::VerifyOnTake);
        let Some(extent) = (if verifies { self.verify(claim.slot(), &head) } else { self.locate(claim.slot(), &head) })
        else {
            self.set_aside(actor, claim);
            return None;
        };
        if self.expiry(claim.slot(), &head).is_some_and(|expiry| self.mem.wall() >= expiry) {
            self.expire_taken(actor, claim);
            return None;
        }
        self.end_event(self.begin_event(Kind::Take, claim.queue(), claim.slot(), 0), true);
        Some(Taken { claim, head, extent })
    }

    #[cold]
    fn expire_taken(&self, actor: &mut Actor, claim: Claim) {
        if let Ok(held) = self.holding(actor, &claim) {
            _ = self.end(claim.slot(), held, Ending::Expired, 0);
        }
        self.unpin(actor, claim.slot());
    }

    /// The common case of a take, small enough to stay in registers. `held` is from [`Core::held_now`]. With
    /// `unfailed`, it leaves a message that has failed before.
    #[inline(always)]
    pub fn try_head(&self, actor: &mut Actor, taker: &mut Taker, held: Word, unfailed: bool) -> Tried {
        let (head, version) = self.head_and_version(taker);
        if !taker.parked.is_empty_at(version) {
            return Tried::Undecided;
        }
        let Some(Candidate { slot, word, ring }) = head else { return Tried::Empty };
        let (at, line) = (self.geo.slot(slot), self.line(slot));
        self.mem.prefetch::<64>(at, false);
        self.prefetch_ahead(taker, usize::from(ring) & 15);
        if unfailed && self.has_failed(line, word) {
            return Tried::Empty;
        }
        if self.visit(actor, slot).is_none() {
            return Tried::Undecided;
        }
        if let Err(found) = line.cas(0, word.0, held.0, Pair::Word) {
            let claim = self.conclude_seizing(actor, taker, (slot, ring), word, held, Some(Word(found)));
            return claim.map_or(Tried::Undecided, Tried::Unchecked);
        }
        self.advance(taker, ring);
        // Relaxed will do: no attachment is followed.
        let read = |offset| line.load(offset, Pair::Relaxed);
        let head = Head([read(LIFE), read(ORIGIN), 0, read(SIZE), 0, read(COUNTS), read(CONTENT)]);
        let claim = Claim::new(slot, 0, word);
        match head.plain_shape(self.geo.inline_bytes()) {
            Some(shape) if !self.has_listeners() => Tried::Plain(claim, Extent { at: at + HEAD_WORDS, shape }),
            _ => Tried::Unchecked(claim),
        }
    }

    /// Whether a take might find something. It is a few loads, for polling.
    #[inline(always)]
    pub fn may_have_ready(&self, taker: &mut Taker) -> bool {
        let (head, version) = self.head_and_version(taker);
        head.inspect(|head| self.prefetch_slot(head.slot)).is_some() || !taker.parked.is_empty_at(version)
    }

    /// Takes the next message.
    pub fn take(&self, actor: &mut Actor, taker: &mut Taker) -> Option<Taken> {
        self.take_next(actor, taker, false)
    }

    /// Takes the next message, unless it has failed before. A batch stops there, so that a message which
    /// kills its worker takes no others down with it again.
    pub fn take_unfailed(&self, actor: &mut Actor, taker: &mut Taker) -> Option<Taken> {
        self.take_next(actor, taker, true)
    }

    #[inline(always)]
    fn has_failed(&self, line: impl Line, word: Word) -> bool {
        Counts::decode(line.load(COUNTS, Pair::Relaxed)).failures != 0
            && Word(line.load(0, Pair::Word)).unpinned() == word
    }

    fn take_next(&self, actor: &mut Actor, taker: &mut Taker, unfailed: bool) -> Option<Taken> {
        loop {
            let held = self.held_now(actor, taker);
            let claim = match self.try_head(actor, taker, held, unfailed) {
                Tried::Plain(claim, extent) => return Some(Taken { claim, head: self.head(claim.slot()), extent }),
                Tried::Unchecked(claim) => Some(claim),
                Tried::Empty => return None,
                Tried::Undecided => {
                    let stops = |next: &Candidate| unfailed && self.has_failed(self.line(next.slot), next.word);
                    let candidate = self.next(taker).filter(|next| !stops(next))?;
                    self.seize(actor, taker, candidate, held)
                }
            };
            if let Some(taken) = claim.and_then(|claim| self.deliverable(actor, claim)) {
                return Some(taken);
            }
        }
    }

    /// Whether a take would find something. It changes no message.
    #[cfg(feature = "internals")]
    pub fn has_ready(&self, taker: &mut Taker) -> bool {
        while let Some(candidate) = self.next(taker) {
            if self.word(candidate.slot).unpinned() == candidate.word {
                return true;
            }
            self.pass(taker, candidate);
        }
        false
    }

    /// Pins the next message that is still there, without passing it.
    fn pin_next(&self, actor: &mut Actor, taker: &mut Taker) -> Option<Candidate> {
        loop {
            let candidate = self.next(taker)?;
            if self.pin(actor, candidate.slot, |state| state.word() == candidate.word).is_some() {
                return Some(candidate);
            }
            self.pass(taker, candidate);
        }
    }

    /// Passes a message that stays in the queue.
    fn skip(&self, taker: &mut Taker, candidate: Candidate) {
        taker.shares_cursors &= candidate.ring == 0;
        self.pass(taker, candidate);
    }

    /// Pins the next message and passes it, and returns its slot. This taker will not see it again unless it moves.
    pub fn browse(&self, actor: &mut Actor, taker: &mut Taker) -> Option<u32> {
        let candidate = self.pin_next(actor, taker)?;
        self.skip(taker, candidate);
        Some(candidate.slot)
    }

    /// Takes the next message whose content `wanted` likes. The taker stays past those that it does not,
    /// so use one taker for one filter. With `unfailed`, it stops as [`Core::take_unfailed`] does.
    pub fn take_matching(
        &self,
        actor: &mut Actor,
        taker: &mut Taker,
        unfailed: bool,
        wanted: impl Fn(Extent) -> bool,
    ) -> Option<Taken> {
        let matches = |slot: u32, head: &Head| self.locate(slot, head).is_some_and(&wanted);
        loop {
            let candidate = self.pin_next(actor, taker)?;
            let (slot, head) = (candidate.slot, self.head(candidate.slot));
            if !matches(slot, &head) {
                self.skip(taker, candidate);
                self.unpin(actor, slot);
                continue;
            }
            let stops = unfailed && self.has_failed(self.line(slot), candidate.word);
            let claim = if stops { None } else { self.seize(actor, taker, candidate, self.held_now(actor, taker)) };
            self.unpin(actor, slot);
            if stops {
                return None;
            }
            let Some(claim) = claim else { continue };
            // Between the look and the take, someone may have updated it and parked it in the same place.
            let now = self.head(slot);
            if now.word(CONTENT) != head.word(CONTENT) && !matches(slot, &now) {
                _ = self.settle(actor, claim, &Settlement::new(Route::Place, Tally::Same));
            } else if let Some(taken) = self.deliverable(actor, claim) {
                return Some(taken);
            }
        }
    }
}
