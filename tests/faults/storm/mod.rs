//! A seeded storm of SIGKILL and SIGSTOP, checked against a ledger outside the queue.
//!
//! `QUOIT_STORM_KILLS` sets its length, and `QUOIT_STORM_SEED` its choices. The scheduler makes the rest.

mod keyed;
mod ledger;
mod topics;
mod worker;

use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ledger::{Ledger, Totals};
use quoit::{QueueOptions, State, Stats, Store};
use worker::{CALM, ROUGH};

use crate::support::*;

/// Who works in a storm, and how hard it blows.
struct Crew {
    seats: Range<usize>,
    /// The others must get on while one seat from each of these is stopped.
    dispensable: &'static [Range<usize>],
    capacity: usize,
    /// Kills between two audits.
    round: u64,
    /// The most microseconds between two strikes.
    lull: u64,
}

const CROWD: Crew = Crew { seats: 0..9, dispensable: &[0..3, 3..7, 7..9], capacity: 250, round: 200, lull: 1500 };
/// It needs time to go solo and to open runs.
const PAIR: Crew = Crew { seats: 9..12, dispensable: &[], capacity: 1000, round: 100, lull: 12_000 };
/// One who is stopped may hold up its group, and the others then fill the store with that.
const KEYED: Crew = Crew { seats: 12..19, dispensable: &[], capacity: 250, round: 200, lull: 1500 };
/// The reader with no name must get on while a publisher and a named subscriber are stopped.
const TOPICS: Crew = Crew { seats: 19..26, dispensable: &[19..22, 22..24], capacity: 250, round: 100, lull: 3000 };

#[derive(Debug, Default)]
struct Counts {
    workers: u64,
    kills: u64,
    stops: u64,
    totals: Totals,
    saw_runs: bool,
}

struct Storm<'a> {
    crew: &'a Crew,
    path: &'a Path,
    random: &'a mut Rng,
    counts: &'a mut Counts,
    ledger: Ledger,
    /// By seat.
    workers: Vec<Child>,
}

impl Storm<'_> {
    fn worker(&mut self, seat: usize) -> &mut Child {
        &mut self.workers[seat - self.crew.seats.start]
    }

    fn hire(&mut self, seat: usize) -> Child {
        self.counts.workers += 1;
        // One in ten dies as it opens the store, which is when it recovers the worker before it.
        let doomed = self.random.u8(..10) == 0;
        self.ledger.fuse(seat).store(if doomed { libc::SIGKILL as u64 } else { 0 }, SeqCst);
        self.ledger.occupant(seat).store(if doomed { 0 } else { self.counts.workers }, SeqCst);
        Role::new(worker::run)
            .argument(format!("{seat} {} {}", self.counts.workers, self.random.u64(..)))
            .spawn(self.path)
    }

    fn count_death(&mut self, seat: usize) {
        let status = self.worker(seat).kill();
        assert_eq!(status.signal(), Some(libc::SIGKILL), "the worker in seat {seat} failed: {status}");
        self.counts.kills += 1;
    }

    fn replace_the_dead(&mut self) {
        for seat in self.crew.seats.clone() {
            if self.worker(seat).status().is_some() {
                self.count_death(seat);
                *self.worker(seat) = self.hire(seat);
            }
        }
    }

    fn strike(&mut self) {
        let (seat, choice) = (self.random.usize(self.crew.seats.clone()), self.random.u8(..10));
        let occupant = self.ledger.occupant(seat);
        // On a busy machine, most workers would otherwise be killed before they had done anything.
        if choice >= 6 || ![0, self.ledger.started(seat).load(SeqCst)].contains(&occupant.load(SeqCst)) {
            return self.worker(seat).thaw();
        }
        let signal = if choice < 4 { libc::SIGKILL } else { libc::SIGSTOP };
        if signal == libc::SIGKILL {
            occupant.store(0, SeqCst);
        } else {
            self.counts.stops += 1;
        }
        if self.random.u8(..3) == 0 || self.ledger.fuse(seat).swap(signal as u64, SeqCst) != 0 {
            self.worker(seat).signal(signal);
        }
    }

    /// Stops some of the workers wherever they are, and requires that the others go round the store twice.
    fn require_progress(&mut self) {
        let stopped: Vec<_> = self.crew.dispensable.iter().map(|seats| self.random.usize(seats.clone())).collect();
        stopped.iter().for_each(|&seat| self.worker(seat).signal(libc::SIGSTOP));
        self.counts.stops += stopped.len() as u64;
        let goal = self.ledger.progress().load(SeqCst) + 2 * self.crew.capacity as u64;
        eventually("the workers that are not stopped make progress", || {
            self.replace_the_dead();
            self.crew.seats.clone().filter(|seat| !stopped.contains(seat)).for_each(|seat| self.worker(seat).thaw());
            self.ledger.progress().load(SeqCst) >= goal
        });
    }

    /// Kills everyone. What they leave must be sound as it is, and must hold all that the ledger is owed,
    /// whether it is recovered in place or rebuilt from a copy.
    fn audit(mut self) {
        self.crew.seats.clone().for_each(|seat| self.ledger.occupant(seat).store(0, SeqCst));
        self.crew.seats.clone().for_each(|seat| self.count_death(seat));
        assert_sound(self.path);
        let copy = Scratch::memory();
        std::fs::copy(self.path, &copy.path).unwrap();

        let store = Store::options().janitor(false).open(self.path).unwrap();
        assert!(!store.recovery().rebuilt, "kills alone called for a rebuild");
        if self.crew.seats == TOPICS.seats {
            let (ends, rebuilt) = (topics::audit(&store, &self.ledger), Store::open(&copy.path).unwrap());
            self.counts.totals.accepted += ends.iter().sum::<u64>();
            return assert_eq!(topics::audit(&rebuilt, &self.ledger), ends, "a rebuild disagrees");
        }
        let left = empty(&store);
        left.iter().for_each(|&serial| self.ledger.end(serial, || true));
        self.ledger.balance(&mut self.counts.totals);
        assert_eq!(empty(&Store::options().janitor(false).open(&copy.path).unwrap()), left, "a rebuild disagrees");
    }
}

