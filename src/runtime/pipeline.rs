//! Describing, checking and starting a pipeline.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex};

use super::job::{Directory, Verdict};
use super::names::{Meaning, Names};
use super::pool::Pool;
use super::processor::Processor;
use super::stage::{Common, Hand, Log, Stage};
use super::supervisor::Running;
use crate::api::{Store, check_name};
use crate::error::{Error, Result};
use crate::format::sizes::MAX_QUEUES;

/// Named [`Processor`]s that pass messages to each other through the queues of one store.
///
/// ```
/// use quoit::{Pipeline, Processor, Verdict};
/// # let dir = tempfile::tempdir()?;
/// # let store = quoit::Store::open_or_create(dir.path().join("q"))?;
///
/// let split = Processor::new("lines").step(|job| {
///     for word in String::from_utf8(job.body().into())?.split(' ') {
///         job.push("words", word)?;
///     }
///     Ok(Verdict::Finish)
/// });
/// let sift = Processor::new("words").route(|job| job.body().len() > 3, "long").fall_through(Verdict::Finish);
///
/// store.create_queue("lines")?.producer()?.push("a lengthy line")?;
/// Pipeline::new().processor(split).processor(sift).queue("long").until_empty(true).start(&store)?.wait()?;
/// assert_eq!(store.queue("long")?.stats()?.ready, 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Default)]
#[must_use]
pub struct Pipeline {
    names: Names,
    processors: Vec<Processor>,
    /// By queue, the places in `processors` of those that take from it.
    takers: HashMap<String, Vec<usize>>,
    control: Option<String>,
    until_empty: bool,
    log: Option<Log>,
}

impl Pipeline {
    /// A pipeline with no processors.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a processor.
    pub fn processor(mut self, processor: Processor) -> Self {
        self.names.declare(processor.name.clone(), Meaning::Queue(processor.queue.clone()));
        self.takers.entry(processor.queue.clone()).or_default().push(self.processors.len());
        self.processors.push(processor);
        self
    }

    /// Adds a queue that processors may send to, and that someone else takes from.
    pub fn queue(mut self, name: impl Into<String>) -> Self {
        let name = name.into();
        self.names.declare(name.clone(), Meaning::Queue(name));
        self
    }

    /// Adds another name, within this pipeline, for a processor, a queue or an alias.
    pub fn alias(mut self, name: impl Into<String>, target: impl Into<String>) -> Self {
        self.names.declare(name.into(), Meaning::Alias(target.into()));
        self
    }

    /// Takes [control messages](Running::control) from this queue. One that makes no sense becomes a dead letter.
    pub fn control(mut self, queue: impl Into<String>) -> Self {
        self.control = Some(queue.into());
        self
    }

    /// Whether it ends by itself once no processor's queue has anything ready, delayed or in flight.
    pub fn until_empty(mut self, until_empty: bool) -> Self {
        self.until_empty = until_empty;
        self
    }

    /// Gives `log` a line for each retry, error route, dead letter, long wait for room and control message.
    pub fn log(mut self, log: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.log = Some(Box::new(log));
        self
    }

    /// The queue that `name` stands for, or an error if it is unknown, declared twice, or in a loop of aliases.
    pub fn resolve<'a>(&'a self, name: &'a str) -> Result<&'a str> {
        self.names.resolve(name)
    }

    /// How many threads its processors have together. Each takes one of the store's peers.
    pub fn threads(&self) -> usize {
        self.processors.iter().map(threads).fold(0, usize::saturating_add)
    }

