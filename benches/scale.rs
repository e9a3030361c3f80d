//! How the cost of opening, recovering, rebuilding, timers, listings, growing and idling rises with the store.
//!
//! `cargo bench -p quoit --bench scale` prints a table for each section, and `-- open drain` runs only those.
//! Each measurement checks its outcome. Stores are made in `/dev/shm`, and in `target/tmp` for a disk.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use quoit::{Error, Id, Message, Queue, Resize, State, Store};
use rustix::time::{ClockId, clock_gettime};
use tempfile::TempDir;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;
type Section = fn() -> Outcome;

const SECTIONS: [(&str, Section); 10] = [
    ("open", open),
    ("recover", recover),
    ("rebuild", rebuild),
    ("timers", timers),
    ("drain", drain),
    ("list", list),
    ("count", count),
    ("id", by_id),
    ("grow", grow),
    ("idle", idle),
];
const MEMORY: &str = "/dev/shm";
const DISK: &str = env!("CARGO_TARGET_TMPDIR");
const MILLION: usize = 1_000_000;
const SIZES: [usize; 2] = [100_000, MILLION];
const BODY: [u8; 64] = [7; 64];
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// How long an idle process is watched.
const WATCH: Duration = Duration::from_secs(3);

/// A store with no janitor, so that housekeeping happens only where it is timed.
struct Filled {
    queue: Queue,
    ids: Vec<Id>,
    dir: TempDir,
}

impl Filled {
    fn new(parent: &str, count: usize, message: impl Fn(usize) -> Message<'static>) -> Outcome<Self> {
        let dir = tempfile::tempdir_in(parent)?;
        let store = Store::options().capacity(count).janitor(false).create(dir.path().join("store"))?;
        let queue = store.create_queue("default")?;
        let mut producer = queue.producer()?;
        let ids = (0..count).map(|n| producer.try_push(message(n).transient())).collect::<Result<_, _>>()?;
        Ok(Self { queue, ids, dir })
    }

    fn ready(parent: &str, count: usize) -> Outcome<Self> {
        Self::new(parent, count, |n| Message::new(&BODY).priority(1 + (n % 9) as i32))
    }

    fn path(&self) -> &Path {
        self.queue.store().path()
    }
}

/// This program again, in another process. Dropping it sends SIGKILL.
struct Peer(Child);

impl Peer {
    fn start(role: &str, path: &Path, count: usize) -> Outcome<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["peer", role, &count.to_string()]).arg(path);
        Ok(Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?))
    }

    /// Waits for the one line of numbers that the peer prints.
    fn answer(&mut self) -> Outcome<Vec<f64>> {
        let pipe = self.0.stdout.take().ok_or("the peer has answered already")?;
        let line = BufReader::new(pipe).lines().next().ok_or("the peer ended with no answer")??;
        Ok(line.split_whitespace().map(str::parse).collect::<Result<_, _>>()?)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// What a [`Peer`] runs. It answers, and then keeps what it holds until it is killed or its parent ends.
fn play(role: &str, count: usize, path: &str) -> Outcome {
    let queue = Store::options().janitor(role == "idle").open(path)?.queue("default")?;
    let consumer = queue.consumer(role)?;
    let mut held = Vec::new();
    match role {
        "hold" => {
            for _ in 0..count {
                held.push(consumer.try_take()?.ok_or("too few messages to hold")?);
            }
            println!();
        }
        "idle" => {
            // The first wait spins, and faults pages in.
            let wait = |time| assert!(matches!(consumer.take_timeout(time), Err(Error::TimedOut)));
            wait(WATCH / 6);
            println!("{}", share_of_core(|| wait(WATCH)));
        }
        "traffic" => {
            let (mut producer, start, mut longest) = (queue.producer()?, Instant::now(), 0.0_f64);
            while start.elapsed().as_millis() < count as u128 {
                longest = longest.max(timed(|| producer.push(Message::new(&BODY).transient()))?.0);
                longest = longest.max(timed(|| consumer.take()?.finish())?.0);
            }
            println!("{longest}");
        }
        _ => {
            let (before, start) = (private_kib()?, Instant::now());
            let (mut listed, mut most) = (0, before);
            for message in queue.list(State::Ready)? {
                assert_eq!(message.body(), BODY);
                listed += 1;
                if listed % 10_000 == 0 {
                    most = most.max(private_kib()?);
                }
            }
            assert_eq!(listed, count);
            println!("{} {}", start.elapsed().as_secs_f64() * 1e3, most - before);
        }
    }
    io::stdin().read_to_end(&mut Vec::new())?;
    Ok(())
}

/// The resident memory of this process that no file backs.
fn private_kib() -> Outcome<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).ok_or("no RssAnon in the status")?;
    Ok(line.trim_end_matches("kB").trim().parse()?)
}

