//! The results of one run.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::body::Tally;
use crate::seat::Report;
use crate::statistics::histogram;

/// A bare cache-line round trip of this many nanoseconds or more means that two cores share no cache.
pub const FAR_NS: f64 = 280.0;
/// No two cores are this far apart: one of the processes was waiting for its turn to run.
const BUSY_NS: f64 = 5000.0;

/// How far apart the first two processes were. In a virtual machine it can change from one second to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Placement {
    /// Their cores share a cache.
    Near,
    /// They do not.
    Far,
    /// It changed during the sample.
    Mixed,
    /// Other work was using the cores.
    Busy,
    /// There was one process, or one core.
    Single,
}

impl Placement {
    /// Where a sample with these probes ran, if `far_ns` or more means far.
    pub fn of(probes_ns: &[f64], far_ns: f64) -> Self {
        match (probes_ns.len(), probes_ns.iter().filter(|&&nanos| nanos >= far_ns).count()) {
            (0, _) => Self::Single,
            _ if probes_ns.iter().any(|&nanos| nanos >= BUSY_NS) => Self::Busy,
            (_, 0) => Self::Near,
            (all, far) if all == far => Self::Far,
            _ => Self::Mixed,
        }
    }

    /// Whether samples that have it can be compared with each other.
    pub fn is_steady(self) -> bool {
        !matches!(self, Self::Mixed | Self::Busy)
    }

    /// Its name in tables.
    pub fn name(self) -> &'static str {
        match self {
            Self::Near => "near",
            Self::Far => "far",
            Self::Mixed => "mixed",
            Self::Busy => "busy",
            Self::Single => "one core",
        }
    }
}

/// Percentiles, in nanoseconds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Latency {
    pub count: u64,
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p99_9: u64,
    pub p99_99: u64,
    pub max: u64,
}

impl Latency {
    /// The names of [`Latency::values`].
    pub const NAMES: [&str; 6] = ["p50", "p90", "p99", "p99.9", "p99.99", "max"];

    /// Over all that `samples` timed, or `None` if they timed nothing.
    pub fn of<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> Option<Self> {
        let mut all = histogram();
        for &(nanos, count) in samples.into_iter().flat_map(|sample| &sample.latencies) {
            all.saturating_record_n(nanos, count);
        }
        let [p50, p90, p99, p99_9, p99_99] = [0.5, 0.9, 0.99, 0.999, 0.9999].map(|at| all.value_at_quantile(at));
        (!all.is_empty()).then(|| Self { count: all.len(), p50, p90, p99, p99_9, p99_99, max: all.max() })
    }

    /// From the median to the maximum.
    pub fn values(&self) -> [u64; 6] {
        [self.p50, self.p90, self.p99, self.p99_9, self.p99_99, self.max]
    }
}

/// One verified run of a case.
#[derive(Clone, Debug, Serialize)]
pub struct Sample {
    /// Messages, or round trips, a second.
    pub rate: f64,
    /// The bare cache-line round trip before and after, in nanoseconds.
    pub probes_ns: Vec<f64>,
    /// Messages that were checked, warm-up included.
    pub verified: u64,
    #[serde(skip)]
    latencies: Vec<(u64, u64)>,
}

impl Sample {
    /// Adds up all seats' reports. It fails unless what was received is exactly what was sent.
    pub(crate) fn new(reports: &[Report]) -> Result<Self> {
        let total = |side: fn(&Report) -> Tally| reports.iter().map(side).fold(Tally::default(), Tally::merge);
        let received = total(|report| report.received);
        total(|report| report.sent).expect(received)?;
        let timed: u64 = reports.iter().map(|report| report.timed).sum();
        let nanos = reports.iter().map(|report| report.nanos).fold(1, u64::max);
        Ok(Self {
            rate: (timed as f64 * 1e9 / nanos as f64).round(),
            probes_ns: reports.iter().flat_map(|report| &report.probes).map(|nanos| nanos.round()).collect(),
            verified: received.count,
            latencies: reports.iter().flat_map(|report| &report.latencies).copied().collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_spans_the_slowest_seat_and_pools_latencies() {
        let sample = Sample::new(&[
            Report { timed: 30, nanos: 1000, probes: vec![100.0, 500.0], ..Report::default() },
            Report { timed: 10, nanos: 2000, latencies: vec![(100, 9_990), (900, 9), (2000, 1)], ..Report::default() },
        ])
        .unwrap();
        assert_eq!(sample.rate, 2e7);
        assert_eq!(Latency::of([&sample]).unwrap().values(), [100, 100, 100, 100, 900, 2000]);
        let placements = [50.0, 280.0, 600.0].map(|far_ns| Placement::of(&sample.probes_ns, far_ns));
        assert_eq!(placements, [Placement::Far, Placement::Mixed, Placement::Near]);
        assert_eq!(Placement::of(&[100.0, 2e6], FAR_NS), Placement::Busy);
    }
}
