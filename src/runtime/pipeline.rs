//! Describing, checking and starting a pipeline.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::job::{Directory, Verdict, unknown_name};
use super::pinning::Pinning;
use super::pool::Pool;
use super::processor::Processor;
use super::stage::{Common, Hand, Log, Stage};
use super::supervisor::Running;
use crate::api::{Store, check_name};
use crate::error::{Error, Result};

/// What a name stands for.
#[derive(Debug)]
enum Meaning {
    Queue(String),
    Alias(String),
}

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
    names: Vec<(String, Meaning)>,
    processors: Vec<Processor>,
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
        self.names.push((processor.name.clone(), Meaning::Queue(processor.queue.clone())));
        self.processors.push(processor);
        self
    }

    /// Adds a queue that processors may send to, and that someone else takes from.
    pub fn queue(mut self, name: impl Into<String>) -> Self {
        let name = name.into();
        self.names.push((name.clone(), Meaning::Queue(name)));
        self
    }

    /// Adds another name, within this pipeline, for a processor, a queue or an alias.
    pub fn alias(mut self, name: impl Into<String>, target: impl Into<String>) -> Self {
        self.names.push((name.into(), Meaning::Alias(target.into())));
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
    pub fn resolve<'a>(&'a self, mut name: &'a str) -> Result<&'a str> {
        let mut path = Vec::new();
        while !path.contains(&name) {
            path.push(name);
            let mut meanings = self.names.iter().filter(|entry| entry.0 == name).map(|entry| &entry.1);
            name = match (meanings.next(), meanings.next()) {
                (None, _) => return Err(unknown_name(name, self.names.iter().map(|entry| &entry.0))),
                (Some(_), Some(_)) => return Err(Error::Invalid(format!("the name {name:?} is declared twice"))),
                (Some(Meaning::Queue(queue)), None) => return check_name("a queue's name", queue).map(|()| &**queue),
                (Some(Meaning::Alias(target)), None) => target,
            };
        }
        let path: Vec<_> = path.iter().chain([&name]).map(|name| format!("{name:?}")).collect();
        Err(Error::Invalid(format!("the aliases form a loop: {}", path.join(" -> "))))
    }

    /// Finds what is wrong with the processor called `name`, as [`Pipeline::start`] does for each.
    pub fn check(&self, name: &str) -> Result<()> {
        let queue = self.resolve(name)?;
        let refuse = |cause: &dyn fmt::Display| Err(Error::Invalid(format!("processor {name:?}: {cause}")));
        let mut takers = self.processors.iter().filter(|processor| processor.queue == queue);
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

    /// Checks the pipeline, makes any of its queues that `store` lacks, and starts the threads.
    /// If that fails, no message has been taken.
    pub fn start(self, store: &Store) -> Result<Running> {
        if self.processors.is_empty() {
            return Err(Error::Invalid("a pipeline needs at least one processor".into()));
        }
        let queues = self.names.iter().map(|(name, _)| Ok((name, self.resolve(name)?))).collect::<Result<Vec<_>>>()?;
        self.processors.iter().try_for_each(|processor| self.check(&processor.name))?;

        let control = self.control.as_ref().map(|name| store.create_queue(name)).transpose()?;
        let queues = queues.into_iter().map(|(name, queue)| Ok((name.clone(), store.create_queue(queue)?)));
        let directory = Directory(queues.collect::<Result<_>>()?);
        let log = self.log.unwrap_or_else(|| Box::new(|_| {}));
        let common = Arc::new(Common { directory, log, aborted: Mutex::new(None) });
        let stages = self.processors.into_iter().map(|processor| prepare(processor, &common));
        Running::start(stages.collect::<Result<_>>()?, control, self.until_empty)
    }
}

/// Starts a processor's threads, paused.
fn prepare(processor: Processor, common: &Arc<Common>) -> Result<(Arc<Stage>, Pool)> {
    let queue = common.directory.find(&processor.name)?.clone();
    let mut options = Pool::options(&queue).name(&processor.name).pin(processor.pinning.clone()).idle(processor.idle);
    if let Some(threads) = processor.threads.or((processor.pinning == Pinning::Off).then_some(1)) {
        options = options.threads(threads);
    }
    let stage = Arc::new(Stage::new(processor, queue, common.clone()));
    let pool = options.prepare(|_, gate| Hand(stage.clone(), gate.clone()))?;
    Ok((stage, pool))
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline").field("names", &self.names).field("control", &self.control).finish_non_exhaustive()
    }
}
