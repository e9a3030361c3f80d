//! Pushing batches, so that a failure can say exactly where it stopped.

use std::time::Duration;

use anyhow::Result;
use quoit::{Error, Id, Message, Producer};

use crate::exit::Status;
use crate::terminal::warn;
use crate::units::show_duration;

/// A message to push.
#[derive(Debug)]
pub struct Numbered {
    /// Of the line or argument that it came from.
    pub number: u64,
    pub message: Message<'static>,
    pub has_dedup: bool,
}

/// The answer to a push.
#[derive(Clone, Copy, Debug)]
pub struct Pushed {
    /// For a duplicate, the first message's.
    pub id: Id,
    pub duplicate: bool,
}

/// A producer that waits for room only so long.
#[derive(Debug)]
pub struct Feed {
    pub producer: Producer,
    /// The longest wait for room for one message.
    pub timeout: Option<Duration>,
}

impl Feed {
    /// Pushes a start of `batch` that is not empty, with one sync, and appends the answers. It waits only if the first
    /// message has no room, so the caller can report ids before any wait.
    pub fn push_some(&mut self, batch: &[Numbered], answers: &mut Vec<Pushed>) -> Result<()> {
        let (before, mut ids) = (answers.len(), Vec::new());
        let pushed = self.producer.try_push_batch(batch.iter().map(|numbered| numbered.message.clone()), &mut ids);
        let is_duplicate = |index: usize| self.producer.duplicates().binary_search(&index).is_ok();
        answers.extend(ids.iter().enumerate().map(|(index, &id)| Pushed { id, duplicate: is_duplicate(index) }));
        match pushed {
            Err(Error::Full) if ids.is_empty() => {
                let id =
                    self.patiently(|producer, timeout| producer.push_timeout(batch[0].message.clone(), timeout))?;
                answers.push(Pushed { id, duplicate: self.was_duplicate(&batch[0]) });
            }
            Ok(()) | Err(Error::Full) => {}
            Err(error @ (Error::SyncFailed { .. } | Error::Replaced { .. })) => {
                // They may be delivered, but an id would promise that they are kept.
                answers.truncate(before);
                return Err(error.into());
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// Whether `latest`, which has just been pushed or submitted alone, added nothing.
    pub fn was_duplicate(&self, latest: &Numbered) -> bool {
        latest.has_dedup && self.producer.was_duplicate()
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
