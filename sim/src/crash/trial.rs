//! One run of a scenario under one fault, and the search through all such runs.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use quoit::engine::rules::Rule;
use quoit::format::geometry::Geometry;

use super::ages::AGES;
use super::ledger::PROCESSES;
use super::machine::{Build, Narrow};
use super::random;
use super::runs::Reached;
use super::scenarios::Scenario;
use super::script::{How, Op, SMALL};
use super::topics::{self, Act, Met};
use super::world::{BYSTANDER, JANITOR, KEEPER, World};

/// Seeds that differ only modulo this choose what the others do while the victim is stopped.
pub const VARIANTS: u64 = 4;

/// What goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The victim is killed before a change.
    Kill,
    /// So is its recoverer.
    KillTwice,
    /// It stops before a step, the others run for laps, and it goes on.
    Freeze,
    /// It stops before a step, and then so does another.
    Race,
    /// The power is cut before a change.
    Cut,
    /// The rebuild is cut short too, by the power or by a kill.
    CutTwice,
    /// One sync fails, and later the power is cut.
    FailSync,
    /// It stops before a change, and then so does the next. Some go on, a sync may fail, and the power is cut.
    RaceAndCut,
    /// The seed interleaves everyone, kills some, and may cut the power.
    Shuffle,
}

impl Fault {
    /// Every fault.
    pub const ALL: [Self; 9] = [
        Self::Kill,
        Self::KillTwice,
        Self::Freeze,
        Self::Race,
        Self::Cut,
        Self::CutTwice,
        Self::FailSync,
        Self::RaceAndCut,
        Self::Shuffle,
    ];
}

/// Everything that decides a run.
#[derive(Clone, Copy)]
pub struct Trial<'a> {
    /// What the processes do.
    pub scenario: &'a Scenario,
    /// What goes wrong.
    pub fault: Fault,
    /// To which process.
    pub victim: usize,
    /// When the first fault strikes, and when the second does.
    pub steps: [u64; 2],
    /// Chooses the store's age, whether it has leases, what the others do, and what the disk keeps.
    pub seed: u64,
    /// The rule that is switched off.
    pub without: Option<Rule>,
}

/// What a run that passed came to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Passed {
    /// For each fault, whether it struck before its victim was done.
    pub struck: [bool; 2],
    /// The messages, in the order of their deliveries.
    pub deliveries: Vec<usize>,
    /// Events heard.
    pub heard: u32,
    /// Sleeps that found work only by timing out.
    pub rescues: u32,
    /// What it did with runs.
    pub reached: Reached,
    /// What it met in topics.
    pub met: Met,
}

/// A broken promise, and the command that replays it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// What was wrong.
    pub complaint: String,
    /// The arguments of `simulate replay`.
    pub trial: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}\n  to see each step: cargo run -p quoit-sim --bin simulate -- replay {}",
            self.complaint, self.trial
        )
    }
}

impl std::error::Error for Failure {}

impl fmt::Display for Trial<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { scenario, fault, victim, steps: [first, second], seed, without } = self;
        write!(f, "{} {fault:?} {victim} {first} {second} {seed}", scenario.name)?;
        without.iter().try_for_each(|rule| write!(f, " {rule:?}"))
    }
}

impl<'a> Trial<'a> {
    /// The first trial of a search.
    pub const fn new(scenario: &'a Scenario, fault: Fault, seed: u64) -> Self {
        Self { scenario, fault, victim: 0, steps: [0; 2], seed, without: None }
    }

