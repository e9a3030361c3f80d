//! Rebuilding everything from the slots, after a power cut, a copy or damage. Nobody else is attached.
//!
//! Each 64-byte line may hold any value that it had since the last sync. So a slot's front and its back may be from
//! different moments. The checksum says whether they are one message's, and the owner words whether its blocks still
//! are. Where the two disagree about that message, its state word decides. Positions are never changed, so a rebuild that is
//! cut short can simply be run again.

use super::retie::Candidates;
use crate::engine::parts::actor::Actor;
use crate::engine::parts::disk::Site;
use crate::engine::rules::Rule;
use crate::engine::{Fault, Machine};
use crate::format::checksum::UNCHECKED;
use crate::format::record::{Counts, GROUPED, Head, IMPORTED, NOTE_IN_SLOT, Remark, TIED};
use crate::format::word::{ASIDE, Ending, KEPT_BIRTH, Move, Place, RANK, Reason, State, Verb, Word};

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

/// What a pass over the slots gathers.
struct Sifted {
    report: Rebuilt,
    /// For each queue and level, the position after the highest rank in use.
    ends: Vec<[Option<u64>; 16]>,
    /// The same for order stamps.
    order: Option<u64>,
    /// For each block, whether a kept message uses it.
    used: Vec<bool>,
    /// The slots that some actor was in the middle of.
    unfinished: Vec<u32>,
}

/// Raises `end` past `rank`. Rebuilt counters start a whole range up, so that every rank widens to a positive number.
fn extend(end: &mut Option<u64>, rank: u64) {
    let rank = RANK.widen(rank, end.unwrap_or(RANK.max() + 1 + rank));
    *end = Some(end.unwrap_or(0).max(rank + 1));
}

view! {
    /// Rebuilding a store.
    Rebuilds, rebuilds
}

