//! A queue's life: changing its settings, closing it, waiting for it to drain, and deleting it.

use std::time::{Duration, Instant};

use super::open::check_options;
use super::queue::Queue;
use super::schedule::Schedule;
use super::settings::{QueueOptions, WhenFull};
use crate::engine::Arena;
use crate::engine::ops::queues::Edited;
use crate::error::{Error, Result};
use crate::format::directory::Waits;
use crate::format::gate::Gate;
use crate::os::mapped::Mapped;

/// The shortest and the longest time between two looks of [`Queue::wait`].
const NAPS: (Duration, Duration) = (Duration::from_micros(200), Duration::from_millis(25));

impl Queue {
    fn gate(&self) -> Gate {
        self.shared().arena.gates().get(self.number)
    }

    /// Runs an edit of the queue's entry. It waits for up to a second for anyone else's.
    fn edit<T>(&self, mut edit: impl FnMut(&Arena<Mapped>, u16) -> Edited<T>) -> Result<T> {
        let shared = self.shared();
        shared.writer()?;
        shared.still_there()?;
        let edited = shared.patiently(|| self.store().peer().roving(|arena, actor| edit(arena, actor.number())))?;
        edited.map_err(|fault| self.error(fault, 0))
    }

    /// Changes the settings that `options` gives, for every process, while the queue is in use.
    ///
    /// A new lease also applies to messages that are in flight, a new stay to the dead letters or results that are
    /// there, and a new window to the keys that are remembered.
    ///
    /// ```
    /// use quoit::{Error, QueueOptions};
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
    /// let mut producer = queue.producer()?;
    /// queue.set(QueueOptions::new().limit(1))?;
    /// producer.push("one")?;
    /// assert!(matches!(producer.try_push("two"), Err(Error::Full)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn set(&self, options: QueueOptions) -> Result<()> {
        let arena = self.arena()?;
        let (options, terms) = (check_options(arena, options)?, arena.directory().terms(self.number));
        if options.over(terms).settings.fifo != self.fifo {
            let detail = format!("is a {} queue, which cannot be changed", if self.fifo { "fifo" } else { "priority" });
            return Err(Error::Conflict { queue: self.name().into(), detail });
        }
        options.fifo(self.fifo).check()?;
        self.edit(|arena, actor| arena.queues().set(actor, self.id(), |terms| options.over(terms)))?;
        self.store().maintain()
    }

    /// All of its settings now, for making another queue like it.
    pub fn options(&self) -> QueueOptions {
        QueueOptions::of(self.shared().arena.directory().terms(self.number))
    }

    /// The most messages that it holds, if it has a limit.
    pub fn limit(&self) -> Option<usize> {
        Some(self.gate().intake.limit as usize).filter(|&limit| limit != 0)
    }

    /// What a push does when it finds no room.
    pub fn when_full(&self) -> WhenFull {
        if self.gate().intake.drops_oldest { WhenFull::DropOldest } else { WhenFull::Wait }
    }

    /// Whether a push that does not say is transient.
    pub fn is_transient(&self) -> bool {
        !self.shared().arena.on_disk || self.gate().intake.transient
    }

    /// How long a dead letter stays, unless that is for ever.
    pub fn keep_dead(&self) -> Option<Duration> {
        Some(Duration::from_millis(self.shared().arena.directory().keep_dead(self.number)))
            .filter(|stay| !stay.is_zero())
    }

    /// Whether each priority that has work gets a share of the takes.
    pub fn is_fair(&self) -> bool {
        self.shared().arena.directory().is_fair(self.number)
    }

    /// How long a de-duplication key is remembered after its message has ended.
    pub fn dedup_window(&self) -> Duration {
        Duration::from_millis(self.shared().arena.directory().dedup_window(self.number))
    }

    /// How long the outcomes of its messages are kept, if they are.
    pub fn keep_results(&self) -> Option<Duration> {
        Some(Duration::from_millis(self.shared().arena.directory().keep_results(self.number)))
            .filter(|stay| !stay.is_zero())
    }

    /// The waits after failures, unless they are the growing ones.
    pub fn retry(&self) -> Option<Schedule> {
        Schedule::from_waits(self.waits())
    }

    pub(crate) fn waits(&self) -> Waits {
        self.shared().arena.directory().waits(self.number)
    }

    /// Refuses pushes, forwards and outputs from now on, with [`Error::Closed`]. Takes give that too once the queue has
    /// drained: nothing is ready, delayed, being pushed, or in flight with another consumer.
    ///
    /// ```
    /// use quoit::Error;
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
    /// queue.producer()?.push("last")?;
    /// queue.close()?;
    /// let consumer = queue.consumer("worker")?;
    /// consumer.take()?.finish()?;
    /// assert!(matches!(consumer.take(), Err(Error::Closed { .. })));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn close(&self) -> Result<()> {
        self.edit(|arena, actor| arena.queues().set_closed(actor, self.id(), true))
    }

    /// Undoes [`Queue::close`].
    pub fn reopen(&self) -> Result<()> {
        self.edit(|arena, actor| arena.queues().set_closed(actor, self.id(), false))
    }

    /// Whether it is closed.
    pub fn is_closed(&self) -> bool {
        self.gate().closed
    }

    /// Waits until nothing is ready, delayed, being pushed or in flight. Dead letters do not count.
    pub fn wait(&self) -> Result<()> {
        self.wait_timeout(Duration::MAX)
    }

    /// The same, for at most `timeout`.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        // It polls, so that no finish pays for waking it.
        let (start, mut suspect) = (Instant::now(), 0);
        while !self.arena()?.queues().is_idle(self.number, None, &mut suspect) {
            let waited = start.elapsed();
            self.shared().still_there()?;
            if waited >= timeout {
                return Err(Error::TimedOut);
            }
            std::thread::sleep((waited / 8).clamp(NAPS.0, NAPS.1).min(timeout - waited));
        }
        Ok(())
    }

    /// Deletes the queue, which frees its name. Every handle on it then gives [`Error::Deleted`].
    ///
    /// If it has a message in any state, or one is being pushed, this gives [`Error::NotEmpty`] and changes nothing.
    pub fn delete(&self) -> Result<()> {
        self.end(false)
    }

    /// The same, but it removes any messages. Their holders get [`Error::Lost`].
    pub fn force_delete(&self) -> Result<()> {
        self.end(true)
    }

    fn end(&self, force: bool) -> Result<()> {
        if !self.edit(|arena, actor| arena.queues().delete(actor, self.id(), force))? {
            return Err(Error::NotEmpty { queue: self.name().into() });
        }
        self.store().peer().roving(|arena, actor| arena.queues().clear(actor))
    }
}