    /// Runs it, and prints each step if `trace` is set.
    pub fn run(&self, trace: bool) -> Result<Passed, Failure> {
        let geo = Geometry::new(self.scenario.sizes).expect("a scenario's sizes are valid");
        // In memory there are no checksums, so nothing hides a torn body.
        let in_memory = match self.fault {
            Fault::Kill | Fault::Freeze | Fault::Race => self.draw() % 2 == 1,
            Fault::Shuffle => self.draw() % 4 == 1,
            _ => false,
        };
        let leases = self.scenario.needs_lease || self.draw() % 3 == 2;
        let build = Build { geo, on_disk: !in_memory, leases, without: self.without, trace };
        let mut world = World::create(build, self.draw() % AGES, self.scenario.starts_lap, self.scenario.grows());
        let struck = catch_unwind(AssertUnwindSafe(|| {
            self.set_up(&mut world);
            let struck = self.strike(&mut world);
            if self.scenario.has_topics {
                world.conclude_topics()
            } else {
                world.conclude()
            }
            struck
        }));
        let struck = struck.map_err(|panic| Failure {
            complaint: panic.downcast::<String>().map_or("a panic".into(), |complaint| *complaint),
            trial: self.to_string(),
        })?;
        let ledger = world.machine.ledger.borrow();
        let deliveries = ledger.turns.iter().map(|turn| turn.message).collect();
        Ok(Passed {
            struck,
            deliveries,
            heard: ledger.heard,
            rescues: ledger.rescues,
            reached: ledger.reached,
            met: ledger.topics.met,
        })
    }

    /// Runs it with each victim and at each step, and shows `passed` each outcome.
    ///
    /// A second fault strikes at one step in `stride`, starting from a different one each time.
    pub fn explore(mut self, stride: u64, mut passed: impl FnMut(Passed)) -> Result<(), Failure> {
        let strikes_twice = matches!(self.fault, Fault::KillTwice | Fault::Race | Fault::CutTwice | Fault::RaceAndCut);
        let stride = if strikes_twice { stride } else { 1 };
        let victims = if self.fault == Fault::Shuffle { 1 } else { self.scenario.race.len().max(1) };
        for victim in 0..victims {
            for first in 0.. {
                (self.victim, self.steps) = (victim, [first, Rng::with_seed(first ^ self.seed << 20).u64(..stride)]);
                let goes_on = loop {
                    let outcome = self.run(false)?;
                    let struck = outcome.struck;
                    passed(outcome);
                    if !struck[1] {
                        break struck[0];
                    }
                    self.steps[1] += stride;
                };
                if !goes_on {
                    break;
                }
            }
        }
        Ok(())
    }

    const fn draw(&self) -> u64 {
        self.seed / VARIANTS
    }

    fn set_up(&self, world: &mut World) {
        if self.scenario.has_topics {
            world.add_topic_area(self.draw() / 2);
        }
        if matches!(self.fault, Fault::Cut | Fault::CutTwice | Fault::FailSync | Fault::RaceAndCut | Fault::Shuffle) {
            world.track_disk();
        }
        (0..self.scenario.race.len()).for_each(|process| world.join(process));
        for (process, ops) in &self.scenario.setup {
            world.perform(*process, ops);
        }
        for (process, ops) in self.scenario.race.iter().enumerate() {
            world.start(process, ops.clone());
            let sleeps = matches!(
                ops[0],
                Op::Take(_, How::Waiting)
                    | Op::PushWaiting(_)
                    | Op::Await
                    | Op::Topic(Act::ReadWaiting | Act::PublishWaiting(_))
            );
            if sleeps
                && process != self.victim
                && !matches!(self.fault, Fault::Race | Fault::RaceAndCut | Fault::Shuffle)
            {
                world.run(process, u64::MAX);
            }
        }
    }

