//! Handing out slots, taking them back, and the hints that let `Full` need no scan.
//!
//! For each priority a producer has a [`Stretch`] of slots that it tries next. It has no hold on them: they only keep
//! messages that will be taken one after another side by side.

use std::ops::Range;

use super::actor::Actor;
use super::conditions::Condition;
use super::flags::{Flag, checking};
use super::solo::{Domain, Swap};
use super::states::Front;
use super::totals::{Counter, Total};
use crate::engine::Machine;
use crate::engine::machine::{Barrier, Pair, Words};
use crate::engine::rules::Rule;
use crate::format::inside::{Slot, Stretch};
use crate::format::sizes::Sizes;
use crate::format::word::{Ending, State, Word};

/// The free hint of a group with no free or retired slot. Any other value means "maybe".
const NONE_FREE: u64 = 1;
const MAYBE_FREE: u64 = 0;
/// The groups that a producer looks at for one that is wholly free.
const GROUPS_TRIED: usize = 8;
/// Spins that a busy consumer needs, at most, to free a slot.
const GLANCE: u32 = 8;
/// The fewest and the most spins that let it get well ahead.
const DISTANCE: (u32, u32) = (256, 1024);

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
    /// Whether it may pause for a moment.
    patient: bool,
    /// Whether its blocks are admitted as an attachment's are.
    restores: bool,
    /// Whether it may pass a bar.
    overtakes: bool,
    /// Whether it does without its slot's home block.
    sparse: bool,
}

impl Admission {
    /// Results, updates and notes, which help messages on their way out.
    pub const ATTACHMENT: Self = Self { keep: 4, ..Self::EXCHANGE };
    /// A transaction that needs no more room than its input frees.
    pub const EXCHANGE: Self =
        Self { keep: 0, urgent: false, patient: false, restores: false, overtakes: false, sparse: false };

    /// A push with this priority.
    #[inline(always)]
    pub const fn push(priority: u8) -> Self {
        Self { keep: 8, urgent: priority == 10, ..Self::EXCHANGE }
    }

    /// The same, for a caller that would wait for room if it had to.
    #[inline(always)]
    pub const fn patient(self, patient: bool) -> Self {
        Self { patient, ..self }
    }

    /// The same, for a message that brings a note or is a dead letter. Notes may have taken half of the heap's reserve
    /// in the store that it comes from, so it may do the same here.
    #[inline(always)]
    pub const fn restoring(self, restores: bool) -> Self {
        Self { restores, ..self }
    }

    /// The same, for a push that would drop messages rather than wait. A bar must not make it do so.
    #[inline(always)]
    pub const fn overtaking(self, overtakes: bool) -> Self {
        Self { overtakes, ..self }
    }

    /// The same, for a push whose neighbours mostly need no block. Home blocks would then lie on many pages that are seldom used.
    #[inline(always)]
    pub const fn sparse(self, sparse: bool) -> Self {
        Self { sparse, ..self }
    }

    pub(super) const fn is_sparse(self) -> bool {
        self.sparse
    }

    pub(super) const fn overtakes(self) -> bool {
        self.overtakes
    }

    pub(super) const fn for_blocks(self) -> Self {
        if self.restores { Self::ATTACHMENT } else { self }
    }

    /// A transaction that grows the store, `depth` stages into a pipeline. Later stages get more of the
    /// reserve, so an earlier one cannot starve the stages that would drain it.
    pub const fn growth(depth: u8) -> Self {
        Self { keep: if depth < 4 { 5 - depth } else { 1 }, ..Self::EXCHANGE }
    }

    /// Whether the priority reserve may be used.
    pub const fn is_urgent(self) -> bool {
        self.urgent
    }

    pub(super) const fn may_borrow(self) -> bool {
        self.keep < 8
    }

    pub(super) const fn floor(self, reserve: u64) -> usize {
        (reserve * self.keep as u64 / 8) as usize
    }
}

view! {
    /// The free slots, and their hints.
    Slots, slots
}

impl<'a, M: Machine> Slots<'a, M> {
    fn spare(self) -> Range<u32> {
        let now = self.arena.now();
        now.capacity()..now.capacity() + now.sizes().spare_slots as u32
    }

    fn urgent(self) -> Range<u32> {
        let now = self.arena.now();
        now.capacity() + now.sizes().spare_slots as u32..now.slot_count()
    }

