//! Processes on one machine: running, stopping and killing them, and what must hold afterwards.

use std::cell::RefCell;
use std::rc::Rc;

use corosensei::Coroutine;
use corosensei::stack::DefaultStack;
use quoit::engine::ops::push::Target;
use quoit::engine::parts::disk::Site;
use quoit::engine::parts::slots::Admission;
use quoit::engine::parts::totals::Total;
use quoit::engine::repair::audit::Depth;
use quoit::format::directory::{Role, area};
use quoit::format::inside::Stretch;
use quoit::format::record::Shape;
use quoit::format::word::State;

use super::ages::age;
use super::client::{Client, begin, intent};
use super::ledger::{Ledger, NEVER, PROCESSES};
use super::machine::{Build, Machine, Sim, fail, require};
use super::outcomes::ask_all;
use super::runs::Arrivals;
use super::script::{Change, How, LARGE, LEASE, MAIN, MARKED, NEXT, Op};
use super::table::{require_empty, require_known};

/// The process that keeps house. Scenarios use those below it.
pub const JANITOR: usize = 5;
/// The process that works on while others are stopped.
pub const BYSTANDER: usize = 6;
/// The process that makes, opens and finally empties the store.
pub const KEEPER: usize = 7;

/// Words that the disk has for a scenario that grows the store.
const ROOM_TO_GROW: usize = 1536;

