//! What groups, de-duplication keys and fair shares cost, against plain messages in the same run.
//!
//! A producer and a consumer run in two pinned threads, with 64-byte bodies in `/dev/shm`. The cases take turns, a short sample each,
//! and each ratio is the median over the rounds. `-- cycle CASE N` runs N messages on one thread, for an instruction count.

use std::ops::Range;
use std::time::Instant;

use quoit::{Consumer, Delivery, Message, Producer, Queue, QueueOptions, Resize, Store};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tempfile::TempDir;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

const BODY: [u8; 64] = [7; 64];
const MILLION: usize = 1_000_000;
const ROUNDS: usize = 15;
/// The messages in a sample.
const SAMPLE: usize = 150_000;
/// The room that a stream has.
const ROOM: usize = 1 << 14;

/// What the messages have.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Plain,
    Groups,
    GroupsBesideBacklog,
    Keys,
    Strict,
    Fair,
}

/// Each case, and the one that it is compared with.
const CASES: [(&str, Kind, usize); 6] = [
    ("plain", Kind::Plain, 0),
    ("1,000 groups", Kind::Groups, 0),
    ("the same, with a million behind a held group", Kind::GroupsBesideBacklog, 1),
    ("a new key each, with a million or more known", Kind::Keys, 0),
    ("ten levels, strict", Kind::Strict, 0),
    ("ten levels, fair", Kind::Fair, 4),
];

struct Case {
    kind: Kind,
    producer: Producer,
    consumer: Consumer,
    /// The text of each group or key, and how many messages there have been.
    names: Vec<String>,
    sent: usize,
    _held: Option<quoit::OwnedDelivery>,
    _dir: TempDir,
}

impl Case {
    fn new(kind: Kind) -> Outcome<Self> {
        let (dir, backlog) =
            (tempfile::tempdir_in("/dev/shm")?, if kind == Kind::GroupsBesideBacklog { MILLION } else { 0 });
        let options = Store::options().capacity(ROOM + backlog).prefault(true);
        let options = options.queue(Queue::DEFAULT, QueueOptions::new().fair(kind == Kind::Fair));
        let queue = options.create(dir.path().join("store"))?.queue(Queue::DEFAULT)?;
        let keys = if kind == Kind::Keys { MILLION + (ROUNDS + 1) * SAMPLE } else { 0 };
        if keys != 0 {
            queue.store().resize(Resize::new().keys(keys + keys / 63))?;
        }
        let (mut producer, consumer) = (queue.producer()?, queue.consumer("bench")?);
        (0..backlog).try_for_each(|_| producer.try_push(Message::new(&BODY).group("held")).map(drop))?;
        let held = consumer.try_take()?.map(Delivery::into_owned);
        let names = (0..keys.max(1000)).map(|number| format!("name-{number}")).collect();
        let mut case = Self { kind, producer, consumer, names, sent: 0, _held: held, _dir: dir };
        case.cycle(if keys == 0 { SAMPLE } else { MILLION })?;
        Ok(case)
    }

    fn cycle(&mut self, count: usize) -> Outcome {
        self.run(count, None).map(drop)
    }

    /// Messages a second, between two `cpus` or else on this thread. Each kind gets a loop of its own.
    fn run(&mut self, count: usize, cpus: Option<[usize; 2]>) -> Outcome<f64> {
        let (names, plain) = (&self.names, || Message::new(&BODY));
        let (sides, numbers) = ((&mut self.producer, &mut self.consumer), self.sent..self.sent + count);
        let start = Instant::now();
        self.sent += count;
        match self.kind {
            Kind::Plain => pass(sides, numbers, cpus, |_| plain()),
            Kind::Groups | Kind::GroupsBesideBacklog => {
                pass(sides, numbers, cpus, |number| plain().group(&names[scatter(number, 1000)]))
            }
            Kind::Keys => pass(sides, numbers, cpus, |number| plain().dedup(&names[number])),
            Kind::Strict | Kind::Fair => {
                pass(sides, numbers, cpus, |number| plain().priority(1 + scatter(number, 10) as i32))
            }
        }?;
        Ok(count as f64 / start.elapsed().as_secs_f64())
    }
}

/// A number below `limit` that looks random.
#[inline(always)]
fn scatter(number: usize, limit: usize) -> usize {
    let bits = (number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (((bits ^ bits >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 32) as usize * limit) >> 32
}

#[inline(always)]
fn finish(job: Delivery<'_>) -> quoit::Result<()> {
    assert!(job.body() == BODY);
    job.finish()
}

/// Pushes, takes and finishes a message for each of `numbers`.
fn pass(
    (producer, consumer): (&mut Producer, &mut Consumer),
    mut numbers: Range<usize>,
    cpus: Option<[usize; 2]>,
    message: impl Fn(usize) -> Message<'static> + Sync,
) -> quoit::Result<()> {
    let (count, message) = (numbers.len(), &message);
    let Some(cpus) = cpus else {
        return numbers.try_for_each(|number| producer.push(message(number)).and_then(|_| finish(consumer.take()?)));
    };
    std::thread::scope(|scope| {
        let takes = scope.spawn(move || {
            pin(cpus[1]);
            (0..count).try_for_each(|_| finish(consumer.take()?))
        });
        pin(cpus[0]);
        numbers.try_for_each(|number| producer.push(message(number)).map(drop))?;
        takes.join().expect("the consumer does not panic")
    })
}

fn pin(cpu: usize) {
    let mut set = CpuSet::new();
    set.set(cpu);
    sched_setaffinity(None, &set).expect("the CPU is one of this process's");
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() -> Outcome {
    let args: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    if let [mode, case, count] = args.as_slice()
        && mode == "cycle"
    {
        return Case::new(CASES.get(case.parse::<usize>()?).ok_or("there is no such case")?.1)?.cycle(count.parse()?);
    }
    let allowed = sched_getaffinity(None)?;
    let cpus: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).take(2).collect();
    let cpus: [usize; 2] = cpus.try_into().map_err(|_| "it needs two CPUs")?;
    let mut cases = CASES.iter().map(|case| Case::new(case.1)).collect::<Outcome<Vec<_>>>()?;
    let round = |_| cases.iter_mut().map(|case| case.run(SAMPLE, Some(cpus))).collect::<Outcome<Vec<f64>>>();
    let rounds = (0..ROUNDS).map(round).collect::<Outcome<Vec<_>>>()?;
    for (index, (name, _, base)) in CASES.into_iter().enumerate() {
        let (rate, ratio) = (
            median(rounds.iter().map(|rates| rates[index])),
            median(rounds.iter().map(|rates| rates[index] / rates[base])),
        );
        println!("{name:<48}{:>7.2} M/s{ratio:>7.2}x of {}", rate / 1e6, CASES[base].0);
    }
    Ok(())
}
