//! Housekeeping, and the thread that does it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::shared::{Peer, lock};
use crate::engine::Arena;
use crate::engine::parts::actor::Actor;
use crate::engine::parts::conditions::Condition;
use crate::engine::parts::timers::SOON;
use crate::error::{Error, Result};
use crate::format::directory::Role;
use crate::os::clock;
use crate::os::mapped::Mapped;
use crate::os::threads::spawn_background;

/// The time between two rounds while few have the store open.
const ROUND: Duration = Duration::from_millis(100);
/// The longest time between two rounds, and so about the longest that a death goes unnoticed.
const SLOWEST: Duration = Duration::from_millis(500);
/// The shortest. Timers that fall due closer together than this are served together.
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
    /// Release in `Janitor::drop` pairs with acquire in `run`.
    closing: AtomicBool,
}

impl Housekeeper {
    pub fn new(peer: Peer, actor: Actor) -> Self {
        Self { peer, actor: Mutex::new(actor), closing: AtomicBool::new(false) }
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

    fn run(&self) {
        let arena = &self.peer.shared.arena;
        let (mut next_round, mut next_tidy) = (Instant::now(), Instant::now());
        while !self.closing.load(Ordering::Acquire) {
            if Instant::now() >= next_round {
                let lease = arena.sweeps().peers(&mut lock(&self.actor));
                if let start = Instant::now()
                    && start >= next_tidy
                {
                    self.tidy(&mut lock(&self.actor));
                    next_tidy = start + (TIDY_SHARE * start.elapsed()).min(LONGEST_UNTIDY);
                }
                _ = self.peer.shared.still_there();
                _ = self.peer.shared.warm();
                next_round = Instant::now() + interval(arena.peers().in_role(Role::Store).count(), lease);
            }
            let mut timer = arena.timers().next();
            let worked = timer.is_some_and(|when| when <= clock::wall());
            if worked {
                arena.sweeps().timers(&mut lock(&self.actor));
                std::thread::sleep(REST);
                timer = arena.timers().next();
            }
            let until_timer = timer.map_or(SLOWEST, |when| Duration::from_millis(when.saturating_sub(clock::wall())));
            let nap = until_timer.min(next_round.saturating_duration_since(Instant::now()));
            arena.conditions().sleep(&[Condition::TIMER], nap, || {
                (self.closing.load(Ordering::Acquire) || arena.timers().next() != timer).then_some(())
            });
        }
    }
}

/// The thread. Dropping this ends it.
#[derive(Debug)]
pub(crate) struct Janitor {
    housekeeper: Arc<Housekeeper>,
    thread: Option<JoinHandle<()>>,
}

impl Janitor {
    pub fn start(housekeeper: &Arc<Housekeeper>) -> Result<Self> {
        let theirs = housekeeper.clone();
        let path = &housekeeper.peer.shared.arena.mem.file().path;
        let thread =
            spawn_background("quoit-janitor", move || theirs.run()).map_err(Error::io("start the janitor of", path))?;
        Ok(Self { housekeeper: housekeeper.clone(), thread: Some(thread) })
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        match self.housekeeper.peer.shared.arena() {
            Ok(arena) => {
                self.housekeeper.closing.store(true, Ordering::Release);
                arena.conditions().interrupt(Condition::TIMER);
                _ = thread.join();
            }
            // The thread does not exist in a forked child.
            Err(_) => std::mem::forget(thread),
        }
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
