//! Putting arrivals in the local queue, or among its dead letters.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use anyhow::{Context, Result};
use quoit::{DeadReason, Error, Message, Producer, Queue, Ticket};

use super::pull::Arrival;
use super::wire::{self, Abilities};
use crate::terminal::warn;

/// What became of an arrival.
pub enum Landed {
    /// It is in the queue. Or it is a duplicate, and this ticket is for the first message.
    Queued(Ticket),
    /// It is a dead letter, not yet synced.
    Dead,
    /// Its time to live ran out on the way.
    Expired,
    /// There is no room for it now, or the queue is closed.
    Full,
}

pub struct Landing {
    producer: Producer,
    can: Abilities,
}

impl Landing {
    pub fn new(queue: &Queue) -> Result<Self> {
        let can = Abilities { priorities: !queue.is_fifo(), persistence: queue.store().is_durable(), dedup: true };
        Ok(Self { producer: queue.producer()?, can })
    }

    fn read(arrival: &Arrival, can: Abilities) -> Result<Message<'_>, String> {
        wire::message(&arrival.message.payload, arrival.message.headers.as_ref(), can)
    }

    pub fn submit(&mut self, arrival: &Arrival) -> Result<Landed> {
        match Self::read(arrival, self.can).map(|message| self.producer.try_submit(message)) {
            Ok(Ok(ticket)) => Ok(Landed::Queued(ticket)),
            // A time-out means that it is the duplicate of a message which a paused process is pushing or ending.
            Ok(Err(Error::Full | Error::Closed { .. } | Error::TimedOut)) => Ok(Landed::Full),
            Ok(Err(Error::Expired { .. })) => Ok(Landed::Expired),
            Ok(Err(error @ (Error::TooLarge { .. } | Error::Invalid(_)))) => self.bury(arrival, &error.to_string()),
            Ok(Err(error)) => Err(error.into()),
            Err(reason) => self.bury(arrival, &reason),
        }
    }

    /// Puts arrivals on the disk with one sync, up to the first that needs [`Landing::submit`], and says how many.
    pub fn store<'a>(&mut self, arrivals: impl Iterator<Item = &'a Arrival>) -> Result<usize> {
        let (can, mut ids) = (self.can, Vec::new());
        let messages = arrivals.map_while(|arrival| Self::read(arrival, can).ok()).map(Message::persistent);
        match self.producer.try_push_batch(messages, &mut ids) {
            Ok(())
            | Err(
                Error::Full | Error::Closed { .. } | Error::TooLarge { .. } | Error::Expired { .. } | Error::Invalid(_),
            ) => Ok(ids.len()),
            Err(error) => Err(error.into()),
        }
    }

    /// Makes a dead letter of a message that the store can never take. All of it is kept, in a file.
    fn bury(&mut self, arrival: &Arrival, fault: &str) -> Result<Landed> {
        let path = self.keep(arrival).with_context(|| format!("cannot keep a message that does not fit ({fault})"))?;
        let reason = format!("the message is kept in {path:?}, because {fault}");
        let whole = Message::new(&arrival.message.payload);
        // A letter without the body must not stand for the message, nor be dropped as a duplicate.
        let headers = wire::message(&[], arrival.message.headers.as_ref(), Abilities { dedup: false, ..self.can }).ok();
        for letter in [Some(whole), headers, Some(Message::new(""))].into_iter().flatten() {
            match self.producer.try_push(letter.dead(DeadReason::Rejected, Some(&reason))) {
                Ok(id) => {
                    warn(format_args!("message {id} is a dead letter: {reason}"));
                    break;
                }
                Err(Error::TooLarge { .. }) => {}
                Err(Error::Full | Error::Closed { .. }) => return Ok(Landed::Full),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Landed::Dead)
    }

    /// Writes the body, and beside it any headers, to `FILE.rejected/`, as private as the store.
    fn keep(&self, Arrival { mark, message, .. }: &Arrival) -> Result<PathBuf> {
        let store = std::path::absolute(self.producer.queue().store().path())?;
        let mut directory = store.clone().into_os_string();
        directory.push(".rejected");
        let directory = PathBuf::from(directory);
        let path = directory.join(format!("{}-{}", mark.sequence, mark.stored_at));
        let write = || -> io::Result<()> {
            let mode = fs::metadata(&store)?.mode() & 0o666;
            DirBuilder::new().recursive(true).mode(mode | (mode & 0o444) >> 2).create(&directory)?;
            let headers = message.headers.as_ref().map(serde_json::to_vec).transpose()?;
            let headers = headers.as_deref().map(|headers| (path.with_extension("json"), headers));
            for (path, bytes) in headers.into_iter().chain([(path.clone(), &message.payload[..])]) {
                let mut file = File::options().write(true).create(true).truncate(true).mode(mode).open(path)?;
                file.write_all(bytes)?;
                file.sync_all()?;
            }
            directory.ancestors().take(2).try_for_each(|directory| File::open(directory)?.sync_all())
        };
        write().with_context(|| format!("cannot write {path:?}"))?;
        Ok(path)
    }
}
