//! The invariants of a store, checked by reading only.
//!
//! They hold between any two steps of the protocol, so a store whose peers were all killed passes.
//! On a store that is in use, a finding may be an illusion of the scan: see whether it lasts.

use std::fmt;

use crate::engine::Machine;
use crate::engine::parts::records::RecordAt;
use crate::engine::parts::{Soundness, require};
use crate::format::key::{Phase, Tie};
use crate::format::record::{DEDUPED, GROUPED, Head, TIED};
use crate::format::sizes::Sizes;
use crate::format::word::{Reason, State, TOP_LEVEL, Verb, Word};

/// What a finding is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the fields are numbers of the thing named")]
pub enum Subject {
    Store,
    Queue(u16),
    Ring { queue: u16, level: u8 },
    Peer(u16),
    Record(u32),
    Topic(u16),
    Slot { slot: u32, word: u64 },
}

/// A broken invariant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Finding {
    /// Where.
    pub subject: Subject,
    /// What is wrong there.
    pub fault: &'static str,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.subject {
            Subject::Store => write!(f, "store")?,
            Subject::Queue(queue) => write!(f, "queue {queue}")?,
            Subject::Ring { queue, level } => write!(f, "queue {queue}, ring {level}")?,
            Subject::Peer(peer) => write!(f, "peer {peer}")?,
            Subject::Record(number) => write!(f, "key record {number}")?,
            Subject::Topic(number) => write!(f, "topic {number}")?,
            Subject::Slot { slot, word } => write!(f, "slot {slot} (state word {word:#018x})")?,
        }
        write!(f, ": {}", self.fault)
    }
}

/// How much an audit reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Words and headers, of the slots that have been in use. Safe while others use the store.
    Structure,
    /// Every slot, and content too, which is read without a pin. Only through memory whose `read` makes a copy, or at rest.
    Content,
}

view! {
    /// Checking a store.
    Audits, audits
}