impl<M: Machine> Rebuilds<'_, M> {
    /// Makes a new, zeroed store whole, as one that lives at `site`.
    pub fn format(self, site: Site) {
        self.arena.reach().reset(0);
        self.arena.disk().settle_in(site);
    }

    /// Rebuilds the store. `progress` hears of each slot sifted.
    pub fn run(self, site: Site, mut progress: impl FnMut(u32)) -> Result<Rebuilt, Fault> {
        let (arena, geo) = (self.arena, &self.arena.geo);
        // With no power cut to explain it, a bad record is damage, and worth keeping as a dead letter.
        let keeps_damaged = arena.disk().move_out(site);
        arena.regions().help(0).map_err(|_| Fault::Sync(arena.disk().sync_error()))?;
        let now = arena.now();
        self.reset_parts();

        let (ends, used) = (vec![[None; 16]; geo.sizes().queues as usize], vec![false; now.block_count() as usize]);
        let mut candidates = arena.reties().survey()?;
        let mut sifted = Sifted { report: Rebuilt::default(), ends, order: None, used, unfinished: Vec::new() };
        for slot in 0..now.slot_count() {
            progress(slot);
            self.sift(slot, keeps_damaged, &candidates, &mut sifted);
        }
        let Sifted { mut report, ends, order, used, unfinished } = sifted;
        arena.headers().reset(order.unwrap_or(0));
        arena.reach().reset(
            (0..now.capacity()).rfind(|&slot| arena.states().get(slot) != State::Free).map_or(0, |slot| slot + 1),
        );
        (0..now.block_count())
            .filter(|&block| !used[block as usize])
            .for_each(|block| arena.heap().restore(block, None));
        for queue in arena.directory().areas() {
            arena.rings().reset(queue, |level| ends[usize::from(queue)][usize::from(level)].unwrap_or(0));
        }
        arena.states().all().for_each(|(slot, state)| self.restore_waiting(slot, state));
        arena.reties().run(&mut candidates);
        if !unfinished.is_empty() {
            self.finish_operations(&unfinished);
            // A message that was in flight may not have had its group's turn after all, and be a dead letter now.
            arena.reties().run(&mut candidates);
        }
        arena.states().all().for_each(|(slot, state)| self.restore_stamp(slot, state));
        report.damaged += arena.topic_repairs().rebuild(site, keeps_damaged);
        arena.disk().count_damaged(report.damaged);

        arena.disk().sync(0, None)?;
        arena.disk().settle_in(site);
        Ok(report)
    }

    /// Empties the parts that hold nothing of the messages themselves.
    fn reset_parts(self) {
        let arena = self.arena;
        let queue_of = |slot| match arena.states().get(slot) {
            State::Kept { queue, .. } => Some(queue),
            state => state.queue(),
        };
        arena.directory().reset(|queue| (0..arena.now().slot_count()).any(|slot| queue_of(slot) == Some(queue)));
        arena.flags().reset();
        arena.audience().reset();
        arena.conditions().reset();
        arena.turns().reset();
        arena.rounds().reset();
        arena.peers().reset();
        arena.solo().reset();
        arena.rows().reset();
        arena.events().reset();
        arena.slots().reset();
        arena.timers().reset();
        arena.parked().reset();
        arena.intents().reset();
        arena.totals().reset();
    }

    /// Keeps a slot if it holds a whole message.
    fn sift(self, slot: u32, keeps_damaged: bool, candidates: &Candidates, sifted: &mut Sifted) {
        let (arena, word) = (self.arena, self.arena.states().word(slot));
        let state = word.state();
        if state.has_ended() {
            let kept = self.keep_outcome(slot, word, &mut sifted.used);
            return arena.states().restore(slot, kept.unwrap_or(State::Free));
        }
        let has_records = |head: &Head| {
            !head.has(TIED)
                || matches!(state, State::Dead { reason: Reason::Damaged, .. })
                || arena.reties().has_records(candidates, (slot, state), head)
                || !arena.obeys(Rule::RebuildChecksRecords)
        };
        let head = arena
            .audits()
            .header_of(slot, state)
            .filter(|head| word.is_canonical() && self.is_whole(slot, state, head) && has_records(head));
        let Some(head) = head else {
            let is_damaged = state.queue().is_some() || (state == State::Invalid && keeps_damaged);
            sifted.report.damaged += u64::from(is_damaged);
            return self.drop_record(slot, state, is_damaged && keeps_damaged);
        };
        let place = self.keep_record(slot, state, head, &mut sifted.used);
        if let State::Committed(Move { verb: Verb::Finish, attachment, .. }) = state {
            // Its queue may keep the result.
            self.keep_result(slot, attachment, &mut sifted.used);
            arena.states().restore_word(slot, word);
        }
        if place.in_ring() && arena.directory().has(place.queue) {
            extend(&mut sifted.ends[usize::from(place.queue)][usize::from(place.level)], place.rank);
        } else {
            extend(&mut sifted.order, place.rank);
        }
        if state.owner().is_some() {
            sifted.unfinished.push(slot);
        }
        sifted.report.kept += u64::from(state.queue().is_some());
        sifted.report.returned += u64::from(matches!(state, State::Held { .. }));
    }

    /// The state for a message that has ended, if its queue keeps the outcome.
    fn keep_outcome(self, slot: u32, word: Word, used: &mut [bool]) -> Option<State> {
        let (arena, head, state) = (self.arena, self.arena.headers().get(slot), word.state());
        let (queue, ending, result, birth) = match state {
            State::Kept { queue, ending, result, birth } => (queue, ending, result, birth),
            State::Retired { ending, result, birth } if ending != Ending::Dropped => {
                (head.place().queue, ending, result, birth)
            }
            _ => return None,
        };
        let is_own = KEPT_BIRTH.put(birth) == KEPT_BIRTH.put(head.identity(slot).birth) && word.is_canonical();
        (is_own && arena.directory().has(queue) && arena.directory().keeps_results(queue)).then_some(())?;
        let (headers, now) = (arena.headers(), arena.mem.wall());
        if headers.ended(slot).is_none_or(|ended| ended > now || ended < head.born()) {
            headers.replace_remark(slot, headers.remark(slot), Remark::Ended(now).encode());
        }
        if head.has(IMPORTED) && arena.attachments().verified_content(slot, &head).is_some() {
            let runs = arena.attachments().content_blocks(slot, &head).unwrap_or_default();
            if arena.heap().are_owned(&runs, head.identity(slot)) {
                runs.into_iter().for_each(|run| used[run.start as usize..run.end as usize].fill(true));
            }
        }
        let is_whole = state.result_owed_by().is_none() && (result == 0 || self.keep_result(slot, result, used));
        let (ending, result) = if is_whole { (ending, result) } else { (Ending::Unstored, 0) };
        Some(State::Kept { queue, ending, result, birth })
    }

    /// Keeps the blocks of a result, if it is whole.
    fn keep_result(self, slot: u32, result: u32, used: &mut [bool]) -> bool {
        let attachments = self.arena.attachments();
        let runs = attachments.result(slot, result).map(|_| attachments.blocks(result));
        runs.iter().flatten().for_each(|run| used[run.start as usize..run.end as usize].fill(true));
        runs.is_some()
    }

    fn is_whole(self, slot: u32, state: State, head: &Head) -> bool {
        let (arena, attachments) = (self.arena, self.arena.attachments());
        let is_set_aside = matches!(state, State::Dead { reason: Reason::Damaged, .. });
        let is_placed = match state {
            State::Ready(place) => place.in_ring(),
            State::Parked(place) => place.is_takeable(),
            State::Behind(place) => place.is_takeable() && head.has(GROUPED),
            _ => {
                state.owner().is_none_or(|actor| u64::from(actor / 2) < arena.now().sizes().peers)
                    && (head.place != 0 || is_set_aside || !arena.obeys(Rule::RebuildChecksPlace))
            }
        };
        let are_owned = |runs: Vec<_>| {
            arena.heap().are_owned(&runs, head.identity(slot)) || !arena.obeys(Rule::RebuildChecksBlocks)
        };
        is_placed
            && arena.directory().has(state.queue().unwrap_or(head.place().queue))
            && attachments.content_blocks(slot, head).is_some_and(are_owned)
            && (is_set_aside
                || attachments.verified_content(slot, head).is_some()
                || !arena.obeys(Rule::RebuildChecksSums))
    }

    fn drop_record(self, slot: u32, state: State, as_dead_letter: bool) {
        let (arena, directory) = (self.arena, self.arena.directory());
        if !as_dead_letter {
            return arena.states().restore(slot, State::Free);
        }
        let mut head = arena.headers().get(slot);
        let mut homes = state.queue().into_iter().chain([head.place().queue]).chain(directory.numbers());
        let Some(queue) = homes.find(|&queue| directory.has(queue)) else {
            return arena.states().restore(slot, State::Free);
        };
        head.blank();
        arena.headers().restore(slot, &head, None);
        arena.states().restore(slot, State::Dead { queue, reason: Reason::Damaged, since: arena.mem.wall() });
    }

    /// Makes the header of a whole message agree with its state, and returns its place.
    fn keep_record(self, slot: u32, state: State, current: Head, used: &mut [bool]) -> Place {
        let (arena, attachments, mut head) = (self.arena, self.arena.attachments(), self.arena.headers().get(slot));
        let note = if attachments.note(slot, &head).is_some() { head.counts().note } else { 0 };
        head.counts = Counts { note, ..head.counts() }.encode();
        let note_blocks = if note == NOTE_IN_SLOT { Vec::new() } else { attachments.blocks(note) };
        for run in attachments.content_blocks(slot, &current).into_iter().flatten().chain(note_blocks) {
            used[run.start as usize..run.end as usize].fill(true);
        }
        if !arena.headers().is_consistent(slot, &head) {
            head.label = head.label.unplain();
        }
        // A store that was copied from tmpfs to a disk gets its checksums here.
        if arena.on_disk && head.label.checksum() == UNCHECKED {
            let pushed = attachments.content(slot, &head).filter(|_| !head.is_updated()).unwrap_or_default();
            head.label =
                arena.contents().summed_label(slot, &head, arena.headers().expiry(slot, &head).unwrap_or(0), pushed);
            if current.is_updated() {
                attachments.tie(current.block(), head.label);
            }
        }
        // The back may already be a dead letter's, where the front is not.
        let last = arena.headers().last_place(slot).filter(|last| Some(last.queue) == state.queue());
        let place = match (state, state.queue()) {
            (State::Ready(place) | State::Parked(place) | State::Behind(place), _) => place,
            (_, Some(queue)) if queue != head.place().queue => Place { queue, level: ASIDE, rank: 1 },
            (State::Dead { .. } | State::Delayed { in_place: false, .. }, _) => head.place(),
            _ => last.unwrap_or(head.place()),
        };
        head.place = place.encode();
        arena.headers().restore(slot, &head, None);
        let state = match state {
            // The back may have an earlier delay's due time. This delay had not returned, so it need not hold.
            State::Moving(plan) if plan.verb == Verb::Delay => State::Moving(Move { verb: Verb::Back, ..plan }),
            State::Moving(plan) if plan.verb == Verb::Wait => State::Moving(Move { verb: Verb::Return, ..plan }),
            State::Delayed { queue, due, in_place } => {
                State::Delayed { queue, due, in_place: in_place && place.is_takeable() }
            }
            // Format 1 did not record when a message died.
            State::Dead { queue, reason, since: 0 } => State::Dead { queue, reason, since: arena.mem.wall() },
            state => state,
        };
        arena.states().restore(slot, state);
        place
    }

    /// Links or parks a message that waits, and sets its timer.
    fn restore_waiting(self, slot: u32, state: State) {
        let arena = self.arena;
        if let State::Ready(place) = state {
            if !arena.rings().restore(slot, place) && arena.obeys(Rule::RebuildParks) {
                arena.parked().set_bit(slot);
                arena.states().restore(slot, State::Parked(place));
            }
        } else if arena.parked().place_of(slot, state).is_some() {
            arena.parked().set_bit(slot);
        }
        arena.timers().arm_for(slot, state);
    }

    /// Gives an order stamp to a delayed message or a dead letter whose back has a place from another moment.
    fn restore_stamp(self, slot: u32, state: State) {
        let headers = self.arena.headers();
        if let State::Delayed { queue, in_place: false, .. } | State::Dead { queue, .. } = state
            && headers.get(slot).place().level != ASIDE
            && self.arena.obeys(Rule::RebuildStamps)
        {
            headers.set_due(slot, 0);
            headers.stamp_place(slot, queue, ASIDE);
        }
    }

    /// Runs ordinary recovery for each slot that names an actor, as that actor. Commits go first.
    fn finish_operations(self, unfinished: &[u32]) {
        let (arena, states) = (self.arena, self.arena.states());
        let is_output = |&slot: &u32| matches!(states.get(slot), State::Staged(_) | State::Moving(_));
        let outputs: Vec<u32> = unfinished.iter().copied().filter(is_output).collect();
        for &slot in unfinished {
            if let State::Committed(plan) = states.get(slot) {
                arena.commits().resume(&mut Actor::new(arena, plan.actor), slot, plan, &outputs);
            }
        }
        for &slot in unfinished {
            if let Some(actor) = states.get(slot).owner() {
                arena.membership().repair(&Actor::new(arena, actor), slot);
            }
        }
    }
}
