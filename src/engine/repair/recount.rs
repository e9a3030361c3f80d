//! Putting the totals right after a kill, a power cut or a new limit, by comparing them with the slots.
//!
//! A difference means something only if the queue stood still meanwhile, and nobody was between a change and its count.
//! So a busy queue stays in doubt until a quiet moment. One that a wrong count has blocked is quiet.

use crate::engine::Machine;
use crate::engine::machine::Barrier;
use crate::engine::parts::conditions::Condition;
use crate::engine::parts::totals::{Figures, Total};
use crate::engine::rules::Rule;
use crate::format::gate::QueueId;
use crate::format::word::State;

/// How often a recount looks for a moment at which an actor is between two steps.
const LOOKS: usize = 16;

/// What the slots hold of one queue.
#[derive(Clone, Copy, Debug, Default)]
struct Found {
    present: i64,
    aside: i64,
    coming: i64,
}

/// All that must stay the same through a recount.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Reading {
    /// A message can come and go again, be set aside and come back, or get past a new limit, and leave the rest as it was.
    upsets: u64,
    figures: Figures,
    admitted: u64,
    /// Those of dead letters and of results.
    stays: [u64; 2],
}

view! {
    /// Recounting.
    Recounts, recounts
}

impl<M: Machine> Recounts<'_, M> {
    /// Recounts the queues that are in doubt, with one pass over the slots.
    pub fn run(self, actor: u16) {
        let (arena, totals) = (self.arena, self.arena.totals());
        let doubts = totals.doubts();
        let doubted = arena.directory().queues().filter(|&queue| totals.is_in_doubt(queue));
        let begin = |queue: u16| {
            // Whoever gave it a limit may have died before this.
            if arena.queues().is_guarded(queue) {
                arena.runs().shut_every(queue);
            }
            (arena.gates().id(queue), self.reading(queue))
        };
        let before: Vec<_> = doubted.map(begin).collect();
        if before.is_empty() {
            return;
        }
        arena.mem.heavy_barrier(Barrier::Gate);
        let found = self.scan();
        let is_still =
            arena.peers().actors().all(|other| other == actor || (0..LOOKS).any(|_| self.is_between_steps(other)))
                || !arena.obeys(Rule::RecountWhenStill);
        for (id, reading) in before {
            let found = found[usize::from(id.number)];
            arena.intents().edit(actor, id.number, || self.correct(id, reading, found, is_still.then_some(doubts)));
        }
    }

    fn reading(self, queue: u16) -> Reading {
        let totals = self.arena.totals();
        Reading {
            upsets: if self.arena.obeys(Rule::RecountHeedsUpsets) { totals.upsets(queue) } else { 0 },
            figures: totals.figures(queue),
            admitted: totals.admitted(queue),
            stays: [self.arena.directory().keep_dead(queue), self.arena.directory().keep_results(queue)],
        }
    }

    /// It also sets the timers of dead letters and results, whose stays may have changed.
    fn scan(self) -> Vec<Found> {
        let (arena, mut found) = (self.arena, vec![Found::default(); self.arena.directory().numbers().len()]);
        for (slot, state) in arena.states().all() {
            if let State::Dead { .. } | State::Kept { .. } = state {
                arena.timers().arm_for(slot, state);
            }
            let Some(found) = state
                .queue()
                .or(arena.census().bound_for(slot, state))
                .and_then(|queue| found.get_mut(usize::from(queue)))
            else {
                continue;
            };
            found.present += i64::from(state.queue().is_some());
            found.coming += i64::from(state.queue().is_none());
            found.aside += i64::from(matches!(state, State::Delayed { .. } | State::Dead { .. }));
        }
        found
    }

    /// Whether an actor owes no count: it only holds messages, fills slots, or keeps tickets.
    fn is_between_steps(self, actor: u16) -> bool {
        let arena = self.arena;
        let is_at_rest = |slot| matches!(arena.states().get(slot), State::Held { actor: owner, .. } | State::Writing { actor: owner, .. } if owner == actor);
        !arena.solo().has_mark(actor)
            && !arena.intents().has_any(actor)
            && (arena.rows().holds_tickets(actor) || arena.rows().slots_of(actor).all(is_at_rest))
    }

    /// `doubts` is the count that this settles, if everyone stood still.
    fn correct(self, id: QueueId, reading: Reading, found: Found, doubts: Option<u64>) {
        let (arena, totals, queue, Reading { figures, admitted, .. }) =
            (self.arena, self.arena.totals(), id.number, reading);
        let Some(gate) = arena.gates().of(id).ok().filter(|_| self.reading(queue) == reading) else { return };
        // If a rival has settled it meanwhile, nothing would follow up a guess.
        if !totals.is_in_doubt(queue) && arena.obeys(Rule::RecountOnlyInDoubt) {
            return;
        }
        // Totals never fall, so what is missing is added: to those that came in, or to those that left.
        let surplus = if doubts.is_some() { figures.present().wrapping_sub(found.present) } else { 0 };
        totals.add(queue, if surplus > 0 { Total::Finished } else { Total::Brought }, surplus.wrapping_abs());
        if doubts.is_some() {
            totals.add(queue, Total::Aside, found.aside.wrapping_sub(figures.get(Total::Aside) as i64));
        }
        let right = totals.left_before(queue).wrapping_add(figures.left());
        let right = right.wrapping_add_signed(surplus.max(0).wrapping_add(found.present + found.coming));
        let is_limited = gate.intake.limit != 0;
        if is_limited && admitted != right {
            if !totals.readmit(queue, admitted, right) {
                return;
            }
            arena.conditions().signal(Condition::ROOM);
        }
        // One that is coming may not have been let in yet.
        if let Some(doubts) = doubts.filter(|_| !is_limited || found.coming == 0) {
            totals.settle(queue, doubts);
        }
    }
}
