//! Simulated memory, clocks, locks and futexes. Every access is one step, and a process can stop before any of them.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::time::Duration;

use corosensei::Yielder;
use quoit::engine::machine::{Barrier, Pair};
use quoit::engine::rules::Rule;
use quoit::engine::{Arena, Host, Memory};
use quoit::format::directory::{Settings, peer};
use quoit::format::geometry::Geometry;
use quoit::format::header;
use quoit::format::record::{Head, LABEL};
use quoit::format::ring::RingCell;
use quoit::format::word::{TOP_LEVEL, Word};

use super::disk::{Disk, LINE};
use super::ledger::Ledger;
use super::script::SETTINGS;

/// The steps that one operation may take, whatever the others do or fail to do.
const BUDGET: u32 = 30_000;

/// Ends the trial with a complaint unless a condition holds.
macro_rules! require {
    ($holds:expr, $($complaint:tt)+) => {
        if !$holds {
            $crate::crash::machine::fail(format!($($complaint)+))
        }
    };
}
pub(super) use require;

/// Ends the trial with a complaint.
pub fn fail(complaint: String) -> ! {
    std::panic::resume_unwind(Box::new(complaint))
}

/// What stays the same through a trial.
#[derive(Clone, Debug)]
pub struct Build {
    pub geo: Geometry,
    pub on_disk: bool,
    /// Whether queues have their leases. Only without one does a consumer go solo, or hurry.
    pub leases: bool,
    /// The rule that is switched off.
    pub without: Option<Rule>,
    /// Whether to print each step.
    pub trace: bool,
}

impl Build {
    pub fn settings(&self, queue: u16) -> Settings {
        let settings = SETTINGS[usize::from(queue)];
        Settings { lease: if self.leases { settings.lease } else { 0 }, ..settings }
    }
}

/// A place at which a process is open to a rival for only a few steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Narrow {
    /// Just before or after a CAS of a ring's cell.
    Cell,
    /// Just after a store of a ring's gaps. In an append, that is between the first check and the word.
    Gaps,
}

/// What a word is to the ledger.
#[derive(Clone, Copy)]
enum Meaning {
    /// This slot's state word.
    State(u8),
    /// This actor's mark.
    Mark(u8),
    /// A ring's cell.
    Cell,
    /// The gaps of the ring of this queue and level.
    Gaps(u8, u8),
    /// The count of events.
    Events,
    Other,
}

fn meanings(geo: &Geometry, words: usize) -> Vec<Meaning> {
    let (mut meanings, sizes) = (vec![Meaning::Other; words], geo.sizes());
    for slot in 0..u8::try_from(geo.known().slot_count()).expect("a simulated store is small") {
        meanings[geo.front(slot.into())] = Meaning::State(slot);
    }
    for actor in 0..2 * sizes.peers as u8 {
        meanings[geo.peer((actor / 2).into()) + peer::MARKS + usize::from(actor % 2)] = Meaning::Mark(actor);
    }
    for queue in 0..sizes.queues as u16 {
        meanings[geo.ring(queue, 1)..geo.file_words(usize::from(queue) + 1)].fill(Meaning::Cell);
        (1..=TOP_LEVEL).for_each(|level| meanings[geo.gaps(queue, level)] = Meaning::Gaps(queue as u8, level));
    }
    meanings[header::EVENT_TAIL] = Meaning::Events;
    meanings
}

/// One boot of a computer with one store.
pub struct Machine {
    pub build: Build,
    pub words: Vec<Cell<u64>>,
    meanings: Vec<Meaning>,
    /// Queue areas in the file.
    areas: Cell<u16>,
    /// Words in the file.
    end: Cell<usize>,
    /// Only a trial that cuts the power or fails a sync keeps track of the disk.
    pub disk: RefCell<Option<Disk>>,
    pub ledger: RefCell<Ledger>,
    /// Whether the ledger judges each change of a state word. It does not during a rebuild.
    pub watched: Cell<bool>,
    /// Steps so far, by anyone.
    pub now: Cell<u64>,
    /// Steps until the running process stops.
    pub fuel: Cell<u64>,
    /// Whether only steps that change something use fuel. Stopping for good before any other is no different.
    pub coarse: Cell<bool>,
    /// The running process stops at a place of this kind, once it has passed so many. That clears this.
    pub trip: Cell<Option<(Narrow, u8)>>,
    pub wall: Cell<u64>,
    pub monotonic: Cell<u64>,
    /// By peer, the process that has its lock.
    pub locks: RefCell<Vec<Option<usize>>>,
    /// Processes that are asleep, oldest first, and their futexes.
    pub sleepers: RefCell<Vec<(usize, usize)>>,
    /// The process whose sleep has just timed out.
    pub timed_out: Cell<Option<usize>>,
}

