//! Adds up the feed's trades on a pinned worker for each core, until standard input closes.

use std::collections::BTreeMap;
use std::error::Error;
use std::io;
use std::sync::{Arc, Mutex};

use quoit::{Delivery, Pool, Queue};

type Symbol = [u8; 8];
type Turnover = BTreeMap<Symbol, u64>;

/// The symbol and the value in cents of a `struct trade` from trade.h.
fn parse(body: &[u8]) -> Option<(Symbol, u64)> {
    let (&symbol, numbers) = body.split_first_chunk()?;
    let (&[cents, shares], []) = numbers.as_chunks() else { return None };
    Some((symbol, u64::from(u32::from_le_bytes(cents)) * u64::from(u32::from_le_bytes(shares))))
}

fn main() -> Result<(), Box<dyn Error>> {
    let queue = Queue::open_or_create(std::env::args_os().nth(1).ok_or("usage: feed-workers FILE")?)?;

    // Each worker has a book of its own, so none waits for another.
    let mut books = Vec::new();
    let pool = Pool::options(&queue).name("trades").prefault(true).start_with(|_worker| {
        let book = Arc::new(Mutex::new(Turnover::new()));
        books.push(book.clone());
        move |job: Delivery<'_>| {
            let Some((symbol, value)) = parse(job.body()) else { return Ok(job.dead_letter("not a trade")?) };
            *book.lock().unwrap().entry(symbol).or_default() += value;
            Ok(job.finish()?)
        }
    })?;

    io::copy(&mut io::stdin(), &mut io::sink())?;
    for (number, worker) in pool.drain()?.iter().enumerate() {
        let cpu = worker.cpu.ok_or("a worker is not pinned")?;
        eprintln!("worker {number} on CPU {cpu}: {} trades", worker.handled);
    }

    let mut turnover = Turnover::new();
    for book in books {
        for (&symbol, value) in book.lock().unwrap().iter() {
            *turnover.entry(symbol).or_default() += value;
        }
    }
    for (symbol, value) in turnover {
        println!("{} {value}", String::from_utf8_lossy(&symbol).trim_end_matches('\0').escape_debug());
    }
    Ok(())
}
