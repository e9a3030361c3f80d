//! Sleeping and waking.
//!
//! No wake-up is lost. A sleeper reads the futex word, sets the flag and looks for work; a waker makes
//! work and reads the flag; a barrier stands between the two steps on each side. So either the sleeper
//! sees the work, or the waker sees the flag and bumps the word, and then the wait either finds the word
//! changed or is woken. Whoever clears a flag bumps and wakes everyone *afterwards*, so a sleeper that
//! found the flag already set is covered too.
//!
//! Tickets and filtered takers come in [classes](crate::format::concern). Each class has one bit of a flag word, and
//! follows the same steps with that.
//!
//! A producer that adds to a [run](super::runs) does not read the flag. So a sleeper shuts the queue's runs before it looks.
//!
//! A waker can die between making work and waking, which is why callers bound every sleep.

use std::time::Duration;

use super::put;
use crate::engine::Machine;
use crate::engine::machine::{Barrier, Pair, Words};
use crate::engine::rules::Rule;
use crate::format::concern::Classes;
use crate::format::directory::queue;
use crate::format::header;
use crate::format::inside::Inside;
use crate::format::topic::{self, TopicArea};

/// The bit of a flag word for the sleepers that are in no class.
const ANY: u64 = 1;

/// Something to wait for: a futex word, and a flag that says whether signalling is worth a system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition {
    flag: usize,
    /// Its bit of the flag word.
    bit: u64,
    futex: usize,
    /// Its bits of the futex.
    bits: u32,
    /// The first of two futexes for the classes that share its flag word, or zero if none do.
    classes: usize,
    /// The queue whose messages it is about.
    queue: Option<u16>,
    /// The area of the topic whose records it is about.
    topic: Option<usize>,
}

impl Condition {
    /// A slot or a block is freed.
    pub const ROOM: Self = Self::new(header::ROOM_WAITERS, header::ROOM_FUTEX);
    /// Any pinned message ends or dies.
    pub const OUTCOME: Self =
        Self { classes: header::TICKET_FUTEXES, ..Self::new(header::OUTCOME_WAITERS, header::OUTCOME_FUTEX) };
    /// There is an event.
    pub const EVENT: Self = Self::new(header::EVENT_WAITERS, header::EVENT_FUTEX);
    /// A timer is set that cannot wait for a janitor's next round.
    pub const TIMER: Self = Self::new(header::JANITOR_WAITERS, header::JANITOR_FUTEX);
    /// A [turn](super::turns) to wait for a slot is passed on. Nobody subscribes to this.
    pub const SLOT_TURN: Self = Self::new(header::ROOM_WAITERS, header::SLOT_TURN_FUTEX);
    /// The same for blocks.
    pub const HEAP_TURN: Self = Self::new(header::ROOM_WAITERS, header::HEAP_TURN_FUTEX);
    /// Anything happens to any topic. Nobody subscribes to this.
    pub const TOPICS: Self = Self::new(header::ROOM_WAITERS, header::TOPIC_FUTEX);
    /// One condition for each futex that a producer may sleep on.
    pub const OF_PRODUCERS: [Self; 3] = [Self::ROOM, Self::SLOT_TURN, Self::HEAP_TURN];

    #[inline(always)]
    const fn new(flag: usize, futex: usize) -> Self {
        Self { flag, bit: ANY, futex, bits: u32::MAX, classes: 0, queue: None, topic: None }
    }

    /// The topic in `area` has a new record.
    #[inline(always)]
    pub const fn records(area: &TopicArea) -> Self {
        Self { flag: area.at + topic::at::READERS, bits: 1 << (area.number % 16), topic: Some(area.at), ..Self::TOPICS }
    }

    /// It may have room.
    #[inline(always)]
    pub const fn topic_room(area: &TopicArea) -> Self {
        Self { flag: area.at + topic::at::PUBLISHERS, bits: 1 << (16 + area.number % 16), ..Self::TOPICS }
    }

    /// A message is ready in `queue`, for consumers that will take any. A push wakes one of them.
    #[inline(always)]
    pub const fn takers(queue: u16) -> Self {
        let at = queue::entry(queue) as usize;
        Self { queue: Some(queue), ..Self::new(at + queue::TAKERS, at + queue::FUTEX) }
    }

