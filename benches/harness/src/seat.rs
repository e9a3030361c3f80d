//! A child process: the timed loops of producers and consumers.

use std::io::Write;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result};
use hdrhistogram::Histogram;
use rustix::process::{Signal, getppid, set_parent_process_death_signal};
use rustix::thread::{CpuSet, sched_setaffinity};
use serde::{Deserialize, Serialize};

use crate::body::{LOWEST, NORMAL, Reader, Tally, Writer};
use crate::case::{Backlog, Case, Pattern};
use crate::contender::{Contender, Lane, Receiver, Sender};
use crate::control::{Control, now};
use crate::statistics::histogram;

const MILLISECOND: u64 = 1_000_000;
const LONGEST_WARM_UP: u64 = 25 * MILLISECOND;
/// A producer reads the clock after about this many bytes.
const BYTES_PER_LOOK: usize = 16 << 10;

/// A child's orders, which it gets as an argument.
#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    /// The name of the contender.
    pub contender: String,
    /// What is measured.
    pub case: Case,
    /// It runs a thread for each.
    pub(crate) seats: Range<usize>,
    /// Seats are pinned to these in turn.
    pub(crate) cpus: Vec<usize>,
    pub(crate) parent: i32,
}

impl std::str::FromStr for Job {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        serde_json::from_str(text).context("cannot read the child's orders")
    }
}

/// What one seat saw. The tallies cover its whole life, and the rest the timed round.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub sent: Tally,
    pub received: Tally,
    /// The messages that it sent, or the round trips that it began.
    pub timed: u64,
    /// From the common start to its own end.
    pub nanos: u64,
    pub probes: Vec<f64>,
    /// Nanoseconds, and how often each was seen.
    pub latencies: Vec<(u64, u64)>,
}

/// What a child prints.
pub(crate) type Answer = Result<Vec<Report>, String>;

/// Does a child's job with `C`, prints the answer for the parent, and exits.
pub fn serve<C: Contender>(job: &Job) -> ! {
    _ = set_parent_process_death_signal(Some(Signal::KILL));
    if getppid().map(|pid| pid.as_raw_pid()) != Some(job.parent) {
        answer(&Err("the parent has gone".into()));
    }
    // A seat that fails answers at once, since the others would wait for it for ever.
    let seat = |number| play::<C>(job, number).unwrap_or_else(|error| answer(&Err(format!("{error:#}"))));
    let reports = std::thread::scope(|scope| {
        let threads: Vec<_> = job.seats.clone().map(|number| scope.spawn(move || seat(number))).collect();
        threads.into_iter().map(|thread| thread.join().map_err(|_| "a thread panicked".into())).collect()
    });
    answer(&reports)
}

fn answer(answer: &Answer) -> ! {
    let mut out = std::io::stdout().lock();
    let written = out.write_all(&serde_json::to_vec(answer).unwrap_or_default()).and_then(|()| out.flush());
    std::process::exit(written.is_err().into())
}

/// The lanes that a seat sends to and receives from.
fn lanes_of(case: &Case, seat: usize) -> (Option<usize>, Option<usize>) {
    let own = |index| Some(if case.paired { index } else { 0 });
    match (case.pattern, seat.checked_sub(case.producers)) {
        (Pattern::RoundTrip, _) => (Some(seat), Some(1 - seat)),
        (Pattern::Cycle(_), _) => (Some(0), Some(0)),
        (Pattern::Fill, _) => (Some(0), (seat == 0).then_some(0)),
        (_, None) => (own(seat), None),
        (_, Some(consumer)) => (None, own(consumer)),
    }
}

