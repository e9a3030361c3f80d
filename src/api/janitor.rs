//! Housekeeping, and the chore that does it in the background.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::background::{Chore, Duty, Plan, Turn};
use super::shared::{Peer, Shared, lock, lock_soon};
use crate::engine::Arena;
use crate::engine::parts::actor::Actor;
use crate::engine::parts::conditions::Condition;
use crate::engine::parts::timers::SOON;
use crate::error::{Error, Result};
use crate::format::directory::Role;
use crate::os::clock::{self, monotonic};
use crate::os::mapped::Mapped;

/// The time between two rounds while few have the store open.
const ROUND: Duration = Duration::from_millis(100);
/// The longest time between two rounds, and so about the longest that a death goes unnoticed.
const SLOWEST: Duration = Duration::from_millis(500);
/// So many chores of this process slow its rounds down as much as one more opener of a store does.
const CHORES_FOR_AN_OPENER: usize = 4;
/// The shortest time between two rounds. Timers that fall due closer together than this are served together.
const REST: Duration = Duration::from_millis(2);
/// Work that reads every slot, and may have to be repeated, gets one part in so many of a janitor's time.
const TIDY_SHARE: u32 = 200;
/// But it is put off for no longer than this.
const LONGEST_UNTIDY: Duration = Duration::from_secs(5);
const _: () = assert!(SLOWEST.as_millis() < SOON as u128, "a timer that wakes nobody must be seen in time");

/// The time until a janitor's next round. Every janitor probes every peer, so each does it less often when there
/// are many of them. `lease` is the shortest of any queue, in milliseconds.
fn interval(open_stores: usize, lease: Option<u64>) -> Duration {
    let round = (ROUND * open_stores as u32 / 3).clamp(ROUND, SLOWEST);
    lease.map_or(round, |lease| Duration::from_millis(lease / 4).clamp(REST, round))
}

/// An open store's own peer. The odd actor browses and manages. The even one keeps house and holds tickets, and
/// never reads a body.
#[derive(Debug)]
pub(crate) struct Housekeeper {
    pub peer: Peer,
    actor: Mutex<Actor>,
}

impl Housekeeper {
    pub fn new(peer: Peer, actor: Actor) -> Self {
        Self { peer, actor: Mutex::new(actor) }
    }

    /// One round of everything.
    pub fn maintain(&self) -> Result<()> {
        let arena = self.peer.shared.writer()?;
        let mut actor = lock(&self.actor);
        arena.sweeps().peers(&mut actor);
        self.tidy(&mut actor);
        arena.sweeps().timers(&mut actor);
        _ = self.peer.shared.still_there();
        // The store works without, and the next round tries again.
        _ = self.peer.shared.warm();
        Ok(())
    }

    /// Does the work that reads every slot, if there is any.
    fn tidy(&self, actor: &mut Actor) {
        let arena = &self.peer.shared.arena;
        arena.queues().clear(actor);
        arena.recounts().run(actor.number());
    }

    /// Runs `work` as the actor that holds tickets.
    pub fn for_tickets<T>(&self, work: impl FnOnce(&Arena<Mapped>, &mut Actor) -> T) -> Result<T> {
        let arena = self.peer.shared.writer()?;
        Ok(work(arena, &mut lock(&self.actor)))
    }
}

/// The rounds and the timers of one open store.
pub(crate) struct Janitor {
    housekeeper: Arc<Housekeeper>,
    next_round: Duration,
    next_tidy: Duration,
}

impl Janitor {
    /// Gives a store a janitor, until the result is dropped.
    pub fn start(housekeeper: &Arc<Housekeeper>) -> Result<Duty> {
        let janitor = Self { housekeeper: housekeeper.clone(), next_round: Duration::ZERO, next_tidy: Duration::ZERO };
        Duty::new(janitor).map_err(Error::io("start the janitor of", &housekeeper.peer.shared.arena.mem.file().path))
    }

    /// Gives up, with `None`, if another thread keeps the actor.
    fn round(&mut self, turn: &Turn) -> Option<()> {
        let (housekeeper, shared) = (&self.housekeeper, &self.housekeeper.peer.shared);
        let mut actor = lock_soon(&housekeeper.actor)?;
        let lease = shared.arena.sweeps().peers(&mut actor);
        let start = monotonic();
        if start >= self.next_tidy {
            housekeeper.tidy(&mut actor);
            self.next_tidy = start + (TIDY_SHARE * (monotonic() - start)).min(LONGEST_UNTIDY);
        }
        drop(actor);
        _ = shared.still_there();
        _ = shared.try_warm();
        let openers = shared.arena.peers().in_role(Role::Store).count();
        self.next_round = turn.next_beat(interval(openers.max(turn.chores / CHORES_FOR_AN_OPENER), lease));
        Some(())
    }
}

impl Chore for Janitor {
    fn shared(&self) -> &Shared {
        &self.housekeeper.peer.shared
    }

    fn attend(&mut self, turn: &mut Turn) -> Plan {
        let rest = || Plan { signal: None, until: Some(monotonic() + REST) };
        if monotonic() >= self.next_round && self.round(turn).is_none() {
            return rest();
        }
        let arena = &self.shared().arena;
        let seen = arena.conditions().version(Condition::TIMER);
        arena.conditions().subscribe(&[Condition::TIMER]);
        let until_timer = arena.timers().next().map(|when| Duration::from_millis(when.saturating_sub(clock::wall())));
        if until_timer == Some(Duration::ZERO) {
            if let Some(mut actor) = lock_soon(&self.housekeeper.actor) {
                arena.sweeps().timers(&mut actor);
            }
            return rest();
        }
        let until = self.next_round.min(monotonic() + until_timer.unwrap_or(SLOWEST));
        Plan { signal: Some((Condition::TIMER, seen)), until: Some(until) }
    }

    fn is_patient(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_slow_down_with_many_open_stores_but_keep_up_with_a_lease() {
        let millis = |open_stores, lease| interval(open_stores, lease).as_millis();
        assert_eq!([0, 3, 6, 15, 1000].map(|open_stores| millis(open_stores, None)), [100, 100, 200, 500, 500]);
        assert_eq!([1, 200, 60_000].map(|lease| millis(16, Some(lease))), [2, 50, 500]);
    }
}