    /// A stretch that starts at the general slot which is nearest to `slot`, or that is empty if that is out of reach.
    pub fn stretch_at(self, slot: u32) -> Stretch {
        let next = slot % self.arena.reach().end().max(1);
        self.arena.geo.stretch(next..next + 1)
    }

    /// Has the actor's next search for a group start after that of `slot`.
    pub fn go_on_after(self, actor: &mut Actor, slot: u32) {
        actor.next_group = self.arena.geo.group_of(slot) + 1;
    }

    /// Makes `slot` `Writing` if that is quickly done, and leaves it as the actor's mark. The actor has joined the
    /// domain of claims. If this succeeds, no spare slot is in use.
    #[inline(always)]
    pub fn try_claim(self, actor: &Actor, slot: Slot) -> Option<Front<impl Words + use<'a, M>>> {
        let front = self.arena.states().front_of(slot);
        if !self.arena.states().try_claim(actor, front) {
            self.arena.solo().unmark(actor);
            return None;
        }
        Some(front)
    }

    /// Claims any free slot, and leaves it as the actor's mark. It tries `stretch` first.
    #[inline(always)]
    pub fn claim(self, actor: &mut Actor, stretch: &mut Stretch, admission: Admission) -> Option<u32> {
        let Some(slot) = stretch.first().filter(|&slot| self.try_claim(actor, slot).is_some()) else {
            return self.search(actor, stretch, admission);
        };
        stretch.pass(slot);
        Some(slot.number())
    }

    /// The same for any actor, which gets the slot's bit instead.
    pub fn claim_as_visitor(self, actor: &mut Actor, stretch: &mut Stretch, admission: Admission) -> Option<u32> {
        let solo = self.arena.solo();
        solo.begin_visit(actor, Domain::CLAIMS);
        let slot = self.claim(actor, stretch, admission);
        solo.end_visit(actor);
        slot
    }

    #[cold]
    #[inline(never)]
    fn search(self, actor: &mut Actor, stretch: &mut Stretch, admission: Admission) -> Option<u32> {
        let (arena, solo) = (self.arena, self.arena.solo());
        if let Some(next) = stretch.first().filter(|_| admission.patient && arena.flags().are_calm()) {
            self.keep_distance(next.number());
        }
        let found = self.search_everywhere(actor, stretch, admission);
        if found.is_none() {
            solo.unmark(actor);
        }
        found
    }

    /// Whether `stretch` seems to have so many free slots left. Slots are mostly freed in order, so it reads only the last.
    pub fn seems_to_have(self, stretch: &Stretch, count: u32) -> bool {
        stretch.numbers().nth(count as usize - 1).is_some_and(|last| self.arena.states().word(last) == Word::FREE)
    }

    /// Makes `stretch` one of the next few groups, if that seems wholly free and none of the actor's other priorities
    /// has it. The actor has joined the domain of claims, and may go solo there. If it `drops_back`, it lets a consumer
    /// that is at work on the next group get ahead. It says whether it has jumped to one that does not follow its last.
    pub fn renew(self, actor: &mut Actor, stretch: &mut Stretch, priority: u8, drops_back: bool) -> bool {
        let (geo, states, end) = (&self.arena.geo, self.arena.states(), self.arena.reach().end());
        self.arena.solo().offer(actor, Domain::CLAIMS);
        let last = std::mem::replace(&mut actor.groups[usize::from(priority) & 15], u32::MAX);
        let (groups, first) = (geo.groups(end), actor.next_group.min(geo.groups(end)));
        let is_free = |&group: &u32| {
            let slots = geo.group_slots(group, end);
            [slots.start, slots.end - 1].map(|slot| states.word(slot)) == [Word::FREE; 2]
                && !actor.groups.contains(&group)
        };
        let search = || (first..groups).chain(0..first).take(GROUPS_TRIED).find(is_free);
        let found = search().or_else(|| {
            let next = geo.group_slots(if first == groups { 0 } else { first }, end).start;
            (drops_back && self.keep_distance(next)).then(search)?
        });
        if let Some(group) = found {
            let slots = geo.group_slots(group, end);
            (*stretch, actor.next_group) = (geo.stretch(slots.clone()), group + 1);
            actor.groups[usize::from(priority) & 15] = group;
            self.arena.mem.prefetch::<0>(geo.front(slots.end + geo.sizes().group as u32 - 1), true);
        }
        found.is_some_and(|group| group != last.wrapping_add(1))
    }

    /// Spins in which a busy consumer frees many slots, but does not run out of messages.
    pub fn distance(self) -> u32 {
        (self.arena.now().capacity() / 16).clamp(DISTANCE.0, DISTANCE.1)
    }

    /// Drops back if a consumer is freeing the very slots that a producer wants next. Following that
    /// closely, each would pull cache lines from under the other. Says whether it did.
    fn keep_distance(self, slot: u32) -> bool {
        self.arena.mem.spin(GLANCE);
        let is_close = slot < self.arena.now().capacity() && self.arena.states().word(slot) == Word::FREE;
        if is_close {
            self.arena.mem.spin(self.distance());
        }
        is_close
    }

    fn search_everywhere(self, actor: &mut Actor, stretch: &mut Stretch, admission: Admission) -> Option<u32> {
        let flags = self.arena.flags();
        flags.try_lower(Flag::SlotDebt, actor.number(), || self.spare().all(|slot| self.is_vacant(slot)));
        let in_debt = flags.is_raised(Flag::SlotDebt);
        if !in_debt || self.admits(admission) {
            if let Some(slot) = self.search_general(actor, stretch) {
                return Some(slot);
            }
            if admission.may_borrow()
                && (in_debt || self.admits(admission))
                && let Some(slot) = self.claim_among(actor, self.spare())
            {
                flags.raise(Flag::SlotDebt);
                if self.arena.obeys(Rule::FlagEndsSolo) {
                    self.arena.solo().resign(actor, Domain::CLAIMS);
                }
                return Some(slot);
            }
        }
        if admission.urgent { self.claim_among(actor, self.urgent()) } else { None }
    }

    /// Tries the rest of the stretch, then each group in turn, and then slots that have not been in use.
    fn search_general(self, actor: &mut Actor, stretch: &mut Stretch) -> Option<u32> {
        let (geo, reach) = (&self.arena.geo, self.arena.reach());
        if let Some(slot) = self.claim_among(actor, stretch.numbers()) {
            stretch.pass(geo.slot(slot));
            return Some(slot);
        }
        loop {
            let end = reach.end();
            let (groups, first) = (geo.groups(end), actor.next_group.min(geo.groups(end)));
            for group in (first..groups).chain(0..first).filter(|&group| self.may_have_free(group)) {
                let slots = geo.group_slots(group, end);
                loop {
                    if let Some(slot) = self.claim_among(actor, slots.clone()) {
                        (*stretch, actor.next_group) = (geo.stretch(slot + 1..slots.end), group + 1);
                        return Some(slot);
                    }
                    if !self.mark_full(actor, group, &slots) {
                        break;
                    }
                }
            }
            self.scrub(reach.next_after(end));
            if !reach.extend(end) {
                return None;
            }
            actor.next_group = geo.group_of(end);
        }
    }

    /// Undoes any damage to slots that are about to come within reach, since no opener has checked them.
    fn scrub(self, slots: Range<u32>) {
        let (geo, states) = (&self.arena.geo, self.arena.states());
        for slot in slots.clone().filter(|&slot| slot >= Sizes::WINDOW as u32) {
            let word = states.word(slot);
            // A claim follows the reach's extension, so a word that was read before that is no claim's.
            if word != Word::FREE && !self.arena.reach().covers(slot) {
                states.discard(slot, word);
            }
            if (slot == slots.start || slot.is_multiple_of(geo.sizes().group as u32))
                && !self.may_have_free(geo.group_of(slot))
            {
                self.hint_vacancy(geo.slot(slot), Swap::Locked);
            }
        }
    }

    /// Does that before the capacity grows, which brings all the slots that the store has had within reach.
    pub fn scrub_rest(self) {
        self.scrub(self.arena.reach().end()..self.arena.now().capacity());
    }

    fn claim_among(self, actor: &Actor, mut slots: Range<u32>) -> Option<u32> {
        let states = self.arena.states();
        slots.find(|&slot| self.is_vacant(slot) && states.claim(actor, states.front(slot)))
    }

    /// The general slots that may be free.
    fn candidates(self) -> impl Iterator<Item = u32> + use<'a, M> {
        let (geo, end) = (&self.arena.geo, self.arena.reach().end());
        let groups = (0..geo.groups(end)).filter(move |&group| self.may_have_free(group));
        (end..self.arena.now().capacity()).chain(groups.flat_map(move |group| geo.group_slots(group, end)))
    }

    /// Whether a push could claim a slot now. It writes nothing unless it can reclaim one.
    pub fn has_one_for(self, admission: Admission) -> bool {
        let admitted = || !self.arena.flags().is_raised(Flag::SlotDebt) || self.admits(admission);
        (self.candidates().any(|slot| self.is_vacant(slot)) && admitted())
            || (admission.urgent && self.urgent().any(|slot| self.is_vacant(slot)))
    }

    /// Whether `count` slots are free, beyond the whole reserve.
    pub fn has_free(self, count: usize) -> bool {
        let mut free = self.spare().chain(self.candidates()).filter(|&slot| self.is_vacant(slot));
        free.nth(self.spare().len() + count - 1).is_some()
    }

    /// Whether more slots are free than `admission` must leave.
    fn admits(self, admission: Admission) -> bool {
        let floor = admission.floor(self.arena.geo.sizes().spare_slots);
        !self.arena.obeys(Rule::KeepReserve)
            || self.spare().chain(self.candidates()).filter(|&slot| self.is_vacant(slot)).nth(floor).is_some()
    }

    fn may_have_free(self, group: u32) -> bool {
        self.arena.mem.load(self.arena.geo.free_hint(group), Pair::Hint) != NONE_FREE
    }

    /// Whether allocators would come upon `slot` if it were free.
    pub fn is_findable(self, slot: u32) -> bool {
        slot >= self.arena.now().capacity() || self.may_have_free(self.arena.geo.group_of(slot))
    }

    /// Marks a group as having no free slot. Returns true if it is worth another look at `searched`.
    ///
    /// A group stays "maybe" while it has a slot that is retired, withheld or out of reach, so that allocators keep trying.
    /// So does one that growth would lengthen.
    fn mark_full(self, actor: &Actor, group: u32, searched: &Range<u32>) -> bool {
        let (mem, geo) = (&self.arena.mem, &self.arena.geo);
        let (hint, mine) = (geo.free_hint(group), checking(actor.number()));
        let is_unused = |slot| matches!(self.arena.states().get(slot), State::Free | State::Retired { .. });
        let slots = geo.group_slots(group, self.arena.now().capacity());
        let has_unused = || slots.clone().any(is_unused);
        if has_unused() || (M::GROWS && slots.len() < geo.sizes().group as usize) {
            let is_claimable = |slot| self.arena.states().word(slot) == Word::FREE && !self.is_marked(slot);
            return searched.clone().any(is_claimable);
        }
        if !self.arena.obeys(Rule::CheckBeforeLowering) {
            mem.store(hint, NONE_FREE, Pair::Hint);
            return false;
        }
        // A CAS, so that it acquires what a solo consumer did before it stored the hint.
        if mem.cas(hint, mem.load(hint, Pair::Relaxed), mine, Pair::Hint).is_err() {
            return true;
        }
        mem.barrier_after_cas(Barrier::Hint);
        has_unused() || mem.cas(hint, mine, NONE_FREE, Pair::Hint).is_err()
    }

    /// Whether some actor has marked `slot` as the one that it is claiming or filling.
    pub fn is_marked(self, slot: u32) -> bool {
        self.arena.peers().actors().any(|actor| self.arena.solo().claimed_by(actor) == Some(slot))
    }

    /// Whether a slot is free, once it has been reclaimed if it can be.
    #[inline(always)]
    fn is_vacant(self, slot: u32) -> bool {
        let word = self.arena.states().word(slot);
        word == Word::FREE || (self.arena.obeys(Rule::ReclaimOnAllocation) && self.reclaim(slot, word))
    }

    /// Frees a slot if `word`, just read from it, is `Retired` and no row has its bit.
    #[inline(always)]
    pub(super) fn reclaim(self, slot: u32, word: Word) -> bool {
        matches!(word.state(), State::Retired { .. }) && self.reclaim_retired(slot, word)
    }

    #[inline(never)]
    fn reclaim_retired(self, slot: u32, word: Word) -> bool {
        if self.arena.obeys(Rule::ReclaimChecksRows) && self.arena.rows().users(slot).next().is_some() {
            return false;
        }
        let freed = self.arena.states().reclaim(self.arena.states().front(slot), word);
        if freed {
            self.vacated(slot);
        }
        freed || self.arena.states().word(slot) == Word::FREE
    }

    /// Tells allocators that a CAS has just made `slot` free or retired.
    pub fn vacated(self, slot: u32) {
        self.hint_vacancy(self.arena.geo.slot(slot), Swap::Locked);
        self.arena.conditions().signal_after_barrier(Condition::ROOM);
    }

    #[inline(always)]
    fn hint_vacancy(self, slot: Slot, swap: Swap) {
        let (mem, geo) = (&self.arena.mem, &self.arena.geo);
        let hint = mem.inside(geo.free_hint_of(slot));
        if swap == Swap::Plain {
            if self.arena.obeys(Rule::SoloAlwaysHints) || hint.load(0, Pair::Hint) != MAYBE_FREE {
                hint.store(0, MAYBE_FREE, Pair::Hint);
            }
            return mem.light_barrier(Barrier::Sleep);
        }
        // This also stands for `Barrier::Sleep`, when the hint needs no change.
        mem.barrier_after_cas(Barrier::Hint);
        if hint.load(0, Pair::Hint) != MAYBE_FREE {
            hint.store(0, MAYBE_FREE, Pair::Hint);
            mem.barrier(Barrier::Sleep);
        }
    }

    /// Frees a slot that `actor` holds in `queue` and that is not pinned, and ends its use. If this gives false, nothing has changed.
    #[inline(always)]
    pub fn free_held(self, actor: &Actor, queue: u16, slot: u32) -> bool {
        let front = self.arena.states().front(slot);
        let swap = self.arena.states().finish(actor, queue, front);
        self.end_finish(actor, front.slot, swap, || self.arena.totals().count(actor, queue, Total::Finished))
    }

    /// The same for an actor that is not in the queue's domain. No solo actor changes a word that names another.
    #[inline(always)]
    pub fn free_handed(self, actor: &Actor, queue: u16, slot: u32) -> bool {
        let front = self.arena.states().front(slot);
        let swap = self.arena.states().finish_handed(actor, queue, front);
        self.end_finish(actor, front.slot, swap, || self.arena.totals().count_handed(queue))
    }

    /// The same, if the message is in the queue of the actor's note, and it is still solo there.
    #[inline(always)]
    pub fn free_solo(self, actor: &Actor, slot: Slot) -> bool {
        let count = || self.arena.totals().tick(Counter(actor.note.finishes));
        match self.arena.states().finish_solo(actor, self.arena.states().front_of(slot)) {
            true => self.end_finish(actor, slot, Swap::Plain, count),
            false => self.end_finish(actor, slot, Swap::Failed, count),
        }
    }

    #[inline(always)]
    fn end_finish(self, actor: &Actor, slot: Slot, swap: Swap, count: impl FnOnce()) -> bool {
        if swap == Swap::Failed {
            self.arena.solo().unmark(actor);
            return false;
        }
        count();
        self.hint_vacancy(slot, swap);
        self.arena.solo().unmark(actor);
        self.arena.rows().leave_last(actor, slot);
        // Signalling last also serves a producer that has waited for this bit to go. See `depart`.
        self.arena.conditions().signal_after_barrier(Condition::ROOM);
        true
    }

    /// Ends the message in a slot whose word is exactly `from`. The caller owns that word, or has pinned it.
    pub fn end_exactly(self, slot: u32, from: Word, ending: Ending, result: u32) -> Result<(), Word> {
        self.arena.states().end(slot, from, ending, result)?;
        self.vacated(slot);
        if from.is_pinned() {
            self.arena.conditions().conclude(slot);
        }
        Ok(())
    }

    /// The same, whatever others have [added](Word::continues) to the word since.
    pub fn end(self, slot: u32, mut from: Word, ending: Ending, result: u32) -> bool {
        loop {
            match self.end_exactly(slot, from, ending, result) {
                Err(found) if found.continues(from) => from = found,
                ended => return ended.is_ok(),
            }
        }
    }

    /// Frees a slot of the caller's that never held an accepted message. Its heap blocks go with it.
    pub fn discard(self, slot: u32) {
        self.discard_quietly(slot);
        self.arena.conditions().signal_after_barrier(Condition::ROOM);
    }

    /// The same, without waking producers.
    pub fn discard_quietly(self, slot: u32) {
        let states = self.arena.states();
        if states.discard(slot, states.word(slot)) {
            self.hint_vacancy(self.arena.geo.slot(slot), Swap::Locked);
        }
    }

    /// Clears the mark of a pusher that has published `slot`.
    ///
    /// If the pusher lingered, the slot may be free again, and only the mark have kept a sleeping producer from it.
    #[inline(always)]
    pub fn end_claim(self, actor: &Actor, slot: u32) {
        self.arena.solo().unmark(actor);
        // With no barrier, as in `depart`.
        if self.arena.conditions().has_sleepers(Condition::ROOM) {
            self.signal_if_free(slot);
        }
    }

    #[cold]
    #[inline(never)]
    fn signal_if_free(self, slot: u32) {
        if self.arena.states().word(slot) == Word::FREE && self.arena.obeys(Rule::SignalAfterMark) {
            self.arena.conditions().signal(Condition::ROOM);
        }
    }

    /// Ends a use of `slot` that was no pin. It is cheaper than [`Slots::unpin`].
    ///
    /// While the actor lingered, a pinned message may have ended in that slot, and only the bit kept it from being
    /// freed. Allocators will find that, but not while they sleep.
    pub fn depart(self, actor: &mut Actor, slot: u32) {
        self.arena.rows().leave(actor, slot);
        self.after_departure(slot);
    }

    /// The same, where the use is known to be its only one.
    #[inline(always)]
    pub fn depart_first(self, actor: &Actor, slot: Slot) {
        self.arena.rows().leave_last(actor, slot);
        self.after_departure(slot.number());
    }

    #[inline(always)]
    fn after_departure(self, slot: u32) {
        // Relaxed, and with no barrier: a miss by a few instructions costs one bounded sleep.
        if self.arena.conditions().has_sleepers(Condition::ROOM) && self.arena.obeys(Rule::ReclaimForSleepers) {
            self.reclaim_unused(slot);
        }
    }

    #[inline(never)]
    fn reclaim_unused(self, slot: u32) {
        self.arena.mem.barrier(Barrier::Unpin);
        self.reclaim(slot, self.arena.states().word(slot));
    }

    /// Ends a use of `slot`, and frees it if it is retired and that was the last use by anyone.
    pub fn unpin(self, actor: &mut Actor, slot: u32) {
        self.arena.rows().leave(actor, slot);
        self.arena.mem.barrier(Barrier::Unpin);
        if self.arena.obeys(Rule::ReclaimAfterUnpin) {
            self.reclaim(slot, self.arena.states().word(slot));
        }
    }

    /// The same for the actor's only use of a slot that it has just made `retired`, and has told no allocator of.
    ///
    /// Nobody can pin it any more. So if no other row has its bit, the actor frees it before it leaves, and needs no barrier.
    #[inline(always)]
    pub fn free_retired(self, actor: &Actor, front: Front<impl Words>, retired: Word) {
        let (arena, slot) = (self.arena, front.number());
        let is_alone = arena.rows().is_only_user(actor, front.slot) || !arena.obeys(Rule::ReclaimChecksRows);
        let is_freed = is_alone && arena.states().reclaim(front, retired);
        self.hint_vacancy(front.slot, Swap::Locked);
        arena.rows().leave_last(actor, front.slot);
        if !is_freed {
            self.reclaim_unused(slot);
        }
        arena.conditions().signal_after_barrier(Condition::ROOM);
    }

    /// Runs `work` with the bit of `slot`, as between an [entry](super::rows::Rows::enter) and an [unpin](Self::unpin).
    pub fn visit(self, actor: &Actor, slot: u32, work: impl FnOnce()) {
        let is_first = self.arena.rows().enter_first(actor, self.arena.geo.slot(slot));
        work();
        if is_first {
            self.arena.rows().leave_last(actor, self.arena.geo.slot(slot));
            self.arena.mem.barrier(Barrier::Unpin);
            self.reclaim(slot, self.arena.states().word(slot));
        }
    }

    /// For a rebuild: any group may have a free slot.
    pub fn reset(self) {
        let geo = &self.arena.geo;
        (0..geo.groups(self.arena.now().slot_count()))
            .for_each(|group| super::put(&self.arena.mem, geo.free_hint(group), MAYBE_FREE));
    }
}
