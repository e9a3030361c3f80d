//! `quoit load`.

mod topic;

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use quoit::{Error, Id, Memory, Message, Queue, QueueOptions, Remembered, Resize, Store, WhenFull, limits};

use self::topic::TopicLoad;
use super::create::{self, Shape};
use crate::archive::{Frame, VERSION};
use crate::exit::{Status, reword};
use crate::feed::{Feed, Numbered, Pushed, check_priority};
use crate::input::Input;
use crate::json::{self, Record};
use crate::settings::Settings;
use crate::terminal::{Progress, and_count, count, note, warn};
use crate::units::{self, OrNone};

/// The limit on a line in any store: a compressed body can be far larger than the heap.
const LINE: usize = 2 * limits::DECOMPRESSED;

/// Add the queues, messages and topics of a dump to a store, which is made if it is missing
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  quoit dump jobs.quoit | quoit load smaller.quoit --capacity 1000")]
pub struct Args {
    /// The store
    #[arg(value_name = "FILE")]
    store: PathBuf,
    /// Read the dump from this file [default: standard input]
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
    /// Put every message in this queue [default: the one that it came from]
    #[arg(short, long, value_name = "NAME")]
    queue: Option<String>,
    /// Leave out the first N messages, to go on with a load that stopped
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip: u64,
    /// Wait this long for room for each message
    #[arg(long, value_name = "D", value_parser = units::duration, default_value = "0s")]
    timeout: Duration,
    #[command(flatten)]
    shape: Shape,
}

pub fn run(args: Args) -> Result<()> {
    let mut lines = Input::open(args.file.as_deref())?.lines(LINE);
    let store = args.store.exists().then(|| args.shape.open(&args.store)).transpose()?;
    let mut loader = Loader::new(&args, store)?;
    let mut read = || {
        while lines.fill()? {
            let max_body = loader.store.as_ref().map_or(0, Store::max_body);
            let max_record = loader.topic.as_ref().map_or(0, |load| load.topic().max_record());
            lines.limit = LINE.max(json::longest_line(max_body.max(max_record)));
            let parsed = lines.each_buffered(|number, line| loader.line(number, line));
            loader.flush()?;
            parsed?;
        }
        loader.end_topic()
    };
    let read: Result<()> = read();
    let (line, Tally { loaded, expired, duplicates, records, .. }) =
        (loader.refused.unwrap_or(lines.number()), loader.tally);
    let unended = loader.expected.is_some();
    loader.tally.report();
    loader.finish(read.is_ok() && !unended)?;

    let tally = format!("loaded {}{}", count(loaded as usize, "message"), and_count(records as usize, "record"));
    let resume = format!(
        "{tally}, and none from there on; `--skip {}` loads the rest",
        args.skip + loaded + expired + duplicates
    );
    match read {
        Err(error) => Err(reword(&error, format_args!("line {line}: {error:#}; {resume}"))),
        Ok(()) if unended => bail!("the dump is cut short after line {line}: {resume}"),
        Ok(()) if !args.store.exists() => bail!("the input is empty, so {:?} was not made", args.store),
        Ok(()) => {
            note(tally);
            Ok(())
        }
    }
}

/// What became of the messages so far.
#[derive(Clone, Copy, Default)]
struct Tally {
    loaded: u64,
    expired: u64,
    /// Left out, since they could not keep their ids, and their keys are known.
    duplicates: u64,
    /// Outcomes for a queue that keeps none.
    unkept: u64,
    /// Loaded with a new id.
    renamed: u64,
    /// Persistent, and loaded into memory.
    weakened: u64,
    records: u64,
    /// Records that their topics had already.
    known_records: u64,
}

