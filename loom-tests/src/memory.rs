//! The engine's memory and host, over loom.
//!
//! It works around three habits of loom 0.7:
//!
//! - Loom remembers only an atomic's last access, so a thread's own load hides another's from the CAS
//!   that follows, and interleavings are skipped. So each reader of a word has a *witness* there: an
//!   atomic that it bumps before a load, and that the others bump before a write.
//! - A plain store that races a CAS gives impossible results, so a store is a swap.
//! - A fence is not a point at which threads switch, so a witness precedes each.
//!
//! Loom takes `SeqCst` accesses for `AcqRel`. The engine uses `SeqCst` only in fences, which loom does model.
//!
//! A light barrier is no fence. Each peer has a *gate*, an atomic that only barriers touch. Its light barrier is an
//! acquiring and releasing update of its own gate, and a heavy barrier is such an update of every gate, between two
//! fences. So a light barrier is ordered with a heavy one, and not with an ordinary one or with another light one.
//!
//! A copy without a pin sees the latest content. If it has seen a write, its next fence acquires what came before that
//! write. That is more than the language promises of plain bytes.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicU64, fence};
use loom::thread::Thread;
use quoit::engine::machine::{Barrier, Pair};
use quoit::engine::rules::Rule;
use quoit::engine::{Host, Memory};

use crate::explore::{PLACES, Run, Usage};

/// The most peers in a model. Loom allows five threads.
pub(crate) const PEERS: usize = 4;

/// A weakening of the engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// Accesses with this label are relaxed.
    Pair(Pair),
    /// Barriers of this name are dropped.
    Barrier(Barrier),
    /// This rule is off.
    Rule(Rule),
}

/// A place that racers share.
enum Shared {
    Word {
        value: AtomicU64,
        witnesses: [Option<AtomicU64>; PEERS],
    },
    /// Loom fails the execution unless each write to the line is ordered with every other access.
    Line(UnsafeCell<()>),
}

/// The loom objects of one race.
struct Race {
    /// By place: one more than its index in `shared`, or zero.
    index: Vec<u8>,
    shared: Vec<Shared>,
    fence_witness: AtomicU64,
}

/// One execution's store and machine. Loom runs all threads on one of the system's, so cells will do.
pub(crate) struct World {
    run: Run,
    /// The latest value of each word, and then the gates: one for content, and one for each peer.
    words: Vec<Cell<u64>>,
    content: RefCell<Vec<u8>>,
    /// A topic's records share lines, so there each word of content is a place of its own.
    topic: Range<usize>,
    race: OnceCell<Race>,
    racing: Cell<bool>,
    locked: [Cell<bool>; PEERS],
    /// Whether heavy barriers reach each peer.
    registered: [Cell<bool>; PEERS],
    /// Each sleeping peer, and its futex.
    sleepers: RefCell<Vec<(usize, usize, u32)>>,
    /// The threads of those that wait for a change, by peer.
    parked: [RefCell<Option<Thread>>; PEERS],
    memos: [Cell<u64>; PEERS],
    pub now: Cell<u64>,
    /// Whether a racer copies content that it has not pinned.
    pub has_copier: Cell<bool>,
}

impl World {
    pub fn new(run: &Run, words: usize, topic: Range<usize>) -> Self {
        assert!(words + 1 + PEERS + topic.len() + words.div_ceil(8) <= PLACES, "the store is too large for a model");
        Self {
            run: run.clone(),
            words: vec![Cell::new(0); words + 1 + PEERS],
            content: RefCell::new(vec![0; 8 * words]),
            topic,
            race: OnceCell::new(),
            racing: Cell::new(false),
            locked: Default::default(),
            registered: Default::default(),
            sleepers: RefCell::default(),
            parked: Default::default(),
            memos: Default::default(),
            now: Cell::new(1_000_000),
            has_copier: Cell::new(false),
        }
    }

    /// Runs `race` under loom's eye. Before and after it, memory is plain.
    pub fn watch<T>(&self, race: impl FnOnce() -> T) -> T {
        let mut index = vec![0; PLACES];
        let mut shared = Vec::with_capacity(self.run.shared.len());
        for &(place, Usage { readers, writers }) in self.run.shared.iter() {
            let witness = |peer: usize| (readers & 1 << peer != 0 && writers != 1 << peer).then(|| AtomicU64::new(0));
            shared.push(match self.words.get(place) {
                Some(word) => {
                    Shared::Word { value: AtomicU64::new(word.get()), witnesses: std::array::from_fn(witness) }
                }
                None => Shared::Line(UnsafeCell::new(())),
            });
            index[place] = u8::try_from(shared.len()).expect("a model shares under 256 places");
        }
        assert!(
            self.race.set(Race { index, shared, fence_witness: AtomicU64::new(0) }).is_ok(),
            "a model has one race"
        );
        self.racing.set(true);
        let outcome = race();
        self.racing.set(false);
        outcome
    }

