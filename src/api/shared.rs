//! What all handles to one open store share, and a handle's seat in the peer table.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::open::sync_failed;
use super::options::check_name;
use super::schedule::Schedule;
use crate::error::{Error, Result};
use crate::format::directory::Role;
use crate::os::fork::Generation;
use crate::os::mapped::Mapped;
use crate::protocol::inflight::Actor;
use crate::protocol::{Core, Fault};

/// Heap bytes that a body must leave, so that the largest still fits with a born host or as an update.
const HEADROOM: usize = 128;

/// An attachment to a store.
#[derive(Debug)]
pub(crate) struct Shared {
    pub core: Core<Mapped>,
    pub generation: Generation,
    /// The born host of messages that do not name one.
    pub home_host: String,
    /// Whether the file was deleted or replaced at the last look. Relaxed: it guards no data.
    gone: AtomicBool,
}

impl Shared {
    pub fn new(core: Core<Mapped>, home_host: String) -> Self {
        Self { core, generation: Generation::current(), home_host, gone: AtomicBool::new(false) }
    }

    /// The protocol, unless this process is a forked child.
    #[inline(always)]
    pub fn core(&self) -> Result<&Core<Mapped>> {
        if self.generation.is_inherited() { Err(Error::Forked) } else { Ok(&self.core) }
    }

    /// The protocol, for a call that writes.
    #[inline]
    pub fn writer(&self) -> Result<&Core<Mapped>> {
        let core = self.core()?;
        if core.mem.is_writable() { Ok(core) } else { Err(Error::ReadOnly { path: core.mem.file().path.clone() }) }
    }

    /// The numbers of the queues, oldest first.
    pub fn queues(&self) -> Result<Vec<u8>> {
        let core = self.core()?;
        Ok(if core.mem.is_writable() { core.queues().collect() } else { core.declared_queues().collect() })
    }

    pub fn max_body(&self) -> usize {
        let geo = &self.core.geo;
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

    /// Whether both are attached to one file.
    pub fn is_same_file(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.core.mem.file().inode == other.core.mem.file().inode
    }

    /// Touches every page of the file, locks it in memory, both or neither.
    pub fn warm(&self, prefault: bool, mlock: bool) -> Result<()> {
        let core = self.core()?;
        let words = core.geo.file_words(core.mem.count_areas());
        if prefault {
            core.mem.mapping.prefault(words, !core.on_disk);
        }
        if mlock {
            let path = &core.mem.file().path;
            core.mem.mapping.lock(words).map_err(Error::io("lock in memory (see `ulimit -l`)", path))?;
        }
        Ok(())
    }

    /// Fails if the file has been deleted or replaced. Costs system calls.
    #[cold]
    pub fn still_there(&self) -> Result<()> {
        let file = self.core.mem.file();
        let gone = file.is_replaced();
        if gone != self.seems_gone() {
            self.gone.store(gone, Ordering::Relaxed);
        }
        if gone { Err(Error::Replaced { path: file.path.clone() }) } else { Ok(()) }
    }

    /// Whether the file was gone when someone last looked, as the janitor does in each round.
    #[inline(always)]
    pub fn seems_gone(&self) -> bool {
        self.gone.load(Ordering::Relaxed)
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
pub(crate) struct Seat {
    pub shared: Arc<Shared>,
    peer: u16,
    /// The odd actor, for work from any thread.
    roving: Mutex<Actor>,
    /// Deliveries that count against a consumer's cap. Relaxed: it guards no data.
    pub held: AtomicUsize,
    /// Set for a worker whose deliveries are retried when they are dropped, to its own schedule if it has one.
    pub retries: OnceLock<Option<Schedule>>,
}

impl Seat {
    /// Joins the peer table. Also returns the even actor, for the handle's own thread.
    pub fn join(shared: &Arc<Shared>, role: Role, name: &str) -> Result<(Self, Actor)> {
        check_name("a consumer's name", name)?;
        let core = shared.writer()?;
        let limit = core.geo.sizes().peers as usize;
        let peer = core.join(role, name, std::process::id()).ok_or(Error::TooManyPeers { limit })?;
        let seated = Self::at(shared, peer);
        if core.on_disk && role != Role::Listener {
            core.mem.prepare_sync(peer)?;
        }
        Ok(seated)
    }

    /// What a read-only store has instead of a seat. It is not in the table, and its actors are never let to act.
    pub fn outside(shared: &Arc<Shared>) -> (Self, Actor) {
        Self::at(shared, 0)
    }

    fn at(shared: &Arc<Shared>, peer: u16) -> (Self, Actor) {
        let roving = Mutex::new(shared.core.actor(2 * peer + 1));
        let seat = Self { shared: shared.clone(), peer, roving, held: AtomicUsize::new(0), retries: OnceLock::new() };
        (seat, shared.core.actor(2 * peer))
    }

    /// The number of the odd actor.
    pub const fn roving_number(&self) -> u16 {
        2 * self.peer + 1
    }

    /// Runs `work` as the odd actor. It must not call the user's code.
    pub fn roving<T>(&self, work: impl FnOnce(&Core<Mapped>, &mut Actor) -> T) -> Result<T> {
        let core = self.shared.writer()?;
        Ok(work(core, &mut lock(&self.roving)))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if let Ok(core) = self.shared.writer() {
            core.part(self.peer);
        }
    }
}
