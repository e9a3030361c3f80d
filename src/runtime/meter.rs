//! Counting and timing a worker's messages.

use std::fmt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use hdrhistogram::Histogram;

use super::failure::Mishap;
use crate::api::{Envelope, lock, try_lock};

/// A worker times about one message for this much handling, so that timing costs under 1% of it.
const SAMPLE_EVERY: Duration = Duration::from_micros(20);
/// The most messages that one sample stands for. It is prime, to stay out of step with patterns in the work.
const LONGEST_STRIDE: u32 = 251;

/// A distribution of durations, to within 1%, kept in an HDR histogram.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
/// use std::time::Duration;
///
/// queue.producer()?.push("job")?;
/// let pool = quoit::Pool::options(&queue).threads(1).start(|_| Ok(std::thread::sleep(Duration::from_millis(2))))?;
/// assert!(pool.drain()?[0].handling.quantile(0.99) >= Duration::from_millis(2));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Latencies(Histogram<u64>);

impl Latencies {
    fn new() -> Self {
        Self(Histogram::new_with_max(u64::MAX, 2).expect("two significant digits are within the limit of five"))
    }

    fn record(&mut self, duration: Duration, weight: u32) {
        self.0.saturating_record_n(duration.as_nanos().try_into().unwrap_or(u64::MAX), weight.into());
    }

    /// How many messages the samples stand for.
    pub fn count(&self) -> u64 {
        self.0.len()
    }

    /// The duration that this share of messages did not exceed: 0.5 is the median, and 1 the maximum. Zero with no samples.
    pub fn quantile(&self, share: f64) -> Duration {
        Duration::from_nanos(self.0.value_at_quantile(share))
    }

    /// Adds another worker's samples.
    pub fn merge(&mut self, other: &Self) {
        self.0 += &other.0;
    }
}

impl fmt::Debug for Latencies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Latencies")
            .field("count", &self.count())
            .field("p50", &self.quantile(0.5))
            .field("p99", &self.quantile(0.99))
            .field("max", &self.quantile(1.0))
            .finish()
    }
}

/// What one worker has done so far.
///
/// The counts are exact. Every message is timed while handling takes 20 µs or more; faster ones are
/// sampled, down to one in 251, and each sample counts for those that it stands for. A stream of
/// [timed](crate::Message::timed) messages is measured in full.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
/// let pool = quoit::Pool::options(&queue).start(|_| Ok(()))?;
/// for worker in pool.stats() {
///     println!("CPU {:?}: {} done, p99 {:?}", worker.cpu, worker.handled, worker.handling.quantile(0.99));
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WorkerStats {
    /// The processor that it is pinned to.
    pub cpu: Option<usize>,
    /// Deliveries that went well.
    pub handled: u64,
    /// Deliveries that ended in an error or a panic.
    pub failed: u64,
    /// Those of the failed that ended in a panic.
    pub panicked: u64,
    /// The time from taking a message to having settled it.
    pub handling: Latencies,
    /// The time that messages spent in the queue. It is in nanoseconds for [timed](crate::Message::timed) messages, and
    /// otherwise to a few milliseconds.
    pub waiting: Latencies,
}

/// One worker writes this, and anyone reads it. The counts are relaxed: they guard no data.
#[derive(Debug)]
pub(super) struct Meter {
    cpu: Option<usize>,
    handled: CachePadded<AtomicU64>,
    failed: AtomicU64,
    panicked: AtomicU64,
    /// Handling and waiting, in two shares. A reader holds one at a time, so the worker always finds one free.
    /// Nobody sleeps on their locks, so releasing one is never a system call.
    shares: [Mutex<[Latencies; 2]>; 2],
    reading: Mutex<()>,
}

/// With one writer, a count needs no locked instruction.
#[inline(always)]
fn bump(count: &AtomicU64) {
    count.store(count.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
}

impl Meter {
    pub fn new(cpu: Option<usize>) -> Self {
        let (handled, failed, panicked) = Default::default();
        let shares = [(); 2].map(|()| Mutex::new([Latencies::new(), Latencies::new()]));
        Self { cpu, handled, failed, panicked, shares, reading: Mutex::new(()) }
    }

    #[inline(always)]
    pub fn count_handled(&self) {
        bump(&self.handled);
    }

    pub fn count_mishap(&self, mishap: &Mishap) {
        bump(&self.failed);
        if matches!(mishap, Mishap::Panic(_)) {
            bump(&self.panicked);
        }
    }

    pub fn read(&self) -> WorkerStats {
        let _reading = lock(&self.reading);
        let [[mut handling, mut waiting], other] = self.shares.each_ref().map(|share| {
            loop {
                match try_lock(share) {
                    Some(share) => break share.clone(),
                    None => std::thread::sleep(Duration::from_micros(10)),
                }
            }
        });
        handling.merge(&other[0]);
        waiting.merge(&other[1]);
        let [handled, failed, panicked] =
            [&*self.handled, &self.failed, &self.panicked].map(|count| count.load(Ordering::Relaxed));
        WorkerStats { cpu: self.cpu, handled, failed, panicked, handling, waiting }
    }
}

/// A timing in progress.
pub(super) struct Sample {
    started: Instant,
    waited: Duration,
    weight: u32,
    is_timed: bool,
}

impl Sample {
    /// Starts timing a message that stands for `weight` messages.
    #[cold]
    pub fn start(job: &Envelope<'_>, weight: u32) -> Self {
        Self { waited: job.waited(), is_timed: job.push_time().is_some(), weight, started: Instant::now() }
    }

    /// Records the sample, and says how many messages the next is to stand for.
    #[cold]
    pub fn end(self, meter: &Meter) -> u32 {
        let (took, weight) = (self.started.elapsed(), self.weight);
        let Some(mut share) = meter.shares.iter().cycle().find_map(try_lock) else { return 1 };
        let [handling, waiting] = &mut *share;
        handling.record(took, weight);
        waiting.record(self.waited, weight);
        if self.is_timed {
            return 1;
        }
        // At most doubling, so that one quick message among slow ones hides few of them.
        (SAMPLE_EVERY.div_duration_f32(took) as u32).clamp(1, LONGEST_STRIDE.min(2 * weight))
    }
}
