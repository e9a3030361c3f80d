//! Taking a section's samples in turn.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use quoit_bench::{Case, Lab, Latency, Machine, Stalled};
use serde::{Deserialize, Serialize};

use crate::peers::remove_shared_objects;
use crate::sections::Section;

/// An entry is given up once it has stalled this many times more than it has finished.
const STALLS: usize = 3;

/// One sample.
#[derive(Debug, Serialize, Deserialize)]
pub struct Point {
    /// Messages a second.
    pub rate: u64,
    /// The median of a round trip, or of one way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub p50_ns: Option<u64>,
    /// The 99th percentile of the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub p99_ns: Option<u64>,
    /// The bare cache-line round trip before and after.
    pub probes_ns: Vec<f64>,
}

/// The samples of one contender with one waiting policy.
#[derive(Debug, Serialize, Deserialize)]
pub struct Series {
    pub name: String,
    pub case: Case,
    /// Samples that did not end in time. Leaving them out favours the contender.
    pub stalls: usize,
    pub samples: Vec<Point>,
}

/// All that one section measured.
#[derive(Debug, Serialize, Deserialize)]
pub struct Measured {
    pub section: Section,
    pub machine: Machine,
    pub series: Vec<Series>,
}

/// Passes over the section's entries at least once, and again while there is time.
pub fn measure(lab: &Lab, section: Section, budget: Duration) -> Result<Measured> {
    let (entries, start) = (section.entries(), Instant::now());
    let empty = entries.iter().map(|e| Series { name: e.name.into(), case: e.case, stalls: 0, samples: Vec::new() });
    let mut all: Vec<Series> = empty.collect();
    for pass in 1.. {
        for (entry, series) in entries.iter().zip(&mut all) {
            if series.stalls >= series.samples.len() + STALLS {
                continue;
            }
            let sample = lab.sample(entry.entrant, entry.case);
            remove_shared_objects()?;
            match sample {
                Err(error) if error.is::<Stalled>() => series.stalls += 1,
                sample => {
                    let sample = sample.with_context(|| format!("{}: {}", section.title(), entry.name))?;
                    let (p50_ns, p99_ns) = Latency::of([&sample]).map(|latency| (latency.p50, latency.p99)).unzip();
                    series.samples.push(Point {
                        rate: sample.rate as u64,
                        p50_ns,
                        p99_ns,
                        probes_ns: sample.probes_ns,
                    });
                }
            }
        }
        if start.elapsed() / pass * (pass + 1) > budget {
            break;
        }
    }
    Ok(Measured { section, machine: Machine::this(lab.cpus.len()), series: all })
}
