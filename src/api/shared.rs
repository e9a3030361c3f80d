//! What all handles to one open store share, and a handle's entry in the peer table.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, TryLockError};
use std::time::{Duration, Instant};

use super::growth::{allowed, double};
use super::options::check_name;
use super::schedule::Schedule;
use crate::engine::ops::pin::Withheld;
use crate::engine::parts::actor::Actor;
use crate::engine::{Arena, Fault};
use crate::error::{Error, Result};
use crate::format::directory::Role;
use crate::format::steps::{Dimension, STEPS};
use crate::os::alert;
use crate::os::file::random;
use crate::os::fork::Generation;
use crate::os::mapped::Mapped;
use crate::os::syncs::User;

/// Heap bytes that a body must leave, so that the largest still fits with a born host or as an update.
const HEADROOM: usize = 128;

/// The longest that a call waits for a consumer which is paused in the very act of taking or finishing its message.
const WITHHELD_PATIENCE: Duration = Duration::from_secs(1);

/// What is done to keep the file's pages at hand.
#[derive(Debug, Default)]
struct Warmth {
    prefault: bool,
    mlock: bool,
    /// How many words that has been done for.
    words: usize,
}

/// An attachment to a store.
#[derive(Debug)]
pub(crate) struct Shared {
    pub arena: Arena<Mapped>,
    pub generation: Generation,
    /// The born host of messages that do not name one.
    pub home_host: String,
    /// Whether the file was deleted or replaced at the last look. Relaxed: it guards no data.
    gone: AtomicBool,
    warmth: Mutex<Warmth>,
}

impl Shared {
    pub fn new(arena: Arena<Mapped>, home_host: String) -> Self {
        Self {
            arena,
            generation: Generation::current(),
            home_host,
            gone: AtomicBool::new(false),
            warmth: Mutex::default(),
        }
    }

    /// The arena, unless this process is a forked child.
    #[inline(always)]
    pub fn arena(&self) -> Result<&Arena<Mapped>> {
        if self.generation.is_inherited() { Err(Error::Forked) } else { Ok(&self.arena) }
    }

    /// The arena, for a call that writes.
    #[inline]
    pub fn writer(&self) -> Result<&Arena<Mapped>> {
        let arena = self.arena()?;
        if arena.mem.is_writable() { Ok(arena) } else { Err(Error::ReadOnly { path: arena.mem.file().path.clone() }) }
    }

    /// The numbers of the queues, oldest first.
    pub fn queues(&self) -> Result<Vec<u16>> {
        let arena = self.arena()?;
        let directory = arena.directory();
        let mut queues: Vec<u16> =
            if arena.mem.is_writable() { directory.queues().collect() } else { directory.declared().collect() };
        queues.sort_by_cached_key(|&queue| directory.born(queue));
        Ok(queues)
    }

    pub fn max_body(&self) -> usize {
        let (geo, blocks) = (&self.arena.geo, allowed(&self.arena, Dimension::Blocks, u64::MAX));
        // A body that fills a heap which has grown lies in pieces.
        let links = if blocks == geo.sizes().blocks { 0 } else { 8 * STEPS };
        let heap = (blocks * geo.sizes().block_size) as usize;
        let most = heap
            .saturating_sub(HEADROOM + links)
            .max(((geo.sizes().blocks * geo.sizes().block_size) as usize).saturating_sub(HEADROOM));
        most.max(geo.inline_bytes()).min(u32::MAX as usize)
    }

    /// The error for a fault in storing `size` bytes.
    #[cold]
    pub fn error(&self, fault: Fault, size: usize) -> Error {
        match fault {
            Fault::Full | Fault::Limit(_) | Fault::Keys(_) => Error::Full,
            Fault::Closed(queue) => Error::Closed { queue: self.arena.directory().name(queue) },
            Fault::Deleted(queue) => Error::Deleted { queue: self.arena.directory().name(queue) },
            Fault::Lost => Error::Lost,
            Fault::TooLarge => Error::TooLarge { what: "the message", size, limit: self.max_body() },
            Fault::Sync(errno) => Error::sync_failed(errno),
        }
    }

    /// Repeats `attempt` while its message is withheld, or its queue has another editor.
    pub fn patiently<T>(&self, mut attempt: impl FnMut() -> Result<Result<T, Withheld>>) -> Result<T> {
        let mut since = None;
        loop {
            if let Ok(done) = attempt()? {
                return Ok(done);
            }
            let waited = since.get_or_insert_with(Instant::now).elapsed();
            if waited >= WITHHELD_PATIENCE {
                return Err(Error::TimedOut);
            }
            self.arena.membership().recover_dead();
            // Two editors that meet both give way, so they must not come back together.
            std::thread::sleep((waited / 4).mul_f32(0.5 + f32::from(random().unwrap_or(0) as u8) / 256.0));
        }
    }

    /// Whether both are attached to one file.
    pub fn is_same_file(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.arena.mem.file().inode == other.arena.mem.file().inode
    }

    /// From now on, touches every page of the file, locks it in memory, both or neither.
    pub fn keep_warm(&self, prefault: bool, mlock: bool) -> Result<()> {
        self.arena()?;
        let mut warmth = lock(&self.warmth);
        if (prefault && !warmth.prefault) || (mlock && !warmth.mlock) {
            let mut warmer = Warmth { prefault: prefault || warmth.prefault, mlock: mlock || warmth.mlock, words: 0 };
            self.extend(&mut warmer)?;
            *warmth = warmer;
        }
        Ok(())
    }

