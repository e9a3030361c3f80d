//! A pool of consumer threads.

use std::sync::{Arc, mpsc};

use super::failure::Failure;
use super::gate::{Gate, Mode};
use super::meter::{Meter, WorkerStats};
use super::pinning::{Pinning, settle_on};
use super::worker::{Finishing, Handler, Settling, Worker};
use crate::api::{Consumer, Delivery, Envelope, Filter, Idle, Queue, Schedule};
use crate::error::{Error, Result};
use crate::os::threads::Thread;

/// How to start a [`Pool`]. Begin with [`Pool::options`].
///
/// ```
/// use quoit::{Idle, Pinning, Pool};
/// # let dir = tempfile::tempdir()?;
/// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
///
/// let options = Pool::options(&queue).name("resize").threads(4).pin(Pinning::Off).idle(Idle::Yield).prefault(true);
/// assert_eq!(options.start(|_| Ok(()))?.shutdown()?.len(), 4);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct PoolOptions {
    /// There is at least one.
    queues: Vec<Queue>,
    name: String,
    threads: Option<usize>,
    pinning: Pinning,
    idle: Idle,
    filter: Filter,
    schedule: Option<Schedule>,
    prefault: bool,
    mlock: bool,
    /// Whether workers outlast a closed queue that has drained, since someone else decides when they end.
    pub(super) is_supervised: bool,
}

impl PoolOptions {
    /// Another queue of the same store to serve. Each worker takes from the queues in turn, and
    /// [`destination`](Envelope::destination) says where a message is from.
    ///
    /// ```
    /// # let store = quoit::Store::options().create_anonymous()?;
    /// let (orders, cancels) = (store.create_queue("orders")?, store.create_queue("cancels")?);
    /// let pool = quoit::Pool::options(&orders).queue(&cancels).start(|job| Ok(println!("{}", job.destination())))?;
    /// # Ok::<(), quoit::Error>(())
    /// ```
    pub fn queue(mut self, queue: &Queue) -> Self {
        self.queues.push(queue.clone());
        self
    }

    /// Listings show the workers as `NAME-0`, `NAME-1` and so on. The default is `worker`.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// How many workers. The default is one for each listed processor, or else for each allowed one.
    /// Each takes one of the store's peers.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// Where the workers run. The default is [`Pinning::Auto`].
    pub fn pin(mut self, pinning: Pinning) -> Self {
        self.pinning = pinning;
        self
    }

    /// What a worker does while it finds no message. The default is [`Idle::Sleep`].
    pub fn idle(mut self, idle: Idle) -> Self {
        self.idle = idle;
        self
    }

    /// Makes the workers take only the messages that pass `filter`.
    pub fn filter(mut self, filter: Filter) -> Self {
        self.filter = filter;
        self
    }

    /// Retries by this schedule, whatever the queue's `max_attempts`. Without one, the waits grow as in
    /// [`Delivery::retry`], until `max_attempts`.
    pub fn retry(mut self, schedule: Schedule) -> Self {
        self.schedule = Some(schedule);
        self
    }

    /// Whether to touch every page of the store first, so that no message waits for a page's first use.
    pub fn prefault(mut self, prefault: bool) -> Self {
        self.prefault = prefault;
        self
    }

    /// Whether to lock the store in memory until it is closed. `RLIMIT_MEMLOCK` must allow that.
    pub fn mlock(mut self, mlock: bool) -> Self {
        self.mlock = mlock;
        self
    }

