//! The engine's memory and host, for a real file.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering, compiler_fence, fence};
use std::time::Duration;

use super::copy::{copy, copy_private, copy_short};
use super::file::StoreFile;
use super::locks::{Byte, Locks};
use super::mapping::{Mapping, prefetch};
use super::syncs::{Syncs, User};
use super::{barrier, clock, holes};
use crate::engine::machine::{Barrier, Pair, Words};
use crate::engine::{Arena, Host, Memory};
use crate::error::{Error, Result};
use crate::format::inside::Inside;
use crate::format::preamble::Preamble;
use crate::format::record::FRONT_WORDS;
use crate::format::sizes::{FRONT_BYTES, MAX_PEERS};

/// The parts that the hot path does not need.
#[derive(Debug)]
struct Cold {
    file: StoreFile,
    writable: bool,
    /// Whether heavy barriers reach this process.
    registered: bool,
    locks: Locks,
    syncs: Syncs,
    /// For each peer. Relaxed: if its threads race, an older value only costs a sync.
    memos: Box<[AtomicU64]>,
}

/// A mapped store.
#[derive(Debug)]
pub struct Mapped {
    pub mapping: Mapping,
    cold: Box<Cold>,
}

impl Mapped {
    /// Maps `file`, which is at least as long as `preamble` says.
    pub fn attach(file: StoreFile, preamble: &Preamble, writable: bool) -> Result<Arena<Self>> {
        let geo = preamble.geometry.clone();
        let (len, on_disk) = (file.len().map_err(Error::io("inspect", &file.path))? as usize / 8, file.is_on_disk()?);
        let mapping =
            Mapping::new(file.contents(), len..=geo.most_words(), geo.futex_words(), writable).map_err(|cause| {
                match cause.raw_os_error() {
                    Some(libc::ENODEV | libc::EINVAL) => {
                        Error::explained("map", &file.path, cause, "its filesystem has no shared mappings")
                    }
                    _ => Error::io("map", &file.path)(cause),
                }
            })?;
        let locks = Locks::new(&file, MAX_PEERS).map_err(Error::io("open", &file.path))?;
        if writable && mapping.len() < geo.most_words() && !file.has_image() {
            locks.share(Byte::Unmapped(mapping.len())).map_err(Error::io("lock", &file.path))?;
        }
        let memos = (0..MAX_PEERS).map(|_| AtomicU64::new(0)).collect();
        let registered = writable && barrier::register();
        let cold = Box::new(Cold { file, writable, registered, locks, syncs: Syncs::new(geo.slots_end()), memos });
        let geo = geo.located(mapping.origin(), mapping.len());
        Ok(Arena { mem: Self { mapping, cold }, geo, store_id: preamble.store_id, on_disk })
    }

    pub fn file(&self) -> &StoreFile {
        &self.cold.file
    }

    /// Whether anything may be stored through the mapping.
    #[inline]
    pub fn is_writable(&self) -> bool {
        self.cold.writable
    }

    pub fn locks(&self) -> &Locks {
        &self.cold.locks
    }

    /// Opens the description for a user's syncs. One that is opened after an error may never hear of it.
    pub fn prepare_sync(&self, user: User) -> Result<()> {
        self.cold.syncs.prepare(self.file(), user).map_err(Error::io("open", &self.file().path))
    }

    /// Copies content that may be changing. A read-only attachment cannot pin, so it must not borrow.
    #[cold]
    fn copy(&self, at: usize, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.snapshot(at, &mut bytes);
        bytes
    }

    /// Borrows content.
    ///
    /// # Safety
    /// Nobody may write the bytes while the slice lives: the caller holds or has pinned their message.
    #[inline(always)]
    pub unsafe fn borrow(&self, at: usize, len: usize) -> &[u8] {
        // SAFETY: `bytes` checks the bounds, and the caller rules out writers.
        unsafe { std::slice::from_raw_parts(self.mapping.bytes(at, 0, len), len) }
    }

