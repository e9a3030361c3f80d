//! Finding the next message in delivery order, and taking it with one CAS.

use super::content::Extent;
use super::core::Core;
use super::events::Kind;
use super::inflight::Actor;
use super::memory::{Host, Memory, Pair, Rule};
use super::parked::{Entry, View};
use super::settle::{Claim, Route, Settlement};
use crate::format::record::{CONTENT, COUNTS, Counts, HEAD_WORDS, Head};
use crate::format::word::{Ending, PROMOTED, Place, State, TOP_LEVEL, Tally, Word};

/// How many positions ahead a taker asks for cache lines.
const PREFETCH_AHEAD: u64 = 6;

/// One consumer's private cursors in one queue.
#[derive(Debug)]
pub struct Taker {
    queue: u8,
    /// By level: where the ring starts.
    rings: [usize; 16],
    /// By level: the first position that this taker has not passed.
    cursors: [u64; 16],
    /// Whether everything that it has passed was a tombstone, so its cursors are true head hints.
    shares_cursors: bool,
    parked: View,
}

impl Taker {
    /// The queue.
    #[inline(always)]
    pub const fn queue(&self) -> u8 {
        self.queue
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
        Taker { queue, rings, cursors, shares_cursors: true, parked: View::new(queue, self.geo.slot_count()) }
    }

    /// The first written cell at the cursor of the highest level that has one.
    #[inline(always)]
    fn ring_head(&self, taker: &mut Taker) -> Option<Candidate> {
        let mut levels = self.levels(taker.queue);
        while levels != 0 {
            let level = levels.ilog2() as usize & 15;
            let rank = taker.cursors[level];
            let (cell, ahead) = self.cell(taker.rings[level], rank);
            if ahead < 0 {
                levels ^= 1 << level;
            } else if ahead == 0 && cell.slot() < self.geo.slot_count() {
                let word = State::Ready(Place { queue: taker.queue, level: level as u8, rank }).word();
                return Some(Candidate { slot: cell.slot(), word, ring: level as u8 });
            } else {
                // Lapped. Whatever was live in the overwritten cells has been parked.
                let lapped = ((ahead as u64).max(1) - 1).wrapping_mul(self.geo.sizes().ring);
                taker.cursors[level] = rank.wrapping_add(lapped).wrapping_add(1);
                self.skip_tombstones(taker, level as u8);
            }
        }
        None
    }

    /// Catches up with other takers, by reading only.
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
        if *cursor & (self.geo.sizes().hint_every - 1) == 0 && taker.shares_cursors {
            self.publish_hint(self.geo.head_hint(taker.queue, level), *cursor);
        }
    }

    /// The next message in delivery order. The version is read after the rings, so an entry that was
    /// passed because it had been parked is found in the parked set.
    #[inline(always)]
    fn next(&self, taker: &mut Taker) -> Option<Candidate> {
        let early = if self.mem.obeys(Rule::VersionAfterRing) { None } else { Some(self.parked_version(taker.queue)) };
        let head = self.ring_head(taker);
        let version = early.unwrap_or_else(|| self.parked_version(taker.queue));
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
                return Some(Candidate { slot: entry.slot, word: State::Parked(place).word(), ring: 0 });
            }
            // It was listed after the rings were scanned, and so may earlier messages have been.
            scanned_for = Some(entry);
            head = self.ring_head(taker);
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

    #[inline(never)]
    fn pass_parked(&self, taker: &mut Taker, slot: u32) {
        taker.parked.pop();
        self.clear_parked_bit(taker.queue, slot);
    }

    /// Tries to take a candidate, and passes it either way.
    #[inline(always)]
    fn seize(&self, actor: &mut Actor, taker: &mut Taker, candidate: Candidate) -> Option<Claim> {
        let Candidate { slot, word: source, ring } = candidate;
        self.mem.prefetch(self.geo.slot(slot) + HEAD_WORDS, false);
        let held = State::Held { actor: actor.number(), queue: taker.queue, report: self.mem.monotonic() }.word();
        self.enter(actor, slot);
        let seized = self.change(slot, source, held).is_ok();
        self.pass(taker, candidate);
        if !seized {
            self.leave(actor, slot);
            if ring != 0 {
                self.skip_tombstones(taker, ring);
            }
            return None;
        }
        if ring != 0 {
            self.prefetch_ahead(taker, usize::from(ring) & 15);
        }
        Some(Claim { slot, held, source, turn: actor.next_turn(slot) })
    }

    #[inline(always)]
    fn prefetch_ahead(&self, taker: &Taker, level: usize) {
        let (cell, ahead) = self.cell(taker.rings[level], taker.cursors[level].wrapping_add(PREFETCH_AHEAD));
        if ahead == 0 {
            let at = self.geo.slot(cell.slot());
            self.mem.prefetch(at, true);
            self.mem.prefetch(at + HEAD_WORDS, false);
        }
    }

    /// Checks a message that has just been seized. One that has expired or is damaged is settled here.
    #[inline(always)]
    fn deliverable(&self, actor: &mut Actor, claim: Claim) -> Option<Taken> {
        let head = self.head(claim.slot);
        let verifies = self.mem.obeys(Rule::VerifyOnTake);
        let Some(extent) = (if verifies { self.verify(claim.slot, &head) } else { self.locate(claim.slot, &head) })
        else {
            self.set_aside(actor, claim);
            return None;
        };
        if self.expiry(claim.slot, &head).is_some_and(|expiry| self.mem.wall() >= expiry) {
            self.expire_taken(actor, claim);
            return None;
        }
        self.end_event(self.begin_event(Kind::Take, claim.queue(), claim.slot, 0), true);
        Some(Taken { claim, head, extent })
    }

    #[cold]
    fn expire_taken(&self, actor: &mut Actor, claim: Claim) {
        _ = self.end(claim.slot, claim.held, Ending::Expired, 0);
        self.unpin(actor, claim.slot);
    }

    /// Takes the next message.
    #[inline(always)]
    pub fn take(&self, actor: &mut Actor, taker: &mut Taker) -> Option<Taken> {
        self.take_unless(actor, taker, |_| false)
    }

    /// Takes the next message, unless it has failed before. A batch stops there, so that a message which
    /// kills its worker takes no others down with it again.
    #[inline(always)]
    pub fn take_unfailed(&self, actor: &mut Actor, taker: &mut Taker) -> Option<Taken> {
        self.take_unless(actor, taker, |candidate| self.has_failed(candidate))
    }

    #[inline(always)]
    fn has_failed(&self, Candidate { slot, word, .. }: Candidate) -> bool {
        Counts::decode(self.mem.load(self.geo.slot(slot) + COUNTS, Pair::Relaxed)).failures != 0
            && self.word(slot).unpinned() == word
    }

    #[inline(always)]
    fn take_unless(&self, actor: &mut Actor, taker: &mut Taker, stop: impl Fn(Candidate) -> bool) -> Option<Taken> {
        loop {
            let candidate = self.next(taker).filter(|&candidate| !stop(candidate))?;
            if let Some(claim) = self.seize(actor, taker, candidate)
                && let Some(taken) = self.deliverable(actor, claim)
            {
                return Some(taken);
            }
        }
    }

    /// Whether a take would find something. It changes no message.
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
            let stops = unfailed && self.has_failed(candidate);
            let claim = if stops { None } else { self.seize(actor, taker, candidate) };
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
