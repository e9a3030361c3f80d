//! Heap blocks.
//!
//! A block's owner word names a slot and a birth. The block is free once that slot no longer holds
//! that birth, so freeing a slot frees its blocks in the same step and no crash can leak one.
//!
//! Content takes one run of blocks if there is one. Otherwise it lies *in pieces*: several runs, in rising order, each
//! with a [`Link`] to the next. So a few messages that stay cost their own size, and keep nothing else out.

use std::ops::Range;

use super::actor::{Actor, HeapCursor};
use super::conditions::Condition;
use super::flags::Flag;
use super::slots::Admission;
use super::turns::Line;
use crate::engine::Machine;
use crate::engine::machine::{Pair, Words};
use crate::engine::rules::Rule;
use crate::format::cell::Cell;
use crate::format::record::{Blocks, Identity, Link};
use crate::format::word::{State, Word};

/// A run that takes this share of the heap, or more, is large.
const LARGE_SHARE: u32 = 64;
/// A cursor's span never falls below this share of the heap. With less, a producer writes lines that are still in the
/// consumer's own cache, which is slow. With more, a few messages that stay leave less of the heap in one piece.
const NEAR_SHARE: u32 = 8;
/// Bytes of a piece that its link takes.
pub(super) const LINK_BYTES: usize = 8;

/// The owner word for the blocks of a message. It is never zero.
#[inline(always)]
const fn owner(identity: Identity) -> Cell {
    Cell::new(identity.birth, identity.slot + 1)
}

/// What a claim is for.
#[derive(Clone, Copy, Debug)]
pub struct Need {
    /// The message that is to own the blocks.
    pub identity: Identity,
    /// Words at the start that come before any link.
    pub prefix: usize,
    /// Bytes in all, with those words.
    pub bytes: usize,
    /// How much of the reserve it may use.
    pub admission: Admission,
}

/// Spares one search from asking about the same owner for each block of its run.
#[derive(Default)]
struct Memo {
    /// The last owner found to be over. Births do not repeat, so that stays true.
    over: u64,
    /// The last owner found not to be. If it ends meanwhile, its blocks wait for the next search.
    alive: u64,
}

view! {
    /// The heap's owner words.
    Heap, heap
}

impl<'a, M: Machine> Heap<'a, M> {
    fn general(self) -> Range<u32> {
        0..self.arena.now().sizes().blocks as u32
    }

    fn spare(self) -> Range<u32> {
        let now = self.arena.now();
        now.sizes().blocks as u32..now.block_count()
    }

    /// Whether `block` lies right after the one before it. The first of a stage does not.
    fn adjoins(self, block: u32) -> bool {
        block != 0 && block < self.arena.geo.adjoining(block - 1)
    }

    /// The owner word of `block`, if the block is free.
    #[inline]
    fn free_block(self, block: u32, memo: &mut Memo) -> Option<u64> {
        let word = self.arena.mem.load(self.arena.geo.owner(block), Pair::Block);
        if word != 0 && word != memo.over {
            if word == memo.alive || self.still_owns(Cell(word)) {
                memo.alive = word;
                return None;
            }
            memo.over = word;
        }
        Some(word)
    }