    /// Starts the workers. `Ok` from `handler` finishes the message. After an error or a panic it is
    /// [retried](Delivery::retry), with the text as its [note](Envelope::note). A panic leaves no note on a
    /// message's first try, unless that is also its last.
    pub fn start(
        &self,
        handler: impl Fn(&Envelope<'_>) -> Result<(), Failure> + Send + Sync + 'static,
    ) -> Result<Pool> {
        let handler = Arc::new(handler);
        let all_retry = self.queues.iter().all(|queue| queue.max_attempts() != Some(1));
        let retries = self.schedule.as_ref().map_or(all_retry, |own| own.retries() != 0);
        let careful_from = u32::from(retries);
        self.launch(|_, _| Finishing { accept: handler.clone(), careful_from })
    }

    /// Starts workers that each have a handler of their own, made by `make` from the worker's number.
    ///
    /// The handler settles the delivery as it likes. One that it drops, by an error or a panic too, is
    /// [retried](Delivery::retry).
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
    /// use quoit::{Delivery, Pool};
    ///
    /// let pool = Pool::options(&queue).start_with(|_worker| {
    ///     let mut seen = 0;
    ///     move |job: Delivery<'_>| {
    ///         seen += 1;
    ///         Ok(job.finish_with(format!("number {seen}"))?)
    ///     }
    /// })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn start_with<H>(&self, mut make: impl FnMut(usize) -> H) -> Result<Pool>
    where
        H: FnMut(Delivery<'_>) -> Result<(), Failure> + Send + 'static,
    {
        self.launch(|worker, _| Settling(make(worker)))
    }

    fn launch<H: Handler>(&self, make: impl FnMut(usize, &Arc<Gate>) -> H) -> Result<Pool> {
        let pool = self.prepare(make)?;
        pool.resume();
        Ok(pool)
    }

    /// Starts the workers paused, so that a pool which fails to start has taken nothing.
    pub(super) fn prepare<H: Handler>(&self, mut make: impl FnMut(usize, &Arc<Gate>) -> H) -> Result<Pool> {
        let cpus = self.pinning.cpus()?;
        let count = self.threads.unwrap_or(if cpus.is_empty() { Pinning::allowed().len().max(1) } else { cpus.len() });
        if count == 0 {
            return Err(Error::Invalid("a pool needs at least one thread".into()));
        }
        let (store, queues) = (self.queues[0].store(), Vec::from_iter(&self.queues));
        store.shared().keep_warm(self.prefault, self.mlock)?;
        let consumer = |number| {
            let consumer = store.consumer(&self.worker_name(number), &queues)?.retrying(self.schedule.clone());
            consumer.idle(self.idle).filter(self.filter.clone())
        };
        let consumers = (0..count).map(consumer).collect::<Result<Vec<_>>>()?;
        let gate = Arc::new(Gate::new(consumers.iter().map(Consumer::stopper).collect()));
        let mut pool = Pool { gate, meters: Vec::new(), threads: Vec::new() };
        for (number, consumer) in consumers.into_iter().enumerate() {
            let cpu = cpus.iter().copied().cycle().nth(number);
            let meter = Arc::new(Meter::new(cpu));
            pool.meters.push(meter.clone());
            let worker = Worker { number, consumer, gate: pool.gate.clone(), meter, is_supervised: self.is_supervised };
            let handler = make(number, &pool.gate);
            let (report, placed) = mpsc::channel();
            let thread = Thread::spawn(&self.worker_name(number), move || {
                _ = report.send(settle_on(cpu));
                worker.run(handler).inspect_err(|_| worker.gate.set(Mode::Stop))
            });
            pool.threads.push(thread.map_err(Error::io("start a worker for", store.path()))?);
            placed.recv().unwrap_or(Err(Error::Stopped))?;
        }
        Ok(pool)
    }

    /// The name is cut if the number would not fit after it.
    fn worker_name(&self, number: usize) -> String {
        let (mut name, suffix) = (self.name.clone(), format!("-{number}"));
        while name.len() + suffix.len() > crate::limits::NAME {
            name.pop();
        }
        name + &suffix
    }
}

/// Threads that take from one queue or several, and call a handler: by default one for each core, pinned to it.
///
/// Dropping it is a [`shutdown`](Pool::shutdown). A handler's panic costs its message one failure, and the worker goes on.
///
/// ```
/// use quoit::Pool;
/// # let dir = tempfile::tempdir()?;
/// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
///
/// let pool = Pool::options(&queue).start(|job| {
///     println!("{}", std::str::from_utf8(job.body())?);
///     Ok(())
/// })?;
/// queue.producer()?.push("hello")?;
/// let workers = pool.drain()?;
/// assert_eq!(workers.iter().map(|worker| worker.handled).sum::<u64>(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "dropping a pool shuts it down"]
pub struct Pool {
    pub(super) gate: Arc<Gate>,
    pub(super) meters: Vec<Arc<Meter>>,
    threads: Vec<Thread<Result<()>>>,
}

impl Pool {
    /// The default options for a pool that serves `queue`.
    pub fn options(queue: &Queue) -> PoolOptions {
        PoolOptions {
            queues: vec![queue.clone()],
            name: "worker".into(),
            threads: None,
            pinning: Pinning::Auto,
            idle: Idle::Sleep,
            filter: Filter::new(),
            schedule: None,
            prefault: false,
            mlock: false,
            is_supervised: false,
        }
    }

    /// Each worker's counts and latencies so far.
    pub fn stats(&self) -> Vec<WorkerStats> {
        self.meters.iter().map(|meter| meter.read()).collect()
    }

    /// Tells the workers to take nothing more until [`Pool::resume`]. It does not wait for those that are busy.
    pub fn pause(&self) {
        self.gate.set(Mode::Pause);
    }

    /// Ends a pause.
    pub fn resume(&self) {
        self.gate.set(Mode::Run);
    }

    /// Whether every worker has ended. By themselves they end only when the store fails them, as when
    /// its file is deleted; [`Pool::shutdown`] then gives the error.
    pub fn is_finished(&self) -> bool {
        self.threads.iter().all(Thread::is_finished)
    }

    /// Lets each worker settle the message that it holds, and ends them. The rest stay in the queue.
    pub fn shutdown(mut self) -> Result<Vec<WorkerStats>> {
        self.end(Some(Mode::Stop)).map(|()| self.stats())
    }

    /// Lets the workers go on until no message is ready, and ends them. Delayed messages stay in the queue.
    pub fn drain(mut self) -> Result<Vec<WorkerStats>> {
        self.end(Some(Mode::Drain)).map(|()| self.stats())
    }

    /// Serves until the store fails the workers. For a `main` that has nothing else to do.
    pub fn join(mut self) -> Result<Vec<WorkerStats>> {
        self.end(None).map(|()| self.stats())
    }

    fn end(&mut self, mode: Option<Mode>) -> Result<()> {
        let tell = || mode.into_iter().for_each(|mode| self.gate.set(mode));
        // Only dropping a handler can panic outside its guard, and by then the work is done.
        Thread::end_all(std::mem::take(&mut self.threads), tell)?.into_iter().collect()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        _ = self.end(Some(Mode::Stop));
    }
}
