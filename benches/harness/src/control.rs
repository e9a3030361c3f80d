//! The page through which a sample's processes keep in step, and the probe of how far apart their cores are.

use std::fs::File;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use anyhow::{Context, Result};
use memmap2::MmapRaw;
use rustix::time::{ClockId, clock_gettime};

use crate::statistics::median;

const FILE: &str = "control";
/// The probe times runs of this many round trips, until it has `PROBE_RUNS` or has taken `PROBE_NS`.
const PROBE_TRIPS: u64 = 32;
const PROBE_RUNS: usize = 25;
const PROBE_NS: u64 = 2_000_000;
/// On the probe's line: there are no more round trips. It is odd, like a serve, but has no answer.
const PROBE_OVER: u64 = u64::MAX;

/// Nanoseconds on a clock that all processes share.
#[inline]
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// A word with two cache lines to itself, since processors fetch lines in pairs.
#[derive(Debug)]
#[repr(C, align(128))]
pub struct Line(pub AtomicU64);

/// The shared words. They are `SeqCst`, except the probe's, which guards no data.
#[derive(Debug)]
#[repr(C)]
pub struct Page {
    /// Arrivals at all barriers so far.
    arrivals: Line,
    probe: Line,
    /// When the round began.
    pub start: Line,
    /// Producers that have ended a round, over all rounds.
    pub finished: Line,
    /// Messages that are left for the first seat to drain.
    pub left: Line,
}

/// One seat's view of the page.
#[derive(Debug)]
pub struct Control {
    map: MmapRaw,
    seats: u64,
    barriers: u64,
}

impl Control {
    /// Makes the page in a sample's directory.
    pub fn create(dir: &std::path::Path) -> Result<()> {
        std::fs::write(dir.join(FILE), [0; size_of::<Page>()]).with_context(|| format!("cannot write in {dir:?}"))
    }

    /// Maps the page in the working directory.
    pub fn open(seats: usize) -> Result<Self> {
        let map = MmapRaw::map_raw(&File::options().read(true).write(true).open(FILE)?)?;
        anyhow::ensure!(map.len() == size_of::<Page>(), "the control page has the wrong size");
        Ok(Self { map, seats: seats as u64, barriers: 0 })
    }

    pub fn page(&self) -> &Page {
        // SAFETY: the mapping is page-aligned, as long as a `Page`, and lives as long as `self`. A `Page` is
        // only atomics, for which any bytes are valid and which other processes may change.
        unsafe { &*self.map.as_ptr().cast() }
    }

    /// Waits for all seats. It does not sleep, because a virtual CPU that idles may wake on another core.
    pub fn barrier(&mut self) {
        self.barriers += 1;
        let arrivals = &self.page().arrivals.0;
        arrivals.fetch_add(1, SeqCst);
        while arrivals.load(SeqCst) < self.barriers * self.seats {
            std::thread::yield_now();
        }
    }

    /// Passes one cache line back and forth between the first two seats. All seats call it, and the
    /// first gets the median round trip in nanoseconds.
    pub fn probe(&mut self, seat: usize) -> Option<f64> {
        self.barrier();
        let line = &self.page().probe.0;
        let measured = if seat == 0 { ping(line) } else { None };
        if seat == 1 {
            while let Some(back) = spin_until(line, |value| value % 2 == 1).checked_add(1) {
                line.store(back, Relaxed);
            }
            line.store(0, Relaxed);
        }
        self.barrier();
        measured
    }
}

fn ping(line: &AtomicU64) -> Option<f64> {
    let (mut runs, mut ball, begun) = (Vec::with_capacity(PROBE_RUNS), 1, now());
    while runs.is_empty() || (runs.len() < PROBE_RUNS && now() - begun < PROBE_NS) {
        let start = now();
        for _ in 0..PROBE_TRIPS {
            line.store(ball, Relaxed);
            ball = spin_until(line, |value| value % 2 == 0) + 1;
        }
        runs.push((now() - start) as f64 / PROBE_TRIPS as f64);
    }
    line.store(PROBE_OVER, Relaxed);
    median(runs)
}

#[inline(always)]
fn spin_until(line: &AtomicU64, wanted: impl Fn(u64) -> bool) -> u64 {
    loop {
        let value = line.load(Relaxed);
        if wanted(value) {
            return value;
        }
        std::hint::spin_loop();
    }
}
