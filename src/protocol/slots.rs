//! Handing out slots in ring order, taking them back, and the hints that let `Full` need no scan.

use std::ops::Range;

use super::bell::Bell;
use super::core::{Core, checking};
use super::inflight::Actor;
use super::memory::{Barrier, Host, Memory, Pair, Rule};
use crate::format::header;
use crate::format::word::{State, Word};

/// The free hint of a group with no free or retired slot. Any other value means "maybe".
pub(super) const NONE_FREE: u64 = 1;
const MAYBE_FREE: u64 = 0;

/// How much of the reserves a claim may use.
///
/// When a transaction's output sits in the spare slots, the slot that its input freed must not go to an
/// ordinary push, or the reserve would drain away. So while any of the reserve is in use, a claim is
/// admitted only if enough stays free *somewhere*. Blocks follow the same rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Admission {
    /// Eighths of the transaction reserve that must stay free.
    keep: u8,
    /// Whether the priority reserve may be used.
    urgent: bool,
}

impl Admission {
    /// Results, updates and notes, which help messages on their way out.
    pub const ATTACHMENT: Self = Self { keep: 4, urgent: false };
    /// A transaction that needs no more room than its input frees.
    pub const EXCHANGE: Self = Self { keep: 0, urgent: false };

    /// A push with this priority.
    #[inline(always)]
    pub const fn push(priority: u8) -> Self {
        Self { keep: 8, urgent: priority == 10 }
    }

    /// A transaction that grows the store, `depth` stages into a pipeline. Later stages get more of the
    /// reserve, so an earlier one cannot starve the stages that would drain it.
    pub const fn growth(depth: u8) -> Self {
        Self { keep: if depth < 4 { 5 - depth } else { 1 }, urgent: false }
    }

    pub(super) const fn may_borrow(self) -> bool {
        self.keep < 8
    }

    pub(super) const fn floor(self, reserve: u64) -> usize {
        (reserve * self.keep as u64 / 8) as usize
    }
}

impl<M: Memory + Host> Core<M> {
    fn spare_slots(&self) -> Range<u32> {
        self.geo.capacity()..self.geo.capacity() + self.geo.sizes().spare_slots as u32
    }

    /// Makes a free slot `Writing`, with the actor's bit set.
    pub(super) fn claim_slot(&self, actor: &mut Actor, admission: Admission) -> Option<u32> {
        self.claim_next_slot(actor).or_else(|| self.search_slots(actor, admission))
    }

    /// Whether the slot at the actor's cursor is free.
    pub fn next_slot_is_free(&self, actor: &Actor) -> bool {
        self.word(actor.next_slot) == Word::FREE
    }

    /// Whether a spare slot may be in use, so that every claim has to count what is free.
    #[inline(always)]
    pub fn is_in_debt(&self) -> bool {
        self.is_raised(header::SLOT_DEBT)
    }

    /// The common case: the slot at the actor's cursor.
    #[inline(always)]
    fn claim_next_slot(&self, actor: &mut Actor) -> Option<u32> {
        let slot = actor.next_slot;
        if self.is_in_debt() || !self.try_claim(actor, slot) {
            return None;
        }
        self.step_past(actor, slot);
        Some(slot)
    }

    #[inline(always)]
    fn try_claim(&self, actor: &mut Actor, slot: u32) -> bool {
        self.enter(actor, slot);
        let claimed = self.swap_word(slot, Word::FREE, actor.writing).is_ok();
        if !claimed {
            self.depart(actor, slot);
        }
        claimed
    }

    #[inline(always)]
    pub(super) fn step_past(&self, actor: &mut Actor, slot: u32) {
        actor.next_slot = if slot + 1 < self.geo.capacity() { slot + 1 } else { 0 };
    }

    #[inline(never)]
    fn search_slots(&self, actor: &mut Actor, admission: Admission) -> Option<u32> {
        let spare = self.spare_slots();
        self.try_lower(header::SLOT_DEBT, actor.number(), || spare.clone().all(|slot| self.is_vacant(slot)));
        let in_debt = self.is_in_debt();
        if !in_debt || self.admits(admission) {
            if let Some(slot) = self.search_groups(actor) {
                return Some(slot);
            }
            if admission.may_borrow()
                && (in_debt || self.admits(admission))
                && let Some(slot) = self.claim_among(actor, spare.clone())
            {
                self.raise(header::SLOT_DEBT);
                return Some(slot);
            }
        }
        if admission.urgent { self.claim_among(actor, spare.end..self.geo.slot_count()) } else { None }
    }

    /// Whether a push could claim a slot now. It writes nothing unless it can reclaim one.
    pub(super) fn has_slot_for(&self, admission: Admission) -> bool {
        let capacity = self.geo.capacity();
        let mut groups = (0..self.geo.groups(capacity)).filter(|&group| self.may_have_free(group));
        let general = groups.any(|group| self.geo.group_slots(group, capacity).any(|slot| self.is_vacant(slot)));
        (general && (!self.is_in_debt() || self.admits(admission)))
            || (admission.urgent && (self.spare_slots().end..self.geo.slot_count()).any(|slot| self.is_vacant(slot)))
    }

    /// Whether more slots are free than `admission` must leave.
    fn admits(&self, admission: Admission) -> bool {
        let capacity = self.geo.capacity();
        let general = (0..self.geo.groups(capacity))
            .filter(|&group| self.may_have_free(group))
            .flat_map(|group| self.geo.group_slots(group, capacity));
        let floor = admission.floor(self.geo.sizes().spare_slots);
        !self.mem.obeys(Rule::KeepReserve)
            || self.spare_slots().chain(general).filter(|&slot| self.is_vacant(slot)).nth(floor).is_some()
    }

