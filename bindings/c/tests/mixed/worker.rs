//! The Rust worker of run.py. worker.py does the same.

use std::error::Error;
use std::io::Write;

use quoit::{Store, Transaction, Value};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, path, hang_at] = &arguments[..] else { return Err("usage: worker FILE HANG_AT".into()) };
    let (store, hang_at) = (Store::open(path)?, hang_at.parse::<u64>()?);
    let (consumer, done) = (store.queue("default")?.consumer("rust")?, store.queue("done")?);
    for count in 1.. {
        let job = consumer.take()?;
        let Some(Value::Integer(number)) = job.property("number") else { return Err("no number".into()) };
        if count == hang_at {
            writeln!(std::io::stdout(), "{number}")?;
            loop {
                std::thread::park();
            }
        }
        let receipt = [format!("rust {number} {} ", job.delivery_count()).as_bytes(), job.body()].concat();
        job.commit(Transaction::new().push(&done, &receipt))?;
    }
    Ok(())
}