    /// The same for up to [`FRONT_BYTES`] in the front at `front`.
    ///
    /// # Safety
    /// As for [`Mapped::borrow`].
    #[inline(always)]
    pub unsafe fn borrow_short(&self, front: Inside, len: u32) -> &[u8] {
        debug_assert!(len as usize <= FRONT_BYTES);
        // SAFETY: the caller keeps to that length, so the bytes are among these words. It also rules out writers.
        unsafe { std::slice::from_raw_parts(self.words_inside(front)[FRONT_WORDS..].as_ptr().cast(), len as usize) }
    }

    /// The same, to write them.
    ///
    /// # Safety
    /// As for [`Mapped::borrow_mut`].
    #[inline(always)]
    #[allow(clippy::mut_from_ref, reason = "the protocol, not the borrow, makes it exclusive")]
    pub unsafe fn borrow_short_mut(&self, front: Inside, len: usize) -> &mut [u8] {
        let room = self.words_inside(front)[FRONT_WORDS..].as_ptr().cast::<u8>().cast_mut();
        // SAFETY: the bytes are among these words, which may be written through a shared reference. The caller rules out other users.
        unsafe { std::slice::from_raw_parts_mut(room, len.min(FRONT_BYTES)) }
    }

    #[inline(always)]
    fn words_inside(&self, at: Inside) -> &[AtomicU64; 10] {
        // SAFETY: `attach` locates the arena's geometry at the mapping, which covers all of its addresses. An actor or
        // a cursor is used only with the arena that it was made for.
        unsafe { self.mapping.words_at(at.bytes()) }
    }

    /// Borrows room to write in.
    ///
    /// # Safety
    /// Nobody else may write or borrow the bytes while the slice lives: the caller has reserved them. A late
    /// reader of what lay there before may still load them atomically, and then discards what it got.
    #[inline(always)]
    #[allow(clippy::mut_from_ref, reason = "the protocol, not the borrow, makes it exclusive")]
    pub unsafe fn borrow_mut(&self, at: usize, skip: usize, len: usize) -> &mut [u8] {
        // SAFETY: `bytes` checks the bounds, and the caller rules out other users.
        unsafe { std::slice::from_raw_parts_mut(self.mapping.bytes(at, skip, len), len) }
    }
}

/// `ordering` for a labelled access. The label names its partner.
#[inline(always)]
const fn order(pair: Pair, ordering: Ordering) -> Ordering {
    if matches!(pair, Pair::Relaxed) { Ordering::Relaxed } else { ordering }
}

impl Words for &[AtomicU64; 10] {
    #[inline(always)]
    fn load(self, offset: usize, pair: Pair) -> u64 {
        self[offset].load(order(pair, Ordering::Acquire))
    }

    #[inline(always)]
    fn store(self, offset: usize, value: u64, pair: Pair) {
        self[offset].store(value, order(pair, Ordering::Release));
    }

    #[inline(always)]
    fn cas(self, offset: usize, current: u64, new: u64, pair: Pair) -> Result<(), u64> {
        let (success, failure) = (order(pair, Ordering::AcqRel), order(pair, Ordering::Acquire));
        self[offset].compare_exchange(current, new, success, failure).map(drop)
    }

    #[inline(always)]
    fn write_short(self, offset: usize, bytes: &[u8]) {
        let room = &self[offset..][..FRONT_BYTES / 8];
        // SAFETY: atomics may be written through a shared reference, and the rest is as for `Mapped::write`.
        let room = unsafe {
            std::slice::from_raw_parts_mut(room.as_ptr().cast::<u8>().cast_mut(), bytes.len().min(FRONT_BYTES))
        };
        copy_short(room, bytes);
    }

    #[inline(always)]
    fn prefetch<const BYTES: usize>(self, offset: usize, write: bool) {
        prefetch::<BYTES>(self.as_ptr().cast(), offset, write);
    }
}

impl Memory for Mapped {
    #[inline(always)]
    fn load(&self, at: usize, pair: Pair) -> u64 {
        self.words(at).load(0, pair)
    }

