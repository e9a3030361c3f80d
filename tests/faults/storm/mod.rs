//! A seeded storm of SIGKILL and SIGSTOP, checked against a ledger outside the queue.
//!
//! `QUOIT_STORM_KILLS` sets its length, and `QUOIT_STORM_SEED` its choices. The scheduler makes the rest.

mod ledger;
mod worker;

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ledger::{Ledger, Totals};
use quoit::{QueueOptions, State, Store};
use worker::{CALM, JOBS, ROUGH};

use crate::support::*;

/// Kills between two audits.
const ROUND: u64 = 200;

#[derive(Debug, Default)]
struct Counts {
    workers: u64,
    kills: u64,
    stops: u64,
    totals: Totals,
}

struct Storm<'a> {
    path: &'a Path,
    random: &'a mut Rng,
    counts: &'a mut Counts,
    ledger: Ledger,
    /// By seat.
    workers: Vec<Child>,
}

impl Storm<'_> {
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
        let status = self.workers[seat].kill();
        assert_eq!(status.signal(), Some(libc::SIGKILL), "the worker in seat {seat} failed: {status}");
        self.counts.kills += 1;
    }

    fn replace_the_dead(&mut self) {
        for seat in 0..JOBS.len() {
            if self.workers[seat].status().is_some() {
                self.count_death(seat);
                self.workers[seat] = self.hire(seat);
            }
        }
    }

    fn strike(&mut self) {
        let (seat, choice) = (self.random.usize(..JOBS.len()), self.random.u8(..10));
        let occupant = self.ledger.occupant(seat);
        // On a busy machine, most workers would otherwise be killed before they had done anything.
        if choice >= 6 || ![0, self.ledger.started(seat).load(SeqCst)].contains(&occupant.load(SeqCst)) {
            return self.workers[seat].thaw();
        }
        let signal = if choice < 4 { libc::SIGKILL } else { libc::SIGSTOP };
        if signal == libc::SIGKILL {
            occupant.store(0, SeqCst);
        } else {
            self.counts.stops += 1;
        }
        if self.random.u8(..3) == 0 || self.ledger.fuse(seat).swap(signal as u64, SeqCst) != 0 {
            self.workers[seat].signal(signal);
        }
    }

    /// Stops some of the workers wherever they are, and requires that the others go round the store twice.
    fn require_progress(&mut self, capacity: u64) {
        let stopped = [self.random.usize(0..3), self.random.usize(3..7), self.random.usize(7..9)];
        stopped.iter().for_each(|&seat| self.workers[seat].signal(libc::SIGSTOP));
        self.counts.stops += stopped.len() as u64;
        let goal = self.ledger.progress().load(SeqCst) + 2 * capacity;
        eventually("the workers that are not stopped make progress", || {
            self.replace_the_dead();
            (0..JOBS.len()).filter(|seat| !stopped.contains(seat)).for_each(|seat| self.workers[seat].thaw());
            self.ledger.progress().load(SeqCst) >= goal
        });
    }

    /// Kills everyone. What they leave must be sound as it is, and must hold all that the ledger is owed,
    /// whether it is recovered in place or rebuilt from a copy.
    fn audit(mut self) {
        (0..JOBS.len()).for_each(|seat| self.ledger.occupant(seat).store(0, SeqCst));
        (0..JOBS.len()).for_each(|seat| self.count_death(seat));
        assert_sound(self.path);
        let copy = Scratch::memory();
        std::fs::copy(self.path, &copy.path).unwrap();

        let store = Store::options().janitor(false).open(self.path).unwrap();
        assert!(!store.recovery().rebuilt, "kills alone called for a rebuild");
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
        queue.requeue_all(State::Delayed).unwrap();
        queue.requeue_all(State::Dead).unwrap();
        serials.extend(drain_messages(&queue).iter().map(|message| worker::verify(message).0));
    }
    assert_all_room_is_back(&store.queue(CALM).unwrap());
    serials.sort_unstable();
    serials
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

#[test]
fn in_memory_kills_and_pauses_lose_nothing() {
    rage(&Scratch::memory(), 3 * ROUND);
}

#[test]
fn on_disk_kills_and_pauses_lose_nothing() {
    rage(&Scratch::disk(), ROUND);
}

fn rage(scratch: &Scratch, kills: u64) {
    const CAPACITY: usize = 250;
    let (kills, seed) = (setting("QUOIT_STORM_KILLS", kills), setting("QUOIT_STORM_SEED", 1));
    let start = Instant::now();
    let options = small(CAPACITY).heap(1 << 20).queue(CALM, QueueOptions::new().max_attempts(None));
    options.queue(ROUGH, QueueOptions::new().lease(ms(10)).max_attempts(4)).create(&scratch.path).unwrap();

    let (mut random, mut counts) = (Rng::with_seed(seed), Counts::default());
    while counts.kills < kills {
        let (end, ledger) = (counts.kills + ROUND, Ledger::beside(&scratch.path, true));
        let mut storm =
            Storm { path: &scratch.path, random: &mut random, counts: &mut counts, ledger, workers: vec![] };
        storm.workers = (0..JOBS.len()).map(|seat| storm.hire(seat)).collect();
        while storm.counts.kills < end {
            storm.strike();
            std::thread::sleep(Duration::from_micros(storm.random.u64(..1500)));
            storm.replace_the_dead();
        }
        storm.require_progress(CAPACITY as u64);
        storm.audit();
        if counts.kills / 1000 > (end - ROUND) / 1000 {
            announce(&format!("{} kills in {:.1?}", counts.kills, start.elapsed()));
        }
    }
    let Counts { kills, stops, totals: Totals { accepted, cut_pushes, cut_endings }, .. } = counts;
    announce(&format!(
        "storm {seed}: {kills} kills and {stops} stops in {:.1?}; {accepted} messages accepted and none lost; \
         {cut_pushes} pushes never returned, and {cut_endings} finishes took effect without returning",
        start.elapsed()
    ));
}
