//! Pushing batches, so that a failure can say exactly where it stopped.

use std::time::Duration;

use anyhow::Result;
use quoit::{Error, Id, Message, Producer};

use crate::exit::Status;
use crate::terminal::warn;
use crate::units::show_duration;

/// A message, and the number of the line or argument that it came from.
pub type Numbered = (u64, Message<'static>);

/// A producer that waits for room only so long.
#[derive(Debug)]
pub struct Feed {
    pub producer: Producer,
    /// The longest wait for room for one message.
    pub timeout: Option<Duration>,
}

impl Feed {
    /// Pushes a start of `batch` that is not empty, with one sync, and appends the ids. It waits only if the first
    /// message has no room, so the caller can report ids before any wait.
    pub fn push_some(&mut self, batch: &[Numbered], ids: &mut Vec<Id>) -> Result<()> {
        let before = ids.len();
        match self.producer.try_push_batch(batch.iter().map(|numbered| numbered.1.clone()), ids) {
            Err(Error::Full) if ids.len() == before => {
                let message = &batch[0].1;
                ids.push(self.patiently(|producer, timeout| producer.push_timeout(message.clone(), timeout))?);
            }
            Ok(()) | Err(Error::Full) => {}
            Err(error @ (Error::SyncFailed { .. } | Error::Replaced { .. })) => {
                // They may be delivered, but an id would promise that they are kept.
                ids.truncate(before);
                return Err(error.into());
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// Runs `push` with the time-out. If that passes, the error says what is full.
    pub fn patiently<T>(&mut self, push: impl Fn(&mut Producer, Duration) -> quoit::Result<T>) -> Result<T> {
        let pushed = match push(&mut self.producer, self.timeout.unwrap_or(Duration::MAX)) {
            Err(Error::TimedOut) => {
                // Dead peers and expired messages may be what holds the room.
                self.producer.queue().store().maintain()?;
                push(&mut self.producer, Duration::ZERO)
            }
            pushed => pushed,
        };
        let waited = match (&pushed, self.timeout) {
            (Err(Error::TimedOut), Some(timeout)) if !timeout.is_zero() => format!(" after {}", show_duration(timeout)),
            // A queue that drops its oldest messages never waits.
            (Err(Error::TimedOut | Error::Full), _) => String::new(),
            _ => return Ok(pushed?),
        };
        Err(Status::Full.because(format_args!("the queue is full{waited}: {}", self.producer.queue().why_full()?)))
    }
}

/// Whether `priority` is one. If not, it warns, and names `line` if there is one.
pub fn check_priority(priority: i64, line: Option<u64>) -> bool {
    let valid = (1..=10).contains(&priority);
    if !valid {
        let place = line.map_or(String::new(), |line| format!("line {line}: "));
        warn(format_args!("{place}priority {priority} is outside 1 to 10, and is ignored"));
    }
    valid
}
