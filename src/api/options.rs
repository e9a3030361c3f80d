//! How to make or open a store.

use super::growth::Resize;
use super::settings::QueueOptions;
use crate::error::{Error, Result};
use crate::format::directory::MAX_NAME;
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

/// How to make or open a store. Start from [`Store::options`](crate::Store::options).
///
/// An existing store [grows](crate::Store::resize) to any capacity, heap, peers or maximum size that is given and is larger than
/// its own. The slot size and the mode matter only if the file is made.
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
    pub(crate) sizes: Resize,
    slot_size: usize,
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
            sizes: Resize::new(),
            slot_size: 256,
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
        self.sizes.capacity = Some(messages);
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
        self.sizes.heap = Some(bytes);
        self
    }

    /// How many handles can be open at once, from 2 to 2,048. Each open store, producer, consumer and
    /// listener is one. The default is 256.
    pub fn peers(mut self, peers: usize) -> Self {
        self.sizes.peers = Some(peers);
        self
    }

    /// The size in bytes up to which the file grows by itself when its slots, heap or peers run out. By default it does not.
    pub fn max_size(mut self, bytes: u64) -> Self {
        self.sizes.max_size = Some(Some(bytes));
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

    /// Whether the process's background thread does the housekeeping. If not, call [`Store::maintain`](crate::Store::maintain).
    pub fn janitor(mut self, janitor: bool) -> Self {
        self.janitor = janitor;
        self
    }

    /// Whether to touch every page on opening, and each that the file gains, so that no later call waits for a first use. No byte changes.
    pub fn prefault(mut self, prefault: bool) -> Self {
        self.prefault = prefault;
        self
    }

    /// Whether to lock the file in memory, with whatever it gains. `RLIMIT_MEMLOCK` must allow that.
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
        let Resize { capacity, heap, peers, .. } = self.sizes;
        let (capacity, heap, peers) = (capacity.unwrap_or(16_384), heap.unwrap_or(16 << 20), peers.unwrap_or(256));
        Error::limit("the heap", heap, 1 << 40)?;
        if self.mode > 0o777 || self.mode & 0o600 != 0o600 {
            return Err(Error::Invalid(format!(
                "the mode is {:#o}, and must be at most 0o777 and let the owner read and write",
                self.mode
            )));
        }
        Geometry::new(Sizes::standard(capacity as u64, self.slot_size as u64, heap as u64, peers as u64))
            .map_err(Error::Invalid)
    }
}