impl<M: Machine> Audits<'_, M> {
    /// Reports each broken invariant to `found`, and each slot passed to `progress`.
    pub fn run(self, depth: Depth, mut found: impl FnMut(Finding), mut progress: impl FnMut(u32)) {
        let arena = self.arena;
        let mut check = |subject: Subject, soundness: Soundness| {
            if let Err(fault) = soundness {
                found(Finding { subject, fault });
            }
        };
        let synced = require(arena.disk().healthy().is_ok(), "a sync has failed, so the disk may lack some of it");
        for soundness in [
            synced,
            arena.regions().audit(),
            arena.headers().audit(),
            arena.reach().audit(),
            arena.solo().audit(),
            arena.turns().audit(),
            arena.index().audit(),
        ] {
            check(Subject::Store, soundness);
        }
        for peer in arena.peers().numbers() {
            check(Subject::Peer(peer), self.peer(peer));
        }
        for queue in arena.directory().numbers() {
            check(Subject::Queue(queue), arena.directory().audit(queue));
        }
        for area in arena.catalog().areas() {
            check(Subject::Topic(area.number), arena.topic_repairs().audit(area, depth == Depth::Content));
        }
        for record in arena.records().all() {
            let soundness = self.key_record(record);
            if soundness.is_err() && arena.records().get(record.of.number) == Some(record) {
                check(Subject::Record(record.of.number), soundness);
            }
        }
        // The end of each sound ring. Nothing may walk the others.
        let mut ends = vec![[None; 16]; arena.geo.sizes().queues as usize];
        // A search for the written parts of a ring goes on to the next page that has been touched.
        for queue in arena.directory().areas() {
            (1..=TOP_LEVEL).for_each(|level| arena.cells().touch(queue, level));
        }
        // An area with no queue counts too: the next queue to be made moves into it as it is.
        for (queue, level) in
            arena.directory().areas().flat_map(|queue| (1..=TOP_LEVEL).map(move |level| (queue, level)))
        {
            let end = arena.rings().audit(queue, level);
            ends[usize::from(queue)][usize::from(level)] = end.ok();
            check(Subject::Ring { queue, level }, end.map(drop));
        }
        // Allocators scrub the later slots as they come within reach.
        let (now, reach) = (arena.now(), arena.reach().end().max(Sizes::WINDOW as u32));
        let end = if depth == Depth::Structure { reach.min(now.capacity()) } else { now.capacity() };
        for slot in (0..end).chain(now.capacity()..now.slot_count()) {
            let word = arena.states().word(slot);
            let soundness = self.word(slot, word, &ends).and_then(|()| self.record(slot, word, depth));
            if soundness.is_err() && arena.states().word(slot) == word {
                check(Subject::Slot { slot, word: word.0 }, soundness);
            }
            progress(slot);
        }
    }

    fn peer(self, peer: u16) -> Soundness {
        let arena = self.arena;
        match (peer < arena.peers().seen(), arena.peers().is_taken(peer)) {
            (false, true) => Err("it is in use, but beyond the peers that are looked at"),
            (true, false) => {
                let is_at_work = |actor| arena.rows().slots_of(actor).next().is_some() || arena.solo().is_busy(actor);
                require(
                    !is_at_work(2 * peer) && !is_at_work(2 * peer + 1),
                    "it is free, but has in-flight bits or marks",
                )
            }
            _ => Ok(()),
        }
    }

    fn key_record(self, record: RecordAt) -> Soundness {
        let (arena, slot, dedup) = (self.arena, record.slot, self.arena.dedup());
        require(record.phase != Phase::Invalid && arena.has_slot(slot), "its state is unknown")?;
        if record.phase.is_chained() {
            arena.groups().audit_entry(record)?;
        }
        if let Phase::Member | Phase::Over = record.phase {
            arena.groups().audit(record, || arena.states().get(slot).has_ended())?;
        } else if record.phase == Phase::Joining {
            arena.groups().audit_join(record)?;
        } else if record.phase.is_dedup() {
            dedup.audit(record)?;
        }
        let has_ended = record.phase == Phase::Over || (record.phase == Phase::Known && dedup.ended(record).is_some());
        let is_tied = |tie: Tie| arena.records().of(slot, tie) == Some(record);
        let state = arena.states().get(slot);
        let in_hand = || arena.slots().is_marked(slot) || arena.rows().users(slot).next().is_some();
        let is_owned = (is_tied(Tie::Group) || is_tied(Tie::Dedup))
            && (state.queue().is_some() || (state != State::Free && in_hand()));
        require(
            has_ended || is_owned || matches!(record.phase, Phase::Leaving | Phase::Reserved),
            "its message has gone",
        )?;
        // The end of a message frees only the records that its header asks for.
        let is_whole =
            self.header_of(slot, state).is_some() && !matches!(state, State::Dead { reason: Reason::Damaged, .. });
        let flag = match record.phase {
            Phase::Member => GROUPED,
            Phase::Idle if is_whole => GROUPED,
            Phase::Known if !has_ended => DEDUPED,
            Phase::Offered | Phase::Spare if is_whole => DEDUPED,
            _ => 0,
        };
        require(flag == 0 || arena.headers().get(slot).has(flag), "its message has no such key")?;
        let is_left_lying = record.phase == Phase::Over && arena.groups().has_turn(record) && !self.is_anyone_at_work();
        require(!is_left_lying, "it has the turn, and nobody hands that on")?;
        let is_found =
            || arena.index().find(arena.records().key(record)).is_some_and(|(_, named)| named.of == record.of);
        require(record.phase != Phase::Known || has_ended || is_found(), "the index does not have its key")?;
        let is_at_rest = match record.phase {
            Phase::Known | Phase::Spare | Phase::Over => true,
            Phase::Member => state.queue() == Some(arena.records().key(record).queue().number),
            Phase::Joining | Phase::Leaving | Phase::Reserved => {
                let knows =
                    || arena.solo().claimed_by(record.actor) == Some(slot) || arena.rows().has(record.actor, slot);
                return require(record.actor / 2 < arena.peers().seen() && knows(), "its actor does not know of it");
            }
            phase => phase == Phase::Idle && matches!(state, State::Dead { .. }),
        };
        require(is_at_rest || in_hand(), "it is between two steps, and nobody is at work on it")
    }

    /// Whether any actor has a bit. It, or its recoverer, may then be about to pass on any group's turn.
    fn is_anyone_at_work(self) -> bool {
        (0..2 * self.arena.peers().seen()).any(|actor| self.arena.rows().slots_of(actor).next().is_some())
    }

    /// Checks that a message has the records that its header asks for.
    fn ties(self, slot: u32, word: Word, head: &Head) -> Soundness {
        let (arena, state) = (self.arena, word.state());
        let has = |(flag, tie): (u8, Tie)| {
            !head.has(flag) || arena.records().of(slot, tie).is_some_and(|record| record.phase != Phase::Over)
        };
        require([(GROUPED, Tie::Group), (DEDUPED, Tie::Dedup)].into_iter().all(has), "it lacks a record for a key")?;
        require(!head.has(TIED) || word.is_pinned(), "it has a key, and is not pinned")?;
        let will_be_called = || {
            let groups = arena.groups();
            let is_due = |record| groups.has_turn(record) && self.is_anyone_at_work();
            groups.member(slot).is_some_and(|record| groups.will_call(record) || is_due(record))
        };
        require(
            !matches!(state, State::Behind(_)) || (head.has(GROUPED) && will_be_called()),
            "it waits for a turn that will not come",
        )
    }

    fn word(self, slot: u32, word: Word, ends: &[[Option<u64>; 16]]) -> Soundness {
        let (arena, state) = (self.arena, word.state());
        require(word.is_canonical(), "its state is unknown")?;
        require(state == State::Free || arena.reach().covers(slot), "it is beyond the slots in use")?;
        require(state.queue().is_none_or(|queue| arena.directory().has(queue)), "its queue does not exist")?;
        // Whoever has the mark or the bit, or its recoverer, is about to finish the link or set the hint.
        let in_hand = || arena.slots().is_marked(slot) || arena.rows().users(slot).next().is_some();
        if let Some(actor) = state.owner() {
            let knows = || arena.solo().claimed_by(actor) == Some(slot) || arena.rows().has(actor, slot);
            require(actor / 2 < arena.peers().seen() && knows(), "its owner does not know of it")?;
        }
        // A recount sets the timers of dead letters and results whose stay has changed.
        let is_due_a_recount = match state {
            State::Dead { queue, .. } => arena.totals().is_in_doubt(queue),
            // Clearing a deleted queue forgets its results.
            State::Kept { queue, .. } if arena.directory().has(queue) => {
                !arena.gates().get(queue).is_live() || arena.totals().is_in_doubt(queue)
            }
            _ => false,
        };
        if let Some(when) = arena.timers().of(slot, state).filter(|_| !is_due_a_recount) {
            require(arena.timers().is_armed(slot, when) || in_hand(), "its timer is not set")?;
        }
        match state {
            State::Free | State::Retired { .. } => {
                require(arena.slots().is_findable(slot) || in_hand(), "it is free, but its group is marked full")
            }
            State::Ready(place) => {
                require(place.in_ring(), "its level has no ring")?;
                let end = ends[usize::from(place.queue)][usize::from(place.level)];
                end.map_or(Ok(()), |end| arena.rings().audit_ready(slot, place, end, in_hand))
            }
            State::Parked(place) => {
                require(place.is_takeable(), "its level is unknown")?;
                require(arena.parked().has_bit(slot), "it is parked, but not in the parked set")
            }
            State::Behind(place) => require(place.is_takeable(), "its level is unknown"),
            State::Staged(_) => {
                require(arena.directory().has(arena.headers().get(slot).place().queue), "its queue does not exist")
            }
            _ => Ok(()),
        }
    }

    fn record(self, slot: u32, word: Word, depth: Depth) -> Soundness {
        let (arena, attachments, state) = (self.arena, self.arena.attachments(), word.state());
        let Some(head) = self.header_of(slot, state) else { return Ok(()) };
        require(arena.headers().is_consistent(slot, &head), "its header contradicts itself")?;
        let runs = attachments.content_blocks(slot, &head).ok_or("its content lies outside the slot or the heap")?;
        require(arena.heap().are_owned(&runs, head.identity(slot)), "its heap blocks do not name it")?;
        if let State::Parked(_) | State::Behind(_) | State::Held { .. } = state {
            // A fair taker looks at no other level.
            let place = state.place().unwrap_or(head.place());
            let is_in_use = |queue| arena.cells().levels(queue).any(|level| level == place.level);
            require(!place.in_ring() || state.queue().is_some_and(is_in_use), "its level is not in use")?;
        }
        let is_set_aside = matches!(state, State::Dead { reason: Reason::Damaged, .. });
        if !is_set_aside {
            self.ties(slot, word, &head)?;
        }
        require(
            depth == Depth::Structure || is_set_aside || attachments.verified_content(slot, &head).is_some(),
            "it fails its checksum",
        )
    }

    /// The header of a slot whose content must be whole, as it will be once a move in progress is done.
    pub(super) fn header_of(self, slot: u32, state: State) -> Option<Head> {
        if matches!(state, State::Free | State::Writing { .. } | State::Invalid) || state.has_ended() {
            return None;
        }
        let mut head = self.arena.headers().get(slot);
        if let State::Moving(plan) | State::Committed(plan) = state
            && plan.attachment != 0
            && plan.verb != Verb::Finish
        {
            head.set_update(plan.attachment);
            head.label = head.label.unplain();
        }
        Some(head)
    }
}