fn play<C: Contender>(job: &Job, number: usize) -> Result<Report> {
    let case = job.case;
    let lane = |number| Lane { case, number };
    let mut control = Control::open(case.seats())?;
    let _made = (0..case.lanes()).filter(|_| number == 0).map(|n| C::create(lane(n))).collect::<Result<Vec<_>>>()?;
    let (to, from) = lanes_of(&case, number);
    control.barrier();
    let mut receiver = from.map(|n| C::receiver(lane(n))).transpose()?;
    control.barrier();
    let mut sender = to.map(|n| C::sender(lane(n))).transpose()?;
    control.barrier();
    receiver.as_mut().map(Receiver::connect).transpose()?;
    control.barrier();

    let (cpu, mut set) = (job.cpus[number % job.cpus.len()], CpuSet::new());
    set.set(cpu);
    sched_setaffinity(None, &set).with_context(|| format!("cannot pin to CPU {cpu}"))?;

    let mut seat = Seat {
        case,
        number,
        control,
        crowded: case.seats() > job.cpus.len(),
        writer: Writer::new(number, case.levels),
        reader: Reader::new(case.size),
        buffer: vec![0; case.size * case.batch],
        latencies: histogram(),
    };
    let backlog = sender.as_mut().map_or(Ok(0), |sender| seat.lay_backlog(sender))?;
    let (length, probes) = (case.millis * MILLISECOND, case.seats() > 1 && job.cpus.len() > 1);
    // At a fixed rate, the warm-up would not get once around the queue.
    let warm_up =
        if matches!(case.pattern, Pattern::Paced(_)) && !case.persistent { Pattern::Stream } else { case.pattern };
    seat.round(warm_up, &mut sender, &mut receiver, LONGEST_WARM_UP.min(length))?;
    let before = probes.then(|| seat.control.probe(number));
    let (timed, nanos) = seat.round(case.pattern, &mut sender, &mut receiver, length)?;
    let after = probes.then(|| seat.control.probe(number));
    if let Some(receiver) = &mut receiver {
        seat.drain(receiver, backlog)?;
    }
    seat.control.barrier();
    Ok(Report {
        sent: (0..if case.fans_out { case.consumers } else { 1 })
            .fold(Tally::default(), |all, _| all.merge(seat.writer.sent)),
        received: seat.reader.received,
        timed,
        nanos,
        probes: [before, after].into_iter().flatten().flatten().collect(),
        latencies: seat.latencies.iter_recorded().map(|at| (at.value_iterated_to(), at.count_at_value())).collect(),
    })
}

/// One producer or consumer.
struct Seat {
    case: Case,
    number: usize,
    control: Control,
    /// Whether seats share cores.
    crowded: bool,
    writer: Writer,
    reader: Reader,
    /// Room for a batch of bodies.
    buffer: Vec<u8>,
    latencies: Histogram<u64>,
}

impl Seat {
    fn lay_backlog(&mut self, sender: &mut impl Sender) -> Result<u64> {
        let (count, priority) = match self.case.backlog {
            Backlog::Empty => return Ok(0),
            Backlog::Ahead(count) => (count, NORMAL),
            Backlog::Below(count) => (count, LOWEST),
        };
        (0..count).try_for_each(|_| self.send_at(sender, priority)).map(|()| count as u64)
    }

    /// Runs `pattern` for `length` nanoseconds. Returns how many messages this seat sent, and when it was done.
    fn round(
        &mut self,
        pattern: Pattern,
        sender: &mut Option<impl Sender>,
        receiver: &mut Option<impl Receiver>,
        length: u64,
    ) -> Result<(u64, u64)> {
        self.latencies.reset();
        self.control.barrier();
        if self.number == 0 {
            self.control.page().start.0.store(now(), SeqCst);
        }
        self.control.barrier();
        let start = self.control.page().start.0.load(SeqCst);
        let (end, sent_before) = (start + length, self.writer.sent.count);
        match (pattern, sender, &mut *receiver) {
            (Pattern::RoundTrip, Some(to), Some(from)) if self.number == 0 => self.ask(to, from, end),
            (Pattern::RoundTrip, Some(to), Some(from)) => self.reply(to, from),
            (Pattern::Cycle(burst), Some(to), Some(from)) => self.cycle(to, from, burst, end),
            (Pattern::Fill, Some(to), _) => self.produce(to, end, self.case.capacity / self.case.producers),
            (Pattern::Paced(rate), Some(to), _) => self.pace(to, schedule(start, rate), end),
            (Pattern::Paced(rate), _, Some(from)) => self.time_arrivals(from, schedule(start, rate)),
            (_, Some(to), _) => self.produce(to, end, usize::MAX).and_then(|()| self.end_round(to)),
            (_, _, Some(from)) => self.consume(from),
            (_, None, None) => Ok(()),
        }?;
        let (nanos, sent) = (now() - start, self.writer.sent.count - sent_before);
        self.reader.verdict()?;
        if pattern == Pattern::Fill {
            self.control.page().left.0.fetch_add(sent, SeqCst);
            self.control.barrier();
            if let Some(receiver) = receiver {
                self.drain(receiver, self.control.page().left.0.swap(0, SeqCst))?;
            }
        }
        Ok((if self.number < self.case.producers { sent } else { 0 }, nanos))
    }

    #[inline(always)]
    fn send_at(&mut self, sender: &mut impl Sender, priority: u8) -> Result<()> {
        sender.write_and_send(&mut self.buffer, priority, |body| self.writer.write(priority, body))
    }

    #[inline(always)]
    fn receive(&mut self, receiver: &mut impl Receiver) -> Result<bool> {
        receiver.receive(|body| self.reader.read(body))
    }

