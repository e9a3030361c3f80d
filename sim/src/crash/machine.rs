//! Simulated memory, clocks, locks and futexes. Every access is one step, and a process can stop before any of them.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::time::Duration;

use corosensei::Yielder;
use quoit::engine::machine::{Barrier, Pair};
use quoit::engine::parts::rounds::WIDEST;
use quoit::engine::parts::totals::Total;
use quoit::engine::rules::Rule;
use quoit::engine::{Arena, Host, Memory};
use quoit::format::directory::{DEFAULT_WINDOW, KEEPS_RESULTS, Settings, Terms, Waits, area, peer, queue};
use quoit::format::gate::{Gate, QueueId};
use quoit::format::geometry::Geometry;
use quoit::format::header;
use quoit::format::record::{Head, LABEL};
use quoit::format::ring::RingCell;
use quoit::format::round::Series;
use quoit::format::steps::{STEPS, Step};
use quoit::format::word::Word;

use super::disk::{Disk, LINE};
use super::ledger::{Ledger, PROCESSES};
use super::script::{SETTINGS, STORE_ID, Version};

/// The steps that one operation may take, whatever the others do or fail to do.
const BUDGET: u32 = 30_000;
/// The steps after which a wait for a round times out.
const ROUND_WAIT: u32 = 2;
/// The error number of a full filesystem.
const ENOSPC: i32 = 28;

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
    /// It knows every stage that is usable.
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
    /// The settings that a queue of a new store is made with.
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
    /// In an append, between the first check and the word.
    Append,
    /// In a sync that has begun.
    Sync,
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
    /// One of the totals that make up the arrivals of this queue.
    Arrivals(u8),
    /// The gate or a setting of this entry.
    Entry(u8),
    /// The doubts that this queue's totals have been cleared of.
    Checked(u8),
    /// A step of the file's growth.
    Step,
    /// The count of events.
    Events,
    Other,
}

/// One boot of a computer with one store.
pub struct Machine {
    pub build: Build,
    pub words: Vec<Cell<u64>>,
    meanings: Vec<Cell<Meaning>>,
    /// Words in the file.
    pub end: Cell<usize>,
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
    /// By process. Each has one description for its syncs.
    pub memos: [Cell<u64>; PROCESSES],
    /// Processes that are asleep, oldest first, and their futexes.
    pub sleepers: RefCell<Vec<(usize, usize, u32)>>,
    /// The process whose sleep has just timed out.
    pub timed_out: Cell<Option<usize>>,
    /// The words that a process has borrowed from a topic, and whether that is to write them.
    pub guards: RefCell<Vec<(usize, bool, Range<usize>)>>,
}

impl Machine {
    /// The file has the first `length` of `words`, and can grow to have them all.
    pub fn new(build: Build, words: Vec<u64>, length: usize, ledger: Ledger) -> Self {
        let build = Build { geo: Geometry::new(*build.geo.sizes()).expect("its sizes are valid"), ..build };
        let machine = Self {
            meanings: vec![Cell::new(Meaning::Other); words.len()],
            end: Cell::new(length),
            words: words.into_iter().map(Cell::new).collect(),
            disk: RefCell::new(None),
            ledger: RefCell::new(ledger),
            watched: Cell::new(true),
            now: Cell::new(1),
            fuel: Cell::new(0),
            coarse: Cell::new(false),
            trip: Cell::new(None),
            wall: Cell::new(1_700_000_000_000),
            monotonic: Cell::new(1000),
            locks: RefCell::default(),
            memos: Default::default(),
            sleepers: RefCell::default(),
            timed_out: Cell::new(None),
            guards: RefCell::default(),
            build,
        };
        machine.follow_steps();
        machine
    }

    /// Learns what has been appended to the file, and what its words mean.
    fn follow_steps(&self) {
        let (geo, mean) = (&self.build.geo, |at: usize, meaning| self.meanings[at].set(meaning));
        let mut step = Step(self.peek(geo.step(geo.known().number())));
        while step.is_usable() {
            let next = geo.after(geo.known(), step).unwrap_or_else(|why| fail(why));
            step = Step(self.peek(geo.step(geo.learn(geo.known(), next).number())));
        }
        let (now, areas) = (geo.known(), step.areas().max(geo.known().areas_before()));
        for slot in 0..u8::try_from(now.slot_count()).expect("a simulated store is small") {
            mean(geo.front(slot.into()), Meaning::State(slot));
        }
        for actor in 0..2 * now.sizes().peers as u8 {
            mean(geo.peer((actor / 2).into()) + peer::MARKS + usize::from(actor % 2), Meaning::Mark(actor));
        }
        for queue in 0..areas as u16 {
            let (rings, totals) = (geo.ring(queue, 1), geo.details(queue) + area::TOTALS);
            (rings..rings + 10 * geo.sizes().ring as usize).for_each(|at| mean(at, Meaning::Cell));
            let (entry, details) = (geo.queue(queue), geo.details(queue));
            let settings = [area::KEEP_DEAD, area::REVISION, area::KEEP_RESULTS, area::DEDUP_WINDOW];
            let in_entry = [queue::GATE, queue::SETTINGS, queue::LEVELS].map(|offset| entry + offset);
            for at in settings.map(|offset| details + offset).into_iter().chain(in_entry) {
                mean(at, Meaning::Entry(queue as u8));
            }
            mean(details + area::CHECKED, Meaning::Checked(queue as u8));
            let own = (0..geo.counting_peers()).map(|peer| geo.counters(queue, peer));
            for at in own.chain([Total::Pushed, Total::Relinked].map(|total| totals + total as usize)) {
                mean(at, Meaning::Arrivals(queue as u8));
            }
        }
        mean(geo.step(now.number().min(STEPS - 1)), Meaning::Step);
        mean(header::EVENT_TAIL, Meaning::Events);
        self.locks.borrow_mut().resize(now.sizes().peers as usize, None);
        self.ledger.borrow_mut().slots.resize(now.slot_count() as usize, None);
    }

