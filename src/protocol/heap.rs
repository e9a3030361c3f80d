//! Runs of heap blocks.
//!
//! A block's owner word names a slot and a birth. The block is free once that slot no longer holds
//! that birth, so freeing a slot frees its blocks in the same step and no crash can leak one.

use std::ops::Range;

use super::bell::Bell;
use super::core::Core;
use super::inflight::{Actor, HeapCursor};
use super::memory::{Barrier, Host, Memory, Pair, Rule};
use super::slots::Admission;
use crate::format::cell::Cell;
use crate::format::header;
use crate::format::record::LIFE;
use crate::format::word::State;

/// A run that takes this share of the heap, or more, is large.
const LARGE_SHARE: u32 = 64;
/// A cursor's reach never falls below this share of the heap. With less, a producer writes lines that are still in the
/// consumer's own cache, which is slow. With more, a few messages that stay leave less of the heap in one piece.
const NEAR_SHARE: u32 = 8;

/// The owner word for the blocks of the message with this birth in `slot`. It is never zero.
pub(super) const fn owner(slot: u32, birth: u64) -> Cell {
    Cell::new(birth, slot + 1)
}

/// Spares one search from asking about the same owner for each block of its run.
#[derive(Default)]
struct Verdicts {
    /// The last owner found to be over. Births do not repeat, so that stays true.
    over: u64,
    /// The last owner found not to be. If it ends meanwhile, its blocks wait for the next search.
    alive: u64,
}

impl<M: Memory + Host> Core<M> {
    fn spare_blocks(&self) -> Range<u32> {
        self.geo.sizes().blocks as u32..self.geo.block_count()
    }

    /// The owner word of `block`, if the block is free.
    #[inline]
    fn free_block(&self, block: u32, verdicts: &mut Verdicts) -> Option<u64> {
        let word = self.mem.load(self.geo.owner(block), Pair::Block);
        if word != 0 && word != verdicts.over {
            if word == verdicts.alive || self.still_owns(Cell(word)) {
                verdicts.alive = word;
                return None;
            }
            verdicts.over = word;
        }
        Some(word)
    }

    fn still_owns(&self, owner: Cell) -> bool {
        let slot = owner.slot().wrapping_sub(1);
        if slot >= self.geo.slot_count() {
            return false;
        }
        // The owner word was read first. So a slot that is now free, or being filled by someone who has
        // not begun to claim, has moved on from that birth.
        let word = self.word(slot);
        !matches!(word.state(), State::Free | State::Writing { claiming: false, .. })
            && owner.ahead_of(self.mem.load(self.geo.slot(slot) + LIFE, Pair::Block)) == 0
            && !(self.mem.obeys(Rule::ReclaimOnAllocation) && self.reclaim(slot, word))
    }

    /// Claims `count` consecutive blocks for `owner`, and returns the first.
    pub(super) fn claim_blocks(&self, actor: &mut Actor, owner: Cell, count: u32, admission: Admission) -> Option<u32> {
        let spare = self.spare_blocks();
        self.try_lower(header::HEAP_DEBT, actor.number(), || {
            let mut verdicts = Verdicts::default();
            spare.clone().all(|block| self.free_block(block, &mut verdicts).is_some())
        });
        let in_debt = self.is_raised(header::HEAP_DEBT);
        if in_debt && !self.admits_blocks(count, admission) {
            return None;
        }
        // Small runs fill from one end and large ones from the other, so small ones leave the middle whole.
        let large = count >= spare.start.div_ceil(LARGE_SHARE).max(2);
        if let Some(first) = self.search_end(&mut actor.heap[usize::from(large)], owner, count, large) {
            return Some(first);
        }
        if !admission.may_borrow() || !(in_debt || self.admits_blocks(count, admission)) {
            return None;
        }
        let first = self.claim_run(spare, false, owner, count, &mut false)?;
        self.raise(header::HEAP_DEBT);
        Some(first)
    }