    /// The same, for those who may leave it where it is. A push wakes all of them.
    /// All queues share its futex, so one sleep can watch several.
    #[inline(always)]
    pub const fn watchers(queue: u16) -> Self {
        let shared = Self::new(Self::takers(queue).flag + 1, header::WATCH_FUTEX);
        Self { bits: 1 << (queue % 32), classes: header::FILTER_FUTEXES, queue: Some(queue), ..shared }
    }

    /// The same, for those who want only messages that concern `class`. With none, they want any.
    pub const fn choosers(queue: u16, class: Classes) -> Self {
        Self::watchers(queue).only(class)
    }

    /// The pinned message in `slot` ends or dies.
    pub const fn outcome_of(slot: u32) -> Self {
        Self::OUTCOME.only(Classes::of(slot as u64))
    }

    /// One condition for each futex that a consumer of `queue` may sleep on.
    pub const fn of_consumers(queue: u16) -> [Self; 4] {
        let (low, high) = (Self::choosers(queue, Classes::of(0)), Self::choosers(queue, Classes::of(62)));
        [Self::takers(queue), Self::watchers(queue), low, high]
    }

    /// The address of its futex word.
    pub const fn futex(self) -> usize {
        self.futex
    }

    /// The same futex, for sleepers with only these bits of it.
    #[must_use]
    pub const fn with_bits(self, bits: u32) -> Self {
        Self { bits, ..self }
    }

    const fn only(self, class: Classes) -> Self {
        if class.0 == 0 {
            return self;
        }
        let number = class.0.trailing_zeros();
        Self { bit: 1 << number, futex: self.classes + number as usize / 32, bits: 1 << (number % 32), ..self }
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
        for condition in conditions {
            match condition.classes {
                0 => put(mem, condition.flag, ANY),
                _ => _ = self.change_flag(condition.flag, |bits| bits | condition.bit),
            }
        }
        mem.barrier(Barrier::Sleep);
        if conditions.contains(&Condition::ROOM) {
            self.arena.solo().fence_finishers();
        }
        conditions.iter().filter_map(|condition| condition.queue).for_each(|queue| self.arena.runs().shut_all(queue));
        conditions.iter().filter_map(|condition| condition.topic).for_each(|at| self.arena.writers().fence_steady(at));
    }

    /// Changes a flag word that classes share, and returns what it held.
    fn change_flag(self, at: usize, change: impl Fn(u64) -> u64) -> u64 {
        let mut bits = self.arena.mem.load(at, Pair::Relaxed);
        while change(bits) != bits
            && let Err(found) = self.arena.mem.cas(at, bits, change(bits), Pair::Relaxed)
        {
            bits = found;
        }
        bits
    }

    /// Sleeps for at most `limit`, while the [version](Self::version) is `seen`.
    pub fn wait(self, condition: Condition, seen: u64, limit: Duration) {
        self.arena.mem.wait(condition.futex, seen as u32, condition.bits, limit);
    }

    /// Sleeps for at most `limit` on `conditions`, which share a futex, unless `look` finds something first.
    pub fn sleep<T>(self, conditions: &[Condition], limit: Duration, look: impl FnOnce() -> Option<T>) -> Option<T> {
        let first = *conditions.first()?;
        let seen = self.version(first);
        self.subscribe(conditions);
        let found = if self.arena.obeys(Rule::LookAgain) { look() } else { None };
        if found.is_none() {
            self.wait(first.with_bits(conditions.iter().fold(0, |bits, condition| bits | condition.bits)), seen, limit);
        }
        found
    }

    /// Whether anyone may be asleep on `condition`.
    #[inline(always)]
    pub fn has_sleepers(self, condition: Condition) -> bool {
        self.arena.mem.load(condition.flag, Pair::Relaxed) != 0
    }

    /// The same for the [records](Condition::records) of the topic whose area begins `at` this address.
    #[inline(always)]
    pub fn has_readers(self, at: Inside) -> bool {
        self.arena.mem.inside(at).load(topic::at::READERS, Pair::Relaxed) != 0
    }

    /// Wakes everyone who sleeps on `condition`. A [`Barrier::Sleep`] has come first.
    #[inline(always)]
    pub(super) fn signal_after_barrier(self, condition: Condition) {
        if self.has_sleepers(condition) {
            self.clear_and_wake(condition);
        }
    }

