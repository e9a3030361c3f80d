//! What the demo's child processes do. Each gets the ledger as its standard input.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use quoit::{Message, Pinning, Pool, Queue};
use rustix::process::{Signal, set_parent_process_death_signal};

use super::ledger::{Ledger, MOST_WORKERS, PRODUCERS};
use super::workload::Workload;

/// The producers have the first seats, and the workers the rest.
pub fn play(seat: usize, store: &Path) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let ledger = Ledger::open(io::stdin().as_fd().try_clone_to_owned()?.into()).context("cannot map the ledger")?;
    // The parent may have died before the signal was asked for.
    let parent = u64::from(std::os::unix::process::parent_id());
    ensure!(ledger.pages().plan.parent.get() == parent && seat < PRODUCERS + MOST_WORKERS, "the demo has ended");
    let queue = Queue::open(store)?;
    match seat.checked_sub(PRODUCERS) {
        None => produce(seat, &queue, &ledger),
        Some(worker) => work(worker, &queue, ledger),
    }
}

/// The processor of a worker. They are dealt from the last one down.
pub fn cpu_of(worker: usize) -> Option<usize> {
    Pinning::allowed().into_iter().rev().cycle().nth(worker)
}

/// Writes every `PRODUCERS`th message straight into the store, as far as the plan allows. It ends by being killed.
fn produce(seat: usize, queue: &Queue, ledger: &Ledger) -> Result<()> {
    let (plan, page) = (&ledger.pages().plan, &ledger.pages().producers[seat]);
    let (workload, mut producer) = (Workload::new(), queue.producer()?);
    loop {
        let number = page.pushed.get() * PRODUCERS as u64 + seat as u64;
        if number >= plan.allowed.get() {
            std::thread::sleep(Duration::from_millis(1));
            continue;
        }
        let job = workload.job(number);
        let headers = Message::default().priority(job.priority.into()).transient();
        let mut room = producer.reserve_with(job.size(), &headers, None)?;
        job.write(&mut room);
        room.commit()?;
        page.pushed.add(1);
    }
}

/// Verifies and marks messages on one pinned thread. It ends by being killed.
fn work(worker: usize, queue: &Queue, ledger: Ledger) -> Result<()> {
    let workload = Workload::new();
    let pinning = cpu_of(worker).map_or(Pinning::Auto, |cpu| Pinning::Cpus(vec![cpu]));
    let pool = Pool::options(queue).name("demo").threads(1).pin(pinning).start(move |job| {
        let (plan, page) = (&ledger.pages().plan, &ledger.pages().workers[worker]);
        let number = workload.verify(job.body(), job.priority()).filter(|&number| number < plan.messages.get());
        let Some(number) = number else {
            page.corrupt.add(1);
            return Ok(());
        };
        if job.delivery_count() > 1 {
            page.redelivered.add(1);
        } else if number == plan.poisoned.get() {
            page.hanging.set(1);
            loop {
                std::thread::park();
            }
        }
        ledger.mark(worker, number);
        page.handled.add(1);
        page.bytes.add(job.body().len() as u64);
        Ok(())
    })?;
    Ok(pool.join().map(drop)?)
}
