//! Waiting for room: taking [turns](crate::engine::parts::turns), and barring the heap when others keep overtaking.
//!
//! A push bars the heap only once it has seen older messages leave and still does not fit. It lifts the bar when the heap
//! stops emptying, so a push that can never fit costs the others one short wait.

use std::time::Duration;

use crate::engine::Machine;
use crate::engine::machine::Barrier;
use crate::engine::parts::conditions::Condition;
use crate::engine::parts::slots::Admission;
use crate::engine::parts::turns::{LONGEST_BAR, Lack, Line, Turn};

// All times are in milliseconds.
/// How long a holder may leave a signal unanswered, and a caller may take between two slices of one wait.
const GRACE: u64 = 100;
/// The first and the longest time for which a bar stands while the heap does not empty.
const PATIENCE: (u64, u64) = (500, 16_000);
/// The time between two surveys by a producer that spins, and so hears no signals.
const SPINNING: u64 = 10;

/// What a producer's last look came to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stance {
    /// It found room, though its claim may have failed.
    #[default]
    Unknown,
    /// It found too little.
    Lacking(Lack),
    /// Another producer looks on its behalf, or has barred the heap.
    Behind(Lack),
}

/// What a producer has seen of the heap's emptying.
#[derive(Clone, Copy, Debug, Default)]
struct Progress {
    /// When the heap last emptied, by the monotonic clock and by the wall clock.
    at: u64,
    wall: u64,
    /// The blocks in use then, and how many of those still are.
    used: u32,
    left: u32,
    is_barring: bool,
    /// How many of its bars have been in vain, and the time before which it sets no other.
    lapses: u32,
    rests_until: u64,
}

/// One producer's wait for room. None of it is shared.
#[derive(Debug, Default)]
pub struct Wait {
    bytes: usize,
    spins: bool,
    stance: Stance,
    /// What it lacked when it last slept.
    joined: Option<Lack>,
    /// A turn whose holder has a signal to answer, and when that was first seen.
    suspect: Option<(Turn, u64)>,
    /// When it last searched the heap, and last surveyed it.
    searched: u64,
    surveyed: u64,
    /// The version of `ROOM` at that survey.
    version: u64,
    progress: Option<Progress>,
    /// Until then, a wait for as many bytes goes on with this one.
    resumes_until: u64,
    is_resumed: bool,
    /// Until then, room that it gives back is still its own.
    regains_until: u64,
}

view! {
    /// Waiting for room.
    Waits, waits
}

