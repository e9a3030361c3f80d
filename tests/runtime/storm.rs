//! A three-stage pipeline in real processes that are killed at random.

use std::collections::HashMap;
use std::process::Child;
use std::time::{Duration, Instant};

use quoit::{Error, Message, Pipeline, Processor, QueueOptions, Store, Value, Verdict};

use crate::support::*;

const KILLS: usize = 120;

/// Splits a number in two, edits and forwards each half, and makes a new message of each.
fn serve(path: &str) {
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL)).unwrap();
    let split = Processor::new("split").step(|job| {
        for half in ["a", "b"] {
            job.push("edit", Message::from(job.body().to_vec()).property("half", half))?;
        }
        Ok(Verdict::Finish)
    });
    let edit = Processor::new("edit").step(|job| {
        let Some(Value::String(half)) = job.property("half") else { return Ok(Verdict::DeadLetter("no half".into())) };
        job.set_body([half.as_bytes(), job.body()].concat());
        Ok(Verdict::forward("copy"))
    });
    let copy = Processor::new("copy").step(|job| {
        job.push("last", job.body().to_vec())?;
        Ok(Verdict::Finish)
    });
    let pipeline = Pipeline::new().processor(split).processor(edit).processor(copy).queue("last");
    pipeline.start(&Store::open(path).unwrap()).unwrap().wait().unwrap();
}

/// Every third is too long for a slot.
fn body(number: usize) -> String {
    format!("{number}{}", ".".repeat(if number.is_multiple_of(3) { 700 } else { 0 }))
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn storm(directory: &str, persistent: bool, seed: u64) {
    if let Some(path) = as_child() {
        return serve(&path);
    }
    let dir = tempfile::tempdir_in(directory).unwrap();
    let path = dir.path().join("store");
    let options = ["split", "edit", "copy", "last"]
        .into_iter()
        .fold(Store::options(), |options, name| options.queue(name, QueueOptions::new().max_attempts(None)));
    let store = options.capacity(512).heap(1 << 20).create(&path).unwrap();
    let persistent = persistent && store.is_durable();
    let spawn = || Server(child(path.to_str().unwrap()).spawn().unwrap());
    let mut producer = store.queue("split").unwrap().producer().unwrap();
    let consumer = store.queue("last").unwrap().consumer("ledger").unwrap();
    let (mut rng, mut servers) = (fastrand::Rng::with_seed(seed), [spawn(), spawn()]);
    let (mut pushed, mut seen, mut interrupted) = (0, HashMap::<String, u32>::new(), 0);
    let collect = |seen: &mut HashMap<String, u32>| {
        while let Some(output) = consumer.try_take_untracked().unwrap() {
            *seen.entry(text(output.body())).or_default() += 1;
        }
    };

    for _ in 0..KILLS {
        // Each kill waits for new outputs, so that it strikes a pipeline at work however loaded the machine is.
        let (goal, start) = (seen.len() + rng.usize(1..if persistent { 8 } else { 400 }), Instant::now());
        while seen.len() < goal {
            assert!(start.elapsed() < PATIENCE, "seed {seed}: stuck with {:?}", store.stats());
            for _ in 0..if persistent { 2 } else { 200 } {
                let message = Message::from(body(pushed));
                match producer.try_push(if persistent { message.persistent() } else { message }) {
                    Ok(_) => pushed += 1,
                    Err(Error::Full) => break,
                    Err(error) => panic!("{error}"),
                }
            }
            std::thread::sleep(Duration::from_micros(rng.u64(50..500)));
            collect(&mut seen);
        }
        let victim = &mut servers[rng.usize(..2)];
        let holds = |name| {
            let mut held = store.queue(name).unwrap().list(quoit::State::InFlight).unwrap();
            held.any(|message| message.holder().is_none_or(|holder| holder.pid == victim.0.id()))
        };
        rustix::process::kill_process(rustix::process::Pid::from_child(&victim.0), rustix::process::Signal::KILL)
            .unwrap();
        interrupted += usize::from(["split", "edit", "copy"].into_iter().any(holds));
        *victim = spawn();
    }
    eventually("the store is empty", || {
        collect(&mut seen);
        let stats = store.stats().unwrap();
        assert_eq!(stats.dead, 0);
        seen.len() >= 2 * pushed && stats.ready + stats.in_flight == 0
    });
    drop(servers);
    store.maintain().unwrap();
    collect(&mut seen);

    eprintln!("{pushed} inputs; {interrupted} of {KILLS} kills struck a holder");
    assert!(interrupted > 0, "seed {seed}: no kill struck a holder");
    assert_eq!(seen.len(), 2 * pushed, "seed {seed}");
    for (number, half) in (0..pushed).flat_map(|number| [(number, "a"), (number, "b")]) {
        assert_eq!(seen.get(&format!("{half}{}", body(number))), Some(&1), "seed {seed}: {half}{number}");
    }
    assert_eq!((0..).take_while(|_| producer.try_push("x").is_ok()).count(), 512, "the whole capacity is back");
}

#[test]
fn each_output_arrives_exactly_once_in_memory() {
    storm("/dev/shm", false, 5);
}

#[test]
fn each_output_arrives_exactly_once_on_disk() {
    storm(env!("CARGO_TARGET_TMPDIR"), true, 6);
}
