//! Settings for stores and queues.

use std::time::Duration;

use crate::error::{Error, Result};
use crate::format::directory::{MAX_ATTEMPTS, MAX_LEASE, MAX_NAME, Settings};
use crate::format::geometry::Geometry;
use crate::format::sizes::Sizes;

/// Refuses a name that is empty, too long, or holds a zero byte.
pub(crate) fn check_name(what: &'static str, name: &str) -> Result<()> {
    Error::limit(what, name.len(), MAX_NAME)?;
    if name.is_empty() || name.contains('\0') {
        return Err(Error::Invalid(format!("{what} cannot be empty, or hold a zero byte")));
    }
    Ok(())
}

/// A duration in whole milliseconds, rounded up.
pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

/// How a queue behaves. This is fixed when it is made: declaring it again with a setting that
/// differs is a [`Conflict`](Error::Conflict), and a setting that is not given is not compared.
///
/// ```
/// use std::time::Duration;
/// use quoit::{QueueOptions, Store};
/// # let dir = tempfile::tempdir()?;
/// # let store = Store::open_or_create(dir.path().join("q"))?;
///
/// let queue = store.create_queue_with("orders", QueueOptions::new().fifo(true).lease(Duration::from_secs(30)))?;
/// assert!(queue.is_fifo());
/// assert!(store.create_queue_with("orders", QueueOptions::new().fifo(false)).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct QueueOptions {
    fifo: Option<bool>,
    max_attempts: Option<Option<u32>>,
    lease: Option<Option<Duration>>,
}

impl QueueOptions {
    /// Ten priorities, no lease, and a dead letter after ten failures.
    pub fn new() -> Self {
        Self::default()
    }

    /// Strict write order instead of priorities.
    pub fn fifo(mut self, fifo: bool) -> Self {
        self.fifo = Some(fifo);
        self
    }

    /// The number of failures that makes a dead letter, up to 262,143, or `None` for no limit.
    pub fn max_attempts(mut self, limit: impl Into<Option<u32>>) -> Self {
        self.max_attempts = Some(limit.into());
        self
    }

    /// How long a holder may stay silent before it loses the message, up to two years, or `None` for ever.
    pub fn lease(mut self, lease: impl Into<Option<Duration>>) -> Self {
        self.lease = Some(lease.into());
        self
    }

    /// `base`, with the settings that were given.
    pub(crate) fn over(self, base: Settings) -> Result<Settings> {
        if let Some(Some(limit)) = self.max_attempts
            && !(1..=MAX_ATTEMPTS).contains(&limit)
        {
            return Err(Error::Invalid(format!(
                "max_attempts is {limit}, and must be from 1 to {MAX_ATTEMPTS}, or unlimited"
            )));
        }
        if let Some(Some(lease)) = self.lease
            && !(1..=MAX_LEASE).contains(&millis(lease))
        {
            return Err(Error::Invalid(format!("the lease is {lease:?}, and must be from 1 ms to two years")));
        }
        Ok(Settings {
            fifo: self.fifo.unwrap_or(base.fifo),
            max_attempts: self.max_attempts.map_or(base.max_attempts, |limit| limit.unwrap_or(0)),
            lease: self.lease.map_or(base.lease, |lease| lease.map_or(0, millis)),
        })
    }
}

/// How to make or open a store. Start from [`Store::options`](crate::Store::options).
///
/// The sizes and the mode matter only if the file is made; an existing store keeps its own.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let path = dir.path().join("q");
/// let store = quoit::Store::options().capacity(1000).heap(1 << 20).open_or_create(path)?;
/// assert_eq!(store.capacity(), 1000);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct StoreOptions {
    capacity: usize,
    slot_size: usize,
    heap: usize,
    peers: usize,
    pub(crate) mode: u32,
    pub(crate) queues: Vec<(String, QueueOptions)>,
    pub(crate) janitor: bool,
    pub(crate) prefault: bool,
    pub(crate) mlock: bool,
    pub(crate) read_only: bool,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self {
            capacity: 16_384,
            slot_size: 256,
            heap: 16 << 20,
            peers: 256,
            mode: 0o600,
            queues: Vec::new(),
            janitor: true,
            prefault: false,
            mlock: false,
            read_only: false,
        }
    }
}

impl StoreOptions {
    /// How many messages fit, in all queues and states together. The default is 16,384, and the most is 16,777,071.
    pub fn capacity(mut self, messages: usize) -> Self {
        self.capacity = messages;
        self
    }

    /// Bytes in a slot, rounded up to 64, up to 1 MiB. A message that needs no more than this less 64
    /// stays in its slot, which is fastest. The default is 256.
    pub fn slot_size(mut self, bytes: usize) -> Self {
        self.slot_size = bytes;
        self
    }

    /// Bytes for the messages that do not fit in a slot, up to 1 TiB. The default is 16 MiB.
    pub fn heap(mut self, bytes: usize) -> Self {
        self.heap = bytes;
        self
    }

    /// How many handles can be open at once, from 2 to 2,048. Each open store, producer, consumer and
    /// listener is one. The default is 256.
    pub fn peers(mut self, peers: usize) -> Self {
        self.peers = peers;
        self
    }

    /// The file's permissions, whatever the umask. The default is `0o600`.
    pub fn mode(mut self, mode: u32) -> Self {
        self.mode = mode;
        self
    }

    /// A queue that the store must have. A new file appears with it already there.
    pub fn queue(mut self, name: impl Into<String>, options: QueueOptions) -> Self {
        self.queues.push((name.into(), options));
        self
    }

    /// Whether a background thread does the housekeeping. Without one, call [`Store::maintain`](crate::Store::maintain).
    pub fn janitor(mut self, janitor: bool) -> Self {
        self.janitor = janitor;
        self
    }

    /// Whether to touch every page on opening, so that no later call waits for a first use. No byte changes.
    pub fn prefault(mut self, prefault: bool) -> Self {
        self.prefault = prefault;
        self
    }

    /// Whether to lock the file, as long as it is on opening, in memory. `RLIMIT_MEMLOCK` must allow that.
    pub fn mlock(mut self, mlock: bool) -> Self {
        self.mlock = mlock;
        self
    }

    /// Whether to open the store only to look at it. That needs no right to write the file, and works on a read-only
    /// mount, on a full disk, and while others use the store.
    ///
    /// Counting, listing, `peek` and `get` work. Any call that would write gives [`Error::ReadOnly`]. Nothing is
    /// recovered or rebuilt, so a dead holder's messages show as in flight, and those that are due as delayed, until
    /// some process opens the store in the usual way.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("q");
    /// quoit::Queue::open_or_create(&path)?.producer()?.push("a")?;
    /// let queue = quoit::Store::options().read_only(true).open(&path)?.queue("default")?;
    /// assert_eq!(queue.peek()?.unwrap().body(), b"a");
    /// assert!(queue.producer().is_err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.read_only = read_only;
        self
    }

    pub(crate) fn geometry(&self) -> Result<Geometry> {
        Error::limit("the heap", self.heap, 1 << 40)?;
        if self.mode > 0o777 || self.mode & 0o600 != 0o600 {
            return Err(Error::Invalid(format!(
                "the mode is {:#o}, and must be at most 0o777 and let the owner read and write",
                self.mode
            )));
        }
        Geometry::new(Sizes::standard(self.capacity as u64, self.slot_size as u64, self.heap as u64, self.peers as u64))
            .map_err(Error::Invalid)
    }
}
