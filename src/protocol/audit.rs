//! The invariants of a store, checked by reading only.
//!
//! They hold between any two steps of the protocol, so a store whose peers were all killed passes.
//! On a store that is in use, a finding may be an illusion of the scan: see whether it lasts.

use std::fmt;

use super::core::Core;
use super::heap::owner;
use super::memory::{Host, Memory, Pair};
use super::moving::NO_TIMER;
use crate::format::directory::{claim, queue};
use crate::format::header;
use crate::format::record::Head;
use crate::format::word::{Place, RANK, Reason, State, TIME, TOP_LEVEL, Verb, Word};

/// What a finding is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the fields are numbers of the thing named")]
pub enum Subject {
    Store,
    Queue(u8),
    Ring { queue: u8, level: u8 },
    Peer(u16),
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
            Subject::Slot { slot, word } => write!(f, "slot {slot} (state word {word:#018x})")?,
        }
        write!(f, ": {}", self.fault)
    }
}

/// How much an audit reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Words and headers. Safe while others use the store.
    Structure,
    /// Content too, which is read without a pin. Only through memory whose `read` makes a copy, or at rest.
    Content,
}

type Verdict = Result<(), &'static str>;

fn require(holds: bool, fault: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(fault) }
}

/// Positions from here on cannot be reached, and would not sort.
const POSITION_LIMIT: u64 = 1 << 59;
/// How many laps a hint may lag. At twice this, a cursor that starts from it misreads the laps of cells.
const LAP_LAG: u64 = 1 << 38;

impl<M: Memory + Host> Core<M> {
    /// Reports each broken invariant to `found`, and each slot passed to `progress`.
    pub fn audit(&self, depth: Depth, mut found: impl FnMut(Finding), mut progress: impl FnMut(u32)) {
        let mut check = |subject: Subject, verdict: Verdict| {
            if let Err(fault) = verdict {
                found(Finding { subject, fault });
            }
        };
        check(Subject::Store, require(self.healthy().is_ok(), "a sync has failed, so the disk may lack some of it"));
        check(
            Subject::Store,
            require(self.mem.load(header::ORDER, Pair::Relaxed) < POSITION_LIMIT, "its order stamp is out of range"),
        );
        for peer in 0..self.geo.sizes().peers as u16 {
            check(Subject::Peer(peer), self.audit_peer(peer));
        }
        // The end of each sound ring. Nothing may walk the others.
        let mut ends = vec![[None; 16]; self.geo.sizes().queues as usize];
        for queue in self.queue_numbers() {
            check(Subject::Queue(queue), self.audit_queue(queue));
            // An area with no queue counts too: the next queue to be made moves into it as it is.
            let has_area = self.mem.has_area(queue);
            for level in (1..=TOP_LEVEL).filter(|_| has_area) {
                let end = self.audit_ring(queue, level);
                ends[usize::from(queue)][usize::from(level)] = end.ok();
                check(Subject::Ring { queue, level }, end.map(drop));
            }
        }
        for slot in 0..self.geo.slot_count() {
            let word = self.word(slot);
            let verdict =
                self.audit_word(slot, word, &ends).and_then(|()| self.audit_record(slot, word.state(), depth));
            if verdict.is_err() && self.word(slot) == word {
                check(Subject::Slot { slot, word: word.0 }, verdict);
            }
            progress(slot);
        }
    }

    fn audit_peer(&self, peer: u16) -> Verdict {
        match (peer < self.peers_seen(), self.role(peer) != 0) {
            (false, true) => Err("it is in use, but beyond the peers that are looked at"),
            (true, false) => {
                let mut bits = self.slots_of(2 * peer).chain(self.slots_of(2 * peer + 1));
                require(bits.next().is_none(), "it is free, but has in-flight bits")
            }
            _ => Ok(()),
        }
    }

    fn audit_queue(&self, queue: u8) -> Verdict {
        let at = self.geo.queue(queue);
        if self.mem.load(at + queue::OPEN, Pair::Directory) == 0 {
            return Ok(());
        }
        require(self.mem.has_area(queue), "the file ends before its rings")?;
        require(self.mem.load(at + queue::SETTINGS, Pair::Relaxed) != 0, "it has no settings")?;
        require(
            self.mem.load(at + queue::CLAIM, Pair::Relaxed) == claim(&self.queue_name(queue)),
            "its name is damaged",
        )
    }