impl Machine {
    pub fn new(build: Build, words: Vec<u64>, ledger: Ledger) -> Self {
        Self {
            meanings: meanings(&build.geo, words.len()),
            end: Cell::new(build.geo.file_words(0)),
            words: words.into_iter().map(Cell::new).collect(),
            areas: Cell::new(0),
            disk: RefCell::new(None),
            ledger: RefCell::new(ledger),
            watched: Cell::new(true),
            now: Cell::new(1),
            fuel: Cell::new(0),
            coarse: Cell::new(false),
            trip: Cell::new(None),
            wall: Cell::new(1_700_000_000_000),
            monotonic: Cell::new(1000),
            locks: RefCell::new(vec![None; build.geo.sizes().peers as usize]),
            sleepers: RefCell::default(),
            timed_out: Cell::new(None),
            build,
        }
    }

    /// The protocol as `process` runs it. With no `yielder`, nothing can interrupt it.
    pub fn attach<'a>(&'a self, process: usize, yielder: Option<&'a Yielder<(), ()>>) -> Sim<'a> {
        let mem = Port { machine: self, process, yielder, budget: Cell::new(BUDGET) };
        Arena { mem, geo: self.build.geo.clone(), store_id: 0x5eed, on_disk: self.build.on_disk }
    }

    pub fn areas(&self) -> u16 {
        self.areas.get()
    }

    /// Lengthens the file, if it has fewer queue areas.
    pub fn extend(&self, areas: u16) {
        self.areas.set(self.areas().max(areas));
        self.end.set(self.build.geo.file_words(self.areas().into()));
    }

    /// Reads a word without taking a step.
    pub fn peek(&self, at: usize) -> u64 {
        self.words[at].get()
    }

    /// A slot's state word, without taking a step.
    pub fn word(&self, slot: u32) -> Word {
        Word(self.peek(self.build.geo.front(slot)))
    }

    /// A slot's header, without taking a step.
    pub fn head(&self, slot: u32) -> Head {
        let geo = &self.build.geo;
        let at = |index: usize| if index == 0 { geo.front(slot) + LABEL } else { geo.back(slot) + index - 1 };
        Head::decode(std::array::from_fn(|index| self.peek(at(index))))
    }

    /// Lets time pass on both clocks.
    pub fn tick(&self, milliseconds: u64) {
        self.wall.set(self.wall.get() + milliseconds);
        self.monotonic.set(self.monotonic.get() + milliseconds);
    }

    pub fn is_asleep(&self, process: usize) -> bool {
        self.sleepers.borrow().iter().any(|sleeper| sleeper.0 == process)
    }

    /// Whether a sync has failed for `process`.
    pub fn has_told(&self, process: usize) -> bool {
        self.disk.borrow().as_ref().and_then(|disk| disk.told.as_ref()).is_some_and(|told| told.contains(&process))
    }

    pub fn rouse(&self, process: usize) {
        self.sleepers.borrow_mut().retain(|sleeper| sleeper.0 != process);
    }

    pub fn say(&self, what: std::fmt::Arguments<'_>) {
        if self.build.trace {
            println!("{:>6} {what}", self.now.get());
        }
    }

    fn pass(&self, place: Narrow) {
        let Some((_, left)) = self.trip.get().filter(|trip| trip.0 == place) else { return };
        self.trip.set(left.checked_sub(1).map(|left| (place, left)));
        if left == 0 {
            self.fuel.set(0);
        }
    }