/// The percentage of one core that this whole process uses during `wait`.
fn share_of_core(wait: impl FnOnce()) -> f64 {
    let used = || {
        let time = clock_gettime(ClockId::ProcessCPUTime);
        time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
    };
    let (before, start) = (used(), Instant::now());
    wait();
    100.0 * (used() - before) / start.elapsed().as_secs_f64()
}

/// The milliseconds that `work` takes, and its result.
fn timed<T>(work: impl FnOnce() -> quoit::Result<T>) -> Outcome<(f64, T)> {
    let start = Instant::now();
    let result = work()?;
    Ok((start.elapsed().as_secs_f64() * 1e3, result))
}

fn median_of_three(mut measure: impl FnMut() -> Outcome<f64>) -> Outcome<f64> {
    let mut samples = [measure()?, measure()?, measure()?];
    samples.sort_by(f64::total_cmp);
    Ok(samples[1])
}

fn heading(title: &str, columns: &[usize]) {
    let cells: String = columns.iter().map(|column| format!("{column:>12}")).collect();
    println!("\n{title:<48}{cells}");
}

fn row(name: &str, columns: &[usize], mut measure: impl FnMut(usize) -> Outcome<f64>) -> Outcome {
    let cells = columns.iter().map(|&column| Ok(format!("{:>12.2}", measure(column)?)));
    println!("  {name:<46}{}", cells.collect::<Outcome<String>>()?);
    Ok(())
}

fn open() -> Outcome {
    heading("Open, ms, by messages", &SIZES);
    for (name, beside) in [("alone", false), ("beside another process", true)] {
        row(name, &SIZES, |count| {
            let Filled { queue, dir, .. } = Filled::ready(MEMORY, count)?;
            drop(queue);
            let path = dir.path().join("store");
            let mut other = beside.then(|| Peer::start("hold", &path, 0)).transpose()?;
            other.as_mut().map(Peer::answer).transpose()?;
            median_of_three(|| {
                let (time, store) = timed(|| Store::open(&path))?;
                assert!(!store.recovery().rebuilt);
                Ok(time)
            })
        })?;
    }
    Ok(())
}

fn recover() -> Outcome {
    heading("Recover a killed peer, ms, by messages", &SIZES);
    for (name, most) in [("holding one", 1), ("holding all", MILLION)] {
        row(name, &SIZES, |count| {
            median_of_three(|| {
                let (filled, held) = (Filled::ready(MEMORY, count)?, count.min(most));
                let mut peer = Peer::start("hold", filled.path(), held)?;
                peer.answer()?;
                drop(peer);
                assert_eq!(filled.queue.stats()?.in_flight, held);
                let (time, ()) = timed(|| filled.queue.store().maintain())?;
                assert_eq!(filled.queue.stats()?.ready, count);
                Ok(time)
            })
        })?;
    }
    Ok(())
}

fn rebuild() -> Outcome {
    heading("Rebuild a cached copy, ms, by messages", &SIZES);
    for (name, parent) in [("on tmpfs", MEMORY), ("on disk", DISK)] {
        row(name, &SIZES, |count| {
            let filled = Filled::ready(parent, count)?;
            let copy = filled.dir.path().join("copy");
            median_of_three(|| {
                fs::copy(filled.path(), &copy)?;
                // Otherwise the rebuild's sync would pay for writing the copy.
                File::open(&copy)?.sync_all()?;
                let (time, store) = timed(|| Store::open(&copy))?;
                assert!(store.recovery().rebuilt);
                assert_eq!(store.stats()?.ready, count);
                fs::remove_file(&copy)?;
                Ok(time)
            })
        })?;
    }
    Ok(())
}