    /// For each of `blocks`, whether it is free.
    fn vacancies<I: Iterator<Item = u32>>(self, blocks: I) -> impl Iterator<Item = bool> + use<'a, M, I> {
        let mut memo = Memo::default();
        blocks.map(move |block| self.free_block(block, &mut memo).is_some())
    }

    fn still_owns(self, owner: Cell) -> bool {
        let reclaims =
            |word| self.arena.obeys(Rule::ReclaimOnAllocation) && self.arena.slots().reclaim(owner.slot() - 1, word);
        self.holder(owner).is_some_and(|word| !reclaims(word))
    }

    /// The word of the slot that `owner` names, if that still has the message.
    fn holder(self, owner: Cell) -> Option<Word> {
        let (arena, slot) = (self.arena, owner.slot().wrapping_sub(1));
        if !arena.has_slot(slot) {
            return None;
        }
        // The owner word was read first. So a slot that is now free, or being filled by someone who has
        // not begun to claim, has moved on from that birth.
        let word = arena.states().word(slot);
        let has_it = !matches!(word.state(), State::Free | State::Writing { claiming: false, .. })
            && owner.ahead_of(arena.headers().life(slot)) == 0;
        has_it.then_some(word)
    }

    /// Claims blocks for a new message's content. Content that needs one mostly tries its slot's home block first.
    #[inline(always)]
    pub fn claim_content(
        self,
        actor: &mut Actor,
        identity: Identity,
        bytes: usize,
        admission: Admission,
    ) -> Option<Blocks> {
        let tries_home = bytes <= self.arena.geo.sizes().block_size as usize && !admission.is_sparse();
        let home = if tries_home { self.claim_home(identity) } else { None };
        home.or_else(|| self.claim(actor, Need { identity, prefix: 0, bytes, admission }))
    }

    /// Claims the home block of a new message. If the slot's last message had that, it is known to be free without a
    /// look at any other slot.
    #[inline(always)]
    pub fn claim_home(self, identity: Identity) -> Option<Blocks> {
        let (arena, home) = (self.arena, self.arena.geo.home_block(identity.slot));
        if arena.flags().is_raised(Flag::HeapDebt) {
            return None;
        }
        let word = arena.mem.words(arena.geo.owner(home));
        let old = Cell(word.load(0, Pair::Block));
        let is_free = old.slot() == identity.slot + 1 || old.0 == 0 || !self.still_owns(old);
        let is_claimed = is_free && word.cas(0, old.0, owner(identity).0, Pair::Block).is_ok();
        is_claimed.then_some(Blocks { first: home + 1, in_pieces: false, at_home: true })
    }

    /// Claims blocks: one run if there is one, and otherwise pieces. A push heeds the producers that wait.
    #[inline(never)]
    pub fn claim(self, actor: &mut Actor, need: Need) -> Option<Blocks> {
        let (turns, number) = (self.arena.turns(), actor.number());
        let need = Need { admission: need.admission.for_blocks(), ..need };
        let is_barred = || !need.admission.overtakes() && turns.barred_by().is_some_and(|holder| holder != number);
        if !need.admission.may_borrow() && (is_barred() || turns.rules_out(turns.blocks(need.bytes))) {
            return None;
        }
        let blocks = self.search(actor, need)?;
        turns.lift(number);
        turns.release(number, Line::Heap);
        Some(blocks)
    }

    #[inline(always)]
    fn search(self, actor: &mut Actor, need: Need) -> Option<Blocks> {
        let (flags, count) = (self.arena.flags(), self.arena.geo.blocks_for(need.bytes) as u32);
        let (owner, admission) = (owner(need.identity), need.admission);
        let whole = |first: u32| Blocks { first: first + 1, ..Blocks::default() };
        let is_over = || self.arena.turns().barred_by().is_none() && self.vacancies(self.spare()).all(|free| free);
        flags.try_lower(Flag::HeapDebt, actor.number(), is_over);
        let in_debt = flags.is_raised(Flag::HeapDebt);
        if in_debt && !self.admits(count, admission) {
            return None;
        }
        // Small runs fill from one end and large ones from the other, so small ones leave the middle whole.
        let large = count >= self.general().end.div_ceil(LARGE_SHARE).max(2);
        let found = self.search_end(&mut actor.heap[usize::from(large)], owner, count, large).map(whole);
        if let found @ Some(_) = found.or_else(|| self.claim_pieces(self.general(), need)) {
            return found;
        }
        if !admission.may_borrow() || !(in_debt || self.admits(count, admission)) {
            return None;
        }
        let found = self.claim_run(self.spare(), false, owner, count, &mut false).map(whole);
        let found = found.or_else(|| self.claim_pieces(0..self.spare().end, need))?;
        flags.raise(Flag::HeapDebt);
        Some(found)
    }

    /// Whether a push could claim blocks for `bytes` now.
    pub fn has_room_for(self, bytes: usize, admission: Admission) -> bool {
        let (count, mut run) = (self.arena.geo.blocks_for(bytes) as u32, 0);
        let ends_run = |(free, block): (bool, u32)| {
            run = if free { if self.adjoins(block) { run + 1 } else { 1 } } else { 0 };
            run == count
        };
        (self.vacancies(self.general()).zip(0..).any(ends_run) || self.has_pieces_for(self.general(), bytes))
            && (!self.arena.flags().is_raised(Flag::HeapDebt) || self.admits(count, admission.for_blocks()))
    }

    /// How many blocks are in use, and how many of those by messages that were born by `time`.
    pub fn usage(self, time: u64) -> (u32, u32) {
        let (arena, mut memo, mut last) = (self.arena, Memo::default(), (0, false));
        let (mut used, mut older) = (0, 0);
        for block in 0..self.spare().end {
            if self.free_block(block, &mut memo).is_none() {
                if last.0 != memo.alive {
                    last = (memo.alive, arena.headers().get(Cell(memo.alive).slot() - 1).born() <= time);
                }
                (used, older) = (used + 1, older + u32::from(last.1));
            }
        }
        (used, older)
    }

    fn admits(self, count: u32, admission: Admission) -> bool {
        let needed = admission.floor(self.arena.now().sizes().spare_blocks) + count as usize;
        let mut free = self.vacancies((0..self.spare().end).rev()).filter(|&free| free);
        !self.arena.obeys(Rule::KeepReserve) || free.nth(needed - 1).is_some()
    }

    /// Next fit, within a span from one end that doubles when it is too small and halves when it is roomy.
    fn search_end(self, cursor: &mut HeapCursor, owner: Cell, count: u32, from_top: bool) -> Option<u32> {
        let blocks = self.general().end;
        let least = (blocks / NEAR_SHARE).max(count).min(blocks);
        cursor.span = cursor.span.max(least);
        let mut from_start = cursor.next == 0;
        loop {
            let span = if from_top { blocks - cursor.span..blocks - cursor.next } else { cursor.next..cursor.span };
            if let Some(first) = self.claim_run(span, from_top, owner, count, &mut cursor.crowded) {
                cursor.next = if from_top { blocks - first } else { first + count };
                return Some(first);
            }
            if !from_start {
                if !cursor.crowded {
                    cursor.span = (cursor.span / 2).max(least);
                }
                (cursor.next, cursor.crowded, from_start) = (0, false, true);
            } else if cursor.span < blocks {
                cursor.next = cursor.span.saturating_sub(count);
                cursor.span = (2 * cursor.span).min(blocks);
            } else {
                cursor.next = 0;
                return None;
            }
        }
    }

    /// Claims the first free run of `count` blocks in `span`, counting from its top or its bottom.
    fn claim_run(self, span: Range<u32>, from_top: bool, owner: Cell, count: u32, crowded: &mut bool) -> Option<u32> {
        let (mut memo, mut run) = (Memo::default(), 0);
        for step in 0..span.len() as u32 {
            let block = if from_top { span.end - 1 - step } else { span.start + step };
            let follows = self.adjoins(block + u32::from(from_top));
            run = if self.free_block(block, &mut memo).is_some() { if follows { run + 1 } else { 1 } } else { 0 };
            if run == count {
                let first = if from_top { block } else { block + 1 - count };
                let taken =
                    (first..first + count).take_while(|&block| self.take_block(block, owner, &mut memo)).count() as u32;
                if taken == count {
                    return Some(first);
                }
                if taken != 0 && self.arena.obeys(Rule::GiveBackPartialRun) {
                    self.give_back(first..first + taken, owner);
                }
                run = 0;
            }
            *crowded |= run == 0;
        }
        None
    }

    fn take_block(self, block: u32, owner: Cell, memo: &mut Memo) -> bool {
        let take = |old| self.arena.mem.cas(self.arena.geo.owner(block), old, owner.0, Pair::Block).is_ok();
        self.free_block(block, memo).is_some_and(take)
    }

    /// Whether the free blocks of `span` would hold `bytes` in pieces. What needs one block has no use for them.
    fn has_pieces_for(self, span: Range<u32>, bytes: usize) -> bool {
        let (block_size, mut room, mut in_piece) = (self.arena.geo.sizes().block_size as usize, 0, false);
        let is_enough = |(free, block): (bool, u32)| {
            room += if free { block_size - if in_piece && self.adjoins(block) { 0 } else { LINK_BYTES } } else { 0 };
            in_piece = free;
            room >= bytes
        };
        bytes > block_size && self.vacancies(span.clone()).zip(span).any(is_enough)
    }

    /// Claims the lowest free blocks of `span`, and links them.
    fn claim_pieces(self, span: Range<u32>, need: Need) -> Option<Blocks> {
        if !self.has_pieces_for(span.clone(), need.bytes) {
            return None;
        }
        let (geo, owner, mut memo) = (&self.arena.geo, owner(need.identity), Memo::default());
        let (mut first, mut piece, mut room) = (None, 0..0, 0);
        let link = |first: u32, piece: &Range<u32>, next: u32| {
            let at = geo.block(piece.start) + if piece.start == first { need.prefix } else { 0 };
            self.arena.mem.store(at, Link { blocks: piece.len() as u32, next }.encode(), Pair::Relaxed);
        };
        for block in span.filter(|&block| self.take_block(block, owner, &mut memo)) {
            if piece.is_empty() || piece.end != block || !self.adjoins(block) {
                first.into_iter().for_each(|first| link(first, &piece, block));
                (piece.start, room) = (block, room - LINK_BYTES as isize);
            }
            (first, piece.end, room) = (first.or(Some(block)), block + 1, room + geo.sizes().block_size as isize);
            if room >= need.bytes as isize {
                break;
            }
        }
        let first = first?;
        link(first, &piece, 0);
        if room < need.bytes as isize {
            self.pieces(first, need.prefix).for_each(|piece| self.give_back(piece, owner));
            return None;
        }
        Some(Blocks { first: first + 1, in_pieces: true, at_home: false })
    }

    /// The pieces that start at block `first`, up to any link that makes no sense. Each link is read before its piece comes.
    pub(super) fn pieces(self, first: u32, prefix: usize) -> impl Iterator<Item = Range<u32>> + use<'a, M> {
        let (geo, mut next) = (&self.arena.geo, Some((first, prefix)));
        std::iter::from_fn(move || {
            let (start, prefix) = next.take().filter(|&(start, _)| start < self.arena.now().block_count())?;
            let link = Link::decode(self.arena.mem.load(geo.block(start) + prefix, Pair::Relaxed));
            let end = Some(start + link.blocks).filter(|&end| end > start && end <= geo.adjoining(start))?;
            next = (link.next >= end).then_some((link.next, 0));
            Some(start..end)
        })
    }

    /// For each block in use, the slot of its owner.
    pub fn owners(self) -> impl Iterator<Item = u32> + use<'a, M> {
        let (arena, mut alive) = (self.arena, 0);
        (0..arena.now().block_count()).filter_map(move |block| {
            let owner = Cell(arena.mem.load(arena.geo.owner(block), Pair::Block));
            if owner.0 != 0 && owner.0 != alive && self.holder(owner).is_some() {
                alive = owner.0;
            }
            (owner.0 != 0 && owner.0 == alive).then(|| owner.slot() - 1)
        })
    }

    /// How many blocks are in use.
    pub fn used(self) -> usize {
        self.owners().count()
    }

    /// Frees blocks ahead of their owner's end. Nobody may still read them.
    pub fn release(self, run: Range<u32>, identity: Identity) {
        self.give_back(run, owner(identity));
    }

    /// Keeps as many of `runs` as hold `bytes`, and frees the rest. They are the blocks of content that the caller is writing.
    pub fn shrink(self, runs: &[Range<u32>], in_pieces: bool, mut bytes: usize, identity: Identity) {
        let (geo, link) = (&self.arena.geo, if in_pieces { LINK_BYTES } else { 0 });
        for run in runs {
            let blocks = if bytes == 0 { 0 } else { geo.blocks_for(link + bytes).min(run.len()) as u32 };
            bytes = (link + bytes).saturating_sub((blocks as usize * geo.sizes().block_size as usize).max(link));
            if in_pieces && blocks != 0 && bytes == 0 {
                self.arena.mem.store(geo.block(run.start), Link { blocks, next: 0 }.encode(), Pair::Relaxed);
            }
            if run.start + blocks < run.end {
                self.release(run.start + blocks..run.end, identity);
            }
        }
    }

    fn give_back(self, run: Range<u32>, owner: Cell) {
        for block in run {
            _ = self.arena.mem.cas(self.arena.geo.owner(block), owner.0, 0, Pair::Block);
        }
        self.arena.conditions().signal(Condition::ROOM);
    }

    /// Whether every block of `runs` names the message.
    pub fn are_owned(self, runs: &[Range<u32>], identity: Identity) -> bool {
        let is_owned = |block| self.arena.mem.load(self.arena.geo.owner(block), Pair::Block) == owner(identity).0;
        runs.iter().cloned().flatten().all(is_owned)
    }

    /// For a rebuild or a migration: gives `block` to a message, or to none.
    pub fn restore(self, block: u32, identity: Option<Identity>) {
        super::put(&self.arena.mem, self.arena.geo.owner(block), identity.map_or(0, |identity| owner(identity).0));
    }
}
