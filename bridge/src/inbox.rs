//! The local end of `--from`: putting arrivals in a queue or a topic, or among the dead letters.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use quoit::topic::Publisher;
use quoit::{DeadReason, Error, Message, Producer, Queue, Stats, Store, Ticket, WhenFull};

use crate::options::Ack;
use crate::pull::Arrival;
use crate::wire::{self, Abilities};
use crate::{Local, Note};

/// How many more bytes of the heap a message may take than it took on the wire.
const SLACK: usize = 4096;
const UNREADABLE: &str = "its headers or its subject are malformed, or are not UTF-8";

/// What became of an arrival.
pub enum Landed {
    /// It is in the queue. Or it is a duplicate, and this ticket is for the first message.
    Queued(Ticket),
    /// It is safe here, or its time to live ran out on the way.
    Done,
    /// It is a dead letter, and synced.
    Dead,
    /// There is no room for it now, or the queue is closed.
    Full,
}

#[allow(clippy::large_enum_variant, reason = "there is one")]
enum Sink {
    Queue(Producer),
    Topic(Publisher),
}

pub struct Inbox {
    pub store: Store,
    /// `None` for a topic.
    pub queue: Option<Queue>,
    pub ack: Ack,
    sink: Sink,
    can: Abilities,
    note: Note,
}

fn read(arrival: &Arrival, can: Abilities) -> Result<Message<'_>, String> {
    if arrival.unreadable.is_some() {
        return Err(UNREADABLE.into());
    }
    let message = wire::message(&arrival.message.payload, arrival.message.headers.as_ref(), can)?;
    // A repeat after a kill would come behind later messages of its group. With a key, the queue knows it.
    let needs_key = arrival.is_grouped() && !arrival.has(wire::DEDUP);
    Ok(if needs_key {
        message.dedup(format!("nats:{}-{}", arrival.mark.sequence, arrival.mark.stored_at))
    } else {
        message
    })
}

/// How many more messages a queue's limit allows.
fn below_limit(queue: &Queue, stats: &Stats) -> usize {
    queue
        .limit()
        .map_or(usize::MAX, |limit| limit.saturating_sub(stats.ready + stats.delayed + stats.in_flight + stats.dead))
}

impl Inbox {
    pub fn new(local: &Local, ack: Ack, note: Note) -> Result<Self> {
        let store = local.store().clone();
        ensure!(
            ack != Ack::Stored || store.is_durable(),
            "{:?} is on tmpfs, and --ack stored needs a store on a disk",
            store.path()
        );
        let (queue, ack, sink) = match local {
            Local::Queue(queue) => (Some(queue.clone()), ack, Sink::Queue(queue.producer()?)),
            Local::Topic(topic) => {
                let mut publisher = topic.publisher()?;
                publisher.set_timeout(Duration::ZERO);
                (None, Ack::Stored, Sink::Topic(publisher))
            }
        };
        let priorities = queue.as_ref().is_some_and(|queue| !queue.is_fifo());
        Ok(Self {
            can: Abilities { priorities, persistence: store.is_durable(), dedup: true },
            store,
            queue,
            ack,
            sink,
            note,
        })
    }

    /// Whether it must not land before an earlier message.
    pub fn keeps_order(&self, arrival: &Arrival) -> bool {
        self.queue.is_none() || arrival.is_grouped()
    }

    pub fn is_deleted(&self) -> bool {
        self.queue.as_ref().is_some_and(|queue| matches!(queue.estimate(), Err(Error::Deleted { .. })))
    }

    pub fn why_full(&self) -> Result<String> {
        let Some(queue) = &self.queue else { return Ok("the topic is full, and waits for a subscriber".into()) };
        let what = if below_limit(queue, &queue.stats()?) == 0 { "queue" } else { "store" };
        Ok(format!("the {what} is full: {}", queue.why_full()?))
    }

