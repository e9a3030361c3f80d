//! A named queue of a store.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::encode::Rules;
use super::envelope::Address;
use super::filter::Filter;
use super::open::declare_queue;
use super::settings::QueueOptions;
use super::shared::Shared;
use super::stats::{Stats, count};
use super::store::Store;
use crate::engine::ops::census::Status;
use crate::engine::{Arena, Fault};
use crate::error::{Error, Result};
use crate::format::directory::Settings;
use crate::format::gate::{Phase, QueueId};
use crate::os::mapped::Mapped;

/// A named queue. Cloning is cheap, and any thread may use it.
///
/// Push through a [`producer`](Queue::producer) and take through a [`consumer`](Queue::consumer).
/// The queue itself browses and manages messages.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let path = dir.path().join("jobs.quoit");
/// let queue = quoit::Queue::open_or_create(path)?;
/// assert_eq!(queue.name(), "default");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Queue {
    store: Store,
    pub(crate) number: u16,
    generation: u64,
    pub(crate) fifo: bool,
    pub(crate) address: Arc<Address>,
}

impl Store {
    /// The queue called `name`, made with the default options if it is missing.
    pub fn create_queue(&self, name: &str) -> Result<Queue> {
        self.create_queue_with(name, QueueOptions::new())
    }

    /// The queue called `name`, made with `options` if it is missing.
    pub fn create_queue_with(&self, name: &str, options: QueueOptions) -> Result<Queue> {
        let arena = self.shared().arena()?;
        loop {
            let number = match self.is_read_only() {
                true => declare_queue(arena, 0, name, options),
                false => self.peer().roving(|arena, actor| declare_queue(arena, actor.number(), name, options))?,
            };
            let queue = self.queue_at(number?);
            // It may have been deleted since.
            if queue.name() == name && queue.exists() {
                return self.shared().warm().map(|()| queue);
            }
        }
    }

    /// The queue called `name`, which must exist.
    pub fn queue(&self, name: &str) -> Result<Queue> {
        let found = self.shared().arena()?.directory().find(name).map(|number| self.queue_at(number));
        if let Some(queue) = found.filter(|queue| queue.name() == name && queue.exists()) {
            return Ok(queue);
        }
        let queues = self.queues()?;
        let missing = || Error::NoSuchQueue {
            name: name.into(),
            existing: queues.iter().map(|queue| queue.name().into()).collect(),
        };
        queues.iter().find(|queue| queue.name() == name).cloned().ok_or_else(missing)
    }

    /// All queues, oldest first.
    pub fn queues(&self) -> Result<Vec<Queue>> {
        Ok(self.shared().queues()?.into_iter().map(|number| self.queue_at(number)).filter(Queue::exists).collect())
    }

    /// The queue in the entry with this number, which has an area. If that still [exists](Queue::exists), its name is right.
    pub(crate) fn queue_at(&self, number: u16) -> Queue {
        let Shared { arena, home_host, .. } = &**self.shared();
        let gate = arena.gates().get(number);
        // An entry that is being filled has its generation before its name.
        let generation = if matches!(gate.phase, Phase::Free | Phase::Claimed) { u64::MAX } else { gate.generation };
        let address = Arc::new(Address {
            queue: arena.directory().name(number),
            home_host: home_host.clone(),
            on_disk: arena.on_disk,
        });
        Queue { store: self.clone(), number, generation, fifo: arena.directory().settings(number).fifo, address }
    }
}

impl Queue {
    /// The name of the queue that [`Queue::open`] and the command line use.
    pub const DEFAULT: &str = "default";