    /// How many sends of `messages` each go between two readings of the clock.
    fn stride(&self, messages: usize) -> usize {
        if self.case.persistent { 1 } else { (BYTES_PER_LOOK / (self.case.size * messages)).max(1) }
    }

    /// Sends until `end`, but no more than `most` messages.
    #[inline(never)]
    fn produce(&mut self, sender: &mut impl Sender, end: u64, most: usize) -> Result<()> {
        let Case { size, batch, .. } = self.case;
        let stride = self.stride(batch);
        for _ in 0..most / (stride * batch) {
            for _ in 0..stride {
                let priority = self.writer.priority();
                if batch == 1 {
                    self.send_at(sender, priority)?;
                } else {
                    self.buffer.chunks_exact_mut(size).for_each(|body| self.writer.write(priority, body));
                    sender.send_batch(self.buffer.chunks_exact(size), priority)?;
                }
            }
            if now() >= end {
                break;
            }
        }
        Ok(())
    }

    /// The last producer of a queue to get here tells each of its consumers to stop.
    fn end_round(&mut self, sender: &mut impl Sender) -> Result<()> {
        let Case { producers, consumers, paired, fans_out, size, .. } = self.case;
        let is_last = (self.control.page().finished.0.fetch_add(1, SeqCst) + 1).is_multiple_of(producers as u64);
        let ends = if paired { 1 } else { usize::from(is_last) * if fans_out { 1 } else { consumers } };
        let priority = self.writer.write_end(&mut self.buffer[..size]);
        (0..ends).try_for_each(|_| sender.send(&self.buffer[..size], priority))
    }

    #[inline(never)]
    fn consume(&mut self, receiver: &mut impl Receiver) -> Result<()> {
        if self.case.batch > 1 {
            return receiver.receive_batches(self.case.batch, |body| self.reader.read(body));
        }
        receiver.receive_all(|body| self.reader.read(body))
    }

    fn drain(&mut self, receiver: &mut impl Receiver, count: u64) -> Result<()> {
        if count > 0 {
            receiver.drain(count, |body| self.reader.read(body))?;
        }
        self.reader.verdict()
    }

    #[inline(never)]
    fn cycle(&mut self, to: &mut impl Sender, from: &mut impl Receiver, burst: usize, end: u64) -> Result<()> {
        let stride = self.stride(burst);
        loop {
            for _ in 0..stride {
                (0..burst).try_for_each(|_| self.send_at(to, NORMAL))?;
                (0..burst).try_for_each(|_| self.receive(from).map(drop))?;
            }
            if now() >= end {
                return Ok(());
            }
        }
    }

    /// The clock is read and the last trip recorded while the message is away, which keeps both out of the trip.
    #[inline(never)]
    fn ask(&mut self, to: &mut impl Sender, from: &mut impl Receiver, end: u64) -> Result<()> {
        let mut previous = None;
        loop {
            self.send_at(to, NORMAL)?;
            let time = now();
            let trip = previous.replace(time).map(|previous| time - previous);
            trip.inspect(|&trip| self.latencies.saturating_record(trip));
            if !self.receive(from)? || (time >= end && trip.is_some()) {
                return self.end_round(to);
            }
        }
    }

    #[inline(never)]
    fn reply(&mut self, to: &mut impl Sender, from: &mut impl Receiver) -> Result<()> {
        while self.receive(from)? {
            self.send_at(to, NORMAL)?;
        }
        Ok(())
    }

    /// Sends each message when it is due. After a stall it catches up, and leaves none out.
    #[inline(never)]
    fn pace(&mut self, sender: &mut impl Sender, schedule: impl Iterator<Item = u64>, end: u64) -> Result<()> {
        for due in schedule.take_while(|&due| due <= end) {
            while now() < due {
                if self.crowded {
                    std::thread::yield_now();
                }
            }
            self.send_at(sender, NORMAL)?;
        }
        self.end_round(sender)
    }

    #[inline(never)]
    fn time_arrivals(&mut self, receiver: &mut impl Receiver, schedule: impl Iterator<Item = u64>) -> Result<()> {
        for due in schedule {
            if !self.receive(receiver)? {
                break;
            }
            self.latencies.saturating_record(now().saturating_sub(due));
        }
        Ok(())
    }
}

/// When each message is due. Both sides work it out, so a late sender cannot hide its delay: that is the
/// correction for coordinated omission.
fn schedule(start: u64, rate: u64) -> impl Iterator<Item = u64> {
    let interval = 1000 * MILLISECOND / rate;
    (1..).map(move |index| start + index * interval)
}