    /// Wakes those who wait for the outcome of the message in `slot`.
    pub fn conclude(self, slot: u32) {
        self.arena.mem.barrier(Barrier::Sleep);
        self.wake_classes(Condition::OUTCOME, Classes::of(slot.into()));
    }

    /// The same, where the last change was a CAS.
    #[inline(always)]
    pub fn conclude_after_cas(self, slot: u32) {
        self.arena.mem.barrier_after_cas(Barrier::Sleep);
        if self.has_sleepers(Condition::OUTCOME) {
            self.wake_classes(Condition::OUTCOME, Classes::of(slot.into()));
        }
    }

    /// Wakes those of `condition` who are in one of `classes`, or in none.
    fn wake_classes(self, condition: Condition, classes: Classes) {
        let wanted = classes.0 | ANY;
        let asleep = self.change_flag(condition.flag, |bits| bits & !wanted) & wanted;
        if asleep & ANY != 0 {
            self.bump_and_wake(condition, u32::MAX);
        }
        for (half, bits) in [(asleep & !ANY) as u32, (asleep >> 32) as u32].into_iter().enumerate() {
            if bits != 0 {
                self.bump_and_wake(Condition { futex: condition.classes + half, bits, ..condition }, u32::MAX);
            }
        }
    }

    /// Whether a filtered taker may be asleep for `queue`, so that a message's classes are worth working out.
    #[inline]
    pub fn has_choosers(self, queue: u16) -> bool {
        self.arena.mem.load(Condition::watchers(queue).flag, Pair::Relaxed) & !ANY != 0
    }

    /// Wakes everyone who sleeps on `condition`.
    #[inline]
    pub fn signal(self, condition: Condition) {
        self.arena.mem.barrier(Barrier::Sleep);
        self.signal_after_barrier(condition);
    }

    #[cold]
    #[inline(never)]
    fn clear_and_wake(self, condition: Condition) {
        if condition.classes != 0 {
            return self.wake_classes(condition, Classes::ALL);
        }
        self.arena.mem.store(condition.flag, 0, Pair::Relaxed);
        self.bump_and_wake(condition, u32::MAX);
    }

    /// Makes everyone on the futex of `condition` look again.
    pub fn interrupt(self, condition: Condition) {
        self.bump_and_wake(condition.with_bits(u32::MAX), u32::MAX);
    }

    pub(super) fn bump_and_wake(self, condition: Condition, count: u32) -> u32 {
        if self.arena.obeys(Rule::BumpBeforeWake) {
            self.arena.mem.add(condition.futex, 1, Pair::Futex);
        }
        self.arena.mem.wake(condition.futex, count, condition.bits)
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
        self.announce_to(queue, count, Classes::ALL);
    }

    /// The same for messages that concern only `classes`.
    #[inline(always)]
    pub fn announce_to(self, queue: u16, count: u32, classes: Classes) {
        if self.has_waiters(queue) {
            self.wake_for(queue, count, classes);
        }
    }

    /// The same for one message that has this `extension`.
    #[inline(always)]
    pub fn announce_with(self, queue: u16, extension: &[u8]) {
        if self.has_waiters(queue) {
            self.wake_for(queue, 1, Classes::in_extension(extension));
        }
    }

    /// The same, where the last change may have been someone else's.
    pub fn announce_again(self, queue: u16, count: u32) {
        self.arena.mem.barrier(Barrier::Sleep);
        self.announce(queue, count);
    }

    #[cold]
    #[inline(never)]
    fn wake_for(self, queue: u16, count: u32, classes: Classes) {
        let takers = Condition::takers(queue);
        // The flag stays set until a wake comes up short, since more takers may be asleep.
        if self.has_sleepers(takers) && self.bump_and_wake(takers, count) < count {
            self.clear_and_wake(takers);
        }
        self.wake_classes(Condition::watchers(queue), classes);
    }

    /// For a rebuild: nobody sleeps.
    pub fn reset(self) {
        let queues =
            self.arena.directory().numbers().flat_map(|queue| [Condition::takers(queue), Condition::watchers(queue)]);
        queues.chain([Condition::ROOM]).for_each(|condition| put(&self.arena.mem, condition.flag, 0));
    }
}