    fn put(&self, process: usize, at: usize, value: u64) {
        let old = self.words[at].replace(value);
        if let Some(disk) = &mut *self.disk.borrow_mut() {
            disk.write(self.now.get(), at, value);
        }
        let meaning = self.meanings[at];
        if self.build.trace {
            self.show(process, at, value);
        }
        if matches!(meaning, Meaning::Other) || !self.watched.get() {
            return;
        }
        let mut ledger = self.ledger.borrow_mut();
        match meaning {
            Meaning::State(slot) => {
                ledger.word_changed(self, process, slot.into(), Word(old).state(), Word(value).state())
            }
            Meaning::Mark(actor) => ledger.mark_written(self, process, actor.into(), value),
            Meaning::Cell => ledger.cell_written(self, process, at, [old, value].map(RingCell)),
            Meaning::Gaps(queue, level) => {
                ledger.arrivals.gaps_written(process, queue.into(), level, self.build.geo.span())
            }
            Meaning::Events => ledger.intents[process].events += 1,
            Meaning::Other => {}
        }
        match meaning {
            Meaning::Cell => self.pass(Narrow::Cell),
            Meaning::Gaps(..) => self.pass(Narrow::Gaps),
            _ => {}
        }
    }

    fn show(&self, process: usize, at: usize, value: u64) {
        if let Meaning::State(slot) = self.meanings[at] {
            let pin = if Word(value).is_pinned() { ", pinned" } else { "" };
            self.say(format_args!("p{process}     slot {slot} becomes {:?}{pin}", Word(value).state()));
        } else if let Meaning::Cell = self.meanings[at] {
            let cell = RingCell(value);
            let (kind, slot, lap) = (cell.kind(), cell.slot(), cell.ahead_of(0));
            self.say(format_args!("p{process}     cell [{at}] becomes {kind:?}, with slot {slot} in lap {lap}"));
        } else {
            self.say(format_args!("p{process}     [{at}] = {value:#x}"));
        }
    }
}

/// The protocol over simulated memory.
pub type Sim<'a> = Arena<Port<'a>>;

/// One process's view of the machine.
pub struct Port<'a> {
    pub machine: &'a Machine,
    pub process: usize,
    yielder: Option<&'a Yielder<(), ()>>,
    budget: Cell<u32>,
}

impl Port<'_> {
    /// Begins an operation.
    pub fn renew_budget(&self) {
        self.budget.set(BUDGET);
    }

    /// Runs `look`, which only reads, with nobody else moving.
    pub fn at_once<T>(&self, look: impl FnOnce() -> T) -> T {
        let was_coarse = self.machine.coarse.replace(true);
        let found = look();
        self.machine.coarse.set(was_coarse);
        found
    }

    /// A step that changes something.
    pub fn step(&self) {
        self.advance(true);
    }

    #[inline(always)]
    fn advance(&self, changes: bool) {
        let machine = self.machine;
        if let Some(yielder) = self.yielder.filter(|_| changes || !machine.coarse.get()) {
            while machine.fuel.get() == 0 {
                yielder.suspend(());
            }
            machine.fuel.set(machine.fuel.get() - 1);
        }
        machine.now.set(machine.now.get() + 1);
        require!(self.budget.replace(self.budget.get().wrapping_sub(1)) != 0, "p{} makes no progress", self.process);
    }

    fn access(&self, at: usize, changes: bool) -> u64 {
        self.advance(changes);
        require!(at < self.machine.end.get(), "p{} touches word {at}, past the end of the file", self.process);
        self.machine.peek(at)
    }
}

