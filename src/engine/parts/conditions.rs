//! Sleeping and waking.
//!
//! No wake-up is lost. A sleeper reads the futex word, sets the flag and looks for work; a waker makes
//! work and reads the flag; a barrier stands between the two steps on each side. So either the sleeper
//! sees the work, or the waker sees the flag and bumps the word, and then the wait either finds the word
//! changed or is woken. Whoever clears a flag bumps and wakes everyone *afterwards*, so a sleeper that
//! found the flag already set is covered too.
//!
//! A producer that adds to a [run](super::runs) does not read the flag. So a sleeper shuts the queue's runs before it looks.
//!
//! A waker can die between making work and waking, which is why callers bound every sleep.

use std::time::Duration;

use super::put;
use crate::engine::Machine;
use crate::engine::machine::{Barrier, Pair};
use crate::engine::rules::Rule;
use crate::format::directory::queue;
use crate::format::header;

/// Something to wait for: a futex word, and a flag that says whether signalling is worth a system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition {
    flag: usize,
    futex: usize,
    /// The queue whose messages it is about.
    queue: Option<u16>,
}

impl Condition {
    /// A slot or a block is freed.
    pub const ROOM: Self = Self { flag: header::ROOM_WAITERS, futex: header::ROOM_FUTEX, queue: None };
    /// A pinned message ends or dies.
    pub const OUTCOME: Self = Self { flag: header::OUTCOME_WAITERS, futex: header::OUTCOME_FUTEX, queue: None };
    /// There is an event.
    pub const EVENT: Self = Self { flag: header::EVENT_WAITERS, futex: header::EVENT_FUTEX, queue: None };
    /// A timer is set that cannot wait for a janitor's next round.
    pub const TIMER: Self = Self { flag: header::JANITOR_WAITERS, futex: header::JANITOR_FUTEX, queue: None };

    /// A message is ready in `queue`, for consumers that will take any. A push wakes one of them.
    #[inline(always)]
    pub const fn takers(queue: u16) -> Self {
        let at = queue::entry(queue) as usize;
        Self { flag: at + queue::TAKERS, futex: at + queue::FUTEX, queue: Some(queue) }
    }

    /// The same, for those who may leave it where it is. A push wakes all of them.
    /// All queues share its futex, so one sleep can watch several.
    #[inline(always)]
    pub const fn watchers(queue: u16) -> Self {
        Self { flag: Self::takers(queue).flag + 1, futex: header::WATCH_FUTEX, queue: Some(queue) }
    }
}

const _: () = assert!(queue::WATCHERS == queue::TAKERS + 1, "both flags are loaded together");

view! {
    /// The futexes, and their sleepers' flags.
    Conditions, conditions
}

impl<M: Machine> Conditions<'_, M> {
    /// How often the futex of `condition` has been signalled, wrapping.
    pub fn version(self, condition: Condition) -> u64 {
        self.arena.mem.load(condition.futex, Pair::Futex)
    }

    /// Asks for a signal at the next change. Any earlier change is visible afterwards.
    pub fn subscribe(self, conditions: &[Condition]) {
        let mem = &self.arena.mem;
        // Writing only on a change keeps an idle store's pages clean.
        conditions.iter().for_each(|condition| put(mem, condition.flag, 1));
        mem.barrier(Barrier::Sleep);
        if conditions.contains(&Condition::ROOM) {
            self.arena.solo().fence_finishers();
        }
        conditions.iter().filter_map(|condition| condition.queue).for_each(|queue| self.arena.runs().shut_all(queue));
    }

    /// Sleeps for at most `limit`, while the [version](Self::version) is `seen`.
    pub fn wait(self, condition: Condition, seen: u64, limit: Duration) {
        self.arena.mem.wait(condition.futex, seen as u32, limit);
    }

    /// Sleeps for at most `limit` on `conditions`, which share a futex, unless `look` finds something first.
    pub fn sleep<T>(self, conditions: &[Condition], limit: Duration, look: impl FnOnce() -> Option<T>) -> Option<T> {
        let first = *conditions.first()?;
        let seen = self.version(first);
        self.subscribe(conditions);
        let found = if self.arena.obeys(Rule::LookAgain) { look() } else { None };
        if found.is_none() {
            self.wait(first, seen, limit);
        }
        found
    }

    /// Whether anyone may be asleep on `condition`.
    #[inline(always)]
    pub(super) fn has_sleepers(self, condition: Condition) -> bool {
        self.arena.mem.load(condition.flag, Pair::Relaxed) != 0
    }

    /// Wakes everyone who sleeps on `condition`. A [`Barrier::Sleep`] has come first.
    #[inline(always)]
    pub(super) fn signal_after_barrier(self, condition: Condition) {
        if self.has_sleepers(condition) {
            self.clear_and_wake(condition);
        }
    }

    /// Wakes everyone who sleeps on `condition`.
    pub fn signal(self, condition: Condition) {
        self.arena.mem.barrier(Barrier::Sleep);
        self.signal_after_barrier(condition);
    }

    #[cold]
    #[inline(never)]
    fn clear_and_wake(self, condition: Condition) {
        self.arena.mem.store(condition.flag, 0, Pair::Relaxed);
        self.interrupt(condition);
    }

    /// Makes everyone on the futex of `condition` look again.
    pub fn interrupt(self, condition: Condition) {
        self.bump_and_wake(condition, u32::MAX);
    }

    fn bump_and_wake(self, condition: Condition, count: u32) -> u32 {
        if self.arena.obeys(Rule::BumpBeforeWake) {
            self.arena.mem.add(condition.futex, 1, Pair::Futex);
        }
        self.arena.mem.wake(condition.futex, count)
    }

    /// Whether anyone may be asleep for a message of `queue`. The last change was a CAS.
    #[inline(always)]
    pub fn has_waiters(self, queue: u16) -> bool {
        self.arena.mem.barrier_after_cas(Barrier::Sleep);
        self.arena.mem.load_many(Condition::takers(queue).flag) != [0; 2]
    }

    /// Tells sleepers that `count` messages have become ready in `queue`. The last change was a CAS.
    #[inline(always)]
    pub fn announce(self, queue: u16, count: u32) {
        if self.has_waiters(queue) {
            self.wake_for(queue, count);
        }
    }

    /// The same, where the last change may have been someone else's.
    pub fn announce_again(self, queue: u16, count: u32) {
        self.arena.mem.barrier(Barrier::Sleep);
        self.announce(queue, count);
    }

    #[cold]
    #[inline(never)]
    fn wake_for(self, queue: u16, count: u32) {
        let takers = Condition::takers(queue);
        // The flag stays set until a wake comes up short, since more takers may be asleep.
        if self.has_sleepers(takers) && self.bump_and_wake(takers, count) < count {
            self.clear_and_wake(takers);
        }
        self.signal_after_barrier(Condition::watchers(queue));
    }

    /// For a rebuild: nobody sleeps.
    pub fn reset(self) {
        let queues =
            self.arena.directory().numbers().flat_map(|queue| [Condition::takers(queue), Condition::watchers(queue)]);
        queues.chain([Condition::ROOM]).for_each(|condition| put(&self.arena.mem, condition.flag, 0));
    }
}