impl Tally {
    /// Says what did not arrive as it was dumped.
    fn report(self) {
        let messages = |number: u64| count(number as usize, "message");
        if self.expired != 0 {
            note(format_args!("skipped {} that expired", messages(self.expired)));
        }
        if self.known_records != 0 {
            note(format_args!("skipped {} that the store has already", count(self.known_records as usize, "record")));
        }
        if self.duplicates != 0 {
            warn(format_args!("skipped {} as duplicates, by their de-duplication keys", messages(self.duplicates)));
        }
        if self.unkept != 0 {
            warn(format_args!("skipped {}, for lack of --keep-results", count(self.unkept as usize, "kept result")));
        }
        if self.renamed != 0 {
            warn(format_args!("{} got a new id, since the store has one with the old id", messages(self.renamed)));
        }
        if self.weakened != 0 {
            warn(format_args!("{} became transient, since the store is in memory", messages(self.weakened)));
        }
    }
}

/// What to do about a message once it has been pushed.
struct Sequel {
    promoted: bool,
    renamed: bool,
    weakened: bool,
}

struct Loader<'a> {
    args: &'a Args,
    /// A missing store is made once the dump has said how large.
    store: Option<Store>,
    /// Whether this load made it with the dump's heap. That may be too small, since a loaded message carries its id.
    may_grow: bool,
    /// The queues that get their limits, and are closed, once all of their messages are in.
    unfinished: Vec<(Queue, QueueOptions, bool)>,
    /// The dump's FIFO queues.
    fifo: HashSet<String>,
    feed: Option<Feed>,
    /// Messages for `feed` that have been read, and not yet pushed.
    batch: Vec<(Numbered, Sequel)>,
    /// The ids that are taken.
    ids: HashSet<Id>,
    /// The promoted messages that have been pushed, in order.
    promoted: Vec<(Queue, Id)>,
    /// Between a dump's first line and its last: `seen` at the start, and about how many it has.
    expected: Option<(u64, u64)>,
    seen: u64,
    /// The records that this dump has had so far.
    seen_records: u64,
    /// The topic whose records are coming.
    topic: Option<TopicLoad>,
    tally: Tally,
    /// The line of the message that could not be pushed.
    refused: Option<u64>,
    progress: Progress,
}

impl<'a> Loader<'a> {
    fn new(args: &'a Args, store: Option<Store>) -> Result<Self> {
        Ok(Self {
            args,
            ids: store.as_ref().map(ids_in).transpose()?.unwrap_or_default(),
            store,
            may_grow: false,
            unfinished: Vec::new(),
            fifo: HashSet::new(),
            feed: None,
            batch: Vec::new(),
            promoted: Vec::new(),
            expected: None,
            seen: 0,
            seen_records: 0,
            topic: None,
            tally: Tally::default(),
            refused: None,
            progress: Progress::new("loading"),
        })
    }

    /// The store. A missing one is made with the default sizes, since no dump has said others.
    fn store(&mut self) -> Result<&Store> {
        let store = match self.store.take() {
            Some(store) => store,
            None => self.make(Shape::default(), None, None)?,
        };
        Ok(self.store.insert(store))
    }

    /// Makes the store with the sizes that were given, or else those of `dumped`. It starts at the capacity that the dumped
    /// store started at, or each of its queues would take more room than it did there.
    fn make(&mut self, dumped: Shape, first_capacity: Option<usize>, keys: Option<usize>) -> Result<Store> {
        let (path, given) = (&self.args.store, self.args.shape);
        let shape = Shape {
            capacity: given.capacity.or(first_capacity).or(dumped.capacity),
            slot_size: given.slot_size.or(dumped.slot_size),
            heap: given.heap.or(dumped.heap),
            peers: given.peers.or(dumped.peers),
            mode: given.mode.or(dumped.mode),
            ..given
        };
        let store = match shape.options().create(path) {
            // Another process has made it meanwhile.
            Err(Error::AlreadyExists { .. }) => {
                let store = given.open(path)?;
                self.ids = ids_in(&store)?;
                return Ok(store);
            }
            made => made?,
        };
        if let (None, Some(OrNone(Some(most)))) = (given.max_size, dumped.max_size) {
            let size = store.file_size();
            if most < size {
                warn(format_args!("{path:?} takes {size} bytes, so its --max-size is that and not the dump's {most}"));
            }
            store.resize(Resize::new().max_size(most.max(size)))?;
        }
        if let (None, Some(capacity)) = (given.capacity, dumped.capacity) {
            store.resize(Resize::new().capacity(capacity.max(store.capacity())))?;
        }
        // Under a maximum size that was given, the table grows by itself as far as that allows.
        if let Some(keys @ 1..) = keys.filter(|_| given.max_size.is_none_or(|most| most.0.is_none())) {
            store.resize(Resize::new().keys(keys))?;
        }
        self.may_grow = dumped.heap.is_some() && given.heap.is_none() && given.max_size.is_none();
        Ok(store)
    }