    /// Checks that a ring's cells are one run of consecutive positions, and returns the position after it.
    fn audit_ring(&self, queue: u8, level: u8) -> Result<u64, &'static str> {
        let (ring, cells) = (self.geo.ring(queue, level), self.geo.sizes().ring);
        let head = self.mem.load(self.geo.head_hint(queue, level), Pair::Cursor);
        let tail = self.mem.load(self.geo.tail_hint(queue, level), Pair::Cursor);
        let mut end = tail;
        require(end < POSITION_LIMIT, "its tail hint is out of range")?;
        end = end.saturating_add((self.cell(ring, end).1.max(0) as u64).saturating_mul(cells)).min(POSITION_LIMIT);
        end += (end..end + cells).take_while(|&position| self.cell(ring, position).1 == 0).count() as u64;
        require(
            end < POSITION_LIMIT && (end..end + cells).all(|position| self.cell(ring, position).1 == -1),
            "its cells are out of sequence",
        )?;
        require(head <= end, "its head hint is past its tail")?;
        require(end - head.min(tail) < (LAP_LAG * cells).min(RANK.max() / 4), "its hints are too far behind")?;
        require(end == 0 || self.levels(queue) & 1 << level != 0, "it is in use, but not marked so")?;
        Ok(end)
    }

    fn audit_word(&self, slot: u32, word: Word, ends: &[[Option<u64>; 16]]) -> Verdict {
        let state = word.state();
        require(word.is_canonical(), "its state is unknown")?;
        require(state.queue().is_none_or(|queue| self.has_queue(queue)), "its queue does not exist")?;
        // Whoever has the bit, or its recoverer, is about to finish the listing or set the hint.
        let in_hand = || self.users(slot).next().is_some();
        if let Some(actor) = state.owner() {
            require(actor / 2 < self.peers_seen() && self.has_bit(actor, slot), "its owner does not know of it")?;
        }
        if let Some(when) = self.timer(slot, state) {
            let hint = self.mem.load(self.geo.due_hint(self.geo.group_of(slot)), Pair::Hint);
            let armed = hint != NO_TIMER && (hint <= when.max(1) || hint > TIME.max());
            require(armed || in_hand(), "its timer is not set")?;
        }
        let end_of = |place: Place| ends[usize::from(place.queue)][usize::from(place.level)];
        match state {
            State::Free | State::Retired { .. } => {
                let findable = slot >= self.geo.capacity() || self.may_have_free(self.geo.group_of(slot));
                require(findable || in_hand(), "it is free, but its group is marked full")
            }
            State::Ready(place) => {
                require(place.in_ring(), "its level has no ring")?;
                require(self.levels(place.queue) & 1 << place.level != 0, "its ring is not marked as in use")?;
                let (place, Some(end)) = (self.widen(place), end_of(place)) else { return Ok(()) };
                if !self.is_listed(slot, place) {
                    return require(place.rank <= end && in_hand(), "it is ready, but no cell names it");
                }
                let head = self.mem.load(self.geo.head_hint(place.queue, place.level), Pair::Cursor);
                require(place.rank >= head, "it is ready, but behind the head hint")
            }
            State::Parked(place) => {
                require(place.is_takeable(), "its level is unknown")?;
                require(self.has_parked_bit(place.queue, slot), "it is parked, but not in the parked set")
            }
            State::Staged(_) => require(self.has_queue(self.head(slot).place().queue), "its queue does not exist"),
            _ => Ok(()),
        }
    }

    fn audit_record(&self, slot: u32, state: State, depth: Depth) -> Verdict {
        let Some(head) = self.record(slot, state) else { return Ok(()) };
        let run = self.content_blocks(slot, &head).ok_or("its content lies outside the slot or the heap")?;
        require(self.owns_blocks(run, owner(slot, head.identity(slot).birth)), "its heap blocks do not name it")?;
        let set_aside = matches!(state, State::Dead { reason: Reason::Damaged, .. });
        require(depth == Depth::Structure || set_aside || self.verify(slot, &head).is_some(), "it fails its checksum")
    }

    /// The header of a slot whose content must be whole, as it will be once a move in progress is done.
    pub(super) fn record(&self, slot: u32, state: State) -> Option<Head> {
        let mut head = self.head(slot);
        match state {
            State::Free | State::Writing { .. } | State::Retired { .. } | State::Invalid => return None,
            State::Moving(plan) | State::Committed(plan) if plan.attachment != 0 && plan.verb != Verb::Finish => {
                head.set_update(plan.attachment);
            }
            _ => {}
        }
        Some(head)
    }
}
