//! Moves: everything that happens to a message between its push and its last take.
//!
//! A move is a CAS to `Moving`, stores to the header, and a CAS to the new state. It copies nothing
//! and needs no free slot. Every step can be repeated, so a recoverer just runs it again.

use crate::engine::machine::Barrier;
use crate::engine::parts::actor::Actor;
use crate::engine::parts::attachments::Note;
use crate::engine::parts::groups::Called;
use crate::engine::parts::records::RecordAt;
use crate::engine::rules::Rule;
use crate::engine::{Fault, Machine};
use crate::format::concern::Classes;
use crate::format::record::{GROUPED, Head, NOTE_IN_SLOT, PERSISTENT};
use crate::format::word::{ASIDE, Count, Move, PROMOTED, Place, Reason, State, Tally, Verb, Word};

/// What only the first mover knows. A recoverer does without, as if the holder had died just before the move.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unrecorded<'a> {
    /// The place that the holder took from.
    pub position: Option<Place>,
    /// Turns the move into a delay until then.
    pub due: Option<u64>,
    /// What replaces the note.
    pub note: Option<Note<'a>>,
    /// The record for its group in its new queue.
    pub reserved: Option<RecordAt>,
}

/// The move that takes a message from a holder that is dead or silent.
pub const fn take_back(actor: u16, queue: u16) -> Move {
    Move { count: Count::Owed, tally: Tally::Failure, ..Move::new(actor, queue, Verb::Return) }
}

view! {
    /// Moving messages.
    Moves, moves
}

