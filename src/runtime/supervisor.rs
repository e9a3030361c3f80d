//! A pipeline at work: pausing, resuming, draining and ending its processors.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use super::gate::{Gate, Mode};
use super::meter::{Meter, WorkerStats};
use super::pinning::Pinning;
use super::pool::Pool;
use super::stage::{Common, Stage};
use crate::api::{Delivery, Queue, Stats, background, lock};
use crate::error::{Error, Result};
use crate::os::fork::Generation;
use crate::os::threads::{Thread, confine, spawn_background};

/// How often the supervisor looks while it waits for queues to empty, and otherwise.
const SOON: Duration = Duration::from_millis(10);
const SELDOM: Duration = Duration::from_millis(100);
/// Counting messages reads every slot, so the supervisor rests this many times as long as a look took.
const REST_FACTOR: u32 = 20;

/// A processor and the handles to its threads.
#[derive(Debug)]
struct Member {
    stage: Arc<Stage>,
    gate: Arc<Gate>,
    meters: Vec<Arc<Meter>>,
    /// Whether it is to pause once its queue is drained. Relaxed: it changes only under `Board::orders`.
    draining: AtomicBool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Orders {
    draining: bool,
    stopping: bool,
}

/// What the supervisor, the control thread and the user's handle share.
#[derive(Debug)]
struct Board {
    members: Vec<Member>,
    control: Option<Queue>,
    until_empty: bool,
    orders: Mutex<Orders>,
    changed: Condvar,
}

impl Board {
    /// The processor that `name` stands for, or all of them.
    fn select(&self, name: Option<&str>) -> Result<Vec<&Member>> {
        let is_chosen = |member: &&Member| {
            let Stage { queue, common, .. } = &*member.stage;
            name.is_none_or(|name| common.directory.find(name).is_ok_and(|named| named.name() == queue.name()))
        };
        let chosen: Vec<_> = self.members.iter().filter(is_chosen).collect();
        if chosen.is_empty() {
            let names: Vec<_> = self.members.iter().map(|member| &member.stage.processor.name).collect();
            let name = name.unwrap_or_default();
            return Err(Error::Invalid(format!("there is no processor {name:?}; the pipeline has {names:?}")));
        }
        Ok(chosen)
    }

    fn control(&self, text: &str) -> Result<()> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let (verb, name) =
            text.split_once(char::is_whitespace).map_or((text, None), |(verb, name)| (verb, Some(name.trim())));
        let (mode, drain) = match verb.to_ascii_lowercase().as_str() {
            "pause" => (Mode::Pause, false),
            "resume" => (Mode::Run, false),
            "drain" => (Mode::Run, true),
            _ => {
                let verb: String = verb.chars().take(40).collect();
                return Err(Error::Invalid(format!("{verb:?} is not pause, resume or drain")));
            }
        };
        let mut orders = lock(&self.orders);
        for member in self.select(name)? {
            member.draining.store(drain && name.is_some(), Ordering::Relaxed);
            member.gate.set(mode);
        }
        orders.draining |= drain && name.is_none();
        self.changed.notify_all();
        Ok(())
    }

    fn stop(&self) {
        lock(&self.orders).stopping = true;
        self.members.iter().for_each(|member| member.gate.set(Mode::Stop));
        self.changed.notify_all();
    }

    /// Whether the queues of `members` hold nothing that `pending` counts.
    ///
    /// A count is not a snapshot: a commit can move work from ahead of it to behind it. So it must not overlap
    /// a commit of this process, and it is made twice for the sake of those of others.
    fn is_empty(&self, members: &[Member], pending: fn(Stats) -> usize) -> Result<bool> {
        let counts = || members.iter().map(|member| member.stage.resting_count()).collect::<Option<Vec<_>>>();
        let Some(before) = counts() else { return Ok(false) };
        for member in members.iter().chain(members) {
            if pending(member.stage.queue.stats()?) != 0 {
                return Ok(false);
            }
        }
        Ok(counts() == Some(before))
    }

    /// Returns when the pipeline is to end.
    fn supervise(&self) -> Result<()> {
        let at_hand = |stats: Stats| stats.ready + stats.in_flight;
        let is_draining = |member: &&Member| member.draining.load(Ordering::Relaxed);
        loop {
            let (started, orders) = (Instant::now(), *lock(&self.orders));
            if orders.stopping
                || self.members.iter().any(|member| member.gate.mode() == Mode::Stop)
                || (orders.draining && self.is_empty(&self.members, at_hand)?)
                || ((self.until_empty || self.members.iter().all(|member| member.stage.queue.is_closed()))
                    && self.is_empty(&self.members, |stats| stats.ready + stats.delayed + stats.in_flight)?)
            {
                return Ok(());
            }
            for member in self.members.iter().filter(is_draining) {
                if self.is_empty(std::slice::from_ref(member), at_hand)? {
                    let _orders = lock(&self.orders);
                    if member.draining.swap(false, Ordering::Relaxed) {
                        member.gate.set(Mode::Pause);
                    }
                }
            }
            let waiting = orders.draining || self.until_empty || self.members.iter().any(|member| is_draining(&member));
            let rest = if waiting { SOON.max(REST_FACTOR * started.elapsed().min(SELDOM)) } else { SELDOM };
            _ = self.changed.wait_timeout_while(lock(&self.orders), rest, |orders| !orders.stopping);
        }
    }