    /// The default queue of an existing store.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Store::open(path)?.queue(Self::DEFAULT)
    }

    /// The default queue of the store at `path`. Both are made, with the default settings, if they are missing.
    pub fn open_or_create(path: impl AsRef<Path>) -> Result<Self> {
        Store::options().queue(Self::DEFAULT, QueueOptions::new()).open_or_create(path)?.queue(Self::DEFAULT)
    }

    /// The store that it is in.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.address.queue
    }

    /// Whether it keeps strict write order instead of priorities.
    pub fn is_fifo(&self) -> bool {
        self.fifo
    }

    /// The number of failures that makes a dead letter, if there is a limit.
    pub fn max_attempts(&self) -> Option<u32> {
        Some(self.settings().max_attempts).filter(|&limit| limit != 0)
    }

    /// How long a holder may stay silent, if there is a limit.
    pub fn lease(&self) -> Option<Duration> {
        Some(Duration::from_millis(self.settings().lease)).filter(|lease| !lease.is_zero())
    }

    /// How many messages are ready, as in [`Queue::stats`], in a time that does not depend on how many wait.
    pub fn ready(&self) -> Result<usize> {
        let arena = self.arena()?;
        // A reader cannot know that the totals have come through a power cut or a copy.
        let counted = if self.store.is_read_only() { None } else { arena.census().ready(self.number) };
        let scan =
            || arena.states().all().filter(|found| Status::of(found.1) == Some((self.number, Status::Ready))).count();
        Ok(counted.map_or_else(scan, |ready| ready as usize))
    }

    /// Its sizes and totals. This reads every slot that the store has used; [`Queue::ready`] does not.
    pub fn stats(&self) -> Result<Stats> {
        Ok(count(self.arena()?, |queue| queue == self.number))
    }

    /// About how many messages are ready, from a few dozen loads. It leaves out those that were given
    /// back or promoted, and may count some that were removed or taken by filter.
    pub fn estimate(&self) -> Result<usize> {
        Ok(self.arena()?.census().estimate(self.number) as usize)
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        self.store.shared()
    }

    #[inline(always)]
    pub(crate) const fn id(&self) -> QueueId {
        QueueId { number: self.number, generation: self.generation }
    }

    fn settings(&self) -> Settings {
        self.shared().arena.directory().settings(self.number)
    }

    /// Whether it has not been deleted.
    pub(crate) fn exists(&self) -> bool {
        let gate = self.shared().arena.gates().get(self.number);
        gate.generation == self.generation && (gate.is_live() || gate.phase == Phase::Decided)
    }

    /// The arena, unless the queue has been deleted.
    pub(crate) fn arena(&self) -> Result<&Arena<Mapped>> {
        let arena = self.shared().arena()?;
        if self.exists() { Ok(arena) } else { Err(self.error(Fault::Deleted(self.number), 0)) }
    }

    /// The error for a fault in storing `size` bytes in it.
    pub(crate) fn error(&self, fault: Fault, size: usize) -> Error {
        match fault {
            Fault::Deleted(_) => Error::Deleted { queue: self.name().into() },
            fault => self.shared().error(fault, size),
        }
    }

    pub(crate) fn rules(&self) -> Rules {
        Rules { queue: self.number, fifo: self.is_fifo().then(|| self.name().into()), max_body: self.store.max_body() }
    }

    /// Its number, if it is a queue of the same file as `shared`.
    pub(crate) fn number_in(&self, shared: &Shared) -> Result<u16> {
        if !self.shared().is_same_file(shared) {
            return Err(Error::Invalid(format!("queue {:?} is in another store", self.name())));
        }
        // The other attachment may not know of the stages that lie before its area.
        shared.arena.now();
        self.arena().map(|_| self.number)
    }

    /// The same, with its generation.
    pub(crate) fn id_in(&self, shared: &Shared) -> Result<QueueId> {
        self.number_in(shared).map(|_| self.id())
    }

    pub(crate) fn accepts(&self, filter: &Filter) -> Result<()> {
        self.arena()?;
        if filter.fifo_only && !self.is_fifo() {
            let detail = "is a priority queue, so it cannot serve a request for strict write order".into();
            return Err(Error::Conflict { queue: self.name().into(), detail });
        }
        Ok(())
    }
}