impl<M: Machine> Moves<'_, M> {
    /// Starts and completes a move, if the slot's word is `from`. The actor owns that word, or has pinned it.
    pub fn relocate(self, actor: &Actor, slot: u32, from: Word, plan: Move) -> Result<(), Fault> {
        if !self.arena.states().begin_move(slot, from, plan) {
            return Err(Fault::Lost);
        }
        self.carry_out(actor, slot, plan, Unrecorded::default())
    }

    /// Completes the move that the slot's word records. If the message is removed meanwhile, it just stops.
    pub fn carry_out(self, actor: &Actor, slot: u32, mut plan: Move, extra: Unrecorded<'_>) -> Result<(), Fault> {
        // The plan may come from a word that names a queue whose area lies after a stage which is new to this process.
        self.arena.now();
        let mut head = self.arena.headers().get(slot);
        if plan.count == Count::Owed {
            self.arena.progress().clear(slot);
            let Some(decided) = self.decide(slot, &head, plan, extra.due) else { return Ok(()) };
            plan = decided;
        }
        let mut synced = self.rewrite_header(actor, slot, &mut head, plan, extra.note);
        if let Some(Note::Attached(_)) = extra.note
            && let Some(text) = self.arena.attachments().note_to_bring_in(slot, &head)
        {
            synced = synced.and(self.rewrite_header(actor, slot, &mut head, plan, Some(Note::Short(&text))));
        }
        let is_dead = matches!(plan.verb, Verb::Dead(_));
        if head.has(GROUPED) {
            let to = (Some(plan.queue).filter(|_| !is_dead), extra.reserved);
            synced = synced.and(self.regroup(actor, slot, to, head.has(PERSISTENT)));
        }
        self.land(actor, slot, &head, plan, extra.position);
        synced.and(self.arena.disk().sync_if(is_dead && head.has(PERSISTENT), actor.number(), Rule::SyncRemoval))
    }

    /// Whoever has removed the message meanwhile may have found its record in motion, and left that.
    fn regroup(
        self,
        actor: &Actor,
        slot: u32,
        to: (Option<u16>, Option<RecordAt>),
        persistent: bool,
    ) -> Result<(), Fault> {
        let arena = self.arena;
        let (called, synced) = arena.ties().regroup(actor, slot, to, persistent);
        self.call(actor, called);
        arena.mem.barrier(Barrier::Turn);
        let word = arena.states().word(slot);
        if word.state().has_ended() && arena.obeys(Rule::MoverUnties) {
            // The remover may not have synced yet. A failure is recorded in the store.
            _ = arena.disk().sync_if(persistent, actor.number(), Rule::SyncEnding);
            self.call(actor, arena.ties().release_group(slot, word));
        }
        synced
    }

    /// Puts a message that has got its group's turn back in its place, if takers have passed it.
    pub fn call(self, actor: &Actor, Called(slot): Called) {
        let (arena, states) = (self.arena, self.arena.states());
        let Some((slot, word)) = slot.filter(|&slot| arena.has_slot(slot)).map(|slot| (slot, states.word(slot))) else {
            return;
        };
        if let State::Behind(place) = word.state() {
            let plan = Move::new(actor.number(), place.queue, Verb::Return);
            arena.slots().visit(actor, slot, || {
                if states.begin_move(slot, word, plan) {
                    _ = self.carry_out(
                        actor,
                        slot,
                        plan,
                        Unrecorded { position: Some(place), ..Unrecorded::default() },
                    );
                }
            });
        }
    }

    /// Sets a message aside if its word is `waiting`, and the turn of its group is another's. Says whether a taker, which
    /// has the slot's bit, should pass it.
    #[inline]
    pub(super) fn set_behind(self, actor: &Actor, slot: u32, waiting: Word) -> bool {
        let (arena, groups, word) = (self.arena, self.arena.groups(), self.arena.states().word(slot));
        if word != waiting.pinned() {
            // One that is pinned could come back to that word, still without its turn.
            return word.is_pinned();
        }
        let must_wait = arena.obeys(Rule::HeedTurn) && groups.may_pass(slot);
        if must_wait && arena.states().set_behind(slot, waiting.pinned()) {
            arena.totals().count_behind(Place::decode(word.0).queue);
            arena.mem.barrier_after_cas(Barrier::Turn);
            self.call(actor, Called(Some(slot).filter(|_| !groups.must_wait(slot) && arena.obeys(Rule::RecheckTurn))));
        }
        must_wait
    }

    /// Records in the word what depends on the header. That could not be read earlier: until the slot
    /// was `Moving`, the header could still change.
    fn decide(self, slot: u32, head: &Head, owed: Move, due: Option<u64>) -> Option<Move> {
        let counts = head.counts();
        let mut plan = Move { count: Count::Until(!counts.parity), ..owed };
        let limit = self.arena.directory().settings(plan.queue).max_attempts;
        if plan.tally == Tally::Failure && limit != 0 && counts.failures + 1 >= limit {
            plan.verb = Verb::Dead(Reason::Attempts);
        } else if let Some(due) = due {
            // Always ahead, so that a janitor which saw an earlier delay fall due never meets that word again.
            self.arena.headers().set_due_in_move(slot, due.max(self.arena.mem.wall() + 1));
            plan.verb = if plan.renew { Verb::Delay } else { Verb::Wait };
        }
        self.arena.states().land(slot, owed, State::Moving(plan).word()).then_some(plan)
    }

    fn rewrite_header(
        self,
        actor: &Actor,
        slot: u32,
        head: &mut Head,
        plan: Move,
        note: Option<Note<'_>>,
    ) -> Result<(), Fault> {
        let (arena, old) = (self.arena, *head);
        let mut counts = old.counts();
        if let Count::Until(parity) = plan.count
            && (counts.parity != parity || !arena.obeys(Rule::CountOnce))
        {
            counts.parity = parity;
            counts.deliveries += 1;
            counts.failures += u32::from(matches!(plan.tally, Tally::Failure | Tally::Retry));
        }
        if plan.tally == Tally::Reset {
            counts.failures = 0;
        }
        counts.note = note.map_or(counts.note, |note| arena.attachments().store_note(slot, &old, note));
        head.counts = counts.encode();
        if plan.renew {
            head.set_queued(arena.mem.wall());
        }
        let switches = plan.attachment != 0 && !(old.is_updated() && old.block() == plan.attachment);
        if switches {
            head.set_update(plan.attachment);
        }
        if *head != old {
            arena.headers().rewrite(slot, head);
        }

        arena.disk().sync_if(switches, actor.number(), Rule::SyncAfterUpdate)?;
        let drops_note = ![0, NOTE_IN_SLOT, counts.note].contains(&old.counts().note);
        // What is replaced while someone else may read it stays owned until the message ends. A ticket reads no body,
        // and checks its copy of a note.
        if (switches || drops_note) && self.is_only_reader(actor, slot) {
            if switches {
                let runs = arena.attachments().content_blocks(slot, &old).unwrap_or_default();
                runs.into_iter().for_each(|run| arena.heap().release(run, old.identity(slot)));
            }
            if drops_note && arena.attachments().note(slot, &old).is_some() {
                arena.attachments().detach(slot, old.counts().note);
            }
        }
        Ok(())
    }

    fn is_only_reader(self, actor: &Actor, slot: u32) -> bool {
        self.arena.mem.barrier(Barrier::Update);
        !self.arena.obeys(Rule::UpdateChecksReaders) || self.arena.rows().is_only_reader(actor, slot)
    }

    /// Leaves `Moving` for the state that `plan` names.
    fn land(self, actor: &Actor, slot: u32, head: &Head, plan: Move, position: Option<Place>) {
        let (arena, queue) = (self.arena, plan.queue);
        let (headers, states) = (arena.headers(), arena.states());
        let position =
            Place { queue, ..position.filter(|_| arena.obeys(Rule::ReturnToPosition)).unwrap_or(head.place()) };
        let expiry = headers.expiry(slot, head);
        let content = arena.conditions().has_choosers(queue).then(|| arena.attachments().content(slot, head)).flatten();
        let classes = content.map_or(Classes::ALL, |extent| arena.contents().classes(queue, extent));
        let park = |state: State| {
            arena.parked().add(queue, slot);
            states.land(slot, plan, state.word())
        };
        let is_ready = match plan.verb {
            Verb::Return if position.is_takeable() => park(State::Parked(headers.set_place(slot, position))),
            Verb::Promote => park(State::Parked(headers.stamp_place(slot, queue, PROMOTED))),
            Verb::Return | Verb::Back | Verb::Finish => {
                let mut tail = arena.rings().tail(queue, arena.directory().settings(queue).level(head.priority()));
                arena.rings().link(actor, &mut tail, (slot, headers.back(arena.geo.slot(slot))), false, |ready| {
                    states.land(slot, plan, ready)
                })
            }
            Verb::Delay | Verb::Wait => {
                let (due, in_place) = (headers.due(slot), plan.verb == Verb::Wait && position.is_takeable());
                if in_place {
                    headers.set_place(slot, position);
                    park(State::Delayed { queue, due, in_place });
                } else {
                    headers.stamp_place(slot, queue, ASIDE);
                    states.land(slot, plan, State::Delayed { queue, due, in_place }.word());
                }
                arena.timers().arm(slot, due);
                false
            }
            Verb::Dead(reason) => {
                headers.keep_last_place(slot, position);
                headers.stamp_place(slot, queue, ASIDE);
                let dead = State::Dead { queue, reason, since: arena.mem.wall() };
                states.land(slot, plan, dead.word());
                arena.mem.barrier_after_cas(Barrier::Gate);
                arena.timers().arm_for(slot, dead);
                return arena.conditions().conclude(slot);
            }
        };
        if is_ready {
            arena.conditions().announce_to(queue, 1, classes);
        }
        if let Some(expiry) = expiry {
            arena.timers().arm(slot, expiry);
        }
    }
}
