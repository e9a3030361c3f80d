//! A store: one file, and the queues in it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use super::background::Duty;
use super::check::{Check, check};
use super::growth::Resize;
use super::janitor::{Housekeeper, Janitor};
use super::open::{self, Recovery, declare_queue};
use super::options::StoreOptions;
use super::relay::Relay;
use super::shared::{Peer, Shared};
use super::stats::{Stats, count};
use super::syncer::Syncer;
use crate::error::{Error, Result};
use crate::format::directory::Role;

#[derive(Debug)]
struct Inner {
    _janitor: Option<Duty>,
    relay: Relay,
    syncer: Syncer,
    housekeeper: Arc<Housekeeper>,
    recovery: Recovery,
}

/// An open store: one file, whose named queues share its slots and heap.
///
/// Cloning is cheap. The file is closed when the last clone, and the last handle made from it, is dropped.
///
/// ```
/// use quoit::Store;
/// # let dir = tempfile::tempdir()?;
/// # let path = dir.path().join("jobs.quoit");
///
/// let store = Store::options().capacity(65_536).open_or_create(&path)?;
/// store.create_queue("thumbnails")?.producer()?.push("cat.png")?;
///
/// let again = Store::open(&path)?;
/// assert_eq!(again.queue("thumbnails")?.stats()?.ready, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Store(Arc<Inner>);

impl StoreOptions {
    /// Opens an existing store, and adds any of the queues given that it lacks.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Store> {
        let path = path.as_ref();
        let (arena, preamble, recovery) = if self.read_only {
            let (arena, preamble) = open::attach_read_only(path, |_| {})?;
            (arena, preamble, Recovery::default())
        } else {
            let (arena, preamble, recovery) = open::attach(path)?;
            let dead_peers = arena.membership().recover_dead() as u64;
            (arena, preamble, Recovery { dead_peers, ..recovery })
        };
        let shared = Arc::new(Shared::new(arena, preamble.host));
        if !self.read_only {
            self.queues.iter().try_for_each(|(name, options)| open::check_queue(&shared.arena, name, *options))?;
            // It grows before it joins, since peers may be what it lacks.
            let (arena, most) = (&shared.arena, self.sizes.max_size.flatten());
            let is_larger = |most: &u64| *most > arena.regions().max_size().max(8 * arena.regions().words() as u64);
            Resize { max_size: most.filter(is_larger).map(Some), ..self.sizes }.apply(arena, 0)?;
        }
        let (peer, actor) =
            if self.read_only { Peer::outside(&shared) } else { Peer::join(&shared, Role::Store, "store")? };
        let arena = &shared.arena;
        for (name, options) in &self.queues {
            declare_queue(arena, actor.number(), name, *options)?;
        }
        shared.keep_warm(self.prefault, self.mlock)?;
        let housekeeper = Arc::new(Housekeeper::new(peer, actor));
        if !self.read_only {
            housekeeper.maintain()?;
        }
        let janitor = (self.janitor && !self.read_only).then(|| Janitor::start(&housekeeper)).transpose()?;
        Ok(Store::of(housekeeper, janitor, recovery))
    }

    /// Makes a new store. The file appears whole or not at all, and never replaces another.
    pub fn create(&self, path: impl AsRef<Path>) -> Result<Store> {
        open::create(path.as_ref(), self)?;
        self.open(path)
    }

    /// Opens the store, making it if there is no such file. Any number of processes may do this at once.
    pub fn open_or_create(&self, path: impl AsRef<Path>) -> Result<Store> {
        let path = path.as_ref();
        match self.open(path) {
            Err(Error::NotFound { .. }) => match self.create(path) {
                Err(Error::AlreadyExists { .. }) => self.open(path),
                created => created,
            },
            opened => opened,
        }
    }
}

impl Store {
    /// The default options, to change before opening or making a store.
    pub fn options() -> StoreOptions {
        StoreOptions::default()
    }