    /// Finds what is wrong with the processor called `name`, as [`Pipeline::start`] does for each.
    pub fn check(&self, name: &str) -> Result<()> {
        let queue = self.resolve(name)?;
        let refuse = |cause: &dyn fmt::Display| Err(Error::Invalid(format!("processor {name:?}: {cause}")));
        let mut takers = self.takers.get(queue).into_iter().flatten().map(|&place| &self.processors[place]);
        let Some(processor) = takers.next() else { return refuse(&"it is only a queue") };
        if takers.next().is_some() || self.control.as_deref() == Some(queue) {
            return refuse(&format_args!("it shares queue {queue:?} with another processor, or with control messages"));
        }
        if let Some(error) = processor.targets().find_map(|target| self.resolve(target).err()) {
            return refuse(&error);
        }
        if matches!(&processor.on_error, Verdict::Forward(to) if self.resolve(to)? == queue) {
            return refuse(&"its errors go to itself, so a bad message would circle for ever");
        }
        if processor.threads == Some(0) {
            return refuse(&"it needs at least one thread");
        }
        processor.pinning.cpus().map_or_else(|error| refuse(&error), |_| Ok(()))
    }

    /// Finds what is wrong with the pipeline, whatever the store.
    pub fn check_all(&self) -> Result<()> {
        if self.processors.is_empty() {
            return Err(Error::Invalid("a pipeline needs at least one processor".into()));
        }
        let queues = self.queues()?;
        self.processors.iter().try_for_each(|processor| self.check(&processor.name))?;
        fit_in_one_store(&queues)
    }

    /// Like [`Pipeline::check_all`], and also finds whether `store` has room for the queues, and whether a peer and
    /// its file descriptor can be had now for each thread. It changes nothing.
    pub fn check_store(&self, store: &Store) -> Result<()> {
        self.check_all()?;
        let (existing, mut queues) = (store.queues()?, self.queues()?);
        queues.extend(existing.iter().map(|queue| queue.name()));
        fit_in_one_store(&queues)?;
        store.try_peers(self.threads().saturating_add(self.control.iter().len()))
    }

    /// Every queue that it uses.
    fn queues(&self) -> Result<HashSet<&str>> {
        let control = self.control.iter().map(|name| check_name("a queue's name", name).map(|()| name.as_str()));
        self.names.iter().map(|name| self.resolve(name)).chain(control).collect()
    }

    /// Makes any of its queues that `store` lacks, and starts the threads. What [`Pipeline::check_store`] finds is
    /// refused first, with nothing changed. After any other failure, no message has been taken.
    pub fn start(self, store: &Store) -> Result<Running> {
        self.check_store(store)?;
        let control = self.control.as_ref().map(|name| store.create_queue(name)).transpose()?;
        let queues = self.names.iter().map(|name| Ok((name.clone(), store.create_queue(self.names.resolve(name)?)?)));
        let directory = Directory(queues.collect::<Result<_>>()?);
        let log = self.log.unwrap_or_else(|| Box::new(|_| {}));
        let common = Arc::new(Common { directory, log, aborted: Mutex::new(None), jam: Default::default() });
        let stages = self.processors.into_iter().map(|processor| prepare(processor, &common));
        Running::start(stages.collect::<Result<_>>()?, control, self.until_empty)
    }
}

fn fit_in_one_store(queues: &HashSet<&str>) -> Result<()> {
    let limit = MAX_QUEUES as usize;
    if queues.len() > limit { Err(Error::TooManyQueues { limit }) } else { Ok(()) }
}

/// As many as it asks for, or else one for each CPU that it is pinned to, or else one.
fn threads(processor: &Processor) -> usize {
    processor.threads.unwrap_or_else(|| processor.pinning.cpus().map_or(1, |cpus| cpus.len().max(1)))
}

/// Starts a processor's threads, paused.
fn prepare(processor: Processor, common: &Arc<Common>) -> Result<(Arc<Stage>, Pool)> {
    let queue = common.directory.find(&processor.name)?.clone();
    let options = Pool::options(&queue).name(&processor.name).pin(processor.pinning.clone()).idle(processor.idle);
    let mut options = options.threads(threads(&processor));
    options.is_supervised = true;
    let stage = Arc::new(Stage::new(processor, queue, common.clone()));
    let pool = options.prepare(|_, gate| Hand(stage.clone(), gate.clone()))?;
    Ok((stage, pool))
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline").field("names", &self.names).field("control", &self.control).finish_non_exhaustive()
    }
}
