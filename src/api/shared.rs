//! What all handles to one open store share, and a handle's entry in the peer table.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use super::open::sync_failed;
use super::options::check_name;
use super::schedule::Schedule;
use crate::engine::ops::pin::Withheld;
use crate::engine::parts::actor::Actor;
use crate::engine::{Arena, Fault};
use crate::error::{Error, Result};
use crate::format::directory::Role;
use crate::os::alert;
use crate::os::fork::Generation;
use crate::os::mapped::Mapped;

/// Heap bytes that a body must leave, so that the largest still fits with a born host or as an update.
const HEADROOM: usize = 128;

/// The longest that a call waits for a consumer which is paused in the very act of taking or finishing its message.
const WITHHELD_PATIENCE: Duration = Duration::from_secs(1);

/// An attachment to a store.
#[derive(Debug)]
pub(crate) struct Shared {
    pub arena: Arena<Mapped>,
    pub generation: Generation,
    /// The born host of messages that do not name one.
    pub home_host: String,
    /// Whether the file was deleted or replaced at the last look. Relaxed: it guards no data.
    gone: AtomicBool,
}

impl Shared {
    pub fn new(arena: Arena<Mapped>, home_host: String) -> Self {
        Self { arena, generation: Generation::current(), home_host, gone: AtomicBool::new(false) }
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
        Ok(if arena.mem.is_writable() {
            arena.directory().queues().collect()
        } else {
            arena.directory().declared().collect()
        })
    }

    pub fn max_body(&self) -> usize {
        let geo = &self.arena.geo;
        geo.heap_bytes().saturating_sub(HEADROOM).max(geo.inline_bytes()).min(u32::MAX as usize)
    }

    /// The error for a fault in storing `size` bytes.
    #[cold]
    pub fn error(&self, fault: Fault, size: usize) -> Error {
        match fault {
            Fault::Full => Error::Full,
            Fault::Lost => Error::Lost,
            Fault::TooLarge => Error::TooLarge { what: "the message", size, limit: self.max_body() },
            Fault::Sync(errno) => sync_failed(errno),
        }
    }

    /// Repeats `attempt` while its message is withheld.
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
            std::thread::sleep(waited / 4);
        }
    }

    /// Whether both are attached to one file.
    pub fn is_same_file(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.arena.mem.file().inode == other.arena.mem.file().inode
    }

    /// Touches every page of the file, locks it in memory, both or neither.
    pub fn warm(&self, prefault: bool, mlock: bool) -> Result<()> {
        let arena = self.arena()?;
        let words = arena.geo.file_words(arena.mem.count_areas());
        if prefault {
            arena.mem.mapping.prefault(words, !arena.on_disk);
        }
        if mlock {
            let path = &arena.mem.file().path;
            arena.mem.mapping.lock(words).map_err(Error::io("lock in memory (see `ulimit -l`)", path))?;
        }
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
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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
        check_name("a consumer's name", name)?;
        let arena = shared.writer()?;
        let limit = arena.geo.sizes().peers as usize;
        let peer = arena.membership().join(role, name, std::process::id()).ok_or(Error::TooManyPeers { limit })?;
        let joined = Self::at(shared, peer);
        if arena.on_disk && role != Role::Listener {
            arena.mem.prepare_sync(peer)?;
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
    pub fn roving<T>(&self, work: impl FnOnce(&Arena<Mapped>, &mut Actor) -> T) -> Result<T> {
        let arena = self.shared.writer()?;
        Ok(work(arena, &mut lock(&self.roving)))
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        if let Ok(arena) = self.shared.writer() {
            arena.membership().leave(self.number);
        }
    }
}