    fn race(&self) -> Option<&Race> {
        self.race.get().filter(|_| self.racing.get())
    }
}

/// One peer's view of a model's store. Only one thread may use it during the race.
pub struct Loom {
    pub(crate) world: Rc<World>,
    pub(crate) peer: usize,
}

impl Loom {
    /// Whether this peer went to sleep, and nobody has woken it.
    pub fn is_asleep(&self) -> bool {
        self.world.sleepers.borrow().iter().any(|sleeper| sleeper.0 == self.peer)
    }

    /// Lets heavy barriers reach this peer, so that it may go solo.
    pub fn register(&self) {
        self.world.registered[self.peer].set(true);
    }

    fn pass_gate(&self, peer: usize, name: Barrier) {
        if self.world.registered[peer].get()
            && self.world.run.flaw != Some(Flaw::Barrier(name))
            && let Some(gate) = self.atomic(self.world.words.len() - PEERS + peer, true)
        {
            gate.fetch_add(1, AcqRel);
        }
    }

    /// Makes a write of content, or a copy without a pin, a step that loom can reorder.
    fn pass_content_gate(&self, ordering: Ordering) {
        if self.world.has_copier.get()
            && let Some(gate) = self.atomic(self.world.words.len() - PEERS - 1, true)
        {
            gate.fetch_add(1, ordering);
        }
    }

    /// Records an access during the race, and returns the place's loom object if it has one.
    fn touch(&self, place: usize, writes: bool) -> Option<&Shared> {
        let race = self.world.race()?;
        let mut census = self.world.run.census();
        let (before, mut after) = (census.usage[place], census.usage[place]);
        *(if writes { &mut after.writers } else { &mut after.readers }) |= 1 << self.peer;
        census.usage[place] = after;
        census.outdated |= after != before && after.is_shared();
        race.shared.get(usize::from(race.index[place]).checked_sub(1)?)
    }

    /// The atomic for a word, once its witnesses have been told of the access.
    fn atomic(&self, at: usize, writes: bool) -> Option<&AtomicU64> {
        let Shared::Word { value, witnesses } = self.touch(at, writes)? else { return None };
        for (peer, witness) in witnesses.iter().enumerate() {
            if let Some(witness) = witness.as_ref().filter(|_| (peer == self.peer) != writes) {
                witness.fetch_add(1, Relaxed);
            }
        }
        Some(value)
    }

    fn touch_content(&self, bytes: &Range<usize>, writes: bool) {
        let topic = &self.world.topic;
        let lines = if topic.contains(&(bytes.start / 8)) {
            bytes.start / 8 - topic.start..bytes.end.div_ceil(8) - topic.start
        } else {
            topic.len() + bytes.start / 64..topic.len() + bytes.end.div_ceil(64)
        };
        for line in lines.filter(|_| !bytes.is_empty()) {
            match self.touch(self.world.words.len() + line, writes) {
                Some(Shared::Line(cell)) if writes => cell.with_mut(|_| ()),
                Some(Shared::Line(cell)) => cell.with(|_| ()),
                _ => {}
            }
        }
    }

    /// The ordering that the mapping gives to an access with this label, unless that is the flaw.
    fn order(&self, pair: Pair, ordering: Ordering) -> Ordering {
        if pair == Pair::Relaxed || self.world.run.flaw == Some(Flaw::Pair(pair)) { Relaxed } else { ordering }
    }
}

impl Memory for Loom {
    fn load(&self, at: usize, pair: Pair) -> u64 {
        self.atomic(at, false).map_or_else(|| self.world.words[at].get(), |word| word.load(self.order(pair, Acquire)))
    }

    fn store(&self, at: usize, value: u64, pair: Pair) {
        if let Some(word) = self.atomic(at, true) {
            // A header is mostly rewritten as it was. A CAS that fails stands for such a store, and spares
            // each reader a choice between equal values.
            let repeats = pair == Pair::Relaxed
                && self.world.words[at].get() == value
                && word.compare_exchange(!value, value, Relaxed, Relaxed) == Err(value);
            if !repeats {
                word.swap(value, self.order(pair, Release));
            }
        }
        self.world.words[at].set(value);
    }

    fn cas(&self, at: usize, current: u64, new: u64, pair: Pair) -> Result<(), u64> {
        let found = match self.atomic(at, true) {
            Some(word) => word.compare_exchange(current, new, self.order(pair, AcqRel), self.order(pair, Acquire))?,
            None => self.world.words[at].get(),
        };
        if found != current {
            return Err(found);
        }
        self.world.words[at].set(new);
        Ok(())
    }

