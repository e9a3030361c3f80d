//! The file as shared memory. Every address is checked against the mapping's bounds, here or by the store's geometry.

use std::fs::File;
use std::io;
use std::num::NonZeroU32;
use std::ops::{Range, RangeInclusive};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::process::{Resource, getrlimit};
use rustix::thread::futex;

use super::futexes::{Watched, is_under_valgrind, timespec};

/// Words mapped beyond the end, so that a short run needs only its start checked.
const SLACK: usize = 64;

/// The fewest words mapped, so that an address in the header or the directory needs no check.
const LEAST: usize = 1 << 17;

/// The words mapped under Valgrind, or twice the file's if that is more. It gives a program about 120 GiB of addresses.
const UNDER_VALGRIND: usize = 1 << 28;

/// A mapping with room for all that the store could grow to, so that it never moves. The file backs only its start.
#[derive(Debug)]
pub struct Mapping {
    map: MmapRaw,
    words: usize,
    /// The futex words again, read-only: waiting through a writable mapping would dirty their page.
    futexes: MmapRaw,
}

#[cold]
#[inline(never)]
fn out_of_bounds() -> ! {
    panic!("an address is outside the store's mapping");
}

/// Keeps Valgrind's leak check out of `map`, where it would catch a SIGBUS for each word beyond the file's end, for hours.
/// It searches only memory that is declared both readable and writable, and on Linux the second right implies the first.
fn hide_from_leak_check(map: &MmapRaw, file: &File) -> io::Result<()> {
    let (start, flags) = (map.as_mut_ptr().cast(), libc::MAP_SHARED | libc::MAP_FIXED);
    // SAFETY: this puts the same bytes of the same file in the range that `map` owns. Valgrind would take as long over
    // an `mprotect` as over the search.
    let mapped = unsafe { libc::mmap(start, map.len(), libc::PROT_WRITE, flags, file.as_raw_fd(), 0) };
    if mapped == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Hints that the line `BYTES` after word `at` from `base` will be needed. Any address will do.
#[inline(always)]
pub fn prefetch<const BYTES: usize>(base: *const u8, at: usize, write: bool) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes nothing that a program can see, and never faults.
    unsafe {
        if write {
            std::arch::asm!("prefetchw [{} + 8 * {} + {}]", in(reg) base, in(reg) at, const BYTES, options(nostack, readonly, preserves_flags));
        } else {
            std::arch::asm!("prefetcht0 [{} + 8 * {} + {}]", in(reg) base, in(reg) at, const BYTES, options(nostack, readonly, preserves_flags));
        }
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        let line = base.wrapping_add(at.wrapping_mul(8));
        if write {
            std::arch::asm!("prfm pstl1keep, [{}, {}]", in(reg) line, const BYTES, options(nostack, readonly, preserves_flags));
        } else {
            std::arch::asm!("prfm pldl1keep, [{}, {}]", in(reg) line, const BYTES, options(nostack, readonly, preserves_flags));
        }
    }
    _ = (base, at, write);
}

impl Mapping {
    /// Maps as many words of `file` as it can within `words`, of which the first `futex_words` hold futexes.
    /// Nothing may be stored through a mapping that is not `writable`.
    pub fn new(file: &File, words: RangeInclusive<usize>, futex_words: usize, writable: bool) -> io::Result<Self> {
        // Under a limit on its address space, most of that is left to the program.
        let share = getrlimit(Resource::As).current.map_or(usize::MAX, |bytes| (bytes / 8 / 8) as usize);
        let valgrind = is_under_valgrind();
        let share = if valgrind { share.min(UNDER_VALGRIND.max(2 * words.start())) } else { share };
        let (least, mut options) = (LEAST.max(*words.start()), MmapOptions::new());
        let mut words = share.min(*words.end()).max(least);
        let map = loop {
            options.len(8 * (words + SLACK));
            match if writable { options.map_raw(file) } else { options.map_raw_read_only(file) } {
                Err(_) if words > least => words = least.max(words / 4),
                mapped => break mapped?,
            }
        };
        if valgrind && writable {
            hide_from_leak_check(&map, file)?;
        }
        // Read-ahead would cache the file in large folios, and each store would then dirty a whole one.
        _ = map.advise(Advice::Random);
        Ok(Self { map, words, futexes: options.len(8 * futex_words).map_raw_read_only(file)? })
    }

    /// `N` consecutive words.
    #[inline(always)]
    pub fn words<const N: usize>(&self, at: usize) -> &[AtomicU64; N] {
        const { assert!(N <= SLACK) };
        // SAFETY: `new` sees to this. It lets the compiler drop the test below for small addresses.
        unsafe { std::hint::assert_unchecked(self.words >= LEAST) };
        if at >= self.words {
            out_of_bounds();
        }
        // SAFETY: the words are inside the mapping or its slack, which is page-aligned and lives as long as `self`.
        // Any bits are a valid `AtomicU64`, and other threads and processes may share it.
        unsafe { &*self.map.as_ptr().cast::<AtomicU64>().add(at).cast() }
    }