    /// The protocol as `process` runs it. With no `yielder`, nothing can interrupt it.
    pub fn attach<'a>(&'a self, process: usize, yielder: Option<&'a Yielder<(), ()>>) -> Sim<'a> {
        let (may_append, leads) = Default::default();
        let mem = Port { machine: self, process, yielder, budget: Cell::new(BUDGET), may_append, leads };
        Arena { mem, geo: self.build.geo.clone(), store_id: STORE_ID, on_disk: self.build.on_disk }
    }

    /// An entry's gate, without taking a step.
    pub fn gate(&self, queue: u16) -> Gate {
        Gate::decode(self.peek(self.build.geo.queue(queue) + queue::GATE))
    }

    /// An entry's settings for deliveries, without taking a step.
    pub fn settings(&self, queue: u16) -> Settings {
        Settings::decode(self.peek(self.build.geo.queue(queue) + queue::SETTINGS))
    }

    /// All of its settings, without taking a step.
    pub fn version(&self, queue: u16) -> Version {
        let (gate, details) = (self.gate(queue), self.build.geo.details(queue));
        let schedule = details + area::SCHEDULES + self.peek(details + area::REVISION) as usize % 2 * Waits::RUNS;
        let entry = self.build.geo.queue(queue);
        let keeps_results = self.peek(entry + queue::SETTINGS) & KEEPS_RESULTS != 0;
        let terms = Terms {
            settings: self.settings(queue),
            intake: gate.intake,
            keep_dead: self.peek(details + area::KEEP_DEAD),
            waits: Waits(std::array::from_fn(|index| self.peek(schedule + index))),
            fair: self.peek(entry + queue::LEVELS) & queue::FAIR != 0,
            dedup_window: self.peek(details + area::DEDUP_WINDOW).wrapping_add(DEFAULT_WINDOW),
            keep_results: if keeps_results { self.peek(details + area::KEEP_RESULTS) } else { 0 },
        };
        Version { terms, closed: gate.closed }
    }