    /// Makes a queue of the dump, at first with nothing that would refuse or drop its messages.
    fn queue(&mut self, name: String, settings: &Settings) -> Result<()> {
        let (options, goes_on) = (settings.options()?, self.args.skip != 0);
        let (store, open) = (self.store()?.clone(), options.limit(None).when_full(WhenFull::Wait));
        // A load that stopped has left its queues like that.
        let made = (goes_on || store.queue(&name).is_err()).then(|| store.create_queue_with(&name, open));
        match made {
            Some(Ok(queue)) if options == open && !settings.closed => drop(queue),
            Some(Ok(queue)) => self.unfinished.push((queue, options, settings.closed)),
            _ if self.unfinished.iter().any(|made| made.0.name() == name) => {}
            None | Some(Err(Error::Conflict { .. })) => match store.create_queue_with(&name, options) {
                Err(conflict @ Error::Conflict { .. }) => {
                    warn(format_args!("{conflict}; it keeps its own settings, not the dump's"));
                }
                found => drop(found?),
            },
            Some(Err(error)) => return Err(error.into()),
        }
        self.fifo.extend(settings.fifo.then_some(name));
        Ok(())
    }

    fn line(&mut self, number: u64, line: &[u8]) -> Result<()> {
        if Frame::starts(line) {
            self.flush()?;
            json::parse_line(line)?.map_or(Ok(()), |frame| self.frame(frame))
        } else {
            json::parse_line(line)?.map_or(Ok(()), |record| self.message(number, record))
        }
    }

    fn frame(&mut self, frame: Frame) -> Result<()> {
        match frame {
            Frame::Store { version, .. } if version != VERSION => {
                bail!("the dump has version {version}, and this release reads version {VERSION}")
            }
            Frame::Store { .. } if self.expected.is_some() => bail!("a dump starts before the last one has ended"),
            Frame::Store {
                capacity, slot_size, heap, peers, first_capacity, max_size, keys, mode, messages, ..
            } => {
                // Priority 10 can fill a store a little past its capacity.
                let capacity = capacity.max(messages as usize);
                let (capacity, slot_size, heap) = (Some(capacity), Some(slot_size), Some(heap));
                let mode = mode.as_deref().map(create::mode).transpose().map_err(|why| anyhow!("\"mode\": {why}"))?;
                // A backup is often read-only, and a store's owner must be able to use it.
                let (mode, max_size) = (mode.map(|mode| mode | 0o600), Some(OrNone(max_size)));
                if self.store.is_none() {
                    let dumped = Shape { capacity, slot_size, heap, peers, max_size, mode };
                    self.store = Some(self.make(dumped, first_capacity, keys)?);
                }
                self.expected = Some((self.seen, messages));
            }
            Frame::Queue { .. } if self.args.queue.is_some() => {}
            Frame::Queue { name, settings } => self.queue(name, &settings)?,
            Frame::KnownKey(key) => self.remember(&key.memory()?)?,
            Frame::Outcome(outcome) => self.remember(&outcome.memory()?)?,
            Frame::Topic(dumped) => {
                self.end_topic()?;
                // The store may have no peer to spare.
                self.feed = None;
                let timeout = self.args.timeout;
                self.topic = Some(TopicLoad::begin(self.store()?, &dumped, timeout)?);
            }
            Frame::Record(record) => {
                self.seen_records += 1;
                match self.topic_named(&record.topic)?.record(&record)? {
                    true => self.tally.records += 1,
                    false => self.tally.known_records += 1,
                }
            }
            Frame::Subscriber { topic, name, offset } => self.topic_named(&topic)?.subscriber(&name, offset)?,
            Frame::End { messages, records } => {
                self.end_topic()?;
                let (records, found) = (records.unwrap_or(0), std::mem::take(&mut self.seen_records));
                if found != records {
                    warn(format_args!("the dump was written with {records} records, and now has {found}"));
                }
                let found = self.expected.take().map_or(messages, |(start, _)| self.seen - start);
                if found != messages {
                    warn(format_args!("the dump was written with {messages} messages, and now has {found}"));
                }
            }
        }
        Ok(())
    }