impl Memory for Port<'_> {
    fn load(&self, at: usize, _: Pair) -> u64 {
        self.access(at, false)
    }

    fn store(&self, at: usize, value: u64, _: Pair) {
        self.access(at, true);
        self.machine.put(self.process, at, value);
    }

    fn cas(&self, at: usize, current: u64, new: u64, _: Pair) -> Result<(), u64> {
        if let Some(Meaning::Cell) = self.machine.meanings.get(at) {
            self.machine.pass(Narrow::Cell);
        }
        let found = self.access(at, true);
        if found != current {
            return Err(found);
        }
        self.machine.put(self.process, at, new);
        Ok(())
    }

    fn add(&self, at: usize, amount: u64, _: Pair) -> u64 {
        let found = self.access(at, true);
        self.machine.put(self.process, at, found.wrapping_add(amount));
        found
    }

    /// This memory is sequentially consistent. Weaker orders are for loom.
    fn barrier(&self, _: Barrier) {}

    fn write(&self, at: usize, skip: usize, bytes: &[u8]) {
        let (mut offset, mut rest) = (8 * at + skip, bytes);
        while !rest.is_empty() {
            let (index, within) = (offset / 8, offset % 8);
            if rest.len() == bytes.len() || offset.is_multiple_of(8 * LINE) {
                self.access(index, true);
            }
            let (part, later) = rest.split_at(rest.len().min(8 - within));
            let word = part.try_into().unwrap_or_else(|_| {
                let mut word = self.machine.peek(index).to_le_bytes();
                word[within..][..part.len()].copy_from_slice(part);
                word
            });
            self.machine.put(self.process, index, u64::from_le_bytes(word));
            (offset, rest) = (offset + part.len(), later);
        }
    }

    fn read<R>(&self, at: usize, len: usize, view: impl FnOnce(&[u8]) -> R) -> R {
        let mut bytes = vec![0; len.next_multiple_of(8)];
        for (index, word) in (at..).zip(bytes.as_chunks_mut().0) {
            if index == at || index.is_multiple_of(LINE) {
                self.access(index, false);
            }
            *word = self.machine.peek(index).to_le_bytes();
        }
        view(&bytes[..len])
    }

    fn obeys(&self, rule: Rule) -> bool {
        self.machine.build.without != Some(rule)
    }
}

impl Host for Port<'_> {
    fn wall(&self) -> u64 {
        self.advance(false);
        self.machine.wall.get()
    }

    fn wall_coarse(&self) -> u64 {
        self.wall() / Self::COARSE_LAG * Self::COARSE_LAG
    }

    fn monotonic(&self) -> u64 {
        self.advance(false);
        self.machine.monotonic.get() / Self::COARSE_LAG * Self::COARSE_LAG
    }

    fn wait(&self, at: usize, seen: u32, _: Duration) {
        if self.access(at, true) as u32 != seen {
            return;
        }
        let Some(yielder) = self.yielder else { return self.machine.timed_out.set(Some(self.process)) };
        self.machine.say(format_args!("p{} sleeps", self.process));
        self.machine.sleepers.borrow_mut().push((self.process, at));
        while self.machine.is_asleep(self.process) {
            yielder.suspend(());
        }
    }

    fn wake(&self, at: usize, count: u32) -> u32 {
        self.step();
        let mut woken = 0;
        self.machine.sleepers.borrow_mut().retain(|sleeper| {
            let wakes = sleeper.1 == at && woken < count;
            woken += u32::from(wakes);
            !wakes
        });
        woken
    }

    fn may_go_solo(&self) -> bool {
        true
    }

    /// An actor takes every chance.
    const PATIENCE: u32 = 0;

    fn heavy_barrier(&self, _: Barrier) {}

    fn lock_peer(&self, peer: u16) -> bool {
        self.step();
        let lock = &mut self.machine.locks.borrow_mut()[usize::from(peer)];
        lock.is_none() && lock.replace(self.process).is_none()
    }

    fn unlock_peer(&self, peer: u16) {
        self.step();
        let holder = self.machine.locks.borrow_mut()[usize::from(peer)].take();
        require!(holder == Some(self.process), "p{} gives up a lock that it does not have", self.process);
    }

    fn sync(&self, _: u16, words: Option<Range<usize>>) -> Result<(), i32> {
        // What others write while the sync runs may miss it.
        self.step();
        let (began, areas) = (self.machine.now.get(), self.machine.areas.get());
        self.step();
        self.machine.say(format_args!("p{} syncs {words:?}", self.process));
        self.machine.disk.borrow_mut().as_mut().map_or(Ok(()), |disk| disk.sync(self.process, began, words, areas))
    }

    fn has_area(&self, queue: u16) -> bool {
        queue < self.machine.areas.get()
    }

    fn make_area(&self, queue: u16) -> Result<(), i32> {
        self.step();
        self.machine.extend(queue + 1);
        Ok(())
    }
}
