//! The file as a whole: where it last lived, its syncs, and the damage that it has had.

use std::ops::Range;

use super::put;
use crate::engine::machine::Pair;
use crate::engine::rules::Rule;
use crate::engine::{Fault, Machine};
use crate::format::header;
use crate::format::record::EPOCH;

/// Where and when a store is opened.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    /// A digest of the boot.
    pub boot: u64,
    /// A digest of the boot and the file's identity. Zero stands for no file.
    pub residence: u64,
    /// A fresh random number.
    pub epoch: u64,
}

view! {
    /// The file's residence and its syncs.
    Disk, disk
}

impl<M: Machine> Disk<'_, M> {
    /// Fails if any sync has failed since the last rebuild.
    #[inline(always)]
    pub fn healthy(self) -> Result<(), Fault> {
        match self.sync_error() {
            0 => Ok(()),
            errno => Err(Fault::Sync(errno)),
        }
    }

    /// The error number of a sync that has failed since the last rebuild, or zero.
    #[inline(always)]
    pub fn sync_error(self) -> i32 {
        self.arena.mem.load(header::SYNC_ERROR, Pair::Relaxed) as i32
    }

    /// Puts `words`, or the whole store, on the disk. Peers that want this at the same time share a sync.
    #[inline(never)]
    pub fn sync(self, actor: u16, words: Option<Range<usize>>) -> Result<(), Fault> {
        if !self.arena.on_disk {
            return self.healthy();
        }
        self.arena.rounds().share(actor / 2, words, |words| self.sync_as(actor / 2, words))
    }

    /// After a failure the kernel may drop the dirty pages and report success next time, so the
    /// failure is recorded in the store and every later sync repeats it.
    fn sync_as(self, peer: u16, words: Option<Range<usize>>) -> Result<(), Fault> {
        let arena = self.arena;
        if let Err(errno) = arena.mem.sync(peer, words) {
            if !arena.obeys(Rule::RememberFailedSync) {
                return Err(Fault::Sync(errno));
            }
            arena.mem.store(header::SYNC_ERROR, errno.max(1) as u64, Pair::Relaxed);
        }
        self.healthy()
    }

    /// Syncs the whole store if `needed`, as `rule` demands.
    pub fn sync_if(self, needed: bool, actor: u16, rule: Rule) -> Result<(), Fault> {
        if needed && self.arena.obeys(rule) { self.sync(actor, None) } else { Ok(()) }
    }

    /// The epoch that a new actor gives its ids.
    pub fn epoch(self) -> u64 {
        EPOCH.get(self.arena.mem.load(header::EPOCH, Pair::Relaxed))
    }

    /// Gives later actors a new epoch. Each opener does this, since an older copy may have been written over the file.
    pub fn renew_epoch(self, site: Site) {
        if self.arena.obeys(Rule::RenewEpoch) {
            self.arena.mem.store(header::EPOCH, EPOCH.get(site.epoch), Pair::Relaxed);
        }
    }

    /// Marks a store that is new, or has been rebuilt, as living at `site`.
    pub fn settle_in(self, site: Site) {
        self.renew_epoch(site);
        self.arena.mem.store(header::BOOT, site.boot, Pair::Relaxed);
        self.arena.mem.store(header::RESIDENCE, site.residence, Pair::Relaxed);
    }

    /// Whether the store was last rebuilt, or made, for this boot and this file, and no sync has failed since.
    pub fn lives_at(self, site: Site) -> bool {
        self.arena.mem.load(header::RESIDENCE, Pair::Relaxed) == site.residence && self.healthy().is_ok()
    }

    /// Whether a rebuild or a migration has begun and not ended.
    pub fn is_moved_out(self) -> bool {
        self.arena.mem.load(header::RESIDENCE, Pair::Relaxed) == 0
    }

    /// Begins a rebuild, so that one which is cut short runs again. Says whether this is still the same boot.
    pub fn move_out(self, site: Site) -> bool {
        const PAGE_WORDS: usize = 512;
        let (arena, mem) = (self.arena, &self.arena.mem);
        put(mem, header::RESIDENCE, if arena.obeys(Rule::ResidenceLast) { 0 } else { site.residence });
        if self.healthy().is_err() && arena.obeys(Rule::RewriteAfterFailedSync) {
            // Linux may count a page that it failed to write as clean. No sync would write it.
            for at in (0..arena.regions().words()).step_by(PAGE_WORDS) {
                mem.store(at, mem.load(at, Pair::Relaxed), Pair::Relaxed);
            }
        }
        put(mem, header::SYNC_ERROR, 0);
        mem.load(header::BOOT, Pair::Relaxed) == site.boot
    }

    /// How many damaged messages have ever been found.
    pub fn damaged(self) -> u64 {
        self.arena.mem.load(header::DAMAGED, Pair::Relaxed)
    }

    /// Counts more of them.
    pub fn count_damaged(self, count: u64) {
        self.arena.mem.add(header::DAMAGED, count, Pair::Relaxed);
    }
}
