//! What `remove`, `promote` and `requeue` share.

use std::io::Write;

use anyhow::{Result, bail};
use quoit::{Id, Queue};

use crate::output;
use crate::terminal::{count, note};

/// Prints how many messages were `done`, as in `removed 3 messages`.
pub fn report(done: &str, number: usize) -> Result<()> {
    output::show(|out| Ok(writeln!(out, "{done} {}", count(number, "message"))?))
}

/// Why an operation on `id` did nothing.
pub fn refusal(queue: &Queue, id: Id, done: &str) -> Result<String> {
    Ok(match queue.get(id)? {
        Some(message) => format!("message {id} is {}, and cannot be {done}", message.state()),
        None => format!("there is no message {id} in queue {:?}", queue.name()),
    })
}

/// Does `act` to each id. One that it refuses is reported, and fails the command once the others are done.
pub fn each(queue: &Queue, ids: &[Id], done: &str, act: fn(&Queue, Id) -> quoit::Result<bool>) -> Result<()> {
    let mut refused = 0;
    for &id in ids {
        if !act(queue, id)? {
            note(refusal(queue, id, done)?);
            refused += 1;
        }
    }
    report(done, ids.len() - refused)?;
    if refused != 0 {
        bail!("{refused} of {} could not be {done}", count(ids.len(), "message"));
    }
    Ok(())
}