fn timers() -> Outcome {
    const DUE: [usize; 2] = [1000, 100_000];
    const MOMENT: Duration = Duration::from_millis(20);
    heading("Fall due among a million, ms, by number due", &DUE);
    for (name, spread) in [("pushed together", false), ("spread evenly over the store", true)] {
        row(name, &DUE, |due| {
            median_of_three(|| {
                let is_due = |n| if spread { n % (MILLION / due) == 0 } else { n < due };
                let message = |n| Message::new(&BODY).delay(if is_due(n) { MOMENT } else { DAY });
                let filled = Filled::new(MEMORY, MILLION, message)?;
                std::thread::sleep(2 * MOMENT);
                assert_eq!(filled.queue.estimate()?, 0);
                let (time, ()) = timed(|| filled.queue.store().maintain())?;
                assert_eq!(filled.queue.stats()?.ready, due);
                Ok(time)
            })
        })?;
    }
    Ok(())
}

fn drain() -> Outcome {
    const COUNTS: [usize; 3] = [25_000, 50_000, 100_000];
    heading("Take and finish all, ms, by messages", &COUNTS);
    for (name, promote) in [("given back", false), ("promoted", true)] {
        row(name, &COUNTS, |count| {
            median_of_three(|| {
                let Filled { queue, mut ids, dir: _dir } = Filled::new(MEMORY, count, |_| Message::new(&BODY))?;
                let consumer = queue.consumer("drain")?;
                if promote {
                    for &id in &ids {
                        assert!(queue.promote(id)?);
                    }
                    ids.reverse();
                } else {
                    let held = ids.iter().map(|_| consumer.take()).collect::<Result<Vec<_>, _>>()?;
                    held.into_iter().try_for_each(|delivery| delivery.release())?;
                }
                let take = |&id: &Id| {
                    let delivery = consumer.take()?;
                    assert_eq!(delivery.id(), id);
                    delivery.finish()
                };
                Ok(timed(|| ids.iter().try_for_each(take))?.0)
            })
        })?;
    }
    Ok(())
}

fn list() -> Outcome {
    heading("List all, by messages", &SIZES);
    for (index, name) in ["time, ms", "growth of private memory, KiB"].into_iter().enumerate() {
        row(name, &SIZES, |count| {
            let filled = Filled::ready(MEMORY, count)?;
            median_of_three(|| Ok(Peer::start("list", filled.path(), count)?.answer()?[index]))
        })?;
    }
    Ok(())
}

fn count() -> Outcome {
    type Call = fn(&Filled) -> quoit::Result<usize>;
    let calls: [(&str, Call); 2] =
        [("stats", |filled| Ok(filled.queue.stats()?.ready)), ("ready", |filled| filled.queue.ready())];
    heading("Count, ms, by messages", &SIZES);
    for (name, call) in calls {
        row(name, &SIZES, |count| {
            let filled = Filled::ready(MEMORY, count)?;
            median_of_three(|| timed(|| call(&filled).map(|found| assert_eq!(found, count))).map(|timed| timed.0))
        })?;
    }
    Ok(())
}