    /// Does that for the pages that the file has gained.
    pub fn warm(&self) -> Result<()> {
        self.arena()?;
        self.extend(&mut lock(&self.warmth))
    }

    /// The same, unless another thread is at it.
    pub fn try_warm(&self) -> Result<()> {
        try_lock(&self.warmth).map_or(Ok(()), |mut warmth| self.extend(&mut warmth))
    }

    fn extend(&self, Warmth { prefault, mlock, words }: &mut Warmth) -> Result<()> {
        if !(*prefault || *mlock) {
            return Ok(());
        }
        let (arena, end) = (&self.arena, self.arena.regions().words());
        if *prefault && *words < end {
            arena.mem.mapping.prefault(*words..end, !arena.on_disk);
        }
        if *mlock && *words < end {
            let path = &arena.mem.file().path;
            arena.mem.mapping.lock(*words..end).map_err(Error::io("lock in memory (see `ulimit -l`)", path))?;
        }
        *words = end;
        Ok(())
    }

    /// Fails if the file has been deleted or replaced. Costs system calls.
    #[cold]
    pub fn still_there(&self) -> Result<()> {
        let file = self.arena.mem.file();
        let gone = file.is_replaced();
        if gone != self.seems_gone() {
            self.gone.store(gone, Ordering::Relaxed);
            alert::raise();
        }
        if gone { Err(Error::Replaced { path: file.path.clone() }) } else { Ok(()) }
    }

    /// Whether the file was gone when someone last looked, as the janitor does in each round.
    #[inline(always)]
    pub fn seems_gone(&self) -> bool {
        self.gone.load(Ordering::Relaxed)
    }

    /// Whether this is the process that opened the store, and its file seems to be there.
    pub fn is_calm(&self) -> bool {
        !self.generation.is_inherited() && !self.seems_gone()
    }

    /// Like [`Shared::still_there`], but it looks only if the file seems gone.
    #[inline(always)]
    pub fn lately_there(&self) -> Result<()> {
        if self.seems_gone() { self.still_there() } else { Ok(()) }
    }
}

/// Locks a mutex whose contents are whole between any two statements.
#[inline(always)]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The same, unless it is held. It never waits, and so never makes the holder wake anyone.
pub(crate) fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// The same, unless it stays held for some microseconds. The background thread serves every store, so it waits for no caller.
pub(crate) fn lock_soon<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    const TRIES: usize = 1000;
    (0..TRIES).find_map(|_| {
        std::hint::spin_loop();
        try_lock(mutex)
    })
}

/// An entry of the peer table. Dropping it gives back whatever its actors still hold.
#[derive(Debug)]
pub(crate) struct Peer {
    pub shared: Arc<Shared>,
    number: u16,
    /// The odd actor, for work from any thread.
    roving: Mutex<Actor>,
    /// Deliveries that count against a consumer's cap. Relaxed: it guards no data.
    pub held: AtomicUsize,
    /// Set for a worker whose deliveries are retried when they are dropped, to its own schedule if it has one.
    pub retries: OnceLock<Option<Schedule>>,
}

impl Peer {
    /// Joins the peer table. Also returns the even actor, for the handle's own thread.
    pub fn join(shared: &Arc<Shared>, role: Role, name: &str) -> Result<(Self, Actor)> {
        Self::join_for(shared, (role, None), name)
    }

    /// The same, for a listener that may be for one queue.
    pub fn join_for(shared: &Arc<Shared>, (role, queue): (Role, Option<u16>), name: &str) -> Result<(Self, Actor)> {
        check_name("a consumer's name", name)?;
        let arena = shared.writer()?;
        let peer = loop {
            let seen = arena.now();
            match arena.membership().join_for((role, queue), name, std::process::id()) {
                Some(peer) => break peer,
                None if double(arena, 0, seen, (Dimension::Peers, 1))? => {}
                None => return Err(Error::TooManyPeers { limit: seen.sizes().peers as usize }),
            }
        };
        let joined = Self::at(shared, peer);
        if arena.on_disk && role != Role::Listener {
            if role == Role::Store {
                arena.mem.prepare_sync(User::Background)?;
            }
            arena.mem.prepare_sync(User::Peer(peer))?;
            arena.rounds().enrol(peer);
        }
        Ok(joined)
    }

    /// What a read-only store has instead of an entry. It is not in the table, and its actors are never let to act.
    pub fn outside(shared: &Arc<Shared>) -> (Self, Actor) {
        Self::at(shared, 0)
    }

    fn at(shared: &Arc<Shared>, number: u16) -> (Self, Actor) {
        let roving = Mutex::new(Actor::new(&shared.arena, 2 * number + 1));
        let peer = Self { shared: shared.clone(), number, roving, held: AtomicUsize::new(0), retries: OnceLock::new() };
        (peer, Actor::new(&shared.arena, 2 * number))
    }

    /// The number of the odd actor.
    pub const fn roving_number(&self) -> u16 {
        2 * self.number + 1
    }

    /// Runs `work` as the odd actor. It must not call the user's code.
    #[inline(always)]
    pub fn roving<T>(&self, work: impl FnOnce(&Arena<Mapped>, &mut Actor) -> T) -> Result<T> {
        let arena = self.shared.writer()?;
        Ok(work(arena, &mut lock(&self.roving)))
    }

    /// The odd actor, unless another thread keeps it.
    pub fn try_roving(&self) -> Option<MutexGuard<'_, Actor>> {
        lock_soon(&self.roving)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        if let Ok(arena) = self.shared.writer() {
            arena.membership().leave(self.number);
        }
    }
}
