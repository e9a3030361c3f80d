//! The Rust side of bench/compare.py. yardstick.c does the same work.

use std::time::Instant;

use quoit::{Delivery, Result, Store};

const WORDS: usize = 8;
const BATCH: usize = 32;

type Body = [u8; 8 * WORDS];

#[inline(always)]
fn body(number: u64) -> Body {
    let mut body = [0; 8 * WORDS];
    body.as_chunks_mut().0.fill(number.to_le_bytes());
    body
}

#[inline(always)]
fn handle(job: Delivery<'_>) -> Result<u64> {
    let body: &Body = job.body().try_into().expect("a body has the wrong length");
    let total = body.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).sum();
    job.finish().map(|()| total)
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, work, path, count] = &arguments[..] else { panic!("usage: yardstick cycle|batch|push|take FILE COUNT") };
    let (count, mut total): (u64, u64) = (count.parse().expect("COUNT is a number"), 0);
    let store = Store::options().capacity(4096).heap(1 << 16).prefault(true).janitor(false).open_or_create(path)?;
    let queue = store.create_queue("default")?;
    let (mut producer, consumer) = (queue.producer()?, queue.consumer("yardstick")?);

    let mut start = Instant::now();
    match work.as_str() {
        "cycle" => {
            for number in 0..count {
                producer.push(&body(number))?;
                total += handle(consumer.try_take()?.expect("one was just pushed"))?;
            }
        }
        "batch" => {
            let (mut ids, mut jobs) = (Vec::new(), Vec::new());
            for first in (0..count).step_by(BATCH) {
                let bodies: [Body; BATCH] = std::array::from_fn(|index| body(first + index as u64));
                ids.clear();
                producer.push_batch(&bodies, &mut ids)?;
                consumer.try_take_batch(BATCH, &mut jobs)?;
                for job in jobs.drain(..) {
                    total += handle(job)?;
                }
            }
        }
        "push" => return (0..count).try_for_each(|number| producer.push(&body(number)).map(drop)),
        _ => {
            total = handle(consumer.take()?)?;
            start = Instant::now();
            for _ in 1..count {
                total += handle(consumer.take()?)?;
            }
        }
    }
    let seconds = start.elapsed().as_secs_f64();
    assert_eq!(total, count * (count - 1) / 2 * WORDS as u64, "the sum is wrong");
    println!("{:.0}", count as f64 / seconds);
    Ok(())
}