    fn add(&self, at: usize, amount: u64, pair: Pair) -> u64 {
        if let Some(word) = self.atomic(at, true) {
            word.fetch_add(amount, self.order(pair, AcqRel));
        }
        let latest = &self.world.words[at];
        latest.replace(latest.get().wrapping_add(amount))
    }

    fn barrier(&self, name: Barrier) {
        if let Some(race) = self.world.race().filter(|_| self.world.run.flaw != Some(Flaw::Barrier(name))) {
            race.fence_witness.fetch_add(1, Relaxed);
            fence(SeqCst);
        }
    }

    fn light_barrier(&self, name: Barrier) {
        self.pass_gate(self.peer, name);
    }

    fn write(&self, at: usize, skip: usize, bytes: &[u8]) {
        let range = 8 * at + skip..8 * at + skip + bytes.len();
        self.pass_content_gate(Release);
        self.touch_content(&range, true);
        self.world.content.borrow_mut()[range].copy_from_slice(bytes);
    }

    fn read<R>(&self, at: usize, len: usize, view: impl FnOnce(&[u8]) -> R) -> R {
        let range = 8 * at..8 * at + len;
        self.touch_content(&range, false);
        view(&self.world.content.borrow()[range])
    }

    fn snapshot(&self, at: usize, out: &mut [u8]) {
        let range = 8 * at..8 * at + out.len();
        self.pass_content_gate(Relaxed);
        if !self.world.has_copier.get() {
            self.touch_content(&range, false);
        }
        out.copy_from_slice(&self.world.content.borrow()[range]);
    }

    fn obeys(&self, rule: Rule) -> bool {
        self.world.run.flaw != Some(Flaw::Rule(rule))
    }
}

impl Host for Loom {
    fn wall(&self) -> u64 {
        self.world.now.get()
    }

    fn wall_coarse(&self) -> u64 {
        self.wall()
    }

    fn monotonic(&self) -> u64 {
        self.wall()
    }

    /// Notes that the peer is asleep, and returns: a sleep must be a racer's last step.
    ///
    /// The kernel compares the latest value, and queues the sleeper, in one step. It lends no ordering here.
    fn wait(&self, at: usize, seen: u32, bits: u32, _limit: Duration) {
        if self.add(at, 0, Pair::Relaxed) as u32 == seen {
            self.world.sleepers.borrow_mut().push((self.peer, at, bits));
        }
    }

    fn wake(&self, at: usize, count: u32, bits: u32) -> u32 {
        self.add(at, 0, Pair::Relaxed);
        let mut woken = 0;
        self.world.sleepers.borrow_mut().retain(|sleeper| {
            let wakes = sleeper.1 == at && sleeper.2 & bits != 0 && woken < count;
            woken += u32::from(wakes);
            if let Some(thread) = self.world.parked[sleeper.0].borrow_mut().take_if(|_| wakes) {
                thread.unpark();
            }
            !wakes
        });
        woken
    }

    /// A wait of under a millisecond times out at once, and a longer one never.
    fn wait_for_change(&self, at: usize, seen: u32, bits: u32, limit: Duration) -> bool {
        while self.add(at, 0, Pair::Relaxed) as u32 == seen {
            if limit < Duration::from_millis(1) {
                return false;
            }
            self.world.sleepers.borrow_mut().push((self.peer, at, bits));
            self.world.parked[self.peer].replace(Some(loom::thread::current()));
            while self.is_asleep() {
                loom::thread::park();
            }
        }
        true
    }

    fn may_go_solo(&self) -> bool {
        self.world.registered[self.peer].get()
    }

    const PATIENCE: u32 = 0;

    fn heavy_barrier(&self, name: Barrier) {
        self.barrier(name);
        (0..PEERS).for_each(|peer| self.pass_gate(peer, name));
        self.barrier(name);
    }

    fn lock_peer(&self, peer: u16) -> bool {
        !self.world.locked[usize::from(peer)].replace(true)
    }

    fn unlock_peer(&self, peer: u16) {
        self.world.locked[usize::from(peer)].set(false);
    }

    fn sync(&self, _peer: u16, _words: Option<Range<usize>>) -> Result<(), i32> {
        Ok(())
    }

    fn memo(&self, peer: u16) -> u64 {
        self.world.memos[usize::from(peer)].get()
    }

    fn set_memo(&self, peer: u16, memo: u64) {
        self.world.memos[usize::from(peer)].set(memo);
    }

    const GROWS: bool = false;

    fn reaches(&self, _words: usize) -> bool {
        true
    }

    fn lengthen(&self, _words: Range<usize>) -> Result<(), i32> {
        Ok(())
    }
}