/// Takes everything from a store that nobody else uses, and returns the serial numbers, sorted.
fn empty(store: &Store) -> Vec<u64> {
    let (stats, mut serials) = (store.stats().unwrap(), Vec::new());
    assert_eq!((stats.in_flight, stats.damaged), (0, 0));
    for queue in store.queues().unwrap() {
        let Stats { pushed, finished, expired, dropped, removed, ready, delayed, dead, .. } = queue.stats().unwrap();
        assert_eq!(
            pushed,
            finished + expired + dropped + removed + (ready + delayed + dead) as u64,
            "the totals are out"
        );
        assert_eq!(queue.ready().unwrap(), ready);
        queue.reopen().unwrap();
        queue.requeue_all(State::Delayed).unwrap();
        queue.requeue_all(State::Dead).unwrap();
        serials.extend(drain_messages(&queue).iter().map(|message| worker::verify(message).0));
        if keyed::QUEUES.contains(&queue.name()) {
            queue.delete().unwrap();
        }
    }
    assert_eq!(store.stats().unwrap().keys_used, 0, "records have leaked");
    assert_all_room_is_back(&store.queue(CALM).unwrap());
    serials.sort_unstable();
    serials
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

#[test]
fn in_memory_kills_and_pauses_lose_nothing() {
    rage(&Scratch::memory(), &CROWD, 3);
}

#[test]
fn on_disk_kills_and_pauses_lose_nothing() {
    rage(&Scratch::disk(), &CROWD, 1);
}

#[test]
fn kills_and_pauses_of_a_lone_pair_lose_nothing() {
    assert_eq!(rage(&Scratch::memory(), &PAIR, 2).saw_runs, may_go_solo());
}

#[test]
fn kills_and_pauses_keep_groups_in_order_and_add_each_key_once() {
    rage(&Scratch::memory(), &KEYED, 2);
}

#[test]
fn kills_and_pauses_keep_topics_in_one_order() {
    rage(&Scratch::memory(), &TOPICS, 2);
}

#[test]
fn on_disk_kills_and_pauses_keep_topics_in_one_order() {
    rage(&Scratch::disk(), &TOPICS, 1);
}

fn rage(scratch: &Scratch, crew: &Crew, rounds: u64) -> Counts {
    let (kills, seed) = (setting("QUOIT_STORM_KILLS", rounds * crew.round), setting("QUOIT_STORM_SEED", 1));
    let start = Instant::now();
    let options = small(crew.capacity).heap(1 << 20).queue(CALM, QueueOptions::new().max_attempts(None));
    options.queue(ROUGH, QueueOptions::new().lease(ms(10)).max_attempts(4)).create(&scratch.path).unwrap();

    let (mut random, mut counts) = (Rng::with_seed(seed), Counts::default());
    while counts.kills < kills {
        let (end, ledger) = (counts.kills + crew.round, Ledger::beside(&scratch.path, true));
        if crew.seats == TOPICS.seats {
            topics::prepare(&Store::open(&scratch.path).unwrap());
        }
        let mut storm =
            Storm { crew, path: &scratch.path, random: &mut random, counts: &mut counts, ledger, workers: vec![] };
        storm.workers = crew.seats.clone().map(|seat| storm.hire(seat)).collect();
        while storm.counts.kills < end {
            storm.strike();
            std::thread::sleep(Duration::from_micros(storm.random.u64(..crew.lull)));
            storm.replace_the_dead();
            storm.counts.saw_runs = storm.counts.saw_runs || (crew.seats == PAIR.seats && has_had_runs(storm.path));
        }
        storm.require_progress();
        storm.audit();
        if counts.kills / 1000 > (end - crew.round) / 1000 {
            announce(&format!("{} kills in {:.1?}", counts.kills, start.elapsed()));
        }
    }
    let Counts { kills, stops, totals: Totals { accepted, cut_pushes, cut_endings }, .. } = counts;
    announce(&format!(
        "storm {seed}: {kills} kills and {stops} stops in {:.1?}; {accepted} messages accepted and none lost; \
         {cut_pushes} pushes never returned, and {cut_endings} finishes took effect without returning",
        start.elapsed()
    ));
    counts
}