thread_local! {
    /// Mapping a stack would cost more than most trials.
    static STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

/// The site of the store in its nth boot.
pub const fn site(boot: u64, opener: u64) -> Site {
    Site { boot, residence: boot << 8, epoch: boot << 8 | opener }
}

#[derive(Default)]
struct Process {
    client: Rc<RefCell<Client>>,
    task: Option<Coroutine<(), (), (), DefaultStack>>,
}

impl Process {
    /// Unwinds its stack. Nothing in the protocol has a `Drop`, so the store sees no more of it.
    fn end_task(&mut self) {
        if let Some(mut task) = self.task.take() {
            task.force_unwind();
            STACKS.with_borrow_mut(|stacks| stacks.push(task.into_stack()));
        }
    }
}

pub struct World {
    pub machine: Rc<Machine>,
    pub boot: u64,
    processes: [Process; PROCESSES],
}

impl Drop for World {
    fn drop(&mut self) {
        self.processes.iter_mut().for_each(Process::end_task);
    }
}

impl World {
    pub fn new(machine: Machine, boot: u64) -> Self {
        Self { machine: Rc::new(machine), boot, processes: Default::default() }
    }

    /// A store with two empty queues.
    pub fn create(build: Build, years: u64, starts_lap: bool, grows: bool) -> Self {
        let words =
            vec![0; build.geo.file_words(build.geo.sizes().queues as usize) + if grows { ROOM_TO_GROW } else { 0 }];
        let length = build.geo.file_words(0);
        let world = Self::new(Machine::new(build, words, length, Ledger::default()), 1);
        let sim = world.observer();
        sim.rebuilds().format(site(1, 0));
        for (name, number) in [("main", MAIN), ("next", NEXT)] {
            let settings = world.machine.build.settings(number);
            intent(&sim).creates = Some(name);
            let queue = sim.directory().create(0, name, settings).expect("a new store has room for two queues");
            world.machine.ledger.borrow_mut().life_mut(queue).is_made = true;
        }
        age(&world.machine, years, starts_lap);
        world.count_arrivals_afresh();
        world
    }

    /// Has the ledger go on from the store's counts, of which only differences have a meaning.
    pub fn count_arrivals_afresh(&self) {
        let areas = self.observer().directory().areas();
        let count = |queue| if areas.contains(&queue) { self.arrivals(queue) } else { 0 };
        self.machine.ledger.borrow_mut().arrivals = Arrivals::new(count);
    }

    /// The arrivals in all the queues that an entry has had.
    fn arrivals(&self, queue: u16) -> u64 {
        let baselines = self.machine.build.geo.details(queue) + area::BASELINES;
        let earlier = [Total::Pushed, Total::Relinked].map(|total| self.machine.peek(baselines + total as usize));
        earlier.into_iter().fold(self.observer().census().arrivals(queue), u64::wrapping_add)
    }

    pub fn observer(&self) -> Sim<'_> {
        self.machine.attach(KEEPER, None)
    }

    /// Runs `ops` with nobody else moving, and says whether the last succeeded.
    pub fn perform(&self, process: usize, ops: &[Op]) -> bool {
        let (sim, mut client) = (self.machine.attach(process, None), self.processes[process].client.borrow_mut());
        ops.iter().for_each(|op| client.run(&sim, op));
        client.succeeded
    }

    pub fn join(&self, process: usize) {
        self.processes[process].client.borrow_mut().join(&self.machine.attach(process, None), Role::Consumer);
    }

    /// Gives a process work, which it does when it is run.
    pub fn spawn(&mut self, process: usize, work: impl FnOnce(&Sim<'_>, &mut Client) + 'static) {
        let (machine, client) = (self.machine.clone(), self.processes[process].client.clone());
        let stack = STACKS.with_borrow_mut(Vec::pop).unwrap_or_default();
        let task = Coroutine::with_stack(stack, move |yielder, ()| {
            work(&machine.attach(process, Some(yielder)), &mut client.borrow_mut());
        });
        self.processes[process].task = Some(task);
    }

    pub fn start(&mut self, process: usize, ops: Vec<Op>) {
        self.spawn(process, move |sim, client| ops.iter().for_each(|op| client.run(sim, op)));
    }

    pub fn is_runnable(&self, process: usize) -> bool {
        self.processes[process].task.is_some() && !self.machine.is_asleep(process)
    }

    /// Runs a process for `steps`, and says whether it could have gone on.
    pub fn run(&mut self, process: usize, steps: u64) -> bool {
        if self.is_runnable(process) {
            self.machine.fuel.set(steps);
            let process = &mut self.processes[process];
            if process.task.as_mut().is_some_and(|task| task.resume(()).as_return().is_some()) {
                process.end_task();
            }
        }
        self.is_runnable(process)
    }

    /// The same, counting only the steps that change something.
    pub fn run_coarsely(&mut self, process: usize, changes: u64) -> bool {
        self.machine.coarse.set(true);
        let stopped = self.run(process, changes);
        self.machine.coarse.set(false);
        stopped
    }

    /// Runs all but the `frozen` until each is done or asleep.
    pub fn run_others(&mut self, frozen: &[usize]) {
        while let Some(next) = (0..PROCESSES).find(|process| !frozen.contains(process) && self.is_runnable(*process)) {
            self.run(next, u64::MAX);
        }
    }

    pub fn kill(&mut self, process: usize) {
        self.machine.say(format_args!("p{process} is killed"));
        self.processes[process].end_task();
        self.processes[process].client = Rc::default();
        self.machine.rouse(process);
        self.machine.memos[process].set(0);
        self.machine.guards.borrow_mut().retain(|guard| guard.0 != process);
        self.machine.ledger.borrow_mut().killed[process] = true;
        self.machine.ledger.borrow_mut().listeners[process] = None;
        self.machine.ledger.borrow_mut().arrivals.forgive(process);
        for lock in self.machine.locks.borrow_mut().iter_mut() {
            lock.take_if(|holder| *holder == process);
        }
    }

    /// The store's own invariants hold between any two steps.
    pub fn audit(&self) {
        self.observer().audits().run(Depth::Content, |finding| fail(format!("the audit finds: {finding}")), |_| {});
        if self.machine.watched.get() {
            self.check_statistics();
        }
        self.scan_topics();
    }

    /// The arrivals agree with the ledger, and the estimate leaves out no message that waits in a ring.
    fn check_statistics(&self) {
        let (sim, ledger) = (self.observer(), self.machine.ledger.borrow());
        for queue in sim.directory().queues() {
            ledger.arrivals.require(queue, self.arrivals(queue));
            let listed =
                ledger.present().filter(|(_, message)| message.findable != NEVER && message.withheld.is_none());
            let ready =
                listed.filter(|(_, message)| matches!(message.state, State::Ready(place) if place.queue == queue));
            let (ready, estimate) = (ready.count() as u64, sim.census().estimate(queue));
            require!(
                ready <= estimate,
                "queue {queue} has {ready} messages in its rings, and an estimate of {estimate}"
            );
        }
    }

    /// Once a new reader has been through an empty queue, its estimate is zero.
    fn require_no_length(&self) {
        let sim = self.observer();
        for queue in sim.directory().queues().filter(|&queue| sim.census().estimate(queue) != 0) {
            let is_empty = !sim.takes().has_ready(&mut sim.cursors().open(queue));
            require!(is_empty && sim.census().estimate(queue) == 0, "queue {queue} is empty, but has a length");
        }
    }

    /// Sends the ring round more than twice. `greedy` laps finish every message, and the others only their own.
    pub fn laps(&self, greedy: bool) {
        let geo = &self.machine.build.geo;
        let how = if greedy { How::Plain } else { How::Matching };
        let drain = || {
            while self.perform(BYSTANDER, &[Op::Take(MAIN, how)]) {
                self.perform(BYSTANDER, &[Op::Finish]);
            }
        };
        self.perform(BYSTANDER, &[Op::Open(MAIN)]);
        if greedy {
            self.perform(BYSTANDER, &[Op::Tick(2 * LEASE), Op::Sweep, Op::Tidy, Op::Timers]);
            drain();
        }
        for lap in 0..=2 * geo.sizes().ring {
            let large = lap % 2 == 1 && self.perform(BYSTANDER, &[Op::Push(MARKED.bytes(LARGE.len))]);
            if !large && !self.perform(BYSTANDER, &[Op::Push(MARKED)]) && !self.is_guarded(MAIN) {
                // A stopped process may hide the one slot that it has just freed.
                let killed = self.machine.ledger.borrow().killed;
                let stopped = (0..PROCESSES).filter(|&process| killed[process] || self.is_runnable(process)).count();
                let free = (0..geo.known().capacity() + geo.sizes().spare_slots as u32)
                    .filter(|&slot| self.machine.word(slot).state() == State::Free)
                    .count();
                require!(
                    free <= geo.sizes().spare_slots as usize + stopped,
                    "a push is refused with {free} slots free"
                );
            }
            drain();
        }
    }

    /// Whether an entry has no queue, or one that may refuse a push.
    fn is_guarded(&self, queue: u16) -> bool {
        let gate = self.machine.gate(queue);
        !gate.is_live() || gate.closed || gate.intake.limit != 0
    }

    /// Lets everyone finish. A sleep that nobody ends times out.
    pub fn run_out(&mut self) {
        loop {
            self.run_others(&[]);
            let Some(&(sleeper, ..)) = self.machine.sleepers.borrow().first() else { return };
            self.machine.say(format_args!("p{sleeper} times out"));
            self.machine.timed_out.set(Some(sleeper));
            self.machine.rouse(sleeper);
        }
    }

    /// With the faults over, requires that every message comes out, and that the store is as good as new.
    pub fn conclude(&mut self) {
        self.run_out();
        self.perform(KEEPER, &[Op::Sweep]);
        self.audit();
        self.machine.ledger.borrow_mut().at_work = Default::default();
        self.machine.ledger.borrow().require_no_stall(false);
        require_known(&self.observer());
        ask_all(&self.observer());
        let seated: Vec<usize> =
            (0..PROCESSES).filter(|&at| self.processes[at].client.borrow().seat.is_some()).collect();
        for &process in &seated {
            self.processes[process].client.borrow_mut().let_go(&self.machine.attach(process, None));
        }
        self.require_totals();
        for &process in &seated {
            self.processes[process].client.borrow_mut().look(&self.machine.attach(process, None));
        }
        self.drain(seated[self.machine.now.get() as usize % seated.len()]);
        let left: Vec<usize> = self.machine.ledger.borrow().present().map(|found| found.0).collect();
        if !left.is_empty() {
            self.perform(KEEPER, &[Op::Tick(1 << 23), Op::Timers]);
            for number in left {
                let state = self.machine.ledger.borrow().messages[number].state;
                if let State::Dead { queue, .. } = state {
                    require!(self.machine.version(queue).terms.keep_dead == 0, "dead letter {number} stays too long");
                    self.perform(KEEPER, &[Op::Requeue(number), Op::Succeeded]);
                }
            }
            self.drain(KEEPER);
        }
        if let Some((number, message)) = self.machine.ledger.borrow().present().next() {
            fail(format!("message {number} is stuck in {:?}", message.state));
        }
        self.check_statistics();
        self.require_no_length();
        self.require_all_forgotten();
        self.require_all_room();
    }

    /// Keys and outcomes stay for their time, and then leave nothing behind.
    fn require_all_forgotten(&self) {
        let sim = self.observer();
        if !sim.records().numbers().is_empty() || self.machine.ledger.borrow().keeps_results() {
            require_known(&sim);
            ask_all(&sim);
            self.perform(KEEPER, &[Op::Tick(1 << 23), Op::Timers]);
            require_empty(&sim);
        }
    }

    /// With nothing under way, one round clears every deleted queue away and puts all totals right.
    fn require_totals(&self) {
        self.perform(KEEPER, &[Op::Tidy]);
        let (sim, ledger) = (self.observer(), self.machine.ledger.borrow());
        require!(sim.directory().deleted().next().is_none(), "a deleted queue keeps its entry");
        for queue in sim.directory().queues() {
            require!(!sim.totals().is_in_doubt(queue), "the totals of queue {queue} stay in doubt");
            let admitted = sim.totals().admitted(queue).wrapping_sub(sim.totals().left_before(queue));
            ledger.require_totals(queue, sim.totals().figures(queue), admitted);
        }
    }

    /// A queue that is empty and takes anything.
    fn open_queue(&self) -> u16 {
        if self.observer().directory().queues().next().is_none() {
            self.perform(KEEPER, &[Op::CreateQueue("last"), Op::Succeeded]);
            self.drain(KEEPER);
        }
        let Some(queue) = self.observer().directory().queues().next() else { fail("a new queue is lost".into()) };
        if self.is_guarded(queue) {
            let [opens, frees] = [Change::Closed(false), Change::Limit(0)].map(|change| Op::Set(queue, change));
            self.perform(KEEPER, &[Op::Open(queue), opens, Op::Succeeded, frees, Op::Succeeded]);
        }
        queue
    }

    fn drain(&self, process: usize) {
        for queue in self.observer().directory().queues() {
            self.perform(process, &[Op::Open(queue)]);
            while self.perform(process, &[Op::Take(queue, How::Plain)]) {
                self.perform(process, &[Op::Finish, Op::Succeeded]);
            }
        }
    }

    fn require_all_room(&self) {
        let queue = self.open_queue();
        let (sim, mut client) = (self.observer(), self.processes[KEEPER].client.borrow_mut());
        let actor = &mut client.join(&sim, Role::Consumer).actors[0];
        begin(&sim);
        let target = Target { queue: self.machine.id(queue), replaces: false };
        let mut reserve = |body: usize, admission: Admission| {
            let shape = Shape { body: body as u32, ..Shape::default() };
            sim.pushes().reserve(actor, target, &mut Stretch::default(), shape, admission).is_ok()
        };
        // A body that fills a heap which has grown lies in pieces, each with a link.
        let (now, sizes) = (sim.geo.known(), sim.geo.known().sizes());
        let links = if sizes.blocks == sim.geo.sizes().blocks { 0 } else { 8 * (now.number() + 1) };
        require!(reserve(now.heap_bytes() - links, Admission::push(5)), "part of the heap is lost");
        for (admission, slots) in [
            (Admission::push(5), sizes.capacity - 1),
            (Admission::push(10), sizes.urgent_slots),
            (Admission::EXCHANGE, sizes.spare_slots),
        ] {
            let found = (0..=slots).take_while(|_| reserve(0, admission)).count() as u64;
            require!(found == slots, "{admission:?} finds {found} slots, not {slots}");
        }
    }
}