    fn strike(&self, world: &mut World) -> [bool; 2] {
        let (victim, [first, second], variant) = (self.victim, self.steps, self.seed % VARIANTS);
        let mut rng = Rng::with_seed(self.seed ^ first << 32 ^ second << 48);
        match self.fault {
            Fault::Kill | Fault::Freeze => {
                // A kill before a load leaves what a kill before the next change does.
                let run = if self.fault == Fault::Kill { World::run_coarsely } else { World::run };
                let struck = run(world, victim, first);
                world.audit();
                if self.fault == Fault::Kill {
                    world.kill(victim);
                }
                interlude(world, variant, &[victim]);
                [struck, false]
            }
            Fault::KillTwice => {
                let struck = world.run_coarsely(victim, first);
                world.kill(victim);
                if variant % 2 == 0 {
                    world.join(JANITOR);
                }
                // One that has no entry yet takes the dead one's, and recovers it by joining.
                world.start(JANITOR, vec![Op::Sweep]);
                let again = world.run_coarsely(JANITOR, second);
                world.audit();
                if variant < 2 {
                    world.kill(JANITOR);
                }
                interlude(world, if variant < 2 { 0 } else { variant }, &[JANITOR]);
                [struck, again]
            }
            Fault::Race => {
                let others = self.scenario.race.len().max(2) - 1;
                let rival = (victim + 1 + self.draw() as usize % others) % (others + 1);
                let struck = [world.run(victim, first), world.run(rival, second)];
                match variant {
                    0 => {}
                    1 => world.run_others(&[victim, rival]),
                    2 => world.kill(rival),
                    _ => interlude(world, 2 + first % 2, &[victim, rival]),
                }
                world.run(victim, u64::MAX);
                world.run_others(&[rival]);
                struck
            }
            Fault::Cut | Fault::CutTwice => self.cut(world, &mut rng),
            Fault::FailSync => [self.fail_sync(world, &mut rng), false],
            Fault::RaceAndCut => self.race_and_cut(world, &mut rng),
            Fault::Shuffle => {
                shuffle(world, &mut rng, self.scenario.has_topics);
                [false; 2]
            }
        }
    }

    fn cut(&self, world: &mut World, rng: &mut Rng) -> [bool; 2] {
        let mut struck = [world.run_coarsely(self.victim, self.steps[0]), false];
        match self.seed % VARIANTS {
            0 => {}
            1 => world.run_others(&[self.victim]),
            2 => {
                world.kill(self.victim);
                world.start(JANITOR, vec![Op::Sweep]);
                if !world.run_coarsely(JANITOR, rng.u64(..60)) {
                    // A rival builds on what the victim has left unsynced.
                    world.run_coarsely((self.victim + 1) % self.scenario.race.len().max(1), rng.u64(..40));
                }
            }
            _ => interlude(world, 2 + rng.u64(..2), &[self.victim]),
        }
        world.cut_power(self.draw(), rng);
        if self.fault == Fault::CutTwice {
            struck[1] = world.begin_opening(self.steps[1]);
            if rng.u8(..3) == 0 { world.kill(KEEPER) } else { world.cut_power(rng.u64(..8), rng) }
        }
        world.reopen();
        // New ids must differ from those that the cut took, and new messages wait behind the old.
        world.perform(BYSTANDER, &[Op::Batch(vec![SMALL.volatile(); 2])]);
        struck
    }

    /// If the victim has stopped as a leader and its rival as a member, this is each way in which the rival can go on.
    fn race_and_cut(&self, world: &mut World, rng: &mut Rng) -> [bool; 2] {
        let (victim, variant) = (self.victim, self.seed % VARIANTS);
        let [rival, third] = [1, 2].map(|later| (victim + later) % self.scenario.race.len().max(3));
        if variant == 3 || self.draw() % 2 == 1 {
            world.machine.disk.borrow_mut().as_mut().expect("the disk is tracked").fails_after = Some(0);
        }
        let struck = [world.run_coarsely(victim, self.steps[0]), world.run_coarsely(rival, self.steps[1])];
        match variant {
            0 => world.run_others(&[victim, rival]),
            1 => _ = world.run(victim, u64::MAX),
            2 => {
                world.machine.trip.set(Some((Narrow::Sync, 0)));
                world.run(third, u64::MAX);
                world.machine.trip.set(None);
                world.run(victim, u64::MAX);
            }
            _ => {
                // It may hear of a failure, and not record it.
                world.run_coarsely(victim, rng.u64(..2));
                world.kill(victim);
                world.run_others(&[rival]);
            }
        }
        world.run(rival, u64::MAX);
        world.cut_power(self.draw() / 2 * 2, rng);
        world.reopen();
        struck
    }