    #[inline(always)]
    pub(super) fn may_have_free(&self, group: u32) -> bool {
        self.mem.load(self.geo.free_hint(group), Pair::Hint) != NONE_FREE
    }

    fn search_groups(&self, actor: &mut Actor) -> Option<u32> {
        let (capacity, start) = (self.geo.capacity(), actor.next_slot);
        let first = self.geo.group_of(start);
        for group in (first..self.geo.groups(capacity)).chain(0..first) {
            if !self.may_have_free(group) {
                continue;
            }
            let slots = self.geo.group_slots(group, capacity);
            let from = if group == first { start } else { slots.start };
            loop {
                if let Some(slot) = self.claim_among(actor, (from..slots.end).chain(slots.start..from)) {
                    self.step_past(actor, slot);
                    return Some(slot);
                }
                if !self.mark_full(actor, group) {
                    break;
                }
            }
        }
        None
    }

    fn claim_among(&self, actor: &mut Actor, mut slots: impl Iterator<Item = u32>) -> Option<u32> {
        slots.find(|&slot| self.is_vacant(slot) && self.try_claim(actor, slot))
    }

    /// Marks a group as having no free slot. Returns true if one has turned up after all.
    ///
    /// A group with a retired slot stays "maybe", so that allocators keep trying to reclaim it.
    fn mark_full(&self, actor: &Actor, group: u32) -> bool {
        let (hint, mine) = (self.geo.free_hint(group), checking(actor.number()));
        let unused = || {
            let states = self.geo.group_slots(group, self.geo.capacity()).map(|slot| self.word(slot).state());
            states.into_iter().find(|state| matches!(state, State::Free | State::Retired { .. }))
        };
        if let Some(state) = unused() {
            return state == State::Free;
        }
        if !self.mem.obeys(Rule::CheckBeforeLowering) {
            self.mem.store(hint, NONE_FREE, Pair::Hint);
            return false;
        }
        self.mem.store(hint, mine, Pair::Hint);
        self.mem.barrier(Barrier::Hint);
        unused().is_some() || self.mem.cas(hint, mine, NONE_FREE, Pair::Hint).is_err()
    }

    /// Whether a slot is free, once it has been reclaimed if it can be.
    #[inline(always)]
    fn is_vacant(&self, slot: u32) -> bool {
        let word = self.word(slot);
        word == Word::FREE || (self.mem.obeys(Rule::ReclaimOnAllocation) && self.reclaim(slot, word))
    }

    /// Frees a slot if `word`, just read from it, is `Retired` and no row has its bit.
    #[inline(always)]
    pub(super) fn reclaim(&self, slot: u32, word: Word) -> bool {
        matches!(word.state(), State::Retired { .. }) && self.reclaim_retired(slot, word)
    }

    #[inline(never)]
    fn reclaim_retired(&self, slot: u32, word: Word) -> bool {
        if self.mem.obeys(Rule::ReclaimChecksRows) && self.users(slot).next().is_some() {
            return false;
        }
        let freed = self.swap_word(slot, word, Word::FREE).is_ok();
        if freed {
            self.vacated(slot);
        }
        freed || self.word(slot) == Word::FREE
    }

    /// Tells allocators that a CAS has just made `slot` free or retired.
    #[inline(always)]
    pub(super) fn vacated(&self, slot: u32) {
        self.hint_vacancy(slot);
        self.ring(Bell::ROOM);
    }

    #[inline(always)]
    pub(super) fn hint_vacancy(&self, slot: u32) {
        // This also stands for `Barrier::Sleep`, when the hint needs no change.
        self.mem.barrier_after_cas(Barrier::Hint);
        let hint = self.geo.free_hint(self.geo.group_of(slot));
        if self.mem.load(hint, Pair::Hint) != MAYBE_FREE {
            self.mem.store(hint, MAYBE_FREE, Pair::Hint);
            self.mem.barrier(Barrier::Sleep);
        }
    }

    /// Frees a slot that never held an accepted message. Its heap blocks go with it.
    pub(super) fn discard(&self, slot: u32, word: Word) {
        self.discard_quietly(slot, word);
        self.ring(Bell::ROOM);
    }

    /// The same, without waking producers.
    pub(super) fn discard_quietly(&self, slot: u32, word: Word) {
        if self.swap_word(slot, word, Word::FREE).is_ok() {
            self.hint_vacancy(slot);
        }
    }

    /// Ends a use of `slot` that was no pin. It is cheaper than [`Core::unpin`].
    #[inline(always)]
    pub(super) fn depart(&self, actor: &mut Actor, slot: u32) {
        self.leave(actor, slot);
        self.departed(slot);
    }

    /// Follows the clearing of a bit. While the actor lingered, a pinned message may have ended in that slot, and only
    /// the bit kept it from being freed. Allocators will find that, but not while they sleep.
    #[inline(always)]
    pub(super) fn departed(&self, slot: u32) {
        // Relaxed, and with no barrier: a miss by a few instructions costs one bounded sleep.
        if self.mem.load(header::ROOM_WAITERS, Pair::Relaxed) != 0 && self.mem.obeys(Rule::ReclaimForSleepers) {
            self.reclaim_for_sleepers(slot);
        }
    }

    #[cold]
    #[inline(never)]
    fn reclaim_for_sleepers(&self, slot: u32) {
        self.mem.barrier(Barrier::Unpin);
        self.reclaim(slot, self.word(slot));
    }

    /// Ends a use of `slot`, and frees it if it is retired and that was the last use by anyone.
    pub fn unpin(&self, actor: &mut Actor, slot: u32) {
        self.leave(actor, slot);
        self.mem.barrier(Barrier::Unpin);
        if self.mem.obeys(Rule::ReclaimAfterUnpin) {
            self.reclaim(slot, self.word(slot));
        }
    }
}