    fn topic_named(&mut self, name: &str) -> Result<&mut TopicLoad> {
        let load = self.topic.as_mut().filter(|load| load.topic().name() == name);
        load.ok_or_else(|| anyhow!("it belongs to topic {name:?}, and does not follow that topic's own line"))
    }

    fn end_topic(&mut self) -> Result<()> {
        self.topic.take().map_or(Ok(()), |mut load| load.end_records())
    }

    /// Points the feed at the queue for what came from `origin`.
    fn turn_to(&mut self, origin: Option<&str>) -> Result<()> {
        let name = self.args.queue.as_deref().or(origin).unwrap_or(Queue::DEFAULT);
        if self.feed.as_ref().is_none_or(|feed| feed.producer.queue().name() != name) {
            self.flush()?;
            self.feed = None;
            let producer = self.store()?.create_queue(name)?.producer()?;
            self.feed = Some(Feed { producer, timeout: Some(self.args.timeout) });
        }
        Ok(())
    }

    /// Has a queue remember a key or an outcome. Repeating that, as a load with `--skip` does, changes nothing.
    fn remember(&mut self, memory: &Memory) -> Result<()> {
        self.turn_to(Some(&memory.queue))?;
        let Some(Feed { producer, .. }) = &mut self.feed else { return Ok(()) };
        let queue = producer.queue().clone();
        if matches!(memory.what, Remembered::Outcome(_)) {
            if queue.keep_results().is_none() {
                self.tally.unkept += 1;
                return Ok(());
            }
            // A message that ended during the dump is in it twice.
            if !self.ids.insert(memory.id) {
                return Ok(());
            }
        }
        let store = queue.store();
        loop {
            match producer.remember(memory) {
                // A busy store can have had more in turn than it has room for at once.
                Err(Error::Full)
                    if self.may_grow
                        && self.args.shape.capacity.is_none()
                        && store.stats()?.slots_used >= store.capacity() =>
                {
                    store.resize(Resize::new().capacity(store.capacity() + store.capacity().div_ceil(4)))?;
                }
                Err(error) if self.may_grow => grow(store, error.into())?,
                Err(Error::Full) => {
                    return Err(Status::Full.because(format_args!("the store is full: {}", queue.why_full()?)));
                }
                remembered => return Ok(remembered?),
            }
        }
    }

    fn message(&mut self, number: u64, mut record: Record) -> Result<()> {
        self.seen += 1;
        if self.seen <= self.args.skip {
            return Ok(());
        }
        // One that was forwarded to a FIFO queue still shows the priority that it came with.
        record.priority.take_if(|_| record.destination.as_ref().is_some_and(|name| self.fifo.contains(name)));
        // The one queue that gets every message also gets every key.
        record.dedup_queue.take_if(|name| name.is_some() && self.args.queue.is_some());
        let mut message = record.restore()?;
        record.priority.inspect(|&priority| _ = check_priority(priority, Some(number)));
        self.turn_to(record.destination.as_deref())?;
        let weakened = record.persistent == Some(true) && !self.store()?.is_durable();
        if weakened {
            message = message.transient();
        }
        let id: Option<Id> = record.id.as_ref().and_then(|id| id.as_str()?.parse().ok());
        let kept = id.filter(|&id| self.ids.insert(id));
        let sequel = Sequel { promoted: record.promoted == Some(true), renamed: kept != id, weakened };
        let message = kept.into_iter().fold(message, Message::id);
        self.batch.push((Numbered { number, message, has_dedup: record.dedup.is_some() }, sequel));
        Ok(())
    }