    /// So many consecutive words.
    #[inline]
    pub fn slice(&self, at: usize, count: usize) -> &[AtomicU64] {
        // SAFETY: `bytes` checks the bounds, and the rest is as in `words`.
        unsafe { std::slice::from_raw_parts(self.bytes(at, 0, count.saturating_mul(8)).cast(), count) }
    }

    /// How many words are mapped.
    pub fn len(&self) -> usize {
        self.words
    }

    /// The address of the first byte.
    pub fn origin(&self) -> usize {
        self.map.as_ptr().expose_provenance()
    }

    /// `N` consecutive words from `address` on.
    ///
    /// # Safety
    /// That is the [origin](Self::origin), plus the bytes of fewer words than were mapped.
    #[inline(always)]
    pub unsafe fn words_at<const N: usize>(&self, address: usize) -> &[AtomicU64; N] {
        const { assert!(N <= SLACK) };
        debug_assert!(address.wrapping_sub(self.origin()) / 8 < self.words && address.is_multiple_of(8));
        // SAFETY: as in `words`.
        unsafe { &*std::ptr::with_exposed_provenance(address) }
    }

    /// A pointer to `len` bytes that start `skip` bytes after word `at`.
    #[inline(always)]
    pub fn bytes(&self, at: usize, skip: usize, len: usize) -> *mut u8 {
        if at > self.words || skip.saturating_add(len) > 8 * (self.words - at) {
            out_of_bounds();
        }
        self.map.as_mut_ptr().wrapping_add(8 * at + skip)
    }

    /// Hints that the line `BYTES` after word `at` will be needed. Any address will do.
    #[inline(always)]
    pub fn prefetch<const BYTES: usize>(&self, at: usize, write: bool) {
        prefetch::<BYTES>(self.map.as_ptr(), at, write);
    }

    fn futex(&self, at: usize) -> &AtomicU32 {
        if at >= self.futexes.len() / 8 {
            out_of_bounds();
        }
        // SAFETY: the word is inside the mapping and aligned. Only the kernel reads through this reference.
        unsafe { &*self.futexes.as_ptr().add(8 * at).cast() }
    }

    /// The low half of word `at`, to sleep on with others while it is `seen`.
    pub fn watch(&self, at: usize, seen: u32) -> Watched<'_> {
        Watched { futex: self.futex(at), word: &self.words::<1>(at)[0], seen }
    }

    /// Sleeps while the low half of word `at` is `seen`. Every way of returning means "look again".
    pub fn wait(&self, at: usize, seen: u32, bits: u32, limit: Duration) {
        let limit = limit.min(Duration::from_secs(3600));
        _ = match NonZeroU32::new(bits).filter(|&bits| bits != NonZeroU32::MAX) {
            // This form takes the time at which to end.
            Some(bits) => {
                let end = timespec(super::clock::monotonic() + limit);
                futex::wait_bitset(self.futex(at), futex::Flags::empty(), seen, Some(&end), bits)
            }
            None => futex::wait(self.futex(at), futex::Flags::empty(), seen, Some(&timespec(limit))),
        };
    }

    /// Wakes up to `count` sleepers on word `at` that have any of `bits`, in any process.
    pub fn wake(&self, at: usize, count: u32, bits: u32) -> u32 {
        // The kernel reads the count as signed.
        let count = count.min(i32::MAX as u32);
        let woken = match NonZeroU32::new(bits).filter(|&bits| bits != NonZeroU32::MAX) {
            Some(bits) => futex::wake_bitset(self.futex(at), futex::Flags::empty(), count, bits),
            None => futex::wake(self.futex(at), futex::Flags::empty(), count),
        };
        woken.map_or(0, |woken| woken as u32)
    }

    /// Starts reading `words` from the disk, in steps small enough to keep folios small.
    pub fn read_ahead(&self, words: Range<usize>) {
        const STEP: usize = 128 << 10;
        for offset in (8 * words.start..8 * words.end).step_by(STEP) {
            _ = self.map.advise_range(Advice::WillNeed, offset, STEP.min(8 * words.end - offset));
        }
    }

    /// Fills the page tables for `words`, changing no byte. For `write`, the pages become dirty.
    pub fn prefault(&self, words: Range<usize>, write: bool) {
        self.read_ahead(words.clone());
        let advice = if write { Advice::PopulateWrite } else { Advice::PopulateRead };
        // A page that this misses is only faulted in at its first use.
        _ = self.map.advise_range(advice, 8 * words.start, 8 * words.len());
    }

    /// Keeps `words` in memory.
    pub fn lock(&self, words: Range<usize>) -> io::Result<()> {
        let bytes = 8 * words.len();
        // SAFETY: the range is inside the mapping, and locking changes none of its bytes.
        let failed = unsafe { libc::mlock(self.bytes(words.start, 0, bytes).cast(), bytes) } != 0;
        if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}