    /// Opens an existing store.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::options().open(path)
    }

    /// Opens a store, making it with the default sizes and no queues if there is no such file.
    pub fn open_or_create(path: impl AsRef<Path>) -> Result<Self> {
        Self::options().open_or_create(path)
    }

    /// Verifies every invariant and checksum of the store at `path`, without writing to it.
    /// `progress` is told how many slots are done, of how many.
    pub fn check(path: impl AsRef<Path>, progress: impl FnMut(u64, u64)) -> Result<Check> {
        check(path.as_ref(), progress)
    }

    /// A handle with no janitor, on a store that is being made.
    pub(crate) fn unattended(shared: &Arc<Shared>) -> Result<Self> {
        let (peer, actor) = Peer::join(shared, Role::Store, "store")?;
        Ok(Self::of(Arc::new(Housekeeper::new(peer, actor)), None, Recovery::default()))
    }

    fn of(housekeeper: Arc<Housekeeper>, janitor: Option<Duty>, recovery: Recovery) -> Self {
        let (relay, syncer) = (Relay::new(&housekeeper), Syncer::new(&housekeeper));
        Self(Arc::new(Inner { _janitor: janitor, relay, syncer, housekeeper, recovery }))
    }

    pub(crate) fn peer(&self) -> &Peer {
        &self.0.housekeeper.peer
    }

    pub(crate) fn housekeeper(&self) -> &Housekeeper {
        &self.0.housekeeper
    }

    /// Finds whether `count` more handles could be made now, by taking their peers for a moment.
    pub(crate) fn try_peers(&self, count: usize) -> Result<()> {
        let limit = self.shared().arena()?.now().sizes().peers as usize;
        if count >= limit && self.max_size().is_none() {
            return Err(Error::TooManyPeers { limit });
        }
        let peer = |_| Peer::join(self.shared(), Role::Consumer, "trial").map(|joined| joined.0);
        (0..count).map(peer).collect::<Result<Vec<_>>>().map(drop)
    }

    pub(crate) fn relay(&self) -> &Relay {
        &self.0.relay
    }

    #[cfg_attr(not(feature = "async"), allow(dead_code, reason = "only futures leave their syncs to it"))]
    pub(crate) fn syncer(&self) -> &Syncer {
        &self.0.syncer
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.peer().shared
    }

    /// The path that it was opened by. For a store that has none, or was opened by a descriptor, this is `/proc/self/fd/N`.
    pub fn path(&self) -> &Path {
        &self.shared().arena.mem.file().path
    }

    /// How many messages fit, in all queues and states together.
    pub fn capacity(&self) -> usize {
        self.shared().arena.now().capacity() as usize
    }

    /// The capacity that it was made with. The room that each queue takes follows from this.
    pub fn first_capacity(&self) -> usize {
        self.shared().arena.geo.sizes().capacity as usize
    }

    /// Bytes in a slot.
    pub fn slot_size(&self) -> usize {
        self.shared().arena.geo.sizes().slot_size as usize
    }

    /// How many de-duplication keys and grouped messages fit together. That is none until the first comes. The table then grows
    /// by itself: up to the [maximum size](Store::max_size), or with none to 1,048,576 or four times the capacity.
    pub fn keys(&self) -> usize {
        self.shared().arena.now().keys() as usize
    }

    /// How many open stores, producers, consumers and listeners it can have at once.
    pub fn peers(&self) -> usize {
        self.shared().arena.now().sizes().peers as usize
    }

    /// Bytes in the heap.
    pub fn heap_size(&self) -> usize {
        self.shared().arena.now().heap_bytes()
    }

    /// The size in bytes up to which the file grows by itself, if it does.
    pub fn max_size(&self) -> Option<u64> {
        Some(self.shared().arena.regions().max_size()).filter(|&bytes| bytes != 0)
    }

    /// Bytes that the store takes in its file.
    pub fn file_size(&self) -> u64 {
        8 * self.shared().arena.regions().words() as u64
    }

    /// Makes the store larger while it is in use. Every other process follows by itself.
    ///
    /// A size that is below the store's, or that the filesystem has no room for, is an error and changes nothing.
    /// A store can grow 127 times, and each of its sizes counts separately.
    pub fn resize(&self, sizes: Resize) -> Result<()> {
        let (shared, arena) = (self.shared(), self.shared().writer()?);
        shared.still_there()?;
        sizes.refuse_shrinking(arena)?;
        sizes.apply(arena, self.peer().roving_number())?;
        shared.warm()
    }

    /// Refuses the sizes that [`resize`](Store::resize) would on any filesystem, and changes nothing. It works on a read-only store.
    pub fn check_resize(&self, sizes: Resize) -> Result<()> {
        let arena = self.shared().arena()?;
        sizes.refuse_shrinking(arena)?;
        sizes.plan(arena).map(drop)
    }

    /// The file's permissions now, such as `0o600`.
    pub fn mode(&self) -> Result<u32> {
        let stat = self.shared().arena.mem.file().file.metadata().map_err(Error::io("inspect", self.path()))?;
        Ok(stat.mode() & 0o777)
    }

    /// Whether it was opened [read-only](StoreOptions::read_only).
    pub fn is_read_only(&self) -> bool {
        !self.shared().arena.mem.is_writable()
    }

    /// The largest body that can be pushed: a little under the size that the heap has, or may grow to by itself. Headers take from it.
    pub fn max_body(&self) -> usize {
        self.shared().max_body()
    }

    /// Whether the file is on a disk, so that pushes are persistent unless they say otherwise.
    pub fn is_durable(&self) -> bool {
        self.shared().arena.on_disk
    }

    /// What opening had to put right.
    pub fn recovery(&self) -> Recovery {
        self.0.recovery
    }

    /// The sizes of all queues together. It reads every slot.
    pub fn stats(&self) -> Result<Stats> {
        Ok(count(self.shared().arena()?, |_| true))
    }

    /// Does the janitor's work now: gives back dead peers' messages, ends leases, serves timers, puts totals
    /// right, clears deleted queues, and notices if the file has been deleted or replaced.
    pub fn maintain(&self) -> Result<()> {
        self.0.housekeeper.maintain()
    }

    /// Puts everything on the disk, finishes included. It does nothing on tmpfs.
    pub fn sync(&self) -> Result<()> {
        let shared = self.shared();
        shared.writer()?.disk().sync(self.peer().roving_number(), None).map_err(|fault| shared.error(fault, 0))?;
        shared.still_there()
    }
}
