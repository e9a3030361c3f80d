//! Quoit beside crossbeam's `ArrayQueue`, between two pinned threads.
//!
//! Criterion times each contender in turn. Virtual CPUs can move between near and far cores within
//! seconds, so the ratios at the end come from short interleaved samples, compared by placement.
//!
//! `-- ratios` prints only those.

mod contenders;

use std::time::Duration;

use contenders::{Crossbeam, Quoit, bare_round_trips};
use criterion::{Criterion, Throughput};

/// A bare round trip above this many nanoseconds means cores that share no cache.
const FAR: f64 = 250.0;
/// `ArrayQueue` is run with each of these waiting policies: spins between tries.
const PAUSES: [u32; 3] = [1, 128, 1024];

fn nanos_each(count: u64, run: impl FnOnce(u64) -> Duration) -> f64 {
    run(count).as_nanos() as f64 / count as f64
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Prints the median time of each contender, for each placement, over the rounds in which the cores stayed put.
fn compare(title: &str, count: u64, quoit: &dyn Fn(u64) -> Duration, peer: &dyn Fn(&Crossbeam, u64) -> Duration) {
    let peers = PAUSES.map(Crossbeam::new);
    let mut rounds: [Vec<Vec<f64>>; 2] = Default::default();
    for _ in 0..40 {
        let before = nanos_each(2000, bare_round_trips);
        let mut times = vec![before, nanos_each(count, quoit)];
        times.extend(peers.iter().map(|queue| nanos_each(count, |count| peer(queue, count))));
        if (before > FAR) == (nanos_each(2000, bare_round_trips) > FAR) {
            rounds[usize::from(before > FAR)].push(times);
        }
    }
    for (placement, rounds) in ["near", "far"].iter().zip(rounds).filter(|found| !found.1.is_empty()) {
        let column = |index: usize| median(rounds.iter().map(|times| times[index]).collect());
        let ours = column(1);
        println!(
            "{title}, {placement} ({} samples, bare round trip {:.0} ns): Quoit {ours:.1} ns",
            rounds.len(),
            column(0)
        );
        for (index, pause) in PAUSES.iter().enumerate() {
            let theirs = column(2 + index);
            println!(
                "  ArrayQueue, {pause:>4} spins between tries: {theirs:7.1} ns; Quoit has {:.2}x its rate, {:.2}x its time",
                theirs / ours,
                ours / theirs
            );
        }
    }
}

fn with_criterion(quoit: &Quoit) {
    let mut criterion = Criterion::default().measurement_time(Duration::from_secs(3)).configure_from_args();
    let mut group = criterion.benchmark_group("one to one");
    group.throughput(Throughput::Elements(1));
    group.bench_function("Quoit", |bencher| bencher.iter_custom(|count| quoit.stream(count)));
    group.bench_function("ArrayQueue", |bencher| bencher.iter_custom(|count| Crossbeam::new(1024).stream(count)));
    group.finish();
    let mut group = criterion.benchmark_group("round trip");
    group.bench_function("Quoit", |bencher| bencher.iter_custom(|count| quoit.round_trips(count)));
    group.bench_function("ArrayQueue", |bencher| bencher.iter_custom(|count| Crossbeam::new(1).round_trips(count)));
    group.finish();
    criterion.final_summary();
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let quoit = Quoit::new()?;
    if std::env::args().nth(1).is_none_or(|mode| mode != "ratios") {
        with_criterion(&quoit);
    }
    compare("one to one", 200_000, &|count| quoit.stream(count), &Crossbeam::stream);
    compare("round trip", 5000, &|count| quoit.round_trips(count), &Crossbeam::round_trips);
    Ok(())
}