fn grow() -> Outcome {
    const TRAFFIC: Duration = Duration::from_secs(2);
    heading("Longest call beside a 1 GiB store, ms, by its growth", &[1, 2]);
    for (name, parent) in [("on tmpfs", MEMORY), ("on disk", DISK)] {
        row(name, &[1, 2], |factor| {
            median_of_three(|| {
                let dir = tempfile::tempdir_in(parent)?;
                let store = Store::options().capacity(MILLION).heap(550 << 20).create(dir.path().join("store"))?;
                store.create_queue("default")?;
                let (mut peer, size) =
                    (Peer::start("traffic", store.path(), TRAFFIC.as_millis() as usize)?, store.file_size());
                std::thread::sleep(TRAFFIC / 8);
                let larger = Resize::new().capacity(MILLION * (1 + 3 * factor) / 3).heap(factor * (550 << 20));
                let (time, ()) = timed(|| if factor == 1 { Ok(()) } else { store.resize(larger) })?;
                assert!(
                    size >= 1 << 30
                        && store.file_size() >= factor as u64 * size
                        && time < 0.8 * TRAFFIC.as_millis() as f64
                );
                Ok(peer.answer()?[0])
            })
        })?;
    }
    heading("Fill, then drain, ms, by messages", &SIZES);
    for (name, is_grown) in [("made with that capacity", false), ("grown by itself from 16,384", true)] {
        row(name, &SIZES, |count| {
            median_of_three(|| {
                let dir = tempfile::tempdir_in(MEMORY)?;
                let options =
                    if is_grown { Store::options().max_size(1 << 30) } else { Store::options().capacity(count) };
                let queue = options.create(dir.path().join("store"))?.create_queue("default")?;
                let (mut producer, consumer) = (queue.producer()?, queue.consumer("drain")?);
                let take = |id: Id| {
                    consumer.take().and_then(|delivery| {
                        assert_eq!(delivery.id(), id);
                        delivery.finish()
                    })
                };
                let mut fill = || (0..count).map(|_| producer.push(&BODY)).collect::<Result<Vec<_>, _>>();
                Ok(timed(|| fill()?.into_iter().try_for_each(take))?.0)
            })
        })?;
    }
    Ok(())
}

fn by_id() -> Outcome {
    const CALLS: usize = 10_000;
    type Call = fn(&Queue, Id) -> quoit::Result<bool>;
    let calls: [(&str, Call); 3] =
        [("get", |queue, id| Ok(queue.get(id)?.is_some())), ("promote", Queue::promote), ("remove", Queue::remove)];
    heading("One call by id, ns, by messages", &SIZES);
    for (name, call) in calls {
        row(name, &SIZES, |count| {
            let Filled { queue, mut ids, dir: _dir } = Filled::ready(MEMORY, count)?;
            fastrand::Rng::with_seed(1).shuffle(&mut ids);
            median_of_three(|| {
                let chosen = ids.split_off(ids.len() - CALLS);
                let each = |&id: &Id| call(&queue, id).map(|found| assert!(found));
                Ok(timed(|| chosen.iter().try_for_each(each))?.0 * 1e6 / CALLS as f64)
            })
        })?;
    }
    Ok(())
}

fn idle() -> Outcome {
    heading("Idle, % of a core, by delayed messages", &SIZES);
    let delayed = |count| Filled::new(MEMORY, count, |_| Message::new(&BODY).delay(DAY));
    row("one janitor", &SIZES, |count| {
        let filled = delayed(count)?;
        let _with_janitor = Store::open(filled.path())?;
        std::thread::sleep(WATCH / 6);
        Ok(share_of_core(|| std::thread::sleep(WATCH)))
    })?;
    row("sixteen consumer processes, with janitors", &SIZES, |count| {
        let filled = delayed(count)?;
        let mut peers = (0..16).map(|_| Peer::start("idle", filled.path(), 0)).collect::<Outcome<Vec<_>>>()?;
        peers.iter_mut().map(|peer| Ok(peer.answer()?[0])).sum()
    })
}

fn main() -> Outcome {
    let args: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    if let [mode, role, count, path] = args.as_slice()
        && mode == "peer"
    {
        return play(role, count.parse()?, path);
    }
    let names = SECTIONS.map(|section| section.0);
    if let Some(unknown) = args.iter().find(|arg| !names.contains(&arg.as_str())) {
        return Err(format!("{unknown} is not one of the sections: {}", names.join(", ")).into());
    }
    let wanted = |name: &str| args.is_empty() || args.iter().any(|arg| arg == name);
    SECTIONS.iter().filter(|section| wanted(section.0)).try_for_each(|section| section.1())
}
