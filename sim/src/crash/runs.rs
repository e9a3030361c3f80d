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
}

/// A step after which a ring's gaps are wrong until the producer's next.
#[derive(Clone, Copy, Debug)]
enum Halfway {
    /// It has opened a run, and not counted its empty positions.
    Opening,
    /// It has counted a message, and not stored its word.
    Appending,
}

/// The messages that have joined the back of each queue, and how far the store's own count may be from that.
#[derive(Clone, Debug, Default)]
pub struct Arrivals {
    counts: [u64; SETTINGS.len()],
    /// What stores of the gaps may have spoiled, that came after someone else had opened a later run.
    spoiled: [u64; SETTINGS.len()],
    /// The queue, the level and the process of each run, oldest first.
    runs: Vec<(u16, u8, usize)>,
    halfway: [Option<(u16, Halfway)>; PROCESSES],
}

impl Arrivals {
    /// Starts from what `count` gives for each queue.
    pub fn new(count: impl Fn(u16) -> u64) -> Self {
        Self { counts: std::array::from_fn(|queue| count(queue as u16)), ..Self::default() }
    }

    fn add(&mut self, queue: u16) {
        self.counts[usize::from(queue)] = self.counts[usize::from(queue)].wrapping_add(1);
    }

    /// Notes a store to the gaps of a ring.
    pub fn gaps_written(&mut self, process: usize, queue: u16, level: u8, span: u64) {
        let in_ring = self.runs.iter().rev().filter(|run| (run.0, run.1) == (queue, level));
        self.spoiled[usize::from(queue)] += (span - 1) * in_ring.take_while(|run| run.2 != process).count() as u64;
        self.halfway[process] = self.halfway[process].is_none().then_some((queue, Halfway::Appending));
    }

    /// Checks the store's count. It is exact unless a producer has stopped halfway, or has stored its gaps late.
    pub fn require_near(&self, queue: u16, found: u64, span: u64) {
        let halfway = self.halfway.iter().flatten().filter(|step| step.0 == queue);
        let early: u64 = halfway.map(|step| if matches!(step.1, Halfway::Opening) { span - 1 } else { 1 }).sum();
        let (excess, spoiled) = (found.wrapping_sub(self.counts[usize::from(queue)]), self.spoiled[usize::from(queue)]);
        let is_near = excess.wrapping_add(spoiled) <= early + 2 * spoiled;
        require!(is_near, "the arrivals of queue {queue} are off by {}", excess as i64);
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
            self.arrivals.add(queue);
            if new.kind() == Kind::Open {
                self.reached.opened += 1;
                self.arrivals.runs.push((queue, level, process));
                self.arrivals.halfway[process] = Some((queue, Halfway::Opening));
            }
        }
    }

    /// Notes that a push has made message `number` ready at `place`. If it has just stored the gaps, that is an append.
    ///
    /// Takers must find it at once, unless the run is shut or overwritten. Then it is late: it stands anywhere between
    /// its claim and now, and its producer must park it before it returns.
    pub(super) fn pushed(&mut self, machine: &Machine, process: usize, slot: u32, number: usize, place: Place) {
        if self.arrivals.halfway[process].take().is_none() {
            return;
        }
        let (geo, now, message) = (&machine.build.geo, machine.now.get(), &mut self.messages[number]);
        let start = geo.span_start(place.rank);
        let cell = RingCell(machine.peek(geo.cell(geo.ring(place.queue, place.level), start)));
        let laps = cell.ahead_of(geo.lap(start));
        let is_its_own = cell.kind() != Kind::Single && cell.slot() + (place.rank - start) as u32 == slot;
        require!(laps > 0 || (laps == 0 && is_its_own), "message {number} is added to a run that does not name it");
        (message.is_appended, message.standing.until) = (true, now);
        self.arrivals.add(place.queue);
        if laps == 0 && cell.kind() != Kind::Shut {
            (message.findable, message.standing.from) = (now, now);
            self.reached.appended += 1;
        } else {
            self.reached.late += 1;
        }
    }
}