    fn fail_sync(&self, world: &mut World, rng: &mut Rng) -> bool {
        world.machine.disk.borrow_mut().as_mut().expect("the disk is tracked").fails_after = Some(self.steps[0]);
        world.run(self.victim, u64::MAX);
        world.run_out();
        let failed = (0..PROCESSES).any(|process| world.machine.has_told(process));
        if failed {
            // The disk reports an error once, and then success.
            let again = [Op::Sync, Op::Refused, Op::Sync, Op::Refused, Op::Push(SMALL), Op::Refused];
            world.perform(BYSTANDER, &again);
            if self.seed % 2 == 1 {
                // Opened again with no reboot, the store promises all that it holds.
                world.close();
                world.reopen();
                world.perform(BYSTANDER, &[Op::Sync, Op::Succeeded]);
            }
        }
        world.cut_power(self.draw(), rng);
        world.reopen();
        failed
    }
}

/// What the others do while the `stopped` are.
fn interlude(world: &mut World, variant: u64, stopped: &[usize]) {
    if variant == 1 {
        world.perform(BYSTANDER, &[Op::Sweep]);
    }
    world.run_others(stopped);
    if variant >= 2 && world.machine.build.geo.topic_areas().next().is_some() {
        world.topic_laps(variant == 2);
    } else if variant >= 2 {
        world.laps(variant == 2);
    }
}

fn shuffle(world: &mut World, rng: &mut Rng, has_topics: bool) {
    let (mut kills, cuts) = (rng.u8(..5).saturating_sub(2), rng.u8(..3) == 0 && world.machine.build.on_disk);
    if kills != 0 {
        world.start(JANITOR, vec![Op::Sweep; 4]);
    }
    interleave(world, rng, &mut kills, cuts);
    let mut cuts_again = cuts;
    while cuts_again {
        world.cut_power(rng.u64(..16), rng);
        world.reopen();
        cuts_again = !rng.bool();
        if cuts_again {
            for process in 0..3 {
                let mut script = if has_topics { topics::random_script(rng) } else { random::script(rng) };
                if world.machine.build.geo.known().keys() != 0 {
                    random::tie(rng, &mut script, (2, 3));
                }
                world.start(process, script);
            }
            interleave(world, rng, &mut kills, true);
        }
    }
}

/// Runs processes in random bursts. Each has a weight, which changes now and then, so some stall for long.
///
/// Linking and appending are open to a rival for only a few steps. So in some interleavings bursts also end at such
/// places, and the process that has tripped there stalls.
fn interleave(world: &mut World, rng: &mut Rng, kills: &mut u8, stops_early: bool) {
    let (mut weights, longest) = ([1_u32; PROCESSES], 2 << rng.u32(..7));
    let trips = [None, Some(Narrow::Cell), Some(Narrow::Append), Some(Narrow::Append)][rng.usize(..4)];
    let mut steps_left = if stops_early { rng.u64(..1500) } else { u64::MAX };
    while steps_left != 0 {
        let runnable = (0..PROCESSES).filter(|&process| world.is_runnable(process));
        let Some(process) = runnable.max_by_key(|&process| rng.u32(..weights[process] * 64)) else { return };
        let burst = rng.u64(1..=longest).min(steps_left);
        world.machine.trip.set(trips.map(|place| (place, rng.u8(..2))));
        world.run(process, burst);
        steps_left -= burst;
        if world.machine.trip.take().is_none() && trips.is_some() {
            weights = [64; PROCESSES];
            weights[process] = 1;
        } else if rng.u64(..40) < burst {
            weights[process] = 1 << (3 * rng.u32(..4));
        }
        if *kills != 0 && rng.u64(..300) < burst {
            *kills -= 1;
            world.kill(process);
            world.audit();
        }
    }
}