    /// Starts the thread that obeys control messages, if there is a queue for them.
    fn listen(self: &Arc<Self>, common: &Arc<Common>) -> Result<Option<Pool>> {
        let handler = |_| {
            let (board, common) = (self.clone(), common.clone());
            move |order: Delivery<'_>| {
                let text = String::from_utf8_lossy(order.body()).into_owned();
                match board.control(&text) {
                    Ok(()) => {
                        order.finish()?;
                        (common.log)(&format!("control: {}", text.trim()));
                    }
                    Err(error) => {
                        order.dead_letter(error.to_string())?;
                        (common.log)(&format!("control: {error}"));
                    }
                }
                Ok(())
            }
        };
        let start = |queue| {
            let mut options = Pool::options(queue).name("control").threads(1).pin(Pinning::Off);
            options.is_supervised = true;
            options.start_with(handler)
        };
        self.control.as_ref().map(start).transpose()
    }
}

/// A [`Pipeline`](crate::Pipeline) that has been started. Any thread may use it. Dropping it stops it, and waits.
///
/// ```
/// use quoit::{Pipeline, Processor, Verdict};
/// # let dir = tempfile::tempdir()?;
/// # let store = quoit::Store::open_or_create(dir.path().join("q"))?;
///
/// let running = Pipeline::new().processor(Processor::new("mail").fall_through(Verdict::Finish)).start(&store)?;
/// running.control("pause mail")?;
/// assert!(running.is_paused("mail")?);
/// running.stop();
/// running.wait()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "dropping a running pipeline stops it"]
pub struct Running {
    board: Arc<Board>,
    supervisor: Mutex<Option<Thread<Result<()>>>>,
    generation: Generation,
}

impl Running {
    /// Sets paused pools going. There is at least one.
    pub(super) fn start(stages: Vec<(Arc<Stage>, Pool)>, control: Option<Queue>, until_empty: bool) -> Result<Self> {
        let (common, queue) = (stages[0].0.common.clone(), stages[0].0.queue.clone());
        let member = |(stage, pool): (Arc<Stage>, Pool)| {
            (Member { stage, gate: pool.gate.clone(), meters: pool.meters.clone(), draining: false.into() }, pool)
        };
        let (members, mut pools): (Vec<_>, Vec<_>) = stages.into_iter().map(member).unzip();
        let board =
            Arc::new(Board { members, control, until_empty, orders: Mutex::default(), changed: Condvar::new() });
        // No control message is obeyed until the processors have been set going, which would undo it.
        let orders = lock(&board.orders);
        let listener = board.listen(&common)?;
        pools.iter().for_each(Pool::resume);
        drop(orders);
        pools.extend(listener);
        let (theirs, cpus) = (board.clone(), background::cpus());
        let supervisor = spawn_background("quoit-pipeline", move || {
            confine(&cpus);
            let supervised = theirs.supervise();
            theirs.stop();
            let ended: Vec<_> = pools.into_iter().map(|pool| pool.shutdown().map(drop)).collect();
            let aborted = lock(&common.aborted).take().map_or(Ok(()), |reason| Err(Error::Invalid(reason)));
            [aborted, supervised].into_iter().chain(ended).collect()
        });
        let supervisor = supervisor.map_err(Error::io("start a pipeline on", queue.store().path()))?;
        Ok(Self { board, supervisor: Mutex::new(Some(supervisor)), generation: Generation::current() })
    }

    /// Obeys a control message. With no name, it is for every processor. It does not wait.
    ///
    /// | Message | Effect |
    /// |---|---|
    /// | `pause [NAME]` | takes nothing more; messages in hand are settled |
    /// | `resume [NAME]` | ends a pause |
    /// | `drain NAME` | goes on until its queue has nothing ready or in flight, and then pauses |
    /// | `drain` | goes on until no processor's queue has anything ready or in flight, and then ends |
    pub fn control(&self, message: &str) -> Result<()> {
        self.board.control(message)
    }

    /// Whether a processor is paused.
    pub fn is_paused(&self, name: &str) -> Result<bool> {
        Ok(self.board.select(Some(name))?.iter().all(|member| member.gate.mode() == Mode::Pause))
    }

    /// The counts and latencies of a processor's threads.
    pub fn stats(&self, name: &str) -> Result<Vec<WorkerStats>> {
        Ok(self.board.select(Some(name))?.iter().flat_map(|member| &member.meters).map(|meter| meter.read()).collect())
    }

    /// Tells every thread to end once it has settled the message that it holds. It does not wait.
    pub fn stop(&self) {
        self.board.stop();
    }

    /// Waits for the pipeline to end. The first caller gets the error, if it was one that ended it.
    pub fn wait(&self) -> Result<()> {
        if self.generation.is_inherited() {
            return Err(Error::Forked);
        }
        let mut supervisor = lock(&self.supervisor);
        supervisor
            .take()
            .map_or(Ok(()), |thread| thread.join()?.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.generation.is_inherited() {
            self.stop();
            _ = self.wait();
        }
    }
}
