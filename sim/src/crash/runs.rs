//! What the ledger knows of rings: when a link or an append makes a message findable, and how many have arrived.

use quoit::format::ring::{Kind, RingCell};
use quoit::format::word::{Place, State};

use super::ledger::{Ledger, NEVER, PROCESSES};
use super::machine::{Machine, require};
use super::script::SETTINGS;

/// How often a trial has come to each step in the life of a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reached {
    /// Runs opened.
    pub opened: u32,
    /// Messages added to a run that was not shut.
    pub appended: u32,
    /// Messages added to one that was.
    pub late: u32,
    /// Runs that a linker or a sleeper began to shut.
    pub shut: u32,
    /// Cells that were given to the positions of a run.
    pub unfolded: u32,
    /// Takes that began with the quick step of a solo consumer in a run.
    pub swift: u32,
    /// Short reservations.
    pub lent: u32,
    /// Other reservations that took the quick steps.
    pub lent_bare: u32,
}

/// The messages that have joined the back of each queue. A count follows its change, so the store's lacks exactly
/// those whose process has stopped in between.
#[derive(Clone, Debug, Default)]
pub struct Arrivals {
    counts: [u64; SETTINGS.len()],
    /// For each process, the queue in which it has yet to count one.
    owed: [Option<u16>; PROCESSES],
}

impl Arrivals {
    /// Starts from what `count` gives for each queue.
    pub fn new(count: impl Fn(u16) -> u64) -> Self {
        Self { counts: std::array::from_fn(|queue| count(queue as u16)), ..Self::default() }
    }

    /// Notes that `process` has made a message ready.
    pub fn add(&mut self, process: usize, queue: u16) {
        self.require_counted(process);
        self.owed[process] = Some(queue);
    }

    /// Notes that it has added `amount` to the store's count.
    pub fn counted(&mut self, process: usize, queue: u16, amount: u64) {
        require!(self.owed[process].take() == Some(queue) && amount == 1, "p{process} counts what has not arrived");
        self.counts[usize::from(queue)] = self.counts[usize::from(queue)].wrapping_add(1);
    }

    pub fn require_counted(&self, process: usize) {
        require!(self.owed[process].is_none(), "p{process} does not count an arrival");
    }

    /// Notes that `process` is dead.
    pub fn forgive(&mut self, process: usize) {
        self.owed[process] = None;
    }

    /// Checks the store's count.
    pub fn require(&self, queue: u16, found: u64) {
        let excess = found.wrapping_sub(self.counts[usize::from(queue)]) as i64;
        require!(excess == 0, "the arrivals of queue {queue} are off by {excess}");
    }
}

impl Ledger {
    /// Notes that the cell at `at` has changed. One that names a message for the first time lists it.
    pub fn cell_written(&mut self, machine: &Machine, process: usize, at: usize, [old, new]: [RingCell; 2]) {
        let (geo, now) = (&machine.build.geo, machine.now.get());
        if old.of_kind(Kind::Single) == new.of_kind(Kind::Single) {
            require!(
                old.kind() != Kind::Single && old.0 <= new.0,
                "p{process} turns {:?} to {:?}",
                old.kind(),
                new.kind()
            );
            self.reached.shut += u32::from((old.kind(), new.kind()) == (Kind::Open, Kind::Shutting));
            return;
        }
        let number = self.slots.get(new.slot() as usize).copied().flatten();
        let Some(message) = number.map(|number| &mut self.messages[number]) else { return };
        let State::Ready(Place { queue, level, rank }) = message.state else { return };
        if at != geo.cell(geo.ring(queue, level), rank) || new.ahead_of(geo.lap(rank)) != 0 {
            return;
        }
        if message.is_appended {
            self.reached.unfolded += 1;
        } else if message.findable == NEVER {
            (message.findable, message.standing.from, message.standing.until) = (now, now, now);
            message.releasing = false;
            self.reached.opened += u32::from(new.kind() == Kind::Open);
        }
    }

    /// Notes an append, if the step that `process` has just taken has published a message, and says whether it has.
    ///
    /// Takers must find it at once, unless the run is shut or overwritten. Then it is late: it stands anywhere between
    /// its claim and now, and its producer must park it before it returns.
    pub(super) fn appended(&mut self, machine: &Machine, process: usize) -> bool {
        let published = self.intents[process].published.take().filter(|published| published.0 == machine.now.get());
        let Some((_, slot, number, place)) = published else { return false };
        let (geo, now, message) = (&machine.build.geo, machine.now.get(), &mut self.messages[number]);
        let start = geo.span_start(place.rank);
        let cell = RingCell(machine.peek(geo.cell(geo.ring(place.queue, place.level), start)));
        let laps = cell.ahead_of(geo.lap(start));
        let is_its_own = cell.kind() != Kind::Single && cell.slot() + (place.rank - start) as u32 == slot;
        require!(laps > 0 || (laps == 0 && is_its_own), "message {number} is added to a run that does not name it");
        (message.is_appended, message.standing.until) = (true, now);
        if laps == 0 && cell.kind() != Kind::Shut {
            (message.findable, message.standing.from) = (now, now);
            self.reached.appended += 1;
        } else {
            self.reached.late += 1;
        }
        true
    }
}