    /// How many of these can land without pushing others out. A queue that drops its oldest is never full, so the stream's
    /// whole backlog would run through it, and be lost.
    pub fn harmless<'a>(&self, arrivals: impl Iterator<Item = &'a Arrival>) -> Result<usize> {
        let Some(queue) = self.queue.as_ref().filter(|queue| queue.when_full() == WhenFull::DropOldest) else {
            return Ok(usize::MAX);
        };
        let stats = queue.stats()?;
        let slots = below_limit(queue, &stats).min(stats.capacity.saturating_sub(stats.slots_used));
        let mut bytes = self.store.heap_size().saturating_sub(stats.heap_used);
        let fits = |one: &&Arrival| bytes.checked_sub(one.message.length + SLACK).map(|left| bytes = left).is_some();
        // With nothing ready there is nothing to drop.
        Ok(arrivals.take(slots).take_while(fits).count().max(usize::from(stats.ready == 0)))
    }

    pub fn land(&mut self, arrival: &Arrival) -> Result<Landed> {
        let landed = match &mut self.sink {
            Sink::Topic(_) if arrival.unreadable.is_some() => return self.bury(arrival, UNREADABLE),
            Sink::Topic(publisher) => publisher.try_publish(&arrival.message.payload).map(|_| Landed::Done),
            Sink::Queue(producer) => match read(arrival, self.can) {
                Ok(message) if self.ack == Ack::Stored => producer.try_push(message.persistent()).map(|_| Landed::Done),
                Ok(message) => producer.try_submit(message).map(Landed::Queued),
                Err(fault) => return self.bury(arrival, &fault),
            },
        };
        match landed {
            // A time-out means that it is the duplicate of a message which a paused process is pushing or ending.
            Err(Error::Full | Error::Closed { .. } | Error::TimedOut) => Ok(Landed::Full),
            Err(Error::Expired { .. }) => Ok(Landed::Done),
            Err(error @ (Error::TooLarge { .. } | Error::Invalid(_))) => self.bury(arrival, &error.to_string()),
            landed => Ok(landed?),
        }
    }

    /// Stores arrivals with one sync, up to the first that needs [`Inbox::land`], and says how many.
    pub fn store<'a>(&mut self, arrivals: impl Iterator<Item = &'a Arrival>) -> Result<usize> {
        let (can, mut ids, mut offsets) = (self.can, Vec::new(), Vec::new());
        let arrivals = arrivals.take_while(|arrival| arrival.unreadable.is_none());
        let stored = match &mut self.sink {
            Sink::Topic(publisher) => publisher.publish_batch(arrivals.map(|one| &one.message.payload), &mut offsets),
            Sink::Queue(producer) => producer
                .try_push_batch(arrivals.map_while(|one| read(one, can).ok()).map(Message::persistent), &mut ids),
        };
        match stored {
            Err(Error::Full | Error::Closed { .. } | Error::TimedOut) => {}
            Err(Error::TooLarge { .. } | Error::Expired { .. } | Error::Invalid(_)) => {}
            stored => stored?,
        }
        Ok(ids.len() + offsets.len())
    }

    /// Makes a dead letter of a message that the store can never take. All of it is kept, in a file. A topic has only that.
    fn bury(&mut self, arrival: &Arrival, fault: &str) -> Result<Landed> {
        let path = self.keep(arrival).with_context(|| format!("cannot keep a message that does not fit ({fault})"))?;
        let reason = format!("the message is kept in {path:?}, because {fault}");
        if let Sink::Queue(producer) = &mut self.sink {
            // A letter without the body must not stand for the message, nor be dropped as a duplicate.
            let headers = wire::message(&[], arrival.message.headers.as_ref(), Abilities { dedup: false, ..self.can });
            for letter in [Some(Message::new(&arrival.message.payload)), headers.ok(), Some(Message::new(""))]
                .into_iter()
                .flatten()
            {
                match producer.try_push(letter.dead(DeadReason::Rejected, Some(&reason))) {
                    Err(Error::TooLarge { .. }) => continue,
                    Err(Error::Full | Error::Closed { .. }) => return Ok(Landed::Full),
                    pushed => pushed?,
                };
                break;
            }
            self.store.sync()?;
        }
        (self.note)(format!("warning: a dead letter: {reason}"));
        Ok(Landed::Dead)
    }

    /// Writes the body, and beside it any headers, to `FILE.rejected/`, as private as the store.
    fn keep(&self, Arrival { mark, message, unreadable, .. }: &Arrival) -> Result<PathBuf> {
        let store = std::path::absolute(self.store.path())?;
        let mut directory = store.clone().into_os_string();
        directory.push(".rejected");
        let directory = PathBuf::from(directory);
        let path = directory.join(format!("{}-{}", mark.sequence, mark.stored_at));
        let write = || -> io::Result<()> {
            let mode = fs::metadata(&store)?.mode() & 0o666;
            DirBuilder::new().recursive(true).mode(mode | (mode & 0o444) >> 2).create(&directory)?;
            let headers = message.headers.as_ref().map(serde_json::to_vec).transpose()?;
            let headers = headers.as_deref().map(|headers| (path.with_extension("json"), headers));
            let raw = unreadable.as_deref().map(|headers| (path.with_extension("headers"), headers));
            for (path, bytes) in headers.into_iter().chain(raw).chain([(path.clone(), &message.payload[..])]) {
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