    #[inline(always)]
    fn store(&self, at: usize, value: u64, pair: Pair) {
        self.words(at).store(0, value, pair);
    }

    #[inline(always)]
    fn cas(&self, at: usize, current: u64, new: u64, pair: Pair) -> Result<(), u64> {
        self.words(at).cas(0, current, new, pair)
    }

    #[inline(always)]
    fn words(&self, at: usize) -> impl Words {
        self.mapping.words::<10>(at)
    }

    #[inline(always)]
    fn inside(&self, at: Inside) -> impl Words {
        self.words_inside(at)
    }

    #[inline(always)]
    fn add(&self, at: usize, amount: u64, pair: Pair) -> u64 {
        self.mapping.words::<1>(at)[0].fetch_add(amount, order(pair, Ordering::AcqRel))
    }

    #[inline(always)]
    fn barrier(&self, _name: Barrier) {
        // Pairs with the other fences of the same name.
        fence(Ordering::SeqCst);
    }

    #[inline(always)]
    fn barrier_after_cas(&self, name: Barrier) {
        if cfg!(target_arch = "x86_64") {
            // A locked instruction is a full fence already; only the compiler must be held back.
            compiler_fence(Ordering::SeqCst);
        } else {
            self.barrier(name);
        }
    }

    #[inline(always)]
    fn light_barrier(&self, _name: Barrier) {
        // Pairs with `heavy_barrier`, which interrupts this thread.
        compiler_fence(Ordering::SeqCst);
    }

    #[inline(always)]
    fn read_barrier(&self, _name: Barrier) {
        // Pairs with the locked change, or the barrier of the same name, that comes before the other side's writes.
        fence(Ordering::Acquire);
    }

    #[inline(always)]
    fn load_many<const N: usize>(&self, at: usize) -> [u64; N] {
        let words = self.mapping.words::<N>(at);
        let mut values = [0; N];
        for index in 0..N {
            values[index] = words[index].load(Ordering::Relaxed);
        }
        values
    }

    #[inline(always)]
    fn store_many<const N: usize>(&self, at: usize, values: [u64; N]) {
        for (word, value) in self.mapping.words::<N>(at).iter().zip(values) {
            word.store(value, Ordering::Relaxed);
        }
    }

    #[inline(always)]
    fn write(&self, at: usize, skip: usize, bytes: &[u8]) {
        // SAFETY: the target is inside the mapping. The protocol writes only room that it has just
        // claimed, which no slice covers: so it is not `bytes` either, even if that is a borrowed body.
        let target = unsafe { self.borrow_mut(at, skip, bytes.len()) };
        copy(target, bytes);
    }

    #[inline(always)]
    fn expect(&self, (address, words): (usize, usize)) {
        prefetch::<0>(std::ptr::without_provenance(address), words, true);
        prefetch::<64>(std::ptr::without_provenance(address), words, true);
    }

    #[inline(always)]
    fn write_in_memory(&self, at: usize, [body, extension]: [&[u8]; 2]) {
        // SAFETY: as in `write`.
        let (first, second) = unsafe { self.borrow_mut(at, 0, body.len() + extension.len()) }.split_at_mut(body.len());
        copy_private(first, body);
        if !extension.is_empty() {
            copy_private(second, extension);
        }
    }

    #[inline(always)]
    fn read<R>(&self, at: usize, len: usize, view: impl FnOnce(&[u8]) -> R) -> R {
        let copy;
        view(if self.cold.writable {
            // SAFETY: the protocol reads content only as its writer, as its holder or under a pin.
            unsafe { self.borrow(at, len) }
        } else {
            copy = self.copy(at, len);
            &copy
        })
    }

    #[inline(always)]
    fn read_own<R>(&self, at: usize, len: usize, view: impl FnOnce(&[u8]) -> R) -> R {
        // SAFETY: the caller is the only writer, or holds the message, which nobody then writes.
        view(unsafe { self.borrow(at, len) })
    }