    /// Whether a push could claim `count` consecutive blocks now.
    pub(super) fn has_blocks_for(&self, count: u32, admission: Admission) -> bool {
        let (mut verdicts, mut run) = (Verdicts::default(), 0);
        let ends_run = |block| {
            run = if self.free_block(block, &mut verdicts).is_some() { run + 1 } else { 0 };
            run == count
        };
        (0..self.spare_blocks().start).any(ends_run)
            && (!self.is_raised(header::HEAP_DEBT) || self.admits_blocks(count, admission))
    }

    fn admits_blocks(&self, count: u32, admission: Admission) -> bool {
        let needed = admission.floor(self.geo.sizes().spare_blocks) + count as usize;
        let mut verdicts = Verdicts::default();
        let mut free =
            (0..self.geo.block_count()).rev().filter(|&block| self.free_block(block, &mut verdicts).is_some());
        !self.mem.obeys(Rule::KeepReserve) || free.nth(needed - 1).is_some()
    }

    /// Next fit, within a reach from one end that doubles when it is too small and halves when it is roomy.
    fn search_end(&self, cursor: &mut HeapCursor, owner: Cell, count: u32, from_top: bool) -> Option<u32> {
        let blocks = self.spare_blocks().start;
        let least = (blocks / NEAR_SHARE).max(count).min(blocks);
        cursor.reach = cursor.reach.max(least);
        let mut from_start = cursor.next == 0;
        loop {
            let span = if from_top { blocks - cursor.reach..blocks - cursor.next } else { cursor.next..cursor.reach };
            if let Some(first) = self.claim_run(span, from_top, owner, count, &mut cursor.crowded) {
                cursor.next = if from_top { blocks - first } else { first + count };
                return Some(first);
            }
            if !from_start {
                if !cursor.crowded {
                    cursor.reach = (cursor.reach / 2).max(least);
                }
                (cursor.next, cursor.crowded, from_start) = (0, false, true);
            } else if cursor.reach < blocks {
                cursor.next = cursor.reach.saturating_sub(count);
                cursor.reach = (2 * cursor.reach).min(blocks);
            } else {
                cursor.next = 0;
                return None;
            }
        }
    }

    /// Claims the first free run of `count` blocks in `span`, counting from its top or its bottom.
    fn claim_run(&self, span: Range<u32>, from_top: bool, owner: Cell, count: u32, crowded: &mut bool) -> Option<u32> {
        let mut verdicts = Verdicts::default();
        let mut run = 0;
        for step in 0..span.len() as u32 {
            let block = if from_top { span.end - 1 - step } else { span.start + step };
            run = if self.free_block(block, &mut verdicts).is_some() { run + 1 } else { 0 };
            if run == count {
                let first = if from_top { block } else { block + 1 - count };
                if self.take_run(first..first + count, owner, &mut verdicts) {
                    return Some(first);
                }
                run = 0;
            }
            *crowded |= run == 0;
        }
        None
    }

    fn take_run(&self, run: Range<u32>, owner: Cell, verdicts: &mut Verdicts) -> bool {
        for block in run.clone() {
            let taken = self
                .free_block(block, verdicts)
                .is_some_and(|old| self.mem.cas(self.geo.owner(block), old, owner.0, Pair::Block).is_ok());
            if !taken {
                if block > run.start && self.mem.obeys(Rule::GiveBackPartialRun) {
                    self.release_blocks(run.start..block, owner);
                }
                return false;
            }
        }
        true
    }

    /// Frees blocks ahead of their owner's end. Nobody may still read them.
    pub(super) fn release_blocks(&self, run: Range<u32>, owner: Cell) {
        for block in run {
            _ = self.mem.cas(self.geo.owner(block), owner.0, 0, Pair::Block);
        }
        self.mem.barrier(Barrier::Sleep);
        self.ring(Bell::ROOM);
    }

    /// Whether every block of `run` names `owner`.
    pub(super) fn owns_blocks(&self, mut run: Range<u32>, owner: Cell) -> bool {
        run.all(|block| self.mem.load(self.geo.owner(block), Pair::Block) == owner.0)
    }
}
