//! A named queue of a store.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::encode::Rules;
use super::envelope::Address;
use super::filter::Filter;
use super::open::declare_queue;
use super::options::QueueOptions;
use super::shared::Shared;
use super::stats::{Stats, count};
use super::store::Store;
use crate::error::{Error, Result};
use crate::format::directory::Settings;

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
    pub(crate) settings: Settings,
    pub(crate) address: Arc<Address>,
}

impl Store {
    /// The queue called `name`, made with the default options if it is missing.
    pub fn create_queue(&self, name: &str) -> Result<Queue> {
        self.create_queue_with(name, QueueOptions::new())
    }

    /// The queue called `name`, made with `options` if it is missing.
    pub fn create_queue_with(&self, name: &str, options: QueueOptions) -> Result<Queue> {
        Ok(self.queue_at(declare_queue(self.shared().arena()?, self.peer().roving_number(), name, options)?))
    }

    /// The queue called `name`, which must exist.
    pub fn queue(&self, name: &str) -> Result<Queue> {
        let (numbers, name_of) =
            (self.shared().queues()?, |&number: &u16| self.shared().arena.directory().name(number));
        let number = numbers.iter().find(|number| name_of(number) == name);
        let missing = || Error::NoSuchQueue { name: name.into(), existing: numbers.iter().map(name_of).collect() };
        Ok(self.queue_at(*number.ok_or_else(missing)?))
    }

    /// All queues, oldest first.
    pub fn queues(&self) -> Result<Vec<Queue>> {
        Ok(self.shared().queues()?.into_iter().map(|number| self.queue_at(number)).collect())
    }

    /// The queue with this number, which exists.
    pub(crate) fn queue_at(&self, number: u16) -> Queue {
        let Shared { arena, home_host, .. } = &**self.shared();
        let address = Arc::new(Address {
            queue: arena.directory().name(number),
            home_host: home_host.clone(),
            on_disk: arena.on_disk,
        });
        Queue { store: self.clone(), number, settings: arena.directory().settings(number), address }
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
        self.settings.fifo
    }

    /// The number of failures that makes a dead letter, if there is a limit.
    pub fn max_attempts(&self) -> Option<u32> {
        Some(self.settings.max_attempts).filter(|&limit| limit != 0)
    }

    /// How long a holder may stay silent, if there is a limit.
    pub fn lease(&self) -> Option<Duration> {
        Some(Duration::from_millis(self.settings.lease)).filter(|lease| !lease.is_zero())
    }

    /// Its sizes. This reads every slot of the store; [`Queue::estimate`] does not.
    pub fn stats(&self) -> Result<Stats> {
        Ok(count(self.shared().arena()?, |queue| queue == self.number))
    }

    /// About how many messages are ready, from a few dozen loads. It leaves out those that were given
    /// back or promoted, and may count some that were removed or taken by filter.
    pub fn estimate(&self) -> Result<usize> {
        Ok(self.shared().arena()?.census().estimate(self.number) as usize)
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        self.store.shared()
    }

    pub(crate) fn rules(&self) -> Rules {
        Rules { fifo: self.is_fifo().then(|| self.name().into()), max_body: self.store.max_body() }
    }

    /// Its number, if it is a queue of the same file as `shared`.
    pub(crate) fn number_in(&self, shared: &Shared) -> Result<u16> {
        if !self.shared().is_same_file(shared) {
            return Err(Error::Invalid(format!("queue {:?} is in another store", self.name())));
        }
        Ok(self.number)
    }

    pub(crate) fn accepts(&self, filter: &Filter) -> Result<()> {
        if filter.fifo_only && !self.is_fifo() {
            let detail = "is a priority queue, so it cannot serve a request for strict write order".into();
            return Err(Error::Conflict { queue: self.name().into(), detail });
        }
        Ok(())
    }
}