    #[inline]
    fn snapshot(&self, at: usize, out: &mut [u8]) {
        let (words, (whole, rest)) = (self.mapping.slice(at, out.len().div_ceil(8)), out.as_chunks_mut::<8>());
        let bytes = |word: &AtomicU64| word.load(Ordering::Relaxed).to_le_bytes();
        whole.iter_mut().zip(words).for_each(|(to, word)| *to = bytes(word));
        if let Some(last) = words.get(whole.len()) {
            rest.copy_from_slice(&bytes(last)[..rest.len()]);
        }
    }

    #[inline(always)]
    fn prefetch<const BYTES: usize>(&self, at: usize, write: bool) {
        self.mapping.prefetch::<BYTES>(at, write);
    }
}

impl Host for Mapped {
    #[inline(always)]
    fn wall(&self) -> u64 {
        clock::wall()
    }

    #[inline(always)]
    fn wall_coarse(&self) -> u64 {
        clock::wall_coarse()
    }

    #[inline(always)]
    fn monotonic(&self) -> u64 {
        clock::monotonic_coarse()
    }

    fn wait(&self, at: usize, seen: u32, bits: u32, limit: Duration) {
        self.mapping.wait(at, seen, bits, limit);
    }

    fn wake(&self, at: usize, count: u32, bits: u32) -> u32 {
        self.mapping.wake(at, count, bits)
    }

    fn wait_for_change(&self, at: usize, seen: u32, bits: u32, limit: Duration) -> bool {
        let end = clock::monotonic() + limit;
        // Relaxed: whoever acts on a change reads the word again.
        while self.load(at, Pair::Relaxed) as u32 == seen {
            let Some(left) = end.checked_sub(clock::monotonic()) else { return false };
            self.mapping.wait(at, seen, bits, left);
        }
        true
    }

    fn may_go_solo(&self) -> bool {
        self.cold.registered
    }

    fn heavy_barrier(&self, _name: Barrier) {
        barrier::heavy();
    }

    fn spin(&self, count: u32) {
        (0..count).for_each(|_| std::hint::spin_loop());
    }

    fn is_read_only(&self) -> bool {
        !self.cold.writable
    }

    fn lock_peer(&self, peer: u16) -> bool {
        self.locks().lock_peer(peer)
    }

    fn unlock_peer(&self, peer: u16) {
        self.locks().unlock_peer(peer);
    }

    fn sync(&self, peer: u16, words: Option<Range<usize>>) -> Result<(), i32> {
        self.cold.syncs.sync(self.file(), peer, words)
    }

    fn memo(&self, peer: u16) -> u64 {
        self.cold.memos[usize::from(peer)].load(Ordering::Relaxed)
    }

    fn set_memo(&self, peer: u16, memo: u64) {
        self.cold.memos[usize::from(peer)].store(memo, Ordering::Relaxed);
    }

    fn written(&self, words: Range<usize>) -> Vec<Range<usize>> {
        let parts = holes::data(self.file().contents(), 8 * words.start as u64..8 * words.end as u64);
        parts.into_iter().map(|bytes| bytes.start as usize / 8..(bytes.end as usize).div_ceil(8)).collect()
    }

    fn reaches(&self, words: usize) -> bool {
        let has_them = self.file().len().is_ok_and(|len| 8 * words as u64 <= len);
        // Nobody grows a store beyond a writer's mapping, unless that is made at the same moment.
        assert!(!has_them || words <= self.mapping.len() || !self.cold.writable, "the store has outgrown its mapping");
        has_them && words <= self.mapping.len()
    }

    fn lengthen(&self, words: Range<usize>) -> Result<(), i32> {
        if words.end > self.mapping.len() || self.locks().others_hold(Byte::Word(words.end - 1)).unwrap_or(false) {
            return Err(libc::ENOMEM);
        }
        self.file().extend(8 * words.start as u64..8 * words.end as u64).map_err(|errno| errno.raw_os_error())
    }
}
