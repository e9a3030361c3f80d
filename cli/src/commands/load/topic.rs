//! Loading one topic: its records, and then its subscribers.

use std::time::Duration;

use anyhow::{Result, bail};
use quoit::topic::{Publisher, Start, Subscriber, Topic, TopicOptions};
use quoit::{Error, Store};

use crate::archive::{DumpedRecord, DumpedTopic};
use crate::exit::Status;
use crate::terminal::{Progress, note, warn};
use crate::units::show_size;

pub struct TopicLoad {
    /// It gives its peer up for the subscribers.
    publisher: Option<Publisher>,
    /// Finds the records that the topic had already.
    reader: Subscriber,
    /// The topic's next offset before the load.
    had: u64,
    /// The dump's latest unbroken run of offsets. What came before it was overwritten during the dump, and may be again.
    run: std::ops::Range<u64>,
    /// The offsets that the dump expected to have.
    expected: std::ops::Range<u64>,
    progress: Progress,
}

impl TopicLoad {
    /// Makes the topic, unless the store has it. `timeout` is the longest wait for room for a record.
    pub fn begin(store: &Store, dumped: &DumpedTopic, timeout: Duration) -> Result<Self> {
        let DumpedTopic { ref name, size, size_of_copy, when_full, first_offset, next_offset } = *dumped;
        let topic = match store.topic(name) {
            Err(Error::NoSuchTopic { .. }) => {
                let options = TopicOptions::new().size(size.max(size_of_copy)).when_full(when_full.into());
                let topic = store.create_topic_with(name, options.first_offset(first_offset))?;
                if size_of_copy > size {
                    let [now, before] = [topic.size(), size].map(show_size);
                    note(format_args!("topic {name:?} is nearly full, so it gets {now} instead of {before}"));
                }
                topic
            }
            found => found?,
        };
        if topic.when_full() != when_full.into() || topic.size() < size {
            warn(format_args!("topic {name:?} exists, and keeps its own size and --when-full, not the dump's"));
        }
        let mut publisher = topic.publisher()?;
        publisher.set_timeout(timeout);
        Ok(Self {
            publisher: Some(publisher),
            reader: topic.reader()?,
            had: topic.stats()?.next_offset,
            run: first_offset..first_offset,
            expected: first_offset..next_offset,
            progress: Progress::new("loading"),
        })
    }

    pub fn topic(&self) -> &Topic {
        self.reader.topic()
    }

    /// Adds a record. It gives false if the topic has that very one, as it does when a load is repeated.
    pub fn record(&mut self, &DumpedRecord { ref topic, offset, timestamp, ref body }: &DumpedRecord) -> Result<bool> {
        let (body, is_new) = (body.bytes()?, offset >= self.had);
        if !is_new && !self.has(offset, timestamp, &body)? {
            bail!(
                "topic {topic:?} is past offset {offset} and does not have this record; delete it, or load into another store"
            );
        }
        let Some(publisher) = &mut self.publisher else {
            bail!("a record of topic {topic:?} comes after its subscribers")
        };
        match if is_new { publisher.import(offset, timestamp, &body) } else { Ok(()) } {
            Err(Error::Full | Error::TimedOut) => {
                return Err(Status::Full.because(format_args!("topic {topic:?} is full: {}", self.topic().why_full()?)));
            }
            imported => imported?,
        }
        self.run = if offset == self.run.end { self.run.start } else { offset }..offset + 1;
        let [done, total] = [self.run.end, self.expected.end].map(|end| end.saturating_sub(self.expected.start));
        if done.is_multiple_of(1024) || done == total {
            self.progress.show(done, total);
        }
        Ok(is_new)
    }

    fn has(&mut self, offset: u64, timestamp: u64, body: &[u8]) -> Result<bool> {
        if self.reader.offset() != offset {
            match self.reader.seek(Start::Offset(offset)) {
                Err(Error::NoSuchOffset { .. }) => return Ok(false),
                reached => _ = reached?,
            }
        }
        let found = self.reader.try_read()?;
        Ok(found.is_some_and(|found| (found.offset(), found.timestamp(), found.body()) == (offset, timestamp, body)))
    }

    /// Fails if a topic that was there before has proved too small.
    pub fn end_records(&mut self) -> Result<()> {
        if self.publisher.take().is_none() || self.run.is_empty() {
            return Ok(());
        }
        let (name, stats) = (self.topic().name(), self.topic().stats()?);
        // Where publishers wait, its own subscribers have read what it has given up.
        let was_read = !stats.subscribers.is_empty() && self.topic().when_full() == quoit::WhenFull::Wait;
        if stats.first_offset > self.run.start && !was_read {
            let (first, kept) = (self.run.start, stats.first_offset);
            return Err(Status::Full.because(format_args!(
                "topic {name:?} is too small: the dump's records begin at offset {first}, and it keeps those from {kept} on"
            )));
        }
        Ok(())
    }

    /// Adds a subscriber. One that the topic has already stays where it is.
    pub fn subscriber(&mut self, name: &str, offset: u64) -> Result<()> {
        self.end_records()?;
        let topic = self.topic();
        match topic.stats()?.subscribers.iter().find(|own| own.name == name) {
            None => topic.import_subscriber(name, offset)?,
            Some(own) if own.offset == offset => {}
            Some(own) => warn(format_args!(
                "subscriber {name:?} of topic {:?} exists, and keeps its offset {}, not the dump's {offset}",
                topic.name(),
                own.offset
            )),
        }
        Ok(())
    }
}
