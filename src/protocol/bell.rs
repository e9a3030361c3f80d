//! Sleeping and waking.
//!
//! No wake-up is lost. A sleeper reads the futex word, sets the flag and looks for work; a waker makes
//! work and reads the flag; a barrier stands between the two steps on each side. So either the sleeper
//! sees the work, or the waker sees the flag and bumps the word, and then the wait either finds the word
//! changed or is woken. Whoever clears a flag bumps and wakes everyone *afterwards*, so a sleeper that
//! found the flag already set is covered too.
//!
//! A waker can die between making work and waking, which is why callers bound every sleep.

use std::time::Duration;

use super::core::Core;
use super::memory::{Barrier, Host, Memory, Pair, Rule};
use crate::format::directory::queue;
use crate::format::header;

/// A futex word, and a flag that says whether ringing it is worth a system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bell {
    flag: usize,
    word: usize,
}

impl Bell {
    /// Rung when a slot or a block is freed.
    pub const ROOM: Self = Self { flag: header::ROOM_WAITERS, word: header::ROOM_BELL };
    /// Rung when a pinned message ends or dies.
    pub const OUTCOME: Self = Self { flag: header::OUTCOME_WAITERS, word: header::OUTCOME_BELL };
    /// Rung for each event.
    pub const EVENT: Self = Self { flag: header::EVENT_WAITERS, word: header::EVENT_BELL };
    /// Rung when a timer is set that cannot wait for a janitor's next round.
    pub const JANITOR: Self = Self { flag: header::JANITOR_WAITERS, word: header::JANITOR_BELL };
}

impl<M: Memory + Host> Core<M> {
    /// The bell for consumers that will take any message of `queue`. A push wakes one of them.
    #[inline(always)]
    pub fn takers(&self, queue: u8) -> Bell {
        let at = self.geo.queue(queue);
        Bell { flag: at + queue::TAKERS, word: at + queue::BELL }
    }

    /// The bell for those who may leave a message where it is. A push wakes all of them.
    /// All queues share its futex, so one sleep can watch several.
    #[inline(always)]
    pub fn watchers(&self, queue: u8) -> Bell {
        Bell { flag: self.geo.queue(queue) + queue::WATCHERS, word: header::WATCH_BELL }
    }

    /// Sleeps for at most `limit` on `bells`, which share a futex, unless `look` finds something first.
    pub fn sleep<T>(&self, bells: &[Bell], limit: Duration, look: impl FnOnce() -> Option<T>) -> Option<T> {
        let word = bells.first()?.word;
        let seen = self.mem.load(word, Pair::Bell);
        for bell in bells {
            // Writing only on a change keeps an idle store's pages clean.
            if self.mem.load(bell.flag, Pair::Relaxed) == 0 {
                self.mem.store(bell.flag, 1, Pair::Relaxed);
            }
        }
        self.mem.barrier(Barrier::Sleep);
        let found = if self.mem.obeys(Rule::LookAgain) { look() } else { None };
        if found.is_none() {
            self.mem.wait(word, seen as u32, limit);
        }
        found
    }

    /// Wakes everyone on `bell`, if anyone may sleep there. A [`Barrier::Sleep`] must come first.
    #[inline(always)]
    pub(super) fn ring(&self, bell: Bell) {
        if self.mem.load(bell.flag, Pair::Relaxed) != 0 {
            self.clear_and_wake(bell);
        }
    }

    #[cold]
    fn clear_and_wake(&self, bell: Bell) {
        self.mem.store(bell.flag, 0, Pair::Relaxed);
        self.interrupt(bell);
    }

    /// Makes everyone on `bell` look again.
    pub fn interrupt(&self, bell: Bell) {
        self.bump_and_wake(bell, u32::MAX);
    }

    fn bump_and_wake(&self, bell: Bell, count: u32) -> u32 {
        if self.mem.obeys(Rule::BumpBeforeWake) {
            self.mem.add(bell.word, 1, Pair::Bell);
        }
        self.mem.wake(bell.word, count)
    }

    /// Tells sleepers that `count` messages have become ready in `queue`. The last change was a CAS.
    #[inline(always)]
    pub fn announce(&self, queue: u8, count: u32) {
        self.mem.barrier_after_cas(Barrier::Sleep);
        let [takers, watchers] = self.mem.load_many(self.takers(queue).flag);
        if takers | watchers != 0 {
            self.wake_for(queue, count);
        }
    }

    #[cold]
    fn wake_for(&self, queue: u8, count: u32) {
        let takers = self.takers(queue);
        // The flag stays set until a wake comes up short, since more takers may be asleep.
        if self.mem.load(takers.flag, Pair::Relaxed) != 0 && self.bump_and_wake(takers, count) < count {
            self.clear_and_wake(takers);
        }
        self.ring(self.watchers(queue));
    }
}

const _: () = assert!(queue::WATCHERS == queue::TAKERS + 1, "`announce` loads both flags together");