    /// The queue that is in an entry, or was last.
    pub fn id(&self, number: u16) -> QueueId {
        QueueId { number, generation: self.gate(number).generation }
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

    /// Whether any sync has failed.
    pub fn has_failed(&self) -> bool {
        self.disk.borrow().as_ref().is_some_and(|disk| disk.told.is_some())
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
        for (holder, writes, words) in self.guards.borrow().iter() {
            let is_own = *holder == process && *writes;
            require!(is_own || !words.contains(&at), "p{process} writes word {at}, which p{holder} has borrowed");
        }
        let old = self.words[at].replace(value);
        if let Some(disk) = &mut *self.disk.borrow_mut() {
            disk.write(self.now.get(), at, value);
        }
        let meaning = self.meanings[at].get();
        if self.build.trace {
            self.show(process, at, value);
        }
        if let Meaning::Step = meaning {
            self.ledger.borrow_mut().vacancies += 1;
            return self.follow_steps();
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
            Meaning::Arrivals(queue) => ledger.arrivals.counted(process, queue.into(), value.wrapping_sub(old)),
            Meaning::Entry(queue) => ledger.entry_written(self, process, queue.into()),
            Meaning::Checked(queue) => ledger.doubt_written(self, queue.into()),
            Meaning::Events => ledger.intents[process].events += 1,
            Meaning::Step | Meaning::Other => {}
        }
        if let Meaning::Cell = meaning {
            self.pass(Narrow::Cell);
        }
    }

    fn show(&self, process: usize, at: usize, value: u64) {
        if let Meaning::State(slot) = self.meanings[at].get() {
            let pin = if Word(value).is_pinned() { ", pinned" } else { "" };
            self.say(format_args!("p{process}     slot {slot} becomes {:?}{pin}", Word(value).state()));
        } else if let Meaning::Cell = self.meanings[at].get() {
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
    /// Whether it has changed nothing since the first barrier of an append.
    may_append: Cell<bool>,
    /// Whether it has begun a round for slots, and not yet its sync.
    leads: Cell<bool>,
}

impl Port<'_> {
    /// Begins an operation.
    pub fn renew_budget(&self) {
        self.budget.set(BUDGET);
    }

    /// Opens a new description for syncs. That is not told of a failure which anyone has heard of.
    pub fn open_description(&self) {
        self.machine.memos[self.process].set(0);
        if let Some(told) = self.machine.disk.borrow_mut().as_mut().and_then(|disk| disk.told.as_mut()) {
            told.insert(self.process);
        }
    }

    /// Runs `look`, which only reads, with nobody else moving.
    pub fn at_once<T>(&self, look: impl FnOnce() -> T) -> T {
        let was_coarse = self.machine.coarse.replace(true);
        let found = look();
        self.machine.coarse.set(was_coarse);
        found
    }

    /// Makes zeros of whatever lies past the first `words`, as cutting the file off there does.
    pub fn trim(&self, words: usize) {
        self.step();
        let dirty = (words..self.machine.end.get()).filter(|&at| self.machine.peek(at) != 0);
        dirty.for_each(|at| self.machine.put(self.process, at, 0));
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
        if self.may_append.take() {
            self.machine.pass(Narrow::Append);
        }
    }

    fn cas(&self, at: usize, current: u64, new: u64, _: Pair) -> Result<(), u64> {
        if let Some(Meaning::Cell) = self.machine.meanings.get(at).map(Cell::get) {
            self.machine.pass(Narrow::Cell);
        }
        self.may_append.set(false);
        let found = self.access(at, true);
        if found != current {
            return Err(found);
        }
        self.leads.set(at == header::SLOT_ROUNDS && !Series(current).is_running() && Series(new).is_running());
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

    /// An append has one of these before its first check, and one straight after its word.
    fn light_barrier(&self, name: Barrier) {
        if name == Barrier::Run {
            self.may_append.set(!self.machine.ledger.borrow_mut().appended(self.machine, self.process));
        }
    }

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

    fn wait(&self, at: usize, seen: u32, bits: u32, _: Duration) {
        if self.access(at, true) as u32 != seen {
            return;
        }
        let Some(yielder) = self.yielder else { return self.machine.timed_out.set(Some(self.process)) };
        self.machine.say(format_args!("p{} sleeps", self.process));
        self.machine.sleepers.borrow_mut().push((self.process, at, bits));
        while self.machine.is_asleep(self.process) {
            yielder.suspend(());
        }
    }

    fn wake(&self, at: usize, count: u32, bits: u32) -> u32 {
        self.step();
        let mut woken = 0;
        self.machine.sleepers.borrow_mut().retain(|sleeper| {
            let wakes = sleeper.1 == at && sleeper.2 & bits != 0 && woken < count;
            woken += u32::from(wakes);
            !wakes
        });
        woken
    }

    /// It stays runnable, since a leader that is frozen must stall nobody. Loom looks for lost wake-ups.
    fn wait_for_change(&self, at: usize, seen: u32, _: u32, _: Duration) -> bool {
        (0..ROUND_WAIT).any(|_| {
            if self.machine.trip.get().is_some_and(|trip| trip.0 != Narrow::Sync) {
                // In an interleaving, the leader gets a chance.
                self.machine.fuel.set(0);
            }
            self.access(at, true) as u32 != seen
        })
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
        let widest = WIDEST * self.machine.build.geo.sizes().align as usize / 8;
        let is_narrow = words.as_ref().is_some_and(|words| words.len() <= widest);
        require!(!self.leads.take() || is_narrow, "p{} syncs {words:?} for a few slots", self.process);
        // What others write while the sync runs may miss it.
        self.step();
        let (began, length) = (self.machine.now.get(), self.machine.end.get());
        self.machine.pass(Narrow::Sync);
        self.step();
        self.machine.say(format_args!("p{} syncs {words:?}", self.process));
        self.machine.disk.borrow_mut().as_mut().map_or(Ok(()), |disk| disk.sync(self.process, began, words, length))
    }

    fn memo(&self, _: u16) -> u64 {
        self.machine.memos[self.process].get()
    }

    fn set_memo(&self, _: u16, memo: u64) {
        self.machine.memos[self.process].set(memo);
    }

    fn reaches(&self, words: usize) -> bool {
        words <= self.machine.end.get()
    }

    fn lengthen(&self, words: Range<usize>) -> Result<(), i32> {
        self.step();
        let machine = self.machine;
        if words.end > machine.words.len() {
            return Err(ENOSPC);
        } else if words.end > machine.end.get() {
            machine.end.set(words.end);
            machine.disk.borrow_mut().iter_mut().for_each(|disk| disk.lengthen(words.end));
        }
        Ok(())
    }
}
