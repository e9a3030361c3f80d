//! The peer table: an entry for each open store, producer, consumer and listener.

use super::put;
use crate::engine::Machine;
use crate::engine::machine::Pair;
use crate::format::bits::{pack, unpack_text};
use crate::format::directory::{NAME_WORDS, Role, peer};
use crate::format::header;

view! {
    /// The peer table.
    Peers, peers
}

impl<'a, M: Machine> Peers<'a, M> {
    /// The numbers of all entries, used or not.
    pub fn numbers(self) -> std::ops::Range<u16> {
        0..self.arena.now().sizes().peers as u16
    }

    /// How many entries may be in use.
    #[inline]
    pub fn seen(self) -> u16 {
        let seen = self.arena.mem.load(header::PEERS_SEEN, Pair::Directory);
        let is_known = seen <= self.arena.geo.sizes().peers || seen <= self.arena.geo.known().sizes().peers;
        if is_known { seen as u16 } else { self.numbers().end }
    }

    /// The actors of those entries, in rising order.
    pub fn actors(self) -> std::ops::Range<u16> {
        0..2 * self.seen()
    }

    fn role(self, peer: u16) -> u64 {
        self.arena.mem.load(self.arena.geo.peer(peer) + peer::ROLE, Pair::Directory)
    }

    /// Whether an entry is in use, alive or not.
    pub fn is_taken(self, peer: u16) -> bool {
        self.role(peer) != 0
    }

    /// Whether an entry is in use for `role`.
    pub fn has_role(self, peer: u16, role: Role) -> bool {
        self.role(peer) == role as u64
    }

    /// The entries that are in use.
    pub fn taken(self) -> impl Iterator<Item = u16> + use<'a, M> {
        (0..self.seen()).filter(move |&peer| self.is_taken(peer))
    }

    /// Those that are in use for `role`.
    pub fn in_role(self, role: Role) -> impl Iterator<Item = u16> + use<'a, M> {
        (0..self.seen()).filter(move |&peer| self.has_role(peer, role))
    }

    /// The queue of each listener, or `None` for one that listens to all.
    pub fn listeners(self) -> impl Iterator<Item = Option<u16>> + use<'a, M> {
        let word = move |peer| self.arena.mem.load(self.arena.geo.peer(peer) + peer::PID, Pair::Relaxed);
        self.in_role(Role::Listener).map(move |peer| ((word(peer) >> 32) as u16).checked_sub(1))
    }

    /// Takes the lock of an entry that is free or dead. `None` if all are alive.
    pub fn lock_any(self) -> Option<u16> {
        let mem = &self.arena.mem;
        let number = self.numbers().find(|&peer| mem.lock_peer(peer))?;
        let mut seen = mem.load(header::PEERS_SEEN, Pair::Directory);
        while seen <= number.into() {
            seen = mem.cas(header::PEERS_SEEN, seen, u64::from(number) + 1, Pair::Directory).err().unwrap_or(u64::MAX);
        }
        Some(number)
    }

    /// Fills in an entry whose lock the caller has. A listener may be for one `queue`.
    pub fn occupy(self, peer: u16, (role, queue): (Role, Option<u16>), name: &str, pid: u32) {
        let (mem, at) = (&self.arena.mem, self.arena.geo.peer(peer));
        mem.store(at + peer::PID, queue.map_or(0, |queue| u64::from(queue) + 1) << 32 | u64::from(pid), Pair::Relaxed);
        mem.store_many(at + peer::NAME, pack::<NAME_WORDS>(name.as_bytes()));
        mem.store(at + peer::ROLE, role as u64, Pair::Directory);
    }

    /// Frees an entry whose lock the caller has.
    pub fn vacate(self, peer: u16) {
        self.arena.mem.store(self.arena.geo.peer(peer) + peer::ROLE, 0, Pair::Directory);
    }

    /// The name and process id of the peer that `actor` belongs to.
    pub fn describe(self, actor: u16) -> Option<(String, u32)> {
        let (mem, at) = (&self.arena.mem, self.arena.geo.peer(Some(actor / 2).filter(|&peer| peer < self.seen())?));
        let name = unpack_text(&mem.load_many::<NAME_WORDS>(at + peer::NAME));
        Some((name, mem.load(at + peer::PID, Pair::Relaxed) as u32))
    }

    /// For a rebuild: frees every entry.
    pub fn reset(self) {
        put(&self.arena.mem, header::PEERS_SEEN, 0);
        self.numbers().for_each(|peer| put(&self.arena.mem, self.arena.geo.peer(peer) + peer::ROLE, 0));
    }

    /// For a migration: fills in an entry. Entries come in rising order.
    pub fn restore(self, peer: u16, role: Role, name: &str, pid: u32) {
        put(&self.arena.mem, header::PEERS_SEEN, u64::from(peer) + 1);
        self.occupy(peer, (role, None), name, pid);
    }
}