    /// Pushes the batch.
    fn flush(&mut self) -> Result<()> {
        let Some(feed) = &mut self.feed else { return Ok(()) };
        let (batch, sequels): (Vec<Numbered>, Vec<Sequel>) = self.batch.drain(..).unzip();
        let (mut done, mut pushed) = (0, Ok(()));
        while done < batch.len() && pushed.is_ok() {
            let mut answers = Vec::new();
            pushed = feed.push_some(&batch[done..], &mut answers);
            for (sequel, &Pushed { id, duplicate }) in sequels[done..].iter().zip(&answers) {
                if duplicate {
                    self.tally.duplicates += 1;
                    continue;
                }
                self.promoted.extend(sequel.promoted.then(|| (feed.producer.queue().clone(), id)));
                self.tally.loaded += 1;
                self.tally.renamed += u64::from(sequel.renamed);
                self.tally.weakened += u64::from(sequel.weakened);
            }
            done += answers.len();
            if pushed.as_ref().is_err_and(|error| matches!(error.downcast_ref(), Some(Error::Expired { .. }))) {
                self.tally.expired += 1;
                (done, pushed) = (done + 1, Ok(()));
            } else if self.may_grow {
                pushed = pushed.or_else(|error| grow(feed.producer.queue().store(), error));
            }
        }
        self.refused = self.refused.or(batch.get(done).map(|refused| refused.number));
        if let Some((start, total)) = self.expected {
            self.progress.show(self.seen - start, total);
        }
        pushed
    }

    /// Restores the promotions, and the rest of the settings if the load is `whole`. It puts everything on the disk, since
    /// the old store may be deleted next.
    fn finish(self, whole: bool) -> Result<()> {
        // The latest promotion goes first.
        for (queue, id) in self.promoted.iter().rev() {
            queue.promote(*id)?;
        }
        if !whole && !self.unfinished.is_empty() {
            let queues = count(self.unfinished.len(), "queue");
            warn(format_args!("the limit, --when-full and closing of {queues} are left for the rest of the load"));
        }
        for (queue, options, closed) in self.unfinished.iter().filter(|_| whole) {
            queue.set(*options)?;
            if *closed {
                queue.close()?;
            }
        }
        Ok(self.store.map_or(Ok(()), |store| store.sync())?)
    }
}

/// Those of its messages, and of the outcomes that it keeps.
fn ids_in(store: &Store) -> Result<HashSet<Id>> {
    let mut ids: HashSet<Id> = store.messages()?.ids().collect();
    let outcomes = store.memories()?.filter(|memory| matches!(memory.what, Remembered::Outcome(_)));
    ids.extend(outcomes.map(|memory| memory.id));
    Ok(ids)
}

/// Adds to the heap or the table of keys, if that is what a push failed for. Otherwise it gives the `error` back.
fn grow(store: &Store, error: anyhow::Error) -> Result<()> {
    let is_large = matches!(error.downcast_ref(), Some(Error::TooLarge { what: "the message", .. }));
    if !(is_large || Status::of(&error) == Status::Full && store.stats()?.slots_used < store.capacity()) {
        return Err(error);
    }
    let (heap, keys) = (store.heap_size(), store.keys());
    // No push gets the last sixty-fourth of a large table.
    if !is_large && keys != 0 && store.stats()?.keys_used + 1 >= keys - keys / 64 {
        return Ok(store.resize(Resize::new().keys(keys + keys.div_ceil(4)))?);
    }
    Ok(store.resize(Resize::new().heap(heap + (heap / 8).max(limits::HEADERS)))?)
}
