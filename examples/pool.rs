//! Sums a million numbers on a pinned worker for each core, and prints what each worker did.
//!
//! `cargo run --release --example pool`

use std::sync::atomic::{AtomicU64, Ordering};

use quoit::{Pool, Queue};

const COUNT: u64 = 1_000_000;
static SUM: AtomicU64 = AtomicU64::new(0);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir_in("/dev/shm")?;
    let queue = Queue::open_or_create(dir.path().join("numbers.quoit"))?;
    let pool = Pool::options(&queue).prefault(true).start(|job| {
        SUM.fetch_add(u64::from_le_bytes(job.body().try_into()?), Ordering::Relaxed);
        Ok(())
    })?;

    let mut producer = queue.producer()?;
    for number in 1..=COUNT {
        producer.push(&number.to_le_bytes())?;
    }
    for worker in pool.drain()? {
        println!("CPU {:?}: {} messages, p99 {:?}", worker.cpu, worker.handled, worker.handling.quantile(0.99));
    }
    assert_eq!(SUM.load(Ordering::Relaxed), COUNT * (COUNT + 1) / 2);
    Ok(())
}