impl<M: Machine> Waits<'_, M> {
    /// Begins a wait for room for `bytes` of content, or goes on with one that was interrupted a moment ago.
    pub fn begin(self, actor: u16, wait: &mut Wait, bytes: usize, spins: bool) {
        let now = self.arena.mem.monotonic();
        wait.is_resumed = wait.bytes == bytes && now < wait.resumes_until;
        if !wait.is_resumed {
            self.leave(actor, wait);
            let version = self.arena.conditions().version(Condition::ROOM);
            *wait = Wait { bytes, spins, searched: now, version, ..Wait::default() };
        }
    }

    /// Ends a wait.
    pub fn end(self, actor: u16, wait: &mut Wait) {
        self.leave(actor, wait);
        self.arena.turns().lift(actor);
        if wait.progress.is_some_and(|progress| progress.is_barring) {
            wait.regains_until = self.arena.mem.monotonic() + GRACE;
        }
        wait.resumes_until = 0;
    }

    /// Interrupts a wait that has timed out. A caller that is seen to wait in slices keeps its turn and its bar between them.
    pub fn time_out(self, actor: u16, wait: &mut Wait) {
        if !wait.is_resumed {
            self.end(actor, wait);
        } else if self.arena.turns().has_bar(actor) {
            self.arena.turns().bar(actor, GRACE);
        }
        wait.resumes_until = self.arena.mem.monotonic() + GRACE;
    }

    /// All the steps of a wait but the sleep, for a push that has failed and will be repeated after the next signal.
    pub fn poll(self, actor: u16, wait: &mut Wait, bytes: usize, admission: Admission) {
        if bytes > self.arena.geo.inline_bytes() {
            self.begin(actor, wait, bytes, false);
            let seen = self.arena.conditions().version(Condition::ROOM);
            self.arena.conditions().subscribe(&[Condition::ROOM]);
            self.may_fit(actor, wait, admission);
            if let Stance::Lacking(lack @ Lack { line: Line::Heap, .. }) = wait.stance {
                self.arena.turns().take(actor, lack, Some(seen));
            }
            wait.resumes_until = self.arena.mem.monotonic() + LONGEST_BAR;
        }
    }

    /// Keeps room that is about to be given back from others for a moment, if a bar has just won it.
    pub fn keep_place(self, actor: u16, wait: &mut Wait) {
        let until = std::mem::take(&mut wait.regains_until);
        if until != 0 && self.arena.mem.monotonic() < until {
            self.arena.turns().bar(actor, GRACE);
        }
    }

    fn leave(self, actor: u16, wait: &mut Wait) {
        let Some(Lack { line, .. }) = wait.joined.take() else { return };
        // It may have been woken to take the turn.
        if !self.arena.turns().release(actor, line) && matches!(wait.stance, Stance::Behind(_)) {
            self.arena.turns().pass_on(line);
        }
    }

    /// The time between two searches of the heap while nothing is signalled. They take a small share of a core.
    fn search_interval(self) -> u64 {
        self.arena.now().sizes().blocks / 256
    }

    /// Whether a claim is worth a try. While nothing changes in the store, this writes nothing.
    pub fn may_fit(self, actor: u16, wait: &mut Wait, admission: Admission) -> bool {
        let (turns, now) = (self.arena.turns(), self.arena.mem.monotonic());
        let is_behind = wait.joined.filter(|&lack| self.is_behind(actor, wait, lack, now));
        // A waker can die before it signals. The holder searches again for that reason, and in the end so do the others.
        let interval = if is_behind.is_some() { 1000 + 64 * self.search_interval() } else { self.search_interval() };
        let is_due = now > wait.searched + interval;
        if is_due {
            wait.searched = now;
        }
        wait.stance = match (is_behind, wait.joined) {
            _ if self.arena.disk().healthy().is_err() => Stance::Unknown,
            (Some(lack), _) if !is_due => Stance::Behind(lack),
            (None, Some(lack)) => {
                turns.take(actor, lack, None);
                self.look(actor, wait, admission, is_due, now)
            }
            _ => self.look(actor, wait, admission, is_due, now),
        };
        if let Stance::Lacking(lack) | Stance::Behind(lack) = wait.stance
            && lack.line == Line::Heap
        {
            self.press(actor, wait, lack, now);
        }
        wait.stance == Stance::Unknown
    }

    fn look(self, actor: u16, wait: &mut Wait, admission: Admission, is_due: bool, now: u64) -> Stance {
        let (arena, turns) = (self.arena, self.arena.turns());
        let (blocks, needs_blocks) = (turns.blocks(wait.bytes), wait.bytes > arena.geo.inline_bytes());
        if needs_blocks && turns.barred_by().is_some_and(|holder| holder != actor) {
            return Stance::Behind(blocks);
        }
        let is_ruled_out = needs_blocks && turns.rules_out(blocks);
        let lack = if needs_blocks && ((is_ruled_out && !is_due) || !arena.heap().has_room_for(wait.bytes, admission)) {
            blocks
        } else {
            if is_ruled_out {
                arena.conditions().interrupt(Condition::ROOM);
            }
            if arena.slots().has_one_for(admission) {
                return Stance::Unknown;
            }
            Lack { line: Line::Slots, amount: if admission.is_urgent() { 1 } else { 2 } }
        };
        if self.is_behind(actor, wait, lack, now) { Stance::Behind(lack) } else { Stance::Lacking(lack) }
    }

    fn is_behind(self, actor: u16, wait: &mut Wait, lack: Lack, now: u64) -> bool {
        let (turns, suspect) = (self.arena.turns(), wait.suspect.take());
        if let (Line::Heap, Some(holder)) = (lack.line, turns.barred_by()) {
            return holder != actor;
        }
        let Some(turn) = turns.get(lack.line).filter(|turn| turn.actor() != actor && turn.amount() <= lack.amount)
        else {
            return false;
        };
        if !turns.is_current(turn) {
            wait.suspect = suspect.filter(|suspect| suspect.0 == turn).or(Some((turn, now)));
        }
        wait.suspect.is_none_or(|(_, since)| now < since + GRACE)
    }

    /// Sleeps for at most `limit` while a queue is at its limit, unless `look` finds something first. It takes no turn.
    pub fn sleep_at_limit<T>(self, limit: Duration, look: impl FnOnce() -> Option<T>) -> Option<T> {
        self.arena.conditions().sleep(&[Condition::ROOM], limit, || {
            // A finisher has no barrier between its count and its look for sleepers.
            self.arena.mem.heavy_barrier(Barrier::Sleep);
            look()
        })
    }

    /// Sleeps for at most `limit`, unless `look` finds something first. That calls [`Waits::may_fit`].
    pub fn sleep<T>(
        self,
        actor: u16,
        wait: &mut Wait,
        limit: Duration,
        look: impl FnOnce(&mut Wait) -> Option<T>,
    ) -> Option<T> {
        let (conditions, turns, before) = (self.arena.conditions(), self.arena.turns(), wait.stance);
        let lack = match before {
            Stance::Lacking(lack) | Stance::Behind(lack) => Some(lack),
            Stance::Unknown => None,
        };
        if wait.joined != lack {
            self.leave(actor, wait);
            wait.joined = lack;
        }
        let condition = if let Stance::Behind(lack) = before { turns.condition(lack) } else { Condition::ROOM };
        let seen = conditions.version(condition);
        if condition == Condition::ROOM {
            conditions.subscribe(&[condition]);
        }
        let found = look(wait);
        if found.is_some() || wait.stance != before {
            return found;
        }
        if let Stance::Lacking(lack) = before {
            turns.take(actor, lack, Some(seen));
        }
        let limit =
            if wait.suspect.is_some() { limit.min(Duration::from_millis(GRACE + M::COARSE_LAG)) } else { limit };
        conditions.wait(condition, seen, limit);
        None
    }

    /// Sets, renews or lifts the bar of a producer that lacks blocks.
    fn press(self, actor: u16, wait: &mut Wait, lack: Lack, now: u64) {
        let (turns, version) = (self.arena.turns(), self.arena.conditions().version(Condition::ROOM));
        if turns.barred_by().is_some_and(|holder| holder != actor) {
            return;
        }
        wait.progress.take_if(|progress| progress.is_barring && !turns.has_bar(actor));
        // One that is behind gets the turn in the end, but only a bar keeps smaller pushes from the room.
        let is_outranked = || turns.get(Line::Heap).is_some_and(|turn| turn.amount() < lack.amount);
        let interval = match wait.stance {
            _ if wait.spins => Some(SPINNING.max(self.search_interval() / 64)),
            _ if version == wait.version => None,
            Stance::Behind(_) => is_outranked().then(|| self.search_interval()),
            _ => Some(self.search_interval() / 64),
        };
        if interval.is_some_and(|interval| now >= wait.surveyed + interval) {
            (wait.surveyed, wait.version) = (now, version);
            wait.progress = Some(self.survey(wait.progress, now));
        }
        let Some(progress) = wait.progress.as_mut().filter(|progress| progress.is_barring) else { return };
        let patience = (PATIENCE.0 << progress.lapses.min(8)).min(PATIENCE.1);
        if now > progress.at + patience {
            (progress.is_barring, progress.lapses, progress.rests_until) = (false, progress.lapses + 1, now + patience);
            turns.lift(actor);
        } else {
            turns.bar(actor, LONGEST_BAR);
        }
    }

    /// With no bar, the heap empties if older messages leave. Under one, it does so if fewer blocks are in use.
    fn survey(self, before: Option<Progress>, now: u64) -> Progress {
        let (used, left) = self.arena.heap().usage(before.map_or(0, |before| before.wall));
        let anew = Progress { at: now, wall: self.arena.mem.wall(), used, left: used, ..before.unwrap_or_default() };
        match before {
            None => anew,
            Some(before) if before.is_barring && used >= before.used => Progress { left, ..before },
            Some(before) if before.is_barring || (left < before.left && now >= before.rests_until) => {
                Progress { is_barring: true, ..anew }
            }
            Some(before) => before,
        }
    }
}
